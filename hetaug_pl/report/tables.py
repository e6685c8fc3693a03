"""Build a study's tables, and format them as Markdown and LaTeX."""

import re
from collections.abc import Callable
from statistics import mean, stdev
from typing import TYPE_CHECKING, NamedTuple

from hetaug_pl.tasks import MetricSpec, get_metric_specs

if TYPE_CHECKING:
    from hetaug_pl.study.grid.results import Study

ALL_BACKBONES = "All backbones"
#: The mark of each `Difference.direction`.
ARROWS = {1: "↑", -1: "↓", 0: ""}
#: For each `MetricSpec.mode`, the factor that makes a higher value better.
MODE_SIGNS = {"max": 1, "min": -1}
#: A metric table that would be wider shows only each task's first two metrics and the compared one.
MAX_METRIC_COLUMNS = 6
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "},
    **{"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"},
}


class Entry(NamedTuple):
    """A table cell: its text, the `Difference.direction` of its gain, and whether it is in bold."""

    text: str = ""
    direction: int = 0
    is_best: bool = False


class Table(NamedTuple):
    """A table in the layout of Table 2 of MAHGA.

    Attributes:
        columns: The column labels by dataset.
        rows: The entries of all columns, by backbone and augmenter.
        caption: The caption.
    """

    columns: dict[str, list[str]]
    rows: dict[str, dict[str, list[Entry]]]
    caption: str = ""


def format_value(spec: MetricSpec, value: float, sign: str = "") -> str:
    """Format a value of a metric, as a percentage if it is a fraction and else with four significant digits.

    Args:
        spec: The metric.
        value: The value, or a difference between two.
        sign: "+" to show the sign of a positive value.
    """
    return f"{100 * value:{sign}.1f}" if spec.is_fraction else f"{value:{sign}.4g}"


def _make_table(
    study: Study, columns: dict[str, list[str]], make_entries: Callable[..., list[Entry]]
) -> Table:
    rows: dict = {backbone: {augmenter: [] for augmenter in study.augmenters} for backbone in study.backbones}
    for key in study.cells:
        entries = make_entries(*key) if study.get_rows(*key) else [Entry("failed")] * len(columns[key.data])
        rows[key.backbone][key.augmenter] += entries
    return Table(columns, rows)


def _select_metrics(study: Study, split: str) -> dict[str, list[str]]:
    """Return the metrics to show for each dataset. One that no run has is omitted."""
    metrics = {}
    for data, module in study.data.items():
        rows, names = [row for row in study.rows if row["data"] == data], module.schema.task.metric_names
        metrics[data] = [n for n in names if not rows or any(row[f"{split}_{n}"] is not None for row in rows)]
    if sum(map(len, metrics.values())) <= MAX_METRIC_COLUMNS:
        return metrics
    return {data: list(dict.fromkeys([*names[:2], study.metric])) for data, names in metrics.items()}


def make_metric_table(study: Study, split: str = "test") -> Table:
    """Return the mean and standard deviation of each metric in each cell of `study` on `split`."""
    seed_count = max((len(study.get_rows(*key)) for key in study.cells), default=0)
    metrics, specs = _select_metrics(study, split), get_metric_specs()

    def make_entry(metric: str, data: str, backbone: str, augmenter: str) -> Entry:
        spec, column = specs[metric], f"{split}_{metric}"
        rows = {name: study.get_rows(data, backbone, name) for name in study.augmenters}
        samples = {name: [row[column] for row in rows[name] if row[column] is not None] for name in rows}
        if not (values := samples[augmenter]):
            return Entry()
        text = format_value(spec, mean(values))
        text += f" ± {format_value(spec, stdev(values))}" if len(values) > 1 else ""
        text += f" ({len(values)} of {seed_count} seeds)" if len(values) < seed_count else ""
        gain = study.differences[split].get((data, backbone, augmenter)) if metric == study.metric else None
        best_mean = (max if spec.mode == "max" else min)(map(mean, filter(None, samples.values())))
        return Entry(text, gain.direction if gain else 0, len(samples) > 1 and mean(values) == best_mean)

    columns = {data: [specs[name].label for name in names] for data, names in metrics.items()}
    table = _make_table(study, columns, lambda *key: [make_entry(name, *key) for name in metrics[key[0]]])
    has_fractions = any(specs[name].is_fraction for names in metrics.values() for name in names)
    title = f"{'Test' if split == 'test' else 'Validation'} metrics{', fractions in percent' * has_fractions}"
    return table._replace(
        caption=f"{title}: mean and standard deviation over seeds. Bold is a backbone's best mean, which "
        "need not be statistically significant. An up (down) arrow marks significantly better (worse) "
        f"{study.metric_spec.label} than without augmentation."
    )


def make_seed_table(study: Study) -> Table:
    """Return the compared test metric of each run of `study`."""

    def make_entries(*key: str) -> list[Entry]:
        values = {row["seed"]: row[f"test_{study.metric}"] for row in study.get_rows(*key)}
        cells = (f"{seed}: {format_value(study.metric_spec, value)}" for seed, value in values.items())
        return [Entry(", ".join(cells))]

    columns = {data: [f"Seed: test {study.metric_spec.label}"] for data in study.data}
    return _make_table(study, columns, make_entries)


def make_cost_table(study: Study) -> Table:
    """Return the mean preparation time, training time and epoch count of each cell of `study`."""

    def make_entries(*key: str) -> list[Entry]:
        rows = study.get_rows(*key)
        formats = {"prepare_seconds": ",.1f", "train_seconds": ",.1f", "epochs": ",.0f"}
        return [Entry(format(mean(row[name] for row in rows), formats[name])) for name in formats]

    columns = {data: ["Prepare (s)", "Train (s)", "Epochs"] for data in study.data}
    return _make_table(study, columns, make_entries)


def make_difference_table(study: Study, split: str) -> Table:
    """Return each gain of `study` on `split`, with its confidence interval and its adjusted p-value."""

    def make_entries(*key: str | None) -> list[Entry]:
        if (gain := study.differences[split].get(key)) is None:  # type: ignore[arg-type]
            return [Entry()] * 3
        text, low, high = (format_value(study.metric_spec, v, "+") for v in (gain.mean, gain.low, gain.high))
        p = "< 0.001" if gain.adjusted_p < 0.001 else f"{gain.adjusted_p:.3f}"
        test_entries = [Entry(f"{low} to {high}"), Entry(p)] if gain.seeds > 1 else [Entry()] * 2
        return [Entry(text, gain.direction), *test_entries]

    rows = {
        backbone or ALL_BACKBONES: {
            augmenter: [entry for data in study.data for entry in make_entries(data, backbone, augmenter)]
            for augmenter in study.augmenters[1:]
        }
        for backbone in [*study.backbones, *[None][: len(study.backbones) - 1]]
    }
    gain_label = "Gain (points)" if study.metric_spec.is_fraction else "Gain"
    return Table({data: [gain_label, "95% interval", "Adjusted p"] for data in study.data}, rows)


def _format_rows(table: Table, escape_cell: Callable[[str], str], bold_template: str) -> list[list[str]]:
    def format_entry(entry: Entry) -> str:
        arrow = escape_cell(f" {ARROWS[entry.direction]}".rstrip())
        return (bold_template if entry.is_best else "%s") % escape_cell(entry.text) + arrow

    return [
        [escape_cell("" if index else backbone), escape_cell(augmenter), *map(format_entry, entries)]
        for backbone, rows in table.rows.items()
        for index, (augmenter, entries) in enumerate(rows.items())
    ]


def format_markdown(table: Table) -> str:
    """Return the caption and the cells of `table` as Markdown."""

    def escape_cell(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text).replace("\n", " ")

    header = [escape_cell(f"{data} {label}") for data, labels in table.columns.items() for label in labels]
    rows = [["Backbone", "Augmenter", *header], *_format_rows(table, escape_cell, "**%s**")]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = (f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |\n" for row in rows)
    return f"{table.caption}\n\n{''.join(lines)}"


def format_latex(table: Table) -> str:
    """Return `table` as a LaTeX `tabular` for the booktabs package, with its caption as a comment."""

    def escape_cell(text: str) -> str:
        return text.translate(str.maketrans(LATEX_ESCAPES))

    header = [escape_cell(label) for labels in table.columns.values() for label in labels]
    counts = {data: len(labels) for data, labels in table.columns.items()}
    spans = (rf"\multicolumn{{{count}}}{{c}}{{{escape_cell(data)}}}" for data, count in counts.items())
    lines = [rf"% {table.caption} Requires \usepackage{{booktabs}}."]
    lines += [rf"\begin{{tabular}}{{ll{'c' * len(header)}}}", r"\toprule"]
    lines += [" & ".join(row) + r" \\" for row in (["", "", *spans], ["Backbone", "Augmenter", *header])]
    for row in _format_rows(table, escape_cell, r"\textbf{%s}"):
        lines += [r"\midrule"] * bool(row[0]) + [" & ".join(row) + r" \\"]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
