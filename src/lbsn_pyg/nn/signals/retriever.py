"""Candidate generation and feature extraction from a list of signals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.errors import InputError
from lbsn_pyg.history.context import Context
from lbsn_pyg.history.eligibility import build_eligibility_rule
from lbsn_pyg.history.history import History
from lbsn_pyg.history.queries import NO_POI, Queries
from lbsn_pyg.nn.models.hybrid_ranker import RankerInput
from lbsn_pyg.nn.signals import mixture
from lbsn_pyg.nn.signals.base import Evidence, Features, PackedFeatures, Signal
from lbsn_pyg.nn.signals.links import link_checkins_to_candidates
from lbsn_pyg.ops.csr import CSRMatrix, get_scratch_buffer

NUM_VISITED = 64
_NUM_NEW, _NUM_NEW_UNORDERED = 128, 288
"""In unordered data most targets are unvisited POIs, and a candidate has fewer features."""

_HABIT_HALF_LIFE = 0.05  # In units of `History.age`.
_RADIUS_MARGIN_KM = 0.001  # Covers the rounding of float32 points.
_IS_UNSEEN_CHANNEL = 3
"""The last feature of `compute_prior_features`. All later ones come from the signals."""

type _NamedFeatures = list[tuple[str, Features]]


class QueryScores(NamedTuple):
    """The factors of the mixture for one batch of queries.

    Attributes:
        context: The queries' context.
        sources: Normalized weights of rows of `Mixture.table`, for each query and component.
        weighted_sources: The same times the mixture weights, with one row for each query.
        totals: Each component's sum before normalization `[queries, components]`.
        own_share: The normalized habit score of each of `context.places`.
    """

    context: Context
    sources: CSRMatrix
    weighted_sources: CSRMatrix
    totals: np.ndarray
    own_share: np.ndarray


@dataclass(frozen=True)
class Candidates:
    """The candidate POIs of a batch of queries.

    Attributes:
        poi: The POIs `[queries, candidates]`, with `NO_POI` as padding.
        strength: Each candidate's approximate score in the mixture.
        scores: What `Retriever` needs to compute their features.
    """

    poi: Tensor
    strength: np.ndarray
    scores: QueryScores = field(repr=False)

    @property
    def is_visited(self) -> np.ndarray:
        """Whether the query's user has visited each candidate."""
        return self.scores.context.find_visited(self.poi.numpy()) >= 0

    def select(self, index: np.ndarray, is_valid: np.ndarray) -> Self:
        """Keep the candidates at `index` `[queries, n]`, with padding where not `is_valid`."""
        poi = np.where(is_valid, np.take_along_axis(self.poi.numpy(), index, 1), NO_POI)
        strength = np.take_along_axis(self.strength, index, 1)
        return replace(self, poi=torch.from_numpy(poi), strength=strength)


class Retriever:
    """Selects a few hundred candidates for each query, and computes their features.

    It runs on the CPU, in Numba kernels that release the GIL.

    Args:
        history: The stored check-ins, on the CPU.
        signals: Signals that were built on `history`.

    Attributes:
        names: The feature names of a `"pair"` of query and candidate, of a `"query"` and of a
            `"checkin"`, in channel order.
        num_new: The default number of unvisited candidates for a query.
        is_unseen: Which POIs the signals' tables lack, with a last entry for those that exist
            only in `recent`. For a user who visited one, the signals' pair features are 0.

    Example:
        >>> from lbsn_pyg.nn.signals import Habits, Popularity
        >>> history, user = History(data), torch.tensor([0, 1])
        >>> retriever = Retriever(history, [Habits(history), Popularity(history)])
        >>> candidates = retriever.candidates(user, num_new=20, num_visited=0)
        >>> retriever.describe(user, candidates).shape
        torch.Size([2, 20, 32])
    """

    def __init__(self, history: History, signals: Sequence[Signal]) -> None:
        for signal in signals:
            if signal.history is not history:
                raise InputError(f"The signal {signal.name!r} was built on another History.")
        self.history, self.signals = history, signals
        self.num_new = _NUM_NEW if history.is_ordered else _NUM_NEW_UNORDERED
        self.is_unseen = np.append(history.num_visitors.numpy() == 0, True)
        self._signals_by_method = {
            method: [s for s in signals if getattr(type(s), method) is not getattr(Signal, method)]
            for method in ("evidence", "describe", "describe_query", "describe_checkins", "bias")
        }
        probe = Context(history, Queries.of(history.user[:1].repeat(2)))
        self.mixture = mixture.Mixture(history, self.evidence(probe))
        self.names = {
            level: [f"{prefix}: {name}" for prefix, features in parts for name in features]
            for level, parts in self._compute_features(self.candidates(probe, 2, 1)).items()
        }
        self._channel_order: dict[str, list[int]] = {}

    def reorder_features(self, names: dict[str, list[str]]) -> None:
        """Emit the same features in the order of `names`, which replaces `self.names`."""
        for level, current in self.names.items():
            if names[level] != current:
                order = self._channel_order.get(level, range(len(current)))
                self._channel_order[level] = [order[current.index(name)] for name in names[level]]
        self.names = names

    def candidates(
        self,
        queries: Queries | Tensor | Context,
        num_new: int | None = None,
        num_visited: int = NUM_VISITED,
    ) -> Candidates:
        """Select each query's top POIs that pass its filters, or return `queries.candidates`.

        Args:
            queries: The queries, their `Context`, or only their users.
            num_new: The number of unvisited POIs. The default is `self.num_new`.
            num_visited: The maximum number of visited POIs.
        """
        num_new = self.num_new if num_new is None else num_new
        for name, count in (("num_new", num_new), ("num_visited", num_visited)):
            if not isinstance(count, (int, Integral)) or count < 0:
                raise InputError(f"{name} must be a non-negative integer, not {count!r}.")
        context = self._get_context(queries)
        scores, queries = self.compute_scores(context, self.evidence(context)), context.queries
        if queries.candidates is not None:
            poi = queries.candidates.long().contiguous()
            return Candidates(poi, np.ones(poi.shape, np.float32), scores)

        history, tables = self.history, self.mixture
        rule = build_eligibility_rule(queries, history.num_pois, _RADIUS_MARGIN_KM)
        filters = rule, context.query_point, context.places
        pois, strength = mixture.select_new_candidates(
            (scores.weighted_sources.arrays, tables.table.arrays),
            (tables.popularity, tables.popularity_order, history.is_known, history.points),
            *filters,
            int(min(num_new, max(history.num_pois, self.num_new))),
            get_scratch_buffer(history.num_pois, np.float32),
        )
        if not queries.new_only:
            points = history.points, context.new_points
            count = int(min(num_visited, context.places.shape[1]))
            visited = mixture.select_visited_candidates(scores.own_share, points, *filters, count)
            pois = np.concatenate([pois, visited[0]], 1)
            strength = np.concatenate([strength, visited[1]], 1)
        # Sorting by POI gives ties to the lower index, and makes table reads sequential.
        keys = np.where(strength > 0, pois, NO_POI) << 32 | strength.view(np.int32)
        keys.sort()
        strength = keys.astype(np.int32).view(np.float32)
        return Candidates(torch.from_numpy(keys >> 32), strength, scores)

    def describe(self, queries: Queries | Tensor, candidates: Candidates) -> Tensor:
        """Return the pair and query features `[queries, candidates, channels]`, for any network.

        The first channel is the log-prior.
        """
        x, query, *_ = self.ranker_input(candidates)
        if len(queries) != len(x):
            raise InputError(f"Got {len(queries)} queries, but candidates for {len(x)}.")
        return torch.cat([x, query[:, None].expand(-1, x.size(1), -1)], 2)

    def features(self, candidates: Candidates) -> tuple[np.ndarray, ...]:
        """Return the pair, query and check-in features, then the check-ins' links to candidates.

        These are the arguments of `RankerInput.from_arrays`.
        """
        self._validate_candidates(candidates)
        context, poi = candidates.scores.context, np.ascontiguousarray(candidates.poi.numpy())
        checkins = context.checkins if self.names["checkin"] else context.checkins[:0]
        shapes = {"pair": poi.shape, "query": poi.shape[:1], "checkin": checkins.shape}
        stacked = {
            level: _stack_features(parts, (*shapes[level], len(self.names[level])))
            for level, parts in self._compute_features(candidates).items()
        }
        if (is_unseen := stacked["pair"][:, :, _IS_UNSEEN_CHANNEL] > 0).any():
            stacked["pair"][is_unseen, _IS_UNSEEN_CHANNEL + 1 :] = 0
        for level, order in self._channel_order.items():
            stacked[level] = stacked[level].take(order, -1)
        links = link_checkins_to_candidates(
            checkins,
            context.checkin_ptr,
            poi,
            self.history.categories,
            context.new_categories,
            get_scratch_buffer(context.num_pois + self.history.num_categories),
        )
        return *stacked.values(), *links

    def ranker_input(self, candidates: Candidates) -> RankerInput:
        """Return the arguments of `HybridRanker` for `candidates`."""
        return RankerInput.from_arrays(*self.features(candidates))

    def bias(self, candidates: Candidates) -> np.ndarray | float:
        """Return the sum of the signals' `bias` terms, to be added to the ranker's scores."""
        self._validate_candidates(candidates)
        context, signals = candidates.scores.context, self._signals_by_method["bias"]
        terms = (signal.bias(context, candidates.poi) for signal in signals)
        return sum((np.asarray(term) for term in terms if term is not None), 0.0)

    def evidence(self, context: Context) -> dict[str, Evidence]:
        """Return the evidence of all signals, with keys of the form "signal name"."""
        context = self._get_context(context)
        return {
            f"{signal.name} {name}": component
            for signal in self._signals_by_method["evidence"]
            for name, component in signal.evidence(context).items()
        }

    def compute_scores(self, context: Context, evidence: dict[str, Evidence]) -> QueryScores:
        """Normalize the `evidence` and the habit scores of `context`."""
        tables, query_count = self.mixture, len(context)
        if tuple(evidence) != tables.feature_dtype.names:
            raise InputError(
                f"Signals must always return the same evidence: expected "
                f"{tables.feature_dtype.names}, but got {tuple(evidence)}."
            )
        # The empty first part keeps the dtypes when there is no evidence.
        parts = [(np.zeros(0, np.uint32), np.zeros(0, np.uint32), np.zeros(0, np.float32))]
        for (name, component), row_count in zip(evidence.items(), tables.layout[1], strict=True):
            sources = component.sources
            if not isinstance(sources, CSRMatrix) or sources.num_rows != query_count:
                sources = mixture.convert_sources(name, sources, query_count, int(row_count))
            parts.append(sources.arrays)
        ptrs, col, value = map(np.concatenate, zip(*parts, strict=True))
        sources, weighted_sources, totals = mixture.normalize_sources(
            ptrs.reshape(-1, query_count + 1), col, value, tables.layout, tables.weights
        )
        habit_scores = context.compute_habit_scores(_HABIT_HALF_LIFE)
        return QueryScores(
            context,
            CSRMatrix.from_arrays(sources, tables.table.num_rows),
            CSRMatrix.from_arrays(weighted_sources, tables.table.num_rows),
            totals,
            mixture.normalize_habit_scores(habit_scores, context.places),
        )

    def _get_context(self, queries: Queries | Tensor | Context) -> Context:
        if isinstance(queries, Context):
            if queries.history is not self.history:
                raise InputError("The Context or Candidates were built on another History.")
            return queries
        if isinstance(queries, Tensor) and queries.dim() == 1:
            queries = Queries.of(queries)
        if not isinstance(queries, Queries):
            raise InputError("queries must be Queries, a Context or a 1-D tensor of users.")
        return Context(self.history, queries)

    def _validate_candidates(self, candidates: Candidates) -> None:
        if not isinstance(candidates, Candidates):
            raise InputError("candidates must be the result of Retriever.candidates.")
        context, poi = self._get_context(candidates.scores.context), candidates.poi.numpy()
        if candidates.scores.totals.shape[1] != len(self.mixture.weights):
            raise InputError("The candidates come from a Retriever with other signals.")
        if poi.ndim != 2 or len(poi) != len(context) or poi.dtype != np.int64:
            raise InputError(
                f"Candidates.poi must be an int64 tensor of shape [{len(context)}, n], not "
                f"{poi.dtype} {list(poi.shape)}."
            )
        if np.count_nonzero((poi < NO_POI) | (poi >= context.num_pois)):
            raise InputError(f"Candidates.poi must be from {NO_POI} to {context.num_pois - 1}.")

    def _compute_features(self, candidates: Candidates) -> dict[str, _NamedFeatures]:
        """Return the features of each level, as pairs of a name prefix and `Features`."""
        context, sources, _, totals, own_share = candidates.scores
        tables, poi = self.mixture, candidates.poi.numpy()
        shares = sources.multiply_at(tables.table, poi).reshape(*poi.shape, len(tables.weights))
        poi_tables = tables.weights, tables.popularity, self.is_unseen
        prior = mixture.compute_prior_features(
            poi, context.find_visited(poi), own_share, shares, *poi_tables
        )
        pair: _NamedFeatures = [("mixture", PackedFeatures([prior]))]
        query: _NamedFeatures = [("mixture", {"has_history": context.places["poi"][:, 0] >= 0})]
        if len(tables.weights):
            log_shares, log_totals = np.log(shares, out=shares), np.log(totals + mixture.MIN_SHARE)
            pair.append(("share", PackedFeatures([log_shares.view(tables.feature_dtype)[..., 0]])))
            query.append(("total", PackedFeatures([log_totals.view(tables.feature_dtype)[..., 0]])))

        # Padding and new POIs are clamped to stored ones, whose features are then ignored.
        stored_poi = torch.from_numpy(np.minimum(np.maximum(poi, 0), self.history.num_pois - 1))
        signals = self._signals_by_method
        pair += [(s.name, s.describe(context, stored_poi)) for s in signals["describe"]]
        query += [(s.name, s.describe_query(context)) for s in signals["describe_query"]]
        checkin_signals = signals["describe_checkins"] if self.history.is_ordered else []
        checkin = [(s.name, s.describe_checkins(context)) for s in checkin_signals]
        return {"pair": pair, "query": query, "checkin": checkin}


def _stack_features(parts: _NamedFeatures, shape: tuple[int, ...]) -> np.ndarray:
    """Stack the features of `parts` along the last axis of a float32 array of `shape`."""
    out, channel = np.empty(shape, np.float32), 0
    if not out.size:
        return out
    for prefix, features in parts:
        try:
            if type(features) is PackedFeatures:
                for records in features.records:
                    raw_dtype = f"V{records.itemsize}"
                    target = np.ndarray(shape[:-1], raw_dtype, out, 4 * channel, out.strides[:-1])
                    target[...] = np.ndarray(records.shape, raw_dtype, records)
                    channel += records.itemsize // 4
            else:
                for values in features.values():
                    out[..., channel] = np.asarray(values)
                    channel += 1
        except (ValueError, IndexError) as error:
            raise InputError(
                f"The features of {prefix!r} must broadcast to {list(shape[:-1])} and always have "
                f"the same names: {error}"
            ) from None
    if channel != shape[-1]:
        raise InputError(f"The signals must always return {shape[-1]} features, not {channel}.")
    return out
