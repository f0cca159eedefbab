import numpy as np
import pandas as pd
import pytest

from lbsn_pyg.data.zones import add_minutes, compute_slots, compute_utc_offsets, find_zones


def test_slots_start_on_monday_before_and_after_1970():
    times = pd.date_range("1969-12-01", periods=3000, freq="37min")
    assert compute_slots(times).tolist() == [24 * time.weekday() + time.hour for time in times]


def test_each_instant_is_converted_in_its_own_zone():
    def compute_local_slots(utc, zones):
        return compute_slots(add_minutes(utc, compute_utc_offsets(utc, zones)))

    instants = np.array(["2024-07-01T00:00"] * 4 + ["NaT"], "datetime64[us]")
    zones = np.array(["America/New_York", "+05:30", None, "UTC", "UTC"], object)
    assert compute_local_slots(instants, zones).tolist() == [164, 5, -1, 0, -1]
    assert compute_local_slots(instants[:1], "Asia/Tokyo").tolist() == [9]
    assert compute_local_slots(instants[:0], zones[:0]).tolist() == []


def test_find_zones_returns_none_for_missing_coordinates():
    zones = find_zones([-6.2, np.nan, 40.75], [106.8, 5, -73.99])
    assert zones.tolist() == ["Asia/Jakarta", None, "America/New_York"]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "+05:30"])
def test_offsets_of_single_instants_match_those_of_an_array(zone):
    instants = np.arange("2024-01-01", "2025-01-01", np.timedelta64(7, "h"), "datetime64[us]")
    instants[3] = np.datetime64("NaT", "us")
    actual = [compute_utc_offsets(instants[row : row + 1], zone)[0] for row in range(len(instants))]
    np.testing.assert_array_equal(actual, compute_utc_offsets(instants, zone))
