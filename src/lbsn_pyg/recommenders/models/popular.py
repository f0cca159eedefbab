"""The `popular` recommender, which gives every user the same ranking."""

from dataclasses import dataclass
from typing import override

from torch import Tensor

from lbsn_pyg.recommenders.base import Recommender


@dataclass(kw_only=True, eq=False)
class Popular(Recommender):
    """Ranks POIs by their number of rows in the check-in table.

    Args:
        liked_only: Whether to leave out the check-ins with a low rating.

    Example:
        >>> lists = lbsn_pyg.fit(lbsn, "popular").recommend([1, 2], k=1)
        >>> lists["poi"].nunique()
        1
    """

    name = "popular"
    can_update = True

    liked_only: bool = True

    @override
    def score(self, user: Tensor, slot: Tensor) -> Tensor:
        row_count = self.history.num_liked_rows if self.liked_only else self.history.num_rows
        return row_count.expand(len(user), -1)
