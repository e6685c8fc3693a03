"""Running training, optimizer and validation steps as CUDA graphs.

A step on a small graph is hundreds of kernels that each take less time to run than to launch.
"""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import MethodType
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.augment import Augmenter
from hetaug_pl.core.migrations import get_builtin_class
from hetaug_pl.graph.padding import keep_padding
from hetaug_pl.utils import compat
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.imports import pause_garbage_collection
from hetaug_pl.utils.seeding import seed_generators

#: Inputs that have changed this often will keep changing, so that a capture would never repay its cost.
MAX_CAPTURE_COUNT = 3
#: If a model overrides one of these, its loss, gradients or optimizer may differ from the captured ones.
OPTIMIZATION_HOOKS = ("training_step", "backward", "optimizer_zero_grad", "configure_optimizers")

Outputs = Sequence[Tensor | None]


class CUDAGraphCallback(Callback):
    """Replaces the steps of a `NodeClassifier` and its optimizer by CUDA graphs during full-batch training.

    The optimizer has a graph of its own, so that Lightning can clip the gradients and call hooks before it.

    Args:
        captures_optimizer: Whether the optimizer step is captured too, and reads the gradients without a
            backward pass. The model must then override none of `OPTIMIZATION_HOOKS`.
    """

    def __init__(self, captures_optimizer: bool) -> None:
        self.captures_optimizer, self.overrides = captures_optimizer, ExitStack()
        #: The runners of the current training run, under "train", "optimizer" and "val".
        self.runners: dict[str, CUDAGraphRunner | OptimizerGraphRunner] = {}

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        is_sampled = getattr(getattr(trainer, "datamodule", None), "seeds_per_batch", None)
        if is_sampled or not (model.replay and model.backbone.replayable):
            return
        if model.augmenter.replayable:
            buffers = list(model.augmenter.buffers())
            self._override_training_step(trainer, model, buffers)
            self._override_validation_step(model, buffers)
        elif type(model.augmenter).fix is Augmenter.fix:  # the evaluation view is the input graph
            self._override_validation_step(model, [])

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self.overrides.close()
        self.runners = {}

    def on_exception(self, trainer: Trainer, model: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, model)

    def _override_method(self, instance: object, name: str, function: Callable) -> None:
        """Replace a method of `instance` until training ends."""
        attributes = vars(instance)
        if name in attributes:
            self.overrides.callback(attributes.update, {name: attributes[name]})
        else:
            self.overrides.callback(attributes.pop, name)
        attributes[name] = function

    def _override_training_step(self, trainer: Trainer, model: Any, buffers: list[Tensor]) -> None:
        eager_loss, eager_backward, parameters = model.compute_loss, model.backward, list(model.parameters())
        step_tensor, is_replayed = torch.zeros((), dtype=torch.long, device=model.device), False

        def list_trainable() -> list[nn.Parameter]:
            return [parameter for parameter in parameters if parameter.requires_grad]

        self.runners["train"] = runner = CUDAGraphRunner(
            lambda graph: compute_gradients(eager_loss(graph, step_tensor), list_trainable()), model, buffers
        )

        def compute_loss(graph: HeteroData, step: int) -> Tensor:
            nonlocal is_replayed
            if not (is_replayed := runner.ensure_captured(graph)):
                return eager_loss(graph, step)
            step_tensor.fill_(step)
            with seed_generators(model.augmenter.root_seed, "replay", step, device=model.device):
                return attach_gradients(runner(), list_trainable())

        self._override_method(model, "compute_loss", compute_loss)
        if not self.captures_optimizer:
            return

        def has_static_gradients() -> bool:
            return is_replayed and trainer.accumulate_grad_batches == 1

        def backward(loss: Tensor, *args: Any, **kwargs: Any) -> None:
            if has_static_gradients():
                for parameter, gradient in zip(list_trainable(), runner.outputs[1:], strict=True):
                    parameter.grad = gradient
            else:
                eager_backward(loss, *args, **kwargs)

        (optimizer,) = trainer.optimizers
        self.runners["optimizer"] = optimizer_runner = OptimizerGraphRunner(optimizer)

        def step(_optimizer: torch.optim.Optimizer, closure: Callable[[], Any] | None = None) -> Any:
            loss = closure() if closure else None
            if has_static_gradients() and optimizer_runner.ensure_captured():
                optimizer_runner()
            else:
                optimizer_runner.eager_step()
            return loss

        self._override_method(model, "backward", backward)
        # The default is slower, because it iterates over all modules.
        self._override_method(model, "on_validation_model_zero_grad", optimizer.zero_grad)
        if not compat.has_step_hooks(optimizer):
            # A learning rate scheduler requires a bound method.
            self._override_method(optimizer, "step", MethodType(step, optimizer))

    def _override_validation_step(self, model: Any, buffers: list[Tensor]) -> None:
        eager_outputs = model.compute_split_outputs
        self.runners["val"] = runner = CUDAGraphRunner(partial(eager_outputs, split="val"), model, buffers)

        def compute_split_outputs(graph: HeteroData, split: str) -> Outputs:
            is_captured = split == "val" and runner.ensure_captured(graph)
            return runner() if is_captured else eager_outputs(graph, split)

        self._override_method(model, "compute_split_outputs", compute_split_outputs)


class CUDAGraphRunner:
    """Replays a function of a graph and a model, for as long as their tensors stay the same.

    Everything that varies between calls must be in tensors. A function that synchronizes with the host is
    not captured. Each call overwrites the outputs of the previous one.

    Args:
        function: The function to capture.
        model: The classifier whose parameters it reads.
        buffers: Further tensors, from which it builds cached index structures.
    """

    def __init__(
        self, function: Callable[[HeteroData], Outputs], model: Any, buffers: Iterable[Tensor]
    ) -> None:
        self.function, self.model, self.parameters = function, model, list(model.parameters())
        self.buffers, self.capture_count, self.is_synchronizing = list(buffers), 0, False
        self.key: Hashable = None

    def ensure_captured(self, graph: HeteroData) -> bool:
        """Capture the function on `graph` if necessary, and return whether a capture for it exists."""
        tensors = [value for store in graph.stores for value in store.values() if isinstance(value, Tensor)]
        key = (
            tuple((id(tensor), compat.get_tensor_version(tensor)) for tensor in (*tensors, *self.buffers)),
            tuple((p.data_ptr(), p.requires_grad) for p in self.parameters),
        )
        if key != self.key and self.capture_count < MAX_CAPTURE_COUNT and not self.is_synchronizing:
            device = tensors[0].device
            with (
                keep_padding(supports_edge_masks(self.model.backbone)),
                seed_generators("rehearsal", device=device),
            ):
                self.is_synchronizing = self._run_warmup(graph, _get_stream(device))
                if not self.is_synchronizing:
                    # The capture reads these tensors, and the index structures that are cached for them.
                    self.key, self.inputs, self.capture_count = key, tensors, self.capture_count + 1
                    self.cuda_graph, self.outputs = capture_graph(partial(self.function, graph), device)
        return key == self.key

    def __call__(self) -> Outputs:
        self.cuda_graph.replay()
        return self.outputs

    def _run_warmup(self, graph: HeteroData, stream: torch.cuda.Stream) -> bool:
        """Build the index structures, and return whether the function still synchronizes after that.

        A synchronization would break the capture, and the GPU's generator for the rest of the process.
        """
        saved_buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        stream.wait_stream(torch.cuda.current_stream(stream.device))
        try:
            with torch.cuda.stream(stream):
                self.function(graph)
                with _forbid_synchronization():
                    self.function(graph)
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            return True
        finally:
            torch.cuda.current_stream(stream.device).wait_stream(stream)
            for buffer, value in saved_buffers:  # a batch norm has updated its running statistics
                buffer.data.copy_(value)  # through `data`, which does not invalidate caches
        return False


class OptimizerGraphRunner:
    """Replays the step of a fused optimizer, for as long as its options and tensors stay the same.

    Args:
        optimizer: The optimizer.
    """

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer, self.eager_step, self.capture_count = optimizer, optimizer.step, 0
        self.key: list[Any] | None = None
        self.previous_key: list[Any] | None = None

    def ensure_captured(self) -> bool:
        """Capture the step if its inputs equal those of the previous call, and return whether it is captured.

        The step between the two calls has created the optimizer's state, which a replay must not reset.
        """
        groups, state = self.optimizer.param_groups, self.optimizer.state
        self.parameters = [p for group in groups for p in group["params"] if p.grad is not None]
        key = [
            *([option for name, option in group.items() if name != "params"] for group in groups),
            [tensor.data_ptr() for p in self.parameters for tensor in (p, p.grad, *state[p].values())],
        ]
        if key != self.key and key == self.previous_key and self.capture_count < MAX_CAPTURE_COUNT:
            # A checkpoint stores this option, and an eager step warns about it.
            with ExitStack() as stack:
                for group in groups:
                    stack.callback(group.update, capturable=group["capturable"])
                    group["capturable"] = True
                self.cuda_graph, _ = capture_graph(self.eager_step, self.parameters[0].device)
            self.key, self.capture_count = key, self.capture_count + 1
        self.previous_key = key
        return key == self.key

    def __call__(self) -> None:
        self.cuda_graph.replay()
        torch.autograd.graph.increment_version(self.parameters)


@pause_garbage_collection()  # freeing the CUDA graph of an earlier run would break this capture
def capture_graph[Result](
    function: Callable[[], Result], device: torch.device
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Record the kernels of `function` without running them.

    Args:
        function: A function that does not synchronize with the host.
        device: The CUDA device of its tensors.

    Returns:
        The CUDA graph, and the result of `function`, whose tensors each replay overwrites.

    Raises:
        InputError: If the capture fails.
    """
    cuda_graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(cuda_graph, stream=_get_stream(device), capture_error_mode="thread_local"):
            return cuda_graph, function()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"CUDA graph capture failed ({cause}). Set model.replay to false.") from error


def supports_edge_masks(backbone: Any) -> bool:
    """Return whether zero weights can stand for dropped edges.

    The size of a metapath graph depends on which edges are dropped, and a user's backbone may ignore weights.
    """
    return not backbone.reads_metapaths and type(backbone) is get_builtin_class(type(backbone))


def supports_cuda_graphs(trainer: Trainer) -> bool:
    """Return whether `trainer` uses one GPU without DDP, autocast or debug modes, which a capture omits."""
    is_single_gpu = trainer.strategy.root_device.type == "cuda" and trainer.world_size == 1
    is_debugging = compat.detects_anomalies(trainer) or torch.is_anomaly_enabled()
    requires_eager_mode = is_debugging or torch.are_deterministic_algorithms_enabled()
    return is_single_gpu and trainer.precision == "32-true" and not requires_eager_mode


@cache
def _get_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the stream of all captures on `device`. cuBLAS allocates a workspace per stream."""
    return torch.cuda.Stream(device)


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def compute_gradients(loss: Tensor, parameters: Sequence[Tensor]) -> Outputs:
    """Return `loss` and then the gradient of each of `parameters`, so that one capture holds both passes."""
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    # Autograd can return one tensor for two parameters, which gradient clipping would scale twice.
    return [loss.detach(), *_scale_gradients([None if g is None else g.contiguous() for g in gradients], 1)]


def attach_gradients(outputs: Outputs, parameters: Sequence[Tensor]) -> Tensor:
    """Return a loss whose backward pass yields the gradients in `outputs`, from `compute_gradients`."""
    return _PrecomputedGradients.apply(outputs, *parameters)


class _PrecomputedGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Sequence[Tensor], *parameters: Tensor) -> Tensor:
        loss, *ctx.gradients = outputs
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_scale_gradients(ctx.gradients, grad)


def _scale_gradients(gradients: Outputs, factor: Tensor | float) -> Outputs:
    """Return a new tensor for each of `gradients` that is not `None`, multiplied by the scalar `factor`."""
    products = iter(compat.multiply_all([g for g in gradients if g is not None], factor))
    return [None if gradient is None else next(products) for gradient in gradients]
