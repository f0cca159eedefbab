"""The option groups that select input tables and control how they are parsed."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lbsn_pyg.cli.options import parse_assignments, parse_floats

if TYPE_CHECKING:
    from lbsn_pyg.data import LBSN

# Duplicates the keys of `lbsn_pyg.io.FORMATS`, so that `--help` does not import pandas.
_FORMAT_NAMES = (
    "table, snap, tsmc2014, foursquare-global, getnext, massive-steps, lbsn2vec, liu, lightgcn, "
    "yelp, recbole or libcity"
)


def _create_option(help: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Reading", **settings)


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """The options of every command that parses a table."""

    column: Annotated[
        list[str] | None,
        _create_option("The column for a role, as in user=member.", metavar="ROLE=NAME"),
    ] = None
    day_first: Annotated[
        bool | None, _create_option("How to parse 01/02/2024.", "--day-first/--month-first")
    ] = None
    utc: Annotated[
        bool | None, _create_option("Times without a time zone are in UTC.", "--utc/--no-utc")
    ] = None
    encoding: Annotated[
        str | None, _create_option("The text encoding, such as cp1252 or shift_jis.")
    ] = None
    rating_scale: Annotated[
        str | None, _create_option("The lowest and highest possible rating.", metavar="LOW,HIGH")
    ] = None

    def to_kwargs(self) -> dict[str, Any]:
        """Return the options that are set, as keyword arguments of `lbsn_pyg.read`."""
        kwargs = dict(vars(self))
        kwargs["columns"] = parse_assignments(kwargs.pop("column"), "--column") or None
        kwargs["rating_scale"] = parse_floats(self.rating_scale, "--rating-scale", "LOW,HIGH")
        return {name: value for name, value in kwargs.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Source(ReadingOptions):
    """The tables of a data set, and the options for reading them."""

    checkins: Annotated[
        str, typer.Argument(help="A file, a directory in a known layout, or a data set's name.")
    ]
    friends: Annotated[Path | None, _create_option("A table of friendships.")] = None
    pois: Annotated[Path | None, _create_option("A table of POI attributes.")] = None
    tz: Annotated[str | None, _create_option("The POIs' time zone, such as Asia/Jakarta.")] = None
    format: Annotated[
        str | None, _create_option(f"The layout, if it is not detected: {_FORMAT_NAMES}.")
    ] = None
    skip_bad_rows: Annotated[
        bool, _create_option("Skip and count invalid rows.", "--skip-bad-rows")
    ] = False
    bbox: Annotated[
        str | None,
        _create_option("Keep the POIs in this bounding box.", metavar="SOUTH,WEST,NORTH,EAST"),
    ] = None
    min_user_checkins: Annotated[int, _create_option("Drop users with fewer check-ins.", min=1)] = 1
    min_poi_checkins: Annotated[int, _create_option("Drop POIs with fewer check-ins.", min=1)] = 1

    def to_kwargs(self) -> dict[str, Any]:
        from lbsn_pyg.datasets import locate

        kwargs = super().to_kwargs()
        is_omitted = not self.checkins and isinstance(self, OptionalSource)
        kwargs["checkins"] = None if is_omitted else locate(self.checkins)
        kwargs["bbox"] = parse_floats(self.bbox, "--bbox", "SOUTH,WEST,NORTH,EAST")
        return kwargs

    def read_data(self) -> "LBSN":
        from lbsn_pyg.io import read

        return read(**self.to_kwargs())

    def list_paths(self) -> list[Path | None]:
        """Return the paths of the input files, including those inside a directory."""
        from lbsn_pyg.io.discovery import find_tables

        tables = find_tables(self.checkins, None, None, self.format) if self.checkins else []
        partitions = [part for path in tables if path.is_dir() for part in path.rglob("*.parquet")]
        return [*tables, *partitions, self.friends, self.pois]


@dataclass(frozen=True, kw_only=True)
class OptionalSource(Source):
    """A `Source` whose check-ins may be omitted."""

    checkins: Annotated[str, typer.Argument(help="A file or a directory of new check-ins.")] = ""
