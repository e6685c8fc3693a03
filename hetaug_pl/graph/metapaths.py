"""Inference, parsing and formatting of metapaths."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from hetaug_pl.graph.relations import EdgeType
from hetaug_pl.utils.errors import InputError, check_choice, make_unknown_choice_error

#: The edge types of a path, starting at the target node. Messages flow toward that node, so the destination
#: of the first edge type is the target type, and that of each later one is the source of its predecessor.
Metapath = tuple[EdgeType, ...]
#: A name such as "PAP", or a list of node types, with a relation name between two types that have
#: multiple relations.
MetapathSpec = str | Sequence[str]


def find_metapaths(
    relations: Sequence[EdgeType], reverses: Mapping[EdgeType, EdgeType], target: str
) -> dict[str, Metapath]:
    """Find the relations within the target type, and the two-hop paths along a relation and its reverse.

    Args:
        relations: The edge types of the graph.
        reverses: The forward edge type of each reverse edge type.
        target: The target node type.

    Returns:
        The metapaths by name.
    """
    reverses = {**reverses, **{edge_type: reverse_type for reverse_type, edge_type in reverses.items()}}
    paths: list[Metapath] = []
    for relation in relations:
        if relation[0] == relation[2] == target:
            paths.append((relation,))
        elif relation[2] == target and relation in reverses:
            paths.append((relation, reverses[relation]))
    return {format_metapath(path, relations): path for path in paths}


def read_metapaths(
    specs: Iterable[MetapathSpec],
    relations: Sequence[EdgeType],
    target: str,
    predefined: Mapping[str, Metapath],
) -> dict[str, Metapath]:
    """Parse the metapaths that a user specified.

    Args:
        specs: Keys of `predefined`, strings of node type initials, or lists of node and relation types.
        relations: The edge types of the graph.
        target: The target node type.
        predefined: The predefined metapaths by name.

    Returns:
        The metapaths by name.

    Raises:
        InputError: If a specification does not identify exactly one path from `target` to `target`.
    """
    paths = {}
    for spec in specs:
        if isinstance(spec, str) and spec in predefined:
            paths[spec] = predefined[spec]
            continue
        if not isinstance(spec, str):
            path = _parse_metapath(spec, relations, target)
        else:
            initials = _map_initials(relations)
            try:
                path = _parse_metapath([initials.get(letter, "") for letter in spec], relations, target)
            except InputError:
                error = make_unknown_choice_error("metapath", spec, predefined)
                raise InputError(f"{error} Specify any other metapath as a list of node types.") from None
        paths[format_metapath(path, relations)] = path
    return paths


def _parse_metapath(tokens: Sequence[str], relations: Sequence[EdgeType], target: str) -> Metapath:
    node_types, location = _list_node_types(relations), f"metapath [{', '.join(tokens)}]"
    for token in tokens:
        check_choice(f"name in {location}:", token, [*node_types, *(name for _, name, _ in relations)])
    type_indices = [index for index, token in enumerate(tokens) if token in node_types]
    if len(type_indices) < 2 or tokens[0] != target or tokens[-1] != target:
        raise InputError(f"The {location} must be a path from the target type {target!r} to itself.")
    path = []
    for start, end in pairwise(type_indices):
        dst_type, *names, src_type = tokens[start : end + 1]
        candidates = [r for r in relations if r[::2] == (src_type, dst_type)]
        matches = [r for r in candidates if all(name == r[1] for name in names)]
        if not matches and src_type != dst_type:  # Two different node types determine the direction.
            base_names = {name.removeprefix("rev_") for name in names}
            matches = [r for r in candidates if base_names == {r[1].removeprefix("rev_")}]
        if len(matches) != 1:
            hop, choices = f"from {src_type} to {dst_type}", ", ".join(name for _, name, _ in candidates)
            problem = f"specify one relation {hop}: {choices}" if candidates else f"no relation exists {hop}"
            raise InputError(f"Invalid {location}: {problem}.")
        path.append(matches[0])
    return tuple(path)


def _list_node_types(relations: Sequence[EdgeType]) -> list[str]:
    return list(dict.fromkeys(node_type for relation in relations for node_type in relation[::2]))


def _map_initials(relations: Sequence[EdgeType]) -> dict[str, str]:
    """Map uppercase initials to node types. The result is empty if two node types have the same initial."""
    node_types = _list_node_types(relations)
    initials = {name[0].upper(): name for name in node_types}
    return initials if len(initials) == len(node_types) else {}


def format_metapath(path: Metapath, relations: Sequence[EdgeType]) -> str:
    """Format the name of a metapath.

    Args:
        path: The metapath.
        relations: The edge types of the graph.

    Returns:
        The initials of the node types, such as "PAP", or the hyphenated full names if initials are ambiguous.
    """
    tokens = [path[0][2]]
    for relation in path:
        is_ambiguous = sum(other_type[::2] == relation[::2] for other_type in relations) > 1
        tokens += [relation[1], relation[0]] if is_ambiguous else [relation[0]]
    if len(tokens) == len(path) + 1 and _map_initials(relations):
        return "".join(token[0].upper() for token in tokens)
    return "-".join(tokens)
