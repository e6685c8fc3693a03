"""Read the named columns of a table in any supported format."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from hetaug_pl.data.tables import typed_formats
from hetaug_pl.data.tables.columns import Column
from hetaug_pl.data.tables.config import CSVOptions
from hetaug_pl.data.tables.delimited import read_delimited
from hetaug_pl.data.tables.files import TableFile, open_table_file
from hetaug_pl.data.tables.headers import ColumnRequest
from hetaug_pl.data.tables.workbooks import WORKBOOK_EXTENSIONS, read_workbook

type TableReader = Callable[[TableFile, CSVOptions, ColumnRequest], pa.Table]

READERS: dict[str, TableReader] = {
    **dict.fromkeys(typed_formats.PARQUET_EXTENSIONS, typed_formats.read_parquet),
    **dict.fromkeys((".arrow", ".feather"), typed_formats.read_arrow),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), typed_formats.read_json),
    **dict.fromkeys(WORKBOOK_EXTENSIONS, read_workbook),
}


def get_reader(file: TableFile) -> TableReader | None:
    """Select the reader for a file's format.

    Args:
        file: The open file.

    Returns:
        The reader, or `None` if the file is delimited text.
    """
    return typed_formats.read_parquet if file.content.is_dir() else READERS.get(file.content.suffix.lower())


def read_table(
    path: Path,
    options: CSVOptions,
    required: Sequence[str],
    optional: Sequence[str] = (),
    include_others: bool = False,
) -> dict[str, Column]:
    """Read columns of a table by name. Blank rows are skipped.

    Args:
        path: The file, or a directory of Parquet files.
        options: The format options of the file.
        required: The columns that the table must have.
        optional: The columns to read if the table has them.
        include_others: If `True`, all other columns are returned too, under their header names.

    Returns:
        The columns, by requested name.

    Raises:
        InputError: If the file is unreadable or a required column is missing.
    """
    request = ColumnRequest(path, required, optional, include_others)
    with open_table_file(path) as file:
        if reader := get_reader(file):
            table, delimiter = reader(file, options, request), None
        else:
            table, delimiter = read_delimited(file, options, request)
    return {
        field.name: Column(
            f"{path}, column {field.name}",
            cells.combine_chunks(),
            "." if field.metadata == typed_formats.NUMERIC_METADATA else options.decimal or ".,",
            delimiter != ";",  # Locales that use semicolons group thousands with a point.
        )
        for field, cells in zip(table.schema, table.columns, strict=True)
    }
