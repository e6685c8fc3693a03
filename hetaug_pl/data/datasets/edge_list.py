"""Data modules for unlabeled edge lists, which support sampling but not training."""

from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import HeteroData

from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.datasets.download import DownloadSource, get_data_root

# No checksum is published, so the file is verified by its gzip CRC.
FACEBOOK = DownloadSource(
    "facebook", "https://socialnetworks.mpi-sws.org/data", {"facebook-wall.txt.gz": None}
)


class EdgeList(GraphDataModule):
    """An unlabeled graph from a table that has the source and the destination of one edge per row.

    Args:
        path: Path of the file, in any format that `Tables` reads or in Matrix Market format.
        columns: Source and destination columns, as names or 0-based indices. Defaults to the columns with
            names such as source and target, or else to the first two.
        header: Whether the first row contains column names. Required only if the file is ambiguous.
        comments: Whether lines that start with # or % are comments. Required only if the file is ambiguous.
        encoding: Text encoding of the file, if it is not UTF-8, UTF-16 or Windows-1252.
    """

    requires_labels = False

    def __init__(
        self,
        path: Path,
        columns: tuple[int | str, int | str] | None = None,
        header: bool | None = None,
        comments: bool | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.path, self.columns, self.header = Path(path), columns, header
        self.comments, self.text_encoding = comments, encoding

    @property
    def source_files(self) -> list[Path]:
        return [self.path]

    def load(self) -> LoadedGraph:
        options = {"columns": self.columns, "header": self.header, "comments": self.comments}
        return _load_graph(("node", "links_to", "node"), self.path, encoding=self.text_encoding, **options)


class Facebook(GraphDataModule):
    """Wall posts in the New Orleans network (Viswanath et al. 2009), from the poster to the wall's owner."""

    requires_labels = False

    def load(self) -> LoadedGraph:
        (name,) = FACEBOOK.checksums
        FACEBOOK.read(name)  # Downloads and verifies the file.
        path = get_data_root() / FACEBOOK.directory / name
        return _load_graph(("user", "posts_to", "user"), path, columns=(1, 0), header=False)


def _load_graph(edge_type: tuple[str, str, str], path: Path, **options: Any) -> LoadedGraph:
    # DuckDB and PyArrow are slow to import, and the other datasets do not need them.
    import pyarrow as pa
    import pyarrow.compute as pc

    from hetaug_pl.data.datasets.edge_file import EdgeFileOptions, read_edge_file

    endpoints = pa.concat_arrays(read_edge_file(path, EdgeFileOptions(**options)))
    ids = endpoints.unique()
    # Sorting by length first keeps integer ids in numeric order.
    sort_keys = pa.table({"length": pc.utf8_length(ids), "id": ids})
    ids = ids.take(pc.sort_indices(sort_keys, [("length", "ascending"), ("id", "ascending")]))
    graph = HeteroData(target_type=edge_type[0])
    graph[edge_type[0]].num_nodes = len(ids)
    graph[edge_type].edge_index = torch.tensor(pc.index_in(endpoints, ids).to_numpy()).long().view(2, -1)
    return LoadedGraph(graph, ids.to_pylist())
