"""Parse and validate the schema file, which lists the tables and the role of each column."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, model_validator

from hetaug_pl.data.tables.columns import normalize_column_name
from hetaug_pl.data.tables.yaml_file import load_schema_yaml
from hetaug_pl.utils.errors import InputError, check_choice

FEATURE_KINDS = ("numeric", "categorical", "text", "datetime")


def _resolve_path(path: Path, context_info: pydantic.ValidationInfo) -> Path:
    if unset_variable := re.search(r"\$\{(\w+)\}", expanded_path := os.path.expandvars(path)):
        raise InputError(f"The environment variable {unset_variable[1]} is not set.")
    return Path(str(context_info.context), Path(expanded_path).expanduser())


def _parse_endpoint(endpoint: Any) -> tuple[str, str]:
    if not isinstance(endpoint, dict) or len(endpoint) != 1:
        raise InputError(f"Expected one node type and column, as in {{user: userId}}; got {endpoint!r:.40}.")
    return next(iter(endpoint.items()))


def normalize_encoding(name: str) -> str:
    """Validate the name of a text encoding.

    Args:
        name: The name or an alias, such as `UTF8`.

    Returns:
        Python's canonical name for the encoding.

    Raises:
        InputError: If `name` is not a text encoding.
    """
    try:
        "text".encode(name)  # Rejects codecs that are not text encodings, such as hex.
        return codecs.lookup(name).name
    except LookupError:
        raise InputError(
            f"Python has no encoding {name!r}; expected a text encoding such as utf-8."
        ) from None


def _to_lowercase(value: Any) -> str:
    return str(value).lower()


ResolvedPath = Annotated[Path, AfterValidator(_resolve_path)]
StringList = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
EndpointSpec = Annotated[tuple[str, str], BeforeValidator(_parse_endpoint)]


class ConfigSection(pydantic.BaseModel):
    """A mapping in the schema file. Keys are case-insensitive, and a null value selects the default."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, section: Any) -> dict[str, Any]:
        if not isinstance(section := section or {}, dict):
            raise InputError(f"Expected keys such as {', '.join(cls.model_fields)}; got {section!r:.40}.")
        for key in section:
            check_choice("key", key.lower(), cls.model_fields)
        return {key.lower(): value for key, value in section.items() if value is not None}


class CSVOptions(ConfigSection):
    """The format options of one table file.

    Attributes:
        encoding: The text encoding, or `None` to detect it.
        decimal: The decimal mark, or `None` to infer it.
        quoted: Whether quotation marks enclose cells.
        columns: The column names of a file that has no header.
        sheet: The name of the sheet to read from a workbook.
    """

    encoding: Annotated[str, AfterValidator(normalize_encoding)] | None = None
    decimal: Literal[".", ","] | None = None
    quoted: bool = True
    columns: StringList | None = None
    sheet: str | None = None

    @property
    def id_columns(self) -> list[str]:
        """The names of the columns that contain node ids."""
        return []


class NodeTableConfig(CSVOptions):
    """The schema section of one node type. It is empty for a type that occurs only in edge tables.

    Attributes:
        file: The node table.
        id: The id column.
        label: The label column of the target type.
        task: The type of the target, or `None` to infer it from the labels.
        label_separator: The separator of multi-label cells.
        unlabelled: The label values that mark an unlabeled node.
        split: The column that assigns each node to a split.
        numeric: The numeric feature columns.
        categorical: The categorical feature columns.
        text: The text feature columns.
        datetime: The date or timestamp feature columns.
        features: A file of precomputed features.
    """

    file: ResolvedPath | None = None
    id: str | None = None
    label: str | None = None
    task: Annotated[Literal["classification", "regression"], BeforeValidator(_to_lowercase)] | None = None
    label_separator: str | None = None
    unlabelled: StringList | None = None
    split: str | None = None
    numeric: StringList = []
    categorical: StringList = []
    text: StringList = []
    datetime: StringList = []
    features: ResolvedPath | None = None

    @property
    def id_columns(self) -> list[str]:
        return [self.id] if self.id else []

    @property
    def feature_columns(self) -> list[tuple[str, str]]:
        """The `(kind, name)` of each feature column."""
        return [(kind, name) for kind in FEATURE_KINDS for name in getattr(self, kind)]

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if (keys := self.model_fields_set) and not (self.file and self.id):
            raise InputError(f"A node type must set both `file` and `id`, or no key; got {sorted(keys)}.")
        if self.label_separator == "":
            raise InputError('label_separator must not be empty. In YAML, a pipe must be quoted: "|".')
        return self


class EdgeTableConfig(CSVOptions):
    """The schema section of one relation.

    Attributes:
        file: The edge table.
        source: The node type and id column of the source nodes.
        target: The node type and id column of the destination nodes.
        weight: The edge weight column.
        undirected: Whether each row also defines the reverse edge in the same relation.
        id_separator: The separator of cells that contain several ids.
        unknown: The policy for ids that are not in their node table.
    """

    file: ResolvedPath
    source: EndpointSpec
    target: EndpointSpec
    weight: str | None = None
    undirected: bool = False
    id_separator: str | None = None
    unknown: Annotated[Literal["error", "drop", "add"], BeforeValidator(_to_lowercase)] = "error"

    @property
    def id_columns(self) -> list[str]:
        return [self.source[1], self.target[1]]

    @property
    def required_columns(self) -> list[str]:
        """The names of the id columns and of the weight column, if there is one."""
        return [*self.id_columns, *([self.weight] if self.weight else [])]

    def describe_relation(self, name: str) -> str:
        """Describe the properties of the relation that a trained model depends on.

        Args:
            name: The relation name.

        Returns:
            A description that checkpoints store and compare verbatim, so its wording must not change.
        """
        kind = f"{'undirected ' * self.undirected}{'weighted' if self.weight else 'unweighted'}"
        return f"{kind} relation {name} from {self.source[0]} to {self.target[0]}"

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.undirected and (src := self.source[0]) != (dst := self.target[0]):
            raise InputError(f"undirected requires equal source and target types; got {src} and {dst}.")
        if self.id_separator == "":
            raise InputError('id_separator must not be empty. In YAML, a pipe must be quoted: "|".')
        if normalize_column_name(self.source[1]) == normalize_column_name(self.target[1]):
            raise InputError(f"source and target must be different columns; got {self.source[1]!r} for both.")
        return self


class TablesConfig(ConfigSection):
    """The content of a schema file.

    Attributes:
        target: The node type to predict.
        nodes: The section of each node type.
        edges: The section of each relation.
        metapaths: The default metapaths.
    """

    target: str
    nodes: dict[str, NodeTableConfig]
    edges: Annotated[dict[str, EdgeTableConfig], pydantic.Field(min_length=1)]
    metapaths: list[str | list[str]] = []

    @property
    def files(self) -> list[Path]:
        """The paths of all tables and feature files."""
        sections: list[NodeTableConfig | EdgeTableConfig] = [*self.nodes.values(), *self.edges.values()]
        paths = [*(section.file for section in sections), *(nodes.features for nodes in self.nodes.values())]
        return [path for path in paths if path]

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        check_choice("target type", self.target, self.nodes)
        for name, edges in self.edges.items():
            for node_type, _ in (edges.source, edges.target):
                check_choice(f"node type in edges.{name}:", node_type, self.nodes)
            if name in self.nodes or name.removeprefix("rev_") in self.edges.keys() - {name}:
                raise InputError(f"Relation name {name!r} is taken by a node type or reverse relation.")
        for name, nodes in self.nodes.items():
            if name != self.target and (nodes.label or nodes.split):
                raise InputError(
                    f"nodes.{name} sets `label` or `split`, but the target type is {self.target}."
                )
            if not any(name in (edges.source[0], edges.target[0]) for edges in self.edges.values()):
                raise InputError(f"The node type {name} must be the source or target of a relation.")
        if not self.nodes[self.target].file:
            raise InputError(f"nodes.{self.target} is the target type and must set `file`, `id` and `label`.")
        self._check_label_leaks()
        return self

    def _check_label_leaks(self) -> None:
        target = self.nodes[self.target]
        supervision = {normalize_column_name(name) for name in (target.label, target.split) if name}
        inputs: list[tuple[str, Path | None, list[str]]] = [
            (f"edges.{name}", edges.file, edges.required_columns) for name, edges in self.edges.items()
        ]
        for name, nodes in self.nodes.items():
            inputs.append((f"nodes.{name}", nodes.file, [column for _, column in nodes.feature_columns]))
        for location, file, columns in inputs:
            leak_names = [column for column in columns if normalize_column_name(column) in supervision]
            if leak_names and file and target.file and file.resolve() == target.file.resolve():
                raise InputError(f"{location} must not use the label or split column; got {leak_names[0]!r}.")


def read_config(path: Path) -> TablesConfig:
    """Load and validate a schema file.

    Args:
        path: The YAML file.

    Returns:
        Its content, with paths resolved against the file's directory.

    Raises:
        InputError: If the file is unreadable or invalid.
    """
    try:
        return TablesConfig.model_validate(load_schema_yaml(path), context=path.parent)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        location = ", ".join(filter(None, [str(path), ".".join(map(str, detail["loc"]))]))
        raise InputError(f"{location}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}.") from error
