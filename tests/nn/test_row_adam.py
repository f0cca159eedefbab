import pytest
import torch

from lbsn_pyg.nn import RowAdam, row_adam


@pytest.mark.parametrize(
    ("sparse", "reference"), [(True, torch.optim.SparseAdam), (False, torch.optim.Adam)]
)
@pytest.mark.parametrize("embedding_dim", [3, 4])
def test_steps_match_torch_optimizers(sparse, reference, embedding_dim, monkeypatch):
    monkeypatch.setattr(row_adam, "_CPU_CHUNK_NUMEL", 8)
    tables = []
    for optimizer_class in (RowAdam, reference):
        torch.manual_seed(0)
        table = torch.nn.Embedding(6, embedding_dim, sparse=sparse).double()
        optimizer = optimizer_class(table.parameters(), lr=0.1, eps=1e-14)
        for rows in ([0, 2, 3], [4, 0, 4], [2], [1, 1, 3]):
            optimizer.zero_grad()
            table(torch.tensor(rows)).sin().sum().backward()
            optimizer.step()
        tables.append(table.weight)
    torch.testing.assert_close(*tables)


def test_weight_decay_matches_adam_in_updated_rows():
    initial, results = torch.randn(6, 4), []
    for sparse, optimizer_class in [(True, RowAdam), (False, RowAdam), (False, torch.optim.Adam)]:
        table = torch.nn.Embedding.from_pretrained(initial.clone(), freeze=False, sparse=sparse)
        optimizer = optimizer_class(table.parameters(), lr=0.1, weight_decay=2.0)
        for _ in range(3):
            optimizer.zero_grad()
            table(torch.tensor([1, 4])).sum().backward()
            optimizer.step()
        results.append(table.weight)
    torch.testing.assert_close(results[1], results[2])
    torch.testing.assert_close(results[0][[1, 4]], results[2][[1, 4]])
    assert torch.equal(results[0][0], initial[0])


def test_loaded_step_count_moves_to_parameter_device():
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = RowAdam([weight])
    weight.sum().backward()
    optimizer.step()
    resumed = RowAdam([meta_weight := torch.nn.Parameter(torch.ones(2, device="meta"))])
    resumed.load_state_dict(optimizer.state_dict())
    assert resumed.state[meta_weight]["step"].is_meta


def test_non_contiguous_parameter_matches_adam():
    initial, gradient, results = torch.randn(6, 4), torch.randn(4, 6), []
    for optimizer_class in (RowAdam, torch.optim.Adam):
        results.append(torch.nn.Parameter(initial.clone().t()))
        (results[-1] * gradient).sum().backward()
        optimizer_class(results[-1:], lr=0.1).step()
    torch.testing.assert_close(*results)
