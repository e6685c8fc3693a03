"""Tests of table file formats, encodings and headers, and of the schema's YAML parsing."""

import gzip
import json
import shutil
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import torch
import xlsxwriter
from helpers import are_graphs_equal, make_fast_augmenter
from pyarrow import feather, parquet
from shop_tables import ITEMS, NO_FEATURES, ORDERS, make_shop_tables, parse_cells, serialize_table
from torch_geometric.data import HeteroData

from hetaug_pl import HAN, MAHGA, GraphData, InputError, NodeClassifier, Tables, fit, make_trainer, predict
from hetaug_pl.data.tables.config import CSVOptions, NodeTableConfig
from hetaug_pl.data.tables.reading import read_table


def read_columns(path, names, config=None, **options):
    table = read_table(Path(path), config or CSVOptions(**options), names)
    return [table[name].cells.to_pylist() for name in names]


def read_content(content, names, name="table.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_columns(name, names, **options)


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)


def write_parquet(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)


def get_typed_items():
    header, *rows = parse_cells(ITEMS)
    return [header, *([*row[:3], float(row[3]) if row[3] else None, *row[4:]] for row in rows)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_common_encodings_need_no_option(encoding, caplog):
    content = "id\tname\r\n1\tjouet à 5 €\r\n".encode(encoding)
    assert read_content(content, ["id", "name"]) == [["1"], ["jouet à 5 €"]]
    assert ("decoded as Windows-1252" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_detection_covers_the_end_of_a_file(encoding):
    content = "id,name\n" + "1,plain\n" * 50_000 + "2,niño\n"
    assert read_content(content.encode(encoding), ["name"])[0][-1] == "niño"


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "игрушка"), ("shift_jis", "おもちゃ")])
def test_other_encodings_need_the_option(encoding, word):
    content = f"id,name\n1,{word}\n".encode(encoding)
    with pytest.raises(InputError, match=r"table\.csv is not .* set `encoding`"):
        read_content(content, ["name"])
    assert read_content(content, ["name"], encoding=encoding) == [[word]]


@pytest.mark.parametrize(
    "content",
    [
        'id,"Size\n(cm)",name,"Notes\r\n(if any)"\n1,3,a b,x\n2,4,c,y\n',
        'A "title\nid,name\n1,a b\n2,c\n',
        "Each id and name\nid;name\n1;a b\n2;c\n",
        '"id" "name"\n"1" 1 "a b"\n"2" 2 "c"\n',
        '"id","name"\n"r7",1,"a b"\n"r3",2,"c"\n',
        "id\tname\n1\t1\ta b\n2\t2\tc\n",
        ' id   name\n  1   "a b" \n  2   c\n',
        "id::name\n1::a b\n2::c\n",
        "id,name\n1,a b,\n2,c,\n",
    ],
)
def test_header_variants_give_the_same_columns(content):
    assert read_content(content, ["id", "name"]) == [["1", "2"], ["a b", "c"]]


def test_multiline_column_name_matches_with_a_space():
    assert read_content('id,"Size\n(cm)"\n1,3\n', ["id", "size (cm)"]) == [["1"], ["3"]]


def test_unquoted_decimal_commas_are_not_read_as_row_names():
    with pytest.raises(InputError, match=r"row 2: .* more cells than the header"):
        read_content("id,price\n1,3,5\n2,4,5\n", ["id", "price"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0,1\n0,1\n5,6\n", [["0", "5"], ["1", "6"]]),
        ("a,b\na,b\nb,c\n", [["a", "b"], ["b", "c"]]),
        ("a,bc\nab,c\n", [["ab"], ["c"]]),
        ("u,v\n1,2\nu,v\n2,3\n", [["1", "2"], ["2", "3"]]),
    ],
)
def test_row_equal_to_the_header_is_dropped_unless_it_is_an_edge(content, expected):
    assert read_content(content, content.split()[0].split(",")) == expected


@pytest.mark.parametrize(
    "content",
    [
        "ann,7\n#bo,8\n",
        "\ufeffann\t7\r\n#bo\t8",
        "# who what\n%\nann  7\n#bo 8\n",
        "ann::7\n#bo::8\n",
        "User,Item\nann,7\n#bo,8\n",
    ],
)
def test_columns_key_names_a_headerless_file(content):
    names = ["user", "item"]
    assert read_content(content, names, columns=names) == [["ann", "#bo"], ["7", "8"]]


@pytest.mark.parametrize(
    ("content", "names", "options", "message"),
    [
        ("ann,7\nbo,8\n", ["user", "item"], {}, "If the file has no header, list .* under `columns`"),
        ("4,5\n0,1\n1,2\n", ["0", "1"], {}, "row 2: .* data rows above it. .*`columns`"),
        ("ann,7,1\n", ["user"], {"columns": ["user", "item"]}, "`columns` lists 2 names, but no row"),
        ("ann,7\nbo\n", ["user"], {"columns": ["user", "item"]}, "row 2: 'bo' has fewer cells"),
    ],
)
def test_headerless_file_errors_name_the_cause(content, names, options, message):
    with pytest.raises(InputError, match=message):
        read_content(content, names, **options)


def test_columns_key_does_not_apply_to_the_features_file():
    header, body = ITEMS.split("\n", 1)
    Path("x.csv").write_text(serialize_table([["id", "size"], *([row[0], 2] for row in parse_cells(body))]))
    data = make_shop_tables(body, item=NO_FEATURES | {"columns": header.split(","), "features": "x.csv"})
    assert data.graph["item"].x[:, -1].tolist() == [2] * 7


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_archive_member_in_a_subdirectory_is_read(archive_format):
    Path("export/data").mkdir(parents=True)
    Path("export/data/table.jsonl").write_text('{"id": 1}\n')
    Path("export/data/.DS_Store").write_text("metadata")
    assert read_columns(shutil.make_archive("table", archive_format, "export"), ["id"]) == [["1"]]


@pytest.mark.parametrize(
    "name", ["items.jsonl", "items.json", "items.ndjson.gz", "items.feather", "items.xlsx"]
)
def test_typed_formats_give_the_graph_of_the_csv_file(name):
    header, *rows = get_typed_items()
    records = [dict(zip(header, row, strict=True)) for row in rows]
    lines = "".join(f"{json.dumps(record)}\r\n" for record in records)
    Path("items.jsonl").write_text(lines, encoding="utf-8-sig")
    Path("items.ndjson.gz").write_bytes(gzip.compress(lines.encode()))
    Path("items.json").write_text(json.dumps(records, indent=2))
    feather.write_feather(pa.Table.from_pylist(records), "items.feather")
    write_workbook("items.xlsx", notes=[["Read me"]], items=[["Export"], [], header, [], *rows])

    data, expected = make_shop_tables(item={"file": name}), make_shop_tables(directory="clean")

    assert data.ids == expected.ids
    assert are_graphs_equal(data.graph, expected.graph)


def test_json_values_are_not_rewritten():
    content = (
        '{"id": 12345678901234567890123, "a/b": "01-02-2020", "tags": ["x", 2]}\n'
        '{"id": "007", "tags": null}\n'
    )
    assert read_content(content, ["id", "a/b", "tags"], "table.jsonl") == [
        ["12345678901234567890123", "007"],
        ["01-02-2020", None],
        [["x", "2"], None],
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("table.jsonl", '{"id": 1}\n{"id": \n', r"Malformed JSON in file .table\.jsonl"),
        ("table.jsonl", '{"id": {"a": 1}}\n', "column id: the values must be all scalars or all arrays"),
        ("table.xlsx", "id\n1\n", r"Cannot read table\.xlsx as a workbook"),
        ("table.feather", "id\n1\n", r"Cannot read table\.feather"),
        ("table.tar.gz", "id\n1\n", r"Cannot read table\.tar\.gz"),
        ("table.csv.zst", "id\n1\n", r"Cannot read table\.csv\.zst"),
    ],
)
def test_corrupt_files_raise_input_error(name, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content, ["id"], name)


def test_workbook_cells_keep_their_values():
    rows = [["id", 2020, "day"], [7, 1.125, date(2024, 2, 1)], [10**18, 980, datetime(2024, 2, 1, 9, 30)]]
    write_workbook("table.xlsx", data=rows)

    assert read_columns("table.xlsx", ["id", "day"]) == [
        ["7", "1.00000000000000E+18"],
        ["2024-02-01", "2024-02-01 09:30:00"],
    ]
    column = read_table(Path("table.xlsx"), CSVOptions(decimal=","), ["2020"])["2020"]
    assert column.to_numbers().tolist() == [1.125, 980]


def test_workbook_keeps_errors_and_fills_merged_cells():
    with xlsxwriter.Workbook("table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("B2", ["id", 1, 2, 3])
        sheet.write("C2", "label")
        sheet.merge_range("C3:C4", "toy")
        sheet.write_formula("C5", "=1/0", value="#DIV/0!")
    assert read_columns("table.xlsx", ["id", "label"]) == [["1", "2", "3"], ["toy", "toy", "#DIV/0!"]]


def test_sheet_key_selects_among_sheets_with_the_same_columns():
    write_workbook("table.xlsx", may=[["id"], [1]], june=[["id"], [2]])
    with pytest.raises(InputError, match=r"several sheets .*: may, june\. Set `sheet`"):
        read_columns("table.xlsx", ["id"])
    assert read_columns("table.xlsx", ["id"], sheet="june") == [["2"]]


def test_parquet_directory_ignores_ancestors_and_temporary_files():
    root = "label=old/shop=none/table"
    write_parquet(f"{root}/shop=007/part-0.parquet", id=[1], label=["a"])
    write_parquet(f"{root}/shop=a%2Fb/000000_0", id=[2], label=["b"])
    write_parquet(f"{root}/shop=__HIVE_DEFAULT_PARTITION__/part-0.parquet", id=[3], label=["c"])
    for ignored_path in ("_temporary/0/part-0.parquet", "shop=007/.part-0.parquet", "_metadata"):
        write_parquet(f"{root}/{ignored_path}", id=[1], label=["stale"])
    Path(root, "README.md").write_text("Exported in May")

    expected = [["1", "3", "2"], ["a", "c", "b"], ["007", None, "a/b"]]
    assert read_columns(root, ["id", "label", "shop"]) == expected
    assert read_columns(f"{root}/shop=007/part-0.parquet", ["label"]) == [["a"]]


def test_parquet_directory_with_a_truncated_file_raises_input_error():
    write_parquet("table.parquet/0.parquet", id=[1])
    Path("table.parquet/1.parquet").write_bytes(b"")
    with pytest.raises(InputError, match=r"Cannot read table\.parquet"):
        read_columns("table.parquet", ["id"])


def test_delta_table_raises_input_error():
    write_parquet("table/0.parquet", id=[1])
    Path("table/_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta table"):
        read_columns("table", ["id"])


def test_parquet_decimals_are_exact_ids_and_unambiguous_numbers():
    ids = pa.array([Decimal(0), Decimal(120), Decimal(10**25 + 1)], pa.decimal128(38, 9))
    write_parquet("table.parquet", id=ids, price=[Decimal("1.250"), Decimal("12.500"), None])
    config = NodeTableConfig(file="table.parquet", id="id", decimal=",")

    assert read_columns("table.parquet", ["id"], config) == [["0", "120", str(10**25 + 1)]]
    column = read_table(Path("table.parquet"), config, ["price"])["price"]
    assert column.to_numbers()[:2].tolist() == [1.25, 12.5]


def test_schema_merge_keys_are_resolved_and_can_be_overridden():
    path = make_shop_tables().path
    text = path.read_text().replace("  bought:", "  bought: &base")
    path.write_text(text + "  seen: {weight: null, <<: *base}\n  kept: {<<: [*base]}\n")

    graph = Tables(path).graph

    assert graph["seen"].edge_index.tolist() == graph["bought"].edge_index.tolist()
    assert ("edge_weight" in graph["seen"], "edge_weight" in graph["kept"]) == (False, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(60)),
            "200,000 values",
        ),
        (
            "k0: &k0 {x: y}\n" + "".join(f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(60)),
            "200,000 values",
        ),
        ("target: " + "{a: " * 5000, "line 1: the nesting is deeper than 20 levels"),
        ("target: &loop [*loop]", r"the alias \*loop is inside its own anchor"),
        ("? [a]\n: b", "a key must be a scalar; got a sequence"),
        ("nodes: {<<: text}", "expected a mapping"),
        ("#" * 2**21, "larger than 1,048,576 bytes"),
    ],
    ids=["aliases", "merges", "depth", "cycle", "list_key", "scalar_merge", "size"],
)
def test_schema_beyond_the_limits_raises_input_error(content, message):
    Path("graph.yaml").write_text(content)
    with pytest.raises(InputError, match=message):
        _ = Tables("graph.yaml").tables_config


@pytest.mark.parametrize(
    ("item_type", "user_type", "batch_size"),
    [("target_type", "metapaths", None), ("num_classes", "metapath_entries", 2)],
)
def test_node_types_may_have_the_names_of_graph_attributes(item_type, user_type, batch_size):
    expected = make_shop_tables(directory="clean").graph
    path = make_shop_tables(
        orders=ORDERS.replace("item", "product"), bought={"target": {"item": "product"}}
    ).path
    text = path.read_text().replace("item:", f"{item_type}:").replace("target: item", f"target: {item_type}")
    path.write_text(text.replace("user:", f"{user_type}:"))
    data, model = Tables(path, batch_size=batch_size), NodeClassifier(HAN(), make_fast_augmenter(MAHGA))

    fit(model, data, make_trainer(max_epochs=1))

    assert data.graph[item_type].y.tolist() == expected["item"].y.tolist()
    assert data.graph[user_type].num_nodes == 3
    assert predict(model, data).logits.shape == (7, 2)


@pytest.mark.parametrize("node_type", ["metapaths", "target_type", "num_classes"])
def test_graph_data_accepts_a_node_type_named_like_a_graph_attribute(node_type):
    graph = HeteroData()
    graph["item"].x, graph["item"].y = torch.eye(20), torch.arange(20) % 2
    graph[node_type].num_nodes = 4
    graph[node_type, "has", "item"].edge_index = torch.stack([torch.arange(20) % 4, torch.arange(20)])

    schema = GraphData(graph).schema

    assert (schema.target, schema.classes, schema.counts) == ("item", 2, {"item": 20, node_type: 4})
