"""Stage 1 of reading: a file or an in-memory table becomes a `RawTable` of unparsed cells."""
