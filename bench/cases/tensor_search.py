"""A corpus of tensors: one query, joins, long pairs, and the energy of a comparison."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

import numpy as np
from psycopg.pq.abc import PGresult

from bench.database import CORES, Database, bigints, side_by_side
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer

K = 10
TERMS = 127
QUERIES = 1000
CHECKED = 8
PAIRS = 64

# Seven words by Zipf's law: each place of the tree draws from 10,000 words of its own.
WORDS = ", ".join(f"quarry.zipf(i, 10000, 1.0, {seed})" for seed in range(7))
DOCUMENT = f"quarry.to_tensor(format('((a%s b%s) c%s ((d%s e%s) (f%s g%s)))', {WORDS}))"


def scores(result: PGresult, column: int) -> list[float]:
    values = b"".join(result.get_value(row, column) or b"" for row in range(result.ntuples))
    return [float(score) for score in np.frombuffer(values, ">f8")]


def create(db: Database, table: str) -> None:
    """Tensors lie in the heap's own pages, which is the best case for a scan."""
    db.run(f"""DROP TABLE IF EXISTS {table};
               CREATE UNLOGGED TABLE {table} (id bigint, v quarry.tensor);
               ALTER TABLE {table} ALTER v SET STORAGE plain""")


class Workload:
    """The tables `corpus` and `asked`, and the best scores of some queries by a scan and a sort."""

    def __init__(self, db: Database, options: Options) -> None:
        self.db, self.processor = db, options.processor
        self.rows = options.rows or (1_000_000 if options.processor == "gpu" else 100_000)
        db.run(f"SET max_parallel_workers_per_gather = {CORES}")
        create(db, "corpus")
        create(db, "asked")
        fill = f"INSERT INTO {{}} SELECT i, {DOCUMENT} FROM generate_series({{}}, {{}}, {{}}) i"
        side_by_side(fill.format("corpus", 1 + part, self.rows, CORES) for part in range(CORES))
        db.run(fill.format("asked", self.rows + 1, self.rows + QUERIES, 1))
        db.run("VACUUM ANALYZE corpus, asked")
        asked = db.prepare(f"SELECT v FROM asked ORDER BY id LIMIT {CHECKED}")()
        self.queries = [bytes(asked.get_value(row, 0) or b"") for row in range(CHECKED)]
        self.search = db.prepare(f"SELECT * FROM quarry.tensor_search('corpus', $1, {K})")
        self.join = db.prepare(f"SELECT * FROM quarry.tensor_join('asked', 'corpus', {K})")
        plain = db.prepare(f"""SELECT id, quarry.tensor_match(v, $1) FROM corpus
                               ORDER BY 2 DESC, ctid LIMIT {K}""")
        self.truth: list[PGresult] = []
        self.sorted = measure(lambda query: self.truth.append(plain(query)), self.queries)
        self.unindexed = self.time_searches(CHECKED if self.processor == "cpu" else 1)
        db.run("CREATE INDEX corpus_index ON corpus USING quarry (v) INCLUDE (id)")
        self.cold = self.time_searches(1)

    def check(self, query: int, result: PGresult) -> None:
        np.testing.assert_array_equal(bigints(result, 0), bigints(self.truth[query], 0))
        np.testing.assert_array_equal(scores(result, 1), scores(self.truth[query], 1))

    def check_join(self, _: int, result: PGresult) -> None:
        expected = [score for truth in self.truth for score in scores(truth, 1)]
        np.testing.assert_array_equal(scores(result, 2)[: CHECKED * K], expected)

    def time_searches(self, count: int) -> Timing:
        queries = [i % CHECKED for i in range(count)]
        return measure(lambda i: self.search(self.queries[i]), queries, self.check)

    def time_joins(self, count: int) -> Timing:
        return measure(lambda _: self.join(), range(count), self.check_join)


def terms_of(sent: bytes) -> Any:
    """From the binary form, which ends with the terms."""
    return np.frombuffer(sent[-16 * TERMS :], [("hash", ">u8"), ("coefficient", ">f8")])


def time_scipy(work: Workload) -> Timing:
    """The product alone, in float32. Columns are numbered as terms first appear, for locality."""
    from scipy.sparse import csr_array

    rows = work.db.prepare("SELECT v FROM corpus ORDER BY id")()
    sent = [rows.get_value(row, 0) or b"" for row in range(rows.ntuples)] + work.queries
    terms = np.concatenate([terms_of(tensor) for tensor in sent])
    _, first, inverse = np.unique(terms["hash"], return_index=True, return_inverse=True)
    columns = np.argsort(np.argsort(first)).astype(np.int32)[inverse]
    starts = np.arange(0, len(terms) + 1, TERMS, dtype=np.int32)
    both = csr_array((terms["coefficient"].astype(np.float32), columns, starts))
    both.sort_indices()
    matrix = both[: work.rows]
    dense = [both[[work.rows + i]].toarray()[0] for i in range(CHECKED)]

    def check(query: int, found: Any) -> None:
        np.testing.assert_allclose(np.sort(found)[::-1][:K], scores(work.truth[query], 1), 1e-5)

    return measure(lambda i: matrix @ dense[i], list(range(CHECKED)) * 3, check)


def time_reading(size: int) -> Timing:
    """One read of that many bytes of the GPU's memory, at the rate of a long one."""
    import torch

    data = torch.ones(2**30, dtype=torch.float32, device="cuda")
    timing = measure(lambda _: data.sum().item(), range(9))
    return Timing([took * size / data.nbytes for took in timing.milliseconds])


def single(work: Workload) -> None:
    print(f"One query against {work.rows:,} documents of {TERMS} terms, {work.processor}")
    ours = work.time_searches(400)
    rescored = work.db.value("SELECT rows_rescored FROM quarry.last_job")
    show("tensor_search, resident", ours, f"{rescored} rows scored exactly")
    show("the first, which loads the index", work.cold)
    show_peer("tensor_search without an index", work.unindexed, ours)
    show_peer("ORDER BY tensor_match, parallel", work.sorted, ours)
    if work.processor == "cpu":
        show_peer("SciPy CSR matrix times vector", time_scipy(work), ours)
        return
    reading = time_reading(work.rows * TERMS * 8)
    ratio = ours.median / reading.median
    show("reading the 64-bit hashes once", reading, f"quarry takes {ratio:.2f}x that")
    work.db.run("SET quarry.processor = cpu; SELECT quarry.prewarm('corpus_index')")
    show_peer(f"quarry on {CORES} cores", work.time_searches(200), ours)
    work.db.run("SET quarry.processor = gpu")


def join(work: Workload) -> None:
    print(f"{QUERIES:,} queries against {work.rows:,} documents, {work.processor}")
    ours = work.time_joins(5)
    show("tensor_join", ours, f"{QUERIES * work.rows / ours.median / 1000:,.0f}M comparisons/s")


def time_pairs(db: Database, terms: int, percent: int) -> None:
    """Each row has a multiple of its own of the same terms, so that the bounds find the best."""
    first = terms - terms * percent // 100 + 1
    db.run(f"""
        DROP TABLE IF EXISTS long, query;
        CREATE UNLOGGED TABLE query AS SELECT quarry.tensor_agg(i::text, 1 + i % 7) AS v
            FROM generate_series(1, {terms}) i;
        CREATE UNLOGGED TABLE long (id int, v quarry.tensor);
        CREATE INDEX ON long USING quarry (v) INCLUDE (id)""")
    fill = f"""INSERT INTO long SELECT {{0}},
                   quarry.tensor_agg(i::text, exp({{0}} / 20::float8) * (1 + i % 7))
               FROM generate_series({first}, {first + terms - 1}) i"""
    side_by_side(map(fill.format, range(PAIRS)))
    best = db.value("SELECT max(quarry.tensor_match(l.v, q.v)) FROM long l, query q")
    search = db.prepare("SELECT s.* FROM query, quarry.tensor_search('long', v, 1) s")
    search()
    timing = measure(
        lambda _: search(),
        range(15),
        lambda _, result: np.testing.assert_array_equal(scores(result, 1), [best]),
    )
    each = 1000 * timing.median / PAIRS
    show(f"{terms:,} terms, {percent}% shared", timing, f"{each:.1f} us a pair")


def pairs(work: Workload) -> None:
    print(f"The best of {PAIRS} resident tensors that are as long as the query, {work.processor}")
    for terms in (5000, 25000, 75000, 150000):
        for percent in (10, 75):
            time_pairs(work.db, terms, percent)


def energy(work: Workload) -> None:
    if work.processor != "gpu":
        return
    import pynvml

    print("Energy of the whole GPU, by its own counter")
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    for label, queries, step in (
        ("tensor_search", 100, partial(work.time_searches, 100)),
        ("tensor_join", QUERIES, partial(work.time_joins, 1)),
    ):
        start, before, done = time.monotonic(), pynvml.nvmlDeviceGetTotalEnergyConsumption(card), 0
        while (seconds := time.monotonic() - start) < 3:
            step()
            done += queries * work.rows
        joules = (pynvml.nvmlDeviceGetTotalEnergyConsumption(card) - before) / 1000
        note(
            f"{label}: {joules / done * 1e6:.4f} J a million comparisons, {joules / seconds:.0f} W"
        )


CASES = {"single": single, "join": join, "energy": energy, "pairs": pairs}


def run(db: Database, options: Options, names: list[str]) -> None:
    work = Workload(db, options)
    for name in names:
        CASES[name](work)
    db.run("DROP TABLE IF EXISTS corpus, asked, long, query")
