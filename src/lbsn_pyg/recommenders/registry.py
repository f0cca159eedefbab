"""The registry of model classes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lbsn_pyg.recommenders.base import Recommender

MODELS: dict[str, type["Recommender"]] = {}
"""Every recommender class by name. Defining a subclass that sets `name` registers it."""
