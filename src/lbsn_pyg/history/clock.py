"""Arithmetic on hours of the week, for use in Numba kernels. Monday 00:00 is hour 0."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.schema import NUM_SLOTS

DAY_START_HOUR = 4
"""Check-ins before this hour belong to the previous day."""


@compile_kernel
def compute_hour_of_week(slot: int, time: float) -> np.float32:
    """Return `slot` plus the fraction of the hour in `time` (0.5 for NaN), or -1 for no slot."""
    if slot < 0:
        return np.float32(-1)
    fraction = 0.5 if np.isnan(time) else time / 3600 - np.floor(time / 3600)
    return np.float32(slot + min(fraction, 0.999))


@compile_kernel
def compute_elapsed_hours(
    time: float, hour: float, later_time: float, later_hour: float
) -> np.float32:
    """Return the hours between two times or, if one is NaN, between their hours of the week."""
    hours = (later_time - time) / 3600
    if np.isnan(hours):
        hours = later_hour - hour + NUM_SLOTS * (later_hour - hour <= -1)
    return np.float32(max(hours, 0))


@register_jitable(error_model="numpy")
def compute_hour_offset(hour: Any, reference: Any, period: int) -> Any:
    """Return `hour - reference`, wrapped to plus or minus `period / 2`. Arrays broadcast."""
    return np.float32(hour - reference - period * np.rint((hour - reference) / period))


@register_jitable
def is_weekend(hour: Any) -> Any:
    """Return whether an hour of the week, or each one in an array, is on Saturday or Sunday."""
    return (hour < DAY_START_HOUR) | (hour >= 5 * 24 + DAY_START_HOUR)
