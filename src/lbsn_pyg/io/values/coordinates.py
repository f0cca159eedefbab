"""The coordinates of a table's rows, from two columns or from one column of points."""

import numpy as np

from lbsn_pyg.data.zones import are_coordinates_swapped
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.parsers.points import parse_points
from lbsn_pyg.io.table_schema import COORDINATE_ROLES, format_columns_option
from lbsn_pyg.io.values.table_parser import TableParser


def parse_coordinates(parser: TableParser, has_placeholders: bool = False) -> dict[str, np.ndarray]:
    """Return `lat` and `lon` if the table has them, with NaN where one is missing or both are 0.

    Args:
        parser: The table.
        has_placeholders: Whether out-of-range coordinates mean "unknown" instead of a bad row.
    """
    roles = [role for role in COORDINATE_ROLES if role in parser]
    if not roles:
        return {}
    role = next((role for role in roles if role in parser.schema.explicit_columns), roles[0])
    lat_role, lon_role = ("lat", "lon") if role in ("lat", "lon") else (role, role)
    parser.drop_roles(*set(roles) - {lat_role, lon_role})
    if missing_roles := [other for other in (lat_role, lon_role) if other not in parser]:
        raise InputError(
            f"{parser.table.origin} has the column {parser.columns[role].name!r} but no "
            f"{missing_roles[0]!r} with values. Add one, or pass "
            f"{format_columns_option(**{missing_roles[0]: 'NAME'})}."
        )
    if lat_role == "lat":
        lat, lon = parser.parse_numbers("lat"), parser.parse_numbers("lon")
    else:
        lat, lon = _parse_point_column(parser, role)
    is_lat_invalid, is_lon_invalid = np.abs(lat) > 90, np.abs(lon) > 180
    if not has_placeholders and (is_lat_invalid.any() or is_lon_invalid.any()):
        advice = f"Use degrees. {_format_swap_advice(parser, role)}"
        parser.reject_rows(is_lat_invalid, lat_role, f"is not a latitude (-90 to 90). {advice}")
        parser.reject_rows(
            is_lon_invalid, lon_role, "is not a longitude (-180 to 180). Use degrees."
        )
    is_unknown = is_lat_invalid | is_lon_invalid | np.isnan(lat + lon) | ((lat == 0) & (lon == 0))
    lat[is_unknown] = lon[is_unknown] = np.nan

    settings = parser.context.settings
    if not settings.get("at_sea") and are_coordinates_swapped(lat, lon):
        if role not in parser.context.explicit_columns:
            confirmation = format_columns_option(**{role: parser.columns[role].name})
            raise InputError(
                f"{parser.table.origin}: with the latitude from {parser.columns[lat_role].name!r}, "
                f"the POIs are at sea or in Antarctica. {_format_swap_advice(parser, role)} If "
                f"they are right, pass {confirmation}."
            )
        settings["at_sea"] = True
    return {"lat": lat, "lon": lon}


def _parse_point_column(parser: TableParser, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitudes and longitudes of `role`, which is `latlon`, `lonlat` or `point`."""
    name = parser.columns[role].name
    first, second, is_invalid, is_lon_first = parse_points(parser.columns[role])
    parser.reject_rows(is_invalid, role, "is not a point. Write POINT (lon lat), or two numbers.")
    if role == "lonlat" or (role == "point" and is_lon_first):
        return second, first
    if role == "latlon" or are_coordinates_swapped(second, first):
        return first, second
    if are_coordinates_swapped(first, second):
        return second, first
    raise InputError(
        f"{parser.table.origin}: the order of the coordinates in {name!r} is ambiguous. If the "
        f"latitude is first, pass {format_columns_option(latlon=name)}. If the longitude is first, "
        f"pass {format_columns_option(lonlat=name)}."
    )


def _format_swap_advice(parser: TableParser, role: str) -> str:
    """Return a sentence with the option that swaps the latitude and longitude of `role`."""
    if role in ("lat", "lon"):
        columns = {"lat": parser.columns["lon"].name, "lon": parser.columns["lat"].name}
    else:
        columns = {"lonlat" if role == "latlon" else "latlon": parser.columns[role].name}
    return f"If the coordinates are swapped, pass {format_columns_option(**columns)}."
