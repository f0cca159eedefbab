import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader

from lbsn_pyg import InputError, read, schema
from lbsn_pyg.datasets import HINPR, hinpr


def assert_graphs_equal(actual, expected):
    actual, expected = actual.to_dict(), expected.to_dict()
    assert list(actual) == list(expected)
    torch.testing.assert_close(list(actual.values()), list(expected.values()), rtol=0, atol=0)


@pytest.fixture
def files(tmp_path, city):
    paths = {name: tmp_path / f"{name}.csv" for name in ("checkins", "friends", "pois")}
    for name, path in paths.items():
        getattr(city, name)[:600].to_csv(path, index=False)
    return paths


@pytest.fixture
def read_calls(monkeypatch):
    """Return a list that gains one entry each time the tables are read."""
    calls, read_parts = [], hinpr._read_parts
    monkeypatch.setattr(hinpr, "_read_parts", lambda *args: calls.append(1) or read_parts(*args))
    return calls


@pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
def test_named_dataset_is_downloaded_and_cached(server, tmp_path):
    for _ in range(2):
        dataset = HINPR(tmp_path, "NYC")
        assert isinstance(dataset, InMemoryDataset)
        assert (len(dataset), type(dataset[0]), dataset.held_out) == (1, HeteroData, None)
        assert (list(dataset.user_ids), list(dataset.poi_ids)) == ([1, 2, 3], [30, 31, 900])
        assert dataset[0][schema.VISITS].edge_index.tolist() == [[0, 0, 1, 1], [0, 2, 1, 2]]
    assert len(server.requests) == 1
    assert dataset.raw_paths == [str(tmp_path / "nyc/raw/dataset_connected_NYC.mat")]
    assert [path.suffix for path in (tmp_path / "nyc/processed").iterdir()] == [".safetensors"]
    assert next(iter(DataLoader(dataset)))["poi"].num_nodes == 3


def test_local_files_give_the_same_graph_as_read_and_are_cached(tmp_path, files, read_calls):
    train, test = read(**files).split(0.2, "time")
    for _ in range(2):
        dataset = HINPR(tmp_path, **files, split="time", test_size=0.2, max_distance_km=2)
        assert_graphs_equal(dataset[0], train.to_hetero_data(2, edge_times=True))
        pd.testing.assert_frame_equal(dataset.held_out.checkins, test.checkins, check_like=True)
    assert len(read_calls) == 1


def test_cache_key_depends_on_options_and_file_contents(tmp_path, files, read_calls):
    for options in [
        {},
        {"force_reload": True},
        {"max_distance_km": 1},
        {"relations": ["visits"]},
        {"split": "random"},
        {"split": "random", "seed": 1},
        {"split": "random", "test_size": 0.3},
        {"min_user_checkins": 2},
        {"friends": None},
        {"validation": True},
        {"poi_features": ["lat"]},
    ]:
        HINPR(tmp_path, **(files | options))
    assert len(read_calls) == 11

    before, stat = HINPR(tmp_path, **files)[0]["poi"].pos, files["pois"].stat()
    files["pois"].write_text(files["pois"].read_text().replace(",47.", ",48."))
    os.utime(files["pois"], ns=(stat.st_atime_ns, stat.st_mtime_ns))  # The same size and time.
    assert HINPR(tmp_path, **files)[0]["poi"].pos.max() == pytest.approx(before.max() + 1)


def test_corrupt_cache_is_rebuilt(tmp_path, files):
    first = HINPR(tmp_path, **files)
    Path(first.processed_paths[0]).write_bytes(b"truncated")
    assert_graphs_equal(HINPR(tmp_path, **files)[0], first[0])


def test_cache_key_depends_on_the_code(tmp_path, files, read_calls, monkeypatch):
    current_path = HINPR(tmp_path, **files).processed_paths
    monkeypatch.setattr(hinpr, "_SOURCE_PATTERNS", ("schema.py",))
    assert HINPR(tmp_path, **files).processed_paths != current_path
    assert len(read_calls) == 2


def test_cache_of_an_earlier_layout_is_rebuilt(tmp_path, files, read_calls, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hinpr, "_FILE_VERSION", 1)
        HINPR(tmp_path, **files)
    HINPR(tmp_path, **files)
    assert len(read_calls) == 2


def test_transforms_are_not_cached(tmp_path, files):
    def make_transform(value):
        def transform(data):
            data.mark = value
            return data

        return transform

    for value in (1, 2):
        assert HINPR(tmp_path, **files, pre_transform=make_transform(value))[0].mark == value
        assert HINPR(tmp_path, **files, transform=make_transform(value))[0].mark == value
    assert "mark" not in HINPR(tmp_path, **files)[0]


def test_dataframes_are_accepted_as_tables(tmp_path, city):
    dataset = HINPR(tmp_path, checkins=city.checkins, friends=city.friends, pois=city.pois)
    assert_graphs_equal(dataset[0], city.to_hetero_data(edge_times=True))


def get_pairs(lbsn):
    return set(zip(lbsn.checkins["user"], lbsn.checkins["poi"], strict=True))


def test_held_out_rows_become_link_labels_in_node_indices(tmp_path, files):
    remaining, test = read(**files).split(0.2)
    train, validation = remaining.split(1 / 9)
    for _ in range(2):
        dataset = HINPR(tmp_path, **files, split="time", test_size=0.2, validation=True)
        for data, rows in [(dataset.val_data, validation), (dataset.test_data, test)]:
            visits, liked = (
                data[schema.VISITS],
                rows.select(rows.checkins["rating"].to_numpy() >= 3),
            )
            user, poi = visits.pop("edge_label_index").numpy()
            expected_pairs = {
                (u, p)
                for u, p in get_pairs(liked)
                if u in dataset.user_ids and p in dataset.poi_ids
            }
            assert sorted(zip(dataset.user_ids[user], dataset.poi_ids[poi], strict=True)) == sorted(
                expected_pairs
            )
            assert visits.pop("edge_label").tolist() == [1] * len(expected_pairs) != []
            assert visits.pop("edge_label_time").min() >= visits.time.max()
            assert_graphs_equal(data, train.to_hetero_data(edge_times=True))
        assert "edge_label_index" not in dataset[0][schema.VISITS]
    with pytest.raises(InputError, match="validation=True"):
        _ = HINPR(tmp_path, **files).val_data


def test_published_validation_rows_are_held_out_on_request(tmp_path):
    for part, rows in {"train": "0 5 1\n1 6 1\n", "tune": "0 6 1\n", "test": "1 5 1\n"}.items():
        (tmp_path / f"Town_{part}.txt").write_text(rows.replace(" ", "\t"))
    assert HINPR(tmp_path, checkins=tmp_path)[0].num_edges == 2 * 3
    dataset = HINPR(tmp_path, checkins=tmp_path, validation=True)
    assert dataset[0][schema.VISITS].edge_index.tolist() == [[0, 1], [0, 1]]
    assert dataset.val_data[schema.VISITS].edge_label_index.tolist() == [[0], [1]]
    assert dataset.test_data[schema.VISITS].edge_label_index.tolist() == [[1], [0]]


def test_numeric_poi_columns_become_features(tmp_path):
    checkins = pd.DataFrame({"user": [1, 1, 2, 2], "poi": list("abcd"), "spent": [1, 2, 3, 4]})
    pois = pd.DataFrame({"poi": list("zcba"), "price": [9, 3, None, 1], "seats": [9, 30, 20, 10]})
    dataset = HINPR(tmp_path, checkins=checkins, pois=pois, poi_features=["seats", "price"])
    assert dataset[0]["poi"].x.tolist() == [[10, 1], [20, 2], [30, 3], [20, 2]]
    assert HINPR(tmp_path, checkins=checkins, poi_features="spent")[0]["poi"].x.sum() == 10
    with pytest.raises(InputError, match="held-out"):
        HINPR(tmp_path, checkins=checkins, poi_features="spent", split="random")
    with pytest.raises(InputError, match="stars"):
        HINPR(tmp_path, checkins=checkins, pois=pois, poi_features=["stars"])


def test_published_test_rows_are_held_out_by_default(tmp_path):
    (tmp_path / "train.txt").write_text("0 5 6\n1 6\n")
    (tmp_path / "test.txt").write_text("1 7\n")
    dataset = HINPR(tmp_path, checkins=tmp_path)
    assert (list(dataset.poi_ids), list(dataset.held_out.poi_ids.values)) == ([5, 6], [7])
    assert HINPR(tmp_path, checkins=tmp_path, split=None)[0]["poi"].num_nodes == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "either"), ({"name": "nyc", "checkins": "a"}, "either"), ({"name": "x"}, "Unknown data")],
)
def test_invalid_source_is_rejected(server, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        HINPR(tmp_path, **options)
