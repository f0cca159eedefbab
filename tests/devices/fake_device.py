"""A fake device that computes on the CPU but, like a GPU, rejects operations on mixed devices.

Registering it affects the whole process, so the tests that use it run in a subprocess.
"""

from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16]


_setup_privateuseone_for_python_backend("fakedevice", Backend())
DEVICE = torch.device("fakedevice", 0)

CROSS_DEVICE_OPS = {aten.copy_, aten._to_copy, aten.to}
OPS_WITH_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            cpu_tensor.shape,
            cpu_tensor.stride(),
            cpu_tensor.storage_offset(),
            dtype=cpu_tensor.dtype,
            device=DEVICE,
        )
        tensor.cpu_tensor = cpu_tensor
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.cpu_tensor})"

    def tolist(self):
        return self.cpu_tensor.tolist()

    def __tensor_flatten__(self):
        return ["cpu_tensor"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return DeviceTensor(inner["cpu_tensor"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run_on_cpu(op, args, kwargs or {})


def run_on_cpu(op, args, kwargs):
    """Check the devices of the arguments, run `op` on the CPU, and wrap its outputs."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    has_device_input = any(isinstance(x, DeviceTensor) for x in tensors)
    if has_device_input and op.overloadpacket not in CROSS_DEVICE_OPS:
        if op.overloadpacket in OPS_WITH_CPU_INDICES:
            tensors = [args[0], *args[2:3]] if isinstance(args[0], DeviceTensor) else tensors
        if any(not isinstance(x, DeviceTensor) and x.dim() for x in tensors):
            raise RuntimeError(f"{op} was given tensors on two devices")
    target = kwargs.get("device")
    has_device_output = has_device_input if target is None else target.type == DEVICE.type
    generator = kwargs.get("generator")
    if generator is not None and (generator._cdata in DEVICE_GENERATORS) != has_device_output:
        raise RuntimeError(f"{op} was given another device's generator")

    cpu_args, cpu_kwargs = tree_map_only(DeviceTensor, lambda x: x.cpu_tensor, (args, kwargs))
    if target is not None:
        cpu_kwargs["device"] = torch.device("cpu")
    result = op(*cpu_args, **cpu_kwargs)
    if not has_device_output or (
        op.overloadpacket is aten.copy_ and not isinstance(args[0], DeviceTensor)
    ):
        return result
    result = tree_map_only(torch.Tensor, DeviceTensor, result)
    return return_and_correct_aliasing(op, args, kwargs, result)


def run_kernel(op, *args, **kwargs):
    """Run an operation that bypasses `__torch_dispatch__`, such as a tensor factory."""
    return run_on_cpu(op, args, kwargs)


class Generator(torch.Generator):
    """A CPU generator. Those created for the fake device are recorded by their address."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu")

    def __init__(self, device="cpu"):
        if torch.device(device).type == DEVICE.type:
            DEVICE_GENERATORS.add(self._cdata)
        else:
            DEVICE_GENERATORS.discard(self._cdata)


DEVICE_GENERATORS = set()
torch.Generator = Generator
FALLBACK = torch.library.Library("_", "IMPL")
FALLBACK.fallback(run_kernel, "PrivateUse1")
KERNELS = torch.library.Library("aten", "IMPL")
for op in [aten.copy_.default, aten.arange.default, aten.arange.start, aten.arange.start_step]:
    KERNELS.impl(op, partial(run_kernel, op), "PrivateUse1")
