import pandas as pd
import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.io import read_poi_ids


def read_roles(source, **options):
    return read(source, **options).report.tables[0].columns


@pytest.mark.parametrize(
    "header",
    [
        "userId,venueId,timestamp,latitude,longitude,venueCategory,stars",
        "USER_ID,POI_id,utc_time,Lat,lng,POI_catname,Rating",
        "uid,business_id,date,lat,long,categories,stars",
        "Customer ID,Place,Check-in time,lat,lon,Category name,rating",
    ],
)
def test_common_header_names_are_recognized(write_file, header):
    actual = read_roles(write_file(f"{header}\n1,2,2024-01-15 08:30,48.5,2.5,Bar,4\n"))
    expected = ["user", "poi", "time", "lat", "lon", "category", "rating"]
    assert actual == dict(zip(expected, header.split(","), strict=True))


def test_id_column_takes_priority_over_name_and_index(write_file):
    path = write_file(
        "user_idx,user_id,user_name,poi_idx,venue_id,venue_name,venue_category_id,"
        "venue_category_name\n0,u7,Ann,0,v9,Joe's,4bf5,Bar\n"
    )
    assert read(path).checkins.to_dict("records") == [
        {"user": "u7", "poi": "v9", "category": "Bar", "name": "Joe's"}
    ]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("user,user_id,poi,x", "'user' and 'user_id' could be the user"),
        ("user,venue_id,business_id,x", "'venue_id' and 'business_id' could be the poi"),
        ("user,poi,poi,x", "'poi' and 'poi' could be the poi"),
        ("user,poi,rating,stars", "'rating' and 'stars' could be the rating"),
    ],
)
def test_ambiguous_column_error_names_both_columns(write_file, header, message):
    with pytest.raises(InputError, match=message):
        read(write_file(f"{header}\n1,2,3,4\n"))


@pytest.mark.parametrize("other", ["timestamp", "date"])
def test_ambiguous_time_error_names_both_columns(write_file, other):
    with pytest.raises(InputError, match=f"'time' and '{other}'"):
        read(write_file(f"user,poi,time,{other}\n1,2,2024-01-15 08:30,2024-01-16 09:30\n"))


def test_empty_and_identical_columns_are_not_ambiguous(write_file):
    path = write_file("user,user_id,poi,venue_id,time,rating\n1,,2,2,,NA\n")
    assert read(path).checkins.to_dict("records") == [{"user": 1, "poi": 2}]


def test_columns_option_assigns_unknown_and_ambiguous_columns(write_file):
    path = write_file("Title\nwer;wo;user;stars;rating\n1;2;3;4;5\n")
    columns = {"user": "wer", "poi": "WO", "rating": "stars"}
    assert read_roles(path, columns=columns) == {"user": "wer", "poi": "wo", "rating": "stars"}
    assert "rating" not in read(path, columns={**columns, "rating": None}).checkins


def test_columns_option_applies_to_every_table():
    lbsn = read(
        pd.DataFrame({"m": [1], "s": [2]}),
        pd.DataFrame({"m": [1], "since": [2020], "pal": [3]}),
        pd.DataFrame({"id": [2], "kind": ["Bar"]}),
        columns={"user": "m", "poi": "s", "friend": "pal", "category": "kind"},
    )
    assert lbsn.friends.to_numpy().tolist() == [[1, 3]]
    assert lbsn.pois.to_numpy().tolist() == [[2, "Bar"]]


def test_invalid_columns_option_raises(write_file):
    path = write_file("user,poi\n1,2\n")
    with pytest.raises(InputError, match="'member' is not a role"):
        read(path, columns={"member": "user"})
    with pytest.raises(InputError, match="No table has the column 'strs'"):
        read(path, columns={"rating": "strs"})


def test_timestamps_under_unknown_header_raise(write_file):
    path = write_file("user,poi,zeit\n1,2,2024-01-15 08:30\n")
    with pytest.raises(InputError, match="'zeit' holds times"):
        read(path)
    assert read(path, columns={"time": "zeit"}).checkins["slot"].tolist() == [8]
    assert not read(path, columns={"time": None}).is_ordered


@pytest.mark.parametrize(
    "friends",
    [
        "user,friend\nann,bo\ncy,ann\n",
        "friend_id,since,user_id\nbo,2020,ann\nann,2021,cy\n",
        "left;right\nann;bo\ncy;ann\n",
        "ann\tbo\ncy\tann\n",
        "ann bo\ncy  ann\n",
        "# Directed graph, 3 nodes\n# From\tTo\nann\tbo\ncy\tann\n",
        "Friends, exported\n\nx,y,\nann,bo,\ncy,ann,\n",
        "# Edges from user to friend\nann bo\ncy ann\n",
        "user friend\nann bo\ncy ann\n",
        ",x,y\n0,ann,bo\n1,cy,ann\n",
        "user,friends\nann,bo;cy\n",
        'user,friends\nann,"bo, cy"\nbo,None\ncy,\n',
        '{"x": "ann", "y": "bo"}\n{"x": "cy", "y": "ann"}\n',
        '{"user": "ann", "friends": ["bo", "cy"]}\n{"user": "bo", "friends": []}\n',
    ],
)
def test_friends_table_variants_give_same_edges(write_file, friends):
    lbsn = read(write_file("user,poi\nann,1\n"), write_file(friends, "friends"))
    assert lbsn.friends.to_numpy().tolist() == [["bo", "ann"], ["cy", "ann"]]


def test_numeric_first_row_of_edge_list_is_data(write_file):
    checkins = write_file("user,poi\n1,1\n")
    assert len(read(checkins, write_file("8,9\n1,2\n", "friends")).friends) == 2
    with pytest.raises(InputError, match="line 1, column 'user': '' is empty"):
        read(checkins, write_file(",9\n1,2\n", "friends"))


@pytest.mark.parametrize("friends", ["", "user,friend\n", "a,b\n"])
def test_empty_friends_table_gives_no_edges(write_file, friends):
    lbsn = read(write_file("user,poi\n1,1\n"), write_file(friends, "friends"))
    assert (lbsn.user_ids.values.tolist(), len(lbsn.friends)) == ([1], 0)


def test_ids_with_thousands_separators_raise(write_file):
    with pytest.raises(InputError, match=r"line 2.*'1,500' is an id that was rounded or formatted"):
        read(write_file("user,poi\n1500,1\n"), write_file("12\t7\n1,500\t7\n", "friends"))


def test_value_equal_to_role_name_is_not_taken_for_header(write_file):
    checkins = write_file("user,poi\n1,a\n1,b\n")
    pois = write_file("a\t1.5\t2.5\tRestaurant\tUS\nb\t1.5\t2.5\tShop\tUS\n", "pois")
    assert read(checkins, pois=pois).pois["category"].tolist() == ["Restaurant", "Shop"]
    with pytest.raises(InputError, match="has no column 'poi'"):
        read(checkins, pois=write_file("code,kind\na,Shop\nb,Gym\n", "pois"))
    assert read_poi_ids(write_file("Gym\nShop\nOld Store\n")).tolist() == [
        "Gym",
        "Shop",
        "Old Store",
    ]


def test_friends_table_with_three_unknown_columns_raises(write_file):
    with pytest.raises(InputError, match="has no column 'user'"):
        read(write_file("user,poi\n1,1\n"), write_file("x,y,z\n1,2,3\n", "friends"))


def test_ids_without_leading_zeros_raise(write_file):
    checkins = write_file("user,poi\n007,01\n008,02\n")
    with pytest.raises(InputError, match=r"'7' where the check-ins have '007'"):
        read(checkins, friends=write_file("7,8\n", "friends"))
    with pytest.raises(InputError, match=r"'1' where the check-ins have '01'"):
        read(checkins, pois=write_file("poi,name\n1,a\n2,b\n", "pois"))
