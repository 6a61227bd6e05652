"""Rows that nobody can see do not decide an index's length, and visible rows are not lost."""

import psycopg
import pytest
from harness import eventually

METHODS = ["exact", "lists", "lsh"]
DOUBLED = """DROP INDEX docs_index; UPDATE docs SET v = v || v;
             CREATE INDEX docs_index ON docs USING quarry (v)"""


@pytest.mark.parametrize("method", METHODS)
def test_an_index_of_dead_vectors_takes_another_length(db, method):
    db.run("CREATE TABLE docs (id int, v real[]) WITH (autovacuum_enabled = off)")
    db.run(f"CREATE INDEX ON docs USING quarry (v) WITH (method = {method})")
    db.run("INSERT INTO docs VALUES (0, NULL)")
    db.run("BEGIN; INSERT INTO docs VALUES (1, '{1,2}'); ROLLBACK")
    assert db.knn("docs", "{1,2,3}") == db.scan("docs", "{1,2,3}") == []
    db.run("INSERT INTO docs VALUES (1, '{1,2,3}')")
    db.assert_exact("docs", "{3,2,1}")

    db.run("DELETE FROM docs WHERE id = 1")
    db.run("INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(2000, 5, 1)")
    db.run("SET quarry.target_recall = 1; SET enable_seqscan = off")
    assert db.rows("SELECT id FROM docs ORDER BY v <=> '{1,1,1,1,1}' OFFSET 2000") == [(0,)]
    db.assert_exact("docs", db.vector(1, 5))
    with pytest.raises(psycopg.errors.DataException, match="must have the same length"):
        db.run("INSERT INTO docs VALUES (1, '{1,2,3}')")


def test_deleted_rows_that_may_come_back_keep_the_length(cluster, db):
    db.make("docs", 100, 4)
    longer = "INSERT INTO docs VALUES (1, '{1,2,3,4,5}')"
    with pytest.raises(psycopg.errors.DataException, match="TRUNCATE"):
        db.trial(f"DELETE FROM docs; {longer}")
    db.assert_exact("docs", db.vector(1, 4))

    old = cluster.session()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run("DELETE FROM docs")
    with pytest.raises(psycopg.errors.DataException, match="open transaction"):
        db.run(longer)
    old.assert_exact("docs", db.vector(1, 4))
    old.run("COMMIT")
    db.run(longer)


@pytest.mark.parametrize("method", METHODS)
def test_one_transaction_moves_to_longer_vectors(cluster, db, method):
    db.make("docs", 2000, 4)
    db.run("SET quarry.target_recall = 1")
    old, short = cluster.session(), db.vector(1, 4)
    before = db.sorted("docs", short)
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run(f"BEGIN; {DOUBLED} WITH (method = {method})")
    assert db.knn("docs", db.vector(1, 8)) == db.sorted("docs", db.vector(1, 8))
    db.run("COMMIT")
    for step in ("SELECT", "REINDEX INDEX docs_index"):
        db.run(step)
        old.run("SAVEPOINT locks; SET LOCAL enable_seqscan = off")
        assert old.knn("docs", short) == before
        assert old.rows(f"SELECT id, v <=> '{short}' FROM docs ORDER BY 2 LIMIT 10") == before
        old.run("ROLLBACK TO locks")
    old.run("COMMIT")
    db.assert_exact("docs", db.vector(1, 8))


def test_a_bad_vector_that_was_just_mended_does_not_fail_a_build(db):
    db.make("docs", 50, 2, index=False)
    db.run("INSERT INTO docs VALUES (0, '{NaN,1}')")
    db.run("UPDATE docs SET v = '{1,1}' WHERE id = 0; CREATE INDEX ON docs USING quarry (v)")
    db.assert_exact("docs", "{1,1}")


def test_a_standbys_old_snapshot_gets_an_error_and_not_too_few_rows(new_cluster):
    primary = new_cluster().start()
    db = primary.session()
    db.make("docs", 20, 2)
    replica = new_cluster(primary).start()
    old, new = replica.session(), replica.session()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run("DELETE FROM docs")
    db.run("INSERT INTO docs VALUES (1, '{1,2,3}')")
    eventually(lambda: new.rows("SELECT FROM docs WHERE cardinality(v) = 3"))
    new.assert_exact("docs", "{1,1,1}")
    with pytest.raises(psycopg.errors.SerializationFailure):
        old.knn("docs", "{1,1}")


def test_a_load_looks_up_keys_among_dead_rows(db):
    """A btree's scan allocates when it first meets one, and must not do so in a block's memory."""
    db.run("CREATE TABLE t (id uuid PRIMARY KEY, name text) WITH (autovacuum_enabled = off)")
    db.run("INSERT INTO t VALUES (gen_random_uuid())")
    load = """SELECT quarry.populate('t', {}, '{{"name": "nullable(words(20, 60), 0.5)"}}')"""
    db.trial(load.format(5000))
    assert db.value(load.format(20000)) == 20000
