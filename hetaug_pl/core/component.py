"""The base class of backbones and augmenters, whose parameter shapes depend on a graph schema."""

import json
from typing import Any, Self

import torch
from torch import Tensor, nn

from hetaug_pl.core.configurable import Configurable
from hetaug_pl.core.migrations import list_changed_arguments, restore_format_1_values
from hetaug_pl.graph import Schema
from hetaug_pl.utils.errors import InputError


class Component(Configurable, nn.Module):
    """A module that creates its parameters lazily, when `build` receives the schema of a graph.

    Its state dict contains the schema, so a new instance can load a state dict without the graph.
    """

    schema: Schema
    #: The names of JSON-serializable attributes that are stored in the state dict.
    remembered: tuple[str, ...] = ()
    #: Whether a step can be captured as a CUDA graph: it launches the same kernels on the same shapes every
    #: time, and has no host-device synchronization.
    replayable = False

    def __init_subclass__(cls) -> None:
        # `replayable` is not inherited, because a subclass may add dynamic behavior that capture freezes.
        super().__init_subclass__()
        if "replayable" not in vars(cls):
            cls.replayable = False

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_build_before_loading)

    @property
    def is_built(self) -> bool:
        """Whether the parameters have been created."""
        return "schema" in vars(self)

    def build(self, schema: Schema) -> Self:
        """Create the parameters for `schema`, or check that they were created for it.

        Args:
            schema: The schema of the input graph.

        Returns:
            This module.

        Raises:
            InputError: If the module was built for a different schema.
        """
        if not self.is_built:
            # Trainer.validate runs in inference mode, whose tensors could never be trained.
            with torch.inference_mode(False):
                self.create(schema)
            self.schema = schema
            self.train(self.training)
        elif difference := self.schema.describe_difference(schema):
            raise InputError(f"The model is incompatible with this graph: it was built for {difference}.")
        return self

    def build_for_loading(self, schema: Schema) -> None:
        """Prepare to load a state dict that was saved with `schema`.

        Args:
            schema: The schema in the state dict.
        """
        self.build(schema)

    def create(self, schema: Schema) -> None:
        """Create the parameters and buffers for `schema`. Subclasses override this hook.

        Args:
            schema: The schema of the input graph.
        """

    def update_arguments(self, values: dict[str, Any]) -> None:
        """Rerun the constructor with `values` as overrides, which discards the parameters and the schema."""
        # In place, because the user's program and the trainer's callbacks may refer to this object.
        init_args, is_training = self.settings, self.training
        vars(self).clear()
        vars(self)["settings"] = init_args
        type(self).__init__(self, **{name: values.get(name, value) for name, value in init_args.items()})
        super().update_arguments(values)
        self.train(is_training)

    def get_extra_state(self) -> Tensor:
        """Serialize the schema, the changed arguments and the `remembered` attributes as JSON bytes."""
        state = {name: getattr(self, name) for name in self.remembered}
        state["schema"] = self.schema.to_dict() if self.is_built else None
        state["changed_arguments"] = list_changed_arguments(self)
        # The bytes are wrapped in a tensor, because other code assumes that a state dict has only tensors.
        return torch.frombuffer(bytearray(json.dumps(state).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the `remembered` attributes from the output of `get_extra_state`."""
        stored_state = _decode_state(state)
        for name in self.remembered:
            setattr(self, name, stored_state[name])


def _decode_state(state: Tensor) -> dict[str, Any]:
    return json.loads(state.cpu().numpy().tobytes())


def _build_before_loading(module: Component, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
    if (state := state_dict.get(f"{prefix}_extra_state")) is None:
        return
    stored_state = _decode_state(state)
    restore_format_1_values(module, stored_state.get("changed_arguments", []))
    if schema := stored_state["schema"]:
        module.build_for_loading(Schema.from_dict(schema))
        # The schema does not determine the shape of every fitted buffer, such as an `edge_index`.
        for name, buffer in module.named_buffers():
            if (tensor := state_dict.get(prefix + name)) is not None and tensor.shape != buffer.shape:
                submodule_name, _, attribute = name.rpartition(".")
                with torch.inference_mode(False):
                    setattr(module.get_submodule(submodule_name), attribute, buffer.new_empty(tensor.shape))
