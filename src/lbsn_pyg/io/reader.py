"""The public functions that read check-ins, friendships and POIs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.report import ReadReport
from lbsn_pyg.data.row_filter import RowFilter
from lbsn_pyg.data.statistics import count_missing_values
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.load import Source
from lbsn_pyg.io.context import ReadContext
from lbsn_pyg.io.limits import convert_resource_errors
from lbsn_pyg.io.pipeline import DatasetReader
from lbsn_pyg.io.table_schema import POI_IDS, TableSchema


@convert_resource_errors
def read(
    checkins: Source,
    friends: Source | None = None,
    pois: Source | None = None,
    tz: str | None = None,
    *,
    format: str | None = None,
    columns: Mapping[str, str | None] | None = None,
    day_first: bool | None = None,
    utc: bool | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    rating_scale: Sequence[float] | None = None,
    bbox: Sequence[float] | None = None,
    min_user_checkins: int = 1,
    min_poi_checkins: int = 1,
) -> LBSN:
    """Read check-ins, and optionally friendships and POIs. docs/data.md has the details.

    Args:
        checkins: A file (CSV, JSON, Parquet, Excel or a public format), a directory in a known
            layout, a pandas, Polars or Arrow table, or a list of dicts.
        friends, pois: A file or an in-memory table.
        tz: The time zone of the POIs, such as `"America/New_York"`, if there are no coordinates.
        format: A key of `lbsn_pyg.io.FORMATS`. By default the format is detected.
        columns: The column name for a role, such as `{"user": "member_no"}`. None disables a role.
        day_first: Whether 01/02/2024 is in February. By default the other dates determine it.
        utc: Whether times without a zone are in UTC. By default they are local, except in the
            Yelp and Massive-STEPS formats.
        encoding: The encoding of the text files. By default it is detected.
        skip_bad_rows: Whether to skip and count invalid rows instead of raising an `InputError`.
        rating_scale: The lowest and highest valid rating. By default the scale is inferred.
        bbox: Keeps only the POIs within (south, west, north, east), in degrees.
        min_user_checkins, min_poi_checkins: Repeatedly drop the users and POIs with fewer
            check-ins, until none is left.

    Returns:
        All rows, including those of a directory's test split. `report` says how they were read.

    Example:
        >>> read([{"user": "ann", "poi": "cafe", "time": "2024-07-01 08:10"}])
        LBSN(users=1, pois=1, checkins=1, friendships=0)
    """
    context = ReadContext(
        None, tz, columns, day_first, utc, encoding, bool(skip_bad_rows), rating_scale
    )
    row_filter = RowFilter(bbox, min_user_checkins, min_poi_checkins)
    return _build_lbsn(DatasetReader(context, checkins, friends, pois, format), row_filter)[0]


@convert_resource_errors
def read_parts(
    folder: Source,
    friends: Source | None = None,
    pois: Source | None = None,
    tz: str | None = None,
    *,
    format: str | None = None,
    **options: Any,
) -> tuple[LBSN, np.ndarray] | None:
    """Read the directory `folder` with its published split. The arguments are those of `read`.

    Returns:
        All rows, and the part of each check-in: `"train"`, `"validation"` or `"test"`. None if
        `folder` is not a directory with a split.

    Example:
        >>> from pathlib import Path
        >>> Path("city").mkdir()
        >>> _ = Path("city/city_train.csv").write_text("user,poi\\nann,cafe\\n")
        >>> _ = Path("city/city_test.csv").write_text("user,poi\\nann,park\\n")
        >>> lbsn, part = read_parts("city")
        >>> part.tolist()
        ['train', 'test']
    """
    context, row_filter = _parse_options(None, tz, **options)
    if not (isinstance(source := context.open_source(folder), InputFile) and source.path.is_dir()):
        return None
    reader = DatasetReader(context, folder, friends, pois, format)
    if not reader.sources["test"]:
        return None
    lbsn, part_indices = _build_lbsn(reader, row_filter)
    return lbsn, np.array(["train", "validation", "test"])[part_indices]


def read_split(folder: Source, *arguments: Any, **options: Any) -> tuple[LBSN, LBSN] | None:
    """Return the training (with validation) and test data of `read_parts`, or None."""
    if (result := read_parts(folder, *arguments, **options)) is None:
        return None
    lbsn, part = result
    train = lbsn.select(part != "test")
    train.report = lbsn.report
    return train, lbsn.select(part == "test")


@dataclass
class Batch:
    """Validated tables that extend an `LBSN`. A table that is absent or empty is None.

    Attributes:
        checkins, friends, pois: The tables, with the columns that `read` produces.
        report: How the tables were read.
        rating_scale: The scale that the caller stated, which replaces the stored one, or None.

    Example:
        >>> batch = read_more(lbsn, friends=[{"user": 1, "friend": 2}])
        >>> batch.checkins is None, len(batch.friends)
        (True, 1)
    """

    checkins: pd.DataFrame | None
    friends: pd.DataFrame | None
    pois: pd.DataFrame | None
    report: ReadReport
    rating_scale: tuple[float, float] | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the batch has no table."""
        return self.checkins is None and self.friends is None and self.pois is None


@convert_resource_errors
def read_more(
    old: LBSN,
    checkins: Source | None = None,
    friends: Source | None = None,
    pois: Source | None = None,
    tz: str | None = None,
    *,
    format: str | None = None,
    **options: Any,
) -> Batch:
    """Read tables that extend `old`. The other arguments are those of `read`.

    The columns, time zone, date order, rating scale and date range of `old` apply, unless an
    option overrides them.

    Example:
        >>> read_more(lbsn, pois=[{"poi": "cafe", "closed": True}]).pois
            poi  closed
        0  cafe    True
    """
    context, row_filter = _parse_options(old, tz, **options)
    tables = DatasetReader(context, checkins, friends, pois, format).read_tables()
    rows, friendships, poi_table = (None if t is None or t.empty else t for t in tables)
    if rows is not None and row_filter.is_active:
        lbsn = LBSN(rows, friendships, poi_table, value_schema=context.value_schema)
        lbsn = row_filter.apply(lbsn, context.report)
        rows, poi_table = lbsn.checkins, lbsn.poi_table
        friendships = None if lbsn.friends.empty else lbsn.friends
    rows = None if rows is None else rows.drop(columns="part", errors="ignore")
    stated_scale = None if context.rating_scale is None else context.value_schema.rating_scale
    return Batch(rows, friendships, poi_table, context.report, stated_scale)


@convert_resource_errors
def read_poi_columns(source: Source, names: Sequence[str], **options: Any) -> pd.DataFrame:
    """Return `poi` and the mean per POI of the numeric columns `names`.

    Args:
        source: A table, or a directory, whose POI file or else check-in file is read.
        names: The column names.
        options: The reading options of `read`.

    Example:
        >>> read_poi_columns([{"poi": "cafe", "price": 2}, {"poi": "cafe", "price": 3}], ["price"])
            poi  price
        0  cafe    2.5
    """
    format = options.pop("format", None)
    reader = DatasetReader(_parse_options(None, **options)[0], source, format=format)
    schema = TableSchema(
        POI_IDS.name,
        ("poi", *names),
        {**{name: [] for name in names}, **POI_IDS.role_names},
        default_columns={name: name for name in names},
    )
    parser = reader.create_parser((reader.sources["pois"] or reader.sources["checkins"])[0], schema)
    columns = {"poi": parser.parse_ids("poi").to_pandas()}
    frame = pd.DataFrame(columns | {name: parser.parse_numbers(name) for name in names})
    return frame[~parser.is_bad].groupby("poi", observed=True).mean().reset_index()


def _parse_options(
    base: LBSN | None, tz: str | None = None, **options: Any
) -> tuple[ReadContext, RowFilter]:
    """Split the keyword `options` of `read` into a context that continues `base`, and a filter."""
    filter_options = {f.name: options.pop(f.name) for f in fields(RowFilter) if f.name in options}
    options["skip_bad_rows"] = bool(options.get("skip_bad_rows"))
    return ReadContext(base, tz, **options), RowFilter(**filter_options)


def _build_lbsn(reader: DatasetReader, row_filter: RowFilter) -> tuple[LBSN, Any]:
    """Return the filtered data of `reader`, and each check-in's part index if it has a split."""
    context, report = reader.context, reader.context.report
    checkins, friends, pois = reader.read_tables()
    if checkins is None or checkins.empty:
        origin = "The input" if checkins is None else report.tables[0].origin
        raise InputError(f"{origin} is empty: it has no check-ins. Add a header and some rows.")
    lbsn = LBSN(
        checkins, friends, pois, context.tz, context.settings, value_schema=context.value_schema
    )
    del checkins  # Frees the unsorted copy before filtering allocates another.
    lbsn = row_filter.apply(lbsn, report) if row_filter.is_active else lbsn
    part_indices = lbsn.checkins.pop("part").to_numpy() if "part" in lbsn.checkins else None
    count_missing_values(lbsn, report)
    lbsn.report = report
    return lbsn, part_indices
