"""Graph augmenters, each usable as a model argument, a Lightning callback or a PyG transform."""

import hetaug_pl.utils.preload
from hetaug_pl.augment.base import Augmenter
from hetaug_pl.augment.compose import Compose
from hetaug_pl.augment.consistency import Consistency
from hetaug_pl.augment.dropedge import DropEdge
from hetaug_pl.augment.gaug import GAUG
from hetaug_pl.augment.hes import HES
from hetaug_pl.augment.la import LA
from hetaug_pl.augment.mahga import MAHGA
from hetaug_pl.augment.metapath import InterMetapath, IntraMetapath
from hetaug_pl.augment.mhaug import MHAug
from hetaug_pl.augment.nasa import NASA
from hetaug_pl.augment.nodeaug import NodeAug
from hetaug_pl.augment.rcvae import RCVAE
from hetaug_pl.augment.step import Step
from hetaug_pl.augment.walks import WalkNeighbors
