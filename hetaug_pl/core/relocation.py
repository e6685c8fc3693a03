"""Relocation of the data paths in checkpoints and configs after their project is copied or moved."""

import filecmp
import os
from pathlib import Path
from typing import Any

from lightning_utilities import apply_to_collection

from hetaug_pl.core.configurable import to_config

#: The key of the directory in which a checkpoint or a config was written. Format 1 lacks it.
LOCATION_KEY = "saved_in"


def list_paths(config: Any) -> list[str]:
    """Return the absolute paths among the values of a serialized data module, or of several."""
    match config := to_config(config):
        case dict() | list():
            values = config.values() if isinstance(config, dict) else config
            return [path for value in values for path in list_paths(value)]
        case str() if Path(config).is_absolute():
            return [config]
    return []


def describe_location(data: Any, directory: str | Path) -> dict[str, str]:
    """Return the metadata that `relocate_paths` needs in a stored file.

    Args:
        data: The data modules that the file describes.
        directory: The directory in which the file is written.

    Returns:
        The absolute `directory` under `LOCATION_KEY`, or an empty dict if `data` has no absolute path.
    """
    return {LOCATION_KEY: str(_normalize_path(directory))} if list_paths(data) else {}


def relocate_paths(config: Any, stored_file: Path, old_directory: str | None) -> Any:
    """Return `config` with each absolute path redirected into the project that now contains `stored_file`.

    Args:
        config: The serialized data modules in `stored_file`.
        stored_file: A checkpoint or a config.
        old_directory: The directory in which it was written, if that is known.
    """

    def relocate_path(value: str) -> str:
        if not Path(value).is_absolute():
            return value
        new_path = _find_copy(path := _normalize_path(value), _normalize_path(stored_file), old_directory)
        return value if new_path in (None, path) else str(new_path)

    return apply_to_collection(config, str, relocate_path)


def _find_copy(path: Path, stored_file: Path, old_directory: str | None) -> Path | None:
    """Find the copy of `path` by matching the ancestors of `stored_file`, nearest first, with its own."""
    is_original_missing = not path.exists() and not (old_directory and Path(old_directory).exists())
    for new_root in stored_file.parents:
        subpath = stored_file.relative_to(new_root)
        for old_root in reversed(path.parents):
            candidate, original_file = new_root / path.relative_to(old_root), old_root / subpath
            if candidate.exists() and (
                is_original_missing
                or (old_directory and _has_same_layout(old_root, subpath, path, Path(old_directory)))
                or (original_file.is_file() and filecmp.cmp(original_file, stored_file, shallow=False))
            ):
                return candidate
    return None


def _has_same_layout(root: Path, subpath: Path, path: Path, old_directory: Path) -> bool:
    """Return whether `path` and `old_directory` diverge at `root`, and `subpath` matches the latter."""
    if root != next((parent for parent in path.parents if old_directory.is_relative_to(parent)), None):
        return False
    # A directory may have been renamed, and a study moves its finished runs up by one level.
    old_parts, new_parts = old_directory.relative_to(root).parts, subpath.parent.parts
    return len(old_parts) == len(new_parts) or old_parts[:1] == new_parts[:1]


def _normalize_path(path: str | Path) -> Path:
    """Make `path` absolute and remove `..`. Symbolic links are not resolved, since `runs` may be one."""
    return Path(os.path.normpath(Path(path).absolute()))
