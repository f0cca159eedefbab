"""The base class of the recommenders that learn from the HINPR graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch_geometric.data import HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.checkins import get_node_indices
from lbsn_pyg.errors import InputError
from lbsn_pyg.recommenders.base import Recommender


@dataclass(kw_only=True, eq=False)
class GraphRecommender(Recommender):
    """A recommender that learns from a `HeteroData` graph of the check-ins.

    Args:
        liked_only: Whether to exclude check-ins with a low rating from the graph. A user whose
            check-ins are all excluded gets the fallback recommendations.
    """

    liked_only: bool = True

    def graph(self, lbsn: LBSN) -> HeteroData:
        """Build the training graph of `lbsn`."""
        return self._build_graph(lbsn)

    def knows(self, user: np.ndarray) -> np.ndarray | bool:
        return self._user_has_checkins[user] if self._excludes_checkins(self.lbsn) else True

    @cached_property
    def _user_has_checkins(self) -> np.ndarray:
        """A mask of the users with check-ins in the graph, indexed up to the unknown user."""
        users = get_node_indices(self.lbsn.checkins["user"])[self._get_checkin_mask(self.lbsn)]
        return np.bincount(users, minlength=self.lbsn.num_users + 1) > 0

    def _excludes_checkins(self, lbsn: LBSN) -> bool:
        return self.liked_only and "rating" in lbsn.checkins

    def _get_checkin_mask(self, lbsn: LBSN) -> np.ndarray:
        """Return a mask of the check-ins that the graph of `lbsn` contains."""
        if self._excludes_checkins(lbsn):
            return ~lbsn.is_disliked(lbsn.checkins["rating"])
        return np.ones(len(lbsn.checkins), bool)

    def _build_graph(self, lbsn: LBSN, **options: Any) -> HeteroData:
        """Call `lbsn.to_hetero_data` with `options`. Raise `InputError` if it would be empty."""
        if not self._get_checkin_mask(lbsn).any():
            raise InputError(
                f"{self.name} has no check-ins to learn from, because every rating is in the lower "
                "half of the rating scale. Pass the correct `rating_scale` to `read`, or set "
                "liked_only=False."
            )
        return lbsn.to_hetero_data(liked_only=self.liked_only, **options)
