"""The interface that a model implements."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.privacy import MIN_VISITORS
from lbsn_pyg.errors import InputError
from lbsn_pyg.history import History, Queries
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.ranking import RankedLists, ScoredCandidates, rank_in_chunks
from lbsn_pyg.recommenders.training.distributed import DistributedContext

State = dict[str, Tensor]


@dataclass(kw_only=True, eq=False)
class Scorer:
    """The methods that a subclass of `Recommender` can implement. Only `score` is required.

    `learn`, `relearn` and `prepare` run on a private copy of the model before any query can read
    it, so they may set attributes. The other methods run concurrently and must not modify it.

    Args:
        seed: The seed of all random numbers in a fit.
        min_visitors: The number of distinct visitors that makes a POI public, unless the POI table
            has a `private` value for it.

    Attributes:
        lbsn: The model's data.
        history: The check-ins of `lbsn` as tensors on `device`.
        state: The learned tensors. Those named `cache.*` stay on the CPU.
        device: The torch device.

    Example:
        >>> class MostVisitors(lbsn_pyg.recommenders.Recommender):
        ...     def score(self, user, slot):
        ...         return self.history.num_visitors.expand(len(user), -1)
        >>> len(MostVisitors().fit(lbsn).recommend(7, k=3))
        3
    """

    name: ClassVar[str] = "unnamed"
    """The key in `MODELS`, which `fit` and `load` look up."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The optional columns that the model requires."""
    can_update: ClassVar[bool] = False
    """Whether `update` and `forget` work without training."""
    uses_recent: ClassVar[bool] = False
    """Whether `shortlist` reads `queries.recent`, and so can serve users without stored rows."""
    can_start_from_module: ClassVar[bool] = False
    """Whether `learn` reads `start_from`."""

    start_from = None
    """The argument of `fit`, while `learn` runs."""
    world = DistributedContext()
    """The processes that fit the model together, and the `rank` of this one."""

    seed: int = 0
    min_visitors: int = MIN_VISITORS

    if TYPE_CHECKING:  # At run time, only the options are dataclass fields.
        lbsn: LBSN = field(init=False)
        history: History = field(init=False)
        state: State = field(init=False)
        device: torch.device = field(init=False)
        progress: bool | None = field(init=False)
    else:
        progress = None

    def check_options(self) -> None:
        """Raise `InputError` if the options have valid types but conflict with each other."""

    def learn(self, lbsn: LBSN) -> State:
        """Learn from all check-ins of `lbsn` on `self.device`, and return the tensors to save."""
        return {}

    def relearn(self, previous: Self | None) -> State:
        """Return the state for the changed `history`. `self.state` is still the previous one.

        Args:
            previous: The model before `update`, which only adds users and POIs. It is None after
                `forget`, when the state must keep nothing of the removed rows.
        """
        if previous is None and self.state:
            raise InputError(f"{self.name} cannot forget. Fit it again on `lbsn.forget(...)`.")
        return self.state

    def prepare(self) -> None:
        """Derive the attributes that scoring needs from `state` and `history`.

        Raise `OutdatedStateError` if the code can no longer use `state`.
        """

    def knows(self, user: np.ndarray) -> np.ndarray | bool:
        """Return which users the model has learned from. The others get the fallback."""
        return True

    def score(self, user: Tensor, slot: Tensor) -> Tensor:
        """Return a score for every POI, for users who have check-ins. A slot may be `NO_SLOT`.

        Shapes:
            `user` and `slot` are `[queries]`. The result is `[queries, num_pois]`.
        """
        raise NotImplementedError

    def shortlist(self, queries: Queries) -> ScoredCandidates:
        """Return scores for all POIs, or for candidates that include `queries.k` eligible POIs.

        The filters and the privacy rule are applied to the result.

        Shapes:
            Scores `[queries, num_pois]` and None, or scores and POIs, both `[queries, n]`.
        """
        return self.score(queries.user, queries.slot), None

    def cost_per_query(self, k: int) -> int:
        """Return the number of elements that `shortlist` allocates for a query, to size chunks."""
        return self.lbsn.num_pois

    def best(self, queries: Queries, catalog: Catalog) -> RankedLists:
        """Return the top `queries.k` eligible POIs. An override must return the same lists."""
        return rank_in_chunks(queries, self.shortlist, self.cost_per_query(queries.k), catalog)

    def reasons(self, queries: Queries, pois: Tensor) -> list[str]:
        """Return a reason for each of `pois` `[queries, k]` in row order, any text for `NO_POI`."""
        raise InputError(f"{self.name} gives no reasons. Use the model 'hybrid' for `explain`.")

    def vectors(self) -> State:
        """Return the node embeddings by node type."""
        raise InputError(f"{self.name} has no embeddings. Fit another model, such as 'hybrid'.")
