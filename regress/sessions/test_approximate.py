"""Approximate indexes under memory limits, crashes, VACUUM and real data."""

import os
import random
import signal
import threading

import pytest
from harness import eventually, has_ended
from test_real_data import load_words

methods = pytest.mark.parametrize("method", ["lists", "lsh"])
JOIN = "SELECT query_id, id, distance FROM quarry.knn_join('queries', 'docs', {})"


def make(db, method, rows, dimensions, queries=40):
    """The clusters overlap, so a search misses some rows."""
    mixture = f"{dimensions}, 1, 30, 1.5"
    db.run(f"""
        CREATE TABLE docs WITH (autovacuum_enabled = off) AS
            SELECT id, vector AS v FROM quarry.generate_vectors({rows}, {mixture});
        CREATE TABLE queries AS
            SELECT id, vector AS v FROM quarry.generate_vectors({queries}, {mixture}, 1000000);
        CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id) WITH (method = {method})""")


def singles(db, k=10):
    return db.rows(f"SELECT q.id, n.* FROM queries q, quarry.knn('docs', q.v, {k}) n")


def recall(db, k=10):
    found = set(singles(db, k))
    db.run("SET quarry.target_recall = 1")
    truth = db.rows(JOIN.format(k))
    db.run("RESET quarry.target_recall")
    return len(found.intersection(truth)) / len(truth)


@methods
def test_answers_are_the_same_however_little_is_cached(cluster, db, method):
    """The table is 36 MB of float32, and the build has 1 MB to sort it in."""
    db.run("SET maintenance_work_mem = '1MB'")
    cluster.reload(host_memory="32MB", device_memory="24MB")
    make(db, method, 30000, 300, queries=12)
    assert db.value("SELECT rows FROM quarry.index_info('docs_index')") == 30000
    db.run("SET quarry.probes = 3")
    expected = singles(db)
    for settings in (
        {"host_memory": "32MB", "device_memory": "32MB"},
        {"host_memory": "200MB", "device_memory": "200MB", "gpus": "0,0"},
    ):
        cluster.reload(**settings)
        db.run("SELECT quarry.evict('docs_index')")
        for _ in range(2):
            assert db.rows(JOIN.format(10)) == expected
            assert singles(db) == expected
    db.run("RESET quarry.probes; SET quarry.target_recall = 1")
    assert singles(db) != expected, "the search was not approximate at all"
    db.assert_exact("docs", db.vector(1, 300), 30000)


@methods
def test_after_prewarm_a_search_reads_no_page(db, method):
    make(db, method, 5000, 50)
    assert db.value("SELECT quarry.prewarm('docs_index')") == 5000
    db.knn("docs", db.value("SELECT v::text FROM queries LIMIT 1"))
    assert db.last_job()["tiles_streamed"] == 0


@methods
def test_recall_holds_as_rows_come_and_go(db, method):
    make(db, method, 8000, 24, queries=200)
    db.run("DELETE FROM docs WHERE id % 5 <> 0")
    db.run("VACUUM docs")
    assert recall(db) >= 0.93
    db.run(
        "INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(16000, 24, 2, 9, 1, 9000)"
    )
    db.run("INSERT INTO queries SELECT id, vector FROM quarry.generate_vectors(200, 24, 2, 9)")
    assert recall(db) >= 0.93
    assert sum(db.value("SELECT (quarry.kmeans_fit('docs', 2)).sizes")) == 17600

    db.run("DELETE FROM docs")
    db.run("VACUUM docs")
    db.run("INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(3000, 5, 1)")
    db.run("SET quarry.target_recall = 1")
    db.assert_exact("docs", db.vector(2, 5), 4000)
    db.run("RESET quarry.target_recall")
    assert db.value("SELECT quarry.recall('docs_index')") >= 0.93


@methods
def test_a_crash_and_a_standby_keep_the_answers(new_cluster, method):
    primary = new_cluster()
    primary.configure(wal_consistency_checking="generic")
    db = primary.start().session()
    replica = new_cluster(primary).start().session()
    make(db, method, 5000, 50)
    db.run("DELETE FROM docs WHERE id % 5 = 0")
    db.run("VACUUM docs")
    db.run("INSERT INTO docs SELECT * FROM queries")
    expected = singles(db)
    written = db.value("SELECT pg_current_wal_lsn()")
    eventually(lambda: replica.value("SELECT pg_last_wal_replay_lsn() >= %s", written))
    assert singles(replica) == expected
    primary.stop("immediate")
    assert singles(primary.start().session()) == expected


@methods
@pytest.mark.parametrize("row", [100, 12000])
def test_a_build_starts_again_if_the_engine_dies(cluster, db, method, row):
    """Its scan waits with tiles still to send, or at the last row, when it has written pages."""
    make(db, method, 12000, 300)
    db.run(f"""
        DROP INDEX docs_index;
        CREATE FUNCTION gated(id bigint) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF id = {row} AND EXISTS (SELECT FROM quarry.activity WHERE phase = 'scanning') THEN
                PERFORM pg_advisory_xact_lock_shared(1);
            END IF;
            RETURN true;
        END $$;
        SELECT pg_advisory_lock(1)""")
    builder = cluster.session()
    create = f"CREATE INDEX docs_index ON docs USING quarry (v) WITH (method = {method})"
    build = builder.start(builder.run, create + " WHERE gated(id)")
    eventually(lambda: db.rows("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    engine = cluster.engine
    os.kill(engine, signal.SIGKILL)
    eventually(lambda: has_ended(engine))
    db.run("SELECT pg_advisory_unlock(1)")
    build.result()
    db.run("INSERT INTO docs SELECT * FROM queries; SET enable_seqscan = off")
    everything = f"SELECT id FROM docs WHERE gated(id) ORDER BY v <=> '{db.vector(1, 300)}'"
    assert "docs_index" in str(db.rows(f"EXPLAIN {everything}"))
    assert sorted(db.rows(everything)) == db.rows("SELECT id FROM docs ORDER BY id")


@methods
def test_readers_see_only_their_rows_under_writes_and_reindexing(cluster, db, method):
    make(db, method, 6000, 40)
    queries = [query for (query,) in db.rows("SELECT v::text FROM queries")]
    done = threading.Event()

    def write(session):
        choose = random.Random(1)
        while not done.is_set():
            session.run(
                "UPDATE docs SET v = v[2:] || v[1] WHERE id %% 150 = %s", choose.randrange(150)
            )
            session.run(choose.choice(["VACUUM docs", "REINDEX INDEX CONCURRENTLY docs_index"]))

    writer = db.start(write, cluster.session())
    try:
        for query in queries:
            db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
            places = {row: place for place, row in enumerate(db.sorted("docs", query, 6000))}
            for found in (db.knn("docs", query, 30), db.scan("docs", query, 30)):
                order = [places[row] for row in found]
                assert len(order) == 30
                assert order == sorted(set(order))
            db.run("COMMIT")
    finally:
        done.set()
    writer.result()


@methods
@pytest.mark.parametrize("k", [10, 100])
def test_words_that_the_build_never_saw_meet_the_target(db, data, method, k):
    load_words(db.connection, data)
    db.run(f"""
        CREATE TABLE numbered AS SELECT row_number() OVER (ORDER BY md5(word)) AS id, v FROM words;
        CREATE TABLE docs AS SELECT * FROM numbered WHERE id > 400;
        CREATE TABLE queries AS SELECT * FROM numbered WHERE id <= 400;
        CREATE INDEX ON docs USING quarry (v) WITH (method = {method})""")
    assert 0.93 <= recall(db, k) < 1
