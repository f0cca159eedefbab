"""The `recent` argument, and the timestamps of queries."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import InputWarning
from lbsn_pyg.io import read_recent

NEW_YORK, TOKYO = (40.75, -73.99), (35.68, 139.70)


def create_checkins(suffix=""):
    """Return four rows. The latest of user 1 is at 12:00 on Monday 1 July 2024, in New York."""
    rows = [(1, "a", "09:00"), (2, "b", "10:00"), (1, "b", "12:00"), (2, "c", "15:00")]
    table = pd.DataFrame(rows, columns=["user", "poi", "time"])
    table = table.assign(lat=NEW_YORK[0], lon=NEW_YORK[1], category="Bar", rating=[1, 5, 4, 3])
    return table.assign(time="2024-07-01T" + table["time"] + suffix)


@pytest.fixture(params=["", "-04:00"], ids=["local clock", "UTC clock"])
def model(request, fit_recording_model):
    return fit_recording_model(lbsn_pyg.read(create_checkins(request.param)), min_visitors=1)


def build_queries(model, users, at=None, **options):
    model.recommend(users, at, k=1, **options)
    return model.received[-1]


def get_recent_pois(queries, row=0):
    start, end = queries.recent_range[row].tolist()
    return [] if queries.recent is None else queries.recent.poi[start:end].tolist()


def create_row(poi, time, user=1, **more):
    return {"user": user, "poi": poi, "time": time and f"2024-07-01T{time}", **more}


@pytest.mark.parametrize("at", ["2024-07-01 14:30", "2024-07-01T18:30Z", "2024-07-02T03:30+09:00"])
def test_a_later_time_is_converted_to_the_time_axis(model, at):
    queries = build_queries(model, 1, at)
    latest = model.history.data.checkin_time[2]
    assert (queries.time.item() - latest, queries.slot.item()) == (2.5 * 3600, 14)
    assert queries.is_next.item()


@pytest.mark.parametrize("at", [11, "2024-07-01 11:00", "2024-06-24T15:00Z"])
def test_a_slot_or_an_earlier_time_is_only_an_hour(model, at):
    queries = build_queries(model, 1, at)
    assert (queries.slot.item(), queries.is_next.item()) == (11, False)
    assert queries.time.isnan().all()


@pytest.mark.parametrize(
    ("zone", "at"),
    [("America/New_York", "2024-11-03 01:30"), ("Europe/Berlin", "2024-10-27 02:30")],
)
def test_an_ambiguous_local_time_is_its_first_occurrence(fit_recording_model, zone, at):
    lbsn = lbsn_pyg.read(create_checkins("Z").drop(columns=["lat", "lon"]), tz=zone)
    expected = datetime.fromisoformat(at).replace(tzinfo=ZoneInfo(zone)).timestamp()
    assert build_queries(fit_recording_model(lbsn, min_visitors=1), 1, at).time.item() == expected


def test_a_local_time_in_winter_gets_the_winters_offset(fit_recording_model):
    model = fit_recording_model(lbsn_pyg.read(create_checkins("-04:00")), min_visitors=1)
    expected = datetime(2024, 12, 2, 9, tzinfo=ZoneInfo("America/New_York")).timestamp()
    assert build_queries(model, 1, "2024-12-02 09:00").time.item() == expected


@pytest.mark.parametrize("zoned_rows", [False, True])
@pytest.mark.parametrize("zoned_query", [False, True])
def test_a_query_sees_its_users_strictly_earlier_rows(model, zoned_rows, zoned_query):
    hours = [f"{hour + 4}:00Z" if zoned_rows else f"{hour}:00" for hour in (15, 13, 14, 13)]
    recent = [
        *map(create_row, "cab", hours),
        create_row("c", hours[3], user=2),
        create_row("a", hours[3], user=9),
    ]
    for hour, expected in [(13, []), (14, [0]), (15, [0, 1]), (16, [0, 1, 2])]:
        at = f"2024-07-01T{hour + 4}:00Z" if zoned_query else f"2024-07-01 {hour}:00"
        assert get_recent_pois(build_queries(model, 1, at, recent=recent)) == expected
    for at in (None, 3):
        queries = build_queries(model, 1, at, recent=pd.DataFrame(recent))
        assert (get_recent_pois(queries), queries.is_next.item()) == ([0, 1, 2], True)
    elapsed = queries.recent.time - model.history.data.checkin_time[2]
    assert (elapsed.tolist(), queries.recent.slot.tolist()) == ([3600, 7200, 10800], [13, 14, 15])


def test_rows_that_are_stored_or_repeat_count_once(model):
    recent = [
        create_row("b", "12:00"),
        create_row("c", "13:00"),
        create_row("c", "13:00"),
        create_row("a", "09:00"),
    ]
    assert get_recent_pois(build_queries(model, 1, recent=recent)) == [2]
    queries = build_queries(model, 1, recent=recent[:1])
    assert (get_recent_pois(queries), queries.is_next.item()) == ([], True)


def test_one_users_rows_need_no_user(model):
    assert get_recent_pois(build_queries(model, "guest", recent=[{"poi": "b"}])) == [1]
    with pytest.raises(lbsn_pyg.InputError, match="'user'"):
        model.recommend([1, 2], recent=[{"poi": "b"}])


def test_rows_without_times_keep_their_order(model):
    queries = build_queries(
        model, 1, "2024-07-02 10:00", recent=[{"user": 1, "poi": p} for p in "cac"]
    )
    assert get_recent_pois(queries) == [2, 0, 2]
    assert queries.recent.time.isnan().all()


def test_an_instant_uses_the_zone_of_the_last_recent_row(model):
    recent = [create_row("shrine", "23:00Z", "guest", lat=TOKYO[0], lon=TOKYO[1])]
    queries = build_queries(model, "guest", "2024-07-02T01:00Z", recent=recent)
    assert queries.slot.item() == 24 + 10
    assert (queries.time - queries.recent.time).item() == 7200


def test_a_new_poi_is_described_by_its_own_user(model):
    attributes = {"lat": 40.7, "lon": -74.0, "category": "Bar", "rating": 1}
    recent = [
        create_row("new-poi", "16:00", 1, **attributes),
        create_row("new-poi", "16:00", "guest", rating=5),
    ]
    table = model.recommend([1, "guest", 2], k=1, recent=recent)
    assert table["poi"].tolist() == ["new-poi", "new-poi", "c"]
    np.testing.assert_allclose(table["lat"], [40.7, np.nan, NEW_YORK[0]])
    assert not table["fallback"].any()
    encoded = model.received[-1].recent
    assert (encoded.new_category.tolist(), encoded.disliked.tolist()) == ([0, -1], [True, False])
    for filters in ({"deny": "new-poi"}, {"near": NEW_YORK, "radius_km": 1}, {"new_only": True}):
        assert "new-poi" not in model.recommend(1, recent=recent, **filters)["poi"].tolist()
    assert model.recommend(1, 9, 1, recent=recent, category="bar")["poi"].item() == "new-poi"


def test_the_poi_table_describes_and_closes_pois_that_only_recent_rows_name(fit_recording_model):
    pois = pd.DataFrame({"poi": ["x", "y"], "name": ["X", "Y"], "closed": [False, True]})
    model = fit_recording_model(
        lbsn_pyg.read(create_checkins().assign(poi_name="Known"), pois=pois), min_visitors=1
    )
    table = model.recommend(1, k=2, recent=[create_row("x", "13:00"), create_row("y", "14:00")])
    assert table["poi"].tolist() == ["x", "c"]
    assert table["name"].tolist()[0] == "X"
    assert model.rerank(pd.DataFrame({"user": 2, "poi": ["x", "y"]}))["poi"].tolist() == ["x"]


@pytest.fixture(scope="module")
def fitted(create_model, city):
    earlier, later = city.split(0.1)
    return create_model().fit(earlier), later.checkins[["user", "poi", "time"]]


def test_no_row_at_or_after_a_querys_time_changes_its_answer(fitted):
    model, later = fitted
    for row in later.iloc[::50].itertuples():
        with_all_rows, with_earlier_rows = (
            model.recommend(row.user, row.time, recent=rows, new_only=row.Index % 100 == 0)
            for rows in (later, later[later["time"] < row.time])
        )
        pd.testing.assert_frame_equal(with_all_rows, with_earlier_rows, check_dtype=False)


def test_new_only_excludes_recent_visits(fitted):
    model, later = fitted
    before = len(model.lbsn.checkins)
    best = model.recommend(3, k=3, new_only=True)["poi"]
    recent = pd.DataFrame({"user": 3, "poi": best, "time": later["time"].max()})
    assert not model.recommend(3, new_only=True, recent=recent)["poi"].isin(best).any()
    assert len(model.lbsn.checkins) == before


def test_an_unknown_user_is_served_from_recent_rows_only_by_a_model_that_reads_them(fitted):
    model, later = fitted
    table = model.recommend("guest", recent=later.head(3).assign(user="guest"))
    assert (len(table), set(table["fallback"])) == (10, {not model.uses_recent})


def test_ratings_on_a_stated_scale_are_judged_on_that_scale(model):
    rows = [create_row("a", "13:00", rating=3), create_row("c", "14:00", rating=8)]
    recent = read_recent(rows, model.lbsn, rating_scale=(1, 10))
    assert build_queries(model, 1, recent=recent).recent.disliked.tolist() == [True, False]


def test_now_is_the_present_hour_in_the_users_zone(model):
    def get_current_slot():
        now = datetime.now(ZoneInfo("America/New_York"))
        return 24 * now.weekday() + now.hour

    before, found, after = (
        get_current_slot(),
        build_queries(model, 1, "now").slot.item(),
        get_current_slot(),
    )
    assert found in (before, after)


def test_an_unusable_time_gives_a_warning(fit_recording_model):
    timeless = fit_recording_model(
        lbsn_pyg.read(create_checkins().drop(columns="time")), min_visitors=1
    )
    with pytest.warns(InputWarning, match="`at` was not used"):
        assert build_queries(timeless, 1, "2024-07-01 14:00").slot.item() == -1
    zoneless = fit_recording_model(
        lbsn_pyg.read(create_checkins().drop(columns=["lat", "lon"])), min_visitors=1
    )
    with pytest.warns(InputWarning, match="this machine's local time"):
        assert build_queries(zoneless, 1, "now").is_next.item()


def test_an_lbsn_serves_as_recent_rows(model):
    later = lbsn_pyg.read(
        [create_row("c", "13:00"), create_row("a", "14:00"), create_row("b", "14:30", user=2)]
    )
    assert get_recent_pois(build_queries(model, 1, recent=later)) == [2, 0]


def test_now_is_accepted_in_tables_and_lists(model):
    single_time = build_queries(model, 1, "now").time.item()
    in_table = build_queries(model, [{"user": 1, "time": " Now"}, {"user": 2, "time": 19}])
    in_list = build_queries(model, [1, 2], ["now", 19])
    for queries in (in_table, in_list):
        assert single_time <= queries.time[0] < single_time + 24 * 3600
        assert queries.slot[1] == 19
    assert build_queries(model, 1, "now").time.item() > single_time


def test_a_file_name_as_user_raises_input_error(model):
    with pytest.raises(lbsn_pyg.InputError, match=r"Path\('queries.csv'\)"):
        model.recommend("queries.csv")


def test_only_swapped_coordinates_give_a_warning(model, recwarn):
    assert model.recommend(1, near=(10, 10)).empty
    assert not [warning for warning in recwarn if warning.category is InputWarning]
    with pytest.warns(InputWarning, match="Latitude comes first"):
        assert model.recommend(1, near=NEW_YORK[::-1]).empty


def test_pois_to_deny_may_be_a_list_of_dicts(model):
    assert set(model.recommend(1, deny=[{"poi": "a"}])["poi"]) == {"b", "c"}
