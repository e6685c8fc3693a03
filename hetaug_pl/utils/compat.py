"""Every use of a private or undocumented API of torch, PyG, Lightning, jsonargparse and Ray.

None has a public equivalent. A release of one of these libraries may break this module without notice.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import hetaug_pl.utils.preload  # noqa: F401

# isort: split
import torch
from jsonargparse._common import parsing_settings
from lightning import LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from torch import Tensor
from torch_geometric.data import Data

#: The function that `__torch_function__` receives when `get_tensor_version` reads a tensor subclass.
VERSION_GETTER = Tensor._version.__get__  # type: ignore[attr-defined]


def get_tensor_version(tensor: Tensor) -> int:
    """Return the number of in-place writes to `tensor`, or 0 for an inference tensor."""
    return 0 if tensor.is_inference() else tensor._version


def multiply_all(tensors: Sequence[Tensor], factor: Tensor | float) -> Sequence[Tensor]:
    """Return each of `tensors` times the scalar `factor`, with one kernel launch on a GPU."""
    return torch._foreach_mul(list(tensors), factor)


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    """Return whether a hook is registered to run before or after each step of `optimizer`."""
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def get_homogeneous_type_names(data: Data) -> tuple[Any, Any]:
    """Return the node types and the edge types that `HeteroData.to_homogeneous` stored in `data`, if any."""
    attributes = vars(data.stores[0])
    return attributes.get("_node_type_names"), attributes.get("_edge_type_names")


def has_trainer(module: LightningModule) -> bool:
    """Return whether `module` is attached to a trainer."""
    return module._trainer is not None


def exclude_from_ddp(module: LightningModule, names: list[str]) -> None:
    """Stop `DistributedDataParallel` from synchronizing the buffers of `module` that `names` lists."""
    module._ddp_params_and_buffers_to_ignore = names  # type: ignore[assignment]


def get_total_batch_index(trainer: Trainer) -> int:
    """Return the number of training batches so far. Unlike `global_step`, it counts accumulated ones."""
    return trainer.fit_loop.epoch_loop.total_batch_idx


def dump_checkpoint(trainer: Trainer) -> dict[str, Any]:
    """Return the checkpoint that `trainer.save_checkpoint` would write."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def detects_anomalies(trainer: Trainer) -> bool:
    """Return the `detect_anomaly` option of `trainer`."""
    return trainer._detect_anomaly


def get_model_registry(trainer: Trainer) -> str | None:
    """Return the `model_registry` option of `trainer`."""
    return trainer._model_registry


def get_cluster_environment(trainer: Trainer) -> ClusterEnvironment:
    """Return the environment plugin of `trainer`, which a single-device strategy does not expose."""
    return trainer._accelerator_connector.cluster_environment


def disable_fork_launcher(trainer: Trainer) -> None:
    """Stop a process that `trainer` has forked or spawned from launching the ranks again."""
    if not isinstance(trainer.strategy.launcher, _SubprocessScriptLauncher):
        trainer.strategy._launcher = None


class _ExplicitCheckpointConnector(_CheckpointConnector):
    @property
    def _hpc_resume_path(self) -> None:
        return None


def disable_hpc_resume(trainer: Trainer) -> None:
    """Stop `trainer` from loading any `hpc_ckpt_*.ckpt` in `default_root_dir`, which runs share.

    Lightning does that whenever `ckpt_path` is `None` and SLURM's variables are set, with any plugin.
    """
    trainer._checkpoint_connector.__class__ = _ExplicitCheckpointConnector


@contextmanager
def preserve_parsing_settings() -> Iterator[None]:
    """Undo the calls of jsonargparse's `set_parsing_settings` in the block, which are global."""
    with ExitStack() as stack:
        stack.callback(parsing_settings.update, dict(parsing_settings))
        yield


def is_torch_seeded() -> bool:
    """Return whether `torch.manual_seed` has been called, which also seeds the CUDA generators."""
    if torch.cuda.is_initialized():
        return torch.cuda.initial_seed() == torch.initial_seed()
    return torch.cuda._lazy_seed_tracker.manual_seed_all_cb is not None


def get_ray_max_resources() -> dict[str, int]:
    """Return the resources up to which the connected Ray cluster can scale. A fixed cluster has none."""
    from ray._private.state import state

    return state.get_max_resources_from_cluster_config() or {}


class BaseCLI(LightningCLI):
    """A `LightningCLI` that leaves `ckpt_path` to its subclass.

    Lightning would let the hyperparameters in the checkpoint override the command line.
    """

    def get_subcommand_parser(self, command: str) -> LightningArgumentParser:
        """Return the parser of the subcommand `command`."""
        return self._parser(command)

    def _parse_ckpt_path(self) -> None:
        pass
