"""An index of real embeddings while its table changes."""

from __future__ import annotations

import re
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from tempfile import NamedTemporaryFile

import numpy as np

from bench import corpus
from bench.database import Database, bigints, real_array
from bench.embeddings import ROWS, real_queries
from bench.options import Options
from bench.report import Timing, measure, note, show

K = 10
SECONDS = 10
ROUNDS = 5
FRESH_ROWS = 20_000
INDEX = "CREATE INDEX docs_index ON docs USING quarry (vector) INCLUDE (id) WITH (method = {})"
NEAREST = f"SELECT id FROM docs ORDER BY vector <=> {{}} LIMIT {K}"
# For pgbench. Each takes its vector from a table.
READ = "\\set q random(0, 999)\n" + NEAREST.format("(SELECT vector FROM queries WHERE id = :q)")
WRITE = f"""\\set r random(0, {FRESH_ROWS - 1})
INSERT INTO docs SELECT -1, vector FROM fresh WHERE id = :r"""


def pgbench(script: str, clients: int, options: str = "") -> float:
    """Transactions a second."""
    with NamedTemporaryFile("w") as file:
        print(script, file=file, flush=True)
        command = f"pgbench -n -M prepared -T {SECONDS} -c {clients} -f {file.name} {options}"
        report = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"tps = ([\d.]+)", report)[0])


class Workload:
    def __init__(self, db: Database, rows: int, processor: str) -> None:
        self.db, self.rows = db, rows
        queries = real_queries()["held-out rows"]
        self.parameters = [real_array(query) for query in queries]
        self.truth = corpus.nearest(queries, rows, K)
        # Analyzing these takes seconds, under a snapshot that would keep the dead rows of `docs`.
        db.run(f"""DROP TABLE IF EXISTS queries, fresh;
                   CREATE TABLE queries (id bigint PRIMARY KEY, vector real[])
                       WITH (autovacuum_enabled = off);
                   CREATE TABLE fresh (LIKE queries INCLUDING ALL) WITH (autovacuum_enabled = off);
                   ALTER ROLE CURRENT_USER SET quarry.processor = {processor}""")
        db.copy_vectors("queries", 0, queries)
        db.copy_vectors("fresh", 0, corpus.chunk(rows, rows + FRESH_ROWS))
        db.run("VACUUM ANALYZE queries, fresh")

    def fill(self, rows: int, method: str | None = None) -> None:
        self.db.run(
            "DROP TABLE IF EXISTS docs CASCADE; CREATE TABLE docs (id bigint, vector real[])"
        )
        corpus.load("docs", range(rows))
        self.db.run("VACUUM docs")
        self.db.run("ANALYZE docs (id)")
        if method:
            self.db.run(INDEX.format(method))

    def search(self, count: int = 1000) -> tuple[Timing, float]:
        """Also the recall."""
        scan = self.db.prepare(NEAREST.format("$1"))
        found = []
        timing = measure(
            scan, self.parameters[:count], lambda _, rows: found.append(bigints(rows, 0))
        )
        recall = corpus.recall(found, self.truth)
        if count > 100 and recall < 0.93:
            raise AssertionError(f"the recall is {recall:.3f}")
        return timing, recall

    def beside_fresh(self, label: str) -> None:
        self.db.run("CHECKPOINT")
        figures = []
        for step in ("SELECT", "REINDEX INDEX docs_index"):
            self.db.run(step)
            timing, recall = min((self.search() for _ in range(4)), key=lambda own: own[0].median)
            figures.append((timing, recall, self.db.value("SELECT pg_relation_size('docs_index')")))
        (timing, recall, size), (fresh, fresh_recall, fresh_size) = figures
        ratios = (
            f"{timing.median / fresh.median:.2f}x the time and {size / fresh_size:.2f}x the size"
        )
        show(label, timing, f"recall {recall:.3f}; {ratios} of a fresh one, at {fresh_recall:.3f}")

    def await_autovacuum(self) -> None:
        pending = """SELECT n_mod_since_analyze > 50 + 0.1 * n_live_tup OR EXISTS (
                         SELECT FROM pg_stat_activity WHERE backend_type = 'autovacuum worker')
                     FROM pg_stat_user_tables WHERE relname = 'docs'"""
        time.sleep(2)
        while self.db.value(pending):
            time.sleep(1)


def growth(work: Workload) -> None:
    with work.db.cluster_setting("autovacuum_naptime", "1s"):
        for label, first in (("created empty, then loaded", 0), ("grown tenfold", work.rows // 10)):
            work.fill(first, "lists")
            rest = range(first, work.rows)
            show(
                f"{len(rest):,} rows by COPY",
                measure(lambda rows: corpus.load("docs", rows, 1), [rest]),
            )
            work.await_autovacuum()
            work.beside_fresh(label)


def churn(work: Workload) -> None:
    """A pass over the table is five statements, each followed by a VACUUM."""
    work.fill(work.rows, "lists")
    work.db.run("ALTER TABLE docs ADD version int; CREATE INDEX ON docs (version)")
    for turn in range(50):
        work.db.run(f"UPDATE docs SET version = {turn} WHERE id % 5 = {turn % 5}")
        work.db.run("VACUUM docs")
    work.beside_fresh("every row updated ten times")


def inserts(work: Workload) -> None:
    db = work.db
    peers = {"ivfflat": f"WITH (lists = {round(work.rows**0.5)})", "hnsw": ""}
    work.fill(work.rows)
    db.run("ALTER TABLE docs SET (autovacuum_enabled = off)")

    def run(label: str, definition: str) -> None:
        db.run(definition)
        db.run("CHECKPOINT")
        rate = pgbench(WRITE, 8)
        note(f"8 clients, {label:8} {rate:8,.0f} inserts a second")
        db.run("DROP INDEX IF EXISTS docs_index; DELETE FROM docs WHERE id < 0")
        db.run("VACUUM docs")

    run("no index", "SELECT")
    for method in ("exact", "lists"):
        run(method, INDEX.format(method))
    if db.has_extension("vector"):
        retype = f"ALTER vector TYPE vector({corpus.DIMENSIONS})"
        db.run(
            f"CREATE EXTENSION IF NOT EXISTS vector; "
            f"ALTER TABLE docs {retype}; ALTER TABLE fresh {retype}"
        )
        for method, options in peers.items():
            run(
                method,
                f"CREATE INDEX docs_index ON docs "
                f"USING {method} (vector vector_cosine_ops) {options}",
            )
        db.run("ALTER TABLE fresh ALTER vector TYPE real[]")


def readers(work: Workload) -> None:
    for method in ("exact", "lists"):
        work.fill(work.rows, method)
        work.db.run("CHECKPOINT")
        pgbench(READ, 32)
        rates = []
        for _ in range(ROUNDS):
            alone = pgbench(READ, 32)
            with ThreadPoolExecutor(1) as pool:
                writing = pool.submit(pgbench, WRITE, 4, "-R 1000")
                rates.append((alone, pgbench(READ, 32), writing.result()))
        idle, busy, written = np.median(rates, axis=0)
        beside = f"{busy:,.0f} ({busy / idle:.0%}) beside {written:,.0f} inserts a second"
        note(f"32 readers, {method}: {idle:,.0f} queries a second, and {beside}")
        work.db.run("DELETE FROM docs WHERE id < 0")
        work.search(200)


def vacuum(work: Workload) -> None:
    """It removes a thousandth of the rows, scattered, and none that a query wants."""
    wanted = ",".join(map(str, np.unique(work.truth[:200])))
    for method in ("exact", "lists"):
        work.fill(work.rows, method)
        work.search(200)
        show(f"{method}, before", work.search(200)[0])
        firsts = []
        for turn in range(5):
            work.db.run(f"DELETE FROM docs WHERE id % 1000 = {turn} AND id NOT IN ({wanted})")
            work.db.run("VACUUM (INDEX_CLEANUP on) docs")
            firsts += work.search(1)[0].milliseconds
        show("the first query after a VACUUM", Timing(firsts))
        show("later ones", work.search(200)[0])


CASES: dict[str, Callable[[Workload], None]] = {
    "growth": growth,
    "churn": churn,
    "inserts": inserts,
    "readers": readers,
    "vacuum": vacuum,
}


def run(db: Database, options: Options, names: list[str]) -> None:
    rows = options.rows or (2_000_000 if options.processor == "gpu" else ROWS)
    db.run("SET maintenance_work_mem = '1GB'")
    work = Workload(db, rows, options.processor)
    for name in names:
        print(f"{name}: {options.processor}, {corpus.describe(rows)}")
        CASES[name](work)
    db.run("ALTER ROLE CURRENT_USER RESET quarry.processor")
