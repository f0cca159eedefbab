"""Validated check-in tables, their splits and their graph."""

from lbsn_pyg.data.ids import Ids
from lbsn_pyg.data.lbsn import LBSN

__all__ = ["LBSN", "Ids"]
