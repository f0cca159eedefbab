"""Contract tests that any `Recommender` subclass can run. Importing this package needs pytest."""

import pytest

# This must precede the import, so that a failed assertion shows the values that it compared.
pytest.register_assert_rewrite("lbsn_pyg.testing.contract")

from lbsn_pyg.testing.contract import RecommenderContract  # noqa: E402

__all__ = ["RecommenderContract"]
