"""Computing in float32, regardless of the caller's default dtype and autocast state."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FLOAT_FACTORIES = (torch.rand, torch.randn, torch.empty)
_INTEGER_DTYPES = (torch.int32, torch.int64)
_CAST_METHODS = (Tensor.double, Tensor.half, Tensor.bfloat16)


@contextmanager
def use_float32() -> Iterator[None]:
    """Disable autocast and make float32 the default dtype, in the current thread only."""
    with ExitStack() as modes:
        if torch.get_default_dtype() != torch.float32:
            modes.enter_context(_Float32ByDefault())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            modes.enter_context(torch.autocast(device, enabled=False))
        yield


class _Float32ByDefault(TorchFunctionMode):
    """A thread-local equivalent of `torch.set_default_dtype(torch.float32)`."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, default = kwargs or {}, torch.get_default_dtype()
        if func in _FLOAT_FACTORIES and kwargs.get("dtype") is None:
            kwargs["dtype"] = torch.float32  # Random numbers depend on their dtype.
        result = func(*args, **kwargs)
        has_default = isinstance(result, Tensor) and result.dtype == default
        if (
            has_default
            and func not in _CAST_METHODS
            and not _requests_dtype(default, [*args, *kwargs.values()])
        ):
            # Recompute from float32 inputs, so that the rounding is that of float32.
            args = [x.float() if getattr(x, "dtype", None) in _INTEGER_DTYPES else x for x in args]
            return func(*args, **kwargs).float()
        return result


def _requests_dtype(dtype: torch.dtype, value: Any) -> bool:
    """Return whether the argument `value` specifies `dtype` explicitly."""
    if isinstance(value, list | tuple):
        return any(_requests_dtype(dtype, part) for part in value)
    return isinstance(value, np.ndarray) or getattr(value, "dtype", value) is dtype
