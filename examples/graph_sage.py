"""Train PyG's `GraphSAGE`, converted by `to_hetero`, on `RandomWalkLoader` to predict visits."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GraphSAGE, to_hetero

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.schema import REV_VISITS, VISITS

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

data = simulate_city().to_hetero_data().to(device)
for store in data.node_stores:  # GraphSAGE needs features. The loader slices all node attributes.
    store.x = torch.randn(store.num_nodes, 32, device=device)
data["poi"].x[:, :2] = 30 * (data["poi"].pos - data["poi"].pos.mean(0))

loader = RandomWalkLoader(data, num_roots=32, walk_length=8, num_subgraphs=80, batch_size=4)
model = to_hetero(GraphSAGE(32, 32, num_layers=2), data.metadata(), aggr="mean").to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, 4):
    is_correct = []
    for batch in loader:
        # Remove 30% of the visit edges, and rank each against a random POI of the batch.
        is_target = torch.rand(batch[VISITS].num_edges, device=device) < 0.3
        user, poi = batch[VISITS].edge_index[:, is_target]
        edge_index_dict = batch.edge_index_dict
        for edge_type in (VISITS, REV_VISITS):
            edge_index_dict[edge_type] = edge_index_dict[edge_type][:, ~is_target]
        z = model(batch.x_dict, edge_index_dict)
        negative_poi = torch.randint_like(poi, batch["poi"].num_nodes)
        margin = (z["user"][user] * (z["poi"][poi] - z["poi"][negative_poi])).sum(1)
        optimizer.zero_grad()
        F.softplus(-margin).mean().backward()
        optimizer.step()
        is_correct.append(margin > 0)
    print(f"Epoch {epoch}: training AUC {torch.cat(is_correct).float().mean():.3f}")
