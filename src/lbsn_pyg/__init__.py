"""Recommend places from check-in data with PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lbsn_pyg.errors import InputError, InputWarning

if TYPE_CHECKING:
    from lbsn_pyg.data import LBSN
    from lbsn_pyg.evaluation import evaluate, tune
    from lbsn_pyg.io import read
    from lbsn_pyg.recommenders import fit, load

__version__ = "0.3.0"
__all__ = ["LBSN", "InputError", "InputWarning", "evaluate", "fit", "load", "read", "tune"]

# Imported lazily, so that `import lbsn_pyg` and `lbsn-pyg --help` do not import torch.
_DEFINING_MODULES = {
    "LBSN": "data",
    "read": "io",
    "fit": "recommenders",
    "load": "recommenders",
    "evaluate": "evaluation",
    "tune": "evaluation",
}
_SUBMODULES = {
    *_DEFINING_MODULES.values(),
    "datasets",
    "history",
    "loader",
    "nn",
    "plot",
    "sampler",
    "schema",
}


def __getattr__(name: str) -> Any:
    if name in _DEFINING_MODULES:
        return getattr(import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES})
