"""Each session sees its own snapshot through one shared cache."""

import random
import threading

import psycopg
import pytest
from harness import Stopped, eventually, scaled


def test_an_old_snapshot_keeps_its_rows_and_sees_no_new_ones(cluster, db):
    db.make("docs", 9000, 300)
    query = db.vector(2, 300)
    old = cluster.session()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = old.sorted("docs", query)

    db.run("DELETE FROM docs WHERE id IN (SELECT id FROM quarry.knn('docs', %s, 5))", query)
    db.run("INSERT INTO docs SELECT -i, %s FROM generate_series(1, 200) i", query)
    db.run("VACUUM docs")
    db.assert_exact("docs", query)
    assert old.knn("docs", query) == old.scan("docs", query) == before


def test_uncommitted_rows_are_seen_only_by_their_writer(cluster, db):
    db.make("docs", 2000, 50)
    db.run("VACUUM docs")
    query = db.vector(2, 50)
    writer = cluster.session()
    writer.run("BEGIN")
    writer.run("INSERT INTO docs VALUES (0, %s)", query)
    assert writer.knn("docs", query, 1) == [(0, 0)]
    db.assert_exact("docs", query)
    writer.run("COMMIT")
    assert db.knn("docs", query, 1) == [(0, 0)]


def test_an_index_that_lacks_old_versions_is_not_used_by_old_snapshots(cluster, db):
    db.run("CREATE TABLE docs (id int, v real[]) WITH (fillfactor = 30)")
    db.run("INSERT INTO docs VALUES (1, '{1,0}'), (2, '{1,1}')")
    old = cluster.session()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run("UPDATE docs SET v = '{-1,0}' WHERE id = 1")
    db.run("CREATE INDEX docs_index ON docs USING quarry (v)")
    assert db.value("SELECT indcheckxmin FROM pg_index WHERE indexrelid = 'docs_index'::regclass")
    assert old.knn("docs", "{1,0}", 1) == [(1, 0)]


def test_an_invalid_index_is_not_used(db):
    db.run("CREATE TABLE docs (id, v) AS VALUES (1, '{1,0}'::real[]), (2, '{NaN,0}')")
    with pytest.raises(psycopg.DataError):
        db.run("CREATE INDEX CONCURRENTLY ON docs USING quarry (v)")
    db.run("DELETE FROM docs WHERE id = 2")
    assert db.knn("docs", "{1,0}") == [(1, 0)]


@pytest.mark.parametrize("search", ["knn", "scan"])
def test_serializable_sessions_cannot_both_add_the_nearest_row(cluster, db, search):
    db.make("docs", 2000, 50)
    db.run("VACUUM docs")
    query = db.vector(2, 50)
    sessions = [db, cluster.session()]
    for session in sessions:
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        assert getattr(session, search)("docs", query, 1)[0][1] > 0
    insert = f"INSERT INTO docs VALUES (0, '{query}'); COMMIT"
    sessions[0].run(insert)
    with pytest.raises(psycopg.errors.SerializationFailure):
        sessions[1].run(insert)


def test_a_row_that_vacuum_takes_during_a_search_is_not_returned_from_include(cluster, db):
    db.make("docs", 2000, 50)
    query = db.vector(2, 50)
    db.run("DELETE FROM docs WHERE id IN (SELECT id FROM quarry.knn('docs', %s, 3))", query)
    expected = db.knn("docs", query)
    searcher = cluster.session()
    with Stopped(cluster.engine):
        search = searcher.start(searcher.knn, "docs", query)
        eventually(lambda: db.rows("SELECT FROM quarry.activity WHERE phase = 'searching'"))
        db.run("VACUUM (INDEX_CLEANUP on, TRUNCATE off) docs")
    assert search.result() == expected


@pytest.mark.fault
@pytest.mark.parametrize("host_memory", ["0", "32MB"])
def test_readers_stay_exact_under_concurrent_writes_and_vacuum(cluster, db, host_memory):
    cluster.reload(host_memory=host_memory)
    db.make("docs", 16000, 300)
    queries = [db.vector(seed, 300) for seed in range(8)]
    done = threading.Event()

    def write(session, seed):
        choose = random.Random(seed)
        while not done.is_set():
            first = choose.randrange(8000) + 8000 * seed
            rows = min(41, 8000 * (seed + 1) - first)
            session.run(f"""BEGIN;
                DELETE FROM docs WHERE id >= {first} AND id < {first + rows};
                INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(
                    {rows}, 300, {choose.randrange(8)}, first_row => {first});
                {choose.choice(["COMMIT", "COMMIT", "ROLLBACK"])}""")

    def vacuum(session):
        while not done.wait(0.05):
            session.run("VACUUM (INDEX_CLEANUP on, TRUNCATE off) docs")

    def read(session):
        for turn in range(scaled(8, 40)):
            session.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
            session.assert_exact("docs", queries[turn % 8], k=[10, 300][turn % 2])
            session.run("COMMIT")

    background = [db.start(write, cluster.session(), seed) for seed in (0, 1)]
    background.append(db.start(vacuum, cluster.session()))
    try:
        for reader in [db.start(read, cluster.session()) for _ in range(2)]:
            reader.result()
    finally:
        done.set()
    for work in background:
        work.result()
    db.assert_exact("docs", queries[0], k=20000)
