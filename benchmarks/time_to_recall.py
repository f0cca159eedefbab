"""Recall@20 and time from check-ins to all users' lists, compared with PyG's `LightGCN`.

The peer is evaluated on the test rows during training, and that time is not counted. Its time is
the shortest, over three batch sizes, to come within 1% of its best recall. The time of lbsn_pyg's
models includes selecting the number of epochs. Non-default options were chosen on validation rows.
"""

import numpy as np
import torch
from data_sources import load_split
from pyg_lightgcn import PyGLightGCN
from reporting import format_duration, format_speedup
from timing import time_call

from lbsn_pyg.cli.protocol import parse_model_argument
from lbsn_pyg.evaluation.ranking import rank_queries
from lbsn_pyg.metrics import Hits
from lbsn_pyg.tasks import discover_task

DATASETS = ("gowalla-5628",)
MODEL_ARGUMENTS = (
    "lightgcn",
    "hgcnr",
    "hybrid",
    "chebycf",
    "chebycf num_modes=64",
    "chebycf num_modes=64 order=1",
)
K = 20

_BATCH_FRACTIONS = (1 / 16, 1 / 4, 1)
_STEPS_PER_EVALUATION = 20
_MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 3


def compute_recall(top_pois, task):
    """Return the mean Recall@K of `top_pois`, which has a row for each query of `task`."""
    return Hits(top_pois, task.labels).per_query("Recall", K).mean().item()


def record_peer_learning_curve(train, task, batch_fraction, device):
    """Train the peer with early stopping, and return (recall, seconds) for each evaluation."""
    torch.manual_seed(0)
    peer, training_seconds = time_call(PyGLightGCN, train, device)
    batch_size, recalls, seconds = int(batch_fraction * peer.pairs.size(1)), [], []
    while not recalls or len(recalls) - np.argmax(recalls) <= _MAX_EVALUATIONS_WITHOUT_IMPROVEMENT:
        for _ in range(_STEPS_PER_EVALUATION):
            pairs = peer.pairs if batch_fraction == 1 else peer.sample_pairs(batch_size)
            training_seconds += time_call(peer.run_step, pairs)[1]
        top_pois, ranking_seconds = time_call(peer.rank_unvisited_pois, K)
        recalls.append(compute_recall(top_pois[train.user_ids.rows(task.users)], task))
        seconds.append(training_seconds + ranking_seconds)
    return list(zip(recalls, seconds, strict=True))


def run_benchmark(dataset, device):
    """Return each model's recall, time and speedup over the peer."""
    train, test = load_split(dataset)
    task = discover_task(train, test)
    peer_points = [
        point
        for batch_fraction in _BATCH_FRACTIONS
        for point in record_peer_learning_curve(train, task, batch_fraction, device)
    ]
    peer_recall = max(peer_points)[0]
    target_recall = 0.99 * peer_recall
    peer_seconds = min(seconds for recall, seconds in peer_points if recall >= target_recall)
    column = {"PyG's LightGCN": f"{peer_recall:.4f} in {format_duration(peer_seconds)}"}
    for argument in MODEL_ARGUMENTS:
        model, fit_seconds = time_call(parse_model_argument(argument).fit, train, device)
        top_pois, ranking_seconds = time_call(rank_queries, model, train, task, K)
        recall, seconds = compute_recall(top_pois, task), fit_seconds + ranking_seconds
        speedup = (
            format_speedup(peer_seconds, seconds) if recall >= target_recall else "not reached"
        )
        column[argument] = f"{recall:.4f} in {format_duration(seconds)} ({speedup})"
    return column
