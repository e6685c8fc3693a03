"""Search a model's hyperparameters with Optuna, using only the validation split."""

import sys
from itertools import count
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.core.checkpoint_format import FORMAT_VERSION
from hetaug_pl.core.relocation import describe_location
from hetaug_pl.data import GraphDataModule
from hetaug_pl.data.base import check_datamodule
from hetaug_pl.run.directory import write_config
from hetaug_pl.run.output_checks import check_not_input
from hetaug_pl.run.training import make_run_config
from hetaug_pl.study.executors.factory import create_executor
from hetaug_pl.study.fingerprint import compute_digest
from hetaug_pl.study.global_state import preserve_random_state, suppress_optuna_logging
from hetaug_pl.study.jobs import Dataset
from hetaug_pl.study.plan import expand_seeds
from hetaug_pl.study.trainer_options import validate_trainer_options
from hetaug_pl.study.tune.trials import Search, TuningResult
from hetaug_pl.utils.errors import InputError, check_at_least, check_instance
from hetaug_pl.utils.file_io import acquire_file_lock
from hetaug_pl.utils.library_warnings import suppress_library_warnings

#: The first training seed of a trial, so that tuning does not use the default seeds of `fit` and `grid`.
FIRST_SEED = 1000


@suppress_library_warnings()
@suppress_optuna_logging()
@preserve_random_state()
def tune(
    model: NodeClassifier,
    data: GraphDataModule,
    trials: int = 50,
    seeds: int | list[int] = 3,
    out: Path = Path("tuned.yaml"),
    space: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    seed_everything: int = 0,
    workers: int | None = None,
    ray_address: str | None = None,
    format_version: int = FORMAT_VERSION,
) -> TuningResult:
    """Search hyperparameters until `trials` trials have finished, including those of earlier calls.

    Args:
        model: The initial model. Its monitor is the objective.
        data: The dataset.
        trials: The number of trials, including the one of the initial model.
        seeds: The number of seeds that a trial is averaged over, starting at 1000, or a list of seeds.
        out: The config file to write. The trials are stored next to it, in <stem>.trials.db.
        space: Overrides of the declared search space: choices, {low, high, log}, or null to fix a value.
        trainer: Options of Lightning's Trainer, such as max_epochs.
        seed_everything: The seed of the search, and of the config that it writes.
        workers: The number of concurrent trials. By default one per core, and up to eight per GPU.
        ray_address: The address of a Ray cluster to run on, or `auto` for the one on this machine.
        format_version: The format whose defaults complete `trainer` and `space`.

    Returns:
        The best trial's model and hyperparameters, and the objective before and after tuning.

    Raises:
        InputError: If an argument is invalid, `out` is locked or not from a search, or every trial fails.
    """
    check_instance("model", model, NodeClassifier)
    check_datamodule(data)
    check_at_least(1, trials=trials, workers=workers)
    check_at_least(0, seed_everything=seed_everything)
    options = validate_trainer_options(trainer or {}, format_version)
    out, seeds = Path(out), expand_seeds(seeds, FIRST_SEED, trials)
    database = out.with_name(f"{out.stem}.trials.db")
    check_not_input([out, database], data.source_files)
    if out.exists() and not database.exists():
        raise InputError(f"out={out} exists, but no search has written it. Pass another --out.")
    model = model.clone_unfitted()
    search = Search(model, Dataset(data), options, seeds, space or {}, seed_everything, format_version)

    def write_best_config() -> None:
        config = make_run_config(search.get_result().model, data, seed_everything, options)
        if out.exists() and compute_digest(out.read_bytes().hex()) != search.study.user_attrs.get("written"):
            backup = next(p for n in count(1) if not (p := out.with_stem(f"{out.stem}_earlier_{n}")).exists())
            tqdm.write(f"{out} is not from this search. Renamed it to {out.rename(backup)}.", file=sys.stderr)
        write_config(out, config | describe_location(data, out.parent))
        search.study.set_user_attr("written", compute_digest(out.read_bytes().hex()))

    with acquire_file_lock(out.with_name(f".{out.stem}.lock"), f"Another search is writing {database}."):
        search.open_database(database)
        if search.count_finished_trials() < trials:
            with create_executor(workers, ray_address, options, [search.dataset], trials) as executor:
                search.run_trials(trials, executor, write_best_config)
        write_best_config()
    return search.get_result()
