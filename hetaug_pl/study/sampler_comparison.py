"""Compare graph samplers at equal node budgets."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from hetaug_pl.augment import HES
from hetaug_pl.core.checkpoint_format import FORMAT_VERSION
from hetaug_pl.data import GraphDataModule
from hetaug_pl.report.sampler_plots import PLOT_FILES, save_sampler_plots
from hetaug_pl.run.output_checks import check_not_input, check_not_result_table
from hetaug_pl.sampling import CNARW, DURW, ES, RW, TIES, TIWES, WES, FlatGraph, PageRank, RankDegree, Sampler
from hetaug_pl.sampling.base import compute_node_budget
from hetaug_pl.sampling.flat import Sample
from hetaug_pl.sampling.nrmse import NRMSE
from hetaug_pl.utils.errors import InputError, check_at_least
from hetaug_pl.utils.file_io import stage_output_directory, write_csv
from hetaug_pl.utils.progress import track_progress

ALL_SAMPLERS = (HES, ES, WES, TIES, TIWES, DURW, RankDegree, RW, PageRank, CNARW)


def compare_samplers(
    data: GraphDataModule,
    samplers: list[Sampler] | Sampler | None = None,
    fractions: Sequence[float] = (0.02, 0.04, 0.06, 0.08, 0.1),
    repeats: int = 20,
    seed: int = 0,
    out: Path = Path("samples"),
    save_graphs: bool = False,
) -> list[dict[str, Any]]:
    """Sample a graph with several samplers, and report each one's NRMSE.

    Args:
        data: The dataset.
        samplers: The samplers. By default, all ten.
        fractions: The fractions of the nodes to sample.
        repeats: The number of samples per sampler and fraction.
        seed: The seed of the first repeat. Each further repeat adds 1.
        out: The output directory for results.csv and the plots. Earlier ones move into a subdirectory.
        save_graphs: Whether to also save the first repeat's nodes and edges as CSV files.

    Returns:
        The rows of results.csv, one per sample.

    Raises:
        InputError: If an argument is invalid, or an output would overwrite an input or another result.
    """
    check_at_least(1, repeats=repeats)
    check_at_least(0, seed=seed)
    samplers = [samplers] if isinstance(samplers, Sampler) else samplers
    sampler_map = _name_samplers([sampler() for sampler in ALL_SAMPLERS] if samplers is None else samplers)
    graph = FlatGraph(data.graph, data.schema)
    budgets = {fraction: compute_node_budget(graph, fraction) for fraction in sorted(fractions)}
    if not sampler_map or not budgets:
        raise InputError(f"samplers and fractions must not be empty; got {samplers} and {fractions}.")
    stems = [f"{name}_{fraction}" for name, fraction in product(sampler_map, budgets)] if save_graphs else []
    graph_files = [f"{stem}_{kind}.csv" for stem in stems for kind in ("nodes", "edges")]
    output_paths = [Path(out, name) for name in ("results.csv", *PLOT_FILES, *graph_files)]
    check_not_input(output_paths, data.source_files)
    check_not_result_table(Path(out, "results.csv"))
    nrmse, rows = NRMSE(graph), []
    runs = list(product(sampler_map, range(seed, seed + repeats), budgets))
    with stage_output_directory(Path(out), PLOT_FILES) as directory:
        for index in track_progress(len(runs), "Sampling"):
            name, run_seed, fraction = runs[index]
            start_time = time.perf_counter()
            sample = sampler_map[name].sample_indices(graph, budgets[fraction], run_seed)
            seconds = time.perf_counter() - start_time
            row = {
                "data": type(data).__name__,
                "sampler": name,
                "fraction": fraction,
                "seed": run_seed,
                "nodes": len(sample.nodes),
                "edges": len(sample.edges),
                "degree_nrmse": nrmse.compute_degree_error(sample),
                "neighborhood_nrmse": nrmse.compute_neighborhood_error(sample),
                "seconds": round(seconds, 6),
                "format_version": FORMAT_VERSION,
            }
            rows.append(row)
            if save_graphs and run_seed == seed:
                _save_sample(sample, graph, data, directory / f"{name}_{fraction}")
        write_csv(directory / "results.csv", list(rows[0]), rows)
        is_edge_based = {name: sampler.is_edge_based for name, sampler in sampler_map.items()}
        save_sampler_plots(rows, is_edge_based, directory)
    return rows


def _name_samplers(samplers: Sequence[Sampler]) -> dict[str, Sampler]:
    """Name each sampler by its class, with a numeric suffix from the second occurrence of a class."""
    classes = [type(sampler).__name__ for sampler in samplers]
    occurrences = [classes[: index + 1].count(name) for index, name in enumerate(classes)]
    names = (name if n == 1 else f"{name}_{n}" for name, n in zip(classes, occurrences, strict=True))
    return dict(zip(names, samplers, strict=True))


def _save_sample(sample: Sample, graph: FlatGraph, data: GraphDataModule, stem: Path) -> None:
    counts = graph.schema.counts
    types = np.repeat(list(counts), list(counts.values())).tolist()
    ids = [node_id for node_type in counts for node_id in data.get_node_ids(node_type)]
    relations = [name for _, name, _ in graph.edge_ids]
    write_csv(Path(f"{stem}_nodes.csv"), ["id", "type"], [(ids[node], types[node]) for node in sample.nodes])
    edges = zip(*graph.edge_index[:, sample.edges], graph.relation_index[sample.edges], strict=True)
    rows = [(ids[src], ids[dst], types[src], relations[relation], types[dst]) for src, dst, relation in edges]
    write_csv(Path(f"{stem}_edges.csv"), ["source", "target", "source_type", "relation", "target_type"], rows)
