"""The network of the `hybrid` recommender."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lbsn_pyg.nn.conv.checkin_attention import CheckinAttention
from lbsn_pyg.ops.compiled import compile_kernel

_NUM_HEADS, _ATTENTION_CHANNELS = 6, 24
_MIN_STD = 0.1
_MAX_Z_SCORE = 6.0
"""Standardized features are clamped to this range, so that the network never extrapolates far."""

_LINEAR_SCALE = 0.3
"""Scales the linear term, whose many correlated inputs would otherwise make training overshoot."""


class RankerInput(NamedTuple):
    """The arguments of `HybridRanker`, as returned by `Retriever.ranker_input`.

    Attributes:
        x: Features of each query's candidates `[queries, candidates, in_channels]`.
        query: Features of the queries `[queries, query_channels]`.
        checkin: Features of the queries' check-ins `[checkins, checkin_channels]`.
        batch: Each check-in's query `[checkins]`.
        edge_index: From check-ins to the nodes of their POIs and of their categories `[2, edges]`.
        nodes: Each candidate's own node, and its category's `[queries, candidates, 2]`.
    """

    x: Tensor
    query: Tensor
    checkin: Tensor
    batch: Tensor
    edge_index: Tensor
    nodes: Tensor

    @classmethod
    def from_arrays(
        cls,
        x: np.ndarray,
        query: np.ndarray,
        checkin: np.ndarray,
        batch: np.ndarray,
        links: np.ndarray,
        category_index: np.ndarray,
    ) -> "RankerInput":
        """Build the input from the result of `Retriever.features`.

        Args:
            x, query, checkin, batch: The fields of the same names.
            links: For each check-in, the index among its query's candidates of its POI and of the
                first candidate of its category, or -1 `[checkins, 2]`.
            category_index: For each candidate, the index of the first candidate of its category,
                or -1 `[queries, candidates]`.
        """
        graph = _build_graph(batch, links, category_index)
        return cls(*map(torch.from_numpy, (x, query, checkin, batch, *graph)))

    def to(self, device: torch.device) -> "RankerInput":
        """Move the tensors from the CPU to `device`."""
        return self if device.type == "cpu" else RankerInput(*(part.to(device) for part in self))


class HybridRanker(nn.Module):
    r"""Scores candidates from their features. It has no per-user or per-POI parameters.

    .. math::
        \mathbf{z}_{q,p} = [\mathbf{x}_{q,p}, \mathbf{y}_p, \mathbf{y}_{\mathrm{category}(p)}],
        \qquad
        s(q, p) = x_{q,p,0} + \mathbf{g}_q^\top \mathbf{z}_{q,p} +
        \mathrm{MLP}(\mathbf{z}_{q,p}; \mathbf{b}_q)

    The first feature is a log-prior to which the network adds a residual, so the untrained network
    ranks by that prior. :math:`\mathbf{y}` holds the messages that `CheckinAttention` sends to
    the POI and to its category. The gates :math:`\mathbf{g}` and the MLP's biases
    :math:`\mathbf{b}` are computed from the query's features. A candidate's score does not depend
    on the other candidates.

    Args:
        in_channels: The number of features of a (query, POI) pair.
        query_channels: The number of features of a query.
        checkin_channels: The number of features of a check-in. With 0 there is no attention.
        hidden_channels: The width of the MLP.

    Attributes:
        feature_names: The `Retriever.names` that it was trained on, if `hybrid` trained it.

    Shapes:
        - **input:** the fields of `RankerInput`, or only `x`
        - **output:** `[queries, candidates]`

    Example:
        >>> x = torch.randn(2, 60, 5)
        >>> HybridRanker(in_channels=5)(x).equal(x[:, :, 0])
        True
    """

    def __init__(
        self,
        in_channels: int,
        query_channels: int = 1,
        checkin_channels: int = 0,
        hidden_channels: int = 48,
    ) -> None:
        super().__init__()
        self.pair_scaler, self.query_scaler = (
            _StandardScaler(in_channels),
            _StandardScaler(query_channels),
        )
        self.checkin_scaler = _StandardScaler(checkin_channels)
        self.feature_names: dict[str, list[str]] | None = None
        self.attention = None
        if checkin_channels:
            self.attention = CheckinAttention(checkin_channels, _ATTENTION_CHANNELS, _NUM_HEADS)
            self.attention_query = nn.Linear(query_channels, _ATTENTION_CHANNELS)
        heads = _NUM_HEADS if checkin_channels else 0
        # The sizes of the MLP's biases, of the linear term's weights and of the output gates.
        self.condition_sizes = [
            hidden_channels,
            in_channels + 2 * heads,
            (hidden_channels + 1) // 2,
        ]
        self.lin = nn.Linear(in_channels + 2 * heads, hidden_channels, bias=False)
        self.hidden = nn.Linear(hidden_channels, self.condition_sizes[2])
        self.query = nn.Linear(query_channels + heads, hidden_channels)
        self.conditions = nn.Linear(hidden_channels, sum(self.condition_sizes))
        nn.init.zeros_(self.conditions.weight)
        nn.init.zeros_(self.conditions.bias)

    def standardize(self, x: Tensor, query: Tensor, checkin: Tensor) -> None:
        """Fit the input scalers to samples of the three feature levels, each `[n, channels]`."""
        self.pair_scaler.fit(x)
        self.query_scaler.fit(query)
        self.checkin_scaler.fit(checkin)

    def forward(self, x: Tensor, query: Tensor | None = None, *checkins: Tensor) -> Tensor:
        query = x.new_zeros(len(x), 1) if query is None else self.query_scaler(query)
        z = self.pair_scaler(x)
        if self.attention is not None:
            checkin, batch, edge_index, nodes = checkins
            checkin, sizes = self.checkin_scaler(checkin), (len(batch), nodes.numel() + 1)
            messages, totals = self.attention(
                checkin, edge_index, batch, self.attention_query(query), sizes
            )
            z = torch.cat([z, F.embedding(nodes, messages).flatten(2)], 2)
            query = torch.cat([query, totals], 1)
        conditions = self.conditions(F.silu(self.query(query)))[:, None]
        biases, linear_weights, gates = conditions.split(self.condition_sizes, 2)
        hidden = self.hidden(self.lin(z).add_(biases).relu_()).relu_()
        residual = torch.baddbmm(gates @ hidden.mT, linear_weights, z.mT, alpha=_LINEAR_SCALE)
        return residual[:, 0] + x[:, :, 0]


@compile_kernel
def _build_graph(batch: np.ndarray, links: np.ndarray, category_index: np.ndarray) -> tuple:
    """Return `edge_index` and `nodes`.

    Candidate `c` has node `2c`, and a category has node `2c + 1` of its first candidate `c`. An
    extra last node, which receives no message, stands for the unknown category.
    """
    query_count, width = category_index.shape
    nodes = np.empty((query_count, width, 2), np.int64)
    for query in range(query_count):
        for i in range(width):
            first = category_index[query, i]
            nodes[query, i, 0] = 2 * (query * width + i)
            nodes[query, i, 1] = 2 * (query * width + first) + 1 if first >= 0 else nodes.size
    edge_count = 0
    for checkin in range(len(batch)):
        edge_count += int(links[checkin, 0] >= 0) + int(links[checkin, 1] >= 0)
    edge_index, edge = np.empty((2, edge_count), np.int64), 0
    for checkin in range(len(batch)):
        for link in range(2):
            if links[checkin, link] >= 0:
                edge_index[0, edge] = checkin
                edge_index[1, edge] = 2 * (batch[checkin] * width + links[checkin, link]) + link
                edge += 1
    return edge_index, nodes


class _StandardScaler(nn.Module):
    """Standardizes features with the mean and standard deviation of a sample."""

    shift: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    @torch.no_grad()
    def fit(self, sample: Tensor) -> None:
        if sample.numel():
            std = sample.std(0, correction=0)
            # A constant feature gets the scale 0, since its weights were never trained.
            self.scale.copy_((std > 1e-4) / std.clamp(min=_MIN_STD))
            self.shift.copy_(-sample.mean(0) * self.scale)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale).clamp_(-_MAX_Z_SCORE, _MAX_Z_SCORE)
