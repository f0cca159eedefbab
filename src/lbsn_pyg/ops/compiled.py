"""Decorators that compile Numba kernels."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from lbsn_pyg.ops.distance import compute_squared_chord

_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}
"""These allow reordering floating-point operations, but preserve NaN and infinity."""

if hasattr(os, "register_at_fork"):
    # A child that is forked while another thread compiles would inherit this lock held.
    os.register_at_fork(
        before=global_compiler_lock._lock.acquire,
        after_in_parent=global_compiler_lock._lock.release,
        after_in_child=global_compiler_lock._lock.release,
    )


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, without the GIL, and cache the machine code on disk."""
    # Numba invalidates a cache entry only when the function's own file changes, not a callee or
    # a record type. It derives the entry's file name from `__qualname__`.
    function.__qualname__ += f"_{_compute_cache_key()}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": _FASTMATH_FLAGS}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package directory nor the user's cache is writable.
        return numba.njit(**options)(function)


def compile_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inline `function` into the kernels that call it, to avoid the cost of passing arrays."""
    return numba.njit(inline="always")(function)


@overload(compute_squared_chord, inline="always", strict=False)
def _overload_squared_chord(points: Any, other_points: Any) -> Callable[..., Any]:
    """Let kernels call `compute_squared_chord` on two single points, without allocating."""

    def compute_for_single_points(points: Any, other_points: Any) -> Any:
        x, y = points[0] - other_points[0], points[1] - other_points[1]
        z = points[2] - other_points[2]
        return x * x + y * y + z * z

    return compute_for_single_points


@cache
def _compute_cache_key() -> str:
    """Hash the package's sources and Numba's bounds-check setting."""
    digest = xxhash.xxh3_64(str(numba.config.BOUNDSCHECK).encode())  # type: ignore[attr-defined]
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
