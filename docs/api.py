"""Build the API reference from the docstrings, into build/api."""

from importlib import import_module
from pathlib import Path

import pdoc

PACKAGES = (
    *("data", "io", "datasets", "sampler", "loader", "history", "nn", "nn.signals"),
    *("recommenders", "evaluation", "plot", "testing"),
)

if __name__ == "__main__":
    names = ["lbsn_pyg", *(f"lbsn_pyg.{package}" for package in PACKAGES)]
    for module in map(import_module, names):  # pdoc does not see names that are imported lazily.
        vars(module).update({name: getattr(module, name) for name in module.__all__})
    pdoc.render.configure(docformat="google", math=True)
    pdoc.pdoc(*names, output_directory=Path(__file__).parents[1] / "build" / "api")
