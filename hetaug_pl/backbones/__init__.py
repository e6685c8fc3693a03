"""Graph neural networks as torch modules, independent of Lightning and of the augmenters."""

import hetaug_pl.utils.preload
from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.compgcn import CompGCN
from hetaug_pl.backbones.gat import GAT
from hetaug_pl.backbones.gcn import GCN
from hetaug_pl.backbones.han import HAN
from hetaug_pl.backbones.hgt import HGT
from hetaug_pl.backbones.hpn import HPN
from hetaug_pl.backbones.magnn import MAGNN
from hetaug_pl.backbones.simplehgn import SimpleHGN
