"""Approximate search on real embeddings: builds, recall against speed, and joins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench import corpus
from bench.database import CORES, Database, Floats, Ids, bigints, pgvector_value, real_array
from bench.embeddings import ROWS, real_queries
from bench.options import BUILD, Options
from bench.peers import prepare_faiss
from bench.report import Timing, measure, note, show, show_peer

K = 10
TARGET = 0.95
TARGETS = [0.7, 0.85, 0.875, 0.9, 0.92, 0.94, TARGET, 0.98, 0.995]
SINGLES = 500
PLOT = BUILD / "approximate.svg"
ENGINE_TIME = "SELECT allocation_ms + compute_ms + waiting_ms FROM quarry.last_job"
SCAN = "SELECT id FROM {} ORDER BY vector <=> $1 LIMIT {}"


@dataclass(frozen=True)
class Point:
    recall: float
    timing: Timing


def best(points: list[Point]) -> Timing:
    """The least setting that reaches the target, or else the greatest."""
    return next((point for point in points if point.recall >= TARGET), points[-1]).timing


class Workload:
    """The tables `docs` and `queries`. NumPy gives the true neighbours."""

    def __init__(self, db: Database, rows: int, join_queries: int, with_singles: bool) -> None:
        self.db, self.rows, self.with_singles = db, rows, with_singles
        self.queries = {name: own[:SINGLES] for name, own in real_queries().items()}
        truth = corpus.nearest(np.vstack(list(self.queries.values())), rows, 100)
        self.truth = dict(zip(self.queries, np.split(truth, len(self.queries)), strict=True))
        # By the set of queries, and then by the index.
        self.curves: dict[str, dict[str, list[Point]]] = {name: {} for name in self.queries}
        self.engine: dict[str, list[Point]] = {name: [] for name in self.queries}
        self.builds: dict[str, Timing] = {}
        kind = "UNLOGGED" if rows > ROWS else ""
        db.run(f"""DROP TABLE IF EXISTS docs, queries CASCADE;
                  CREATE {kind} TABLE docs (id bigint, vector real[]);
                  CREATE TABLE queries (LIKE docs)""")
        corpus.load("docs", range(rows))
        held_out = real_queries()["held-out rows"]
        db.copy_vectors("queries", 0, np.resize(held_out, (join_queries, held_out.shape[1])))
        db.run("VACUUM docs, queries")
        db.run("ANALYZE docs (id), queries (id)")

    def build(self, label: str, definition: str) -> None:
        if self.db.value(
            "SELECT count(*) FROM quarry.cache WHERE index = to_regclass('docs_index')"
        ):
            self.db.run("SELECT quarry.evict('docs_index')")
        self.db.run("DROP INDEX IF EXISTS docs_index")
        self.db.run("CHECKPOINT")
        self.builds[label] = measure(self.db.run, [f"CREATE INDEX docs_index ON {definition}"])
        size = self.db.value("SELECT pg_size_pretty(pg_relation_size('docs_index'))")
        show(f"CREATE INDEX, {label}", self.builds[label], size)

    def point(
        self, name: str, search: Callable[[Any], Any], queries: list[Any], ids: Callable[[Any], Ids]
    ) -> Point:
        """After some that are not counted."""
        for query in queries[-100:]:
            search(query)
        found: list[Ids] = []
        timing = measure(search, queries, lambda _, rows: found.append(ids(rows)))
        return Point(corpus.recall(found, self.truth[name][:, :K]), timing)

    def sql_point(self, name: str, table: str, encode: Callable[[Floats], bytes]) -> Point:
        scan = self.db.prepare(SCAN.format(table, K))
        parameters = [encode(query) for query in self.queries[name]]
        return self.point(name, scan, parameters, lambda rows: bigints(rows, 0))

    def engine_time(self, name: str) -> Timing:
        scan = self.db.prepare(SCAN.format("docs", K))
        return Timing(
            [
                self.db.value(ENGINE_TIME)
                for query in self.queries[name][:200]
                if scan(real_array(query))
            ]
        )

    def join(self, target: float) -> Point:
        self.db.run(f"SET quarry.target_recall = {target}")
        join = self.db.prepare(f"SELECT * FROM quarry.knn_join('queries', 'docs', {K})")
        found = bigints(join(), 1)
        timing = measure(
            lambda _: join(),
            range(5),
            lambda _, rows: np.testing.assert_array_equal(bigints(rows, 1), found),
        )
        recall = corpus.recall(found.reshape(-1, K), self.truth["held-out rows"][:, :K])
        show(
            f"knn_join, target {target}",
            timing,
            f"recall {recall:.3f}; {self.db.value(ENGINE_TIME):.1f} ms in the engine",
        )
        self.db.run("RESET quarry.target_recall")
        return Point(recall, timing)

    def check_recalls(self) -> None:
        """At the default target."""
        for name, queries in self.queries.items():
            recalls = []
            for k in (1, 10, 100):
                for sql in (SCAN.format("docs", k), f"SELECT id FROM quarry.knn('docs', $1, {k})"):
                    scan = self.db.prepare(sql)
                    found = (bigints(scan(real_array(query)), 0) for query in queries)
                    recalls.append(corpus.recall(found, self.truth[name][:, :k]))
            note(
                f"{name:16} ORDER BY and knn at k = 1, 10, 100: "
                + " ".join(f"{own:.3f}" for own in recalls)
            )
            if min(recalls) < TARGET - 0.02:
                raise AssertionError("the index missed its target")

    def run_ours(self, method: str) -> Timing:
        """Returns the time of a join, at the least target that reaches the recall."""
        self.build(method, f"docs USING quarry (vector) INCLUDE (id) WITH (method = {method})")
        scan = self.db.prepare(SCAN.format("docs", K))
        show("the first query", measure(scan, [real_array(self.queries["keywords"][0])]))
        self.db.run("SELECT quarry.prewarm('docs_index')")
        cached = """SELECT host_bytes / 1e6, device_bytes / 1e6 FROM quarry.cache
                    WHERE index = 'docs_index'::regclass"""
        note("{:.0f} MB on the host, and {:.0f} MB on a GPU".format(*self.db.row(cached)))
        targets = {"exact": [1.0], "lsh": [0.7, TARGET], "lists": TARGETS}[method]
        joins = [self.join(target) for target in targets if target <= TARGET or method == "exact"]
        if not self.with_singles:
            return best(joins)
        if method != "exact":
            self.check_recalls()
        for name, curves in self.curves.items():
            points = curves[f"quarry {method}"] = []
            for target in targets:
                self.db.run(f"SET quarry.target_recall = {target}")
                points.append(self.sql_point(name, "docs", real_array))
                engine = self.engine_time(name)
                if method == "lists":
                    self.engine[name].append(Point(points[-1].recall, engine))
                show(
                    f"{name}, target {target}",
                    points[-1].timing,
                    f"recall {points[-1].recall:.3f}; {engine.median:.3f} ms in the engine",
                )
            self.db.run("RESET quarry.target_recall")
        return best(joins)

    def sweep(self, label: str, values: list[int], point: Callable[[str, int], Point]) -> None:
        """Bisects for the least value that reaches the target."""
        for name, curves in self.curves.items():
            points = curves[label] = []
            left = values
            while left:
                middle = len(left) // 2
                points.append(point(name, left[middle]))
                left = left[:middle] if points[-1].recall >= TARGET else left[middle + 1 :]
            points.sort(key=lambda own: own.recall)
            ours = self.engine[name] if label.startswith("FAISS") else curves["quarry lists"]
            show_peer(f"{name}, up to {points[-1].recall:.3f}", best(points), best(ours))

    def run_pgvector(self, names: list[str]) -> None:
        db = self.db
        db.run(f"""
            CREATE EXTENSION IF NOT EXISTS vector;
            CREATE EXTENSION IF NOT EXISTS pg_prewarm;
            CREATE TABLE pgvector (id bigint, vector vector({corpus.DIMENSIONS}))
                WITH (parallel_workers = {CORES - 1});
            INSERT INTO pgvector SELECT * FROM docs;
            SET max_parallel_maintenance_workers = {CORES - 1};
            SET enable_seqscan = off""")
        db.run("VACUUM ANALYZE pgvector")
        for method, options, setting, values in (
            ("ivfflat", f"lists = {round(2 * self.rows**0.5)}", "probes", rising(4, 400)),
            ("hnsw", "m = 16", "ef_search", rising(10, 1000)),
            ("hnsw", "m = 32, ef_construction = 128", "ef_search", rising(10, 1000)),
        ):
            if method not in names:
                continue
            label = f"{method}, {options.partition(',')[0]}"
            self.build(
                label, f"pgvector USING {method} (vector vector_cosine_ops) WITH ({options})"
            )
            db.run("SELECT pg_prewarm('docs_index'), pg_prewarm('pgvector')")

            def point(name: str, value: int, setting: str = f"{method}.{setting}") -> Point:
                db.run(f"SET {setting} = {value}")
                return self.sql_point(name, "pgvector", pgvector_value)

            self.sweep(label, values, point)
        db.run("DROP TABLE pgvector; RESET enable_seqscan")

    def run_faiss(self) -> None:
        """Called from Python one query at a time, beside quarry's time in the engine."""
        prepare_faiss()
        import faiss

        vectors = corpus.chunk(0, self.rows)
        lists = round(4 * self.rows**0.5)
        for factory, setting in (
            ("HNSW32,Flat", "efSearch={}"),
            ("HNSW32,SQ8", "efSearch={}"),
            (
                f"IVF{lists}_HNSW32,PQ192x4fs,RFlat",
                "k_factor_rf=3,quantizer_efSearch={0},nprobe={0}",
            ),
            (f"RR{corpus.DIMENSIONS},IVF{lists},RaBitQfs,RFlat", "k_factor_rf=5,nprobe={}"),
        ):
            faiss.omp_set_num_threads(CORES)
            index = faiss.index_factory(corpus.DIMENSIONS, factory, faiss.METRIC_INNER_PRODUCT)
            steps = [(index.train, vectors[: 40 * lists]), (index.add, vectors)]
            show(
                f"FAISS {factory}",
                Timing([sum(measure(lambda step: step[0](step[1]), steps).milliseconds)]),
            )
            faiss.omp_set_num_threads(1)

            def point(name: str, value: int, index: Any = index, setting: str = setting) -> Point:
                faiss.ParameterSpace().set_index_parameters(index, setting.format(value))
                queries = list(self.queries[name][:, None])
                return self.point(
                    name, lambda query: index.search(query, K), queries, lambda found: found[1][0]
                )

            self.sweep(f"FAISS {factory}", rising(10, 1000), point)


def rising(low: int, high: int) -> list[int]:
    return sorted({round(value) for value in np.geomspace(low, high, 28)})


def plot(panels: dict[str, dict[str, list[Point]]]) -> None:
    import matplotlib.figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = matplotlib.figure.Figure(figsize=(4 * len(panels), 3.6), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)
    for axis, (title, curves) in zip(axes[0], panels.items(), strict=True):
        for label, points in curves.items():
            if label.startswith("FAISS"):
                continue
            rates = [1000 / point.timing.median for point in points]
            style = "o-" if label.startswith("quarry") else "s--"
            axis.semilogy([point.recall for point in points], rates, style, label=label, ms=3)
        axis.set(title=title, xlabel=f"recall@{K}", ylabel="queries per second, one client")
        axis.legend(fontsize=7)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})
    note(f"the plot is in {PLOT}")


CASES = ("joins", "lists", "lsh", "ivfflat", "hnsw", "faiss")


def run(db: Database, options: Options, names: list[str]) -> None:
    gpu = options.processor == "gpu"
    rows = options.rows or (10_000_000 if gpu else ROWS)
    print(f"approximate: {options.processor}, {corpus.describe(rows)}")
    db.run("SET maintenance_work_mem = '1GB'")
    work = Workload(db, rows, 10_000 if gpu else 1000, names != ["joins"])
    exact_join = work.run_ours("exact")
    if "lsh" in names:
        work.run_ours("lsh")
    if names != ["lsh"]:
        show_peer("the exact join", exact_join, work.run_ours("lists"))
        info = "SELECT lists, imbalance, probes FROM quarry.index_info('docs_index')"
        note("{} lists, imbalance {:.2f}, {} probes".format(*db.row(info)))
    if {"ivfflat", "hnsw"} & set(names) and not gpu and db.has_extension("vector"):
        work.run_pgvector(names)
    if "faiss" in names and not gpu:
        work.run_faiss()
    if work.with_singles:
        plot(work.curves)
