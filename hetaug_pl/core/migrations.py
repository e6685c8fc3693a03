"""Format-1 values of constructor arguments, with which older files reproduce their results.

An argument needs an entry in `FORMAT_1_VALUES` if its default changes, or if it is new and its default
changes results. Its constructor must store it in the attribute of the same name.
"""

from collections.abc import Container, Iterator
from typing import Any

from hetaug_pl.core.configurable import Configurable, get_default_arguments, get_subclasses

#: By class name, the argument values that reproduce format 1. An entry also applies to subclasses.
FORMAT_1_VALUES: dict[str, dict[str, Any]] = {
    "NodeClassifier": {"monitor": "val_micro_f1", "adaptive": False, "calibrate": False},
    "GraphDataModule": {"metapath_search": False},
    "RCVAE": {"stabilize": False},
    "Consistency": {"batch_nodes": None},
    "LA": {"balanced": False, "batch_nodes": None},
}
#: The default of trainer.max_epochs in format 1.
FORMAT_1_MAX_EPOCHS = 300
#: Arguments for which the default, null, means an instance of the class at this path.
NULL_DEFAULTS = {"rcvae": "hetaug_pl.RCVAE"}


def get_builtin_class(cls: type) -> type:
    """Return `cls`, or for a user's class its nearest base class in this package."""
    return next((parent for parent in cls.__mro__ if parent.__module__.partition(".")[0] == "hetaug_pl"), cls)


def get_format_1_values(cls: type) -> dict[str, Any]:
    """Return the entries of `FORMAT_1_VALUES` for `cls`, except those for which it sets its own default."""
    entries = {
        name: value
        for base_class in reversed(cls.__mro__)
        if base_class is get_builtin_class(base_class)
        for name, value in FORMAT_1_VALUES.get(base_class.__name__, {}).items()
    }
    base_defaults = get_default_arguments(get_builtin_class(cls))
    defaults = base_defaults | get_default_arguments(cls)
    return {k: v for k, v in entries.items() if k in base_defaults and defaults[k] == base_defaults[k]}


def fill_arguments(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the serialized `arguments` of `cls`, with the format-1 value of each one that is missing."""
    parameters = get_default_arguments(cls)
    result = {name: value for name, value in get_format_1_values(cls).items() if name in parameters}
    result |= fill_class_configs(arguments)
    builtin_names = get_default_arguments(get_builtin_class(cls)).keys() & parameters
    for name, class_path in NULL_DEFAULTS.items():
        if name in builtin_names and result.get(name) is None:
            result[name] = fill_class_configs({"class_path": class_path})
    return result


def fill_class_configs(config: Any) -> Any:
    """Return `config` with `fill_arguments` applied to each `class_path` and `init_args` in it."""
    match config:
        case {"class_path": str(class_path)} if cls := _find_class(class_path):
            return config | {"init_args": fill_arguments(cls, config.get("init_args") or {})}
        case dict():
            return {key: fill_class_configs(value) for key, value in config.items()}
        case list():
            return [fill_class_configs(value) for value in config]
    return config


def _find_class(class_path: str) -> type | None:
    """Find `class_path` among the defined classes, because an untrusted file must not trigger an import."""
    module, _, name = class_path.rpartition(".")
    candidates = (cls for cls in get_subclasses(Configurable) if cls.__name__ == name)
    return next((c for c in candidates if not module or f"{c.__module__}.".startswith(f"{module}.")), None)


def get_arguments(instance: Any) -> dict[str, Any]:
    """Return the constructor arguments of a `Configurable` or of a classifier."""
    return instance.settings if isinstance(instance, Configurable) else instance.arguments


def iterate_nested_objects(instance: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Traverse the `Configurable` objects that are nested in the arguments of `instance`, in post-order.

    Args:
        instance: A classifier or a `Configurable`. It is yielded last.
        prefix: The dotted prefix of its argument names.

    Yields:
        The dotted prefix of each object, such as "augmenter.rcvae.", and the object.
    """
    for name, value in get_arguments(instance).items():
        for index, item in enumerate(value) if isinstance(value, list | tuple) else [(None, value)]:
            if isinstance(item, Configurable):
                path = name if index is None else f"{name}.{index}"
                yield from iterate_nested_objects(item, f"{prefix}{path}.")
    yield prefix, instance


def get_changed_values(instance: Any) -> dict[str, Any]:
    """Return the arguments of `instance` that differ from their entries in `FORMAT_1_VALUES`.

    They include those that a user's subclass does not accept, and therefore leaves at the default.
    """
    arguments = get_arguments(instance)
    return {
        name: value
        for name, format_1_value in get_format_1_values(type(instance)).items()
        if (value := arguments.get(name, getattr(instance, name, format_1_value))) != format_1_value
    }


def list_changed_arguments(root: Any) -> list[str]:
    """Return the dotted name of each changed value of `root` and of its nested objects."""
    instances = iterate_nested_objects(root)
    return [prefix + name for prefix, instance in instances for name in get_changed_values(instance)]


def restore_format_1_values(root: Any, changed_arguments: Container[str]) -> bool:
    """Set each argument that is at its default to its format-1 value, if the stored object had that value.

    This lets a program load its older checkpoints after the defaults of its constructor calls have changed.

    Args:
        root: The object to update in place, with its nested objects.
        changed_arguments: `list_changed_arguments` of the stored object. It is empty for format 1.

    Returns:
        Whether any argument was updated.
    """
    is_updated = False
    for prefix, instance in list(iterate_nested_objects(root)):
        defaults = get_default_arguments(get_builtin_class(type(instance)))
        values = {
            name: get_format_1_values(type(instance))[name]
            for name, value in get_changed_values(instance).items()
            if value == defaults[name] and prefix + name not in changed_arguments
        }
        if values:
            instance.update_arguments(values)
            is_updated = True
    return is_updated
