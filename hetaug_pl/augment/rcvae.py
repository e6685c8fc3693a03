"""The RCVAE augmenter: MAHGA's structure-level augmentation, which generates neighbor features."""

import weakref
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter
from hetaug_pl.augment.cvae import ConditionalVAE, RelationTrainingData
from hetaug_pl.augment.structural_codes import StructuralCodes
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.graph.derived_features import append_columns
from hetaug_pl.graph.features import (
    compute_principal_components,
    find_feature_relations,
    get_imputed_channels,
    get_or_impute_features,
    is_bag_of_words,
)
from hetaug_pl.graph.parts import is_reindexed
from hetaug_pl.graph.relations import get_edges, get_nonzero_adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.dense import linear
from hetaug_pl.utils.errors import InputError, check_at_least, check_choice, check_positive

#: Number of nodes sampled to estimate the mean and the readout of the generated features.
CALIBRATION_NODE_COUNT = 4096


class RCVAE(Augmenter):
    """Append generated neighbor features to each target node, one block per incoming relation.

    A relation-conditional VAE of a neighbor's features `x_u`, given the center node's features `x_v` and
    the relation `r`, is pre-trained to maximize:

        ELBO = E_q[log p(x_u | z, x_v, r)] - KL(q(z | x_u, x_v, r) || Normal(0, I))

    Each step samples `z ~ Normal(0, I)` per node and relation. With `R` incoming relations and `L` the mean
    L2 norm of the input features:

        g_r  = decoder(z, x_v, r), reduced to `width` principal components and centered
        x'_v = concat(x_v, c * g_1 / ||g_1||, ..., c * g_R / ||g_R||), with c = scale * L / sqrt(R)

    The reduction is a least-squares readout of the decoder's hidden layer. Evaluation uses the expectation
    of that layer.

    Args:
        width: Number of principal components per block. `None` keeps all generated channels.
        scale: L2 norm of the appended features, relative to the mean L2 norm of the input features.
        likelihood: The decoder's likelihood. `auto` is Bernoulli for bags of words and Gaussian otherwise.
        latent: Dimension of the latent variable.
        hidden: Number of hidden channels of the encoder and of the decoder.
        relation_width: Dimension of the relation embeddings.
        steps: Number of pre-training steps.
        batch_size: Number of edges per pre-training step, split equally among the relations.
        lr: Learning rate of pre-training.
        evaluate_on_draw: Whether evaluation uses one fixed sample, as in the paper, or the expectation.
        stabilize: Whether pre-training adapts to sparse or high-dimensional features, and node types with no
            features within one hop get stored spectral codes, which extend to new nodes.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {
        "scale": Range(0.1, 1.5, log=True),
        "width": [16, 32, 64],
        "latent": [8, 16, 32],
    }

    def __init__(
        self,
        width: int | None = 32,
        scale: float = 0.4,
        likelihood: Literal["auto", "bernoulli", "gaussian"] = "auto",
        latent: int = 16,
        hidden: int = 64,
        relation_width: int = 16,
        steps: int = 200,
        batch_size: int = 512,
        lr: float = 0.01,
        evaluate_on_draw: bool = False,
        stabilize: bool = True,
    ) -> None:
        super().__init__()
        check_at_least(1, width=width, latent=latent, hidden=hidden, relation_width=relation_width)
        check_at_least(1, steps=steps, batch_size=batch_size)
        check_positive(scale=scale, lr=lr)
        check_choice("likelihood", likelihood, ("auto", "bernoulli", "gaussian"))
        self.width, self.scale, self.likelihood, self.stabilize = width, scale, likelihood, stabilize
        self.vae_sizes = hidden, latent, relation_width
        self.steps, self.batch_size, self.lr, self.evaluate_on_draw = steps, batch_size, lr, evaluate_on_draw
        self.replayable &= not evaluate_on_draw

    def extend(self, schema: Schema) -> Schema:
        added_channels = sum(self.width or channels for channels in self._get_neighbor_channels(schema))
        return schema.with_width(schema.target, get_imputed_channels(schema, schema.target) + added_channels)

    def create(self, schema: Schema) -> None:
        if not (neighbor_channels := self._get_neighbor_channels(schema)):
            raise InputError(f"{self.name} requires a relation into target type {schema.target!r}; got none.")
        center_channels = get_imputed_channels(schema, schema.target)
        self.vae = ConditionalVAE(center_channels, neighbor_channels, *self.vae_sizes, self.stabilize)
        self.block_channels = [self.width or channels for channels in neighbor_channels]
        # The buffer names are state_dict keys. `summaries` holds the readout matrices, of shape
        # [num_relations, hidden, width], and `length` the mean L2 norm of the input features.
        self.summaries = nn.Buffer(torch.zeros(len(neighbor_channels), self.vae_sizes[0], self.width or 0))
        self.mean = nn.Buffer(torch.zeros(sum(self.block_channels)))
        self.length = nn.Buffer(torch.ones(()))
        self.structural_codes = StructuralCodes()
        self.elbo = nn.Buffer(torch.zeros(self.steps))

    def learn(self, graph: HeteroData) -> None:
        schema, vae = self.schema, self.vae
        if any(map(self._has_stored_codes, schema.get_source_types([schema.target]))):
            self.structural_codes.fit(graph, schema)
        x, relations = self._get_features(graph, schema.target), self._make_training_data(graph)
        self.length.copy_(x.norm(dim=1).mean() if x.any() else torch.ones(()))
        vae.centre_scaler.fit(x, is_bag_of_words(graph, schema, schema.target), self.stabilize)
        for scaler, data in zip(vae.scalers, relations, strict=True):
            is_binary = data.is_bag_of_words if self.likelihood == "auto" else self.likelihood == "bernoulli"
            scaler.fit(data.neighbor_x, is_binary, self.stabilize)
        self.elbo.copy_(vae.pretrain(x, relations, self.steps, self.batch_size, self.lr))

        center_term = vae.compute_center_term(x)
        center_term = center_term[torch.randperm(len(x), device=x.device)[:CALIBRATION_NODE_COUNT]]
        for index, channels in enumerate(self.block_channels if self.width else ()):
            hidden = vae.sample_hidden(center_term, index)
            self.summaries[index] = _fit_readout(hidden, vae.decode(hidden, index), channels)
        self.mean.copy_(self._decode_blocks(center_term).mean(0))

    def draw(self, graph: HeteroData) -> HeteroData:
        x = self._get_features(graph, self.schema.target)
        graph[self.schema.target].x = append_columns(x, self.generate_features(x))
        return graph

    def fix(self, graph: HeteroData) -> HeteroData:
        if self.evaluate_on_draw:
            return self.draw(graph)
        x = self._get_features(graph, self.schema.target)
        graph[self.schema.target].x = _append_expected_features(weakref.ref(self), x, self.mean)
        return graph

    def ground(self, graph: HeteroData) -> HeteroData:
        if not self.schema.widths[self.schema.target]:
            graph[self.schema.target].imputed_x = self._get_features(graph, self.schema.target)
        return graph

    def diagnostics(self) -> dict[str, Tensor]:
        return {"elbo": self.elbo}

    def generate_features(self, x: Tensor, expected: bool = False) -> Tensor:
        """Generate the centered and scaled features to append.

        Args:
            x: Features of the target nodes, `[num_nodes, channels]`.
            expected: Whether to use the expectation over the latent variable instead of a sample.

        Returns:
            The concatenated blocks of all relations, `[num_nodes, added_channels]`.
        """
        centered_x = self._decode_blocks(self.vae.compute_center_term(x), expected) - self.mean
        blocks = [normalize(block) for block in centered_x.split(self.block_channels, dim=1)]
        return (torch.cat(blocks, dim=1) * (self.scale * self.length / len(blocks) ** 0.5)).to(x.dtype)

    def _has_stored_codes(self, node_type: str) -> bool:
        """Return whether `node_type` uses structural codes, because it has no features within one hop."""
        is_featureless = not self.schema.widths[node_type]
        return self.stabilize and is_featureless and not find_feature_relations(self.schema, node_type)

    def _get_features(self, graph: HeteroData, node_type: str) -> Tensor:
        is_imputed = "imputed_x" in graph[node_type] and is_reindexed(graph)
        if self._has_stored_codes(node_type) and not is_imputed:
            return self.structural_codes(graph, self.schema, node_type)
        return get_or_impute_features(graph, self.schema, node_type)

    def _decode_blocks(self, center_term: Tensor, expected: bool = False) -> Tensor:
        blocks = []
        compute_hidden = self.vae.compute_expected_hidden if expected else self.vae.sample_hidden
        for index, readout in enumerate(self.summaries):
            hidden = compute_hidden(center_term, index)
            blocks.append(linear(hidden, readout) if self.width else self.vae.decode(hidden, index))
        return torch.cat(blocks, dim=1)

    def _get_neighbor_channels(self, schema: Schema) -> list[int]:
        edge_types = schema.get_incoming_edge_types(schema.target)
        return [get_imputed_channels(schema, source_type) for source_type, _, _ in edge_types]

    def _make_training_data(self, graph: HeteroData) -> list[RelationTrainingData]:
        return [
            RelationTrainingData(
                get_nonzero_adjacency(get_edges(graph, edge_type)),
                self._get_features(graph, edge_type[0]),
                is_bag_of_words(graph, self.schema, edge_type[0]),
            )
            for edge_type in self.schema.get_incoming_edge_types(self.schema.target)
        ]


@PerTensorCache
def _append_expected_features(generator: weakref.ref, x: Tensor, _state: Tensor) -> Tensor:
    """Append the expected features, cached per `x`. `_state` changes on each fit or state dict load."""
    rcvae: Any = generator()
    # A reference to `x` itself would prevent the eviction of this cache entry.
    return append_columns(x.detach(), rcvae.generate_features(x, expected=True))


def _fit_readout(hidden: Tensor, decoded_x: Tensor, channels: int) -> Tensor:
    """Fit the least-squares linear map from `hidden` to the principal components of `decoded_x`.

    With this `[hidden_channels, channels]` matrix, a sample costs `num_nodes * hidden_channels * channels`
    operations. Decoding all feature channels would take longer than a training epoch.
    """
    hidden, decoded_x = hidden - hidden.mean(0), decoded_x - decoded_x.mean(0)
    scores = decoded_x @ compute_principal_components(decoded_x, channels)
    gram_inverse = torch.linalg.pinv((hidden.T @ hidden).double(), rtol=1e-6, hermitian=True)
    return gram_inverse.to(hidden.dtype) @ (hidden.T @ scores)
