"""A second device gives the CPU's results: a CUDA GPU if present, else `fake_device.py`."""

import os
import runpy
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch

import lbsn_pyg
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader
from lbsn_pyg.nn import HGCNR, LightDGI
from lbsn_pyg.recommenders import MODELS, Trained, embedding
from lbsn_pyg.sampler import members

USE_FAKE_DEVICE = "LBSN_PYG_TEST_FAKE_DEVICE" in os.environ
FAST_OPTIONS = {"saprec": {"num_subgraphs": 8}, "hybrid": {"max_epochs": 1}, "geomf": {"rounds": 1}}
BUILT_IN_MODELS = [
    name for name, model in MODELS.items() if model.__module__.startswith("lbsn_pyg")
]


@pytest.fixture(scope="module")
def device():
    if USE_FAKE_DEVICE:
        fake_device = runpy.run_path(str(Path(__file__).with_name("fake_device.py")))
        yield fake_device["DEVICE"]
    elif torch.cuda.is_available():
        yield torch.device("cuda", 0)
    else:
        pytest.skip("requires a GPU")


@pytest.fixture(scope="module")
def lbsn():
    return simulate_city(60, 150, 1500)


@pytest.mark.skipif(
    USE_FAKE_DEVICE or torch.cuda.is_available() or not hasattr(torch._C, "_acc"),
    reason="requires torch's Python backend registration, and no GPU",
)
def test_suite_passes_on_the_fake_device():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", __file__]
    environment = os.environ | {"LBSN_PYG_TEST_FAKE_DEVICE": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert "passed, 1 skipped" in process.stdout


@pytest.mark.parametrize("table_width", [64, 2**15])
@pytest.mark.parametrize("loader", [NodeHopLoader, RandomWalkLoader, UserWalkLoader])
def test_batches_stay_on_the_device_and_are_induced(device, lbsn, loader, table_width, monkeypatch):
    monkeypatch.setattr(members, "_TABLE_WIDTH", table_width)
    data = lbsn.to_hetero_data()
    (batch,) = loader(data.clone().to(device), num_subgraphs=3, seed=0)
    tensors = [x for store in batch.stores for x in store.values() if torch.is_tensor(x)]
    assert {tensor.device for tensor in tensors} == {device}
    for subgraph in batch.cpu().to_data_list():
        expected = data.subgraph(subgraph.n_id_dict)
        for edge_type, store in subgraph.edge_items():
            assert torch.equal(
                store.edge_index[:, store.e_id.argsort()], expected[edge_type].edge_index
            )


@pytest.mark.parametrize("loader", [NodeHopLoader, RandomWalkLoader, UserWalkLoader])
def test_input_nodes_labels_norms_and_features_stay_on_the_device(device, lbsn, loader):
    data = lbsn.to_hetero_data()
    data["poi"].x = torch.randn(lbsn.num_pois, 3)
    data["friend"].edge_label_index = data["friend"].edge_index[:, ::2]
    options = {"in_channels": {"poi": 3}}
    dgi, hgcnr = LightDGI(data.num_nodes_dict, 8, **options), HGCNR(data, 8, **options)
    dgi, hgcnr, data = dgi.to(device), hgcnr.to(device), data.clone().to(device)
    sampling = {"input_nodes": ("user", [1, 2]), "sample_coverage": 2}
    _, batch = loader(data, num_subgraphs=2, batch_size=1, **sampling)
    tensors = [x for store in batch.stores for x in store.values() if torch.is_tensor(x)]
    pairs = data["visits"].edge_index
    tensors += [model(data.x_dict, data.edge_index_dict, pairs) for model in (dgi, hgcnr)]
    assert {tensor.device for tensor in [*tensors, dgi.loss(batch)]} == {device}


@pytest.mark.parametrize("name", ["HGCNR", "LightDGI"])
def test_module_gradients_match_the_cpu(device, lbsn, name):
    data = lbsn.to_hetero_data()
    model = HGCNR(data, 8) if name == "HGCNR" else LightDGI(data.num_nodes_dict, 8, 2)
    corrupted = torch.randperm(data.num_nodes)

    def compute_gradients(target_device):
        module, graph = deepcopy(model).to(target_device), data.clone().to(target_device)
        loss = sum(z.square().sum() for z in module(graph).values())
        if name == "LightDGI":
            loss = loss + 100 * module.loss(graph, corrupted.to(target_device))
        return [grad.cpu() for grad in torch.autograd.grad(loss, list(module.parameters()))]

    torch.testing.assert_close(
        compute_gradients(device), compute_gradients("cpu"), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in BUILT_IN_MODELS), ("hgcnr", {"sampled": True})]
)
def test_scores_match_after_loading_on_the_cpu(device, lbsn, name, options, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "_MIN_QUERIES_TO_SORT", 0)
    monkeypatch.setattr(embedding, "_MIN_POIS_TO_SORT", 0)
    if issubclass(MODELS[name], Trained):
        options = {**options, "max_epochs": 1}
    model = lbsn_pyg.fit(lbsn, name, device=device, **FAST_OPTIONS.get(name, {}), **options)
    state_tensors = [tensor for key, tensor in model.state.items() if not key.startswith("cache.")]
    assert all(tensor.device == device for tensor in state_tensors)
    model.save(tmp_path / "model")
    users = [*lbsn.user_ids.values, "unknown user"]
    for query in [{"at": 30}, {"new_only": True, "category": "Bar", "explain": name == "hybrid"}]:
        expected = lbsn_pyg.load(tmp_path / "model", "cpu").recommend(users, **query)
        actual = model.recommend(users, **query)
        np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-3, atol=2e-3)


def test_update_similar_and_evaluate_run_on_the_device(device, lbsn):
    earlier, later = lbsn.split(0.2)
    model = lbsn_pyg.fit(earlier, device=device, max_epochs=1).update(later)
    vectors = model.embeddings("poi")
    cosines = vectors @ vectors.iloc[0] / np.linalg.norm(vectors, axis=1)
    assert model.similar(vectors.index[0], 1)["poi"].item() == cosines.iloc[1:].idxmax()
    actual = lbsn_pyg.evaluate(lbsn, "habit", device=device).table["Hit@10"]
    expected = lbsn_pyg.evaluate(lbsn, "habit", device="cpu").table["Hit@10"]
    np.testing.assert_allclose(actual, expected)
