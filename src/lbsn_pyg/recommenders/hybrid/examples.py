"""Training examples: the features of a sample of each training query's candidates."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.nn.models.hybrid_ranker import RankerInput
from lbsn_pyg.nn.signals import Context, History, Retriever
from lbsn_pyg.ops.segments import compute_pointers, expand_ranges
from lbsn_pyg.recommenders.hybrid.chunks import map_in_threads, split_into_chunks
from lbsn_pyg.recommenders.hybrid.folds import Fold, generate_folds
from lbsn_pyg.recommenders.training.distributed import DistributedContext
from lbsn_pyg.recommenders.training.progress import create_progress_bar

_MAX_EXAMPLES, _SAMPLE_SIZE = 120_000, 40
_MAX_EXAMPLES_UNORDERED, _SAMPLE_SIZE_UNORDERED = 30_000, 96
"""In unordered data an example is a user with many targets, so it needs more candidates."""

_MAX_STANDARDIZATION_EXAMPLES = 2000
_SAMPLING_POWER = 0.6
_UNSEEN_FRACTION = 0.03
"""The fraction of POIs masked as unseen during training (cold-start dropout)."""


@dataclass(frozen=True)
class TrainingExamples:
    """The arguments of `RankerInput.from_arrays` for many queries, in half precision, with labels.

    Attributes:
        user: Each example's user `[examples]`.
        log_weight: Each sampled candidate's log importance weight, or `-inf` for padding
            `[examples, candidates]`.
        is_visited, is_target: `[examples, candidates]`.
        num_checkins: Each example's number of rows in `checkin` and `links`.
    """

    user: Tensor
    log_weight: Tensor
    is_visited: Tensor
    is_target: Tensor
    x: Tensor
    query: Tensor
    category_index: Tensor
    num_checkins: Tensor
    checkin: Tensor
    links: Tensor

    def __len__(self) -> int:
        return len(self.user)

    def sample_features(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pair, query and check-in features of evenly spaced examples."""
        step = 1 + len(self) // _MAX_STANDARDIZATION_EXAMPLES
        rows = torch.arange(0, len(self), step, device="cpu")
        x, query, checkin, *_ = self.collate(rows)
        return x[self.log_weight[rows].isfinite()], query, checkin

    def count_targets(self) -> tuple[int, int, int]:
        """Return the numbers of revisit targets, of first-visit targets, and of users."""
        revisits = int((self.is_target & self.is_visited).sum())
        return revisits, int(self.is_target.sum()) - revisits, len(self.user.unique())

    def restrict_candidates(self, to_visited: bool) -> Self:
        """Mask the unvisited candidates if `to_visited`, and otherwise the visited ones."""
        is_masked = self.is_visited != to_visited
        is_target = self.is_target & ~is_masked
        # An example with no remaining target keeps its candidates, so that its loss is 0, not NaN.
        is_padding = is_masked & is_target.any(1, keepdim=True)
        log_weight = self.log_weight.masked_fill(is_padding, -torch.inf)
        return replace(self, log_weight=log_weight, is_target=is_target)

    def collate(self, rows: Tensor) -> RankerInput:
        """Return the examples at `rows` as a float32 batch."""
        entries, batch = expand_ranges(self._checkin_ptr[rows], self.num_checkins[rows])
        x, query, category_index = (
            values.index_select(0, rows) for values in (self.x, self.query, self.category_index)
        )
        checkin, links = (values.index_select(0, entries) for values in (self.checkin, self.links))
        parts = x.float(), query.float(), checkin.float(), batch, links.int(), category_index.int()
        return RankerInput.from_arrays(*(part.numpy() for part in parts))

    @cached_property
    def _checkin_ptr(self) -> Tensor:
        return compute_pointers(self.num_checkins)


def build_examples(
    history: History,
    build_retriever: Callable[[History], Retriever],
    distributed_context: DistributedContext,
    progress: bool | None,
) -> TrainingExamples | None:
    """Build this rank's shard of the examples, or return None if no target is a candidate."""
    parts: list[TrainingExamples] = []
    max_examples = _MAX_EXAMPLES if history.is_ordered else _MAX_EXAMPLES_UNORDERED
    sample_size = _SAMPLE_SIZE if history.is_ordered else _SAMPLE_SIZE_UNORDERED
    rank, world_size = distributed_context.rank, distributed_context.size
    for number, fold in enumerate(generate_folds(history, max_examples), start=1):
        shard = torch.arange(len(fold.queries))[rank::world_size]
        shard_chunks = split_into_chunks(fold.history, fold.queries[shard], 2 * sample_size)
        chunks = [shard[rows] for rows in shard_chunks if len(rows)]
        seed = int(torch.randint(2**62, ()))
        retriever = build_retriever(fold.history)
        retriever.is_unseen |= torch.rand(len(retriever.is_unseen)).numpy() < _UNSEEN_FRACTION
        build_chunk = partial(_build_chunk, retriever, fold, sample_size, seed)
        bar = create_progress_bar(chunks, f"hybrid, fold {number}", "chunk", progress)
        parts += [part for part, _ in zip(map_in_threads(build_chunk, chunks), bar, strict=True)]
        del build_chunk, retriever, fold  # Free this fold's tables before the next are built.
    if not sum(map(len, parts)):
        return None
    columns = {f.name: [getattr(part, f.name) for part in parts] for f in fields(TrainingExamples)}
    parts.clear()  # Each column's parts can then be freed as soon as it is concatenated.
    return TrainingExamples(*(torch.cat(columns.pop(name)) for name in list(columns)))


def sample_candidates(
    strength: np.ndarray, is_target: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `size` candidates of each query by priority sampling. All targets are included.

    Returns:
        The candidates' indices `[queries, size]`, and the log importance weights that make the
        softmax's denominator unbiased.
    """
    padding = (0, 0), (0, max(size + 1 - strength.shape[1], 0))
    weight = np.pad(np.where(is_target, np.inf, strength**_SAMPLING_POWER), padding)
    priority = weight / (1 - rng.random(weight.shape, np.float32))
    order = np.argpartition(-priority, size, axis=1)
    index, threshold = order[:, :size], np.take_along_axis(priority, order[:, size, None], 1)
    weight = np.take_along_axis(weight, index, 1)
    log_weight = np.log((threshold / (weight + 1e-30)).clip(min=1))
    return index.clip(max=strength.shape[1] - 1), np.where(weight > 0, log_weight, -np.inf)


def _build_chunk(
    retriever: Retriever, fold: Fold, sample_size: int, seed: int, rows: Tensor
) -> TrainingExamples:
    """Build the examples for the queries of `fold` at `rows`."""
    context = Context(fold.history, fold.queries[rows], validate=False)
    candidates = retriever.candidates(context)
    is_target = fold.targets[rows].find_offsets(candidates.poi.numpy()) >= 0
    rng = np.random.default_rng([seed, int(rows[0])])
    index, log_weight = sample_candidates(candidates.strength, is_target, sample_size, rng)
    is_target = np.take_along_axis(is_target, index, 1) & np.isfinite(log_weight)
    candidates = candidates.select(index, np.isfinite(log_weight))
    features = map(torch.from_numpy, retriever.features(candidates))
    x, query, checkin, batch, links, category_index = features

    # A query with no target among its candidates would have no gradient.
    is_kept = torch.from_numpy(is_target.any(1))
    kept, kept_checkins = is_kept.nonzero()[:, 0], is_kept[batch].nonzero()[:, 0]
    return TrainingExamples(
        user=context.user[kept],
        log_weight=torch.from_numpy(log_weight).float()[kept],
        is_visited=torch.from_numpy(candidates.is_visited)[kept],
        is_target=torch.from_numpy(is_target)[kept],
        x=x.half().index_select(0, kept),
        query=query[kept].half(),
        category_index=category_index[kept].short(),
        num_checkins=batch.bincount(minlength=len(rows))[kept],
        checkin=checkin.half().index_select(0, kept_checkins),
        links=links.short().index_select(0, kept_checkins),
    )
