"""Fixtures and Hypothesis settings for all tests."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from hetaug_pl import Demo

settings.register_profile("fast", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("fast")


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path, monkeypatch):
    """Seed torch, change into a temporary working directory, and keep W&B offline."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "hetaug_pl.graph.neighborhood.MIN_SHARED_ENTRIES", 0
    )  # so that small graphs cover set sharing
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))


@pytest.fixture
def require_dataset(pytestconfig, monkeypatch):
    """Return a function that skips the test if a dataset is missing, or fails it with HETAUG_REQUIRE_DATA."""

    def require_directory(name):
        root = Path(os.environ.get("HETAUG_DATA", "missing")).expanduser()
        root = pytestconfig.invocation_params.dir / root
        if not (root / name).is_dir():
            abort_test = pytest.fail if os.environ.get("HETAUG_REQUIRE_DATA") else pytest.skip
            abort_test(f"HETAUG_DATA={root} has no directory {name}/")
        monkeypatch.setenv("HETAUG_DATA", str(root))

    return require_directory


@pytest.fixture
def force_gpu_code_paths(monkeypatch):
    """Force CPU tensors through the GPU code paths."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)


@pytest.fixture(params=["cpu", "gpu_code_paths"])
def device_code_paths(request):
    """Run the test once with the CPU code paths, and once with the GPU code paths."""
    if request.param == "gpu_code_paths":
        request.getfixturevalue("force_gpu_code_paths")


@pytest.fixture
def demo():
    """Return a small synthetic data module."""
    return Demo(papers=120)


@pytest.fixture
def ray_cluster_address(monkeypatch):
    """Start a private Ray cluster on loopback, and yield its address."""
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.setenv(name, "0")
    from ray.cluster_utils import Cluster

    # The API server queries cloud metadata addresses, even with usage statistics disabled.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    options = {"num_cpus": 2, "num_gpus": 0, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    ray_cluster = Cluster(initialize_head=True, head_node_args=options | {"object_store_memory": 2**28})
    yield ray_cluster.address
    ray_cluster.shutdown()
