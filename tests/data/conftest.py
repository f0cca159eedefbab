import json

import pytest

from lbsn_pyg.data.serialization import deserialize_lbsn, serialize_lbsn


@pytest.fixture(scope="session")
def round_trip():
    """Return a function that serializes and deserializes an `LBSN`, as a model file does."""

    def serialize_and_deserialize(lbsn):
        tensors, info = serialize_lbsn(lbsn)
        return deserialize_lbsn(tensors, json.loads(json.dumps(info)))

    return serialize_and_deserialize
