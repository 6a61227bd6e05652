"""Approximate indexes under memory limits, crashes, VACUUM and real data."""

import os
import random
import signal
import threading

import psycopg
import pytest
from harness import Crowd, Stopped, cpu_only, eventually, gpu_only, has_ended
from test_real_data import load_words

methods = pytest.mark.parametrize("method", ["lists", "lsh"])
JOIN = "SELECT query_id, id, distance FROM quarry.knn_join('queries', 'docs', {})"


def make(db, method, rows, dimensions, queries=40, lists=None):
    """The clusters overlap, so a search misses some rows."""
    mixture = f"{dimensions}, 1, 30, 1.5"
    options = f"method = {method}" + (f", lists = {lists}" if lists and method == "lists" else "")
    db.run(f"""
        CREATE TABLE docs WITH (autovacuum_enabled = off) AS
            SELECT id, vector AS v FROM quarry.generate_vectors({rows}, {mixture});
        CREATE TABLE queries AS
            SELECT id, vector AS v FROM quarry.generate_vectors({queries}, {mixture}, 1000000);
        CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id) WITH ({options})""")


def joined(db, k=10):
    return db.rows(JOIN.format(k))


def singles(db, k=10):
    return db.rows(f"SELECT q.id, n.* FROM queries q, quarry.knn('docs', q.v, {k}) n")


def recall(db, k=10):
    found = set(singles(db, k))
    with db.connection.transaction():
        db.run("SET LOCAL quarry.target_recall = 1; SET LOCAL quarry.probes = 0")
        truth = joined(db, k)
    return len(found.intersection(truth)) / len(truth)


@gpu_only
def test_a_gpu_searches_the_lists_for_a_join_and_follows_their_changes(cluster, db):
    make(db, "lists", 80000, 128, queries=200)
    assert db.last_job()["processor"] == "gpu"
    db.run("SELECT quarry.prewarm('docs_index')")
    whole = db.cached("docs_index")["device_bytes"]
    assert whole > 80000 * 128
    for change in (
        "SELECT",
        "INSERT INTO docs SELECT -id, v FROM queries WHERE id % 10 = 0",
        "DELETE FROM docs WHERE id % 50 = 0",
        "INSERT INTO docs SELECT -id, v FROM queries WHERE id % 10 = 1",
    ):
        db.run(change)
        db.run("VACUUM (INDEX_CLEANUP on) docs")
        expected = singles(db)
        assert joined(db) == expected
        job = db.last_job()
        assert job["processor"] == "gpu"
        assert job["bytes_copied"] < whole or "DELETE" in change
    cluster.reload(device_memory="24MB")
    assert joined(db) == expected
    assert db.cached("docs_index")["device_bytes"] == 0


@methods
def test_answers_are_the_same_however_little_is_cached(cluster, db, method):
    """The table is 36 MB of float32."""
    cluster.reload(host_memory="32MB", device_memory="24MB")
    make(db, method, 30000, 300, queries=12, lists=150)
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
            assert joined(db) == expected
            assert singles(db) == expected
    db.run("RESET quarry.probes; SET quarry.target_recall = 1")
    assert singles(db) != expected, "the search was not approximate at all"
    db.assert_exact("docs", db.vector(1, 300), 30000)


@methods
def test_after_prewarm_a_search_reads_no_page(db, method):
    make(db, method, 5000, 50, lists=40)
    assert db.value("SELECT quarry.prewarm('docs_index')") == 5000
    db.knn("docs", db.value("SELECT v::text FROM queries LIMIT 1"))
    assert db.last_job()["tiles_streamed"] == 0


@methods
def test_recall_holds_as_rows_come_and_go(db, method):
    make(db, method, 4000, 24, queries=200)
    db.run("DELETE FROM docs WHERE id % 5 <> 0")
    db.run("VACUUM docs")
    assert recall(db) >= 0.93
    db.run(
        "INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(8000, 24, 2, 9, 1, 9000)"
    )
    db.run("INSERT INTO queries SELECT id, vector FROM quarry.generate_vectors(200, 24, 2, 9)")
    assert recall(db) >= 0.93
    assert sum(db.value("SELECT (quarry.kmeans_fit('docs', 2)).sizes")) == 8800

    db.run("DELETE FROM docs")
    db.run("VACUUM docs")
    db.run("INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(1500, 5, 1)")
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
    make(db, method, 5000, 50, lists=40)
    db.run("DELETE FROM docs WHERE id % 5 = 0")
    db.run("VACUUM docs")
    db.run("INSERT INTO docs SELECT * FROM queries")
    expected = singles(db)
    replica.catch_up_with(db)
    assert singles(replica) == expected
    primary.stop("immediate")
    assert singles(primary.start().session()) == expected


def start_training(cluster, db, statement):
    """Returns the statement's future once it waits for the engine, which must be stopped."""
    session = cluster.session()
    work = session.start(session.run, statement)
    eventually(lambda: db.rows("SELECT FROM quarry.activity WHERE job = 'index training'"))
    return work


def lists_of(db):
    return db.rows("SELECT lists, built_rows FROM quarry.index_info('docs_index')")[0]


def test_a_build_starts_again_if_the_engine_dies(cluster, db):
    make(db, "lists", 2000, 50)
    expected, engine = singles(db), cluster.engine
    with Stopped(engine):
        build = start_training(cluster, db, "REINDEX INDEX docs_index")
        os.kill(engine, signal.SIGKILL)
        eventually(lambda: has_ended(engine))
    build.result()
    assert singles(db) == expected


def grow(first, rows):
    return f"""INSERT INTO docs SELECT id, vector
               FROM quarry.generate_vectors({rows}, 24, 1, 30, 1.5, {first})"""


@methods
def test_an_index_created_empty_trains_itself(db, method):
    make(db, method, 0, 24, queries=200)
    db.run(grow(1, 6000))
    assert recall(db) >= 0.93
    db.knn("docs", db.vector(1, 24))
    if method == "lists":
        assert db.last_job()["rows"] < 4500
        assert lists_of(db)[1] > 6000 / 2.25
    db.run("SET quarry.probes = 1")
    assert recall(db) < 1


def test_vacuum_splits_and_merges_lists(db):
    make(db, "lists", 2400, 24, queries=200)
    before = lists_of(db)
    db.run(grow(2401, 2400))
    assert lists_of(db) == before
    for change, rows in (("SELECT", 4800), ("DELETE FROM docs WHERE id % 4 > 0", 1200)):
        db.run(change)
        db.run("VACUUM docs")
        assert lists_of(db) == (pytest.approx(rows / 32, 0.1), rows)
        assert db.value("SELECT imbalance FROM quarry.index_info('docs_index')") < 1.5
        assert recall(db) >= 0.93


def test_a_training_holds_up_nobody_and_may_be_cancelled(cluster, db):
    make(db, "lists", 2400, 24, queries=200)
    db.run(grow(2401, 2400))
    before = lists_of(db)
    with Stopped(cluster.engine):
        vacuum = start_training(cluster, db, "VACUUM docs")
        db.run(grow(4801, 6000))
        db.run("SELECT pg_cancel_backend(pid) FROM quarry.activity WHERE job = 'index training'")
        with pytest.raises(psycopg.errors.QueryCanceled):
            vacuum.result()
    assert lists_of(db)[0] == before[0]
    assert recall(db) >= 0.93
    db.run("VACUUM docs")
    assert lists_of(db)[0] > 4 * before[0]


def test_a_crash_amid_trainings_loses_no_row_on_the_primary_or_its_standby(new_cluster):
    primary = new_cluster()
    primary.configure(wal_consistency_checking="generic", synchronous_commit="on")
    db = primary.start().session()
    make(db, "lists", 1500, 24, queries=200)
    replica = new_cluster(primary).start().session()
    writer = primary.session()

    def retrain():
        writer.run("UPDATE docs SET v = v[2:] || v[1] WHERE id %% 3 = %s", crowd.counts[0] % 3)
        writer.run("VACUUM (INDEX_CLEANUP on) docs")

    def assert_every_row_is_listed(session):
        """Each row finds itself in the first list that it reads, or else in the next few."""
        session.run("SET quarry.probes = 10")
        join = "SELECT count(*) FROM quarry.knn_join('docs', 'docs', 2) WHERE id = query_id"
        assert session.value(join) == 1500

    crowd = Crowd(
        retrain, lambda: assert_every_row_is_listed(db), ends_with=[psycopg.OperationalError]
    )
    with crowd:
        crowd.advance(3)
        watcher = primary.session()
        crowd.until(lambda: watcher.rows("SELECT FROM quarry.activity WHERE phase = 'labelling'"))
        primary.stop("immediate")
    primary.forgive("terminating connection")
    assert_every_row_is_listed(replica)
    assert_every_row_is_listed(primary.start().session())


@cpu_only
def test_more_centroids_than_fit_are_refused(cluster, db):
    cluster.reload(host_memory="32MB")
    db.make("docs", 300, 4000, index=False)
    with pytest.raises(
        psycopg.errors.ConfigurationLimitExceeded, match=r"(?s)200 lists.*at most 131"
    ):
        db.run("CREATE INDEX ON docs USING quarry (v) WITH (method = lists, lists = 200)")


@methods
def test_readers_see_only_their_rows_under_writes_and_reindexing(cluster, db, method):
    make(db, method, 2000, 40, queries=24)
    queries = [query for (query,) in db.rows("SELECT v::text FROM queries")]
    done = threading.Event()

    def write(session):
        choose = random.Random(1)
        while not done.is_set():
            session.run(
                "UPDATE docs SET v = v[2:] || v[1] WHERE id %% 50 = %s", choose.randrange(50)
            )
            session.run(choose.choice(["VACUUM docs", "REINDEX INDEX CONCURRENTLY docs_index"]))

    writer = db.start(write, cluster.session())
    try:
        for query in queries:
            db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
            places = {row: place for place, row in enumerate(db.sorted("docs", query, 2000))}
            for found in (db.knn("docs", query, 30), db.scan("docs", query, 30)):
                order = [places[row] for row in found]
                assert len(order) == 30
                assert order == sorted(set(order))
            db.run("COMMIT")
    finally:
        done.set()
    writer.result()


@methods
def test_words_that_the_build_never_saw_meet_the_target(db, data, method):
    load_words(db.connection, data)
    db.run(f"""
        CREATE TABLE numbered AS SELECT row_number() OVER (ORDER BY md5(word)) AS id, v FROM words;
        CREATE TABLE docs AS SELECT * FROM numbered WHERE id > 400;
        CREATE TABLE queries AS SELECT * FROM numbered WHERE id <= 400;
        CREATE INDEX ON docs USING quarry (v) WITH (method = {method})""")
    for k in (10, 100):
        db.run("RESET quarry.target_recall")
        assert recall(db, k) >= 0.93
        db.run("SET quarry.target_recall = 0.2")
        assert recall(db, k) < 1, "the search was not approximate at all"
