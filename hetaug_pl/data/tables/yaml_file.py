"""Load the YAML of a schema file, within limits on its size and depth."""

import re
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from hetaug_pl.utils.errors import InputError

MAX_FILE_BYTES = 2**20
MAX_DEPTH = 20
#: Each alias counts as a copy of the values that it refers to.
MAX_VALUE_COUNT = 200_000
MERGE_TAG = "tag:yaml.org,2002:merge"


class _TextLoader(yaml.BaseLoader):
    """Loads every scalar as text, so that a column may be called `no` or `2020`."""

    flatten_mapping: Any = SafeConstructor.flatten_mapping

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.depth = self.value_count = 0
        #: The number of values in each completed node, with aliases expanded.
        self.node_sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Compose a node, enforcing `MAX_DEPTH` and `MAX_VALUE_COUNT`."""
        event, initial_count = self.peek_event(), self.value_count
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _make_error(f"the nesting is deeper than {MAX_DEPTH} levels", event)
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self.value_count += 1
            self.node_sizes[node] = self.value_count - initial_count
        elif node in self.node_sizes:
            self.value_count += self.node_sizes[node]
        else:
            raise _make_error(f"the alias *{event.anchor} is inside its own anchor", event)
        if self.value_count > MAX_VALUE_COUNT:
            raise _make_error(f"after alias expansion, there are over {MAX_VALUE_COUNT:,} values", event)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Compose a mapping, rejecting duplicate and non-scalar keys."""
        node = super().compose_mapping_node(anchor)
        names = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _make_error(f"a key must be a scalar; got a {key.id}", key)
            if key.value in names:  # PyYAML would silently keep the last one.
                raise _make_error(f"the key {key.value!r} occurs twice", key)
            names.add(key.value)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Construct a mapping with merge keys resolved and unquoted nulls as `None`."""
        self.flatten_mapping(node)
        return {
            key.value: None
            if value.value in ("", "~", "null") and not value.style
            else self.construct_object(value, deep)
            for key, value in node.value
        }


_TextLoader.add_implicit_resolver(MERGE_TAG, re.compile("^<<$"), ["<"])


def _make_error(problem: str, location: Any) -> yaml.MarkedYAMLError:
    """Return an error at the start of `location`, a node or an event."""
    return yaml.MarkedYAMLError(problem=problem, problem_mark=location.start_mark)


def load_schema_yaml(path: Path) -> Any:
    """Parse a schema file, with merge keys and aliases resolved.

    Args:
        path: The YAML file.

    Returns:
        The content, with every scalar as a string or `None`.

    Raises:
        InputError: If the file is unreadable, is not valid YAML or exceeds a limit.
    """
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, the limit for a schema file.")
        return yaml.load(content, _TextLoader)
    except OSError as error:
        hint = "If it has moved, pass --data.schema."
        raise InputError(f"Cannot read the schema {path}: {error.strerror}. {hint}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"schema must be a UTF-8 YAML file that lists the tables; got {path}.") from error
