"""Detect ids and labels that have several spellings, or that are lists."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.columns import DictionaryEncodedColumn, filter_matches, find_indices, matches_any

#: A list as serialized by Python, NumPy, JSON, R or PostgreSQL.
SERIALIZED_LIST = r"""^(\[(['"].*['"]|\d+([, ]+\d+)+)\]|\{.*,.*\}|c\(.*,.*\))$"""
#: For each list separator, the values in which it cannot be ordinary punctuation.
SEPARATOR_PATTERNS = {"|": r"\|", ";": ";", ",": r",\S", " ": r"^\S*\d( \S*\d)+$"}
#: Values are lists if this fraction of their items also occurs alone, or both first and later in a list.
MIN_SHARED_ITEM_FRACTION = 0.25
#: Names and titles contain commas too, so lists must be this fraction of the values.
MIN_COMMA_FRACTION = 0.05
#: Invisible characters, a final period, repeated spaces, and the padding of an integer.
SPELLING_NOISE = r"[\p{Cf}\x00]|\.$|(\s)\s+|^'?\+?0*(\d+)(?:\.0*)?$"
#: A code that is neither lower, upper nor title case.
MIXED_CASE_PATTERN = r"^[\w-]*([a-z][\w-]*[A-Z]|[A-Z]\d*[A-Z][\w-]*[a-z])[\w-]*$"
#: The maximum number of values that are split for each separator.
MAX_SPLIT_COUNT = 10_000


def fold_spelling(keys: pa.Array) -> pa.Array:
    """Remove differences of case, Unicode form and digit grouping, and `SPELLING_NOISE`.

    Args:
        keys: The strings to normalize, `[num_keys]`.

    Returns:
        Strings that are equal for spelling variants, `[num_keys]`.
    """
    keys = pc.utf8_lower(pc.utf8_normalize(keys, "NFKC"))
    keys = pc.replace_substring_regex(keys, SPELLING_NOISE, r"\1\2")
    is_grouped = pc.match_substring_regex(keys, r"^\d{1,3}([, ']\d{3})+$")
    if not pc.any(is_grouped).as_py():
        return keys
    return pc.if_else(is_grouped, pc.replace_substring_regex(keys, r"\D", ""), keys)


def find_spelling_variants(keys: pa.Array) -> np.ndarray:
    """Group keys that are probably spellings of one value.

    Codes in which case is significant, such as aB3x and Ab3X, are not variants of each other. They are
    recognized by most colliding keys being neither lower, upper nor title case.

    Args:
        keys: Distinct strings, `[num_keys]`.

    Returns:
        For each key, the index of the first key in its group, `[num_keys]`.
    """
    folded_keys = fold_spelling(keys)
    first_indices = find_indices(folded_keys, folded_keys)
    colliding_keys = keys.filter(np.bincount(first_indices)[first_indices] > 1)
    mixed_case_count = len(filter_matches(colliding_keys, MIXED_CASE_PATTERN))
    return np.arange(len(keys)) if 2 * mixed_case_count > len(colliding_keys) else first_indices


def find_decimal_variants(column: DictionaryEncodedColumn) -> list[list[str]]:
    """Find spellings that differ only in a zero fractional part, such as 250, 250.0 and 250.00.

    Args:
        column: The dictionary encoding of a column.

    Returns:
        The sorted groups of spellings that have the same key.
    """
    is_decimal = pc.and_(pc.not_equal(column.spellings, column.keys), pc.string_is_ascii(column.spellings))
    is_decimal_key = pc.is_in(column.keys, column.keys.filter(is_decimal))
    keys, spellings = (strings.filter(is_decimal_key) for strings in (column.keys, column.spellings))
    groups = pa.table({"key": keys, "spelling": spellings}).group_by("key")
    variants = groups.aggregate([("spelling", "distinct")])["spelling_distinct"]
    return sorted(map(sorted, variants.filter(pc.greater(pc.list_value_length(variants), 1)).to_pylist()))


def find_decimal_codes(column: DictionaryEncodedColumn) -> list[list[str]]:
    """Find decimal variants whose fractional part is significant, as in diagnosis codes.

    Args:
        column: The dictionary encoding of a column.

    Returns:
        The result of `find_decimal_variants` if the values look like codes, and otherwise an empty list.
    """
    variants = find_decimal_variants(column)
    if variants and (max(map(len, variants)) > 2 or matches_any(column.keys, r"^\w*\d\.\d+$")):
        return variants
    return []


def find_list_value(values: pa.Array, scalar_values: pa.Array) -> tuple[str, str] | None:
    """Find a value that looks like a delimited list.

    Args:
        values: The distinct values to examine.
        scalar_values: Values that are known not to be lists. Their separators are ignored.

    Returns:
        The value and its separator, or `None`.
    """
    known_values = pa.concat_arrays([scalar_values, values])
    for separator, pattern in SEPARATOR_PATTERNS.items():
        candidates = filter_matches(values, pattern if separator == " " else re.escape(separator))
        if not len(candidates) or matches_any(scalar_values, pattern):
            continue
        strings = candidates[:MAX_SPLIT_COUNT].to_pylist()
        item_lists = [[item.strip() for item in string.split(separator)] for string in strings]
        item_counts = Counter(item for items in item_lists for item in items)
        distinct_items = pa.array(list(item_counts), values.type)
        standalone_items = set(distinct_items.filter(pc.is_in(distinct_items, known_values)).to_pylist())
        for string, items in zip(strings, item_lists, strict=True):
            if standalone_items.issuperset(items) and re.search(pattern, string):
                return string, separator
        if separator == " " or (separator == "," and len(candidates) < MIN_COMMA_FRACTION * len(values)):
            continue
        overlap = {items[0] for items in item_lists} & {item for items in item_lists for item in items[1:]}
        shared_count = sum(item_counts[item] for item in (standalone_items | overlap) - {""})
        has_varying_length = separator != "," and len(set(map(len, item_lists))) > 1
        has_shared_items = shared_count / item_counts.total() >= MIN_SHARED_ITEM_FRACTION
        if has_shared_items or (has_varying_length and len(candidates) < len(values)):
            return strings[0], separator
    return None
