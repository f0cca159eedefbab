import pytest

import lbsn_pyg


@pytest.fixture(scope="session")
def model(city):
    """A hybrid model of `city`. Tests must not change it."""
    return lbsn_pyg.fit(city)
