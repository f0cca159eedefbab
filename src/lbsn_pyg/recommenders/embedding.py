"""The base class of models that rank by dot products of embeddings."""

from dataclasses import dataclass
from typing import override

from torch import Tensor

from lbsn_pyg.history import Queries
from lbsn_pyg.recommenders.base import Recommender, State
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.norm_pruning import rank_with_norm_pruning
from lbsn_pyg.recommenders.serving.ranking import (
    RankedLists,
    ScoredCandidates,
    rank_in_chunks,
    select_queries,
)
from lbsn_pyg.schema import NO_SLOT, POI, SLOT, USER

_MIN_QUERIES_TO_SORT, _MIN_POIS_TO_SORT = 512, 20_000
"""Below these sizes, sorting the POIs by norm costs more than pruning saves."""

_MAX_MEDIAN_NORM_RATIO = 0.6
"""If the median norm exceeds this fraction of the maximum, too few POIs can be pruned."""


@dataclass(kw_only=True, eq=False)
class EmbeddingRecommender(Recommender):
    """A model whose state holds an embedding for each `"user"`, `"poi"` and, optionally, `"slot"`.

    The score is `(user + slot) @ poi`. For cosine similarity, store unit vectors.

    Shapes:
        `state["user"]` is `[num_users, dim]`, `state["poi"]` is `[num_pois, dim]`, and
        `state["slot"]` is `[168, dim]`.

    Example:
        >>> state = {"user": torch.randn(lbsn.num_users, 8), "poi": torch.randn(lbsn.num_pois, 8)}
        >>> len(EmbeddingRecommender().restore(lbsn, state, "cpu").recommend(7, k=3))
        3
    """

    @override
    def score(self, user: Tensor, slot: Tensor) -> Tensor:
        return self._embed_queries(user, slot) @ self.state[POI].T

    @override
    def vectors(self) -> State:
        return {kind: self.state[kind] for kind in (USER, POI, SLOT) if kind in self.state}

    @override
    def best(self, queries: Queries, catalog: Catalog) -> RankedLists:
        subclass, base, embeddings = type(self), EmbeddingRecommender, self.state.get(POI)
        is_dot_product = subclass.score is base.score and subclass.shortlist is base.shortlist
        if embeddings is None or not is_dot_product:
            return super().best(queries, catalog)
        if queries.candidates is not None:
            cost = queries.candidates.size(1) * embeddings.size(1)
            return rank_in_chunks(queries, self._score_candidates, cost, catalog)
        if not _should_prune(len(queries), embeddings):
            return super().best(queries, catalog)
        (pois, scores), has_ties = rank_with_norm_pruning(
            queries, lambda chunk: self._embed_queries(chunk.user, chunk.slot), embeddings, catalog
        )
        rows = has_ties.nonzero()[0]
        pois[rows], scores[rows] = super().best(select_queries(queries, rows), catalog)
        return pois, scores

    def _score_candidates(self, queries: Queries) -> ScoredCandidates:
        assert queries.candidates is not None
        embeddings, pois = self.state[POI], queries.candidates
        scores = (
            embeddings[pois.clamp(max=len(embeddings) - 1)]
            @ self._embed_queries(queries.user, queries.slot)[:, :, None]
        )
        # A POI that exists only in `recent` has no embedding.
        return scores[:, :, 0].masked_fill_(pois >= len(embeddings), -float("inf")), pois

    def _embed_queries(self, user: Tensor, slot: Tensor) -> Tensor:
        embeddings = self.state[USER][user]
        if SLOT in self.state:
            embeddings = embeddings + self.state[SLOT][slot] * (slot != NO_SLOT)[:, None]
        return embeddings


def _should_prune(query_count: int, embeddings: Tensor) -> bool:
    """Return whether there are many dot products to compute, and the POIs' norms vary widely."""
    if query_count < _MIN_QUERIES_TO_SORT or len(embeddings) < _MIN_POIS_TO_SORT:
        return False
    norms = embeddings.float().norm(dim=1)
    return bool(norms.median() < _MAX_MEDIAN_NORM_RATIO * norms.max())
