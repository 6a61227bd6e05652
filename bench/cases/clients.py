"""Many clients at once, a short query beside a long join, and similarity_join."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

import numpy as np

from bench.cases.search import K, Size, Workload
from bench.database import Database, Ids, bigints
from bench.options import Options
from bench.report import measure, note, show

SECONDS = 2.0
SINGLE = f"SELECT id, distance FROM quarry.knn('docs', $1, {K})"


@dataclass(frozen=True)
class Played:
    milliseconds: list[float]
    sample: tuple[float, ...]  # of one query half way: its batch, and the engine's milliseconds


@dataclass(frozen=True)
class Script:
    """What a client does for some seconds, once all have connected."""

    processor: str
    queries: list[bytes]
    expected: list[Ids]
    ready: Barrier
    seconds: float = SECONDS
    pause: float = 0

    def play(self, first: int) -> Played:
        """Checks all the answers afterwards."""
        db = Database()
        db.run(f"SET quarry.processor = {self.processor}")
        single = db.prepare(SINGLE)
        single(self.queries[0])
        self.ready.wait(60)
        end = time.monotonic() + self.seconds
        random = np.random.default_rng(first)
        times: list[float] = []
        results = []
        sample: tuple[float, ...] = ()
        while (before := time.monotonic()) < end:
            results.append(single(self.queries[(first + len(times)) % len(self.queries)]))
            times.append(1000 * (time.monotonic() - before))
            if not sample and before > end - self.seconds / 2:
                sample = db.row("SELECT batch_size, compute_ms, waiting_ms FROM quarry.last_job")
            if self.pause:
                time.sleep(random.uniform(0, 2 * self.pause))
        time.sleep(0.1)  # until the others have ended too
        for i, result in enumerate(results, first):
            if not np.array_equal(bigints(result, 0), self.expected[i % len(self.queries)]):
                raise AssertionError(f"query {i % len(self.queries)} had a wrong answer")
        return Played(times, sample)


def script(work: Workload, ready: Barrier, seconds: float = SECONDS, pause: float = 0) -> Script:
    """Single queries must find what the join does, which reads another copy with other kernels."""
    expected = list(bigints(work.join(), 1).reshape(-1, K)[: len(work.parameters)])
    return Script(work.size.processor, work.parameters, expected, ready, seconds, pause)


def percentiles(times: list[float]) -> str:
    median, p99 = np.percentile(times, [50, 99])
    return f"median {median:6.2f} ms, p99 {p99:6.2f} ms, {len(times):,} queries"


def throughput(work: Workload) -> None:
    print(f"Clients that ask back to back, {work.size.rows:,} rows, {work.size.processor}")
    context = multiprocessing.get_context("fork")
    alone = 0
    for clients in (1, 2, 8, 32, 64):
        with context.Manager() as manager, ProcessPoolExecutor(clients, context) as pool:
            play = script(work, manager.Barrier(clients)).play
            played = list(pool.map(play, range(0, 5 * clients, 5)))
        times = [took for own in played for took in own.milliseconds]
        batch, compute, waiting = np.mean([own.sample for own in played], axis=0)
        alone = alone or len(times)
        rate = f"{len(times) / SECONDS:8,.0f} a second, {len(times) / alone:5.1f}x one"
        note(f"{clients:3} clients: {rate}; {percentiles(times)}")
        note(f"{'':13}batches of {batch:.0f} take {compute:.2f} ms, after {waiting:.2f} ms in line")


def beside_join(work: Workload) -> None:
    print(f"One query now and then, beside joins of {work.size.queries:,}, {work.size.processor}")
    idle = script(work, Barrier(1), pause=0.002).play(0).milliseconds
    note(f"idle:          {percentiles(idle)}")
    alone = measure(lambda _: work.join(), range(3))

    busy = script(work, Barrier(1), 2 * SECONDS, 0.002)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(busy.play, 0)
        joins = measure(lambda _: work.join(), iter(asking.done, True))
    times = asking.result().milliseconds
    later = np.percentile(times, 99) - np.median(idle)
    note(f"beside a join: {percentiles(times)}; p99 is {later:.2f} ms over the idle median")
    show("the join, alone", alone)
    show("the join, beside those queries", joins)


def similarity(work: Workload) -> None:
    """The distance is the median query's to its k-th row, and knn_join says who lies within it."""
    print(f"similarity_join of {work.size.queries:,} queries, {work.size.processor}")
    db = work.db
    db.run(f"CREATE TEMP TABLE nearest AS SELECT * FROM quarry.knn_join('queries', 'docs', {K})")
    edge = db.value(f"""SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY distance)
                        FROM nearest WHERE rank = {K}""")
    call = f"quarry.similarity_join('queries', 'docs', {edge!r})"
    if db.value(f"""SELECT count(*) FROM (SELECT query_id, id, distance FROM nearest
                        WHERE distance <= {edge!r} EXCEPT SELECT * FROM {call}) lost"""):
        raise AssertionError("similarity_join lost a pair")
    db.run("DROP TABLE nearest")
    pairs = db.prepare(f"SELECT * FROM {call}")
    show("similarity_join", measure(lambda _: pairs(), range(3)), f"{pairs().ntuples:,} pairs")
    show(f"knn_join, k = {K}", measure(lambda _: work.join(), range(3)))


CASES: dict[str, Callable[[Workload], None]] = {
    "throughput": throughput,
    "beside_join": beside_join,
    "similarity": similarity,
}


def run(db: Database, options: Options, names: list[str]) -> None:
    rows, queries = (10_520_822, 10_000) if options.processor == "gpu" else (200_000, 1000)
    work = Workload(db, Size(options.processor, options.rows or rows, queries, options.spreads[0]))
    work.need_index()
    db.run("SELECT quarry.prewarm('docs_index')")
    for name in names:
        CASES[name](work)
    db.run("DROP TABLE docs, queries")
