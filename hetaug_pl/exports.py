"""The public names of `hetaug_pl`, which imports this module when one of them is first accessed."""

# fmt: off
from hetaug_pl.augment import (
    GAUG, HES, LA, MAHGA, NASA, RCVAE, Augmenter, Compose, Consistency, DropEdge, InterMetapath,
    IntraMetapath, MHAug, NodeAug, Step, WalkNeighbors,
)
from hetaug_pl.backbones import GAT, GCN, HAN, HGT, HPN, MAGNN, Backbone, CompGCN, Output, SimpleHGN
from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.core.search_space import Range
from hetaug_pl.data import (
    ACM, HGB, IMDB, AMiner, Cora, Demo, EdgeList, Facebook, GraphData, GraphDataModule, LoadedGraph,
    Pubmed, Tables, Yelp,
)
from hetaug_pl.graph import Schema
from hetaug_pl.graphon import GWB, SAS, SBA, SGWB, USVT, Estimator, Graphon, GraphSampler, sample_graph
from hetaug_pl.run import fit, make_trainer, predict
from hetaug_pl.sampling import (
    CNARW, DURW, ES, RW, TIES, TIWES, WES, FlatGraph, PageRank, RankDegree, Sample, Sampler,
)
from hetaug_pl.study.grid import grid
from hetaug_pl.study.grid.results import Study
from hetaug_pl.study.sampler_comparison import compare_samplers
from hetaug_pl.study.tune import tune
from hetaug_pl.utils.errors import InputError

__all__ = [  # noqa: RUF022
    # Models, runs and studies
    "NodeClassifier", "Schema", "Range", "InputError", "fit", "predict", "make_trainer", "grid", "tune",
    "Study", "compare_samplers",
    # Data modules
    "GraphDataModule", "LoadedGraph", "GraphData", "Tables", "EdgeList", "ACM", "AMiner", "Cora", "Demo",
    "Facebook", "HGB", "IMDB", "Pubmed", "Yelp",
    # Backbones
    "Backbone", "Output", "CompGCN", "GAT", "GCN", "HAN", "HGT", "HPN", "MAGNN", "SimpleHGN",
    # Augmenters
    "Augmenter", "Step", "Compose", "Consistency", "DropEdge", "GAUG", "HES", "InterMetapath",
    "IntraMetapath", "LA", "MAHGA", "MHAug", "NASA", "NodeAug", "RCVAE", "WalkNeighbors",
    # Samplers
    "Sampler", "Sample", "FlatGraph", "CNARW", "DURW", "ES", "PageRank", "RankDegree", "RW", "TIES", "TIWES",
    "WES",
    # Graphons
    "Estimator", "Graphon", "GraphSampler", "sample_graph", "GWB", "SAS", "SBA", "SGWB", "USVT",
]
# fmt: on
