"""Data loaders that sample batches of induced subgraphs from a `HeteroData`."""

import lbsn_pyg._compat  # noqa: F401

from lbsn_pyg.loader.node_hop import NodeHopLoader
from lbsn_pyg.loader.random_walk import RandomWalkLoader
from lbsn_pyg.loader.subgraph_loader import SubgraphLoader
from lbsn_pyg.loader.user_walk import UserWalkLoader

__all__ = ["NodeHopLoader", "RandomWalkLoader", "SubgraphLoader", "UserWalkLoader"]
