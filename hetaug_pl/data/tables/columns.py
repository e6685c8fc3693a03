"""Represent a table column, and convert its cells to dictionary-encoded strings, numbers or list items."""

from dataclasses import dataclass, replace
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.number_parsing import parse_numbers
from hetaug_pl.utils.errors import InputError

#: pandas writes 12.0 for 12 in any column that has an empty cell.
INTEGRAL_DECIMAL = r"^(-?\d+)[.,]0{1,2}$"


def normalize_column_name(name: str) -> str:
    """Normalize the letter case, whitespace and Unicode form of a header or category.

    Args:
        name: The text to normalize.

    Returns:
        A key that is equal for equivalent spellings.
    """
    return " ".join(normalize("NFKC", name).split()).casefold()


def matches_any(strings: pa.Array, pattern: str) -> bool:
    """Test whether any string contains a regular expression.

    Args:
        strings: The strings to search.
        pattern: An RE2 pattern.

    Returns:
        `True` if at least one string matches.
    """
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


def filter_matches(strings: pa.Array, pattern: str) -> pa.Array:
    """Select the strings that contain a regular expression.

    Args:
        strings: The strings to search.
        pattern: An RE2 pattern.

    Returns:
        The matching strings, in their original order.
    """
    return strings.filter(pc.match_substring_regex(strings, pattern))


def find_indices(keys: pa.Array, known_keys: pa.Array) -> np.ndarray:
    """Look up `keys` in `known_keys`.

    Args:
        keys: The values to look up, `[num_keys]`.
        known_keys: The values to search.

    Returns:
        The index of each key's first occurrence, or -1, as int64 `[num_keys]`.
    """
    return pc.index_in(keys, known_keys).fill_null(-1).to_numpy().astype(np.int64)


class DictionaryEncodedColumn(NamedTuple):
    """The distinct values of a column, and the index of each row's value.

    Attributes:
        spellings: The original text without surrounding whitespace, `[num_values]`.
        keys: The normalized text, which is equal for equivalent spellings, `[num_values]`.
        indices: The index of each row's value, `[num_rows]`.
    """

    spellings: pa.Array
    keys: pa.Array
    indices: np.ndarray


@dataclass(frozen=True)
class Column:
    """One column of a table.

    Attributes:
        location: The file and column name, for messages.
        cells: The values, `[num_rows]`.
        decimal_marks: The allowed decimal marks.
        prefers_point: Whether a point is the decimal mark unless the cells suggest otherwise.
    """

    location: str
    cells: pa.Array
    decimal_marks: str = ".,"
    prefers_point: bool = True

    def make_error(self, problem: str) -> InputError:
        """Return an `InputError` whose message is `location` followed by `problem`."""
        return InputError(f"{self.location}: {problem}")

    @property
    def has_lists(self) -> bool:
        """Whether the cells have a nested Arrow type."""
        return pa.types.is_nested(self.cells.type)

    def pad_rows(self, row_count: int) -> Column:
        """Append null cells for the nodes that occur only in edge tables.

        Args:
            row_count: The length after padding.

        Returns:
            The padded column.
        """
        padding = pa.nulls(row_count - len(self.cells), self.cells.type)
        return replace(self, cells=pa.concat_arrays([self.cells, padding]))

    def take_rows(self, row_indices: np.ndarray) -> Column:
        """Select rows by index.

        Args:
            row_indices: The rows to select, `[num_selected]`.

        Returns:
            A column with the selected cells.
        """
        return replace(self, cells=self.cells.take(row_indices))

    def encode_dictionary(self) -> DictionaryEncodedColumn:
        """Dictionary-encode the cells as strings. Null and NaN become the empty string.

        Returns:
            The distinct values, and the index of each row's value.

        Raises:
            InputError: If the cells are lists.
        """
        if self.has_lists:
            raise self.make_error(f"expected scalar values; got the nested type {self.cells.type}.")
        cells = self.cells
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
            if pc.all(pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))).as_py():
                cells = cells.cast(pa.int64())
        encoded_cells = cells.dictionary_encode(null_encoding="encode")
        spellings = pc.utf8_trim_whitespace(encoded_cells.dictionary.cast(pa.large_string()).fill_null(""))
        keys = pc.replace_substring_regex(pc.utf8_normalize(spellings, "NFC"), INTEGRAL_DECIMAL, r"\1")
        return DictionaryEncodedColumn(spellings, keys, encoded_cells.indices.to_numpy())

    def to_numbers(self, training_median: float | None = None) -> np.ndarray:
        """Parse the cells as numbers.

        Args:
            training_median: The column's median in training, which resolves an ambiguous decimal mark.

        Returns:
            `[num_rows]`, or `[num_rows, channels]` for lists, with NaN for a missing value.

        Raises:
            InputError: If a cell is not a finite number or is ambiguous.
        """
        if self.has_lists:
            return self._parse_vectors()
        if pa.types.is_floating(self.cells.type):
            values = self.cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            try:
                values = parse_numbers(self.cells, self.decimal_marks, self.prefers_point, training_median)
            except InputError as error:
                raise self.make_error(str(error)) from None
        if (is_infinite := np.isinf(values)).any():
            cell = self.cells[int(is_infinite.argmax())].as_py()
            raise self.make_error(f"{cell!r} is not a finite number.")
        return values

    def explode(self, separator: str | None = None) -> tuple[Column, np.ndarray]:
        """Flatten the cells into one item per row.

        Args:
            separator: The string at which scalar cells are split. If `None`, each is one item.

        Returns:
            The items of all cells in row order, and the row index of each, `[num_items]`.

        Raises:
            InputError: If the cells are structs or nested lists.
        """
        if self.has_lists:
            list_cells = self.cells
        elif separator:
            list_cells = pc.split_pattern(self.cells.cast(pa.large_string()), separator)
        else:
            return self, np.arange(len(self.cells))
        if not hasattr(list_cells.type, "value_type") or pa.types.is_nested(list_cells.type.value_type):
            raise self.make_error(f"expected scalars or flat lists; got the nested type {list_cells.type}.")
        lengths = pc.list_value_length(list_cells).fill_null(0).to_numpy()
        return replace(self, cells=list_cells.flatten()), np.repeat(np.arange(len(list_cells)), lengths)

    def _parse_vectors(self) -> np.ndarray:
        items, row_indices = self.explode()
        lengths = np.bincount(row_indices, minlength=len(self.cells))
        if len(distinct_lengths := np.unique(lengths[lengths > 0])) != 1:
            raise self.make_error(
                f"expected lists of one length; got lengths {distinct_lengths[:3].tolist()}."
            )
        matrix = np.full((len(lengths), distinct_lengths[0]), np.nan, np.float32)
        matrix[lengths > 0] = items.to_numbers().reshape(-1, distinct_lengths[0])
        return matrix
