"""Collect a model's search space from its classes, and create models at other points of that space."""

from collections.abc import Iterator
from typing import Any

from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.config.files import flatten_options
from hetaug_pl.core.configurable import Configurable
from hetaug_pl.core.migrations import get_arguments
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.utils.errors import InputError, check_choice


def _get_arguments(owner: Any) -> dict[Any, Any]:
    return dict(enumerate(owner)) if isinstance(owner, list) else get_arguments(owner)


def _is_nested(value: Any) -> bool:
    return isinstance(value, Configurable) or (isinstance(value, list) and any(map(_is_nested, value)))


def _iterate_leaves(owner: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each hyperparameter's dotted name, its value, and the domain that its class declares."""
    domains: SearchSpace = {}
    for cls in reversed(type(owner).__mro__):
        domains |= vars(cls).get("search_space", {})
    for name, value in _get_arguments(owner).items():
        if _is_nested(value):
            yield from _iterate_leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value, domains.get(name)


def build_search_space(model: NodeClassifier, overrides: dict[str, Any]) -> tuple[dict, dict]:
    """Build the search space of `model`.

    A declared domain is extended to include the model's value, so that the first trial can be `model` itself.

    Args:
        model: The initial model.
        overrides: Domains by dotted or nested name that replace the declared ones. `None` fixes a value.

    Returns:
        Optuna's distribution and the model's value for each searched hyperparameter, both by dotted name.

    Raises:
        InputError: If an override has an unknown name or an invalid domain, or if the space is empty.
    """
    leaves = {name: (value, domain) for name, value, domain in _iterate_leaves(model)}
    overrides = dict(flatten_options(overrides, Range._fields))
    for name in overrides:
        check_choice("hyperparameter in space:", name, leaves)
    space = {}
    for name, (value, declared_domain) in leaves.items():
        domain = _parse_domain(name, overrides[name]) if name in overrides else declared_domain
        try:
            if (distribution := _make_distribution(domain, value, name not in overrides)) is not None:
                space[name] = distribution
        except (TypeError, ValueError) as error:
            raise InputError(f"space.{name} is invalid: {error}") from error
    if not space:
        raise InputError("space fixes every hyperparameter; expected at least one to search.")
    return space, {name: leaves[name][0] for name in space}


def _parse_domain(name: str, domain: Any) -> Range | list[Any] | None:
    if isinstance(domain, dict) and {"low", "high"} <= set(domain) <= set(Range._fields):
        return Range(**domain)
    if domain is None or isinstance(domain, Range | list):
        return domain
    raise InputError(f"space.{name} must be a list of choices, {{low, high, log}} or null; got {domain}.")


def _make_distribution(domain: Range | list[Any] | None, value: Any, includes_value: bool) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if domain is None:
        return None
    if not isinstance(domain, Range):
        return CategoricalDistribution([*domain, value] if includes_value and value not in domain else domain)
    low, high, log = domain
    if includes_value and (value is None or (log and value <= 0)):
        return None  # the user has disabled this option
    is_integer = isinstance(low, int) and isinstance(high, int) and not isinstance(value, float)
    if includes_value:
        low, high = min(low, value), max(high, value)
    return IntDistribution(int(low), int(high), log) if is_integer else FloatDistribution(low, high, log)


def replace_values(owner: Any, values: dict[str, Any], prefix: str = "") -> Any:
    """Return an unfitted copy of `owner` with some hyperparameters replaced.

    Args:
        owner: A classifier, one of its components, or a list of components.
        values: The new values by dotted name.
        prefix: The dotted name of `owner` inside the classifier, with a trailing dot.
    """
    arguments = {
        name: replace_values(value, values, f"{prefix}{name}.")
        if _is_nested(value)
        else values.get(f"{prefix}{name}", value)
        for name, value in _get_arguments(owner).items()
    }
    return list(arguments.values()) if isinstance(owner, list) else type(owner)(**arguments)
