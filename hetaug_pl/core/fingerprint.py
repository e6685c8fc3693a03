"""The constructor arguments that identify a model or an augmenter, in a form that is stable across releases.

An argument that format 1 lacked is omitted while it has its format-1 value: its entry in
`FORMAT_1_VALUES`, or else its default.
"""

from typing import Any

from hetaug_pl.core.configurable import Configurable, get_default_arguments, to_config
from hetaug_pl.core.migrations import (
    get_arguments,
    get_builtin_class,
    get_changed_values,
    get_format_1_values,
)

_BACKBONE = "hidden layers dropout"
_CONSISTENCY = "consistency temperature balanced warmup steady_norms"
_GRAPHON = (
    f"estimator metapaths align positions edges_per_node evaluate_on_synthetic weigh_metapaths {_CONSISTENCY}"
)
_GWB = "blocks iterations sinkhorn_iterations entropy"
_NEIGHBOR_SETS = "neighbors weight real_weight"
_RCVAE = "width scale likelihood latent hidden relation_width steps batch_size lr evaluate_on_draw"
#: The constructor arguments that each class had in format 1. Never add an entry.
FORMAT_1_ARGUMENTS = {
    "NodeClassifier": "backbone augmenter lr weight_decay monitor patience replay",
    "Backbone": f"{_BACKBONE} heads",
    "CompGCN": f"{_BACKBONE} composition",
    "GAT": f"{_BACKBONE} heads",
    "GCN": _BACKBONE,
    "HAN": f"{_BACKBONE} heads attention_dropout",
    "HGT": f"{_BACKBONE} heads",
    "HPN": f"{_BACKBONE} restart",
    "MAGNN": f"{_BACKBONE} heads instances",
    "SimpleHGN": f"{_BACKBONE} heads edge_width edge_residual",
    "Compose": "augmenters",
    "Consistency": _CONSISTENCY,
    "DropEdge": "rate relations",
    "GAUG": "variant add remove interpolation reconstruction temperature warmup steps lr relations",
    "GraphonAugmenter": _GRAPHON,
    "HES": f"selected group order shrinkage iterations width {_NEIGHBOR_SETS}",
    "InterMetapath": f"graphs {_GRAPHON}",
    "IntraMetapath": f"graphs {_GRAPHON}",
    "LA": f"samples consistency temperature warmup {_RCVAE}",
    "MAHGA": f"rcvae intra inter {_GRAPHON}",
    "MHAug": "edge_change node_change spread entropy_spread step_size counting hops consistency confidence "
    "warmup proposals",
    "NASA": "rate consistency temperature warmup metapaths",
    "NeighborSets": _NEIGHBOR_SETS,
    "NodeAug": "strength centres donors consistency",
    "RCVAE": _RCVAE,
    "WalkNeighbors": f"walks {_NEIGHBOR_SETS}",
    "GWB": _GWB,
    "SAS": "weight",
    "SBA": "threshold blocks",
    "SGWB": f"smoothness {_GWB}",
    "USVT": "threshold blocks",
}


def get_added_arguments(cls: type) -> dict[str, Any]:
    """Return the format-1 value of each argument that this package added to `cls` after format 1."""
    builtin_class = get_builtin_class(cls)
    format_1_names = FORMAT_1_ARGUMENTS.get(builtin_class.__name__, "").split()
    values = get_default_arguments(builtin_class) | get_format_1_values(builtin_class)
    return {name: value for name, value in values.items() if name not in format_1_names}


def get_key_arguments(instance: Any, ignore_defaults: bool = False) -> dict[str, Any]:
    """Serialize the constructor arguments that identify `instance` in a run key or a callback's state key.

    Args:
        instance: A classifier or a `Configurable`.
        ignore_defaults: Whether an argument at its current default counts as having its format-1 value.

    Returns:
        The arguments by name, without those that were added after format 1 and have their format-1 value.
    """
    cls, changed_values = type(instance), get_changed_values(instance)
    added_arguments = get_added_arguments(cls)
    if ignore_defaults:
        defaults, format_1_values = get_default_arguments(get_builtin_class(cls)), get_format_1_values(cls)
        changed_values |= {k: format_1_values[k] for k, v in changed_values.items() if v == defaults[k]}
    return {
        name: serialize_key(value, ignore_defaults)
        for name, value in (get_arguments(instance) | changed_values).items()
        if name not in added_arguments or to_config(value) != to_config(added_arguments[name])
    }


def serialize_key(value: Any, ignore_defaults: bool = False) -> Any:
    """Serialize `value` as `to_config` does, but with `get_key_arguments` as each object's `init_args`."""
    match value:
        case Configurable():
            return value.get_config() | {"init_args": get_key_arguments(value, ignore_defaults)}
        case dict():
            return {key: serialize_key(item, ignore_defaults) for key, item in value.items()}
        case list() | tuple():
            return [serialize_key(item, ignore_defaults) for item in value]
    return to_config(value)
