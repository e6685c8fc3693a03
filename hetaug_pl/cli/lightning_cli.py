"""The fit, validate, test and predict subcommands, with run directories and self-contained checkpoints."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jsonargparse import ActionYesNo, Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_only

from hetaug_pl.backbones import Backbone
from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.cli.arguments import IMPORT_HELP
from hetaug_pl.cli.config_files import (
    add_format_arguments,
    has_stored_config,
    parse_command_line,
    relocate_configs,
    report_data_paths,
)
from hetaug_pl.cli.help import COMMAND_SUMMARIES
from hetaug_pl.config.files import dump_options, fill_format_1_config, read_checkpoint_config
from hetaug_pl.config.parser_errors import convert_parser_errors, make_missing_option_error
from hetaug_pl.core.allowlist import restrict_class_paths
from hetaug_pl.core.checkpoint_format import check_format_version
from hetaug_pl.data import GraphDataModule
from hetaug_pl.run import fit, make_trainer, predict
from hetaug_pl.run.evaluation import evaluate
from hetaug_pl.run.trainer import TRAINER_DEFAULTS
from hetaug_pl.tasks import get_metric_specs
from hetaug_pl.utils.compat import BaseCLI
from hetaug_pl.utils.errors import InputError

CHECKPOINT_HELP = "A run's last.ckpt to resume, or its best.ckpt to use. It supplies the model and the data."


class HetAugCLI(BaseCLI):
    """A `LightningCLI` that runs one subcommand when it is constructed.

    Args:
        command: One of fit, validate, test and predict.
        args: The arguments of the subcommand.
    """

    model: NodeClassifier
    datamodule: GraphDataModule

    def __init__(self, command: str, args: list[str]) -> None:
        common_kwargs = {"epilog": IMPORT_HELP, "allow_abbrev": False, "exit_on_error": False}
        subparser_kwargs = {
            name: {"usage": f"hetaug {name} [options]", "description": COMMAND_SUMMARIES[name]}
            | common_kwargs
            for name in self.subcommands()
        }
        self.command = command
        with ExitStack() as self.exit_stack:
            super().__init__(
                NodeClassifier,
                GraphDataModule,
                subclass_mode_data=True,
                save_config_callback=None,
                seed_everything_default=0,
                trainer_defaults=TRAINER_DEFAULTS,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_kwargs={"prog": "hetaug", "exit_on_error": False} | subparser_kwargs,
                args=args,
            )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        """Return, for each subcommand, the arguments of its `Trainer` method that are not options."""
        excluded_args = {"ckpt_path", "weights_only", "verbose", "return_predictions"}
        return {name: arguments | excluded_args for name, arguments in LightningCLI.subcommands().items()}

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Add the model, data and trainer options. None is required, since a checkpoint may supply it."""
        parser.add_argument("--model.backbone", type=Backbone, help="The graph neural network.")
        parser.add_lightning_class_args(GraphDataModule, "data", subclass_mode=True, required=False)
        parser.add_class_arguments(NodeClassifier, "model", skip={"backbone"})
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Add the format options, `ckpt_path` and the options of the parser's subcommand."""
        add_format_arguments(parser)
        parser.add_argument("--ckpt_path", type=str | None, help=CHECKPOINT_HELP)
        if parser.description == COMMAND_SUMMARIES["fit"]:
            parser.add_argument(
                "--wandb", action=ActionYesNo, nargs="?", default=False, help="Also log to Weights & Biases."
            )
        if parser.description == COMMAND_SUMMARIES["predict"]:
            parser.add_argument(
                "--output", type=Path, default=Path("predictions.csv"), help="A .csv or .parquet file."
            )
            parser.add_argument(
                "--embeddings", type=Path | None, help="A .csv or .parquet file for the embeddings."
            )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse `args` into `self.config`. With `ckpt_path`, the checkpoint supplies the unset options.

        Raises:
            InputError: If an option is invalid or missing, or if the seed differs from the resumed run's.
        """
        path_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        path_parser.add_argument("--ckpt_path", nargs="?")
        path = path_parser.parse_known_args(args)[0].ckpt_path
        uses_stored_config, args = has_stored_config(args), relocate_configs(args)
        try:
            overrides = self._parse_options(args)  # this imports the classes that the user specifies
            path = overrides.ckpt_path or (path if path != "null" else None)
        except InputError:
            if path is None:
                raise
            overrides = Namespace()  # `args` may set options of a class that only the checkpoint specifies
        self.ckpt_path, self.reads_stored_paths = path, uses_stored_config or path is not None
        defaults, is_fit = {}, self.command == "fit"
        if path is not None:
            self.exit_stack.enter_context(restrict_class_paths())
            defaults = read_checkpoint_config(Path(path), is_fit, bool(overrides.get("trainer.callbacks")))
        options = self._parse_options(args, defaults and defaults | {"ckpt_path": str(path)})
        # A subcommand's parser only records `--print_config`. The top-level parser prints and exits.
        self.config = parser.parse_args([self.command], Namespace({self.command: options}))

        seed = defaults.get("seed_everything")
        if is_fit and seed not in (None, options.seed_everything):
            raise InputError(f"The checkpoint was trained with seed {seed}, not {options.seed_everything}.")
        if path is None and not is_fit:
            raise InputError(f"{self.command} requires --ckpt_path, such as runs/<run>/best.ckpt.")
        check_format_version(options.format_version, "The config")
        for key in ("data", "model.backbone"):
            if options.get(key) is None:
                raise make_missing_option_error(key)

    def _parse_options(self, args: list[str], base_config: dict[str, Any] | None = None) -> Namespace:
        with convert_parser_errors(parser := self.get_subcommand_parser(self.command)):
            return parse_command_line(parser, args, fill_format_1_config, base_config)

    def instantiate_classes(self) -> None:
        """Instantiate the model, the data module and the trainer, and raise failures as `InputError`."""
        with convert_parser_errors(self.get_subcommand_parser(self.command)):
            super().instantiate_classes()
        if self.reads_stored_paths:
            report_data_paths(self.datamodule)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """Create the trainer with `make_trainer`. `fast_dev_run=n` means `max_epochs=n`."""
        options = self.config_init[self.command].trainer
        if options.fast_dev_run:
            options.max_epochs, options.fast_dev_run = int(options.fast_dev_run), False
        return make_trainer(**options)

    def fit(self, **_: Any) -> None:
        """Train the model, and print its run directory and metrics."""
        options = self.config[self.command]
        trainer_options = dump_options(self.get_subcommand_parser("fit"), options)["trainer"]
        trainer_config = {key: value for key, value in trainer_options.items() if value is not None}
        result = fit(self.model, self.datamodule, self.trainer, self.ckpt_path, options.wandb, trainer_config)
        _print_on_rank_zero(
            f"Best of epochs 0 to {result['epochs'] - 1}: {result['best_epoch']}. Saved in {result['folder']}"
        )
        _print_metrics(result)

    def validate(self, **_: Any) -> None:
        """Print the metrics of the checkpoint on the validation split."""
        _print_metrics(evaluate(self.model, self.datamodule, self.trainer, self.ckpt_path, "val"))

    def test(self, **_: Any) -> None:
        """Print the metrics of the checkpoint on the test split."""
        _print_metrics(evaluate(self.model, self.datamodule, self.trainer, self.ckpt_path, "test"))

    def predict(self, **_: Any) -> None:
        """Write the predictions of the checkpoint, and its embeddings if `--embeddings` is set."""
        options = self.config[self.command]
        predict(self.model, self.datamodule, options.output, options.embeddings, self.trainer, self.ckpt_path)
        paths = [str(path) for path in (options.output, options.embeddings) if path]
        _print_on_rank_zero(f"Wrote {' and '.join(paths)}")


_print_on_rank_zero = rank_zero_only(print)


def _print_metrics(result: dict[str, Any]) -> None:
    for name in (f"{split}_{metric}" for split in ("val", "test") for metric in get_metric_specs()):
        if name in result:
            _print_on_rank_zero(f"{name:<14} {result[name]:.4f}")
