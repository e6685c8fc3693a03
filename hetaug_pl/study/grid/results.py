"""The results of a grid, and the recommendation that follows from them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any

from hetaug_pl.data import GraphDataModule
from hetaug_pl.report.tables import MODE_SIGNS, format_value
from hetaug_pl.study.grid.metrics import SPLITS
from hetaug_pl.study.jobs import EMBEDDINGS_FILE_NAME
from hetaug_pl.study.plan import Cell, CellKey
from hetaug_pl.study.statistics import SIGNIFICANCE_LEVEL, Difference, compute_differences
from hetaug_pl.tasks import MetricSpec, get_metric_specs


@dataclass(frozen=True, repr=False)
class Study:
    """The results of `grid`.

    Attributes:
        directory: The output directory.
        rows: The rows of results.csv. A metric that a run lacks is `None`.
        failures: The rows of failures.csv.
        cells: The configuration of each cell.
        data: The datasets by name.
        baseline: The augmenter name that stands for no augmentation, if the grid has one.
        metric: The name of the compared metric.
    """

    directory: Path
    rows: list[dict[str, Any]]
    failures: list[dict[str, Any]]
    cells: dict[CellKey, Cell]
    data: dict[str, GraphDataModule]
    baseline: str | None
    metric: str

    @property
    def metric_spec(self) -> MetricSpec:
        """The specification of `metric`."""
        return get_metric_specs()[self.metric]

    @property
    def backbones(self) -> list[str]:
        """The names of the backbones."""
        return list(dict.fromkeys(key.backbone for key in self.cells))

    @property
    def augmenters(self) -> list[str]:
        """The names of the augmenters, with the baseline first."""
        names = dict.fromkeys(key.augmenter for key in self.cells)
        return sorted(names, key=lambda name: name != self.baseline)

    @cached_property
    def differences(self) -> dict[str, dict[tuple[str, str | None, str], Difference]]:
        """The gains in `metric` by split, then by dataset, backbone (`None` for the mean) and augmenter."""
        if not self.baseline:
            return {split: {} for split in SPLITS}
        differences, sign = {}, MODE_SIGNS[self.metric_spec.mode]
        scales = {data: self.compute_metric_scale(data) for data in self.data}
        for split in SPLITS:
            sizes = {data: self.count_nodes(data, split) / scale for data, scale in scales.items()}
            records = compute_differences(self.rows, f"{split}_{self.metric}", self.baseline, sizes, sign)
            differences[split] = {difference[:3]: difference for difference in records}
        return differences

    def get_rows(self, data: str, backbone: str | None, augmenter: str) -> list[dict[str, Any]]:
        """Look up the finished runs of a cell.

        Args:
            data: The name of the dataset.
            backbone: The name of the backbone.
            augmenter: The name of the augmenter.

        Returns:
            The cell's entries of `rows`.
        """
        return self._rows_by_cell.get((data, backbone, augmenter), [])

    def get_embeddings_path(self, row: dict[str, Any]) -> Path:
        """Locate the validation embeddings of a run.

        Args:
            row: An entry of `rows`.

        Returns:
            The path of the .npz file.
        """
        return self.directory / row["run"] / EMBEDDINGS_FILE_NAME

    def count_nodes(self, data: str, split: str) -> int:
        """Count the target nodes in a split.

        Args:
            data: The name of the dataset.
            split: "val" or "test".

        Returns:
            The number of nodes.
        """
        return int(self.data[data].graph[self.data[data].schema.target][f"{split}_mask"].count_nonzero())

    def compute_metric_scale(self, data: str) -> float:
        """Compute the scale of `metric` on a dataset.

        Args:
            data: The name of the dataset.

        Returns:
            1 if `metric` is a fraction, and otherwise its mean magnitude on the validation split.
        """
        values = [abs(row[f"val_{self.metric}"]) for row in self.rows if row["data"] == data]
        return 1 if self.metric_spec.is_fraction or not any(values) else mean(values)

    def compute_sort_key(self, cell: tuple[str, str | None, str]) -> float:
        """Compute a key that sorts the best cell first.

        Args:
            cell: The names of the dataset, the backbone and the augmenter.

        Returns:
            The mean validation `metric`, negated if higher is better.
        """
        return -MODE_SIGNS[self.metric_spec.mode] * self._compute_validation_mean(cell)

    def get_significant_gains(self, data: str) -> list[Difference]:
        """List the significant validation gains on a dataset.

        A cell's gain is significant by itself, or as part of a significant mean gain over the backbones.

        Args:
            data: The name of the dataset.

        Returns:
            The gains, the best cell first.
        """
        differences = self.differences["val"]
        gains = [
            gain
            for (name, backbone, augmenter), gain in differences.items()
            if name == data and backbone is not None and gain.mean > 0
            if 1 in (gain.direction, differences.get((data, None, augmenter), gain).direction)
        ]
        return sorted(gains, key=lambda gain: self.compute_sort_key(gain[:3]))

    def find_best_cell(self, data: str) -> CellKey | None:
        """Find the best cell on validation, among the baselines and the significant gains.

        Without a baseline, every cell is a candidate.

        Args:
            data: The name of the dataset.

        Returns:
            The cell's key, or `None` if no candidate has finished.
        """
        cells = [key for key in self.cells if key.data == data and self.baseline in (None, key.augmenter)]
        cells += [CellKey(data, str(g.backbone), g.augmenter) for g in self.get_significant_gains(data)]
        return min((cell for cell in cells if self.get_rows(*cell)), key=self.compute_sort_key, default=None)

    def recommendation(self) -> list[str]:
        """Recommend a backbone and an augmenter, based on the validation split only.

        Returns:
            One line of text per dataset.
        """
        return [f"{data}: {self._format_recommendation(data)}" for data in self.data]

    def format_preset_warning(self) -> str:
        """Format a warning about the comparisons in which only one side has a preset.

        Returns:
            The warning, or an empty string if there is no such comparison.
        """
        names = [
            "/".join(key)
            for key, cell in self.cells.items()
            if self.baseline and bool(cell.preset) != bool(self.cells[*key[:2], self.baseline].preset)  # type: ignore[index]
        ]
        prefix = "A difference may come from tuning where only one side of the comparison has a preset"
        return f"{prefix}: {', '.join(names)}." if names else ""

    def _compute_validation_mean(self, cell: tuple[str, str | None, str]) -> float:
        return mean(row[f"val_{self.metric}"] for row in self.get_rows(*cell))

    def _format_recommendation(self, data: str) -> str:
        if (cell := self.find_best_cell(data)) is None:
            return "no run without augmentation finished, so there is no baseline."
        spec = self.metric_spec
        value = f"validation {spec.label} {format_value(spec, self._compute_validation_mean(cell))}"
        tests = [gain for gain in self.differences["val"].values() if gain.data == data]
        if self.baseline is None:
            hint = "Add null to the augmenters to compare them with no augmentation."
            return f"{cell.backbone} with {cell.augmenter} is best ({value}). {hint}"
        fallback = f"The best backbone without augmentation is {cell.backbone} ({value})."
        if not tests:
            return f"no augmenter was compared. {fallback}"
        if all(gain.seeds == 1 for gain in tests):
            return f"one seed cannot show whether an augmenter helps. {fallback}"
        if not (gains := self.get_significant_gains(data)):
            return f"no augmenter has a significant gain. {fallback}{_format_uncorrected_gain(spec, tests)}"
        if cell.augmenter == self.baseline:
            return (
                f"use {cell.backbone} without augmentation ({value}). "
                f"{gains[0].augmenter} significantly improves {gains[0].backbone}, but not beyond that."
            )
        gain = self.differences["val"][cell]
        interval = f"{format_value(spec, gain.low)} to {format_value(spec, gain.high)}"
        note = "" if gain.direction else " That is significant only in the mean over the backbones."
        return (
            f"use {cell.backbone} with {cell.augmenter} ({value}). It gains {_format_gain(spec, gain)} over "
            f"no augmentation (95% interval {interval}).{note}"
        )

    @cached_property
    def _rows_by_cell(self) -> dict[tuple, list[dict[str, Any]]]:
        cells = defaultdict(list)
        for row in self.rows:
            cells[row["data"], row["backbone"], row["augmenter"]].append(row)
        return cells


def _format_gain(spec: MetricSpec, gain: Difference) -> str:
    return f"{format_value(spec, gain.mean)} {'points' if spec.is_fraction else f'in {spec.label}'}"


def _format_uncorrected_gain(spec: MetricSpec, tests: list[Difference]) -> str:
    """Describe a gain that is significant only before the correction for multiple comparisons, if any."""
    if not (candidates := [gain for gain in tests if gain.mean > 0 and gain.p < SIGNIFICANCE_LEVEL]):
        return ""
    gain = max(candidates, key=lambda gain: (gain.backbone is None, gain.low))
    return (
        f" More than {gain.seeds} seeds are needed to confirm {gain.augmenter}'s gain of "
        f"{_format_gain(spec, gain)} with {gain.backbone or 'all backbones'}."
    )
