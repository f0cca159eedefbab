"""Atomic file replacement."""

import os
import subprocess
import sys

import pytest

import lbsn_pyg
from lbsn_pyg.io.atomic import write_atomically

KILLED_WRITER = """
import os, sys
from lbsn_pyg.io.atomic import write_atomically
with write_atomically(sys.argv[1]) as path:
    path.write_text("personal data")
    path.with_name(".tmp-of-safetensors").write_text("personal data")
    os._exit(9)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(("umask", "expected"), [(0o022, 0o644), (0o027, 0o640), (0o077, 0o600)])
def test_a_new_model_file_follows_the_umask(city, tmp_path, umask, expected):
    model, previous_umask = lbsn_pyg.fit(city, "popular"), os.umask(umask)
    try:
        model.save(tmp_path / "model")
    finally:
        os.umask(previous_umask)
    assert (tmp_path / "model").stat().st_mode & 0o777 == expected


def test_content_is_synced_before_the_rename(tmp_path, monkeypatch):
    target, syncs = tmp_path / "file", []
    monkeypatch.setattr(
        os, "fsync", lambda fd: syncs.append((os.fstat(fd).st_ino, target.exists()))
    )
    with write_atomically(target) as path:
        path.write_text("content")
    assert syncs[0] == (target.stat().st_ino, False)
    assert os.name != "posix" or syncs[1] == (tmp_path.stat().st_ino, True)


@pytest.mark.parametrize("name", ["model.lbsn", "model[1].lbsn", "m" * 250])
def test_the_next_write_deletes_the_files_of_a_killed_write(tmp_path, name):
    target = tmp_path / name
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, target]).returncode == 9
    assert list(tmp_path.iterdir())
    with write_atomically(target) as path:
        path.write_text("new")
    assert list(tmp_path.iterdir()) == [target]


def test_a_write_in_progress_is_not_deleted(tmp_path):
    with write_atomically(tmp_path / "file") as outer_path:
        outer_path.write_text("outer")
        with write_atomically(tmp_path / "file") as inner_path:
            inner_path.write_text("inner")
    assert (tmp_path / "file").read_text() == "outer"
