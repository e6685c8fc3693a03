"""Predictions and embeddings, and their CSV or Parquet files."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Trainer

from hetaug_pl.classifier import NodeClassifier, PredictionOutput
from hetaug_pl.core.checkpoint_format import CHECKPOINT_KEY, read_checkpoint
from hetaug_pl.data import GraphDataModule, Tables
from hetaug_pl.data.base import check_datamodule
from hetaug_pl.run.evaluation import restore_model
from hetaug_pl.run.output_checks import check_not_input, check_not_result_table, read_column_names
from hetaug_pl.run.trainer import make_trainer, prepare_trainer
from hetaug_pl.run.trainer_checks import check_batch_options
from hetaug_pl.utils.distributed import call_on_all_ranks, gather_node_rows
from hetaug_pl.utils.errors import InputError, check_choice
from hetaug_pl.utils.file_io import escape_csv_formula, write_file_atomically
from hetaug_pl.utils.library_warnings import suppress_library_warnings


@suppress_library_warnings()
def predict(
    model: NodeClassifier,
    data: GraphDataModule,
    output: str | Path | None = None,
    embeddings: str | Path | None = None,
    trainer: Trainer | None = None,
    ckpt_path: str | Path | None = None,
) -> PredictionOutput:
    """Predict the labels of all target nodes.

    Args:
        model: A trained classifier, or one with the hyperparameters of `ckpt_path`.
        data: The data module. The files of `Tables` may have changed since training.
        output: A .csv or .parquet file for the predictions.
        embeddings: A .csv or .parquet file for the embeddings.
        trainer: The trainer. By default, `make_trainer()`.
        ckpt_path: A checkpoint to load first.

    Returns:
        The `logits`, `[num_nodes, num_classes]`, and the `embeddings`, `[num_nodes, channels]`. Rows are in
        the order of `data.ids`, and the columns of `logits` in the order of `data.classes`.

    Raises:
        InputError: If the model is untrained, or an output file would overwrite another table.
    """
    check_datamodule(data)
    requests = (output, _make_prediction_columns), (embeddings, _make_embedding_columns)
    files = [(Path(path), make_columns) for path, make_columns in requests if path]
    _check_output_paths([path for path, _ in files], data, ckpt_path)
    trainer = prepare_trainer(trainer) if trainer else make_trainer()

    def predict_on_rank() -> list[np.ndarray]:  # a tensor's shared memory is freed when a forked rank exits
        batches: Any = trainer.predict(model, datamodule=data)
        return [values.numpy() for values in gather_node_rows(trainer, batches)]

    with restore_model(model, data, ckpt_path, scoring=False):
        check_batch_options(trainer, data, "predict")
        result = PredictionOutput(*map(torch.from_numpy, call_on_all_ranks(trainer, predict_on_rank)))
    if len(result.nodes) != len(ids := data.ids):
        raise InputError(
            f"trainer.limit_predict_batches must cover all {len(ids)} nodes; it covers {len(result.nodes)}."
        )
    with ExitStack() as stack:
        for path, make_columns in files if trainer.is_global_zero else ():
            columns = {"id": ids} | make_columns(result, data)
            _write_table(columns, path.suffix.lower(), stack.enter_context(write_file_atomically(path)))
    return result


def _check_output_paths(paths: list[Path], data: GraphDataModule, ckpt_path: str | Path | None) -> None:
    """Check that the only tables that `paths` would replace are earlier outputs of `predict`.

    The column names identify those, since a training table may have moved or left the schema after training.
    """
    for path in paths:
        check_choice(f"file extension of {path}:", path.suffix.lower(), (".csv", ".parquet"))
        training_files = _find_training_files(ckpt_path) if path.exists() else []
        check_not_input([path], [*data.source_files, *training_files])
        check_not_result_table(path)
        if (names := read_column_names(path)) is not None and not _is_output_header(names):
            raise InputError(
                f"Cannot write {path}: it is an existing table that `predict` did not write. "
                "Choose another output path, or delete the file."
            )
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"output and embeddings must be different files; got {paths[0]} for both.")


def _is_output_header(names: list[str]) -> bool:
    """Return whether `predict` wrote a table with these columns."""
    has_output_columns = all(name.startswith(("probability_", "embedding_")) for name in names[2:])
    return has_output_columns and names[:2] in (["id", "prediction"], ["id", "embedding_0"])


def _find_training_files(ckpt_path: str | Path | None) -> list[Path]:
    """Return the files of the table schema that the checkpoint names, if that schema is still readable."""
    data_config = read_checkpoint(ckpt_path)[CHECKPOINT_KEY]["data"] if ckpt_path else {}
    if schema := data_config.get("init_args", {}).get("schema"):
        with suppress(InputError):
            return Tables(schema).source_files
    return []


def _make_prediction_columns(result: PredictionOutput, data: GraphDataModule) -> dict[str, Any]:
    return data.task.make_prediction_columns(result.logits)


def _make_embedding_columns(result: PredictionOutput, data: GraphDataModule) -> dict[str, Any]:
    return {f"embedding_{index}": values for index, values in enumerate(result.embeddings.numpy().T)}


def _write_table(columns: dict[str, Any], extension: str, path: Path) -> None:
    import pyarrow
    from pyarrow import csv, parquet

    if extension == ".parquet":
        parquet.write_table(pyarrow.table(columns), path)
    else:
        text_columns = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
        escaped_columns = {name: list(map(escape_csv_formula, cells)) for name, cells in text_columns.items()}
        csv.write_csv(pyarrow.table(columns | escaped_columns), path)
