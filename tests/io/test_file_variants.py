"""Each variant of a table gives the clean table's result, or an error that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import threading
import zipfile
from decimal import Decimal

import pandas as pd
import polars
import pyarrow as pa
import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.io import limits
from lbsn_pyg.io.cells import decompression, delimited, json_file

CLEAN = (
    "user,poi,time,lat,lon,category,rating\n"
    "007,a1,2024-01-15 08:30:00,48.85,2.35,Café,4.5\n"
    "NA,b2,2024-01-16 19:05:10,-33.5,-151.25,São João,3\n"
    "-x,a1,2024-01-21 23:59:59,48.85,2.35,Café,\n"
)
HEADER, *ROWS = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";")
FRAME = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False, na_values=[""], dtype={"user": str})


def join_lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def assert_matches_clean_table(lbsn):
    rows = lbsn.checkins
    assert rows["user"].tolist() == ["007", "NA", "-x"]
    assert rows["poi"].tolist() == ["a1", "b2", "a1"]
    assert rows["slot"].tolist() == [8, 24 + 19, 167]
    assert rows["rating"].fillna(-1).tolist() == [4.5, 3, -1]
    assert lbsn.pois.to_numpy().tolist() == [
        ["a1", 48.85, 2.35, "Café"],
        ["b2", -33.5, -151.25, "São João"],
    ]


def make_zip(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def make_workbook(**sheets):
    with pd.ExcelWriter(content := io.BytesIO(), "openpyxl") as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name, startrow=2, startcol=1, index=False)
    return content.getvalue()


TYPED = FRAME.assign(time=pd.to_datetime(FRAME["time"]))
NESTED = [
    {"user": {"id": user}, "venue": {"id": poi, "location": {"lat": lat, "lng": lon}}}
    | {"time": time, "categories": [{"id": 1, "name": category}], "stars": rating}
    for user, poi, time, lat, lon, category, rating in FRAME.itertuples(index=False)
]
VARIANTS = {
    "zip": make_zip(**{"__MACOSX/._a.csv": "\0", "README.txt": "Hello", "data/a.csv": CLEAN}),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2 level 1": bz2.compress(CLEAN.encode(), 1),
    "zstandard": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "gzip of parquet": gzip.compress(FRAME.to_parquet()),
    "title like a signature": "BZh91 PAR1 export\n" + CLEAN,
    "xz": lzma.compress(CLEAN.encode()),
    "excel": make_workbook(Notes=pd.DataFrame({"About": ["An export"]}), Data=TYPED),
    "nested json": join_lines(*map(json.dumps, NESTED)),
    "nested parquet": pd.DataFrame(NESTED).to_parquet(),
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "latin-1": CLEAN.encode("latin-1"),
    "latin-1 after 200,000 lines": (HEADER + "\n" * 200_000 + join_lines(*ROWS)).encode("latin-1"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "blank rows": join_lines("", HEADER, "", ROWS[0], ",,,,,,", "  ", *ROWS[1:], ""),
    "spaces": CLEAN.replace(",", " ,  "),
    "no-break spaces": CLEAN.replace(",", "\xa0,"),
    "quotes": join_lines(*('"' + row.replace(",", '","') + '"' for row in CLEAN.splitlines())),
    "quotes after spaces": join_lines(
        *('"' + r.replace(",", '", "') + '"' for r in CLEAN.splitlines())
    ),
    "title": join_lines("Each user and poi, by time", "Exported;2024", "", HEADER, *ROWS),
    "commented header": "# " + CLEAN,
    "decomposed accent": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}", 1).replace(
        "ã", "a\u0303"
    ),
    "capitals": join_lines(HEADER.upper(), *ROWS),
    "units": CLEAN.replace("lat,lon", "Latitude (°),Longitude (°)"),
    "extra columns": join_lines(
        f",{HEADER},note,,", *(f'{i},{r},"a,\nb",,' for i, r in enumerate(ROWS))
    ),
    "trailing separators": join_lines(HEADER, *(f"{row}," for row in ROWS)),
    "short row": CLEAN.replace("Café,\n", "Café\n"),
    "joined files": join_lines(HEADER, ROWS[0], HEADER, *ROWS[1:]),
    "missing value markers": CLEAN.replace("Café,\n", "Café,N/A\n"),
    "typeset minus": CLEAN.replace(",-1", ",\N{MINUS SIGN}1"),
    "json lines": FRAME.to_json(orient="records", lines=True),
    "json with a lone surrogate": FRAME.assign(note="?")
    .to_json(orient="records", lines=True)
    .replace("?", "\\ud83d"),
    "json list": FRAME.to_json(orient="records", indent=1),
    "parquet": FRAME.to_parquet(),
    "parquet with times": FRAME.assign(time=pd.to_datetime(FRAME["time"])).to_parquet(),
    "parquet with an index": FRAME.set_index("user").to_parquet(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variant_matches_clean_table(write_file, variant):
    assert_matches_clean_table(read(write_file(VARIANTS[variant], "export")))


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype(object),
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype("category"),
        FRAME.set_index(["user", "poi"]),
        FRAME.set_axis([7, 7, 0]),
        FRAME.reindex([0, 9, 1, 2]),
        FRAME.assign(time=pd.to_datetime(FRAME["time"]), extra=[{}, [1], object()]),
    ],
)
def test_dataframe_variant_matches_clean_table_and_is_not_mutated(frame):
    before = frame.copy()
    assert_matches_clean_table(read(frame))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "table",
    [
        pa.table(TYPED),
        polars.from_pandas(TYPED),
        FRAME.to_dict("records"),
        NESTED,
        pd.DataFrame(NESTED),
    ],
)
def test_in_memory_table_matches_clean_table(table):
    assert_matches_clean_table(read(table))


def test_partitioned_parquet_directory_is_one_table(tmp_path):
    TYPED.to_parquet(tmp_path, partition_cols=["poi"])
    (tmp_path / "_SUCCESS").touch()
    assert_matches_clean_table(read(tmp_path))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("shift_jis", ["ラーメン", "居酒屋"]),
        ("gbk", ["咖啡馆", "火锅店"]),
        ("cp1251", ["Кафе", "Аптека"]),
        ("cp1254", ["Kahvaltı", "Çarşı"]),  # noqa: RUF001
        ("cp1252", ["Bäckerei", "Crêperie"]),
    ],
)
def test_encoding_is_detected_or_explicit(write_file, encoding, words):
    path = write_file(f"user,poi,category\n1,a,{words[0]}\n2,b,{words[1]}\n".encode(encoding))
    assert read(path).pois["category"].tolist() == words
    named = read(path, encoding="latin-1")
    assert named.pois["category"][0] == words[0].encode(encoding).decode("latin-1")
    assert named.report.encodings == {str(path): "latin-1"}
    with pytest.raises(InputError, match="is not utf-8 text"):
        read(path, encoding="utf-8")


def test_decimal_ids_and_list_labels_are_normalized(write_file):
    lbsn = read(write_file("user,poi,category\n12,5.00,NULL\n12.0,5,\n13,6,\"['A, B', 'C']\"\n"))
    assert lbsn.checkins[["user", "poi"]].to_numpy().tolist() == [[12, 5], [12, 5], [13, 6]]
    assert lbsn.pois["category"].fillna("").tolist() == ["", "A, B"]
    decimals = pd.DataFrame({"user": [Decimal("1.000")], "poi": ["a"]}).to_parquet()
    assert read(write_file(decimals)).user_ids.values.tolist() == [1]


@pytest.mark.parametrize(
    ("other", "marker"), [("a", "NULL"), ("a", "\\N"), ("7", "NA"), ("7", "nan")]
)
def test_missing_value_marker_is_not_id(write_file, other, marker):
    with pytest.raises(InputError, match=r"line 3, column 'user'.*missing"):
        read(write_file(f"user,poi\n{other},1\n{marker},1\n"))


@pytest.mark.parametrize(
    ("ratings", "num_rated"),
    [
        ([2, 9, -999], 2),
        ([1, 5, 99, -1], 2),
        ([20, 99], 2),
        ([-1, 1], 2),
        ([True, False], 2),
        ([-5, -1, 5], 3),
    ],
)
def test_sentinel_rating_is_missing(ratings, num_rated):
    lbsn = read(pd.DataFrame({"user": 1, "poi": range(len(ratings)), "rating": ratings}))
    assert lbsn.checkins["rating"].dropna().tolist() == ratings[:num_rated]


def test_large_archive_is_read_in_two_passes(write_file, monkeypatch):
    monkeypatch.setattr(decompression, "_MAX_SINGLE_PASS_BYTES", 60)
    monkeypatch.setattr(decompression, "CHUNK_BYTES", 25)
    for content in (VARIANTS["zip"], gzip.compress(VARIANTS["utf-16"])):
        assert_matches_clean_table(read(write_file(content)))


def test_memory_error_becomes_input_error(write_file, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(delimited, "_parse_csv", raise_memory_error)
    with pytest.raises(InputError, match="too large for the available memory"):
        read(write_file(CLEAN))


def test_parsed_tables_round_trip(write_file):
    first = read(write_file(CLEAN), pd.DataFrame({"user": ["007"], "friend": ["z"]}))
    for table in (first.checkins, write_file(first.checkins.to_csv(index=False))):
        again = read(table, first.friends, first.pois)
        assert_matches_clean_table(again)
        pd.testing.assert_frame_equal(again.friends, first.friends)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert_matches_clean_table(read(pipe))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",b2,2024-01-16 19:05,1,2,x,3", "line 5, column 'user': '' is empty"),
        ("1,b2,yesterday,1,2,x,3", "line 5, column 'time': 'yesterday' is not a time"),
        ("1,b2,,1,2,x,3", "line 5, column 'time': '' is empty"),
        ("1,b2,2024-01-16,1,2,x,3", "line 5, column 'time': '2024-01-16' has no hour"),
        ("1,b2,2024-01-16 19:05,north,2,x,3", "line 5, column 'lat': 'north' is not a number"),
        ("1,b2,2024-01-16 19:05,139,35,x,3", "line 5, column 'lat': '139' is not a lat.*swapped"),
        ("1,b2,2024-01-16 19:05,1,2,x,inf", "line 5, column 'rating': 'inf' is not a number"),
        ("1,b2,2024-01-16 19:05,1,5,2,5,x,3", "line 5 has 9 cells, but the table has 7"),
        ("1.23457E+17,b2,2024-01-16 19:05,1,2,x,3", "line 5, column 'user'.*rounded"),
    ],
)
def test_bad_row_raises_or_is_skipped(write_file, row, message):
    path = write_file(join_lines("A title", HEADER, ROWS[0], "", row, *ROWS[1:]))
    with pytest.raises(InputError, match=f"checkins.csv, {message}.*--skip-bad-rows"):
        read(path)
    lbsn = read(path, skip_bad_rows=True)
    assert_matches_clean_table(lbsn)
    assert lbsn.report.treatments == {"unreadable rows of check-ins, skipped": 1}


def test_line_numbers_include_quoted_line_breaks(write_file):
    with pytest.raises(InputError, match="line 6, column 'poi'"):
        read(write_file('user,poi,note\n1,2,"a\nb\nc"\n1,2\n3,,x\n'))


@pytest.mark.parametrize(
    "rows",
    [
        '1,2,"Joe\n2,3,b\n2,4,12" Pizza\n',
        '1,2,"Joe\n2,3,12" Pizza\n',
        '1,"2,Joe\n2,3,b\n',
        '1,2,"Joe\n2,3,"b"\n',
        '1,2,"Joe',
        '1,2,"Joe\n2,3,b\n',
        '1,2,"Joe\n\n2,3,b\n\n2,4\n\n',
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_unclosed_quote_raises(write_file, rows, newline):
    with pytest.raises(InputError, match="line 3: a quote is not closed"):
        read(write_file(f"user,poi,name\n1,1,a\n{rows}".replace("\n", newline)), skip_bad_rows=True)


@pytest.mark.parametrize(
    "review",
    [
        "Good, cheap, quick.\nLoud, small, warm.\n\nAgain, soon, yes",
        "good food\nrice,dal,naan,tea and more",
        'a 12" pizza\n1,2,3\n4,5,6',
        "carriage\rreturn\nand\r\nmore",
        "menu:\n```\ntea\n```\nend",
    ],
)
def test_multiline_value_is_one_cell(write_file, review):
    rows = pd.DataFrame({"user": [1, 2, 3], "poi": list("abc"), "poi_name": [review, "x", review]})
    assert read(write_file(rows.to_csv(index=False))).pois["name"].tolist() == [review, "x", review]


def test_unclosed_quote_after_multiline_values_raises(write_file):
    with pytest.raises(InputError, match="line 7: a quote is not closed"):
        read(write_file('user,poi,note\n1,1,"a\nb"\n1,2,c\n1,3,"d\ne"\n1,4,"f\n1,5,g\n'))


def test_hive_partitions_keep_leading_zeros_and_ignore_other_files(write_file, tmp_path):
    part = pd.DataFrame({"poi": ["a"]}).to_parquet()
    write_file(part, "user=007/part-0.parquet")
    write_file(part, "user=012/000000_0")
    write_file("# About this export\n", "README.md")
    assert read(tmp_path).checkins["user"].tolist() == ["007", "012"]
    write_file(part[:-20], "user=012/part-1.parquet")
    with pytest.raises(InputError, match="damaged Parquet"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1254", "Beşiktaş İskelesi"),
        ("cp1250", "Łódź Fabryczna"),
        ("cp1252", "Caffè Nero"),
        ("cp1252", "Peña Nieto"),
        ("cp932", "東京駅"),
    ],
)
def test_mostly_ascii_file_is_decoded_or_requires_encoding(write_file, encoding, name):
    rows = [f"{index},{index},Made-up Place {index}" for index in range(500)]
    path = write_file(join_lines("user,poi,poi_name", *rows, f"7,999,{name}").encode(encoding))
    try:
        result = read(path).pois["name"].iloc[-1]
    except InputError as error:
        result = str(error)
    assert result == name or (name in result and "--encoding" in result)
    assert read(path, encoding=encoding).pois["name"].iloc[-1] == name


def test_skipped_row_keeps_ids_numeric(write_file):
    lbsn = read(write_file("user,poi\n1,5\n2,6\nTotal,\n"), skip_bad_rows=True)
    assert lbsn.user_ids.values.tolist() == [1, 2]


def test_skipping_all_rows_reports_first_error(write_file):
    with pytest.raises(InputError, match=r"No row can be read.*'soon' is not a time"):
        read(write_file("user,poi,time\n1,5,soon\n"), skip_bad_rows=True)


def test_invalid_json_line_is_bad_row(write_file):
    path = write_file('{"user": 1, "poi": 2}\n\n{"user": 1,\n{"user": 3, "poi": 4}\n')
    with pytest.raises(InputError, match="line 3 is not one JSON object"):
        read(path)
    assert read(path, skip_bad_rows=True).checkins["poi"].tolist() == [2, 4]


def test_json_keys_may_differ_between_blocks(write_file, monkeypatch):
    monkeypatch.setattr(json_file, "_RECORDS_PER_BLOCK", 3)
    records = [
        {"user": 2**64 - 1 if i == 9 else i, "poi": "x" if i == 14 else i} for i in range(20)
    ]
    records[17]["rating"] = 4.5
    rows = read(write_file(join_lines(*map(json.dumps, records)))).checkins
    assert set(zip(rows["user"], rows["poi"], strict=True)) == {
        (str(record["user"]), str(record["poi"])) for record in records
    }
    assert rows["rating"].dropna().tolist() == [4.5]
    with pytest.raises(InputError, match="line 23, column 'poi'"):
        read(write_file(join_lines(*map(json.dumps, records), "", "", '{"user": 1}')))


def test_dataframe_error_reports_row_index():
    with pytest.raises(InputError, match="check-ins DataFrame, row 1, column 'slot': '168'"):
        read(pd.DataFrame({"user": [1, 2], "poi": [1, 2], "slot": [0, 168]}))


@pytest.mark.parametrize("count", ["0", "-1", '"1,200"', "1.200", "many"])
def test_invalid_count_raises(write_file, count):
    with pytest.raises(InputError, match="line 3, column 'count'"):
        read(write_file(f"user,poi,count\n1,1,2\n1,2,{count}\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"user,poi\n", "has no check-ins"),
        (b"1,2\n3,4\n", "has no column 'user'. Its columns are '1', '2'"),
        (b"user;shelf\n3;4\n", "has no column 'poi'.*--column poi=NAME"),
        (make_zip(a=CLEAN)[:-30], "damaged or truncated"),
        (bytes(range(256)), "binary data"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged or truncated"),
        (b"PAR1\0nothing PAR1", "damaged or truncated"),
        (FRAME.to_parquet()[:-20], "damaged or truncated"),
        (b'[{"user": 1, ', "not valid JSON"),
        (make_zip(a=CLEAN, b=CLEAN), "contains 2 files, not one table"),
        (make_workbook(May=TYPED, June=TYPED), "in the sheets .'May', 'June'"),
        (b'{"user": [1, 2], "poi": 3}', "is a list or an object"),
        (b"user,poi,venue_name\n1,2,{'en': 'Bar'}", "is a list or an object"),
        (b"user,poi,lat\n1,2,3.5\n", "'lat' but no 'lon'"),
    ],
    ids=range(15),
)
def test_unreadable_file_error_names_cause(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read(write_file(content))


def test_invalid_source_error_names_cause(tmp_path):
    with pytest.raises(InputError, match="There is no file"):
        read(tmp_path / "gone.csv")
    with pytest.raises(InputError, match="no known layout"):
        read(tmp_path)
    with pytest.raises(InputError, match="is a directory"):
        read(FRAME, friends=tmp_path)
    with pytest.raises(InputError, match="not a list"):
        read([(1, 2)])


def test_oversized_row_or_file_raises(write_file, monkeypatch):
    with pytest.raises(InputError, match="row of more than 4 MiB"):
        read(write_file("user,poi\n1," + "x" * (3 * delimited.MAX_ROW_BYTES) + "\n"))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    for content in (CLEAN.encode() * 20, gzip.compress(CLEAN.encode() * 20)):
        with pytest.raises(InputError, match="the limit for one file"):
            read(write_file(content))


@pytest.mark.parametrize(
    "ids",
    [
        [7, -3, 0, 2**63 - 1],
        ["007", "7", "+7", "-7"],
        ["1.0", "1", "1.1", "1.10"],
        ["NA", "Null", "nan", "None"],
        ["1e5", "0x1F", "-Ab_c", "4bf58dd8d48988d11e941735"],
        ["18446744073709551615", "18446744073709551614", "1", "2"],
        ["0x10", "16", "-0", "0"],
    ],
)
def test_id_spelling_is_preserved(write_file, ids):
    records = [{"user": id, "poi": id, "slot": 0} for id in ids]
    csv = join_lines("user,poi,slot", *(f"{id},{id},0" for id in ids))
    for source in (
        write_file(csv),
        write_file(join_lines(*map(json.dumps, records)), "j"),
        pd.DataFrame(records),
    ):
        rows = read(source).checkins
        assert rows["user"].tolist() == rows["poi"].tolist() == ids


def test_dataframe_ids_keep_dtype_and_match_file_ids(write_file):
    checkins = pd.DataFrame({"user": ["1", "2"], "poi": [2**63 + 1, 6]})
    pois = write_file(f"poi,name\n{2**63 + 1},Far\n6,Near\n")
    lbsn = read(checkins, pd.DataFrame({"a": [1.0], "b": [2.0]}), pois)
    assert lbsn.friends.to_numpy().tolist() == [["1", "2"]]
    assert lbsn.pois.to_numpy().tolist() == [[6, "Near"], [2**63 + 1, "Far"]]


def test_float_ids_become_integers_unless_rounded(write_file):
    assert read(write_file("user,poi\n1.0,5\n2.0,6\n")).user_ids.values.tolist() == [1, 2]
    with pytest.raises(InputError, match=r"row 0, column 'user'.*rounded"):
        read(pd.DataFrame({"user": [2.0**60, 1], "poi": [1, 2]}))


def test_reading_does_not_import_torch(write_file):
    code = (
        "import sys, lbsn_pyg, lbsn_pyg.datasets as d;"
        "lbsn_pyg.read(d.locate(sys.argv[1])); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, write_file(CLEAN)]).returncode == 0
