"""ACM (Zhao et al. 2020) and AMiner (Hu et al. 2019), with the splits of Wang et al. 2021."""

from io import BytesIO
from typing import Any, Literal

import numpy as np
from scipy.sparse import load_npz

from hetaug_pl.data.assemble import assemble_graph
from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.datasets.download import DownloadSource, make_github_url
from hetaug_pl.graph import EdgeType
from hetaug_pl.utils.errors import check_choice

REPOSITORY_AND_COMMIT = "liun-online/HeCo", "20e8ca2042838877b2c815279920218b6bbea1db"
ACM_SOURCE = DownloadSource(
    "acm",
    make_github_url(*REPOSITORY_AND_COMMIT, "data/acm"),
    {
        "labels.npy": "019284b3e6a58fc8ebd432fb99aaaf183ad41dbf56b8ca7af0b56dca9dd844b5",
        "p_feat.npz": "9e1019dfceaaabb19ee5b5f09de3147ffbaa818b43c3fc3f92bdfaf4ed5f02f4",
        "pa.txt": "e67385fc13c3b3b624d81de7eb6e4245d9aeafa063c5466c6fab0f151bcb84d6",
        "ps.txt": "3da7615ef5567c5f7f1ab9ec770c4b4b8b6a54790baa1cda3d4499329dfc22d5",
        "test_20.npy": "eb90e38c882009c6439d749d160d39ed64f8813e9f672c02be54993914934afa",
        "test_40.npy": "f73d7e23459dd654a7567ee8bf123849f400096f8fac558dc37033d3fdc11aa6",
        "test_60.npy": "5181ccdeacc54b88ed53681ba9f2c789cc6d67a499f40a68ac6827a96932b976",
        "train_20.npy": "6bf4c1cef638f3ffe1826091b9be7fbff23a4935dfbde03c24b492d264d67684",
        "train_40.npy": "98239282e69e9775a9b13bc54598cc780eca31dcaeb81963efbbd4c6c3e51435",
        "train_60.npy": "5b86f56415b84d1faa8c8f864cd37272589ec4ffff1b0ca347d4c39ee38dcc02",
        "val_20.npy": "4280dccb661a50196502a39973a462919399fcfcd97b1d43581dfa9ca02d1b5d",
        "val_40.npy": "19fb1e72b76bc24da95423d1a83583a42fe5b62d69b2b197312f630ff5096202",
        "val_60.npy": "e234b6c1e19445ed6cc3694a273b943bbded8e847a9d0246f18d59f76fb8cd5d",
    },
)
AMINER_SOURCE = DownloadSource(
    "aminer",
    make_github_url(*REPOSITORY_AND_COMMIT, "data/aminer"),
    {
        "labels.npy": "51a0500d6f74ee8745fc2d0f85c38dcdba064878980b890d5a347f29d68b531d",
        "pa.txt": "6e644c162db67840a414483890fe052fafa4deb4a3c5fa5a31e9bf7d87236885",
        "pr.txt": "04238431ee02107b88883b689c9920d77a5a718aca39b85cf7aa77f77aad1e5f",
        "test_20.npy": "78a07809ebe756e471ad076b09847fbc87baf2813afab5d5a7888f1d7fa5edbd",
        "test_40.npy": "6317d3a093fccec5c5daa3c4dd196c2281c9735d0d8204d38069bb5588415d79",
        "test_60.npy": "0849876c17c16b23b64d7a7bf044ab7ae1012f5d18832583bd854af5d9dd5705",
        "train_20.npy": "609d9d70352f3a3db56a6c3e0ea97a2a5b8d943494b284fc61e747e00cc3c04e",
        "train_40.npy": "8c96436b60a5b43cbda238a8c3bea7ace6d43e17652f3d8d81bf4effcfe15e36",
        "train_60.npy": "99a1d9510d177e6f68b68c7ffc4e69d7cb6118c53e8d343ac48ef4eeb2ae6ed5",
        "val_20.npy": "5ac76f040e62102026bc4202328b708fe8a6a1b8c99119d78eadbe7494db5eb8",
        "val_40.npy": "b91f42687b34b6d306dcbb94b7cd5b9428dceaf2e4fe391d9b86a92ba2a94b4d",
        "val_60.npy": "74fa03079f8117223a845764de01d66139ea9767385f8cfc58cc6d9b0d7cc65c",
    },
)
FEATURE_FILE = "p_feat.npz"


class HeCoDataModule(GraphDataModule):
    """Base class of the paper graphs that are stored in the file layout of HeCo's repository.

    Args:
        labels_per_class: Number of training nodes per class, which selects one of the published splits.
    """

    def __init__(self, labels_per_class: Literal[20, 40, 60] = 20, **options: Any) -> None:
        super().__init__(**options)
        check_choice("labels_per_class", str(labels_per_class), ("20", "40", "60"))
        self.labels_per_class = labels_per_class

    def _read_graph(self, source: DownloadSource, edge_files: dict[EdgeType, str]) -> LoadedGraph:
        def open_file(name: str) -> BytesIO:
            return BytesIO(source.read(name))

        split_files = [f"{name}_{self.labels_per_class}.npy" for name in ("train", "val", "test")]
        split = [np.load(open_file(name)) for name in split_files]
        edges = {relation: np.loadtxt(open_file(name)).T for relation, name in edge_files.items()}
        features = load_npz(open_file(FEATURE_FILE)).toarray() if FEATURE_FILE in source.checksums else None
        return LoadedGraph(assemble_graph("paper", features, np.load(open_file("labels.npy")), split, edges))


class ACM(HeCoDataModule):
    """The ACM dataset: 4,019 papers in three research areas, with their authors and subjects."""

    default_metapaths = ("PAP", "PSP")

    def load(self) -> LoadedGraph:
        edge_files = {("paper", "written_by", "author"): "pa.txt", ("paper", "about", "subject"): "ps.txt"}
        return self._read_graph(ACM_SOURCE, edge_files)


class AMiner(HeCoDataModule):
    """The AMiner dataset: 6,564 papers in four research areas, with no node features."""

    default_metapaths = ("PAP", "PRP")

    def load(self) -> LoadedGraph:
        edge_files = {("paper", "written_by", "author"): "pa.txt", ("paper", "cites", "reference"): "pr.txt"}
        return self._read_graph(AMINER_SOURCE, edge_files)
