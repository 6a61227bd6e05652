"""Real embeddings in tables, and their true neighbours."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from multiprocessing import get_context
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from bench.database import CORES, Database, Floats, Ids
from bench.embeddings import real_rows

DIMENSIONS = 384
CHUNK = 20_000

T = TypeVar("T")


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


def in_processes(work: Callable[[range, int], T], rows: range, count: int) -> list[T]:
    """Each gets the first rows of its chunks, and their end."""
    real_rows()
    with get_context("fork").Pool(count) as pool:
        parts = [(rows[part * CHUNK :: count * CHUNK], rows.stop) for part in range(count)]
        return pool.starmap(work, parts)


def copy_chunks(table: str, firsts: range, end: int) -> None:
    db = Database()
    for first, vectors in chunks(firsts, end):
        db.copy_vectors(table, first, vectors)


def load(table: str, rows: range, sessions: int = CORES) -> None:
    """Into the columns `id` and `vector`. A row's id is its number."""
    in_processes(partial(copy_chunks, table), rows, sessions)


def least(k: int, parts: Iterable[tuple[Floats, Ids]]) -> tuple[Floats, Ids]:
    """For each query, the k least of some scores, and their ids."""
    scores, ids = (np.hstack(side) for side in zip(*parts, strict=True))
    best = np.argpartition(scores, min(k, scores.shape[1]) - 1, axis=1)[:, :k]
    return np.take_along_axis(scores, best, 1), np.take_along_axis(ids, best, 1)


def search_chunks(queries: Floats, k: int, firsts: range, end: int) -> list[tuple[Floats, Ids]]:
    found = []
    with threadpool_limits(1):
        for first, vectors in chunks(firsts, end):
            ids = np.broadcast_to(first + np.arange(len(vectors)), (len(queries), len(vectors)))
            found.append(least(k, [(-queries @ vectors.T, ids)]))
    return [least(k, found)] if found else []


def nearest(queries: Floats, rows: int, k: int) -> Ids:
    """By NumPy, nearest first."""
    parts = in_processes(partial(search_chunks, queries, k), range(rows), CORES)
    scores, ids = least(k, chain(*parts))
    return np.take_along_axis(ids, np.argsort(scores, axis=1), 1)


def recall(found: Iterable[Ids], truth: Ids) -> float:
    shares = [np.isin(right, own).mean() for own, right in zip(found, truth, strict=False)]
    return float(np.mean(shares))
