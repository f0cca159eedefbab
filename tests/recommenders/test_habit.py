import numpy as np
import pandas as pd

import lbsn_pyg


def test_scores_match_the_documented_formula(city):
    rows = city.checkins.astype({"user": int, "poi": int})
    user = rows["user"].mode()[0]
    own = rows[rows["user"] == user]
    current_poi, at = own["poi"].mode()[0], pd.Timestamp("2024-07-03 18:15")
    recent = pd.DataFrame({"user": [user], "poi": current_poi, "time": at - pd.Timedelta("1h")})
    own = pd.concat([own.assign(age=(4999 - own.index) / 5000), recent.assign(age=0, rating=5)])

    hour_offset = ((own["time"] - at) / pd.Timedelta("1h") + 12) % 24 - 12
    is_weekend = (own["time"] - pd.Timedelta("4h")).dt.day_of_week >= 5
    weight = (0.05 + 0.5 ** (own["age"] / 0.1)) * (own["rating"] > 2)
    weight *= 0.04 + np.exp(-(hour_offset**2) / 4) * np.where(is_weekend, 0.5, 1)
    weight *= np.where(own["poi"].shift() == current_poi, 3, 1)
    weight *= np.where(own["poi"] == current_poi, 0.3, 1)
    is_disliked = (own["rating"] <= 2).groupby(own["poi"])
    is_liked_poi = is_disliked.last() * is_disliked.mean() < 0.5
    expected = weight.groupby(own["poi"]).sum()[is_liked_poi].nlargest(10)

    table = lbsn_pyg.fit(city, "habit", half_life=0.1).recommend(user, at, recent=recent)
    assert table["poi"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(table["score"], expected, rtol=2e-3)


def test_disliked_poi_ranks_last():
    rows = pd.DataFrame({"user": [1, 1, 1, 2], "poi": ["a", "a", "b", "c"], "rating": [1, 1, 5, 4]})
    model = lbsn_pyg.fit(lbsn_pyg.read(rows), "habit", min_visitors=1)
    assert model.recommend(1, k=3)["poi"].tolist() == ["b", "c", "a"]


def test_disliked_checkins_do_not_count_toward_popularity():
    rows = pd.DataFrame({"user": [1, 2, 3, 4], "poi": list("aabc"), "rating": [1, 2, 5, 4]})
    for name in ("popular", "habit"):
        model = lbsn_pyg.fit(lbsn_pyg.read(rows), name, min_visitors=1)
        assert model.recommend(4, k=2, new_only=True)["poi"].tolist() == ["b", "a"]
