"""Tests of the edge list data modules and their format inference."""

import gzip
import os
from pathlib import Path

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from hetaug_pl import HAN, EdgeList, Facebook, InputError, NodeClassifier, fit
from hetaug_pl.sampling import FlatGraph


def list_edges(data):
    return [(data.ids[u], data.ids[v]) for u, v in data.graph.edge_stores[0].edge_index.T]


def read_edges(content, name="edges.txt", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list_edges(EdgeList(name, **options))


@pytest.mark.parametrize(
    "content",
    [
        "1 2\n2 007\n007 1\n",
        "  1   2\n  2 007 \n007   1",
        "# a comment\n% another\n1\t2\n2\t007\n007\t1\n",
        "\ufeffsource,target\r\n1,2\r\n\r\n2,007\r\n,\r\n007,1\r\n",
        "Who follows whom\n\nfollower;followed;since\n1;2;0,5\n2;007;1,5\n007;1;2,5\n",
        "Export of 3 May,,\n Target , SOURCE ,weight\n2, 1, 9\n007, 2, 9\n1, 007, 9\n",
        '"a","b"\n"1","2"\n"2","007"\n"007","1"\n',
        "A list of all the edges\n1 2\n2 007\n007 1\n",
        "1,2.0\n2,007\n007,1.0\n",
        "1 2\r2 007\r007 1\r",
        "1|2\n2|007\n007|1\n",
        "1::2::5\n2::007::3\n007::1::4\n",
        "1\t2\n2 007\n007 \t1\n",
        "1 2 0.5\n2 007\n007 1\n",
        "1 2\n#8 9\n2 007\n# section two\n#and,more,to,come soon now\n007 1\n",
        "#src dst\n1 2\n2 007\n007 1\n",
        "1 2 {'kind': 'a, b', 'n': 2}\n2 007 {}\n007 1 {'n': 1}\n",
        "1,2,{'kind': 'a', 'n': 2}\n2,007,{}\n007,1,{}\n",
        ",left,right\n0,1,2\n1,2,007\n2,007,1\n",
        ",0,1\n0,1,2\n1,2,007\n2,007,1\n",
        '"from" "to"\n"1" "1" "2"\n"2" "2" "007"\n"3" "007" "1"\n',
        'from,to,note\n1,2,ok\n2,007,"late; paid"\n007,1,"two\nlines"\n',
        "from,to\n1,2\n\ufefffrom,to\n2,007\n007,1\n",
        "Exported,3 May\nfrom,to\n1,2\n2,007\n007,1\n",
    ],
)
def test_delimiters_headers_and_comments_are_inferred(content):
    expected = [("1", "2"), ("2", "007"), ("007", "1")]
    assert read_edges(content) == expected
    assert read_edges(gzip.compress(content.encode()), "edges.txt.gz") == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("from,to\n#tea,#cake\nann,#tea\n", {}, [("#tea", "#cake"), ("ann", "#tea")]),
        ("#tea ann\n# a comment\nann #tea\n", {}, [("#tea", "ann"), ("ann", "#tea")]),
        ("from,to\n#tea,ann\n#cake,bo\n", {}, [("#tea", "ann"), ("#cake", "bo")]),
        ("from,to\n#tea,ann\nann,bo\n", {"comments": False}, [("#tea", "ann"), ("ann", "bo")]),
        ("from,to\n#tea,ann\nann,bo\n", {"comments": True}, [("ann", "bo")]),
        ("ann bo 2.5\nbo cy\ncy ann\n", {}, [("ann", "bo"), ("bo", "cy"), ("cy", "ann")]),
        ("a|1 b|2\nb|2 a|1\n", {}, [("a|1", "b|2"), ("b|2", "a|1")]),
        ("New York,Rome\nRome,New York\n", {}, [("New York", "Rome"), ("Rome", "New York")]),
        ("go to\nfrom to\nto go\n", {}, [("go", "to"), ("from", "to"), ("to", "go")]),
        ("0,1\n0,1\n1,2\n", {"header": True}, [("0", "1"), ("1", "2")]),
        ("7,1e+05\n100000,7\n", {}, [("7", "100000"), ("100000", "7")]),
        ("0,1\n1,2\n", {}, [("0", "1"), ("1", "2")]),
        (f"{0:.18e} {12:.18e}\n{12:.18e} {3:.18e}\n", {}, [("0", "12"), ("12", "3")]),
        ("%%MatrixMarket matrix coordinate real general\n% x\n3 3 1\n3 1 0.5\n", {}, [("3", "1")]),
        ("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n3 1\n", {}, [("3", "1"), ("1", "3")]),
        ("Zoë Bo\n".encode("cp1252"), {}, [("Zoë", "Bo")]),
        ("Zoë\tBo\n".encode("utf-16"), {}, [("Zoë", "Bo")]),
        ("Москва Тверь\n".encode("cp1251"), {"encoding": "cp1251"}, [("Москва", "Тверь")]),
    ],
)
def test_third_party_export_formats_yield_the_expected_edges(content, options, expected):
    assert read_edges(content, **options) == expected


def test_parquet_json_and_workbooks_are_read_edges():
    expected = [("7", "12"), ("12", "3")]
    parquet.write_table(pa.table({"payer": [7, 12], "payee": [12.0, 3.0]}), "edges.parquet")
    with xlsxwriter.Workbook("edges.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([(7, 12), (12, 3)]):
            sheet.write_row(index, 0, row)

    assert list_edges(EdgeList("edges.parquet")) == list_edges(EdgeList("edges.xlsx")) == expected
    assert read_edges('{"payer": 7, "payee": 12}\n{"payer": 12, "payee": 3}\n', "edges.jsonl") == expected


def test_string_ids_and_explicit_options_are_parsed():
    assert read_edges('ann,"Lee, Bo"\n"Lee, Bo",NA\n') == [("ann", "Lee, Bo"), ("Lee, Bo", "NA")]
    assert read_edges("when,who,whom\n9,ann,bo\n", columns=("Who", "whom")) == [("ann", "bo")]
    assert read_edges("x y\nann bo\n", header=True) == [("ann", "bo")]
    assert read_edges("x y\nann bo\n", header=False) == [("x", "y"), ("ann", "bo")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1 2\n2 3\n3 1\n4\n", {}, "edges.txt, line 4"),
        ("4\n1 2\n2 3\n", {}, "edges.txt, line 1"),
        ("1,2\n2,3\n3,\n", {}, "edges.txt, line 3"),
        ("x y\nann bo\n", {}, "could be a header or an edge"),
        ("1 a b\n2 b c\n", {}, r"Set columns .* such as \[1,2\]"),
        ("a,b\n1,2\n", {"columns": ("a", "c")}, "Unknown column of edges.txt: 'c'"),
        ('1,2\n2,3\n3,4\n"4,5\n5,6\n', {}, "quotation mark"),
        ("source,target\n-,-\n1,2\n2,3\n3,1\n", {}, "line 2: .* must have numeric ids"),
        ("1,2\n2,3\n3,1\nTotal,3\n", {}, "line 4: .* must have numeric ids"),
        ("# nothing\n", {}, "has no edges"),
        ("source,target\n", {}, "has no edges"),
        ('1,2,9\n2,3\n3,4\n4,"5\n5,6\n', {}, "quotation mark"),
        ("Москва Тверь\n".encode("cp1251"), {}, "set `encoding`"),
        (",2\n2,3\n3,1\n", {}, "line 1: .* needs an id"),
        ("#N/A,2\n2,3\n3,1\n", {}, "line 1: .* needs an id"),
        ("1,2\n2,4.00123E+15\n", {}, r"the id '4.00123E\+15' .* has lost digits"),
        ("1 2\n", {"encoding": "hex"}, "no encoding 'hex'"),
        ("1 2\n", {"columns": (0, 2)}, r"indices below 2 for edges.txt; got \[0, 2\]"),
        ("0,1\n8,9\n9,8\n", {}, "line 1: .* could be a header or an edge"),
        ("0,1\n0,1\n1,2\n", {}, "line 1: .* could be a header or an edge"),
        ("from,to\nann,bo\n#cy,ann\nbo,ann\n", {}, "line 3: .* could be a comment or an edge"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n", {}, "must be a square"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 3\n", {}, "not a valid Matrix Market"),
    ],
)
def test_malformed_or_ambiguous_file_raises_input_error(content, options, message):
    with pytest.raises(InputError, match=message):
        read_edges(content, **options)


def test_missing_file_and_unlabeled_training_raise_input_error():
    with pytest.raises(InputError, match=r"Cannot read nowhere\.txt: No such file"):
        EdgeList("nowhere.txt").prepare_data()
    read_edges("1 2\n")
    with pytest.raises(InputError, match="Training requires labels"):
        fit(NodeClassifier(HAN()), EdgeList("edges.txt"))


@pytest.mark.parametrize(
    ("file", "columns", "counts"),
    [
        ("slashdot/soc-Slashdot0902.txt.gz", None, (82_168, 948_464, 78_303)),
        ("pubmed_directed/Pubmed-Diabetes.DIRECTED.cites.tab", (1, 3), (19_717, 44_338, 3)),
    ],
)
def test_real_edge_lists_match_their_published_counts(file, columns, counts, require_dataset):
    require_dataset(file.split("/")[0])
    graph = FlatGraph(EdgeList(Path(os.environ["HETAUG_DATA"], file), columns).graph)
    assert (graph.node_count, graph.edge_count, (graph.edge_index[0] == graph.edge_index[1]).sum()) == counts


def test_facebook_edges_are_directed_from_poster_to_wall_owner(tmp_path, monkeypatch):
    monkeypatch.setenv("HETAUG_DATA", str(tmp_path))
    (tmp_path / "facebook").mkdir()
    posts = gzip.compress(b"5\t9\t1100000000\n5\t9\t1100000060\n9\t9\t1100000120\n")
    (path := tmp_path / "facebook" / "facebook-wall.txt.gz").write_bytes(posts)

    assert list_edges(Facebook()) == [("9", "5"), ("9", "5"), ("9", "9")]

    path.write_bytes(posts[:-6])
    with pytest.raises(InputError, match="does not match its checksum"):
        Facebook().prepare_data()
