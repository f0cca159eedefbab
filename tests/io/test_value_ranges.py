"""A rating, count or time outside the value schema is a bad row, in every reader."""

import pandas as pd
import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.io import read_more, read_queries, read_recent

HEADER = "user,poi,time,rating,count\n"
ROWS = "".join(f"{i % 4},{i % 7},2024-07-{i + 1:02} 08:10,{i % 5 + 1},1\n" for i in range(20))
OUTLIERS = {
    "rating": ("9,1,2024-07-25 08:10,10,1\n", "'10' is outside the rating scale, 1 to 5"),
    "count": ("9,1,2024-07-25 08:10,5,1e39\n", "'1e39' is not a number of visits"),
    "time": ("9,1,2199-07-25 08:10,5,1\n", "'2199-07-25 08:10' is in the future"),
}


@pytest.fixture
def base(write_file):
    return read(write_file(HEADER + ROWS, "base.csv"))


@pytest.mark.parametrize("role", OUTLIERS)
@pytest.mark.parametrize(
    "count_rows",
    [
        lambda path, base, **options: len(read(path, **options).checkins),
        lambda path, base, **options: len(read_more(base, path, **options).checkins),
        lambda path, base, **options: len(read_recent(path, base, **options)),
    ],
    ids=["read", "read_more", "read_recent"],
)
def test_outlier_is_bad_row(write_file, base, role, count_rows):
    row, message = OUTLIERS[role]
    path = write_file(HEADER + ROWS + row)
    with pytest.raises(InputError, match=f"checkins.csv, line 22, column '{role}': {message}"):
        count_rows(path, base)
    assert count_rows(path, base, skip_bad_rows=True) == 20


def test_skipped_outliers_do_not_widen_schema(write_file):
    path = write_file(HEADER + ROWS + "".join(row for row, _ in OUTLIERS.values()))
    schema = read(path, skip_bad_rows=True).value_schema
    assert (schema.rating_scale, schema.date_range[1][:7]) == ((1, 5), "2024-07")


def test_rating_scale_option_replaces_inferred_or_stored_scale(write_file, base):
    path = write_file(HEADER + ROWS + OUTLIERS["rating"][0])
    assert read(path, rating_scale=(1, 10)).value_schema.rating_scale == (1, 10)
    batch = read_more(base, path, rating_scale=(1, 10))
    assert (batch.rating_scale, batch.checkins["rating"].max()) == ((1, 10), 10)
    assert read_more(base, base.checkins).rating_scale is None
    with pytest.raises(InputError, match="rating_scale must be"):
        read(path, rating_scale=(5, 1))


def test_rating_within_stated_scale_is_not_sentinel():
    rows = pd.DataFrame({"user": 1, "poi": range(3), "rating": [-1, 5, 99]})
    assert read(rows).checkins["rating"].count() == 1
    assert read(rows, rating_scale=(-1, 100)).checkins["rating"].count() == 3


def test_recent_instant_without_zone_is_validated(base):
    with pytest.raises(InputError, match="is in the future"):
        read_recent([{"user": 1, "poi": 1, "time": "2199-07-25T08:10Z"}], base)


def test_query_time_may_be_in_future(base):
    assert len(read_queries([{"user": 1, "time": "2199-07-25 08:10"}], base)) == 1
