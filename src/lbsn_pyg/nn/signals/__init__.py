"""The parameter-free candidate generators and feature extractors of the `hybrid` recommender."""

from lbsn_pyg.history.context import Context
from lbsn_pyg.history.history import History
from lbsn_pyg.history.queries import Queries, Recent
from lbsn_pyg.nn.signals.base import Evidence, Features, Signal
from lbsn_pyg.nn.signals.categories import Categories
from lbsn_pyg.nn.signals.collaborative import LowRank, SimilarPois, SimilarUsers
from lbsn_pyg.nn.signals.distances import Distances
from lbsn_pyg.nn.signals.friends import Friends
from lbsn_pyg.nn.signals.habits import Habits
from lbsn_pyg.nn.signals.hours import Hours
from lbsn_pyg.nn.signals.popularity import Popularity
from lbsn_pyg.nn.signals.ratings import Ratings
from lbsn_pyg.nn.signals.retriever import Retriever
from lbsn_pyg.nn.signals.transitions import Transitions

SIGNALS: list[type[Signal]] = [
    Habits,
    Hours,
    Popularity,
    SimilarUsers,
    SimilarPois,
    LowRank,
    Transitions,
    Friends,
    Categories,
    Distances,
    Ratings,
]
"""The signals that `hybrid` uses. Append a `Signal` subclass to add one."""

__all__ = [
    "SIGNALS",
    "Categories",
    "Context",
    "Distances",
    "Evidence",
    "Features",
    "Friends",
    "Habits",
    "History",
    "Hours",
    "LowRank",
    "Popularity",
    "Queries",
    "Ratings",
    "Recent",
    "Retriever",
    "Signal",
    "SimilarPois",
    "SimilarUsers",
    "Transitions",
]
