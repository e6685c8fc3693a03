"""Tests of a study's report, tables and recommendation."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import make_small_graph, read_csv_rows, require_executable

from hetaug_pl import GCN, HPN, Augmenter, DropEdge, GraphData, grid, report
from hetaug_pl.report.study_report import write_report
from hetaug_pl.study.statistics import SIGNIFICANCE_LEVEL

UNSAFE_NAMES = "<script>document.title='ran'</script>", r"=1+1|$\frac{$ 50% a_b", "_<img src=x>グラフ"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    torch.manual_seed(0)
    data = {UNSAFE_NAMES[0]: GraphData(make_small_graph(), classes=UNSAFE_NAMES)}
    backbones, augmenters = (
        {UNSAFE_NAMES[2]: GCN(), "HPN": HPN(16)},
        {UNSAFE_NAMES[1]: DropEdge(), "none": None},
    )
    return grid(
        data, backbones, augmenters, 4, tmp_path_factory.mktemp("study"), trainer={"max_epochs": 4}, workers=1
    )


def replace_gains(study, val, test):
    """Return a copy of `study` in which the augmenter gains `val` and `test` on those splits."""
    return replace(
        study,
        rows=[
            row
            | {
                f"{s}_micro_f1": 0.4 + row["seed"] / 50 + gain * (row["augmenter"] != "none")
                for s, gain in (("val", val), ("test", test))
            }
            for row in study.rows
        ],
    )


def test_recommendation_uses_only_the_validation_split(study):
    assert (
        "no augmenter has a significant gain" in replace_gains(study, val=0.01, test=0.4).recommendation()[0]
    )
    assert (
        "no augmenter has a significant gain" in replace_gains(study, val=-0.3, test=0.4).recommendation()[0]
    )
    assert (
        f"with {UNSAFE_NAMES[1]} (validation Micro-F1 83.0). It gains 40.0"
        in replace_gains(study, val=0.4, test=-0.3).recommendation()[0]
    )
    single_seed_study = replace(
        study, rows=[row for row in replace_gains(study, 0.4, 0.4).rows if row["seed"] == 0]
    )
    assert "one seed cannot show" in single_seed_study.recommendation()[0]


def test_report_is_self_contained_and_escapes_names(study):
    from playwright.sync_api import sync_playwright

    write_report(replace_gains(study, val=0.4, test=-0.3), SIGNIFICANCE_LEVEL)
    Path("standalone.html").write_bytes((study.directory / "report.html").read_bytes())
    requests, console_messages = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_executable("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(url := Path("standalone.html").absolute().as_uri())

        assert (requests, console_messages) == ([url], [])
        assert page.title() == f"Augmentation on {UNSAFE_NAMES[0]}"
        assert page.locator("script").count() == 0
        assert (
            page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth > 0)")
            == [True] * 3
        )
        assert UNSAFE_NAMES[1] in page.inner_text("#recommendation")
        assert page.locator("#metrics tbody tr").nth(1).inner_text().split("\t")[:2] == [
            UNSAFE_NAMES[1],
            "13.0 ± 2.6 ↓",
        ]
        assert not page.is_visible("#seeds")
        page.click("text=Every seed")
        assert "0: 40.0, 1: 42.0, 2: 44.0, 3: 46.0" in page.inner_text("#seeds")
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_names_are_escaped_in_markdown_latex_and_csv(study):
    markdown, latex = ((study.directory / name).read_text("utf-8") for name in ("table.md", "table.tex"))

    assert r"=1+1\|\$\\frac{\$ 50% a\_b" in markdown
    assert "<script>" not in markdown
    assert r"=1+1\textbar{}\$\textbackslash{}frac\{\$ 50\% a\_b" in latex
    assert {line.count(" & ") for line in latex.splitlines()[4:] if line.endswith(r"\\")} == {3}
    for name in ("results.csv", "differences.csv"):
        assert f"'{UNSAFE_NAMES[1]}" in {row["augmenter"] for row in read_csv_rows(study.directory / name)}


def test_report_is_written_if_every_run_fails(demo):
    class FailingAugmenter(Augmenter):
        def draw(self, graph):
            raise RuntimeError("<b>broken</b>")

    study = grid(demo, GCN(), [FailingAugmenter()], 1, workers=1)

    assert "&lt;b&gt;broken" in (study.directory / "report.html").read_text()
    assert not study.rows


def test_report_package_imports_study_only_for_type_checking():
    for path in Path(report.__file__).parent.glob("*.py"):
        imports = [
            node for node in ast.parse(path.read_text("utf-8")).body if isinstance(node, ast.ImportFrom)
        ]
        assert not [node.module for node in imports if node.module.startswith("hetaug_pl.study")]
