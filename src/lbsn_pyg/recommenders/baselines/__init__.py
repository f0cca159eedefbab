"""The baselines of the SAPRec and HGCNR papers, LightGCN and ChebyCF. See docs/baselines.md."""

from lbsn_pyg.recommenders.baselines.bpr import BPR
from lbsn_pyg.recommenders.baselines.chebycf import ChebyCF
from lbsn_pyg.recommenders.baselines.dhne import DHNE
from lbsn_pyg.recommenders.baselines.geoie import GeoIE
from lbsn_pyg.recommenders.baselines.geomf import GeoMF
from lbsn_pyg.recommenders.baselines.imp_gcn import IMPGCN
from lbsn_pyg.recommenders.baselines.lbsn2vec import LBSN2Vec
from lbsn_pyg.recommenders.baselines.lightgcn import LightGCN
from lbsn_pyg.recommenders.baselines.netmf import NetMF
from lbsn_pyg.recommenders.baselines.usg import USG

__all__ = [
    "BPR",
    "DHNE",
    "IMPGCN",
    "USG",
    "ChebyCF",
    "GeoIE",
    "GeoMF",
    "LBSN2Vec",
    "LightGCN",
    "NetMF",
]
