import torch

from lbsn_pyg.nn import CheckinAttention, HybridRanker


def test_output_and_gradient_match_dense_equation():
    torch.manual_seed(0)
    conv = CheckinAttention(3, hidden_channels=5, heads=2)
    x, query = torch.randn(9, 3, requires_grad=True), torch.randn(4, 5)
    batch = torch.tensor([0, 0, 0, 1, 1, 3, 3, 3, 3])
    adjacency = (torch.rand(6, 9) < 0.3).float() * (torch.arange(6) != 2)[:, None]
    y, log_normalizer = conv(x, adjacency.nonzero().T.flip(0), batch, query, size=(9, 6))

    membership = (batch == torch.arange(4)[:, None]).float()
    hidden = (x @ conv.lin.weight.T + membership.T @ query).clamp(min=0)
    weight = (hidden @ conv.logits.weight.T + conv.logits.bias).exp()
    expected = (1 + 1000 * adjacency @ (weight / (membership.T @ membership @ weight))).log()
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(log_normalizer, (0.001 + membership @ weight).log())
    torch.testing.assert_close(*(torch.autograd.grad(z.sum(), x)[0] for z in (y, expected)))
    assert (y[2] == 0).all()


def test_large_features_give_finite_output():
    conv = CheckinAttention(1)
    x, edge_index = torch.tensor([[1e6], [-1e6]]), torch.tensor([[0, 1], [0, 1]])
    y, log_normalizer = conv(
        x, edge_index, torch.zeros(2).long(), torch.zeros(1, conv.lin.out_features)
    )
    assert y.isfinite().all()
    assert log_normalizer.isfinite().all()


def test_untrained_ranker_returns_prior_feature():
    x = torch.randn(2, 7, 5)
    torch.testing.assert_close(HybridRanker(5)(x), x[:, :, 0])
