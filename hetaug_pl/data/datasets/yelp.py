"""Yelp: businesses, users, services and rating levels (Lu et al. 2019), split by Zhao et al. 2021."""

import numpy as np

from hetaug_pl.data.assemble import assemble_graph
from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.datasets.download import DownloadSource, make_github_url

SOURCE = DownloadSource(
    "yelp",
    make_github_url("Andy-Border/HGSL", "4a99f0cf5ba1d7fd345acf6238415bcdf13af1cc", "data/yelp"),
    {
        "edges.pkl": "b46e2eba4fa8422da5be19aabcc5b3f88970c58d3bcd2ad673ef0fb24e0345e2",
        "labels.pkl": "a84f1615279ff1b8e9c5f708fb8330a455bc588c38a088e3a5a75d69adb19aeb",
        "node_features.pkl": "d95a97c5d6865dec99db9fb0c6878fac070db48ac2db90ccb241301503505466",
    },
)
#: (matrix key, relation name, node type, first id). The files use global node ids, starting with businesses.
RELATIONS = (
    ("b-u", "reviewed_by", "user", 2614),
    ("b-s", "offers", "service", 3900),
    ("b-l", "rated", "level", 3904),
)


class Yelp(GraphDataModule):
    """The Yelp dataset: 2,614 businesses in three categories, with users, services and rating levels."""

    default_metapaths = ("BUB", "BSB", "BUBLB", "BUBSB")

    def load(self) -> LoadedGraph:
        matrices, split_labels = SOURCE.read_pickle("edges.pkl"), SOURCE.read_pickle("labels.pkl")
        edges = {}
        for key, name, node_type, first_id in RELATIONS:
            src, dst = matrices[key].nonzero()
            edges["business", name, node_type] = np.stack([src, dst - first_id])
        nodes, labels = np.concatenate(split_labels).T
        features = SOURCE.read_pickle("node_features.pkl")[: len(nodes)]
        split = [rows[:, 0] for rows in split_labels]
        return LoadedGraph(assemble_graph("business", features, labels[nodes.argsort()], split, edges))
