"""Wrapped JSON, GeoJSON, and the nested columns of public POI tables."""

import json
import struct

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.errors import InputWarning

ROWS = [
    {"user": 1, "poi": "a", "time": "2024-07-01 08:00"},
    {"user": 2, "poi": "b", "time": "2024-07-01 09:00"},
]
POINTS = [(-74.0, 40.7), (-73.9, 40.8)]
DOCUMENTS = {
    "wrapped": {"total": 2, "data": ROWS},
    "wrapper with role names": {"count": 2, "timestamp": "2025-01-01 10:00", "items": ROWS},
    "wrapped twice": {"meta": {"errors": [{"code": 0}]}, "response": {"checkins": {"items": ROWS}}},
    "grouped by user": [
        {"user": row["user"], "visits": [{"poi": row["poi"], "time": row["time"]}]} for row in ROWS
    ],
    "envelope per row": [{"_index": "x", "_source": row} for row in ROWS],
    "dict of lists": pd.DataFrame(ROWS).to_dict("list"),
    "pandas default": json.loads(pd.DataFrame(ROWS).to_json()),
    "pandas split": json.loads(pd.DataFrame(ROWS).to_json(orient="split")),
    "pandas table": json.loads(pd.DataFrame(ROWS).to_json(orient="table")),
}


def assert_matches_rows(lbsn):
    assert lbsn.checkins[["user", "poi", "slot"]].to_numpy().tolist() == [[1, "a", 8], [2, "b", 9]]
    assert "count" not in lbsn.checkins


@pytest.mark.parametrize("name", DOCUMENTS)
@pytest.mark.parametrize("indent", [None, 2])
def test_rows_are_found_in_json_document(write_file, name, indent):
    assert_matches_rows(read(write_file(json.dumps(DOCUMENTS[name], indent=indent))))


def test_rows_are_found_in_paged_json_lines(write_file):
    pages = "".join(json.dumps({"page": i, "data": [row]}) + "\n" for i, row in enumerate(ROWS))
    assert_matches_rows(read(write_file(pages)))


def test_error_for_wrapped_rows_lists_their_keys(write_file):
    path = write_file(json.dumps({"total": 1, "data": [{"who": 1, "poi": "a"}]}))
    with pytest.raises(InputError, match="Its columns are 'who', 'poi'"):
        read(path)
    assert read(path, columns={"user": "who"}).num_users == 1


def test_several_lists_of_rows_raise(write_file):
    with pytest.raises(InputError, match="check-ins in 'may' and 'june'"):
        read(write_file(json.dumps({"may": ROWS, "june": ROWS})))


@pytest.mark.parametrize("altitude", [[], [12.5]])
def test_geojson_gives_properties_and_coordinates(write_file, altitude):
    features = [
        {
            "type": "Feature",
            "properties": row,
            "geometry": {"type": "Point", "coordinates": [*point, *altitude]},
        }
        for row, point in zip(ROWS, POINTS, strict=True)
    ]
    collection = {"type": "FeatureCollection", "name": "export", "features": features}
    lines = "\n".join(map(json.dumps, features))
    for source in (write_file(json.dumps(collection)), write_file(lines, "lines"), features):
        assert_matches_rows(lbsn := read(source))
        assert lbsn.pois.to_numpy().tolist() == [["a", 40.7, -74], ["b", 40.8, -73.9]]


def test_geojson_poi_table_keeps_rare_properties_past_the_sample(write_file):
    features = [
        {"id": f"node/{i}", "properties": {f"tag{i % 1000}": "x"}, "geometry": None}
        for i in range(3000)
    ]
    features[-1]["properties"]["name"] = "Last Cafe"
    pois = write_file(json.dumps({"features": features}))
    lbsn = read([{"user": 1, "poi": "node/2999"}], pois=pois)
    assert lbsn.pois["name"].tolist() == ["Last Cafe"]


@pytest.mark.parametrize(
    "encode",
    [
        lambda point: struct.pack("<BI2d", 1, 1, *point),
        lambda point: struct.pack(">BI3d", 0, 1001, *point, 5),
        lambda point: struct.pack("<BII2d", 1, 0x20000001, 4326, *point).hex().upper(),
    ],
    ids=["little-endian", "big-endian-z", "hex-ewkb"],
)
def test_overture_gives_coordinates_names_and_categories(tmp_path, encode):
    table = {
        "id": ["a", "b", "c"],
        "geometry": [*map(encode, POINTS), None],
        "names": [{"primary": name} for name in ("Cafe A", "Bar B", "C")],
        "categories": [{"primary": name, "alternate": ["x"]} for name in ("cafe", "bar", "c")],
        "brand": [{"names": {"primary": "Chain"}}] * 3,
        "operating_status": ["open", "permanently_closed", None],
    }
    pq.write_table(pa.table(table), tmp_path / "places.parquet")
    assert read(ROWS, pois=tmp_path / "places.parquet").pois.to_numpy().tolist() == [
        ["a", 40.7, -74, "cafe", "Cafe A", False],
        ["b", 40.8, -73.9, "bar", "Bar B", True],
    ]


def test_wkb_line_is_bad_row():
    geometry = [struct.pack("<BI2d", 1, 1, *POINTS[0]), struct.pack("<BII4d", 1, 2, 2, 1, 2, 3, 4)]
    with pytest.raises(InputError, match=r"row 1, column 'geometry'.*is not a point"):
        read(ROWS, pois=pd.DataFrame({"id": ["a", "b"], "geometry": geometry}))


@pytest.mark.parametrize(
    "columns",
    [
        {"is_open": [1, 0]},
        {"open": [True, False]},
        {"business_status": ["OPERATIONAL", "CLOSED_PERMANENTLY"]},
        {"date_closed": [None, "2023-05-01"]},
    ],
)
def test_status_column_sets_closed(write_file, columns):
    pois = pd.DataFrame({"business_id": ["a", "b"], **columns})
    path = write_file(pois.to_json(orient="records", lines=True), "business.json")
    assert read(ROWS, pois=path).pois["closed"].tolist() == [False, True]


def test_poi_table_without_known_attributes_warns():
    with pytest.warns(InputWarning, match="changes nothing"):
        lbsn = read(ROWS, pois=[{"id": "a", "open": "09:00"}])
    assert list(lbsn.pois) == ["poi"]


def test_csv_with_indented_json_in_a_cell_is_read_as_csv(write_file):
    rows = pd.DataFrame(ROWS).assign(details=json.dumps([{"source": "app"}], indent=1))
    assert len(read(write_file(rows.to_csv(index=False))).checkins) == 2
