"""Tests of a study's number of workers and of its termination."""

import signal
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from helpers import wait_until

from hetaug_pl import GCN, Augmenter, grid
from hetaug_pl.cli import main
from hetaug_pl.study.executors import factory, resources
from hetaug_pl.study.executors.ray_cluster import RayExecutor
from hetaug_pl.utils.signals import SigtermExit

GIB = 2**30


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Simulate a host with 16 cores and 256 GiB free, and return a function that writes its cgroup files."""
    monkeypatch.setattr("loky.cpu_count", lambda: 16)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=256 * GIB))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=GIB))
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)

    def write_files(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    ("files", "expected_gib"),
    [
        ({}, 256),
        ({"membership": "0::/", "memory.max": "max", "memory.current": GIB}, 256),
        ({"membership": "0::/", "memory.max": 4 * GIB, "memory.current": GIB}, 3),
        (
            {
                "membership": "0::/job/step",
                "job/step/memory.max": "max",
                "job/memory.max": 8 * GIB,
                "job/memory.current": 7 * GIB,
                "job/memory.stat": f"anon {2 * GIB}\nactive_file {GIB}\ninactive_file {4 * GIB}",
            },
            6,
        ),
        (
            {
                "membership": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/",
                "memory/memory.limit_in_bytes": 6 * GIB,
                "memory/memory.usage_in_bytes": 3 * GIB,
                "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GIB}",
            },
            5,
        ),
        ({"membership": "4:memory:/", "memory/memory.limit_in_bytes": 2**63 - 4096}, 256),
    ],
)
def test_available_memory_follows_the_cgroup_limit(files, expected_gib, write_cgroups):
    write_cgroups(files)
    assert resources.get_available_memory() == expected_gib * GIB


@pytest.mark.parametrize(
    ("variables", "expected_count"),
    [
        ({}, 16),
        ({"SLURM_MEM_PER_NODE": "0"}, 16),
        ({"SLURM_MEM_PER_NODE": "4096"}, 3),
        ({"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_ON_NODE": "8"}, 7),
        ({"SLURM_CPUS_ON_NODE": "4"}, 4),
    ],
)
@pytest.mark.usefixtures("write_cgroups")
def test_worker_count_follows_the_slurm_allocation(variables, expected_count, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(factory, "ProcessExecutor", lambda gpus, thread_count: gpus)
    assert (
        len(factory.create_local_executor(None, "cpu", [SimpleNamespace(pickled=b"")], 100)) == expected_count
    )


@pytest.mark.parametrize(
    ("outputs", "workers", "expected_gpus"),
    [
        (["Default, 80000"], None, [0] * 8),
        (["Default, 80000"] * 3, None, [0, 1, 2] * 5 + [0]),
        (["Default, 13000", "Default, 1000"], None, [0, 1, 0, 0]),
        (["Exclusive_Process, 80000"] * 2, None, [0, 1]),
        (["Default, [N/A]", FileNotFoundError()], None, [0, 1]),
        (["Default, 1000"] * 2, 3, [0, 1, 0]),
    ],
)
@pytest.mark.usefixtures("write_cgroups")
def test_workers_share_a_gpu_as_its_memory_and_mode_allow(outputs, workers, expected_gpus, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(outputs))
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda gpu: SimpleNamespace(uuid=gpu))
    monkeypatch.setattr("subprocess.check_output", Mock(side_effect=outputs))
    monkeypatch.setattr(factory, "ProcessExecutor", lambda gpus, thread_count: gpus)

    assert (
        factory.create_local_executor(workers, "auto", [SimpleNamespace(pickled=b"")], 100) == expected_gpus
    )


class SigtermAugmenter(Augmenter):
    def penalty(self, step):
        if step.number == 2:
            signal.raise_signal(signal.SIGTERM)
        return 0


@pytest.fixture
def default_sigterm_handler():
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGTERM, previous_handler)


@pytest.mark.parametrize(
    "command",
    [
        ["grid", "--backbones=GCN", "--augmenters=[SigtermAugmenter]"],
        ["tune", "--model.backbone=GCN", "--model.augmenter=SigtermAugmenter"],
    ],
    ids=lambda command: command[0],
)
@pytest.mark.usefixtures("default_sigterm_handler")
def test_terminated_study_prints_resume_advice(command, capsys):
    with pytest.raises(SystemExit, match="143"):
        main([*command, "--data=Demo", "--data.papers=120", "--workers=1"])

    output = capsys.readouterr().err
    assert "Run the same command again" in output
    assert "ckpt_path" not in output


def test_pending_runs_are_demand_for_the_ray_autoscaler(
    ray_cluster_address, default_sigterm_handler, demo, monkeypatch
):
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

    def count_pending_gpu_tasks():
        requests = get_cluster_resource_state(ray.experimental.internal_kv.internal_kv_get_gcs_client())
        return sum(r.count for r in requests.pending_resource_requests if "GPU" in r.request.resources_bundle)

    def terminate_at_demand(task_count):
        def wait_for_result(executor):
            wait_until(lambda: count_pending_gpu_tasks() == task_count, 30)
            signal.raise_signal(signal.SIGTERM)

        monkeypatch.setattr(RayExecutor, "wait_for_result", wait_for_result)

    terminate_at_demand(5)
    with pytest.raises(SigtermExit):
        grid(demo, GCN(), [None], seeds=5, trainer={"accelerator": "gpu"}, ray_address=ray_cluster_address)

    # The config of an autoscaler that may start 3 nodes with 2 GPUs each, and has started none.
    node_group = NodeGroupConfig(name="gpu", resources={"CPU": 8, "GPU": 2}, max_count=3)
    config = ClusterConfig(node_group_configs=[node_group])
    ray._raylet.GcsClient(address=ray_cluster_address).report_cluster_config(config.SerializeToString())
    terminate_at_demand(6)
    with pytest.raises(SigtermExit):
        grid(demo, GCN(), [None], seeds=9, ray_address=ray_cluster_address)
