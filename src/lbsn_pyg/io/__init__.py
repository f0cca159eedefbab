"""Readers that turn files and in-memory tables into validated data.

Every table passes through three stages, each a subpackage:

1. `cells` decompresses, decodes and splits the source into a `RawTable`.
2. `roles` assigns its columns to the roles of a `TableSchema`, such as `user` and `time`.
3. `values` parses the column of each role, and rejects bad rows.

`pipeline` runs the stages for the files that `discovery` finds, with the `formats` of public data
sets. `reader` and `queries` have the public functions.
"""

from lbsn_pyg.io.formats import FORMATS
from lbsn_pyg.io.queries import (
    QueryTable,
    RecentTable,
    read_pairs,
    read_poi_ids,
    read_queries,
    read_query_times,
    read_recent,
    read_request,
)
from lbsn_pyg.io.reader import Batch, read, read_more, read_parts, read_poi_columns, read_split
from lbsn_pyg.io.values.query_times import QueryTimes, is_now

__all__ = [
    "FORMATS",
    "Batch",
    "QueryTable",
    "QueryTimes",
    "RecentTable",
    "is_now",
    "read",
    "read_more",
    "read_pairs",
    "read_parts",
    "read_poi_columns",
    "read_poi_ids",
    "read_queries",
    "read_query_times",
    "read_recent",
    "read_request",
    "read_split",
]
