"""`Queries`, at the import path that the upgrade steps in the changelog give."""

from lbsn_pyg.history.queries import Queries

__all__ = ["Queries"]
