"""Discovery of the files that make up a data set."""

from pathlib import Path
from typing import Any

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.input_file import InputFile, is_parquet_directory
from lbsn_pyg.io.cells.load import Source
from lbsn_pyg.io.context import ReadContext
from lbsn_pyg.io.formats import Format, detect_format

CHECKIN_PARTS = ("checkins", "validation", "test")

_PARTS = (*CHECKIN_PARTS, "friends", "pois")
_SIBLING_SUFFIXES = {
    ".inter": {"pois": ".item", "friends": ".net"},
    ".dyna": {"pois": ".geo", "friends": ".rel"},
}
"""RecBole's and LibCity's files share one stem, and their suffix gives the type of table."""


def discover_sources(
    context: ReadContext, checkins: Any, friends: Any, pois: Any, format_name: str | None
) -> tuple[Format, dict[str, list[Any]]]:
    """Return the format, and the sources of the three check-in parts, `friends` and `pois`.

    `checkins` may be a directory. `friends` and `pois`, if given, replace the files in it.
    """
    source = context.open_source(checkins)
    format = detect_format(source, format_name)
    paths = _find_related_paths(source.path, format) if isinstance(source, InputFile) else {}
    sources = {part: list(map(context.open_source, paths.get(part, ()))) for part in _PARTS}
    if source is not None and not sources["checkins"]:
        sources["checkins"] = [source]
    if format.name == "lbsn2vec":
        sources["friends"] = [file for file in sources["checkins"] if isinstance(file, InputFile)]
    for part, table in (("friends", friends), ("pois", pois)):
        if table is not None:
            sources[part] = [context.open_source(table)]
    return format, sources


def find_tables(
    checkins: Source, friends: Source | None, pois: Source | None, format: str | None
) -> list[Any]:
    """Return the paths and in-memory tables that `read` would read for these arguments.

    A file that is passed directly is not opened, because it may be a pipe.
    """
    context = ReadContext()
    source = context.open_source(checkins)
    is_directory = isinstance(source, InputFile) and source.path.is_dir()
    _, sources = discover_sources(
        context, checkins, friends, pois, format if is_directory else "table"
    )
    return [s.path if isinstance(s, InputFile) else s for part in sources.values() for s in part]


def _find_related_paths(path: Path, format: Format) -> dict[str, list[Path]]:
    """Return the files of each part in the directory `path`, or beside the file `path`."""
    if not path.is_dir():
        suffixes = _SIBLING_SUFFIXES.get(path.suffix, {})
        siblings = {part: path.with_suffix(suffix) for part, suffix in suffixes.items()}
        return {part: [sibling] for part, sibling in siblings.items() if sibling.exists()}
    paths = {part: format.find_files(path, part) for part in _PARTS}
    if len(paths["checkins"]) > 1:
        listing = ", ".join(file.name for file in paths["checkins"])
        raise InputError(f"{path} contains several check-in files: {listing}. Pass one of them.")
    if not paths["checkins"] and not is_parquet_directory(path):
        raise InputError(
            f"{path} is a directory in no known layout. Pass the check-in file, or name the files "
            "checkins.csv, friends.csv and pois.csv."
        )
    return paths
