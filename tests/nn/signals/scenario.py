"""Test data for the signals, and the quantities that several reference formulas share.

Everything here is computed with pandas and dense float64 arrays from the raw rows. The data is
large enough for the signals' size limits to truncate: it has an account with more than 1,000
check-ins, a POI with more than 512 visitors, and a user with more than 48 friends.
"""

from functools import cache, cached_property

import numpy as np
import pandas as pd
import torch

from lbsn_pyg import LBSN
from lbsn_pyg.nn import History, Retriever
from lbsn_pyg.nn.signals import SIGNALS, Queries, Recent

SEED = 0
NUM_COMMUNITIES, NUM_USERS, NUM_POIS, NUM_CATEGORIES = 32, 580, 484, 20
NUM_ACTIVE_USERS, NUM_VISITED_POIS = 576, 480  # The remaining ones have no check-in.
NUM_NEW_POIS = 3
"""POIs that only `recent` names. They are numbered from `NUM_POIS` on."""

NUM_ALL_POIS = NUM_POIS + NUM_NEW_POIS
HEAVY_USER, SOCIAL_USER, SINGLE_ROW_USER, UNKNOWN_USER = 0, 1, 2, NUM_USERS
HUB_POI = 7
FIRST_MONDAY = pd.Timestamp("2024-01-01").timestamp()
NUM_DAYS = 100

SCENARIO_COLUMNS = {
    "times": ["time", "slot"],
    "hidden-rows": ["time", "slot"],
    "slots": ["slot"],
    "unordered": [],
}
"""The order columns of each scenario. `hidden-rows` hides the latest tenth, as training does."""


def keep_top_k(values, k):
    """Zero all but the `k` largest values along the last axis. Ties go to the lower index."""
    order = np.argsort(-values.astype(np.float32), axis=-1, kind="stable")
    return np.where(np.argsort(order, axis=-1) < k, values, 0)


def normalize_rows(values):
    return values / values.sum(-1, keepdims=True)


def sum_into_matrix(rows, columns, values, shape):
    matrix = np.zeros(shape)
    np.add.at(matrix, (np.asarray(rows, int), np.asarray(columns, int)), np.asarray(values, float))
    return matrix


def is_weekend(hour):
    """Return whether an hour of the week is between Saturday 04:00 and Monday 04:00."""
    return (hour - 4) % 168 >= 120


def compute_hour_offset(hour, origin, period):
    """Return `hour - origin` on a circular clock, between `-period / 2` and `period / 2`."""
    return hour - origin - period * np.rint((hour - origin) / period)


def compute_hour_of_week(slot, time):
    """Add the fraction of the hour to `slot`: that of `time`, or 0.5 where `time` is NaN."""
    return slot + np.minimum(np.nan_to_num(time / 3600 % 1, nan=0.5), 0.999)


def compute_gap_hours(start_time, start_hour, end_time, end_hour):
    """Return the elapsed hours, or without both times the fewest that fit the hours of the week."""
    difference = end_hour - start_hour
    shortest = np.where(difference <= -1, difference + 168, difference)
    elapsed = (end_time - start_time) / 3600
    return np.maximum(np.where(np.isnan(elapsed), shortest, elapsed), 0)


def compute_interest(visit_count, age, dislike_share):
    """Return the weight of a visited POI. `age` is relative to the user's last check-in."""
    frequency = np.sqrt(1 + np.log(np.clip(visit_count, 1, 100)))
    return frequency * (0.2 + 0.5 ** (np.maximum(age, 0) / 0.15)) * (1 - 0.7 * dislike_share)


def convert_to_cartesian(coordinates):
    """Convert degrees to km from the Earth's centre, rounded to float32 as they are stored."""
    lat, lon = np.radians(np.float32(coordinates).astype(float)).T
    unit = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
    return np.float32(6371.0088 * unit).astype(float)


def generate_pois(rng):
    """Return one row for each of `NUM_ALL_POIS`. Some lack coordinates or a category."""
    poi = np.arange(NUM_ALL_POIS)
    centres = rng.normal([47, 2], 0.15, (NUM_COMMUNITIES, 2))
    centres[:6] = centres[0]
    spread = np.where(poi % NUM_COMMUNITIES < 6, 0.0003, 0.006)
    lat, lon = rng.normal(centres[poi % NUM_COMMUNITIES], spread[:, None]).round(6).T
    category = rng.choice(NUM_CATEGORIES, len(poi), p=normalize_rows(1 / np.arange(2, 22)))
    pois = pd.DataFrame({"poi": poi, "lat": lat, "lon": lon, "private": False})
    pois["category"] = [f"category {number}" for number in category]
    pois.loc[[*range(11, NUM_POIS, 23), NUM_ALL_POIS - 1], ["lat", "lon"]] = np.nan
    pois.loc[[*range(13, NUM_POIS, 19), NUM_ALL_POIS - 2], "category"] = None
    return pois


def generate_checkins(rng):
    """Return check-ins, oldest first, of users who mostly stay in their own community of POIs."""
    user = np.arange(NUM_ACTIVE_USERS).repeat(rng.integers(12, 28, NUM_ACTIVE_USERS))
    user = np.concatenate([user[user != SINGLE_ROW_USER], np.full(1200, HEAVY_USER)])
    local_poi = user % NUM_COMMUNITIES + NUM_COMMUNITIES * rng.integers(15, size=len(user))
    leaves_community = rng.random(len(user)) < np.where(user == HEAVY_USER, 0.5, 0.05)
    poi = np.where(leaves_community, rng.integers(NUM_VISITED_POIS, size=len(user)), local_poi)
    hub_visitors = np.arange(SINGLE_ROW_USER, 560)
    user, poi = np.append(user, hub_visitors), np.append(poi, np.full(len(hub_visitors), HUB_POI))

    # Each user is active on a few days, so that gaps of minutes and of weeks both occur.
    active_days = rng.integers(NUM_DAYS, size=(NUM_ACTIVE_USERS, 40))
    day = active_days[user, rng.integers(np.where(user == HEAVY_USER, 40, 6))]
    seconds = (86_400 * day + 3600 * (rng.normal(9 + poi % 12, 3) % 24)).astype(int)
    rating = rng.choice([1, 3, 4], len(user), p=[0.15, 0.4, 0.45]) + rng.random(len(user))
    rating[:2] = 1, 5
    checkins = pd.DataFrame(
        {
            "user": user,
            "poi": poi,
            "time": pd.to_datetime(int(FIRST_MONDAY) + seconds, unit="s"),
            "slot": seconds // 3600 % 168,
            "rating": np.where(np.arange(len(user)) % 10 == 9, np.nan, rating),
            "count": rng.choice([1, 2, 3, 120], len(user), p=[0.85, 0.1, 0.045, 0.005]),
        }
    )
    return checkins.sort_values("time", kind="stable")


def generate_friendships(rng):
    """Return friendships such that users have none, one, a few or 60 friends."""
    user = np.concatenate([rng.integers(NUM_USERS, size=900), np.full(60, SOCIAL_USER)])
    user = np.append(user, np.arange(NUM_ACTIVE_USERS, NUM_USERS))
    friend = (user + rng.integers(1, NUM_USERS, len(user))) % NUM_USERS
    pairs = [*zip(user, friend, strict=True), (HEAVY_USER, SINGLE_ROW_USER)]
    return pd.DataFrame(pairs, columns=["user", "friend"])


class Query:
    """One query, and the stored and recent check-ins that it sees.

    Attributes:
        checkins: All those rows, newest first.
        window: The newest 512 of them, which have check-in features.
        visited: One row for each POI of `checkins`, the last visited first.
        is_next: Whether the query continues from its last check-in.
        current_poi, previous_poi: The POIs of the last two check-ins if `is_next`, else -1.
        hour: The hour of the week: given, estimated from the last check-in, or NaN.
        gap_hours: The hours since the last check-in if `is_next` and a slot is given, else NaN.
    """

    def __init__(self, scenario, user, slot, time, asks_next, position, recent, candidates):
        self.user, self.slot, self.time, self.asks_next = user, slot, time, asks_next
        self.position, self.recent, self.candidates = position, recent, candidates
        stored = scenario.rows[scenario.rows["user"] == user]
        rows = pd.concat([stored[recent.columns], recent], ignore_index=True)
        rows = rows.sort_values("time", kind="stable")
        rows["hour"] = compute_hour_of_week(rows["slot"], rows["time"])
        previous = rows.shift()
        gap = compute_gap_hours(previous["time"], previous["hour"], rows["time"], rows["hour"])
        rows["gap_hours"] = np.where(previous["poi"].isna(), np.inf, gap)
        rows["previous_hour"] = previous["hour"].fillna(-1)
        rows["previous_poi"] = rows["poi"].shift(1, fill_value=-1)
        rows["second_previous_poi"] = rows["poi"].shift(2, fill_value=-1)
        self.checkins = rows[::-1].reset_index(drop=True)
        self.window = self.checkins.head(512)

        self.is_next = bool(asks_next and scenario.is_ordered and len(rows))
        self.current_poi, self.previous_poi, self.gap_hours = -1, -1, np.nan
        self.hour = compute_hour_of_week(slot, time) if slot >= 0 else np.nan
        if self.is_next:
            last = self.checkins.iloc[0]
            self.current_poi, self.previous_poi = int(last["poi"]), int(last["previous_poi"])
            if slot >= 0:
                self.gap_hours = compute_gap_hours(last["time"], last["hour"], time, self.hour)
            else:
                self.hour = (last["hour"] + 1.5) % 168

    @cached_property
    def visited(self):
        rows = self.checkins.reset_index(names="recency_rank")
        rows["disliked_count"] = rows["count"] * rows["is_disliked"]
        table = rows.groupby("poi", sort=False).agg(
            count=("count", "sum"),
            first_age=("age", "last"),
            last_age=("age", "first"),
            recency_rank=("recency_rank", "first"),
            is_last_disliked=("is_disliked", "first"),
            disliked_count=("disliked_count", "sum"),
        )
        table["dislike"] = table["is_last_disliked"] * table["disliked_count"] / table["count"]
        return table

    def expand_to_pois(self, values):
        """Convert a Series indexed by POI to an array over all POIs, with 0 for the others."""
        return values.reindex(range(NUM_ALL_POIS), fill_value=0).to_numpy(float)

    @cached_property
    def interests(self):
        """The weights of the query's 192 strongest POIs."""
        visited = self.visited
        age = visited["last_age"] - self.checkins["age"].head(1).sum()
        interest = compute_interest(visited["count"], age, visited["dislike"])
        return keep_top_k(self.expand_to_pois(interest), 192)

    @cached_property
    def latest(self):
        """The weights of the last 12 distinct POIs, which halve every three check-ins."""
        return self.expand_to_pois(0.5 ** (self.visited["recency_rank"].head(12) / 3))


class Scenario:
    """A data set with its queries, as raw rows and as a `Retriever` of all signals.

    Matrices are `[NUM_USERS + 1, NUM_POIS]`; the last row is that of the unknown user.

    Attributes:
        rows: The stored check-ins, oldest first, with `time` in seconds.
        categories, points: The category or -1, and the position or NaN, of each of
            `NUM_ALL_POIS`. One more entry follows, so that the POI -1 has neither.
    """

    def __init__(self, name):
        rng, columns = np.random.default_rng(SEED), SCENARIO_COLUMNS[name]
        self.pois, self.friendships = generate_pois(rng), generate_friendships(rng)
        checkins = generate_checkins(rng)[["user", "poi", "rating", "count", *columns]]
        lbsn = LBSN(checkins, self.friendships, self.pois.head(NUM_POIS))
        assert (lbsn.num_users, lbsn.num_pois) == (NUM_USERS, NUM_POIS)  # So ids are indices.
        self.is_ordered, self.has_time = bool(columns), "time" in columns

        rows = lbsn.checkins.astype({"user": int, "poi": int, "rating": float, "count": float})
        self.hides_rows = name == "hidden-rows"
        is_stored = (np.arange(len(rows)) < 0.9 * len(rows)) | (not self.hides_rows)
        count = torch.tensor(rows["count"].to_numpy() * is_stored).float()
        self.history = History(lbsn.to_hetero_data(), count if self.hides_rows else None)
        self.rows = self._add_derived_columns(rows[is_stored])
        self.categories = np.append(pd.factorize(self.pois["category"])[0], -1)
        self.points = convert_to_cartesian(np.vstack([self.pois[["lat", "lon"]], [np.nan] * 2]))
        self.queries = self._generate_queries(rng)

    def _add_derived_columns(self, rows):
        rows = rows.assign(
            time=(rows["time"] - pd.Timestamp(0)).dt.total_seconds() if self.has_time else np.nan,
            slot=rows["slot"].astype(int) if self.is_ordered else -1,
            is_disliked=rows["rating"] <= 2,
        )
        # An account's rows share a total weight of 1,000. Age is the share of later weight.
        weight = (1000 / rows.groupby("user")["poi"].transform("size")).clip(upper=1)
        rows["age"] = self.is_ordered * (1 - weight.cumsum() / weight.sum()).clip(lower=0)
        # The visits of one user to one POI add up to their square root, and to at most 4.
        pair_count = rows.groupby(["user", "poi"])["count"].transform("sum")
        rows["damped_count"] = rows["count"] * np.sqrt(pair_count).clip(upper=4) / pair_count
        return rows

    def _generate_queries(self, rng):
        """Cross the kinds of query with special users, random users and `recent` rows."""
        special_users = [HEAVY_USER, SOCIAL_USER, SINGLE_ROW_USER, NUM_USERS - 1, UNKNOWN_USER]
        queries = []
        for index in range(70):
            user = special_users[index % 5] if index < 30 else int(rng.integers(NUM_ACTIVE_USERS))
            asks_next, has_slot, has_time = index % 3 > 0, index % 4 > 0, index % 8 not in (0, 4, 5)
            recent = self._generate_recent_rows(rng, user, rng.integers(1, 7) * (index % 7 % 2))
            times = pd.concat([self.rows["time"][self.rows["user"] == user], recent["time"]])
            last_time = times.max() if times.notna().any() else FIRST_MONDAY
            # One query comes after a gap of three years, beyond the limits on elapsed hours.
            time = round(last_time + 3600 * (27_000 if index == 31 else rng.lognormal(1, 3)))
            slot = (time - int(FIRST_MONDAY)) // 3600 % 168 if has_slot and self.is_ordered else -1
            position = rng.normal([47, 2], 0.1) if index % 9 == 4 else np.full(2, np.nan)
            # Some POIs are no candidates, so that some check-ins have nothing to vote for.
            candidates = np.union1d(rng.permutation(NUM_POIS)[20:], recent["poi"])
            given = slot, time if has_time and self.has_time else np.nan, asks_next, position
            queries.append(Query(self, user, *given, recent, rng.permutation(candidates)))
        return queries

    def _generate_recent_rows(self, rng, user, row_count):
        """Return rows at the user's own POIs, at others, and at POIs without stored check-ins."""
        own_pois = user % NUM_COMMUNITIES + NUM_COMMUNITIES * np.arange(4)
        pois = [*own_pois, HUB_POI, 11, 13, NUM_POIS - 1, *range(NUM_POIS, NUM_ALL_POIS)]
        # The first row may precede stored ones.
        days = rng.uniform(0, 1, row_count) + np.where(np.arange(row_count) > 0, NUM_DAYS, 60)
        seconds = np.sort(86_400 * days).astype(int)
        return pd.DataFrame(
            {
                "poi": rng.choice(pois, row_count),
                "time": FIRST_MONDAY + seconds if self.has_time else np.nan,
                "slot": seconds // 3600 % 168 if self.is_ordered else -1,
                "count": rng.choice([1.0, 1.0, 3.0], row_count),
                "is_disliked": rng.random(row_count) < 0.2,
                "age": 0.0,
            }
        )

    def aggregate_by_pair(self, values, function="sum"):
        """Aggregate a value of each stored row by user and POI. Unvisited pairs have 0."""
        pairs = values.astype(float).groupby([self.rows["user"], self.rows["poi"]]).agg(function)
        user, poi = map(pairs.index.get_level_values, ("user", "poi"))
        return sum_into_matrix(user, poi, pairs.fillna(0), (NUM_USERS + 1, NUM_POIS))

    @cached_property
    def visit_counts(self):
        return self.aggregate_by_pair(self.rows["count"])

    @cached_property
    def is_visited(self):
        return self.visit_counts > 0

    @cached_property
    def last_visit_ages(self):
        return self.aggregate_by_pair(self.rows["age"], "min")

    @cached_property
    def has_visitors(self):
        return self.is_visited.any(0)

    @cached_property
    def is_known(self):
        """The POIs that may be retrieved. With hidden rows, those must have a stored visit."""
        return self.has_visitors | (not self.hides_rows)

    @cached_property
    def visitor_counts(self):
        """The distinct visitors of each POI. A POI with none counts as having one."""
        return self.is_visited.sum(0).clip(min=1)

    @cached_property
    def interests(self):
        """The weights of each user's 256 strongest POIs, as other users' queries read them."""
        rows = self.rows
        age = self.aggregate_by_pair(
            rows["age"] - rows.groupby("user")["age"].transform("min"), "min"
        )
        disliked_count = self.aggregate_by_pair(rows["count"] * rows["is_disliked"])
        dislike_share = disliked_count / self.visit_counts.clip(min=1)
        interest = compute_interest(self.visit_counts, age, dislike_share)
        return keep_top_k(interest * self.is_visited, 256)

    @cached_property
    def retriever(self):
        signals = [signal(self.history) for signal in SIGNALS if signal.applies(self.history)]
        return Retriever(self.history, signals)

    def build_queries(self, **fields):
        """Return `queries` as one `Queries` batch, with the additional `fields`."""

        def gather_attribute(name):
            return torch.tensor(np.array([getattr(query, name) for query in self.queries]))

        rows = pd.concat([query.recent for query in self.queries])
        new_pois = slice(NUM_POIS, NUM_ALL_POIS)
        recent = Recent(
            poi=torch.tensor(rows["poi"].to_numpy()),
            slot=torch.tensor(rows["slot"].to_numpy()),
            time=torch.tensor(rows["time"].to_numpy()),
            count=torch.tensor(rows["count"].to_numpy()).float(),
            disliked=torch.tensor(rows["is_disliked"].to_numpy()),
            new_pos=torch.tensor(self.pois[["lat", "lon"]].to_numpy()[new_pois]).float(),
            new_category=torch.tensor(self.categories[new_pois]),
        )
        offsets = torch.tensor([0] + [len(query.recent) for query in self.queries]).cumsum(0)
        return Queries.of(
            gather_attribute("user"),
            slot=gather_attribute("slot"),
            time=gather_attribute("time").double(),
            is_next=gather_attribute("asks_next"),
            pos=gather_attribute("position").float(),
            recent=recent,
            recent_range=torch.stack([offsets[:-1], offsets[1:]], 1),
            **fields,
        )

    @cached_property
    def candidates(self):
        """The retriever's `Candidates` for each query's own `candidates`, padded with -1."""
        pois = [torch.tensor(query.candidates) for query in self.queries]
        padded = torch.nn.utils.rnn.pad_sequence(pois, batch_first=True, padding_value=-1)
        return self.retriever.candidates(self.build_queries(candidates=padded))

    @cached_property
    def features(self):
        """The retriever's features by `(kind, name)`, each flattened over the queries."""
        pair, query, checkin, *_ = self.retriever.features(self.candidates)
        arrays = {
            "pair": pair[self.candidates.poi.numpy() >= 0],
            "query": query,
            "checkin": checkin,
        }
        return {
            (kind, name): arrays[kind][:, column]
            for kind, names in self.retriever.names.items()
            for column, name in enumerate(names)
        }


get_scenario = cache(Scenario)
