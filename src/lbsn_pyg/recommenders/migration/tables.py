"""The stored tables of format versions 1 and 2."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lbsn_pyg.data import LBSN, Ids
from lbsn_pyg.data.serialization import assemble_lbsn, decode_tables
from lbsn_pyg.data.tables import merge_poi_attributes
from lbsn_pyg.data.value_schema import ValueSchema
from lbsn_pyg.data.votes import PoiVotes


def migrate_tables(tensors: dict[str, Tensor], info: dict[str, Any], version: int) -> LBSN:
    """Build an `LBSN` from the `data.*` tensors and the JSON of an earlier format `version`.

    Every row is kept, even if the inferred value schema would reject it today. These formats do not
    record who gave a POI its attributes, so each counts as the vote of all the POI's visitors.
    """
    if version == 1:
        tables = _decode_version_1(tensors, info)
    else:
        tables = decode_tables(tensors, info["columns"])
    if "poi_table" in tables:
        tables["pois"] = _remove_table_values(tables["pois"], tables["poi_table"])
    tables["ballots"] = PoiVotes.from_winners(tables["pois"]).ballots
    tables["private_ids"] = pd.DataFrame({"hash": np.zeros(0, np.int64)})
    value_schema = asdict(ValueSchema().infer_missing(tables["checkins"]))
    return assemble_lbsn(
        tables, {"reading": {}, "batches": (), **info, "value_schema": value_schema}
    )


def _decode_version_1(tensors: dict[str, Tensor], info: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """Return the tables of version 1, whose ids and POI text are in `info`."""
    kinds = {key: "time" if key.endswith(".time") else "number" for key in info["order"]}
    tables = decode_tables(tensors, kinds)
    pois = pd.DataFrame({"poi": info["pois"], **info["poi_text"], **tables.get("pois", {})})
    # This version did not separate the POI table from the attributes that check-ins gave.
    return tables | {
        "users": pd.DataFrame({"user": info["users"]}),
        "pois": pois,
        "poi_table": pois,
    }


def _remove_table_values(pois: pd.DataFrame, poi_table: pd.DataFrame) -> pd.DataFrame:
    """Return `pois` with only the values that `poi_table` does not give: those of check-ins."""
    ids = Ids(pd.Index(pois["poi"].array))
    from_table = merge_poi_attributes(ids, poi_table).drop(columns="poi")
    voted = {name: pois[name].mask(column.notna()) for name, column in from_table.items()}
    return merge_poi_attributes(ids, pois.assign(**voted))
