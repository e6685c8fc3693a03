"""Translation of jsonargparse's errors, which list every type that it tried, into one-line messages."""

import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from jsonargparse import ArgumentError, ArgumentParser
from lightning import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from hetaug_pl.augment import RCVAE, Augmenter
from hetaug_pl.augment.metapath import GraphonAugmenter
from hetaug_pl.backbones import Backbone
from hetaug_pl.core.configurable import Configurable, get_default_arguments, get_subclasses
from hetaug_pl.data import GraphData, GraphDataModule
from hetaug_pl.data.datasets.citation import CitationDataModule
from hetaug_pl.graphon import Estimator
from hetaug_pl.sampling import Sampler
from hetaug_pl.sampling.correlated import CorrelatedEdges
from hetaug_pl.utils.errors import InputError, iterate_causes, make_unknown_choice_error

#: The base class of each option that takes a class.
BASE_CLASSES: dict[str, type] = {
    "data": GraphDataModule,
    "backbone": Backbone,
    "backbones": Backbone,
    "augmenter": Augmenter,
    "augmenters": Augmenter,
    "rcvae": RCVAE,
    "estimator": Estimator,
    "samplers": Sampler,
    "callbacks": Callback,
    "logger": Logger,
}
#: Concrete classes that are not meant for the command line, and are omitted from the listed choices.
UNLISTED_CLASSES = {Augmenter, GraphonAugmenter, CitationDataModule, CorrelatedEdges, GraphData, Callback}
LIST_SYNTAX_HINT = "a list in a single argument, with brackets: '[first,second]'."
#: Matches the parser's message for `first,second` or a single null, where a list is expected.
NON_LIST_REGEX = r"(string|value): \w+,|Subclass types expect"
#: Matches the lines of a parser message that give context, such as the attempted types, but no cause.
CONTEXT_REGEX = r"^\s*$|Parser key|[Ss]ubtypes|Errors:|Given value|given class_path|a <class 'None|a path but"


def list_class_names(base_class: type) -> list[str]:
    """Return the sorted names of the public, concrete classes that an option of type `base_class` accepts."""
    classes = (cls for cls in get_subclasses(base_class) - UNLISTED_CLASSES if not inspect.isabstract(cls))
    return sorted({cls.__name__ for cls in classes if not cls.__name__.startswith("_")})


def make_missing_option_error(key: str) -> InputError:
    """Return the error for the missing class option with the dotted name `key`."""
    choices = ", ".join(list_class_names(BASE_CLASSES[key.rpartition(".")[2]]))
    return InputError(f"--{key} is missing, or follows its nested options. Valid choices: {choices}.")


@contextmanager
def convert_parser_errors(parser: ArgumentParser) -> Iterator[None]:
    """Raise the errors of `parser`, and of the constructors that it calls, as an `InputError`."""
    try:
        yield
    except ArgumentError as error:
        raise translate_parser_error(str(error), parser.get_defaults().keys()) from error
    except (ValueError, MisconfigurationException) as error:
        # The parser wraps a constructor's InputError in another exception.
        input_errors = (cause for cause in iterate_causes(error) if isinstance(cause, InputError))
        raise next(input_errors, None) or translate_parser_error(str(error), ()) from error


def translate_parser_error(message: str, options: Iterable[str]) -> InputError:
    """Convert a jsonargparse error message into a one-line error.

    Args:
        message: The parser's message.
        options: The dotted names of the command's options, from which a correction is suggested.

    Returns:
        The error to raise.
    """
    key = ".".join(re.findall(r'Parser key "(.+?)"', message))
    base = BASE_CLASSES.get(key.rpartition(".")[2])
    if match := re.search(r"class_path '(\S+)':\s+Option '(.+?)' is not accepted", message):
        name = match[1].rpartition(".")[2]
        if name == "Augmenter":
            return make_missing_option_error(key)
        classes = (cls for cls in get_subclasses(base or Configurable) if cls.__name__ == name)
        choices = [argument for cls in classes for argument in get_default_arguments(cls)]
        return make_unknown_choice_error(f"option of {name}:", match[2], choices)
    if key == "data" and re.search(r"\.ya?ml\b", message) and "init_args" not in message:
        return InputError("--data expects a class name, not a file. Use --data Tables --data.schema FILE.")
    if "Expected a <class 'list'>" in message and re.search(NON_LIST_REGEX, message):
        return InputError(f"--{key} expects {LIST_SYNTAX_HINT}")
    if match := re.search(r"unrecognized arguments: (\w\S*)", message):
        return InputError(f"Unexpected argument {match[1]!r}. Pass multiple values as {LIST_SYNTAX_HINT}")
    if base and (match := re.search(r"dot import path string: (.*)|has no attribute '(\w+)'", message)):
        return make_unknown_choice_error(f"class for {key}:", match[1] or match[2], list_class_names(base))
    if base and "is abstract" in message:
        return make_missing_option_error(key)
    if (match := re.search(r"are required: ((?:\w+\.)*(\w+))", message)) and match[2] in BASE_CLASSES:
        return make_missing_option_error(match[1])
    message = re.sub(r"Group '(.+?)' does not accept option '", r"does not accept option '\1.", message)
    if match := re.search(r"unrecognized arguments: --([^\s=]+)|(?:accept option|^Option) '(.+?)'", message):
        return _make_unknown_option_error(match[1] or match[2], [option.split(".") for option in options])
    if match := re.search(r"Literal\[(.+)\]\. Got value: (.*)", message):
        return make_unknown_choice_error(f"value for {key}:", match[2], match[1].replace("'", "").split(", "))
    cause_lines = [line.strip(" -") for line in message.splitlines() if not re.search(CONTEXT_REGEX, line)]
    cause = re.sub(r"<class '(.+?)'>", r"\1", "; ".join(dict.fromkeys(cause_lines)))
    return InputError(f"{key}: {cause}" if key else cause)


def _make_unknown_option_error(key: str, options: list[list[str]]) -> InputError:
    """Return an error that lists the `options` at the first nesting level where `key` matches none."""
    if suggestions := [".".join(option) for option in options if option[-1] in (key, f"max_{key}")]:
        return InputError(f"Unknown option {key!r}. Did you mean {suggestions[0]}?")
    path, depth = key.split("."), 0
    while depth < len(path) - 1 and any(option[: depth + 1] == path[: depth + 1] for option in options):
        depth += 1
    choices = (".".join(option[: depth + 1]) for option in options if option[:depth] == path[:depth])
    return make_unknown_choice_error("option", ".".join(path[: depth + 1]), choices)
