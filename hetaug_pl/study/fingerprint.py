"""Digests of the inputs that determine a run's result."""

import hashlib
import inspect
import json
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import torch
from torch import nn

from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.core.configurable import Configurable
from hetaug_pl.core.fingerprint import get_key_arguments
from hetaug_pl.core.migrations import FORMAT_1_MAX_EPOCHS, get_changed_values
from hetaug_pl.data import GraphDataModule
from hetaug_pl.run.trainer import TRAINER_DEFAULTS

#: Code from any other package is hashed, since the user may edit it between two runs.
LIBRARY_PACKAGES = {"hetaug_pl", "torch", "torch_geometric", "lightning", "abc", "builtins"}
SKIPPED_MEMBERS = {"__module__", "__doc__", "__firstlineno__", "__slotnames__", "search_space"}
#: The Schema fields of format 1. Later ones are functions of the graph's tensors, which are hashed too.
SCHEMA_FIELDS = "target classes counts widths relations reverses symmetric metapaths base_rates".split()  # noqa: SIM905


def compute_digest(*values: Any) -> str:
    """Return 12 hexadecimal digits of the SHA-256 of `values`, which are serialized as JSON or pickled."""
    text = json.dumps(values, sort_keys=True, default=lambda value: cloudpickle.dumps(value).hex())
    text = json.dumps(json.loads(text, parse_float=_normalize_float))  # a parser turns 1 into 1.0
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _normalize_float(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def compute_data_digest(data: GraphDataModule) -> str:
    """Return a digest of the graph's contents and batching in `data`, so an edited file is a new dataset."""
    contents = {}
    for key, store in (*data.graph.node_items(), *data.graph.edge_items()):
        for name, value in store.items():
            if isinstance(value, torch.Tensor):
                contents[f"{key} {name}"] = hashlib.sha256(value.cpu().contiguous().numpy().data).hexdigest()
    batch_config = data.seeds_per_batch, data.seeds_per_batch and data.fanouts, data.metapath_entries
    encoding = (data.encoding or {}).get("plain")  # a checkpoint stores the ids, classes and vocabulary
    schema = data.schema
    fields = {name: value for name, value in schema.to_dict().items() if name in SCHEMA_FIELDS}
    changed_values = get_changed_values(data).items()
    return compute_digest(
        contents, fields, list(schema.metapaths), schema.node_types, batch_config, encoding, *changed_values
    )


def list_trainer_keys(options: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the forms in which the trainer `options` may have been hashed, the current one first.

    Format 1 hashed its default `max_epochs` only where the user had set it.
    """
    explicit_options = {"max_epochs": TRAINER_DEFAULTS["max_epochs"]} | options
    if explicit_options["max_epochs"] != FORMAT_1_MAX_EPOCHS:
        return [explicit_options]
    return [{name: value for name, value in options.items() if name != "max_epochs"}, explicit_options]


def compute_model_digest(model: NodeClassifier) -> str:
    """Return a digest of the constructor arguments of `model` and of the code of its user-defined classes."""
    modules = list(_iterate_hashed_modules(model))
    arguments = [value for module in modules for value in vars(module).get("settings", {}).values()]
    estimators = [value for value in arguments if isinstance(value, Configurable)]  # these are not modules
    classes: dict[Any, None] = dict.fromkeys(map(type, [*modules, *estimators]))
    return compute_digest(get_key_arguments(model), [_serialize_class(cls) for cls in classes])


def _iterate_hashed_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield `module` and its descendants, except the layers that this package's constructors create."""
    yield module
    is_builtin = type(module).__module__.partition(".")[0] == "hetaug_pl"
    for child in module.children():
        if not is_builtin or any(isinstance(descendant, Configurable) for descendant in child.modules()):
            yield from _iterate_hashed_modules(child)


def _serialize_class(cls: type) -> list[str]:
    """Serialize the user-defined members of `cls` as they are loaded.

    Source files are not read: one may have changed since the import, and an interactive class has none.
    """
    owners = [owner for owner in cls.__mro__ if owner.__module__.partition(".")[0] not in LIBRARY_PACKAGES]
    members = (item for owner in owners for item in vars(owner).items() if item[0] not in SKIPPED_MEMBERS)
    return [f"{name} {_serialize_value(value)}" for name, value in members]


def _serialize_value(value: Any) -> str:
    match value:
        case CodeType():
            return " ".join([value.co_code.hex(), *value.co_names, _serialize_value(value.co_consts)])
        case FunctionType():
            return _serialize_value(inspect.unwrap(value).__code__)
        case staticmethod() | classmethod():
            return _serialize_value(value.__func__)
        case property():
            return _serialize_value(value.fget)
        case tuple() | list() | dict():
            return str(list(map(_serialize_value, value.items() if isinstance(value, dict) else value)))
        case set() | frozenset():
            return str(sorted(map(_serialize_value, value)))
    return repr(value) if isinstance(value, str | int | float | torch.Tensor) else ""
