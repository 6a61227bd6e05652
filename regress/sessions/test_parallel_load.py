"""Workers change how fast a table is loaded, and nothing else."""

import json
import random
import re

import psycopg
import pytest
from harness import Crowd, cpu_only, eventually, private_megabytes, scaled
from random_schema import TYPES, RandomSchema
from test_schema import fill, notices_of, validate

pytestmark = cpu_only

COLUMNS = {"id": "serial()", "k": "uniform_int(0, 99)", "note": "nullable(words(1, 9), 0.2)"}
PLAIN = "id bigint PRIMARY KEY, k int, note text"
PARTS = {
    "hash": f"""CREATE TABLE t ({PLAIN}) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE UNLOGGED TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
    "layouts": """CREATE TABLE t (gone int, id bigint, k int, note text, twice int
            GENERATED ALWAYS AS (2 * k) STORED, fixed date DEFAULT '2020-02-02')
                PARTITION BY RANGE (k);
        CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (MINVALUE) TO (20) WITH (fillfactor = 50);
        ALTER TABLE t DROP gone;
        CREATE TABLE t1 (fixed date, note text, k int CHECK (k < 50), id bigint NOT NULL,
            twice int GENERATED ALWAYS AS (2 * k) STORED);
        ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (30) TO (50);
        CREATE TABLE t2 PARTITION OF t DEFAULT;
        CREATE INDEX ON t (id); CREATE INDEX ON t (note); CREATE INDEX ON t USING hash (k)""",
    "levels": """CREATE TABLE t (id bigint, k int, note text) PARTITION BY LIST ((k % 2));
        CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
        CREATE TABLE odd PARTITION OF t FOR VALUES IN (1) PARTITION BY RANGE (note);
        CREATE TABLE t1 PARTITION OF odd FOR VALUES FROM ('m') TO (MAXVALUE);
        CREATE TABLE t2 PARTITION OF odd DEFAULT""",
}


class Loads:
    """Runs statements with so many workers, and tells which kinds of worker they launched."""

    def __init__(self, db):
        self.db = db
        self.notices = notices_of(db)
        db.run("CREATE EXTENSION IF NOT EXISTS amcheck")

    def run(self, workers, sql):
        self.notices.clear()
        self.db.run(f"SET quarry.parallel_workers = {workers}; SET client_min_messages = debug1")
        try:
            self.db.run(sql)
        finally:
            self.db.run("RESET quarry.parallel_workers; SET client_min_messages = warning")
        launches = (re.match(r"quarry_worker_(\w+): launched [1-9]", m) for m, _ in self.notices)
        return {launch[1] for launch in launches if launch}


def populate(rows, **changes):
    columns = json.dumps(COLUMNS | changes).replace("'", "''")
    return f"SELECT quarry.populate('t', {rows}, '{columns}', 3)"


def in_order(db, table):
    """Of the rows as they lie in each partition."""
    digest = "SELECT tableoid::regclass::text, count(*), md5(string_agg(r::text, '' ORDER BY ctid))"
    return db.rows(f"{digest} FROM {table} r GROUP BY 1 ORDER BY 1")


def assert_sound(db):
    ours = "FROM pg_class c WHERE c.oid >= 16384 AND relnamespace <> 'pg_toast'::regnamespace"
    assert db.rows(f"SELECT verify_heapam(oid, check_toast => true) {ours} AND relkind = 'r'") == []
    btrees = f"{ours} AND relkind = 'i' AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')"
    db.run(f"SELECT bt_index_parent_check(oid, heapallindexed => true) {btrees}")


@pytest.mark.parametrize("kind", PARTS)
def test_partitions_get_the_rows_that_insert_gives_them_in_the_same_order(db, kind):
    loads = Loads(db)
    rows = f"quarry.generate(30000, '{json.dumps(COLUMNS)}', 3) g (id bigint, k int, note text)"
    db.run(f"{PARTS[kind]}; INSERT INTO t (id, k, note) SELECT * FROM {rows}")
    digest = """SELECT tableoid::regclass::text, count(*), sum(hashtextextended(t::text,
        0)::numeric)
                FROM t GROUP BY 1 ORDER BY 1"""
    expected = db.rows(digest)
    for workers in (0, 3):
        db.run("TRUNCATE t")
        assert ("populate" in loads.run(workers, populate(30000))) == (workers > 0)
        assert db.rows(digest) == expected
        before = "lag(id) OVER (PARTITION BY tableoid ORDER BY ctid)"
        assert db.value(f"SELECT bool_and(id > before) FROM (SELECT id, {before} before FROM t) s")
        assert_sound(db)


@pytest.mark.parametrize(
    ("table", "changes"),
    [
        (PLAIN, {}),
        (PLAIN, {"note": "repeat(md5(id::text), CASE WHEN id % 20011 = 0 THEN 40000 ELSE 1 END)"}),
        (PLAIN, {"id": "CASE WHEN serial() = 25000 THEN 0 ELSE serial() END"}),
        (
            "id bigserial PRIMARY KEY, k int CHECK (k <> 7), note text",
            {"k": "key(uniform_int(0, 9))"},
        ),
        (f"{PLAIN}, up bigint REFERENCES t, at timestamptz DEFAULT '2021-01-01'", {}),
    ],
    ids=["plain", "toasted late", "out of order late", "rejected", "hierarchy"],
)
def test_a_table_is_the_same_with_any_number_of_workers(db, table, changes):
    loads = Loads(db)
    results = []
    for workers in (0, 1, 4):
        db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({table})")
        assert ("populate" in loads.run(workers, populate(30000, **changes))) == (workers > 0)
        assert_sound(db)
        db.run("SELECT pg_stat_force_next_flush()")
        counted = db.value("SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 't'")
        results.append((in_order(db, "t"), counted))
    assert results[0][1] == 30000
    assert results[1:] == results[:1] * 2


@pytest.mark.fault
def test_random_schemas_are_the_same_with_workers(db):
    loads = Loads(db)
    db.run(f"{TYPES}; SET search_path = s, public")
    launched = set()
    for seed in scaled([1, 2, 7], range(200)):
        definition = ";\n".join(RandomSchema(seed).statements())
        print(f"seed {seed}:\n{definition}")
        results = []
        for workers in (0, 2):
            db.run(f"DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; {definition}")
            launched |= loads.run(
                workers, f"SELECT quarry.populate_schema('s', 10000, seed => {seed})"
            )
            results.append([in_order(db, table) for table in fill(db, "s", 0)])
        assert results[0] == results[1]
        validate(db, "s")
    assert "populate" in launched


@pytest.mark.parametrize(("key", "memory"), [("serial", "64MB"), ("uuid", "1MB")])
def test_workers_remake_parents_and_children_and_share_keys(db, key, memory):
    loads = Loads(db)
    tables = {
        "orders": {
            "rows": 5000,
            "columns": {"total": "sum(lines._cost)", "last": "max(lines.label)", "tag": "words(1)"},
        },
        "lines": {
            "rows": {"per": "order_id", "count": "poisson(3) * bernoulli(0.7)"},
            "columns": {
                "_cost": "n * sku.price",
                "label": "order_id.tag || n",
                "sku": "reference()",
            },
        },
    }
    results = []
    for workers in (0, 3):
        db.run(f"""DROP SCHEMA IF EXISTS s CASCADE; SET maintenance_work_mem = '{memory}';
            CREATE SCHEMA s CREATE TABLE products (sku text PRIMARY KEY, price numeric(6,
                2) NOT NULL)
            CREATE TABLE orders (id {key} PRIMARY KEY, total numeric, last text, tag text)
            CREATE TABLE lines (order_id {key.replace("serial", "int")} REFERENCES orders, n int,
                sku text REFERENCES products, label text, PRIMARY KEY (order_id, n))""")
        call = f"SELECT quarry.populate_schema('s', 20000, '{json.dumps(tables)}')"
        assert ("populate" in loads.run(workers, call)) == (workers > 0)
        results.append([in_order(db, f"s.{table}") for table in tables])
    assert results[0] == results[1]
    assert validate(db, "s") == 2
    assert db.rows("SELECT id, total, last, true FROM s.orders ORDER BY id") == db.rows("""
        SELECT id, sum(n * price), max(label), bool_and(label IS NOT DISTINCT FROM tag || n)
        FROM s.orders LEFT JOIN s.lines ON order_id = id LEFT JOIN s.products USING (sku)
        GROUP BY id ORDER BY id""")


@pytest.mark.parametrize(
    ("table", "changes", "error", "text"),
    [
        (f"({PLAIN})", {"k": "1 / (id - 23456)"}, "22012", "In generated row 23456"),
        (f"({PLAIN})", {"id": "clamp(serial(), 1, 29999)"}, "23505", "(29999)"),
        (f"({PLAIN}, CHECK (id <> 23456 OR random() > 2))", {}, "23514", "(23456, "),
        (
            f"({PLAIN}, UNIQUE (k), UNIQUE (note))",
            {"note": "id", "k": "id % 29999"},
            "23505",
            "(1)",
        ),
        ("(id bigint, k int REFERENCES p, note text)", {"k": "id / 290"}, "23503", "(100)"),
        (
            """(id bigint, k int, note text) PARTITION BY RANGE (id);
               CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (23456)""",
            {},
            "23514",
            "(23456)",
        ),
    ],
    ids=["value", "ordered key", "check", "sorted key", "foreign key", "partition"],
)
def test_a_late_error_names_its_row_and_leaves_nothing(db, table, changes, error, text):
    db.run("CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p SELECT generate_series(0, 99)")
    db.run(f"CREATE TABLE t {table}")
    loads = Loads(db)
    with pytest.raises(psycopg.Error) as raised:
        loads.run(3, populate(30000, **changes))
    assert raised.value.sqlstate == error
    assert text in raised.value.diag.message_detail
    assert db.value("SELECT count(*) FROM t") == 0
    db.run("INSERT INTO t VALUES (1, 1)")
    assert_sound(db)


def test_what_is_not_parallel_safe_runs_in_the_session(db):
    loads = Loads(db)
    db.run("""CREATE FUNCTION own_abs(int) RETURNS int IMMUTABLE LANGUAGE internal AS 'int4abs';
              CREATE DOMAIN judged AS int CHECK (own_abs(VALUE) >= 0)""")
    indexed = "k int); CREATE INDEX ON t ({0}(k)); CREATE INDEX ON t ({0}(-k))".format
    for definition, launched in [
        ("k int CHECK (own_abs(k) >= 0))", set()),
        ("k judged)", set()),
        ("k int, n serial)", set()),
        (indexed("own_abs"), {"populate"}),
        (indexed("abs"), {"populate", "build_indexes"}),
    ]:
        db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint, note text, {definition}")
        assert loads.run(2, populate(10000)) == launched, definition


@pytest.mark.fault
def test_a_btree_from_ascending_keys_is_as_postgresql_builds_it(db):
    loads = Loads(db)
    dice = random.Random(1)
    for rows in [10000, 10001, 120000] + [
        dice.randrange(10000, 99999) for _ in range(scaled(0, 50))
    ]:
        db.run("""DROP TABLE IF EXISTS t;
            CREATE TABLE t (note text, k smallint, day date, id bigint, at timestamptz);
            CREATE UNIQUE INDEX a ON t (id); CREATE INDEX b ON t (k, day, at)
                WITH (fillfactor = 10);
            CREATE INDEX c ON t (k, id) WITH (fillfactor = 100)""")
        changes = {
            "id": "serial(-5000)",
            "k": "serial() / 700 - 9",
            "day": "date '1999-01-01' + serial() / 9",
        }
        assert "build_indexes" in loads.run(2, populate(rows, at="serial('1990-01-01')", **changes))
        db.run("SELECT bt_index_parent_check(i, true, true) FROM unnest('{a,b,c}'::regclass[]) i")
        sizes = """SELECT relpages, reltuples FROM pg_class WHERE relname IN ('a', 'b', 'c')
            ORDER BY relname"""
        ours = db.rows(sizes)
        db.run("REINDEX TABLE t")
        for (pages, entries), theirs in zip(ours, db.rows(sizes), strict=True):
            assert (pages, entries) == (pytest.approx(theirs[0], rel=0.05), rows)


def test_a_key_that_stops_ascending_in_a_later_slice_gets_a_sorted_btree(db):
    loads = Loads(db)
    db.run(f"CREATE TABLE t ({PLAIN})")
    loads.run(2, populate(200000, id="serial() * 7 % 1050001", note="NULL"))
    assert db.rows("SELECT min(id), count(DISTINCT id) FROM t") == [(6, 200000)]
    assert_sound(db)


FAMILY = """CREATE SCHEMA s
    CREATE TABLE a (id int PRIMARY KEY, code text NOT NULL UNIQUE)
    CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a, note text)
    CREATE TABLE c (code text NOT NULL REFERENCES a (code), b int NOT NULL REFERENCES b)
    CREATE INDEX ON b (note) CREATE INDEX ON c (b)"""


@pytest.mark.parametrize(
    ("change", "batches"),
    [
        ("SELECT", 1),
        # Each of these looks a parent up for every row of c. The first keeps its indexes live.
        ("ALTER TABLE s.c ALTER CONSTRAINT c_b_fkey DEFERRABLE", 1),
        ("ALTER TABLE s.c ADD CHECK (has_b(b))", 2),
    ],
)
def test_the_indexes_of_several_tables_are_built_together_before_any_is_needed(db, change, batches):
    loads = Loads(db)
    db.run(f"""{FAMILY}; CREATE INDEX ON s.c (code); SET enable_seqscan = off;
        CREATE FUNCTION has_b(k int) RETURNS bool STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN EXISTS (SELECT FROM s.b WHERE id = k); END'; {change}""")
    plan = json.dumps({"c": {"columns": {"b": "uniform_int(1, 9)"}}})
    db.run("BEGIN")
    loads.run(2, f"SELECT quarry.populate_schema('s', 20000, $${plan}$$)")
    assert sum("quarry_worker_build_indexes" in message for message, _ in loads.notices) == batches
    assert db.value("SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'b'") < 20
    db.run("COMMIT")
    assert db.value("SELECT bool_and(indisvalid) FROM pg_index")
    assert (
        db.value("SELECT count(*) FROM s.c JOIN s.b ON b.id = c.b JOIN s.a USING (code)") == 20000
    )
    assert_sound(db)


def test_a_repeated_key_among_several_tables_is_named_with_its_generator(db):
    db.run(FAMILY)
    plan = json.dumps({"a": {"columns": {"code": "'c' || uniform_int(1, 9)"}}})
    with pytest.raises(psycopg.errors.UniqueViolation, match="a_code_key") as caught:
        Loads(db).run(2, f"SELECT quarry.populate_schema('s', 20000, $${plan}$$)")
    assert '{"a": {"columns": {"code"' in caught.value.diag.message_hint
    assert db.value("SELECT bool_and(indisvalid) FROM pg_index")


def test_workers_rows_survive_a_crash_reach_a_standby_and_are_decoded(new_cluster):
    primary = new_cluster()
    primary.configure(wal_level="logical", wal_consistency_checking="heap2")
    db = primary.start().session()
    standby = new_cluster(primary).start().session()
    loads = Loads(db)
    db.run("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')")
    note = "CASE WHEN id > 29000 AND k = 1 THEN encode(bytes(6000), 'hex') END"
    plan = {"t": {"rows": 30000, "freeze": True, "columns": COLUMNS | {"note": note}}}
    assert "populate" in loads.run(
        3,
        f"""BEGIN; SAVEPOINT s; CREATE SCHEMA s CREATE TABLE t ({PLAIN})
            CREATE UNLOGGED TABLE u (id int PRIMARY KEY);
            SELECT quarry.populate_schema('s', 20000, $${json.dumps(plan)}$$); COMMIT""",
    )
    db.run("CREATE TABLE marker ()")
    expected = in_order(db, "s.t")
    text = "format('table s.t: INSERT: id[bigint]:%s k[integer]:%s note[text]:%s', id, k, {})"
    written = text.format("coalesce(quote_literal(note), 'null')")
    assert db.rows(f"SELECT {written} FROM s.t ORDER BY 1") == db.rows("""
        SELECT data COLLATE "C" FROM pg_logical_slot_get_changes('slot', NULL, NULL)
        WHERE data LIKE 'table %' ORDER BY 1""")

    eventually(lambda: standby.value("SELECT to_regclass('marker')"))
    assert in_order(standby, "s.t") == expected
    standby.run("SELECT bt_index_check('s.t_pkey', true)")
    primary.stop("immediate")
    db = primary.start().session()
    assert in_order(db, "s.t") == expected
    db.run("INSERT INTO s.u VALUES (1); CREATE EXTENSION pg_visibility")
    assert_sound(db)
    assert db.rows("SELECT pg_check_frozen('s.t') UNION ALL SELECT pg_check_visible('s.t')") == []
    assert db.value("SELECT avg(all_frozen::int) FROM pg_visibility_map('s.t')") > 0.9


@pytest.mark.fault
def test_workers_load_beside_sessions_that_insert_vacuum_and_draw_keys(cluster, db):
    db.run("CREATE TABLE t (id bigserial, k int, note text)")
    loads = Loads(db)
    inserter, cleaner = cluster.session(), cluster.session()
    inserted = []
    with Crowd(
        lambda: inserted.append(inserter.value("INSERT INTO t (k) VALUES (-1) RETURNING id")),
        lambda: cleaner.run("VACUUM t"),
    ):
        for _ in range(scaled(3, 30)):
            loads.run(3, populate(40000))
            loads.run(3, populate(40000, id="serial(-1, -1)"))
    loaded = 80000 * scaled(3, 30)
    assert db.value("SELECT count(*) FROM t") == loaded + len(inserted)
    assert db.value("SELECT count(*) - count(DISTINCT id) FROM t WHERE id > 0") == 0
    assert db.value("SELECT nextval('t_id_seq') > max(id) FROM t")
    assert_sound(db)


def test_a_load_with_workers_keeps_its_memory_and_its_sequence_and_can_be_stopped(cluster, db):
    db.run("CREATE UNLOGGED TABLE t (id serial, k int, note text)")
    loader = cluster.session(options="-c quarry.parallel_workers=2")
    workers = f"SELECT pid FROM pg_stat_activity WHERE leader_pid = {loader.pid}"

    def done():
        return db.value("SELECT coalesce(max(done), 0) FROM quarry.activity")

    for stop in (f"pg_cancel_backend({loader.pid})", f"pg_terminate_backend(({workers} LIMIT 1))"):
        load = loader.start(loader.run, populate(10**9))
        eventually(lambda: done() > 500_000 and len(db.rows(workers)) == 2)
        pids = [loader.pid] + [pid for (pid,) in db.rows(workers)]
        eventually(lambda: done() > 2_000_000)
        assert max(map(private_megabytes, pids)) < 32
        assert db.rows("SELECT pid, job FROM quarry.activity") == [(loader.pid, "populate")]
        db.run(f"SELECT {stop}")
        with pytest.raises(psycopg.OperationalError):
            load.result()
        assert db.value("SELECT count(*) FROM t") == 0
        assert db.value("SELECT last_value FROM t_id_seq") < 10**8
