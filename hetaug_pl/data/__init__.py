"""Data modules for the built-in datasets, tables and PyG graphs, all subclasses of `GraphDataModule`."""

import hetaug_pl.utils.preload
from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.datasets.citation import Cora, Pubmed
from hetaug_pl.data.datasets.demo import Demo
from hetaug_pl.data.datasets.edge_list import EdgeList, Facebook
from hetaug_pl.data.datasets.heco import ACM, AMiner
from hetaug_pl.data.datasets.hgb import HGB
from hetaug_pl.data.datasets.imdb import IMDB
from hetaug_pl.data.datasets.yelp import Yelp
from hetaug_pl.data.in_memory import GraphData
from hetaug_pl.data.tables import Tables
