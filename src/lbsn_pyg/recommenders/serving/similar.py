"""`similar`: requests whose queries are POIs, scored by cosine similarity."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from lbsn_pyg.errors import InputError, warn
from lbsn_pyg.history import Queries
from lbsn_pyg.recommenders.scorer import Scorer
from lbsn_pyg.recommenders.serving.arguments import create_untimed_table, to_flat_array
from lbsn_pyg.recommenders.serving.filters import Filters
from lbsn_pyg.recommenders.serving.pipeline import generate_tables
from lbsn_pyg.recommenders.serving.ranking import ScoredCandidates
from lbsn_pyg.recommenders.serving.request import build_request
from lbsn_pyg.recommenders.serving.state import FittedState
from lbsn_pyg.schema import POI


class _CosineScorer(Scorer):
    """Scores all POIs by the cosine similarity of their embeddings to `queries.anchor_poi`."""

    def __init__(self, model: Scorer) -> None:
        self.lbsn, self.device, self.min_visitors = model.lbsn, model.device, model.min_visitors
        self._embeddings: Tensor = model.vectors()[POI].float()
        self._norms = self._embeddings.norm(dim=1).clamp_(min=1e-12)

    def shortlist(self, queries: Queries) -> ScoredCandidates:
        assert queries.anchor_poi is not None
        anchors = queries.anchor_poi.to(self._embeddings.device)
        scores = (F.normalize(self._embeddings[anchors]) @ self._embeddings.T).div_(self._norms)
        return scores.scatter_(1, anchors[:, None], -torch.inf), None


def find_similar(state: FittedState, pois: Any, k: int, filters: Filters) -> pd.DataFrame:
    """Implement `Recommender.similar`."""
    state = replace(state, scorer=_CosineScorer(state.scorer))
    ids = to_flat_array(pois, "pois")
    anchors = state.catalog.lbsn.poi_ids.rows(ids)
    if (anchors < 0).any():
        raise InputError(f"The model does not know the POI '{ids[anchors.argmin()]}'.")
    # The nearest neighbours of a POI with few visitors are those visitors' other POIs.
    privacy, min_visitors = state.catalog.privacy, state.scorer.min_visitors
    is_sensitive = privacy.private[anchors] | (privacy.num_visitors[anchors] < min_visitors)
    if is_sensitive.any():
        warn(
            f"'{ids[is_sensitive.argmax()]}' gets no list, because it is private or has fewer than "
            f"min_visitors={min_visitors} visitors. A list would reveal where its visitors go."
        )
        ids, anchors = ids[~is_sensitive], anchors[~is_sensitive]

    anonymous_queries = create_untimed_table(np.full(len(ids), None))
    request = build_request(state, anonymous_queries, None, filters, k=k)
    queries = replace(request.queries, anchor_poi=torch.from_numpy(anchors).to(state.scorer.device))
    tables = generate_tables(replace(request, queries=queries), {"similar_to": ids}, {})
    return pd.concat(tables, ignore_index=True)
