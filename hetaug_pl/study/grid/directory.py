"""Read and write the output directory of a grid."""

import csv
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hetaug_pl.core.checkpoint_format import FORMAT_VERSION, check_format_version
from hetaug_pl.core.relocation import describe_location
from hetaug_pl.run.directory import write_config
from hetaug_pl.study.grid.metrics import KEY_COLUMNS, SPLITS
from hetaug_pl.study.grid.schedule import RunSpec
from hetaug_pl.study.jobs import JobResult
from hetaug_pl.utils import file_io
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning

#: The files that are deleted when a grid starts, since they describe its previous invocation.
REPORT_FILES = ("failures.csv", "differences.csv", "report.html", "table.md", "table.tex")
#: The files that a grid writes next to its runs.
SUMMARY_FILES = ("grid.yaml", "results.csv", *REPORT_FILES)
#: The keys that every result.json has, whatever its task and release.
REQUIRED_KEYS = {"epochs", "best_epoch", "val_loss", "test_loss", "prepare_seconds", "train_seconds"}


def list_stored_keys(study_directory: Path) -> set[str]:
    """Return the keys of the finished and interrupted runs in `study_directory`."""
    return {path.name for name in ("runs", "unfinished") for path in (study_directory / name).glob("*")}


class StudyDirectory:
    """The output directory of a grid. A finished run enters runs/ atomically, so none there is incomplete.

    Args:
        path: The directory.
        runs: All runs of the grid.
        columns: The header of results.csv.
        keeps_checkpoints: Whether to keep each run's best.ckpt.
    """

    def __init__(self, path: Path, runs: list[RunSpec], columns: list[str], keeps_checkpoints: bool) -> None:
        self.path, self.runs, self.columns, self.keeps_checkpoints = path, runs, columns, keeps_checkpoints
        self.results: dict[str, dict[str, Any]] = {}
        self.failures: list[dict[str, Any]] = []

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory for the block, and read the stored results.

        Raises:
            InputError: If another grid holds the lock, a result.json is corrupt, or a write fails.
        """
        with file_io.acquire_file_lock(self.path / ".lock", f"Another grid is running in {self.path}."):
            for run in self.runs:
                if (self.path / "runs" / run.key).exists():
                    self.results[run.key] = _read_result(self.path / "runs" / run.key / "result.json")
            try:
                for run in self.runs:
                    if run.key in self.results and self.get_work_directory(run).exists():
                        self._clean_up_run(run)  # the process was killed just after it moved this run
                yield
            except OSError as error:
                raise InputError(f"Cannot write into {self.path}: {error.strerror or error}.") from error
            finally:
                with suppress(OSError):
                    (self.path / "unfinished").rmdir()

    def check_metric(self, metric: str) -> None:
        """Raise an `InputError` if a finished run lacks `metric` on a split."""
        for key, result in self.results.items():
            if missing_keys := [name for split in SPLITS if (name := f"{split}_{metric}") not in result]:
                raise InputError(
                    f"{self.path / 'runs' / key} has no {missing_keys[0]}: it is from an earlier release, or "
                    f"metric={metric} is undefined for that split's labels. Pass another metric or out."
                )

    def start_study(self, config: dict[str, Any]) -> None:
        """Write `config` and results.csv. Archive existing summaries unless this grid has all their runs."""
        if any((self.path / name).exists() for name in SUMMARY_FILES) and not self._is_continuation():
            if config["format_version"] != 1 and self._has_unused_format_1_runs():
                log_warning(
                    f"The runs in {self.path} have format 1, whose defaults differ, so this grid trains "
                    "new runs and keeps the old. To continue them instead, add --format_version 1."
                )
            with file_io.stage_output_directory(self.path, SUMMARY_FILES):
                pass
        for name in REPORT_FILES:
            (self.path / name).unlink(missing_ok=True)
        write_config(self.path / "grid.yaml", config | describe_location(config["data"], self.path))
        file_io.write_csv(self.path / "results.csv", self.columns, self.list_rows())

    def _is_continuation(self) -> bool:
        header = self._read_results_table().fieldnames or []  # an earlier release wrote fewer metrics
        return {"run"} <= set(header) <= set(self.columns) and not self._list_unused_rows()

    def _has_unused_format_1_runs(self) -> bool:
        is_training = any(run.key not in self.results for run in self.runs)
        return is_training and any(row.get("format_version") == "1" for row in self._list_unused_rows())

    def _list_unused_rows(self) -> list[dict[str, str]]:
        """Return the rows of the existing results.csv whose runs are not in this grid."""
        directories = {f"runs/{run.key}" for run in self.runs}
        return [row for row in self._read_results_table() if row.get("run") not in directories]

    def _read_results_table(self) -> csv.DictReader[str]:
        path = self.path / "results.csv"
        return csv.DictReader(path.read_text("utf-8", errors="replace").splitlines() if path.exists() else [])

    def get_work_directory(self, run: RunSpec) -> Path:
        """Return the absolute path of the directory in which `run` trains."""
        return (self.path / "unfinished" / run.key).absolute()

    def record_result(self, run: RunSpec, job_result: JobResult) -> None:
        """Move a successful `run` into runs/ and results.csv, or add a failed one to failures.csv."""
        if job_result.result is None:
            log_path = self._get_log_path(run)
            file_io.write_text_atomically(log_path, f"{job_result.error}\n\n{job_result.traceback}")
            failure = {"error": job_result.error, "log": log_path.relative_to(self.path).as_posix()}
            self.failures += [_get_key_values(spec) | failure for spec in self.runs if spec.key == run.key]
            file_io.write_csv(self.path / "failures.csv", [*KEY_COLUMNS, *failure], self.failures)
            shutil.rmtree(self.get_work_directory(run), ignore_errors=True)
        else:
            (run_directory,) = self.get_work_directory(run).iterdir()
            (self.path / "runs").mkdir(exist_ok=True)
            run_directory.rename(self.path / "runs" / run.key)
            self._clean_up_run(run)
            self.results[run.key] = job_result.result | {"format_version": FORMAT_VERSION}
            file_io.write_csv(self.path / "results.csv", self.columns, self.list_rows())

    def _clean_up_run(self, run: RunSpec) -> None:
        """Delete the files that a finished run no longer needs, and its work directory last."""
        for name in ("last.ckpt", *([] if self.keeps_checkpoints else ["best.ckpt"])):
            (self.path / "runs" / run.key / name).unlink(missing_ok=True)
        self._get_log_path(run).unlink(missing_ok=True)
        shutil.rmtree(self.get_work_directory(run), ignore_errors=True)

    def _get_log_path(self, run: RunSpec) -> Path:
        return self.path / "failed" / f"{run.key}.txt"

    def list_rows(self) -> list[dict[str, Any]]:
        """Return a row per finished run, with this grid's names for it and `None` for a missing metric."""
        runs = (run for run in self.runs if run.key in self.results)
        rows = (self.results[run.key] | _get_key_values(run) | {"run": f"runs/{run.key}"} for run in runs)
        return [{column: row.get(column) for column in self.columns} for row in rows]


def _get_key_values(run: RunSpec) -> dict[str, Any]:
    return run.cell_key._asdict() | {"seed": run.seed}


def _read_result(path: Path) -> dict[str, Any]:
    with suppress(OSError, json.JSONDecodeError, KeyError):
        result = json.loads(path.read_bytes())
        check_format_version(result["format_version"], path)
        if result.keys() >= REQUIRED_KEYS:
            return result
    raise InputError(f"{path} is missing or corrupt. Delete its directory to repeat that run.")
