"""Log a grid to Weights & Biases as a group of runs, and one more run with the tables and the report."""

from pathlib import Path
from typing import Any

from hetaug_pl.callbacks.wandb import convert_wandb_errors, open_wandb_logger
from hetaug_pl.study.grid.results import Study
from hetaug_pl.study.grid.schedule import RunSpec
from hetaug_pl.study.statistics import Difference
from hetaug_pl.utils.errors import InputError


def log_in_to_wandb() -> None:
    """Log in from the main process, where the user can answer a prompt, so that no worker has to.

    Raises:
        InputError: If a W&B run is active or the login fails.
    """
    with convert_wandb_errors() as wandb:
        if wandb.run:
            raise InputError(
                "grid(wandb=True) requires that no W&B run is active. Call wandb.finish() first."
            )
        if wandb.setup().settings.mode == "online":
            wandb.login()


def make_wandb_options(run: RunSpec, study_directory: Path) -> dict[str, Any]:
    """Return the `wandb.init` options of `run`, in a group that is named after `study_directory`."""
    names = {"name": f"{' '.join(run.cell_key)} {run.seed}", "group": study_directory.absolute().name}
    wandb_settings = {"silent": True, "console": "off"}
    return names | {"job_type": "run", "config": run.cell_key._asdict(), "settings": wandb_settings}


def log_study(study: Study, columns: list[str]) -> None:
    """Log the `columns` of the rows of `study`, its differences and its report as one W&B run."""
    import wandb

    directory, name = study.directory, study.directory.absolute().name
    gains = [[split, *gain] for split, tests in study.differences.items() for gain in tests.values()]
    report = (directory / "report.html").read_text("utf-8")
    options = {"name": name, "group": name, "job_type": "study", "settings": {"silent": True}}
    with open_wandb_logger(directory, **options) as logger:
        media = {
            "results": wandb.Table([*columns], [[row[column] for column in columns] for row in study.rows]),
            "differences": wandb.Table(["split", *Difference._fields], gains),
            "report": wandb.Html(report, inject=False, data_is_not_path=True),
        }
        logger.experiment.log(media)
