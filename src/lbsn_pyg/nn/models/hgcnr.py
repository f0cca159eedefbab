"""HGCNR: a heterogeneous graph convolution network over hierarchical subgraphs."""

from collections.abc import Callable, Collection, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from torch_geometric.data import HeteroData

from lbsn_pyg.errors import InputError
from lbsn_pyg.nn.conv.hgcnr_conv import HGCNRConv
from lbsn_pyg.nn.models.edge_masks import has_edge_masks
from lbsn_pyg.nn.models.hetero_model import HeteroModel, score_pairs
from lbsn_pyg.nn.models.hgcnr_subgraphs import Subgraph, SubgraphReader
from lbsn_pyg.nn.models.hgcnr_views import VIEWS, select_blocks, validate_choices
from lbsn_pyg.nn.models.node_inputs import NodeInputs, read_dict_inputs, read_graph_inputs
from lbsn_pyg.nn.numerics import get_accumulation_dtype
from lbsn_pyg.schema import EdgeType

_EMBEDDING_STD = 0.1
_PRIMARY_BLOCKS = ("checkin", "visitors", "unlayered_user", "unlayered_poi")

_INITIAL_ROOT_WEIGHTS = {**dict.fromkeys(_PRIMARY_BLOCKS, 0.25), "next_pois": 0.5}
"""With `identity_init`, the weight of a node's own vector in a layer. Other layers use 0."""

_INITIAL_SECONDARY_WEIGHT = 0.2
"""With `identity_init`, the projection weight of any other block, relative to a primary block."""


class HGCNR(HeteroModel):
    """User and POI embeddings from five views of a HINPR graph. docs/hgcnr.md has the equations.

    From the paper on a "heterogeneous graph convolution network algorithm based on hierarchical
    subgraphs" (Scientific Programming, 2022, article 9154712). The views of each node type are
    concatenated and projected. The score of a (user, POI) pair is the dot product.

    The edge attribute `rating` may use any scale. NaN marks a missing rating, and so does 0 unless
    `data` has negative ratings. In that case, the range of its ratings is mapped into (0, 1].

    Args:
        data: The full graph. Views that need friendships, ratings or transitions are omitted if it
            has none.
        channels: The size of every hidden layer and of the output.
        num_layers: The number of layers in the social, check-in and visitors views.
        views: The subset of `VIEWS` to use.
        unlayered: The sides, `"user"` (the paper's Nou) or `"poi"` (Nop), whose views are replaced
            by one convolution over all neighbors.
        edge_types: For a graph with other names, the edge type of `"visitors"` (users to POIs),
            `"checkin"` (the reverse), `"social"`, `"user_rating"`, `"poi_rating"` and
            `"transition"` (a POI to the next). `"visitors"` also defines the two node types.
        window_hours: A transition is used only if its `gap` is below this value.
        in_channels: The feature size of each node type that uses its features `x` instead of id
            embeddings.
        act: The activation function after each layer, if any.
        dropout: The dropout probability after each layer.
        identity_init: Whether to initialize the weight matrices as multiples of the identity,
            instead of randomly.
        sparse: Whether the embeddings have sparse gradients, for `RowAdam` on sampled batches.

    Attributes:
        views: The names of the views in use.

    Shapes:
        - **input:** the full graph, a batch whose nodes have `n_id`, or the arguments of
          `forward_tensors`
        - **output:** `[num_nodes, channels]` for the users and for the POIs

    Example:
        >>> HGCNR(data, channels=16)(data)["user"].shape
        torch.Size([60, 16])
    """

    def __init__(
        self,
        data: HeteroData,
        channels: int = 64,
        num_layers: int = 3,
        *,
        views: Collection[str] = VIEWS,
        unlayered: Collection[str] = (),
        edge_types: Mapping[str, EdgeType] | None = None,
        window_hours: float = 6.0,
        in_channels: Mapping[str, int] | None = None,
        act: Callable[[Tensor], Tensor] | None = None,
        dropout: float = 0.0,
        identity_init: bool = True,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        if min(channels, num_layers) < 1:
            raise InputError(
                f"channels and num_layers must be at least 1, not {channels} and {num_layers}."
            )
        self.channels, self.num_layers, self.window_hours = channels, num_layers, window_hours
        self.act, self.dropout, self.identity_init = act, dropout, identity_init
        self.reader = SubgraphReader(data, edge_types or {}, window_hours)
        self.blocks, layer_counts = select_blocks(data, self.reader, views, unlayered, num_layers)
        self.views = tuple(name for name in layer_counts if name in VIEWS or "unlayered" in name)
        self.num_nodes_dict = {node_type: data[node_type].num_nodes for node_type in self.blocks}
        self.in_channels = dict(in_channels or {})
        validate_choices("in_channels", self.in_channels, self.blocks)

        self.inputs = nn.ModuleDict()
        for node_type, num_nodes in self.num_nodes_dict.items():
            if node_type in self.in_channels:
                self.inputs[node_type] = nn.Linear(self.in_channels[node_type], channels)
            else:
                self.inputs[node_type] = nn.Embedding(num_nodes, channels, sparse=sparse)
        self.convs = {
            name: [
                HGCNRConv(channels, channels, root_weight=name != "social", normalize=False)
                for _ in range(layer_count)
            ]
            for name, layer_count in layer_counts.items()
        }
        self.stacks = nn.Module()  # Registers the layers by edge type, as `Explainer` requires.
        for name, convs in self.convs.items():
            key = "__".join(self.reader.edge_types[name])
            self.stacks.add_module(name, nn.ModuleDict({key: nn.ModuleList(convs)}))
        self.projections = nn.ModuleDict()
        for node_type, blocks in self.blocks.items():
            self.projections[node_type] = nn.Linear(max(len(blocks), 1) * channels, channels, False)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Reinitialize all parameters."""
        for module in self.inputs.values():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=_EMBEDDING_STD)
            elif isinstance(module, nn.Linear):
                module.reset_parameters()
        for weight in self.matrices():
            nn.init.xavier_uniform_(weight)
        if self.identity_init:
            self._initialize_identity()
        prior_mean = parameters_to_vector(self.matrices()) * self.identity_init
        self.register_buffer("_prior_mean", prior_mean, persistent=False)

    def subgraphs(
        self, data: HeteroData, sparse: bool = True, over: Collection[EdgeType] | None = None
    ) -> dict[str, Subgraph]:
        """Compute the normalized subgraphs, which `forward` can reuse until the edges change.

        Args:
            data: The full graph or a batch.
            sparse: Whether to return `Adjacency` matrices, which are faster than edge lists.
            over: If given, only the subgraphs that depend on these edge types are returned.
        """
        names = [
            name
            for name in self.convs
            if over is None or self.reader.edge_types[name] in over or name == "unlayered_user"
        ]
        dtype = get_accumulation_dtype(next(self.parameters()))
        return {name: self.reader.read_subgraph(data, name, dtype, sparse) for name in names}

    def embed(self, data: HeteroData) -> dict[str, Tensor]:
        """Return the input of the first layer: id embeddings or projected features."""
        return self._embed_inputs(read_graph_inputs(data, self.num_nodes_dict, self.in_channels))

    def forward_tensors(
        self,
        x_dict: dict[str, Tensor],
        edge_index_dict: Mapping[EdgeType, Tensor],
        edge_label_index: Tensor | None = None,
        edge_attrs: HeteroData | None = None,
    ) -> dict[str, Tensor] | Tensor:
        """Encode the nodes, or return the scores `[num_pairs]` of (user, POI) pairs.

        Args:
            x_dict: The features of the node types in `in_channels`. Any other node type has node
                ids, vectors that replace its embeddings, or no entry to select all its nodes.
            edge_index_dict: The edges of each edge type.
            edge_label_index: The pairs to score, `[2, num_pairs]`.
            edge_attrs: The graph with the visit counts, ratings and gaps of these edges. The
                default is the graph that the model was built on.
        """
        inputs = read_dict_inputs(x_dict, self.num_nodes_dict, self.in_channels, self.channels)
        x = self._embed_inputs(inputs)
        data = HeteroData({node_type: {"num_nodes": len(x[node_type])} for node_type in x})
        for edge_type in edge_index_dict.keys() & self.reader.edge_types.values():
            edge_index = edge_index_dict[edge_type]
            attributes = self.reader.get_edge_attributes(edge_type, edge_index, edge_attrs)
            data[edge_type].update({"edge_index": edge_index, **attributes})
        z = self.forward_graph(data, x_dict=x)
        if edge_label_index is None:
            return z
        scores = score_pairs(z[self.reader.user_type], z[self.reader.poi_type], edge_label_index)
        return self.maskable_sums.connect_masks(scores, x_dict, edge_index_dict)

    def forward_graph(
        self,
        data: HeteroData,
        subgraphs: dict[str, Subgraph] | None = None,
        x_dict: dict[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Encode the nodes of `data`. Precomputed `subgraphs` and `x_dict` are used if given."""
        if subgraphs is None:
            needs_edge_lists = has_edge_masks(self.stacks) or torch.compiler.is_compiling()
            subgraphs = self.subgraphs(data, sparse=not needs_edge_lists)
        x_dict = x_dict or self.embed(data)
        h = self._compute_blocks(x_dict, subgraphs)
        z = {}
        for node_type, blocks in self.blocks.items():
            parts = [h[block] for block in blocks] or [x_dict[node_type]]
            concatenated = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            z[node_type] = self.projections[node_type](concatenated)
        return z

    def matrices(self) -> list[nn.Parameter]:
        """Return the weight matrices of the layers and of the projections."""
        return [*self.stacks.parameters(), *self.projections.parameters()]

    def penalty(self, l2: float, matrix_l2: float = 1.0) -> Tensor:
        """Return `l2` times the squared norm of `inputs`, plus `matrix_l2` times `drift()`."""
        weights = [weight.view(-1) for weight in self.inputs.parameters()]
        with torch.autocast(weights[0].device.type, enabled=False):  # The sum overflows float16.
            squared_norm = sum(weight @ weight for weight in weights)
        return l2 * squared_norm + matrix_l2 * self.compute_matrix_penalty()

    def compute_matrix_penalty(self) -> Tensor:
        """Return the squared distance of the weight matrices from their initial values.

        Without `identity_init`, the distance is from zero. Give this term a large weight:
        otherwise the matrices grow while the embeddings shrink, which cancels the L2 penalty.
        """
        difference = parameters_to_vector(self.matrices()) - self.get_buffer("_prior_mean")
        return difference.square().sum()

    def _embed_inputs(self, inputs: NodeInputs) -> dict[str, Tensor]:
        x_dict: dict[str, Tensor] = {}
        for node_type, x in inputs.items():
            if x is None:
                x_dict[node_type] = self.inputs[node_type].get_parameter("weight")
            elif x.is_floating_point() and node_type not in self.in_channels:
                x_dict[node_type] = x
            else:
                x_dict[node_type] = self.inputs[node_type](x)
        return x_dict

    def _compute_blocks(
        self, x_dict: dict[str, Tensor], subgraphs: dict[str, Subgraph]
    ) -> dict[str, Tensor]:
        """Apply the layers on each subgraph, and return their final outputs by subgraph name."""
        h = {name: x_dict[self.reader.edge_types[name][2]] for name in self.convs}

        def apply_layer(name: str, layer: int, x_source: Tensor) -> None:
            out = self.convs[name][layer]((x_source, h[name]), *subgraphs[name])
            h[name] = F.dropout(self.act(out) if self.act else out, self.dropout, self.training)

        user, poi = x_dict[self.reader.user_type], x_dict[self.reader.poi_type]
        for name in ("social", "next_pois"):
            for layer in range(len(self.convs.get(name, ()))):
                apply_layer(name, layer, h[name])
        if "sequels" in h:
            apply_layer("sequels", 0, h["next_pois"])
        if "user_rating" in h:
            apply_layer("user_rating", 0, poi)
        if "poi_rating" in h:
            apply_layer("poi_rating", 0, user)

        # The two views over visits are coupled: each reads the previous layer of the other.
        for layer in range(self.num_layers):
            sources = {"checkin": poi, "visitors": user, "unlayered_poi": user}
            if "unlayered_user" in h:
                sources["unlayered_user"] = torch.cat([poi, user])
            for name, x_source in sources.items():
                if name in h:
                    apply_layer(name, layer, x_source)
            user = h.get("checkin", h.get("unlayered_user", user))
            poi = h.get("visitors", h.get("unlayered_poi", poi))

        if "prequels" in h:
            apply_layer("prequels", 0, poi)
        return h

    def _initialize_identity(self) -> None:
        """Make each layer a LightGCN-like smoothing step, and each projection a weighted mean."""
        for name, convs in self.convs.items():
            root_weight = _INITIAL_ROOT_WEIGHTS.get(name, 0)
            for conv in convs:
                nn.init.eye_(conv.lin_neighbors.weight)
                if conv.lin_root is not None:
                    conv.lin_neighbors.weight.mul_(1 - root_weight)
                    nn.init.eye_(conv.lin_root.weight).mul_(root_weight)
        for node_type, blocks in self.blocks.items():
            weights = [
                1 if block in _PRIMARY_BLOCKS else _INITIAL_SECONDARY_WEIGHT for block in blocks
            ] or [1]
            matrices = self.projections[node_type].get_parameter("weight").chunk(len(weights), 1)
            for matrix, weight in zip(matrices, weights, strict=True):
                nn.init.eye_(matrix).mul_(weight / sum(weights))
