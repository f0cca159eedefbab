"""Train `HGCNR` on simulated data with a custom training loop.

For real data, replace `simulate_city()` with `lbsn_pyg.read(...)`.
"""

import torch

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.metrics import Hits
from lbsn_pyg.nn import HGCNR, bpr_loss
from lbsn_pyg.sampler import NegativeSampler
from lbsn_pyg.schema import REV_VISITS, VISITS
from lbsn_pyg.tasks import discover_task

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

train, test = simulate_city().split(0.2)
task = discover_task(train, test)
data = train.to_hetero_data().to(device)
visits = data[VISITS]

model = HGCNR(data).to(device)
negative_sampler = NegativeSampler(visits.edge_index, (train.num_users, train.num_pois))
optimizer = torch.optim.Adam(
    [{"params": model.inputs.parameters(), "lr": 0.1}, {"params": model.matrices(), "lr": 0.001}]
)
print("Views:", ", ".join(model.views))


@torch.no_grad()
def compute_recall_at_20() -> float:
    """Return the mean Recall@20 on the test check-ins, ranking only unvisited POIs."""
    z = model.eval()(data)
    scores = z["user"] @ z["poi"].T
    scores[visits.edge_index[0], visits.edge_index[1]] = -torch.inf
    top_pois = scores.topk(20).indices.cpu()[train.user_ids.rows(task.users)]
    return Hits(top_pois, task.labels).per_query("Recall", 20).mean().item()


for step in range(1, 81):
    # Remove 40% of the visit edges, and predict them from the remaining graph.
    is_target = torch.rand(visits.num_edges, device=device) < 0.4
    z = model.train()(data.edge_subgraph({VISITS: ~is_target, REV_VISITS: ~is_target}))
    loss = bpr_loss(z, visits.edge_index[:, is_target], negative_sampler, visits.rating[is_target])
    optimizer.zero_grad()
    (loss + model.penalty(0.08 / visits.num_edges)).backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"Step {step}: loss {loss:.3f}, Recall@20 {compute_recall_at_20():.3f}")
