"""The generated data of the contract tests: four communities that share no user and no POI."""

from functools import cache

import numpy as np
import pandas as pd

from lbsn_pyg.data import LBSN
from lbsn_pyg.io import read

_COMMUNITY_ACTIVITY = (0.4, 0.2, 0.2, 0.2)
_USERS_PER_COMMUNITY, _POIS_PER_COMMUNITY = 12, 10
_NUM_TRAIN_ROWS, _NUM_TEST_ROWS = 900, 2000

USERS = [f"user-{index:02}" for index in range(len(_COMMUNITY_ACTIVITY) * _USERS_PER_COMMUNITY)]
"""The users who have check-ins, in the order of their communities."""

USER_WITHOUT_CHECKINS = "newcomer"
"""A user who has only friendships, all of them in community 1."""


@cache
def generate_communities() -> tuple[LBSN, pd.DataFrame]:
    """Return the training data and held-out check-ins from the same distribution.

    POI `"c-i"` is number `i` of community `c`. Each user prefers a few POIs of their own
    community, and every POI has enough visitors to be public.
    """
    rng = np.random.default_rng(0)
    checkins = _generate_checkins(_NUM_TRAIN_ROWS + _NUM_TEST_ROWS, rng)
    friends = pd.DataFrame(
        {"user": USERS[::2] + USERS[13:16], "friend": USERS[1::2] + [USER_WITHOUT_CHECKINS] * 3}
    )
    return read(checkins[:_NUM_TRAIN_ROWS], friends), checkins[_NUM_TRAIN_ROWS:]


def _generate_checkins(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `row_count` check-ins with times, ratings, coordinates and categories."""
    community = rng.choice(len(_COMMUNITY_ACTIVITY), row_count, p=_COMMUNITY_ACTIVITY)
    user = community * _USERS_PER_COMMUNITY + rng.integers(_USERS_PER_COMMUNITY, size=row_count)
    poi = (user + rng.geometric(0.3, row_count)) % _POIS_PER_COMMUNITY
    hours = rng.integers(8 * 168, size=row_count)
    return pd.DataFrame(
        {
            "user": np.array(USERS)[user],
            "poi": [f"{group}-{index}" for group, index in zip(community, poi, strict=True)],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, unit="h"),
            "rating": rng.integers(3, 6, row_count),
            "lat": 47 + 0.2 * community + 0.001 * poi,
            "lon": 2 + 0.002 * (poi % 3),
            "category": np.array(["Cafe", "Park", "Museum"])[poi % 3],
        }
    )
