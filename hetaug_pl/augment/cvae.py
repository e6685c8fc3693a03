"""A conditional VAE of a neighbor's features, given the center node's features and their relation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.special import ndtr

from hetaug_pl.graph import Adjacency
from hetaug_pl.graph.derived_features import project_features
from hetaug_pl.ops.dense import Linear
from hetaug_pl.utils.progress import track_progress

#: Number of rows sampled to estimate the decoder's initial bias and the L1 norm of the inputs.
STATISTICS_SAMPLE_SIZE = 4096
#: An input matrix whose scaled features have a larger mean L1 norm gets a lower learning rate.
MAX_INPUT_L1_NORM = 128
#: The posterior's log-variance is clamped, so that an outlier cannot overflow its exponential.
MAX_LOG_VARIANCE = 4


class RelationTrainingData(NamedTuple):
    """The pre-training data of one relation.

    Attributes:
        adjacency: The edges, with center nodes as rows and neighbors as columns.
        neighbor_x: The features of the source type, `[num_source_nodes, channels]`.
        is_bag_of_words: Whether these features are sparse and non-negative.
    """

    adjacency: Adjacency
    neighbor_x: Tensor
    is_bag_of_words: bool


class Scaler(nn.Module):
    """Scale features to [0, 1] for a Bernoulli likelihood, or standardize them for a Gaussian likelihood.

    Args:
        channels: Number of feature channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.offset, self.spread = nn.Buffer(torch.zeros(channels)), nn.Buffer(torch.ones(channels))
        self.bernoulli = True

    def get_extra_state(self) -> Tensor:
        """Return `bernoulli` for the state dict."""
        return torch.tensor(self.bernoulli)  # reading a buffer would synchronize with the GPU

    def set_extra_state(self, state: Tensor) -> None:
        """Restore `bernoulli` from the state dict."""
        self.bernoulli = bool(state)

    def fit(self, x: Tensor, is_bernoulli: bool, stabilize: bool) -> None:
        """Estimate the offset and the scale (`spread`) of each channel.

        Args:
            x: Features `[num_nodes, channels]`.
            is_bernoulli: Whether to scale for a Bernoulli likelihood instead of a Gaussian one.
            stabilize: Whether to divide each standard deviation by the square root of the channel's density.
        """
        self.bernoulli = is_bernoulli
        if not x.any():
            return
        if is_bernoulli:
            # Rescale the nonzero entries of a bag of words to about 1, whatever its row normalization.
            row_maxima = x.abs().amax(1)
            self.spread.fill_(row_maxima[row_maxima > 0].median())
        else:
            self.offset.copy_(x.mean(0))
            self.spread.copy_(x.std(0, correction=0))
            if stabilize:
                # At unit variance, the nonzero entries of a column with density p would be 1 / sqrt(p).
                self.spread.div_((x.count_nonzero(0).clamp(min=1) / len(x)).sqrt())
            self.spread.masked_fill_(self.spread == 0, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Return the scaled features, with the shape of `x`: `[num_nodes, channels]`."""
        scaled_x = (x - self.offset) / self.spread
        return scaled_x.clamp(0, 1) if self.bernoulli else scaled_x


class ConditionalVAE(nn.Module):
    """A two-layer encoder and a two-layer decoder, conditioned on the center node and a relation embedding.

    The source types have different features, so each relation has its own input and output layer. The
    parameters are frozen outside `pretrain`. The names of the submodules are state_dict keys.

    Args:
        center_channels: Number of feature channels of the center nodes.
        neighbor_channels: Number of feature channels of the source type of each relation.
        hidden_channels: Number of hidden channels of the encoder and of the decoder.
        latent_channels: Dimension of the latent variable.
        relation_channels: Dimension of the relation embeddings.
        stabilize: Whether to clamp the log-variance, and lower the learning rate for large inputs.
    """

    def __init__(
        self,
        center_channels: int,
        neighbor_channels: Sequence[int],
        hidden_channels: int,
        latent_channels: int,
        relation_channels: int,
        stabilize: bool = True,
    ) -> None:
        super().__init__()
        self.latent_channels, self.stabilize = latent_channels, stabilize
        self.centre_scaler = Scaler(center_channels)
        self.scalers = cast(Sequence[Scaler], nn.ModuleList(map(Scaler, neighbor_channels)))
        self.relations = nn.Parameter(torch.randn(len(neighbor_channels), relation_channels))
        self.encode_neighbor = nn.ModuleList(
            Linear(size, hidden_channels, bias=False) for size in neighbor_channels
        )
        self.encode_centre = Linear(center_channels, hidden_channels, bias=False)
        self.encode_relation = nn.Linear(relation_channels, hidden_channels)
        self.posterior = Linear(hidden_channels, 2 * latent_channels)
        self.decode_latent = Linear(latent_channels, hidden_channels, bias=False)
        self.decode_centre = Linear(center_channels, hidden_channels, bias=False)
        self.decode_relation = nn.Linear(relation_channels, hidden_channels)
        self.outputs = nn.ModuleList(Linear(hidden_channels, size) for size in neighbor_channels)
        self.requires_grad_(False)

    def pretrain(
        self, center_x: Tensor, relations: list[RelationTrainingData], steps: int, batch_size: int, lr: float
    ) -> Tensor:
        """Maximize the ELBO with Adam, splitting each batch equally among the relations that have edges.

        Args:
            center_x: Features of the center nodes, `[num_nodes, center_channels]`.
            relations: The training data of each relation.
            steps: Number of optimizer steps.
            batch_size: Number of edges per step.
            lr: Learning rate.

        Returns:
            The ELBO of each step, `[steps]`.
        """
        elbo = center_x.new_zeros(steps)
        nonempty_relations = {index: data for index, data in enumerate(relations) if len(data.adjacency.rows)}
        if not (relation_count := len(nonempty_relations)):
            return elbo
        for index, (adjacency, neighbor_x, _) in nonempty_relations.items():
            # Initializing the bias to the optimal constant output saves the steps that would fit it.
            scaler, edge_ids = self.scalers[index], _sample_edge_ids(adjacency, STATISTICS_SAMPLE_SIZE)
            mean = scaler(neighbor_x[adjacency.columns[edge_ids]]).mean(0)
            bias = mean.logit(eps=1e-4) if scaler.bernoulli else mean
            self.outputs[index].get_parameter("bias").copy_(bias)
        self.requires_grad_(True)
        optimizer = torch.optim.Adam(self._group_parameters(center_x, relations, lr), lr, fused=True)
        for step in track_progress(steps, "Feature generator"):
            for index, (adjacency, neighbor_x, _) in nonempty_relations.items():
                edge_ids = _sample_edge_ids(adjacency, max(batch_size // relation_count, 1))
                neighbor_batch = neighbor_x.index_select(0, adjacency.columns[edge_ids])
                center_batch = center_x.index_select(0, adjacency.rows[edge_ids])
                loss = self.compute_negative_elbo(neighbor_batch, center_batch, index)
                (loss / relation_count).backward()
                elbo[step] -= loss.detach() / relation_count
            optimizer.step()
            optimizer.zero_grad()
        self.requires_grad_(False)
        return elbo

    def _group_parameters(
        self, center_x: Tensor, relations: Sequence[RelationTrainingData], lr: float
    ) -> list[dict[str, Any]]:
        """Lower the learning rate of each input matrix whose feature rows have a large L1 norm.

        An Adam step changes each weight by up to `lr`, and thus a hidden unit by `lr` times that norm.
        """
        lrs = dict.fromkeys(self.parameters(), lr)
        inputs = [([self.encode_centre, self.decode_centre], self._scale_center, center_x)] + [
            ([layer], scaler, data.neighbor_x)
            for layer, scaler, data in zip(self.encode_neighbor, self.scalers, relations, strict=True)
        ]
        for layers, scale, x in inputs if self.stabilize else ():
            l1_norm = float(scale(x[:: max(len(x) // STATISTICS_SAMPLE_SIZE, 1)]).abs().sum(1).mean())
            if l1_norm > MAX_INPUT_L1_NORM:
                lrs |= {layer.get_parameter("weight"): lr * MAX_INPUT_L1_NORM / l1_norm for layer in layers}
        return [{"params": [parameter], "lr": group_lr} for parameter, group_lr in lrs.items()]

    def compute_negative_elbo(self, neighbor_x: Tensor, center_x: Tensor, relation_id: int) -> Tensor:
        """Compute the reconstruction loss plus the KL divergence from the prior, for a batch of edges.

        Args:
            neighbor_x: Unscaled neighbor features, `[batch_size, neighbor_channels]`.
            center_x: Unscaled center features, `[batch_size, center_channels]`.
            relation_id: Index of the relation of the edges.

        Returns:
            The scalar loss, summed over the channels and averaged over the edges.
        """
        neighbor_x, center_x = self.scalers[relation_id](neighbor_x), self._scale_center(center_x)
        condition = self.encode_centre(center_x) + self.encode_relation(self.relations[relation_id])
        encoder_hidden = (self.encode_neighbor[relation_id](neighbor_x) + condition).relu()
        mean, log_variance = self.posterior(encoder_hidden).chunk(2, dim=1)
        if self.stabilize:
            log_variance = log_variance.clamp(max=MAX_LOG_VARIANCE)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        output = self.outputs[relation_id](self.sample_hidden(self.decode_centre(center_x), relation_id, z))
        if self.scalers[relation_id].bernoulli:
            reconstruction_loss = binary_cross_entropy_with_logits(output, neighbor_x, reduction="sum")
        else:
            reconstruction_loss = (output - neighbor_x).square().sum() / 2
        kl_loss = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return (reconstruction_loss + kl_loss) / len(neighbor_x)

    def _scale_center(self, x: Tensor) -> Tensor:
        return (x - self.centre_scaler.offset) / self.centre_scaler.spread

    def compute_center_term(self, x: Tensor) -> Tensor:
        """Apply the decoder's center layer to the scaled features, without densifying a sparse `x`.

        Args:
            x: Unscaled center features, `[num_nodes, center_channels]`.

        Returns:
            The center nodes' term of the decoder's first layer, `[num_nodes, hidden_channels]`.
        """
        weight = (self.decode_centre.weight / self.centre_scaler.spread).T
        return project_features(x, weight) - self.centre_scaler.offset @ weight

    def sample_hidden(self, center_term: Tensor, relation_id: int, z: Tensor | None = None) -> Tensor:
        """Compute the decoder's hidden activations for one sample of the latent variable.

        Args:
            center_term: The output of `compute_center_term`, `[num_nodes, hidden_channels]`.
            relation_id: Index of the relation.
            z: The latent variable, `[num_nodes, latent_channels]`, or `None` to sample from the prior.

        Returns:
            The activations, `[num_nodes, hidden_channels]`.
        """
        if z is None:
            z = torch.randn(len(center_term), self.latent_channels, device=center_term.device)
        relation_term = self.decode_relation(self.relations[relation_id])
        return (self.decode_latent(z) + center_term + relation_term).relu()

    def compute_expected_hidden(self, center_term: Tensor, relation_id: int) -> Tensor:
        """Compute the expectation of `sample_hidden` under the prior. Each unit is a rectified Gaussian.

        Args:
            center_term: The output of `compute_center_term`, `[num_nodes, hidden_channels]`.
            relation_id: Index of the relation.

        Returns:
            The expected activations, `[num_nodes, hidden_channels]`.
        """
        std = self.decode_latent.weight.norm(dim=1).clamp(min=1e-12)
        t = (center_term + self.decode_relation(self.relations[relation_id])) / std
        return std * (t * ndtr(t) + (t.square() / -2).exp() / math.sqrt(math.tau))

    def decode(self, hidden: Tensor, relation_id: int) -> Tensor:
        """Apply the decoder's output layer.

        Args:
            hidden: The decoder's hidden activations, `[num_nodes, hidden_channels]`.
            relation_id: Index of the relation.

        Returns:
            The mean of the likelihood, in scaled units, `[num_nodes, neighbor_channels]`.
        """
        decoder_output = self.outputs[relation_id](hidden)
        return decoder_output.sigmoid() if self.scalers[relation_id].bernoulli else decoder_output


def _sample_edge_ids(adjacency: Adjacency, count: int) -> Tensor:
    return torch.randint(len(adjacency.rows), (count,), device=adjacency.rows.device)
