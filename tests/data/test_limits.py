"""Tests of inputs that exceed each documented limit, in a process with a memory limit."""

import json
import os
import subprocess
import sys

import pytest
from shop_tables import ITEMS, NO_FEATURES, make_shop_tables

MEMORY_LIMITED_SCRIPT = """
import json, resource, sys
import psutil
from hetaug_pl.cli import main

limit = psutil.Process().memory_info().data + 2**31  # the baseline depends on the library builds
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as error:
        print(error.code)
"""


def make_items_csv(labels):
    return ITEMS + "".join(f"n{index},{label},train,1,red,x\n" for index, label in enumerate(labels))


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA counts mapped memory only on Linux")
def test_exceeded_limits_are_reported_before_memory_is_exhausted():
    make_shop_tables(make_items_csv(range(6000)), directory="classes")
    multilabel_options = NO_FEATURES | {"label_separator": "|"}
    make_shop_tables(
        make_items_csv(f"a|{index % 4000}" for index in range(130_000)),
        item=multilabel_options,
        directory="cells",
    )
    make_shop_tables(ITEMS + f"long,toy,train,1,red,{'x' * 2**24}\n", directory="row")
    tables_fit = "fit --model.backbone=GCN --data=Tables --data.schema="
    graphon_fit = "fit --model.backbone=GCN --data=Demo --data.papers=40000 --model.augmenter=IntraMetapath"
    graphon_fit += " --model.augmenter.metapaths=[PVP] --model.augmenter.estimator="
    commands = {
        f"{tables_fit}classes/graph.yaml": "2 to 5,000 classes",
        f"{tables_fit}cells/graph.yaml": "exceeds 500,000,000",
        f"{tables_fit}row/graph.yaml": "is longer than 16,777,216 bytes",
        "grid --data=Demo --backbones=GCN --augmenters=[null] --seeds=1000000000": "the limit is 100,000",
        f"{graphon_fit}GWB --model.augmenter.estimator.iterations=1 --model.augmenter.edges_per_node=null": (
            "100,000,000"
        ),
        "fit --model.backbone=GCN --data=Demo --data.papers=1000000000": "Out of memory",
    }

    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, json.dumps([command.split() for command in commands])],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )

    assert process.stdout.split() == ["2"] * len(commands), process.stderr
    errors = [line for line in process.stderr.splitlines() if line.startswith("error:")]
    for error, expected in zip(errors, commands.values(), strict=True):
        assert expected in error
