"""A small synthetic graph with planted classes."""

from typing import Any

import numpy as np

from hetaug_pl.data.assemble import assemble_graph, make_random_split
from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.utils.errors import check_at_least

TOPICS = ("graphs", "language", "vision")
VOCABULARY_SIZE = 300
WORDS_PER_PAPER = 14


class Demo(GraphDataModule):
    """A synthetic graph of papers whose words, authors and venue correlate with their class.

    It requires no download.

    Args:
        papers: Number of papers to generate, at least 30. The split is 10/20/70.
        seed: Seed of the graph and its split. It is independent of the run's seed.
    """

    def __init__(self, papers: int = 600, seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        check_at_least(30, papers=papers)
        self.papers, self.seed = papers, seed

    def load(self) -> LoadedGraph:
        rng = np.random.RandomState(self.seed)
        topics = rng.randint(len(TOPICS), size=self.papers)

        def sample_edges(degree: int, item_count: int, homophily: float) -> np.ndarray:
            """Sample `degree` items per paper, and return the distinct edges, `[2, num_edges]`.

            Item i has topic i mod 3. With probability `homophily`, an item is drawn from the paper's topic.
            """
            papers = np.arange(self.papers).repeat(degree)
            items = rng.randint(item_count // len(TOPICS) * len(TOPICS), size=len(papers))
            is_same_topic = rng.rand(len(papers)) < homophily
            items[is_same_topic] += topics[papers[is_same_topic]] - items[is_same_topic] % len(TOPICS)
            return np.unique([papers, items], axis=1)

        features = np.zeros((self.papers, VOCABULARY_SIZE))
        features[*sample_edges(WORDS_PER_PAPER, VOCABULARY_SIZE, homophily=0.45)] = 1
        edges = {
            ("paper", "written_by", "author"): sample_edges(2, self.papers // 2, homophily=0.8),
            ("paper", "appears_in", "venue"): sample_edges(1, 12, homophily=0.6),
        }
        split = make_random_split(self.papers, 0.1, 0.2, self.seed)
        return LoadedGraph(assemble_graph("paper", features, topics, split, edges), classes=TOPICS)
