"""The preprocessing of command-line arguments that all subcommands share."""

import json
import re
import sys
from argparse import ArgumentParser
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from hetaug_pl.config.files import BUILTIN_CONFIG_DIRECTORY, read_config
from hetaug_pl.core.allowlist import is_output_directory
from hetaug_pl.utils.errors import InputError, make_unknown_choice_error

CONFIG_FLAGS = ("--config", "-c")
IMPORT_HELP = "--import MODULE imports your own classes, so that short names and stored runs can use them."


def import_modules(args: list[str]) -> list[str]:
    """Import the module of each `--import` in `args`, and return the remaining arguments.

    Raises:
        InputError: If a module cannot be imported.
    """
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--import", action="append", dest="modules", default=[])
    options, remaining_args = parser.parse_known_args(args)
    # Like `python -m`, but appended, so that a file from an untrusted run cannot shadow a library.
    if (options.modules or not is_output_directory(Path())) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    for module in options.modules:
        try:
            import_module(module.removesuffix(".py"))
        except ImportError as error:
            raise InputError(f"Cannot import {module}: {error}.") from error
    return remaining_args


def normalize_nulls(args: list[str]) -> list[str]:
    """Return `args` with `null` in place of `None`, and of the augmenter name `none`.

    The W&B agent writes null as `None`, and the result files name the absent augmenter `none`.
    """
    normalized_args = []
    for previous_arg, arg in pairwise(["", *args]):
        option = arg.partition("=")[0] if arg.startswith("--") else previous_arg
        if re.fullmatch(r"--(model\.augmenter|augmenters)", option):
            arg = re.sub(r"(^|[=\[,]\s*)[Nn]one(?=\s*($|[,\]]))", r"\1null", arg)
        normalized_args.append(re.sub(r"^(--[\w.]+=)?None$", r"\1null", arg))
    return normalized_args


def resolve_configs(args: list[str]) -> list[str]:
    """Return `args` with each config as a separate argument, and the names of built-in configs as paths.

    Raises:
        InputError: If a config is invalid, or is neither a file nor a built-in config.
    """
    groups = (arg.split("=", 1) if arg.split("=")[0] in CONFIG_FLAGS else [arg] for arg in args)
    args = [arg for group in groups for arg in group]
    return [_resolve_config(arg) if flag in CONFIG_FLAGS else arg for flag, arg in pairwise(["", *args])]


def _resolve_config(name: str) -> str:
    if is_inline_config(name):
        return name
    if Path(name).exists():
        config = read_config(Path(name))  # validated here, since the parser's errors omit the file name
        return dump_inline_config(config) if Path(name).is_fifo() else name  # a FIFO can be read only once
    builtin_paths = {path.name: path for path in sorted(BUILTIN_CONFIG_DIRECTORY.glob("*.yaml"))}
    if (path := builtin_paths.get(name) or builtin_paths.get(f"{name}.yaml")) is None:
        raise make_unknown_choice_error("config", name, builtin_paths)
    return str(path)


def dump_inline_config(config: dict[str, Any]) -> str:
    """Serialize `config` as a value for `--config`."""
    return json.dumps(config, ensure_ascii=False, default=str)


def is_inline_config(value: str) -> bool:
    """Return whether the `value` of `--config` is a YAML or JSON mapping rather than a path."""
    return value.lstrip().startswith("{")


def has_flag(flag: str, args: list[str]) -> bool:
    """Return whether `args` contain `flag`, alone or as `flag=value`."""
    return any(arg.partition("=")[0] == flag for arg in args)


def find_untrusted_configs(args: list[str]) -> list[Path]:
    """Return the config files in `args` that are untrusted, because they are in an output directory."""
    paths = (Path(arg) for flag, arg in pairwise(args) if flag in CONFIG_FLAGS and not is_inline_config(arg))
    return [path for path in paths if is_output_directory(path.parent)]
