"""The Typer application and its entry point."""

import sys
import warnings
from typing import Annotated

import typer

from lbsn_pyg import __version__
from lbsn_pyg.cli.demo import demo
from lbsn_pyg.cli.describe import describe
from lbsn_pyg.cli.embeddings import embeddings, similar
from lbsn_pyg.cli.evaluate import evaluate
from lbsn_pyg.cli.fit import fit, forget, update, upgrade
from lbsn_pyg.cli.recommend import recommend, rerank
from lbsn_pyg.cli.terminal import print_status
from lbsn_pyg.cli.tune import tune
from lbsn_pyg.errors import InputError, InputWarning

# Typer names each command after its function, and uses the docstring as its help text.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, describe, fit, recommend, rerank, evaluate, tune, similar, embeddings):
    app.command()(command)
for command in (update, forget, upgrade):
    app.command(rich_help_panel="Changing a model")(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Recommend points of interest (POIs) from check-in data."""


def main(args: list[str] | None = None) -> None:
    """Run the command in `args`. On invalid input, print one message and exit with status 1."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = lambda message, *_: print_status(f"Warning: {message}")
            app(args, prog_name="lbsn-pyg")
    except (InputError, OSError) as error:
        print_status(f"Error: {error}")
        sys.exit(1)
