"""Scores for users of whom the model has no check-in."""

import numpy as np
import torch

from lbsn_pyg.history import History, Queries
from lbsn_pyg.ops.distance import format_distance
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.ranking import RankedLists, ScoredCandidates, rank_in_chunks
from lbsn_pyg.schema import NO_SLOT

_MIN_VISITING_FRIENDS = 2
"""A score that depended on a single friend's visit would reveal that visit."""

_FRIEND_WEIGHT = 2.0
"""The score that a POI gains if all friends visited it. The most popular POI scores 1."""

_DISTANCE_SCALE_KM, _DISTANCE_EXPONENT = 0.1, 2
"""A score is divided by `(1 + distance / scale) ** exponent`. Chosen on the validation rows of
two cities, with each user at their previous check-in."""

_UNKNOWN_DISTANCE_KM = 20_000.0
_MIN_SCORE = 1e-6  # Lets the distance order the POIs that have no visits.
_MAX_CACHED_SCORES = 2**23


class Fallback:
    """Ranks by popularity at the query's hour, by visits of several friends, and by distance."""

    def __init__(self, history: History, catalog: Catalog) -> None:
        self._history, self._catalog = history, catalog
        self._popularity_cache: dict[int, np.ndarray] = {}

    def rank(self, queries: Queries) -> RankedLists:
        """Return the top `queries.k` eligible POIs."""
        cost = self._catalog.num_pois if queries.candidates is None else queries.candidates.size(1)
        return rank_in_chunks(queries, self._compute_scores, cost, self._catalog)

    def explain(self, queries: Queries, pois: np.ndarray) -> np.ndarray:
        """Return a reason for each of `pois` `[queries, k]`."""
        catalog, reasons = self._catalog, np.empty(pois.shape, object)
        pois = pois.clip(0, catalog.num_pois - 1)
        columns = map(as_numpy, (queries.user, queries.slot, queries.pos))
        for row, (user, slot, center) in enumerate(zip(*columns, strict=True)):
            reasons[row] = "popular" if slot == NO_SLOT else "popular at this hour"
            reasons[row, catalog.privacy.num_visitors[pois[row]] <= 1] = "little known"
            if not np.isnan(center[0]):
                distances = catalog.compute_distances(center, pois[row])
                for column in np.flatnonzero(~np.isnan(distances)):
                    distance = format_distance(distances[column])
                    reasons[row, column] += f", {distance} from where you are"
            if user < catalog.lbsn.num_users:
                has_friends = self._compute_friend_scores(user)[pois[row]] > 0
                reasons[row, has_friends] = "several friends go there"
        return reasons

    def _compute_scores(self, queries: Queries) -> ScoredCandidates:
        catalog, popularity, rows = self._catalog, self._get_popularity(queries.slot.tolist()), []
        candidates = None
        if queries.candidates is not None:
            candidates = as_numpy(queries.candidates).clip(0, catalog.num_pois - 1)
        columns = map(as_numpy, (queries.user, queries.slot, queries.pos, queries.radius_km))
        for row, (user, slot, center, radius_km) in enumerate(zip(*columns, strict=True)):
            pois = np.s_[:] if candidates is None else candidates[row]
            scores = popularity[slot][pois]
            if user < catalog.lbsn.num_users:
                scores = scores + self._compute_friend_scores(user)[pois]
            if not np.isnan(center[0]):
                if candidates is None:
                    distances = np.full(catalog.num_pois, _UNKNOWN_DISTANCE_KM, np.float32)
                    np.put(distances, *catalog.find_nearby(center, radius_km))
                else:
                    distances = catalog.compute_distances(center, candidates[row])
                    distances = np.fmin(distances, _UNKNOWN_DISTANCE_KM)
                penalties = (1 + distances / _DISTANCE_SCALE_KM) ** _DISTANCE_EXPONENT
                scores = (scores + _MIN_SCORE) / penalties
            rows.append(scores)
        return torch.from_numpy(np.stack(rows)), queries.candidates

    def _get_popularity(self, slots: list[int]) -> dict[int, np.ndarray]:
        """Return the POIs' popularity by slot, scaled to a maximum of 1, for at least `slots`."""
        history, cache = self._history, self._popularity_cache
        if missing := sorted(set(slots) - cache.keys()):
            slot_tensor = torch.tensor(missing, device=history.device)
            popularity = history.busy_around(slot_tensor).contiguous()
            popularity = popularity / popularity.amax(1, keepdim=True).clamp(min=_MIN_SCORE)
            computed = dict(zip(missing, as_numpy(popularity), strict=True))
            is_full = len(cache) * self._catalog.num_pois > _MAX_CACHED_SCORES
            cache = cache | computed  # A new dict, because other threads may read the old one.
            self._popularity_cache = computed if is_full else cache
        return cache

    def _compute_friend_scores(self, user: int) -> np.ndarray:
        """Return a score for each POI from the fraction of the user's friends who visited it."""
        catalog, friends = self._catalog, self._history.get_friends(user)
        friends = friends[catalog.has_checkins(friends)]
        pois, counts = np.unique(catalog.get_stored_visits(friends)[1], return_counts=True)
        counts[counts < _MIN_VISITING_FRIENDS] = 0
        scores = np.zeros(catalog.num_pois, np.float32)
        scores[pois] = _FRIEND_WEIGHT * counts / max(len(friends), 1)
        return scores
