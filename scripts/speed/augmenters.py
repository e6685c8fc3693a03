"""Measure each augmenter's preparation and sampling time. No peer library has these."""

import argparse
import time
from statistics import median

from graphs import load_dataset

import hetaug_pl as hp
from hetaug_pl.utils.memory import disable_malloc_trim

AUGMENTERS = {
    **{cls.__name__: cls for cls in (hp.DropEdge, hp.NodeAug, hp.LA, hp.NASA, hp.MHAug, hp.HES)},
    "GAUG-M": hp.GAUG,
    "GAUG-O": lambda: hp.GAUG("O"),
    **{cls.__name__: cls for cls in (hp.RCVAE, hp.IntraMetapath, hp.InterMetapath, hp.MAHGA)},
}
VIEW_COUNT = 11


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


@disable_malloc_trim()  # as in `fit`
def benchmark_augmenter(augmenter, graph):
    prepare_seconds = measure_seconds(augmenter.prepare, graph)
    view_seconds = median(measure_seconds(augmenter, graph) for _ in range(VIEW_COUNT))
    return f"{1000 * view_seconds:.1f} ({prepare_seconds:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["ACM", "IMDB", "Yelp"], help="also as ACM/skewed/10")
    graphs = {name: load_dataset(name).graph for name in parser.parse_args().data}

    print(f"| Draw, ms (preparation, s) | {' | '.join(graphs)} |\n" + "|---" * (len(graphs) + 1) + "|")
    for name, factory in AUGMENTERS.items():
        cells = [benchmark_augmenter(factory(), graph) for graph in graphs.values()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
