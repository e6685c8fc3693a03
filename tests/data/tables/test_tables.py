"""Tests of loading `Tables` from canonical files and from common export formats."""

import bz2
import csv
import gzip
import io
import math
import re
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import are_graphs_equal, to_dense_adjacency
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse
from shop_tables import ITEMS, NO_FEATURES, ORDERS, make_shop_tables, parse_cells, serialize_table
from sklearn.feature_extraction.text import TfidfVectorizer

from hetaug_pl import InputError, Tables
from hetaug_pl.data.tables.columns import Column

BOUGHT = "user", "bought", "item"


def test_valid_tables_give_the_expected_graph():
    data = make_shop_tables()
    items = data.graph["item"]

    assert (data.ids, data.classes) == (["007", "NA", "12", "40", "b-9", "#5", "77"], ["food", "toy"])
    assert items.y.tolist() == [1, 0, 1, 0, 1, 0, -1]
    assert (items.train_mask + 2 * items.val_mask + 3 * items.test_mask).tolist() == [1, 1, 2, 2, 3, 3, 0]
    expected_adjacency = [
        [0, 0, 0, 0, 3, 1, 0],
        [2, 0, 1, 0, 0, 0, 0],
        [0, 0.5, 0, 2, 0, 0, 0],
    ]  # NA, ann, bob
    assert to_dense_adjacency(data.graph, ("item", "rev_bought", "user")).tolist() == expected_adjacency
    assert (list(data.schema.metapaths), data.schema.widths["user"]) == (["IUI"], 0)

    # The median, 3.5, is imputed for the missing price. The median nonzero absolute deviation is 1.75.
    prices = [1.5, 20.25, 3.5, 1000.5, 3, 4, 2]
    assert items.x[:, 0].tolist() == pytest.approx([math.asinh((price - 3.5) / 1.75) for price in prices])
    assert items.x[:, 1].tolist() == [0, 0, 1, 0, 0, 0, 0]
    assert items.x[:, 2:6].argmax(1).tolist() == [3, 2, 3, 0, 1, 2, 3]
    tfidf = TfidfVectorizer(token_pattern=r"\w+").fit_transform([row[5] for row in parse_cells(ITEMS)[1:]])
    torch.testing.assert_close(items.x[:, 6:], torch.tensor(tfidf.toarray(), dtype=torch.float32))


FORMAT_VARIANTS = {
    "semicolons": lambda text: serialize_table(parse_cells(text), delimiter=";"),
    "tabs": lambda text: serialize_table(parse_cells(text), delimiter="\t"),
    "pipes": lambda text: serialize_table(parse_cells(text), delimiter="|"),
    "decimal commas": lambda text: serialize_table(
        [[cell.replace(".", ",") for cell in row] for row in parse_cells(text)], delimiter=";"
    ),
    "thousands": lambda text: text.replace("1000.5", '"1,000.5"'),
    "all quoted": lambda text: serialize_table(parse_cells(text), quoting=csv.QUOTE_ALL),
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "mixed line endings": lambda text: text.replace("\n", "\r\n", 3),
    "no trailing newline": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
    "title": lambda text: "Export of May, by item, id, and more, for, you, all\n\n" + text,
    "padded title": lambda text: "Export,,\n,,\n" + text,
    "sep line": lambda text: "sep=;\n" + serialize_table(parse_cells(text), delimiter=";"),
    "spaces": lambda text: serialize_table([[f" {cell} " for cell in row] for row in parse_cells(text)]),
    "uppercase header": lambda text: text.splitlines(True)[0].upper() + text.partition("\n")[2],
    "split names": lambda text: text.replace(",train,", ", Training,").replace(",val,", ",VALID,"),
    "null markers": lambda text: text.replace("val,,", "val,N/A,").replace("77,,,", "77,,NA,"),
    "12.0 in edges": lambda text: text.replace("ann,12,", "ann,12.0,"),
    "row numbers": lambda text: serialize_table(
        [[index or "", *row] for index, row in enumerate(parse_cells(text))]
    ),
    "reversed columns": lambda text: serialize_table([row[::-1] for row in parse_cells(text)]),
    "repeated header": lambda text: text + "\ufeff" + text.splitlines(True)[0],
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_csv_format_variants_give_the_same_graph(variant):
    expected, actual = (
        make_shop_tables(directory="clean"),
        make_shop_tables(*map(FORMAT_VARIANTS[variant], (ITEMS, ORDERS))),
    )
    assert (actual.ids, actual.classes) == (expected.ids, expected.classes)
    assert are_graphs_equal(actual.graph, expected.graph)


def compress_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("orders.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("extension", "compress_bytes"), [("gz", gzip.compress), ("bz2", bz2.compress), ("zip", compress_zip)]
)
def test_compressed_file_is_read_and_truncated_file_raises_input_error(extension, compress_bytes):
    (path := Path(f"or[d]ers*.csv.{extension}")).write_bytes(
        compressed_bytes := compress_bytes(ORDERS.encode())
    )
    assert are_graphs_equal(make_shop_tables(bought={"file": path.name}).graph, make_shop_tables().graph)
    path.write_bytes(compressed_bytes[:-12])
    with pytest.raises(InputError, match=re.escape(f"Cannot read {path.absolute()}")):
        _ = make_shop_tables(bought={"file": path.name}).graph


def test_parquet_types_are_preserved_and_a_directory_is_one_table():
    columns = {
        "ID": [5, 2, 9, 10**12, 7, 8],
        "fold": ["train", "val", "test"] * 2,
        "price": [1.234, None, 2, 3, 4, 5],
    }
    columns |= {
        "kind": [["a"], ["a", "b"], ["b"], ["b"], [], None],
        "vector": [[1.0, 2]] * 4 + [[4.0, 7], None],
    }
    parquet.write_table(pa.table(columns), "items[1].parquet")
    Path("items1.parquet").write_text("a glob pattern would match this file")
    Path("orders.parquet").mkdir()
    for file_index, item in enumerate([1e12, 2.0]):
        parquet.write_table(
            pa.table({"buyer": [True], "item": [item], "count": [2]}), f"orders.parquet/{file_index}.parquet"
        )

    item = NO_FEATURES | {"file": "items[1].parquet", "numeric": ["vector", "price"]}
    data = make_shop_tables(item=item, bought={"file": "orders.parquet"})

    assert data.ids == columns["ID"]
    assert data.graph["item"].y.tolist() == [[1, 0], [1, 1], [0, 1], [0, 1], [-1, -1], [-1, -1]]
    assert data.graph["item"].x[4:, :2].flatten().tolist() == pytest.approx([4, 7, 1.6, 3])
    assert sorted(data.graph[BOUGHT].edge_index[1].tolist()) == [1, 3]


def test_precomputed_features_match_by_row_or_id_and_exclude_the_label():
    matrix = np.arange(14, dtype=np.float32).reshape(7, 2)
    np.save("x.npy", matrix)
    sparse.save_npz("x.npz", sparse.csr_array(matrix))
    keyed_rows = [[row[0], *values, 1, 1] for row, values in zip(parse_cells(ITEMS)[1:], matrix, strict=True)]
    Path("x.csv").write_text(serialize_table([["Id", "a", "b", "Kind", "fold"], *keyed_rows[::-1]]))

    for name in ("x.npy", "x.npz", "x.csv"):
        assert (
            make_shop_tables(item=NO_FEATURES | {"features": name}).graph["item"].x.tolist()
            == matrix.tolist()
        )

    np.save("x.npy", np.array([{"a pickle": 1}] * 7))
    np.save("short.npy", matrix[1:])
    Path("x.csv").write_text("id,a\n007,1\n")
    for name, message in {
        "x.npy": "not a numeric matrix",
        "short.npy": r"shape \[6, 2\]",
        "x.csv": "the id 'NA' of .* is missing",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            _ = make_shop_tables(item={"features": name}).graph


def test_unknown_ids_are_dropped_or_added_with_a_warning(caplog):
    orders = ORDERS + "cy,new,1\ncy,new,1\n"

    drop_policy_data, add_policy_data = (
        make_shop_tables(orders=orders, bought={"unknown": policy}, directory=policy)
        for policy in ("drop", "add")
    )

    assert (drop_policy_data.graph[BOUGHT].num_edges, add_policy_data.graph[BOUGHT].num_edges) == (7, 9)
    items = add_policy_data.graph["item"]
    assert (add_policy_data.ids[-1], int(items.y[-1]), float(items.x[-1, 1])) == ("new", -1, 1)
    assert "column item: dropped 2 rows for unknown ids, such as 'new'" in caplog.text
    assert "column item: added 1 nodes" in caplog.text


@pytest.mark.parametrize(("is_undirected", "relation_count"), [(False, 4), (True, 3)])
def test_same_type_relation_gets_a_reverse_unless_undirected(is_undirected, relation_count):
    Path("like.csv").write_text("a,b,w\n007,12,2\n40,40,3\n")
    relation_config = {"file": "like.csv", "source": {"item": "a"}, "target": {"item": "b"}, "weight": "w"}

    data = make_shop_tables(edges={"like": relation_config | {"undirected": is_undirected}})

    matrix = to_dense_adjacency(data.graph, ("item", "like", "item"))
    assert (matrix[2, 0], matrix[0, 2], matrix[3, 3]) == (2, 2 * is_undirected, 3)
    assert (len(data.schema.relations), len(data.schema.metapaths)) == (relation_count, relation_count - 1)


def make_large_tables(get_split=lambda index: ""):
    table = [
        [index, "aaaaaaabbc"[index % 10], get_split(index), index, "", f"w{index % 50} x{index}"]
        for index in range(100)
    ]
    return serialize_table([parse_cells(ITEMS)[0], *table]), "buyer,item,count\nann,1,1\n"


def test_default_split_is_stratified_and_seeded():
    first_split, same_seed_split, other_seed_split = (
        make_shop_tables(*make_large_tables(), {"split": None}, split_seed=seed).graph["item"]
        for seed in (0, 0, 1)
    )
    class_sizes = [
        first_split.y[first_split[f"{split}_mask"]].bincount().tolist() for split in ("train", "val")
    ]
    assert class_sizes == [[42, 12, 6], [14, 4, 2]]
    assert torch.equal(first_split.test_mask, same_seed_split.test_mask)
    assert not torch.equal(first_split.test_mask, other_seed_split.test_mask)


def test_missing_split_is_sampled_from_training_nodes_with_a_warning(caplog):
    tables = make_large_tables(lambda index: "train" if index < 50 else "test" if index < 90 else "")
    items = make_shop_tables(*tables).graph["item"]
    assert [int(items[f"{split}_mask"][:50].sum()) for split in ("train", "val", "test")] == [40, 10, 0]
    assert "no labeled validation node" in caplog.text
    assert "10 labeled nodes are in no split" in caplog.text


def test_multilabel_cells_and_unlabeled_markers_are_parsed():
    items = ITEMS.replace("007,toy", "007,toy | food|").replace("77,,", "77,n/a,")
    data = make_shop_tables(items, item={"label_separator": "|", "unlabelled": "N/A"})
    assert data.graph["item"].y[[0, 1, 6]].tolist() == [[1, 1], [1, 0], [-1, -1]]


def test_oversized_label_matrix_raises_input_error(monkeypatch):
    monkeypatch.setattr("hetaug_pl.data.tables.targets.MAX_LABEL_ELEMENTS", 13)
    with pytest.raises(InputError, match="7 nodes by 2 classes exceeds 13 elements"):
        _ = make_shop_tables(item={"label_separator": "|"}).graph


def test_sparse_feature_reduction_preserves_the_mean_squared_norm(monkeypatch):
    monkeypatch.setattr("hetaug_pl.data.tables.encoders.MAX_DENSE_ELEMENTS", 1000)
    monkeypatch.setattr("hetaug_pl.data.tables.encoders.COMPONENT_COUNT", 20)
    x = make_shop_tables(*make_large_tables(), NO_FEATURES | {"text": "name", "split": None}).graph["item"].x
    assert x.shape == (100, 20)
    assert x.square().sum(1).mean() == pytest.approx(1, abs=0.1)


def test_new_datamodule_rereads_an_edited_file():
    data = make_shop_tables()
    assert data.graph[BOUGHT].num_edges == 7
    Path("orders.csv").write_text(ORDERS + "cy,77,1\n")
    assert Tables("graph.yaml").graph[BOUGHT].edge_index.shape == (2, 8)


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=6), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_number_parsing_is_independent_of_locale_separators(cent_amounts, separators):
    texts = [
        f"{cent_amount / 100:,.2f}".translate(str.maketrans(",.", separators)) for cent_amount in cent_amounts
    ]
    assert Column("", pa.array(texts)).to_numbers().tolist() == [
        cent_amount / 100 for cent_amount in cent_amounts
    ]


def test_parquet_partitions_may_differ_in_type_and_define_a_column():
    for buyer, count in (("ann", 2), ("bob", 0.5)):
        Path(directory := f"orders.parquet/buyer={buyer}").mkdir(parents=True)
        parquet.write_table(pa.table({"item": [12], "count": [count]}), f"{directory}/0.parquet")
    graph = make_shop_tables(bought={"file": "orders.parquet"}).graph
    assert to_dense_adjacency(graph, BOUGHT)[2].tolist() == [2, 0.5]


def test_metapath_accepts_the_forward_or_reverse_relation_name():
    edge_configs = {"seen": {"file": "orders.csv", "source": {"user": "buyer"}, "target": {"item": "item"}}}
    for names in (("seen", "rev_seen"), ("rev_seen", "seen"), ("seen", "seen")):
        data = make_shop_tables(edges=edge_configs, metapaths=[["item", names[0], "user", names[1], "item"]])
        assert list(data.schema.metapaths) == ["item-seen-user-rev_seen-item"]


def test_yaml_column_names_are_not_coerced_to_numbers_or_booleans():
    path = make_shop_tables(
        ITEMS.replace("price,color", "2020,no"), item={"numeric": "YEAR", "categorical": "NO"}
    ).path
    path.write_text(
        path.read_text().replace("YEAR", "2020").replace("'NO'", "no").replace("user: {}", "user:")
    )
    assert are_graphs_equal(Tables(path).graph, make_shop_tables(directory="clean").graph)
