"""Matplotlib figures of a data set and of a user's recommendations."""

from lbsn_pyg.plot.figures import check_format, save
from lbsn_pyg.plot.overview import plot_overview
from lbsn_pyg.plot.recommendations import plot_recommendations

__all__ = ["check_format", "plot_overview", "plot_recommendations", "save"]
