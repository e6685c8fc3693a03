"""Parse delimited text with DuckDB.

The dialect is always explicit: DuckDB's sniffer drops rows that start with # or contain apostrophes.
"""

import csv
import glob
import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.config import CSVOptions
from hetaug_pl.data.tables.files import TableFile, open_text
from hetaug_pl.data.tables.headers import (
    HEADERLESS_HINT,
    MAX_HEADER_LINES,
    ColumnRequest,
    check_title_rows,
    find_repeated_headers,
    is_number,
)
from hetaug_pl.utils.errors import InputError

#: In order of preference. A space matches any run of spaces and tabs.
DELIMITERS = (",", ";", "\t", "|", "::", " ")
MAX_ROW_BYTES = 2**24
CHUNK_BYTES = 2**22
#: DuckDB records at most this many rejected rows. Lines of spaces count among them.
MAX_REJECTS = 100_000
#: A sentinel row that shows that all text was parsed: with `null_padding`, DuckDB ignores an unclosed quote.
END_MARKER = "\x04"
REJECT_MESSAGES = {
    "MISSING COLUMNS": "has fewer cells than the header",
    "TOO MANY COLUMNS": "has more cells than the header",
    "UNQUOTED VALUE": "has a quotation mark that is not closed, or text after one (see `quoted: false`)",
    "LINE SIZE OVER MAXIMUM": f"is longer than {MAX_ROW_BYTES:,} bytes, or has an unclosed quotation mark",
}


class Dialect(NamedTuple):
    """The syntax of a delimited file.

    Attributes:
        delimiter: The string between cells, one of `DELIMITERS`.
        quoted: Whether quotation marks enclose cells.
    """

    delimiter: str
    quoted: bool = True

    @property
    def separator(self) -> str:
        """The single character between the cells of normalized text."""
        return "\x1f" if len(self.delimiter) > 1 else self.delimiter

    def normalize_text(self, text: str) -> str:
        """Rewrite text so that exactly one `separator` lies between adjacent cells.

        Args:
            text: Complete lines in this dialect.

        Returns:
            The normalized text.
        """
        quoted_cell = '"[^"\n]*"' if self.quoted else "(?!)"
        if self.delimiter == " " and re.search("\t|  |^ | $", text, flags=re.MULTILINE):
            pattern = f"({quoted_cell})|^ +| +(?= |$)"
            return re.sub(pattern, r"\1", text.replace("\t", " "), flags=re.MULTILINE)
        return text.replace(self.delimiter, self.separator)

    def split_record(self, lines: Iterable[str]) -> tuple[list[str], int]:
        """Parse the first record in `lines`.

        Args:
            lines: Lines of text in this dialect.

        Returns:
            The cells of the record, and the number of lines that it spans.
        """
        lines = map(self.normalize_text, lines)
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, quoting=quoting)
        previous_limit = csv.field_size_limit(2**31 - 1)  # a long text cell exceeds the default of 128 KB
        try:
            return next(reader, []), reader.line_num
        finally:
            csv.field_size_limit(previous_limit)


class Header(NamedTuple):
    """The header of a delimited file.

    Attributes:
        names: The names of all columns.
        line_count: The number of lines before the first data row.
        dialect: The syntax of the file.
    """

    names: list[str]
    line_count: int
    dialect: Dialect


def read_delimited(file: TableFile, options: CSVOptions, request: ColumnRequest) -> tuple[pa.Table, str]:
    """Read columns of a delimited text file, detecting its header and dialect.

    Args:
        file: The open file.
        options: The format options of the file.
        request: The columns to read.

    Returns:
        The requested columns as text, and the file's delimiter.

    Raises:
        InputError: If a required column is missing or a row is malformed.
    """
    with open_text(file, options.encoding) as stream:
        lines = [line.removeprefix("\ufeff") for line in islice(stream, 2 * MAX_HEADER_LINES)]
        dialects = [Dialect(delimiter, options.quoted) for delimiter in DELIMITERS]
        if options.columns:
            header = _make_header(file, lines, dialects, options.columns)
        else:
            header = _add_row_label_column(_find_header(lines, dialects, request), lines)
        indices = request.find_indices(header.names, "" if options.columns else HEADERLESS_HINT)
        chunks = iter(lambda: stream.read(CHUNK_BYTES) + stream.readline(), "")
        table = parse_rows(file, chain(lines[header.line_count :], chunks), header, indices)
    return table, header.dialect.delimiter


def _find_header(lines: list[str], dialects: list[Dialect], request: ColumnRequest) -> Header:
    """Return the first record that has the most required names, under any dialect."""
    candidates = [
        (start, *dialect.split_record(lines[start:]), dialect)
        for start in range(min(len(lines), MAX_HEADER_LINES) or 1)
        for dialect in dialects
    ]

    def score_candidate(candidate: tuple[int, list[str], int, Dialect]) -> tuple[int, bool, int]:
        match_count, cell_count = request.score_header(candidate[1])
        # The words of a title may include the column names.
        return match_count, candidate[3].delimiter != " ", cell_count

    start, names, line_count, dialect = max(candidates, key=score_candidate)
    if request.count_matches(names):
        check_title_rows(request.path, [dialect.split_record([line])[0] for line in lines[:start]], names)
    return Header(names, start + line_count, dialect)


def _add_row_label_column(header: Header, lines: list[str]) -> Header:
    """Add an unnamed first column if the rows start with row names, as R's `write.table` writes them."""
    rows = [header.dialect.split_record([line])[0] for line in lines[header.line_count :] if line.strip()]
    if not rows or any(len(row) != len(header.names) + 1 for row in rows) or not any(row[-1] for row in rows):
        return header
    labels = [row[0] for row in rows]
    is_quoted = all(line[0] == '"' for line in lines[header.line_count - 1 :] if line.strip())
    # With a comma delimiter, row numbers are indistinguishable from an unquoted decimal comma in each row.
    is_counter = header.dialect.delimiter != "," and labels == [str(n + 1) for n in range(len(rows))]
    if is_counter or (is_quoted and len(set(labels)) == len(labels)):
        return header._replace(names=["", *header.names])
    return header


def _make_header(file: TableFile, lines: list[str], dialects: list[Dialect], names: list[str]) -> Header:
    """Return the header of a headerless file, with the dialect that gives most rows a cell per name."""
    rows = {dialect: [dialect.split_record([line])[0] for line in lines] for dialect in dialects}
    row_counts = {dialect: sum(len(row) == len(names) for row in rows[dialect]) for dialect in dialects}
    # Text cells contain spaces, so a space is the delimiter only if it matches over twice as many rows.
    dialect = max(dialects, key=lambda dialect: row_counts[dialect] / (2 if dialect.delimiter == " " else 1))
    nonblank_indices = [index for index, line in enumerate(lines) if line.strip()]
    if nonblank_indices and not row_counts[dialect]:
        problem = f"`columns` lists {len(names)} names, but no row has that many cells"
        raise InputError(f"{file.path}: {problem}; got {lines[nonblank_indices[-1]].strip()!r:.60}.")
    for index in nonblank_indices:
        cells = rows[dialect][index]
        is_comment = re.match(r"[#%]\s" if len(cells) == len(names) else "[#%]", lines[index])
        if not is_comment:
            # A file whose first row equals `names` is read as if `columns` were absent.
            is_header = ColumnRequest(file.path, names).count_matches(cells) == len(names)
            return Header(names, index + (is_header and not all(map(is_number, names))), dialect)
    return Header(names, len(lines), dialect)


def parse_rows(
    file: TableFile, chunks: Iterable[str], header: Header, indices: dict[str, int], pad_rows: bool = False
) -> pa.Table:
    """Parse the data rows of a file, skipping blank rows and repeated headers.

    Args:
        file: The open file that the rows come from.
        chunks: The text after the header, in chunks that end at line boundaries.
        header: The names of all columns, and the dialect.
        indices: The index of each column to return, by its name in the result. With `pad_rows`, the first
            index must be 0.
        pad_rows: If `True`, missing cells at the end of a row are null. Otherwise they are an error.

    Returns:
        The selected columns as text.

    Raises:
        InputError: If a row is malformed.
    """
    dialect = header.dialect
    with (body_path := file.scratch_directory / "body.csv").open("w", encoding="utf-8", newline="") as body:
        body.writelines(map(dialect.normalize_text, chunks))
        if pad_rows:
            body.write(f"\n{END_MARKER}\n")
    cells = [f"c{index}" for index in range(len(header.names))]
    rows = file.database.read_csv(
        glob.escape(str(body_path)),
        header=False,
        auto_detect=False,
        columns=dict.fromkeys(cells, "VARCHAR"),
        delimiter=dialect.separator,
        quotechar='"' * dialect.quoted,
        escapechar='"' * dialect.quoted,
        max_line_size=MAX_ROW_BYTES,
        null_padding=pad_rows,
        parallel=not pad_rows,  # DuckDB cannot pad in parallel if a quoted cell has a line break.
        store_rejects=True,
        rejects_limit=MAX_REJECTS,
    )
    concat_sql = f"concat_ws(chr(31), {', '.join(f"coalesce({cell}, '')" for cell in cells)})"
    row_text = duckdb.SQLExpression(f"replace(replace({concat_sql}, ' ', ''), chr(65279), '')")
    blank_text = duckdb.ConstantExpression("\x1f" * (len(cells) - 1))
    header_text = duckdb.ConstantExpression("\x1f".join(header.names).replace(" ", ""))
    expressions = [duckdb.ColumnExpression(cells[index]) for index in indices.values()]
    result = pa.table(rows.filter(row_text != blank_text).select(*expressions, row_text == header_text))
    _check_rejects(file, header)
    if pad_rows:
        if result.column(0)[-1:].to_pylist() != [END_MARKER]:
            raise InputError(f"{file.path} has a quotation mark that is not closed.")
        result = result.slice(0, len(result) - 1)
    table = pa.table(result.columns[:-1], names=list(indices))
    if dialect.delimiter == "\t":
        _check_unescaped_quotes(file, table)
    is_header_copy = find_repeated_headers(file.path, table.columns, result.columns[-1], header.names)
    return table.filter(~is_header_copy) if is_header_copy.any() else table


def _check_rejects(file: TableFile, header: Header) -> None:
    """Raise an error for the first row that DuckDB rejected, unless it is blank."""
    query = "SELECT line, error_type, csv_line FROM reject_errors ORDER BY line"
    rejected_rows: Sequence[tuple[int, str, str]] = file.database.sql(query).fetchall()
    for line, error_type, text in rejected_rows:
        if text.strip().strip(header.dialect.separator + " ") or len(rejected_rows) >= MAX_REJECTS:
            problem = REJECT_MESSAGES.get(error_type, "cannot be parsed")
            cells, _ = header.dialect.split_record(text.strip("\n").splitlines()[:1])
            if error_type == "MISSING COLUMNS" and len(cells) < len(header.names):
                problem += f", and ends before {' '.join(header.names[len(cells)].split())}"
            row = text.strip().replace(header.dialect.separator, header.dialect.delimiter)[:60]
            raise InputError(f"{file.path}, row {header.line_count + line}: {row!r} {problem}.")


def _check_unescaped_quotes(file: TableFile, table: pa.Table) -> None:
    """Detect rows of an unquoted tab-separated file that two literal quotation marks merged into one cell."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if len(merged_cells := column.filter(pc.match_substring_regex(column, r"\n[^\n]*\t|\t[^\n]*\n"))):
            problem = f"{merged_cells[0].as_py()[:40]!r} appears to contain several rows"
            raise InputError(f"{file.path}, column {name}: {problem}. Set `quoted: false` if it is unquoted.")
