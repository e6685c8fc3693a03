"""Downloading, caching and checksum verification of dataset files."""

import gzip
import hashlib
import io
import os
import pickle
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hetaug_pl.utils.errors import InputError

TIMEOUT_SECONDS = 30
#: The globals that published pickles reference, by the module paths of the releases that wrote them.
PICKLE_ALLOWLIST = {
    "__builtin__.list": list,
    "collections.defaultdict": defaultdict,
    "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    "scipy.sparse.csc.csc_matrix": sparse.csc_array,
    "scipy.sparse.csr.csr_matrix": sparse.csr_array,
}


class AllowlistUnpickler(pickle.Unpickler):
    """An unpickler that resolves only the globals in `PICKLE_ALLOWLIST`, and imports no module."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the allowed global `module.name`, or raise `InputError`."""
        if (path := f"{module}.{name}") not in PICKLE_ALLOWLIST:
            raise InputError(f"The pickle references {path}; only array and container types are allowed.")
        return PICKLE_ALLOWLIST[path]


def get_data_root() -> Path:
    """Return the directory in `HETAUG_DATA`, or the user's cache directory if that variable is unset."""
    if directory := os.environ.get("HETAUG_DATA"):
        return Path(directory).expanduser()
    import pooch

    return pooch.os_cache("hetaug_pl")


@dataclass(frozen=True)
class DownloadSource:
    """A set of files under a pinned URL, each with its checksum.

    Attributes:
        directory: The subdirectory of the data root that caches the files.
        base_url: The URL of the remote directory.
        checksums: The SHA-256 checksum per file name. It is `None` for a gzip archive without a published
            checksum, which is verified by its CRC instead.
        remote_names: The remote name of each file that is cached under a different name.
    """

    directory: str
    base_url: str
    checksums: dict[str, str | None]
    remote_names: dict[str, str] = field(default_factory=dict)

    def read(self, name: str) -> bytes:
        """Read and verify a file, downloading it first if it is not cached.

        Args:
            name: A key of `checksums`.

        Returns:
            The file's content.

        Raises:
            InputError: If the download fails, or if the content does not match its checksum.
        """
        path = get_data_root() / self.directory / name
        if not path.exists():
            self._download_file(path)
        content = path.read_bytes()
        if not self._is_intact(name, content):
            # The user may have edited the file, so it must not be overwritten.
            raise InputError(
                f"{path} does not match its checksum. Delete it to download it again, "
                f"or replace it with {self._get_url(name)}."
            )
        return content

    def read_pickle(self, name: str) -> Any:
        """Unpickle a file from the same bytes that were verified against its checksum.

        Args:
            name: A key of `checksums` that has a SHA-256 checksum.

        Returns:
            The unpickled object.
        """
        assert self.checksums[name], f"{name} needs a SHA-256 checksum; a CRC does not authenticate a pickle."
        return AllowlistUnpickler(io.BytesIO(self.read(name)), encoding="latin1").load()

    def _get_url(self, name: str) -> str:
        return f"{self.base_url}/{self.remote_names.get(name, name)}"

    def _is_intact(self, name: str, content: bytes) -> bool:
        if self.checksums[name]:
            return hashlib.sha256(content).hexdigest() == self.checksums[name]
        try:
            return bool(gzip.decompress(content))
        except OSError, EOFError, zlib.error:
            return False

    def _download_file(self, path: Path) -> None:
        import pooch

        def download_and_verify(url: str, temporary_path: str, _: object) -> None:
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, temporary_path, None)
            if not self._is_intact(path.name, Path(temporary_path).read_bytes()):
                raise ValueError(url)

        url, checksum = self._get_url(path.name), self.checksums[path.name]
        try:
            # Pooch renames the temporary file to `path` only if the download succeeds.
            pooch.retrieve(url, checksum, path.name, path.parent, downloader=download_and_verify)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not download {url}: {_describe_error(error)}. Save {', '.join(self.checksums)} to "
                f"{path.parent} manually, or set HETAUG_DATA to a directory with them in {self.directory}/."
            ) from error


def _describe_error(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP status {response.status_code}"
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    return "the file does not match its checksum"


def make_github_url(repository: str, commit: str, directory: str) -> str:
    """Build the URL under which GitHub serves the raw files of a directory.

    Args:
        repository: The repository, as `owner/name`.
        commit: The commit hash.
        directory: The directory's path in the repository.

    Returns:
        The URL, without a trailing slash.
    """
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{directory}"
