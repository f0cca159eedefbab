"""The path from the arguments of `recommend`, `rerank` and `similar` to a table of results."""
