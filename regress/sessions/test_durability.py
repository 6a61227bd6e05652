"""An index is as durable and as portable as its table."""

import subprocess

from harness import ROOT, eventually


def change(db, seed):
    db.run(f"DELETE FROM docs WHERE id % 5 = {seed % 5}")
    db.run("VACUUM docs")
    db.run(f"""INSERT INTO docs SELECT id, vector
               FROM quarry.generate_vectors(2000, 300, {seed}, first_row => {seed} * 100000)""")


def test_a_crash_loses_no_committed_row_and_keeps_no_other(cluster, db):
    db.make("docs", 9000, 300)
    change(db, 2)
    db.make("long", 0, 16000)
    db.run("INSERT INTO long SELECT id, vector FROM quarry.generate_vectors(20, 16000, 1)")
    query, long_query = db.vector(1, 300), db.vector(1, 16000)
    expected = db.knn("docs", query, 20000)
    writer = cluster.session()
    writer.run("BEGIN")
    writer.run("INSERT INTO docs SELECT -i, %s FROM generate_series(1, 5000) i", query)
    db.run("CREATE TABLE flushes_the_log ()")
    cluster.stop("immediate")

    db = cluster.start().session()
    assert db.knn("docs", query, 20000) == expected
    db.assert_exact("long", long_query, 20)
    change(db, 3)
    db.assert_exact("docs", query, 20000)


def test_a_crash_empties_an_unlogged_index(cluster, db):
    db.make("docs", 2000, 50)
    db.run("ALTER TABLE docs SET UNLOGGED")
    db.assert_exact("docs", db.vector(1, 50))
    cluster.stop("immediate")
    db = cluster.start().session()
    assert db.knn("docs", db.vector(1, 50)) == []
    db.run("INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(500, 7, 1)")
    db.assert_exact("docs", db.vector(1, 7))


def test_a_standby_follows_the_primary_and_then_leads(new_cluster):
    primary = new_cluster()
    primary.configure(wal_consistency_checking="generic")
    db = primary.start().session()
    db.rows("TABLE quarry.devices")  # the backup must pass over the engine's socket
    standby = new_cluster(primary).start()
    replica = standby.session()
    query = db.vector(1, 300)

    db.make("docs", 9000, 300)
    for seed in (2, 3):
        replica.catch_up_with(db)
        replica.assert_exact("docs", query, 100)
        change(db, seed)
    replica.catch_up_with(db)
    assert replica.knn("docs", query, 100) == db.knn("docs", query, 100)

    standby.control("promote")
    change(replica, 4)
    replica.assert_exact("docs", query, 100)


def test_copies_of_a_database_do_not_share_a_cache(cluster, db):
    db.run("CREATE DATABASE original")
    original = cluster.session("original")
    original.run("CREATE EXTENSION quarry")
    original.make("docs", 2000, 300)
    query = original.vector(1, 300)
    original.close()

    # Each copy has the same OID, files and versions as the one before, and other rows.
    for seed in (2, 7):
        db.run("CREATE DATABASE copy TEMPLATE original OID 70000")
        copy = cluster.session("copy")
        change(copy, seed)
        copy.assert_exact("docs", query, 100)
        copy.close()
        db.run("DROP DATABASE copy WITH (FORCE)")


def test_a_dump_restores_the_index(cluster, db):
    db.make("docs", 2000, 50)
    db.run("CREATE INDEX ON docs USING quarry (v l2_ops) WHERE id > 5")
    db.run("CREATE DATABASE restored")
    server = ["-h", str(ROOT), "-p", str(cluster.port)]
    dump = subprocess.run(["pg_dump", *server], capture_output=True, check=True).stdout
    restore = ["psql", *server, "-Xq", "-v", "ON_ERROR_STOP=1", "restored"]
    subprocess.run(restore, input=dump, capture_output=True, check=True)

    restored = cluster.session("restored")
    indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = 'docs' ORDER BY 1"
    assert restored.rows(indexes) == db.rows(indexes)
    restored.assert_exact("docs", db.vector(1, 50))


def test_a_build_reports_its_progress(cluster, db):
    db.make("docs", 5000, 5, index=False)
    db.run("ANALYZE docs")
    db.run("""CREATE FUNCTION gate(id bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
              $$ BEGIN
                  IF id = 3000
                     AND EXISTS (SELECT FROM quarry.activity WHERE phase = 'scanning') THEN
                      PERFORM pg_advisory_xact_lock_shared(1);
                  END IF;
                  RETURN true;
              END $$""")
    db.run("SELECT pg_advisory_lock(1)")
    builder = cluster.session()
    build = builder.start(
        builder.run, "CREATE INDEX ON docs USING quarry (v) WHERE public.gate(id)"
    )
    eventually(db.waiting_at_gate)
    assert db.rows("""SELECT tuples_done, tuples_total, blocks_done > 0
                      FROM pg_stat_progress_create_index""") == [(2944, 5000, True)]
    assert db.rows("SELECT job, done, total FROM quarry.activity") == [("index build", 2944, 5000)]
    db.run("SELECT pg_advisory_unlock(1)")
    build.result()
