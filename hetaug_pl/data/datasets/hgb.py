"""The node classification graphs of the Heterogeneous Graph Benchmark (Lv et al. 2021).

The files are tab-separated, have no header, and use global node indices that are sorted by node type.
"""

from io import BytesIO
from typing import Any, Literal, NamedTuple
from zipfile import ZipFile

import numpy as np
import torch
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl.data.assemble import make_random_split, to_mask
from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.datasets.download import DownloadSource, make_github_url
from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.utils.errors import check_choice

ARCHIVES = DownloadSource(
    "hgb",
    make_github_url("Gcjh/HP-HGCL", "e477d14d5162e890e0a6901baac36e0ed4cafda6", "data"),
    {
        "ACM.zip": "787766fef7526310321b8ac94eb220209c0876a536f6603640d812220ca62134",
        "DBLP.zip": "0d3ea4a74399f9cd3e83af206e8e0b67e1844fe2c8463b424189884dd58ad7c8",
        "IMDB.zip": "dc98438c28f738ab1e7ba07aaeca4fc2e035d837b7bb3955fdd4f61f14dd81e1",
    },
)
FREEBASE_ARCHIVE = DownloadSource(
    "hgb",
    make_github_url("CrawlScript/gnn_datasets", "482d7152d60e429763ca256dd0906fa9badaae0c", "HGB"),
    {"Freebase.zip": "2150123efb41fbc778972030b14d0095c832558dbe0cc5a9e0f2e1650e4610e5"},
)
# In Freebase.zip, label.dat.test has half of the test nodes and label.dat.test_full has permuted labels.
FREEBASE_TEST_LABELS = DownloadSource(
    "hgb",
    make_github_url("zzyzeyuan/hetero_datasets", "fa799ed2605986c8bf02ff170d2a0930e3e73ed5", "data/Freebase"),
    {"Freebase.label.dat.test": "3243f249fa985cc86feab01aa05709f7810615120ec973722c0d55cf22aa290d"},
    remote_names={"Freebase.label.dat.test": "label.dat.test"},
)
#: The fraction of the labeled non-test nodes that is used for validation.
VALIDATION_FRACTION = 0.2


class GraphDescription(NamedTuple):
    """A graph's download source, and the names that its files refer to by index.

    The first node type is the target type.
    """

    source: DownloadSource
    node_types: list[str]
    classes: list[str]
    #: The names of the first relations. Any other is named after its source and destination types.
    relation_names: tuple[str, ...] = ()
    test_labels: DownloadSource | None = None


DESCRIPTIONS = {
    "DBLP": GraphDescription(
        ARCHIVES,
        ["author", "paper", "term", "venue"],
        ["Database", "Data Mining", "AI", "Information Retrieval"],
    ),
    "ACM": GraphDescription(
        ARCHIVES,
        ["paper", "author", "subject", "term"],
        ["database", "wireless communication", "data mining"],
        relation_names=("cite", "ref"),
    ),
    "IMDB": GraphDescription(
        ARCHIVES,
        ["movie", "director", "actor", "keyword"],
        ["Romance", "Thriller", "Comedy", "Action", "Drama"],
    ),
    "Freebase": GraphDescription(
        FREEBASE_ARCHIVE,
        ["book", "film", "music", "sports", "people", "location", "organization", "business"],
        [
            "scholarly_work",
            "book_character",
            "publication",
            "short_story",
            "magazine",
            "newspaper",
            "journal",
        ],
        test_labels=FREEBASE_TEST_LABELS,
    ),
}


class HGB(GraphDataModule):
    """A graph of the Heterogeneous Graph Benchmark, with its fixed test set.

    Args:
        name: Name of the graph to load.
        split_seed: Seed of the 80/20 split of the labeled non-test nodes into training and validation sets.
    """

    def __init__(
        self, name: Literal["DBLP", "ACM", "IMDB", "Freebase"] = "DBLP", split_seed: int = 0, **options: Any
    ) -> None:
        super().__init__(**options)
        check_choice("HGB graph", name, DESCRIPTIONS)
        self.graph_name, self.split_seed = name, split_seed

    def load(self) -> LoadedGraph:
        description, graph = DESCRIPTIONS[self.graph_name], HeteroData()
        with ZipFile(BytesIO(description.source.read(f"{self.graph_name}.zip"))) as archive:
            nodes, edges, train_labels, test_labels = (
                archive.read(f"{self.graph_name}/{name}")
                for name in ("node.dat", "link.dat", "label.dat", "label.dat.test")
            )
        if description.test_labels:
            test_labels = description.test_labels.read(*description.test_labels.checksums)
        type_indices = _add_nodes(graph, _split_rows(nodes), description)
        _add_edges(graph, edges, type_indices, description)
        self._add_labels(graph, train_labels, test_labels, description)
        return LoadedGraph(graph, classes=description.classes)

    def _add_labels(
        self, graph: HeteroData, train_labels: bytes, test_labels: bytes, description: GraphDescription
    ) -> None:
        """Set the labels and the split masks from rows of (node, name, type, class indices)."""
        train_rows = _split_rows(train_labels)
        nodes, rows = graph[description.node_types[0]], train_rows + _split_rows(test_labels)
        node_indices = np.array([int(row[0]) for row in rows])
        labels = np.full((nodes.num_nodes, len(description.classes)), -1)  # [N, C]
        labels[node_indices] = 0
        for node, row in zip(node_indices, rows, strict=True):
            labels[node, list(map(int, row[3].split(b",")))] = 1
        if labels.sum(1).max() <= 1:  # single-label targets are stored as class indices
            labels = np.where(labels[:, 0] < 0, -1, labels.argmax(1))
        nodes.y = torch.from_numpy(labels)
        fractions = 1 - VALIDATION_FRACTION, VALIDATION_FRACTION
        train, val, _ = make_random_split(len(train_rows), *fractions, self.split_seed)
        for mask, indices in zip(MASK_KEYS, (train, val, np.arange(len(train_rows), len(rows))), strict=True):
            nodes[mask] = to_mask(node_indices[indices], nodes.num_nodes)


def _split_rows(content: bytes) -> list[list[bytes]]:
    return [line.split(b"\t") for line in content.splitlines()]


def _add_nodes(graph: HeteroData, rows: list[list[bytes]], description: GraphDescription) -> np.ndarray:
    """Add nodes from rows of (node, name, type, optional features), and return each node's type index."""
    rows = sorted(rows, key=lambda row: int(row[0]))
    type_indices = np.array([int(row[2]) for row in rows])
    for type_index, node_type in enumerate(description.node_types):
        type_rows = [rows[index] for index in np.flatnonzero(type_indices == type_index)]
        graph[node_type].num_nodes = len(type_rows)
        if len(type_rows[0]) > 3:
            features = np.loadtxt([row[3] for row in type_rows], np.float32, delimiter=",")
            graph[node_type].x = normalize(torch.from_numpy(features))
    return type_indices


def _add_edges(
    graph: HeteroData, content: bytes, type_indices: np.ndarray, description: GraphDescription
) -> None:
    """Add edges from rows of (source, destination, relation, weight). Every weight is 1, so it is ignored."""
    rows = np.loadtxt(BytesIO(content), np.int64, usecols=(0, 1, 2))
    for relation_index in np.unique(rows[:, 2]).tolist():
        edge_index = rows[rows[:, 2] == relation_index, :2].T  # [2, E]
        endpoint_types = type_indices[edge_index[:, 0]]  # [2]
        source, destination = (description.node_types[index] for index in endpoint_types)
        name = dict(enumerate(description.relation_names)).get(relation_index, f"{source}_{destination}")
        offsets = type_indices.searchsorted(endpoint_types)[:, None]
        graph[source, name, destination].edge_index = torch.from_numpy(edge_index - offsets).contiguous()
