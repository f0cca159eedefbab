"""Collaborative filtering on the user-POI matrix: by user, by POI, and by low-rank projection."""

from functools import cached_property
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lbsn_pyg.history.context import Context
from lbsn_pyg.nn.signals.base import (
    Evidence,
    Features,
    PackedFeatures,
    PoiGraphSignal,
    Signal,
    Tables,
    log32,
    make_feature_dtype,
)
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.svd import compute_right_singular_vectors
from lbsn_pyg.schema import POI, USER

_MAX_VISITORS_PER_POI, _MAX_POIS_PER_NEIGHBOR = 256, 64
_NUM_NEIGHBORS, _NUM_NEAREST_NEIGHBORS = 64, 12
_NUM_SIMILAR_POIS, _NUM_REVERSE_POIS, _NUM_INTERMEDIATE_POIS = 48, 192, 32
_SIMILAR_POIS_PER_VISITOR = 12
"""Most POIs have one or two visitors, so their similarities are noisy and would fill the table."""

_SHARPENING_POWER = 3
"""A sum of similarities to this power is dominated by its largest term."""

_MIN_RANK, _MAX_RANK = 32, 512
_MAX_RANK_ORDERED = 128  # In ordered data, `Transitions` captures most of the higher components.
_NODES_PER_COMPONENT = 24
_MAX_FACTOR_ELEMENTS = 2**27
_NUM_BANDS = 4
_IMPUTED_NORM_QUANTILE = 0.1
_PROJECTION_SCALE = 1 / 30

_LOW_RANK_FEATURES = make_feature_dtype(
    *(f"projection_{band + 1}" for band in range(_NUM_BANDS)), "cosine", "leverage"
)


class SimilarUsers(Signal):
    """User-based nearest neighbors: the POIs of the users who share the most POIs with this one.

    Example:
        User 0 is never their own neighbor.

        >>> from lbsn_pyg.nn.signals import History, Queries
        >>> context = Context(History(data), Queries.of(torch.tensor([0])))
        >>> neighbors = SimilarUsers(context.history).evidence(context)["neighbors"].sources.col
        >>> len(neighbors) > 0, 0 in neighbors
        (True, False)
    """

    name = "similar_users"

    @override
    def prepare(self) -> None:
        interests = self.history.interests
        normalized = interests.scale(rows=(interests.sum_rows().numpy() + 1e-9) ** -0.5)
        visitors = normalized.t().keep_top_k(_MAX_VISITORS_PER_POI)
        self._visitors = visitors.scale(rows=self.history.poi_degree**-0.5)
        self._pois = normalized.keep_top_k(_MAX_POIS_PER_NEIGHBOR)

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        neighbors = context.interests.multiply_top_k(
            self._visitors, _NUM_NEIGHBORS, exclude=context.user_indicator
        )
        sharpened = CSRMatrix.from_arrays(_sharpen_rows(neighbors.arrays), neighbors.num_cols)
        nearest = sharpened.keep_top_k(_NUM_NEAREST_NEIGHBORS)
        reason = "people who share your places go there"
        return {
            "neighbors": Evidence(neighbors, self._pois, 0.5, reason, min_sources=3),
            "nearest_neighbors": Evidence(nearest, self._pois, 0.25),
        }


class SimilarPois(PoiGraphSignal):
    """Item-based nearest neighbors: the POIs that share the most visitors with the user's POIs.

    Example:
        The similarity graph has no self-loops.

        >>> from lbsn_pyg.nn.signals import History
        >>> similarity = SimilarPois(History(data)).graphs["similarity"].to_dense()
        >>> bool(similarity.any()), bool(similarity.diagonal().any())
        (True, False)
    """

    name = "similar_pois"

    @override
    def compute_graphs(self) -> dict[str, CSRMatrix]:
        pairs, poi_degree = self.history.interests.binarize(), self.history.poi_degree
        user_degree = pairs.lengths.numpy().clip(min=1)
        pois = pairs.scale(rows=user_degree**-0.5, cols=poi_degree**-0.3)
        # For a popular POI, keep the visitors with the fewest POIs, who are the most informative.
        visitors = pairs.scale(rows=1 / user_degree).t().keep_top_k(2 * _MAX_VISITORS_PER_POI)
        visitors = visitors.binarize().scale(rows=poi_degree**-0.7)
        diagonal = CSRMatrix.identity(self.history.num_pois)
        similarity = visitors.multiply_top_k(pois, _NUM_SIMILAR_POIS, exclude=diagonal)
        return {"similarity": similarity.keep_top_k(_SIMILAR_POIS_PER_VISITOR * poi_degree)}

    @override
    def prepare(self) -> None:
        super().prepare()
        if not self.history.is_ordered:
            similarity = self.graphs["similarity"]
            self._sharpened = similarity.with_values(similarity.value**_SHARPENING_POWER)
            self._reverse = similarity.normalize_rows(1e-9).t().keep_top_k(_NUM_REVERSE_POIS)

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        similarity, interests = self.graphs["similarity"], context.interests
        intermediate = interests.multiply_top_k(similarity, _NUM_INTERMEDIATE_POIS)
        evidence = {
            "one_hop": Evidence(interests, similarity, 0.75),
            "two_hop": Evidence(intermediate, similarity, 0.25),
        }
        if self.history.is_ordered:
            return evidence | {"latest_one_hop": Evidence(context.latest, similarity, 0.25)}
        # Unordered data has no transitions, so two more variants of the similarity pay off.
        return evidence | {
            "sharpened": Evidence(interests, self._sharpened, 0),
            "reverse": Evidence(interests, self._reverse, 0.25),
        }


class LowRank(Signal):
    """The user's visits, projected on the leading singular vectors of the normalized visit matrix.

    A POI's factors are quantized to int8 with one scale, since reading them dominates the cost.

    Example:
        >>> from lbsn_pyg.nn.signals import History
        >>> signal = LowRank(History(data))
        >>> signal.tables["factors"].dtype, signal.vectors["user"].shape
        (torch.int8, torch.Size([60, 32]))
    """

    name = "low_rank"

    @override
    def precompute(self) -> Tables:
        history = self.history
        node_count = min(history.num_users, history.num_pois)
        rank = min(node_count // _NODES_PER_COMPONENT, _MAX_FACTOR_ELEMENTS // history.num_pois)
        max_rank = _MAX_RANK_ORDERED if history.is_ordered else _MAX_RANK
        rank = min(max(rank - rank % _MIN_RANK, _MIN_RANK), max_rank)
        factors = compute_right_singular_vectors(self._normalize_visits(), rank)
        scale, norm = factors.abs().amax(1) / 127, factors.norm(dim=1)
        factors = factors.div_(scale[:, None] + 1e-30).round_().to(torch.int8)
        factors = F.pad(factors, (0, rank - factors.size(1)))
        return {"factors": factors, "scale": scale, "norm": norm}

    @override
    @classmethod
    def reindex_tables(cls, tables: Tables, new_index: np.ndarray, num_pois: int) -> Tables:
        index = torch.from_numpy(new_index)
        return {
            name: table.new_zeros(num_pois, *table.shape[1:]).index_copy_(0, index, table)
            for name, table in tables.items()
        }

    @override
    def prepare(self) -> None:
        self._factors = self.tables["factors"].numpy()
        scale, norm = self.tables["scale"].numpy(), self.tables["norm"].numpy()
        # A POI that was added after the SVD has no factors. Impute a weakly connected POI's norm.
        norm = np.where(norm > 0, norm, np.quantile(norm[norm > 0], _IMPUTED_NORM_QUANTILE))
        sqrt_degree = np.sqrt(self.history.poi_degree)
        self._poi_scales = np.stack([scale, sqrt_degree, norm], 1, dtype=np.float32)

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        values = _project_visits(context.places, poi.numpy(), self._factors, self._poi_scales)
        return PackedFeatures([values.view(_LOW_RANK_FEATURES)[..., 0]])

    @cached_property
    def vectors(self) -> dict[str, Tensor]:
        """Embeddings by node type. The cosine of two POIs reflects their shared visitors."""
        matrix = self._normalize_visits()
        users = matrix @ (self.tables["factors"] * self.tables["scale"][:, None])
        # Projecting back from the users also gives a vector to each POI added after the SVD.
        pois = matrix.t() @ F.normalize(users, dim=0, eps=1e-6)
        return {POI: pois, USER: (users * self.history.visits.lengths.sqrt()[:, None])[:-1]}

    def _normalize_visits(self) -> CSRMatrix:
        """Return the binary user-POI matrix with symmetric degree normalization."""
        visits, num_visitors = self.history.visits, self.history.num_visitors
        return visits.binarize().scale(visits.lengths.float().rsqrt(), num_visitors.rsqrt())


@compile_kernel
def _sharpen_rows(matrix: tuple) -> tuple:
    """Normalize each row of a sparse matrix, and raise its values to `_SHARPENING_POWER`."""
    ptr, col, value = matrix
    sharpened = np.empty(len(value), np.float32)
    for row in range(len(ptr) - 1):
        total = 1e-9
        for entry in range(ptr[row], ptr[row + 1]):
            total += value[entry]
        for entry in range(ptr[row], ptr[row + 1]):
            sharpened[entry] = (value[entry] / total) ** _SHARPENING_POWER
    return ptr, col, sharpened


@compile_kernel
def _project_visits(
    visited: np.ndarray, pois: np.ndarray, factors: np.ndarray, poi_scales: np.ndarray
) -> np.ndarray:
    """Compute `_LOW_RANK_FEATURES`. Projection n uses the first n bands of singular vectors.

    Args:
        visited: `Context.places`.
        pois: The candidates `[queries, n]`.
        factors: The quantized singular vectors `[num_pois, rank]`.
        poi_scales: Each POI's quantization scale, square root of its degree, and factor norm.
    """
    out, rank = np.empty((*pois.shape, _NUM_BANDS + 2), np.float32), factors.shape[1]
    user, band_width = np.empty(rank, np.float32), np.uint64(rank // _NUM_BANDS)
    for query in range(len(pois)):
        for j in range(rank):
            user[j] = 0
        for totals in visited[query]:
            poi = np.int64(totals.poi)
            if 0 <= poi < len(factors):
                weight = poi_scales[poi, 0] / poi_scales[poi, 1]
                for j in range(rank):
                    user[j] += weight * np.float32(factors[poi, j])
        squared_norm = np.float32(0)
        for j in range(rank):
            squared_norm += user[j] * user[j]
        user_norm = np.sqrt(squared_norm) + 1e-3
        for i in range(pois.shape[1]):
            dot, poi = np.float32(0), pois[query, i]
            scale, sqrt_degree = poi_scales[poi, 0], poi_scales[poi, 1]
            for band in range(_NUM_BANDS):
                start = np.uint64(band) * band_width
                for k in range(band_width):
                    dot += user[start + k] * np.float32(factors[poi, start + k])
                projection = dot * scale * sqrt_degree / _PROJECTION_SCALE
                out[query, i, band] = np.copysign(log32(1 + abs(projection)), projection)
            poi_norm = poi_scales[poi, 2] + 1e-3
            out[query, i, _NUM_BANDS] = dot * scale / (poi_norm * user_norm)
            out[query, i, _NUM_BANDS + 1] = log32(poi_norm)
    return out
