"""The stored check-ins and the queries, which every model reads."""

import lbsn_pyg._compat  # noqa: F401

from lbsn_pyg.history.history import History
from lbsn_pyg.history.queries import NO_POI, Queries, Recent

__all__ = ["NO_POI", "History", "Queries", "Recent"]
