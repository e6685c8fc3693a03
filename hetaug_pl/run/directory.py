"""Creating and locking a run directory, and writing its files."""

import csv
import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.loggers import CSVLogger

from hetaug_pl.core.checkpoint_format import FORMAT_VERSION
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.file_io import acquire_file_lock, write_text_atomically


@contextmanager
def open_run_directory(root: Path, name: str, ckpt_path: Path | None) -> Iterator[Path]:
    """Yield a locked run directory. A new one is removed if the block fails before it saves a checkpoint.

    Args:
        root: The parent of a new run directory.
        name: The name of a new run directory. It gets a numeric suffix if it exists.
        ckpt_path: The checkpoint to resume from, if any. A run's last.ckpt reuses that run's directory.

    Raises:
        InputError: If the directory cannot be created, or another run has locked it.
    """
    is_resuming = ckpt_path and ckpt_path.name == "last.ckpt" and ckpt_path.with_name("config.yaml").exists()
    directory = ckpt_path.parent if ckpt_path and is_resuming else _create_unique_directory(root, name)
    with acquire_file_lock(directory / ".lock", f"Another run is writing into {directory}."):
        for temp_path in directory.glob(".*.partial"):  # left by a killed process
            temp_path.unlink()
        try:
            yield directory
        except BaseException as error:
            if (last_path := directory / "last.ckpt").exists():
                error.add_note(f"The run is saved in {last_path}; pass it as --ckpt_path to resume.")
            elif not is_resuming and not any(directory.glob("**/*.ckpt")):
                shutil.rmtree(directory)
            raise


def _create_unique_directory(root: Path, name: str) -> Path:
    try:
        root.mkdir(parents=True, exist_ok=True)
        for suffix in count(1):
            directory = root / (name if suffix == 1 else f"{name}_{suffix}")
            # mkdir is atomic, so concurrent runs cannot get the same directory.
            with suppress(FileExistsError):
                directory.mkdir()
                break
    except OSError as error:
        raise InputError(f"Cannot create a run directory in {root}: {error.strerror}.") from error
    return directory


def make_csv_logger(directory: Path, global_step: int) -> CSVLogger:
    """Create the logger of a run's metrics.csv.

    Args:
        directory: The run directory.
        global_step: The step at which training starts. Existing rows of earlier steps are kept.

    Returns:
        A logger that flushes after every step.
    """
    path = directory / "metrics.csv"
    rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    logger = CSVLogger(directory, name="", version="", flush_logs_every_n_steps=1)
    with warnings.catch_warnings(action="ignore"):  # Lightning warns that it deletes the existing file
        writer = logger.experiment
    for row in rows:
        # The last row can be truncated if the process was killed.
        if None not in row.values() and row["step"] and int(row["step"]) < global_step:
            writer.log_metrics({key: value for key, value in row.items() if value}, int(row["step"]))
    logger.save()
    return logger


def write_config(path: Path, config: dict[str, Any]) -> None:
    """Write `config` and the format version to the YAML file `path`, atomically."""
    write_text_atomically(path, yaml.safe_dump({"format_version": FORMAT_VERSION} | config, sort_keys=False))


def write_result(directory: Path, result: dict[str, Any]) -> None:
    """Write `result` and the format version to result.json in `directory`, atomically."""
    text = json.dumps({"format_version": FORMAT_VERSION} | result, indent=2)
    write_text_atomically(directory / "result.json", f"{text}\n")
