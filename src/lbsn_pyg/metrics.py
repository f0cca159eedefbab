"""Accuracy and diversity metrics of ranked lists. Accuracy uses PyG's `LinkPred` metrics.

`lists` holds POI indices `[num_queries, length]` in rank order, padded with -1.
`labels` holds the distinct relevant (query, POI) pairs `[2, num_labels]`.
"""

import lbsn_pyg._compat  # noqa: F401

import torch
from torch import Tensor
from torch_geometric.metrics import link_pred

ACCURACY_METRICS = {
    "Hit": link_pred.LinkPredHitRatio,
    "Precision": link_pred.LinkPredPrecision,
    "Recall": link_pred.LinkPredRecall,
    "NDCG": link_pred.LinkPredNDCG,
    "MRR": link_pred.LinkPredMRR,
}
FRACTION_METRICS = ("Coverage", "MaxShare")
"""The diversity metrics whose values are between 0 and 1."""


class Hits:
    """The relevance of each entry of a batch of ranked lists.

    Args:
        lists: The ranked POI indices of each query.
        labels: The relevant (query, POI) pairs.

    Shapes:
        - lists: `[num_queries, length]`
        - labels: `[2, num_labels]`

    Example:
        >>> Hits(torch.tensor([[4, 1]]), torch.tensor([[0], [1]])).per_query("MRR", 2)
        tensor([0.5000])
    """

    def __init__(self, lists: Tensor, labels: Tensor) -> None:
        # Indices are offset by 1 because PyG would match -1 to the previous query's highest index.
        self._data = link_pred.LinkPredMetricData(lists + 1, (labels[0], labels[1] + 1))

    def per_query(self, metric: str, k: int) -> Tensor:
        """Return each query's value of `metric`, a key of `ACCURACY_METRICS`, at cutoff `k`."""
        module = ACCURACY_METRICS[metric](k).to(self._data.pred_index_mat.device)
        return module._compute(self._data)  # The public `compute` returns only the mean.

    def compute_first_ranks(self) -> Tensor:
        """Return the 1-based rank of each query's first relevant POI, or 0 if none is listed."""
        is_listed, column = self._data.pred_rel_mat.max(dim=1)
        return (column + 1) * is_listed


def compute_coverage(lists: Tensor, num_pois: int, k: int) -> float:
    """Return the fraction of the first `num_pois` POIs that are in the top `k` of any list."""
    top_k = lists[:, :k]
    return len(top_k[(top_k >= 0) & (top_k < num_pois)].unique()) / num_pois


def compute_mean_popularity(lists: Tensor, popularity: Tensor, k: int) -> float:
    """Return the mean `popularity` of the top `k` POIs, averaged over the non-empty lists."""
    top_k = lists[:, :k]
    total = torch.where(top_k >= 0, popularity[top_k].double(), 0).sum(dim=1)
    return float((total / (top_k >= 0).sum(dim=1)).nanmean())


def compute_max_share(lists: Tensor, k: int) -> float:
    """Return the fraction of lists whose top `k` contains the most frequently listed POI."""
    top_k = lists[:, :k]
    return int(top_k[top_k >= 0].bincount(minlength=1).max()) / len(lists)


def compute_mean_category_count(lists: Tensor, categories: Tensor, k: int) -> float:
    """Return the mean number of distinct `categories` in a top `k`. Category -1 is not counted."""
    top_k = lists[:, :k]
    sorted_codes = torch.where(top_k >= 0, categories[top_k], -1).sort().values
    is_run_start = sorted_codes.diff(prepend=sorted_codes.new_full((len(top_k), 1), -1)) > 0
    return float(is_run_start.sum() / len(top_k))
