"""The description of a data format."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lbsn_pyg.io.cells.header import Layout, match_layout
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.table import RawTable
from lbsn_pyg.io.table_schema import TableSchema

_DATA_FILE_SUFFIX = re.compile(
    r"\.(csv|tsv|txt|gz|bz2|xz|zst|zip|xlsx|parquet|(geo)?jsonl?|mat|inter|item|net|dyna|geo|rel)$"
)


@dataclass(frozen=True)
class Format:
    """The file names of a data set, and how its tables differ from a plain table.

    Attributes:
        name: The value of the `format` option.
        files: Space-separated glob patterns for the lower-case file names of each of `checkins`,
            `validation`, `test`, `friends` and `pois`.
        signature: A regex for the first line of the check-in file, or a predicate on that file.
        layout, poi_layout: The columns of the check-in and POI files, if they have no header.
        columns: The column of each role that the standard header names do not cover.
        load: Loads a file that is not a plain table. Returns None for any other file.
        repair: Corrects the known defects of a loaded table.
        has_false_utc_suffix: Given the paths of the data set, returns whether its times are local
            although they end in `Z`. None if that never happens in this format.
        is_utc: Whether times without a zone are in UTC by default.
        has_placeholder_coordinates: Whether out-of-range coordinates mean "unknown".
        max_corrupt_times: The number of invalid times that are skipped without an error.
    """

    name: str
    files: Mapping[str, str]
    signature: str | Callable[[InputFile], bool] | None = None
    layout: Layout | None = None
    poi_layout: Layout | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    load: Callable[[InputFile, TableSchema], RawTable | None] = lambda file, schema: None
    repair: Callable[[RawTable], RawTable] = lambda table: table
    has_false_utc_suffix: Callable[[list[InputFile]], bool] | None = None
    is_utc: bool = False
    has_placeholder_coordinates: bool = False
    max_corrupt_times: int = 0

    def matches_file(self, file: InputFile) -> bool:
        """Return whether the check-in file `file` is in this format."""
        if callable(self.signature):
            return self.signature(file)
        if file.file_type not in ("text", "json"):
            return False
        has_signature = self.signature and re.search(self.signature, file.first_line)
        return bool(has_signature or (self.layout and match_layout(file, [self.layout])))

    def find_files(self, directory: Path, part: str) -> list[Path]:
        """Return the files of `part` in `directory`, without archives that are extracted there."""
        paths = [p for p in sorted(directory.iterdir()) if _DATA_FILE_SUFFIX.search(p.name.lower())]
        return [
            path
            for pattern in self.files.get(part, "").split()
            for path in paths
            if Path(path.name.lower()).match(pattern) and path.with_suffix("") not in paths
        ]
