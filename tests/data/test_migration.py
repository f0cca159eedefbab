"""Migration of the tables in model files of format versions 1 and 2."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import InputError
from lbsn_pyg.data.extend import extend_lbsn
from lbsn_pyg.io.tensor_file import read_tensor_file, strip_prefix
from lbsn_pyg.recommenders.migration.tables import migrate_tables

MODEL_DIRECTORY = Path(__file__).parents[1] / "recommenders" / "model_files"
FILES = [("habit", 1), ("habit", 2), ("habit-without-poi-table", 2)]


def read_tables(name, version):
    tensors, info = read_tensor_file(MODEL_DIRECTORY / f"{name}.v{version}.lbsn", "model", version)
    return {key: value.clone() for key, value in strip_prefix("data", tensors).items()}, info[
        "data"
    ]


@pytest.mark.parametrize(("name", "version"), FILES)
def test_migrated_tables_hold_the_stored_values_and_survive_a_round_trip(name, version, round_trip):
    tensors, info = read_tables(name, version)
    lbsn = migrate_tables(tensors, info, version)
    np.testing.assert_array_equal(lbsn.pois["lat"], tensors["pois.lat"])
    np.testing.assert_array_equal(lbsn.checkins["poi"].cat.codes, tensors["checkins.poi"])
    assert lbsn.pois["name"].str.split().str[-1].tolist() == [*map(str, lbsn.poi_ids.values)]
    assert lbsn.value_schema.rating_scale == (1, 5)
    saved = round_trip(lbsn)
    assert saved.value_schema == lbsn.value_schema
    for table in ("checkins", "friends", "pois"):
        pd.testing.assert_frame_equal(getattr(saved, table), getattr(lbsn, table))


def test_migrated_attributes_count_as_the_votes_of_all_visitors():
    lbsn = migrate_tables(*read_tables("habit-without-poi-table", 2), 2)
    poi = lbsn.checkins.groupby("poi", observed=True)["user"].nunique().idxmax()
    rows = lbsn.checkins[:2].assign(user=[-1, -2], poi=poi, category="Home", lat=48.9, lon=2.4)
    pd.testing.assert_frame_equal(extend_lbsn(lbsn, rows).pois, lbsn.pois)


@pytest.mark.parametrize(("name", "version"), FILES)
def test_out_of_range_values_are_kept_but_do_not_affect_the_schema(name, version, round_trip):
    tensors, info = read_tables(name, version)
    expected = migrate_tables(tensors, info, version).to_hetero_data()
    tensors["checkins.rating"][-1] = 10
    tensors["checkins.time"][-1] = int(np.datetime64("2199-01-01", "us").view(np.int64))
    tensors["checkins.count"] = tensors["checkins.rating"] * 1e38
    if version == 1:
        info["order"].append("checkins.count")
    else:
        info["columns"]["checkins.count"] = "number"

    lbsn = round_trip(migrate_tables(tensors, info, version))
    assert lbsn.checkins[["rating", "count"]].iloc[-1].tolist() == pytest.approx([10, 1e39])
    data = lbsn.to_hetero_data()
    assert data.checkin_disliked[:-1].equal(expected.checkin_disliked[:-1])
    assert data.checkin_rating.max() == 1
    assert data["visits"].num_visits.isfinite().all()
    assert lbsn.forget(users=lbsn.user_ids.values[0]).num_users == lbsn.num_users - 1
    with pytest.raises(InputError, match="2199"):
        extend_lbsn(lbsn, lbsn.checkins[-1:].drop(columns=["rating", "count"]))
