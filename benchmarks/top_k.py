"""Time of the exact top 20 unvisited POIs per user, and speedup over `implicit`'s `recommend`.

Both sides rank with the same 64 ALS factors on the CPU. The time of lbsn_pyg also includes looking
up the ids and building the result table.
"""

import numpy as np
import torch
from data_sources import load_split
from optional_dependencies import require_dependency
from reporting import format_comparison, format_duration
from scipy.sparse import csr_matrix
from timing import measure_min_seconds

from lbsn_pyg.recommenders import EmbeddingRecommender
from lbsn_pyg.schema import POI, USER, VISITS

with require_dependency("implicit"):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits  # A dependency of implicit.

DATASETS = ("foursquare-ca", "gowalla-5628", "lightgcn-gowalla", "continent-0.1")
K = 20

_MAX_USERS = 6000


def run_benchmark(dataset, device):
    """Check that both sides return the same scores, and return their times. Ignores `device`."""
    train, _ = load_split(dataset)
    pairs = train.to_hetero_data(relations=["visits"])[VISITS].edge_index.numpy()
    visits = csr_matrix((np.ones(pairs.shape[1]), pairs), (train.num_users, train.num_pois))
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(64, alpha=10, iterations=3, random_state=0)
        peer.fit(visits, show_progress=False)
    state = {USER: torch.from_numpy(peer.user_factors), POI: torch.from_numpy(peer.item_factors)}
    model = EmbeddingRecommender(min_visitors=1).restore(train, state, "cpu")
    user_index = np.unique(pairs[0])[:_MAX_USERS]
    user_visits = visits[user_index]

    def run_peer(num_blas_threads):
        with threadpool_limits(num_blas_threads, "blas"):
            return peer.recommend(user_index, user_visits, K)

    def run_model():
        return model.recommend(train.user_ids.values[user_index], k=K, new_only=True)

    np.testing.assert_allclose(run_model()["score"], run_peer(1)[1].ravel(), atol=1e-4)
    functions = {
        "lbsn_pyg": run_model,
        "single-threaded peer": lambda: run_peer(1),
        "multi-threaded peer": lambda: run_peer(torch.get_num_threads()),
    }
    seconds = measure_min_seconds(functions, num_rounds=3)
    peer_seconds = min(seconds["single-threaded peer"], seconds["multi-threaded peer"])
    return {
        "Users x POIs": f"{len(user_index):,} x {train.num_pois:,}",
        "implicit": format_duration(peer_seconds),
        "recommend": format_comparison(peer_seconds, seconds["lbsn_pyg"]),
    }
