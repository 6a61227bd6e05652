"""Jobs that read a whole table, beside PostgreSQL's own parallel scan of the same columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bench.cases.cognitive import make_source
from bench.database import CORES, Database
from bench.options import Options
from bench.report import Timing, measure, note, show

RUNS = 3
# PostgreSQL's defaults allow 8 workers in all, of which the engine and a launcher take 2.
DEFAULT_WORKERS = 6


def rows_for(options: Options, full: int) -> int:
    return options.rows or (full if options.processor == "gpu" else full // 20)


@contextmanager
def table(db: Database, select: str, rows: int, kind: str = "UNLOGGED TABLE") -> Iterator[None]:
    """The table `t`, for a while."""
    db.create_in_parallel(f"{kind} t", select, rows, 2000)
    db.run(f"ALTER TABLE t SET (parallel_workers = {CORES - 1})")
    db.run("VACUUM ANALYZE t")
    yield
    db.run("DROP TABLE t")


def vectors(dimensions: int, cast: str = "") -> str:
    source = f"chunks, quarry.generate_vectors(size, {dimensions}, 1, 1000, 1, first)"
    return f"SELECT id, vector{cast} AS vector FROM {source}"


def timed(db: Database, sql: str, expected: Any = None) -> Timing:
    def check(_: int, answer: Any) -> None:
        if expected is not None and answer != expected:
            raise RuntimeError(f"{sql} gave {answer}, and not {expected}")

    return measure(lambda _: db.value(sql), range(RUNS), check)


def scan(db: Database, total: str) -> Timing:
    timing = timed(db, f"SELECT sum({total}) FROM t")
    show("scan", timing)
    return timing


def compare(db: Database, label: str, sql: str, expected: Any, peer: Timing) -> None:
    timing = timed(db, sql, expected)
    show(label, timing, f"{timing.median / peer.median:.2f}x the scan")
    if CORES - 1 > DEFAULT_WORKERS:
        db.run(
            f"SET max_parallel_workers = {DEFAULT_WORKERS}; RESET max_parallel_workers_per_gather"
        )
        show("  with default workers", timed(db, sql, expected))
        db.run(f"RESET max_parallel_workers; SET max_parallel_workers_per_gather = {CORES - 1}")


def nearest(db: Database, cast: str = "") -> tuple[str, str, Any]:
    """A search by quarry.knn, the same by the operator and a sort, and their answer."""
    query = db.value("SELECT vector::real[]::text FROM t LIMIT 1")
    by_operator = f"""SELECT array_agg(id) FROM (
        SELECT id FROM t ORDER BY (vector <=> '{query}'::real[]{cast}) + 0 LIMIT 10) s"""
    return (
        f"SELECT array_agg(id) FROM quarry.knn('t', '{query}')",
        by_operator,
        db.value(by_operator),
    )


def build(db: Database, search: str, expected: Any, operators: str = "") -> None:
    create = f"CREATE INDEX ON t USING quarry (vector {operators}) INCLUDE (id)"
    show("CREATE INDEX", measure(db.run, [create]))
    db.restart()
    show("the first query after a restart", measure(db.value, [search]))
    timed(db, search, expected)


def search(db: Database, options: Options) -> None:
    rows = rows_for(options, 10_520_822)
    print(f"\nreading: {rows} x 300")
    with table(db, vectors(300), rows):
        peer = scan(db, "id + vector[1]")
        knn, by_operator, expected = nearest(db)
        show("the operator's parallel scan", timed(db, by_operator, expected))
        db.run("SET quarry.processor = auto")
        compare(db, "knn without an index", knn, expected, peer)
        db.run(f"SET quarry.processor = {options.processor}")
        compare(db, f"  on the {options.processor}", knn, expected, peer)
        build(db, knn, expected)


def wide(db: Database, options: Options) -> None:
    rows = rows_for(options, 1_000_000)
    if not db.has_extension("vector"):
        note("wide: skipped, since pgvector is not installed")
        return
    print(f"\nreading: {rows} x 1536 of pgvector's type, logged")
    db.run("CREATE EXTENSION IF NOT EXISTS quarry_vector CASCADE")
    with table(db, vectors(1536, "::vector(1536)"), rows, "TABLE"):
        knn, _, expected = nearest(db, "::vector")
        build(db, knn, expected, "vector_cosine_ops")


def kmeans(db: Database, options: Options) -> None:
    rows = rows_for(options, 10_000_000)
    print(f"\nreading: k-means on {rows} x 128")
    total = "SELECT sum(n) FROM unnest(({}).sizes) n"
    with table(db, vectors(128), rows):
        peer = scan(db, "id + vector[1]")
        fit = "SELECT quarry.kmeans_fit('t', 1024, max_iterations => 20, tolerance => 0)"
        compare(db, "kmeans_fit, k = 1024", total.format(fit), rows, peer)
        aggregate = total.format("SELECT quarry.kmeans(vector, 16) FROM t")
        compare(db, "the aggregate, k = 16", aggregate, rows, peer)
        for k in 16, 1024:
            db.run(f"CREATE TABLE m AS SELECT quarry.kmeans_fit('t', {k}, max_iterations => 1) m")
            assign = "SELECT count(*) FROM quarry.kmeans_assign('t', (SELECT m FROM m))"
            compare(db, f"kmeans_assign, k = {k}", assign, rows, peer)
            db.run("DROP TABLE m")


def itemsets(db: Database, options: Options) -> None:
    rows = rows_for(options, 10_000_000)
    print(f"\nreading: {rows} baskets")
    select = "SELECT g.* FROM chunks, quarry.generate_baskets(size, 1000, 10, 1, 2000, 4, first) g"
    with table(db, select, rows):
        peer = scan(db, "cardinality(basket)")
        item = db.value("SELECT basket[1] FROM t WHERE cardinality(basket) > 0 LIMIT 1")
        expected = db.value(f"SELECT count(*) FROM t WHERE {item} = ANY (basket)")
        found = f"""SELECT sum(support_count) FILTER (WHERE items = '{{{item}}}')
                    FROM quarry.frequent_itemsets('t', 0.001) f (items, support_count)"""
        compare(db, "frequent_itemsets at 0.1%", found, expected, peer)


def trees(db: Database, options: Options) -> None:
    rows = rows_for(options, 50_000_000)
    print(f"\nreading: a 3x3 chessboard of {rows} rows")
    select = "SELECT g.* FROM chunks, quarry.generate_chessboard(size, 1, 3, 0, first) g"
    with table(db, select, rows):
        peer = scan(db, "x + y + class")
        fit = "SELECT (quarry.tree_fit('t', 'class') ->> 'rows')::bigint"
        compare(db, "tree_fit", fit, rows, peer)
        db.run("CREATE TABLE m AS SELECT quarry.tree_fit('t', 'class') m")
        score = "SELECT sum(n) FROM m, quarry.tree_score(m, 't') s (actual, predicted, n)"
        compare(db, "tree_score", score, rows, peer)
        db.run("DROP TABLE m")


def train(db: Database, options: Options) -> None:
    rows = rows_for(options, 3_000_000)
    print(f"\nreading: train on {rows} rows of 8 columns")
    make_source(db, rows, 8)
    statement = "SELECT quarry.train('model', 'source', replace => true)"
    show("train", measure(db.run, [statement] * RUNS))
    if db.value("SELECT count(*) FROM model WHERE column_name = 'id'") != rows:
        raise RuntimeError("the model lacks some keys")
    db.run("DROP TABLE source, model")


CASES: dict[str, Callable[[Database, Options], None]] = {
    case.__name__: case for case in (search, wide, kmeans, itemsets, trees, train)
}


def run(db: Database, options: Options, names: list[str]) -> None:
    db.run(f"SET max_parallel_workers_per_gather = {CORES - 1}")
    for name in names:
        CASES[name](db, options)
    db.run("RESET max_parallel_workers_per_gather")
