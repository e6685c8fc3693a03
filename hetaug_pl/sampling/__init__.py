"""Subgraph samplers with a common node budget. Usable without a model or a trainer."""

import hetaug_pl.utils.preload
from hetaug_pl.sampling.base import Sampler
from hetaug_pl.sampling.edges import ES, TIES, TIWES, WES
from hetaug_pl.sampling.flat import FlatGraph, Sample
from hetaug_pl.sampling.ranked import PageRank, RankDegree
from hetaug_pl.sampling.walks import CNARW, DURW, RW
