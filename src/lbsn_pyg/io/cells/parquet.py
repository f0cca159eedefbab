"""The cells of a Parquet file, or of a directory of parts with Hive partitioning."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from lbsn_pyg.errors import InputError
from lbsn_pyg.io import limits
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.table import HEAD_ROWS, SAMPLE_ROWS, RawTable, flatten_arrow_table
from lbsn_pyg.io.table_schema import TableSchema


def load_parquet(file: InputFile, schema: TableSchema) -> RawTable:
    """Return the columns that `schema` needs in full, and a sample of the others."""
    try:
        return _load_dataset(file, schema)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OSError) as error:
        raise InputError(f"{file} is a damaged Parquet file ({error}). Copy it again.") from None


def _open_directory(directory: Path) -> ds.Dataset:
    """Open the Parquet files in `directory` as one dataset, with partition values as text."""
    # A part named `*.parquet` is included even if it is invalid, so that damage is reported.
    valid_paths = set(map(Path, ds.dataset(directory, exclude_invalid_files=True).files))
    paths = [
        path
        for path in map(Path, ds.dataset(directory, schema=pa.schema([])).files)
        if path in valid_paths or path.suffix == ".parquet"
    ]
    names = [path.as_posix() for path in paths]
    file_schemas = [part.physical_schema for part in ds.dataset(names).get_fragments()]
    stored_schema = pa.unify_schemas(file_schemas, promote_options="permissive")
    # Arrow's type inference would turn the partition `user=007` into the integer 7.
    segments = (part for path in paths for part in path.relative_to(directory).parent.parts)
    keys = dict.fromkeys(segment.partition("=")[0] for segment in segments if "=" in segment)
    key_fields = [(key, pa.string()) for key in keys if key not in stored_schema.names]
    return ds.dataset(
        names,
        schema=pa.schema([*stored_schema, *key_fields]),
        partitioning=ds.partitioning(pa.schema(key_fields), flavor="hive"),
        partition_base_dir=directory.as_posix(),
    )


def _load_dataset(file: InputFile, schema: TableSchema) -> RawTable:
    """Check the limits against the metadata and the first rows of `file`, then load it."""
    if file.path.is_dir():
        dataset = _open_directory(file.path)
        arrow_schema, first_part = dataset.schema, dataset.files[0]
        stored_bytes = sum(Path(name).stat().st_size for name in dataset.files)
    else:
        dataset = ds.ParquetFileFormat().make_fragment(pa.py_buffer(file.content))
        arrow_schema, first_part = dataset.physical_schema, pa.BufferReader(file.content)
        stored_bytes = file.stored_bytes
    origin, row_count, empty_table = str(file), dataset.count_rows(), arrow_schema.empty_table()
    limits.check_column_count(origin, len(arrow_schema))
    if len(set(arrow_schema.names)) < len(arrow_schema):
        raise InputError(f"{file} has two columns with the same name. Rename or remove one.")
    needed_names = [
        name
        for name in arrow_schema.names
        if any(
            schema.is_column_needed(column.name, len(arrow_schema))
            for column in flatten_arrow_table(empty_table.select([name]))
        )
    ]
    limits.check_table_shape(origin, row_count, len(needed_names), stored_bytes)

    # Dictionary encoding lets a small file repeat a long string in every row.
    sample_size = min(row_count, SAMPLE_ROWS)
    decoded_bytes = sum(
        byte_count * (row_count if name in needed_names else sample_size)
        for name, byte_count in _estimate_cell_bytes(first_part).items()
    )
    limits.check_expansion(origin, decoded_bytes, stored_bytes)
    parts = dataset.files if file.path.is_dir() else [pa.BufferReader(file.content)]
    text_bytes = sum(_measure_text_bytes(part, needed_names) for part in parts)
    limits.check_expansion(origin, text_bytes, stored_bytes)

    columns = flatten_arrow_table(dataset.to_table(columns=needed_names))
    if other_names := [name for name in arrow_schema.names if name not in needed_names]:
        sample = dataset.head(sample_size, columns=other_names, batch_size=SAMPLE_ROWS)
        columns += flatten_arrow_table(sample)
    return RawTable(origin, columns, np.arange(row_count) + 1, "row").drop_blank_rows()


def _measure_text_bytes(source: str | pa.BufferReader, names: list[str]) -> int:
    """Return the decoded size of the text columns among `names`, without decoding them."""
    metadata, byte_count = pq.read_metadata(source), 0
    names = [
        column.path
        for column in metadata.schema
        if column.path in names and column.physical_type == "BYTE_ARRAY"
    ]
    with pq.ParquetFile(source, metadata=metadata, read_dictionary=names) as parquet_file:
        for index in range(metadata.num_row_groups if names else 0):
            for column in parquet_file.read_row_group(index, names).columns:
                for chunk in column.chunks if pa.types.is_dictionary(column.type) else ():
                    lengths = pc.binary_length(chunk.dictionary).take(chunk.indices)
                    byte_count += pc.sum(lengths).as_py() or 0
    return byte_count


def _estimate_cell_bytes(source: str | pa.BufferReader) -> dict[str, int]:
    """Return the mean decoded size of a cell in each column, over the first rows of `source`."""
    with pq.ParquetFile(source, pre_buffer=False) as parquet_file:
        batch = next(parquet_file.iter_batches(HEAD_ROWS), None)
    if not batch:
        return {}
    head = pa.table(batch)
    return {
        name: sum(c.cells.nbytes for c in flatten_arrow_table(head.select([name]))) // len(head)
        for name in head.column_names
    }
