"""HGCNR's ranking loss."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.numerics import promote_to_float32
from lbsn_pyg.ops.segments import group_by
from lbsn_pyg.sampler.negatives import NO_NEGATIVE, NegativeSampler
from lbsn_pyg.schema import POI, USER

_EFFECTIVE_NUM_NEGATIVES = 30
"""The sum over a pool is rescaled to this many terms, so `pool_size` affects only the variance."""


def bpr_loss(
    z: dict[str, Tensor],
    edge_label_index: Tensor,
    negatives: NegativeSampler,
    rating: Tensor | None = None,
    *,
    pool_size: int | None = 1024,
    rating_weight: float = 0.3,
    node_types: tuple[str, str] = (USER, POI),
) -> Tensor:
    """Compute the mean of `-log sigmoid(positive score - negative score)` over visited pairs.

    Args:
        z: The output of `HGCNR`.
        edge_label_index: The visited (user, POI) pairs, as row indices of `z`.
        negatives: A sampler built from all visits among the rows of `z`.
        rating: The rating of each pair. Each pair is then also compared with a random pair of the
            same user, if that has a lower rating. NaN marks a missing rating, and so does 0 unless
            some rating is negative.
        pool_size: The number of POIs in a pool that all users share. The negative score is the
            log-sum-exp over the user's unvisited POIs in the pool. With `None`, it is the score of
            one unvisited POI, as in the paper.
        rating_weight: The weight of the rating comparisons.
        node_types: The keys of the users and of the POIs in `z`.

    Shapes:
        - **input:** `[num_nodes, channels]` for both node types; pairs `[2, num_pairs]`; ratings
          `[num_pairs]`
        - **output:** a scalar

    Example:
        >>> z = {"user": torch.zeros(2, 8), "poi": torch.zeros(5, 8)}
        >>> pairs = torch.tensor([[0, 0, 1], [0, 1, 4]])
        >>> bpr_loss(z, pairs, NegativeSampler(pairs, (2, 5)), pool_size=None)  # log(2)
        tensor(0.6931)
    """
    z_user, z_poi = (promote_to_float32(z[node_type]) for node_type in node_types)
    if not edge_label_index.size(1):
        return 0 * (z_user.sum() + z_poi.sum())
    rowptr, order = group_by(edge_label_index[0], len(z_user))
    user = edge_label_index[0].index_select(0, order)

    def score_pois(poi: Tensor) -> Tensor:
        return Adjacency(rowptr, poi, None, len(z_poi)).compute_edge_dot_products(z_user, z_poi)

    score = score_pois(edge_label_index[1].index_select(0, order))
    if pool_size is None:
        negative = negatives.sample(user)
        loss = F.softplus(score_pois(negative.clamp(min=0)) - score) * (negative != NO_NEGATIVE)
    else:
        pool, visited = negatives.sample_pool(pool_size)
        pool_score = _MaskedLogSumExp.apply(z_user, z_poi.index_select(0, pool), visited)
        log_scale = math.log(_EFFECTIVE_NUM_NEGATIVES / pool_size)
        loss = F.softplus(pool_score.index_select(0, user) + log_scale - score)
    if rating is not None:
        rating = rating[order]
        uniform = torch.rand(len(user), dtype=torch.float64, device=user.device)
        other = rowptr[user] + (uniform * rowptr.diff()[user]).long()
        is_rated = (rating != 0) | (rating < 0).any()
        is_lower = is_rated[other] & (rating[other] < rating)
        loss = loss + rating_weight * is_lower * F.softplus(score.index_select(0, other) - score)
    return loss.mean()


class _MaskedLogSumExp(torch.autograd.Function):
    """Each user's `logsumexp` over the unvisited POIs of a pool, computed in place."""

    @staticmethod
    def forward(ctx: Any, z_user: Tensor, z_pool: Tensor, visited: Tensor) -> Tensor:
        with torch.autocast(z_user.device.type, enabled=False):
            scores = z_user @ (z_pool.T / math.log(2))  # `exp2` is faster than `exp`.
        # A finite fill value gives a user who has visited the entire pool a loss of 0, not NaN.
        scores[visited[0], visited[1]] = torch.finfo(scores.dtype).min / 2
        max_score = scores.amax(dim=1)
        exp_scores = scores.sub_(max_score[:, None]).exp2_()
        exp_sum = exp_scores.sum(dim=1)
        ctx.save_for_backward(z_user, z_pool, exp_scores, exp_sum)
        return max_score * math.log(2) + exp_sum.log()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        z_user, z_pool, exp_scores, exp_sum = ctx.saved_tensors
        scale = (grad / exp_sum)[:, None]
        return scale * (exp_scores @ z_pool), exp_scores.T @ (scale * z_user), None
