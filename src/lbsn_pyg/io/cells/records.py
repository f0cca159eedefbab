"""The cells of a list of dicts, whose nested dicts become columns such as `venue.id`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from lbsn_pyg.io import limits
from lbsn_pyg.io.cells.table import HEAD_ROWS, SAMPLE_ROWS, Column, format_value
from lbsn_pyg.io.table_schema import TableSchema

_MAX_SAMPLE_CELLS = 1_000_000
"""Bounds the samples of sparse records, such as OpenStreetMap features with thousands of tags."""

_GEOJSON_PREFIX = "properties."
"""A GeoJSON feature nests its attributes under this key, which column names omit."""

_SCALAR_TYPES = {str, int, float, bool, type(None)}


@dataclass
class RecordFlattener:
    """Converts records to columns within the limits on columns, cells and nesting.

    Attributes:
        origin: The path or a description of the table, for messages.
        schema: Determines which columns are needed in full. The others are sampled.
        stored_bytes: The size of the source, which bounds the number of cells.
        column_count, cell_count: The running totals.
    """

    origin: str
    schema: TableSchema
    stored_bytes: int
    column_count: int = 0
    cell_count: int = 0

    def flatten_records(
        self, records: Sequence[Mapping], prefix: str = "", depth: int = 0
    ) -> Iterator[Column]:
        """Yield a column for each key of `records`, which are nested `depth` levels deep."""
        if depth >= limits.MAX_NESTING_DEPTH:
            raise limits.make_nesting_error(self.origin)
        keys = dict.fromkeys(chain.from_iterable(records))
        self.column_count += len(keys)
        limits.check_column_count(self.origin, self.column_count)
        sample_size = max(HEAD_ROWS, min(SAMPLE_ROWS, _MAX_SAMPLE_CELLS // (len(keys) + 1)))
        sample = records[:sample_size]
        for key in keys:
            name = prefix + (key if type(key) is str and key.isascii() else format_value(key) or "")
            values = [record.get(key) for record in sample]
            if len(sample) < len(records) and (_has_dicts(values) or self._is_needed(name)):
                values += [record.get(key) for record in records[sample_size:]]
            self.cell_count += len(values)
            decoded_bytes = self.cell_count * limits.BYTES_PER_CELL
            limits.check_expansion(self.origin, decoded_bytes, self.stored_bytes)
            if _SCALAR_TYPES.issuperset(map(type, values)):
                yield Column(name, values)
                continue
            for column in self.flatten_values(name, values, depth + 1):
                short_name = column.name.removeprefix(_GEOJSON_PREFIX)
                yield column if short_name in keys else Column(short_name, column.values)

    def flatten_values(self, name: str, values: Any, depth: int = 1) -> Iterator[Column]:
        """Yield column `name`, or its nested columns if `values` holds dicts."""
        if _has_dicts(values):
            records = [value if isinstance(value, dict) else {} for value in values]
            yield from self.flatten_records(records, f"{name}.", depth)
            return
        if any(issubclass(t, limits.CONTAINER_TYPES) for t in set(map(type, values))):
            limits.check_nesting_depth(self.origin, values, depth)
        yield Column(name, values)

    def _is_needed(self, name: str) -> bool:
        return self.schema.is_column_needed(name.removeprefix(_GEOJSON_PREFIX), self.column_count)


def get_first_value(values: Any) -> Any:
    """Return the first of `values` that is neither None nor a float, as NaN is, or else None."""
    return next((v for v in values if v is not None and not isinstance(v, float)), None)


def _has_dicts(values: Any) -> bool:
    return isinstance(get_first_value(values), dict)
