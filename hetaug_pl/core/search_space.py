"""The types with which a class declares its hyperparameter search space, independently of Optuna."""

from typing import Any, NamedTuple


class Range(NamedTuple):
    """A closed interval of hyperparameter values. They are integers if both bounds are integers.

    Attributes:
        low: The minimum.
        high: The maximum.
        log: Whether values are sampled on a logarithmic scale.
    """

    low: float
    high: float
    log: bool = False


#: Maps the name of a constructor argument to a range or to a list of choices.
SearchSpace = dict[str, Range | list[Any]]
