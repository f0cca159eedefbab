"""The option group of the POI filters."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lbsn_pyg.cli.options import parse_floats

if TYPE_CHECKING:
    from lbsn_pyg.data import Ids


def _create_option(help: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Filters", **settings)


NewOnly = Annotated[bool, _create_option("Exclude POIs that the user has visited.", "--new-only")]


@dataclass(frozen=True)
class FilterOptions:
    """The options that restrict which POIs a list can contain."""

    near: Annotated[
        str | None, _create_option("Keep POIs within --radius of this point.", metavar="LAT,LON")
    ] = None
    radius: Annotated[float | None, _create_option("The radius in km. By default 5.")] = None
    category: Annotated[list[str] | None, _create_option("Keep this category. Repeatable.")] = None
    exclude_category: Annotated[
        list[str] | None, _create_option("Exclude this category. Repeatable.")
    ] = None
    max_per_category: Annotated[
        int | None, _create_option("The maximum number of POIs of one category in a list.", min=1)
    ] = None
    allow: Annotated[
        list[str] | None,
        _create_option("Keep only this POI. It does not make a private POI public. Repeatable."),
    ] = None
    deny: Annotated[list[str] | None, _create_option("Exclude this POI. Repeatable.")] = None
    allow_file: Annotated[
        Path | None, _create_option("Apply --allow to the `poi` column of this table.")
    ] = None
    deny_file: Annotated[
        Path | None, _create_option("Apply --deny to the `poi` column of this table.")
    ] = None

    def to_kwargs(self, poi_ids: "Ids") -> dict[str, Any]:
        """Return the options that are set, as keyword arguments of `recommend`.

        Args:
            poi_ids: The model's POI ids. See `parse_ids`.
        """
        kwargs = {
            "near": parse_floats(self.near, "--near", "LAT,LON"),
            "radius_km": self.radius,
            "category": self.category or None,
            "exclude_category": self.exclude_category or None,
            "max_per_category": self.max_per_category,
            "allow": _collect_poi_ids(self.allow, self.allow_file, poi_ids),
            "deny": _collect_poi_ids(self.deny, self.deny_file, poi_ids),
        }
        return {name: value for name, value in kwargs.items() if value is not None}

    def list_paths(self) -> list[Path | None]:
        return [self.allow_file, self.deny_file]


def parse_ids(arguments: list[str] | None, known_ids: "Ids") -> list[str]:
    """Return the ids in `arguments`. An argument that is not in `known_ids` is split at commas."""
    ids = []
    for argument in map(str.strip, arguments or []):
        is_known = known_ids.rows([argument])[0] >= 0
        ids += [argument] if is_known else [part.strip() for part in argument.split(",")]
    return ids


def _collect_poi_ids(
    arguments: list[str] | None, path: Path | None, poi_ids: "Ids"
) -> list[str] | None:
    """Return the ids in `arguments` and in the table at `path`, or None if neither is given."""
    from lbsn_pyg.io import read_poi_ids

    ids = parse_ids(arguments, poi_ids)
    return (ids or None) if path is None else [*ids, *map(str, read_poi_ids(path))]
