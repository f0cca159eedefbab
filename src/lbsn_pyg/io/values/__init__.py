"""Stage 3 of reading: the column of each role is parsed and validated, row by row."""
