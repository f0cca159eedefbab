"""Conversion between an `LBSN` and named tensors with JSON metadata."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from lbsn_pyg.data.checkins import CHECKIN_COLUMNS
from lbsn_pyg.data.ids import Ids
from lbsn_pyg.data.lbsn import LBSN
from lbsn_pyg.data.tables import merge_poi_attributes
from lbsn_pyg.data.value_schema import ValueSchema
from lbsn_pyg.data.votes import PoiVotes

type _Arrays = dict[str, np.ndarray]


def serialize_lbsn(lbsn: LBSN) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return tensors named `table.column`, and JSON metadata that includes each column's kind."""
    tables = {
        "users": pd.DataFrame({"user": lbsn.user_ids.values}),
        "pois": lbsn.votes.winners.assign(poi=lbsn.poi_ids.values),
        "checkins": lbsn.checkins.filter(CHECKIN_COLUMNS),
        "friends": lbsn.friends,
        "ballots": lbsn.votes.ballots,
        "private_ids": pd.DataFrame({"hash": lbsn.private_id_hashes}),
    }
    if lbsn.poi_table is not None:
        tables["poi_table"] = merge_poi_attributes(Ids.of(lbsn.poi_table["poi"]), lbsn.poi_table)
    arrays: _Arrays = {}
    kinds = {}
    for table_name, table in tables.items():
        for name, column in table.items():
            key = f"{table_name}.{name}"
            kinds[key], parts = _encode_column(column)
            arrays |= {key + suffix: array for suffix, array in parts.items()}
    info = {
        "columns": kinds,
        "tz": lbsn.tz,
        "reading": lbsn.reading,
        "batches": lbsn.batches,
        "value_schema": asdict(lbsn.value_schema),
    }
    return {key: torch.from_numpy(np.array(array)) for key, array in arrays.items()}, info


def deserialize_lbsn(tensors: dict[str, Tensor], info: dict[str, Any]) -> LBSN:
    """Build an `LBSN` from the result of `serialize_lbsn`."""
    return assemble_lbsn(decode_tables(tensors, info["columns"]), info)


def decode_tables(tensors: dict[str, Tensor], kinds: dict[str, str]) -> dict[str, pd.DataFrame]:
    """Return the tables in `tensors` by name. `kinds` maps each `table.column` to its encoding."""
    arrays = {key: tensor.numpy() for key, tensor in tensors.items()}
    tables: dict[str, dict[str, Any]] = {}
    for key, kind in kinds.items():
        table_name, name = key.split(".")
        column = _decode_column(kind, key, arrays)
        if name in ("user", "poi") and kind == "text":
            column = pd.Index(column.to_numpy(), dtype=str)
        tables.setdefault(table_name, {})[name] = column
    return {name: pd.DataFrame(columns, copy=False) for name, columns in tables.items()}


def assemble_lbsn(tables: dict[str, pd.DataFrame], info: dict[str, Any]) -> LBSN:
    """Build an `LBSN` from decoded `tables` and the metadata `info`, without validating them."""
    user_ids = Ids(pd.Index(tables["users"]["user"].array))
    poi_ids = Ids(pd.Index(tables["pois"]["poi"].array))
    for table in (tables["checkins"], tables["friends"]):
        for role in table.columns.intersection(["user", "friend", "poi"]):
            table[role] = (poi_ids if role == "poi" else user_ids).decode(table[role].to_numpy())
    ranges = {name: pair and tuple(pair) for name, pair in info["value_schema"].items()}
    return LBSN.from_attributes(
        user_ids=user_ids,
        poi_ids=poi_ids,
        checkins=tables["checkins"],
        friends=tables["friends"],
        poi_table=tables.get("poi_table"),
        votes=PoiVotes(tables["pois"].drop(columns="poi"), tables["ballots"]),
        value_schema=ValueSchema(**ranges),
        batches=tuple(info["batches"]),
        private_id_hashes=tables["private_ids"]["hash"].to_numpy(),
        tz=info["tz"],
        reading=info["reading"],
    )


def _encode_column(column: pd.Series) -> tuple[str, _Arrays]:
    """Return the kind of `column`, and its arrays keyed by the suffix of their tensor name."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "number", {"": column.array.codes}
    if isinstance(column.dtype, pd.BooleanDtype):
        return "flag", {"": column.to_numpy(np.int8, na_value=-1)}
    if column.dtype.kind == "M":
        return "time", {"": np.asarray(column, "datetime64[us]").view(np.int64)}
    if column.dtype.kind in "biuf":
        return "number", {"": column.to_numpy()}
    codes, distinct = pd.factorize(column)
    strings = [str(value).encode() for value in distinct.tolist()]
    offsets = np.cumsum([0, *map(len, strings)])
    utf8 = np.frombuffer(b"".join(strings), np.uint8)
    return "text", {"": codes.astype(np.int32), ".utf8": utf8, ".offsets": offsets}


def _decode_column(kind: str, key: str, arrays: _Arrays) -> Any:
    values = arrays[key]
    if kind == "flag":
        return pd.arrays.BooleanArray(values == 1, values < 0)
    if kind == "text":
        offsets, utf8 = arrays[f"{key}.offsets"], arrays[f"{key}.utf8"]
        strings = pa.LargeStringArray.from_buffers(
            len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(utf8)
        )
        strings.validate(full=True)
        distinct = np.append(strings.to_numpy(False), np.array([np.nan], object))
        return pd.Series(distinct[values], dtype=object)
    return values.view("datetime64[us]") if kind == "time" else values
