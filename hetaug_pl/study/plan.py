"""Expand the arguments of a study into named cells, each with its own model and trainer options."""

from collections import Counter
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from hetaug_pl.augment import Augmenter
from hetaug_pl.backbones import Backbone
from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.config.files import apply_overrides
from hetaug_pl.config.presets import find_preset, get_component_name, make_preset_name
from hetaug_pl.core.checkpoint_format import FORMAT_VERSION
from hetaug_pl.core.configurable import Configurable, get_subclasses
from hetaug_pl.core.migrations import fill_arguments
from hetaug_pl.data import GraphDataModule
from hetaug_pl.study.trainer_options import validate_trainer_options
from hetaug_pl.utils.errors import InputError, check_at_least, check_choice, check_instance

#: More runs than this indicate a typing error, and would take minutes even to list.
MAX_RUN_COUNT = 100_000


class CellKey(NamedTuple):
    """The names of a grid cell's dataset, backbone and augmenter. The fields are CSV headers."""

    data: str
    backbone: str
    augmenter: str


class Cell(NamedTuple):
    """The configuration that all seeds of one dataset, backbone and augmenter share.

    Attributes:
        model: The unfitted classifier.
        trainer: The options of Lightning's `Trainer`.
        preset: The file name of the applied preset, if any.
    """

    model: NodeClassifier
    trainer: dict[str, Any]
    preset: str | None


def assign_names(entries: Any, parameter: str, *classes: type) -> dict[str, Any]:
    """Name each entry by its class and, if that class occurs again, by the arguments that differ.

    Args:
        entries: One object, a list of objects, or a mapping that already names them.
        parameter: The name of the argument, for error messages.
        classes: The accepted types.

    Returns:
        The entries by name.

    Raises:
        InputError: If `entries` is empty, has an object of another type, or has a duplicate name.
    """
    if isinstance(entries, Mapping):
        names, entries = list(map(str, entries)), list(entries.values())
    else:
        names, entries = [], list(entries) if isinstance(entries, list | tuple) else [entries]
    if not entries:
        raise InputError(f"{parameter} is empty; expected at least one entry.")
    for entry in entries:
        check_instance(parameter, entry, *classes)
    names = names or [_make_entry_name(entry, entries) for entry in entries]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{parameter} has {duplicates[0]} twice. Pass a mapping with a unique name for each."
        )
    return dict(zip(names, entries, strict=True))


def expand_seeds(seeds: int | list[int], first_seed: int, runs_per_seed: int) -> list[int]:
    """Return a validated list of seeds.

    Args:
        seeds: The number of seeds, or a list of them.
        first_seed: The start of the range if `seeds` is a number.
        runs_per_seed: The number of runs that each seed adds.

    Raises:
        InputError: If the seeds are not distinct 32-bit integers, or give more than `MAX_RUN_COUNT` runs.
    """
    seed_count = seeds if isinstance(seeds, int) else len(seeds)
    check_at_least(1, seeds=seed_count)
    if (run_count := seed_count * runs_per_seed) > MAX_RUN_COUNT:
        raise InputError(f"{seed_count:,} seeds give {run_count:,} runs; the limit is {MAX_RUN_COUNT:,}.")
    values = list(range(first_seed, first_seed + seeds) if isinstance(seeds, int) else seeds)
    if len(set(values)) < seed_count or not all(0 <= seed < 2**32 for seed in values):
        raise InputError(f"seeds must be distinct integers from 0 to 2^32 - 1; got {seeds}.")
    return values


def _make_entry_name(entry: Any, entries: list[Any]) -> str:
    name = get_component_name(entry)
    peer_entries = [peer for peer in entries if peer is not None and get_component_name(peer) == name]
    if len(peer_entries) < 2:
        return name
    config, *configs = (_flatten_config(e.get_config().get("init_args", {})) for e in (entry, *peer_entries))
    differing_keys = [key for key in config if any(peer.get(key) != config[key] for peer in configs)]
    arguments = ", ".join(f"{key}={config[key]}" for key in differing_keys)
    return f"{name}({arguments})" if arguments else name


def _flatten_config(config: Any, path: str = "") -> dict[str, Any]:
    if isinstance(config, list) and config and isinstance(config[0], dict):
        config = dict(enumerate(config))
    if not isinstance(config, dict):
        return {path[1:].replace("init_args.", "").removesuffix(".class_path"): config}
    children = (_flatten_config(value, f"{path}.{name}") for name, value in config.items())
    return {key: leaf for child in children for key, leaf in child.items()}


def plan_cells(
    data: dict[str, GraphDataModule],
    backbones: dict[str, Backbone],
    augmenters: dict[str, Augmenter | None],
    model: dict[str, Any],
    trainer: dict[str, Any],
    settings: dict[str, dict[str, Any]],
    presets: bool | Path,
    format_version: int = FORMAT_VERSION,
) -> dict[CellKey, Cell]:
    """Create a cell for each combination of a dataset, a backbone and an augmenter.

    In order of increasing precedence, options come from a preset, from `model` and `trainer`, and from
    `settings`, where a scope with more names overrides one with fewer.

    Args:
        data: The datasets by name.
        backbones: The backbones by name.
        augmenters: The augmenters by name.
        model: The model options of every cell.
        trainer: The trainer options of every cell.
        settings: Model options by scope, which is one name or several that are separated by "/".
        presets: Whether to apply the built-in presets, or a directory of presets.
        format_version: The format whose defaults and built-in presets apply.

    Returns:
        The cells by key.

    Raises:
        InputError: If an option is invalid, or if a scope or `presets` matches no cell.
    """
    all_names = [*data, *backbones, *augmenters]
    scopes = {scope: {scope} if scope in all_names else set(scope.split("/")) for scope in settings}
    # Command-line flags may narrow a config, which leaves scopes for classes that are not in the grid.
    entries = [*data.values(), *backbones.values(), *augmenters.values()]
    class_names = {"none", *(cls.__name__ for cls in get_subclasses(Configurable))}
    absent_names = class_names.difference(all_names, map(get_component_name, entries))
    scopes = {scope: names for scope, names in scopes.items() if not names & absent_names}
    keys = [CellKey(*names) for names in product(data, backbones, augmenters)]
    for scope, names in scopes.items():
        for name in names:
            check_choice("name in settings:", name, all_names)
        if not any(names <= set(key) for key in keys):
            raise InputError(f"settings has the scope {scope}, but no cell has all those names.")
    if isinstance(presets, Path) and not presets.is_dir():
        raise InputError(f"presets must be a boolean or an existing directory; got {presets}.")

    cells, defaults = {}, fill_arguments(NodeClassifier, {}) if format_version == 1 else {}
    for key in keys:
        backbone, augmenter = backbones[key.backbone], augmenters[key.augmenter]
        preset_name, preset = find_preset(presets, data[key.data], backbone, augmenter, format_version)
        cell_scopes = sorted((s for s in scopes if scopes[s] <= set(key)), key=lambda s: len(scopes[s]))
        classifier = NodeClassifier(backbone, augmenter, **defaults).clone_unfitted()
        if layers := list(filter(None, [preset.get("model"), model, *map(settings.get, cell_scopes)])):
            try:
                classifier = apply_overrides(classifier, layers, format_version)
            except InputError as error:
                raise InputError(f"In {'/'.join(key)}: {error} Use settings for per-cell options.") from error
        options = validate_trainer_options(preset.get("trainer", {}) | trainer, format_version)
        cells[key] = Cell(classifier, options, preset_name)
    if presets and not any(cell.preset for cell in cells.values()):
        example = make_preset_name(data[key.data], backbone, augmenter)
        raise InputError(f"No cell has a preset under presets={presets}; expected a file such as {example}.")
    return cells
