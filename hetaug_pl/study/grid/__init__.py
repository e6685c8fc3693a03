"""Train every combination of datasets, backbones, augmenters and seeds, and compare the augmenters."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hetaug_pl.augment import Augmenter
from hetaug_pl.backbones import Backbone
from hetaug_pl.core.checkpoint_format import FORMAT_VERSION
from hetaug_pl.core.configurable import to_config
from hetaug_pl.data import GraphDataModule
from hetaug_pl.report.study_report import write_differences, write_report
from hetaug_pl.run.output_checks import check_not_input
from hetaug_pl.study.executors.factory import create_executor
from hetaug_pl.study.executors.local import Executor
from hetaug_pl.study.global_state import preserve_random_state
from hetaug_pl.study.grid.directory import SUMMARY_FILES, StudyDirectory, list_stored_keys
from hetaug_pl.study.grid.metrics import list_result_columns, select_metric
from hetaug_pl.study.grid.results import Study
from hetaug_pl.study.grid.schedule import Schedule, plan_runs
from hetaug_pl.study.grid.wandb import log_in_to_wandb, log_study, make_wandb_options
from hetaug_pl.study.jobs import Dataset, Job
from hetaug_pl.study.plan import assign_names, expand_seeds, plan_cells
from hetaug_pl.study.statistics import SIGNIFICANCE_LEVEL, Difference
from hetaug_pl.utils.errors import check_at_least
from hetaug_pl.utils.library_warnings import suppress_library_warnings
from hetaug_pl.utils.progress import make_progress_bar


@suppress_library_warnings()
@preserve_random_state()
def grid(
    data: list[GraphDataModule] | GraphDataModule | dict[str, GraphDataModule],
    backbones: list[Backbone] | Backbone | dict[str, Backbone],
    augmenters: list[Augmenter | None] | Augmenter | dict[str, Augmenter | None],
    seeds: int | list[int] = 5,
    out: Path = Path("study"),
    model: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    settings: dict[str, dict[str, Any]] | None = None,
    presets: bool | Path = False,
    metric: str | None = None,
    checkpoints: bool = True,
    workers: int | None = None,
    ray_address: str | None = None,
    wandb: bool = False,
    format_version: int = FORMAT_VERSION,
) -> Study:
    """Train every combination that `out` does not contain yet, and write the report.

    Args:
        data: The datasets, as a list or as a mapping from custom names.
        backbones: The backbones, as a list or as a mapping from custom names.
        augmenters: The augmenters, as a list or as a mapping from custom names. Null is no augmentation, the
            baseline with which the others are compared.
        seeds: The number of seeds, starting at 0, or a list of seeds.
        out: The output directory.
        model: Options for every cell, named as in `fit` without the `--model.` prefix.
        trainer: Options of Lightning's Trainer for every cell, such as max_epochs.
        settings: Options as in `model` for the cells that match a scope, such as HGT or ACM/HGT/MAHGA.
        presets: Whether cells use the built-in <data>_<backbone>_<augmenter>.yaml, or a directory of them.
        metric: The metric whose differences the report tests. Every dataset's task must have it: roc_auc, for
            example, requires binary or multi-label targets. By default, the first that all tasks have.
        checkpoints: Whether to keep each run's best.ckpt.
        workers: The number of concurrent runs. By default one per core, and up to eight per GPU.
        ray_address: The address of a Ray cluster to run on, or `auto` for the one on this machine.
        wandb: Whether to also log each run and the study's tables to Weights & Biases.
        format_version: The format whose defaults and built-in presets complete `model` and `trainer`.

    Returns:
        The results. A run that fails raises no exception, and is listed in `Study.failures`.

    Raises:
        InputError: If an argument is invalid, `out` is locked or not writable, or a run lacks `metric`.
    """
    check_at_least(1, workers=workers)
    data = assign_names(data, "data", GraphDataModule)
    backbones = assign_names(backbones, "backbones", Backbone)
    variants = assign_names(augmenters, "augmenters", Augmenter, type(None))
    out, seeds = Path(out), expand_seeds(seeds, 0, len(data) * len(backbones) * len(variants))
    presets = presets if isinstance(presets, bool) else Path(presets)
    options: dict[str, Any] = {"model": model or {}, "trainer": trainer or {}, "settings": settings or {}}
    options |= {"presets": presets, "format_version": format_version}
    cells = plan_cells(data, backbones, variants, **options)
    datasets = {name: Dataset(module) for name, module in data.items()}
    metric = select_metric(metric, data)
    for module in data.values():
        check_not_input([out / name for name in SUMMARY_FILES], module.source_files)
    runs = plan_runs(cells, datasets, seeds, list_stored_keys(out))
    config = {"data": data, "backbones": backbones, "augmenters": variants, "seeds": seeds} | options
    config = to_config(config) | {"metric": metric, "checkpoints": checkpoints}
    if wandb:
        log_in_to_wandb()

    directory = StudyDirectory(out, runs, list_result_columns(data), checkpoints)
    with directory.acquire_lock():
        directory.check_metric(metric)
        schedule, executor = Schedule(runs, directory.results), None
        # This precedes any write, so that an unreachable cluster leaves the directory unchanged.
        if schedule.pending:
            executor = create_executor(workers, ray_address, trainer or {}, [*datasets.values()], len(runs))
        with executor or nullcontext():
            directory.start_study(config)
            if executor:
                _run_schedule(schedule, executor, directory, metric, wandb)
        baseline = next((name for name, augmenter in variants.items() if augmenter is None), None)
        study = Study(out, directory.list_rows(), directory.failures, cells, data, baseline, metric)
        write_report(study, SIGNIFICANCE_LEVEL)
        write_differences(study, Difference._fields)
        if wandb:
            log_study(study, directory.columns)
    return study


def _run_schedule(
    schedule: Schedule, executor: Executor, directory: StudyDirectory, metric: str, wandb: bool
) -> None:
    finished_count = len(directory.results)
    run_count = finished_count + schedule.unfinished_counts.total()
    with make_progress_bar("Runs", total=run_count, initial=finished_count, unit="run", smoothing=0) as bar:
        while schedule.pending or executor.running:
            while schedule.pending and executor.has_capacity:
                run = schedule.pop_run()
                dataset, root = run.dataset, directory.get_work_directory(run)
                snapshot = schedule.prepared.get(run.augmenter_key)
                options = wandb and make_wandb_options(run, directory.path)
                job = Job(dataset.digest, run.cell.model, run.seed, run.cell.trainer, root, snapshot, options)
                executor.submit(run, job, dataset)
            run, job_result = executor.wait_for_result()
            schedule.finish_run(run, job_result)
            directory.record_result(run, job_result)
            directory.check_metric(metric)
            if error := job_result.error:
                bar.write(f"{'/'.join(run.cell_key)}, seed {run.seed} failed: {error}", file=sys.stderr)
            bar.update()
