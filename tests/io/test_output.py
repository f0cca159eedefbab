import io

import pandas as pd
import pytest

from lbsn_pyg import InputError
from lbsn_pyg.cli.terminal import write_output
from lbsn_pyg.io.output import write_table

TEXT = ["=1+1", "+cmd", "-2", "@SUM(A1)", " =x", "\tx", "a\r=b", 'Café, "Zoë"']


def test_csv_escapes_formulas_except_in_plain_ids(tmp_path):
    columns = {"poi": TEXT, "name": pd.Categorical(TEXT), "=note": "\x1b[31m", "lon": -1.5}
    write_table([pd.DataFrame(columns)], tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    escaped = ["'" + text for text in TEXT[:6]] + TEXT[6:]
    assert table["name"].tolist() == escaped
    assert table["poi"].tolist() == [*escaped[:2], "-2", *escaped[3:]]
    assert (set(table["'=note"]), set(table["lon"])) == ({" [31m"}, {-1.5})
    write_table([pd.DataFrame({"poi": TEXT})], tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["poi"].tolist() == TEXT


def test_stdout_is_utf8_with_lf_on_windows(monkeypatch):
    windows_stdout = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    monkeypatch.setattr("sys.stdout", windows_stdout)
    write_output([pd.DataFrame({"poi": ["-a_1", "居\r\x1bx"]})], None)
    windows_stdout.flush()
    assert windows_stdout.buffer.getvalue().decode() == "poi\n-a_1\n居  x\n"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_chunks_with_null_column_share_one_schema(tmp_path, suffix):
    parts = [
        pd.DataFrame({"poi": [n], "name": pd.Series([name], dtype=object)})
        for n, name in enumerate([None, "b"])
    ]
    assert write_table(iter(parts), tmp_path / f"out.{suffix}") == 2
    table = getattr(pd, f"read_{suffix}")(tmp_path / f"out.{suffix}")
    assert table.fillna("").to_numpy().tolist() == [[0, ""], [1, "b"]]


def test_failed_write_keeps_existing_file(tmp_path):
    def generate_parts():
        yield pd.DataFrame({"poi": [1]})
        raise InputError("bad query")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError):
        write_table(generate_parts(), tmp_path / "out.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
