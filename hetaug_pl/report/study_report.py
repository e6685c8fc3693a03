"""Write a study's report.html and the tables next to it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import yaml

from hetaug_pl.report import study_plots, tables
from hetaug_pl.report.html import encode_figure, render_template
from hetaug_pl.utils.file_io import write_csv, write_text_atomically

if TYPE_CHECKING:
    from hetaug_pl.study.grid.results import Study


def write_report(study: Study, significance_level: float) -> None:
    """Write report.html, table.md and table.tex into the directory of `study`.

    Args:
        study: The study.
        significance_level: The level at which its differences were tested.
    """
    metric_table = tables.make_metric_table(study)
    texts = {"table.md": tables.format_markdown(metric_table), "table.tex": tables.format_latex(metric_table)}
    datasets = [data for data in study.data if any(row["data"] == data for row in study.rows)]
    embeddings = {data: study_plots.plot_embeddings(study, data) for data in datasets}
    texts["report.html"] = render_template(
        "report.html.jinja",
        study=study,
        tables=tables,
        metric_table=metric_table,
        texts=texts,
        level=f"{significance_level:.0%}",
        heat_map=encode_figure(study_plots.plot_gains(study)) if study.differences["test"] else None,
        curves={data: encode_figure(study_plots.plot_learning_curves(study, data)) for data in datasets},
        embeddings={data: encode_figure(figure) for data, figure in embeddings.items() if figure},
        configs={" / ".join(key): _format_config(cell) for key, cell in study.cells.items()},
    )
    for name, text in texts.items():
        write_text_atomically(study.directory / name, text)


def write_differences(study: Study, fields: Sequence[str]) -> None:
    """Write differences.csv into the directory of `study`, with the `fields` of each difference."""
    rows = [
        (split, study.metric, *gain._replace(backbone=gain.backbone or tables.ALL_BACKBONES))
        for split, gains in study.differences.items()
        for gain in gains.values()
    ]
    write_csv(study.directory / "differences.csv", ["split", "metric", *fields], rows)


def _format_config(cell: Any) -> str:
    comment = f"# From the preset {cell.preset}\n" if cell.preset else ""
    return comment + yaml.safe_dump({"model": cell.model.settings, "trainer": cell.trainer}, sort_keys=False)
