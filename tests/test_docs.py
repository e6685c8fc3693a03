"""Tests of the manual's examples, commands, links and API reference entries."""

import re
import runpy
import shlex
import sys
import tomllib
from pathlib import Path
from types import ModuleType

import pytest
import yaml
from helpers import read_csv_rows

import hetaug_pl
from hetaug_pl.cli import main

ROOT = Path(__file__).parents[1]
SITE_PAGES = sorted(path.relative_to(ROOT) for path in ROOT.glob("docs/**/*.md"))
ALL_PAGES = [Path("README.md"), Path("CHANGELOG.md"), Path("CONTRIBUTING.md"), *SITE_PAGES]


def read_page(page):
    return (ROOT / page).read_text("utf-8")


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(page), re.DOTALL)


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"```.*?```", "", read_page(page), flags=re.DOTALL)


def extract_anchors(page):
    """Return the heading slugs of `page`, and the identifiers of its mkdocstrings directives."""
    text = read_prose(page)
    headings = re.findall(r"(?m)^#+ (.*)", text)
    slugs = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r"(?m)^::: (\S+)", text))


def run_commands(code_block, **extra_arguments):
    """Run each `hetaug` command in `code_block`, with the `extra_arguments` of its subcommand."""
    for _, command, *arguments in map(shlex.split, code_block.splitlines()):
        main([command, *arguments, *extra_arguments.get(command, ())])


PYTHON_EXAMPLES = {
    f"{page.with_suffix('').as_posix()}-{index}": code
    for page in ALL_PAGES
    for index, code in enumerate(extract_code_blocks(page, "python"))
}


@pytest.fixture(autouse=True)
def _link_docs_directory(tmp_path):
    """Make the examples' relative paths resolve in the working directory, as they do in a clone."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")


@pytest.mark.parametrize("name", PYTHON_EXAMPLES)
def test_python_example_runs(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    exec(compile(PYTHON_EXAMPLES[name], name, "exec"), vars(module))


def test_readme_tables_commands_predict_every_book():
    (code_block,) = (block for block in extract_code_blocks("README.md", "bash") if "Tables" in block)
    run_commands(code_block)

    books, predictions = read_csv_rows("docs/examples/bookshop/books.csv"), read_csv_rows("genres.csv")
    assert [row["id"] for row in predictions] == [book["book"] for book in books]
    assert all(row["prediction"] for row in predictions)
    assert sum(book["genre"] == row["prediction"] for book, row in zip(books, predictions, strict=True)) > 150


def test_tutorial_commands_run(require_dataset):
    require_dataset("movielens")
    Path("movielens.yaml").write_text(*extract_code_blocks("docs/tutorial.md", "yaml"))

    for code_block in extract_code_blocks("docs/tutorial.md", "bash"):
        run_commands(
            code_block,
            fit=["--trainer.max_epochs=40"],
            grid=["--trainer.max_epochs=2", "--seeds=1", "--workers=1"],
        )

    assert len(read_csv_rows("genres.csv")) == 9742
    assert yaml.safe_load(Path("runs/tables_hgt_none_seed0/result.json").read_text())["val_micro_f1"] > 0.45
    assert len(read_csv_rows("study/results.csv")) == 2


@pytest.mark.parametrize(
    ("page_name", "schema_path"), [("tutorial", "movielens.yaml"), ("tables", "bookshop/graph.yaml")]
)
def test_documented_schema_matches_example_file(page_name, schema_path):
    documented_schema = yaml.safe_load(extract_code_blocks(f"docs/{page_name}.md", "yaml")[0])
    assert documented_schema == yaml.safe_load(Path("docs/examples", schema_path).read_text())


def test_results_tables_match_committed_data(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/experiments")
    update_tables = runpy.run_path(str(ROOT / "scripts/experiments/write_results.py"))["update_tables"]
    text = read_page("docs/benchmarks/results.md")
    assert update_tables(re.sub(r"(?m)^\| Mean .*", "", text)) == text


@pytest.mark.parametrize("page", ALL_PAGES, ids=Path.as_posix)
def test_relative_links_resolve_to_files_and_anchors(page):
    for link_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = (ROOT / page.parent / (link_path or page.name)).resolve()
        assert target.is_file(), link_path
        assert not anchor or anchor in extract_anchors(target), f"{link_path}#{anchor}"
        # The site contains only docs/.
        assert page not in SITE_PAGES or target.is_relative_to((ROOT / "docs").resolve()), link_path


def test_site_navigation_lists_every_page():
    navigation = tomllib.loads(read_page("zensical.toml"))["project"]["nav"]
    listed_pages = {Path("docs", path) for path in re.findall(r"[\w/]+\.md", str(navigation))}
    assert listed_pages == set(SITE_PAGES)


def test_api_reference_lists_every_export():
    anchors = set().union(*(extract_anchors(page) for page in ROOT.glob("docs/reference/*.md")))
    exports = hetaug_pl.__all__
    assert {f"hetaug_pl.{name}" for name in exports} - anchors == set()
