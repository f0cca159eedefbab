"""The script that `torchrun` runs on two ranks. Each writes its results to `<rank>.json`."""

import json
import sys
from pathlib import Path
from unittest import mock

import lightning
import torch

import lbsn_pyg
from lbsn_pyg.datasets import HINPR, hinpr, simulate_city
from lbsn_pyg.datasets.catalog import CATALOG, Download
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.nn import LightDGI
from lbsn_pyg.recommenders import MODELS, Objective, Trained
from lbsn_pyg.recommenders.hybrid import model as hybrid
from lbsn_pyg.recommenders.training import trained
from lbsn_pyg.recommenders.training.distributed import DistributedContext

output_directory, url = Path(sys.argv[1]), sys.argv[2]
city, results = simulate_city(60, 150, 1500), {}


def compute_checksum(tensors):
    return sum(tensor.double().sum().item() for tensor in tensors)


def fit_distributed(name, **options):
    return lbsn_pyg.fit(city, name, device="cpu", distributed=True, **options)


def compute_local_checksum(name, **options):
    """Return the checksum of this rank's POI embeddings before rank 0's state is broadcast."""
    with mock.patch.object(
        DistributedContext,
        "broadcast_state",
        autospec=True,
        side_effect=DistributedContext.broadcast_state,
    ) as spy:
        fit_distributed(name, **options)
    _, local_state, _ = spy.call_args.args
    checksum = compute_checksum([local_state["poi"]])
    assert checksum != compute_checksum(
        [fit_distributed(name, **options | {"epochs": 0}).state["poi"]]
    )
    return checksum


results["models"] = {"saprec": compute_local_checksum("saprec", max_epochs=2, num_subgraphs=64)}
results["models"] |= {
    name: compute_local_checksum(name, epochs=1)
    for name, model in MODELS.items()
    if issubclass(model, Trained) and name != "saprec"
}
trained._MAX_DENSE_NODES = 0
results["sparse"] = compute_local_checksum("hgcnr", sampled=True, num_roots=8, epochs=1)
rank = torch.distributed.get_rank()


def fit_hybrid(distributed):
    """Return this rank's example count, and the checksum of its weights before the broadcast."""
    with mock.patch.object(hybrid, "RankerObjective", wraps=hybrid.RankerObjective) as spy:
        lbsn_pyg.fit(simulate_city(150, 400, 5000), device="cpu", distributed=distributed)
    ranker, examples, *_ = spy.call_args.args
    assert ranker.conditions.weight.abs().max() > 0.01  # It is initialized to 0.
    return len(examples), compute_checksum(ranker.state_dict().values())


results["hybrid"], results["single_process_hybrid"] = fit_hybrid(True), fit_hybrid(False)


class LinearObjective(Objective):
    """Rank 0's gradient is -1 and rank 1's is -2. One layer is lazy, and never has a gradient."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.unused_layer = torch.nn.LazyLinear(1)

    def batches(self):
        return [rank + 1]

    def forward(self, slope):
        self.unused_layer(torch.ones(2))
        return -slope * self.weight

    def optimizers(self):
        return [torch.optim.SGD(self.parameters(), 1)]

    def export(self):
        return {"weight": self.weight, "rank": torch.tensor(rank)}


class LinearRecommender(Trained):
    def objective(self, data):
        return LinearObjective()


state = LinearRecommender(epochs=4).fit(city, "cpu", distributed=True).state
results["weight"], results["state_rank"] = state["weight"].item(), state["rank"].item()


class RecordingRecommender(MODELS["popular"]):
    def score(self, user, slot):
        results["scored_users"] = results.get("scored_users", []) + user.tolist()
        return (torch.arange(city.num_pois) * (user[:, None] + 1) % 97).float()


distributed_table = RecordingRecommender().fit(city, "cpu").recommend(range(21), distributed=True)
results["local_users"] = results.pop("scored_users")
results["matches_single_process"] = distributed_table.equals(
    RecordingRecommender().fit(city, "cpu").recommend(range(21))
)

try:
    fit_distributed("habit", half_life=1 + rank)
except lbsn_pyg.InputError as error:
    results["error_message"] = str(error)

CATALOG["nyc"] = [Download(url, None)]
read_parts, results["build_calls"] = hinpr._read_parts, []
hinpr._read_parts = lambda *arguments: results["build_calls"].append(1) or read_parts(*arguments)
torch.distributed.barrier()
results["edge_count"] = HINPR(output_directory, "nyc")[0].num_edges

data = city.to_hetero_data()
loader = RandomWalkLoader(data, 4, 4, num_subgraphs=8, batch_size=2, seed=0)
results["batches"] = [batch["poi"].n_id.tolist() for _ in range(2) for batch in loader]


class InfomaxModule(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.dgi = LightDGI(data.num_nodes_dict, 8)

    def training_step(self, batch):
        results.setdefault("lightning_batches", []).append(batch["poi"].n_id.tolist())
        return self.dgi.loss(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


module = InfomaxModule()
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", devices=2, max_epochs=2, barebones=True
)
trainer.fit(module, loader)
results["lightning"] = compute_checksum(module.parameters())
(output_directory / f"{rank}.json").write_text(json.dumps(results))
