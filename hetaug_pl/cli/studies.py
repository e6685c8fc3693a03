"""The subcommands that each call one library function: grid, tune, inspect and sample."""

import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.cli.arguments import IMPORT_HELP, find_untrusted_configs, has_flag
from hetaug_pl.cli.config_files import (
    add_format_arguments,
    has_stored_config,
    parse_command_line,
    relocate_configs,
    report_data_paths,
)
from hetaug_pl.cli.help import COMMAND_SUMMARIES
from hetaug_pl.config.files import fill_format_1_config
from hetaug_pl.config.parser_errors import convert_parser_errors
from hetaug_pl.core.checkpoint_format import check_format_version
from hetaug_pl.core.migrations import fill_class_configs
from hetaug_pl.core.relocation import LOCATION_KEY
from hetaug_pl.report.sampler_plots import METRIC_LABELS, summarize_metric
from hetaug_pl.report.tables import format_markdown, make_metric_table
from hetaug_pl.study.grid import grid
from hetaug_pl.study.inspection import PAGE_FILE_NAME, format_table, inspect_graph
from hetaug_pl.study.sampler_comparison import compare_samplers
from hetaug_pl.study.tune import tune
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.progress import show_progress


def run_grid(args: list[str]) -> None:
    """Run `grid`, and print its table, its recommendation and its failures."""
    options = _parse_options(_make_parser("grid", grid), args)
    stored_paths = [path.parent for path in find_untrusted_configs(args) if path.name == "grid.yaml"]
    if stored_paths and not has_flag("--out", args):
        options.out = stored_paths[-1]  # a study's grid.yaml continues it, also after its directory has moved
    study = grid(**options)
    if study.rows:
        print(format_markdown(make_metric_table(study)))
        print("Based on the validation split only:", *study.recommendation(), sep="\n")
        if warning := study.format_preset_warning():
            print(warning)
    for failure in study.failures:
        print("Failed: {data}, {backbone}, {augmenter}, seed {seed}: {error}".format(**failure))
    print(f"\nReport: {study.directory / 'report.html'}")
    if study.failures:
        raise SystemExit(1)


def run_tune(args: list[str]) -> None:
    """Run `tune`, and print the best trial."""
    parser = _make_parser("tune", tune, skip={"model"})
    parser.add_class_arguments(NodeClassifier, "model")
    options = _parse_options(parser, args, fill_format_1_config)
    result = tune(**options)
    baseline_text = "" if result.before is None else f", and {result.before:.4f} before tuning"
    print(f"Mean {result.monitor}: {result.after:.4f} in trial {result.trial_number}{baseline_text}.")
    for name, value in result.params.items():
        print(f"  {name}: {value:.3g}" if isinstance(value, float) else f"  {name}: {value}")
    print(f"Wrote {options.out}")


def run_sample(args: list[str]) -> None:
    """Run `compare_samplers`, and print a table per metric."""
    options = _parse_options(_make_parser("sample", compare_samplers), args)
    options.pop("format_version")
    with show_progress():
        rows = compare_samplers(**options)

    for metric, label in METRIC_LABELS.items():
        summary = summarize_metric(rows, metric)
        print(f"\n{label}, mean of {options.repeats}")
        means = [(name, statistics[1]) for name, statistics in summary.items()]
        for name, cells in [("fraction", next(iter(summary.values()))[0]), *means]:
            print(f"{name:<12}", *(f"{cell:7.3f}" for cell in cells))
    print(f"\nSaved in {options.out}")


def run_inspect(args: list[str]) -> None:
    """Run `inspect_graph`, and print its tables."""
    options = _parse_options(_make_parser("inspect", inspect_graph), args)
    options.pop("format_version")
    with show_progress(sys.stderr.isatty()):
        tables = inspect_graph(**options)
    print(*map(format_table, tables), f"Page: {options.out / PAGE_FILE_NAME}", sep="\n\n")


#: The subcommands by name. Each takes its command-line arguments.
COMMANDS = {"grid": run_grid, "tune": run_tune, "inspect": run_inspect, "sample": run_sample}


def _make_parser(name: str, function: Callable[..., Any], skip: set[str] | None = None) -> ArgumentParser:
    parser = ArgumentParser(
        prog=f"hetaug {name}",
        usage="%(prog)s [options]",
        description=COMMAND_SUMMARIES[name],
        epilog=IMPORT_HELP,
        allow_abbrev=False,
        exit_on_error=False,
    )
    parser.add_argument("-c", "--config", action="config", help="A YAML file with these options.")
    parser.add_function_arguments(function, as_group=False, skip={"format_version", *(skip or ())})
    add_format_arguments(parser)
    return parser


def _parse_options(
    parser: ArgumentParser, args: list[str], fill_format_1_options: Callable[[Any], Any] = fill_class_configs
) -> Namespace:
    flags = {f"--{name}" for name, value in parser.get_defaults().items() if value is False}
    # A boolean flag without a value means true.
    arg_pairs = pairwise([*args, "--"])
    tokens = relocate_configs([f"{a}=true" if a in flags and b.startswith("-") else a for a, b in arg_pairs])
    with convert_parser_errors(parser):
        options = parser.instantiate(parse_command_line(parser, tokens, fill_format_1_options))
    # A cluster returns pickled results, so it can execute code in this process.
    stored_paths, address = find_untrusted_configs(args), options.get("ray_address")
    if stored_paths and address and not has_flag("--ray_address", args):
        raise InputError(
            f"{stored_paths[0]} is in an output directory and is treated as untrusted, so it cannot set "
            f"ray_address={address!r}. Pass --ray_address on the command line."
        )
    check_format_version(options.format_version, "The config")
    if has_stored_config(args):
        report_data_paths(options.data)
    options.pop("config")
    options.pop(LOCATION_KEY)
    return options
