"""Frequent itemsets: on the CPU beside Borgelt's pyfim, and on a GPU beside every core."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import psycopg

from bench.database import CORES, Database, collect_laps
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer
from bench.tables import find

PHASES = r"itemsets: reading (\S+) ms, recoding (\S+) ms, counting (\S+) ms"
GIGABYTE_BASKETS = 10_500_000

Itemsets = dict[frozenset[str], int]


@dataclass(frozen=True)
class Run:
    itemsets: Itemsets
    fetched: Timing  # until the client has every row
    built: Timing  # until the server has; the phases are parts of this
    phases: dict[str, Timing]

    def show(self, label: str) -> None:
        show(f"{label}, rows fetched", self.fetched, f"{len(self.itemsets)} itemsets")
        show(f"{label}, rows counted", self.built)
        for phase, timing in self.phases.items():
            show(f"  of which {phase}", timing)


def less(whole: Timing, part: Timing) -> Timing:
    return Timing([time - part.median for time in whole.milliseconds])


def mine(support: str, processor: str, runs: int, fetches: int, kind: str = "all") -> Run:
    """A first run, which may have to start the engine or open a GPU, is not timed."""
    settings = f"-c quarry.processor={processor} -c client_min_messages=debug1"
    with psycopg.connect(autocommit=True, options=settings) as connection:

        def time(columns: str, count: int, expected: object) -> Timing:
            def check(_: int, cursor: psycopg.Cursor[Any]) -> None:
                if cursor.fetchall() != expected:
                    raise AssertionError("two runs differ")

            return measure(lambda _: ask(columns), range(count), check)

        def ask(columns: str) -> psycopg.Cursor[Any]:
            query = f"""SELECT {columns}
                        FROM quarry.frequent_itemsets('baskets', {support}, kind => '{kind}')"""
            return connection.execute(query.encode(), binary=True)

        rows = ask("items, count").fetchall()
        fetched = time("items, count", fetches, rows)
        laps = collect_laps(connection, PHASES)
        built = time("count(*), sum(count)", runs, [(len(rows), sum(row[1] for row in rows))])
    names = ("reading", "recoding", "counting")
    phases = {name: Timing([lap[i] for lap in laps]) for i, name in enumerate(names)}
    return Run({frozenset(items): count for items, count in rows}, fetched, built, phases)


def time_pyfim(
    name: str, kind: str, baskets: list[Any], least: int, runs: int, expected: Itemsets
) -> Timing:
    """Without Python's garbage collector, which would walk the results as they are made."""
    import fim

    def check(_: int, found: list[tuple[tuple[object, ...], int]]) -> None:
        if {frozenset(map(str, items)): count for items, count in found} != expected:
            raise AssertionError("quarry and pyfim differ")

    gc.disable()
    try:
        search = partial(getattr(fim, name), target={"all": "s", "closed": "c"}[kind], supp=-least)
        return measure(lambda _: search(baskets), range(runs), check)
    finally:
        gc.enable()


def beside_pyfim(support: str, runs: int, kind: str = "all") -> None:
    """pyfim's loading is the time that it takes when no item is frequent."""
    ours = mine(support, "cpu", runs, runs, kind)
    ours.show("quarry")
    mining = less(ours.built, ours.phases["reading"])
    show("quarry, rows counted, less reading", mining)

    with psycopg.connect() as connection:
        baskets = [row[0] for row in connection.execute("SELECT basket FROM baskets", binary=True)]
    least = math.ceil(Fraction(support) * len(baskets))
    for name in ("apriori", "eclat", "fpgrowth"):
        loading = time_pyfim(name, kind, baskets, len(baskets) + 1, runs, {})
        whole = time_pyfim(name, kind, baskets, least, runs, ours.itemsets)
        show_peer(f"pyfim {name}, less loading", less(whole, loading), mining)
        show_peer("  whole, against rows fetched", whole, ours.fetched)


def from_file(
    name: str, separator: str | None, support: str, kind: str = "all"
) -> Callable[[Database, Options], None]:
    def case(db: Database, options: Options) -> None:
        print(f"\nitemsets: {name} at {support}, {kind}")
        if (path := find(name)) is None:
            return
        db.run("CREATE TABLE baskets (basket text[])")
        with (
            psycopg.connect() as connection,
            connection.cursor().copy("COPY baskets FROM STDIN") as copy,
        ):
            for line in path.read_text().splitlines():
                copy.write_row([line.split(separator)])
        db.run("VACUUM ANALYZE baskets")
        beside_pyfim(support, 11, kind)

    return case


def generate(db: Database, rows: int) -> None:
    """Agrawal and Srikant's T10.I4: ten of 1,000 items in a basket, from 2,000 patterns of four."""
    select = "SELECT g.* FROM chunks, quarry.generate_baskets(size, 1000, 10, 1, 2000, 4, first) g"
    db.create_in_parallel("UNLOGGED TABLE baskets", select, rows, 100_000)
    db.run("VACUUM ANALYZE baskets")
    size = db.value("SELECT pg_size_pretty(pg_table_size('baskets'))")
    print(f"\nitemsets: {rows} generated baskets, {size}, at 0.001")


def generated(db: Database, options: Options) -> None:
    generate(db, options.rows or 1_000_000)
    beside_pyfim("0.001", 3)


def gpu(db: Database, options: Options) -> None:
    if options.processor != "gpu":
        return print("\nitemsets: the case gpu needs a GPU")
    generate(db, options.rows or GIGABYTE_BASKETS)
    on_gpu, on_cpu = mine("0.001", "gpu", 3, 1), mine("0.001", "cpu", 3, 1)
    if on_gpu.itemsets != on_cpu.itemsets:
        raise AssertionError("the GPU and the CPU differ")
    longest = max(on_gpu.itemsets, key=len)
    holders = db.value(f"SELECT count(*) FROM baskets WHERE basket @> '{{{','.join(longest)}}}'")
    if holders != on_gpu.itemsets[longest]:
        raise AssertionError("quarry and plain SQL differ")
    on_gpu.show("on the GPU")
    on_cpu.show(f"on {CORES} cores")
    cpu_time, gpu_time = (run.phases["counting"].median for run in (on_cpu, on_gpu))
    return note(f"The GPU counts {cpu_time / gpu_time:.1f}x as fast.")


CASES = {
    "groceries": from_file("groceries.csv", ",", "0.001"),
    "chess": from_file("chess.dat", None, "0.7"),
    "closed": from_file("chess.dat", None, "0.7", "closed"),
    "generated": generated,
    "gpu": gpu,
}


def run(db: Database, options: Options, names: list[str]) -> None:
    with db.cluster_setting("quarry.max_threads", str(CORES)):
        for name in names:
            db.run("DROP TABLE IF EXISTS baskets, chunks")
            CASES[name](db, options)
