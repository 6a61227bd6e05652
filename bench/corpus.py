"""Real embeddings in tables, and their true neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.database import CORES, Database, Floats, Ids
from bench.embeddings import real_rows

DIMENSIONS = 384
CHUNK = 20_000


def describe(rows: int) -> str:
    kind = "embeddings" if rows <= len(real_rows()) else "embeddings and blends of them"
    return f"{rows:,} {kind}"


def chunk(first: int, end: int) -> Floats:
    """The real rows come first. Each later one is a random blend of two or three of those."""
    real = real_rows()
    random = np.random.default_rng(first)
    count = max(end - max(first, len(real)), 0)
    weights = random.uniform(0.3, 1, (3, count, 1)).astype(np.float32)
    weights[2, ::2] = 0
    blends = (weights * real[random.integers(len(real), size=(3, count))]).sum(axis=0)
    return np.vstack([real[first:end], blends / np.linalg.norm(blends, axis=1, keepdims=True)])


def chunks(firsts: Iterable[int], end: int) -> Iterator[tuple[int, Floats]]:
    return ((first, chunk(first, min(first + CHUNK, end))) for first in firsts)


def load(table: str, rows: range, sessions: int = CORES) -> None:
    """Into the columns `id` and `vector`. A row's id is its number."""

    def copy(part: int) -> None:
        db = Database()
        for first, vectors in chunks(rows[part * CHUNK :: sessions * CHUNK], rows.stop):
            db.copy_vectors(table, first, vectors)

    with ThreadPoolExecutor(sessions) as pool:
        list(pool.map(copy, range(sessions)))


def nearest(queries: Floats, rows: int, k: int) -> Ids:
    """By NumPy, nearest first."""
    scores = np.empty((len(queries), 0), np.float32)
    ids = np.empty((len(queries), 0), np.int64)
    for first, vectors in chunks(range(0, rows, CHUNK), rows):
        own = np.broadcast_to(first + np.arange(len(vectors)), (len(queries), len(vectors)))
        scores, ids = np.hstack([scores, -queries @ vectors.T]), np.hstack([ids, own])
        best = np.argpartition(scores, k - 1, axis=1)[:, :k]
        scores, ids = np.take_along_axis(scores, best, 1), np.take_along_axis(ids, best, 1)
    return np.take_along_axis(ids, np.argsort(scores, axis=1), 1)


def recall(found: Iterable[Ids], truth: Ids) -> float:
    shares = [np.isin(right, own).mean() for own, right in zip(found, truth, strict=False)]
    return float(np.mean(shares))
