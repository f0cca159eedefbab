"""Combine lbsn_pyg's layers with PyG's in a `HeteroConv` that classifies POIs from their edges."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import HeteroConv, SAGEConv

from lbsn_pyg import schema
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.nn import HGCNRConv, LightDGIConv


class CategoryModel(torch.nn.Module):
    """POI classifier with user and slot embeddings. POIs have no input features."""

    def __init__(self, data, channels=32):
        super().__init__()
        self.channels = channels
        self.x = torch.nn.ParameterDict()
        for node_type in ("user", "slot"):
            self.x[node_type] = 0.1 * torch.randn(data[node_type].num_nodes, channels)
        self.conv = HeteroConv(
            {
                schema.FRIEND: LightDGIConv(),
                schema.ADJACENT: LightDGIConv(),
                schema.REV_BUSY_AT: HGCNRConv(channels, channels),
                schema.VISITS: SAGEConv(channels, channels),
            }
        )
        self.classifier = torch.nn.Linear(channels, int(data["poi"].category.max()) + 1)

    def forward(self, data):
        x = {**self.x, "poi": self.x["user"].new_zeros(data["poi"].num_nodes, self.channels)}
        for _ in range(2):
            x = self.conv(x, data.edge_index_dict)
        return self.classifier(x["poi"].relu())


torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

data = simulate_city().to_hetero_data().to(device)
category = data["poi"].category
train_mask = torch.rand(len(category), device=device) < 0.7
model = CategoryModel(data).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for step in range(1, 61):
    logits = model(data)
    optimizer.zero_grad()
    F.cross_entropy(logits[train_mask], category[train_mask]).backward()
    optimizer.step()
    if step % 20 == 0:
        accuracy = (logits.argmax(1) == category)[~train_mask].float().mean()
        print(f"Step {step}: held-out accuracy {accuracy:.3f} over {logits.size(1)} categories")
