"""Stage 2 of reading: the columns of a `RawTable` are assigned to the roles of a `TableSchema`."""
