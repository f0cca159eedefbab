"""Both layers accept the same arguments as PyG's built-in layers."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GraphConv

from lbsn_pyg import InputError
from lbsn_pyg.nn import Adjacency, HGCNRConv, LightDGIConv

EDGE_INDEX = torch.tensor([[3, 0, 1, 0, 2, 2], [1, 1, 2, 0, 0, 5]])
WEIGHT = torch.tensor([0.4, 1.0, 0.2, 3.0, 0.8, 0.6])
SOURCES, TARGETS = torch.randn(11, 3, generator=torch.Generator().manual_seed(0)).split([4, 7])


@pytest.fixture(params=["LightDGIConv", "HGCNRConv"])
def make_conv(request):
    def create_layer(**kwargs):
        torch.manual_seed(0)
        return HGCNRConv(3, 2, **kwargs) if request.param == "HGCNRConv" else LightDGIConv(**kwargs)

    return create_layer


@pytest.mark.filterwarnings("ignore:.*[Ss]parse:UserWarning")
def test_missing_target_features_are_treated_as_zeros(make_conv):
    conv, x = make_conv(), (SOURCES, None)
    expected = conv((SOURCES, 0 * TARGETS), EDGE_INDEX, WEIGHT)
    assert_close(conv(x, EDGE_INDEX, WEIGHT, size=(4, 7)), expected)
    assert_close(conv(x, Adjacency.from_edge_index(EDGE_INDEX, WEIGHT, size=(4, 7))), expected)
    assert_close(
        conv(x, torch.sparse_coo_tensor(EDGE_INDEX.flip(0), WEIGHT, (7, 4)).coalesce()), expected
    )


def test_mismatched_size_is_rejected(make_conv):
    with pytest.raises(InputError, match="size"):
        make_conv()((SOURCES, TARGETS), EDGE_INDEX, size=(4, 6))


def test_target_to_source_flow_reverses_edges(make_conv):
    reversed_conv, expected = (
        make_conv(flow="target_to_source"),
        make_conv()((SOURCES, TARGETS), EDGE_INDEX, WEIGHT),
    )
    assert_close(reversed_conv((TARGETS, SOURCES), EDGE_INDEX.flip(0), WEIGHT), expected)
    adjacency = Adjacency.from_edge_index(EDGE_INDEX.flip(0), WEIGHT, size=(7, 4))
    assert_close(reversed_conv((TARGETS, SOURCES), adjacency), expected)
    assert_close(reversed_conv(TARGETS, EDGE_INDEX.flip(0)), make_conv()(TARGETS, EDGE_INDEX))


def test_node_dim_selects_the_node_dimension(make_conv):
    x = torch.randn(7, 5, 3)
    expected = torch.stack([make_conv()(part, EDGE_INDEX, WEIGHT) for part in x.unbind(1)], 1)
    assert_close(make_conv(node_dim=0)(x, EDGE_INDEX, WEIGHT), expected)
    assert_close(make_conv()(x.transpose(0, 1), EDGE_INDEX, WEIGHT), expected.transpose(0, 1))


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_other_aggregations_match_graph_conv(aggr):
    conv, reference = HGCNRConv(3, 2, normalize=False, aggr=aggr), GraphConv(3, 2, aggr, bias=False)
    reference.lin_rel, reference.lin_root = conv.lin_neighbors, conv.lin_root
    assert_close(*(layer((SOURCES, TARGETS), EDGE_INDEX, WEIGHT) for layer in (conv, reference)))
    with pytest.raises(InputError, match="edge list"):
        conv((SOURCES, TARGETS), Adjacency.from_edge_index(EDGE_INDEX, size=(4, 7)))
