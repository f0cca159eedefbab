"""Negative sampling of POIs that a user has not visited."""

import torch
from torch import Tensor

from lbsn_pyg.ops.bounds import validate_edge_index, validate_indices
from lbsn_pyg.ops.segments import expand_ranges, group_by

NO_NEGATIVE = -1
"""The sample for a user who has visited every POI."""


class NegativeSampler:
    """Samples unvisited POIs without rejection, using torch's global generator.

    Args:
        edge_index: The visited (user, POI) pairs `[2, num_pairs]`, in any order.
        size: `(num_users, num_pois)`.

    Shapes:
        - **input:** user indices, in any shape
        - **output:** POI indices, in the same shape

    Example:
        >>> visits = torch.tensor([[0, 0], [0, 2]])
        >>> NegativeSampler(visits, (1, 3)).sample(torch.tensor([0]))
        tensor([1])
    """

    def __init__(self, edge_index: Tensor, size: tuple[int, int]) -> None:
        validate_edge_index(edge_index, *size)
        self.num_users, self.num_pois = size
        keys = (edge_index[0] * self.num_pois + edge_index[1]).unique()
        user, poi = keys // self.num_pois, keys % self.num_pois
        self._user_ptr, _ = group_by(user, self.num_users)
        # For each visit, the number of unvisited POIs with a lower index, plus `user * num_pois`.
        self._gaps = keys - torch.arange(len(keys), device=keys.device) + self._user_ptr[user]
        self._poi_ptr, poi_order = group_by(poi, self.num_pois)
        self._visitors = user[poi_order]
        self._cumulative_weight = self._poi_ptr.diff().clamp(min=1).double().sqrt().cumsum(0)

    def sample(self, user: Tensor) -> Tensor:
        """Sample an unvisited POI uniformly for each `user`, or `NO_NEGATIVE` if there is none."""
        # `index_select` rejects negative indices without synchronizing a GPU.
        start = self._user_ptr.index_select(0, user.flatten()).view_as(user)
        num_unvisited = self.num_pois - (self._user_ptr[user + 1] - start)
        uniform = torch.rand(user.shape, dtype=torch.float64, device=user.device)
        rank = (uniform * num_unvisited).long()
        end = torch.searchsorted(self._gaps, user * self.num_pois + rank, right=True)
        return (rank + end - start).masked_fill(num_unvisited == 0, NO_NEGATIVE)

    def sample_pool(self, size: int) -> tuple[Tensor, Tensor]:
        """Sample `size` POIs for all users, in proportion to the square root of the visitor count.

        Returns:
            The POIs `[size]`, and the (user, pool index) pairs `[2, num_pairs]` that are visits.
            The caller must exclude those from the negatives.
        """
        cumulative = self._cumulative_weight
        uniform = torch.rand(size, dtype=cumulative.dtype, device=cumulative.device)
        poi = torch.searchsorted(cumulative, uniform * cumulative[-1])
        return poi, torch.stack(self._find_visitors(poi))

    def within(self, user: Tensor, poi: Tensor) -> "NegativeSampler":
        """Return a sampler for a batch whose `n_id` are `user` and `poi`, in batch-local indices.

        It excludes every visit among these nodes, including visits that the batch has no edge for.
        """
        validate_indices("user", user, self.num_users)
        validate_indices("poi", poi, self.num_pois)
        visitor, poi_index = self._find_visitors(poi)
        user, order = user.sort()  # A user may occur in several subgraphs of the batch.
        start, end = (torch.searchsorted(user, visitor, right=right) for right in (False, True))
        sorted_index, visit_index = expand_ranges(start, end - start)
        edge_index = torch.stack([order[sorted_index], poi_index[visit_index]])
        return NegativeSampler(edge_index, (len(user), len(poi)))

    def _find_visitors(self, poi: Tensor) -> tuple[Tensor, Tensor]:
        """Return the user of each visit to an element of `poi`, and the index of that element."""
        start = self._poi_ptr[poi]
        visit_index, poi_index = expand_ranges(start, self._poi_ptr[poi + 1] - start)
        return self._visitors[visit_index], poi_index
