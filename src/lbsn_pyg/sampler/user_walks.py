"""The sampler that walks over friendships and adds check-ins of the users that it reaches."""

import torch
from torch import Tensor

from lbsn_pyg.ops.bounds import validate_indices
from lbsn_pyg.ops.segments import compute_pointers, find_unique, group_by
from lbsn_pyg.sampler.neighbors import Neighbors
from lbsn_pyg.sampler.walks import flatten_walks, random_walk


class UserWalkSampler:
    """Samples the users on `num_walks` walks from one user, and `num_checkins` check-ins of each.

    Args:
        friends: The friendship graph.
        checkins: The global indices of each check-in's nodes, `[num_rows, nodes_per_checkin]`.
        user: The user of each row of `checkins`, as a node of `friends`.
        count: The number of check-ins that each row represents.
        first_user: The global node index of user 0.
        num_walks: The number of walks per subgraph.
        walk_length: The number of steps per walk.
        num_checkins: The number of check-ins drawn per user, uniformly with replacement.
        roots: The users at which the walks may start. The default is all users.

    Shapes:
        - **input:** the number of subgraphs, and a generator
        - **output:** subgraph indices `[num_pairs]` and node indices `[num_pairs]`

    Example:
        >>> friends = Neighbors(torch.tensor([[0, 1], [1, 0]]), 2)
        >>> checkins, user = torch.tensor([[2], [3]]), torch.tensor([0, 1])
        >>> sampler = UserWalkSampler(friends, checkins, user, torch.ones(2), 0, 1, 1, 1)
        >>> sampler(1, torch.Generator())[1]
        tensor([0, 1, 2, 3])
    """

    def __init__(
        self,
        friends: Neighbors,
        checkins: Tensor,
        user: Tensor,
        count: Tensor,
        first_user: int,
        num_walks: int,
        walk_length: int,
        num_checkins: int,
        roots: Tensor | None = None,
    ) -> None:
        friends.validate_roots(roots)
        validate_indices("user", user, friends.num_nodes)
        self.friends, self.roots = friends, roots
        self.first_user = first_user
        self.num_walks = num_walks
        self.walk_length = walk_length
        self.num_checkins = num_checkins
        # Cumulative counts of the rows sorted by user, for inverse transform sampling.
        user_ptr, order = group_by(user, friends.num_nodes)
        self.checkins = checkins.index_select(0, order)
        self._row_starts = compute_pointers(count.index_select(0, order).double())
        self._user_starts = self._row_starts.index_select(0, user_ptr)

    def __call__(self, num_subgraphs: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Sample (subgraph, node) pairs, which may contain duplicates."""
        num_users = self.friends.num_nodes
        roots = self.friends.sample_nodes(num_subgraphs, generator, self.roots)
        starts = roots.repeat_interleave(self.num_walks)
        walks = random_walk(self.friends, starts, self.walk_length, generator)
        subgraph, user = flatten_walks(walks, num_subgraphs)
        keys = find_unique(subgraph * num_users + user)
        subgraph, user = keys // num_users, keys % num_users

        has_checkins = self._user_starts[user + 1] > self._user_starts[user]
        nodes = self._sample_checkins(user[has_checkins], generator)
        return (
            torch.cat([subgraph, subgraph[has_checkins].repeat_interleave(nodes.size(1))]),
            torch.cat([user + self.first_user, nodes.flatten()]),
        )

    def _sample_checkins(self, user: Tensor, generator: torch.Generator) -> Tensor:
        start, end = self._user_starts[user, None], self._user_starts[user + 1, None]
        uniform = torch.rand(len(user), self.num_checkins, generator=generator, device=user.device)
        rows = torch.searchsorted(self._row_starts, start + uniform * (end - start), right=True) - 1
        return self.checkins[rows].flatten(1)
