"""Conversion of a PyG graph's labels and split attributes to `y` and three boolean masks."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.storage import NodeStorage

from hetaug_pl.data.assemble import make_stratified_split
from hetaug_pl.data.conversion import to_dense, to_integers, to_tensor
from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.graph.labels import is_labeled
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning

TRAIN, VAL, TEST = range(3)
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
#: The prefix or suffix of a split's name in a key, as in train_idx, idx_train or test_node_ids.
SELECTOR_PATTERN = re.compile(r"(node_?)?(masks?|idxs?|index|indexes|indices|n?ids?|nodes|set|split)?")
#: Keys that contain all splits: a dict of indices, as in OGB, or a split name per node.
COMBINED_KEYS = ("split", "splits", "split_idx", "split_dict")


def _find_split_index(key: str, store: Mapping[str, Any]) -> int | None:
    """Return `TRAIN`, `VAL` or `TEST` if `store[key]` selects the nodes of that split, or else `None`."""
    if key in SPLIT_ALIASES and "train" not in store:  # without `train`, `val` or `valid` is not a split
        return None
    words = key.lower().split("_")
    for name, selector in ((words[0], words[1:]), (words[-1], words[:-1])):
        if name in SPLIT_ALIASES and SELECTOR_PATTERN.fullmatch("_".join(selector)):
            return SPLIT_ALIASES[name]
    return None


def has_split(store: Mapping[str, Any]) -> bool:
    """Return whether any key of `store` names a split."""
    return any(key in COMBINED_KEYS or _find_split_index(key, store) is not None for key in store)


def read_labels(name: str, nodes: NodeStorage) -> list[str] | None:
    """Rebind `nodes.y` to one int64 row per node, with -1 for an unlabeled node.

    Floating-point labels that are not integers become float32 instead.

    Args:
        name: The node type, for error messages.
        nodes: Its store. Labels can be in `y`, in `y` with `y_index`, or in `<split>_y` with `<split>_idx`.

    Returns:
        The sorted class names if the labels are strings, and otherwise `None`.
    """
    if "y" not in nodes:  # as in PyG's Entities: train_y contains the labels of train_idx
        splits = [split for split in SPLIT_ALIASES if f"{split}_y" in nodes and f"{split}_idx" in nodes]
        if not splits:
            return None
        nodes.y, nodes.y_index = (
            torch.cat([to_tensor(nodes[f"{split}_{key}"], name) for split in splits]) for key in ("y", "idx")
        )
        for split in splits:  # an augmenter must not receive held-out labels
            del nodes[f"{split}_y"]
    labels, classes = nodes.y, None
    if labels.shape[1:] == (1,):
        labels = labels[:, 0] if isinstance(labels, np.ndarray) else labels.to_dense()[:, 0]
    if isinstance(labels, np.ndarray):
        labels, classes = _encode_strings(labels, f"{name}.y")
    labels = to_dense(labels, f"{name}.y")
    integers = to_integers(labels.masked_fill(labels.isnan(), -1) if labels.is_floating_point() else labels)
    nodes.y = integers.clamp(min=-1) if integers.dtype == torch.long else labels.float()
    if "y_index" in nodes:
        nodes.y = _scatter_labels(name, nodes.y, nodes.pop("y_index"), nodes.num_nodes)
    return classes


def read_split(name: str, nodes: NodeStorage, graph_attributes: Mapping[str, Any], split_seed: int) -> None:
    """Replace the split attributes of `nodes` with boolean masks `[num_nodes]`, named as in `MASK_KEYS`.

    Args:
        name: The node type.
        nodes: Its store.
        graph_attributes: Graph-level attributes, which are read if `nodes` has no split.
        split_seed: The column to select from a mask `[num_nodes, num_splits]`.

    Raises:
        InputError: If a split attribute is invalid, or two attributes for one split conflict.
    """
    masks: dict[int, Tensor] = {}
    source_keys: dict[int, str] = {}
    entries = _list_split_entries(name, nodes if has_split(nodes) else graph_attributes)
    for key, split, value in sorted(entries, key=lambda entry: entry[0] not in MASK_KEYS):
        mask = _to_mask(value, f"{name}.{key}", nodes.num_nodes, split_seed).to(nodes.y.device)
        if not masks.setdefault(split, mask).equal(mask):
            conflict = f"{name}.{source_keys[split]} and {name}.{key} select different nodes"
            if source_keys[split] not in MASK_KEYS:
                raise InputError(f"{conflict}. Delete one of them.")
            log_warning(f"{conflict}; {source_keys[split]} is used.")
        source_keys.setdefault(split, key)
        nodes.pop(key, None)
    nodes.update({MASK_KEYS[split]: mask for split, mask in masks.items()})


def complete_split(name: str, nodes: NodeStorage, split_seed: int) -> None:
    """Remove unlabeled nodes from the masks, and create the masks that are missing or empty.

    Without any mask, the split is stratified 60/20/20. A missing training mask selects the remaining labeled
    nodes. A missing validation or test mask takes 20% of the training nodes.

    Args:
        name: The node type, for warnings.
        nodes: Its store, with the results of `read_labels` and `read_split`.
        split_seed: The seed of the generated masks.
    """
    labeled_mask = is_labeled(nodes.y)
    if not any(key in nodes for key in MASK_KEYS):
        split_ids = make_stratified_split(nodes.y, 0.6, 0.2, split_seed)
        nodes.update({key: split_ids == split for split, key in enumerate(MASK_KEYS)})
        return
    if "train_mask" in nodes and not (nodes.train_mask & labeled_mask).any():
        return  # check_graph reports it
    for key in MASK_KEYS:
        if key in nodes and (unlabeled_count := int((nodes[key] & ~labeled_mask).sum())):
            log_warning(f"{name}.{key} selects {unlabeled_count:,} unlabeled nodes, which are excluded.")
    masks = [nodes.get(key, torch.zeros_like(labeled_mask)) & labeled_mask for key in MASK_KEYS]
    if "train_mask" not in nodes:
        masks[TRAIN] = labeled_mask & ~masks[VAL] & ~masks[TEST]
    for split, description in ((TEST, "test"), (VAL, "validation")):
        if masks[split].any():
            continue
        masks[split] = _sample_nodes(nodes.y, masks[TRAIN], 0.2, split_seed)
        source = "20% of its training nodes"
        if not masks[split].any():  # each class has one or two training nodes, as in PyG's KarateClub
            unused_mask = labeled_mask & ~torch.stack(masks).any(0)
            fraction = 0.5 if split == TEST and not masks[VAL].any() else 1
            masks[split] = _sample_nodes(nodes.y, unused_mask, fraction, split_seed)
            source = "labeled nodes outside its split"
        masks[TRAIN] &= ~masks[split]
        if masks[split].any():
            log_warning(f"{name} has no labeled {description} nodes, so {source} are used instead.")
    nodes.update(dict(zip(MASK_KEYS, masks, strict=True)))


def _sample_nodes(labels: Tensor, mask: Tensor, fraction: float, seed: int) -> Tensor:
    """Return a mask `[num_nodes]` of a random `fraction` of each class among the nodes in `mask`."""
    result = mask.clone()
    if mask.any():
        result[mask] = make_stratified_split(labels[mask], 1 - fraction, fraction, seed) != TRAIN
    return result


def _encode_strings(labels: np.ndarray, location: str) -> tuple[Tensor, list[str] | None]:
    """Return labels `[num_nodes]` with -1 for missing values, and the class names if they are strings."""
    values = labels.tolist()
    has_label = np.array([value is not None and value == value and value != "" for value in values])
    present_labels = np.array(labels[has_label].tolist()) if labels.ndim == 1 else labels
    if present_labels.ndim != 1 or present_labels.dtype.kind not in "Ubiuf":
        raise InputError(f"{location} must contain numbers, or one string per node; got {values[0]!r:.40}.")
    classes, indices = (
        np.unique(present_labels, return_inverse=True)
        if present_labels.dtype.kind == "U"
        else (None, present_labels)
    )
    result = np.full(len(values), -1.0)
    result[has_label] = indices
    return torch.from_numpy(result), None if classes is None else classes.tolist()


def _scatter_labels(name: str, labels: Tensor, y_index: Tensor, node_count: int) -> Tensor:
    """Return labels `[node_count, ...]` with `labels` at `y_index`, as in PyG's AMiner, and -1 elsewhere."""
    y_index = _check_indices(y_index, f"{name}.y_index", node_count)
    if len(y_index) != len(labels):
        raise InputError(f"{name}.y has {len(labels):,} rows, but {name}.y_index has {len(y_index):,}.")
    result = labels.new_full((node_count, *labels.shape[1:]), -1).index_copy(0, y_index, labels)
    conflicts = y_index[(result[y_index] != labels).reshape(len(labels), -1).any(1)].unique()
    if len(conflicts):
        log_warning(f"{name}.y_index has conflicting labels for {len(conflicts):,} nodes, which get y=-1.")
    return result.index_fill(0, conflicts, -1)


def _list_split_entries(name: str, store: Mapping[str, Any]) -> list[tuple[str, int, Any]]:
    """Return the key, split index and value of each split attribute in `store`, of the node type `name`."""
    entries = [
        (key, split, store[key]) for key in store if (split := _find_split_index(key, store)) is not None
    ]
    for key in COMBINED_KEYS if not entries else ():
        if isinstance(value := store.get(key), Mapping):
            entries += [(f"{key}[{k!r}]", split, v) for k, split, v in _list_split_entries(name, value)]
        elif value is not None and np.ndim(value):
            if isinstance(names := to_tensor(value, f"{name}.{key}"), Tensor):
                raise InputError(
                    f"{name}.{key} must contain split names; got numbers, which are ambiguous. "
                    f"Set train_mask, val_mask and test_mask, as in train_mask = ({key} == 0)."
                )
            names = np.strings.lower(names.astype(str))
            if len(extra_names := np.setdiff1d(names, [*SPLIT_ALIASES, "", "none", "nan"])):
                raise InputError(f"{name}.{key} must be train, val, test or ''; got {str(extra_names[0])!r}.")
            for split in (TRAIN, VAL, TEST):
                spellings = [spelling for spelling, index in SPLIT_ALIASES.items() if index == split]
                entries.append((key, split, np.isin(names, spellings)))
    # OGB's heterogeneous splits map each node type to its indices.
    entries = [(key, split, v.get(name) if isinstance(v, Mapping) else v) for key, split, v in entries]
    return [entry for entry in entries if entry[2] is not None and not np.isscalar(entry[2])]


def _to_mask(value: Any, location: str, node_count: int, split_seed: int) -> Tensor:
    """Convert node indices, or a mask of any dtype and number of splits, to a boolean `[node_count]`."""
    values = to_tensor(sorted(value) if isinstance(value, set) else value, location)
    if not isinstance(values, Tensor):
        raise InputError(f"{location} must be a mask or node indices; got dtype={values.dtype}.")
    values = values.to_dense()
    is_binary = bool(((values == 0) | (values == 1)).all())
    if values.dtype != torch.bool and not (is_binary and node_count in values.shape):
        if values.squeeze().dim() > 1 or (is_binary and values.numel() > 2):
            raise _make_shape_error(values, location, node_count)
        indices = _check_indices(values.flatten(), location, node_count)
        return values.new_zeros(node_count, dtype=torch.bool).index_fill(0, indices, True)
    if node_count not in values.shape or values.dim() > 2:
        raise _make_shape_error(values, location, node_count)
    columns = (values if len(values) == node_count else values.T).reshape(node_count, -1).bool()
    if (split_count := columns.shape[1]) == 1:
        return columns[:, 0].contiguous()
    if not 0 <= split_seed < split_count:
        raise InputError(
            f"split_seed must be in [0, {split_count}), a column of {location}; got {split_seed}."
        )
    log_warning(f"{location} has {split_count} splits; split_seed selects the one at index {split_seed}.")
    return columns[:, split_seed].contiguous()


def _make_shape_error(values: Tensor, location: str, node_count: int) -> InputError:
    return InputError(
        f"{location} must be a mask of shape [{node_count}] or [{node_count}, num_splits], or a vector of "
        f"node indices; got dtype={values.dtype}, shape={list(values.shape)}."
    )


def _check_indices(values: Tensor, location: str, node_count: int) -> Tensor:
    """Return `values` as int64, or raise `InputError` if one is not a node index."""
    if len(invalid_ids := values[(values != values.long()) | (values < 0) | (values >= node_count)]):
        raise InputError(f"{location} must contain node indices in [0, {node_count}); got {invalid_ids[0]}.")
    return values.long()
