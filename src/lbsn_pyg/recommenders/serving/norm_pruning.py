"""Exact top-K by dot product that skips the POIs whose embedding norms are too small."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from lbsn_pyg.history import NO_POI, Queries
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.masking import ColumnOrder
from lbsn_pyg.recommenders.serving.ranking import RankedLists, rank_in_chunks, select_queries

_BUCKET_COUNT = 8
_ROUNDING_MARGIN = 1.001


def rank_with_norm_pruning(
    queries: Queries, embed: Callable[[Queries], Tensor], embeddings: Tensor, catalog: Catalog
) -> tuple[RankedLists, np.ndarray]:
    """Return the top-K lists, and which of them have ties, which are not broken by POI index.

    A dot product is at most the product of the two norms. The POIs are sorted into buckets by
    descending norm, and a query scores only the buckets that can exceed its K-th score.

    Args:
        queries: The batch.
        embed: Returns the embeddings of a batch of queries `[queries, dim]`.
        embeddings: The POIs' embeddings `[num_pois, dim]`.
        catalog: The model's POIs.
    """
    norms, permutation = embeddings.float().norm(dim=1).sort(descending=True, stable=True)
    sorted_embeddings, sorted_pois = embeddings.index_select(0, permutation), as_numpy(permutation)
    order = ColumnOrder(sorted_pois, np.append(sorted_pois.argsort(), len(sorted_pois)))
    k, bucket_size = queries.k, -(-len(sorted_pois) // _BUCKET_COUNT)
    queries = replace(queries, k=k + 1)

    def rank_prefix(batch: Queries, poi_count: int) -> RankedLists:
        prefix = sorted_embeddings[:poi_count].T
        return rank_in_chunks(
            batch, lambda chunk: (embed(chunk) @ prefix, None), poi_count, catalog, order
        )

    columns, scores = rank_prefix(queries, bucket_size)
    query_norms = embed(queries).float().norm(dim=1, keepdim=True)
    upper_bounds = as_numpy(_ROUNDING_MARGIN * query_norms * norms[::bucket_size])
    bucket_counts = (upper_bounds >= scores[:, k - 1, None]).sum(1)
    for count in np.unique(bucket_counts[bucket_counts > 1]):
        rows = np.flatnonzero(bucket_counts == count)
        batch = select_queries(queries, rows)
        columns[rows], scores[rows] = rank_prefix(batch, count * bucket_size)
    pois = np.where(columns == NO_POI, NO_POI, sorted_pois[columns])
    is_tied = (scores[:, 1:] == scores[:, :-1]) & (pois[:, 1:] != NO_POI)
    return (pois[:, :k], scores[:, :k]), is_tied.any(1)
