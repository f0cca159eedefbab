"""The block size for processing a dense matrix that is too large to materialize."""

import torch

_CPU_BLOCK_ELEMENTS, _GPU_BLOCK_ELEMENTS = 2**19, 2**25


def compute_block_size(num_columns: int, device: torch.device, minimum: int = 32) -> int:
    """Return the number of rows per block that fits a CPU's cache or saturates a GPU."""
    element_count = _CPU_BLOCK_ELEMENTS if device.type == "cpu" else _GPU_BLOCK_ELEMENTS
    return max(minimum, element_count // max(num_columns, 1))
