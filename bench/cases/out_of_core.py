"""Jobs on a GPU whose memory holds a quarter of their data."""

from __future__ import annotations

import math

import numpy as np

from bench.database import Database
from bench.options import Options
from bench.report import measure, note, show

SHAPES = [(10_520_822, 300), (13_120_143, 300), (5_137_305, 1000)]


def jobs(db: Database, shape: tuple[int, int]) -> None:
    """Once each, with device_memory at a quarter of the copy that the job's first pass reads."""
    rows, dimensions = shape
    print(f"out_of_core: {rows:,} x {dimensions}")
    mixture = f"quarry.generate_vectors(size, {dimensions}, 1, 1000, 1, first)"
    table = "UNLOGGED TABLE docs WITH (toast_tuple_target = 8160)"
    db.run("DROP TABLE IF EXISTS docs")
    db.create_in_parallel(table, f"SELECT id, vector FROM chunks, {mixture}", rows, 2000)
    db.run("VACUUM ANALYZE docs")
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


CASES = ("jobs",)


def run(db: Database, options: Options, _names: list[str]) -> None:
    if options.processor != "gpu":
        note("out_of_core needs a GPU")
        return
    for rows, dimensions in SHAPES:
        jobs(db, (options.rows or rows, dimensions))
