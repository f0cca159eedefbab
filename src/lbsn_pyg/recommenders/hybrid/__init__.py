"""The default recommender."""

from lbsn_pyg.recommenders.hybrid.model import Hybrid

__all__ = ["Hybrid"]
