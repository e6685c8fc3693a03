"""Define the nine graphs of the robustness benchmark."""

import csv
from io import StringIO
from pathlib import Path

import yaml

import hetaug_pl as hp
from hetaug_pl.data.datasets import imdb
from hetaug_pl.utils.file_io import write_csv

MOVIELENS_SCHEMA = Path(__file__).parents[2] / "docs/examples/movielens.yaml"
RARE_CLASS_COLUMNS = ["num_voted_users", "duration", "title_year", "num_critic_for_reviews", "budget"]
MIN_TOP_RATING = 8


def make_rare_class_tables(directory: Path) -> hp.Tables:
    """Write and open a table of IMDB's movies, in which 6% have a top rating, with their directors."""
    text = imdb.SOURCE.read("movie_metadata.csv").decode()
    movies = [row for row in csv.DictReader(StringIO(text)) if row["director_name"]]
    for index, movie in enumerate(movies):
        movie |= {"id": index, "label": "top" if float(movie["imdb_score"]) >= MIN_TOP_RATING else "other"}
    director_names = dict.fromkeys(movie["director_name"] for movie in movies)
    director_ids = {name: index for index, name in enumerate(director_names)}
    write_csv(directory / "movies.csv", ["id", "label", *RARE_CLASS_COLUMNS], movies)
    director_edges = [(director_ids[movie["director_name"]], movie["id"]) for movie in movies]
    write_csv(directory / "credits.csv", ["director", "movie"], director_edges)
    edge_config = {"file": "credits.csv", "source": {"director": "director"}, "target": {"movie": "movie"}}
    schema = {
        "target": "movie",
        "nodes": {
            "movie": {"file": "movies.csv", "id": "id", "label": "label", "numeric": RARE_CLASS_COLUMNS},
            "director": {},
        },
        "edges": {"directs": edge_config},
    }
    (directory / "graph.yaml").write_text(yaml.safe_dump(schema, sort_keys=False))
    return hp.Tables(directory / "graph.yaml")


#: Maps a graph's name to a function that loads it, given a directory for generated files.
GRAPHS = {
    "ACM": lambda _: hp.ACM(),
    "IMDB": lambda _: hp.IMDB(),
    "Yelp": lambda _: hp.Yelp(),
    "AMiner": lambda _: hp.AMiner(),
    "HGB-DBLP": lambda _: hp.HGB("DBLP"),
    "HGB-ACM": lambda _: hp.HGB("ACM"),
    "HGB-IMDB": lambda _: hp.HGB("IMDB"),
    "MovieLens": lambda _: hp.Tables(MOVIELENS_SCHEMA),
    "rare_class": make_rare_class_tables,
}
#: The graphs that are compared by another metric than Micro-F1.
METRICS = {"rare_class": "macro_f1"}
