"""Option types that several commands share, and the parsing and validation of their values."""

import inspect
import json
import os
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from lbsn_pyg.errors import InputError

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `fit`.")]
Seed = Annotated[int, typer.Option(min=0, help="The random seed.")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default, a GPU if there is one.")]
ListLength = Annotated[int, typer.Option("-k", min=1, help="The number of POIs in each list.")]
OutputPath = Annotated[Path | None, typer.Option(help="Write a .csv, .tsv or .parquet file.")]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter of `command` with one Typer parameter for each field."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        instances = {
            name: group(**{field.name: arguments.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**instances, **arguments)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def get_torchrun_rank() -> int | None:
    """Return the rank of this process, or None if torchrun did not start it."""
    return int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else None


def parse_assignments(assignments: list[str] | None, flag: str) -> dict[str, str]:
    """Parse the `NAME=VALUE` arguments of `flag` into a dict."""
    values = {}
    for assignment in assignments or []:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"{flag} takes NAME=VALUE, not {assignment!r}.")
        values[name.strip()] = value.strip()
    return values


def parse_model_options(assignments: list[str] | None, flag: str = "--option") -> dict[str, Any]:
    """Parse `NAME=VALUE` arguments, converting numbers, booleans, None and lists."""

    def parse_value(text: str) -> Any:
        try:
            return json.loads(text.lower().replace("none", "null"))
        except ValueError:
            return [parse_value(item.strip()) for item in text.split(",")] if "," in text else text

    values = parse_assignments(assignments, flag)
    return {name.replace("-", "_"): parse_value(value) for name, value in values.items()}


def parse_floats(text: str | None, flag: str, metavar: str) -> tuple[float, ...] | None:
    """Parse the argument of `flag`, if given: as many comma-separated floats as `metavar` has."""
    if text is None:
        return None
    try:
        items = zip(text.split(","), metavar.split(","), strict=True)
        return tuple(float(item) for item, _ in items)
    except ValueError:
        raise InputError(f"{flag} takes {metavar} with decimal points, not {text!r}.") from None


def check_output_path(
    out: Path | None, *inputs: Path | None, must_be_regular: bool = False
) -> None:
    """Raise `InputError` if `out` cannot be written or is one of `inputs`.

    Args:
        out: The output path, or None if there is none.
        inputs: The files that the command reads.
        must_be_regular: Whether to reject pipes and devices.
    """
    if out is None:
        return
    from lbsn_pyg.io.atomic import is_stream

    out, input_paths = out.expanduser(), [path.expanduser() for path in inputs if path]
    if out.is_dir():
        raise InputError(f"The output {out} is a directory. Pass the path of a file.")
    if must_be_regular and is_stream(out):
        raise InputError(f"The output {out} is a pipe or a device. Pass a regular file.")
    if out.is_file() and any(path.exists() and out.samefile(path) for path in input_paths):
        raise InputError(f"The output {out} is also an input. Write to another file.")
    existing_parent = next(parent for parent in out.absolute().parents if parent.exists())
    if not existing_parent.is_dir():
        raise InputError(f"Cannot write {out}: {existing_parent} is not a directory.")
