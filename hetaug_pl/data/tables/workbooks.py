"""Read one sheet of an Excel or OpenDocument workbook with calamine."""

from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError

from hetaug_pl.data.tables.config import CSVOptions
from hetaug_pl.data.tables.files import TableFile
from hetaug_pl.data.tables.headers import (
    HEADERLESS_HINT,
    MAX_HEADER_LINES,
    ColumnRequest,
    check_title_rows,
    find_repeated_headers,
)
from hetaug_pl.data.tables.typed_formats import make_table
from hetaug_pl.utils.errors import InputError, check_choice

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: Spreadsheets round numbers to 15 significant digits, so a longer integer is not exact.
MAX_EXACT_INTEGER = 10**15


def read_sheet(file: TableFile, options: CSVOptions, request: ColumnRequest) -> list[list[Any]]:
    """Read all cells of one sheet, with vertically merged cells filled in.

    Args:
        file: The open workbook.
        options: The format options, whose `sheet` selects the sheet.
        request: The columns whose names select the sheet if `options.sheet` is `None`.

    Returns:
        The rows, as lists of Python values.

    Raises:
        InputError: If the workbook is unreadable, or if the sheet is missing or ambiguous.
    """
    try:
        with CalamineWorkbook.from_path(file.content) as workbook:
            sheet_name = _select_sheet(workbook, options, request)
            has_merges = file.content.suffix.lower() != ".ods"  # calamine does not report them for ODS.
            sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=has_merges)
    except CalamineError as error:
        raise InputError(f"Cannot read {file.path} as a workbook: {str(error).rstrip('.')}.") from error
    rows: list[Any] = sheet.to_python(preserve_errors=True)
    first_row, first_column = sheet.start or (0, 0)
    # A merged cell is stored only in its first row, so copy its value to the other rows.
    for (top_row, left_column), (bottom_row, _) in sheet.merged_cell_ranges if has_merges else ():
        top_row, column = top_row - first_row, left_column - first_column
        if 0 <= top_row < len(rows) and 0 <= column < len(rows[top_row]):
            for row in rows[top_row + 1 : bottom_row - first_row + 1]:
                row[column] = rows[top_row][column]
    return rows


def read_workbook(file: TableFile, options: CSVOptions, request: ColumnRequest) -> pa.Table:
    """Read the requested columns of one sheet.

    Args:
        file: The open workbook.
        options: The format options of the file.
        request: The columns to read.

    Returns:
        The requested columns as text.
    """
    rows = read_sheet(file, options, request)
    if header := options.columns:
        if rows and len(rows[0]) != len(header):
            raise InputError(f"{file.path}: `columns` lists {len(header)} names for {len(rows[0])} columns.")
    else:
        head = _format_head(rows)
        header = max(head, key=request.score_header)
        check_title_rows(file.path, head[: head.index(header)], header)
        rows = rows[head.index(header) + 1 :]
    indices = request.find_indices(header, "" if options.columns else HEADERLESS_HINT)
    rows = [row for row in rows if any(str(cell).strip() for cell in row)]
    columns, numeric_names = {}, set()
    for name, index in indices.items():
        cells = [row[index] for row in rows]
        columns[name] = pa.array([format_cell(cell) or None for cell in cells], pa.large_string())
        # Numbers are formatted with a decimal point, so text cells in the column must use one too.
        if any(isinstance(cell, float) and not cell.is_integer() for cell in cells):
            numeric_names.add(name)
    is_header = [format_cell(row[0]) == header[0] and list(map(format_cell, row)) == header for row in rows]
    table = make_table(columns, numeric_names)
    return table.filter(~find_repeated_headers(file.path, table.columns, pa.array(is_header), header))


def _select_sheet(workbook: CalamineWorkbook, options: CSVOptions, request: ColumnRequest) -> str:
    if options.sheet is not None:
        check_choice(f"sheet of {request.path}:", options.sheet, workbook.sheet_names)
        return options.sheet
    if len(workbook.sheet_names) == 1:
        return workbook.sheet_names[0]
    scores = {}
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=MAX_HEADER_LINES)
        scores[name] = max(map(request.count_matches, _format_head(rows))) if rows else -1
    best_names = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best_names) > 1:
        raise InputError(
            f"{request.path} has several sheets that match the schema: {', '.join(best_names)}. "
            "Set `sheet` in the schema, or save that sheet as a separate file."
        )
    return best_names[0]


def _format_head(rows: list[list[Any]]) -> list[list[str]]:
    """Return the rows that may be the header, as text."""
    return [list(map(format_cell, row)) for row in rows[:MAX_HEADER_LINES]] or [[]]


def format_cell(cell: object) -> str:
    """Convert a workbook cell to text.

    Args:
        cell: A value from `read_sheet`.

    Returns:
        The text, with integers free of a decimal point and dates in ISO 8601.
    """
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float | int) and not isinstance(cell, bool) and cell == int(cell):
        return str(int(cell)) if abs(cell) < MAX_EXACT_INTEGER else f"{cell:.14E}"
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
