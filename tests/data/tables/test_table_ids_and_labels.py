"""Tests of id and label validation, id lists, and label leak detection."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from shop_tables import serialize_table

from hetaug_pl import InputError, Tables

ROW_COUNT = 120
CLASSES = ["jazz", "folk", "rock"]
LABELS = CLASSES * (ROW_COUNT // 3)
RELATION = "user", "likes", "item"


def repeat_values(values):
    return [values[index % len(values)] for index in range(ROW_COUNT)]


def make_tables(users=("u1", "u2", "u3", "u4"), labels=LABELS, feature=None, item=(), likes=(), user=()):
    """Write one edge row per item. `users`, `labels` and `feature` repeat to fill the rows."""
    ids = [f"i{index}" for index in range(ROW_COUNT)]
    rows = zip(ids, repeat_values(labels), repeat_values(feature or [""]), strict=True)
    Path("items.csv").write_text(serialize_table([("id", "label", "feature"), *rows]))
    if isinstance(users, pa.Array):
        file = "likes.parquet"
        users = users.take(np.arange(ROW_COUNT) % len(users))
        parquet.write_table(pa.table({"user": users, "item": ids}), file)
    else:
        rows = zip(repeat_values(users), ids, range(ROW_COUNT), repeat_values(labels), strict=True)
        Path(file := "likes.csv").write_text(serialize_table([("user", "item", "weight", "copy"), *rows]))
    schema = {
        "target": "item",
        "nodes": {
            "item": {"file": "items.csv", "id": "id", "label": "label", **dict(item)},
            "user": dict(user),
        },
        "edges": {
            "likes": {"file": file, "source": {"user": "user"}, "target": {"item": "item"}, **dict(likes)}
        },
    }
    Path("graph.yaml").write_text(json.dumps(schema))
    return Tables("graph.yaml")


def write_users(ids):
    Path("users.csv").write_text(serialize_table([["id"], *([user_id] for user_id in ids)]))
    return {"file": "users.csv", "id": "id"}


def get_user_ids(data):
    _ = data.graph
    return json.loads(data.encoding["plain"])["ids"]["user"]


def get_users_of_item(data, item_index):
    users, items = data.graph[RELATION].edge_index
    return [get_user_ids(data)[index] for index in users[items == item_index]]


@pytest.mark.parametrize(
    ("users", "message"),
    [
        (["3.30612E+11", "17"], r"'3.30612E\+11' was stored as a floating-point number"),
        (["3,30612E+11"], "was stored as a floating-point number"),
        ([repr(float(2**62))], "was stored as a floating-point number"),
        ([f"{2**62:.1f}"], "was stored as a floating-point number"),
        ([f"71234567890123{digit}0000" for digit in range(7)], "was stored as a floating-point number"),
        (pa.array([2.0**62, None]), "was stored as a floating-point number"),
        (pa.array([2.0**25], pa.float32()), "was stored as a floating-point number"),
        (["ann", "Ann"], "'ann' could be the same as 'Ann' in .*likes.csv"),
        (["042", "42"], "'42' could be the same as '042'"),
        (["ann", "ann."], "could be the same as"),
        (["+4420", "4420"], "could be the same as"),
        (["1,200", "1200"], "could be the same as"),
        (["ann", "ann\N{ZERO WIDTH SPACE}"], "could be the same as"),
        (["38", "38.0", "38.1"], "'38' and '38.0' could be one number or two codes"),
        (["a|b", "b|c"], r"""'a\|b' contains a list separator. Set `id_separator: "\|"`"""),
        (["a;b", "c", "d;e;f"], 'id_separator: ";"'),
        (["a, b", "b, c", "a"], 'id_separator: ","'),
        (["u1 u2", "u1", "u2"], 'id_separator: " "'),
        (["['a', 'b']"], "is a serialized list"),
        (["u1", "NULL"], r"a row has no id \('NULL'\)"),
        (["1", "2", "NA"], r"a row has no id \('NA'\)"),
    ],
)
def test_ambiguous_ids_raise_input_error(users, message):
    with pytest.raises(InputError, match=f"column user: .*{message}"):
        _ = make_tables(users).graph


@pytest.mark.parametrize(
    "users",
    [
        ["oauth|17", "oauth|18", "ldap|17", "ldap|19"],
        ["Lee, Ann", "Lee, Bo", "Ito, Ann", "Ito, Ken"],
        ["qZ4kP", "Qz4Kp", "x7YbA", "mm2Xc"],
        ["12E45", "1e+05", "99999", "1e5"],
        [str(2**62 + offset) for offset in range(8)],
        ["NA", "DE", "FR", "None"],
    ],
)
def test_unusual_ids_are_distinct_nodes(users):
    assert get_user_ids(make_tables(users)) == sorted(users)


def test_rounded_ids_in_a_node_table_raise_input_error():
    for ids in (["1.5E+12", "1.6E+12"], ["1.5E+12", "1.5E+12"]):
        with pytest.raises(
            InputError, match=r"users.csv, column id: the id '1.5E\+12' was stored as a float"
        ):
            _ = make_tables(user=write_users(ids)).graph


def test_node_table_keeps_similar_ids_distinct():
    users = ["a", "A", "01", "1", "a|A"]
    assert get_user_ids(make_tables(users, user=write_users(users))) == users


@pytest.mark.parametrize(("policy", "variant"), list(product(["add", "drop"], ["U1", "7"])))
def test_variant_of_a_listed_id_is_neither_added_nor_dropped(policy, variant):
    data = make_tables(["u1", "07", variant], user=write_users(["u1", "07"]), likes={"unknown": policy})
    with pytest.raises(InputError, match=f"'{variant}' is unknown, but '(u1|07)' is known"):
        _ = data.graph


def test_natural_language_ids_match_in_any_case():
    data = make_tables(["Film noir", "film  noir", "Funny", "funny"])
    assert [get_users_of_item(data, index) for index in range(4)] == [["Film noir"]] * 2 + [["Funny"]] * 2


def test_ids_of_a_checkpoint_are_not_validated_again():
    data = make_tables(["a", "b", "c", "d", "e"])
    state = json.loads(data.encoding["plain"])
    state["ids"]["user"] = users = ["1.5E+12", "A", "NULL", "a", "a|A"]
    encoding = data.encoding | {"plain": json.dumps(state)}

    (data := make_tables(users)).set_encoding(encoding)
    assert data.graph[RELATION].edge_index[0, :5].tolist() == [0, 1, 2, 3, 4]
    (data := make_tables(["null", "a"], likes={"unknown": "drop"})).set_encoding(encoding)
    assert data.graph[RELATION].num_edges == ROW_COUNT // 2


def test_id_separator_gives_an_edge_per_id():
    data = make_tables(["a| b|", "", "c", "b|c"], likes={"id_separator": "|", "weight": "weight"})
    assert [get_users_of_item(data, index) for index in range(4)] == [["a", "b"], [], ["c"], ["b", "c"]]
    assert data.graph[RELATION].edge_weight[:5].tolist() == [0, 0, 2, 3, 3]


def test_parquet_list_gives_an_edge_per_id():
    data = make_tables(pa.array([[5, 6], [], None, [7, None]]))
    assert [get_users_of_item(data, index) for index in range(4)] == [["5", "6"], [], [], ["7"]]


def test_lists_in_both_columns_give_all_pairs_up_to_a_limit(monkeypatch):
    data = make_tables(likes={"id_separator": "|"})
    Path("likes.csv").write_text("user,item\na|b,i3|i4|i5\nc,i0\n")
    assert data.graph[RELATION].edge_index.tolist() == [[0, 0, 0, 1, 1, 1, 2], [3, 4, 5, 3, 4, 5, 0]]
    monkeypatch.setattr("hetaug_pl.data.tables.edges.MAX_EXPANDED_EDGE_COUNT", 6)
    with pytest.raises(InputError, match="expand to 7 edges; the limit is 6"):
        _ = Tables("graph.yaml").graph


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0.5", "2.25", "3", "NA"], "such as '0.5', look like a regression target.*`task: classification`"),
        (["$1.50", "$2.75"], "regression target"),
        (["1,5", "2,75"], "regression target"),
        ([str(1000 + 37 * index) for index in range(ROW_COUNT)], "regression target"),
        (["38", "38.0", "38.00"], "'38' and '38.0' are numerically equal labels.*`task: classification`"),
        (["38", "38.0", "40"], "'38' and '38.0' are numerically equal labels"),
        (["01", "1", "2"], "'1' and '01' differ only in spacing, punctuation or number format"),
        (["jazz|folk", "rock|folk"], r'label_separator: "\|"'),
        (["jazz, folk", "folk, rock", "jazz, rock"], 'label_separator: ","'),
    ],
)
def test_ambiguous_labels_raise_input_error(labels, message):
    with pytest.raises(InputError, match=f"items.csv, column label: .*{message}"):
        _ = make_tables(["u"], labels).graph


@pytest.mark.parametrize(
    ("labels", "task", "expected"),
    [
        (["0.5", "1.0", "1.5"], "classification", ["1", "0.5", "1.5"]),
        (["38", "38.0", "38.00"], "classification", ["38", "38.0", "38.00"]),
        (["1.0", "2.0"], None, ["1", "2"]),
        (["1", "2", "1.0", "2.0"], None, ["1", "2"]),
        (["Salem, OR", "Bend, OR", "Arts, Crafts"], None, ["Arts, Crafts", "Bend, OR", "Salem, OR"]),
    ],
)
def test_class_codes_are_parsed_as_classes(labels, task, expected):
    data = make_tables(["u"], labels, item={"task": task})
    assert data.classes == expected
    assert data.graph["item"].y.bincount().tolist() == [ROW_COUNT // len(expected)] * len(expected)


def test_regression_task_raises_input_error():
    with pytest.raises(InputError, match="`task: regression` is not supported yet"):
        _ = make_tables(labels=["1.5", "2.5"], item={"task": "regression"}).graph


@pytest.mark.parametrize(
    "users",
    [
        [name.upper() for name in CLASSES],
        ["other", *LABELS[1:]],
        [*["folk"] * 6, *LABELS[6:]],
        ["g1", "g2", "g3"],
        ["g2", *(["g1", "g2", "g3"] * 40)[1:]],
        [f"{label}|tag{index % 7}|tag{7 + index % 5}" for index, label in enumerate(LABELS)],
    ],
)
def test_relation_that_copies_the_labels_raises_input_error(users):
    with pytest.raises(InputError, match="column label: the user nodes leak the labels"):
        _ = make_tables(users, likes={"id_separator": "|"}).graph


@pytest.mark.parametrize("users", [["A|B", "B", "C|A", "C"], ["x|y", "y", "z|x", "z"]])
def test_relation_that_copies_multi_label_targets_raises_input_error(users):
    options = {"item": {"label_separator": "|"}, "likes": {"id_separator": "|"}}
    with pytest.raises(InputError, match="the user nodes leak the labels"):
        _ = make_tables(users, ["a|b", "b", "c|a", "c"], **options).graph


@pytest.mark.parametrize(
    ("kind", "labels", "feature"),
    [
        ("categorical", LABELS, ["Rock", *(label.title() for label in LABELS[1:])]),
        ("text", LABELS, LABELS),
        ("numeric", ["0", "1"], ["0.0", "1.0"]),
    ],
)
def test_feature_that_copies_the_labels_raises_input_error(kind, labels, feature):
    with pytest.raises(InputError, match=r"items\.csv, column feature leaks the labels"):
        _ = make_tables(["u"], labels, feature, item={kind: ["feature"]}).graph


def test_label_copy_in_a_matrix_weight_or_side_table_raises_input_error():
    np.save("x.npy", np.stack([np.arange(ROW_COUNT), np.arange(ROW_COUNT) % 3], axis=1))
    with pytest.raises(InputError, match=r"x\.npy, feature 1 leaks the labels"):
        _ = make_tables(labels=["0", "1", "2"], item={"features": "x.npy"}).graph
    with pytest.raises(InputError, match=r"likes\.csv, column copy leaks the labels"):
        _ = make_tables(labels=["1", "2", "3"], likes={"weight": "copy"}).graph
    feature_table = {"file": "likes.csv", "id": "user", "categorical": ["copy"]}
    with pytest.raises(InputError, match=r"likes\.csv, column copy leaks the labels"):
        _ = make_tables([f"u{index}" for index in range(ROW_COUNT)], user=feature_table).graph


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (LABELS, [f"shop{index}" for index in range(6)]),
        (LABELS, [*["folk"] * 24, *LABELS[24:]]),
        (["yes"] * 4 + ["no"] * 116, ["no"] * 116 + ["yes"] * 4),
    ],
)
def test_strong_predictor_is_not_a_leak(labels, values, caplog):
    data = make_tables(values, labels, values, item={"categorical": ["feature"]})
    assert data.graph["item"].x.shape == (ROW_COUNT, len(set(values)))
    assert not caplog.text


def test_feature_that_determines_the_class_is_used_and_reported(caplog):
    data = make_tables(feature=["p", "q", "r"], item={"categorical": ["feature"]})
    assert data.graph["item"].x[:3].tolist() == np.eye(3).tolist()
    assert "column feature maps one-to-one to the labels" in caplog.text
