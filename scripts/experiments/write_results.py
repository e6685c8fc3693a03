"""Rewrite the marked tables and the pictures of docs/results.md from the per-run files in docs/results/.

Usage: python scripts/experiments/write_results.py [table2 table3 table4 untuned]. The runs in these folders
first join the files of their names, so that a table can be run in parts.
"""

import re
import sys
from pathlib import Path

import result_tables
from recorded import DOCS, take_in
from result_pictures import draw_cells, draw_gains

#: A mark names the function of `result_tables` that writes what follows it.
MARKED = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rewritten(page):
    return MARKED.sub(lambda found: found[1] + getattr(result_tables, found[2])() + found[3], page)


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        take_in(Path(folder))
    draw_cells(DOCS / "pictures" / "cells.png")
    draw_gains(DOCS / "pictures" / "gains.png")
    (DOCS / "results.md").write_text(rewritten((DOCS / "results.md").read_text()))
