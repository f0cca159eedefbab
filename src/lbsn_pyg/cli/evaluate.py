"""`lbsn-pyg evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from lbsn_pyg.cli.filters import FilterOptions
from lbsn_pyg.cli.options import Device, check_output_path, expand_option_groups
from lbsn_pyg.cli.protocol import ProtocolOptions, Validation, parse_model_argument
from lbsn_pyg.cli.reading import Source
from lbsn_pyg.cli.terminal import print_status, write_output
from lbsn_pyg.errors import InputError


@expand_option_groups
def evaluate(
    source: Source,
    protocol: ProtocolOptions,
    filters: FilterOptions,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A model to compare, hybrid by default. Options follow its name: "
            "'hgcnr num_layers=2'. Repeatable."
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(help="A model to test against, instead of popular and habit. Repeatable."),
    ] = None,
    no_baselines: Annotated[
        bool, typer.Option("--no-baselines", help="Omit the baselines popular and habit.")
    ] = False,
    validation: Validation = False,
    k: Annotated[
        list[str] | None,
        typer.Option("-k", metavar="K,K,...", help="The cutoffs to score, such as 5,10,20."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="A metric to print: hit, precision, recall, ndcg or mrr. Repeatable."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="The number of seeds for each model.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="The first of these consecutive seeds.")] = 0,
    out: Annotated[
        list[Path] | None, typer.Option(help="Write a .csv, .json, .md or .tex file. Repeatable.")
    ] = None,
    per_query: Annotated[
        Path | None, typer.Option(help="Write per-query results to a .csv, .tsv or .parquet file.")
    ] = None,
    device: Device = None,
) -> None:
    """Compare models on held-out check-ins."""
    from lbsn_pyg.evaluation.comparison import DEFAULT_BASELINES, Comparison
    from lbsn_pyg.evaluation.report import get_export_method, normalize_metric_names
    from lbsn_pyg.io.output import get_table_suffix

    # Validate the arguments before the slow steps of reading and fitting.
    get_table_suffix(per_query or "")
    for path in out or []:
        get_export_method(path)
    for output in [*(out or []), per_query]:
        check_output_path(output, protocol.test, *source.list_paths(), *filters.list_paths())
    metrics, cutoffs = normalize_metric_names(*_split_values(metric)), _split_values(k)
    if not all(cutoff.isdecimal() for cutoff in cutoffs):
        raise InputError(f"-k takes integers, such as 5,10,20, not {' '.join(k or [])!r}.")
    default_baselines = () if no_baselines else DEFAULT_BASELINES
    comparison = Comparison(
        [parse_model_argument(text) for text in model or ["hybrid"]],
        [parse_model_argument(text) for text in baseline or default_baselines],
        [int(cutoff) for cutoff in cutoffs] or None,
        range(seed, seed + seeds),
    )
    report = comparison.run_models(protocol.build_protocol(source, filters, validation), device)
    report = report.showing(*metrics)

    for label, traceback in report.tracebacks.items():
        print_status(f"{label} crashed. {traceback}")
    Console().print(report)
    for path in out or []:
        report.save(path)
        print_status(f"Wrote {path}.")
    if per_query is not None:
        write_output([report.per_query], per_query)
    if report.errors:
        raise typer.Exit(1)


def _split_values(arguments: list[str] | None) -> list[str]:
    """Split the `arguments` of a repeatable option at commas and whitespace."""
    return " ".join(arguments or []).replace(",", " ").split()
