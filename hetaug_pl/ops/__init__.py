"""Sparse and dense tensor operations."""

import hetaug_pl.utils.preload  # noqa: F401
