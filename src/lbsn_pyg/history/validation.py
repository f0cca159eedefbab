"""Bounds checks for `Queries`. Numba kernels do not check the indices that they receive."""

from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.errors import InputError
from lbsn_pyg.history.queries import NO_POI, Queries, Recent
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.schema import NO_SLOT, NUM_SLOTS

_DTYPES = {"integer": "i", "floating-point": "f", "boolean": "b"}


def validate_queries(queries: Queries, num_users: int, num_pois: int) -> None:
    """Raise `InputError` unless every field has its documented shape, dtype and range.

    Args:
        queries: The batch to check.
        num_users, num_pois: The node counts of the stored graph.
    """
    if not isinstance(queries.k, Integral) or queries.k < 1:
        raise InputError(f"Queries.k must be an integer of at least 1, not {queries.k!r}.")
    size = len(_check_range(queries.user, "user", (None,), 0, num_users))
    _check_range(queries.slot, "slot", (size,), NO_SLOT, NUM_SLOTS - 1)
    _check_time(queries.time, "time", size)
    _check_tensor(queries.is_next, "is_next", (size,), "boolean")
    _check_coordinates(queries.pos, "pos", size)
    if not (_check_tensor(queries.radius_km, "radius_km", (size,), "floating-point") >= 0).all():
        raise InputError("Queries.radius_km must not be negative or NaN. Use inf for no limit.")

    recent_count = 0
    if queries.recent is not None:
        num_pois += _validate_recent(queries.recent, num_pois)
        recent_count = len(queries.recent.poi)
    start, end = _check_range(queries.recent_range, "recent_range", (size, 2), 0, recent_count).T
    if (start > end).any():
        raise InputError("Queries.recent_range has a row whose start is greater than its end.")
    for name in ("allowed", "public"):
        if (mask := getattr(queries, name)) is not None:
            _check_tensor(mask, name, (num_pois,), "boolean")
    if queries.candidates is not None:
        _check_range(queries.candidates, "candidates", (size, None), NO_POI, num_pois - 1)
    if queries.anchor_poi is not None:
        _check_range(queries.anchor_poi, "anchor_poi", (size,), 0, num_pois - 1)


def _validate_recent(recent: Recent, num_pois: int) -> int:
    """Check the fields of `recent`, and return the number of POIs that only it names."""
    new_count = len(_check_range(recent.new_category, "recent.new_category", (None,), -1, 2**31))
    _check_coordinates(recent.new_pos, "recent.new_pos", new_count)
    size = len(_check_range(recent.poi, "recent.poi", (None,), 0, num_pois + new_count - 1))
    _check_range(recent.slot, "recent.slot", (size,), NO_SLOT, NUM_SLOTS - 1)
    _check_time(recent.time, "recent.time", size)
    _check_tensor(recent.disliked, "recent.disliked", (size,), "boolean")
    count = _check_tensor(recent.count, "recent.count", (size,), "floating-point")
    if not ((count > 0) & (count < 2**31)).all():
        raise InputError("Queries.recent.count must be above 0 and below 2**31.")
    return new_count


def _check_tensor(
    tensor: Tensor, name: str, shape: tuple[int | None, ...], dtype: str
) -> np.ndarray:
    """Check the shape, in which None matches any size, and return the tensor as an array."""
    if isinstance(tensor, Tensor) and tensor.dim() == len(shape) and tensor.dtype != torch.bfloat16:
        array = as_numpy(tensor)
        sizes = zip(shape, array.shape, strict=True)
        if array.dtype.kind == _DTYPES[dtype] and all(n in (None, size) for n, size in sizes):
            return array
    expected = ", ".join("n" if size is None else str(size) for size in shape)
    actual = (
        f"{tensor.dtype} {list(tensor.shape)}"
        if isinstance(tensor, Tensor)
        else type(tensor).__name__
    )
    raise InputError(
        f"Queries.{name} must be a tensor of shape [{expected}] with {dtype} values, not {actual}."
    )


def _check_range(
    tensor: Tensor, name: str, shape: tuple[int | None, ...], minimum: int, maximum: int
) -> np.ndarray:
    array = _check_tensor(tensor, name, shape, "integer")
    if (is_outside := (array < minimum) | (array > maximum)).any():
        raise InputError(
            f"Queries.{name} must be from {minimum} to {maximum}, but has {array[is_outside][0]}."
        )
    return array


def _check_time(tensor: Tensor, name: str, size: int) -> None:
    if (np.abs(_check_tensor(tensor, name, (size,), "floating-point")) > 1e12).any():
        raise InputError(f"Queries.{name} must be seconds since 1970, or NaN.")


def _check_coordinates(tensor: Tensor, name: str, size: int) -> None:
    if (np.abs(_check_tensor(tensor, name, (size, 2), "floating-point")) > (90, 180)).any():
        raise InputError(f"Queries.{name} must hold latitudes and longitudes in degrees, or NaN.")
