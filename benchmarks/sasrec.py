"""Evaluate RecTools' SASRec on the next task. It does not receive the query time.

    python benchmarks/sasrec.py            # The selected hyperparameters, on test rows.
    python benchmarks/sasrec.py --search   # The hyperparameter search, on validation rows.

RecTools needs pandas 2 and Python 3.13. In a separate environment, run:
pip install ".[rectools]"
"""

import argparse
import logging
import time
import warnings
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import torch
from optional_dependencies import require_dependency
from reporting import format_metric, write_tables
from torch.nn.functional import cross_entropy
from trials import load_protocol

from lbsn_pyg.evaluation.protocol import UNTIMED, UNTIMED_EVERY_STEP
from lbsn_pyg.metrics import Hits

with require_dependency("rectools"):
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel
    from rectools.models.nn.transformers.lightning import TransformerLightningModule

    # isort: split
    from pytorch_lightning import seed_everything  # A dependency of RecTools.

K = 20
METRICS = [("Hit", 1), ("Hit", 5), ("Hit", 10), ("MRR", K)]
EPOCHS_PER_EVALUATION = 4
MAX_EPOCHS = 40


@dataclass(frozen=True)
class Hyperparameters:
    """The options of `SASRecModel`, and whether POI categories are passed as item features."""

    session_max_len: int = 50
    n_factors: int = 64
    n_blocks: int = 1
    n_heads: int = 2
    dropout_rate: float = 0.3
    lr: float = 0.003
    batch_size: int = 16
    use_categories: bool = True


SEARCH_SPACE = [
    {},
    {"session_max_len": 100, "batch_size": 8, "n_factors": 128, "dropout_rate": 0.5},
    {"n_blocks": 2, "use_categories": False},
    {"n_blocks": 2, "dropout_rate": 0.5},
    {"n_factors": 128, "lr": 0.001},
    {"batch_size": 64, "lr": 0.01, "dropout_rate": 0.5},
    {"batch_size": 128, "lr": 0.01, "dropout_rate": 0.5, "session_max_len": 25},
]
BEST_HYPERPARAMETERS, BEST_NUM_EPOCHS = Hyperparameters(**SEARCH_SPACE[-1]), 24


class UnpaddedSoftmaxModule(TransformerLightningModule):
    """RecTools' full softmax loss, made faster by skipping the padding positions."""

    def training_step(self, batch, batch_idx):
        item_embeddings = self.torch_model.item_model.get_all_embeddings()
        mask = batch["y"] != 0
        states = self.torch_model.encode_sessions(batch, item_embeddings)[mask]
        return cross_entropy(states @ item_embeddings.T, batch["y"][mask])


def build_dataset(session, poi, **feature_options):
    """Return a RecTools data set of (`session`, `poi`) interactions, timestamped in row order."""
    timestamps = pd.to_datetime(np.arange(len(session)), unit="s")
    rows = pd.DataFrame({"user_id": session, "item_id": poi, "weight": 1.0, "datetime": timestamps})
    return Dataset.construct(rows, **feature_options)


def encode_checkins(lbsn):
    """Return the `user` and `poi` index of each check-in of `lbsn`."""
    user, poi = lbsn.user_ids.rows(lbsn.checkins["user"]), lbsn.poi_ids.rows(lbsn.checkins["poi"])
    return pd.DataFrame({"user": user, "poi": poi})


def build_training_dataset(train, hyperparameters):
    """Split each user's history into sessions, since RecTools trains only on a session's end."""
    rows = encode_checkins(train)
    window = rows.groupby("user").cumcount(ascending=False) // (hyperparameters.session_max_len + 1)
    feature_options = {}
    if hyperparameters.use_categories and "category" in train.pois:
        table = pd.DataFrame({"feature": "category", "value": train.pois["category"]}).dropna()
        table = table[table.index.isin(rows["poi"])].reset_index(names="id")
        feature_options = {"item_features_df": table, "cat_item_features": ["category"]}
    return build_dataset(window * train.num_users + rows["user"], rows["poi"], **feature_options)


def build_query_dataset(train, task, max_length):
    """Return one session for each query of `task`: its last `max_length` visible check-ins."""
    stored_pois = {
        user: pois.to_numpy()[-max_length:]
        for user, pois in encode_checkins(train).groupby("user")["poi"]
    }
    recent_pois, sessions = train.poi_ids.rows(task.recent["poi"]), []
    for user, (start, end) in zip(train.user_ids.rows(task.users), task.recent_range, strict=True):
        pois = np.append(stored_pois.get(user, recent_pois[:0]), recent_pois[start:end])
        sessions.append(pois[pois >= 0][-max_length:])
    query_index = np.repeat(np.arange(len(sessions)), list(map(len, sessions)))
    return build_dataset(query_index, np.concatenate(sessions))


def evaluate_sasrec(model, protocol):
    """Return the means of `METRICS` for each query set of `protocol` that has no query time."""
    task = protocol.query_sets[UNTIMED].task
    dataset = build_query_dataset(protocol.train, task, model.session_max_len)
    table = model.recommend(dataset.user_id_map.external_ids, dataset, K, filter_viewed=False)
    top_pois = np.full((len(task), K), -1)
    top_pois[table["user_id"], table["rank"] - 1] = table["item_id"]
    hits = Hits(torch.from_numpy(top_pois), task.labels)
    return {
        name: np.array([hits.per_query(*metric)[query_set.rows].mean() for metric in METRICS])
        for name, query_set in protocol.query_sets.items()
        if not query_set.task.with_time
    }


def create_sasrec(hyperparameters, seed, epochs):
    """Seed the global random generators, and return an unfitted `SASRecModel`."""
    seed_everything(seed, verbose=False)
    options = asdict(hyperparameters)
    del options["use_categories"]
    return SASRecModel(**options, epochs=epochs, lightning_module_type=UnpaddedSoftmaxModule)


def run_search_trial(hyperparameters, protocol):
    """Train until the validation MRR stops improving, and return its best value and epoch."""
    model = create_sasrec(hyperparameters, seed=0, epochs=1)
    dataset = build_training_dataset(protocol.train, hyperparameters)
    best_mrr, best_epoch, start = 0.0, 0, time.process_time()
    for epoch in range(EPOCHS_PER_EVALUATION, MAX_EPOCHS + 1, EPOCHS_PER_EVALUATION):
        model.fit_partial(dataset, EPOCHS_PER_EVALUATION, EPOCHS_PER_EVALUATION)
        results = evaluate_sasrec(model, protocol)
        mrr = results.get(UNTIMED_EVERY_STEP, results[UNTIMED])[-1]
        print(f"{hyperparameters}, {epoch} epochs: {mrr:.4f}", flush=True)
        if mrr <= best_mrr:
            break
        best_mrr, best_epoch = mrr, epoch
    seconds = time.process_time() - start
    return {"MRR@20": format_metric(best_mrr), "Epochs": best_epoch, "CPU s": f"{seconds:.0f}"}


def evaluate_best_hyperparameters(protocol, num_seeds):
    """Return the test metrics of `BEST_HYPERPARAMETERS`, averaged over `num_seeds` fits."""
    dataset = build_training_dataset(protocol.train, BEST_HYPERPARAMETERS)
    runs, start = [], time.process_time()
    for seed in range(num_seeds):
        model = create_sasrec(BEST_HYPERPARAMETERS, seed, BEST_NUM_EPOCHS).fit(dataset)
        runs.append(evaluate_sasrec(model, protocol))
    row = {
        name: " / ".join(map(format_metric, np.mean([run[name] for run in runs], 0)))
        for name in runs[0]
    }
    return row | {"CPU s": f"{(time.process_time() - start) / num_seeds:.0f}"}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--data", default="getnext-nyc:published", help="or NAME:next")
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    args = parser.parse_args()
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pydantic|pytorch_lightning|rectools")

    if args.search:
        title, name = "SASRec's hyperparameters, on validation rows", "sasrec-search"
        protocol = load_protocol(f"{args.data}:validation")
        rows = {
            str(options): run_search_trial(Hyperparameters(**options), protocol)
            for options in SEARCH_SPACE
        }
    else:
        title, name = "SASRec: Hit@1 / Hit@5 / Hit@10 / MRR@20", "sasrec"
        rows = {"SASRec": evaluate_best_hyperparameters(load_protocol(args.data), args.seeds)}
    table = pd.DataFrame.from_dict(rows, "index").rename_axis(args.data)
    write_tables(title, [table], f"accuracy/{name}.md")


if __name__ == "__main__":
    main()
