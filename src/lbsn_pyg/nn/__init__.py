"""Message-passing layers, the models built from them, and an optimizer for their embeddings."""

import lbsn_pyg._compat  # noqa: F401

from lbsn_pyg.history.history import History
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.conv.checkin_attention import CheckinAttention
from lbsn_pyg.nn.conv.hgcnr_conv import HGCNRConv
from lbsn_pyg.nn.conv.light_dgi_conv import LightDGIConv
from lbsn_pyg.nn.models.hgcnr import HGCNR
from lbsn_pyg.nn.models.hgcnr_loss import bpr_loss
from lbsn_pyg.nn.models.hybrid_ranker import HybridRanker
from lbsn_pyg.nn.models.light_dgi import LightDGI
from lbsn_pyg.nn.row_adam import RowAdam
from lbsn_pyg.nn.signals.retriever import Retriever

__all__ = [
    "HGCNR",
    "Adjacency",
    "CheckinAttention",
    "HGCNRConv",
    "History",
    "HybridRanker",
    "LightDGI",
    "LightDGIConv",
    "Retriever",
    "RowAdam",
    "bpr_loss",
]
