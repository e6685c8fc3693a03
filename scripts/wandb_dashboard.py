"""Save a W&B workspace view that compares augmenters. Requires the `dashboard` extra and a W&B login."""

import argparse

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces


def make_line_plot(name, x="epoch"):
    return panels.LinePlot(title=name, x=x, y=[name], groupby_aggfunc="mean", groupby_rangefunc="stddev")


def make_bar_plot(name):
    return panels.BarPlot(title=name, metrics=[name], groupby_aggfunc="mean", groupby_rangefunc="stddev")


def make_dashboard(entity, project):
    """Build a workspace that groups runs by data, backbone and augmenter, so each plot averages seeds."""
    diagnostics = ("edges_added", "edges_removed", "acceptance_rate")
    sections = {
        "Validation: choose here": [
            make_bar_plot("val_micro_f1"),
            *map(make_line_plot, ("val_micro_f1", "val_loss", "train_loss")),
        ],
        "Test: report from here": [make_bar_plot("test_micro_f1"), make_bar_plot("test_macro_f1")],
        "Augmenters": [
            make_line_plot("augmenter/elbo", "preparation_step"),
            *(make_line_plot(f"augmenter/{name}") for name in diagnostics),
        ],
        "Embeddings": [panels.MediaBrowser(media_keys=["tsne"])],
        "Cost": [make_bar_plot("prepare_seconds"), make_bar_plot("train_seconds")],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Augmenters",
        sections=[
            workspaces.Section(name=name, panels=plots, is_open=True) for name, plots in sections.items()
        ],
        runset_settings=workspaces.RunsetSettings(
            groupby=[workspaces.Config(key) for key in ("data", "backbone", "augmenter")]
        ),
        auto_generate_panels=True,  # for the graphons, which are named after the user's metapaths
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default="hetaug_pl")
    options = parser.parse_args()
    print(make_dashboard(options.entity, options.project).save().url)
