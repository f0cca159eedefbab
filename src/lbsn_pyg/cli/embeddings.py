"""`lbsn-pyg similar` and `lbsn-pyg embeddings`."""

from typing import Annotated

import typer

from lbsn_pyg.cli.filters import FilterOptions, parse_ids
from lbsn_pyg.cli.options import (
    Device,
    ListLength,
    ModelPath,
    OutputPath,
    check_output_path,
    expand_option_groups,
)
from lbsn_pyg.cli.terminal import print_table, write_output


@expand_option_groups
def similar(
    model: ModelPath,
    *,
    poi: Annotated[list[str], typer.Option(help="A POI's id. Repeatable.")],
    k: ListLength = 10,
    filters: FilterOptions,
    out: OutputPath = None,
    device: Device = None,
) -> None:
    """List the public POIs whose embeddings are most similar to a POI's."""
    from lbsn_pyg.recommenders import load

    check_output_path(out, model, *filters.list_paths())
    recommender = load(model, device)
    poi_ids = recommender.lbsn.poi_ids
    table = recommender.similar(parse_ids(poi, poi_ids), k, **filters.to_kwargs(poi_ids))
    if out is None:
        print_table(table)
    else:
        write_output([table], out)


def embeddings(
    model: ModelPath,
    kind: Annotated[str, typer.Option(help="The node type: poi, user or slot.")] = "poi",
    out: OutputPath = None,
) -> None:
    """Export a model's embeddings by id."""
    from lbsn_pyg.recommenders import load

    check_output_path(out, model)
    write_output([load(model).embeddings(kind).reset_index()], out)
