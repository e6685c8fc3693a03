"""Smoke tests of the benchmark scripts that need no peer environment."""

import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import read_csv_rows

SCRIPT_DIRECTORY = Path(__file__).parents[1] / "scripts" / "speed"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts require Linux")


@pytest.fixture(autouse=True)
def _add_script_directory(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT_DIRECTORY)


def run_script(monkeypatch, name, arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    import_module(name).main()


@pytest.mark.parametrize("name", sorted({p.stem for p in SCRIPT_DIRECTORY.glob("*.py")} - {"peer_openhgnn"}))
def test_script_imports(name):
    assert Path(import_module(name).__file__).parent == SCRIPT_DIRECTORY


def test_compare_measures_each_cell_once_and_summarizes_the_ratios(monkeypatch, capsys):
    def run_jobs_in_process(command, environment, jobs):
        measure_epochs, protocol = import_module(command[1].stem).measure_epochs, import_module("protocol")
        return [protocol.run_job(measure_epochs, SimpleNamespace(**job), False) for job in jobs]

    monkeypatch.setattr("compare.run_jobs", run_jobs_in_process)
    arguments = "out.csv --data Demo --backbones HGT --augmenters none DropEdge --release --peers PyG"
    for _ in range(2):
        run_script(monkeypatch, "compare", f"{arguments} --settings default --epochs 2 --seconds 600")

    rows = [(row["program"], row["timed_epochs"]) for row in read_csv_rows(Path("out.csv"))]
    assert rows == [("none", "2"), ("DropEdge", "2"), ("PyG", "2")]
    output = capsys.readouterr().out
    assert "| Speedup over the fastest peer | 1 |" in output
    assert "| DropEdge / none | 1 |" in output


def test_processes_measures_each_command_once(monkeypatch):
    for _ in range(2):
        run_script(monkeypatch, "processes", "out.csv --commands help version --versions current")

    assert [row["command"] for row in read_csv_rows(Path("out.csv"))] == ["help", "version"]
