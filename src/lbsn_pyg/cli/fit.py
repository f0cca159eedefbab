"""The commands that write a model file: `fit`, `update`, `forget` and `upgrade`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lbsn_pyg.cli.filters import parse_ids
from lbsn_pyg.cli.options import (
    Device,
    ModelPath,
    Seed,
    check_output_path,
    expand_option_groups,
    get_torchrun_rank,
    parse_model_options,
)
from lbsn_pyg.cli.reading import OptionalSource, Source
from lbsn_pyg.cli.terminal import print_read_summary, print_status
from lbsn_pyg.errors import InputError

if TYPE_CHECKING:
    from lbsn_pyg.recommenders import Recommender

MinVisitors = Annotated[
    int | None,
    typer.Option(
        min=0, help="The number of distinct visitors that makes a POI public. Initially 3."
    ),
]
OutputModelPath = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="The file to write. By default, MODEL itself.")
]


@expand_option_groups
def fit(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    model: Annotated[
        str, typer.Option(help="hybrid, habit, popular, saprec, saprec-rank, hgcnr or a baseline.")
    ] = "hybrid",
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A model option. Repeatable.")
    ] = None,
    min_visitors: MinVisitors = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Fit a model on all check-ins and save it. Under torchrun, training is distributed."""
    from lbsn_pyg.io.atomic import lock_file
    from lbsn_pyg.recommenders import create

    check_output_path(out, *source.list_paths(), must_be_regular=True)
    options = {"seed": seed} | ({} if min_visitors is None else {"min_visitors": min_visitors})
    recommender = create(model, **options | parse_model_options(option))
    lbsn, rank = source.read_data(), get_torchrun_rank()
    if not rank:
        print_read_summary(lbsn)
    start = time.perf_counter()
    recommender.fit(lbsn, device, distributed=rank is not None)
    if rank:  # Only rank 0 writes the file.
        return
    with lock_file(out):
        recommender.save(out)
    seconds = time.perf_counter() - start
    print_status(f"Fitted {model} on {recommender.device} in {seconds:.1f} s: {out}")


@expand_option_groups
def update(
    model: ModelPath, source: OptionalSource, out: OutputModelPath = None, device: Device = None
) -> None:
    """Add check-ins, friendships or POIs to a model without retraining it."""
    from lbsn_pyg.io import read_more

    if not (source.checkins or source.friends or source.pois):
        raise InputError("There is nothing to add. Pass a file of check-ins, --friends or --pois.")
    check_output_path(out or model, *source.list_paths())
    with _edit_model_file(model, out, device) as recommender:
        old = recommender.lbsn
        batch = read_more(old, **source.to_kwargs())
        print_read_summary(batch)
        new = recommender.update(batch).lbsn
    poi_rows = "" if batch.pois is None else f", and applied {len(batch.pois):,} POI table rows"
    print_status(
        f"Added {len(new.checkins) - len(old.checkins):,} check-ins, "
        f"{len(new.friends) - len(old.friends):,} friendships and "
        f"{new.num_pois - old.num_pois:,} POIs{poi_rows}: {out or model}"
    )


def forget(
    model: ModelPath,
    user: Annotated[list[str] | None, typer.Option(help="A user's id. Repeatable.")] = None,
    poi: Annotated[list[str] | None, typer.Option(help="A POI's id. Repeatable.")] = None,
    refit: Annotated[
        bool,
        typer.Option("--refit", help="Refit on the remaining data. Trained models require this."),
    ] = False,
    out: OutputModelPath = None,
    device: Device = None,
) -> None:
    """Remove users or POIs and their check-ins and friendships. An unknown id is an error."""
    if not user and not poi:
        raise InputError("There is nothing to forget. Pass --user or --poi.")
    with _edit_model_file(model, out, device) as recommender:
        old = recommender.lbsn
        users, pois = parse_ids(user, old.user_ids), parse_ids(poi, old.poi_ids)
        if refit:
            recommender.fit(old.forget(users, pois), device)
        else:
            recommender.forget(users, pois)
    new = recommender.lbsn
    print_status(
        f"Removed {len(old.checkins) - len(new.checkins):,} check-ins and "
        f"{len(old.friends) - len(new.friends):,} friendships: {out or model}"
    )


def upgrade(
    model: ModelPath,
    min_visitors: MinVisitors = None,
    out: OutputModelPath = None,
    device: Device = None,
) -> None:
    """Rewrite a model file in the current format, refitting it if its weights are outdated."""
    with _edit_model_file(model, out, device) as recommender:
        if min_visitors is not None:
            recommender.min_visitors = min_visitors
    print_status(f"Wrote {recommender.name} in the current format: {out or model}")


@contextmanager
def _edit_model_file(path: Path, out: Path | None, device: str | None) -> Iterator["Recommender"]:
    """Load the model at `path`, and save it to `out` or `path` unless the block raises.

    A lock on the output file serializes concurrent commands, so none loses another's change.
    """
    from lbsn_pyg.io.atomic import lock_file
    from lbsn_pyg.recommenders import load

    out = out or path
    check_output_path(out, must_be_regular=True)
    with lock_file(out):
        recommender = load(path, device)
        yield recommender
        recommender.save(out)
