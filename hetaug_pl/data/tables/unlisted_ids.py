"""Validate the ids that occur in edge tables but in no node table."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.columns import Column, DictionaryEncodedColumn, filter_matches, find_indices
from hetaug_pl.data.tables.ids import TEXT, NodeIndex, check_id_precision
from hetaug_pl.data.tables.spelling import (
    SERIALIZED_LIST,
    find_decimal_codes,
    find_list_value,
    find_spelling_variants,
)

#: An empty cell, and the unambiguous null markers of databases, spreadsheets and pandas.
NULL_IDS = ("", "\\N", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "N/A", "n/a")
#: These can be names, so they are null only where every other id has a digit.
POSSIBLE_NULL_IDS = ("NA", "na", "None", "none", "-", "?")
#: Ids are natural language, such as tags or names, if this fraction of them has several words.
MIN_PHRASE_FRACTION = 0.1


class Endpoint(NamedTuple):
    """The source or target column of a relation.

    Attributes:
        node_type: The node type that the column refers to.
        column: The ids, one per edge.
        encoded: The dictionary encoding of `column`.
        policy: The relation's `unknown` option.
    """

    node_type: str
    column: Column
    encoded: DictionaryEncodedColumn
    policy: str


def find_unlisted_ids(endpoint: Endpoint, node_index: NodeIndex) -> pa.Array:
    """Find the ids of an edge column that are not nodes yet.

    Args:
        endpoint: The edge column.
        node_index: The known ids of its node type.

    Returns:
        The distinct ids that are neither null markers nor in `node_index`.
    """
    keys = endpoint.encoded.keys
    unlisted_ids = keys.filter(node_index.find_indices(keys) < 0).unique()
    is_null = pc.is_in(unlisted_ids, pa.array(NULL_IDS, TEXT))
    is_possible_null = pc.is_in(unlisted_ids, pa.array(POSSIBLE_NULL_IDS, TEXT))
    if pc.any(is_possible_null).as_py():
        other_keys = keys.filter(find_indices(keys, pa.array(NULL_IDS + POSSIBLE_NULL_IDS, TEXT)) < 0)
        if pc.all(pc.match_substring_regex(other_keys, r"\d")).as_py():
            is_null = pc.or_(is_null, is_possible_null)
    return unlisted_ids.filter(pc.invert(pc.and_(is_null, node_index.is_untrained(unlisted_ids))))


def check_endpoint(endpoint: Endpoint, node_index: NodeIndex) -> None:
    """Validate the new ids of an edge column.

    Args:
        endpoint: The edge column.
        node_index: The known ids of its node type, which are not validated.

    Raises:
        InputError: If the new ids are rounded numbers, ambiguous decimal codes or lists.
    """
    column, (spellings, keys, indices) = endpoint.column, endpoint.encoded
    is_new_id = (node_index.find_indices(keys) < 0) & node_index.is_untrained(keys)
    if not is_new_id.any():
        return
    new_ids = DictionaryEncodedColumn(spellings.filter(is_new_id), keys.filter(is_new_id), indices[:0])
    check_id_precision(column, new_ids.spellings)
    if codes := find_decimal_codes(new_ids):
        problem = f"the ids {codes[0][0]!r} and {codes[0][1]!r} could be one number or two codes"
        raise column.make_error(f"{problem}. Use one spelling, or add a prefix such as a letter to codes.")
    check_no_serialized_list(column, new_ids.keys)
    scalar_ids = pa.concat_arrays([node_index.keys, node_index.trained_keys])
    if list_value := find_list_value(new_ids.keys, scalar_ids):
        raise column.make_error(
            f'{list_value[0]!r:.60} contains a list separator. Set `id_separator: "{list_value[1]}"`, '
            f"or if it is one id, list it in a node table for {endpoint.node_type}."
        )


def check_no_serialized_list(column: Column, strings: pa.Array) -> None:
    """Check that no id is a serialized list, such as `['a', 'b']`.

    Args:
        column: The id column, for messages.
        strings: The ids to check.

    Raises:
        InputError: If an id matches `SERIALIZED_LIST`.
    """
    if len(serialized_lists := filter_matches(strings, SERIALIZED_LIST)):
        problem = f"{serialized_lists[0].as_py()!r:.60} is a serialized list"
        raise column.make_error(f'{problem}. Write it as a|b with `id_separator: "|"`, or as a Parquet list.')


def merge_spelling_variants(endpoints: list[Endpoint], node_index: NodeIndex) -> list[Endpoint]:
    """Map all spellings of a natural-language id to one key.

    Args:
        endpoints: The edge columns that refer to one node type.
        node_index: The known ids of that type.

    Returns:
        `endpoints` with merged keys.

    Raises:
        InputError: If an id of any other kind, such as `U1` or `001`, has a second spelling.
    """
    id_arrays = [find_unlisted_ids(endpoint, node_index) for endpoint in endpoints]
    unlisted_ids = pa.concat_arrays(id_arrays).unique()
    new_keys = unlisted_ids.filter(node_index.is_untrained(unlisted_ids)).sort()
    if not len(new_keys):
        return endpoints
    known_keys = node_index.keys if len(node_index) else node_index.trained_keys
    keys = pa.concat_arrays([known_keys, new_keys])
    canonical_keys = keys.take(find_spelling_variants(keys)[len(known_keys) :])
    is_variant = pc.not_equal(new_keys, canonical_keys)
    variants, canonical_keys = new_keys.filter(is_variant), canonical_keys.filter(is_variant)
    if not len(variants):
        return endpoints
    is_natural_language = len(filter_matches(keys, r"\pL\.? \pL")) >= MIN_PHRASE_FRACTION * len(keys)
    if len(node_index) or not is_natural_language:
        raise _make_variant_error(endpoints, node_index, variants[0].as_py(), canonical_keys[0].as_py())
    merged_endpoints = []
    for endpoint in endpoints:
        replacements = canonical_keys.take(pc.index_in(endpoint.encoded.keys, variants))
        merged_keys = pc.coalesce(replacements, endpoint.encoded.keys)
        merged_endpoints.append(endpoint._replace(encoded=endpoint.encoded._replace(keys=merged_keys)))
    return merged_endpoints


def _make_variant_error(endpoints: list[Endpoint], index: NodeIndex, variant: str, key: str) -> Exception:
    def find_column(value: str) -> Column | None:
        matches = (endpoint for endpoint in endpoints if pc.index(endpoint.encoded.keys, value).as_py() >= 0)
        return next((endpoint.column for endpoint in matches), None)

    column, other_column = find_column(variant) or endpoints[0].column, find_column(key)
    if pc.index(index.keys, key).as_py() >= 0:
        return column.make_error(
            f"the id {variant!r:.60} is unknown, but {key!r:.60} is known. "
            "Ids are text: use one spelling in all files, including letter case and leading zeros."
        )
    location = other_column.location if other_column else "the checkpoint"
    return column.make_error(
        f"the id {variant!r:.60} could be the same as {key!r:.60} in {location}. Use one spelling, "
        f"or if they are distinct, list both in a node table for {endpoints[0].node_type}."
    )
