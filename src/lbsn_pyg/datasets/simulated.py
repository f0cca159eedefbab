"""A simulated city, for demos, tests and benchmarks. All its data is synthetic."""

import numpy as np
import pandas as pd

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError

# Each category's peak hour, and the fraction of its visits that fall on a weekend.
_CATEGORIES = {
    "Gym": (7, 0.2),
    "Cafe": (9, 0.2),
    "Office": (10, 0.02),
    "Diner": (12, 0.25),
    "Museum": (14, 0.7),
    "Park": (15, 0.6),
    "Shop": (17, 0.4),
    "Restaurant": (19, 0.35),
    "Bar": (22, 0.5),
}
_NUM_STYLES = 4
_POIS_PER_DISTRICT = 200
_ROUTINE_LENGTH = 8
_NUM_WEEKS = 26
_FIRST_MONDAY = pd.Timestamp("2024-01-01")


def simulate_city(
    num_users: int = 600,
    num_pois: int = 1500,
    num_checkins: int = 30_000,
    *,
    habit: float = 0.45,
    social: float = 0.15,
    sequential: float = 0.1,
    taste: float = 0.6,
    seed: int = 0,
) -> LBSN:
    """Simulate half a year of check-ins, with times, coordinates, categories, ratings and friends.

    Each POI has one of four latent styles, and a category that determines its visiting hours. Each
    user has a home district, a preferred style, a few routine POIs and some friends. User activity
    and POI popularity are log-normal. A rating is high if the POI has the user's preferred style.

    Args:
        num_users, num_pois: The maximum numbers of nodes. POIs without check-ins are not nodes.
        num_checkins: The number of check-ins.
        habit: The fraction of check-ins at the user's routine POIs.
        social: The fraction of check-ins at a friend's routine POIs.
        sequential: The fraction of check-ins at the fixed successor of the previous POI. All other
            check-ins are at random POIs, mostly in the home district.
        taste: The probability that a random POI is restricted to the user's preferred style.
        seed: The seed of the random number generator.

    Example:
        >>> simulate_city(num_users=5, num_pois=4, num_checkins=200).checkins.shape
        (200, 5)
    """
    if min(num_users, num_pois, num_checkins) < 1:
        raise InputError(
            "num_users, num_pois and num_checkins must be at least 1, not "
            f"{num_users}, {num_pois} and {num_checkins}."
        )
    if min(habit, social, sequential) < 0 or habit + social + sequential > 1 or sequential > 0.5:
        raise InputError(
            "habit, social and sequential must be fractions with a sum of at most 1 and "
            f"sequential at most 0.5, not {habit}, {social} and {sequential}."
        )
    city = _City(num_users, num_pois, taste, np.random.default_rng(seed))
    checkins = city.sample_checkins(num_checkins, habit, social, sequential)
    return LBSN(checkins, city.build_friend_table(), city.build_poi_table())


class _City:
    """The latent variables of the users and POIs, from which the tables are sampled."""

    def __init__(
        self, num_users: int, num_pois: int, taste: float, rng: np.random.Generator
    ) -> None:
        self.rng, self.taste = rng, taste
        self.num_districts = max(1, num_pois // _POIS_PER_DISTRICT)
        # POIs are sorted by (district, style), so one binary search samples from any group.
        self.group = np.arange(num_pois) * self.num_districts * _NUM_STYLES // num_pois
        self.cumulative_popularity = np.append(0, rng.lognormal(0, 1.2, num_pois).cumsum())
        self.category = rng.integers(len(_CATEGORIES), size=num_pois)
        self.quality = rng.normal(0, 0.4, num_pois)
        self.successor = self._sample_pois(self.group // _NUM_STYLES, self._sample_styles(num_pois))
        self.poi_id = rng.permutation(num_pois)  # Ids must not reveal the district.

        self.home = rng.integers(self.num_districts, size=num_users)
        self.style = self._sample_styles(num_users)
        self.activity = rng.lognormal(0, 1, num_users)
        users = np.arange(num_users)
        self.routine = self._sample_random_pois(users.repeat(_ROUTINE_LENGTH)).reshape(
            num_users, -1
        )
        self.friend = self._sample_friends(num_friends=3)

    def sample_checkins(
        self, size: int, habit: float, social: float, sequential: float
    ) -> pd.DataFrame:
        rng = self.rng
        num_successors = int(size * sequential)
        size -= num_successors
        user = rng.choice(len(self.home), size, p=self.activity / self.activity.sum())
        behavior = rng.random(size) * (1 - sequential)
        friend = self.friend[user, rng.integers(self.friend.shape[1], size=size)]
        routine_index = (rng.geometric(0.3, size) - 1) % _ROUTINE_LENGTH
        routine_poi = self.routine[np.where(behavior < habit, user, friend), routine_index]
        poi = np.where(behavior < habit + social, routine_poi, self._sample_random_pois(user))
        hours = self._sample_hours(poi)

        previous = rng.choice(size, num_successors, replace=False)
        user = np.append(user, user[previous])
        poi = np.append(poi, self.successor[poi[previous]])
        hours = np.append(hours, hours[previous] + rng.uniform(0.2, 1.5, num_successors))

        has_preferred_style = self.group[poi] % _NUM_STYLES == self.style[user]
        rating = 2.2 + 2.2 * has_preferred_style + self.quality[poi] + rng.normal(0, 0.4, len(poi))
        return pd.DataFrame(
            {
                "user": user,
                "poi": self.poi_id[poi],
                "time": _FIRST_MONDAY + pd.to_timedelta((hours * 3600).astype(int), unit="s"),
                "slot": (hours * 3600).astype(int) // 3600 % 168,
                "rating": rating.round().clip(1, 5),
            }
        )

    def build_friend_table(self) -> pd.DataFrame:
        user = np.arange(len(self.friend)).repeat(self.friend.shape[1])
        return pd.DataFrame({"user": user, "friend": self.friend.ravel()})

    def build_poi_table(self) -> pd.DataFrame:
        side = int(np.ceil(np.sqrt(self.num_districts)))
        row, column = np.divmod(self.group // _NUM_STYLES, side)
        category = pd.Series(np.array(list(_CATEGORIES))[self.category])
        return pd.DataFrame(
            {
                "poi": self.poi_id,
                "lat": (47 + 0.03 * row + self.rng.normal(0, 0.006, len(row))).round(6),
                "lon": (2 + 0.045 * column + self.rng.normal(0, 0.009, len(row))).round(6),
                "category": category,
                "name": "Simulated " + category + " " + pd.Series(self.poi_id).astype(str),
            }
        )

    def _sample_styles(self, size: int) -> np.ndarray:
        return self.rng.integers(_NUM_STYLES, size=size)

    def _sample_pois(self, district: np.ndarray, style: np.ndarray) -> np.ndarray:
        """Sample one POI for each (`district`, `style`), in proportion to its popularity."""
        group = district * _NUM_STYLES + style
        low = self.cumulative_popularity[np.searchsorted(self.group, group)]
        high = self.cumulative_popularity[np.searchsorted(self.group, group + 1)]
        sampled = np.searchsorted(
            self.cumulative_popularity, self.rng.uniform(low, high), side="right"
        )
        return (sampled - 1).clip(max=len(self.group) - 1)

    def _sample_random_pois(self, user: np.ndarray) -> np.ndarray:
        """Sample one POI for each `user`, biased toward their home district and style."""
        rng, size = self.rng, len(user)
        district_offset = (rng.random(size) < 0.2) * rng.choice([-1, 1], size) * rng.zipf(2, size)
        style = np.where(rng.random(size) < self.taste, self.style[user], self._sample_styles(size))
        return self._sample_pois((self.home[user] + district_offset) % self.num_districts, style)

    def _sample_friends(self, num_friends: int) -> np.ndarray:
        """Sample `num_friends` friends for each user, mostly from nearby home districts."""
        by_home = np.argsort(self.home, kind="stable")
        step = self.rng.geometric(0.03, (len(by_home), num_friends))
        return by_home[(np.argsort(by_home)[:, None] + step) % len(by_home)]

    def _sample_hours(self, poi: np.ndarray) -> np.ndarray:
        """Sample a time for a visit to each `poi`, in hours since `_FIRST_MONDAY`."""
        rng, size = self.rng, len(poi)
        peak, weekend_fraction = np.array(list(_CATEGORIES.values()))[self.category[poi]].T
        on_weekend = rng.random(size) < weekend_fraction
        day = np.where(on_weekend, rng.integers(5, 7, size), rng.integers(5, size=size))
        hour = rng.normal(peak + 0.5, 1.2) % 24
        return 168 * rng.integers(_NUM_WEEKS, size=size) + 24 * day + hour
