"""Reading, migrating and applying the options in config files, study overrides and checkpoints."""

from collections.abc import Iterable, Iterator
from functools import cache, reduce
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace, get_loader
from lightning import Trainer

from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.config.parser_errors import convert_parser_errors
from hetaug_pl.core.checkpoint_format import (
    CHECKPOINT_KEY,
    FORMAT_VERSION,
    check_format_version,
    read_checkpoint,
)
from hetaug_pl.core.configurable import to_config
from hetaug_pl.core.migrations import FORMAT_1_MAX_EPOCHS, fill_arguments, fill_class_configs
from hetaug_pl.core.relocation import LOCATION_KEY, relocate_paths
from hetaug_pl.utils.errors import InputError

_PACKAGE = Path(__file__).parents[1]
#: The configs are inside the package in a wheel, and in the repository root in a checkout.
BUILTIN_CONFIG_DIRECTORY = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"


def read_config(path: Path) -> dict[str, Any]:
    """Read the YAML config at `path` into a dict.

    Raises:
        InputError: If the file is not a YAML mapping, or if its `format_version` is unsupported.
    """
    try:
        config = get_loader("yaml")(path.read_text("utf-8"))
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a config: expected a `key: value` mapping, got {config!r:.40}.")
    if isinstance(version := config.get("format_version"), int):
        check_format_version(version, path)
    return config


def fill_format_1_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a config for `fit` with format 1's value for each option that it leaves to the default."""
    return fill_class_configs(config) | {
        "model": fill_arguments(NodeClassifier, config.get("model") or {}),
        "trainer": fill_format_1_trainer(fill_class_configs(config.get("trainer") or {})),
    }


def fill_format_1_trainer(options: dict[str, Any]) -> dict[str, Any]:
    """Return the trainer's `options` with format 1's `max_epochs`, unless they set it."""
    return options | ({"max_epochs": FORMAT_1_MAX_EPOCHS} if options.get("max_epochs") is None else {})


def dump_options(parser: ArgumentParser, options: Namespace) -> dict[str, Any]:
    """Return the `options` that `parser` produced as serializable data."""
    return yaml.safe_load(parser.dump(options, skip_unset=False))


def apply_overrides(
    model: NodeClassifier, overrides: list[dict[str, Any]], format_version: int = FORMAT_VERSION
) -> NodeClassifier:
    """Create a model from the backbone and the augmenter of `model`, with other options.

    Args:
        model: The model whose backbone and augmenter arguments are the initial values.
        overrides: Options as in the `model` section of a config, nested or with dotted keys. Later entries
            take precedence.
        format_version: The format whose defaults apply to the options that are not set.

    Returns:
        A new, unfitted model.

    Raises:
        InputError: If an option is unknown or has an invalid value.
    """
    parser = _make_parser(NodeClassifier, "model")
    components = {key: model.settings[key] for key in ("backbone", "augmenter")}
    with convert_parser_errors(parser):
        options = parser.parse_object({"model": components}, defaults=False)
        for key, value in (entry for layer in overrides for entry in flatten_options(layer, ["class_path"])):
            config = reduce(lambda child, name: {name: child}, reversed(key.split(".")), to_config(value))
            options = parser.parse_object({"model": config}, options, defaults=False)
        arguments = dump_options(parser, options)["model"]
        arguments = fill_arguments(NodeClassifier, arguments) if format_version == 1 else arguments
        return parser.instantiate(parser.parse_object({"model": arguments})).model


def flatten_options(options: dict, leaf_keys: Iterable[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of `options`. A dict with any `leaf_keys` is a leaf."""
    for key, value in options.items():
        if isinstance(value, dict) and value.keys().isdisjoint(leaf_keys):
            yield from flatten_options(value, leaf_keys, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def check_trainer_types(options: dict[str, Any]) -> None:
    """Check the names and types of `options` against the signature of `Trainer`.

    Raises:
        InputError: If an option is unknown or has the wrong type.
    """
    with convert_parser_errors(parser := _make_parser(Trainer, "trainer")):
        parser.parse_object({"trainer": dict(options)})


@cache
def _make_parser(cls: type, key: str) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(cls, key)
    return parser


def read_checkpoint_config(path: Path, is_resuming: bool, has_callbacks: bool) -> dict[str, Any]:
    """Read the config that a checkpoint stores.

    Args:
        path: The path of the checkpoint.
        is_resuming: Whether to add the `trainer` section of the config.yaml in the same directory.
        has_callbacks: Whether the command line sets `trainer.callbacks`. The stored ones are then omitted.

    Returns:
        The seed, the model, the format version and the data module, as options of the CLI.
    """
    metadata = (checkpoint := read_checkpoint(path))[CHECKPOINT_KEY]
    config = {"seed_everything": metadata["seed"], "model": NodeClassifier.get_stored_arguments(checkpoint)}
    config["format_version"] = metadata["format_version"]
    if data := metadata["data"]:
        config["data"] = relocate_paths(fill_class_configs(data), path, metadata.get(LOCATION_KEY))
    if is_resuming and (config_path := path.with_name("config.yaml")).exists():
        config["trainer"] = read_config(config_path).get("trainer") or {}
        if has_callbacks:  # otherwise `callbacks+` would append them a second time
            config["trainer"].pop("callbacks", None)
    return config
