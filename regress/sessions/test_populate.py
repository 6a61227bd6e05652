"""quarry.populate and the generators, among other sessions and through faults."""

import json
import os
import signal

import psycopg
import pytest
from harness import eventually, private_megabytes

DEFINITION = "(id bigint PRIMARY KEY, x float8, note text)"
COLUMNS = json.dumps({"id": "serial()", "x": "gamma(2, 1)", "note": "nullable(words(1, 5), 0.5)"})


def populate(table, rows, first_row="NULL"):
    return f"SELECT quarry.populate('{table}', {rows}, '{COLUMNS}', 7, {first_row})"


def digest(db, source):
    return db.rows(f"SELECT count(*), sum(hashtextextended(r::text, 0)::numeric) FROM {source} r")


def expected(db, rows):
    columns = DEFINITION.replace(" PRIMARY KEY", "")
    return digest(db, f"(SELECT * FROM quarry.generate({rows}, '{COLUMNS}', 7) AS g {columns})")


def assert_sound(db, table):
    db.run("CREATE EXTENSION IF NOT EXISTS amcheck")
    assert db.rows(f"SELECT * FROM verify_heapam('{table}')") == []
    db.run(f"SELECT bt_index_check('{table}_pkey', true)")


def progress(db, session):
    rows = db.rows("SELECT done FROM quarry.activity WHERE pid = %s", session.pid)
    return rows[0][0] if rows else 0


def test_a_crash_keeps_what_was_committed_and_a_standby_has_it(new_cluster):
    primary = new_cluster()
    primary.configure(wal_consistency_checking="heap2")
    db = primary.start().session()
    standby = new_cluster(primary).start().session()
    db.run(f"CREATE TABLE t {DEFINITION}; CREATE TABLE plain (a int, b float8); CHECKPOINT")
    db.run(populate("t", 20000))
    db.run(populate("t", 5000))
    db.run("SELECT quarry.populate('plain', 20000)")
    plain = digest(db, "plain")
    unfinished = primary.session()
    unfinished.run("BEGIN")
    unfinished.run(populate("t", 5000))
    db.run(
        """CREATE TABLE numbered (id serial);
           SELECT quarry.populate('numbered', 700, '{"id": "serial()"}')"""
    )
    db.run("CREATE TABLE marker ()")

    eventually(lambda: standby.value("SELECT to_regclass('marker')"))
    assert digest(standby, "t") == expected(standby, 25000)
    assert digest(standby, "plain") == plain
    assert standby.value("SELECT last_value FROM numbered_id_seq") == 700
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        standby.run(populate("t", 1))

    primary.stop("immediate")
    db = primary.start().session()
    assert digest(db, "t") == expected(db, 25000)
    assert digest(db, "plain") == plain
    assert db.value("SELECT nextval('numbered_id_seq')") == 701
    assert_sound(db, "t")


@pytest.mark.parametrize("buffers", ["1MB", "32MB"])
def test_pages_without_wal_reach_the_disk(new_cluster, buffers):
    """With few buffers they go through a ring, and with many they stay in unused ones."""
    cluster = new_cluster()
    cluster.configure(shared_buffers=buffers)
    cluster.configure(wal_level="minimal", max_wal_senders=0, wal_skip_threshold=0)
    db = cluster.start().session()
    db.run(f"CREATE UNLOGGED TABLE loose {DEFINITION}")
    db.run(populate("loose", 30000))
    db.run("UPDATE loose SET x = x WHERE id % 100 = 0")
    cluster.stop("fast")

    db = cluster.start().session()
    assert digest(db, "loose") == expected(db, 30000)
    db.run(f"BEGIN; CREATE TABLE t {DEFINITION}; {populate('t', 30000)}; COMMIT")
    cluster.stop("immediate")
    db = cluster.start().session()
    assert digest(db, "t") == expected(db, 30000)
    assert_sound(db, "t")


def test_logical_decoding_sees_every_row(new_cluster):
    cluster = new_cluster()
    cluster.configure(wal_level="logical")
    db = cluster.start().session()
    db.run(f"CREATE TABLE t {DEFINITION}; CREATE PUBLICATION everything FOR TABLE t")
    db.run("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')")
    db.run(populate("t", 20000))
    inserts = """SELECT count(*) FROM pg_logical_slot_get_binary_changes('slot', NULL, NULL,
                     'proto_version', '1', 'publication_names', 'everything')
                 WHERE get_byte(data, 0) = ascii('I')"""
    assert db.value(inserts) == 20000
    assert digest(db, "t") == expected(db, 20000)


@pytest.mark.parametrize("persistence", ["", "UNLOGGED"])
def test_sessions_load_ranges_while_another_inserts_and_vacuums(cluster, db, persistence):
    db.run(f"CREATE {persistence} TABLE t {DEFINITION.replace('bigint', 'bigserial')}")
    sessions = [cluster.session() for _ in range(3)]
    loads = [
        session.start(session.run, populate("t", 50000, 100001 - 50000 * i))
        for i, session in enumerate(sessions)
    ]
    inserted = 0
    while not all(load.done() for load in loads):
        db.run(f"INSERT INTO t SELECT -i FROM generate_series({inserted + 1}, {inserted + 300}) i")
        db.run("VACUUM t")
        inserted += 300
    for load in loads:
        load.result()
    assert digest(db, "(SELECT * FROM t WHERE id > 0)") == expected(db, 150000)
    assert db.value("SELECT count(*) FROM t WHERE id < 0") == inserted
    assert db.value("SELECT nextval('t_id_seq')") == 150001
    assert_sound(db, "t")


def test_indexes_are_built_afterwards_only_where_nobody_is_kept_waiting(cluster, db):
    def rebuilds(session, table, *first_row):
        file = f"SELECT pg_relation_filenode('{table}_pkey')"
        before = session.value(file)
        session.run(populate(table, 20000, *first_row))
        return session.value(file) != before

    for table in ("alone", "open", "read", "ranged"):
        db.run(f"CREATE TABLE {table} {DEFINITION}")
    assert rebuilds(db, "alone")
    assert not rebuilds(db, "alone")
    assert not rebuilds(db, "ranged", 1)

    other = cluster.session()
    other.run("BEGIN; SELECT * FROM read")
    assert not rebuilds(db, "read")
    assert not rebuilds(other, "open")
    db.run("INSERT INTO open VALUES (0)")
    assert db.value("SELECT count(*) FROM open") == 1
    other.run("ROLLBACK")
    assert db.value("SELECT count(*) FROM open") == 1
    assert_sound(db, "open")


def test_a_block_a_procedure_or_a_function_is_a_transaction_for_the_locks(db):
    db.run("CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1)")
    db.run("CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent)")
    strong = """(SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation IN
                     ('parent'::regclass, 'child_pkey'::regclass)
                     AND mode ~ '^(Share|AccessExclusive)Lock')"""
    load = f"quarry.populate('child', 1e4), set_config('test.locks', {strong}::text, false)"
    db.run(f"""CREATE PROCEDURE fill() LANGUAGE plpgsql AS $$BEGIN PERFORM {load}; END$$;
               CREATE FUNCTION filled() RETURNS void LANGUAGE sql AS $$SELECT {load}; SELECT$$""")
    for call, locks in [
        (f"SELECT {load}", "2"),
        (f"DO $$BEGIN PERFORM {load}; END$$", "0"),
        ("CALL fill()", "0"),
        ("SELECT filled()", "0"),
    ]:
        db.run("TRUNCATE child")
        db.run(call)
        assert db.value("SHOW test.locks") == locks, call
    db.run("TRUNCATE child")
    assert db.rows(f"SELECT {load}, %s::int", 1) == [(10000, "2", 1)], "with parameters"


def test_a_serializable_reader_conflicts_with_the_load(cluster, db):
    db.run("CREATE TABLE a (x int); CREATE TABLE b (x int)")
    other = cluster.session()
    for session, table in ((db, "a"), (other, "b")):
        session.run(f"BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM {table}")
    db.run("SELECT quarry.populate('b', 5000, first_row => 1)")
    other.run("SELECT quarry.populate('a', 5000, first_row => 1)")
    db.run("COMMIT")
    with pytest.raises(psycopg.errors.SerializationFailure):
        other.run("COMMIT")


@pytest.mark.parametrize("target", ["(a text)", "(a text) PARTITION BY LIST (a)"])
def test_a_load_shows_its_progress_keeps_its_memory_and_can_be_cancelled(cluster, db, target):
    db.run(f"CREATE TABLE t {target}")
    if "PARTITION" in target:
        db.run("CREATE TABLE rest PARTITION OF t DEFAULT")
    loader = cluster.session()
    load = loader.start(loader.run, "SELECT quarry.populate('t', 1e12)")
    eventually(lambda: progress(db, loader) > 100_000)
    early = private_megabytes(loader.pid)
    eventually(lambda: progress(db, loader) > 1_000_000)
    assert private_megabytes(loader.pid) < early + 4
    assert db.rows("SELECT job, total FROM quarry.activity") == [("populate", 10**12)]
    db.cancel(loader, load)
    assert db.value("SELECT count(*) FROM t") == 0
    assert db.rows("SELECT * FROM quarry.activity") == []


def test_the_engine_makes_the_same_values_and_may_be_lost(cluster, db):
    rows = 3_000_000
    weighed = "SELECT sum(x * (i % 1000)) FROM (SELECT generate_series(1, {}) i, {}) s"
    drawn = weighed.format(rows, f"quarry.generate_zipf({rows}, 1000, 0.99, 1) x")
    one_by_one = weighed.format(rows, "0 y").replace("x *", "quarry.zipf(i, 1000, 0.99, 1) *")
    assert db.value(drawn) == db.value(one_by_one)
    job = db.last_job()
    assert (job["processor"], job["rows"]) == (cluster.processor, rows)
    assert job["tiles_streamed"] > 0

    db.run("BEGIN; DECLARE c CURSOR FOR SELECT quarry.generate_zipf(1e9, 1000, 0.99, 1)")
    db.run("MOVE 500000 IN c")
    os.kill(cluster.engine, signal.SIGKILL)
    db.run(f"MOVE {rows - 500001} IN c")
    assert db.value("FETCH c") == db.value(f"SELECT quarry.zipf({rows}, 1000, 0.99, 1)")


def test_an_error_in_the_engine_names_its_row(db):
    db.run("CREATE TABLE t (a float8, b int)")
    columns = json.dumps({"a": "beta(2, 2)", "b": "1 / (serial() - 234567)"})
    with pytest.raises(psycopg.errors.DivisionByZero, match='column "b"') as error:
        db.run(f"SELECT quarry.populate('t', 1e7, '{columns}')")
    assert error.value.diag.message_detail == "In generated row 234567."


def test_rows_are_the_same_in_any_encoding(cluster, db):
    db.run("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    latin = cluster.session("latin")
    latin.run("CREATE EXTENSION quarry")
    query = "SELECT * FROM quarry.generate(5, '{}', 1) AS g (\"größe\" float8)"
    assert latin.rows(query) == db.rows(query)

    db.run("CREATE TYPE sign AS ENUM ('✓'); CREATE TABLE t (s sign, t text)")
    db.run("SET client_encoding = 'LATIN1'")
    db.run("""SELECT quarry.populate('t', 1, '{"t": "''größe''"}')""")
    db.run("SET client_encoding = 'UTF8'")
    assert db.rows("SELECT s::text, t FROM t") == [("✓", "größe")]
