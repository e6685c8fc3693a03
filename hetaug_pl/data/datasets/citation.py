"""The citation graphs Cora and Pubmed.

Cora: McCallum et al. 2000; Sen et al. 2008. Pubmed: Namata et al. 2012; Yang et al. 2016.
"""

from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch_geometric.data import HeteroData

from hetaug_pl.data.assemble import assemble_graph, make_random_split
from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.datasets.download import DownloadSource, make_github_url

CORA = DownloadSource(
    "cora",
    make_github_url("tkipf/pygcn", "1600b5b748b3976413d1e307540ccc62605b4d6d", "data/cora"),
    {
        "cora.cites": "ec1a372391b7f0f60a6aff0084e8abd8f19f0faa7e1f2441a41c492042d5945e",
        "cora.content": "b8ebed0fd45e53995abafd1b70cf6a9fcc8f86abc5826d69b97fe6ca46e9c8ee",
    },
)
PUBMED = DownloadSource(
    "pubmed",
    make_github_url("kimiyoung/planetoid", "af6abf468a772cc055bec88c52e4d6f51b7c37e3", "data"),
    {
        "ind.pubmed.allx": "508e538e2abdccdd54c4d3e9f49d638b4af7107d85845f66ddea5a5152658b7e",
        "ind.pubmed.ally": "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
        "ind.pubmed.graph": "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
        "ind.pubmed.test.index": "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
        "ind.pubmed.tx": "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
        "ind.pubmed.ty": "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
    },
)


class CitationDataModule(GraphDataModule):
    """Base class of the citation graphs, which have a random 60/20/20 split.

    Args:
        split_seed: Seed of the split. It is independent of the run's seed, so that runs are comparable.
    """

    def __init__(self, split_seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self.split_seed = split_seed

    def _assemble_graph(self, features: np.ndarray, labels: ArrayLike, edge_index: ArrayLike) -> HeteroData:
        split = make_random_split(len(features), 0.6, 0.2, self.split_seed)
        return assemble_graph("paper", features, labels, split, {("paper", "cites", "paper"): edge_index})


class Cora(CitationDataModule):
    """The Cora dataset: 2,708 papers in seven classes, with directed citations."""

    def load(self) -> LoadedGraph:
        rows = [line.split() for line in CORA.read("cora.content").decode().splitlines()]
        ids = [int(row[0]) for row in rows]
        classes, labels = np.unique([row[-1] for row in rows], return_inverse=True)
        id_to_index = {paper_id: index for index, paper_id in enumerate(ids)}
        dst, src = np.vectorize(id_to_index.get)(np.loadtxt(BytesIO(CORA.read("cora.cites")), dtype=int)).T
        features = np.array([row[1:-1] for row in rows]) == "1"
        return LoadedGraph(self._assemble_graph(features, labels, [src, dst]), ids, classes.tolist())


class Pubmed(CitationDataModule):
    """The Pubmed dataset: 19,717 papers on three types of diabetes, with undirected citations."""

    def load(self) -> LoadedGraph:
        allx, ally, tx, ty, neighbors = (
            PUBMED.read_pickle(f"ind.pubmed.{suffix}") for suffix in ("allx", "ally", "tx", "ty", "graph")
        )
        # The rows of tx and ty belong to the nodes that the index file lists, in its order.
        test_indices = np.loadtxt(BytesIO(PUBMED.read("ind.pubmed.test.index")), dtype=int)
        order = np.concatenate([np.arange(len(ally)), test_indices]).argsort()
        features = np.concatenate([allx.toarray(), tx.toarray()])[order]
        labels = np.concatenate([ally, ty]).argmax(1)[order]
        edges = sorted({(src, dst) for src in neighbors for dst in neighbors[src] if dst != src})
        return LoadedGraph(self._assemble_graph(features, labels, np.transpose(edges)))
