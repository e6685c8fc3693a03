"""Define the data module that loads a graph from node and edge tables."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hetaug_pl.data.base import Encoding, GraphDataModule, LoadedGraph

if TYPE_CHECKING:
    from hetaug_pl.data.tables.config import TablesConfig
    from hetaug_pl.data.tables.ids import DanglingIds


class Tables(GraphDataModule):
    """A graph from CSV, Parquet, JSON or Excel tables of nodes and edges, described by a YAML schema.

    Args:
        schema: Path of the YAML schema file. The paths in it are relative to its directory.
        split_seed: Seed of the stratified split, if no column defines one. Independent of the run's seed.
    """

    def __init__(self, schema: Path, split_seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        # The path is absolute so that a checkpoint finds the same files from any working directory.
        self.path = self.settings["schema"] = Path(schema).expanduser().absolute()
        self.split_seed = split_seed
        #: The ids that occur in an edge table but not in their node table. Set by `load`.
        self.dangling_ids: list[DanglingIds] = []
        #: Whether to drop and record dangling ids, instead of raising an error, under `unknown: error`.
        self.drop_dangling_ids = False
        self._fixed_encoding: Encoding | None = None

    @cached_property
    def tables_config(self) -> TablesConfig:
        """The validated content of the schema file."""
        from hetaug_pl.data.tables.config import read_config

        return read_config(self.path)

    @property
    def source_files(self) -> list[Path]:
        """The schema file and the files that it references."""
        return [self.path, *self.tables_config.files]

    def prepare_data(self) -> None:
        """Do nothing: there is no download, and a checkpoint may still set the encoding before `load`."""

    def set_encoding(self, encoding: Encoding | None, scoring: bool = True) -> None:
        """Set the fitted encoding that `load` applies, and discard a cached graph that does not match it.

        Args:
            encoding: Encoder state from a checkpoint, or `None` to fit new encoders.
            scoring: If `True`, the label and split columns are required.
        """
        if "_loaded" in vars(self):
            is_newly_fitted = self._fixed_encoding is None
            is_cache_valid = (
                is_newly_fitted if encoding is None else _is_same_encoding(encoding, self.encoding)
            )
            if is_cache_valid and (self.requires_labels or not scoring):
                return
        self._clear_cache()
        self._fixed_encoding, self.requires_labels = encoding, scoring or encoding is None

    def load(self) -> LoadedGraph:
        """Read the tables and build the graph."""
        # Importing DuckDB and scikit-learn takes a second, so it is deferred until tables are loaded.
        from hetaug_pl.data.tables.builder import GraphBuilder

        config = self.tables_config
        builder = GraphBuilder(
            config, self._fixed_encoding, self.split_seed, self.requires_labels, self.drop_dangling_ids
        )
        loaded_graph = builder.build_graph()
        self.dangling_ids, self.default_metapaths = builder.dangling_ids, config.metapaths
        self.label_separator = config.nodes[config.target].label_separator or self.label_separator
        return loaded_graph


def _is_same_encoding(encoding: Encoding, candidate: Any) -> bool:
    """Return whether `candidate` has the same JSON state as `encoding`, and all of its tensors."""
    return encoding["plain"] == candidate["plain"] and all(
        name in candidate.get(key, {}) and torch.equal(values, candidate[key][name])
        for key in ("axes", "edges")
        for name, values in encoding.get(key, {}).items()
    )
