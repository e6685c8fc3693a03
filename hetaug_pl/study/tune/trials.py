"""Propose, run, prune and store the trials of a hyperparameter search with Optuna."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote

from tqdm import tqdm

from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.core.checkpoint_format import FORMAT_VERSION, check_format_version
from hetaug_pl.core.fingerprint import get_added_arguments
from hetaug_pl.core.migrations import iterate_nested_objects
from hetaug_pl.study.executors.local import Executor
from hetaug_pl.study.fingerprint import compute_digest, compute_model_digest, list_trainer_keys
from hetaug_pl.study.jobs import Dataset, Job, JobResult
from hetaug_pl.study.tune.spaces import build_search_space, replace_values
from hetaug_pl.tasks import get_monitor_modes
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning
from hetaug_pl.utils.progress import make_progress_bar

#: The number of trials that must complete before any is pruned.
STARTUP_TRIAL_COUNT = 5


class TuningResult(NamedTuple):
    """The result of `tune`.

    Attributes:
        model: An unfitted classifier with the best trial's hyperparameters.
        trial_number: The number of the best trial.
        params: The best trial's values of the searched hyperparameters, by dotted name.
        monitor: The name of the objective.
        before: The initial model's mean objective, or `None` if no trial evaluated it.
        after: The best trial's mean objective.
    """

    model: NodeClassifier
    trial_number: int
    params: dict[str, Any]
    monitor: str
    before: float | None
    after: float


class Search:
    """A search whose trials run seed by seed, and are pruned once their mean is worse than the median.

    Args:
        model: The initial model. Its monitor is the objective.
        dataset: The dataset.
        trainer: The options of Lightning's `Trainer`.
        seeds: The training seeds of each trial.
        space: Overrides of the declared search space.
        seed: The seed of Optuna's sampler.
        format_version: The format whose search space applies.
    """

    def __init__(
        self,
        model: NodeClassifier,
        dataset: Dataset,
        trainer: dict[str, Any],
        seeds: list[int],
        space: dict[str, Any],
        seed: int,
        format_version: int = FORMAT_VERSION,
    ) -> None:
        self.model, self.dataset, self.trainer, self.seeds, self.seed = model, dataset, trainer, seeds, seed
        self.format_version, self.monitor = format_version, model.get_monitor(dataset.data.schema)
        self.is_maximizing = get_monitor_modes()[self.monitor] == "max"
        self.space, self.initial_values = build_search_space(model, space)
        if format_version == 1:
            owners = iterate_nested_objects(model)
            added_keys = {
                prefix + name for prefix, owner in owners for name in get_added_arguments(type(owner))
            }
            overrides = dict.fromkeys(added_keys & self.space.keys()) | space
            self.space, self.initial_values = build_search_space(model, overrides)
        #: The objective of each finished seed, by trial number.
        self.seed_values: dict[int, list[float]] = {}

    def open_database(self, database: Path) -> None:
        """Load or create the Optuna study with these inputs, and requeue its failed and interrupted trials.

        Args:
            database: The SQLite file.

        Raises:
            InputError: If `database` is corrupt or has a newer format.
        """
        import optuna
        from sqlalchemy.exc import DatabaseError
        from sqlalchemy.pool import NullPool

        self.optuna, self.states = optuna, optuna.trial.TrialState
        try:
            url = f"sqlite:///{quote(str(database.absolute()))}"
            # Optuna never closes a connection pool, so the file would stay open.
            storage = optuna.storages.RDBStorage(url, engine_kwargs={"poolclass": NullPool})
            self.study = optuna.create_study(
                storage=storage,
                study_name=self._choose_study_name(storage.get_all_studies(), database),
                direction="maximize" if self.is_maximizing else "minimize",
                load_if_exists=True,
            )
        except DatabaseError as error:
            raise InputError(f"{database} is corrupt or is not an Optuna database.") from error
        if "format_version" not in self.study.user_attrs:
            self.study.set_user_attr("format_version", self.format_version)
        self.requeued = self.study.user_attrs.get("requeued", [])
        for trial in self.study.get_trials(states=[self.states.RUNNING, self.states.FAIL]):
            if trial.number not in self.requeued:
                self.study.tell(trial.number, state=self.states.FAIL, skip_if_finished=True)
                self.study.enqueue_trial(trial.params, {"as_given": trial.user_attrs.get("as_given", False)})
                self.requeued.append(trial.number)
                self.study.set_user_attr("requeued", self.requeued)
        if not self.study.trials:
            values = self.initial_values.items()
            params = {name: value for name, value in values if _is_in_domain(value, self.space[name])}
            self.study.enqueue_trial(params, {"as_given": len(params) == len(self.space)})

    def _choose_study_name(self, stored_studies: list[Any], database: Path) -> str:
        """Return the digest of this search's inputs, in the form that `database` has if it has one."""
        versions = {study.study_name: study.user_attrs.get("format_version", 1) for study in stored_studies}
        check_format_version(max(versions.values(), default=1), database)
        digests = self.dataset.digest, compute_model_digest(self.model)
        search_key = self.seeds, self.seed, repr(self.space)
        names = [compute_digest(*digests, key, *search_key) for key in list_trainer_keys(self.trainer)]
        name = next((name for name in names if name in versions), names[0])
        if name not in versions and self.format_version != 1 and set(versions.values()) == {1}:
            log_warning(
                f"The trials in {database} have format 1, whose defaults differ, so a new search starts "
                "and keeps them. To continue them instead, add --format_version 1."
            )
        return name

    def count_finished_trials(self) -> int:
        """Return the number of complete, pruned and failed trials that have not been requeued."""
        trials = self.study.get_trials(deepcopy=False)
        return sum(trial.state.is_finished() and trial.number not in self.requeued for trial in trials)

    def run_trials(self, trial_count: int, executor: Executor, best_callback: Callable[[], None]) -> None:
        """Run trials until `trial_count` have finished.

        Args:
            trial_count: The total number of trials, including stored ones.
            executor: The executor of the training runs.
            best_callback: A function that is called after each new best trial.
        """
        started_count = self.count_finished_trials()
        bar = make_progress_bar("Trials", total=trial_count, initial=started_count, unit="trial", smoothing=0)
        with bar, TemporaryDirectory() as self.work_root:
            while started_count < trial_count or executor.running:
                if started_count < trial_count and executor.has_capacity:
                    # Seeding by the trial count makes a resumed search equal an uninterrupted one.
                    sampler_seed = (self.seed * 100_003 + started_count) % 2**32
                    self.study.sampler = self.optuna.samplers.TPESampler(seed=sampler_seed)
                    trial, started_count = self.study.ask(self.space), started_count + 1
                    self.seed_values[trial.number] = []
                    self._submit_next_seed(trial, executor)
                else:
                    trial, job_result = executor.wait_for_result()
                    is_complete = self._handle_job_result(trial, job_result, executor)
                    if is_complete and self.study.best_trial.number == trial.number:
                        bar.set_postfix({self.monitor: self.study.best_value}, refresh=False)
                        best_callback()
                bar.update(self.count_finished_trials() - bar.n)

    def _submit_next_seed(self, trial: Any, executor: Executor) -> None:
        seed = self.seeds[len(self.seed_values[trial.number])]
        try:
            model = replace_values(self.model, trial.params)
        except (InputError, TypeError) as error:
            self._fail_trial(trial, str(error))
            return
        root = Path(self.work_root, f"{trial.number}_{seed}")
        job = Job(self.dataset.digest, model, seed, self.trainer, root, test=False)
        executor.submit(trial, job, self.dataset)

    def _handle_job_result(self, trial: Any, job_result: JobResult, executor: Executor) -> bool:
        """Record the result of one seed, and return whether it completes `trial`."""
        values = self.seed_values[trial.number]
        shutil.rmtree(Path(self.work_root, f"{trial.number}_{self.seeds[len(values)]}"), ignore_errors=True)
        if job_result.result is None:
            self._fail_trial(trial, job_result.error)
            return False
        values.append(job_result.result[self.monitor])
        trial.report(mean(values), len(values))
        if len(values) == len(self.seeds):
            self.study.tell(trial, mean(values))
        elif self._should_prune(values):
            self.study.tell(trial, state=self.states.PRUNED)
        else:
            self._submit_next_seed(trial, executor)
        return len(values) == len(self.seeds)

    def _should_prune(self, values: list[float]) -> bool:
        """Return whether the mean of `values` is worse than the complete trials' median at the same seed.

        Optuna's `MedianPruner` would compare a trial's best intermediate mean instead of its latest.
        """
        complete_trials = self.study.get_trials(deepcopy=False, states=[self.states.COMPLETE])
        if len(complete_trials) < STARTUP_TRIAL_COUNT:
            return False
        threshold = median(trial.intermediate_values[len(values)] for trial in complete_trials)
        return mean(values) < threshold if self.is_maximizing else mean(values) > threshold

    def _fail_trial(self, trial: Any, error: str) -> None:
        tqdm.write(f"Trial {trial.number} failed: {error}", file=sys.stderr)
        trial.set_user_attr("error", error)
        self.study.tell(trial, state=self.states.FAIL)

    def get_result(self) -> TuningResult:
        """Return the best trial so far.

        Raises:
            InputError: If no trial has completed.
        """
        if not (complete_trials := self.study.get_trials(states=[self.states.COMPLETE])):
            last_error = self.study.trials[-1].user_attrs.get("error")
            raise InputError(f"Every trial failed. Last error: {last_error}")
        best_trial: Any = self.study.best_trial
        baseline = next((trial.value for trial in complete_trials if trial.user_attrs.get("as_given")), None)
        model = replace_values(self.model, best_trial.params)
        return TuningResult(
            model, best_trial.number, best_trial.params, self.monitor, baseline, best_trial.value
        )


def _is_in_domain(value: Any, distribution: Any) -> bool:
    if hasattr(distribution, "choices"):
        return value in distribution.choices
    return value is not None and distribution.low <= value <= distribution.high
