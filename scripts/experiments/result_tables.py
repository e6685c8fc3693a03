"""Format the Markdown tables of docs/benchmarks/results.md."""

from statistics import mean, stdev

import numpy as np
from run_records import (
    MACRO_F1,
    MICRO_F1,
    average_cells,
    get_axes,
    get_metric_values,
    read_paired_runs,
    read_runs,
)
from scipy.stats import ttest_rel

from hetaug_pl.report.tables import ARROWS
from hetaug_pl.study.statistics import compute_differences

TEST_NODE_COUNTS = {"ACM": 1000, "IMDB": 3478, "Yelp": 2014, "Cora": 542, "Pubmed": 3943}
#: The HES paper's Table IV, with random walk neighbors and with HES.
TABLE_IV = {
    ("Cora", "GCN"): "72.0 / 75.0",
    ("Cora", "GAT"): "79.0 / 82.1",
    ("Pubmed", "GCN"): "83.4 / 84.1",
    ("Pubmed", "GAT"): "83.4 / 84.2",
}


def format_mean_std(values, sign=""):
    return f"{mean(values):{sign}.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def format_table(header, rows):
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *rows])


def format_seed_range(runs):
    seeds = sorted(int(row["seed"]) for row in next(iter(runs.values())))
    return f"\nOver {len(seeds)} seeds, {seeds[0]} to {seeds[-1]}.\n"


def format_gains(runs):
    """Format each cell's paired gain in test Micro-F1, with an arrow if it is significant among `runs`."""
    rows = [row | {MICRO_F1: float(row[MICRO_F1])} for cell in runs.values() for row in cell]
    differences = compute_differences(rows, MICRO_F1, "none", TEST_NODE_COUNTS)
    return {gain[:3]: f"{100 * gain.mean:+.1f}{ARROWS[gain.direction]}" for gain in differences}


def format_metric(value):
    return "" if value is None else f"{value:.1f}"


def format_cells_table():
    runs, paper = (read_paired_runs("table2", ["none", "MAHGA"]), read_runs("mahga_paper_table2"))
    columns = {
        "Baseline": (runs, "none", MICRO_F1),
        "Paper's": (paper, "none", "micro_f1"),
        "MAHGA": (runs, "MAHGA", MICRO_F1),
        "Paper's MAHGA": (paper, "MAHGA", "micro_f1"),
        "MAHGA, Macro-F1": (runs, "MAHGA", MACRO_F1),
        "Paper's, Macro-F1": (paper, "MAHGA", "macro_f1"),
    }
    gains, rows = format_gains(runs), []
    for cell in dict.fromkeys(key[:2] for key in runs):
        scores = [get_metric_values(source[*cell, name], metric) for source, name, metric in columns.values()]
        rows.append([*cell, *map(format_mean_std, scores), gains[*cell, "MAHGA"]])
    means = [average_cells(*column) for column in columns.values()]
    mean_row = ["Mean", "", *map(format_metric, means), f"{means[2] - means[0]:+.1f}"]
    header = ["Data", "Backbone", *columns, "Our gain"]
    return format_table(header, [*rows, mean_row]) + format_seed_range(runs)


def format_mahga_gain(runs, name):
    """Format MAHGA's mean gain over augmenter `name`, with its 95% confidence interval over seeds."""

    def average_by_seed(augmenter):
        return np.mean([get_metric_values(rows) for key, rows in runs.items() if key[2] == augmenter], axis=0)

    mahga_metrics, other_metrics = average_by_seed("MAHGA"), average_by_seed(name)
    lower_bound, upper_bound = ttest_rel(mahga_metrics, other_metrics).confidence_interval()
    return f"{(mahga_metrics - other_metrics).mean():+.2f} ({lower_bound:+.2f} to {upper_bound:+.2f})"


def format_augmenters_table():
    runs, untuned_runs = read_paired_runs("table2"), read_paired_runs("untuned")
    paper = read_runs("mahga_paper_table2")
    datasets, backbones, names = get_axes(runs)
    scores = {key: mean(get_metric_values(rows)) for key, rows in runs.items()}

    def count_mahga_improvements(name):
        return sum(scores[d, b, name] < scores[d, b, "MAHGA"] for d in datasets for b in backbones)

    rows = [
        [
            name,
            *(format_metric(average_cells(runs, name, MICRO_F1, data)) for data in [*datasets, None]),
            format_metric(average_cells(runs, name, MACRO_F1)),
            *(
                ["", ""]
                if name == "MAHGA"
                else [format_mahga_gain(runs, name), str(count_mahga_improvements(name))]
            ),
            format_metric(average_cells(untuned_runs, name)),
            format_metric(average_cells(paper, name, "micro_f1")),
        ]
        for name in sorted(names, key=lambda name: -average_cells(runs, name))
    ]
    header = ["Augmenter", *datasets, "All", "All, Macro-F1", "MAHGA's lead", "Cells under MAHGA"]
    header += ["All, untuned", "All, in the paper"]
    return format_table(header, rows) + format_seed_range(runs)


def format_baselines_table():
    runs = read_paired_runs("table2")
    datasets, backbones, names = get_axes(runs)

    def format_row(*cell):
        scores = [format_metric(mean(get_metric_values(runs[*cell, name]))) for name in names]
        return [f"**{score}**" if score == max(scores, key=float) else score for score in scores]

    rows = [[data, backbone, *format_row(data, backbone)] for data in datasets for backbone in backbones]
    return format_table(["Data", "Backbone", *names], rows)


def format_ablation_table():
    runs, paper = read_paired_runs("table3"), read_runs("mahga_paper_table3")
    (data,), backbones, names = get_axes(runs)
    gains = format_gains(runs)

    def format_paper_gain(name):
        score = average_cells(paper, name, "micro_f1")
        return f"{score - average_cells(paper, 'none', 'micro_f1'):+.1f}" if score and name != "none" else ""

    rows = []
    for name in names:
        texts = [format_mean_std(get_metric_values(runs[data, backbone, name])) for backbone in backbones]
        mean_text = format_metric(average_cells(runs, name))
        rows.append([name, *texts, mean_text, gains.get((data, None, name), ""), format_paper_gain(name)])
    header = ["Augmenter", *backbones, "Mean", "Gain", "Paper's gain"]
    return format_table(header, rows) + format_seed_range(runs)


def format_citations_table():
    runs = read_paired_runs("table4")
    names, gains = get_axes(runs)[2], format_gains(runs)

    def format_entry(*key):
        return format_mean_std(get_metric_values(runs[key])) + (f" ({gains[key]})" if key in gains else "")

    rows = [[*cell, text, *(format_entry(*cell, name) for name in names)] for cell, text in TABLE_IV.items()]
    header = ["Data", "Backbone", "Paper: walks / HES", "Full graph", *names[1:]]
    return format_table(header, rows) + format_seed_range(runs)


def format_safety_table():
    runs, names = read_runs("safety"), ("none", "MAHGA")
    backbones = list(dict.fromkeys(key[1] for key in runs))

    def format_entry(*cell):
        baseline, augmented_values = (get_metric_values(runs[*cell, name]) for name in names)
        macro_f1 = [mean(get_metric_values(runs[*cell, name], MACRO_F1)) for name in names]
        differences = [
            augmented_value - baseline_value
            for baseline_value, augmented_value in zip(baseline, augmented_values, strict=True)
        ]
        return f"{mean(baseline):.1f}, {format_mean_std(differences, '+')} ({macro_f1[1] - macro_f1[0]:+.1f})"

    datasets = dict.fromkeys(key[0] for key in runs)
    rows = [[data.replace("_", " "), *(format_entry(data, name) for name in backbones)] for data in datasets]
    return format_table(["Graph", *backbones], rows)


def format_nrmse_table():
    runs = read_runs("nrmse", ("sampler", "data", "fraction"))
    columns = [key for key in dict.fromkeys(key[1:] for key in runs) if key[1] in ("0.02", "0.1")]

    def format_entry(rows):
        metrics = "degree_nrmse", "neighborhood_nrmse"
        return " / ".join(f"{mean(float(row[metric]) for row in rows):.2f}" for metric in metrics)

    samplers = dict.fromkeys(key[0] for key in runs)
    rows = [[sampler, *(format_entry(runs[sampler, *column]) for column in columns)] for sampler in samplers]
    return format_table(["Sampler", *(", ".join(column) for column in columns)], rows)
