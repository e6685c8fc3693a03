"""Saving, checking and restoring the metadata that a checkpoint stores in addition to the weights."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

from lightning import LightningModule
from lightning.pytorch.cli import instantiate_module

from hetaug_pl.augment import Augmenter
from hetaug_pl.core.allowlist import restrict_class_paths
from hetaug_pl.core.checkpoint_format import CHECKPOINT_KEY, FORMAT_VERSION, read_checkpoint
from hetaug_pl.core.component import Component
from hetaug_pl.core.configurable import clone_unfitted, find_config_difference, to_config
from hetaug_pl.core.migrations import fill_arguments, list_changed_arguments, restore_format_1_values
from hetaug_pl.core.relocation import describe_location
from hetaug_pl.data import GraphDataModule
from hetaug_pl.data.base import Encoding
from hetaug_pl.data.digests import Digests
from hetaug_pl.utils import compat
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning


class CheckpointMixin(LightningModule, ABC):
    """A `LightningModule` whose checkpoints store its arguments, its data module and the graph's digests."""

    augmenter: Augmenter
    #: The feature encoding that was fitted on the training data.
    encoding: Encoding | None = None
    #: The digests of the training graph and its split.
    digests: Digests | None = None
    #: `list_changed_arguments` of the data module in the loaded checkpoint, or `None` before loading.
    changed_data_arguments: list[str] | None = None
    #: The directory of the checkpoints, if it differs from the trainer's `default_root_dir`.
    run_directory: Path | None = None

    @property
    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments."""

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor arguments as serializable data."""
        return to_config(self.arguments)

    def clone_unfitted(self) -> Self:
        """Create a model with the same constructor arguments.

        Returns:
            The untrained model.
        """
        return type(self)(**clone_unfitted(self.arguments))

    def update_arguments(self, values: dict[str, Any]) -> None:
        """Set the constructor arguments in `values` in place, each in the attribute of the same name.

        Args:
            values: The new values by argument name.
        """
        for name, value in values.items():
            setattr(self, name, value)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add this package's metadata to `checkpoint`."""
        data = self._datamodule
        checkpoint[CHECKPOINT_KEY] = {
            "format_version": FORMAT_VERSION,
            "seed": self.augmenter.root_seed,
            "model": self.settings,
            "data": data.get_config() if data else {},
            "digests": self.digests,
            "encoding": self.encoding,
            "changed_arguments": list_changed_arguments(self),
            "changed_data_arguments": list_changed_arguments(data) if data else None,
        } | describe_location(data, self.run_directory or self.trainer.default_root_dir)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Load the metadata of `checkpoint`, and apply its encoding to the trainer's data module."""
        self.load_checkpoint_metadata(checkpoint)
        if compat.has_trainer(self) and (data := self._datamodule):
            if self._apply_encoding(data, scoring=not self.trainer.predicting):
                self._reset_components()
            if self.trainer.state.fn == "fit":
                self.check_graph_unchanged(data)

    def _apply_encoding(self, data: GraphDataModule, scoring: bool = True) -> bool:
        """Configure `data` with the encoding and the defaults that were used for training.

        Args:
            data: The data module.
            scoring: Whether labels and a split are required.

        Returns:
            Whether an argument of `data` was set to its format-1 value.
        """
        changed_arguments = self.changed_data_arguments
        is_updated = changed_arguments is not None and restore_format_1_values(data, changed_arguments)
        if is_updated:
            log_warning(
                f"This {type(data).__name__} object now has the checkpoint's format-1 defaults. "
                "Create another instance to train a new model."
            )
        data.set_encoding(self.encoding, scoring)
        return is_updated

    def _reset_components(self) -> None:
        """Discard parameters that were built with outdated arguments. `load_state_dict` rebuilds them."""
        for module in list(self.modules()):
            if isinstance(module, Component) and module.is_built:
                module.update_arguments({})

    def load_checkpoint_metadata(self, checkpoint: dict[str, Any]) -> None:
        """Check the backbone and augmenter arguments in `checkpoint`, and load its encoding and digests.

        Args:
            checkpoint: A dictionary from `read_checkpoint`.
        """
        self.check_stored_arguments(checkpoint, "backbone", "augmenter")
        metadata = checkpoint[CHECKPOINT_KEY]
        self.encoding, self.digests = metadata["encoding"], metadata["digests"]
        self.changed_data_arguments = metadata.get("changed_data_arguments", [])

    def restore_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Load the metadata and the state dict of `checkpoint` into this model.

        Args:
            checkpoint: A dictionary from `read_checkpoint`.
        """
        self.load_checkpoint_metadata(checkpoint)
        self.load_state_dict(checkpoint["state_dict"])

    def check_stored_arguments(self, checkpoint: dict[str, Any], *names: str) -> None:
        """Check that constructor arguments equal those in a checkpoint, whose state would override them.

        An argument whose default is newer than the checkpoint is first set to its format-1 value.

        Args:
            checkpoint: The loaded checkpoint.
            *names: The names of the arguments to compare.

        Raises:
            InputError: If one of these arguments differs.
        """
        if restore_format_1_values(self, checkpoint[CHECKPOINT_KEY].get("changed_arguments", [])):
            self._reset_components()
        arguments = self.get_stored_arguments(checkpoint)
        if difference := find_config_difference({k: arguments[k] for k in names}, self.settings, "model"):
            raise InputError(f"The checkpoint was trained with {difference}.")

    def check_graph_digests(self, data: GraphDataModule, scoring: bool = True) -> None:
        """Check that `data` has the graph that the model was trained on, if the model has digests.

        Args:
            data: The data module.
            scoring: Whether metrics will be computed, which requires the same split.

        Raises:
            InputError: If the split differs, or if the edges differ and the model has no encoding.
        """
        if self.digests is None:
            return
        if scoring and self.digests["split"] != data.digests["split"]:
            raise InputError(
                "The model was trained on another graph or split: the train, val or test nodes of `data` "
                "differ, so its metrics would be invalid."
            )
        # With an encoding, nodes are identified by their ids, so the edges may change.
        if self.encoding is None and self.digests["edges"] != data.digests["edges"]:
            raise InputError("The model was trained on another graph: the edge digest of `data` differs.")

    def check_graph_unchanged(self, data: GraphDataModule) -> None:
        """Check that training can resume on `data`.

        Args:
            data: The data module of the resumed run.

        Raises:
            InputError: If the graph was edited, since its metrics are not comparable with the stored best.
        """
        self._apply_encoding(data)
        self.check_graph_digests(data)
        for name, digest in (self.digests or {}).items():
            if digest != data.digests[name]:
                raise InputError(
                    f"Cannot resume: the graph's {name} differ from those that the run was trained on. "
                    "Restore the data, or start a new run without ckpt_path."
                )

    @classmethod
    def get_stored_arguments(cls, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """Read the constructor arguments from `checkpoint`.

        Args:
            checkpoint: A dictionary from `read_checkpoint`.

        Returns:
            A copy of the arguments by name, with format-1 values for missing ones.
        """
        return fill_arguments(cls, checkpoint[CHECKPOINT_KEY]["model"])

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = "cpu", **overrides: Any) -> Self:  # type: ignore[override]
        """Create a model from a checkpoint, without its graph and without unpickling arbitrary objects.

        Args:
            checkpoint_path: The path of the checkpoint.
            map_location: The device to which the model is moved.
            **overrides: Constructor arguments that replace the stored ones.

        Returns:
            The model, with its weights loaded.

        Raises:
            InputError: If the checkpoint is unreadable, or refers to a class that is not allowed.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        overrides.pop("weights_only", None)
        with restrict_class_paths():
            model = instantiate_module(cls, cls.get_stored_arguments(checkpoint) | overrides)
        model.restore_checkpoint(checkpoint)
        return model.to(map_location)

    @property
    def _datamodule(self) -> GraphDataModule | None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, GraphDataModule) else None
