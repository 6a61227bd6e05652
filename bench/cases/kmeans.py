"""k-means: an iteration on a GPU, twenty on the CPU, and a whole fit of a table."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bench.database import CORES, Database, Floats
from bench.options import Options
from bench.peers import pinned_bandwidth, prepare_faiss
from bench.report import Timing, measure, note, show, show_peer

SEEDS = range(3)


@dataclass(frozen=True)
class Shape:
    rows: int
    dimensions: int
    k: int


class Points:
    """The table `points`, from k clusters."""

    def __init__(self, db: Database, shape: Shape) -> None:
        self.db, self.shape = db, shape
        db.run(f"""
            SET max_parallel_workers_per_gather = {CORES};
            DROP TABLE IF EXISTS points, start;
            CREATE TABLE start AS SELECT array_agg(vector ORDER BY id) AS centroids
                FROM quarry.generate_vectors({shape.k}, {shape.dimensions}, 1, {shape.k}, 1)
        """)
        select = f"""SELECT id, vector FROM chunks,
                     quarry.generate_vectors(size, {shape.dimensions}, 1, {shape.k}, 1, first)"""
        db.create_in_parallel("UNLOGGED TABLE points", select, shape.rows, 2000)
        db.run("VACUUM ANALYZE points")

    def copy_out(self, readers: int) -> Floats:
        return self.db.read_vectors("points", (self.shape.rows, self.shape.dimensions), readers)

    @cached_property
    def vectors(self) -> Floats:
        return self.copy_out(CORES)

    def iterate(self, iterations: int) -> float:
        """From the first k rows. Returns the inertia."""
        inertia, done = self.db.row(f"""
            SELECT inertia, iterations FROM start, quarry.kmeans_fit('points', {self.shape.k},
                max_iterations => {iterations}, tolerance => 0, initial => start.centroids)""")
        if done != iterations:
            raise AssertionError(f"quarry converged after {done} iterations of {iterations}")
        return float(inertia)

    def time_iteration(self, iterations: int, expected: float) -> float:
        """Milliseconds for each, by the rate at which quarry.activity counts rows in one fit."""
        watcher = Database()
        seen: dict[int, float] = {}
        with ThreadPoolExecutor(1) as pool:
            fit = pool.submit(self.iterate, iterations)
            while not fit.done():
                sql = "SELECT max(done) FROM quarry.activity WHERE phase = 'clustering'"
                if done := watcher.value(sql):
                    seen.setdefault(done, time.perf_counter())
                time.sleep(0.001)
        check_inertia(fit.result(), expected)
        first, last = min(seen), max(seen)
        return (seen[last] - seen[first]) * 1000 * self.shape.rows / (last - first)

    @cached_property
    def torch(self) -> TorchLloyd:
        return TorchLloyd(self.vectors, self.shape.k)


class TorchLloyd:
    def __init__(self, vectors: Floats, k: int) -> None:
        import torch

        self._torch, self._k = torch, k
        self._data = torch.from_numpy(vectors).cuda()

    def iterate(self, iterations: int) -> tuple[Timing, float]:
        """From the first k rows. Returns each iteration's time, and the inertia."""
        torch, centroids = self._torch, self._data[: self._k].clone()
        parts = self._data.split(2**18)

        def labels(part: Any) -> Any:
            return torch.addmm(centroids.square().sum(1), part, centroids.T, alpha=-2).argmin(1)

        def step(_: int) -> None:
            found = torch.cat([labels(part) for part in parts])
            sums = torch.zeros_like(centroids).index_add_(0, found, self._data)
            sizes = torch.bincount(found, minlength=self._k)[:, None]
            centroids.copy_(torch.where(sizes > 0, sums / sizes, centroids))
            torch.cuda.synchronize()

        timing = measure(step, range(iterations))
        squares = ((part - centroids[labels(part)]).square().sum() for part in parts)
        return timing, sum(map(float, squares))


def check_inertia(found: float, expected: float, tolerance: float = 5e-3) -> None:
    """Peers work in float32, and a near tie that goes the other way starts another path."""
    if abs(found / expected - 1) > tolerance:
        raise AssertionError(f"the inertia is {found}, not {expected}")


def inertia_of(vectors: Floats, centroids: Floats) -> float:
    exact = centroids.astype(np.float64)
    total = 0.0
    for part in np.array_split(vectors, len(vectors) // 8192 + 1):
        scores = (exact**2).sum(1) - 2 * part @ exact.T
        total += scores.min(1).sum() + (part.astype(np.float64) ** 2).sum()
    return total


def iteration(points: Points) -> None:
    theirs, inertia = points.torch.iterate(30)
    ours = Timing([points.time_iteration(30, inertia) for _ in range(3)])
    show("one iteration", ours)
    show_peer("PyTorch fp32", theirs, ours)


def stream(points: Points) -> None:
    """640 MB is the least that gives the GPU its full workspace."""
    inertia = points.torch.iterate(10)[1]
    with points.db.cluster_setting("quarry.device_memory", "640MB"):
        ours = Timing([points.time_iteration(10, inertia) for _ in range(2)])
    resident, streamed = points.db.row("SELECT tiles_resident, tiles_streamed FROM quarry.last_job")
    share = streamed / (resident + streamed)
    rate, ceiling = share * points.vectors.nbytes / ours.median * 1000, pinned_bandwidth()
    show("one iteration, out of core", ours, f"{share:.0%} of the rows cross the link")
    note(f"{rate / 1e9:.1f} GB/s, {rate / ceiling:.0%} of {ceiling / 1e9:.1f} GB/s pinned")


def lloyd(points: Points) -> None:
    """The peers start with the rows in memory, and quarry with them in a table."""
    prepare_faiss()
    import faiss
    from sklearn.cluster import KMeans

    vectors, k = points.vectors, points.shape.k

    def with_scikit_learn(_: int) -> Floats:
        model = KMeans(k, init=vectors[:k], n_init=1, max_iter=20, tol=0).fit(vectors)
        return np.asarray(model.cluster_centers_)

    def with_faiss(_: int) -> Floats:
        model = faiss.Kmeans(vectors.shape[1], k, niter=20, max_points_per_centroid=len(vectors))
        model.train(vectors, init_centroids=vectors[:k])
        return np.asarray(model.centroids)

    expected = inertia_of(vectors, with_scikit_learn(0))

    def check_ours(_: int, inertia: float) -> None:
        check_inertia(inertia, expected)

    def check_peer(_: int, centroids: Floats) -> None:
        check_inertia(inertia_of(vectors, centroids), expected)

    ours = measure(lambda _: points.iterate(20), range(5), check_ours)
    show("20 iterations, from the table", ours)
    points.db.run("CREATE INDEX points_index ON points USING quarry (vector)")
    points.db.run("SELECT quarry.prewarm('points_index')")
    show("from a cached index", measure(lambda _: points.iterate(20), range(5), check_ours))
    points.db.run("DROP INDEX points_index")
    show_peer("scikit-learn", measure(with_scikit_learn, range(3), check_peer), ours)
    show_peer("FAISS", measure(with_faiss, range(3), check_peer), ours)


def table(points: Points) -> None:
    from sklearn.cluster import KMeans

    k = points.shape.k
    inertias: dict[str, list[float]] = {"ours": [], "theirs": []}

    def check_ours(_: int, model: tuple[list[list[float]], float]) -> None:
        check_inertia(model[1], inertia_of(points.vectors, np.array(model[0], np.float32)), 1e-9)
        inertias["ours"].append(model[1])

    def with_scikit_learn(seed: int) -> Floats:
        start = time.perf_counter()
        model = KMeans(k, n_init=1, random_state=seed, copy_x=False).fit(points.copy_out(1))
        seconds = time.perf_counter() - start
        note(f"scikit-learn, seed {seed}: {seconds:.0f} s, its own inertia {model.inertia_:.5g}")
        return np.asarray(model.cluster_centers_)

    def check_peer(_: int, centroids: Floats) -> None:
        inertias["theirs"].append(inertia_of(points.vectors, centroids))

    fit = f"SELECT centroids, inertia FROM quarry.kmeans_fit('points', {k}, seed => {{}})"
    points.iterate(1)  # starts the engine
    ours = measure(lambda seed: points.db.row(fit.format(seed)), SEEDS, check_ours)
    size = points.db.value("SELECT pg_size_pretty(pg_table_size('points'))")
    show(f"kmeans_fit on {size}", ours, ", ".join(f"{x:.5g}" for x in inertias["ours"]))
    show_peer("binary COPY + scikit-learn", measure(with_scikit_learn, SEEDS, check_peer), ours)
    median = statistics.median(inertias["theirs"])
    shares = ", ".join(f"{inertia / median:.4f}" for inertia in inertias["ours"])
    note(f"quarry's inertias over the median of scikit-learn's: {shares}")


@dataclass(frozen=True)
class Case:
    run: Callable[[Points], None]
    shape: Shape
    processor: str | None  # None for either


CASES = {
    "iteration": Case(iteration, Shape(10_000_000, 128, 1024), "gpu"),
    "stream": Case(stream, Shape(10_000_000, 128, 1024), "gpu"),
    "lloyd": Case(lloyd, Shape(1_000_000, 32, 100), "cpu"),
    "table": Case(table, Shape(1_900_000, 128, 100), None),
}


def run(db: Database, options: Options, names: list[str]) -> None:
    points = None
    for name in names:
        case = CASES[name]
        processor = case.processor or options.processor
        if processor == "gpu" and options.processor != "gpu":
            continue
        shape = Shape(options.rows or case.shape.rows, case.shape.dimensions, case.shape.k)
        print(f"\nkmeans {name}: {shape.rows:,} x {shape.dimensions}, k = {shape.k}, {processor}")
        if points is None or points.shape != shape:
            points = Points(db, shape)
        db.run(f"SET quarry.processor = {processor}")
        case.run(points)
    db.run("DROP TABLE IF EXISTS points, start")
