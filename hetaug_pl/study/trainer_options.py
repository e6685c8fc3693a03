"""Validate the options of Lightning's `Trainer` for a study."""

from typing import Any

from lightning import Trainer

from hetaug_pl.config.files import check_trainer_types, fill_format_1_trainer
from hetaug_pl.core.configurable import get_default_arguments
from hetaug_pl.run import make_trainer
from hetaug_pl.run.trainer_checks import check_accelerator, check_fit_options, make_trainer_error
from hetaug_pl.utils.errors import InputError, check_choice

#: The options that a study sets itself, each with the value that has no effect.
RESERVED = {"devices": 1, "num_nodes": 1, "strategy": "auto", "callbacks": [], "logger": True, "plugins": []}
#: The options that do not affect results.
IGNORED = ("default_root_dir", "enable_progress_bar")


def validate_trainer_options(options: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Return the trainer options that affect results.

    Args:
        options: Arguments of Lightning's `Trainer`.
        format_version: The format whose defaults apply.

    Raises:
        InputError: If an option is unknown, invalid or reserved by the study.
    """
    options = {key: value for key, value in options.items() if value is not None and key not in IGNORED}
    for key in list(options):
        check_choice("trainer option", key, get_default_arguments(Trainer))
        if key in RESERVED and (value := options.pop(key)) not in (RESERVED[key], False):
            raise InputError(
                f"A study cannot set trainer.{key}; got {value!r:.40}. Each run has one device, and its "
                "augmenter in the model. Set workers for parallel runs."
            )
    check_trainer_types(options)
    check_accelerator(options.get("accelerator"))
    try:
        # A Ray cluster may have GPUs although this machine has none.
        check_fit_options(make_trainer(**options | {"accelerator": "cpu"}), options)
    except TypeError as error:
        raise make_trainer_error(error) from error
    return fill_format_1_trainer(options) if format_version == 1 else options
