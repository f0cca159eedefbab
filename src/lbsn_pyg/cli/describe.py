"""`lbsn-pyg describe`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lbsn_pyg.cli.options import check_output_path, expand_option_groups
from lbsn_pyg.cli.reading import Source
from lbsn_pyg.cli.terminal import print_status, sanitize_text

if TYPE_CHECKING:
    from lbsn_pyg.data import LBSN
    from lbsn_pyg.data.report import ReadReport


@expand_option_groups
def describe(
    source: Source,
    plot: Annotated[
        Path | None, typer.Option(help="Plot an overview to this .png, .svg or .pdf file.")
    ] = None,
) -> None:
    """Print the data's statistics, how it was parsed, and which rows were dropped."""
    check_output_path(plot, *source.list_paths())
    if plot is not None:
        from lbsn_pyg.plot import check_format

        check_format(plot)
    lbsn = source.read_data()
    assert lbsn.report is not None
    for heading, entries in [("Data", _compute_statistics(lbsn)), *_describe_reading(lbsn.report)]:
        _print_line(heading)
        width = max(map(len, entries))
        for name, value in entries.items():
            _print_line(f"  {name:<{width}}  {value:{',' if isinstance(value, int) else ''}}")
    if plot is not None:
        from lbsn_pyg.plot import plot_overview, save

        save(plot_overview(lbsn, Path(source.checkins).name), plot)
        print_status(f"Wrote {plot}.")


def _print_line(text: str) -> None:
    print(sanitize_text(text).replace("\n", " "))


def _compute_statistics(lbsn: "LBSN") -> dict[str, object]:
    from lbsn_pyg.data.statistics import compute_repeat_fraction

    checkins, pois = lbsn.checkins, lbsn.pois
    statistics: dict[str, object] = {"check-ins": len(checkins)}
    if "count" in checkins:
        statistics["visits (sum of counts)"] = round(checkins["count"].sum())
    statistics |= {
        "users": lbsn.num_users,
        "POIs": lbsn.num_pois,
        "friendships": len(lbsn.friends),
        "repeat visits": f"{compute_repeat_fraction(lbsn):.1%}",
    }
    if "time" in checkins:
        time_format = "%Y-%m-%d %H:%M" if "slot" in checkins else "%Y-%m-%d"
        first, last = checkins["time"].min(), checkins["time"].max()
        statistics["dates"] = f"{first:{time_format}} to {last:{time_format}}, local time"
    else:
        statistics["dates"] = "none; slots in row order" if "slot" in checkins else "none; no slots"
    if "lat" in pois:
        bbox = pois["lat"].min(), pois["lon"].min(), pois["lat"].max(), pois["lon"].max()
        statistics["area"] = ",".join(f"{edge:.4f}" for edge in bbox) + " (south,west,north,east)"
    if "category" in pois:
        statistics["categories"] = int(pois["category"].nunique())
    if "rating" in checkins:
        rating = checkins["rating"]
        statistics["ratings"] = f"{rating.count():,}, from {rating.min():g} to {rating.max():g}"
    if rating_scale := lbsn.value_schema.rating_scale:
        statistics["rating scale"] = "{:g} to {:g}".format(*rating_scale)
    return statistics


def _describe_reading(report: "ReadReport") -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the heading and entries of each section that describes `report`."""
    for table in report.tables:
        entries: dict[str, object] = {"rows": table.num_rows}
        if table.kind == "check-ins":
            entries["format"] = report.format
        if encoding := report.encodings.get(table.origin):
            entries["encoding"] = encoding
        entries |= {role: f"column {name!r}" for role, name in table.columns.items()}
        if table.unused:
            entries["not used"] = ", ".join(map(repr, table.unused))
        yield f"{table.kind[0].upper()}{table.kind[1:]} from {table.origin}", entries
    if report.local_time:
        yield "Local time", dict(report.local_time)
    yield "Dropped or treated", dict(report.treatments) or {"nothing": ""}
