"""The protocol options and the model syntax of `evaluate` and `tune`."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lbsn_pyg.cli.filters import FilterOptions
from lbsn_pyg.cli.options import parse_model_options
from lbsn_pyg.cli.reading import Source
from lbsn_pyg.cli.terminal import print_read_summary
from lbsn_pyg.errors import InputWarning

if TYPE_CHECKING:
    from lbsn_pyg.evaluation.protocol import Protocol


def _create_option(help: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Protocol", **settings)


Validation = Annotated[
    bool, _create_option("Score on validation rows instead of test rows.", "--validation")
]


@dataclass(frozen=True)
class ProtocolOptions:
    """The options that select the task and the split."""

    task: Annotated[
        str | None,
        _create_option("visit, next or discover. By default visit, or discover without times."),
    ] = None
    published: Annotated[
        bool, _create_option("Use the protocol of the next-POI papers.", "--published")
    ] = False
    as_served: Annotated[
        bool, _create_option("Exclude private and closed POIs, as `recommend` does.", "--as-served")
    ] = False
    test: Annotated[Path | None, _create_option("A table of test check-ins.")] = None
    split: Annotated[
        str | None,
        _create_option("time, last, random or pairs. By default the predefined split, or time."),
    ] = None
    test_size: Annotated[
        float | None, _create_option("The fraction to hold out: 0.1, or 0.2 for discover.")
    ] = None
    split_seed: Annotated[int, _create_option("The seed of a random split.", min=0)] = 0

    def build_protocol(
        self, source: Source, filters: FilterOptions, validation: bool
    ) -> "Protocol":
        """Read and split `source`, and print a summary of what was read."""
        from lbsn_pyg.evaluation.protocol import Protocol

        reading = source.to_kwargs()
        protocol = Protocol.from_data(
            reading.pop("checkins"), validation=validation, **vars(self), **reading
        )
        for lbsn in protocol.holdout.as_read:
            print_read_summary(lbsn)
        warnings.simplefilter("once", InputWarning)  # Each model would repeat a filter's warning.
        return replace(protocol, filters=filters.to_kwargs(protocol.holdout.as_read[0].poi_ids))


def parse_model_argument(text: str) -> Any:
    """Create an unfitted model from a name and options, such as `hgcnr num_layers=2`."""
    from lbsn_pyg.recommenders import create

    name, *assignments = text.split() or [""]
    return create(name, **parse_model_options(assignments, "Each option after a model's name"))
