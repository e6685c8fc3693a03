"""Locate the header of a table, and the requested columns in it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.columns import normalize_column_name
from hetaug_pl.utils.errors import InputError, make_unknown_choice_error
from hetaug_pl.utils.logging import log_warning

#: The header must start within this many lines.
MAX_HEADER_LINES = 100
HEADERLESS_HINT = "If the file has no header, list its column names under `columns` in the schema."


class ColumnRequest(NamedTuple):
    """The columns to read from a table.

    Attributes:
        path: The table file, for messages.
        required: The columns that the table must have.
        optional: The columns to read if the table has them.
        include_others: Whether to read all other named columns too.
    """

    path: Path
    required: Sequence[str]
    optional: Sequence[str] = ()
    include_others: bool = False

    def count_matches(self, header: Sequence[str]) -> int:
        """Count the required columns in a candidate header.

        Args:
            header: The cells of the candidate row.

        Returns:
            The number of distinct required names that it contains, after normalization.
        """
        return len({*map(normalize_column_name, self.required)} & {*map(normalize_column_name, header)})

    def find_indices(self, header: Sequence[str], hint: str = "") -> dict[str, int]:
        """Locate the requested columns in `header`. An exact match takes precedence over a normalized one.

        Args:
            header: The table's column names.
            hint: Appended to the error message if `header` has none of the required columns.

        Returns:
            The index of each requested column, by name.

        Raises:
            InputError: If a required column is missing, or if a requested name matches several columns.
        """
        column_indices, keys = {}, list(map(normalize_column_name, header))
        for name in (*self.required, *self.optional):
            indices = [index for index, cell in enumerate(header) if cell == name]
            if not indices:
                indices = [index for index, key in enumerate(keys) if key == normalize_column_name(name)]
            if len(indices) > 1:
                raise InputError(f"{self.path} has {len(indices)} columns named {name!r}; expected one.")
            if indices:
                column_indices[name] = indices[0]
            elif name in self.required:
                choices = (f"{' '.join(cell.split()):.40}" for cell in header[:30])
                error = make_unknown_choice_error(f"column of {self.path}:", name, choices)
                raise error if self.count_matches(header) else InputError(f"{error} {hint}".strip())
        if not self.include_others:
            return column_indices
        other_indices = (index for index in range(len(header)) if index not in column_indices.values())
        return column_indices | {header[index]: index for index in other_indices if header[index]}

    def score_header(self, cells: Sequence[str]) -> tuple[int, int]:
        """Score a row as a candidate header.

        Args:
            cells: The cells of the row.

        Returns:
            A sort key: the number of required names and, if that is 0, the number of non-empty cells.
        """
        match_count = self.count_matches(cells)
        return match_count, 0 if match_count else sum(map(bool, cells))


def is_number(cell: str) -> bool:
    """Return whether `cell` is a decimal number."""
    return bool(re.fullmatch(r"\s*[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?\s*", cell))


def check_title_rows(path: Path, title_rows: Sequence[Sequence[str]], header: Sequence[str]) -> None:
    """Check that `header` is not a data row whose numbers happen to equal the schema's column names.

    Args:
        path: The file, for messages.
        title_rows: The rows above `header`.
        header: The detected header.

    Raises:
        InputError: If `header` is numeric and a row above it has the form of a data row.
    """
    if all(map(is_number, header)) and any(len(row) == len(header) and all(row) for row in title_rows):
        raise InputError(
            f"{path}, row {len(title_rows) + 1}: {list(header)!r:.60} has the schema's column names, "
            f"but there are data rows above it. {HEADERLESS_HINT}"
        )


def find_repeated_headers(
    path: Path, columns: Sequence[pa.Array], equals_header: pa.Array, header: Sequence[str]
) -> np.ndarray:
    """Find the rows that repeat `header`, as in concatenated files.

    Args:
        path: The file, for messages.
        columns: The selected columns, as text.
        equals_header: A mask `[num_rows]` that is true where the entire row equals `header`.
        header: All column names of the file.

    Returns:
        A mask `[num_rows]` of the rows to drop.
    """
    mask = np.array(equals_header, bool)
    if not mask.any() or all(map(is_number, header)):
        return np.zeros_like(mask)
    names = pa.array([name.strip() for name in header])
    if len(header) == 2 and any(pc.any(pc.is_in(cells.filter(~mask), names)).as_py() for cells in columns):
        return np.zeros_like(mask)  # The names are also ids, so the row is an edge between them.
    log_warning(f"{path}: skipped {mask.sum():,} rows that repeat the header.")
    return mask
