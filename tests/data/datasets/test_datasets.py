"""Tests of the built-in datasets and of `GraphData`."""

import numpy as np
import pytest
import torch
from helpers import are_graphs_equal, make_random_edges
from torch_geometric.data import HeteroData

from hetaug_pl import ACM, HGB, IMDB, AMiner, Cora, Demo, GraphData, InputError, Pubmed, Yelp
from hetaug_pl.graph import metapath_neighborhood
from hetaug_pl.graph.checks import MASK_KEYS

# Node counts, edge counts, feature dimension and split sizes, followed by each metapath's entry count,
# distinct row count and homophily.
PUBLISHED_STATISTICS = {
    ACM: (
        [4019, 7167, 60], [13407, 4019], 1902, [60, 1000, 1000],
        {"PAP": (57853, 2994, 0.81), "PSP": (4338213, 60, 0.64)},
    ),
    IMDB: (
        [4278, 2081, 5257], [4278, 12828], 3066, [400, 400, 3478],
        {"MAM": (85358, 4068, 0.44), "MDM": (17446, 2081, 0.61)},
    ),
    Yelp: (
        [2614, 1286, 4, 9], [30838, 2614, 2614], 82, [300, 300, 2014],
        {"BUB": (528332, 2386, 0.45), "BSB": (2477722, 4, 0.64),
         "BUBLB": (6669189, 27, 0.37), "BUBSB": (6809032, 3, 0.37)},
    ),
    AMiner: ([6564, 13329, 35890], [18007, 58831], 0, [80, 1000, 1000], {}),
    Cora: ([2708], [5429], 1433, [1625, 541, 542], {}),
    Pubmed: ([19717], [2 * 44324], 500, [11830, 3944, 3943], {}),
}  # fmt: skip


def get_split_sizes(data):
    return [int(data.graph[data.schema.target][mask].sum()) for mask in MASK_KEYS]


@pytest.mark.parametrize("dataset", PUBLISHED_STATISTICS)
def test_real_graphs_match_their_published_counts(dataset, require_dataset):
    require_dataset(dataset.__name__.lower())
    node_counts, edge_counts, channels, split_sizes, metapaths = PUBLISHED_STATISTICS[dataset]
    data = dataset()
    graph, schema = data.graph, data.schema

    assert list(schema.counts.values()) == node_counts
    assert [graph[r].num_edges for r in schema.relations if r not in schema.reverses] == edge_counts
    assert schema.widths[schema.target] == channels
    assert get_split_sizes(data) == split_sizes
    assert not metapaths or list(schema.metapaths) == list(metapaths)
    one_hot = torch.nn.functional.one_hot(graph[schema.target].y).double()
    for name, (entry_count, row_count, homophily) in metapaths.items():
        neighborhood = metapath_neighborhood(graph, schema.metapaths[name])
        assert (int(neighborhood.degrees.sum()), neighborhood.sets.shape[0]) == (entry_count, row_count)
        match_count, loop_count = float((neighborhood.sum_neighbors(one_hot) * one_hot).sum()), len(one_hot)
        assert (match_count - loop_count) / (entry_count - loop_count) == pytest.approx(homophily, abs=0.006)


@pytest.mark.parametrize(
    ("name", "node_count", "edge_count", "label_counts", "label_shape", "metapaths"),
    [
        ("DBLP", 26128, 239566, (1217, 2840), (4, False), ["APA", "APVPA"]),
        (
            "ACM",
            10942,
            547872,
            (907, 2118),
            (3, False),
            ["paper-cite-paper", "paper-ref-paper", "PAP", "PSP"],
        ),
        ("IMDB", 21420, 86642, (1371, 3202), (5, True), ["MDM", "MAM", "MKM"]),
        ("Freebase", 180098, 1057688, (2386, 5568), (7, False), None),
    ],
)
def test_hgb_graphs_match_their_published_counts(
    name, node_count, edge_count, label_counts, label_shape, metapaths, require_dataset
):
    require_dataset("hgb")
    data = HGB(name)
    graph, schema, (train_count, val_count, test_count) = data.graph, data.schema, get_split_sizes(data)

    assert graph.num_nodes == node_count
    assert sum(graph[r].num_edges for r in schema.relations if not r[1].startswith("rev_")) == edge_count
    assert (train_count + val_count, test_count) == label_counts
    assert train_count == round(0.8 * label_counts[0])
    assert (schema.classes, schema.is_multilabel) == label_shape
    assert metapaths is None or list(schema.metapaths) == metapaths


def test_hgb_split_seed_keeps_the_test_set(require_dataset):
    require_dataset("hgb")
    first_store, second_store = (HGB("ACM", split_seed=seed).graph["paper"] for seed in (0, 1))

    assert torch.equal(first_store.test_mask, second_store.test_mask)
    assert not torch.equal(first_store.train_mask, second_store.train_mask)


@pytest.mark.parametrize(("dataset", "class_count", "homophily"), [(Cora, 7, 0.81), (Pubmed, 3, 0.80)])
def test_citation_edges_labels_and_features_are_aligned(dataset, class_count, homophily, require_dataset):
    require_dataset(dataset.__name__.lower())
    graph = dataset().graph
    x, y, (src, dst) = graph["paper"].x, graph["paper"].y, graph["paper", "cites", "paper"].edge_index

    assert len(y.unique()) == class_count
    assert float((y[src] == y[dst]).float().mean()) == pytest.approx(homophily, abs=0.006)
    centroids = torch.nn.functional.normalize(torch.stack([x[y == c].mean(0) for c in range(class_count)]))
    assert ((x @ centroids.T).argmax(1) == y)[-1000:].float().mean() > 0.7


def test_cora_edges_are_directed_from_citing_to_cited_paper(require_dataset):
    require_dataset("cora")
    data = Cora()
    edge_index = data.graph["paper", "cites", "paper"].edge_index
    assert [data.ids[node] for node in edge_index[:, 0]] == [1033, 35]


def test_datasets_with_one_data_root_load_separate_graphs(require_dataset):
    require_dataset("acm")
    require_dataset("yelp")
    assert [cls().schema.target for cls in (ACM, Yelp, ACM)] == ["paper", "business", "paper"]


def test_imdb_class_sizes_match_published_counts(require_dataset):
    require_dataset("imdb")
    data = IMDB()
    class_sizes = dict(zip(data.classes, data.graph["movie"].y.bincount().tolist(), strict=True))
    assert class_sizes == {"Action": 1135, "Comedy": 1584, "Drama": 1559}


@pytest.mark.parametrize("labels_per_class", [40, 60])
def test_acm_labels_per_class_selects_the_split(labels_per_class, require_dataset):
    require_dataset("acm")
    assert get_split_sizes(ACM(labels_per_class)) == [3 * labels_per_class, 1000, 1000]


def test_demo_depends_only_on_its_seed_argument():
    first_graph = Demo().graph
    torch.manual_seed(1)
    np.random.seed(1)
    assert are_graphs_equal(first_graph, Demo().graph)
    assert not are_graphs_equal(first_graph, Demo(seed=1).graph)


def make_user_graph():
    graph = HeteroData()
    graph["user"].x = torch.randn(22, 3).double()
    graph["user"].y = torch.tensor([0] * 15 + [1] * 5 + [-1] * 2)
    graph["shop"].num_nodes = 4
    graph["user", "visits", "shop"].edge_index = make_random_edges(22, 4, 30).int()
    return graph


def test_graph_data_adds_splits_and_metapaths_without_mutating_the_input():
    graph = make_user_graph()
    original_graph, data = graph.clone(), GraphData(graph)

    users = data.graph["user"]
    assert [users.y[users[mask]].bincount().tolist() for mask in MASK_KEYS] == [[9, 3], [3, 1], [3, 1]]
    assert data.schema.metapaths == {"USU": (("shop", "rev_visits", "user"), ("user", "visits", "shop"))}
    assert are_graphs_equal(graph, original_graph)


def test_reverse_relations_with_custom_names_are_detected():
    graph = make_user_graph()
    graph["shop", "serves", "user"].edge_index = graph["user", "visits", "shop"].edge_index.flip(0, 1)
    graph["user", "knows", "user"].edge_index = torch.tensor([[0, 1], [1, 0]])

    schema = GraphData(graph).schema

    assert len(schema.relations) == 3
    assert schema.reverses == {("shop", "serves", "user"): ("user", "visits", "shop")}


VISITS, LABELED_MASK = ("user", "visits", "shop"), torch.arange(22) < 20


@pytest.mark.parametrize(
    ("key", "attributes", "message"),
    [
        (
            VISITS,
            {"edge_index": torch.tensor([[1], [4]])},
            r"user-visits-shop has shop index 4; expected \[0, 4\)",
        ),
        (VISITS, {"edge_index": torch.zeros(3, 2).long()}, r"shape \[2, edges\]"),
        (
            VISITS,
            {"edge_weight": -torch.ones(30)},
            "`edge_weight` of user-visits-shop must be finite and nonnegative; got -1",
        ),
        (("user", "likes", "shpo"), {"edge_index": torch.zeros(2, 1).long()}, "Did you mean shop"),
        ("user", {"x": torch.full((22, 2), torch.nan)}, "user.x must be finite; got nan in row 0, column 0"),
        ("user", {"y": torch.rand(22)}, "user.y must be int64 class indices"),
        ("user", {"y": torch.full((22, 3), 2)}, "each row must be zeros and ones"),
        ("user", {"train_mask": LABELED_MASK[:20]}, r"train_mask must be a mask of shape \[22\]"),
        ("user", dict.fromkeys(MASK_KEYS, LABELED_MASK), "user 0 is in more than one"),
        ("user", dict.fromkeys(MASK_KEYS, ~LABELED_MASK), "selects node 20, which has no label"),
        ("shop", {"y": torch.zeros(4)}, "2 node types have labels"),
    ],
)
def test_invalid_graph_raises_input_error(key, attributes, message):
    graph = make_user_graph()
    graph[key].update(attributes)
    with pytest.raises(InputError, match=message):
        GraphData(graph).prepare_data()
