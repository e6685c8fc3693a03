"""Graphon estimation, and graph sampling from graphons. Usable without a model or a trainer."""

from hetaug_pl.graphon.barycenter import GWB, SGWB
from hetaug_pl.graphon.base import Estimator, Graphon
from hetaug_pl.graphon.sampling import GraphSampler, sample_graph
from hetaug_pl.graphon.sorting import SAS, SBA, USVT

__all__ = ["GWB", "SAS", "SBA", "SGWB", "USVT", "Estimator", "GraphSampler", "Graphon", "sample_graph"]
