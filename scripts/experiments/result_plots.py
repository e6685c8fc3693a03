"""Plot the figures of docs/benchmarks/results.md."""

from statistics import mean

from run_records import MICRO_F1, average_cells, get_axes, get_metric_values, read_paired_runs, read_runs

from hetaug_pl.utils.plotting import create_figure


def plot_cells(path):
    runs, paper = read_paired_runs("table2", ["none", "MAHGA"]), read_runs("mahga_paper_table2")
    datasets, backbones, _ = get_axes(runs)
    figure = create_figure(10, 3.6)
    for axes, data in zip(figure.subplots(1, len(datasets), sharey=True), datasets, strict=True):
        series = ("Ours", runs, MICRO_F1, -0.15, "C0"), ("Paper", paper, "micro_f1", 0.15, "0.55")
        for source, source_runs, metric, offset, color in series:
            positions = [index + offset for index in range(len(backbones))]
            baseline, augmented_values = (
                [mean(get_metric_values(source_runs[data, backbone, name], metric)) for backbone in backbones]
                for name in ("none", "MAHGA")
            )
            axes.hlines(positions, baseline, augmented_values, color=color)
            axes.plot(baseline, positions, "o", color=color, mfc="white", label=f"{source}, baseline")
            axes.plot(augmented_values, positions, "o", color=color, label=f"{source}, with MAHGA")
        axes.set(title=data, xlabel="Test Micro-F1 (%)", ylim=(len(backbones) - 0.5, -0.5))
        axes.set_yticks(range(len(backbones)), backbones)
        axes.grid(axis="x", alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def plot_gains(path):
    runs, paper = read_paired_runs("table2"), read_runs("mahga_paper_table2")
    datasets, backbones, names = get_axes(runs)
    names = sorted(set(names) - {"none"}, key=lambda name: -average_cells(runs, name))
    figure = create_figure(10, 4.2)

    def compute_gains(runs, metric, data, name):
        means = {key: mean(get_metric_values(rows, metric)) for key, rows in runs.items()}
        return [means[data, backbone, name] - means[data, backbone, "none"] for backbone in backbones]

    for axes, data in zip(figure.subplots(1, len(datasets), sharey=True), datasets, strict=True):
        for index, name in enumerate(names):
            gains = compute_gains(runs, MICRO_F1, data, name)
            axes.plot(gains, [index] * len(gains), ".", color="C0", alpha=0.45, label="One backbone")
            axes.plot(mean(gains), index, "|", color="C0", ms=16, mew=3, label="Their mean")
            if (data, backbones[0], name) in paper:
                paper_gain = mean(compute_gains(paper, "micro_f1", data, name))
                axes.plot(paper_gain, index, "x", color="C1", label="The paper's mean")
        axes.axvline(0, color="0.3", linewidth=0.8)
        axes.set(title=data, xlabel="Gain in test Micro-F1 (points)", ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), names)
        axes.grid(axis="x", alpha=0.3)
    handles, labels = axes.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
