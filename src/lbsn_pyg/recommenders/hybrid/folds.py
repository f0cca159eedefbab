"""Training folds: held-out check-ins as queries, and the remaining check-ins as their history."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lbsn_pyg.history import History, Queries, Recent
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.segments import find_nonzero, group_by
from lbsn_pyg.schema import NO_SLOT

_MAX_TEMPORAL_FOLDS, _MAX_RANDOM_FOLDS = 7, 4
_HELD_OUT_FRACTION = 0.1
_MAX_TARGETS_PER_QUERY = 24

# The columns: whether the query has a slot, whether it is a next-POI query, and whether it sees
# its user's earlier held-out check-ins. A next-POI query with a slot also has the full time.
_QUERY_TYPES = torch.tensor(
    [
        [True, True, True],  # The next POI, at a given time.
        [False, True, True],  # The next POI, at an unknown time.
        [True, False, False],  # A POI for an hour of the week.
        [True, True, False],  # The next POI at a given time, with the latest check-ins missing.
    ]
)
_QUERY_TYPE_PROBABILITIES = (0.45, 0.2, 0.3, 0.05)


@dataclass(frozen=True)
class Fold:
    """A history, and queries whose targets it does not contain.

    Attributes:
        targets: 1 for each held-out POI that was not disliked `[queries, num_pois]`.
    """

    history: History
    queries: Queries
    targets: CSRMatrix


def generate_folds(history: History, max_queries: int) -> Iterator[Fold]:
    """Yield folds of `history` with at most `max_queries` queries in total."""
    split = _split_by_time if history.is_ordered else _split_randomly
    for count, is_held_out in split(history):
        if not (count.any() and is_held_out.any()):
            continue
        visible = History(history.data, count)
        parts = [_build_user_queries(history, visible, is_held_out)]
        if history.is_ordered:
            parts.append(_build_checkin_queries(history, visible, is_held_out))
        queries = _concatenate_queries([queries for queries, _ in parts])
        sample = torch.randperm(len(queries))[:max_queries]
        if len(sample):
            targets = CSRMatrix.cat([targets for _, targets in parts])
            yield Fold(visible, queries[sample], targets[sample])
        max_queries -= len(sample)
        if max_queries <= len(sample) // 2:  # Too few to justify another fold's tables.
            return


def _split_by_time(history: History) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the visible counts and held-out mask for the latest decile, then for earlier ones."""
    decile = (history.age / _HELD_OUT_FRACTION).floor()
    if history.time is not None and history.slot is not None:  # Equal timestamps share a decile.
        decile = decile[torch.searchsorted(history.time, history.time)]
    for fold in range(_MAX_TEMPORAL_FOLDS):
        yield history.count * (decile > fold), decile == fold


def _split_randomly(history: History) -> Iterator[tuple[Tensor, Tensor]]:
    """Hold out whole pairs as first-visit targets, and single repeat visits as revisit targets."""
    pair_count, pair_index = history.visits.value, history.pair_index
    decile = (torch.rand_like(pair_count) / _HELD_OUT_FRACTION).floor()[pair_index]
    is_repeated = pair_count[pair_index] > 1
    for fold in range(_MAX_RANDOM_FOLDS):
        held_out_count = torch.binomial(history.count.floor(), is_repeated * _HELD_OUT_FRACTION)
        count = (history.count - held_out_count) * (decile != fold)
        yield count, count < history.count


def _build_user_queries(
    history: History, visible: History, is_held_out: Tensor
) -> tuple[Queries, CSRMatrix]:
    """Build one query without a time for each user, with their held-out POIs as targets."""
    has_history = (visible.visits.lengths > 0)[history.user]
    rows = find_nonzero(is_held_out & ~_get_disliked(history) & has_history)
    user, query = history.user[rows].unique(return_inverse=True)
    shape = len(user), history.num_pois
    targets = CSRMatrix.from_coo(query, history.poi[rows], torch.ones(len(rows)), shape)
    targets = targets.keep_top_k(_MAX_TARGETS_PER_QUERY, by=torch.rand(len(targets.col)))
    return Queries.of(user), targets.binarize()


def _build_checkin_queries(
    history: History, visible: History, is_held_out: Tensor
) -> tuple[Queries, CSRMatrix]:
    """Build a query of a random type for each held-out check-in. Earlier ones are its `recent`."""
    ptr, order = group_by(history.user[is_held_out], history.num_users)
    rows = find_nonzero(is_held_out)[order]
    user, size = history.user[rows], len(rows)
    recent = Recent(
        poi=history.poi[rows],
        slot=torch.full_like(rows, NO_SLOT) if history.slot is None else history.slot[rows],
        time=torch.full((size,), torch.nan).double()
        if history.time is None
        else history.time[rows],
        count=history.count[rows],
        disliked=_get_disliked(history)[rows],
        new_pos=torch.zeros(0, 2),
        new_category=rows[:0],
    )
    query_type = torch.multinomial(torch.tensor(_QUERY_TYPE_PROBABILITIES), size, replacement=True)
    has_slot, is_next, has_recent = _QUERY_TYPES[query_type].unbind(1)
    has_slot, start, end = has_slot & (recent.slot != NO_SLOT), ptr[user], torch.arange(size)
    if history.time is not None and history.slot is not None:
        # A query must not see a row with its own timestamp.
        is_new_time = (end == start) | (recent.time != recent.time.roll(1))
        end = (end * is_new_time).cummax(0).values
    else:
        is_next = is_next & has_recent
    end = torch.where(has_recent, end, start)
    queries = Queries.of(
        user,
        slot=recent.slot.masked_fill(~has_slot, NO_SLOT),
        time=recent.time.masked_fill(~(has_slot & is_next), torch.nan),
        is_next=is_next,
        recent_range=torch.stack([start, end], 1),
        recent=recent,
    )
    has_history = (visible.visits.lengths[user] > 0) | (end > start)
    is_sampled = torch.rand(size) < history.checkin_weight[rows]
    kept = find_nonzero(has_history & ~recent.disliked & is_sampled)
    ptr = torch.arange(len(kept) + 1)
    return queries[kept], CSRMatrix(ptr, recent.poi[kept], torch.ones(len(kept)), history.num_pois)


def _get_disliked(history: History) -> Tensor:
    """Return `history.disliked`, or all False for data without ratings."""
    if history.disliked is None:
        return torch.zeros_like(history.count, dtype=torch.bool)
    return history.disliked


def _concatenate_queries(parts: list[Queries]) -> Queries:
    """Concatenate `parts`, of which only the last may have `recent` check-ins."""
    names = "user", "slot", "time", "is_next", "pos", "radius_km", "recent_range"
    columns = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
    return Queries.of(**columns, recent=parts[-1].recent)
