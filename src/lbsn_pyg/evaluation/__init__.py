"""Comparing and tuning recommenders on held-out check-ins."""

from lbsn_pyg.evaluation.comparison import evaluate
from lbsn_pyg.evaluation.holdout import Holdout, hold_out
from lbsn_pyg.evaluation.report import Report
from lbsn_pyg.evaluation.tuning import Tuning, tune

__all__ = ["Holdout", "Report", "Tuning", "evaluate", "hold_out", "tune"]
