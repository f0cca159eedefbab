import torch
from torch_geometric.nn import LightGCN as ReferenceLightGCN
from torch_geometric.utils import to_undirected

from lbsn_pyg.recommenders.baselines import LightGCN


def test_embeddings_and_gradients_equal_pyg_lightgcn(example):
    objective = LightGCN(dim=8, num_layers=3).objective(example.data)
    reference = ReferenceLightGCN(sum(objective.size), 8, 3)
    reference.embedding.weight.data = torch.cat([objective.users, objective.pois]).detach()
    edge_index = to_undirected(objective.pairs + torch.tensor([[0], [objective.size[0]]]))
    actual = torch.cat(list(objective.export().values()))
    expected = reference.get_embedding(edge_index)
    torch.testing.assert_close(actual, expected)

    (actual.square().sum() + expected.square().sum()).backward()
    gradient = torch.cat([objective.users.grad, objective.pois.grad])
    torch.testing.assert_close(gradient, reference.embedding.weight.grad)
