"""Paired significance tests of augmenters against the baseline without augmentation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

#: The family-wise error rate of a study's comparisons on one split.
SIGNIFICANCE_LEVEL = 0.05


class Difference(NamedTuple):
    """An augmenter's gain over the baseline on the same seeds. The fields are CSV headers.

    A positive gain is an improvement, also for a metric that is minimized. With one seed, the fields after
    `mean` are NaN.

    Attributes:
        data: The name of the dataset.
        backbone: The name of the backbone, or `None` for the mean over backbones.
        augmenter: The name of the augmenter.
        seeds: The number of paired seeds.
        mean: The mean gain.
        low: The lower bound of the confidence interval.
        high: The upper bound of the confidence interval.
        p: The two-sided p-value.
        adjusted_p: The p-value after Holm's correction.
    """

    data: str
    backbone: str | None
    augmenter: str
    seeds: int
    mean: float
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan
    adjusted_p: float = np.nan

    @property
    def direction(self) -> int:
        """1 for a significant improvement, -1 for a significant degradation, and 0 otherwise."""
        return int(np.sign(self.mean)) if self.adjusted_p < SIGNIFICANCE_LEVEL else 0


def compute_differences(
    rows: Iterable[Mapping[str, Any]], column: str, baseline: str, scales: Mapping[str, float], sign: int = 1
) -> list[Difference]:
    """Test each cell, and each augmenter's mean over the backbones, as one family of hypotheses.

    Args:
        rows: A row per run.
        column: The metric column to compare.
        baseline: The augmenter name that stands for no augmentation.
        scales: Per dataset, the reciprocal of the metric's resolution. For a fraction, it is the node count.
        sign: 1 if the metric is maximized, and -1 if it is minimized.

    Returns:
        A difference per test.
    """
    values = {(row["data"], row["backbone"], row["augmenter"], row["seed"]): row[column] for row in rows}
    gains: dict[tuple[str, str], dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for (data, backbone, augmenter, seed), value in values.items():
        if augmenter != baseline and (reference := values.get((data, backbone, baseline, seed))) is not None:
            gains[data, augmenter][backbone][seed] = sign * value - sign * reference

    tests = []
    for (data, augmenter), backbone_gains in gains.items():
        resolution = 1 / scales[data]
        for backbone, deltas in backbone_gains.items():
            tests.append(Difference(data, backbone, augmenter, *_run_t_test([*deltas.values()], resolution)))
        # Backbones share each seed's prepared augmenter, so the seeds remain the independent units.
        if len(backbone_gains) > 1 and (seeds := set.intersection(*map(set, backbone_gains.values()))):
            means = [np.mean([deltas[seed] for deltas in backbone_gains.values()]) for seed in sorted(seeds)]
            t_test = _run_t_test(means, resolution / len(backbone_gains))
            tests.append(Difference(data, None, augmenter, *t_test))
    adjusted_p = apply_holm_correction(np.array([test.p for test in tests]))
    return [test._replace(adjusted_p=float(p)) for test, p in zip(tests, adjusted_p, strict=True)]


def _run_t_test(gains: list[Any], resolution: float) -> tuple:
    """Return the fields of a `Difference` from `seeds` to `p`."""
    from scipy.stats import t

    count, mean = len(gains), float(np.mean(gains))
    if count < 2:
        return count, mean
    # A metric changes in steps of `resolution`, so a few equal gains do not imply zero variance.
    standard_error = max(np.std(gains, ddof=1), resolution) / count**0.5
    margin = float(standard_error * t.isf(SIGNIFICANCE_LEVEL / 2, count - 1))
    return count, mean, mean - margin, mean + margin, float(2 * t.sf(abs(mean) / standard_error, count - 1))


def apply_holm_correction(p: np.ndarray) -> np.ndarray:
    """Apply Holm's step-down adjustment, which is valid under any dependence between the tests.

    Args:
        p: The p-values, `[num_tests]`. A NaN does not count as a test.

    Returns:
        The adjusted p-values, `[num_tests]`.
    """
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted_p = np.full(len(p), np.nan)
    adjusted_p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted_p
