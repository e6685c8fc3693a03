"""The IMDB graph of movies, directors and actors, with the preprocessing of Fu et al. 2020."""

import csv
from functools import partial
from io import StringIO

import numpy as np

from hetaug_pl.data.assemble import assemble_graph
from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.datasets.download import DownloadSource, make_github_url

SOURCE = DownloadSource(
    "imdb",
    make_github_url("cynricfu/MAGNN", "b8557f58ae04a7fe3e7a9fde64ea87c81b331efe", "data/raw/IMDB"),
    {"movie_metadata.csv": "74e4a9af314eea255147a6d48a5678ad7d0be3cb8ba3fdb819ef6edddb36e2ca"},
)
GENRES = ("Action", "Comedy", "Drama")
PUBLISHED_SPLIT_SEED = 1566911444


class IMDB(GraphDataModule):
    """The IMDB dataset: 4,278 movies in three genres, with their directors and actors."""

    default_metapaths = ("MAM", "MDM")

    def load(self) -> LoadedGraph:
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.model_selection import train_test_split

        movies, labels = [], []
        for row in csv.DictReader(StringIO(SOURCE.read("movie_metadata.csv").decode())):
            genres = [genre for genre in row["genres"].split("|") if genre in GENRES]
            if genres and row["actor_1_name"] and row["director_name"]:
                movies.append(row)
                labels.append(GENRES.index(genres[0]))

        features = CountVectorizer(min_df=2).fit_transform(row["plot_keywords"] for row in movies).toarray()
        split_indices = partial(train_test_split, random_state=PUBLISHED_SPLIT_SEED)
        train_test_index, val_index = split_indices(np.arange(len(movies)), test_size=400)
        train_index, test_index = split_indices(train_test_index, test_size=3478)
        actor_columns = [f"actor_{rank}_name" for rank in (1, 2, 3)]
        edges = {
            ("movie", "directed_by", "director"): _make_edge_index(movies, ["director_name"]),
            ("movie", "stars", "actor"): _make_edge_index(movies, actor_columns),
        }
        graph = assemble_graph("movie", features, labels, (train_index, val_index, test_index), edges)
        return LoadedGraph(graph, classes=GENRES)


def _make_edge_index(movies: list[dict[str, str]], columns: list[str]) -> np.ndarray:
    """Return the edges `[2, num_edges]` from movies to the people in `columns`, indexed alphabetically."""
    edges = [(index, row[column]) for index, row in enumerate(movies) for column in columns if row[column]]
    movie_indices, names = zip(*edges, strict=True)
    return np.stack([movie_indices, np.unique(names, return_inverse=True)[1]])
