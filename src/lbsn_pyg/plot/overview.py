"""The overview figure of a data set."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.privacy import MIN_VISITORS, compute_public_mask
from lbsn_pyg.data.statistics import compute_friend_overlap, count_visits
from lbsn_pyg.plot.figures import BLUE, ORANGE, format_label, set_labels, set_map_extent

_DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_MAX_POINTS = 100_000

type Panel = Callable[[Axes, LBSN], None]


def plot_overview(lbsn: LBSN, title: str | None = None) -> Figure:
    """Plot check-ins by hour of the week, a POI map, activity, and overlap between friends.

    A panel is omitted if `lbsn` lacks its columns. The map shows only public POIs.

    Args:
        lbsn: The data to plot.
        title: The title of the figure, if any.

    Example:
        >>> lbsn_pyg.plot.save(plot_overview(lbsn, "Simulated city"), "overview.png")
    """
    has_slots, has_friends = "slot" in lbsn.checkins, len(lbsn.friends) > 0
    panel_rows: list[list[tuple[Panel, bool]]] = [
        [(_draw_week_heatmap, has_slots), (_draw_poi_map, "lat" in lbsn.pois)],
        [
            (_draw_activity, True),
            (partial(_draw_friend_overlap, role="poi"), has_friends),
            (partial(_draw_friend_overlap, role="slot"), has_friends and has_slots),
        ],
    ]
    rows = [[panel for panel, has_data in row if has_data] for row in panel_rows]
    if sum(map(len, rows)) <= 2 or not rows[0]:
        rows = [rows[0] + rows[1]]
    size = (max(4.2 * max(map(len, rows)), 6.5 * len(rows)), 3.8 * len(rows) + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    subfigures = figure.subfigures(len(rows), squeeze=False).flat
    for subfigure, panels in zip(subfigures, rows, strict=True):
        row_axes = subfigure.subplots(1, len(panels), squeeze=False)[0]
        for axes, draw_panel in zip(row_axes, panels, strict=True):
            draw_panel(axes, lbsn)
    if title:
        figure.suptitle(format_label(title, 80), fontsize=13)
    return figure


def _draw_week_heatmap(axes: Axes, lbsn: LBSN) -> None:
    """Draw a heatmap of check-ins by weekday and hour."""
    visits = count_visits(lbsn, "slot").reshape(len(_DAYS), 24)
    image = axes.imshow(visits, cmap="Blues", aspect="auto", vmin=0, extent=(0, 24, 6.5, -0.5))
    axes.set_yticks(range(len(_DAYS)), _DAYS)
    axes.set_xticks(range(0, 25, 3))
    axes.figure.colorbar(image, label="check-ins", ticks=MaxNLocator(5, integer=True), pad=0.02)
    set_labels(axes, "Hours of the week", "local hour")


def _draw_poi_map(axes: Axes, lbsn: LBSN) -> None:
    """Draw the public POIs, colored by their number of check-ins."""
    is_public = compute_public_mask(lbsn.pois, lbsn.checkins, MIN_VISITORS)
    pois = lbsn.pois.assign(visits=count_visits(lbsn, "poi").clip(min=1))[is_public]
    if (pois := pois.dropna(subset="lat")).empty:
        set_labels(axes, f"No public POI: each needs {MIN_VISITORS} visitors")
        return
    top_pois = pois.sort_values("visits").tail(_MAX_POINTS)
    points = axes.scatter(
        top_pois["lon"],
        top_pois["lat"],
        c=top_pois["visits"],
        s=np.clip(15_000 / len(top_pois), 1.5, 40),
        norm=LogNorm(1, max(top_pois["visits"].max(), 10)),
        cmap="viridis_r",
        linewidths=0,
        rasterized=True,
    )
    set_map_extent(axes, top_pois["lat"].to_numpy(), top_pois["lon"].to_numpy())
    axes.figure.colorbar(points, label="check-ins", format=StrMethodFormatter("{x:,.0f}"), pad=0.02)
    axes.set_anchor("C")  # Otherwise a narrow map is aligned with the colorbar.
    title = (
        "Public POIs" if len(pois) <= _MAX_POINTS else f"Top {_MAX_POINTS:,} public POIs by visits"
    )
    set_labels(axes, title, "longitude", "latitude")


def _draw_activity(axes: Axes, lbsn: LBSN) -> None:
    """Draw the complementary cumulative distributions of check-ins per user and per POI."""
    for visits, label, color in [
        (count_visits(lbsn, "user"), "users", BLUE),
        (count_visits(lbsn, "poi"), "POIs", ORANGE),
    ]:
        values, counts = np.unique(visits[visits > 0], return_counts=True)
        tail_counts = counts[::-1].cumsum()[::-1]
        axes.loglog(values, tail_counts, ".-", markersize=3, color=color, label=label)
    axes.legend(frameon=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_formatter("")
    set_labels(axes, "Activity", "check-ins", "number with at least this many")


def _draw_friend_overlap(axes: Axes, lbsn: LBSN, role: Literal["poi", "slot"]) -> None:
    """Draw a histogram of the number of POIs or slots that a user shares with friends."""
    overlap = compute_friend_overlap(lbsn, role)
    last_bin = max(int(np.quantile(overlap, 0.99)), 5) if len(overlap) else 5
    edges = np.arange(last_bin + 2) - 0.5
    axes.hist(overlap.clip(max=last_bin), edges.tolist(), color=BLUE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    noun = "POIs" if role == "poi" else "Slots"
    overflow_note = f" (last bar: {last_bin} or more)" if (overlap > last_bin).any() else ""
    set_labels(axes, f"{noun} shared with friends", f"number shared{overflow_note}", "users")
