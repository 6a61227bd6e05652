"""Calls over shards within transactions, under privileges, and when a shard fails."""

import psycopg
import pytest
from fleet import CALLS, MIXED, NAMES, QUERY, READS, assert_as_on_one_node
from harness import eventually
from psycopg import errors


def test_calls_share_the_transactions_of_postgres_fdw(fleet, db, docs):
    other = fleet.session()
    db.run("BEGIN")
    db.run(f"INSERT INTO docs VALUES (5000, {QUERY})")
    assert db.rows(CALLS["knn"])[0] == (5000, 0)
    assert other.rows(CALLS["knn"])[0][1] > 0
    other.run(f"INSERT INTO docs VALUES (5001, {QUERY})")
    assert db.rows(CALLS["knn"])[1][1] > 0

    db.run("SAVEPOINT before; TRUNCATE docs")
    assert db.rows(CALLS["knn"]) == []
    assert db.value(CALLS["populate"]) == 1200
    assert sum(db.value(CALLS["kmeans_fit"])) == 1200
    db.run("ROLLBACK TO before")
    assert sum(db.value(CALLS["kmeans_fit"])) == 1201
    db.run("ROLLBACK")
    assert db.rows("SELECT id FROM docs WHERE id > 1200") == [(5001,)]


def test_a_call_runs_beside_other_scans_of_the_same_servers(fleet, db, docs):
    for name in NAMES:
        db.run(f"ALTER SERVER {name} OPTIONS (async_capable 'true', SET fetch_size '7')")
    lateral = """SELECT q.id, n.* FROM docs q, quarry.knn('docs', q.v, 2) n
                 WHERE q.id % 40 = 0 ORDER BY 1, 3"""
    assert "Async Foreign Scan" in str(db.rows(f"EXPLAIN {lateral}"))
    assert_as_on_one_node(db, lateral)
    assert_as_on_one_node(db, "SELECT * FROM quarry.knn_join('docs', 'docs', 2) ORDER BY 1, 4")


def test_the_parents_privileges_and_policies_hold_and_so_do_the_shards(fleet, db, docs):
    for place in MIXED:
        fleet.at(place).run("CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA t TO reader")
    db.run("GRANT SELECT ON whole, queries TO reader")
    reader = fleet.session(user="reader")

    def refused(reason, calls=READS):
        for sql in calls:
            with pytest.raises(psycopg.Error, match=reason):
                reader.run(sql)

    refused("^permission denied for table docs", CALLS.values())
    db.run("GRANT SELECT ON docs TO reader")
    refused('server "one": user mapping not found')
    for name in NAMES:
        db.run(f"""CREATE USER MAPPING FOR reader SERVER {name}
                   OPTIONS (user 'reader', password_required 'false')""")
    refused('shard "part_." on server "[a-z]+": permission denied for table part_')
    for place, table in docs:
        fleet.at(place).run(f"GRANT SELECT ON {table} TO reader")
    for sql in READS:
        assert_as_on_one_node(reader, sql)

    refused("^permission denied for table docs", [CALLS["populate"]])
    db.run("GRANT INSERT ON docs TO reader")
    refused('server "[a-z]+": permission denied for table part_', [CALLS["populate"]])

    policy = "ALTER TABLE {0} ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON {0} USING ({1})"
    fleet.at("three").run(policy.format(docs[-1][1], "id <= 950"))
    db.run(policy.format("whole", "id <= 950"))
    for sql in READS:
        assert_as_on_one_node(reader, sql)
    db.run(policy.format("docs", "id % 3 = 0"))
    db.run("ALTER POLICY p ON whole USING (id <= 950 AND id % 3 = 0)")
    for sql in READS:
        assert_as_on_one_node(reader, sql)
    assert sum(reader.value(CALLS["kmeans_fit"])) == 316

    # An error on a shard shows a row's key only to those who may read it here.
    db.run("DROP POLICY p ON docs; ALTER TABLE docs DISABLE ROW LEVEL SECURITY")
    fleet.at("one").run("DROP INDEX part_1_v_idx; UPDATE part_1 SET v[1] = 'NaN' WHERE id = 77")
    refused(r"Row \(id\)=\(77\)", [CALLS["kmeans_fit"]])
    db.run("REVOKE SELECT ON docs FROM reader; GRANT SELECT (v) ON docs TO reader")
    refused('A row of "part_1"', [CALLS["kmeans_fit"]])


def assert_nothing_is_left(fleet):
    busy = """SELECT FROM quarry.activity UNION ALL SELECT FROM pg_stat_activity
              WHERE application_name = 'postgres_fdw' AND state <> 'idle'"""
    for shard in fleet.shards.values():
        eventually(lambda shard=shard: not shard.rows(busy))
    for sql in READS:
        assert_as_on_one_node(fleet.db, sql)
    assert fleet.db.value("SELECT count(*) FROM postgres_fdw_get_connections()") == 3


@pytest.mark.parametrize("call", CALLS)
def test_all_shards_work_at_once_and_a_cancel_stops_them(fleet, db, docs, call):
    with fleet.locked(*docs) as all_reached:
        work = db.start(db.run, CALLS[call])
        all_reached()
        fleet.session().run("SELECT pg_cancel_backend(%s)", db.pid)
        with pytest.raises(errors.QueryCanceled, match=r"^canceling statement due to user"):
            work.result()
        assert not any(map(fleet.waiters, NAMES))
    assert_nothing_is_left(fleet)


def test_a_timeout_ends_a_fit_between_passes_and_frees_its_parts(fleet, db, docs):
    db.run("SET statement_timeout = '300ms'")
    with pytest.raises(errors.QueryCanceled, match="statement timeout"):
        db.run("SELECT quarry.kmeans_fit('docs', 20, restarts => 1000000000)")
    db.run("RESET statement_timeout")
    assert_nothing_is_left(fleet)


@pytest.mark.parametrize("call", CALLS)
def test_a_shard_that_is_lost_in_a_call_is_named_while_others_still_work(fleet, db, docs, call):
    with fleet.locked(*docs) as all_reached:
        work = db.start(db.run, CALLS[call])
        all_reached()
        fleet.at("three").run("SELECT pg_terminate_backend(%s)", *fleet.waiters("three"))
        with pytest.raises(psycopg.Error, match=r'^shard "part_4" on server "three": '):
            work.result()
    assert_nothing_is_left(fleet)


def test_a_shard_that_is_down_or_lacks_quarry_is_named(fleet, db, docs):
    def named(text):
        for sql in CALLS.values():
            with pytest.raises(psycopg.Error, match=f'(?s)^shard "part_3" on server "two": {text}'):
                db.run(sql)

    fleet.clusters["two"].stop("fast")
    try:
        named("could not connect")
    finally:
        fleet.clusters["two"].start()
    shard = fleet.shards["two"] = fleet.session("two")
    shard.run("DROP EXTENSION quarry CASCADE")
    try:
        named(".*CREATE EXTENSION quarry")
    finally:
        shard.run("CREATE EXTENSION quarry SCHEMA public")
    assert_nothing_is_left(fleet)


def test_an_error_anywhere_can_be_caught_and_the_transaction_goes_on(fleet, db, docs):
    db.run("""CREATE FUNCTION attempt(call text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
                  EXECUTE call; RETURN 'done';
                  EXCEPTION WHEN data_exception THEN RETURN SQLERRM; END $$;
              DROP INDEX part_2_v_idx""")
    fleet.at("two").run("DROP INDEX part_3_v_idx")
    db.run(f"BEGIN; INSERT INTO docs VALUES (5000, {QUERY})")
    for key, start in ((400, "vector"), (700, 'shard "part_3" on server "two": vector')):
        db.run(f"INSERT INTO docs VALUES ({key}, '{{NaN}}')")
        for sql in READS:
            assert db.value("SELECT attempt(%s)", sql).startswith(start)
        db.run(f"DELETE FROM docs WHERE id = {key}")
        assert [db.value("SELECT attempt(%s)", sql) for sql in READS] == ["done"] * 3
    db.run("COMMIT")
    assert db.rows(CALLS["knn"])[0] == (5000, 0)


def test_an_answer_that_ends_early_is_an_error(fleet, db, docs):
    shard = fleet.at("two")
    for name, sql in (("search", CALLS["knn"]), ("kmeans_open", CALLS["kmeans_fit"])):
        shard.run(f"""ALTER FUNCTION quarry.shard_{name} RENAME TO real;
                      CREATE FUNCTION quarry.shard_{name}(regclass, name[], bytea) RETURNS bytea
                          RETURN (SELECT substr(r, 1, 70) FROM quarry.real($1, $2, $3) r)""")
        try:
            with pytest.raises(errors.ProtocolViolation, match='"two": its answer is malformed'):
                db.run(sql)
        finally:
            shard.run(f"""DROP FUNCTION quarry.shard_{name};
                          ALTER FUNCTION quarry.real RENAME TO shard_{name}""")
    assert_nothing_is_left(fleet)
