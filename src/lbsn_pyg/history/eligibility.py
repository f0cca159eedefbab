"""The rule that decides which POIs a query may return. Retrieval and ranking both apply it."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from lbsn_pyg.history.queries import Queries
from lbsn_pyg.ops.distance import arc_to_chord
from lbsn_pyg.ops.segments import as_numpy

_NO_MASK = np.zeros(0, bool)


class EligibilityRule(NamedTuple):
    """The filters of a `Queries` batch, in a form that Numba kernels accept.

    Attributes:
        allowed, public: The masks of the same name in `Queries`; empty if they are None.
        max_squared_chord: Each query's radius as a squared chord in km²; infinite for no limit.
        num_pois: The number of stored POIs. Those from this index on exist only in `recent`.
        new_only: Whether visited POIs are excluded.
    """

    allowed: np.ndarray
    public: np.ndarray
    max_squared_chord: np.ndarray
    num_pois: int
    new_only: bool


def build_eligibility_rule(
    queries: Queries, num_pois: int, margin_km: float = 0.0
) -> EligibilityRule:
    """Collect the filters of `queries`. `margin_km` widens the radii, for float32 points."""
    allowed, public = (
        _NO_MASK if mask is None else np.ascontiguousarray(as_numpy(mask))
        for mask in (queries.allowed, queries.public)
    )
    max_chord = arc_to_chord(as_numpy(queries.radius_km)) + margin_km
    return EligibilityRule(allowed, public, max_chord**2, num_pois, bool(queries.new_only))


@register_jitable(inline="always")
def is_eligible(
    rule: EligibilityRule, query: Any, poi: Any, is_visited: Any, squared_chord: Any
) -> Any:
    """Return whether `query` may return `poi`.

    A POI must pass the filters, and be either public or visited by the query's user. The
    arguments are scalars inside a Numba kernel, and otherwise NumPy arrays that broadcast.

    Args:
        rule: The filters of the batch.
        query, poi: Indices. `poi` must not be `NO_POI`.
        is_visited: Whether the query's stored or recent check-ins include the POI.
        squared_chord: The squared chord from the query's position to the POI, or NaN.
    """
    is_public = poi < rule.num_pois
    if len(rule.public):
        is_public = is_public & rule.public[poi]
    result = (is_public & np.logical_not(is_visited)) | (is_visited & (not rule.new_only))
    if len(rule.allowed):
        result = result & rule.allowed[poi]
    limit = rule.max_squared_chord[query]
    return result & ((limit == np.inf) | (squared_chord <= limit))
