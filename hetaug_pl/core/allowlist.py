"""The allowlist of class paths, which stops an untrusted file from importing or calling arbitrary code."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jsonargparse import set_parsing_settings
from lightning import Callback
from lightning.fabric.plugins import CheckpointIO, ClusterEnvironment, Precision
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import Strategy

from hetaug_pl.core.configurable import Configurable, get_subclasses
from hetaug_pl.utils.compat import preserve_parsing_settings
from hetaug_pl.utils.errors import InputError, iterate_causes
from hetaug_pl.utils.imports import import_exports

#: The base classes of the objects that a `Trainer` accepts.
TRAINER_BASES = Accelerator, Callback, CheckpointIO, ClusterEnvironment, Logger, Precision, Profiler, Strategy
#: Glob patterns of the files that identify the output directory of a run or a study.
OUTPUT_FILE_PATTERNS = "*.ckpt", "result.json", "results.csv", "report.html"


def is_output_directory(directory: Path) -> bool:
    """Return whether `directory` contains a file that a run or a study writes."""
    return any(any(directory.glob(pattern)) for pattern in OUTPUT_FILE_PATTERNS)


@contextmanager
def restrict_class_paths() -> Iterator[None]:
    """Limit jsonargparse, within the block, to the model and trainer classes that are already defined.

    Raises:
        InputError: If a class path refers to any other object.
    """
    import_exports()  # stored class paths refer to the top-level package
    allowed_classes = {cls for base_cls in (Configurable, *TRAINER_BASES) for cls in get_subclasses(base_cls)}
    with preserve_parsing_settings():
        set_parsing_settings(
            import_path_denylist=["*"],
            import_path_allowlist=[path for cls in allowed_classes for path in _iterate_import_paths(cls)],
            instantiate_subclass_spec_in_any=False,
        )
        try:
            yield
        except Exception as error:
            messages = "\n".join(map(str, iterate_causes(error)))
            if match := re.search(r"Importing '([\w.]+)' is not allowed", messages):
                raise _make_class_path_error(match[1]) from None
            raise


def _iterate_import_paths(cls: type) -> Iterator[str]:
    """Yield the dotted path of `cls` in its own module and in each parent package that exports it."""
    module = cls.__module__
    while module:
        if getattr(sys.modules.get(module), "__dict__", {}).get(cls.__name__) is cls:
            yield f"{module}.{cls.__name__}"
        module = module.rpartition(".")[0]


def _make_class_path_error(path: str) -> InputError:
    if (module := path.rpartition(".")[0]) in sys.modules:
        return InputError(f"class_path in an untrusted file must be a model or trainer class; got {path}.")
    return InputError(
        f"class_path {path} is not imported, and an untrusted file cannot import modules. "
        f"If you trust {module}, add --import {module}, or import it first in Python."
    )
