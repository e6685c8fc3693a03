"""The receptive field of a model."""

from typing import NamedTuple

from hetaug_pl.graph.metapaths import Metapath
from hetaug_pl.graph.schema import Schema


class ReceptiveField(NamedTuple):
    """The neighborhood on which a model's output for a node depends.

    Attributes:
        schema: The schema for which the model is built.
        layer_count: The number of message-passing rounds.
        reads_metapaths: Whether a round follows all metapaths instead of all relations.
    """

    schema: Schema
    layer_count: int
    reads_metapaths: bool = False

    @property
    def paths(self) -> list[Metapath]:
        """The paths that one round follows. A relation is a path of one hop."""
        schema = self.schema
        return list(schema.metapaths.values()) if self.reads_metapaths else [(r,) for r in schema.relations]
