"""The format version of stored files, and safe checkpoint loading."""

import io
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from hetaug_pl.utils.errors import InputError

#: The format version of checkpoints, config.yaml and result.json. See migrations.py.
FORMAT_VERSION = 2
#: The key of this package's metadata in a Lightning checkpoint.
CHECKPOINT_KEY = "hetaug_pl"


def check_format_version(version: int, source: object) -> None:
    """Check that this release can read format `version`.

    Args:
        version: The `format_version` of a stored file.
        source: The path or description of the file, for the error message.

    Raises:
        InputError: If `version` is greater than `FORMAT_VERSION`.
    """
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format_version={version}, but hetaug_pl supports <= {FORMAT_VERSION}. Upgrade it."
        )


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load the checkpoint at `path` onto the CPU, with `weights_only=True`.

    Returns:
        The Lightning checkpoint, with this package's metadata under `CHECKPOINT_KEY`.

    Raises:
        InputError: If the file is missing, corrupt, not a hetaug_pl checkpoint, or of a newer format.
    """
    if not Path(path).is_file():
        hint = f" Pass {Path(path, 'best.ckpt')} or last.ckpt." if Path(path, "best.ckpt").exists() else ""
        raise InputError(f"There is no checkpoint file at {path}.{hint}")
    buffer = io.BytesIO(Path(path).read_bytes())
    try:
        # torch writes a checksum per tensor, but `torch.load` does not verify it.
        if corrupt_member := ZipFile(buffer).testzip():
            raise BadZipFile(corrupt_member)
        buffer.seek(0)
        checkpoint = torch.load(buffer, map_location="cpu", weights_only=True)
    except Exception as error:  # the errors of a corrupt archive or pickle share no base class
        raise InputError(f"{path} is truncated or corrupt, or is not a hetaug_pl checkpoint.") from error
    match checkpoint:
        case {"state_dict": dict(), "hetaug_pl": {"format_version": int(version)}}:
            check_format_version(version, path)
            return checkpoint
    raise InputError(f"{path} is not a hetaug_pl checkpoint: it lacks state_dict or format_version.")
