"""A pair of tensors: stored, beside the SQL join of their terms; in memory, by each method."""

from __future__ import annotations

import math
import struct
import subprocess

from bench.database import CORES, Database
from bench.options import BUILD, Options
from bench.report import Timing, measure, note, show, show_peer

CASES = ["pairs", "methods", "expand"]
SIZES = [5_000, 25_000, 75_000, 150_000]
PERCENTS_SHARED = [10, 75]
JOIN = "SELECT sum(a.coefficient * b.coefficient) FROM a JOIN b USING (term)"


def timed(db: Database, sql: str, expected: float, runs: int) -> Timing:
    statement = db.prepare(sql)

    def ask(_: int) -> float:
        return float(struct.unpack(">d", statement().get_value(0, 0) or b"")[0])

    def check(_: int, answer: float) -> None:
        if not math.isclose(answer, expected, rel_tol=1e-9):
            raise RuntimeError(f"{sql} gave {answer}, not {expected}")

    measure(ask, range(1 + runs // 10), check)
    return measure(ask, range(runs), check)


def make_pair(db: Database, size: int, shared: int) -> float:
    """The coefficient tables a and b, and their tensors in `pair`. Returns their dot product."""
    for table, first, period in ("a", 0, 7), ("b", size - shared, 11):
        db.run(f"""CREATE TABLE {table} AS
                   SELECT 'term ' || i AS term, (1 + i % {period})::float8 AS coefficient
                   FROM generate_series({first}, {first + size - 1}) i""")
    db.run("""CREATE TABLE pair AS
              SELECT (SELECT quarry.tensor_agg(term, coefficient) FROM a) AS x,
                     (SELECT quarry.tensor_agg(term, coefficient) FROM b) AS y""")
    db.run("VACUUM ANALYZE a, b, pair")
    return sum((1 + i % 7) * (1 + i % 11) for i in range(size - shared, size))


def best_join(db: Database, expected: float) -> Timing:
    """In one batch, and on one core or all, whichever is faster."""
    db.run("""SET work_mem = '256MB'; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
              SET min_parallel_table_scan_size = 0; SET enable_mergejoin = off""")
    timings = []
    for workers in 0, CORES - 1:
        db.run(f"SET max_parallel_workers_per_gather = {workers}")
        if "Hash Join" not in str(db.value(f"EXPLAIN (FORMAT json) {JOIN}")):
            raise RuntimeError("the peer is not a hash join")
        timings.append(timed(db, JOIN, expected, 15))
    db.run("RESET ALL")
    return min(timings, key=lambda timing: timing.median)


def pairs(db: Database) -> None:
    for size in SIZES:
        for percent in PERCENTS_SHARED:
            print(f"\ntensor: two stored tensors of {size:,} terms, {percent}% shared")
            expected = make_pair(db, size, size * percent // 100)
            ours = timed(db, "SELECT quarry.tensor_match(x, y) FROM pair", expected, 101)
            show("tensor_match", ours)
            show_peer("SQL hash join", best_join(db, expected), ours)
            streamed = (
                "SELECT quarry.tensor_match_agg(term, coefficient, (SELECT y FROM pair)) FROM a"
            )
            show("tensor_match_agg of one table", timed(db, streamed, expected, 15))
            db.run("DROP TABLE a, b, pair")


def methods() -> None:
    """The program checks each score."""
    print("\ntensor: one pair in memory on one core, microseconds")
    columns = ["terms", "against", "shared", "scalar merge", "vector merge", "filter", "chosen"]
    note("".join(f"{column:>14}" for column in columns))
    shapes = [(size, size) for size in [127, *SIZES]]
    shapes += [(size, 150_000) for size in (37_500, 9_375, 4_000, 1_000, 127)]
    for smaller, larger in shapes:
        for percent in PERCENTS_SHARED:
            command = [str(word) for word in (BUILD / "match_bench", smaller, larger, percent)]
            times = subprocess.check_output(command, text=True).split()
            cells = "".join(f"{float(time):14.2f}" for time in times)
            note(f"{smaller:14,}{larger:14,}{percent:13}%{cells}")


def expand(db: Database) -> None:
    print("\ntensor: to_tensor on one core")
    for leaves, trees in (7, 10_000), (17, 10), (24, 1):
        phrases = (
            " ".join(f"word{i}" for i in range(leaves)[at : at + 3]) for at in range(0, leaves, 3)
        )
        tree = " ".join(f"({phrase})" for phrase in phrases)
        terms = 2**leaves - 1
        sql = f"""SELECT sum(quarry.tensor_size(quarry.to_tensor(
                      replace('{tree}', 'word', 'w' || i))))::float8
                  FROM generate_series(1, {trees}) i"""
        timing = timed(db, sql, terms * trees, 3)
        rate = terms * trees / timing.median / 1000
        show(f"{trees:,} of {terms:,} terms", timing, f"{rate:.1f}M terms/s")


def run(db: Database, options: Options, names: list[str]) -> None:
    if "pairs" in names:
        pairs(db)
    if "methods" in names:
        methods()
    if "expand" in names:
        expand(db)
