"""Choosing the torch device of a model."""

import torch

from lbsn_pyg.errors import InputError
from lbsn_pyg.recommenders.training.distributed import get_local_gpu

Device = torch.device | str | None


def choose_device(device: Device, distributed: bool = False) -> torch.device:
    """Return `device`, or by default a CUDA GPU if there is one; under torchrun, the local one."""
    if distributed and str(device or "cuda") == "cuda" and torch.cuda.is_available():
        return get_local_gpu()
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if str(device).startswith("mps"):
        raise InputError("Cannot use the device 'mps', which has no float64. Use 'cpu'.")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot use the device {device!r}: {reason}") from None
