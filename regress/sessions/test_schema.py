"""populate_schema and describe: on real and random schemas, and among other sessions."""

import json
import os
import random

import datasets
import psycopg
import pytest
from harness import eventually, private_megabytes
from random_schema import TYPES, RandomSchema

FAMILY = """CREATE TABLE parent (id {0} PRIMARY KEY);
    CREATE TABLE child (id int PRIMARY KEY, parent {0} NOT NULL REFERENCES parent)"""


def fill(db, schema, rows, tables=None, seed=0):
    return dict(
        db.rows(
            "SELECT table_name::text, inserted FROM quarry.populate_schema(%s, %s, %s, %s)",
            schema,
            rows,
            json.dumps(tables or {}),
            seed,
        )
    )


def validate(db, schema):
    """PostgreSQL checks each foreign key again, as a new one."""
    keys = db.rows(
        """SELECT format('ALTER TABLE %%s DROP CONSTRAINT %%2$I, ADD CONSTRAINT %%2$I %%s',
                         conrelid::regclass, conname, pg_get_constraintdef(oid)), convalidated
           FROM pg_constraint WHERE connamespace = %s::regnamespace AND contype = 'f'
                                AND conparentid = 0""",
        schema,
    )
    assert db.value("SELECT count(*) FROM pg_trigger WHERE tgenabled <> 'O'") == 0
    for statement, validated in keys:
        assert validated
        db.run(statement)
    return len(keys)


def contents(db, tables):
    digest = "SELECT count(*), sum(hashtextextended(r::text, 0)::numeric) FROM {} r"
    return {table: db.rows(digest.format(table))[0] for table in tables}


def notices_of(db):
    notices = []
    db.connection.add_notice_handler(
        lambda notice: notices.append((notice.message_primary, notice.message_hint))
    )
    return notices


def test_random_schemas_fill_repeat_from_their_plans_append_and_are_copied(db):
    """QUARRY_SCHEMAS says how many."""
    db.run(f"{TYPES}; SET search_path = s; SET client_min_messages = warning")
    for seed in range(int(os.environ.get("QUARRY_SCHEMAS", 25))):
        definition = ";\n".join(RandomSchema(seed).statements())
        again = f"DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; {definition}"
        rows = random.Random(seed).choice([1, 2, 30, 30, 200, 1100])
        print(f"seed {seed}, {rows} rows:\n{definition}")
        db.run(again)
        plan = db.value("SELECT quarry.plan_schema('s', %s)", rows)
        counts = fill(db, "s", rows, seed=seed)
        first = contents(db, counts)
        assert {table: count for table, (count, _) in first.items()} == counts
        assert all(0 < count <= rows for count in counts.values())
        validate(db, "s")

        db.run(again)
        fill(db, "s", 0, plan, seed)
        assert contents(db, counts) == first
        more = fill(db, "s", rows, seed=seed)
        assert all(now == counts[t] + more[t] for t, (now, _) in contents(db, counts).items())
        validate(db, "s")

        db.run(f"ANALYZE {', '.join(counts)}")
        described = db.value(
            "SELECT quarry.describe_schema('s', 2, %s)", [True, False, None][seed % 3]
        )
        db.run(again)
        assert all(fill(db, "s", 0, described).values())
        validate(db, "s")


def test_lines_in_another_schema_agree_with_any_parent_of_a_random_one(db):
    db.run(f"{TYPES}; SET search_path = s; SET client_min_messages = warning")
    for seed in range(int(os.environ.get("QUARRY_SCHEMAS", 25))):
        schema = RandomSchema(seed)
        parent = random.Random(seed).choice(schema.tables)
        key = ", ".join(parent.key)
        own = [f"k{place}" for place in range(len(parent.key))]
        columns = [f"{k} {parent.type_of(c)}" for k, c in zip(own, parent.key, strict=True)]
        definition = f"""{"; ".join(schema.statements())};
            ALTER TABLE {parent.name} ADD total bigint, ADD factor int NOT NULL;
            CREATE TABLE t.makers (id int PRIMARY KEY CHECK (id > 5000), price int NOT NULL);
            CREATE TABLE t.lines ({", ".join(columns)}, n int, maker_id int NOT NULL, amount bigint,
                PRIMARY KEY ({", ".join(own)}, n),
                FOREIGN KEY ({", ".join(own)}) REFERENCES {parent.name})"""
        print(f"seed {seed}:\n{definition}")
        db.run("DROP SCHEMA IF EXISTS s, t CASCADE; CREATE SCHEMA s; CREATE SCHEMA t")
        db.run(definition)
        tables = {
            parent.name.strip('"'): {"columns": {"total": "sum(lines.amount)"}},
            "lines": {
                "rows": {"per": "k0", "count": "uniform_int(1, 4)"},
                "columns": {"amount": "n * k0.factor * maker_id.price"},
            },
        }
        for _ in range(2):
            db.run("SELECT quarry.populate_schemas('{s,t}', 300, %s)", json.dumps(tables))
        assert db.value(f"""
            SELECT bool_and((total = factor * (
                SELECT sum(l.n * m.price) FROM t.lines l JOIN t.makers m ON m.id = maker_id
                WHERE ({", ".join(own)}) = ({key}))) IS TRUE) FROM {parent.name}""")


def test_chinook_fills_with_no_configuration_and_at_scale(db, data):
    db.run("CREATE ROLE owner; CREATE SCHEMA chinook AUTHORIZATION owner")
    db.run("SET ROLE owner; SET search_path = chinook")
    datasets.chinook(db, data)
    real = fill(db, "chinook", 0)
    db.run(f"ANALYZE {', '.join(real)}")
    described = db.value("SELECT quarry.describe_schema('chinook', 10)")
    assert set(fill(db, "chinook", 100).values()) == {100}

    db.run(f"TRUNCATE {', '.join(real)}")
    assert list(fill(db, "chinook", 10000).values()) == [10000] * 11
    assert validate(db, "chinook") == 11

    db.run(f"TRUNCATE {', '.join(real)}")
    counts = fill(db, "chinook", 0, described)
    assert (counts["invoice_line"], counts["playlist_track"]) == (22400, 87150)
    assert validate(db, "chinook") == 11
    assert db.value("SELECT count(*) FROM track WHERE unit_price = 0.99") == 32900


def test_a_copy_of_telco_gets_the_same_estimates(db, data):
    datasets.telco(db, data)
    db.run("CREATE TABLE copy (LIKE telco INCLUDING ALL)")
    db.run("SELECT quarry.populate('copy', 7043, quarry.describe('telco', false)); ANALYZE copy")

    def estimate(table, predicate):
        plan = db.value(f"EXPLAIN (FORMAT JSON) SELECT FROM {table} WHERE {predicate}")
        return plan[0]["Plan"]["Plan Rows"]

    predicates = [f"customerid LIKE '{digit}%'" for digit in range(10)]
    for (column,) in db.rows("SELECT attname FROM pg_stats WHERE tablename = 'telco'"):
        values = db.value(
            f"""SELECT array(SELECT quote_literal(v) FROM (SELECT DISTINCT unnest(percentile_disc(
                    array(SELECT generate_series(0, 32) / 32.0)::float8[])
                    WITHIN GROUP (ORDER BY {column})) v FROM telco) q ORDER BY v)"""
        )
        predicates += [f"{column} {symbol} {v}" for v in values for symbol in ("=", "<", ">=")]
        pairs = zip(values, values[2:], strict=False)
        predicates += [f"{column} BETWEEN {a} AND {b}" for a, b in pairs]
    errors = {
        predicate: abs(estimate("copy", predicate) / original - 1)
        for predicate in predicates
        if (original := estimate("telco", predicate)) >= 0.05 * 7043
    }
    worst = max(errors, key=errors.get)
    print(f"{len(errors)} predicates; at worst {errors[worst]:.1%}, for {worst}")
    assert len(errors) > 400
    assert errors[worst] <= 0.1, worst


def test_statistics_from_before_a_truncate_give_no_count(db):
    db.run("CREATE TABLE t AS SELECT 1 AS x; ANALYZE t")
    db.run("TRUNCATE t; INSERT INTO t VALUES (2)")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="ANALYZE"):
        db.run("SELECT quarry.describe_schema('public')")


def test_a_lowered_count_and_an_unmoved_sequence_are_reported(db):
    db.run("""CREATE TABLE flags (flag boolean PRIMARY KEY); CREATE TABLE t (id serial);
              CREATE ROLE loader; GRANT INSERT ON t TO loader; SET log_min_messages = error""")
    notices = notices_of(db)
    for _ in range(2):
        fill(db, "public", 5, {"t": {"rows": 0}})
    db.run("""SET ROLE loader; SELECT quarry.populate('t', 3, '{"id": "serial()"}')""")
    assert notices == [
        ('"flags" gets 2 rows instead of 5, since "flags_pkey" has too few possible values', None),
        ('"flags" gets 0 rows instead of 5, since "flags_pkey" has too few possible values', None),
        (
            'sequence "t_id_seq" was not moved past the new values of column "id"',
            "That needs SELECT and UPDATE on the sequence.",
        ),
    ]


def test_keys_that_spill_give_the_same_rows_in_little_memory(cluster, db):
    db.run(FAMILY.format("text"))
    db.run("SELECT quarry.populate('parent', 2e5)")
    load = "SELECT quarry.populate('child', 2e4)"
    db.run(load)
    roomy = contents(db, ["child"])
    db.run("TRUNCATE child; SET maintenance_work_mem = '1MB'")
    db.run(load)
    assert contents(db, ["child"]) == roomy

    loader = cluster.session()
    loader.run("SET maintenance_work_mem = '1MB'; SELECT quarry.populate('parent', 1)")
    before = private_megabytes(loader.pid)
    endless = "SELECT quarry.populate_schema('public', 0, '{\"child\": {\"rows\": 1e9}}')"
    work = loader.start(loader.run, endless)
    progress = "SELECT max(done) FROM quarry.activity WHERE job = 'populate_schema'"
    eventually(lambda: (db.value(progress) or 0) > 100_000)
    assert private_megabytes(loader.pid) < before + 6  # The keys take 9 MB.
    db.cancel(loader, work)
    assert contents(db, ["child"]) == roomy


def test_no_other_session_can_take_a_parent_away(cluster, db):
    db.run(FAMILY.format("int") + "; SELECT quarry.populate('parent', 10)")
    other = cluster.session()
    waits = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    children = {"parent": {"rows": 0}}

    other.run("BEGIN; DELETE FROM parent WHERE id = 1")
    load = db.start(fill, db, "public", 1000, children)
    eventually(lambda: other.value(waits))
    other.run("COMMIT")
    load.result()
    assert db.value("SELECT min(parent) FROM child") == 2

    db.run("TRUNCATE child")
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    other.run("DELETE FROM parent WHERE id = 2")
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        fill(db, "public", 1000, children)
    db.run("ROLLBACK")

    db.run("BEGIN")
    fill(db, "public", 1000, children)
    deletion = other.start(other.run, "DELETE FROM parent")
    eventually(lambda: db.value(waits))
    db.run("COMMIT")
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        deletion.result()


def test_populate_neither_waits_for_a_parents_writers_nor_keeps_them_out_after_it_ends(cluster, db):
    db.run(FAMILY.format("int") + "; SELECT quarry.populate('parent', 10)")
    other = cluster.session()
    other.run("BEGIN; INSERT INTO parent VALUES (11)")
    db.run("SELECT quarry.populate('child', 1e4)")
    other.run("COMMIT")
    db.run("BEGIN; SELECT quarry.populate('child', 1e4)")
    other.run("INSERT INTO parent VALUES (12)")
    db.run("COMMIT")
    assert db.rows("SELECT count(*), max(parent) FROM child") == [(20000, 11)]


def test_logical_decoding_sees_a_cycle(new_cluster):
    cluster = new_cluster()
    cluster.configure(wal_level="logical")
    db = cluster.start().session()
    db.run(FAMILY.format("int") + "; ALTER TABLE parent ADD first int NOT NULL REFERENCES child")
    db.run("CREATE PUBLICATION everything FOR ALL TABLES")
    db.run("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')")
    fill(db, "public", 3000)
    inserts = """SELECT count(*) FROM pg_logical_slot_get_binary_changes('slot', NULL, NULL,
                     'proto_version', '1', 'publication_names', 'everything')
                 WHERE get_byte(data, 0) = ascii('I')"""
    assert db.value(inserts) == 6000
    assert validate(db, "public") == 2


def test_the_constraints_that_18_added(db):
    if db.connection.info.server_version < 180000:
        pytest.skip("the server is older than 18")
    db.run("""
        CREATE TABLE rooms (id int4range, during daterange,
            PRIMARY KEY (id, during WITHOUT OVERLAPS));
        CREATE TABLE stays (room int4range, during daterange,
            FOREIGN KEY (room, PERIOD during) REFERENCES rooms);
        CREATE TABLE parent (id int PRIMARY KEY,
            twice int GENERATED ALWAYS AS (2 * id) VIRTUAL CHECK (twice > 0));
        CREATE TABLE child (parent int REFERENCES parent NOT ENFORCED,
            n int CHECK (n > 5000) NOT ENFORCED, x int, CONSTRAINT given NOT NULL x NOT VALID);
        INSERT INTO rooms VALUES ('[1,2)', '[2020-01-01,2021-01-01)')""")
    counts = fill(db, "public", 1500, {"rooms": {"rows": 99}})
    assert counts == {"rooms": 99, "stays": 1500, "parent": 1500, "child": 1500}
    kept = "SELECT bool_and(n > 5000 AND parent IN (SELECT id FROM parent)) FROM child"
    assert db.value(kept)
    assert db.value("SELECT count(DISTINCT room) FROM stays") == 100
