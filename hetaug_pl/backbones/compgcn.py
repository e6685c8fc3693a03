"""CompGCN: Vashishth et al., Composition-based Multi-Relational Graph Convolutional Networks, 2020."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.fft import irfft, rfft
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import Inputs, get_receptive_types, make_glorot_parameter
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import EdgeType, Schema
from hetaug_pl.graph.blocks import TypedBlock, make_typed_blocks
from hetaug_pl.ops.dense import Linear, tanh
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.grouped_linear import apply_grouped_linear
from hetaug_pl.ops.tensors import concat_subsets, select_subset
from hetaug_pl.utils.errors import check_choice

Composition = Callable[[Tensor, Tensor], Tensor]
COMPOSITIONS: dict[str, Composition] = {
    "subtract": torch.sub,
    "multiply": torch.mul,
    "correlate": lambda h, r: irfft(rfft(h.double()).conj() * rfft(r.double()), n=r.shape[-1]).to(h.dtype),
}


class CompGCN(Backbone):
    """Graph convolution over neighbor features that are composed with a learned relation embedding.

    j ranges over the neighbors of node i in relation r, z_r is the relation's embedding, and phi is the
    composition. W_dir(r) is one of two matrices, for forward and for reverse relations:

        h_i' = W_self phi(h_i, z_self) + b + sum_r W_dir(r) mean_j phi(h_j, z_r)
        z_r' = W_rel z_r

    Batch normalization and tanh follow every layer except the last.

    Args:
        hidden: Number of hidden channels.
        layers: Number of layers, including the output layer.
        dropout: Dropout rate on the input and hidden features. The default adapts to the graph.
        composition: The operator that combines a node's features with a relation embedding: subtraction,
            elementwise multiplication or circular correlation.
    """

    replayable = prunes_nodes = True
    search_space: ClassVar[SearchSpace] = {"layers": Range(2, 4), "composition": ["subtract", "multiply"]}

    def __init__(
        self,
        hidden: int = 64,
        layers: int = 2,
        dropout: float = 0.5,
        composition: Literal["subtract", "multiply", "correlate"] = "subtract",
    ) -> None:
        super().__init__(hidden, layers, dropout)
        check_choice("composition", composition, COMPOSITIONS)
        self.composition = composition

    def create(self, schema: Schema) -> None:
        self.layer_types = get_receptive_types(schema, self.depth)
        self.inputs = Inputs(schema, self.layer_types[0], self.hidden)
        self.relation_vectors = make_glorot_parameter(len(schema.relations), self.hidden)
        self.relation_maps = make_glorot_parameter(self.depth - 1, self.hidden, self.hidden)
        self.norms = nn.ModuleList(nn.BatchNorm1d(self.hidden) for _ in range(self.depth - 1))
        channels = [*[self.hidden] * self.depth, schema.task.output_channels]
        self.layers = nn.ModuleList(
            CompGCNLayer(schema, *layer_channels, self.composition) for layer_channels in pairwise(channels)
        )

    def compute(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        # In training, batch normalization needs all rows of the hidden layers.
        pruned_count = 1 if any(norm.training for norm in self.norms) else self.depth
        blocks = make_typed_blocks(graph, self.schema, self.layer_types, index, pruned_count)
        inputs = self.inputs(graph, self.drop)
        h = {name: select_subset(x, blocks[0].inputs.get(name)) for name, x in inputs.items()}
        vectors: Tensor = self.relation_vectors
        for layer, norm in enumerate(self.norms):
            x, next_block = norm(self.layers[layer](blocks[layer], h, vectors)), blocks[layer + 1]
            subset, counts = concat_subsets(list(next_block.inputs.values())), next_block.input_counts
            x = x if blocks[layer].outputs else select_subset(x, subset)  # A pruned block has selected them.
            h = dict(zip(counts, dropout(tanh(x), self.drop, subset).split([*counts.values()]), strict=True))
            vectors = vectors @ self.relation_maps[layer]
        target = self.schema.target
        return Output(self.layers[-1](blocks[-1], h, vectors), blocks[-1].select_nodes(h, target))


class CompGCNLayer(nn.Module):
    """Sum a self-loop term and one mean per incoming relation, with one matrix per edge direction.

    Args:
        schema: The graph's schema.
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        composition: A key of `COMPOSITIONS`.
    """

    def __init__(self, schema: Schema, in_channels: int, out_channels: int, composition: str) -> None:
        super().__init__()
        self.schema, self.composition = schema, composition
        self.loop_vector = make_glorot_parameter(1, in_channels)
        self.own = Linear(in_channels, out_channels)
        self.directions = make_glorot_parameter(2, in_channels, out_channels)  # forward, reverse

    def forward(self, block: TypedBlock, h: dict[str, Tensor], vectors: Tensor) -> Tensor:
        """Apply the layer.

        Args:
            block: The edges.
            h: Features of shape `[num_nodes, in_channels]` per node type.
            vectors: The relation embeddings, `[num_relations, in_channels]`.

        Returns:
            The concatenated results of the destination types, `[num_nodes, out_channels]`.
        """
        own_map, *relation_maps = self._fold_composition(block.relations, vectors)
        h_dst = [block.select_nodes(h, name) for name in block.dst_types]
        (output,) = apply_grouped_linear(h_dst, [(own_map[0], own_map[1] + self.own.bias)] * len(h_dst))
        if not block.relations:
            return output
        (messages,) = apply_grouped_linear([block.select_nodes(h, r) for r in block.relations], relation_maps)
        return output + block.adjacency.aggregate(block.get_mean_weights(messages.dtype), messages)

    def _fold_composition(
        self, relations: Sequence[EdgeType], vectors: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Return the weight and bias of the affine map `phi(h, z) @ W` for the self-loop and `relations`."""
        z_dict, directions = dict(zip(self.schema.relations, vectors, strict=True)), self.directions.unbind()
        z = torch.stack([self.loop_vector[0], *(z_dict[relation] for relation in relations)])
        relation_weights = (directions[relation in self.schema.reverses] for relation in relations)
        weights = torch.stack([self.own.weight.T, *relation_weights])
        # An affine map is determined by its values at the unit vectors and at zero, which is the last row.
        points = torch.eye(z.shape[1] + 1, z.shape[1], dtype=z.dtype, device=z.device)
        values, offsets = COMPOSITIONS[self.composition](points, z[:, None]).split(z.shape[1], dim=1)
        return zip((values - offsets) @ weights, (offsets @ weights).squeeze(1), strict=True)
