"""Import PyG, and patch the one function of it that fails on Python 3.15.

Every module that uses PyG imports this one first, directly or through its package.
"""

import typing
import warnings
from typing import Any

import torch

try:
    with warnings.catch_warnings():
        # PyG calls the deprecated `torch.jit.script` on import, which its users cannot avoid.
        warnings.filterwarnings("ignore", message=r"`torch\.jit\.\w+` is")
        from torch_geometric import inspector
        from torch_geometric.nn import sequential
except AttributeError as error:
    if hasattr(torch.jit, "script"):
        raise
    raise ImportError(
        f"torch_geometric calls torch.jit.script, which torch {torch.__version__} does not have. "
        "Install a compatible version: pip install 'torch<2.16'"
    ) from error


def _evaluate_type(value: Any, global_names: dict[str, Any]) -> Any:
    """Resolve a type annotation. Python 3.15 requires the `type_params` that PyG omits."""
    annotation = typing.ForwardRef(value) if isinstance(value, str) else value
    return typing._eval_type(annotation, global_names, None, type_params=())  # type: ignore[attr-defined]


def _is_inspector_broken() -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python 3.13 and 3.14 only warn.
            inspector.eval_type("int", {})
    except TypeError:
        return True
    return False


IS_INSPECTOR_PATCHED = _is_inspector_broken()
if IS_INSPECTOR_PATCHED:
    inspector.eval_type = sequential.eval_type = _evaluate_type  # `sequential` imports it by name.
