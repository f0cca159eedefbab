"""The `hybrid` recommender."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, override

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError, OutdatedStateError
from lbsn_pyg.history.queries import NO_POI
from lbsn_pyg.io.tensor_file import add_prefix, strip_prefix
from lbsn_pyg.nn.models.hybrid_ranker import HybridRanker
from lbsn_pyg.nn.signals import SIGNALS, Context, History, LowRank, Queries, Retriever, Signal
from lbsn_pyg.nn.signals.retriever import NUM_VISITED
from lbsn_pyg.recommenders.base import Recommender, State
from lbsn_pyg.recommenders.hybrid.chunks import map_in_threads, split_into_chunks
from lbsn_pyg.recommenders.hybrid.examples import TrainingExamples, build_examples
from lbsn_pyg.recommenders.hybrid.objective import RankerObjective
from lbsn_pyg.recommenders.hybrid.reasons import explain_recommendations
from lbsn_pyg.recommenders.options import Count
from lbsn_pyg.recommenders.serving.ranking import ScoredCandidates
from lbsn_pyg.recommenders.training.loop import train
from lbsn_pyg.recommenders.training.seeding import use_seed

_MIN_TARGETS, _MIN_USERS = 200, 16
"""With fewer, training would fit noise, so the untrained ranker scores by its prior."""

_MIN_TARGETS_PER_TYPE = 20
"""The revisits and the first visits needed to calibrate one against the other. A table with one
row for each (user, POI) pair has no revisits, even if its users do return."""

_UNCALIBRATED_REVISIT_BONUS = 100.0  # In log-odds.
_MAX_CACHE_GROWTH = 0.05
"""`update` reuses the signals' saved tables until the check-ins have grown by this fraction."""


@dataclass(kw_only=True, eq=False)
class Hybrid(Recommender):
    """Retrieves candidates with habit and graph signals, and ranks them with a small network.

    The network is trained to predict held-out check-ins from the remaining ones. At inference,
    the signals use all check-ins, including updates and `recent`. See docs/hybrid.md.

    Args:
        without: The names of signals in `lbsn_pyg.nn.signals.SIGNALS` to leave out.
        hidden_channels: The width of the network.
        max_epochs: The maximum number of epochs. Large data sets use only two or three.
        patience: The number of epochs without a better validation score before training stops.

    Attributes:
        retriever: The `Retriever` that selects candidates and computes their features.
        module: The trained `HybridRanker`.

    Example:
        >>> model = Hybrid(without=("friends",), max_epochs=1).fit(lbsn)
        >>> recent = [{"poi": lbsn.checkins["poi"].iloc[0], "time": "2024-07-05 18:30"}]
        >>> len(model.recommend(42, k=3, recent=recent))
        3
    """

    name = "hybrid"
    can_update = True
    uses_recent = True
    can_start_from_module = True

    without: tuple[str, ...] = ()
    hidden_channels: Count = 48
    max_epochs: int = 6
    patience: int = 2

    @override
    def check_options(self) -> None:
        names = [signal_type.name for signal_type in SIGNALS]
        for name in set(self.without) - set(names):
            raise InputError(f"There is no signal {name!r}. `without` accepts: {', '.join(names)}.")

    @override
    def learn(self, lbsn: LBSN) -> State:
        history = self.history.on_cpu
        types = [cls for cls in SIGNALS if cls.applies(history) and cls.name not in self.without]
        build_retriever = partial(_build_retriever, types)
        with torch.device("cpu"):
            examples = build_examples(history, build_retriever, self.world, self.progress)
        self.retriever = build_retriever(history)
        ranker = self._initialize_ranker(self.retriever.names)
        weights, is_calibrated = self._train_ranker(ranker, examples)
        layout = {"signals": [cls.name for cls in types], "features": self.retriever.names}
        return {
            "layout": torch.frombuffer(bytearray(json.dumps(layout).encode()), dtype=torch.uint8),
            "weighs_returns": torch.from_numpy(np.array(is_calibrated)),
            **add_prefix("ranker", weights),
            **_export_cache(self.retriever.signals, len(history.user), history.num_visitors > 0),
        }

    @override
    def relearn(self, previous: Self | None) -> State:
        history, types = self.history.on_cpu, self._get_signal_types()
        if not all(cls.applies(history) for cls in types):  # The last friendship may be forgotten.
            with use_seed(self.seed, self.device):
                return self.learn(self.lbsn)
        row_count = int(self.state["cache.rows"])
        if previous is None or len(history.user) > row_count * (1 + _MAX_CACHE_GROWTH):
            signals = [cls(history) for cls in types]
            row_count, has_poi = len(history.user), history.num_visitors > 0
        else:
            new_index = self.lbsn.poi_ids.rows(previous.lbsn.poi_ids.values)
            signals = [
                cls(history, cls.reindex_tables(self._get_tables(cls), new_index, history.num_pois))
                for cls in types
            ]
            has_poi = self.state["cache.has_poi"].new_zeros(history.num_pois)
            has_poi[torch.from_numpy(new_index)] = self.state["cache.has_poi"]
        self.retriever = Retriever(history, signals)
        learned = {name: x for name, x in self.state.items() if not name.startswith("cache.")}
        return learned | _export_cache(signals, row_count, has_poi)

    @override
    def prepare(self) -> None:
        if "layout" not in self.state:
            raise OutdatedStateError("The file holds an earlier design of hybrid.")
        names, history = self._decode_layout()["features"], self.history.on_cpu
        # `learn` and `relearn` have already built the retriever, but `load` has not.
        if "retriever" not in vars(self) or self.retriever.history is not history:
            signals = [cls(history, self._get_tables(cls)) for cls in self._get_signal_types()]
            self.retriever = Retriever(history, signals)
        if any(set(names[level]) != set(self.retriever.names[level]) for level in names):
            raise OutdatedStateError("The file's features are not those that the signals give now.")
        self.retriever.is_unseen[:-1] = ~self.state["cache.has_poi"].numpy()
        self.retriever.reorder_features(names)  # The order in which the weights were trained.
        ranker = self._create_ranker(names, "meta")  # The meta device consumes no random numbers.
        ranker.load_state_dict(strip_prefix("ranker", self.state), assign=True)
        self.module, self._is_calibrated = ranker.eval(), bool(self.state["weighs_returns"])

    @override
    def cost_per_query(self, k: int) -> int:
        return sum(self._count_candidates(k, new_only=False))

    @override
    def shortlist(self, queries: Queries) -> ScoredCandidates:
        queries = queries.to("cpu")
        if len(queries) == 1:
            scores, pois = self._score_candidates(queries)
            return torch.from_numpy(scores), torch.from_numpy(pois)
        width = sum(self._count_candidates(queries.k, queries.new_only))
        shape = len(queries), width if queries.candidates is None else queries.candidates.size(1)
        scores, pois = np.zeros(shape, np.float32), np.full(shape, NO_POI)
        chunks = split_into_chunks(self.retriever.history, queries, shape[1])
        results = map_in_threads(lambda rows: self._score_candidates(queries[rows]), chunks)
        for rows, (chunk_scores, chunk_pois) in zip(chunks, results, strict=True):
            cells = rows.numpy(), slice(chunk_pois.shape[1])
            scores[cells], pois[cells] = chunk_scores, chunk_pois
        return torch.from_numpy(scores), torch.from_numpy(pois)

    @override
    def reasons(self, queries: Queries, pois: Tensor) -> list[str]:
        return explain_recommendations(self.retriever, self.lbsn, queries.to("cpu"), pois.cpu())

    @override
    def vectors(self) -> State:
        for signal in self.retriever.signals:
            if isinstance(signal, LowRank):
                return signal.vectors
        raise InputError("This model has no embeddings: it was fitted without 'low_rank'.")

    def _score_candidates(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Retrieve and score the candidates of `queries`, which the caller has validated."""
        retriever = self.retriever
        context = Context(retriever.history, queries, validate=False)
        counts = self._count_candidates(queries.k, queries.new_only)
        candidates = retriever.candidates(context, *counts)
        inputs, bias = retriever.ranker_input(candidates), retriever.bias(candidates)
        if not self._is_calibrated:
            bias = bias + np.float32(_UNCALIBRATED_REVISIT_BONUS) * candidates.is_visited
        with torch.inference_mode():
            scores = self.module(*inputs.to(self.device)).cpu().numpy()
        return scores + bias, candidates.poi.numpy()

    def _train_ranker(
        self, ranker: HybridRanker, examples: TrainingExamples | None
    ) -> tuple[State, bool]:
        """Return the weights, and whether revisits are calibrated against first visits."""
        context = self.world
        counts = np.array(context.gather(examples.count_targets() if examples else (0, 0, 0)))
        (revisits, first_visits, _), user_count = counts.sum(0), counts[:, 2].min()
        has_enough_data = revisits + first_visits >= _MIN_TARGETS and user_count >= _MIN_USERS
        if not (examples and has_enough_data and self.max_epochs):
            return ranker.state_dict(), True
        is_calibrated = min(revisits, first_visits) >= _MIN_TARGETS_PER_TYPE
        if not is_calibrated:
            examples = examples.restrict_candidates(to_visited=revisits > first_visits)
        if self.start_from is None:
            ranker.standardize(*examples.sample_features())
        objective = RankerObjective(ranker.to(self.device), examples, self.max_epochs, context)
        options = self.patience, self.name, self.progress, context
        weights, _ = train(
            objective, objective.epochs, objective.compute_validation_score, *options
        )
        return weights, is_calibrated

    def _initialize_ranker(self, names: dict[str, list[str]]) -> HybridRanker:
        """Return a ranker with random weights, or with those of `start_from`."""
        ranker, source = self._create_ranker(names, "cpu"), self.start_from
        if source is not None:
            if not (
                isinstance(source, HybridRanker)
                and source.condition_sizes == ranker.condition_sizes
                and source.feature_names == names
            ):
                raise InputError(
                    "start_from must be the `module` of a hybrid with the same options, fitted on "
                    "data with the same columns."
                )
            ranker.load_state_dict(source.state_dict())
        return ranker

    def _create_ranker(self, names: dict[str, list[str]], device: str) -> HybridRanker:
        pair_channels, query_channels, checkin_channels = map(len, names.values())
        with torch.device(device):
            ranker = HybridRanker(
                pair_channels, query_channels, checkin_channels, self.hidden_channels
            )
        ranker.feature_names = names
        return ranker

    def _count_candidates(self, k: int, new_only: bool) -> tuple[int, int]:
        """Return the numbers of unvisited and of visited candidates for a list of length `k`."""
        num_new = self.retriever.num_new + (NUM_VISITED if new_only else 0)
        return min(max(num_new, k), self.history.num_pois), 0 if new_only else max(NUM_VISITED, k)

    def _decode_layout(self) -> dict[str, Any]:
        """Return the stored names of the signals and of their features."""
        return json.loads(self.state["layout"].cpu().numpy().tobytes())

    def _get_signal_types(self) -> list[type[Signal]]:
        """Return the classes of the signals that the model was fitted with."""
        types, names = {cls.name: cls for cls in SIGNALS}, self._decode_layout()["signals"]
        for name in names - types.keys():
            raise InputError(f"This model reads the signal {name!r}. Append it to SIGNALS first.")
        return [types[name] for name in names]

    def _get_tables(self, signal_type: type[Signal]) -> State:
        return strip_prefix(f"cache.{signal_type.name}", self.state)


def _build_retriever(signal_types: Sequence[type[Signal]], history: History) -> Retriever:
    return Retriever(history, [cls(history) for cls in signal_types])


def _export_cache(signals: Sequence[Signal], row_count: int, has_poi: Tensor) -> State:
    """Return the tables of `signals`, with the check-in count and POIs that they were built on."""
    cache = {"cache.rows": torch.tensor(row_count, device="cpu"), "cache.has_poi": has_poi}
    for signal in signals:
        cache |= add_prefix(f"cache.{signal.name}", signal.tables)
    return cache
