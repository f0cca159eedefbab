"""Train `LightDGI` on `RandomWalkLoader` batches of simulated data with a custom training loop.

For real data, use `HINPR("data", "nyc")[0]` as the graph.
"""

import torch
import torch.nn.functional as F

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.nn import LightDGI

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

city = simulate_city()
data = city.to_hetero_data().to(device)
loader = RandomWalkLoader(data, num_roots=16, walk_length=8, num_subgraphs=640, batch_size=32)
model = LightDGI(data.num_nodes_dict).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)

for epoch in range(1, 4):
    for batch in loader:
        optimizer.zero_grad()
        loss = model.loss(batch)
        loss.backward()
        optimizer.step()
    positive_logits, negative_logits = model.logits(next(iter(loader)))
    accuracy = torch.cat([positive_logits > 0, negative_logits < 0]).float().mean()
    print(f"Epoch {epoch}: loss {loss:.3f}, discriminator accuracy {accuracy:.1%}")

with torch.no_grad():
    h = {node_type: F.normalize(x) for node_type, x in model(data).items()}
user, friday_evening_slot = 0, 4 * 24 + 19
scores = (h["user"][user] + h["slot"][friday_evening_slot]) @ h["poi"].T
print(f"\nFor user {city.user_ids.values[user]} on Friday at 19:00:")
print(city.pois.iloc[scores.topk(5).indices.tolist()].to_string(index=False))
