"""Models that are fitted on check-in tables and return recommendations in the tables' ids."""

import lbsn_pyg._compat  # noqa: F401

from lbsn_pyg.recommenders import baselines
from lbsn_pyg.recommenders.base import MODELS, Recommender, State
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.factory import create, fit, load
from lbsn_pyg.recommenders.hybrid import Hybrid
from lbsn_pyg.recommenders.models.habit import Habit
from lbsn_pyg.recommenders.models.hgcnr import HGCNRRecommender
from lbsn_pyg.recommenders.models.popular import Popular
from lbsn_pyg.recommenders.models.saprec import SAPRec
from lbsn_pyg.recommenders.models.saprec_rank import SAPRecRank
from lbsn_pyg.recommenders.scorer import Scorer
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.trained import Trained

__all__ = [
    "MODELS",
    "EmbeddingRecommender",
    "HGCNRRecommender",
    "Habit",
    "Hybrid",
    "Objective",
    "Popular",
    "Recommender",
    "SAPRec",
    "SAPRecRank",
    "Scorer",
    "State",
    "Trained",
    "baselines",
    "create",
    "fit",
    "load",
]
