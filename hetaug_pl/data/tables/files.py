"""Open table files: decompress them, decode their text and convert I/O errors."""

import csv
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

import chardet
import duckdb
import fsspec
import pyarrow as pa
from fsspec.core import OpenFile
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning

#: Other legacy encodings cannot be distinguished reliably in a table, so they need the `encoding` option.
DETECTED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
#: macOS and Windows add hidden metadata files to the archives that they create.
METADATA_FILE = re.compile(r"(^|/)(__MACOSX/|\.[^/]*$|Thumbs\.db$|desktop\.ini$)")
READ_ERRORS = (OSError, EOFError, BadZipFile, csv.Error, duckdb.Error, pa.ArrowException, tarfile.TarError)


class TableFile(NamedTuple):
    """An open table file.

    Attributes:
        path: The user-supplied path, for messages.
        content: The decompressed file, or `path` itself if it is not compressed.
        scratch_directory: A temporary directory that exists while the file is open.
        database: An in-memory DuckDB connection.
    """

    path: Path
    content: Path
    scratch_directory: Path
    database: duckdb.DuckDBPyConnection


@contextmanager
def open_table_file(path: Path) -> Iterator[TableFile]:
    """Decompress a table file, and convert read errors in the `with` block to `InputError`.

    Args:
        path: A file, an archive with one file, or a directory of Parquet files.

    Yields:
        The open file.

    Raises:
        InputError: If the file cannot be read or decoded.
    """
    # A query must never fetch an extension from the network.
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
    try:
        path.stat()
        with TemporaryDirectory() as directory, duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false; SET arrow_large_buffer_size = true")
            yield TableFile(path, _decompress_file(path, Path(directory)), Path(directory), database)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {getattr(error, 'encoding', 'Unicode').upper()} text. "
            "Save it as UTF-8, or set `encoding`, such as cp1251 or shift_jis."
        ) from error
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}.") from error


def open_text(file: TableFile, encoding: str | None) -> IO[str]:
    """Open a table file as text with universal newlines.

    Args:
        file: The open file.
        encoding: The text encoding, or `None` to detect it with chardet.

    Returns:
        A text stream, which the caller must close.
    """
    if encoding is None:
        data = file.content.read_bytes()
        detection = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=DETECTED_ENCODINGS)
        encoding = detection["encoding"]
        if encoding == "Windows-1252" and not data.isascii():
            # This encoding accepts almost any bytes, but the words of its languages are mostly ASCII.
            if re.search(rb"[\x80-\xff]{4}", data):
                raise UnicodeError
            log_warning(f"{file.path} is not UTF-8 and is decoded as {encoding}. Set `encoding` to override.")
    return file.content.open(encoding=encoding or "utf-8")


def _decompress_file(path: Path, output_directory: Path) -> Path:
    """Return the uncompressed content of `path`, as a file with the extension of its format."""
    if path.is_dir():
        return path
    if match := re.search(r"\.(zip|tar|tgz|tar\.\w+)$", path.name.lower()):
        with path.open("rb") as stream:
            archive = fsspec.filesystem("zip" if match[1] == "zip" else "tar", fo=stream)
            members = [name for name in archive.find("") if not METADATA_FILE.search(name)]
            if len(members) != 1:
                raise InputError(f"{path} must contain one file; got {', '.join(members[:3]) or 'none'}.")
            return _copy_stream(OpenFile(archive, members[0]), members[0], output_directory)
    if compression := infer_compression(path.name):
        compressed_file = OpenFile(LocalFileSystem(), str(path), compression=compression)
        return _copy_stream(compressed_file, path.stem, output_directory)
    return path


def _copy_stream(source: OpenFile, name: str, output_directory: Path) -> Path:
    output_path = output_directory / f"content{PurePosixPath(name).suffix}"
    try:
        with source as stream, output_path.open("wb") as output:
            shutil.copyfileobj(stream, output)
    except Exception as error:  # Each codec has its own exception classes.
        raise OSError(getattr(error, "strerror", None) or str(error)) from error
    return output_path
