"""Oversized input raises before it is loaded, and hostile values give an error or clean text."""

import gzip
import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.io import FORMATS, limits, read_queries, read_query_times, read_recent
from lbsn_pyg.io.cells import decompression

ROW = {"user": 1, "poi": "a"}


@pytest.fixture
def small_expansion_limit(monkeypatch):
    monkeypatch.setattr(limits, "_MAX_UNCHECKED_BYTES", 1 << 20)
    monkeypatch.setattr(decompression, "CHUNK_BYTES", 1 << 18)


def make_nested(depth, container):
    value = 1
    for _ in range(depth):
        value = [value] if container is list else {"key": value}
    return value


def test_parquet_row_limit_is_checked_from_metadata(tmp_path):
    path, row_group = (
        tmp_path / "a.parquet",
        pa.table({"user": pa.nulls(10**7), "poi": pa.nulls(10**7)}),
    )
    with pq.ParquetWriter(path, row_group.schema) as writer:
        for _ in range(11):
            writer.write_table(row_group, 10**7)
    with pytest.raises(InputError, match=r"110,000,000 rows.*limit for one table is 100,000,000"):
        read(path)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_row_limit_is_inclusive(write_file, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    header, line = ("user,poi\n", "1,a\n") if suffix == "csv" else ("", json.dumps(ROW) + "\n")
    assert len(read(write_file(header + 3 * line)).checkins) == 3
    with pytest.raises(InputError, match="has 4 rows"):
        read(write_file(header + 4 * line))


@pytest.mark.usefixtures("small_expansion_limit")
def test_gzip_bomb_raises_before_it_is_buffered(write_file):
    path = write_file(gzip.compress(b"user,poi\n" + b"1,a\n" * 8_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than 200 times its stored size"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("small_expansion_limit")
def test_ordinary_compression_ratio_is_accepted(write_file):
    rows = pd.DataFrame(np.random.default_rng(0).integers(50, size=(100_000, 2)), columns=list(ROW))
    content = rows.assign(note="a constant remark").to_csv(index=False).encode()
    for stored in (gzip.compress(content, 1), rows.to_parquet()):
        assert len(read(write_file(stored)).checkins) == len(rows)


@pytest.mark.usefixtures("small_expansion_limit")
@pytest.mark.parametrize(
    "make_content",
    [
        lambda: "user,poi" + ",x" * 1000 + "\n" * 1000,
        lambda: pd.DataFrame({"user": [1] * 200_000, "poi": 1}).to_parquet(),
        lambda: pd.DataFrame({"user": 1, "poi": pd.Categorical(["x" * 5000] * 2000)}).to_parquet(),
    ],
    ids=["blank-rows-under-wide-header", "constant-parquet", "repeated-long-string"],
)
def test_small_file_with_many_cells_raises(write_file, make_content):
    with pytest.raises(InputError, match="more than 200 times its stored size"):
        read(write_file(make_content()))


@pytest.mark.usefixtures("small_expansion_limit")
@pytest.mark.parametrize(
    "template",
    [
        ('[{"user": 1, "poi": 2}', ",{}", "]"),
        ('{"user": 1, "poi": 2}\n' * 2, "{}\n", ""),
        ("user,poi\n1,2\n", ",,,", "\n"),
    ],
    ids=["json", "json-lines", "csv"],
)
def test_small_archive_with_many_empty_values_raises(write_file, template):
    prefix, value, suffix = template
    text = prefix + value * 100_000 + suffix
    assert len(text) < limits._MAX_UNCHECKED_BYTES
    with pytest.raises(InputError, match="more than 200 times its stored size"):
        read(write_file(gzip.compress(text.encode())))


def test_lookahead_signatures_are_anchored():
    # An unanchored lookahead takes quadratic time on a long first line, as minified JSON has.
    signatures = [str(format.signature) for format in FORMATS.values()]
    assert {signature[0] for signature in signatures if "(?=" in signature} == {"^"}


def test_new_key_in_each_record_raises(write_file):
    records = [ROW | {f"key{index}": 1} for index in range(limits.MAX_COLUMNS)]
    nested = [ROW | {"tags": {f"key{index}": 1}} for index in range(limits.MAX_COLUMNS)]
    for source in (records, nested, write_file("\n".join(map(json.dumps, records)))):
        for reader in (read, read_queries):
            with pytest.raises(InputError, match="more than 5,000 columns"):
                reader(source)


@pytest.mark.parametrize("container", [list, dict])
@pytest.mark.parametrize("key", ["user", "note"])
def test_deep_nesting_raises(write_file, container, key):
    opening, closing = ("[", "]") if container is list else ('{"key":', "}")
    for depth in (limits.MAX_NESTING_DEPTH, 5000):
        records = [ROW | {key: make_nested(depth, container)}]
        text = json.dumps(ROW | {key: "?"}).replace('"?"', f"{opening * depth}1{closing * depth}")
        files = [write_file(f"[{text}]"), write_file(f"{text}\n{text}", "lines")]
        for source in (records, [ROW, *records], pd.DataFrame(records), *files):
            with pytest.raises(InputError, match="nested more than 32 levels"):
                read_queries(source)


@pytest.mark.parametrize("container", [list, dict])
def test_nesting_up_to_limit_is_accepted(container):
    assert (
        read([ROW | {"note": make_nested(limits.MAX_NESTING_DEPTH - 1, container)}]).num_pois == 1
    )


def test_circular_reference_raises():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(InputError, match="nested more than"):
        read([ROW | {"note": cycle}])


def test_lone_surrogates_are_escaped():
    row = dict.fromkeys(["user", "poi", "poi_name", "note\ud83d"], "x\ud83d")
    lbsn, table = read([row]), read_queries([row])
    assert lbsn.pois.to_numpy().tolist() == [[r"x\ud83d", r"x\ud83d"]]
    assert table.user.tolist() == list(table.extra[r"note\ud83d"]) == [r"x\ud83d"]
    assert read_recent([{"poi": "\ud83d"}], lbsn, user="\udc00").user.tolist() == [r"\udc00"]
    with pytest.raises(InputError, match="neither a time nor a slot"):
        read_query_times("\ud83d")


@pytest.mark.parametrize("role", ["user", "poi", "time"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_id_or_time_raises(role, value):
    row = {"user": 1, "poi": 2, "time": "2024-07-01 08:10"}
    with pytest.raises(InputError, match=f"row 1, column '{role}'"):
        read([row, row | {role: value}])


def test_nan_in_optional_column_is_missing():
    optional = dict.fromkeys(["rating", "lat", "lon", "category", "time"], np.nan)
    assert read([ROW | optional]).checkins.to_dict("records") == [ROW]
    with pytest.raises(InputError, match="'inf' is not a number"):
        read([ROW | {"rating": np.inf}])


def test_parquet_with_a_long_repeated_string_after_the_first_rows_is_rejected(tmp_path):
    indices = np.arange(50_000) >= 5_000
    pois = pa.DictionaryArray.from_arrays(indices.astype(np.int32), ["short", "x" * 50_000])
    table = pa.table({"user": np.ones(len(pois), int), "poi": pois})
    pq.write_table(table, tmp_path / "table.parquet", store_schema=False)
    with pytest.raises(InputError, match="expands to more than"):
        read(tmp_path / "table.parquet")
