"""A location-based social network: check-ins, friendships and POIs."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from lbsn_pyg.data.checkins import sort_checkins
from lbsn_pyg.data.forget import forget_nodes
from lbsn_pyg.data.ids import Ids
from lbsn_pyg.data.report import ReadReport
from lbsn_pyg.data.splits import select_test_rows
from lbsn_pyg.data.tables import (
    POI_COLUMNS,
    build_friend_table,
    get_public_poi_columns,
    merge_poi_attributes,
)
from lbsn_pyg.data.value_schema import ValueSchema
from lbsn_pyg.data.votes import PoiVotes
from lbsn_pyg.errors import InputError
from lbsn_pyg.schema import RELATIONS

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class LBSN:
    """Check-ins, friendships and POIs with their raw ids.

    `lbsn_pyg.read` builds one from files or DataFrames with any column names. The constructor takes
    DataFrames with the columns below, and raises `InputError` for a value that is out of range.

    Args:
        checkins: The check-in table.
        friends: The friendships, in either or both directions.
        pois: The POI table: `poi`, and any of `lat`, `lon`, `category`, `name`, `private` and
            `closed`.
        tz: The time zone of the data.
        reading: The options with which the tables were read.
        is_sorted: Whether `checkins` is already in the order of another `LBSN`'s check-ins.
        rating_scale: The lowest and highest rating. By default, it is inferred from `checkins`.
        value_schema: The schema of another `LBSN`, if `checkins` continues its data.

    Attributes:
        checkins: `user`, `poi` and any of `time` (local), `offset` (minutes east of UTC), `slot`,
            `rating`, `count`, and the POI's `lat`, `lon`, `category` and `name`. Oldest first, if
            there is a `time` or a `slot`.
        friends: `user` and `friend`, with each friendship once.
        user_ids, poi_ids: The raw id of each node of the graph.
        pois: One row for each POI node. The nodes are the POIs with check-ins and those with
            `private=False` in the POI table. Values of the POI table override `votes`.
        poi_table: The POI table, including POIs that are not nodes, or None.
        votes: The POI attributes that the check-ins gave.
        value_schema: The rating scale and date range against which later check-ins are validated.
        batches: Fingerprints of the latest batches that were added without timestamps.
        private_id_hashes: Hashes of the ids of the private POIs that `forget` removed.
        tz: The time zone that was given for the data, if any.
        reading: How the tables were read, as JSON values. Later tables are read the same way.
        report: What `lbsn_pyg.read` found and changed. None for a subset of the data.

    Example:
        >>> LBSN(pd.DataFrame({"user": [1, 2], "poi": ["cafe", "cafe"]}))
        LBSN(users=2, pois=1, checkins=2, friendships=0)
    """

    def __init__(
        self,
        checkins: pd.DataFrame,
        friends: pd.DataFrame | None = None,
        pois: pd.DataFrame | None = None,
        tz: str | None = None,
        reading: dict[str, Any] | None = None,
        *,
        is_sorted: bool = False,
        rating_scale: tuple[float, float] | None = None,
        value_schema: ValueSchema | None = None,
    ) -> None:
        value_schema = (value_schema or ValueSchema()).replace_rating_scale(rating_scale)
        self.value_schema = value_schema.infer_missing(checkins)
        self.value_schema.validate(checkins)
        if pois is not None:
            self.value_schema.validate(pois.filter(POI_COLUMNS), "POI table")
        self.user_ids, self.poi_ids, checkins, self.friends = _encode_ids(checkins, friends, pois)
        self.checkins = checkins if is_sorted else sort_checkins(checkins)
        # Without times, the order of the input rows is the order of arrival.
        self.votes = PoiVotes.from_checkins(self.checkins if "time" in checkins else checkins)
        self.poi_table, self.tz, self.reading = pois, tz, reading or {}
        self.pois = self._build_poi_nodes()
        self.batches: tuple[str, ...] = ()
        self.private_id_hashes = np.zeros(0, np.int64)
        self.report: ReadReport | None = None

    @classmethod
    def from_attributes(cls, **attributes: Any) -> Self:
        """Build an instance from all its attributes except `pois` and `report`, unvalidated."""
        self = cls.__new__(cls)
        vars(self).update(attributes)
        self.pois, self.report = self._build_poi_nodes(), None
        return self

    def replace(self, **attributes: Any) -> Self:
        """Return a shallow copy with other `attributes`, which are not validated."""
        return self.from_attributes(**vars(self) | attributes)

    @property
    def num_users(self) -> int:
        """The number of user nodes."""
        return len(self.user_ids)

    @property
    def num_pois(self) -> int:
        """The number of POI nodes."""
        return len(self.poi_ids)

    @property
    def is_ordered(self) -> bool:
        """Whether the check-ins are in chronological order."""
        return "time" in self.checkins or "slot" in self.checkins

    def is_disliked(self, rating: "pd.Series | np.ndarray") -> np.ndarray:
        """Return a mask of the ratings in the lower half of the scale, such as 1 or 2 of 5."""
        return self.value_schema.is_disliked(rating)

    def select(self, rows: np.ndarray) -> "LBSN":
        """Return the data with only the check-ins in the boolean mask `rows`.

        Users and POIs are renumbered, and those that occur only in other check-ins are dropped.
        """
        return self.build_subset(self.checkins[rows], self.friends, self.poi_table)

    def build_subset(
        self,
        checkins: pd.DataFrame,
        friends: pd.DataFrame,
        poi_table: pd.DataFrame | None,
        *,
        keep_arrival_order: bool = False,
    ) -> "LBSN":
        """Return the data with subsets of its tables, renumbering the nodes.

        Args:
            checkins, friends, poi_table: The remaining rows of each table, in their order.
            keep_arrival_order: Keep the stored votes of the remaining (user, POI) pairs, even if
                the attribute columns of `checkins` could be tallied again.
        """
        user_ids, poi_ids, checkins, friends = _encode_ids(checkins, friends, poi_table)
        has_attributes = not self.checkins.columns.intersection(POI_COLUMNS).empty
        if has_attributes and self.is_ordered and not keep_arrival_order:
            votes = PoiVotes.from_checkins(checkins)
        else:
            maps = user_ids.rows(self.user_ids.values), poi_ids.rows(self.poi_ids.values)
            votes = self.votes.reindex(*maps, len(poi_ids)).restrict(checkins)
        return self.replace(
            user_ids=user_ids,
            poi_ids=poi_ids,
            checkins=checkins,
            friends=friends,
            poi_table=poi_table,
            votes=votes,
            batches=(),
        )

    def forget(self, users: Any = (), pois: Any = ()) -> "LBSN":
        """Return the data without `users` and `pois`, their check-ins, friendships and votes.

        A POI that only `users` visited also leaves the POI table, unless it is marked as public or
        closed. A private POI stays private, and is private again if its id returns.

        Args:
            users: One user id or several.
            pois: One POI id or several.

        Raises:
            InputError: If an id is unknown, or if no check-in would remain.

        Example:
            >>> lbsn.num_users - lbsn.forget(users=[42]).num_users
            1
        """
        return forget_nodes(self, users, pois)

    def split(
        self,
        test_size: float = 0.1,
        by: Literal["time", "last", "random", "pairs"] = "time",
        seed: int = 0,
    ) -> tuple["LBSN", "LBSN"]:
        """Split the check-ins into a training part and a test part.

        Args:
            test_size: The fraction to hold out.
            by: `"time"` holds out the latest check-ins, `"random"` random check-ins, and `"pairs"`
                random (user, POI) pairs with all their check-ins. `"last"` holds out the latest
                check-in of each user who has several, and ignores `test_size`.
            seed: The seed of a random split.

        Example:
            >>> train, test = lbsn.split(0.2)
            >>> len(train.checkins), len(test.checkins)
            (1200, 300)
        """
        if by in ("time", "last") and not self.is_ordered:
            raise InputError(
                f"A split by {by!r} needs a 'time' or 'slot' column. Split by 'random' or 'pairs'."
            )
        is_test = select_test_rows(self.checkins, test_size, by, seed)
        return self.select(~is_test), self.select(is_test)

    def to_hetero_data(
        self,
        max_distance_km: float = 10.0,
        relations: Collection[str] = RELATIONS,
        *,
        liked_only: bool = False,
        edge_times: bool = False,
    ) -> "HeteroData":
        """Build the HINPR graph. A relation is omitted if the data lacks its columns.

        Args:
            max_distance_km: The paper's D. Consecutive POIs of a user get a transition edge if
                their distance is below this limit or unknown.
            relations: The relations to build, out of `lbsn_pyg.schema.RELATIONS`.
            liked_only: Omit the disliked check-ins, but keep all nodes.
            edge_times: Give each edge the `time` of its first check-in, if the data has times.

        Example:
            >>> lbsn.to_hetero_data(relations=["friend"]).edge_types
            [('user', 'friend', 'user')]
        """
        from lbsn_pyg.data.graph import build_graph  # Imports torch, which reading does not need.

        return build_graph(self, max_distance_km, relations, liked_only, edge_times)

    def __repr__(self) -> str:
        return (
            f"LBSN(users={self.num_users}, pois={self.num_pois}, "
            f"checkins={len(self.checkins)}, friendships={len(self.friends)})"
        )

    def _build_poi_nodes(self) -> pd.DataFrame:
        voted = self.votes.winners.assign(poi=self.poi_ids.decode(np.arange(self.num_pois)))
        return merge_poi_attributes(self.poi_ids, voted, self.poi_table)


def _encode_ids(
    checkins: pd.DataFrame, friends: pd.DataFrame | None, poi_table: pd.DataFrame | None
) -> tuple[Ids, Ids, pd.DataFrame, pd.DataFrame]:
    """Return the user ids, the POI ids, and `checkins` and `friends` with categorical ids."""
    if checkins.empty:
        raise InputError("There are no check-ins. The check-in table needs at least one row.")
    if friends is None or friends.empty:
        friends = pd.DataFrame({"user": [], "friend": []})
    user_ids = Ids.of(checkins["user"], friends["user"], friends["friend"])
    poi_ids = Ids.of(checkins["poi"], *get_public_poi_columns(poi_table))
    empty_columns = [name for name, column in checkins.items() if not column.notna().any()]
    checkins = checkins.drop(columns=empty_columns).assign(
        user=user_ids.encode(checkins["user"]), poi=poi_ids.encode(checkins["poi"])
    )
    for role in checkins.columns.intersection(["user", "poi", "time", "slot"]):
        if checkins[role].hasnans:
            raise InputError(f"The check-in column {role!r} has missing values. Drop those rows.")
    endpoints = user_ids.rows(friends["user"]), user_ids.rows(friends["friend"])
    if min(indices.min(initial=0) for indices in endpoints) < 0:
        raise InputError("The friend table has missing ids. Drop those rows.")
    friends = build_friend_table(*endpoints, user_ids)
    return user_ids, poi_ids, checkins.reset_index(drop=True), friends
