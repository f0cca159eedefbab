"""PyG's `LightGCN` in its fastest configuration: a pre-normalized `SparseTensor` and fused Adam."""

import torch
import torch.nn.functional as F
from optimization import run_optimizer_step
from optional_dependencies import require_dependency
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from lbsn_pyg.recommenders import baselines
from lbsn_pyg.schema import VISITS

with require_dependency("torch_sparse"):
    from torch_sparse import SparseTensor

_USERS_PER_CHUNK = 256


class PyGLightGCN:
    """Trainer for PyG's `LightGCN`, with the default hyperparameters of lbsn_pyg's `lightgcn`."""

    def __init__(self, lbsn, device):
        options = baselines.LightGCN()
        self.pairs = lbsn.to_hetero_data()[VISITS].edge_index.to(device)
        self.num_users, self.num_pois, self.l2 = lbsn.num_users, lbsn.num_pois, options.l2
        num_nodes = lbsn.num_users + lbsn.num_pois
        edge_index = torch.stack([self.pairs[0], self.pairs[1] + lbsn.num_users])
        adjacency = SparseTensor.from_edge_index(
            torch.cat([edge_index, edge_index.flip(0)], 1), None, (num_nodes, num_nodes)
        )
        self.adj_t = gcn_norm(adjacency, add_self_loops=False).fill_cache_()
        self.model = LightGCN(num_nodes, options.dim, options.num_layers, normalize=False)
        torch.nn.init.normal_(self.model.to(device).embedding.weight, std=0.1)
        self.optimizer = torch.optim.Adam(self.model.parameters(), options.lr, fused=True)

    def run_step(self, pairs):
        """Run one BPR step on `pairs`. Negatives are uniform, and may be visited POIs."""
        user, poi = pairs[0], pairs[1] + self.num_users
        nodes = user, poi, torch.randint_like(poi, self.num_pois) + self.num_users
        z = self.model.get_embedding(self.adj_t)
        z_user, z_positive, z_negative = (z.index_select(0, node) for node in nodes)
        loss = F.softplus((z_user * (z_negative - z_positive)).sum(1)).mean()
        weight = self.model.embedding.weight
        frequency = torch.cat(nodes).bincount(minlength=len(weight)) / len(user)
        penalty = self.l2 / 2 * frequency @ (weight * weight).sum(1)
        run_optimizer_step(self.optimizer, loss + penalty)

    def sample_pairs(self, num_pairs):
        """Return `[2, num_pairs]` visited (user, POI) pairs, sampled with replacement."""
        index = torch.randint(self.pairs.size(1), (num_pairs,), device=self.pairs.device)
        return self.pairs[:, index]

    @torch.no_grad()
    def rank_unvisited_pois(self, k):
        """Return the indices `[num_users, k]` of each user's top `k` unvisited POIs."""
        z_user, z_poi = self.model.get_embedding(self.adj_t).split([self.num_users, self.num_pois])
        (user, poi), chunks = self.pairs, []
        for start in range(0, self.num_users, _USERS_PER_CHUNK):
            end = start + _USERS_PER_CHUNK
            scores = z_user[start:end] @ z_poi.T
            is_in_chunk = (user >= start) & (user < end)
            scores[user[is_in_chunk] - start, poi[is_in_chunk]] = -torch.inf
            chunks.append(scores.topk(k).indices)
        return torch.cat(chunks).cpu()
