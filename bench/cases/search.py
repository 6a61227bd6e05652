"""Exact nearest neighbours: single queries, joins, streaming and CREATE INDEX."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from psycopg.pq.abc import PGresult

from bench.database import (
    CORES,
    Database,
    Floats,
    Ids,
    bigints,
    pgvector_value,
    private_megabytes,
    real_array,
)
from bench.options import Options
from bench.peers import Faiss, Peer, Torch, pinned_bandwidth
from bench.report import Timing, measure, note, show, show_peer

DIMENSIONS = 300
CLUSTERS = 1000
K = 10
INDEX = "CREATE INDEX docs_index ON docs USING quarry (vector) INCLUDE (id)"


@dataclass(frozen=True)
class Size:
    processor: str
    rows: int
    queries: int
    spread: float


class Workload:
    """The tables `docs` and `queries`, and the same vectors in a peer."""

    def __init__(self, db: Database, size: Size) -> None:
        self.db, self.size = db, size
        self.indexed = False
        mixture = f"{DIMENSIONS}, 1, {CLUSTERS}, {size.spread}"
        db.run(f"""
            SET max_parallel_workers_per_gather = {CORES};
            DROP TABLE IF EXISTS docs, queries;
            CREATE TABLE queries AS SELECT id, vector
                FROM quarry.generate_vectors({size.queries}, {mixture}, {size.rows} + 1)""")
        self.kind = "UNLOGGED TABLE" if size.processor == "gpu" else "TABLE"
        self.source = f"chunks, quarry.generate_vectors(size, {mixture}, first)"
        select = f"SELECT id, vector FROM {self.source}"
        db.create_in_parallel(f"{self.kind} docs", select, size.rows, 2000)
        db.run("VACUUM ANALYZE docs, queries")
        self.single = db.prepare(f"SELECT id, distance FROM quarry.knn('docs', $1, {K})")
        self.join = db.prepare(f"SELECT * FROM quarry.knn_join('queries', 'docs', {K})")

    def need_index(self) -> None:
        if not self.indexed:
            self.db.run(INDEX)
        self.indexed = True

    @cached_property
    def vectors(self) -> Floats:
        return self.db.read_vectors("docs", (self.size.rows, DIMENSIONS), CORES)

    @cached_property
    def queries(self) -> Floats:
        return self.db.read_vectors("queries", (self.size.queries, DIMENSIONS), 1)

    @cached_property
    def parameters(self) -> list[bytes]:
        return [real_array(query) for query in self.queries[:200]]

    @cached_property
    def peer(self) -> Peer:
        return (Torch if self.size.processor == "gpu" else Faiss)(self.vectors)

    @cached_property
    def truth(self) -> Ids:
        """The peer's 2 k nearest, put in order by NumPy in float64."""
        nearest = self.peer.search(self.queries, 2 * K)
        rows = self.vectors[nearest].astype(np.float64)
        scores = np.einsum("qkd,qd->qk", rows, self.queries) / np.linalg.norm(rows, axis=2)
        return np.take_along_axis(nearest, np.argsort(-scores)[:, :K], axis=1) + 1

    def check_single(self, query: int, result: PGresult) -> None:
        np.testing.assert_array_equal(bigints(result, 0), self.truth[query])

    def check_join(self, _: int, result: PGresult) -> None:
        np.testing.assert_array_equal(bigints(result, 1).reshape(-1, K), self.truth)

    def check_peer(self, queries: slice, ids: Ids) -> None:
        """Peers work in float32, and may swap the last row for a near tie."""
        for found, expected in zip(ids, self.truth[queries], strict=True):
            if len(np.intersect1d(found, expected)) < K - 1:
                raise AssertionError(f"a peer found {found}, not {expected}")

    def time_singles(self, count: int) -> Timing:
        parameters = self.parameters
        return measure(lambda i: self.single(parameters[i]), range(count), self.check_single)

    def time_joins(self, count: int) -> Timing:
        return measure(lambda _: self.join(), range(count), self.check_join)

    def time_peer(self, batches: list[slice]) -> Timing:
        return measure(
            lambda batch: self.peer.search(self.queries[batch], K),
            batches,
            lambda batch, positions: self.check_peer(batch, positions + 1),
        )

    def last_job(self, column: str) -> float:
        return float(self.db.value(f"SELECT {column} FROM quarry.last_job"))

    def copy_bytes(self, bytes_per_value: int) -> int:
        """Of the first pass's copy: 1 for single queries, 2 for a join on a GPU."""
        if bytes_per_value == 1:
            return self.size.rows * (DIMENSIONS + 10)
        return self.size.rows * (2 * 16 * math.ceil(DIMENSIONS / 16) + 4)


def index_build(work: Workload) -> None:
    db = work.db

    def timed(undo: str, sql: str) -> list[float]:
        db.run(undo)
        db.run("CHECKPOINT")
        return measure(db.run, [sql]).milliseconds

    copies, builds = [], []
    for _ in range(3 if work.size.rows < 1_000_000 else 1):
        copies += timed(
            "DROP INDEX IF EXISTS docs_index", f"CREATE {work.kind} c AS SELECT vector FROM docs"
        )
        builds += timed("DROP TABLE c", INDEX)
    work.indexed = True
    if (
        db.value("SELECT reltuples::bigint FROM pg_class WHERE relname = 'docs_index'")
        != work.size.rows
    ):
        raise AssertionError("the index lacks rows")
    show("CREATE INDEX", Timing(builds))
    show_peer("CREATE TABLE AS", Timing(copies), Timing(builds))


def single_query(work: Workload) -> None:
    work.need_index()
    work.db.run("SELECT quarry.evict('docs_index')")
    show("knn, cold", work.time_singles(1))
    show("knn, the next ones", work.time_singles(50), "while the engine lacks the values")
    work.db.run("SELECT quarry.prewarm('docs_index')")
    ours = work.time_singles(200)
    floor = work.copy_bytes(1) / work.peer.read_bandwidth() * 1000
    scored = work.last_job("rows_rescored")
    show("knn, warm", ours, f"reading all of its copy takes {floor:.2f} ms; {scored:.0f} rescored")
    scan = work.db.prepare(f"SELECT id FROM docs ORDER BY vector <=> $1 LIMIT {K}")
    timing = measure(lambda i: scan(work.parameters[i]), range(200), work.check_single)
    show("ORDER BY ... LIMIT, warm", timing)
    show_peer(work.peer.name, work.time_peer([slice(i, i + 1) for i in range(100)]), ours)
    pgvector_scan(work, ours)


def pgvector_scan(work: Workload, ours: Timing) -> None:
    db = work.db
    if not db.has_extension("vector"):
        note("pgvector is not installed, and was not measured")
        return
    db.run("CREATE EXTENSION IF NOT EXISTS vector")
    select = f"SELECT id, vector::vector({DIMENSIONS}) FROM {work.source}"
    db.create_in_parallel("UNLOGGED TABLE pgvector", select, work.size.rows, 2000)
    db.run(f"ALTER TABLE pgvector SET (parallel_workers = {CORES - 1})")
    db.run("VACUUM ANALYZE pgvector")
    db.run("CREATE EXTENSION IF NOT EXISTS pg_prewarm; SELECT pg_prewarm('pgvector')")
    scan = db.prepare(f"SELECT id FROM pgvector ORDER BY vector <=> $1 LIMIT {K}")
    timing = measure(
        lambda i: scan(pgvector_value(work.queries[i])),
        range(7),
        lambda i, result: work.check_peer(slice(i, i + 1), bigints(result, 0)[None]),
    )
    show_peer(f"pgvector, {CORES} processes", timing, ours)
    db.run("DROP TABLE pgvector")


def join(work: Workload) -> None:
    work.need_index()
    show("knn_join, first", work.time_joins(1))
    ours = work.time_joins(5)
    size = work.size
    rate = 2 * size.rows * size.queries * DIMENSIONS / ours.median / 1e9
    scored = work.last_job("rows_rescored") / size.queries
    show("knn_join, warm", ours, f"{rate:.3g} Tflop/s; {scored:.0f} rescored per query")
    show_peer(work.peer.name, work.time_peer([slice(None)] * 3), ours)


def streaming(work: Workload) -> None:
    """With device_memory at a quarter of the copy that the first pass reads."""
    if not isinstance(work.peer, Torch):
        note("needs a GPU")
        return
    work.need_index()
    link = pinned_bandwidth()
    note(f"pinned memory copies to the device at {link / 1e9:.1f} GB/s")
    work.time_joins(1)
    resident = work.time_joins(5)

    def streamed(bytes_per_value: int, run: Callable[[int], Timing]) -> tuple[Timing, float]:
        megabytes = work.copy_bytes(bytes_per_value) // 4 // 2**20
        with work.db.cluster_setting("quarry.device_memory", f"{megabytes}MB"):
            run(2)
            return run(7), work.last_job("bytes_copied") / link * 1000

    timing, transfer = streamed(2, work.time_joins)
    ratio = timing.median / max(resident.median, transfer)
    basis = f"resident {resident.median:.1f} ms and transfer {transfer:.1f} ms"
    show("knn_join, streamed", timing, f"{ratio:.2f}x the longer of {basis}")
    timing, transfer = streamed(1, work.time_singles)
    show("knn, streamed", timing, f"{transfer / timing.median:.1%} of pinned bandwidth")


def memory(work: Workload) -> None:
    """Private memory, as the kernel counts it, around a cold query."""
    work.need_index()
    db = Database()
    db.run(f"SET quarry.processor = {work.size.processor}")
    limit = max(32, work.size.rows * DIMENSIONS * 2 // 2**20)
    with db.cluster_setting("quarry.host_memory", f"{limit}MB"):
        db.run("SELECT quarry.evict('docs_index')")
        single = db.prepare(f"SELECT id FROM quarry.knn('docs', $1, {K})")
        timing = measure(lambda i: single(work.parameters[i]), range(50), work.check_single)
        backend = db.value("SELECT pg_backend_pid()")
        engine = next(
            int(path.parent.name)
            for path in Path("/proc").glob("[0-9]*/comm")
            if path.read_text() == "quarry-engine\n"
            and (path.parent / "cwd").resolve() == Path(f"/proc/{backend}/cwd").resolve()
        )
        show(f"knn, host_memory {limit} MB", timing, "half of the float32 rows")
        for name, pid in (("engine", engine), ("backend", backend)):
            note(f"the {name} holds {private_megabytes(pid):.0f} MB")


CASES: dict[str, Callable[[Workload], None]] = {
    "index": index_build,
    "query": single_query,
    "join": join,
    "streaming": streaming,
    "memory": memory,
}


def run(db: Database, options: Options, names: list[str]) -> None:
    rows, queries = (10_520_822, 10_000) if options.processor == "gpu" else (200_000, 1000)
    for spread in options.spreads:
        size = Size(options.processor, options.rows or rows, queries, spread)
        work = Workload(db, size)
        for name in names:
            print(f"{name}: {size.processor}, {size.rows:,} x {DIMENSIONS}, spread {spread:g}")
            CASES[name](work)
