"""Small example tables, stored as text so that tests can modify them."""

import csv
import io
from pathlib import Path

import yaml

from hetaug_pl import Tables

ITEMS = """\
id,kind,fold,price,color,name
007,toy,train,1.5,red,Wooden train
NA,food,train,20.25,green,Green apple
12,toy,val,,red,"Train, electric"
40,food,val,1000.5,,Apple pie
b-9,toy,test,3,blue,O'Neill kite
#5,food,test,4,green,Pear
77,,,2,red,Toy apple
"""
ORDERS = """\
buyer,item,count
ann,007,2
ann,12,1
bob,NA,0.5
bob,40,1
bob,40,1
NA,b-9,3
NA,#5,1
"""
ITEM_SECTION = {"file": "items.csv", "id": "id", "label": "kind", "split": "fold"}
FEATURE_COLUMNS = {"numeric": ["price"], "categorical": ["color"], "text": ["name"]}
NO_FEATURES = {"numeric": [], "categorical": [], "text": []}
BOUGHT_SECTION = {
    "file": "orders.csv",
    "source": {"user": "buyer"},
    "target": {"item": "item"},
    "weight": "count",
}


def parse_cells(text):
    """Parse CSV `text` into a list of rows."""
    return list(csv.reader(text.splitlines()))


def serialize_table(table, **dialect):
    """Format the rows of `table` as CSV text, with the `csv.writer` options in `dialect`."""
    csv.writer(buffer := io.StringIO(), **dialect).writerows(table)
    return buffer.getvalue()


def make_shop_tables(
    items=ITEMS, orders=ORDERS, item=None, bought=None, directory=".", nodes=None, edges=None, **options
):
    """Write the example tables and their schema.

    Args:
        items: The content of `items.csv`, as text or bytes.
        orders: The content of `orders.csv`, as text or bytes.
        item: Overrides for the schema section `nodes.item`.
        bought: Overrides for the schema section `edges.bought`.
        directory: The output directory.
        nodes: Additional or replacement node sections.
        edges: Additional or replacement relation sections.
        **options: Further arguments of `Tables`.

    Returns:
        The `Tables` data module.
    """
    (directory := Path(directory)).mkdir(exist_ok=True)
    for name, content in (("items.csv", items), ("orders.csv", orders)):
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    schema = {
        "target": "item",
        "nodes": {"item": ITEM_SECTION | FEATURE_COLUMNS | (item or {}), "user": {}} | (nodes or {}),
        "edges": {"bought": BOUGHT_SECTION | (bought or {})} | (edges or {}),
    }
    (directory / "graph.yaml").write_text(yaml.safe_dump(schema, sort_keys=False))
    return Tables(directory / "graph.yaml", **options)
