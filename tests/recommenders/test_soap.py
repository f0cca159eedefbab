import pytest
import torch

from lbsn_pyg.recommenders.training.soap import SOAP

NUM_STEPS, LR = 300, 0.05


def create_regression(seed, log_scale_range, dtype):
    """Return correlated inputs whose scales span `10**log_scale_range`, and a true weight."""
    torch.manual_seed(seed)
    rotation = torch.linalg.qr(torch.randn(12, 12)).Q
    inputs = torch.randn(500, 12) * torch.logspace(0, -log_scale_range, 12) @ rotation
    return inputs.to(dtype), torch.randn(3, 12).to(dtype)


def compute_regression_error(create_optimizer, inputs, true_weight):
    """Fit a linear map by full-batch least squares, and return its relative error."""
    weight = torch.zeros_like(true_weight, requires_grad=True)
    optimizer = create_optimizer([weight])
    for _ in range(NUM_STEPS):
        optimizer.zero_grad()
        (inputs @ (weight - true_weight).T).square().mean().backward()
        optimizer.step()
    return (weight - true_weight).norm() / true_weight.norm()


@pytest.mark.parametrize("seed", range(10))
def test_solves_an_ill_conditioned_regression_that_adam_does_not(seed):
    # The gradient covariance has condition number 10**(4 * 2.5), which float32 cannot resolve.
    problem = create_regression(seed, 2.5, torch.float64)
    assert compute_regression_error(lambda p: SOAP(p, LR, 0.0, NUM_STEPS), *problem) < 1e-3
    assert compute_regression_error(lambda p: torch.optim.Adam(p, LR), *problem) > 0.2


@pytest.mark.parametrize("seed", range(10))
def test_converges_in_float32_within_its_precision(seed):
    problem = create_regression(seed, 1.7, torch.float32)  # 10**(4 * 1.7) is about 1 / epsilon.
    assert compute_regression_error(lambda p: SOAP(p, LR, 0.0, NUM_STEPS), *problem) < 1e-3


def test_equals_scheduled_adamw_when_the_eigenbases_are_constant():
    torch.manual_seed(0)
    left, right = torch.linalg.qr(torch.randn(2, 4, 4, dtype=torch.float64)).Q
    singular_values = torch.randn(4, dtype=torch.float64)
    weight = left * singular_values @ right.T
    soap = SOAP([weight], LR, 0.1, 100)
    adamw = torch.optim.AdamW([singular_values], betas=(0.9, 0.98), eps=1e-7, weight_decay=0.1)
    for step in range(100):
        singular_values.grad = (torch.rand(4) + torch.tensor([1, -3, 5, -7])).double()
        weight.grad = left * singular_values.grad @ right.T
        adamw.param_groups[0]["lr"] = LR * min((step + 1) / 20, 1, (100 - step) / 70)
        soap.step()
        adamw.step()
        torch.testing.assert_close(weight, left * singular_values @ right.T, atol=1e-6, rtol=0)
