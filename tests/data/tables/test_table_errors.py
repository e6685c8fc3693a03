"""Tests of the errors for invalid or ambiguous tables, and of the schema options that resolve them."""

import zipfile

import pytest
from shop_tables import ITEMS, ORDERS, make_shop_tables, parse_cells, serialize_table

from hetaug_pl import InputError, Tables

BOUGHT = "user", "bought", "item"
UNQUOTED_TSV = (
    serialize_table(parse_cells(ITEMS), delimiter="\t")
    .replace("Apple pie", '"Apple pie')
    .replace("Pear", 'Pear 4"')
)


def replace_in_items(old_text, new_text):
    return {"items": ITEMS.replace(old_text, new_text)}


def append_order(row):
    return {"orders": ORDERS + row}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            replace_in_items("b-9", "40"),
            r"items.csv, column id: the id '40' occurs twice; ids must be unique\.",
        ),
        (replace_in_items("b-9", "12.0"), "the id '12.0' occurs twice, also as '12'"),
        (
            {"items": ITEMS + "Total,,,1031,,"},
            "the last row, 'Total', has no edge and looks like a totals row",
        ),
        (replace_in_items("b-9", ""), "column id: the id after '40' is empty"),
        (
            append_order("cy,99,1"),
            "orders.csv, column item: the item '99' is not in .*items.csv.*unknown: drop",
        ),
        (append_order("cy,B-9,1"), "'B-9' is unknown, but 'b-9' is known"),
        (append_order(",12,1"), "column buyer: a row has no id"),
        (
            {"orders": ORDERS.replace("007", "7"), "bought": {"unknown": "drop"}},
            "'7' is unknown, but '007' is known",
        ),
        (
            append_order("cy,12"),
            "orders.csv, row 9: 'cy,12' has fewer cells than the header, and ends before count",
        ),
        (replace_in_items("Pear", "Pear, ripe"), "items.csv, row 7: .* has more cells"),
        (replace_in_items("Pear", '"Pear'), "row 7: .* quotation mark that is not closed"),
        (replace_in_items("color,", "colors,"), "column of .*items.csv: 'color'. Did you mean colors"),
        (
            replace_in_items("id,kind,fold,price,color,name", "id,kind,fold,PRICE,color,name,Price"),
            "2 columns named 'price'",
        ),
        ({"items": ""}, "column of .*items.csv: 'id'"),
        ({"items": ITEMS.splitlines()[0]}, "items.csv has no data rows"),
        (replace_in_items("20.25", "cheap"), "items.csv, column price: 'cheap' is not a number"),
        (
            replace_in_items("20.25", '"20,25"'),
            "column price: '20,25' is not a number in the format of the other rows",
        ),
        (replace_in_items("20.25", "1e999"), "column price: '1e999' is not a finite number"),
        (
            {"orders": ORDERS.replace("0.5", '"1,250"')},
            "column count: '1,250' could have a decimal or a thousands separator",
        ),
        ({"orders": ORDERS.replace("0.5", "1.250").replace(",", ";")}, "'1.250' could have a decimal"),
        (append_order("cy,12,-1"), "column count: a weight must be a non-negative float32 number; got '-1'"),
        (append_order("cy,12,"), "column count: a weight must be"),
        (
            replace_in_items("b-9,toy", "b-9,kite"),
            "items.csv, column kind: the class 'kite' has no training node",
        ),
        (replace_in_items("b-9,toy", "b-9,Toy"), "'Toy' and 'toy' differ only in case"),
        (replace_in_items("77,,", "77,NA,"), "'NA' could be a class or a missing label"),
        (replace_in_items("007,toy", "007,toy|food"), 'label_separator: "|"'),
        (replace_in_items("007,toy", '007,"toy, food"'), 'label_separator: ","'),
        (
            replace_in_items("007,toy", "007,toy;food") | {"item": {"label_separator": "|"}},
            'label_separator: ";"',
        ),
        (replace_in_items("007,toy", "007,['toy']"), "is a serialized list"),
        (replace_in_items("77,,", "77,?,"), r"'\?' could be a class or a missing label"),
        (append_order("\\N,12,1"), "column buyer: a row has no id"),
        ({"orders": "buyer,item,count\ntoy,007,1\nfood,40,1\n"}, "the user nodes leak the labels"),
        ({"items": UNQUOTED_TSV}, "column name: .* appears to contain several rows.*quoted: false"),
        ({"item": {"file": "${UNSET_HERE}/items.csv"}}, "The environment variable UNSET_HERE is not set"),
        (replace_in_items("food", "toy"), "expected 2 to 5,000 classes; got 1"),
        (
            replace_in_items("toy,test", "toy,holdout"),
            "column fold: a split must be train, val, test or empty; got 'holdout'",
        ),
        ({"item": {"split": None}}, "the validation split is empty: .* only \\d+ labeled nodes"),
        ({"item": {"categorical": ["KIND"]}}, "nodes.item must not use the label or split column.*'KIND'"),
        (
            {"bought": {"file": "items.csv", "source": {"user": "fold"}}},
            "edges.bought must not use .* got 'fold'",
        ),
        ({"item": {"file": "missing.csv"}}, "Cannot read .*missing.csv: No such file"),
        ({"item": {"file": "missing.parquet"}}, "Cannot read .*missing.parquet: No such file"),
        ({"item": {"lable": "kind"}}, r"graph.yaml, nodes.item: Unknown key 'lable'. Did you mean label\?"),
        ({"item": {"label": None}}, "must set `label`"),
        ({"item": {"id": None}}, "nodes.item: A node type must set both `file` and `id`"),
        ({"bought": {"source": {"usr": "buyer"}}}, "node type in edges.bought: 'usr'. Did you mean user"),
        ({"bought": {"source": "buyer"}}, "edges.bought.source: Expected one node type and column"),
        ({"bought": {"unknown": "skip"}}, "edges.bought.unknown: .*'error', 'drop' or 'add'"),
        ({"bought": {"undirected": True}}, "undirected requires equal source and target types"),
        ({"nodes": {"shop": {}}}, "The node type shop must be the source or target of a relation"),
    ],
)
def test_errors_report_the_file_column_and_value(overrides, message):
    with pytest.raises(InputError, match=message) as exc_info:
        _ = make_shop_tables(**overrides).graph
    assert "\n" not in str(exc_info.value)


def test_archive_with_several_files_raises_input_error():
    with zipfile.ZipFile("orders.zip", "w") as archive:
        for name in ("may.csv", "june.csv"):
            archive.writestr(name, ORDERS)
    with pytest.raises(InputError, match=r"must contain one file; got june\.csv, may\.csv"):
        _ = make_shop_tables(bought={"file": "orders.zip"}).graph


def test_schema_options_resolve_ambiguous_files():
    orders = ORDERS.replace("0.5", '"1,250"')
    weights = (
        make_shop_tables(orders=orders, bought={"decimal": decimal_separator}).graph[BOUGHT].edge_weight[2]
        for decimal_separator in ".,"
    )
    assert list(weights) == [1250, 1.25]
    assert len(make_shop_tables(UNQUOTED_TSV, item={"quoted": False}).ids) == 7
    assert make_shop_tables(ITEMS.replace("food", "NA"), item={"unlabelled": []}).classes == ["NA", "toy"]


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("  user: {}", "  user: {}\n  user: {}", r"line \d+: the key 'user' occurs twice"),
        ("  user: {}", "\tuser: {}", r"graph.yaml, line \d+: found character"),
        ("    label: kind", "    label: kind\n    label_separator: |", "a pipe must be quoted"),
        ("target: item\n", "", "graph.yaml, target: Field required"),
    ],
)
def test_invalid_schema_yaml_raises_input_error(old_text, new_text, message):
    path = make_shop_tables().path
    path.write_text(path.read_text().replace(old_text, new_text))
    with pytest.raises(InputError, match=message):
        _ = Tables(path).graph
