"""Runs benchmarks against the cluster that the PG* variables name."""

from __future__ import annotations

import argparse
import importlib
import pkgutil

import bench.cases
from bench.database import Database
from bench.options import Options


def main() -> None:
    features = [module.name for module in pkgutil.iter_modules(bench.cases.__path__)]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("feature", nargs="?", choices=features, help="default: all")
    parser.add_argument("cases", nargs="*", help="of that feature; default: all")
    parser.add_argument(
        "--processor", choices=["cpu", "gpu"], help="default: a GPU if there is one"
    )
    parser.add_argument("--rows", type=int, help="default: the size in docs/benchmarks.md")
    parser.add_argument("--spread", type=float, nargs="+", default=[1, 0.3], help="for search")
    given = parser.parse_args()

    db = Database()
    has_gpu = db.value("SELECT bool_or(usable) FROM quarry.devices WHERE processor = 'gpu'")
    options = Options(given.processor or ("gpu" if has_gpu else "cpu"), given.rows, given.spread)
    print(db.value("SELECT version()"))
    print(db.value("SELECT string_agg(name, ', ') FROM quarry.devices WHERE usable"))
    for feature in [given.feature] if given.feature else features:
        module = importlib.import_module(f"bench.cases.{feature}")
        if unknown := set(given.cases) - set(module.CASES):
            parser.error(f"{feature} has {', '.join(module.CASES)}, but no {', '.join(unknown)}")
        db.run(f"RESET ALL; SET quarry.processor = {options.processor}")
        module.run(db, options, given.cases or list(module.CASES))


main()
