"""Parse numbers with locale-specific separators, currency symbols, percent signs and booleans."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.utils.errors import InputError

#: Common markers of a missing value, in lower case.
NULL_MARKERS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
#: These mark a missing value in a numeric column, and are ambiguous in a label column.
POSSIBLE_NULL_MARKERS = ("", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "?", *NULL_MARKERS)
TRUE_WORDS = ("true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero")
FALSE_WORDS = ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso")
#: The second grouping is the Indian one, as in 12,34,567.
NUMBER_PATTERN = (
    r"^[+-]?(([1-9]\d{{0,2}}([{group}\pZ'\x{{2019}}]\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}|\d+)"
    r"([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?$"
)
#: An integer, or a number whose point could group thousands.
POSSIBLY_GROUPED = r"^[+-]?(\d{1,4}|[1-9]\d{0,2}\.\d{3})$"
UNIT_PATTERN = (
    r"%|[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|MXN|SEK|NOK|DKK|PLN|kr\.?|zł|Kč|円|元"
)
#: Amounts in these currencies have a decimal point.
DECIMAL_POINT_UNITS = ("$", "US$", "£", "¥", "₹", "円", "元")
#: The number of leading cells that decide whether the fast path applies.
PROBE_SIZE = 1000


def parse_numbers(
    cells: pa.Array, decimal_marks: str, prefers_point: bool, training_median: float | None = None
) -> np.ndarray:
    """Parse a column of formatted numbers.

    Args:
        cells: Strings, or values that cast to strings, `[num_rows]`.
        decimal_marks: The allowed decimal marks.
        prefers_point: Whether a point is the decimal mark unless the cells suggest otherwise.
        training_median: The median of the column in training. An ambiguous point is the decimal mark if that
            reproduces this median.

    Returns:
        A float64 array `[num_rows]`, with NaN for a missing value.

    Raises:
        InputError: If a cell is not a number or is ambiguous.
    """
    if prefers_point and "." in decimal_marks:
        with suppress(pa.ArrowInvalid):  # fast path for unformatted numbers
            values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
            sample_cells = cells.drop_null()[:PROBE_SIZE].cast(pa.large_string())
            if not _matches_all(sample_cells, POSSIBLY_GROUPED) or (np.abs(values) >= 10_000).any():
                return values
    encoded_cells = cells.cast(pa.large_string()).fill_null("").dictionary_encode()
    strings = nullify_blanks(encoded_cells.dictionary)
    literals, unit = _strip_unit(_replace_booleans(pc.replace_substring(strings, "\N{MINUS SIGN}", "-")))
    candidates = _find_decimal_marks(literals, strings, decimal_marks)
    digits = pc.replace_substring_regex(literals, rf"[^\d{candidates[0]}eE+-]", "")
    distinct_values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    values = distinct_values[encoded_cells.indices.to_numpy()] / (100 if unit == "%" else 1)
    if len(candidates) > 1 and not (prefers_point and unit in DECIMAL_POINT_UNITS):
        is_point_safe = (prefers_point and unit in ("", "%") and not _suggests_grouping(literals)) or (
            training_median is not None and np.ma.median(np.ma.masked_invalid(values)) == training_median
        )
        is_ambiguous = pc.match_substring_regex(literals, "," if is_point_safe else "[.,]")
        if len(ambiguous_values := strings.filter(is_ambiguous)):
            problem = f"{ambiguous_values[0].as_py()!r} could have a decimal or a thousands separator"
            raise InputError(f'{problem}. Set `decimal: "."` or `decimal: ","` for this file in the schema.')
    return values


def nullify_blanks(strings: pa.Array) -> pa.Array:
    """Trim strings, convert full-width characters, and replace missing-value markers by null.

    Args:
        strings: The cells as text.

    Returns:
        The cleaned strings, with null for each of `POSSIBLE_NULL_MARKERS`.
    """
    # NFKC on every string would also turn 10² into 102.
    is_full_width = pc.match_substring_regex(strings, r"[\x{FF01}-\x{FF5E}]")
    strings = pc.utf8_trim_whitespace(pc.if_else(is_full_width, pc.utf8_normalize(strings, "NFKC"), strings))
    return pc.if_else(_is_word_in(strings, POSSIBLE_NULL_MARKERS), None, strings)


def _is_word_in(strings: pa.Array, words: tuple[str, ...]) -> pa.Array:
    return pc.is_in(pc.utf8_lower(strings), pa.array(words, strings.type))


def _matches_all(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(strings, pattern), min_count=0).as_py())


def _replace_booleans(strings: pa.Array) -> pa.Array:
    """Replace boolean words by 1 and 0. Among other numbers, only `true` and `false` count as such."""
    is_boolean = pc.all(_is_word_in(strings.drop_null(), (*TRUE_WORDS, *FALSE_WORDS, "0", "1"))).as_py()
    for words, digit in ((TRUE_WORDS, "1"), (FALSE_WORDS, "0")):
        strings = pc.if_else(_is_word_in(strings, words if is_boolean else words[:1]), digit, strings)
    return strings


def _strip_unit(strings: pa.Array) -> tuple[pa.Array, str]:
    """Remove the column's one currency symbol or percent sign, and convert accounting notation."""
    pattern = rf"^[(+-]?\pZ*(?P<prefix>{UNIT_PATTERN})|\d\pZ*(?P<suffix>{UNIT_PATTERN})\)?$"
    matches = pc.extract_regex(strings, pattern)
    has_unit = matches.is_valid()
    units = pc.binary_join_element_wise(*matches.filter(has_unit).flatten(), pa.scalar("", strings.type))
    if len(distinct_units := units.unique()) > 1:
        cell_a, cell_b = (strings.filter(has_unit)[units.index(unit).as_py()] for unit in distinct_units[:2])
        raise InputError(f"{cell_a.as_py()!r:.60} and {cell_b.as_py()!r:.60} have different units.")
    unit = distinct_units[0].as_py() if len(units) else ""
    if unit == "%":
        is_unitless = pc.and_not(pc.match_substring_regex(strings, r"^[\d.,+-]*[1-9]"), has_unit)
        if len(cells := strings.filter(is_unitless)):
            raise InputError(f"{cells[0].as_py()!r:.60} has no percent sign, but other values have one.")
    if unit:
        unit_pattern = rf"^([(+-]?)\pZ*\Q{unit}\E\pZ*|\pZ*\Q{unit}\E(\)?)$"
        strings = pc.replace_substring_regex(strings, unit_pattern, r"\1\2")
        strings = pc.replace_substring_regex(strings, "^-$", "0")  # a spreadsheet shows zero as "$ -"
    return pc.replace_substring_regex(strings, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2"), unit


def _find_decimal_marks(literals: pa.Array, strings: pa.Array, decimal_marks: str) -> list[str]:
    """Return the decimal marks under which all `literals` are numbers. Errors quote `strings`."""
    invalid_cells = {}
    for point in decimal_marks:
        pattern = NUMBER_PATTERN.format(point=point, group=".,".replace(point, ""))
        invalid_cells[point] = strings.filter(pc.invert(pc.match_substring_regex(literals, pattern)))
    if candidates := [point for point, cells in invalid_cells.items() if not len(cells)]:
        return candidates
    cell = min(invalid_cells.values(), key=len)[0].as_py()
    raise InputError(f"{cell!r:.60} is not a number in the format of the other rows.")


def _suggests_grouping(literals: pa.Array) -> bool:
    """Return whether the points in `literals` appear to be thousands separators, as in 980 and 1.250.

    A fixed-precision format would write 980.000, and a shortest representation 1.25.
    """
    literals = literals.drop_null()
    if not _matches_all(literals, POSSIBLY_GROUPED):
        return False
    has_point = pc.match_substring(literals, ".").to_numpy(zero_copy_only=False)
    magnitudes = np.abs(literals.cast(pa.float64()).to_numpy())
    max_integer = magnitudes[~has_point].max(initial=0)
    has_trailing_zero = not _matches_all(literals.filter(has_point), "[1-9]$")
    max_decimal = magnitudes[has_point].max(initial=0)
    return bool(max_integer and (has_trailing_zero or max_integer > 10 * max_decimal))
