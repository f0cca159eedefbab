"""The sections of the docstrings that the API reference is built from.

Their examples run as doctests, in the environment that the root conftest.py provides.
"""

import inspect
from importlib import import_module

import pytest
import torch

SUBPACKAGES = (
    *("data", "io", "datasets", "sampler", "loader", "nn", "nn.signals"),
    *("recommenders", "recommenders.baselines", "evaluation", "plot", "testing"),
)


def list_public_classes():
    packages = map(import_module, ["lbsn_pyg", *(f"lbsn_pyg.{name}" for name in SUBPACKAGES)])
    exports = [getattr(package, name) for package in packages for name in package.__all__]
    return list(dict.fromkeys(filter(inspect.isclass, exports)))


def has_own_parameters(cls):
    """Return whether `cls` takes parameters that none of its base classes documents."""
    parameters = {*inspect.signature(cls.__init__).parameters, *getattr(cls, "_fields", ())}
    for base in cls.__bases__:
        if base.__module__.startswith("lbsn_pyg"):
            parameters -= set(inspect.signature(base.__init__).parameters)
    return bool(parameters - {"self", "args", "kwargs"})


def has_tensor_interface(cls):
    is_sampling_class = cls.__module__.startswith(("lbsn_pyg.sampler", "lbsn_pyg.loader"))
    return is_sampling_class or issubclass(cls, torch.nn.Module)


@pytest.mark.parametrize("cls", list_public_classes())
def test_public_class_docstring_has_the_required_sections(cls):
    docstring = cls.__doc__ or ""
    assert docstring.strip()
    if issubclass(cls, Exception):
        return
    assert ">>>" in docstring.partition("Example:")[2]
    if has_own_parameters(cls):
        assert "Args:" in docstring or "Attributes:" in docstring
    if has_tensor_interface(cls):
        assert "Shapes:" in docstring
