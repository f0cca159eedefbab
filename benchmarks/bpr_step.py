"""Time of a full-graph BPR step with three layers, and speedup over PyG's `LightGCN`."""

from functools import partial

from data_sources import load_split
from optimization import create_training_step
from pyg_lightgcn import PyGLightGCN
from reporting import format_comparison
from timing import measure_min_seconds

from lbsn_pyg.recommenders.baselines import LightGCN

DATASETS = ("foursquare-ca", "gowalla-5628", "lightgcn-gowalla", "continent-0.1")


def run_benchmark(dataset, device):
    """Return the step time for all visited pairs and for a random batch of them."""
    train, _ = load_split(dataset)
    peer = PyGLightGCN(train, device)
    run_step = create_training_step(LightGCN().create_objective(train, device))
    column = {}
    for label, pairs in {"All pairs": peer.pairs, "8,192 pairs": peer.sample_pairs(8192)}.items():
        seconds = measure_min_seconds(
            {"peer": partial(peer.run_step, pairs), "lbsn_pyg": partial(run_step, pairs)}
        )
        column[label] = format_comparison(seconds["peer"], seconds["lbsn_pyg"])
    return column
