"""SAPRec's light deep graph infomax."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn.inits import reset

from lbsn_pyg.errors import InputError
from lbsn_pyg.loader.merged import merge_edge_indices
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.conv.light_dgi_conv import LightDGIConv
from lbsn_pyg.nn.conv.weighted_sum import BipartiteGraph
from lbsn_pyg.nn.models.edge_masks import has_edge_masks
from lbsn_pyg.nn.models.hetero_model import HeteroModel, score_pairs
from lbsn_pyg.nn.models.light_dgi_discriminator import Discriminator
from lbsn_pyg.nn.models.light_dgi_inputs import InputReader
from lbsn_pyg.nn.numerics import promote_to_float32
from lbsn_pyg.ops.segments import find_unique_with_inverse
from lbsn_pyg.schema import POI, USER, EdgeType

type TensorDict = dict[str, Tensor]


class LightDGI(HeteroModel):
    r"""Node embeddings trained to discriminate the nodes of a subgraph from random nodes.

    From "Multimodal interaction aware embedding for location-based social networks" (SAPRec),
    equations 7 to 12. All node types share one embedding space, and all edge types one adjacency
    matrix. Let :math:`\mathbf{H} = \hat{\mathbf{A}}^K \mathbf{E}`, and let the summary
    :math:`\mathbf{s}` be the mean of :math:`\mathbf{H}` over a subgraph. Node :math:`i` is then
    classified as real with probability :math:`\sigma(\mathbf{s}^\top \mathbf{W} \mathbf{h}_i)`.

    Args:
        num_nodes_dict: `data.num_nodes_dict` of the full graph.
        embedding_dim: The size of each embedding.
        num_layers: The number of propagation steps :math:`K`.
        feature_transform: Whether to apply a linear map and a PReLU after each layer, as in DGI.
            The paper uses this as an ablation.
        sigmoid_summary: Whether to apply a sigmoid to the summary, as in DGI. Equation 10 does not.
        sparse: Whether the embeddings have sparse gradients, for `RowAdam` or `SparseAdam`.
        in_channels: The feature size of each node type that uses a linear projection of its
            features `x` instead of id embeddings.
        encoder: A module that replaces the propagation. It is called as `encoder(x_dict,
            edge_index_dict)` with the unprojected `x` of each node type, or else its id
            embeddings, and must return `[num_nodes, embedding_dim]` by node type.

    Shapes:
        - **input:** the full graph, a batch whose nodes have `n_id`, or the arguments of
          `forward_tensors`
        - **output:** `[num_nodes, embedding_dim]` by node type

    Example:
        >>> model = LightDGI(data.num_nodes_dict, 16)
        >>> model.loss(data).backward()
        >>> model(data)["slot"].shape
        torch.Size([168, 16])
    """

    def __init__(
        self,
        num_nodes_dict: Mapping[str, int],
        embedding_dim: int = 128,
        num_layers: int = 1,
        feature_transform: bool = False,
        sigmoid_summary: bool = True,
        sparse: bool = False,
        *,
        in_channels: Mapping[str, int] | None = None,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if encoder is not None and (feature_transform or num_layers != 1):
            raise InputError("encoder cannot be combined with num_layers or feature_transform.")
        in_channels = {} if in_channels is None else in_channels
        self._reader = InputReader(num_nodes_dict, in_channels, encoder is not None)
        self.num_nodes_dict, self.in_channels = dict(num_nodes_dict), dict(in_channels)
        self.num_layers, self.sigmoid_summary = num_layers, sigmoid_summary
        self.embedding = nn.Embedding(self._reader.num_embeddings, embedding_dim, sparse=sparse)
        self.weight = nn.Parameter(torch.empty(embedding_dim, embedding_dim))
        self.projections = nn.ModuleDict()
        if encoder is None:
            for node_type, num_features in in_channels.items():
                self.projections[node_type] = nn.Linear(num_features, embedding_dim)
        self.conv = LightDGIConv()
        self.transforms = nn.ModuleList(
            nn.Sequential(nn.Linear(embedding_dim, embedding_dim), nn.PReLU())
            for _ in range(num_layers if feature_transform else 0)
        )
        self._reset_own_parameters()  # The encoder may be pretrained, so it is not reset here.
        self.encoder = encoder

    def reset_parameters(self) -> None:
        """Reinitialize all parameters, including those of the encoder."""
        self._reset_own_parameters()
        reset(self.encoder)

    def forward_graph(self, data: HeteroData, adjacency: Adjacency | None = None) -> TensorDict:
        """Encode the nodes of `data`. Pass `adjacency` to reuse the matrix across calls."""
        x_dict = self.embed(data)
        if self.encoder is not None:
            return self._apply_encoder(x_dict, data.edge_index_dict)
        h = self._propagate(
            _concatenate_node_types(x_dict), adjacency or self.build_adjacency(data)
        )
        return dict(zip(x_dict, h.split([len(x) for x in x_dict.values()]), strict=True))

    def forward_tensors(
        self,
        x_dict: TensorDict,
        edge_index_dict: Mapping[EdgeType, Tensor],
        edge_label_index: Tensor | None = None,
        node_types: tuple[str, str] = (USER, POI),
    ) -> TensorDict | Tensor:
        """Encode the nodes, or return the cosine similarities `[num_pairs]` of node pairs.

        Args:
            x_dict: The features of the node types in `in_channels`. Any other node type has node
                ids, vectors that replace its embeddings, or no entry to select all its nodes.
            edge_index_dict: The edges of each edge type.
            edge_label_index: The pairs to score, `[2, num_pairs]`.
            node_types: The node types of the two rows of `edge_label_index`.
        """
        inputs = self._reader.read_dict(x_dict, len(self.weight), self.weight.device)
        encode = self._propagate_by_edge_type if self.encoder is None else self._apply_encoder
        h = encode(self._embed_inputs(inputs), edge_index_dict)
        if edge_label_index is None:
            return h
        h_source, h_target = (F.normalize(h[node_type]) for node_type in node_types)
        scores = score_pairs(h_source, h_target, edge_label_index)
        return self.maskable_sums.connect_masks(scores, x_dict, edge_index_dict)

    def embed(self, data: HeteroData) -> TensorDict:
        """Return the encoder's input for `data`: id embeddings or features, by node type."""
        return self._embed_inputs(self._reader.read_graph(data, self.weight.device))

    def loss(self, data: HeteroData, corrupted: Tensor | TensorDict | None = None) -> Tensor:
        """Compute the mean binary cross-entropy of `logits` over the real and corrupted nodes."""
        real_logits, corrupted_logits = self.logits(data, corrupted)
        return (F.softplus(-real_logits).mean() + F.softplus(corrupted_logits).mean()) / 2

    def logits(
        self, data: HeteroData, corrupted: Tensor | TensorDict | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the discriminator's logits for the real and the corrupted nodes, ordered by type.

        Args:
            data: A subgraph, or a batch of subgraphs that each have their own summary.
            corrupted: The row of `embedding` that replaces each node, by default drawn uniformly.
                With features or an encoder, it replaces `embed(data)` instead. The default then
                shuffles the features, or draws the ids uniformly, within each node type.
        """
        discriminator = Discriminator(self.weight, self.sigmoid_summary)
        inputs = self._reader.read_graph(data, self.weight.device)
        if self.encoder is None and not self.in_channels:
            table, indices = self._gather_embeddings(inputs, corrupted)
        elif isinstance(corrupted, Tensor):
            raise InputError(
                "With in_channels or an encoder, corrupted must be a dict like embed(data)."
            )
        else:
            x_real = self._embed_inputs(inputs)
            x_corrupted = corrupted or self._embed_inputs(self._reader.corrupt_inputs(inputs))
            if self.encoder is not None:
                h = [self._apply_encoder(x, data.edge_index_dict) for x in (x_real, x_corrupted)]
                return discriminator.score_encoded(
                    data, h[0].keys(), *map(_concatenate_node_types, h)
                )
            table = torch.cat([x[key] for x in (x_real, x_corrupted) for key in inputs])
            table = promote_to_float32(table)
            indices = torch.arange(len(table), device=table.device).view(2, -1)
        if not self.transforms:
            return discriminator.score_linear(data, table, indices, self.num_layers)
        adjacency = self.build_adjacency(data)
        outputs = (self._propagate(table.index_select(0, i), adjacency) for i in indices)
        return discriminator.score_encoded(data, data.node_types, *outputs)

    @staticmethod
    def build_adjacency(data: HeteroData, symmetric: bool = False) -> Adjacency:
        """Merge all edge types into one matrix. Set `symmetric` if every edge has a reverse."""
        size = data.num_nodes, data.num_nodes
        return Adjacency.from_edge_index(merge_edge_indices(data), size=size, symmetric=symmetric)

    def _reset_own_parameters(self) -> None:
        nn.init.xavier_uniform_(self.embedding.weight)
        nn.init.xavier_uniform_(self.weight)
        for module in [*self.transforms.modules(), *self.projections.values()]:
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)
            elif isinstance(module, nn.PReLU):
                module.reset_parameters()

    def _embed_inputs(self, inputs: TensorDict) -> TensorDict:
        x_dict = dict(inputs)
        for node_type, x in inputs.items():
            if not x.is_floating_point():
                x_dict[node_type] = self.embedding(x)
            elif node_type in self.projections:
                x_dict[node_type] = self.projections[node_type](x)
        return x_dict

    def _gather_embeddings(self, inputs: TensorDict, corrupted: Any) -> tuple[Tensor, Tensor]:
        """Return an embedding table, and its real and corrupted row indices `[2, num_nodes]`."""
        indices = _concatenate_node_types(inputs)
        if corrupted is None:
            corrupted = torch.randint_like(indices, self.embedding.num_embeddings)
        indices = torch.cat([indices, corrupted])
        if not self.embedding.sparse:
            return self.embedding.weight, indices.view(2, -1)
        unique_indices, inverse = find_unique_with_inverse(indices)
        return self.embedding(unique_indices), inverse.view(2, -1)

    def _propagate(self, x: Tensor, adjacency: Adjacency) -> Tensor:
        for layer in range(self.num_layers):
            x = self._apply_transform(layer, self.conv(x, adjacency))
        return x

    def _propagate_by_edge_type(
        self, x_dict: TensorDict, edge_index_dict: Mapping[EdgeType, Tensor]
    ) -> TensorDict:
        """Compute `_propagate` one edge type at a time, so that each can have an edge mask."""
        degree = {node_type: x.new_ones(len(x)) for node_type, x in x_dict.items()}
        for (_, _, target), edge_index in edge_index_dict.items():
            degree[target] = degree[target] + edge_index[1].bincount(minlength=len(x_dict[target]))
        scale = {node_type: value.rsqrt()[:, None] for node_type, value in degree.items()}
        is_masked = has_edge_masks(self.maskable_sums)
        for layer in range(self.num_layers):
            x_dict = {node_type: x * scale[node_type] for node_type, x in x_dict.items()}
            out = dict(x_dict)
            for edge_type, edge_index in edge_index_dict.items():
                source, _, target = edge_type
                graph = BipartiteGraph(edge_index, None, len(x_dict[source]), len(x_dict[target]))
                conv = self.maskable_sums[edge_type] if is_masked else self.conv
                out[target] = out[target] + conv.sum_neighbors(x_dict[source], graph)
            x_dict = {key: self._apply_transform(layer, x * scale[key]) for key, x in out.items()}
        return x_dict

    def _apply_transform(self, layer: int, x: Tensor) -> Tensor:
        return self.transforms[layer](x) if self.transforms else x

    def _apply_encoder(
        self, x_dict: TensorDict, edge_index_dict: Mapping[EdgeType, Tensor]
    ) -> TensorDict:
        assert self.encoder is not None
        out = self.encoder(x_dict, edge_index_dict)
        out = out if isinstance(out, Mapping) else {}
        h_dict = {key: out[key] for key in x_dict if out.get(key) is not None}
        if not h_dict or any(h.size(1) != len(self.weight) for h in h_dict.values()):
            raise InputError(
                f"encoder must return tensors [num_nodes, {len(self.weight)}] by node type. "
                "Set embedding_dim to the size of its output."
            )
        return h_dict


def _concatenate_node_types(tensors: TensorDict) -> Tensor:
    return torch.cat(list(tensors.values()))
