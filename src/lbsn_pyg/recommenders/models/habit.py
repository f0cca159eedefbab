"""The `habit` recommender, which counts each user's own visits."""

from dataclasses import dataclass
from typing import override

import numpy as np
import torch

from lbsn_pyg.history.context import UNLIMITED_WINDOW, Context
from lbsn_pyg.history.queries import Queries
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.recommenders.base import Recommender
from lbsn_pyg.recommenders.options import Positive
from lbsn_pyg.recommenders.serving.ranking import ScoredCandidates

_TIE_BREAK = 1e-3
"""The relative bonus of the most popular POI, which orders visited POIs with equal scores."""

_DISLIKED_SCORE = -2  # Below every popularity score.
_ELEMENTS_PER_CHECKIN = 16


@dataclass(kw_only=True, eq=False)
class Habit(Recommender):
    """Ranks a user's visited POIs by a weighted count of check-ins, then the others by popularity.

    A check-in's weight decays with its age. It is higher near the query's hour and on the same
    type of day, and three times as high if the check-in followed the user's current POI.

    Args:
        half_life: The fraction of all check-ins after which a weight has halved.

    Example:
        >>> len(Habit(half_life=0.1).fit(lbsn).recommend(42, at="2024-07-05 19:00", k=3))
        3
    """

    name = "habit"
    can_update = True
    uses_recent = True

    half_life: Positive = 0.05

    @override
    def prepare(self) -> None:
        history, row_count = self.history, self.history.num_liked_rows
        # From -1 to 0, so that an unvisited POI ranks below every visited one.
        self._popularity = as_numpy(row_count / row_count.max().clamp(min=1) - 1)
        self._max_history_length = int(np.diff(history.timeline_ptr).max())
        # Build the history's lazy tables now, so that the first query does not wait for them.
        Context(history, Queries.of(history.user[:1]))

    @override
    def cost_per_query(self, k: int) -> int:
        return self.lbsn.num_pois + _ELEMENTS_PER_CHECKIN * self._max_history_length

    @override
    def shortlist(self, queries: Queries) -> ScoredCandidates:
        context = Context(self.history, queries, UNLIMITED_WINDOW, validate=False)
        new_poi_count = context.num_pois - len(self._popularity)
        popularity = np.pad(self._popularity, (0, new_poi_count), constant_values=-1)
        poi, habit = context.places["poi"], context.compute_habit_scores(self.half_life)
        habit = habit.clip(min=1e-30) * (1 + _TIE_BREAK * (1 + popularity[poi]))
        habit[context.places["disliked"] >= 0.5] = _DISLIKED_SCORE
        scores, is_visited = np.tile(popularity, (len(queries), 1)), poi >= 0
        scores[is_visited.nonzero()[0], poi[is_visited]] = habit[is_visited]
        return torch.from_numpy(scores).to(self.device), None
