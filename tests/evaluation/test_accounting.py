"""Every held-out check-in is either scored or counted with a reason."""

import pandas as pd
import pytest

from lbsn_pyg import evaluate
from lbsn_pyg.evaluation import hold_out

OVERLAP = "no later than a training check-in of the same user"


def make_trajectories(start_day, trajectories):
    """Return check-ins of user a from one string of POIs for each day, such as `XY`."""
    return pd.DataFrame(
        {"user": "a", "poi": poi, "time": f"2024-01-{day:02} {8 + hour}:00", "day": day}
        for day, pois in enumerate(trajectories, start_day)
        for hour, poi in enumerate(pois)
    )


@pytest.fixture(scope="module")
def dated_checkins(city):
    """Check-ins with dates but no hours, so that many check-ins of one user are tied."""
    rows = city.checkins[["user", "poi", "rating"]].astype({"user": int, "poi": int})
    return rows.assign(date=city.checkins["time"].dt.strftime("%Y-%m-%d"))


@pytest.mark.parametrize("validation", [False, True])
@pytest.mark.parametrize(
    ("task", "split"),
    [
        *[(task, "time") for task in ("visit", "next", "discover")],
        *[(task, "last") for task in ("visit", "next", "discover")],
        ("visit", "random"),
        ("discover", "pairs"),
    ],
)
def test_scored_and_skipped_counts_add_up(dated_checkins, task, split, validation):
    options = {"split": split, "validation": validation}
    report = evaluate(dated_checkins, "popular", task, baselines=(), k=1, **options)
    holdout = hold_out(dated_checkins, task, **options)
    train, test = holdout.train.checkins, holdout.test.checkins
    if task == "discover":
        visited = set(zip(train["user"], train["poi"], strict=True))
        liked = test[~(test["rating"] < 3)]
        expected = sum(pair not in visited for pair in zip(liked.user, liked.poi, strict=True))
    else:
        expected = (report.per_query["queries"] == "all").sum()
    data, skipped = report.about["data"], report.about["protocol"]["skipped"]
    assert data["scored_checkins"] == expected
    assert expected + sum(skipped.values()) == data["test_checkins"] == len(test)
    assert skipped["disliked"] == (test["rating"] < 3).sum()


def test_last_checkins_tied_with_a_training_checkin_are_counted():
    rows = [
        {"user": user, "poi": f"p{(user + step) % 5}", "date": f"2024-03-0{day}"}
        for user in range(10)
        for step, day in enumerate([1, 2, 3, 3 if user else 4])
    ]
    report = evaluate(pd.DataFrame(rows), "habit", "next", split="last")
    assert report.about["protocol"]["skipped"] == {OVERLAP: 9}
    expected = f"Scored 1 of 10 test check-ins. Not scored: 9 are {OVERLAP}."
    assert expected in " ".join(str(report).split())


def test_published_protocol_scores_every_trail_of_massive_steps(tmp_path):
    days_by_part = {"train": [1, 3, 5], "validation": [2], "test": [4, 6]}
    for part, days in days_by_part.items():
        rows = [
            {
                "trail_id": f"2018_{user}{day}",
                "user_id": user,
                "venue_id": venue,
                "latitude": 35.66 + venue / 100,
                "longitude": 139.7,
                "name": f"Venue {venue}",
                "venue_category": "Office",
                "venue_city": "Shibuya",
                "venue_country": "JP",
                "timestamp": f"2018-05-0{day} 0{3 * step}:10:00",
            }
            for user in (1, 2)
            for day in days
            for step, venue in enumerate((2, 1) if day == 3 else (1, 2))
        ]
        pd.DataFrame(rows).to_csv(tmp_path / f"tokyo_checkins_{part}.csv", index=False)
    report = evaluate(tmp_path, "hybrid", published=True)
    assert not report.errors
    assert report.about["protocol"]["queries"]["all"] == 4
    assert report.about["protocol"]["skipped"] == {"first in a trajectory or outside any": 4}
    assert "later check-ins of the queries' own users" in " ".join(str(report).split())


def test_later_training_checkins_are_hidden_from_the_query_history():
    # Before the query, a goes from X to Y. After it, a goes from X to Z far more often.
    train = pd.concat([make_trajectories(1, ["XY"]), make_trajectories(3, ["XZ"] * 9)])
    test = make_trajectories(2, ["XY"])
    report = evaluate(train, "habit", test=test, published=True, columns={"trajectory": "day"})
    assert report.table["Hit@1"].to_dict() == {"popular": 0, "habit": 1}
