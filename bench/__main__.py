"""Runs benchmarks against the cluster that the PG* variables name."""

from __future__ import annotations

import argparse

from bench import search
from bench.database import Database


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(search.CASES)}; default: all")
    parser.add_argument(
        "--processor", choices=["cpu", "gpu"], help="default: a GPU if there is one"
    )
    parser.add_argument("--rows", type=int, help="default: 200000 on a CPU, 10520822 on a GPU")
    parser.add_argument("--spread", type=float, nargs="+", default=[1, 0.3])
    options = parser.parse_args()
    if unknown := set(options.cases) - set(search.CASES):
        parser.error(f"no such case: {', '.join(unknown)}")

    db = Database()
    has_gpu = db.value("SELECT bool_or(usable) FROM quarry.devices WHERE processor = 'gpu'")
    processor = options.processor or ("gpu" if has_gpu else "cpu")
    rows, queries = (10_520_822, 10_000) if processor == "gpu" else (200_000, 1000)
    print(db.value("SELECT version()"))
    print(db.value("SELECT string_agg(name, ', ') FROM quarry.devices WHERE usable"))
    for spread in options.spread:
        size = search.Size(processor, options.rows or rows, queries, spread)
        work = search.Workload(db, size)
        for name in options.cases or search.CASES:
            print(f"{name}: {processor}, {size.rows:,} x {search.DIMENSIONS}, spread {spread:g}")
            search.CASES[name](work)


main()
