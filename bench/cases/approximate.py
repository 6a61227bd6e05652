"""Approximate search: builds, recall against speed, joins, and jobs out of core."""

from __future__ import annotations

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.database import CORES, Database, Ids, Statement, bigints, pgvector_value, real_array
from bench.embeddings import sentence_embeddings
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer

K = 10
TARGET = 0.95
TARGETS = [0.5, 0.8, 0.9, TARGET, 0.98, 0.995]
SINGLES = 500
SENTENCES = 50_000
PLOT = Path(os.environ.get("BUILD", "build")) / "approximate.svg"
LARGE_SHAPES = [(10_520_822, 300), (13_120_143, 300), (5_137_305, 1000)]


@dataclass(frozen=True)
class Point:
    setting: str
    recall: float
    timing: Timing


Curves = dict[str, list[Point]]


def fill(db: Database, table: str, shape: tuple[int, int], spread: float, queries: int) -> None:
    rows, dimensions = shape
    mixture = f"{dimensions}, 1, 1000, {spread}"
    db.run(f"""
        DROP TABLE IF EXISTS docs, queries;
        CREATE TABLE queries AS SELECT id, vector FROM quarry.generate_vectors(
            {queries}, {mixture}, {rows} + 1)""")
    db.run(f"CREATE {table} docs (id bigint, vector real[]) WITH (toast_tuple_target = 8160)")

    def insert(firsts: range) -> None:
        session = Database()
        for first in firsts:
            session.run(f"""INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(
                                {min(2000, rows + 1 - first)}, {mixture}, {first})""")

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(insert, (range(1, rows + 1, 2000)[i::CORES] for i in range(CORES))))
    db.run("VACUUM ANALYZE docs, queries")


def fill_with_sentences(db: Database) -> None:
    vectors = sentence_embeddings(SENTENCES + 1000)
    db.run("DROP TABLE IF EXISTS docs, queries; CREATE TABLE docs (id bigint, vector real[])")
    insert = db.prepare("INSERT INTO docs VALUES ($1, $2) RETURNING 1")
    db.run("BEGIN")
    for number, vector in enumerate(vectors, 1):
        insert(number.to_bytes(8, "big"), real_array(vector))
    db.run(f"""
        CREATE TABLE queries AS SELECT * FROM docs WHERE id > {SENTENCES};
        DELETE FROM docs WHERE id > {SENTENCES};
        COMMIT""")
    db.run("VACUUM ANALYZE docs, queries")


class Workload:
    """The tables `docs` and `queries`. The truth is the exact search, which `search` checks."""

    def __init__(self, db: Database, names: list[str]) -> None:
        self.db, self.names = db, names
        shape = db.row("SELECT count(*), max(cardinality(vector)) FROM queries")
        self.queries = db.read_vectors("queries", shape, 1)
        self.curves: Curves = {}
        self.builds: dict[str, Timing] = {}
        self.truth: Ids = np.empty(0, np.int64)
        self.exact_join = (Timing([]), 0.0)

    def build(self, label: str, sql: str) -> None:
        self.db.run("DROP INDEX IF EXISTS docs_index")
        self.db.run("CHECKPOINT")
        self.builds[label] = measure(self.db.run, [sql])
        show(f"CREATE INDEX, {label}", self.builds[label])

    def build_ours(self, method: str) -> None:
        options = f"INCLUDE (id) WITH (method = {method})"
        self.build(method, f"CREATE INDEX docs_index ON docs USING quarry (vector) {options}")

    def recall(self, found: list[Ids]) -> float:
        shared = (len(np.intersect1d(ids, self.truth[i])) for i, ids in enumerate(found))
        return sum(shared) / (K * len(found))

    def join(self) -> tuple[Timing, float, list[Ids]]:
        """Also the median of the engine's time, and the rows."""
        join = self.db.prepare(f"SELECT * FROM quarry.knn_join('queries', 'docs', {K})")
        found = list(bigints(join(), 1).reshape(-1, K))
        times, engine = [], []
        for _ in range(5):
            times += measure(
                lambda _: join(),
                [0],
                lambda _, rows: np.testing.assert_array_equal(bigints(rows, 1), np.ravel(found)),
            ).milliseconds
            parts = "allocation_ms + compute_ms + waiting_ms"
            engine.append(self.db.value(f"SELECT {parts} FROM quarry.last_job"))
        return Timing(times), float(np.median(engine)), found

    def point(self, setting: str, scan: Statement, parameters: list[bytes]) -> Point:
        self.db.run(f"SET {setting}")
        for parameter in parameters:
            scan(parameter)
        found: list[Ids] = []
        timing = measure(scan, parameters, lambda _, rows: found.append(bigints(rows, 0)))
        point = Point(setting, self.recall(found), timing)
        show(setting, timing, f"recall {point.recall:.3f}")
        return point

    def sweep_ours(self, method: str) -> None:
        scan = self.db.prepare(f"SELECT id FROM docs ORDER BY vector <=> $1 LIMIT {K}")
        parameters = [real_array(query) for query in self.queries[:SINGLES]]
        points = self.curves[f"quarry {method}"] = []
        for target in [1] if method == "exact" else TARGETS:
            points.append(self.point(f"quarry.target_recall = {target}", scan, parameters))
            if points[-1].recall < (target - 0.02 if target < 1 else 1):
                raise AssertionError(f"{method} missed its target")
        self.db.run("RESET quarry.target_recall")

    def run_exact(self) -> None:
        self.build_ours("exact")
        timing, engine, found = self.join()
        self.truth, self.exact_join = np.array(found), (timing, engine)
        show("knn_join", timing, f"{engine:.1f} ms in the engine")
        self.sweep_ours("exact")

    def run_method(self, method: str) -> None:
        self.build_ours(method)
        note(f"{self.builds[method].median / self.builds['exact'].median:.2f}x the exact build")
        if method == "lists":
            info = "SELECT lists, imbalance, probes FROM quarry.index_info('docs_index')"
            note("{} lists, imbalance {:.2f}, {} probes".format(*self.db.row(info)))
            timing, engine, found = self.join()
            ratio = self.exact_join[1] / engine
            remark = (
                f"recall {self.recall(found):.3f}; {engine:.1f} ms in the engine, {ratio:.1f}x less"
            )
            show("knn_join", timing, remark)
        self.sweep_ours(method)
        show_peer("exact, one query", self.best("quarry exact"), self.at_target(method))

    def sweep_peer(self, label: str, method: str, setting: str, values: list[int]) -> None:
        self.build(label, f"CREATE INDEX docs_index ON pgvector USING {method}")
        self.db.run("SELECT pg_prewarm('docs_index'), pg_prewarm('pgvector')")
        scan = self.db.prepare(f"SELECT id FROM pgvector ORDER BY vector <=> $1 LIMIT {K}")
        parameters = [pgvector_value(query) for query in self.queries[:SINGLES]]
        points = self.curves[label] = []
        for value in values:
            points.append(self.point(f"{setting} = {value}", scan, parameters))
            if points[-1].recall >= 0.99:
                break

    def run_pgvector(self, lists: int) -> None:
        db = self.db
        db.run(f"""
            CREATE EXTENSION IF NOT EXISTS vector;
            CREATE EXTENSION IF NOT EXISTS pg_prewarm;
            CREATE TABLE pgvector (id bigint, vector vector({self.queries.shape[1]}))
                WITH (parallel_workers = {CORES - 1});
            ALTER TABLE pgvector ALTER vector SET STORAGE PLAIN;
            INSERT INTO pgvector SELECT * FROM docs;
            SET max_parallel_maintenance_workers = {CORES - 1};
            SET enable_seqscan = off""")
        db.run("VACUUM ANALYZE pgvector")
        column = "(vector vector_cosine_ops)"
        probes = [1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 192]
        for count in (lists, 3 * lists):
            method = f"ivfflat {column} WITH (lists = {count})"
            self.sweep_peer(f"ivfflat, {count} lists", method, "ivfflat.probes", probes)
        widths = [10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 256, 512]
        self.sweep_peer("hnsw", f"hnsw {column}", "hnsw.ef_search", widths)
        for label in self.curves:
            if not label.startswith("quarry"):
                show_peer(f"{label}: build", self.builds[label], self.builds["lists"])
                show_peer(f"{label}: query", self.best(label), self.at_target("lists"))
        db.run("DROP TABLE pgvector; RESET enable_seqscan")

    def at_target(self, method: str) -> Timing:
        """At the default target, or at the first after it whose measured recall is as high."""
        points = self.curves[f"quarry {method}"][TARGETS.index(TARGET) :]
        return next(point.timing for point in points if point.recall >= TARGET)

    def best(self, label: str) -> Timing:
        """The fastest setting that reaches the target, or else the one that comes nearest."""
        points = self.curves[label]
        enough = [point.timing for point in points if point.recall >= TARGET]
        return min(enough or [points[-1].timing], key=lambda timing: timing.median)

    def run(self) -> Curves:
        self.run_exact()
        for method in ("lsh", "lists"):
            if method in self.names or (method == "lists" and "pgvector" in self.names):
                self.run_method(method)
        has_it = "SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'"
        if "pgvector" in self.names and self.db.value(has_it):
            self.run_pgvector(self.db.value("SELECT lists FROM quarry.index_info('docs_index')"))
        return self.curves


def plot(panels: dict[str, Curves]) -> None:
    import matplotlib.figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = matplotlib.figure.Figure(figsize=(4 * len(panels), 3.6), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)
    for axis, (title, curves) in zip(axes[0], panels.items(), strict=True):
        for label, points in curves.items():
            rates = [1000 / point.timing.median for point in points]
            style = "o-" if label.startswith("quarry") else "s--"
            axis.semilogy([point.recall for point in points], rates, style, label=label, ms=3)
        axis.set(title=title, xlabel=f"recall@{K}", ylabel="queries per second, one client")
        axis.legend(fontsize=7)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})
    note(f"the plot is in {PLOT}")


def out_of_core(db: Database, shape: tuple[int, int]) -> None:
    """Once each, with device_memory at a quarter of the copy that the job's first pass reads."""
    rows, dimensions = shape
    print(f"out_of_core: {rows:,} x {dimensions}")
    fill(db, "UNLOGGED TABLE", shape, 1, 0)
    db.run("CREATE INDEX docs_index ON docs USING quarry (vector) INCLUDE (id)")

    def timed(label: str, sql: str, expected: int) -> None:
        timing = measure(db.value, [sql], lambda _, found: np.testing.assert_equal(found, expected))
        parts = db.row("SELECT allocation_ms, transfer_ms, compute_ms FROM quarry.last_job")
        show(label, timing, "allocation {:.0f}, transfer {:.0f}, compute {:.0f} ms".format(*parts))

    def quarter(row_bytes: int) -> str:
        return f"{max(32, rows * row_bytes // 4 // 2**20)}MB"

    # Each of these rows must find itself.
    db.run(f"CREATE TABLE own AS SELECT * FROM docs LIMIT {min(10_000, rows)}")
    join = "SELECT count(*) FROM quarry.knn_join('own', 'docs') WHERE rank = 1 AND id = query_id"
    with db.cluster_setting("quarry.device_memory", quarter(32 * math.ceil(dimensions / 16) + 4)):
        timed("exact join, cold", join, min(10_000, rows))
        timed("exact join", join, min(10_000, rows))
    with db.cluster_setting("quarry.device_memory", quarter(4 * dimensions)):
        fit = "quarry.kmeans_fit('docs', 1000, metric => 'cosine', max_iterations => 10)"
        timed("spherical k-means", f"SELECT sum(size) FROM {fit}, unnest(sizes) size", rows)
        timed("lsh_hash", "SELECT count(bucket) FROM quarry.lsh_hash('docs', 63, 1)", rows)
    db.run("SELECT quarry.evict('docs_index'); DROP TABLE docs, own")


# The first three run on generated rows, and with `sentences` on real embeddings too.
CASES = ("lists", "lsh", "pgvector", "sentences", "out_of_core")


def run(db: Database, options: Options, names: list[str]) -> None:
    gpu = options.processor == "gpu"
    db.run("SET maintenance_work_mem = '1GB'")
    methods = [
        name for name in names if name in ("lists", "lsh") or (name == "pgvector" and not gpu)
    ]
    rows = options.rows or (10_520_822 if gpu else 200_000)
    panels = {}
    for spread in options.spreads if methods else []:
        title = f"{rows:,} x 300, spread {spread:g}"
        print(f"approximate: {options.processor}, {title}")
        fill(db, "TABLE", (rows, 300), spread, 10_000 if gpu else 1000)
        panels[title] = Workload(db, methods).run()
    if "sentences" in names:
        print(f"approximate: {options.processor}, {SENTENCES:,} sentences")
        fill_with_sentences(db)
        panels[f"{SENTENCES:,} sentences x 384"] = Workload(db, methods or ["lists", "lsh"]).run()
    if panels:
        plot(panels)
    for shape in LARGE_SHAPES if gpu and "out_of_core" in names else []:
        out_of_core(db, (options.rows or shape[0], shape[1]))
