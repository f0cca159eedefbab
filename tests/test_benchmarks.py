"""Tests of the benchmark scripts' imports, trial cache and subprocess handling."""

import os
import sys
from importlib import import_module
from pathlib import Path

import pytest

import lbsn_pyg
from lbsn_pyg.recommenders import Popular

BENCHMARKS_DIRECTORY = Path(__file__).parents[1] / "benchmarks"
MODULE_NAMES = sorted(path.stem for path in BENCHMARKS_DIRECTORY.glob("*.py"))


@pytest.fixture(autouse=True)
def _isolate_benchmark_imports(monkeypatch):
    """Make the benchmark modules importable during a test, and unload them afterwards."""
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)
    yield
    for name in MODULE_NAMES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_module_imports_without_running_its_benchmark(name, capsys):
    """Workers of the `spawn` and `forkserver` start methods import the main module again."""
    try:
        module = import_module(name)
    except import_module("optional_dependencies").MissingDependencyError as error:
        pytest.skip(str(error))
    assert capsys.readouterr().out == ""
    if name in import_module("speed").PARTS:
        assert module.DATASETS
        assert callable(module.run_benchmark)


def test_missing_peer_is_reported_with_its_environment(monkeypatch, capsys):
    for name in ("implicit", "implicit.cpu", "implicit.cpu.als"):
        monkeypatch.setitem(sys.modules, name, None)
    import_module("speed").run_part("top_k", ["simulated"], "cpu")
    expected = "Skipping top_k: implicit is not installed. On Python 3.12 to 3.14"
    assert capsys.readouterr().out.startswith(expected)


def test_unrelated_import_error_is_not_reported_as_missing_peer():
    require_dependency = import_module("optional_dependencies").require_dependency
    with pytest.raises(ModuleNotFoundError), require_dependency("implicit"):
        import_module("lbsn_pyg.nonexistent_module")


def test_run_in_subprocess_uses_another_process():
    assert import_module("timing").run_in_subprocess(os.getppid) == os.getpid()


def test_trial_cache_is_invalidated_by_options_and_source(city, tmp_path, monkeypatch, capsys):
    trials = import_module("trials")
    monkeypatch.setattr(trials, "BUILD_DIRECTORY", tmp_path)
    monkeypatch.setattr(trials, "simulate_city", lambda: city)
    monkeypatch.setattr(lbsn_pyg, "__file__", str(tmp_path / "__init__.py"))

    def is_cache_miss(source_code, model):
        (tmp_path / "model.py").write_text(source_code)
        trials.compute_source_hash.cache_clear()
        trials.run_trial("simulated", model, seed=0, key="seconds")
        return "Fitting" in capsys.readouterr().err

    assert is_cache_miss("a = 1", Popular())
    assert not is_cache_miss("a = 1", Popular())
    assert is_cache_miss("a = 1", Popular(min_visitors=1))
    assert is_cache_miss("a = 2", Popular())
