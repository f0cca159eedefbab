"""The environment in which docstring examples and the manual's code samples run."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.nn.signals import SIGNALS
from lbsn_pyg.recommenders import MODELS

# Tests are small and run in parallel processes, where more threads only compete for cores.
torch.set_num_threads(1)

# These scripts run in subprocesses, and `--doctest-modules` must not import them.
collect_ignore = [
    "src/lbsn_pyg/__main__.py",
    "tests/distributed/worker.py",
    "tests/devices/fake_device.py",
]


class LazyNamespace(dict):
    """Doctest globals that call `factories[name]` when an example first reads `name`."""

    def __init__(self, values, factories):
        super().__init__({name: values[name] for name in values.keys() - factories.keys()})
        self.factories = factories

    def __missing__(self, name):
        self[name] = self.factories[name]()
        return self[name]


def simulate_example_city():
    return simulate_city(60, 150, 1500)


@pytest.fixture
def restore_registries():
    """Unregister the models and signals that the test defines."""
    models, signals = dict(MODELS), list(SIGNALS)
    yield
    MODELS.clear()
    MODELS.update(models)
    SIGNALS[:] = signals


@pytest.fixture
def enter_example_directory(tmp_path, monkeypatch):
    """Return a function that writes an `LBSN` as CSV files to a new working directory."""

    def enter_directory(lbsn):
        monkeypatch.chdir(tmp_path)
        for table in ("checkins", "friends", "pois"):
            getattr(lbsn, table).to_csv(f"{table}.csv", index=False)

    return enter_directory


@pytest.fixture(scope="session")
def load_example_model(tmp_path_factory):
    """Return a function that loads a new copy of a hybrid model, which is fitted only once."""

    @cache
    def save_model():
        path = tmp_path_factory.mktemp("example") / "model.lbsn"
        lbsn_pyg.fit(simulate_example_city(), device="cpu", progress=False).save(path)
        return path

    return lambda: lbsn_pyg.load(save_model(), device="cpu")


@pytest.fixture(autouse=True)
def prepare_doctest(request):
    """Give each doctest the shared names and a temporary working directory."""
    if not isinstance(request.node, pytest.DoctestItem):
        return
    lbsn = simulate_example_city()
    request.getfixturevalue("restore_registries")
    request.getfixturevalue("enter_example_directory")(lbsn)
    modules = {"np": np, "pd": pd, "torch": torch, "lbsn_pyg": lbsn_pyg}
    factories = {
        "simulate_city": lambda: simulate_city,
        "lbsn": lambda: lbsn,
        "data": lbsn.to_hetero_data,
        "model": request.getfixturevalue("load_example_model"),
    }
    request.node.dtest.globs = LazyNamespace(request.node.dtest.globs | modules, factories)
