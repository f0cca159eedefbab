"""Train `CheckinAttention` on custom features to predict a user's next POI.

Each query is a check-in, and its input is the previous 50 check-ins of the same user. From two
features, the layer learns to attend to the check-ins at the query's time of day.
"""

import torch

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.nn import CheckinAttention

HISTORY_LENGTH = 50
LAGS = torch.arange(1, HISTORY_LENGTH + 1)

torch.manual_seed(0)
data = simulate_city(num_users=100, num_pois=600, num_checkins=15_000).to_hetero_data()
order = data.checkin_user.argsort(stable=True)
user, poi, slot = data.checkin_user[order], data.checkin_poi[order], data.checkin_slot[order]
query_index = (user == user.roll(HISTORY_LENGTH)).nonzero()[:, 0]
is_test = order[query_index] >= 0.8 * len(order)
train_index, test_index = query_index[~is_test], query_index[is_test]

conv = CheckinAttention(in_channels=2, hidden_channels=16, heads=4)
bias = torch.nn.Parameter(torch.zeros(1, 16))
readout = torch.nn.Linear(4, 1)


def compute_scores(index):
    """Return the POI scores `[len(index), num_pois]` for the check-ins at `index`."""
    history_index = index[:, None] - LAGS
    hour_offset = (slot[history_index] - slot[index, None]) % 24
    hour_distance = torch.minimum(hour_offset, 24 - hour_offset)
    x = torch.stack([hour_distance / 6, LAGS.log().expand_as(history_index)], 2)

    # The source nodes are check-ins. There is one target node for each (query, POI) pair.
    num_pois = data["poi"].num_nodes
    batch = torch.arange(len(index)).repeat_interleave(HISTORY_LENGTH)
    target = batch * num_pois + poi[history_index].flatten()
    edge_index = torch.stack([torch.arange(len(batch)), target])
    size = len(batch), len(index) * num_pois
    out, _ = conv(x.flatten(0, 1), edge_index, batch, bias.expand(len(index), -1), size)
    return readout(out).view(len(index), num_pois)


optimizer = torch.optim.Adam([*conv.parameters(), *readout.parameters(), bias], lr=0.03)
for _ in range(150):
    batch_index = train_index[torch.randint(len(train_index), (64,))]
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(compute_scores(batch_index), poi[batch_index]).backward()
    optimizer.step()

with torch.no_grad():
    baseline_hits = poi[test_index[:, None] - LAGS].mode().values == poi[test_index]
    attention_hits = compute_scores(test_index).argmax(1) == poi[test_index]
print(f"Most frequent POI: Hit@1 {baseline_hits.float().mean():.3f}")
print(f"Attention: Hit@1 {attention_hits.float().mean():.3f}")
