import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import evaluate
from lbsn_pyg.evaluation import hold_out
from lbsn_pyg.evaluation.provenance import compute_data_fingerprint


def get_metadata(data, **options):
    sections = evaluate(data, "popular", baselines=(), k=1, **options).about
    return sections["data"] | sections["protocol"] | sections["reading"]


@pytest.mark.parametrize(
    ("options", "test_count", "description"),
    [
        ({}, 500, "latest 10%"),
        ({"task": "discover"}, 1000, "latest 20%"),
        (
            {"split": "random", "test_size": 0.25, "split_seed": 4},
            1250,
            "25% of the check-ins (seed 4)",
        ),
    ],
)
def test_split_sizes_and_description(city, options, test_count, description):
    metadata = get_metadata(city, **options)
    assert (metadata["train_checkins"], metadata["test_checkins"]) == (
        5000 - test_count,
        test_count,
    )
    assert description in metadata["held_out"]


def test_data_without_times_defaults_to_discover_on_pairs(city):
    metadata = get_metadata(city.checkins[["user", "poi"]])
    assert metadata["task"] == "discover"
    assert "20% of the (user, POI) pairs" in metadata["held_out"]


def test_predefined_split_is_used_unless_overridden(tmp_path):
    (tmp_path / "train.txt").write_text("0 1 2 3\n1 2 3 4\n2 1 4\n")
    (tmp_path / "test.txt").write_text("0 4\n2 2 3\n")
    predefined = get_metadata(tmp_path)
    assert (predefined["train_checkins"], predefined["test_checkins"], predefined["queries"]) == (
        8,
        3,
        {"all": 2},
    )
    assert get_metadata(tmp_path, test_size=0.5)["test_checkins"] == 6


@pytest.mark.parametrize("split", ["time", "last", "random", "pairs"])
def test_validation_rows_come_from_the_training_rows(city, split):
    outer, inner = hold_out(city, split=split), hold_out(city, split=split, validation=True)
    times = [*inner.train.checkins["time"], *inner.test.checkins["time"]]
    assert sorted(times) == list(outer.train.checkins["time"])
    assert len(inner.test.checkins) == pytest.approx(len(outer.test.checkins), rel=0.3)


def test_predefined_validation_rows_are_used(tmp_path):
    parts = {"train": "1\t1\t1\n2\t2\t1\n", "tune": "1\t2\t1\n", "test": "2\t1\t1\n2\t3\t1\n"}
    for name, text in parts.items():
        (tmp_path / f"Town_{name}.txt").write_text(text)
    tested, validated = get_metadata(tmp_path), get_metadata(tmp_path, validation=True)
    assert (tested["train_checkins"], tested["test_checkins"]) == (3, 2)
    assert (validated["train_checkins"], validated["test_checkins"]) == (2, 1)
    assert validated["held_out"] == "the data set's own validation split"


def test_training_rows_among_the_test_rows_are_not_scored(city):
    train, _ = city.split()
    metadata = get_metadata(train, test=city)
    assert metadata["test_checkins"] == 500
    assert "less 4,500" in metadata["held_out"]


def test_test_file_uses_time_zones_of_the_training_poi_table(city):
    """Test rows with UTC times and no coordinates need the POI table for their local times."""
    rows = city.checkins[["user", "poi"]].assign(time=city.checkins["time"].dt.tz_localize("UTC"))
    separate = get_metadata(rows[:4500], test=rows[4500:], pois=city.pois)
    assert separate["fingerprint"] == get_metadata(rows, pois=city.pois)["fingerprint"]
    train = lbsn_pyg.read(rows[:4500], pois=city.pois)
    test_rows = rows[4500:][rows["poi"][4500:].isin(train.poi_ids.values)]
    test = lbsn_pyg.read(test_rows, pois=city.pois)
    assert (
        get_metadata(train, test=test_rows)["fingerprint"]
        == get_metadata(train, test=test)["fingerprint"]
    )


def test_test_file_uses_the_training_column_mapping(city):
    rows = city.checkins[["user", "poi", "time"]].merge(city.pois[["poi", "lat", "lon"]])
    columns = {"user": "who", "poi": "spot", "lat": "up", "lon": "across"}
    rows = rows.rename(columns=columns)
    metadata = get_metadata(rows[:4900], test=rows[4900:], columns=columns, min_user_checkins=3)
    assert metadata["test_checkins"] == 100


def test_test_file_applies_bbox_and_may_omit_an_optional_column(city):
    rows = city.checkins.rename(columns={"rating": "zest"})
    bbox = (-90, -180, city.pois["lat"].median(), 180)
    options = {"pois": city.pois, "bbox": bbox, "columns": {"rating": "zest"}}
    pois_in_bbox = city.pois.loc[city.pois["lat"] <= bbox[2], "poi"]
    for test in (rows[4500:], rows[4500:].drop(columns="zest")):
        metadata = get_metadata(rows[:4500], test=test, **options)
        assert metadata["test_checkins"] == test["poi"].isin(pois_in_bbox).sum()
        assert (metadata["disliked_checkins"] > 0) == ("zest" in test)


def test_test_ratings_use_the_training_scale(city):
    train = lbsn_pyg.LBSN(city.checkins[:4500], rating_scale=(1, 9))
    test = lbsn_pyg.LBSN(city.checkins[4500:])
    assert (
        get_metadata(train, test=test)["disliked_checkins"] == (test.checkins["rating"] < 5).sum()
    )
    with pytest.raises(lbsn_pyg.InputError, match=r"test check-ins.*outside the rating scale"):
        hold_out(train, test=lbsn_pyg.LBSN(test.checkins.assign(rating=10)))


def test_unreadable_rows_are_reported(city):
    rows = city.checkins[["user", "poi", "slot"]].astype(str)
    rows.loc[3, "slot"] = "noon"
    assert get_metadata(rows, skip_bad_rows=True)["unreadable rows of check-ins, skipped"] == 1


def test_fingerprint_depends_on_content_only(city, tmp_path):
    rows = city.checkins
    rows.sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.csv", index=False)
    expected = compute_data_fingerprint(lbsn_pyg.read(rows))
    assert compute_data_fingerprint(lbsn_pyg.read(tmp_path / "shuffled.csv")) == expected
    changed = [
        lbsn_pyg.read(rows[1:]),
        lbsn_pyg.read(rows, city.friends),
        lbsn_pyg.read(rows, pois=city.pois),
        lbsn_pyg.read(rows.assign(rating=6 - rows["rating"])),
        lbsn_pyg.read(rows.assign(time=rows["time"] + pd.Timedelta(weeks=1))),
    ]
    assert len({expected, *map(compute_data_fingerprint, changed)}) == 6
