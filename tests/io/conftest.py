import ast
import re

import pytest

from lbsn_pyg import InputError, read


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes without translation, and returns the path."""

    def write_file(content, name="checkins.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def follow_advice():
    """Return a function that expects `read` to raise, and retries with each suggested `columns`."""

    def follow_advice(source, match, **options):
        with pytest.raises(InputError, match=match) as error:
            read(source, **options)
        suggestions = map(ast.literal_eval, re.findall(r"columns=(\{.*?\})", str(error.value)))
        return [
            read(source, **options, columns=columns)
            for columns in suggestions
            if "NAME" not in columns.values()
        ]

    return follow_advice
