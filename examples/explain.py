"""Use PyG's `Explainer` on `HGCNR` to find the friendship that raises a (user, POI) score.

The script inserts one friendship with a user who has a high score for the POI. That edge is the
ground truth: it should get the largest value in the explanation's edge mask.
"""

import pandas as pd
import torch
from torch_geometric.explain import Explainer, GNNExplainer

from lbsn_pyg import LBSN
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.nn import HGCNR, bpr_loss
from lbsn_pyg.sampler import NegativeSampler
from lbsn_pyg.schema import FRIEND, VISITS

torch.manual_seed(0)
city = simulate_city(200, 800, 6000)
data = city.to_hetero_data(relations=("friend", "visits"))
model = HGCNR(data, channels=32, num_layers=1, views=("social", "visitors"))
negative_sampler = NegativeSampler(data[VISITS].edge_index, (city.num_users, city.num_pois))
optimizer = torch.optim.Adam(model.inputs.parameters(), lr=0.1)
for _ in range(40):
    optimizer.zero_grad()
    (
        bpr_loss(model(data), data[VISITS].edge_index, negative_sampler) + model.penalty(1e-5)
    ).backward()
    optimizer.step()

# Select the POI with the lowest score for user 0, and the user with the highest score for it.
user, z = 0, model(data)
poi = int((z["poi"] @ z["user"][user]).argmin())
new_friend = int((model.embed(data)["user"] @ z["poi"][poi]).argmax())
new_friendship = pd.DataFrame(
    [city.user_ids.values[[user, new_friend]]], columns=["user", "friend"]
)
data = LBSN(city.checkins, pd.concat([city.friends, new_friendship])).to_hetero_data(
    relations=("friend", "visits")
)

explainer = Explainer(
    model,
    GNNExplainer(epochs=60, lr=0.05),
    explanation_type="phenomenon",
    edge_mask_type="object",
    model_config={"mode": "regression", "task_level": "graph", "return_type": "raw"},
)
x_dict = {node_type: x.detach() for node_type, x in model.embed(data).items()}
pair, high_score = torch.tensor([[user], [poi]]), torch.tensor([10.0])
explanation = explainer(x_dict, data.edge_index_dict, target=high_score, edge_label_index=pair)
mask = explanation[FRIEND].edge_mask

source, target = data[FRIEND].edge_index[:, mask.argmax()].tolist()
print(f"Inserted edge:   user {new_friend} -> user {user}")
print(f"Top-ranked edge: user {source} -> user {target}, among {len(mask):,} edges")
