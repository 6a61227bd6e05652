"""Indexes of tensors under other sessions' changes, small caches, crashes and cancels."""

import psycopg
import pytest
from harness import eventually

MB = 1 << 20
DOC = """quarry.to_tensor(format('((w%s w%s) w%s ((w%s w%s) (w%s w%s)))',
    i * 7 % 11, i * 13 % 101, i % 17, i * 31 % 1009, i % 5, i * 3 % 499, i % 9973))"""
QUERY = "(SELECT v FROM queries WHERE id = 1)"
SEARCH = f"SELECT * FROM quarry.tensor_search('docs', {QUERY})"
SORTED = f"SELECT id, quarry.tensor_match(v, {QUERY}) FROM docs ORDER BY 2 DESC, ctid LIMIT 10"
JOIN = "SELECT id, score FROM quarry.tensor_join('queries', 'docs') WHERE query_id = 1"


def insert(db, first, last):
    db.run(f"INSERT INTO docs SELECT i, {DOC} FROM generate_series({first}, {last}) i")


def make(db, rows):
    """A row takes 2.3 kB."""
    db.run("CREATE TABLE docs (id bigint, v quarry.tensor) WITH (autovacuum_enabled = off)")
    db.run("ALTER TABLE docs ALTER v SET STORAGE plain")
    insert(db, 1, rows)
    db.run("CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id)")
    db.run("CREATE TABLE queries AS SELECT id, v FROM docs WHERE id <= 40")


def assert_exact(db):
    assert db.rows(SEARCH) == db.rows(JOIN) == db.rows(SORTED)


def test_answers_are_the_same_however_little_is_cached(cluster, db, processor):
    if processor == "gpu":
        cluster.reload(gpus="0,0")
    make(db, 24000)
    expected = db.rows(SORTED)
    tiles = []
    for limit in (200, 48, 32, 200):
        cluster.reload(host_memory=f"{limit}MB", device_memory="32MB")
        for _ in range(2):
            assert db.rows(JOIN) == db.rows(SEARCH) == expected
        job = db.last_job()
        assert (job["processor"], job["rows"]) == (processor, 24000)
        assert job["rows_rescored"] < 2400
        tiles.append((job["tiles_resident"], job["tiles_streamed"]))
        used = db.value("SELECT used_bytes FROM quarry.devices WHERE processor = 'cpu'")
        assert used <= limit * MB
    assert min(tiles[1]) > 0, "what fits stays, and the rest streams"
    # Two GPUs race for the tiles, so how many each gets to keep varies.
    refilled = tiles[3] == tiles[0] if processor == "cpu" else tiles[3][0] >= tiles[2][0] > 0
    assert refilled, f"the cache fills again when there is room: {tiles}"


def test_each_snapshot_keeps_its_answer_through_changes_and_a_crash(cluster, db):
    make(db, 5000)
    old = cluster.session()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = old.rows(SEARCH)

    db.run(f"INSERT INTO docs SELECT 0, {QUERY}")
    assert db.rows(SEARCH) == db.rows(SORTED) != before
    db.run("DELETE FROM docs WHERE id % 2 = 1")
    db.run("VACUUM docs")
    assert_exact(db)
    assert old.rows(SEARCH) == old.rows(JOIN) == before
    old.run("COMMIT")

    def churn(writer):
        for first in range(6000, 7500, 500):
            writer.run("VACUUM docs")
            insert(writer, first, first + 499)
            writer.run(f"DELETE FROM docs WHERE id BETWEEN {first - 5000} AND {first - 4500}")

    writing = old.start(churn, old)
    while not writing.done():
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert_exact(db)
        db.run("COMMIT")
    writing.result()

    cluster.stop("immediate")
    assert_exact(cluster.start().session())


def test_a_join_shows_its_progress_and_can_be_cancelled(cluster, db):
    make(db, 8000)
    joiner = cluster.session()
    join = joiner.start(joiner.run, "SELECT count(*) FROM quarry.tensor_join('docs', 'docs', 4000)")
    eventually(lambda: db.rows("SELECT FROM quarry.activity WHERE job = 'tensor_join'"))
    db.run(f"SELECT pg_cancel_backend({joiner.pid})")
    with pytest.raises(psycopg.errors.QueryCanceled):
        join.result()
    assert_exact(joiner)


@pytest.mark.parametrize("host_memory", ["32MB", "200MB"])
def test_a_match_of_many_batches_keeps_its_source_in_the_cache_until_it_ends(
    cluster, db, host_memory
):
    cluster.reload(host_memory=host_memory)
    db.run("""CREATE TABLE known AS SELECT id, md5(id::text) || ' ' || md5((id / 3)::text) AS line
                  FROM generate_series(1, 3000) id;
              CREATE VIEW asked AS SELECT id + 3000 * copy AS id, substr(line, 1 + copy) AS line
                  FROM known, generate_series(0, 2) copy""")
    match = "SELECT query_id, id, score FROM quarry.match_rows('asked', 'known', %s) WHERE rank = 1"
    used = "SELECT used_bytes FROM quarry.devices WHERE processor = 'cpu'"
    db.run(used)  # It opens any GPU, which takes some memory.
    before = db.value(used)
    best = db.rows(match, 1)
    assert db.last_job()["tiles_resident"] > 0
    assert [(query - 1) % 3000 + 1 for query, _, _ in best] == [found for _, found, _ in best]
    assert len(best) == 9000
    assert db.rows(match, 3) == best, "the guesses' bounds change nothing"
    eventually(lambda: db.value(used) < before + MB, 10)
