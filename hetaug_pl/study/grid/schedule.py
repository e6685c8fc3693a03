"""List a grid's runs, and order them so that workers stay busy and each augmenter is prepared once."""

import math
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

from hetaug_pl.config.presets import get_component_name
from hetaug_pl.study.fingerprint import compute_digest, compute_model_digest, list_trainer_keys
from hetaug_pl.study.jobs import Dataset, JobResult, PreparedAugmenter
from hetaug_pl.study.plan import Cell, CellKey


@dataclass(frozen=True, eq=False)
class RunSpec:
    """One seed of one cell.

    Attributes:
        cell_key: The names of the dataset, the backbone and the augmenter.
        seed: The root seed.
        cell: The model and the trainer options.
        dataset: The data module and its digest.
        key: The name of the run directory. It ends in a digest of all inputs that determine the result.
        augmenter_key: A key that is equal for runs that can share a prepared augmenter.
    """

    cell_key: CellKey
    seed: int
    cell: Cell
    dataset: Dataset
    key: str
    augmenter_key: str


def plan_runs(
    cells: dict[CellKey, Cell], datasets: dict[str, Dataset], seeds: list[int], stored_keys: Container[str]
) -> list[RunSpec]:
    """Return a run per cell and seed.

    Args:
        cells: The cells by key.
        datasets: The datasets by name.
        seeds: The seeds.
        stored_keys: The keys of existing runs. A run that has several equivalent keys prefers one of these.

    Raises:
        InputError: If a cell's `monitor` is not a metric of its dataset's task.
    """
    runs = []
    for cell_key, (model, trainer, _) in cells.items():
        dataset = datasets[cell_key.data]
        model.get_monitor(dataset.data.schema)
        stem = "_".join(map(get_component_name, (dataset.data, model.backbone, model.augmenter))).lower()
        model_digest = compute_model_digest(model)
        suffixes = [compute_digest(dataset.digest, model_digest, key) for key in list_trainer_keys(trainer)]
        augmenter = model.augmenter
        augmenter_key = compute_digest(dataset.digest, augmenter.get_config(), id(type(augmenter)))
        for seed in seeds:
            keys = [f"{stem}_seed{seed}_{suffix}" for suffix in suffixes]
            key = next((key for key in keys if key in stored_keys), keys[0])
            runs.append(RunSpec(cell_key, seed, cells[cell_key], dataset, key, f"{augmenter_key}_{seed}"))
    return runs


class Schedule:
    """Orders runs by seed, so that an unfinished study is balanced and its time estimate converges early.

    Args:
        runs: All runs of the grid.
        finished_keys: The keys of the runs to skip.
    """

    def __init__(self, runs: list[RunSpec], finished_keys: Container[str]) -> None:
        # Every seed is inserted first, so that a partly finished seed keeps its position.
        runs_by_seed: dict[int, list[RunSpec]] = {run.seed: [] for run in runs}
        for run in {run.key: run for run in runs if run.key not in finished_keys}.values():
            runs_by_seed[run.seed].append(run)
        self.pending = {seed: seed_runs for seed, seed_runs in runs_by_seed.items() if seed_runs}
        # These three are indexed by `RunSpec.augmenter_key`.
        self.unfinished_counts = Counter(run.augmenter_key for runs in self.pending.values() for run in runs)
        self.prepared: dict[str, PreparedAugmenter] = {}
        self.blocked_keys: set[str] = set()
        self.durations: dict[CellKey, float] = {}

    def pop_run(self) -> RunSpec:
        """Remove and return the longest run of the earliest seed whose augmenter is not being prepared."""
        groups = list(self.pending.values())
        ready_runs = ([run for run in runs if run.augmenter_key not in self.blocked_keys] for runs in groups)
        candidates = next(filter(None, ready_runs), groups[0])
        # Staying on one dataset avoids sending it to the workers repeatedly.
        candidates = [run for run in candidates if run.cell_key.data == candidates[0].cell_key.data]
        # A cell without a duration may still be in its first run, which makes it one of the longest.
        run = max(candidates, key=lambda run: self.durations.get(run.cell_key, math.inf))
        self.pending[run.seed].remove(run)
        if not self.pending[run.seed]:
            del self.pending[run.seed]
        if run.augmenter_key not in self.prepared:
            self.blocked_keys.add(run.augmenter_key)
        return run

    def finish_run(self, run: RunSpec, job_result: JobResult) -> None:
        """Record the duration of `run`, and keep its prepared augmenter while other runs need it."""
        self.blocked_keys.discard(run.augmenter_key)
        self.unfinished_counts[run.augmenter_key] -= 1
        if job_result.prepared:
            self.prepared[run.augmenter_key] = job_result.prepared
        if not self.unfinished_counts[run.augmenter_key]:
            self.prepared.pop(run.augmenter_key, None)
        if result := job_result.result:
            self.durations[run.cell_key] = result["prepare_seconds"] + result["train_seconds"]
