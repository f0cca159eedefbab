"""The ranges of ratings, counts and times that a data set accepts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from lbsn_pyg.errors import InputError
from lbsn_pyg.schema import NUM_SLOTS

MIN_COUNT, MAX_COUNT = 0.001, 1_000_000
"""The range of `count`. Sums, products and logarithms of such values are finite in float32."""

type Columns = Mapping[str, Any] | pd.DataFrame

_FIXED_RANGES: dict[str, tuple[float, float, str]] = {
    "count": (MIN_COUNT, MAX_COUNT, "a number of visits"),
    "slot": (0, NUM_SLOTS - 1, "an hour of the week"),
    "lat": (-90, 90, "a latitude"),
    "lon": (-180, 180, "a longitude"),
}

# The maximum of each conventional scale, and the fraction of ratings above it that still counts
# as outliers. Most ratings on a wider scale would exceed it.
_COMMON_MAXIMA = {1: 0.05, 5: 0.25, 10: 0.25, 100: 0.25}
_UNCOMMON_MAXIMA = dict.fromkeys((2, 3, 6, 7, 20, 30, 50), 0.01)
_MIN_RATINGS_FOR_UNCOMMON_SCALE = 20
_MIN_RATINGS_FOR_OUTLIER = 4
_MAX_OUTLIERS_PER_DISLIKE = 0.05

_FIRST_PLAUSIBLE_DATE = np.datetime64("2005-01-01")
_DAY = np.timedelta64(1, "D")
_MAX_CLOCK_LEAD = 2 * _DAY  # Covers local times east of UTC, and clock skew.
_MAX_GAP_IN_PAST = 5 * 365 * _DAY
_MAX_GAP_IN_FUTURE = 365 * _DAY
_MAX_GAP_ACROSS_PRESENT = 7 * _DAY


class Violation(NamedTuple):
    """The rows whose value in one column is out of range.

    Attributes:
        role: The column, such as `"rating"`.
        mask: True for each invalid row.
        message: The cause and the fix. It continues a sentence that begins with the value.
    """

    role: str
    mask: np.ndarray
    message: str


@dataclass(frozen=True)
class ValueSchema:
    """The value ranges of a data set, against which later check-ins are validated.

    Attributes:
        rating_scale: The lowest and the highest valid rating, or None without ratings.
        date_range: The first and the last ISO date of the data, or None without times.

    Example:
        >>> schema = ValueSchema().infer_missing({"rating": np.array([3, 4, 5])})
        >>> schema.rating_scale
        (1.0, 5.0)
        >>> schema.find_violations({"rating": np.array([2, 10])})[0].mask
        array([False,  True])
    """

    rating_scale: tuple[float, float] | None = None
    date_range: tuple[str, str] | None = None

    def replace_rating_scale(self, rating_scale: Any) -> Self:
        """Return a copy with `rating_scale`, a pair `(low, high)`. None keeps the current scale."""
        if rating_scale is None:
            return self
        try:
            low, high = np.asarray(rating_scale, float).tolist()
            if 0 < high - low < np.inf:
                return replace(self, rating_scale=(low, high))
        except (TypeError, ValueError):
            pass
        raise InputError(
            "rating_scale must be two finite numbers (low, high) with low < high, such as (1, 5), "
            f"not {rating_scale!r}."
        )

    def infer_missing(self, columns: Columns) -> Self:
        """Return a copy whose unset fields are inferred from `columns`, ignoring outliers."""
        rating_scale, date_range = self.rating_scale, self.date_range
        if rating_scale is None and "rating" in columns:
            rating_scale = _infer_rating_scale(_to_floats(columns["rating"]))
        if date_range is None and "time" in columns:
            date_range = _infer_date_range(_to_times(columns["time"]))
        return replace(self, rating_scale=rating_scale, date_range=date_range)

    def find_violations(self, columns: Columns) -> list[Violation]:
        """Return one `Violation` for each of `columns` that has a value out of range.

        Args:
            columns: Any of `rating`, `count`, `slot`, `lat`, `lon` and `time` (datetime64).
                Other keys are ignored, and NaN and NaT are valid.
        """
        violations = []
        for role, (low, high, meaning) in _FIXED_RANGES.items():
            if role in columns and (mask := _is_outside(columns[role], low, high)).any():
                message = f"is not {meaning} from {low:,} to {high:,}. Correct the value."
                violations.append(Violation(role, mask, message))
        if "rating" in columns and self.rating_scale is not None:
            low, high = self.rating_scale
            if (mask := _is_outside(columns["rating"], low, high)).any():
                message = (
                    f"is outside the rating scale, {low:g} to {high:g}. To use another scale for "
                    "all ratings, pass --rating-scale LOW,HIGH (rating_scale=(low, high) in "
                    "Python) with the check-in table."
                )
                violations.append(Violation("rating", mask, message))
        if "time" in columns and self.date_range is not None:
            times, (first, last) = _to_times(columns["time"]), _get_date_limits(self.date_range)
            if (mask := (times < first) | (times >= last + _DAY)).any():
                message = (
                    f"is in the future or long before the other check-ins: dates from {first} to "
                    f"{last} are valid. Correct the date."
                )
                violations.append(Violation("time", mask, message))
        return violations

    def validate(self, checkins: pd.DataFrame, description: str = "check-ins") -> None:
        """Raise an `InputError` for the first invalid value. `description` names the table."""
        for role, mask, message in self.find_violations(checkins):
            row = int(mask.argmax())
            raise InputError(
                f"Row {row} of the {description}, column {role!r}: {checkins[role].iloc[row]} "
                f"{message}"
            )

    def is_disliked(self, rating: Any) -> np.ndarray:
        """Return a mask of the ratings below the midpoint of `rating_scale`."""
        midpoint = np.nan if self.rating_scale is None else sum(self.rating_scale) / 2
        return np.asarray(rating, float) < midpoint

    def normalize_ratings(self, rating: Any) -> np.ndarray:
        """Map `rating` from `rating_scale` to (0, 1], and a missing rating to 0."""
        assert self.rating_scale is not None
        low, high = self.rating_scale
        shift = 1 - low if low <= 0 else 0
        return np.nan_to_num((_to_floats(rating).clip(low, high) + shift) / (high + shift))


def _to_floats(column: Any) -> np.ndarray:
    if isinstance(column, pd.Series):
        return column.to_numpy(float, na_value=np.nan)
    return np.asarray(column, float)


def _to_times(column: Any) -> np.ndarray:
    return np.asarray(column, "datetime64[us]")


def _is_outside(column: Any, low: float, high: float) -> np.ndarray:
    values = _to_floats(column)
    return (values < low) | (values > high)


def _infer_rating_scale(ratings: np.ndarray) -> tuple[float, float] | None:
    """Return the narrowest conventional scale that contains `ratings`, apart from outliers."""
    if np.isnan(ratings).all():
        return None
    counts = pd.Series(ratings[np.isfinite(ratings)]).value_counts(sort=False)
    values = counts.index.to_numpy()
    high = _infer_scale_maximum(np.abs(values), counts.to_numpy())
    minima = [1.0, 0.5, 0.0] if 1 < high < 100 else [0.0]
    remainders = values % 1
    if high == 5 and remainders.any() and np.isin(remainders, (0, 0.5)).all():
        minima.remove(1.0)  # A half-star scale starts at 0.5, even if that rating is absent.
    # A single negative rating among others does not make the scale symmetric around 0.
    if high > 1 and counts[values < 0].sum() == 1 and counts.sum() >= _MIN_RATINGS_FOR_OUTLIER:
        counts, values = counts[values >= 0], values[values >= 0]
    for low in minima:
        # Low ratings are rare on any scale, so outliers are measured against the dislikes.
        num_dislikes = counts[(values >= low) & (values < (low + high) / 2)].sum()
        if counts[(values < low) & (values >= -high)].sum() <= (
            _MAX_OUTLIERS_PER_DISLIKE * num_dislikes
        ):
            return low, high
    return -high, high


def _infer_scale_maximum(magnitudes: np.ndarray, counts: np.ndarray) -> float:
    """Return the scale's maximum, given each distinct absolute rating and its frequency."""
    num_ratings = counts.sum()
    for high, max_outlier_fraction in sorted((_COMMON_MAXIMA | _UNCOMMON_MAXIMA).items()):
        is_supported = high in _COMMON_MAXIMA or (
            num_ratings >= _MIN_RATINGS_FOR_UNCOMMON_SCALE and high in magnitudes
        )
        if is_supported and counts[magnitudes > high].sum() <= max_outlier_fraction * num_ratings:
            return float(high)
    upper_quartile = np.quantile(magnitudes, 0.75, weights=counts, method="inverted_cdf")
    return float(10 ** np.ceil(np.log10(upper_quartile)))


def _get_last_plausible_date() -> np.datetime64:
    return np.datetime64("now", "s").astype("datetime64[D]") + _MAX_CLOCK_LEAD


def _infer_date_range(times: np.ndarray) -> tuple[str, str] | None:
    """Return the first and last date of `times`, without implausible dates beyond a long gap."""
    if (is_missing := np.isnat(times)).all():
        return None
    times = times[~is_missing] if is_missing.any() else times
    first, last = np.array([times.min(), times.max()], "datetime64[D]")
    last_plausible = _get_last_plausible_date()
    if first < _FIRST_PLAUSIBLE_DATE or last > last_plausible:
        dates = np.sort(times.astype("datetime64[D]"))
        median, gaps = dates[(len(dates) - 1) // 2], np.diff(dates)
        before, after = dates[:-1], dates[1:]
        max_gap = _MAX_GAP_IN_FUTURE if median > last_plausible else _MAX_GAP_ACROSS_PRESENT
        is_start = (gaps > _MAX_GAP_IN_PAST) & (before < _FIRST_PLAUSIBLE_DATE) & (after <= median)
        is_end = (gaps > max_gap) & (after > last_plausible) & (before >= median)
        first, last = after[is_start].max(initial=first), before[is_end].min(initial=last)
    return str(first), str(last)


def _get_date_limits(date_range: tuple[str, str]) -> tuple[np.datetime64, np.datetime64]:
    """Return the first and last valid date. Data that is dated in the future may continue there."""
    first, last = np.array(date_range, "datetime64[D]")
    last_plausible = _get_last_plausible_date()
    return (
        min(first - _MAX_GAP_IN_PAST, _FIRST_PLAUSIBLE_DATE),
        last + _MAX_GAP_IN_FUTURE if last > last_plausible else last_plausible,
    )
