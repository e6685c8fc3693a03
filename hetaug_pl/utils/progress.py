"""Progress bars for long loops. They are disabled unless a caller enables them."""

import sys
from collections.abc import Iterable
from contextvars import ContextVar, Token
from typing import Any

from tqdm import tqdm

_is_progress_enabled = ContextVar("is_progress_enabled", default=False)


def show_progress(is_enabled: bool = True) -> Token[bool]:
    """Display the bars of `track_progress` inside the block if `is_enabled`, and hide them otherwise."""
    return _is_progress_enabled.set(is_enabled)


def get_refresh_interval() -> float:
    """Return the minimum seconds between refreshes of a bar, which is larger if stderr is not a terminal."""
    return 0.1 if sys.stderr.isatty() else 10


def make_progress_bar(description: str, **options: Any) -> tqdm:
    """Create a `tqdm` bar with the label `description` and the keyword arguments `options`."""
    return tqdm(desc=description, mininterval=get_refresh_interval(), **options)


def track_progress(count: int, description: str) -> Iterable[int]:
    """Return `range(count)`, wrapped in a bar with the label `description` that `show_progress` enables."""
    return make_progress_bar(description, iterable=range(count), disable=not _is_progress_enabled.get())
