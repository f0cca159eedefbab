"""Attention from a user's check-ins to candidate POIs."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

_MAX_LOGIT = 20.0
"""Logits are clamped to this magnitude, so that sums of their exponentials cannot overflow."""

_EPSILON = 1e-3


class CheckinAttention(MessagePassing):
    r"""Multi-head attention over the check-ins of each query, summed at the check-ins' targets.

    Check-in :math:`j` belongs to query :math:`q(j)`, which has the context vector
    :math:`\mathbf{c}_{q(j)}`. The features :math:`\mathbf{x}_j` relate the check-in to that query,
    for example by its age or its difference in hour. For each head, target :math:`i` receives the
    logarithm of the total attention weight of the check-ins that point to it:

    .. math::
        \mathbf{w}_j = \exp\left(\mathbf{W}_2 \, \mathrm{ReLU}(\mathbf{W}_1 \mathbf{x}_j +
        \mathbf{c}_{q(j)})\right), \qquad
        \mathbf{t}_q = \sum_{j : q(j) = q} \mathbf{w}_j, \qquad
        \mathbf{y}_i = \log\left(1 + \frac{1}{\epsilon} \sum_{j \to i}
        \frac{\mathbf{w}_j}{\mathbf{t}_{q(j)}}\right)

    with :math:`\epsilon = 10^{-3}`, so a target without edges receives 0. The layer also returns
    the log normalizer :math:`\log(\epsilon + \mathbf{t}_q)`, a measure of each head's evidence.

    Args:
        in_channels: The number of features of a check-in.
        hidden_channels: The size of the hidden layer and of the context vectors.
        heads: The number of attention heads.
        **kwargs: Additional arguments of `MessagePassing`.

    Shapes:
        - **input:** features `x` `[num_checkins, in_channels]`; edges from check-ins to targets
          `[2, num_edges]`; the query index `batch` `[num_checkins]`; the context vectors `query`
          `[num_queries, hidden_channels]`; and `size`, which is `(num_checkins, num_targets)`
        - **output:** `[num_targets, heads]` and `[num_queries, heads]`

    Example:
        >>> conv = CheckinAttention(3, hidden_channels=8, heads=4)
        >>> edge_index = torch.tensor([[0, 1, 2], [0, 0, 1]])
        >>> batch, query = torch.tensor([0, 0, 0]), torch.zeros(1, 8)
        >>> y, log_normalizer = conv(torch.randn(3, 3), edge_index, batch, query, size=(3, 2))
        >>> y.shape, log_normalizer.shape
        (torch.Size([2, 4]), torch.Size([1, 4]))
    """

    def __init__(
        self, in_channels: int, hidden_channels: int = 32, heads: int = 8, **kwargs: Any
    ) -> None:
        super().__init__(**{"aggr": "sum", **kwargs})
        self.heads = heads
        self.lin = nn.Linear(in_channels, hidden_channels, bias=False)
        self.logits = nn.Linear(hidden_channels, heads)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        self.logits.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor,
        query: Tensor,
        size: tuple[int, int] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the output of each target and the log normalizer of each query."""
        hidden = query.index_select(0, batch).addmm_(x, self.lin.weight.T).relu_()
        weight = F.hardtanh(self.logits(hidden), -_MAX_LOGIT, _MAX_LOGIT).exp()
        normalizer = weight.new_zeros(len(query), self.heads).index_add_(0, batch, weight)
        scaled_attention = weight / (normalizer * _EPSILON).index_select(0, batch)
        out = self.propagate(edge_index, x=(scaled_attention, None), size=size)
        return (out + 1).log(), (normalizer + _EPSILON).log()

    def message(self, x_j: Tensor) -> Tensor:
        return x_j
