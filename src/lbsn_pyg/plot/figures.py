"""Helpers shared by all figures: colors, labels, map extents and saving."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.atomic import write_atomically

BLUE, ORANGE, GREY = "#2a6fb0", "#d9600f", "#c4c8cc"

_IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def check_format(path: str | os.PathLike[str]) -> str:
    """Return the image format for the suffix of `path`, or raise `InputError` if unsupported."""
    format = Path(path).suffix.lower().removeprefix(".")
    if format not in _IMAGE_FORMATS:
        raise InputError(f"Cannot save a plot to {path}. Use the suffix .png, .svg, .pdf or .jpg.")
    return format


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` to `path` atomically, in the image format of its suffix."""
    format = check_format(path)
    with write_atomically(path) as temporary_path, suppress_glyph_warnings():
        figure.savefig(temporary_path, format=format, dpi=130)


@contextmanager
def suppress_glyph_warnings() -> Iterator[None]:
    """Suppress Matplotlib's warnings about missing glyphs, which it draws as visible boxes."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def format_label(value: object, width: int = 40) -> str:
    """Convert `value` to one line of at most `width` characters, with mathtext escaped."""
    text = "".join(char if char.isprintable() else " " for char in str(value))
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def set_labels(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    """Set the title and the axis labels of `axes`, and hide its top and right spines."""
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)


def set_map_extent(axes: Axes, lat: np.ndarray, lon: np.ndarray) -> None:
    """Fit `axes` to the points (`lat`, `lon`), with the same scale in km on both axes."""
    aspect = 1 / max(np.cos(np.deg2rad((lat.min() + lat.max()) / 2)), 0.2)
    margin = 0.06 * max(np.ptp(lat), np.ptp(lon) / aspect, 0.01)
    bounds = [[lon.min() - margin, lat.min() - margin], [lon.max() + margin, lat.max() + margin]]
    axes.dataLim.set_points(np.array(bounds))
    axes.margins(0)
    # Expand the limits to fill the panel, except for a large extent, which could pass the poles.
    axes.set_aspect(aspect, adjustable="datalim" if margin < 2 else "box")
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=5)
