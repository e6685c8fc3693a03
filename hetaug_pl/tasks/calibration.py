"""Temperature scaling (Guo et al. 2017), with the smoothed targets of Platt 1999."""

import math
from functools import cache
from typing import Any

import torch
from scipy.optimize import brentq
from torch import Tensor, nn
from torch.nn.functional import one_hot

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.01, 100
#: Evenly spaced rows are fitted where there are more logits than this.
MAX_LOGIT_COUNT = 200_000


class TemperatureScaling(nn.Module):
    """Divides logits by a temperature, which is 1 until it is fitted and where a state dict lacks it."""

    def __init__(self) -> None:
        super().__init__()
        self.temperature = 1.0  # in a buffer, reading it would synchronize with the GPU
        self.register_load_state_dict_pre_hook(_set_default_state)

    def forward(self, logits: Tensor) -> Tensor:
        return logits / self.temperature

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.temperature, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.temperature = float(state)


def _set_default_state(module: nn.Module, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
    state_dict.setdefault(f"{prefix}_extra_state", torch.ones(()))


def fit_temperature(decisions: Tensor, labels: Tensor) -> float:
    """Return the temperature T that minimizes the cross-entropy of `decisions / T`.

    Label smoothing keeps T above zero where every prediction is correct.

    Args:
        decisions: Finite logits `[num_nodes, num_classes]`, or `[num_nodes, num_classes, 2]`.
        labels: Indices into the last dimension of `decisions`, in the shape of its other dimensions.
    """
    stride = math.ceil(decisions.shape[:2].numel() / MAX_LOGIT_COUNT)
    scores = decisions[::stride].float().flatten(0, -2)  # [M, K]
    targets = one_hot(labels[::stride].flatten(), scores.shape[1]).float()  # [M, K]
    targets = targets.lerp(torch.tensor(1 / scores.shape[1]), 1 / (len(scores) + 1))
    # A softmax over a short last dimension is slow.
    scores, targets = scores.T.contiguous(), targets.T.contiguous()

    @cache  # brentq evaluates both bounds again
    def compute_slope(log_temperature: float) -> float:
        """Return the derivative of the loss with respect to 1 / T, which decreases with T."""
        return float((((scores * math.exp(-log_temperature)).softmax(0) - targets) * scores).sum())

    lower_bound, upper_bound = math.log(MIN_TEMPERATURE), math.log(MAX_TEMPERATURE)
    if compute_slope(upper_bound) >= 0:
        return MAX_TEMPERATURE
    if compute_slope(lower_bound) <= 0:
        return MIN_TEMPERATURE
    return math.exp(brentq(compute_slope, lower_bound, upper_bound, xtol=1e-3))
