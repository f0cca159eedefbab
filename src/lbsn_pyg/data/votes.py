"""POI attributes decided by a vote of the users whose check-ins supply them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from lbsn_pyg.data.checkins import get_node_indices
from lbsn_pyg.data.privacy import MIN_VISITORS, are_homes
from lbsn_pyg.data.tables import POI_COLUMNS, take_poi_attribute
from lbsn_pyg.ops.sorting import argsort_stable, find_run_starts, sort_unique

# The stage of a ballot: cast before, by or after the check-in that made its POI public.
_BEFORE_PUBLIC, _AFTER_PUBLIC = -1, 1
_ATTRIBUTES = (["lat", "lon"], ["category"], ["name"], ["private"], ["closed"])
_BALLOT_DTYPES = {"poi": np.int32, "user": np.int32, "stage": np.int8}
_MAX_POSITION_ERROR_DEGREES = 0.02  # About 2 km.


@dataclass(frozen=True)
class PoiVotes:
    """The attribute values that check-ins gave to their POIs. docs/privacy.md states the rule.

    A POI is unanimous if all its check-ins have the same attributes, nulls included. Most POIs
    are, and they need no ballots: each of their visitors has voted for the row in `winners`.

    Attributes:
        winners: The winning value of each attribute, in one row for each POI node.
        ballots: The votes on the other, contested POIs, in order of arrival: the node indices `poi`
            and `user`, the `stage`, and the attributes that the check-in gave.
    """

    winners: pd.DataFrame
    ballots: pd.DataFrame

    @classmethod
    def from_winners(cls, winners: pd.DataFrame) -> Self:
        """Return votes in which every visitor of a POI gave its row of `winners`."""
        ballots = {name: np.zeros(0, dtype) for name, dtype in _BALLOT_DTYPES.items()}
        return cls(winners, pd.DataFrame(ballots))

    @classmethod
    def from_checkins(cls, checkins: pd.DataFrame) -> "PoiVotes":
        """Tally `checkins`, which have categorical id columns and are in order of arrival."""
        num_pois = len(checkins["poi"].cat.categories)
        votes = cls.from_winners(pd.DataFrame(index=range(num_pois)))
        return votes.add(checkins, checkins[:0], np.full(num_pois, MIN_VISITORS))

    def add(
        self, checkins: pd.DataFrame, previous: pd.DataFrame, min_visitors: np.ndarray
    ) -> "PoiVotes":
        """Return the votes after `checkins`.

        Args:
            checkins: The new check-ins, in order of arrival.
            previous: The check-ins that are already tallied.
            min_visitors: For each POI, the number of previous visitors with which it is public.
        """
        names = [name for name in POI_COLUMNS if name in checkins or name in self.winners]
        if not names:
            return self
        poi, had_ballots = get_node_indices(checkins["poi"]), self._get_contested_mask()
        last_row = np.full(len(self.winners), -1)
        last_row[poi] = np.arange(len(poi))
        is_established = min_visitors == 0
        is_established[previous["poi"].array.codes] = True
        compared = np.flatnonzero((last_row >= 0) & is_established)
        introduced = np.flatnonzero((last_row >= 0) & ~is_established)

        # An attribute is recounted only where the new rows differ from each other or its winner.
        winners, is_affected = _take_attributes(self.winners.reindex(columns=names)), {}
        for name, column in checkins.reindex(columns=names).items():
            mask = is_affected[name] = had_ballots & (last_row >= 0)
            codes = _encode_values(column)
            mask[poi[codes != codes[last_row][poi]]] = True
            pairs = [winners[name].take(compared), take_poi_attribute(column, last_row[compared])]
            mask[compared[np.not_equal(*pd.factorize(pd.concat(pairs))[0].reshape(2, -1))]] = True
            winners.loc[introduced, name] = take_poi_attribute(column, last_row[introduced]).array
        is_contested = np.logical_or.reduce(list(is_affected.values()))
        if not is_contested.any():
            return PoiVotes(winners, self.ballots)
        ballots = self._collect_ballots(checkins[is_contested[poi]], previous, min_visitors)
        ballots = pd.concat([self.ballots, *ballots], ignore_index=True)
        return PoiVotes(winners, ballots)._recount_ballots(is_affected)

    def reindex(self, user_map: np.ndarray, poi_map: np.ndarray, num_pois: int) -> "PoiVotes":
        """Return the votes with new node indices.

        Args:
            user_map, poi_map: The new index of each node, or -1 for a node that is removed.
            num_pois: The new number of POI nodes.
        """
        old_index = np.full(num_pois + 1, -1)
        old_index[poi_map] = np.arange(len(poi_map))
        ballots = self.ballots.assign(
            user=user_map.astype(np.int32)[self.ballots["user"]],
            poi=poi_map.astype(np.int32)[self.ballots["poi"]],
        )
        return PoiVotes(_take_attributes(self.winners, old_index[:-1]), ballots)

    def restrict(self, checkins: pd.DataFrame) -> "PoiVotes":
        """Return only the votes of the (user, POI) pairs that occur in `checkins`."""
        if self.winners.columns.empty:
            return self
        is_contested, is_visited = self._get_contested_mask(), np.zeros(len(self.winners), bool)
        is_visited[checkins["poi"].array.codes] = True
        poi, user = _find_first_visits(checkins, is_contested)
        keys = self.ballots["poi"].to_numpy(np.int64) << 32 | self.ballots["user"].to_numpy()
        ballots = self.ballots[pd.Index(keys).isin(poi << 32 | user)].reset_index(drop=True)
        rows = np.where(is_visited, np.arange(len(is_visited)), -1)
        votes = PoiVotes(_take_attributes(self.winners, rows), ballots)
        return votes._recount_ballots(dict.fromkeys(self.winners.columns, is_contested))

    def get_checkin_attributes(self, checkins: pd.DataFrame) -> pd.DataFrame:
        """Return the attributes that each check-in's user last gave to its POI."""
        pairs = pd.DataFrame({role: checkins[role].array.codes for role in ("poi", "user")})
        poi = pairs["poi"].to_numpy()
        unanimous = _take_attributes(
            self.winners, np.where(self._get_contested_mask()[poi], -1, poi)
        )
        last_ballots = self.ballots.groupby(["poi", "user"], as_index=False).last()
        contested = pairs.merge(last_ballots, how="left").reindex(columns=unanimous.columns)
        return unanimous.where(unanimous.notna(), contested)

    def _get_contested_mask(self) -> np.ndarray:
        is_contested = np.zeros(len(self.winners) + 1, bool)  # The last entry absorbs index -1.
        is_contested[self.ballots["poi"]] = True
        return is_contested[:-1]

    def _collect_ballots(
        self, checkins: pd.DataFrame, previous: pd.DataFrame, min_visitors: np.ndarray
    ) -> list[pd.DataFrame]:
        """Return the ballots of `checkins`, after the implicit ones of their unanimous POIs."""
        poi, user = (get_node_indices(checkins[role]) for role in ("poi", "user"))
        num_pois = len(self.winners)
        old_poi, old_user = _find_first_visits(previous, np.bincount(poi, minlength=num_pois) > 0)
        stages = _compute_stages(np.append(old_poi, poi), np.append(old_user, user), num_pois)
        old_stage, stage = np.split(stages, [len(old_poi)])
        stage[(np.bincount(old_poi, minlength=num_pois) >= min_visitors)[poi]] = _AFTER_PUBLIC
        is_implicit = ~self._get_contested_mask()[old_poi]
        implicit = _take_attributes(self.winners, old_poi[is_implicit])
        old_poi, old_user = old_poi[is_implicit], old_user[is_implicit]
        return [
            _build_ballots(implicit, old_poi, old_user, old_stage[is_implicit]),
            _build_ballots(checkins, poi, user, stage),
        ]

    def _recount_ballots(self, is_affected: dict[str, np.ndarray]) -> "PoiVotes":
        """Return the votes with new winners for the POIs in each attribute's mask `is_affected`."""
        winners = self.winners.copy()
        for attribute in _ATTRIBUTES:
            if not (names := [name for name in attribute if name in winners]):
                continue
            mask = np.logical_or.reduce([is_affected[name] for name in names])
            ballots = self.ballots.reindex(columns=[*_BALLOT_DTYPES, *attribute])
            ballots = ballots[mask[ballots["poi"]]]
            rows = _find_winning_ballots(ballots, len(winners))[mask]
            for name in names:
                winners.loc[mask, name] = take_poi_attribute(ballots[name], rows).array
        return PoiVotes(winners, self.ballots)


def _take_attributes(table: pd.DataFrame, rows: np.ndarray | None = None) -> pd.DataFrame:
    """Return the POI attributes of `rows` of `table`, by default all, in their standard dtypes."""
    columns = {name: take_poi_attribute(table[name], rows) for name in POI_COLUMNS if name in table}
    return pd.DataFrame(columns, index=range(len(table if rows is None else rows)), copy=False)


def _build_ballots(
    table: pd.DataFrame, poi: np.ndarray, user: np.ndarray, stage: np.ndarray
) -> pd.DataFrame:
    """Return a ballot for each row of `table` that has a value for any POI attribute."""
    rows = np.flatnonzero(table.filter(POI_COLUMNS).notna().any(axis="columns"))
    ballots = _take_attributes(table, rows).assign(
        poi=poi[rows], user=user[rows], stage=stage[rows]
    )
    return ballots.astype(_BALLOT_DTYPES)


def _encode_values(column: pd.Series) -> np.ndarray:
    """Return integers that are equal where the values of `column` are. Nulls equal each other."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes
    if column.dtype == np.float64:
        return column.to_numpy().view(np.int64)
    return pd.factorize(column)[0]


def _find_first_visits(checkins: pd.DataFrame, is_selected: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct (POI, user) pairs at the POIs in `is_selected`, by first check-in."""
    poi, user = checkins["poi"].array.codes, checkins["user"].array.codes
    rows = np.flatnonzero(is_selected[poi])
    keys = pd.unique(poi[rows].astype(np.int64) << 32 | user[rows])
    return keys >> 32, keys & 0xFFFFFFFF


def _compute_stages(poi: np.ndarray, user: np.ndarray, num_pois: int) -> np.ndarray:
    """Return -1, 0 or 1 for a row before, at or after the one that gave its POI `MIN_VISITORS`."""
    rows = np.arange(len(poi))
    for _ in range(MIN_VISITORS):  # Each pass removes the earliest remaining visitor of every POI.
        first_row = np.full(num_pois, len(poi))
        np.minimum.at(first_row, poi[rows], rows)
        rows = rows[user[rows] != user.take(first_row, mode="clip")[poi[rows]]]
    return np.sign(np.arange(len(poi)) - first_row[poi]).astype(np.int8)


def _find_winning_ballots(ballots: pd.DataFrame, num_pois: int) -> np.ndarray:
    """Return each POI's first row in `ballots` of one attribute with the winning value, or -1."""
    poi, user, stage = (ballots[column].to_numpy(np.int64) for column in _BALLOT_DTYPES)
    values = ballots.iloc[:, -1]
    if "lat" in ballots:  # Factorizing a 64-bit hash is much faster than factorizing pairs.
        values = pd.util.hash_pandas_object(ballots[["lat", "lon"]], index=False)
    value, is_home = pd.factorize(values)[0], are_homes(ballots)
    is_valid = ballots.notna().all(axis="columns").to_numpy(copy=True)

    # A user may correct a value until the POI is public, but may not withdraw a residential one.
    early = np.flatnonzero(is_valid & (stage != _AFTER_PUBLIC))
    is_valid[early] = is_home[early] | _is_last_run(poi[early] << 32 | user[early], value[early])

    # A candidate is a (POI, value) pair. Its support is its number of distinct users.
    rows = np.flatnonzero(is_valid)
    keys = value[rows] * num_pois + poi[rows]
    order = argsort_stable(keys)
    rows, is_start = rows[order], find_run_starts(keys[order])
    first_row = rows[is_start]
    support = _count_distinct(is_start.cumsum() - 1, user[rows], len(first_row))
    first_stage = np.minimum.reduceat(stage[rows], np.flatnonzero(is_start))
    candidate_poi, is_home = poi[first_row], is_home[first_row]

    # A single user's value cannot win at a public POI, unless several users all disagree, as
    # their GPS coordinates do. It takes `MIN_VISITORS` users to outvote an early home label.
    support[(support == 1) & (first_stage == _AFTER_PUBLIC)] = 0
    num_voters = _count_distinct(poi[rows], user[rows], num_pois)
    is_eligible = (support > 0) | (~is_home & (num_voters[candidate_poi] >= MIN_VISITORS))
    is_early_home = is_home & (first_stage == _BEFORE_PUBLIC)
    support[is_early_home] = support[is_early_home].clip(min=MIN_VISITORS - 1)

    # The lowest key has the most support. Ties go to a home or to a position near the others,
    # then to the earlier value.
    is_preferred = _is_near_median(ballots, rows)[is_start] if "lat" in ballots else is_home
    keys = (first_row - ((2 * support + is_preferred) << 32))[is_eligible]
    best_key = np.full(num_pois, no_winner := 2**32)
    np.minimum.at(best_key, candidate_poi[is_eligible], keys)
    return np.where(best_key == no_winner, -1, best_key & 0xFFFFFFFF)


def _is_near_median(ballots: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return which `rows` of `ballots` lie near the median position of their POI's voters."""
    # The median is needed only for the few POIs whose positions are scattered.
    poi, points = ballots["poi"].to_numpy(), ballots[["lat", "lon"]].to_numpy()
    reference_row = np.zeros(poi.max(initial=0) + 1, np.int64)
    reference_row[poi[rows]] = rows
    is_distant = np.abs(points - points.take(reference_row[poi], 0)) > _MAX_POSITION_ERROR_DEGREES
    is_near = ~np.isin(poi[rows], poi[is_distant[:, 0] | is_distant[:, 1]])
    if is_near.all():
        return is_near
    votes = ballots.take(rows[~is_near])
    voters = votes.groupby(["poi", "user"]).median()  # Each user counts once.
    medians = voters.groupby("poi").median().loc[votes["poi"], ["lat", "lon"]]
    errors = np.abs(votes[["lat", "lon"]].to_numpy() - medians.to_numpy())
    is_near[~is_near] = (errors <= _MAX_POSITION_ERROR_DEGREES).all(axis=1)
    return is_near


def _is_last_run(group: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return a mask of the rows after which `value` does not change within their `group`."""
    order = argsort_stable(group)[::-1]
    is_group_start = find_run_starts(group[order])
    run = (is_group_start | find_run_starts(value[order])).cumsum()
    is_last = np.empty(len(group), bool)
    is_last[order] = run == np.maximum.accumulate(run * is_group_start)
    return is_last


def _count_distinct(group: np.ndarray, value: np.ndarray, num_groups: int) -> np.ndarray:
    """Return the number of distinct values of `value` in each `group`."""
    return np.bincount(sort_unique(group << 32 | value) >> 32, minlength=num_groups)
