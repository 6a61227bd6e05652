"""Data that is larger than the caches, and the settings that bound them."""

import re
from pathlib import Path

import psycopg
import pytest
from harness import cpu_only, eventually, gpu_only, private_megabytes, status_megabytes

MB = 1 << 20
JOIN = "SELECT * FROM quarry.knn_join('queries', '{}', 5)"


def sorted_join(db, table):
    queries = db.rows("SELECT id, v::text FROM queries")
    return [
        (query_id, *row, rank)
        for query_id, query in queries
        for rank, row in enumerate(db.sorted(table, query, 5), 1)
    ]


def test_answers_are_the_same_however_little_is_cached(cluster, db):
    """The table is 72 MB of float32, 18 MB of int8 and 37 MB of fp16."""
    db.make("docs", 60000, 300, logged=False)
    db.make("queries", 9, 300, seed=2, index=False)
    db.run("DELETE FROM docs WHERE id % 3 = 0")
    query = db.vector(3, 300)
    expected_join = sorted_join(db, "docs")
    copied = {}
    for limit in (200, 64, 32, 200):
        cluster.reload(host_memory=f"{limit}MB", device_memory="32MB")
        for _ in range(2):
            assert db.rows(JOIN.format("docs")) == expected_join
            db.assert_exact("docs", query)
        # Values come as the index is used, where there is room for any.
        for _ in range(100 if limit > 32 else 3):
            db.knn("docs", query)
        copied.setdefault(limit, []).append(db.last_job()["bytes_copied"])
        assert db.used_bytes("cpu") <= limit * MB

    assert copied[200][0] == copied[200][1], "the cache fills again when there is room"
    assert copied[64][0] - copied[200][0] < MB, "with the copy cached, only candidates are read"
    # A GPU's count includes the codes that it has no room for.
    assert copied[64][0] > (copied[200][0] if cluster.processor == "cpu" else 0)
    assert copied[32][0] < 60 * MB, "what fits stays, and only the rest streams"


@cpu_only
def test_the_processes_stay_small_beside_the_table(cluster, db):
    cluster.reload(host_memory="32MB")
    db.make("small", 10000, 300, logged=False)
    db.make("docs", 150000, 300, logged=False)
    db.make("queries", 100, 300, seed=2, index=False)
    db.run("CREATE VIEW seen AS TABLE docs")
    searcher = cluster.session()
    searcher.rows(JOIN.format("small"))
    peak = {"engine": 0, "backend": 0}
    engine, before = cluster.engine, private_megabytes(searcher.pid)
    for table in ("docs", "seen"):
        join = searcher.start(searcher.rows, JOIN.format(table))

        def sample(join=join):
            peak["engine"] = max(peak["engine"], private_megabytes(engine))
            peak["backend"] = max(peak["backend"], private_megabytes(searcher.pid))
            return join.done()

        eventually(sample)
        assert len(join.result()) == 500
    assert peak["engine"] < 32 + 8
    assert peak["backend"] < before + 8


def test_idle_cursors_stay_within_the_limit_and_starve_no_search(cluster, db):
    cluster.reload(host_memory="128MB")
    db.make("docs", 20000, 100, logged=False)
    rows = """SELECT quarry.generate(1e8, '{"a": "normal(0, 1)", "b": "gamma(2, 1)"}', 1)"""
    db.run("BEGIN")
    for number in range(16):
        db.run(f"DECLARE c{number} CURSOR FOR {rows}; MOVE 150000 c{number}")
    maps = Path(f"/proc/{cluster.engine}/smaps").read_text()
    rings = re.findall(r"memfd:quarry.*?^Rss: +(\d+)", maps, re.MULTILINE | re.DOTALL)
    assert 4 < sum(map(int, rings)) / 1024 < 128 / 4
    assert db.rows("FETCH c0") == db.rows("FETCH c15")
    cluster.session().assert_exact("docs", db.vector(1, 100))


@cpu_only
def test_the_cache_commits_and_maps_little_more_than_it_holds(cluster, db):
    """Each list is a tile of about 300 kB."""
    db.make("docs", 40000, 300, index=False, logged=False)
    db.run("CREATE INDEX docs_index ON docs USING quarry (v) WITH (method = lists, lists = 150)")
    db.run("SELECT quarry.prewarm('docs_index'), quarry.evict('docs_index')")

    def size():
        maps = Path(f"/proc/{cluster.engine}/maps").read_text().splitlines()
        return status_megabytes(cluster.engine, "VmData"), len(maps)

    before = size()
    db.run("SELECT quarry.prewarm('docs_index')")
    committed, mappings = (now - then for now, then in zip(size(), before, strict=True))
    assert committed < 1.5 * db.cached("docs_index")["host_bytes"] / MB
    assert mappings < 75


@cpu_only
def test_a_rings_pages_are_allocated_before_they_are_touched(cluster, db):
    """The first touch of one that cannot be had would be SIGBUS."""
    db.make("docs", 3, 300, index=False)
    db.close_gate(3)
    searcher = cluster.session()
    search = searcher.start(searcher.knn, "gated", db.vector(1, 300))
    eventually(db.waiting_at_gate)
    files = Path(f"/proc/{searcher.pid}/fd").iterdir()
    ring = next(file for file in files if "memfd:quarry" in str(file.readlink()))
    assert ring.stat().st_blocks * 512 > 7 * MB
    db.open_gate()
    assert len(search.result()) == 3


def test_large_results_come_in_rounds_within_a_small_limit(cluster, db):
    cluster.reload(host_memory="32MB")
    db.run("""CREATE TABLE docs AS SELECT id, ARRAY[id % 1000, 7]::real[] AS v
              FROM generate_series(1, 200000) id""")
    expected = db.sorted("docs", "{1,2}", 190000)
    assert db.knn("docs", "{1,2}", 190000) == expected
    db.run("SET temp_file_limit = '1MB'")
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="temp_file_limit"):
        db.knn("docs", "{1,2}", 190000)
    db.run("RESET temp_file_limit; CREATE INDEX ON docs USING quarry (v)")
    db.assert_exact("docs", "{1,2}", 190000)


def test_many_sessions_stream_through_the_least_memory(cluster, db):
    cluster.reload(host_memory="32MB")
    db.make("docs", 21000, 300, index=False, logged=False)
    db.make("queries", 9, 300, seed=2, index=False)
    expected = sorted_join(db, "docs")
    joins = [db.start(cluster.session().rows, JOIN.format("docs")) for _ in range(24)]
    assert all(join.result() == expected for join in joins)


def test_included_values_that_nobody_asked_for_take_no_room_in_a_result(cluster, db):
    cluster.reload(host_memory="32MB")
    db.make("docs", 3000, 8, index=False)
    db.run("ALTER TABLE docs ADD note text DEFAULT repeat('x', 20000)")
    db.run("CREATE INDEX ON docs USING quarry (v) INCLUDE (note)")
    db.assert_exact("docs", db.vector(1, 8), 3000)


def test_queries_that_outgrow_a_batch_spill(cluster, db):
    db.make("docs", 300, 300, index=False)
    db.make("queries", 5000, 300, seed=2, index=False, logged=False)
    expected = db.rows(JOIN.format("docs"))
    cluster.reload(host_memory="32MB")
    assert db.rows(JOIN.format("docs")) == expected


@cpu_only
def test_the_least_recently_used_index_gives_way(cluster, db):
    cluster.reload(host_memory="48MB")
    for table in "abc":
        db.make(table, 9000, 300, logged=False)
    query = db.vector(1, 300)
    for table in "abac":
        db.knn(table, query)
    sizes = {table: db.cached(f"{table}_index")["host_bytes"] for table in "abc"}
    assert sizes["a"] == sizes["c"] > sizes["b"]

    db.run("DROP TABLE a, b")
    db.make("d", 100000, 300, logged=False)
    db.knn("d", query)
    assert db.rows("SELECT index::text FROM quarry.cache WHERE host_bytes > 4e6") == [("d_index",)]


@cpu_only
def test_an_index_in_use_takes_the_room_of_an_idle_one(cluster, db):
    cluster.reload(host_memory="72MB")
    for table in "ab":
        db.make(table, 22000, 300, logged=False)
    db.run("SELECT quarry.prewarm('a_index')")
    query = db.vector(1, 300)
    db.knn("b", query)
    assert db.cached("b_index")["host_bytes"] < 22000 * 400
    # An index is idle after 1,024 searches of others.
    db.run("SELECT FROM generate_series(1, 1000) i, quarry.knn('b', %s, 1 + i %% 2)", query)
    eventually(lambda: db.knn("b", query) and db.last_job()["bytes_copied"] == 0)


def test_prewarm_and_evict(db):
    db.run("SET quarry.parallel_workers = 0")
    db.make("docs", 20000, 300, logged=False)
    db.make("queries", 50, 300, index=False)
    assert db.value("SELECT quarry.prewarm('docs_index')") == 20000
    for search in (lambda: db.knn("docs", db.vector(1, 300)), lambda: db.rows(JOIN.format("docs"))):
        search()
        job = db.last_job()
        assert (job["tiles_resident"], job["tiles_streamed"], job["bytes_copied"]) == (3, 0, 0)

    db.run("SELECT quarry.evict('docs_index')")
    assert db.cached("docs_index") is None
    db.knn("docs", db.vector(1, 300))
    job = db.last_job()
    assert (job["tiles_resident"], job["tiles_streamed"]) == (0, 3)
    hops = 2 if job["processor"] == "gpu" else 1
    assert 20000 * 300 < job["bytes_copied"] / hops < 20000 * 400, "a cold query loads only codes"


@gpu_only
@pytest.mark.parametrize("gpus", ["0", "0,0"])
def test_tiles_that_do_not_fit_the_device_stream(cluster, db, gpus):
    cluster.reload(device_memory="32MB", gpus=gpus)
    db.make("docs", 90000, 300, logged=False)
    db.make("queries", 9, 300, seed=2, index=False)
    expected = sorted_join(db, "docs")
    for _ in range(2):
        assert db.rows(JOIN.format("docs")) == expected
    job = db.last_job()
    assert job["processor"] == "gpu"
    assert job["tiles_resident"] > 0
    assert job["tiles_streamed"] > job["tiles_resident"]
    db.assert_exact("docs", db.vector(3, 300))
    assert db.used_bytes("gpu") <= 32 * MB

    cluster.reload(device_memory="1GB")
    for _ in range(2):
        assert db.rows(JOIN.format("docs")) == expected
    assert db.last_job()["tiles_streamed"] == 0


@gpu_only
def test_auto_takes_the_gpu_for_large_work_while_there_is_one(cluster, db):
    db.run("SET quarry.processor = auto")
    db.make("docs", 20000, 300, logged=False)
    query = db.vector(1, 300)
    for gpus, processor in [("all", "gpu"), ("none", "cpu"), ("0", "gpu"), ("99", "cpu")]:
        cluster.reload(gpus=gpus)
        db.assert_exact("docs", query)
        assert db.last_job()["processor"] == processor


@cpu_only
def test_gpu_without_one_is_an_error_that_gives_the_reason(cluster, db):
    db.make("docs", 10, 3)
    cluster.reload(gpus="none")
    assert db.rows("SELECT usable, reason FROM quarry.devices WHERE processor = 'gpu'") == [
        (False, "quarry.gpus is none")
    ]
    db.run("SET quarry.processor = gpu")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match=r"quarry\.gpus is none"):
        db.knn("docs", "{1,2,3}")


@cpu_only
def test_settings_are_checked_and_applied_on_reload(cluster, db):
    cluster.reload(max_threads=3, host_memory="100MB")
    limits = db.rows("SELECT threads, limit_bytes FROM quarry.devices WHERE processor = 'cpu'")
    assert limits == [(3, 100 * MB)]
    for gpus in ("ALL", " none ", "0", "1, 0,0"):
        db.run(f"ALTER SYSTEM SET quarry.gpus = '{gpus}'")
    for name, value in [
        *[("gpus", bad) for bad in ("", "0,", "-1", "0 1", "256", "some", "0," * 32 + "0")],
        ("host_memory", "1MB"),
        ("device_memory", "1MB"),
        ("max_threads", "-1"),
        ("processor", "tpu"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            db.run(f"ALTER SYSTEM SET quarry.{name} = '{value}'")
