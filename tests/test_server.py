"""Tests of examples/server.py, whose application is called in this process."""

import asyncio
import copy
import json
import runpy
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import lbsn_pyg

SERVER = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "server.py"))
MAX_BODY_BYTES = SERVER["MAX_BODY_BYTES"]
JSON_HEADERS = {"content-type": "application/json"}

# In each template, `%s` is replaced by one JSON value.
BODY_TEMPLATES = [
    ("/recommend", "%s"),
    ("/recommend", '{"user": %s}'),
    ("/recommend", '{"user": 3, "at": %s}'),
    ("/recommend", '{"user": 3, "k": %s}'),
    ("/recommend", '{"user": 3, "max_per_category": %s}'),
    ("/recommend", '{"user": 3, "near": [%s, 2]}'),
    ("/recommend", '{"user": 3, "recent": [{"poi": %s}]}'),
    ("/recommend", '{"user": 3, "recent": [{"poi": 5, "time": %s}]}'),
    ("/recommend", '{"user": 3, "unknown_field": %s}'),
    ("/checkins", '[{"user": %s, "poi": 5, "time": "2024-07-01 12:00"}]'),
    ("/checkins", '[{"user": 3, "poi": %s, "time": "2024-07-01 12:00"}]'),
    ("/checkins", '[{"user": 3, "poi": 5, "time": %s}]'),
]
INVALID_VALUES = {
    "lone surrogate": r'"a\ud800"',
    "lone surrogate in a key": r'{"\ud800": 1}',
    "NaN": "NaN",
    "infinity": "-Infinity",
    "float overflow": "1e999",
    "integer of 5,000 digits": "9" * 5000,
    "long string": json.dumps("a" * 2000),
    **{f"array of depth {depth}": "[" * depth + "]" * depth for depth in (500, 5000, 200_000)},
    "object of depth 5000": '{"a":' * 5000 + "1" + "}" * 5000,
}


@pytest.fixture(scope="module")
def fitted_model(city):
    return lbsn_pyg.fit(city)


@pytest.fixture
def served_model(fitted_model):
    return copy.copy(fitted_model)


@pytest.fixture
def client(served_model):
    return TestClient(SERVER["create_app"](served_model))


def get_recommendations(client, **query):
    response = client.post("/recommend", json=query)
    assert response.status_code == 200, response.text
    return response.json()


def test_response_matches_model_output(client, served_model):
    options = {"at": "2025-01-03 19:00", "near": (47, 2), "k": 4, "max_per_category": 1}
    rows = get_recommendations(client, user=3, **options)
    assert [row["name"] for row in rows] == served_model.recommend(3, **options)["name"].tolist()


@pytest.mark.parametrize("time", [None, "2025-01-03T17:00Z"])
def test_recent_checkins_are_passed_to_model(client, time):
    (top_row,) = get_recommendations(client, user=3, k=1, new_only=True)
    recent = [{"poi": top_row["poi"], "time": time}]
    rows = get_recommendations(client, user=3, at="now", new_only=True, recent=recent)
    assert len(rows) == 10
    assert top_row["poi"] not in [row["poi"] for row in rows]


def test_update_is_applied_and_idempotent(client, city):
    assert get_recommendations(client, user=999, k=1)[0]["fallback"]
    visits = [{"user": 999, "poi": 9999, "time": f"2024-07-0{day} 12:00"} for day in range(1, 6)]
    for batch in (visits, visits, []):
        assert client.post("/checkins", json=batch).json() == {"stored": len(city.checkins) + 5}
    (top_row,) = get_recommendations(client, user=999, k=1)
    assert (top_row["poi"], top_row["fallback"], top_row["lat"]) == (9999, False, None)


@pytest.mark.parametrize(
    "fields", [{"at": "noonish"}, {"k": 0}, {"recent": "a.csv"}, {"nera": 1}, {"user": True}]
)
def test_invalid_field_returns_422(client, fields):
    assert client.post("/recommend", json={"user": 3, **fields}).status_code == 422


def test_validation_error_names_the_field(client):
    body = '{"user": 3, "near": [NaN, 2]}'
    (error,) = client.post("/recommend", content=body, headers=JSON_HEADERS).json()["detail"]
    assert (error["loc"], error["type"]) == (["body", "near", 0], "finite_number")


@pytest.mark.parametrize("value", INVALID_VALUES.values(), ids=INVALID_VALUES)
def test_invalid_value_is_rejected_in_every_field(client, served_model, city, value):
    for path, template in BODY_TEMPLATES:
        response = client.post(path, content=template % value, headers=JSON_HEADERS)
        assert response.status_code in (400, 422), template
        assert response.json()["detail"]
    assert len(served_model.lbsn.checkins) == len(city.checkins)


@pytest.mark.parametrize("content_type", ["application/json", "text/plain"])
@pytest.mark.parametrize("body", [b"", b'{"user": 3', b'{"user": "\xff"}', b'{"\\udc00": 3}'])
def test_malformed_body_is_rejected(client, body, content_type):
    response = client.post("/recommend", content=body, headers={"content-type": content_type})
    assert response.status_code in (400, 422)


@pytest.mark.filterwarnings("ignore::lbsn_pyg.InputWarning")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    request_template=st.sampled_from(BODY_TEMPLATES),
    value=st.integers() | st.floats() | st.text(st.characters()) | st.sampled_from([None, 10**30]),
)
def test_no_scalar_causes_a_server_error(fitted_model, request_template, value):
    client = TestClient(SERVER["create_app"](copy.copy(fitted_model)))
    path, template = request_template
    response = client.post(path, content=template % json.dumps(value), headers=JSON_HEADERS)
    assert response.status_code in (200, 422)
    assert len(get_recommendations(client, user=4)) == 10


@pytest.mark.parametrize("has_content_length", [True, False])
@pytest.mark.parametrize(("path", "body"), [("/recommend", b'{"user": 3}'), ("/checkins", b"[]")])
def test_body_size_is_limited(client, path, body, has_content_length):
    for size, expected_status in [(MAX_BODY_BYTES, 200), (MAX_BODY_BYTES + 1, 413)]:
        content = body.ljust(size) if has_content_length else iter([body.ljust(size)])
        response = client.post(path, content=content, headers=JSON_HEADERS)
        assert ("content-length" in response.request.headers) == has_content_length
        assert response.status_code == expected_status


def test_streamed_body_is_not_read_past_the_limit(client):
    chunk = {"type": "http.request", "body": b" " * (MAX_BODY_BYTES // 4), "more_body": True}
    unread_chunks, sent_messages = [chunk] * 20, []

    async def receive():
        return unread_chunks.pop()

    async def send(message):
        sent_messages.append(message)

    scope = {"type": "http", "method": "POST", "path": "/checkins", "query_string": b""}
    asyncio.run(client.app(scope | {"headers": []}, receive, send))
    assert sent_messages[0]["status"] == 413
    assert len(unread_chunks) == 15
