"""Grids, tuning, graph inspection and sampler comparisons."""
