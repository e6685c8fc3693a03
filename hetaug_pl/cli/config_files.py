"""Command-line arguments for configs that have format 1, or that were moved with their project."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace, get_loader

from hetaug_pl.cli.arguments import CONFIG_FLAGS, dump_inline, is_inline
from hetaug_pl.config.files import dump_options, read_config
from hetaug_pl.core.checkpoint_format import FORMAT_VERSION
from hetaug_pl.core.relocation import LOCATION_KEY, list_paths, relocate_paths
from hetaug_pl.utils.logging import log_warning

FORMAT_HELP = "The format whose defaults apply to the options that are not given."


def add_format_arguments(parser: ArgumentParser) -> None:
    """Add the options that a stored config has beside those of its command."""
    parser.add_argument("--format_version", type=int, default=FORMAT_VERSION, help=FORMAT_HELP)
    parser.add_argument(f"--{LOCATION_KEY}", type=str | None, help="Where a stored config was written.")


def _load_config(config: str) -> dict[str, Any]:
    if not is_inline(config):
        return read_config(Path(config))
    with suppress(yaml.YAMLError):  # the parser reports it
        return get_loader("yaml")(config)
    return {}


def _find_format_version(args: list[str], version: object) -> str:
    """Return the last `format_version` among the flags and configs in `args`, or else `version`."""
    for previous, word in pairwise(["", *args]):
        if previous in CONFIG_FLAGS:
            version = _load_config(word).get("format_version", version)
        elif "--format_version" in (previous, word.partition("=")[0]):
            version = word.rpartition("=")[2]
    return str(version)


def parse_command_line(
    parser: ArgumentParser,
    args: list[str],
    fill_options: Callable[[Any], Any],
    stored: dict[str, Any] | None = None,
) -> Namespace:
    """Parse `args` with the defaults of the format version that they or `stored` name.

    Args:
        parser: The parser of one command.
        args: Its arguments.
        fill_options: A function that adds format 1's defaults to the serialized options that are set.
        stored: The config of a checkpoint, which `args` override.
    """
    options = parser.parse_object(stored, defaults=False) if stored else None
    if _find_format_version(args, (stored or {}).get("format_version")) == "1":
        print_flags = [word for word in args if word.startswith("--print_config")]
        options = parser.parse_args(
            [word for word in args if word not in print_flags], options, defaults=False
        )
        options, args = parser.parse_object(fill_options(dump_options(parser, options))), print_flags
    return parser.parse_args(args, options)


def relocate_configs(args: list[str]) -> list[str]:
    """Replace each stored config that was moved with its data files by one that has their new paths."""
    return [_relocate_config(previous, word) for previous, word in pairwise(["", *args])]


def _relocate_config(flag: str, value: str) -> str:
    config = _read_stored_config(flag, value) or {}
    data = relocate_paths(config.get("data"), Path(value), config.get(LOCATION_KEY))
    return value if data == config.get("data") else dump_inline(config | {"data": data})


def has_stored_config(args: list[str]) -> bool:
    """Whether `args` name a config file that a run, a grid or a search wrote."""
    return any(_read_stored_config(previous, word) for previous, word in pairwise(args))


def _read_stored_config(flag: str, value: str) -> dict[str, Any] | None:
    if flag not in CONFIG_FLAGS or is_inline(value):
        return None
    config = read_config(Path(value))
    return config if "format_version" in config else None


def report_data_paths(data: Any) -> None:
    """Print the paths that the data modules read, since a stored file does not show them to the user."""
    for path in dict.fromkeys(list_paths(data)):
        log_warning(f"Reading {path}")
