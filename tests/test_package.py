"""Tests of the package's exports, and of the process-wide state after its import and its calls."""

import csv
import logging
import os
import random
import signal
import subprocess
import sys
import warnings
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from helpers import make_fast_augmenter
from shop_tables import make_shop_tables

import hetaug_pl
from hetaug_pl import GCN, MAHGA, NodeClassifier, fit, predict


def test_all_lists_exactly_the_exports():
    for module in (hetaug_pl, hetaug_pl.exports):
        names = [n for n in dir(module) if n[0] != "_" and not isinstance(getattr(module, n), ModuleType)]
        assert sorted(hetaug_pl.__all__) == names
    assert hetaug_pl.__version__ == version("hetaug_pl")


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)


def test_help_and_version_do_not_import_torch():
    process = run_python("""
import sys
from hetaug_pl.cli import main
main(["--help"])
main(["--version"])
assert not {"torch", "numpy", "jsonargparse"} & set(sys.modules)
""")
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.splitlines()[-1] == version("hetaug_pl")


def test_exports_load_on_first_use_and_keep_the_seed_and_the_process_state():
    process = run_python("""
import gc, os, warnings
import hetaug_pl, lightning, torch
torch.manual_seed(2**40)
variables = dict(os.environ)
assert hetaug_pl.graph.Schema is hetaug_pl.Schema
from hetaug_pl import *
assert grid is hetaug_pl.grid and not hasattr(hetaug_pl, "missing")
assert hetaug_pl.utils.seeding.get_root_seed() == 2**40
assert not [entry for entry in warnings.filters if "jit.script" in str(entry)]
assert dict(os.environ) == variables
assert gc.isenabled() and not gc.get_freeze_count()
""")
    assert (process.returncode, process.stderr) == (0, "")


def test_submodule_import_is_silent_and_allows_stored_class_paths():
    process = run_python("""
import gc
gc.disable()
from hetaug_pl.backbones import Backbone
from hetaug_pl.core.allowlist import restrict_class_paths
from hetaug_pl.utils.seeding import DEFAULT_SEED, get_root_seed
from jsonargparse import ArgumentParser
parser = ArgumentParser()
parser.add_argument("--backbone", type=Backbone)
with restrict_class_paths():
    parser.parse_args(["--backbone=hetaug_pl.GCN"])
assert get_root_seed() == DEFAULT_SEED and not gc.isenabled()
""")
    assert (process.returncode, process.stderr) == (0, "")


def test_modules_that_import_pyg_import_preload_first():
    root = Path(hetaug_pl.__file__).parent
    for path in root.rglob("*.py"):
        head, separator, _ = path.read_text().partition("\nfrom torch_geometric")
        subpackage = root / path.relative_to(root).parts[0] / "__init__.py"
        if separator and "import hetaug_pl.utils.preload" not in head:
            assert "import hetaug_pl.utils.preload" in subpackage.read_text(), path


def test_interrupt_during_the_imports_exits_without_a_traceback():
    process = run_python("""
import signal, sys
from hetaug_pl.cli import main
def interrupt_import(event, args):
    if event == "import" and args[0] == "torch.nn":
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt_import)
sys.argv[1:] = ["fit"]
main()
""")
    assert (process.returncode, process.stderr) == (130, "\nInterrupted.\n")


def get_process_state():
    return {
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "log levels": [
            logging.getLogger(name).level for name in ("", "lightning.pytorch", "lightning.fabric")
        ],
        "signal handlers": [signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)],
        "generators": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        "torch": (torch.get_num_threads(), torch.backends.mkldnn.enabled, torch.is_grad_enabled()),
        "csv field limit": csv.field_size_limit(),
        "import path": list(sys.path),
    }


def test_fit_and_predict_leave_the_process_state_unchanged(demo):
    for module in ("hetaug_pl.data.tables.builder", "pyarrow.parquet"):  # a library's import may add filters
        import_module(module)
    expected = get_process_state()

    for data in (demo, make_shop_tables()):
        fit(model := NodeClassifier(GCN(), make_fast_augmenter(MAHGA)), data, {"max_epochs": 2})
        predict(model, data, "predictions.csv")

    assert get_process_state() == expected
