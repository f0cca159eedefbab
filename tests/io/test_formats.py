"""The public formats, on synthetic rows and, where available, on the real files."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from lbsn_pyg import InputError, read
from lbsn_pyg.io import read_more, read_parts, read_split

SNAP = (
    "0\t2010-10-19T23:55:27Z\t30.25\t-97.75\tab12\n"
    "0\t2010-10-18T22:17:43Z\t30.5\t-97.5\t0034\n"
    "1\t\t\t\t\n"
    "1\n"
    "1\t2010-10-17T10:00:00Z\t0.0\t0.0\t00000000000000000000000000000000\n"
    "1\t2010-10-17T12:00:00Z\t405.1\t-97.5\t0034\n"
)


def test_snap_drops_known_defects(write_file, tmp_path):
    write_file(gzip.compress(SNAP.encode()), "loc-brightkite_totalCheckins.txt.gz")
    write_file(gzip.compress(b"0\t1\n1\t0\n"), "loc-brightkite_edges.txt.gz")
    lbsn = read(tmp_path)
    assert lbsn.checkins[["user", "poi", "slot"]].to_numpy().tolist() == [
        [1, "0034", 6 * 24 + 7],
        [0, "0034", 17],
        [0, "ab12", 24 + 18],
    ]
    assert lbsn.friends.to_numpy().tolist() == [[0, 1]]
    assert (lbsn.report.format, lbsn.report.treatments) == (
        "snap",
        {"check-ins without a POI, dropped": 3},
    )
    assert read_split(tmp_path) is None


def test_invalid_first_row_of_headerless_layout_is_bad_row(write_file):
    with pytest.raises(InputError, match="line 1, column 'utc_time': 'oops'"):
        read(write_file(SNAP.replace("2010-10-19T23:55:27Z", "oops")))


def test_header_takes_priority_over_snap_layout(write_file):
    rows = "0,2010-10-19T23:55:27Z,2.5,48.5,7\n"
    lbsn = read(write_file("poi,time,lon,lat,user\n" + rows))
    assert (lbsn.report.format, lbsn.pois.to_numpy().tolist()) == ("table", [[0, 48.5, 2.5]])
    with pytest.raises(InputError, match="has no column 'user'"):
        read(write_file("ort,zeit,x,y,wer\n" + rows), skip_bad_rows=True)


def test_tsmc2014_reads_tsv_and_csv(write_file):
    row = ["470", "49bb", "4bf5", "Café", "40.7", "-74.1", "-240", "Tue Apr 03 02:00:09 +0000 2012"]
    header = (
        "userId,venueId,venueCategoryId,venueCategory,latitude,longitude,timezoneOffset,"
        "utcTimestamp\n"
    )
    for content in ("\t".join(row).encode("latin-1"), header + ",".join(row)):
        lbsn = read(write_file(content))
        assert lbsn.report.format == "tsmc2014"
        assert lbsn.checkins[["user", "slot"]].to_numpy().tolist() == [[470, 22]]
        assert lbsn.pois.to_numpy().tolist() == [["49bb", 40.7, -74.1, "Café"]]


def test_foursquare_global_reads_pois_and_old_friendships(write_file, tmp_path):
    write_file(
        "5\t4f5e\tTue Apr 03 18:40:06 +0000 2012\t330\n", "dataset_WWW_Checkins_anonymized.txt"
    )
    write_file('4f5e\t28.6\t77.2\t"Dhaba\tIN\n3fd6\t40.7\t-74.0\tGym\tUS\n', "raw_POIs.txt")
    write_file("5\t6\n", "dataset_WWW_friendship_old.txt")
    write_file("5\t7\n", "dataset_WWW_friendship_new.txt")
    lbsn = read(tmp_path)
    assert lbsn.checkins["slot"].tolist() == [48]
    assert lbsn.pois.to_numpy().tolist() == [["4f5e", 28.6, 77.2, '"Dhaba']]
    assert lbsn.friends.to_numpy().tolist() == [[5, 6]]


def test_getnext_ignores_local_time_column(write_file):
    lbsn = read(
        write_file(
            "user_id,POI_id,POI_catid,POI_catid_code,POI_catname,timezone,UTC_time,local_time\n"
            "1,4fa5,4bf5,58,Bar,-300,2012-11-09 21:54:47+00:00,2012-11-09 16:54:47+00:00\n"
        )
    )
    assert lbsn.checkins[["category", "slot"]].to_numpy().tolist() == [["Bar", 4 * 24 + 16]]


def test_lbsn2vec_keeps_repeats_and_omits_new_friendships(tmp_path):
    path = tmp_path / "city.mat"
    matrices = {
        "selected_checkins": np.array([[2, 168, 900, 7], [1, 1, 30, 8], [1, 1, 30, 8]]),
        "friendship_old": np.array([[1, 3]], np.uint16),
        "friendship_new": np.array([[1, 2]], np.uint16),
    }
    savemat(path, matrices)
    lbsn = read(path)
    rows = lbsn.checkins[["user", "poi", "slot"]].to_numpy().tolist()
    assert rows == [[2, 900, 167], [1, 30, 0], [1, 30, 0]]
    assert lbsn.friends.to_numpy().tolist() == [[1, 3]]
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError, match="damaged or is not one of LBSN2Vec's"):
        read(path)


def test_liu_reads_published_split(write_file, tmp_path):
    for name, content in {
        "train": "0\t0\t3\r\n1\t1\t1\r\n",
        "tune": "0\t1\t2\r\n",
        "test": "1\t2\t1\r\n",
        "poi_coos": "0\t1.5\t2.5\n1\t3.5\t4.5\n2\t5.5\t6.5\n",
        "poi_categories": "0\t9\n0\t4\n77\t1\n",
        "social_relations": "0\t1\n",
        "data_size": "2\t3\n",
    }.items():
        write_file(content, f"Gowalla_{name}.txt")
    train, test = read_split(tmp_path)
    assert train.checkins.to_numpy().tolist() == [[0, 0, 3], [0, 1, 2], [1, 1, 1]]
    assert test.checkins.to_numpy().tolist() == [[1, 2, 1]]
    assert train.pois.fillna("").to_numpy().tolist() == [[0, 1.5, 2.5, "9"], [1, 3.5, 4.5, ""]]
    assert list(read(tmp_path).checkins) == ["user", "poi", "count"]
    assert len(read(tmp_path).checkins) == 4
    assert len(read(tmp_path / "Gowalla_train.txt").checkins) == 2
    lbsn, part = read_parts(tmp_path)
    assert lbsn.checkins[part == "validation"].to_numpy().tolist() == [[0, 1, 2]]


def test_liu_yelp_star_sum_is_not_count(write_file):
    lbsn = read(write_file("0\t0\t9\n", "Yelp_train.txt"))
    assert (list(lbsn.checkins), lbsn.report.tables[0].unused) == (
        ["user", "poi"],
        ["sum of stars"],
    )


def test_capri_reads_split_pois_and_friends(write_file, tmp_path):
    files = {"train": "0\t0\t2\n1\t1\t1\n", "tune": "0\t1\t1\n", "test": "1\t0\t3\n"}
    files |= {"poiCoos": "0\t10.5\t20.5\n", "socialRelations": "0\t1\n", "checkins": "0\t0\t9\n"}
    for name, content in files.items():
        write_file(content, f"{name}.txt")
    train, test = read_split(tmp_path)
    assert (train.checkins["count"].tolist(), test.checkins["count"].tolist()) == ([2, 1, 1], [3])
    assert (train.pois["lon"][0], len(train.friends)) == (20.5, 1)


@pytest.mark.parametrize(
    "files",
    [
        {
            "a.inter": "user_id:token\titem_id:token\ttimestamp:float\n1\t10\t1719799200.0\n",
            "a.item": "item_id:token\tlatitude:float\tlongitude:float\tcategory:token_seq\n"
            "10\t35.68\t139.76\tCafe\n",
        },
        {
            "a.dyna": "dyna_id,type,time,entity_id,location\n0,x,2024-07-01T02:00:00Z,1,10\n",
            "a.geo": 'geo_id,type,coordinates,venue_category_name\n10,P,"[139.76,35.68]",Cafe\n',
        },
    ],
)
def test_recbole_and_libcity_find_sibling_files(write_file, tmp_path, files):
    checkins, pois = (write_file(content, name) for name, content in files.items())
    for lbsn in (read(tmp_path), read(checkins), read(checkins, pois=pois)):
        assert lbsn.checkins[["user", "slot"]].to_numpy().tolist() == [[1, 11]]
        assert lbsn.pois.to_numpy().tolist() == [[10, 35.68, 139.76, "Cafe"]]


def test_foursquare_global_repairs_known_defects(write_file):
    row = "5\t4f5e\tTue Apr 03 18:40:06 +0000 2012\t330\n"
    corrupt = row.replace("Apr 03 18", "A?")
    lbsn = read(
        write_file(row + corrupt), pois=write_file("4f5e\t28.6\t77.2\tCaf\x1a\x1a\tIN\n", "pois")
    )
    assert lbsn.pois["category"].tolist() == ["Café"]
    assert lbsn.report.treatments == {"unreadable rows of check-ins, skipped": 1}
    with pytest.raises(InputError, match=r"line 2.*is not a time"):
        read(write_file(row + 3 * corrupt))


def test_real_getnext_has_parts_and_trajectories(real_data):
    lbsn, part = read_parts(real_data / "getnext-nyc")
    sizes = {"train": 83_300, "validation": 10_339, "test": 10_374}
    assert pd.Series(part).value_counts().to_dict() == sizes
    test = pd.read_csv(real_data / "getnext-nyc/NYC_test.csv.gz")
    assert sorted(lbsn.checkins["trajectory"][part == "test"]) == sorted(test["trajectory_id"])


def test_three_integer_columns_require_liu_format(write_file):
    path = write_file("0\t0\t3\n")
    with pytest.raises(InputError, match="has no column 'user'"):
        read(path)
    assert read(path, format="liu").checkins["count"].tolist() == [3]


def test_lightgcn_reads_adjacency_lists(write_file, tmp_path):
    path = write_file("0 5 6 \n1 7\n\n2\n", "train.txt")
    write_file("0 7\n1 \n", "test.txt")
    train, test = read_split(tmp_path)
    assert train.checkins.to_numpy().tolist() == [[0, 5], [0, 6], [1, 7]]
    assert test.checkins.to_numpy().tolist() == [[0, 7]]
    assert read(path).checkins.equals(train.checkins)
    with pytest.raises(InputError, match="line 2 is not a user id"):
        read(write_file("0 5\n1 x\n"), format="lightgcn")


def test_headerless_train_table_is_not_lightgcn(write_file, tmp_path):
    write_file("0\t5\t4\n1\t7\t2\n", "train.txt")
    with pytest.raises(InputError, match="no known layout"):
        read(tmp_path)


def test_yelp_reads_reviews_businesses_and_users(write_file, tmp_path):
    def write_records(name, *rows):
        write_file(
            "".join(json.dumps(row) + "\n" for row in rows), f"yelp_academic_dataset_{name}.json"
        )

    review = {"review_id": "r", "useful": 0, "funny": 0, "cool": 0, "text": 'a "b"\nc'}
    write_records(
        "review",
        {
            **review,
            "user_id": "-a",
            "business_id": "-x",
            "stars": 4.0,
            "date": "2018-07-07 22:09:11",
        },
        {**review, "user_id": "b", "business_id": "y", "stars": 1, "date": "2018-07-09 01:00:00"},
    )
    business = {"city": "Reno", "stars": 2.5, "latitude": 39.5, "longitude": -119.8, "hours": {}}
    write_records(
        "business",
        {**business, "business_id": "-x", "name": "Joe's", "categories": "Bars, Nightlife"},
        {**business, "business_id": "y", "name": "Y", "categories": None},
    )
    write_records(
        "user",
        {"user_id": "-a", "name": "Ann", "friends": "b, outsider"},
        {"user_id": "b", "name": "Bo", "friends": "None"},
    )
    lbsn = read(tmp_path)
    rows = lbsn.checkins[["user", "poi", "rating", "slot"]].to_numpy().tolist()
    assert rows == [["-a", "-x", 4, 5 * 24 + 15], ["b", "y", 1, 6 * 24 + 18]]  # From UTC.
    assert read(tmp_path, utc=False).checkins["slot"].tolist() == [5 * 24 + 22, 1]
    assert lbsn.pois.fillna("")[["category", "name"]].to_numpy().tolist() == [
        ["Bars", "Joe's"],
        ["", "Y"],
    ]
    assert lbsn.friends.to_numpy().tolist() == [["-a", "b"]]
    assert lbsn.report.treatments == {"friendships with users without check-ins, dropped": 1}


def test_directory_of_plain_tables_is_read(write_file, tmp_path):
    write_file("user,poi\n1,2\n", "Checkins.csv")
    write_file("1,3\n", "friends.txt")
    write_file("poi,name\n2,Bar\n", "pois.csv")
    assert repr(read(tmp_path)) == "LBSN(users=2, pois=1, checkins=1, friendships=1)"
    assert len(read(tmp_path, friends=pd.DataFrame({"user": [], "friend": []})).friends) == 0
    write_file("user,poi\n1,2\n", "visits.csv")
    with pytest.raises(InputError, match=r"several check-in files: Checkins.csv, visits.csv"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        (
            "lbsn2vec/dataset_connected_NYC.mat",
            (4024, 3628, 105_961, 8723 - 1),
        ),  # One is a self-loop.
        ("lbsn2vec/dataset_connected_Jakarta.mat", (6395, 8826, 378_559, 11_207)),
        ("gowalla-nyc", (7115, 21_509, 138_957 - 6, 15_021)),  # Six are duplicates.
        ("foursquare-ca", (2551, 13_474, 124_933, 6469)),
        ("gowalla-5628", (5628, 31_803, 378_968, 46_001)),
        ("lightgcn-gowalla", (29_858, 40_981, 810_128 + 217_242, 0)),
    ],
)
def test_real_datasets_have_published_sizes(real_data, path, counts):
    lbsn = read(real_data / path)
    assert (lbsn.num_users, lbsn.num_pois, len(lbsn.checkins), len(lbsn.friends)) == counts


def test_real_getnext_times_match_local_time_column(real_data):
    path = real_data / "formats/getnext-nyc.csv"
    expected = pd.to_datetime(pd.read_csv(path)["local_time"].str[:19])
    assert sorted(read(path).checkins["time"]) == sorted(expected)


def test_real_foursquare_times_match_offsets(real_data):
    path = real_data / "formats/foursquare-global-checkins.txt.gz"
    rows = pd.read_csv(path, sep="\t", header=None).drop_duplicates()
    utc = pd.to_datetime(rows[2], format="%a %b %d %H:%M:%S +0000 %Y")
    lbsn = read(path, pois=real_data / "formats/foursquare-global-pois.txt.gz")
    assert sorted(lbsn.checkins["time"]) == sorted(utc + pd.to_timedelta(rows[3], unit="min"))
    assert lbsn.pois["category"].notna().any()


LIBCITY_DYNA = "dyna_id,type,time,entity_id,location\n0,trajectory,2012-04-04T08:30:00Z,0,0\n"
LIBCITY_GEO = 'geo_id,type,coordinates\n0,Point,"[139.70,35.66]"\n'
LIBCITY_FOURSQUARE_GEO = (
    "geo_id,type,coordinates,venue_category_id,venue_category_name\n"
    '0,Point,"[139.70,35.66]",c1,Office\n'
)


@pytest.mark.parametrize(
    ("stem", "geo", "utc", "hour"),
    [
        ("foursquare_tky", LIBCITY_FOURSQUARE_GEO, None, 8),
        ("renamed", LIBCITY_FOURSQUARE_GEO, None, 8),
        ("instagram", LIBCITY_GEO, None, 8),
        ("gowalla", LIBCITY_GEO, None, 17),
        ("gowalla", LIBCITY_GEO, False, 8),
        ("foursquare_tky", LIBCITY_FOURSQUARE_GEO, True, 17),
    ],
)
def test_libcity_times_follow_converter_or_utc_option(write_file, tmp_path, stem, geo, utc, hour):
    path = write_file(LIBCITY_DYNA, f"{stem}.dyna")
    write_file(geo, f"{stem}.geo")
    for source in (tmp_path, path):
        lbsn = read(source, utc=utc)
        assert lbsn.checkins["time"].dt.hour.tolist() == [hour]
    batch = read_more(lbsn, write_file(LIBCITY_DYNA, "update/new.dyna"))
    assert batch.checkins["time"].dt.hour.tolist() == [hour]


def test_libcity_reads_user_relations_as_friendships(write_file, tmp_path):
    path = write_file(LIBCITY_DYNA, "gowalla.dyna")
    write_file(LIBCITY_GEO, "gowalla.geo")
    relations = "rel_id,type,origin_id,destination_id\n0,usr,0,1\n1,usr,1,0\n2,geo,0,7\n"
    write_file(relations, "gowalla.rel")
    for source in (tmp_path, path):
        assert read(source).friends.to_numpy().tolist() == [[0, 1]]


@pytest.mark.parametrize("name", ["click_times", "num_repeat"])
def test_recbole_merged_repeats_are_counts(write_file, name):
    rows = f"user_id:token\tvenue_id:token\t{name}:float\n1\t10\t7\n1\t11\t1\n2\t10\t3\n"
    assert read(write_file(rows, "a.inter")).checkins["count"].tolist() == [7, 1, 3]


def test_massive_steps_reads_parts_trajectories_and_utc(write_file, tmp_path):
    header = "trail_id,user_id,venue_id,latitude,longitude,name,venue_city_latitude,timestamp\n"
    for day, part in enumerate(["train", "validation", "test"], start=1):
        rows = (
            f"2018_{day},1,1,35.67,139.70,Office,35.66,2018-05-0{day} 00:10:00\n"
            f"2018_{day},1,2,,,,35.66,2018-05-0{day} 03:20:00\n"
        )
        write_file(header + rows, f"tokyo_checkins_{part}.csv")
    lbsn, part = read_parts(tmp_path)
    assert (lbsn.report.format, lbsn.pois["name"][0]) == ("massive-steps", "Office")
    assert part.tolist() == ["train"] * 2 + ["validation"] * 2 + ["test"] * 2
    assert lbsn.checkins["trajectory"].tolist() == [f"2018_{day}" for day in (1, 1, 2, 2, 3, 3)]
    assert lbsn.checkins["time"].dt.strftime("%H:%M").tolist() == ["09:10", "12:20"] * 3


def test_own_files_with_massive_steps_names_keep_local_times(write_file, tmp_path):
    for day, part in enumerate(["train", "validation", "test"], start=1):
        write_file(f"user,poi,time\n1,1,2018-05-0{day} 09:10\n", f"my_checkins_{part}.csv")
    lbsn, part = read_parts(tmp_path)
    assert part.tolist() == ["train", "validation", "test"]
    assert lbsn.checkins["time"].dt.hour.tolist() == [9, 9, 9]
