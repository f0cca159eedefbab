"""`lbsn-pyg tune`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from lbsn_pyg.cli.filters import FilterOptions
from lbsn_pyg.cli.options import (
    Device,
    Seed,
    check_output_path,
    expand_option_groups,
    parse_model_options,
)
from lbsn_pyg.cli.protocol import ProtocolOptions, parse_model_argument
from lbsn_pyg.cli.reading import Source
from lbsn_pyg.cli.terminal import print_status, print_table, sanitize_text, write_output


@expand_option_groups
def tune(
    source: Source,
    protocol: ProtocolOptions,
    filters: FilterOptions,
    space: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=VALUES",
            help="An option to search: choices as in num_layers=2,3, or a range as in "
            "dropout=0:0.5 or lr=0.001:0.1:log. Repeatable.",
        ),
    ],
    model: Annotated[
        str, typer.Option(help="The model. Fixed options follow its name: 'hgcnr channels=32'.")
    ] = "hybrid",
    trials: Annotated[int, typer.Option(min=1, help="The maximum number of trials.")] = 20,
    metric: Annotated[
        str | None,
        typer.Option(help="The metric to maximize. By default MRR@20, or NDCG@20 for discover."),
    ] = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="Write the trials to a .csv, .tsv or .parquet file.")
    ] = None,
    device: Device = None,
) -> None:
    """Search a model's options on validation check-ins. No trial uses a test check-in."""
    from lbsn_pyg.evaluation.tuning import Search
    from lbsn_pyg.io.output import get_table_suffix

    get_table_suffix(out or "")
    check_output_path(out, protocol.test, *source.list_paths(), *filters.list_paths())
    search = Search(parse_model_argument(model), _parse_space(space), trials, metric, seed)
    tuning = search.run_trials(protocol.build_protocol(source, filters, validation=True), device)
    print_table(tuning.trials.dropna(axis=1, how="all").map(_format_option_value))
    print(sanitize_text(tuning))
    print_status(f"To fit this model, pass to `fit`: {_format_fit_flags(model, tuning.best, seed)}")
    if out is not None:
        write_output([tuning.trials], out)


def _parse_space(assignments: list[str]) -> dict[str, Any]:
    """Parse `NAME=A,B` into a list of choices and `NAME=LOW:HIGH` into a range tuple."""
    space = {}
    for assignment in assignments:
        ((name, values),) = parse_model_options([assignment.replace(":", ",")], "--space").items()
        values = values if isinstance(values, list) else [values]
        space[name] = tuple(values) if ":" in assignment else values
    return space


def _format_fit_flags(model: str, best: dict[str, Any], seed: int) -> str:
    """Return the flags of `fit` that select `model`, its fixed options and the `best` options."""
    name, *assignments = model.split()
    assignments += [f"{option}={_format_option_value(value)}" for option, value in best.items()]
    flags = ["--model", name, "--seed", str(seed)]
    for assignment in assignments:
        flags += ["--option", assignment]
    return shlex.join(flags)


def _format_option_value(value: Any) -> Any:
    """Join a list with commas, as `--option` expects. Other values are returned unchanged."""
    return ",".join(map(str, value)) if isinstance(value, list) else value
