"""Reading of an edge list file, with inference of its header and its two id columns."""

import csv
import io
from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.io
from scipy import sparse

from hetaug_pl.data.datasets.edge_text import parse_edge_text
from hetaug_pl.data.tables.columns import Column, normalize_column_name
from hetaug_pl.data.tables.config import CSVOptions, normalize_encoding
from hetaug_pl.data.tables.files import TableFile, open_table_file, open_text
from hetaug_pl.data.tables.headers import MAX_HEADER_LINES, ColumnRequest, find_repeated_headers, is_number
from hetaug_pl.data.tables.ids import TEXT, check_id_precision
from hetaug_pl.data.tables.reading import get_reader
from hetaug_pl.data.tables.workbooks import format_cell, read_sheet, read_workbook
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning

#: The names of the source and destination columns that need no `columns` option.
ENDPOINT_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("sender", "receiver"),
    ("fromnodeid", "tonodeid"),
)
#: The names that pandas and R give to a leading column of row labels.
ROW_LABEL_NAMES = ("", "unnamed: 0")
#: Scientific notation that is not rounded: that of `numpy.savetxt`, or a number of at most 10 digits.
EXACT_SCIENTIFIC_REGEX = r"^-?\d(\.\d{18}e\+(0\d|1[0-4])|(\.\d+)?[eE]\+0\d)$"
#: The error values that spreadsheets write into cells.
CELL_ERROR_REGEX = r"^#(N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)$"
MAX_CHECKED_COLUMNS = 30


class EdgeFileOptions(NamedTuple):
    """The options of `EdgeList`, which documents them."""

    columns: Sequence[int | str] | None = None
    header: bool | None = None
    comments: bool | None = None
    encoding: str | None = None


class _Rows(NamedTuple):
    """The cells of a file as text, with the line number of each row."""

    path: Path
    columns: list[pa.Array]
    line_numbers: np.ndarray

    @property
    def row_count(self) -> int:
        return len(self.line_numbers)

    def get_cells(self, row: int) -> list[str]:
        return [column[row].as_py() for column in self.columns]

    def filter_rows(self, mask: np.ndarray) -> _Rows:
        return _Rows(self.path, [column.filter(mask) for column in self.columns], self.line_numbers[mask])

    def make_error(self, row: int, reason: str) -> InputError:
        return InputError(f"{self.path}, line {self.line_numbers[row]}: {self.get_cells(row)!r:.80} {reason}")

    def check_not_empty(self) -> None:
        if not self.row_count:
            raise InputError(f"{self.path} has no edges.")


def read_edge_file(path: Path, options: EdgeFileOptions) -> list[pa.Array]:
    """Read the endpoint ids of the edges in a file.

    Args:
        path: The edge list file.
        options: The parsing options. Those that are `None` are inferred from the file.

    Returns:
        The source ids and the destination ids, as two string arrays of length `num_edges`.

    Raises:
        InputError: If the file is unreadable, malformed or empty, or if an unset option is ambiguous.
    """
    with open_table_file(path) as file:
        rows, options = _read_rows(file, options)
    rows.check_not_empty()
    if options.comments is None:
        rows = _drop_comment_rows(rows, options)
        rows.check_not_empty()
    rows, indices = _apply_header(rows, options)
    rows.check_not_empty()
    for index in indices:
        if (row := pc.index(rows.columns[index], "").as_py()) >= 0:
            raise rows.make_error(row, f"needs an id in each of the columns {indices}.")
    ids = [_normalize_ids(f"{path}, column {index}", rows.columns[index]) for index in indices]
    _check_boundary_rows(rows, ids)
    if options.columns is None and indices == [0, 1]:
        _check_default_columns(rows, ids)
    return ids


def _read_rows(file: TableFile, options: EdgeFileOptions) -> tuple[_Rows, EdgeFileOptions]:
    """Return all rows, including the header, and `options` with the values that the format implies."""
    csv_options = CSVOptions(encoding=options.encoding and normalize_encoding(options.encoding))
    request = ColumnRequest(file.path, (), include_others=True)
    reader = get_reader(file)
    if reader is read_workbook:
        records = (map(format_cell, row) for row in read_sheet(file, csv_options, request))
        csv.writer(buffer := io.StringIO(), "excel-tab", lineterminator="\n").writerows(records)
        text = buffer.getvalue()
    elif reader:
        return _convert_table(file.path, reader(file, csv_options, request), options)
    else:
        with open_text(file, csv_options.encoding) as stream:
            text = stream.read().removeprefix("\ufeff")
    if text.startswith("%%MatrixMarket"):
        return _convert_table(file.path, _parse_matrix_market(file.path, text), options)
    is_header = partial(_is_known_header, options=options)
    columns, line_numbers = parse_edge_text(file, text, options.comments, is_header)
    columns = [pc.utf8_trim_whitespace(cells.cast(TEXT).fill_null("")) for cells in columns]
    columns = [pc.if_else(pc.match_substring_regex(cells, CELL_ERROR_REGEX), "", cells) for cells in columns]
    return _Rows(file.path, columns, line_numbers), options


def _convert_table(path: Path, table: pa.Table, options: EdgeFileOptions) -> tuple[_Rows, EdgeFileOptions]:
    """Convert a table to rows of text, whose first row has the column names."""
    columns = []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(cells.type):
            cells = pa.nulls(len(table), TEXT)
        elif pa.types.is_floating(cells.type):
            encoded_column = Column(f"{path}, column {name}", cells.combine_chunks()).encode_dictionary()
            cells = encoded_column.spellings.take(encoded_column.indices)
        cells = cells.cast(TEXT).fill_null("")
        columns.append(pa.chunked_array([pa.array([name], TEXT), cells]))
    rows = _Rows(path, [cells.combine_chunks() for cells in columns], np.arange(len(table) + 1))
    return rows, options._replace(header=True, comments=False)


def _parse_matrix_market(path: Path, text: str) -> pa.Table:
    """Return the entries of a matrix, with the file's 1-based indices. A symmetric one is expanded."""
    try:
        matrix = sparse.coo_array(scipy.io.mmread(io.BytesIO(text.encode()), spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a valid Matrix Market file: {str(error).rstrip('.')}.") from error
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{path} must be a square adjacency matrix; got shape={list(matrix.shape)}.")
    return pa.table({"source": matrix.row + 1, "target": matrix.col + 1})


def _find_endpoint_names(cells: list[str], options: EdgeFileOptions) -> Sequence[str] | None:
    """Return the names of the id columns if `cells` has them, from `options` or `ENDPOINT_NAMES`."""
    keys = set(map(normalize_column_name, cells))
    column_names = [column for column in options.columns or () if isinstance(column, str)]
    candidates = [column_names] if column_names else ENDPOINT_NAMES if options.header is not False else ()
    return next((names for names in candidates if keys.issuperset(map(normalize_column_name, names))), None)


def _is_known_header(cells: list[str], options: EdgeFileOptions) -> bool:
    return _find_endpoint_names(cells, options) is not None


def _drop_comment_rows(rows: _Rows, options: EdgeFileOptions) -> _Rows:
    """Drop the rows that start with # or %, unless ids start with these characters, as hashtags do."""
    has_prefix = pc.match_substring_regex(rows.columns[0], "^[#%]").to_numpy(zero_copy_only=False)
    if not has_prefix.any():
        return rows
    first_name, *other_names = rows.get_cells(0)
    if has_prefix[0] and _is_known_header([first_name[1:], *other_names], options):
        first_column = pa.concat_arrays([pa.array([first_name[1:]], TEXT), rows.columns[0][1:]])
        rows, has_prefix[0] = rows._replace(columns=[first_column, *rows.columns[1:]]), False
    data_rows = rows.filter_rows(~has_prefix)
    if not has_prefix.any() or data_rows.row_count == _is_known_header(rows.get_cells(0), options):
        return rows
    if pc.any(pc.match_substring_regex(rows.columns[1], r"^[#%]\S")).as_py():
        return rows
    if data_rows.row_count and _is_numeric(data_rows.columns[0][min(1, data_rows.row_count - 1) :]):
        return data_rows
    row = int(has_prefix.argmax())
    raise rows.make_error(row, "could be a comment or an edge. Set comments to true or false.")


def _apply_header(rows: _Rows, options: EdgeFileOptions) -> tuple[_Rows, list[int]]:
    """Return the data rows, and the indices of the source and destination columns."""
    head = [rows.get_cells(row) for row in range(min(rows.row_count, MAX_HEADER_LINES))]
    header_row = 0
    if not _is_known_header(head[0], options) and options.header is None:
        header_row = _find_header_row(head, options)
    names = head[header_row]
    columns = options.columns or _find_endpoint_names(names, options)
    is_first_unnamed = normalize_column_name(names[0]) in ROW_LABEL_NAMES
    has_row_labels = is_first_unnamed and len(names) > 2 and options.header is not False
    has_names = any(isinstance(column, str) for column in columns or ())
    if has_names and not names[-1] and _has_row_labels(rows, header_row):
        names = ["", *names[:-1]]
    indices = [
        column if isinstance(column, int) else ColumnRequest(rows.path, [column]).find_indices(names)[column]
        for column in columns or ((1, 2) if has_row_labels else (0, 1))
    ]
    if not all(-len(names) <= index < len(names) for index in indices):
        raise InputError(f"columns must be indices below {len(names)} for {rows.path}; got {indices}.")
    has_header = has_names or options.header
    if has_header is None:
        has_header = has_row_labels or _is_known_header(names, options) or _infer_header(rows, indices)
    if not has_header:
        return rows, indices
    rows = rows.filter_rows(np.arange(rows.row_count) > header_row)
    matches = [
        pc.equal(pc.utf8_ltrim(cells, "\ufeff"), name)
        for cells, name in zip(rows.columns, head[header_row], strict=True)
    ]
    is_header_copy = find_repeated_headers(rows.path, rows.columns, reduce(pc.and_, matches), names)
    return rows.filter_rows(~is_header_copy), indices


def _find_header_row(head: list[list[str]], options: EdgeFileOptions) -> int:
    """Return the index of a known header that follows only metadata in the rows `head`, or else 0."""
    for row, cells in enumerate(head[:10]):
        if _is_known_header(cells, options):
            # In a headerless list of words, "from" and "to" are ids, which recur.
            ids = {cell for line in head[row + 1 :] for cell in line if cell}
            is_data_row = any(is_number(line[0]) or ids.intersection(line[:2]) for line in head[: row + 1])
            return 0 if is_data_row else row
    return 0


def _has_row_labels(rows: _Rows, header_row: int) -> bool:
    """Return whether column 0 holds row numbers without a header cell, as R's `write.table` writes them."""
    row_numbers = pa.array(np.arange(1, rows.row_count - header_row)).cast(TEXT)
    has_last_column = pc.all(pc.not_equal(rows.columns[-1][header_row + 1 :], "")).as_py()
    return bool(has_last_column) and rows.columns[0][header_row + 1 :].equals(row_numbers)


def _infer_header(rows: _Rows, indices: list[int]) -> bool:
    """Return whether the first row is a header, given that it has no known column names."""
    cells = rows.get_cells(0)
    first_ids, later_ids = [cells[index] for index in indices], [rows.columns[index][1:] for index in indices]
    if rows.row_count == 1:
        return False
    has_known_id = any(pc.any(pc.is_in(ids, pa.array(first_ids, TEXT))).as_py() for ids in later_ids)
    if cells == [str(index) for index in range(len(cells))]:  # pandas' default column names
        is_duplicate = pc.any(pc.and_(*map(pc.equal, later_ids, first_ids, strict=True))).as_py()
        if has_known_id and not is_duplicate:
            log_warning(
                f"{rows.path}: the first row, {cells}, is read as an edge. Set header=true to skip it."
            )
            return False
    elif has_known_id or any(map(is_number, first_ids)):
        return False
    elif all(map(_is_numeric, later_ids)):
        return True
    raise rows.make_error(0, "could be a header or an edge. Set header to true or false.")


def _is_numeric(cells: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, r"^-?\d+(\.\d+)?([eE][+-]\d+)?$")).as_py())


def _normalize_ids(location: str, cells: pa.Array) -> pa.Array:
    """Return `cells` with each integer in its canonical string form."""
    column = Column(location, cells)
    _, keys, key_indices = column.encode_dictionary()
    is_scientific = pc.match_substring_regex(keys, EXACT_SCIENTIFIC_REGEX)
    values = Column(location, keys.filter(is_scientific).cast(pa.float64())).encode_dictionary()
    keys = pc.replace_with_mask(keys, is_scientific, values.keys.take(values.indices))
    check_id_precision(column, keys)
    return keys.take(key_indices)


def _check_boundary_rows(rows: _Rows, ids: list[pa.Array]) -> None:
    """Check that the first and last rows have numeric ids if all others do, to detect units and totals."""
    if rows.row_count > 3 and all(_is_numeric(cells[1:-1]) for cells in ids):
        for row in (0, rows.row_count - 1):
            if not all(_is_numeric(cells[row : row + 1]) for cells in ids):
                raise rows.make_error(row, "must have numeric ids, as all other rows do.")


def _check_default_columns(rows: _Rows, ids: list[pa.Array]) -> None:
    """Check that no other pair of columns has ids in common, if the first two columns have none."""
    if pc.any(pc.is_in(*ids)).as_py():
        return
    values = [cells.filter(pc.not_equal(cells, "")).unique() for cells in rows.columns[:MAX_CHECKED_COLUMNS]]
    for src, dst in combinations(range(len(values)), 2):
        if (src, dst) != (0, 1) and pc.any(pc.is_in(values[src], values[dst])).as_py():
            raise InputError(
                f"{rows.path}: columns 0 and 1 have no common id, but columns {src} and {dst} do. "
                f"Set columns to the source and destination indices, such as [{src},{dst}]."
            )
