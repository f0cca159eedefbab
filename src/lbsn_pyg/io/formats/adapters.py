"""Loaders of public files that are not plain tables, and repairs of known defects."""

import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import TEXT, factorize_text
from lbsn_pyg.io.cells.delimited import load_delimited
from lbsn_pyg.io.cells.header import Header
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.table import Column, RawTable
from lbsn_pyg.io.limits import check_table_shape
from lbsn_pyg.io.table_schema import TableSchema

_ADJACENCY_LINES_TO_PROBE = 20


def load_lbsn2vec(file: InputFile, schema: TableSchema) -> RawTable | None:
    """Load the check-ins or the friendships of an LBSN2Vec MATLAB file.

    `friendship_new` is not read, because it was recorded after the check-ins and would leak.
    """
    if file.file_type != "matlab":
        return None
    from scipy.io import loadmat, whosmat  # Slow to import.

    variable, names = "selected_checkins", ["user", "slot", "venue_id", "category"]
    if "friend" in schema.required_roles:
        variable, names = "friendship_old", ["user", "friend"]
    try:
        shapes = {name: shape for name, shape, _ in whosmat(io.BytesIO(file.content))}
        row_count, column_count = shapes[variable]
        check_table_shape(str(file), row_count, column_count, file.stored_bytes)
        matrix = loadmat(io.BytesIO(file.content), variable_names=[variable])[variable]
        cells = matrix.astype(np.int64).reshape(-1, len(names))
    except InputError:
        raise
    except Exception as error:  # SciPy raises many exception types for a damaged file.
        raise InputError(
            f"{file} is damaged or is not one of LBSN2Vec's files: its matrix {variable!r} with "
            f"{len(names)} columns cannot be read. Download it again."
        ) from error
    cells -= np.equal(names, "slot")  # The file numbers the slots from 1.
    return RawTable(str(file), list(map(Column, names, cells.T)), np.arange(len(cells)) + 1, "row")


def sample_adjacency_lists(file: InputFile) -> list[list[str]]:
    """Return the first lines as lists if `file` has space-separated integers, one line per user."""
    lines = [line for line in file.head_lines if line.strip()] if file.file_type == "text" else []
    lists = [line.split() for line in lines[:_ADJACENCY_LINES_TO_PROBE]]
    are_integers = all(re.fullmatch(r"[\d ]+", line.strip()) for line in lines)
    return lists if are_integers and len({ids[0] for ids in lists}) == len(lists) else []


def load_lightgcn(file: InputFile, schema: TableSchema) -> RawTable | None:
    """Load LightGCN's check-ins, in which each line is a user followed by the user's POIs."""
    if schema.required_roles != ("user", "poi"):
        return None
    lines = pa.array(file.utf8.decode().splitlines(), TEXT)
    ids = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
    pois = pc.list_slice(ids, 1)
    line_indices = np.asarray(pc.list_parent_indices(pois))
    users = pc.list_element(ids, 0).take(line_indices)
    is_valid = np.asarray(pc.match_substring_regex(lines, r"^[\d\s]*$"))
    message = "is not a user id followed by POI ids, all integers. Correct the line."
    return RawTable(
        str(file),
        [Column("user", users), Column("poi", pois.flatten())],
        line_indices + 1,
        malformed_lines=dict.fromkeys((np.flatnonzero(~is_valid) + 1).tolist(), message),
    )


def load_liu_categories(file: InputFile, schema: TableSchema) -> RawTable | None:
    """Load the POI categories of Liu et al., keeping the first category of each POI."""
    if not re.search(r"poi_?categories", file.path.name, re.IGNORECASE):
        return None
    table = load_delimited(file, Header("\t", 0, ["poi", "category"]))
    _, first_rows = np.unique(factorize_text(table.columns[0].text)[0], return_index=True)
    return table.select_rows(first_rows)


def repair_liu(table: RawTable) -> RawTable:
    """Rename the third column of Liu's Yelp files, which is a sum of stars and not a count."""
    path = Path(table.origin.lower())
    is_yelp = path.name.startswith("yelp_") or path.parent.name == "yelp"
    if is_yelp and table.names[2:] == ["count"]:
        table.columns[2].name = "sum of stars"
    return table


def repair_snap(table: RawTable) -> RawTable:
    """Drop Brightkite's rows whose location is empty or the all-zero placeholder."""
    if table.names[1:] != ["utc_time", "lat", "lon", "location"]:
        return table
    location = table.columns[4].cells
    is_dropped = pc.or_(pc.equal(location, ""), pc.equal(location, "0" * 32)).to_numpy()
    table.dropped_counts["check-ins without a POI, dropped"] = is_dropped.sum()
    return table.select_rows(np.flatnonzero(~is_dropped)) if is_dropped.any() else table


def repair_foursquare(table: RawTable) -> RawTable:
    """Restore the last letter of "Café", which Foursquare's global set has as two 0x1A bytes."""
    if "category" in table.names:
        index = table.names.index("category")
        text = pc.replace_substring(table.columns[index].text, "f\x1a\x1a", "fé")
        table.columns[index] = Column("category", text)
    return table


def repair_libcity(table: RawTable) -> RawTable:
    """Keep the relations between users in a `.rel` file, which may also relate POIs or roads."""
    if table.names[:2] != ["rel_id", "type"]:
        return table
    is_friendship = pc.equal(table.columns[1].text, "usr").to_numpy()
    table.dropped_counts["relations that are not between users, dropped"] = (~is_friendship).sum()
    return table.select_rows(np.flatnonzero(is_friendship))


def is_libcity_local_time(files: list[InputFile]) -> bool:
    """Return whether `files` come from a LibCity converter that appends `Z` to local times.

    The Foursquare converter adds each row's UTC offset first, and the Instagram converter copies
    times without a zone. The Gowalla and Brightkite converters copy SNAP's UTC times.
    """
    return any(
        re.search("foursquare|instagram", file.path.name, re.IGNORECASE)
        or (file.path.suffix == ".geo" and "venue_category_id" in file.first_line)
        for file in files
    )


def strip_utc_suffix(table: RawTable) -> RawTable:
    """Remove the `Z` from the `time` column, so that its values are read as local times."""
    if "time" in table.names:
        index = table.names.index("time")
        table.columns[index] = Column("time", pc.utf8_rtrim(table.columns[index].text, "Z"))
    return table
