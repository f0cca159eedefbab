"""The HINPR dataset, downloads of public data sets, and a simulated city."""

from typing import TYPE_CHECKING, Any

from lbsn_pyg.datasets.downloads import locate
from lbsn_pyg.datasets.simulated import simulate_city

if TYPE_CHECKING:
    from lbsn_pyg.datasets.hinpr import HINPR

__all__ = ["HINPR", "locate", "simulate_city"]


def __getattr__(name: str) -> Any:
    if name == "HINPR":  # Imported lazily, so that `locate` does not import torch.
        from lbsn_pyg.datasets.hinpr import HINPR

        return HINPR
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
