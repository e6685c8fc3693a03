"""Tests that the private APIs of the installed libraries behave as `compat` assumes."""

from pathlib import Path

import pytest
import torch
from helpers import make_small_graph
from jsonargparse import ArgumentError, ArgumentParser, set_parsing_settings
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import distributed
from torch_geometric.data import Data

from hetaug_pl.utils import compat

OPTIONS = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def test_tensor_version_counts_inplace_writes():
    tensor = torch.zeros(2)
    tensor[:1].add_(1)
    with torch.inference_mode():
        assert [compat.get_tensor_version(t) for t in (tensor, torch.zeros(2).add_(1))] == [1, 0]


def test_multiply_all_scales_each_tensor():
    products = compat.multiply_all([torch.ones(2), torch.ones(1)], torch.tensor(3.0))
    assert [product.tolist() for product in products] == [[3, 3], [3]]


def test_homogeneous_graph_keeps_its_type_names():
    graph = make_small_graph()
    assert compat.get_homogeneous_type_names(graph.to_homogeneous([], [])) == graph.metadata()
    assert compat.get_homogeneous_type_names(Data()) == (None, None)


def test_trainer_options_are_readable():
    environment = LightningEnvironment()
    trainer = Trainer(detect_anomaly=True, plugins=[environment], **OPTIONS)
    assert compat.detects_anomalies(trainer) is True
    assert compat.get_model_registry(trainer) is None
    assert compat.get_cluster_environment(trainer) is environment


def test_batch_index_and_checkpoint_follow_training():
    indices, model = [], BoringModel()
    callback = LambdaCallback(
        on_train_batch_start=lambda t, *_: indices.append(compat.get_total_batch_index(t))
    )
    trainer = Trainer(
        max_epochs=2, limit_train_batches=2, accumulate_grad_batches=2, callbacks=callback, **OPTIONS
    )
    assert not compat.has_trainer(model)

    trainer.fit(model)
    trainer.save_checkpoint("saved.ckpt")

    assert compat.has_trainer(model)
    assert indices == [0, 1, 2, 3]
    assert compat.dump_checkpoint(trainer).keys() == torch.load("saved.ckpt").keys()


def test_ddp_ignores_excluded_buffers(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = BoringModel()
    model.cached, model.shared = torch.nn.Buffer(torch.zeros(1)), torch.nn.Buffer(torch.zeros(2))
    compat.exclude_from_ddp(model, ["cached"])
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        assert list(torch.nn.parallel.DistributedDataParallel(model).named_module_buffers) == ["shared"]
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize(("strategy", "has_launcher"), [("ddp", True), ("ddp_spawn", False)])
def test_only_the_fork_launcher_is_disabled(strategy, has_launcher):
    compat.disable_fork_launcher(trainer := Trainer(strategy=strategy, devices=2, **OPTIONS))
    assert (trainer.strategy.launcher is not None) == has_launcher


def test_hpc_checkpoint_is_not_found():
    Path("hpc_ckpt_1.ckpt").touch()
    trainer = Trainer(default_root_dir=".", **OPTIONS)
    assert trainer._checkpoint_connector._hpc_resume_path
    compat.disable_hpc_resume(trainer)
    assert trainer._checkpoint_connector._hpc_resume_path is None


def test_parsing_settings_are_restored():
    parser, args = ArgumentParser(exit_on_error=False), ["--callback=lightning.pytorch.callbacks.Timer"]
    parser.add_argument("--callback", type=Callback)
    with compat.preserve_parsing_settings():
        set_parsing_settings(import_path_denylist=["*"])
        with pytest.raises(ArgumentError):
            parser.parse_args(args)
    assert parser.parse_args(args).callback.class_path.endswith("Timer")


def test_fixed_ray_cluster_has_no_scaling_limit(ray_cluster_address):
    import ray

    with ray.init(ray_cluster_address):
        assert compat.get_ray_max_resources() == {}


def test_base_cli_overrides_an_existing_method():
    assert hasattr(compat.LightningCLI, "_parse_ckpt_path")
