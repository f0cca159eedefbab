"""`lbsn-pyg recommend` and `lbsn-pyg rerank`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lbsn_pyg.cli.filters import FilterOptions, NewOnly, parse_ids
from lbsn_pyg.cli.options import (
    Device,
    ListLength,
    ModelPath,
    OutputPath,
    check_output_path,
    expand_option_groups,
    get_torchrun_rank,
)
from lbsn_pyg.cli.reading import ReadingOptions
from lbsn_pyg.cli.terminal import print_status, print_table, write_output
from lbsn_pyg.errors import InputError, warn

if TYPE_CHECKING:
    import pandas as pd

    from lbsn_pyg.io import RecentTable
    from lbsn_pyg.recommenders import Recommender

RecentPath = Annotated[
    Path | None, typer.Option(help="A table of check-ins that the model has not stored.")
]
Explain = Annotated[bool, typer.Option("--explain", help="Add a `reason` column.")]


@expand_option_groups
def recommend(
    model: ModelPath,
    *,
    user: Annotated[list[str] | None, typer.Option(help="A user's id. Repeatable.")] = None,
    at: Annotated[
        str | None, typer.Option(help="A local time, an instant, now, or a slot from 0 to 167.")
    ] = None,
    queries: Annotated[
        Path | None,
        typer.Option(help="A table of `user` and, optionally, `time`, `lat`, `lon`, `radius_km`."),
    ] = None,
    recent: RecentPath = None,
    k: ListLength = 10,
    new_only: NewOnly = False,
    filters: FilterOptions,
    explain: Explain = False,
    plot: Annotated[
        Path | None, typer.Option(help="Plot one user's history and list on a map, to this file.")
    ] = None,
    out: OutputPath = None,
    reading: ReadingOptions,
    device: Device = None,
) -> None:
    """Recommend POIs: a table for --user, CSV for --queries. torchrun shards the queries."""
    if bool(user) == (queries is not None):
        raise InputError("Pass either --user ID or --queries FILE.")
    if plot is not None and len(user or []) != 1:
        raise InputError("--plot requires exactly one --user.")
    if plot is not None and out is not None and plot.resolve() == out.resolve():
        raise InputError(f"--plot and --out are both {out}. Pass two different files.")
    for output in (out, plot):
        check_output_path(output, model, queries, recent, *filters.list_paths())

    from lbsn_pyg.io import read_recent, read_request
    from lbsn_pyg.recommenders import load
    from lbsn_pyg.recommenders.devices import choose_device

    rank, read_options = get_torchrun_rank(), reading.to_kwargs()
    recommender = load(model, choose_device(device, distributed=rank is not None))
    lbsn = recommender.lbsn
    if read_options and queries is None and recent is None:
        warn("The reading options had no effect: they apply to --queries and --recent, not --at.")
    users: Any
    if queries is not None:
        users, recent_table = read_request(queries, recent, lbsn, **read_options)
    else:
        users, recent_table = parse_ids(user, lbsn.user_ids), None
        if recent is not None:
            default_user = users[0] if len(users) == 1 else None
            recent_table = read_recent(recent, lbsn, default_user, **read_options)
    parts = recommender.recommend_in_parts(
        users,
        at,
        k,
        new_only,
        recent=recent_table,
        explain=explain,
        distributed=rank is not None,
        **filters.to_kwargs(lbsn.poi_ids),
    )
    if rank:  # Every rank computes its shard, but only rank 0 writes the output.
        for _ in parts:
            pass
        return
    if queries is not None:
        write_output(parts, out)
    else:
        import pandas as pd

        table = pd.concat(list(parts))
        if plot is not None:
            _save_map(recommender, table, users[0], recent_table, plot)
        _write_recommendations(table, out)
    visited = "excluded" if new_only else "included"
    print_status(f"Model {recommender.name}; visited POIs are {visited}.")


@expand_option_groups
def rerank(
    model: ModelPath,
    pairs: Annotated[
        Path,
        typer.Argument(
            help="A table of `user`, `poi` and, optionally, `query`, `time`, `lat`, `lon`."
        ),
    ],
    *,
    recent: RecentPath = None,
    k: Annotated[
        int | None, typer.Option("-k", min=1, help="The number of POIs to keep for each query.")
    ] = None,
    new_only: NewOnly = False,
    filters: FilterOptions,
    explain: Explain = False,
    out: OutputPath = None,
    reading: ReadingOptions,
    device: Device = None,
) -> None:
    """Score and sort your own candidates for each query."""
    check_output_path(out, model, pairs, recent, *filters.list_paths())

    from lbsn_pyg.io import read_request
    from lbsn_pyg.recommenders import load

    read_options = reading.to_kwargs()
    recommender = load(model, device)
    lbsn = recommender.lbsn
    table = recommender.rerank(
        *read_request(pairs, recent, lbsn, are_pairs=True, **read_options),
        k=k,
        new_only=new_only,
        explain=explain,
        **filters.to_kwargs(lbsn.poi_ids),
    )
    write_output([table], out)
    if unknown_count := (~table["known"]).sum():
        print_status(
            f"{unknown_count:,} rows have a POI unknown to the model, and are ranked last."
        )


def _save_map(
    recommender: "Recommender",
    table: "pd.DataFrame",
    user: str,
    recent: "RecentTable | None",
    path: Path,
) -> None:
    """Plot the recommendations in `table` with the history of `user`, and save them to `path`."""
    from lbsn_pyg.data.ids import normalize_id
    from lbsn_pyg.plot import plot_recommendations, save

    recent_pois = (
        () if recent is None else recent.poi[[normalize_id(id) == user for id in recent.user]]
    )
    save(plot_recommendations(recommender.lbsn, table, recommender.min_visitors, recent_pois), path)


def _write_recommendations(table: "pd.DataFrame", out: Path | None) -> None:
    """Print `table` or write it to `out`, and report fallback lists and empty results."""
    if out is None:
        print_table(table.drop(columns="fallback"))
    else:
        write_output([table], out)
    for user in table["user"][table["fallback"]].unique():
        print_status(f"User {user} has no check-in, so the fallback uses friends and popularity.")
    if table.empty:
        print_status("No POI matches the filters.")
