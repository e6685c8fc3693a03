"""Look up the preset config of a dataset, a backbone and an augmenter."""

from copy import deepcopy
from functools import cache
from inspect import Parameter
from pathlib import Path
from typing import Any

from hetaug_pl.augment import Augmenter
from hetaug_pl.backbones import Backbone
from hetaug_pl.config.files import BUILTIN_CONFIG_DIRECTORY, fill_format_1_config, read_config
from hetaug_pl.core.configurable import get_default_arguments, to_config
from hetaug_pl.core.migrations import restore_format_1_values
from hetaug_pl.data import GraphDataModule


def find_preset(
    presets: bool | Path, data: GraphDataModule, backbone: Backbone, augmenter: Augmenter | None, version: int
) -> tuple[str | None, dict[str, Any]]:
    """Find the preset of a combination, or else that of its backbone without an augmenter.

    A preset does not override arguments that the user has set.

    Args:
        presets: `True` for the built-in presets, `False` for none, or a directory of presets.
        data: The dataset.
        backbone: The backbone. It has no preset unless all its arguments are the defaults.
        augmenter: The augmenter, or `None`.
        version: The format version whose defaults and built-in presets apply.

    Returns:
        The preset's file name and config, or `None` and an empty config.
    """
    if presets is False or not _has_default_arguments(backbone, version):
        return None, {}
    name, baseline_name = make_preset_name(data, backbone, augmenter), make_preset_name(data, backbone, None)
    is_default = augmenter is None or _has_default_arguments(augmenter, version)
    if is_default and (preset := _read_preset(presets, name, version)):
        return name, preset
    if (preset := _read_preset(presets, baseline_name, version)) is None:
        return None, {}
    preset.get("model", {}).pop("augmenter", None)
    return baseline_name, preset


def make_preset_name(*components: Any) -> str:
    """Return the file name `<data>_<backbone>_<augmenter>.yaml` of the three `components`, in lowercase."""
    return f"{'_'.join(map(get_component_name, components))}.yaml".lower()


def get_component_name(value: Any) -> str:
    """Return an augmenter's `name`, "none" for `None`, and the class name of any other `value`."""
    return "none" if value is None else value.name if isinstance(value, Augmenter) else type(value).__name__


def _read_preset(presets: bool | Path, name: str, format_version: int) -> dict[str, Any] | None:
    if presets is True and format_version == 1:
        return deepcopy(_read_format_1_presets().get(name))
    if not (path := (presets if isinstance(presets, Path) else BUILTIN_CONFIG_DIRECTORY) / name).exists():
        return None
    preset = read_config(path)
    return fill_format_1_config(preset) if preset.get("format_version") == 1 else preset


@cache
def _read_format_1_presets() -> dict[str, Any]:
    return read_config(BUILTIN_CONFIG_DIRECTORY / "format_1" / "presets.yaml")


def _has_default_arguments(component: Any, format_version: int) -> bool:
    if Parameter.empty in get_default_arguments(type(component)).values():
        return False
    default_component = type(component)()
    if format_version == 1:
        restore_format_1_values(default_component, changed_arguments=[])
    return to_config(component) == to_config(default_component)
