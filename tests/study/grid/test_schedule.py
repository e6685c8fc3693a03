"""Tests of the order of a grid's runs."""

from hetaug_pl.study.grid.schedule import RunSpec, Schedule
from hetaug_pl.study.plan import CellKey


def test_schedule_completes_a_partly_finished_seed_first():
    runs = [
        RunSpec(CellKey("Demo", backbone, "none"), seed, None, None, f"{backbone}{seed}", f"{backbone}{seed}")
        for backbone in ("GCN", "GAT")
        for seed in range(3)
    ]
    schedule = Schedule(runs, finished_keys={"GCN0", "GAT0", "GCN1"})

    assert [schedule.pop_run().key for _ in range(3)] == ["GAT1", "GCN2", "GAT2"]
