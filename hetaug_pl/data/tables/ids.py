"""Map the ids in tables to node indices."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.columns import Column, DictionaryEncodedColumn, filter_matches, find_indices

TEXT = pa.large_string()
#: The maximum number of dangling ids that are recorded as examples.
MAX_EXAMPLE_COUNT = 5
#: The text formats of integers that were converted to floats.
SCIENTIFIC_ID = r"^-?\d([.,]\d+)?[eE]\+\d+$"
LONG_FLOAT_ID = r"^-?\d{16,}[.,]0+$"
#: R writes some round integers in this format, which is exact.
EXACT_SCIENTIFIC_ID = r"^\d(\.\d)?e\+0\d$"
#: A spreadsheet keeps 15 digits. This many longer ids that all end in zeros indicate truncation.
MIN_TRUNCATED_ID_COUNT = 5


class DanglingIds(NamedTuple):
    """The ids in one column of an edge table that are not in their node table.

    Attributes:
        location: The file and column name.
        node_type: The node type that the column refers to.
        policy: The relation's `unknown` option.
        row_count: The number of rows with a dangling id.
        id_count: The number of distinct dangling ids.
        examples: The first `MAX_EXAMPLE_COUNT` dangling ids.
    """

    location: str
    node_type: str
    policy: str
    row_count: int
    id_count: int
    examples: list[str]


class NodeIndex:
    """Maps the ids of one node type to indices: first its table's rows, then the ids of edge tables.

    Args:
        column: The id column of the type's table, or `None` if it has no table.
        trained_keys: The ids that a checkpoint stores. They are exempt from the spelling checks.

    Raises:
        InputError: If an id in `column` is empty or duplicated.
    """

    def __init__(self, column: Column | None, trained_keys: list[str] | None = None) -> None:
        self.keys = self.spellings = pa.array([], TEXT)
        self.trained_keys = pa.array(trained_keys or [], TEXT)
        if column is None:
            return
        spellings, keys, indices = column.encode_dictionary()
        self.spellings, self.keys = spellings.take(indices), keys.take(indices)
        if (empty_row := pc.index(self.keys, "").as_py()) >= 0:
            location = f"after {self.spellings[empty_row - 1].as_py()!r}" if empty_row else "in the first row"
            raise column.make_error(f"the id {location} is empty.")
        first_rows = self.find_indices(self.keys)
        if len(duplicate_rows := np.flatnonzero(first_rows != np.arange(len(first_rows)))):
            check_id_precision(column, spellings)
            row = duplicate_rows[0]
            first_id, duplicate_id = self.spellings[first_rows[row]].as_py(), self.spellings[row].as_py()
            variant = "" if first_id == duplicate_id else f", also as {first_id!r}"
            raise column.make_error(f"the id {duplicate_id!r} occurs twice{variant}; ids must be unique.")

    def __len__(self) -> int:
        return len(self.keys)

    def find_indices(self, keys: pa.Array) -> np.ndarray:
        """Look up ids.

        Args:
            keys: Normalized ids, `[num_keys]`.

        Returns:
            The node index of each id, or -1, `[num_keys]`.
        """
        return find_indices(keys, self.keys)

    def is_untrained(self, keys: pa.Array) -> np.ndarray:
        """Test which ids are absent from the checkpoint.

        Args:
            keys: Normalized ids, `[num_keys]`.

        Returns:
            A mask `[num_keys]` that is true for the ids that are not in `trained_keys`.
        """
        return find_indices(keys, self.trained_keys) < 0

    def add_ids(self, keys: pa.Array) -> None:
        """Append ids in sorted order, so that node indices do not depend on the order of the edges.

        Args:
            keys: Distinct normalized ids that are not in the index yet.
        """
        keys = keys.sort()
        self.keys, self.spellings = (pa.concat_arrays([ids, keys]) for ids in (self.keys, self.spellings))

    def get_user_ids(self) -> list[str | int]:
        """Return the ids as the table spells them, so that outputs can be joined with the user's tables.

        Returns:
            The id of each node: integers if all ids are integer literals, and otherwise strings.
        """
        is_integer = pc.all(pc.match_substring_regex(self.spellings, r"^(0|-?[1-9]\d{0,17})$")).as_py()
        return (self.spellings.cast(pa.int64()) if is_integer else self.spellings).to_pylist()


def check_id_precision(column: Column, spellings: pa.Array) -> None:
    """Check that ids were not rounded by storage as floats, which merges distinct ids.

    Args:
        column: The id column, whose type selects the check.
        spellings: The ids to check, as text.

    Raises:
        InputError: If an id has lost digits.
    """
    if pa.types.is_floating(column.cells.type):
        id_limit = 2 ** (53 if pa.types.is_float64(column.cells.type) else 24)
        rounded_ids = spellings.filter(pc.greater_equal(pc.abs(_cast_to_float(spellings)), float(id_limit)))
    else:
        rounded_ids = _find_rounded_ids(filter_matches(spellings, r"^-?\d([.,]\d+)?[eE]\+|^-?\d{16}"))
    if len(rounded_ids):
        raise column.make_error(
            f"the id {rounded_ids[0].as_py()!r} was stored as a floating-point number and has lost digits. "
            "Export the ids again from their source, as text or integers."
        )


def _cast_to_float(strings: pa.Array) -> pa.Array:
    return pc.utf8_lpad(pc.replace_substring(strings, ",", "."), 1, "0").cast(pa.float64())


def _find_rounded_ids(spellings: pa.Array) -> pa.Array:
    scientific_ids = filter_matches(spellings, SCIENTIFIC_ID)
    is_exact = pc.match_substring_regex(scientific_ids, EXACT_SCIENTIFIC_ID)
    if len(rounded_ids := scientific_ids.filter(pc.invert(is_exact))):
        return rounded_ids
    # A DECIMAL column has the same suffix, but is exact.
    float_ids = filter_matches(spellings, LONG_FLOAT_ID)[:100]
    integers = [int(string.replace(",", ".").partition(".")[0]) for string in float_ids.to_pylist()]
    if any(abs(value) >= 2**53 for value in integers) and all(float(value) == value for value in integers):
        return float_ids
    long_ids = filter_matches(spellings, r"^\d{16,}$")
    is_truncated = len(filter_matches(long_ids, r"^\d{15}0+$")) == len(long_ids) >= MIN_TRUNCATED_ID_COUNT
    return filter_matches(long_ids, r"^\d{14}[1-9]") if is_truncated else long_ids[:0]


def find_dangling_ids(
    column: Column, id_cells: DictionaryEncodedColumn, node_indices: np.ndarray, node_type: str, policy: str
) -> DanglingIds | None:
    """Summarize the ids of an edge column that have no node index.

    Args:
        column: The id column of an edge table.
        id_cells: The dictionary encoding of `column`.
        node_indices: The node index of each distinct id, or -1, `[num_values]`.
        node_type: The node type that `column` refers to.
        policy: The relation's `unknown` option.

    Returns:
        The summary, or `None` if all ids are known.
    """
    if not (is_missing := node_indices < 0).any():
        return None
    examples = id_cells.spellings.filter(is_missing)[:MAX_EXAMPLE_COUNT].to_pylist()
    row_count, id_count = int(is_missing[id_cells.indices].sum()), int(is_missing.sum())
    return DanglingIds(column.location, node_type, policy, row_count, id_count, examples)
