from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import InputError
from lbsn_pyg.io import read_poi_ids, read_queries, read_query_times

INSTANT = pd.Timestamp("2024-01-15 09:30", tz="UTC")
SLOTS = [(5, 5), ("167", 167), (0.0, 0), (np.int8(3), 3), (None, -1), (np.nan, -1), ("", -1)]
LOCAL = ["2024-01-16 00:00", datetime(2024, 1, 16), np.datetime64("2024-01-16T00:59")]
INSTANTS = [
    INSTANT,
    "2024-01-15T15:00+05:30",
    1705311000,
    "1705311000000",
    INSTANT.tz_convert("CET"),
]
CASES = [
    *[(value, slot, pd.NaT) for value, slot in SLOTS],
    *[(value, 24, pd.NaT) for value in LOCAL],
    *[(value, -1, INSTANT) for value in INSTANTS],
]


def get_slots_and_instants(times):
    return [times.slot.tolist(), pd.DatetimeIndex(times.instant, tz="UTC").tolist()]


@pytest.mark.parametrize(("value", "slot", "instant"), CASES)
def test_single_time_is_parsed(value, slot, instant):
    for values in (value, [value], pd.Series([value]), np.array([value])):
        assert get_slots_and_instants(read_query_times(values)) == [[slot], [instant]]


def test_cached_result_is_copied():
    read_query_times(5).slot[:] = 9
    assert read_query_times(5).slot.tolist() == [5]


def test_mixed_time_types_are_parsed():
    values, *expected = map(list, zip(*CASES, strict=True))
    assert get_slots_and_instants(read_query_times(values)) == expected
    table = read_queries(pd.DataFrame({"user": 1, "time": pd.Series(values, dtype=object)}))
    assert get_slots_and_instants(table.times) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (168, "neither a time nor a slot"),
        (-1, "neither a time nor a slot"),
        (2.5, "neither a time nor a slot"),
        ("tomorrow", "neither a time nor a slot"),
        ("2024-01-15", "has no hour"),
        ("01/02/2024 10:00", "ambiguous"),
    ],
)
def test_invalid_time_error_quotes_value(write_file, value, message):
    with pytest.raises(InputError, match=f"'{value}'.*{message}"):
        read_query_times([3, value])
    with pytest.raises(InputError, match=f"line 3, column 'time': '{value}'.*{message}"):
        read_queries(write_file(f"user,time\n1,3\n1,{value}\n"))


def test_query_table_keeps_order_duplicates_and_ids(write_file):
    table = read_queries(write_file("Queries\nUser ID;Slot\nNA;3\n007;\n\nNA;3\n"))
    assert (table.user.tolist(), table.times.slot.tolist()) == (["NA", "007", "NA"], [3, -1, 3])
    assert read_queries(write_file("user\n9\n1\n")).user.tolist() == [9, 1]


def test_offset_column_converts_utc_column(write_file):
    table = read_queries(
        write_file("user,utc_time,timezone\n1,2024-01-15 09:30,\n1,2024-01-15 09:30,60\n")
    )
    assert get_slots_and_instants(table.times) == [[-1, 10], [INSTANT, INSTANT]]


def test_hour_without_day_raises(write_file):
    with pytest.raises(InputError, match=r"'hour' holds hours.*only with a date or a weekday"):
        read_queries(write_file("user,hour\n1,18\n"))


def test_empty_query_table_is_valid(write_file):
    for source in (
        write_file("user,time\n"),
        write_file("user", "bare"),
        pd.DataFrame({"user": []}),
    ):
        table = read_queries(source)
        assert (len(table), table.times.slot.dtype) == (0, "int64")
    assert get_slots_and_instants(read_query_times([])) == [[], []]


@pytest.mark.parametrize(
    "content", ["007\r\n\r\nb 2\r\n", "poi\n007\nb 2\n", "name,venue_id\nx,007\ny,b 2\n"]
)
def test_poi_list_needs_no_header(write_file, content):
    assert read_poi_ids(write_file(content)).tolist() == ["007", "b 2"]


def test_empty_poi_list_is_valid(write_file):
    assert read_poi_ids(write_file("")).tolist() == read_poi_ids(write_file("poi\n")).tolist() == []


@pytest.mark.parametrize(
    "content",
    [
        "```csv\nuser\n1\n2\n```\n",
        "user\n1\n2\n```",
        "Here is the table:\r\n```\r\nuser,slot\r\n1,\r\n2,\r\n```\r\nAnything else?\r\n",
        "| user | slot |\n|---|---:|\n| 1 | |\n| 2 | |\n",
        '```json\n[{"user": 1}, {"user": 2}]\n```\n',
    ],
)
def test_markdown_syntax_is_not_a_user(write_file, content):
    assert read_queries(write_file(content)).user.tolist() == [1, 2]


def test_markdown_fence_is_not_a_poi(write_file):
    assert read_poi_ids(write_file("```text\na\nb\n```\n")).tolist() == ["a", "b"]
