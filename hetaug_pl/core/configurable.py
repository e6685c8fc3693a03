"""Objects that record their constructor arguments, so that they can be serialized and cloned."""

import inspect
from pathlib import PurePath
from typing import Any, ClassVar, Self

import numpy as np

from hetaug_pl.core.search_space import SearchSpace
from hetaug_pl.utils.errors import InputError


class Configurable:
    """An object that records its constructor arguments, including the defaults.

    Checkpoints store the arguments instead of the object, so that they load with `weights_only=True`
    whether the object was created by the CLI or in Python.
    """

    #: The constructor arguments, by name.
    settings: dict[str, Any]
    #: The hyperparameters that `tune` searches. A subclass's entries are merged with those of its bases.
    search_space: ClassVar[SearchSpace] = {}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        _self, *bound_args = inspect.signature(cls.__init__).bind_partial(instance, *args).arguments.items()
        vars(instance)["settings"] = get_default_arguments(cls) | dict(bound_args) | kwargs
        return instance

    def clone_unfitted(self) -> Self:
        """Create an object with the same constructor arguments.

        Returns:
            The new object, which has no fitted state.

        Raises:
            InputError: If the attribute that stores a scalar argument was reassigned after construction.
        """
        clone = type(self)(**clone_unfitted(self.settings))
        for name in self.settings:
            value = vars(self).get(name)
            if isinstance(value, str | int | float) and value != vars(clone).get(name, value):
                key = f"{type(self).__name__}.{name}"
                raise InputError(f"{key} was changed after construction. Pass {value!r} to the constructor.")
        return clone

    def update_arguments(self, values: dict[str, Any]) -> None:
        """Set the constructor arguments in `values` in place, each in the attribute of the same name.

        Args:
            values: The new values by argument name.
        """
        self.settings |= {name: value for name, value in values.items() if name in self.settings}
        for name, value in values.items():
            setattr(self, name, value)

    def get_config(self) -> dict[str, Any]:
        """Serialize the class and the constructor arguments.

        Returns:
            The `class_path` and `init_args` from which LightningCLI would instantiate this object.
        """
        module, name = type(self).__module__, type(self).__qualname__
        # Stored class paths refer to the top-level package, so that its modules can be moved.
        module = "hetaug_pl" if module.startswith("hetaug_pl.") else module
        return {"class_path": f"{module}.{name}", "init_args": to_config(self.settings)}


def clone_unfitted(value: Any) -> Any:
    """Return `value` with an unfitted clone of each `Configurable` in it, including in lists and dicts."""
    match value:
        case Configurable():
            return value.clone_unfitted()
        case dict():
            return {key: clone_unfitted(item) for key, item in value.items()}
        case list():
            return [clone_unfitted(item) for item in value]
    return value


def to_config(value: Any) -> Any:
    """Return the constructor argument `value` serialized as lists, dicts, strings and numbers."""
    match value:
        case Configurable():
            return value.get_config()
        case dict():
            return {key: to_config(item) for key, item in value.items()}
        case list() | tuple():
            return [to_config(item) for item in value]
        case PurePath():
            return str(value)
        case np.generic():
            return value.item()
    return value


def find_config_difference(expected: Any, actual: Any, location: str) -> str | None:
    """Describe the first value of `expected` that differs in `actual`.

    Args:
        expected: The serialized config in a checkpoint.
        actual: The serialized config to compare with it.
        location: The dotted key of both configs, such as "model".

    Returns:
        A description such as "model.lr = 0.01, not 0.5", or `None` if no value differs.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        children = [(expected[key], actual.get(key), f"{location}.{key}") for key in expected]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        children = [(*pair, location) for pair in zip(expected, actual, strict=True)]
    elif expected == actual:
        return None
    else:
        old, new = (value["class_path"] if isinstance(value, dict) else value for value in (expected, actual))
        return f"{location.replace('.init_args', '').removesuffix('.class_path')} = {old}, not {new}"
    return next(filter(None, (find_config_difference(*child) for child in children)), None)


def get_subclasses(base_class: type) -> set[type]:
    """Return `base_class` and all its direct and indirect subclasses that are currently defined."""
    return {base_class}.union(*map(get_subclasses, type.__subclasses__(base_class)))


def get_default_arguments(cls: type) -> dict[str, Any]:
    """Return the default of each constructor argument of `cls`, following `**kwargs` to the base classes.

    A required argument maps to `inspect.Parameter.empty`.
    """
    defaults: dict[str, Any] = {}
    for constructor in (vars(owner)["__init__"] for owner in cls.__mro__ if "__init__" in vars(owner)):
        _self, *parameters = inspect.signature(constructor).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                defaults.setdefault(parameter.name, parameter.default)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return defaults
