"""Tests of the paired significance tests."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from hetaug_pl.study.statistics import SIGNIFICANCE_LEVEL, apply_holm_correction, compute_differences

NODE_COUNTS = {"graph": 1000}


def simulate_rows(rng, gains, seed_count=5, backbone_count=2, noise=0.005):
    """Return rows whose metrics have a resolution of one node and a random offset per seed."""
    seed_offsets = rng.normal(0, 0.01, seed_count)
    return [
        {"data": "graph", "backbone": backbone, "augmenter": name, "seed": seed}
        | {"score": round(0.8 + gain + seed_offsets[seed] + rng.normal(0, noise), 3)}
        for backbone in range(backbone_count)
        for name, gain in ({"none": 0} | gains).items()
        for seed in range(seed_count)
    ]


def test_difference_matches_scipy_paired_t_test():
    rows = simulate_rows(np.random.default_rng(0), {"a": 0.01}, backbone_count=1)
    (difference,) = compute_differences(reversed(rows), "score", "none", NODE_COUNTS)

    expected = ttest_rel(
        *([row["score"] for row in rows if row["augmenter"] == name] for name in ("a", "none"))
    )
    assert (difference.low, difference.high, difference.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_holm_correction_matches_its_definition():
    adjusted_p = apply_holm_correction(np.array([0.04, np.nan, 0.01, 0.03, 0.6, 0.005]))
    np.testing.assert_allclose(adjusted_p, [0.09, np.nan, 0.04, 0.09, 0.6, 0.025])


@pytest.mark.parametrize(("seed_count", "noise"), [(2, 0.005), (5, 0.005), (3, 0.0003)])
def test_false_positive_rate_is_at_most_the_significance_level(seed_count, noise):
    rng, study_count = np.random.default_rng(0), 400
    false_positive_count = sum(
        any(
            d.direction
            for d in compute_differences(
                simulate_rows(rng, {"a": 0, "b": 0}, seed_count, noise=noise), "score", "none", NODE_COUNTS
            )
        )
        for _ in range(study_count)
    )
    assert (
        false_positive_count / study_count
        <= SIGNIFICANCE_LEVEL + 2 * (SIGNIFICANCE_LEVEL * (1 - SIGNIFICANCE_LEVEL) / study_count) ** 0.5
    )


def test_true_gain_of_two_points_is_detected():
    rng = np.random.default_rng(0)
    studies = [
        compute_differences(simulate_rows(rng, {"a": 0.02, "b": 0}), "score", "none", NODE_COUNTS)
        for _ in range(200)
    ]

    assert (
        np.mean(
            [any(d.direction == 1 and d.augmenter == "a" for d in differences) for differences in studies]
        )
        > 0.95
    )


def test_pairing_is_by_seed_and_one_seed_is_not_significant():
    rows = simulate_rows(np.random.default_rng(0), {"a": 0.1}, seed_count=2)
    incomplete_rows = [
        row for row in rows if (row["backbone"], row["augmenter"], row["seed"]) != (0, "none", 1)
    ]

    differences = {d.backbone: d for d in compute_differences(incomplete_rows, "score", "none", NODE_COUNTS)}

    assert [(differences[key].seeds, differences[key].direction) for key in (0, None)] == [(1, 0), (1, 0)]
    assert differences[1].seeds == 2


def test_gain_of_a_minimized_metric_is_its_decrease():
    rows = simulate_rows(np.random.default_rng(0), {"a": -0.05}, backbone_count=1)

    (max_mode_difference,), (min_mode_difference,) = (
        compute_differences(rows, "score", "none", NODE_COUNTS, s) for s in (1, -1)
    )

    assert (max_mode_difference.direction, min_mode_difference.direction) == (-1, 1)
    assert (min_mode_difference.mean, min_mode_difference.low, min_mode_difference.p) == (
        -max_mode_difference.mean,
        -max_mode_difference.high,
        max_mode_difference.p,
    )
