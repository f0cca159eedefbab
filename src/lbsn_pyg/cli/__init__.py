"""The `lbsn-pyg` command line. Each command imports torch lazily, so `--help` starts quickly."""

from lbsn_pyg.cli.app import app, main

__all__ = ["app", "main"]
