"""The map of one user's history and recommendations."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.checkins import get_node_indices
from lbsn_pyg.data.privacy import MIN_VISITORS, compute_public_mask
from lbsn_pyg.errors import InputError
from lbsn_pyg.ops.distance import compute_distance_km
from lbsn_pyg.plot.figures import (
    BLUE,
    GREY,
    ORANGE,
    format_label,
    set_labels,
    set_map_extent,
    suppress_glyph_warnings,
)

_MAX_LIST_ROWS = 25
_BADGE_SPACING_POINTS = 19
"""The minimum distance between the centers of two rank badges."""


def plot_recommendations(
    lbsn: LBSN,
    recommendations: pd.DataFrame,
    min_visitors: int = MIN_VISITORS,
    recent_pois: Any = (),
) -> Figure:
    """Plot one recommendation list on a map of the user's visited POIs and the public POIs.

    Args:
        lbsn: The model's data.
        recommendations: The rows that `recommend` returned for one query.
        min_visitors: The model's `min_visitors`, which determines the public POIs.
        recent_pois: The POI id of each of the user's check-ins that were passed as `recent`.

    Example:
        >>> figure = plot_recommendations(model.lbsn, model.recommend(42))
        >>> lbsn_pyg.plot.save(figure, "map.png")
    """
    if "lat" not in lbsn.pois:
        raise InputError("A map needs coordinates, but the data has no 'lat' and 'lon' columns.")
    if recommendations.empty:
        raise InputError("There is no recommendation to plot. Relax the filters.")
    if recommendations["user"].nunique() > 1 or recommendations["rank"].duplicated().any():
        raise InputError("`recommendations` must be one list. Pass the rows of a single query.")
    user = recommendations["user"].iloc[0]
    pois = lbsn.pois.assign(visits=_count_user_visits(lbsn, user, recent_pois))
    listed = pois.reindex(lbsn.poi_ids.rows(recommendations["poi"]))
    attributes = recommendations.filter(["rank", "poi", "name", "category", "lat", "lon"])
    listed = listed.assign(**{name: column.to_numpy() for name, column in attributes.items()})
    # A listed POI that `lbsn` lacks comes from the user's `recent` rows, so it was visited.
    listed = listed.fillna({"visits": 1}).sort_values("rank")
    is_public = compute_public_mask(lbsn.pois, lbsn.checkins, min_visitors)
    pois = pois[is_public | (pois["visits"] > 0)]

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    map_axes, list_axes = figure.subplots(1, 2, width_ratios=[2.2, 1])
    _draw_map(map_axes, pois.dropna(subset="lat"), listed.dropna(subset="lat"))
    set_labels(map_axes, f"Recommendations for user {format_label(user)}", "longitude", "latitude")
    _draw_list(list_axes, listed)
    with suppress_glyph_warnings():
        figure.draw_without_rendering()  # Badge positions depend on the final layout.
    _draw_badges(map_axes, listed.dropna(subset="lat"))
    return figure


def _count_user_visits(lbsn: LBSN, user: Any, recent_pois: Any) -> np.ndarray:
    """Return the number of stored and recent visits of `user` to each POI of `lbsn`."""
    history = lbsn.checkins[get_node_indices(lbsn.checkins["user"]) == lbsn.user_ids.rows([user])]
    weights = history["count"].fillna(1) if "count" in history else None
    stored = np.bincount(get_node_indices(history["poi"]), weights, lbsn.num_pois)
    recent = lbsn.poi_ids.rows(recent_pois)
    return stored + np.bincount(recent[recent >= 0], minlength=lbsn.num_pois)


def _draw_map(axes: Axes, pois: pd.DataFrame, listed: pd.DataFrame) -> None:
    """Draw `pois` and the legend, and zoom to the visited and the `listed` POIs."""
    visited = pois[pois["visits"] > 0]
    axes.scatter("lon", "lat", 5, GREY, data=pois, lw=0, rasterized=True, label="public POIs")
    sizes = 25 * np.sqrt(visited["visits"]).clip(upper=25)
    label = "visited (larger: more often)"
    axes.scatter("lon", "lat", sizes, BLUE, data=visited, alpha=0.5, lw=0, label=label)
    axes.scatter([], [], 90, ORANGE, label="recommended, by rank")
    legend = axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.09), ncols=3, frameon=False)
    legend.legend_handles[1].set_sizes([60])  # type: ignore[union-attr]
    in_view = pd.concat([_remove_distant_outliers(visited), listed])
    in_view = in_view if len(in_view) else pois
    if len(in_view):
        set_map_extent(axes, in_view["lat"].to_numpy(), in_view["lon"].to_numpy())


def _draw_badges(axes: Axes, listed: pd.DataFrame) -> None:
    """Draw each POI's rank. An overlapping badge is offset and connected by a leader line."""
    coordinates = listed[["lon", "lat"]].to_numpy(float)
    offsets = _compute_badge_offsets(axes.transData.transform(coordinates) * 72 / axes.figure.dpi)
    # A badge covers the marker of a visited POI, so its edge has that marker's color.
    edge_colors = np.where(listed["visits"] > 0, BLUE, "white")
    leader_line = {"arrowstyle": "-", "color": ORANGE, "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    circle = {"boxstyle": "circle,pad=0.25", "facecolor": ORANGE, "lw": 1.5}
    badges = zip(listed["rank"], edge_colors, coordinates, offsets, strict=True)
    for rank, edge_color, position, offset in badges:
        axes.annotate(
            str(rank),
            tuple(position),
            tuple(offset),
            textcoords="offset points",
            color="white",
            fontsize=8,
            fontweight="bold",
            ha="center",
            va="center",
            bbox={**circle, "edgecolor": edge_color},
            arrowprops=leader_line if offset.any() else None,
            zorder=3 if offset.any() else 4,
            in_layout=False,
        )


def _compute_badge_offsets(points: np.ndarray) -> np.ndarray:
    """Greedily move each of `points` `[n, 2]` to the first free position on a Fermat spiral."""
    step = np.arange(20 * len(points) + 1)
    golden_angle = np.pi * (3 - 5**0.5)
    spiral = 0.4 * _BADGE_SPACING_POINTS * np.sqrt(step) * np.exp(1j * golden_angle * step)
    centers: list[complex] = []
    for x, y in points:
        free_positions = (
            position
            for position in complex(x, y) + spiral
            if (np.abs(np.array(centers) - position) >= _BADGE_SPACING_POINTS).all()
        )
        centers.append(next(free_positions, complex(x, y)))
    return np.array(centers, complex).view(float).reshape(-1, 2) - points


def _remove_distant_outliers(visited: pd.DataFrame) -> pd.DataFrame:
    """Drop the POIs far from the median of `visited`, which would dominate the map's extent."""
    if visited.empty:
        return visited
    coordinates = visited[["lat", "lon"]].to_numpy(float)
    distance_km = compute_distance_km(coordinates, np.median(coordinates, axis=0))
    return visited[distance_km <= 3 * np.quantile(distance_km, 0.75)]


def _draw_list(axes: Axes, listed: pd.DataFrame) -> None:
    """Draw the rank, name, category and visit count of each `listed` POI as text."""
    axes.set_axis_off()
    for index, (_, poi) in enumerate(listed.head(_MAX_LIST_ROWS).iterrows()):
        label = poi["name"] if pd.notna(poi.get("name")) else f"POI {poi['poi']}"
        notes = [format_label(poi["category"], 22)] if pd.notna(poi.get("category")) else []
        notes.append(f"visited {poi['visits']:,.0f}×" if poi["visits"] else "new")  # noqa: RUF001
        if pd.isna(poi["lat"]):
            notes.append("no coordinates")
        top = 1 - index / max(min(len(listed), _MAX_LIST_ROWS), 12)
        axes.text(0.07, top, str(poi["rank"]), color=ORANGE, weight="bold", ha="right", va="top")
        axes.text(0.1, top, format_label(label, 32), va="top")
        if len(listed) <= 15:
            axes.text(0.1, top - 0.032, ", ".join(notes), color="dimgrey", size=8, va="top")
    axes.set(xlim=(0, 1), ylim=(0, 1))
