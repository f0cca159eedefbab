"""Compare examples/friend_prediction.py with Adamic-Adar and LBSN2Vec++ on friend prediction.

    python benchmarks/friends.py [--validation] [--seeds N] [--data nyc jakarta]

The labels are the friendships that are in LBSN2Vec's second crawl but not in its first. With
--validation they are a random fifth of the first crawl, and the second is not used.
"""

import argparse
import runpy
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from data_sources import locate_dataset
from reporting import format_metric, write_tables
from scipy.io import loadmat

import lbsn_pyg

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "friend_prediction.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE_PATH)))

# Selected with --validation on nyc.
LBSN2VEC_OPTIONS = {"mobility": 0.1, "num_negatives": 10, "epochs": 7}


def fit_lbsn2vec_scorer(lbsn, seed):
    """Return a function from user indices to cosine similarities of unprojected embeddings."""
    model = lbsn_pyg.fit(lbsn, "lbsn2vec++", seed, device="cpu", **LBSN2VEC_OPTIONS)
    embeddings = F.normalize(model.module.tables["user"].detach())
    return lambda user_index: embeddings[user_index] @ embeddings.T


def load_friendship_split(dataset, validation):
    """Return the training `LBSN`, and the adjacency matrices of training and test friendships."""
    path = locate_dataset(dataset)
    lbsn = lbsn_pyg.read(path)
    if validation:
        held_out = lbsn.friends.sample(frac=0.2, random_state=0)
        lbsn = lbsn_pyg.LBSN(lbsn.checkins, lbsn.friends.drop(held_out.index))
        test_pairs = held_out.to_numpy()
    else:
        test_pairs = loadmat(path)["friendship_new"]

    def convert_to_adjacency(id_pairs):
        source, target = (lbsn.user_ids.rows(ids) for ids in id_pairs.T)
        is_valid = (source >= 0) & (target >= 0) & (source != target)
        return example.build_adjacency([source[is_valid], target[is_valid]], lbsn.num_users)

    friends = convert_to_adjacency(lbsn.friends.to_numpy())
    return lbsn, friends, (convert_to_adjacency(test_pairs) > friends).astype(float)


def evaluate_methods(dataset, validation, num_seeds):
    """Return each method's mean Recall@10, its range over the seeds, and its CPU time."""
    lbsn, friends, test_friends = load_friendship_split(dataset, validation)
    data = lbsn.to_hetero_data(relations=("friend", "visits"))
    scorer_factories = {
        "Adamic-Adar": lambda seed: example.create_adamic_adar_scorer(friends),
        "lbsn2vec++": lambda seed: fit_lbsn2vec_scorer(lbsn, seed),
        "friend_prediction.py": lambda seed: example.fit_link_predictor(data),
    }
    column = {}
    for label, create_scorer in scorer_factories.items():
        recalls, start = [], time.process_time()
        for seed in range(num_seeds):
            torch.manual_seed(seed)
            recalls.append(example.compute_recall_at_10(create_scorer(seed), friends, test_friends))
        seconds = (time.process_time() - start) / num_seeds
        mean, minimum, maximum = map(format_metric, (np.mean(recalls), min(recalls), max(recalls)))
        column[label] = f"{mean} ({minimum} to {maximum}), {seconds:.0f} CPU s"
    return column


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--data", nargs="+", default=["nyc", "jakarta"])
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    columns = {name: evaluate_methods(name, args.validation, args.seeds) for name in args.data}
    write_tables("Friend prediction: Recall@10", [pd.DataFrame(columns)], "accuracy/friends.md")


if __name__ == "__main__":
    main()
