"""The two fixed rules that weight a user's visited POIs: habit scores and interests."""

import numpy as np

from lbsn_pyg.history.clock import compute_hour_offset, is_weekend
from lbsn_pyg.ops.compiled import compile_kernel

_MIN_RECENCY_WEIGHT, _MIN_HOUR_WEIGHT = 0.05, 0.04
_GIVEN_HOUR_BANDWIDTH, _ESTIMATED_HOUR_BANDWIDTH = 2.0, 6.0
_OTHER_DAY_TYPE_FACTOR, _SUCCESSOR_FACTOR, _CURRENT_POI_FACTOR = 0.5, 3.0, 0.3

_INTEREST_HALF_LIFE = 0.15  # In units of `History.age`.
_MIN_INTEREST_RECENCY, _DISLIKED_INTEREST_FACTOR = 0.2, 0.3
_MAX_INTEREST_VISITS = 100


@compile_kernel
def compute_habit_scores(
    checkins: np.ndarray, states: np.ndarray, width: int, half_life: float
) -> np.ndarray:
    """Sum the check-ins' weights by visited POI `[queries, width]`. docs/models.md has the rule."""
    scores = np.zeros((len(states), width), np.float32)
    for checkin in checkins:
        now = states[checkin.query]
        recency = _MIN_RECENCY_WEIGHT + np.exp2(np.float32(-checkin.age / half_life))
        weight = checkin.count * (1 - checkin.disliked) * recency
        if now.hour >= 0:
            bandwidth = _GIVEN_HOUR_BANDWIDTH if now.has_slot else _ESTIMATED_HOUR_BANDWIDTH
            offset = compute_hour_offset(checkin.hour, now.hour, 24)
            similarity = np.exp(-(np.float32(offset / bandwidth) ** 2))
            if is_weekend(checkin.hour) != is_weekend(now.hour):
                similarity *= _OTHER_DAY_TYPE_FACTOR
            weight *= _MIN_HOUR_WEIGHT + similarity
        if now.is_next and checkin.poi_before == now.poi:
            weight *= _SUCCESSOR_FACTOR
        if checkin.poi == now.poi:
            weight *= _CURRENT_POI_FACTOR
        scores[checkin.query, checkin.visited_index] += weight
    return scores


@compile_kernel
def compute_pair_interests(
    count: np.ndarray, relative_age: np.ndarray, disliked: np.ndarray
) -> np.ndarray:
    """Apply `_compute_interest` to arrays with one element for each (user, POI) pair."""
    interests = np.empty(len(count), np.float32)
    for pair in range(len(count)):
        interests[pair] = _compute_interest(count[pair], relative_age[pair], disliked[pair])
    return interests


@compile_kernel
def compute_query_interests(visited: np.ndarray) -> np.ndarray:
    """Apply `_compute_interest` to `Context.places`. Padding gets 0."""
    interests = np.zeros(visited.shape, np.float32)
    for query in range(len(visited)):
        for i, totals in enumerate(visited[query]):
            if totals.count > 0:
                relative_age = totals.last_age - visited[query, 0].last_age
                interests[query, i] = _compute_interest(totals.count, relative_age, totals.disliked)
    return interests


@compile_kernel
def _compute_interest(count: float, relative_age: float, disliked: float) -> float:
    """Return how strongly a visited POI characterizes its user. A disliked POI counts less.

    Args:
        count: The user's number of visits to the POI.
        relative_age: The age of the last of them, minus that of the user's last check-in.
        disliked: The share of them that were disliked.
    """
    capped_count = np.float32(min(count, _MAX_INTEREST_VISITS))
    frequency = np.sqrt(1 + np.log(capped_count)) if count > 1 else 1
    decay = np.exp2(np.float32(max(relative_age, 0) / -_INTEREST_HALF_LIFE))
    penalty = (1 - _DISLIKED_INTEREST_FACTOR) * disliked
    return frequency * (_MIN_INTEREST_RECENCY + decay) * (1 - penalty)
