"""Stateless parsers of one column, for role inference on a sample and for the final values."""
