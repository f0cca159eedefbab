"""Result tables, in the caller's ids."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import take
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError
from lbsn_pyg.recommenders.serving.request import Request
from lbsn_pyg.schema import POI, USER


class Results(NamedTuple):
    """Ranked POIs in long form: every array has one entry for each row of the result table.

    Attributes:
        query, poi: Indices. `poi` is negative for a POI that the model does not know.
        rank, score: The position in the query's list, from 1, and the model's score.
        flags: Boolean columns by name, such as `fallback`.
        reason: The explanation, if it was requested.
    """

    query: np.ndarray
    rank: np.ndarray
    poi: np.ndarray
    score: np.ndarray
    flags: dict[str, np.ndarray]
    reason: np.ndarray | None


def build_result_table(
    request: Request,
    results: Results,
    rows: np.ndarray,
    keys: dict[str, np.ndarray],
    extra: dict[str, Any],
    poi_ids: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return the keys, `rank`, `poi`, `score`, the flags, the POI attributes and `extra`.

    Args:
        request, results: The queries and their ranked POIs.
        rows: For each result, its row in the caller's columns `keys`, `extra` and `poi_ids`.
        keys, extra: The leading and trailing columns.
        poi_ids: The POI ids as the caller wrote them, to return in place of the stored ones.
    """
    attributes = _gather_poi_attributes(request, results.poi)
    if poi_ids is not None:
        attributes["poi"] = poi_ids[rows]
    columns = {name: column[rows] for name, column in keys.items()}
    columns |= {"rank": results.rank, "poi": attributes["poi"], "score": results.score}
    columns |= results.flags | attributes
    if results.reason is not None:
        columns["reason"] = results.reason
    for name, column in extra.items():
        while name in columns:
            name = f"given_{name}"
        columns[name] = column[rows]
    # For a short list, pandas takes longer to build the column index than the columns.
    index = pd.RangeIndex(len(rows))
    table = pd.DataFrame(dict(enumerate(columns.values())), index, copy=False)
    table.columns = _get_column_index(tuple(columns)).view()
    return table


def build_embedding_table(
    lbsn: LBSN, embeddings: dict[str, Tensor], node_type: str
) -> pd.DataFrame:
    """Return the embeddings of one node type, indexed by id."""
    if node_type not in embeddings:
        raise InputError(f"`kind` must be one of {', '.join(embeddings)}, not {node_type!r}.")
    matrix = embeddings[node_type].float().cpu().numpy()
    ids = {USER: lbsn.user_ids.values, POI: lbsn.poi_ids.values}.get(node_type, range(len(matrix)))
    columns = [f"dim_{dimension}" for dimension in range(matrix.shape[1])]
    return pd.DataFrame(matrix, pd.Index(ids, name=node_type), columns, copy=True)


def _gather_poi_attributes(request: Request, pois: np.ndarray) -> dict[str, Any]:
    """Return the ids and attributes of `pois`. A negative index gives missing attributes."""
    catalog, new_pois, columns = request.state.catalog, request.new_pois, {}
    is_new = pois >= catalog.num_pois
    rows, has_new, has_unknown = np.where(is_new, 0, pois), is_new.any(), (pois < 0).any()
    for name, column in catalog.columns.items():
        needs_fill = has_unknown and name != "poi"
        values = take(column, rows, allow_fill=True) if needs_fill else column.take(rows)
        # The dtype depends on the whole request, so that all parts of a result have the same.
        if new_pois is not None and name == "poi" and len(new_pois["poi"]):
            values = np.array(values, None if new_pois["poi"].dtype == values.dtype else object)
        if new_pois is not None and has_new:
            values = np.array(values)
            values[is_new] = new_pois[name][pois[is_new] - catalog.num_pois]
        columns[name] = values
    return columns


@lru_cache(maxsize=64)
def _get_column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)
