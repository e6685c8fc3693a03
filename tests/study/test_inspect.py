"""Tests of the inspect command."""

from pathlib import Path

import pytest
import torch
from helpers import make_small_graph, require_executable, to_dense_metapath
from playwright.sync_api import sync_playwright
from shop_tables import ITEMS, ORDERS, make_shop_tables
from torch.nn.functional import normalize, one_hot

from hetaug_pl import InputError
from hetaug_pl.cli import main
from hetaug_pl.graph import metapath_neighborhood
from hetaug_pl.graph.homophily import compute_homophily
from hetaug_pl.study.inspection import inspect_graph


@pytest.mark.parametrize("multilabel", [False, True])
def test_homophily_is_the_mean_over_adjacent_training_nodes(multilabel):
    graph = make_small_graph()
    mask, labels = (
        graph["paper"].train_mask,
        (torch.rand(60, 3) < 0.4).long() if multilabel else graph["paper"].y,
    )
    unit_vectors = normalize((labels if multilabel else one_hot(labels)).double())
    cosines, is_eligible = unit_vectors @ unit_vectors.T, mask.outer(mask) & ~torch.eye(60, dtype=torch.bool)
    for path in graph.metapaths.values():
        is_adjacent = (to_dense_metapath(graph, path) > 0) & is_eligible
        expected = (
            float(cosines[is_adjacent].mean()),
            float(cosines[is_eligible].mean()),
            int(is_adjacent.sum()),
        )
        assert compute_homophily(metapath_neighborhood(graph, path), labels, mask, 3) == pytest.approx(
            expected
        )


def test_inspect_lists_dangling_ids_and_escapes_names(capsys):
    name = "<img src=x onerror=alert(1)>$\\x$"
    make_shop_tables(
        ITEMS.replace("food", name).replace("toy", "\x1b[2Jtoy"), ORDERS + "cy,<b>,1\ncy,<b>,1\n"
    )

    main(["inspect", "--data=Tables", "--data.schema=graph.yaml", "--out=look"])

    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["bought", "user", "item", "7", "1", "yes"] in lines
    assert ["item", "7", "17", "1.0", "1", "2", "1"] in lines
    assert ["IUI", "item-user-item", "12", "86%", "0.00", "0"] in lines
    assert ["'\\x1b[2Jtoy'", "1", "1", "1"] in lines
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_executable("chromium")).new_page()
        page.goto(Path("look/inspect.html").absolute().as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        assert name in page.inner_text("#classes")
        assert page.locator("#dangling td").all_inner_texts()[1:] == ["item", "1", "2", "fit fails", "'<b>'"]


def test_inspect_does_not_modify_the_data_module():
    data = make_shop_tables(orders=ORDERS + "cy,99,1\n")
    inspect_graph(data)
    with pytest.raises(InputError, match="'99' is not in"):
        _ = data.graph


def test_inspect_accepts_a_graph_without_labels(capsys):
    Path("edges.csv").write_text("1,2\n2,3\n3,1\n3,4\n")
    main(["inspect", "--data=EdgeList", "--data.path=edges.csv"])
    assert "Homophily" not in capsys.readouterr().out
    assert "Graphons" in Path("look/inspect.html").read_text()
