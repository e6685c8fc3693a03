"""Parsing of a text edge list: delimiter detection, and removal of titles and comments."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.delimited import Dialect, Header, parse_rows
from hetaug_pl.data.tables.files import TableFile
from hetaug_pl.data.tables.headers import MAX_HEADER_LINES, is_number
from hetaug_pl.utils.logging import log_warning

#: The candidate delimiters, in the order that breaks ties.
DELIMITERS = ("\t", ";", ",", " ", "|", "::")
SAMPLE_LINE_COUNT = 200
#: NetworkX ends each line with the edge's attributes, as a Python dict.
ATTRIBUTE_DICT_REGEX = r"[ \t,;|]\{('.*': .*)?\}\s*$"


def parse_edge_text(
    file: TableFile, text: str, comments: bool | None, is_header: Callable[[list[str]], bool]
) -> tuple[list[pa.Array], np.ndarray]:
    """Parse an edge list, without its titles, blank lines and comments.

    Args:
        file: The file that `text` comes from.
        text: Its decoded content.
        comments: Whether lines that start with # or % are comments. If `None`, those that have the shape
            of a row are returned.
        is_header: A predicate that returns whether a row's cells are known column names.

    Returns:
        The columns, in which missing cells are null, and the line number of each row.
    """
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    lines = pc.replace_substring_regex(lines, ATTRIBUTE_DICT_REGEX, "")
    keep_mask = ~_match_lines(lines, r'^[\s,;|"]*$')
    if comments is not False:
        keep_mask &= ~_match_lines(lines, r"^\s*[#%]" if comments else r"^\s*[#%]([\s#%]|$)")
    has_prefix = keep_mask & _match_lines(lines, r"^\s*[#%]") & (comments is None)
    if not keep_mask.any():
        return [], np.empty(0, np.int64)
    # The body excludes the lines with a comment prefix, unless all lines have one.
    body_mask = keep_mask & ~has_prefix if (keep_mask & ~has_prefix).any() else keep_mask
    dialect = _select_dialect(lines.filter(body_mask), is_header)
    cell_counts = _count_cells(lines, dialect)
    row_lengths = cell_counts[body_mask][int(body_mask.sum()) // 2 :]
    keep_mask &= ~has_prefix | np.isin(cell_counts, row_lengths)
    for index in np.flatnonzero(keep_mask)[:-1][:MAX_HEADER_LINES].tolist():
        cells, _ = dialect.split_record([lines[index].as_py()])
        if is_header(cells) or not _is_title(cells, lines[index + 1 :], row_lengths.max(), dialect):
            break
        log_warning(f"{file.path}, line {index + 1}: skipped the title {lines[index].as_py()!r:.60}.")
        keep_mask[index] = False
    # Skipped lines stay as empty lines, so that error messages have the original line numbers.
    lines = pc.if_else(keep_mask, lines, pa.scalar("", lines.type))
    batches = (lines[start : start + 2**16] for start in range(0, len(lines), 2**16))
    chunks = ("\n".join([*batch.to_pylist(), ""]) for batch in batches)
    indices = {str(index): index for index in range(max(2, cell_counts[keep_mask].max(initial=0)))}
    is_ragged = bool((cell_counts[keep_mask] != len(indices)).any())
    table = parse_rows(file, chunks, Header(list(indices), 0, dialect), indices, pad_rows=is_ragged)
    return [cells.combine_chunks() for cells in table.columns], np.flatnonzero(keep_mask)[: len(table)] + 1


def _match_lines(lines: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(lines, pattern).to_numpy(zero_copy_only=False)


def _select_dialect(lines: pa.Array, is_header: Callable[[list[str]], bool]) -> Dialect:
    """Return the dialect that splits a known header, or else the most rows, consistently."""
    # The second half of the file has no title.
    step = max(1, len(lines) // (2 * SAMPLE_LINE_COUNT))
    sample = lines.take(np.arange(len(lines) // 2, len(lines), step)).to_pylist()

    def score_dialect(dialect: Dialect) -> tuple[bool, bool, int, int]:
        length_counts = Counter(len(dialect.split_record([line])[0]) for line in sample)
        split_count = len(sample) - length_counts.pop(1, 0)
        is_majority = 2 * split_count >= len(sample)
        has_header = is_majority and is_header(dialect.split_record([lines[0].as_py()])[0])
        return is_majority, has_header, split_count, max(length_counts.values(), default=0)

    return max(map(Dialect, DELIMITERS), key=score_dialect)


def _count_cells(lines: pa.Array, dialect: Dialect) -> np.ndarray:
    """Return the number of cells on each line, `[line_count]`."""
    delimiter = r"[ \t]+" if dialect.delimiter == " " else re.escape(dialect.delimiter)
    unquoted_lines = pc.replace_substring_regex(lines, f'(^|{delimiter})"([^"]|"")*"', r"\1x")
    if dialect.delimiter == " ":
        cells = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(unquoted_lines))
        return pc.list_value_length(cells).to_numpy()
    return pc.count_substring(unquoted_lines, dialect.delimiter).to_numpy() + 1


def _is_title(cells: list[str], later_lines: pa.Array, max_row_length: int, dialect: Dialect) -> bool:
    """Return whether `cells` is a title: one cell, or more than `max_row_length` and no id that recurs."""
    nonempty_cells = [cell for cell in cells if cell.strip()]
    if not nonempty_cells or all(map(is_number, nonempty_cells[0].split())):
        return False
    if len(nonempty_cells) == 1:
        return True
    return len(cells) > max_row_length and not _has_cell(later_lines, cells[:2], dialect)


def _has_cell(lines: pa.Array, cells: list[str], dialect: Dialect) -> bool:
    boundary = f'[\\s"{re.escape(dialect.delimiter[0])}]'
    values = "|".join(re.escape(cell.strip()[:200]) for cell in cells if cell.strip())
    return bool(values) and bool(_match_lines(lines, f"(^|{boundary})({values})({boundary}|$)").any())
