"""The batch of queries that training, evaluation and serving all pass to a model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from lbsn_pyg.schema import NO_SLOT

NO_POI = -1
"""The padding value in rows of POI indices."""

_PER_QUERY_FIELDS = (
    *("user", "slot", "time", "is_next", "pos", "radius_km", "recent_range"),
    *("candidates", "anchor_poi"),
)


@dataclass(frozen=True)
class Recent:
    """Check-ins that are passed with the queries and not stored, sorted by user and time.

    Attributes:
        poi: Each row's POI index. POIs that the model lacks are numbered from `num_pois`.
        slot: Its slot, or `NO_SLOT`.
        time: Its seconds on the time axis of `checkin_time`, or NaN (float64).
        count: The number of visits that it represents.
        disliked: Whether its rating is in the lower half of the scale.
        new_pos: The latitude and longitude of each POI that the model lacks, or NaN `[n, 2]`.
        new_category: The category index of each such POI, as in the graph, or -1 `[n]`.

    Example:
        >>> recent, new_pois = model.encode_recent(lbsn.checkins.tail(3))
        >>> recent.poi.shape
        torch.Size([3])
    """

    poi: Tensor
    slot: Tensor
    time: Tensor
    count: Tensor
    disliked: Tensor
    new_pos: Tensor
    new_category: Tensor


@dataclass(frozen=True)
class Queries:
    """A batch of queries: each one's user, time, position and filters.

    A query sees its user's stored check-ins and its own range of `recent`.

    Attributes:
        user: Each query's user index. `num_users` is the unknown user, who has no check-ins.
        slot: Its hour of the week, or `NO_SLOT`.
        time: Its seconds on the time axis of `checkin_time`, later than all check-ins that it
            sees; or NaN if it has no timestamp (float64).
        is_next: Whether it asks for the check-in that follows the last one that it sees.
        pos: The user's latitude and longitude, or NaN `[queries, 2]`.
        radius_km: The maximum distance of a POI from `pos`; infinite for no limit.
        recent_range: The start and end of the rows of `recent` that it sees `[queries, 2]`.
        recent: The check-ins that are not stored, if any.
        k: The length of a list.
        new_only: Whether to exclude the POIs of the check-ins that a query sees.
        allowed: A mask of the POIs that pass the filters, including the new POIs of `recent`;
            None for all.
        public: A mask of the same length, of the POIs that may be listed for a user who has not
            visited them; None for all.
        candidates: The only POIs to score `[queries, n]`, padded with `NO_POI`.
        anchor_poi: In `similar`, the POI that each query compares with `[queries]`.

    Example:
        >>> queries = Queries.of(torch.tensor([0, 1]), slot=torch.tensor([19, 20]), k=5)
        >>> queries[1:].slot
        tensor([20])
    """

    user: Tensor
    slot: Tensor
    time: Tensor
    is_next: Tensor
    pos: Tensor
    radius_km: Tensor
    recent_range: Tensor
    recent: Recent | None = None
    k: int = 10
    new_only: bool = False
    allowed: Tensor | None = None
    public: Tensor | None = None
    candidates: Tensor | None = None
    anchor_poi: Tensor | None = None

    @classmethod
    def of(cls, user: Tensor, **fields: Any) -> Self:
        """Create queries for the indices `user`. Omitted `fields` are unknown or unlimited."""
        size = len(user)
        defaults = {
            "slot": ((size,), NO_SLOT, torch.long),
            "time": ((size,), torch.nan, torch.float64),
            "is_next": ((size,), False, torch.bool),
            "pos": ((size, 2), torch.nan, torch.float32),
            "radius_km": ((size,), torch.inf, torch.float32),
            "recent_range": ((size, 2), 0, torch.long),
        }
        for name, (shape, value, dtype) in defaults.items():
            if fields.get(name) is None:
                fields[name] = user.new_full(shape, value, dtype=dtype)
        return cls(user, **fields)

    def to(self, device: torch.device | str) -> Self:
        """Return the queries on `device`."""
        if self.user.device == torch.device(device):
            return self
        recent = self.recent and _move_tensors(self.recent, device)
        return replace(_move_tensors(self, device), recent=recent)

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        columns = ((name, getattr(self, name)) for name in _PER_QUERY_FIELDS)
        return replace(
            self, **{name: column[rows] for name, column in columns if column is not None}
        )


def _move_tensors(record: Any, device: torch.device | str) -> Any:
    tensors = {name: value for name, value in vars(record).items() if isinstance(value, Tensor)}
    return replace(record, **{name: value.to(device) for name, value in tensors.items()})
