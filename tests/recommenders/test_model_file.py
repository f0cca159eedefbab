import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import lbsn_pyg
from lbsn_pyg import InputError, InputWarning
from lbsn_pyg.cli import main
from lbsn_pyg.errors import OutdatedStateError
from lbsn_pyg.io import tensor_file
from lbsn_pyg.recommenders import MODELS, Popular, model_file

FIXTURES = Path(__file__).parent / "model_files"


@pytest.fixture
def path(city, tmp_path):
    lbsn_pyg.fit(city, "habit").save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", sorted(path.name[:-7] for path in FIXTURES.glob("*.v1.csv")))
def test_version_1_files_return_their_recorded_lists(name):
    expected = pd.read_csv(FIXTURES / f"{name}.v1.csv").query("user != 999")
    model = lbsn_pyg.load(FIXTURES / f"{name}.v1.lbsn")
    model.min_visitors = 1
    table = model.recommend([0, 1, 2], at=19, k=5)
    assert table["poi"].tolist() == expected["poi"].tolist()
    assert table["name"].tolist() == expected["name"].tolist()
    np.testing.assert_allclose(table["score"], expected["score"], rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("error::lbsn_pyg.InputWarning")
@pytest.mark.parametrize("name", sorted(path.name[:-7] for path in FIXTURES.glob("*.v2.csv")))
def test_version_2_files_return_their_recorded_lists(name):
    expected = pd.read_csv(FIXTURES / f"{name}.v2.csv")
    model = lbsn_pyg.load(FIXTURES / f"{name}.v2.lbsn")
    table = model.recommend([0, 1, 2], at=19 if "slot" in model.lbsn.checkins else None, k=5)
    assert table["poi"].tolist() == expected["poi"].tolist()
    assert table["name"].tolist() == expected["name"].tolist()
    np.testing.assert_allclose(table["score"], expected["score"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["habit.v1", "habit-without-context.v2"])
def test_habit_files_without_context_rank_like_a_fresh_fit(name):
    model = lbsn_pyg.load(FIXTURES / f"{name}.lbsn")
    options = {"half_life": model.half_life, "min_visitors": model.min_visitors}
    fresh = lbsn_pyg.fit(model.lbsn, "habit", **options)
    pd.testing.assert_frame_equal(model.recommend(range(9), 19), fresh.recommend(range(9), 19))


def test_a_version_1_hybrid_is_fitted_again_from_its_own_rows_and_options():
    file = model_file.ModelFile.read(FIXTURES / "hybrid.v1.lbsn")
    with pytest.warns(lbsn_pyg.errors.InputWarning, match="Fitting hybrid again"):
        model = lbsn_pyg.load(FIXTURES / "hybrid.v1.lbsn")
    fresh = lbsn_pyg.fit(file.lbsn, **file.options)
    pd.testing.assert_frame_equal(model.recommend(range(9), 19), fresh.recommend(range(9), 19))


def test_the_file_holds_the_tables_whole(city, path):
    lbsn = lbsn_pyg.load(path).lbsn
    for table in ("checkins", "friends", "pois"):
        pd.testing.assert_frame_equal(getattr(lbsn, table), getattr(city, table), check_dtype=False)


@pytest.mark.parametrize("size", [0, 5, 200, -1])
def test_a_truncated_file_is_rejected(path, size):
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="truncated"):
        lbsn_pyg.load(path)


def test_a_corrupt_file_is_rejected(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        lbsn_pyg.load(path)


@pytest.mark.parametrize("write", [torch.save, save_file])
def test_a_file_of_another_format_is_rejected(tmp_path, write):
    write({"weight": torch.ones(3)}, tmp_path / "other")
    with pytest.raises(InputError, match="not an lbsn-pyg model file"):
        lbsn_pyg.load(tmp_path / "other")


def test_a_newer_format_version_is_rejected(path, monkeypatch):
    model = lbsn_pyg.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        model.save(path)
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        lbsn_pyg.load(path)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def fail_to_write(tensors, temporary_path, header):
        temporary_path.write_bytes(b"half")
        raise OSError("No space left")

    before = path.read_bytes()
    monkeypatch.setattr(tensor_file, "save_file", fail_to_write)
    with pytest.raises(OSError, match="No space"):
        lbsn_pyg.load(path).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.lbsn")), ids=lambda path: path.name)
def test_data_of_earlier_versions_survives_the_current_format(path, tmp_path):
    old = model_file.ModelFile.read(path)
    old.write(tmp_path / "model")
    new = model_file.ModelFile.read(tmp_path / "model")
    assert new.options == old.options
    for table in ("checkins", "friends", "pois"):
        pd.testing.assert_frame_equal(getattr(new.lbsn, table), getattr(old.lbsn, table))


def test_the_whole_poi_table_and_the_reading_options_are_kept(tmp_path):
    rows = pd.DataFrame({"member": ["東京"], "poi": [2**63], "time": ["01/02/2024 10:00"]})
    pois = pd.DataFrame({"poi": [7, 2**63], "name": ["", "é\0"], "closed": [True, None]})
    lbsn = lbsn_pyg.read(rows, pois=pois, columns={"user": "member"}, day_first=True)
    lbsn_pyg.fit(lbsn, "popular").save(tmp_path / "model")
    model = lbsn_pyg.load(tmp_path / "model").update(rows.assign(poi=7, time="03/02/2024 10:00"))
    assert model.lbsn.checkins["time"].dt.day.tolist() == [1, 3]
    assert model.lbsn.pois["closed"].tolist() == [True, pd.NA]
    assert model.recommend("東京")[["poi", "name"]].to_numpy().tolist() == [[2**63, "é\0"]]


def test_an_outdated_state_is_fitted_again_and_upgrade_stores_it(city, tmp_path, monkeypatch):
    class Versioned(Popular):
        name, version = "popular", 1

        def learn(self, lbsn):
            return {"version": torch.tensor(self.version), "drawn": torch.rand(())}

        def prepare(self):
            if self.state["version"] != self.version:
                raise OutdatedStateError("Its features have changed.")

    MODELS["popular"] = Popular
    monkeypatch.setitem(MODELS, "popular", Versioned)
    first = Versioned(seed=5, min_visitors=7).fit(city)
    first.save(path := tmp_path / "model")
    Versioned.version = 2
    with pytest.warns(InputWarning, match="features have changed. Fitting popular again"):
        model = lbsn_pyg.load(path)
    assert (model.state["drawn"], model.min_visitors) == (first.state["drawn"], 7)
    with pytest.raises(SystemExit, match="0"):
        main(["upgrade", str(path), "--min-visitors", "1"])
    stored = model_file.ModelFile.read(path)
    assert (stored.state["version"], stored.options["min_visitors"]) == (2, 1)


def test_a_replaced_file_keeps_its_permissions(path):
    path.chmod(0o640)
    lbsn_pyg.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        lbsn_pyg.load(path).save(pipe)
    assert pipe.is_fifo()
