"""Summarize a graph before training, as tables and as an HTML page."""

from pathlib import Path

from torch import Tensor

from hetaug_pl.augment import IntraMetapath
from hetaug_pl.data import GraphDataModule, Tables
from hetaug_pl.report import graph_plots
from hetaug_pl.report.html import encode_figure, render_template
from hetaug_pl.study import graph_statistics as statistics
from hetaug_pl.utils.file_io import write_text_atomically

MAX_PRINTED_ROWS = 20
PAGE_FILE_NAME = "inspect.html"


def inspect_graph(data: GraphDataModule, out: Path = Path("look")) -> list[statistics.SummaryTable]:
    """Describe a graph's schema, degrees, classes, dangling ids, metapaths and graphons.

    Args:
        data: The dataset.
        out: The output directory for inspect.html.

    Returns:
        The tables of the page.
    """
    if isinstance(data, Tables):
        # List the ids that would fail training, without changing the caller's object.
        data = data.clone_unfitted()
        data.drop_dangling_ids = True
    tables = {"nodes": statistics.summarize_nodes(data), "relations": statistics.summarize_relations(data)}
    degrees = {name: statistics.compute_degrees(data, name) for name in data.schema.node_types}
    figures = {"schema": graph_plots.plot_schema(data), "degrees": graph_plots.plot_degrees(degrees)}
    if statistics.has_class_labels(data):
        tables["classes"] = statistics.summarize_classes(data)
        figures["classes"] = graph_plots.plot_class_counts(statistics.count_split_classes(data), data.classes)
    tables["dangling"] = statistics.summarize_dangling_ids(data)
    tables["metapaths"] = statistics.summarize_metapaths(data)
    if data.schema.metapaths:
        figures["graphons"] = graph_plots.plot_graphons(_estimate_graphons(data))
    name = data.path.name if isinstance(data, Tables) else type(data).__name__
    images = {key: encode_figure(figure) for key, figure in figures.items()}
    page = render_template("inspect.html.jinja", name=name, tables=tables, images=images)
    write_text_atomically(Path(out, PAGE_FILE_NAME), page)
    return list(tables.values())


def _estimate_graphons(data: GraphDataModule) -> dict[str, Tensor]:
    """Estimate each metapath's graphon with the defaults of MAHGA."""
    augmenter = IntraMetapath()
    augmenter.seed = 0
    augmenter.prepare(data.graph)
    return {name.removeprefix("graphon_"): values for name, values in augmenter.diagnostics().items()}


def format_table(table: statistics.SummaryTable) -> str:
    """Format `table` for a terminal. Control characters in names are escaped."""
    rows, omitted_count = [table.columns, *table.rows[:MAX_PRINTED_ROWS]], len(table.rows) - MAX_PRINTED_ROWS
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows if table.rows]
    footer = f"... and {omitted_count:,} more" if omitted_count > 0 else ""
    return "\n  ".join(filter(None, [table.title, *lines, footer, table.note]))
