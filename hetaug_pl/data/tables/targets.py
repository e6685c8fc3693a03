"""Read the labels and the split of the target type."""

import re
from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hetaug_pl.data.assemble import make_stratified_split
from hetaug_pl.data.supervision import SPLIT_ALIASES, TEST, TRAIN, VAL
from hetaug_pl.data.tables import spelling
from hetaug_pl.data.tables.columns import Column, DictionaryEncodedColumn
from hetaug_pl.data.tables.config import NodeTableConfig
from hetaug_pl.data.tables.ids import TEXT
from hetaug_pl.data.tables.number_parsing import NULL_MARKERS, POSSIBLE_NULL_MARKERS
from hetaug_pl.graph.labels import count_class_members, is_labeled
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning

#: A column with more distinct values than this contains measurements or names, and not class labels.
MAX_CLASSES = 5_000
#: Integer labels are measurements if they have more distinct values than this,
MAX_RARE_INTEGER_CLASSES = 20
#: and this fraction of the values occurs only once.
MIN_SINGLETON_FRACTION = 0.25
#: The maximum number of elements in the dense multi-label matrix (4 GB as int64).
MAX_LABEL_ELEMENTS = 500_000_000
SPLIT_NAMES = ("training", "validation", "test")
SPLIT_INDICES = SPLIT_ALIASES | {"validate": VAL} | dict.fromkeys(["", *NULL_MARKERS], -1)


def read_labels(
    column: Column, nodes: NodeTableConfig, classes: list[str] | None
) -> tuple[Tensor, list[str]]:
    """Parse a label column as class indices.

    Args:
        column: The label column.
        nodes: The schema section of the target type.
        classes: The class names of a trained model, or `None` to infer them from `column`.

    Returns:
        The labels and the class names. The labels are int64 `[num_nodes]`, or for multi-label targets
        multi-hot `[num_nodes, num_classes]`, with -1 for unlabeled nodes.

    Raises:
        InputError: If the labels are continuous, ambiguous or not in `classes`.
    """
    if nodes.task == "regression":
        raise column.make_error("`task: regression` is not supported yet. Bin the values into classes.")
    is_multilabel = bool(nodes.label_separator) or column.has_lists
    items, rows = column.explode(nodes.label_separator)
    encoded_cells = items.encode_dictionary()
    # Codes such as 250 and 250.0 are classes as written, where training found them to be distinct.
    codes = set(classes or _find_distinct_codes(column, nodes, encoded_cells))
    values = zip(encoded_cells.spellings.to_pylist(), encoded_cells.keys.to_pylist(), strict=True)
    keys = [text if text in codes else key for text, key in values]
    null_markers = {"", *(marker.casefold() for marker in nodes.unlabelled or ())}
    class_names = {key for key in keys if key.casefold() not in null_markers}
    if classes is None:
        if nodes.task is None and not is_multilabel:
            _check_not_continuous(column, encoded_cells, np.array([key in class_names for key in keys]))
        classes = _make_class_list(column, nodes, class_names)
    elif unseen_classes := class_names.difference(classes):
        raise column.make_error(f"the model was not trained on the class {min(unseen_classes)!r}.")
    class_index = {name: index for index, name in enumerate(classes)}
    class_indices = np.array([class_index.get(key, -1) for key in keys], np.int64)[encoded_cells.indices]
    if not is_multilabel:
        return torch.from_numpy(class_indices), classes
    if len(column.cells) * len(classes) > MAX_LABEL_ELEMENTS:
        shape = f"{len(column.cells):,} nodes by {len(classes):,} classes"
        raise column.make_error(f"the label matrix of {shape} exceeds {MAX_LABEL_ELEMENTS:,} elements.")
    labels, rows = np.full((len(column.cells), len(classes)), -1, np.int64), rows[class_indices >= 0]
    labels[rows] = 0
    labels[rows, class_indices[class_indices >= 0]] = 1
    return torch.from_numpy(labels), classes


def _find_distinct_codes(
    column: Column, nodes: NodeTableConfig, encoded_cells: DictionaryEncodedColumn
) -> list[str]:
    """Return the labels that are equal as numbers but are distinct classes."""
    variants = spelling.find_decimal_variants(encoded_cells)
    is_code = bool(spelling.find_decimal_codes(encoded_cells))
    if is_code and nodes.task == "classification":
        return list(chain(*variants))
    # If every class has both spellings, the table is two concatenated exports and the variants are merged.
    if variants and (is_code or len(variants) < len(set(encoded_cells.keys.to_pylist()) - {""})):
        hint = "set `task: classification` to keep codes as written" if is_code else "add a prefix to codes"
        problem = f"{variants[0][0]!r} and {variants[0][1]!r} are numerically equal labels"
        raise column.make_error(f"{problem}. Use one spelling, or {hint}.")
    return []


def _check_not_continuous(column: Column, dictionary: DictionaryEncodedColumn, is_label: np.ndarray) -> None:
    """Raise `InputError` if the distinct values that `is_label` selects are measurements."""
    spellings = dictionary.spellings.filter(is_label)
    try:
        values = replace(column, cells=spellings).to_numbers()
    except InputError:
        return
    is_fractional = values % 1 > 0
    counts = np.bincount(dictionary.indices)[is_label]
    is_class_index = np.all(values <= len(values))
    has_many_values = len(values) > MAX_RARE_INTEGER_CLASSES
    has_rare_values = has_many_values and np.mean(counts == 1) >= MIN_SINGLETON_FRACTION
    if is_fractional.any() or (has_rare_values and not is_class_index):
        example = spellings[int(is_fractional.argmax())].as_py()
        raise column.make_error(
            f"the {len(values):,} values, such as {example!r}, look like a regression target, which is not "
            "supported yet. If they are class codes, set `task: classification`."
            + (' If they are lists, set `label_separator: ","`.' if "," in example else "")
        )


def _make_class_list(column: Column, nodes: NodeTableConfig, class_names: set[str]) -> list[str]:
    """Return `class_names` in sorted order, after checking their count and spelling."""
    if not 2 <= len(class_names) <= MAX_CLASSES:
        raise column.make_error(f"expected 2 to {MAX_CLASSES:,} classes; got {len(class_names):,}.")
    classes = sorted(class_names, key=lambda name: (not name.isdecimal(), len(name) * name.isdecimal(), name))
    first_spellings: dict[str, str] = {}
    folded_names = spelling.fold_spelling(pa.array(classes, TEXT)).to_pylist()
    for name, folded_name in zip(classes, folded_names, strict=True):
        # Codes such as 01 and 1, or 250 and 250.0, are distinct where `task` says so.
        first_spelling = first_spellings.setdefault((name if nodes.task else folded_name).casefold(), name)
        if first_spelling != name:
            is_case_variant = first_spelling.casefold() == name.casefold()
            difference = "case" if is_case_variant else "spacing, punctuation or number format"
            problem = f"the classes {first_spelling!r} and {name!r} differ only in {difference}"
            raise column.make_error(f"{problem}. Use one spelling, or rename one class.")
        if nodes.unlabelled is None and name.casefold() in POSSIBLE_NULL_MARKERS:
            raise column.make_error(
                f"{name!r} could be a class or a missing label. "
                f"Add `unlabelled: ['{name}']` to the schema, or `unlabelled: []` if it is a class."
            )
        if re.match(r"\[['\"]|\[\d+,|\{", name):
            raise column.make_error(f"{name!r:.60} is a serialized list. Use a|b or a Parquet list.")
    if list_label := _find_list_label(classes):
        raise column.make_error(
            f'{list_label[0]!r:.60} looks like several labels. Set `label_separator: "{list_label[1]}"`, '
            "or if it is one class, replace that character."
        )
    return classes


def _find_list_label(classes: list[str]) -> tuple[str, str] | None:
    """Return a class name that looks like a list and its separator, or `None`."""
    class_set = set(classes)
    for separator in "|;,":
        item_lists = {name: [*map(str.strip, name.split(separator))] for name in classes if separator in name}
        last_item_counts = Counter(items[-1] for items in item_lists.values())
        for name, items in item_lists.items():
            has_shared_item = not class_set.isdisjoint(items) or last_item_counts[items[-1]] > 1
            if class_set.issuperset(items) or (separator != "," and has_shared_item):
                return name, separator
    return spelling.find_list_value(pa.array(classes, TEXT), pa.array([], TEXT))


def read_split(column: Column | None, labels: Tensor, seed: int) -> Tensor:
    """Assign the labeled nodes to splits. An empty validation or test split is taken from the training nodes.

    Args:
        column: The split column, or `None` for a stratified 60/20/20 split.
        labels: The labels, `[num_nodes]` or `[num_nodes, num_classes]`.
        seed: Seed of the stratified sampling.

    Returns:
        `TRAIN`, `VAL`, `TEST` or -1 for each node, `[num_nodes]`.

    Raises:
        InputError: If a cell is not a split name.
    """
    if column is None:
        return make_stratified_split(labels, 0.6, 0.2, seed)
    encoded_cells = column.encode_dictionary()
    for name in (cells := encoded_cells.spellings.to_pylist()):
        if name.casefold() not in SPLIT_INDICES:
            raise column.make_error(f"a split must be train, val, test or empty; got {name!r:.60}.")
    value_ids = torch.tensor([SPLIT_INDICES[name.casefold()] for name in cells])
    assigned_ids = value_ids[encoded_cells.indices.astype(np.int64)]
    is_labeled_node = is_labeled(labels)
    if unassigned_count := int((is_labeled_node & (assigned_ids < 0)).sum()):
        log_warning(f"{column.location}: {unassigned_count:,} labeled nodes are in no split and are unused.")
    split_ids = assigned_ids.where(is_labeled_node, -1)
    for split in (TEST, VAL):
        if not (split_ids == split).any() and len(train_nodes := (split_ids == TRAIN).nonzero()[:, 0]):
            is_held_out = make_stratified_split(labels[train_nodes], 0.8, 0.2, seed) != TRAIN
            split_ids[train_nodes[is_held_out]] = split
            problem = f"{column.location} has no labeled {SPLIT_NAMES[split]} node"
            log_warning(f"{problem}, so 20% of the training nodes are moved to that split.")
    return split_ids


def check_split(column: Column, labels: Tensor, classes: list[str], split_ids: Tensor) -> None:
    """Check that each class has a training node, and that no split is empty.

    Args:
        column: The label column, for messages.
        labels: The labels, `[num_nodes]` or `[num_nodes, num_classes]`.
        classes: The class names.
        split_ids: The result of `read_split`, `[num_nodes]`.

    Raises:
        InputError: If either condition fails.
    """
    if len(empty_classes := (count_class_members(labels[split_ids == TRAIN], len(classes)) == 0).nonzero()):
        raise column.make_error(f"the class {classes[int(empty_classes[0])]!r} has no training node.")
    for split, name in enumerate(SPLIT_NAMES):
        if not (split_ids == split).any():
            node_count = int(is_labeled(labels).sum())
            raise column.make_error(f"the {name} split is empty: there are only {node_count} labeled nodes.")
