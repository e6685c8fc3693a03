"""`InputError`, and the argument checks that raise it."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches


class InputError(ValueError):
    """An error in the user's configuration or data. The CLI prints it without a traceback."""


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, and then each exception in its `__cause__` chain, which may be cyclic."""
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure. On the CPU, torch raises `RuntimeError` for one."""
    return isinstance(error, MemoryError) or bool(re.search("out of memory|can't allocate", str(error)))


def make_unknown_choice_error(description: str, value: object, choices: Iterable[str]) -> InputError:
    """Create the error for a `value` that is not in `choices`.

    Args:
        description: What `value` specifies, such as "metapath".
        value: The value that was received.
        choices: The valid values.

    Returns:
        An error that lists `choices` and suggests the closest match.
    """
    lowercase_choices = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(str(value).lower(), lowercase_choices, n=1)
    hint = f" Did you mean {lowercase_choices[matches[0]]}?" if matches else ""
    choice_list = ", ".join(lowercase_choices.values()) or "none"
    return InputError(f"Unknown {description} {value!r}.{hint} Valid choices: {choice_list}.")


def check_at_least(minimum: float, **arguments: float | None) -> None:
    """Raise `InputError` unless each of the keyword `arguments` is at least `minimum`, or `None`."""
    for name, value in arguments.items():
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, got {value}.")


def check_positive(**arguments: float | None) -> None:
    """Raise `InputError` unless each of the keyword `arguments` is greater than 0, or `None`."""
    for name, value in arguments.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} must be above 0, got {value}.")


def check_fraction(**arguments: float) -> None:
    """Raise `InputError` unless each of the keyword `arguments` is in [0, 1]."""
    for name, value in arguments.items():
        if not 0 <= value <= 1:
            raise InputError(f"{name} must lie in [0, 1], got {value}.")


def check_instance(name: str, value: object, *classes: type) -> None:
    """Raise `InputError` unless `value` is an instance of one of `classes`.

    Args:
        name: The parameter's name, for the error message.
        value: The value that was received.
        *classes: The accepted classes. The error message names the first.
    """
    if not isinstance(value, classes):
        expected, actual = classes[0].__name__, f"{value!r:.60}"
        if isinstance(value, type) and issubclass(value, classes):
            actual = f"the class {value.__name__}. Pass {value.__name__}()"
        article = "an" if expected[0] in "AEIOU" else "a"
        raise InputError(f"{name} must be {article} {expected} instance; got {actual}.")


def check_choice(description: str, value: str, choices: Iterable[str]) -> None:
    """Raise `InputError` unless `value` is in `choices`. `description` says what `value` specifies."""
    if value not in (choices := list(choices)):
        raise make_unknown_choice_error(description, value, choices)
