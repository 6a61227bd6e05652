"""A table whose partitions are on other servers answers as one table does, and few bytes travel."""

import contextlib
import os
import random
import re
import signal
from pathlib import Path

import psycopg
import pytest
from conftest import why_no_gpu
from fleet import NAMES, Fleet
from harness import OPERATORS, ROOT, eventually, has_ended
from psycopg import errors

VECTORS = "id bigint, v real[]"
MIXED = ("one", "here", "two", "three")


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def shared_fleet(request):
    if request.param == "gpu" and why_no_gpu():
        pytest.skip(why_no_gpu())
    fleet = Fleet(request.param)
    yield fleet
    for log in fleet.remove():
        assert not re.search("terminating any other|leak|was not closed|TRAP", log), log[-20000:]


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.begin()
    yield shared_fleet
    shared_fleet.end()


@pytest.fixture
def db(fleet):
    return fleet.db


@pytest.fixture
def docs(fleet, db):
    """The same 1,200 rows in "whole" and in "docs". Gives each shard's name and its table's."""
    parts = fleet.ranges("docs", VECTORS, 300, MIXED, index="(v)")
    db.make("whole", 1200, 8, index=False)
    db.run("INSERT INTO docs TABLE whole")
    db.run("CREATE TABLE queries AS SELECT * FROM whole WHERE id % 100 = 0")
    return [pair for pair in zip(MIXED, parts, strict=True) if pair[0] != "here"]


QUERY = "'{1,2,3,4,-4,-3,-2,-1}'"
CALLS = {
    "knn": f"SELECT * FROM quarry.knn('docs', {QUERY}, metric => 'l2')",
    "knn_join": "SELECT * FROM quarry.knn_join('queries', 'docs', 3)",
    "kmeans_fit": "SELECT sizes FROM quarry.kmeans_fit('docs', 4)",
    "populate": """SELECT quarry.populate('docs', 1200, '{"id": "serial()", "v": "vector(8)"}',
                                          first_row => 1)""",
}
READS = [CALLS[name] for name in ("knn", "knn_join", "kmeans_fit")]


def assert_as_on_one_node(db, sql, table="docs"):
    expected = db.rows(sql.replace(f"'{table}'", "'whole'"))
    assert expected
    assert db.rows(sql) == expected


def assert_same_fit(db, table, arguments, whole="whole"):
    sql = "SELECT centroids, sizes, inertia, iterations, converged FROM quarry.kmeans_fit(%s, "
    (found,), (expected,) = (db.rows(f"{sql}{arguments})", name) for name in (table, whole))
    assert (found[1], *found[3:]) == (expected[1], *expected[3:])
    assert found[2] == pytest.approx(expected[2], rel=1e-9, abs=1e-9)
    assert found[0] == [pytest.approx(row, rel=1e-6, abs=1e-9) for row in expected[0]]
    return found


@contextlib.contextmanager
def messages(db, level="notice"):
    heard = []

    def listen(notice):
        heard.append(notice.message_primary)

    db.run(f"SET client_min_messages = {level}")
    db.connection.add_notice_handler(listen)
    yield heard
    db.connection.remove_notice_handler(listen)
    db.run("RESET client_min_messages")


# ---- Answers


def random_partitions(fleet, rng, parent, depth=0):
    """By hash, list or range, some of them split again, on any server, with or without an index."""
    method, bounds = rng.choice(
        [
            ("HASH (id)", [f"FOR VALUES WITH (MODULUS 3, REMAINDER {i})" for i in range(3)]),
            ("LIST ((id % 5))", ["FOR VALUES IN (0, 3)", "FOR VALUES IN (7)", "DEFAULT"]),
            (
                "RANGE (id)",
                ["FOR VALUES FROM (1) TO (9)", "FOR VALUES FROM (9) TO (400)", "DEFAULT"],
            ),
        ]
    )
    fleet.db.run(f"CREATE TABLE {parent} PARTITION BY {method}")
    name = parent.split()[0]
    for i, bound in enumerate(bounds):
        if depth < 2 and rng.random() < 0.3:
            random_partitions(fleet, rng, f"{name}_{i} PARTITION OF {name} {bound}", depth + 1)
        else:
            index = rng.choice([None, "(v)", "(v l2_ops) INCLUDE (id)"])
            fleet.partition(name, VECTORS, bound, rng.choice(MIXED), index)


@pytest.mark.parametrize("seed", range(4))
def test_any_partitioning_answers_as_one_table(fleet, db, seed):
    rng = random.Random(seed)
    dimensions = rng.choice([3, 17, 40])
    random_partitions(fleet, rng, f"docs ({VECTORS})")
    assert db.value("SELECT count(*) FROM pg_foreign_table") > 0
    db.make("whole", 900, dimensions, seed, index=False)
    db.run("INSERT INTO whole VALUES (901, NULL), (902, NULL); INSERT INTO docs TABLE whole")
    db.run("DELETE FROM whole WHERE id % 7 = 0; DELETE FROM docs WHERE id % 7 = 0")
    db.run("CREATE TABLE queries AS SELECT * FROM whole WHERE id % 31 = 2")
    query = db.vector(99, dimensions)
    for metric, operator in OPERATORS.items():
        k = rng.choice([1, 10, 300, 2**31 - 1])
        assert db.rows(
            f"SELECT * FROM quarry.knn('docs', %s, {k}, metric => %s)", query, metric
        ) == (
            db.rows(
                f"SELECT id, v {operator} %s FROM whole WHERE v IS NOT NULL ORDER BY 2 LIMIT {k}",
                query,
            )
        )
        assert_as_on_one_node(
            db,
            f"""SELECT * FROM quarry.knn_join('queries', 'docs', {rng.choice([1, 7, 1000])},
                    metric => '{metric}', exclude_self => {rng.random() < 0.5})""",
        )
    for metric in ("l2", "cosine"):
        assert_same_fit(db, "docs", f"{rng.choice([1, 6, 50])}, NULL, '{metric}', restarts => 2")
        assert db.last_job()["rows"] == db.value("SELECT count(v) FROM whole")


def test_tensors_are_searched_and_joined(fleet, db):
    fleet.ranges("docs", "id int, meaning quarry.tensor", 50, MIXED, index="(meaning)")
    db.run("""CREATE TABLE whole AS SELECT id, quarry.to_tensor(format(
                  '(a%s b%s) c%s (d%s e%s)', id % 3, id % 5, id % 7, id % 11, id % 13)) AS meaning
              FROM generate_series(1, 200) id;
              INSERT INTO docs TABLE whole;
              CREATE TABLE queries AS SELECT * FROM whole WHERE id % 20 = 0""")
    query = "quarry.to_tensor('(a1 b2) c3 (d4 e5)')"
    assert sorted(db.rows(f"SELECT * FROM quarry.tensor_search('docs', {query}, 500)")) == db.rows(
        f"SELECT id, quarry.tensor_match(meaning, {query}) FROM whole ORDER BY id"
    )
    assert_as_on_one_node(db, f"SELECT score FROM quarry.tensor_search_as(0, 'docs', {query})")
    join = "quarry.tensor_join_as(0, 0, 'queries', 'docs', 5, exclude_self => true)"
    assert_as_on_one_node(db, f"SELECT query_id, rank, score, query_id = id FROM {join}")


def test_ties_and_distances_that_are_no_numbers_keep_their_order(fleet, db):
    fleet.ranges("docs", VECTORS, 3, MIXED)
    db.run("""INSERT INTO docs SELECT id, (ARRAY['{0,0}', '{1,0}', '{1,1}'])[1 + id % 3]::real[]
              FROM generate_series(1, 12) id""")
    found = [key for key, _ in db.knn("docs", "{1,0}", 12)]
    assert found == [4, 1, 7, 10, 5, 2, 8, 11, 6, 3, 9, 12]


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("text", "CASE WHEN n > 0 THEN 'ké''y\\' || n END"),
        ("timestamptz", "'2025-03-04 05:06:07.089+02'::timestamptz + n * interval '1 day'"),
        ("float8", "n / 3.0::float8"),
        ("t.mood", "(enum_range(NULL::mood))[1 + n % 3]"),
    ],
    ids=["text", "timestamptz", "float8", "enum"],
)
def test_keys_of_any_type_travel_and_all_of_a_querys_own_rows_are_left_out(fleet, db, kind, key):
    for place in MIXED:
        fleet.at(place).run("CREATE TYPE mood AS ENUM ('sad', 'so so', 'glad')")
    fleet.ranges("docs", f"id int, key {kind}, v real[]", 50, MIXED)
    db.run(f"""CREATE TABLE whole AS SELECT id, {key} AS key, vector AS v
               FROM quarry.generate_vectors(200, 4, 1), LATERAL (SELECT id % 9) own (n);
               INSERT INTO docs TABLE whole;
               CREATE TABLE queries AS SELECT * FROM whole WHERE id <= 9;
               SET datestyle = 'SQL, DMY'; SET extra_float_digits = -3""")
    assert_as_on_one_node(
        db,
        f"""SELECT query_id::text, id::text, distance, rank FROM quarry.knn_join_as(NULL::{kind},
                NULL::{kind}, 'queries', 'docs', 40, NULL, 'key', 'l2', NULL, 'key', true)""",
    )


def test_names_and_types_may_be_anything_and_differ_on_the_shard(fleet, db):
    with contextlib.closing(fleet.session("one")) as admin:
        admin.run("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    shard = fleet.session("one", database="latin")
    shard.run("""CREATE EXTENSION quarry; CREATE SCHEMA "Sch'é.ma""; --";
                 CREATE TABLE "Sch'é.ma""; --"."$1\\ T" (more int DEFAULT 7, "v,{é}" real[],
                     "NULL" text, "I""d" int)""")
    db.run("""ALTER SERVER one OPTIONS (SET dbname 'latin');
              CREATE TABLE docs (gone int, "the id" int, "k'y" text, "V" real[])
                  PARTITION BY RANGE ("the id");
              ALTER TABLE docs DROP gone;
              CREATE FOREIGN TABLE "far ""away"" %s" ("V" real[] OPTIONS (column_name 'v,{é}'),
                  "the id" int OPTIONS (column_name 'I"d'), "k'y" text OPTIONS (column_name 'NULL'))
                  SERVER one OPTIONS (schema_name 'Sch''é.ma"; --', table_name '$1\\ T');
              ALTER TABLE docs ATTACH PARTITION "far ""away"" %s" DEFAULT;
              CREATE TABLE whole (LIKE docs)""")
    columns = """{"the id": "serial()", "k'y": "pattern('é######')", "V": "vector(5, 3)"}"""
    with messages(db, "debug1") as heard:
        for table in ("docs", "whole") * 2:
            assert db.value("SELECT quarry.populate(%s, 100, %s)", table, columns) == 100
    assert not any("generated here" in message for message in heard)
    assert db.rows("TABLE docs ORDER BY 1") == db.rows("TABLE whole ORDER BY 1")
    assert shard.rows("""SELECT DISTINCT more FROM "Sch'é.ma""; --"."$1\\ T" """) == [(7,)]

    shard.run("""ALTER TABLE "Sch'é.ma""; --"."$1\\ T" ALTER "I""d" TYPE bigint,
                 ALTER "v,{é}" TYPE float8[]""")
    for kind, key in (("int", "the id"), ("text", "k''y")):
        assert_as_on_one_node(
            db,
            f"""SELECT * FROM quarry.knn_join_as(NULL::{kind}, NULL::{kind}, 'whole', 'docs', 3,
                    NULL, '{key}', NULL, NULL, '{key}', true)""",
        )
    assert_same_fit(db, "docs", "3")


def test_the_default_metric_is_that_of_the_shards_indexes(fleet, db):
    first, second, _ = fleet.ranges("docs", VECTORS, 1)
    db.run("INSERT INTO docs VALUES (1, '{9,0}'), (2, '{1,1}'), (3, '{0,4}')")
    assert db.knn("docs", "{1,0}", 1) == [(1, 0)]
    fleet.at("two").run(f"CREATE INDEX ON {second} USING quarry (v l2_ops)")
    assert db.knn("docs", "{1,0}", 2) == [(2, 1), (3, 17**0.5)]
    fleet.at("one").run(f"CREATE INDEX ON {first} USING quarry (v ip_ops)")
    with pytest.raises(errors.InvalidParameterValue, match="both l2 and ip"):
        db.knn("docs", "{1,0}")


def test_the_callers_effort_governs_a_shards_approximate_index(fleet, db):
    (part,) = fleet.ranges("docs", VECTORS, 1, ["one"])
    shard = fleet.at("one")
    shard.run(f"""INSERT INTO {part} SELECT id, vector FROM quarry.generate_vectors(8000, 16, 1);
                  CREATE INDEX ON {part} USING quarry (v) WITH (method = 'lists', lists = 40)""")
    query = db.vector(2, 16)
    answers = []
    for setting in ("quarry.target_recall = 1", "quarry.probes = 1"):
        for session in (db, shard):
            session.run(f"SET {setting}")
        answers.append(db.knn("docs", query, 50))
        assert answers[-1] == shard.knn(part, query, 50)
    assert shard.sorted(part, query, 50) == answers[0] != answers[1]


def test_a_shard_may_have_shards_and_a_foreign_table_may_be_one_by_itself(fleet, db, docs):
    middle = fleet.at("one")
    middle.run(f"""CREATE EXTENSION postgres_fdw SCHEMA t;
                   CREATE SERVER top FOREIGN DATA WRAPPER postgres_fdw OPTIONS
                       (host '{ROOT}', port '{fleet.coordinator.port}', dbname 'postgres');
                   CREATE USER MAPPING FOR postgres SERVER top;
                   CREATE FOREIGN TABLE docs ({VECTORS}) SERVER top;
                   CREATE TABLE whole AS TABLE docs; CREATE TABLE queries AS TABLE docs LIMIT 9""")
    for shipped in (False, True):
        with messages(middle, "debug1") as heard:
            for sql in READS:
                assert_as_on_one_node(middle, sql)
        assert any(message.startswith('shard "docs"') for message in heard) == shipped
        if not shipped:
            middle.run("ALTER SERVER top OPTIONS (extensions 'plpgsql, quarry')")
    assert populate_both(middle, 50, """'{"id": "serial()", "v": "vector(8)"}'""") == []


def test_many_queries_and_long_lists_pass_a_shard_with_little_memory(fleet, db):
    fleet.ranges("docs", VECTORS, 150, ["three", "here"], index="(v)")
    db.make("whole", 300, 8, index=False)
    db.make("queries", 1500, 8, seed=2, index=False)
    db.run("INSERT INTO docs TABLE whole")
    # The answer takes more than one FETCH.
    join = "quarry.knn_join('queries', 'docs', 200)"
    assert_as_on_one_node(db, f"SELECT count(*), sum(hashtext(j::text)) FROM {join} j")


# ---- k-means


def test_a_fit_chooses_from_the_same_sample_and_spools_what_a_shard_cannot_keep(fleet, db):
    fleet.ranges("docs", VECTORS, 3000, ["one", "here", "three"])
    db.run("CREATE TABLE whole (LIKE docs)")
    columns = """'{"id": "serial()", "v": "vector(128, 30)"}'"""
    for table in ("docs", "whole"):
        db.run(f"SELECT quarry.populate('{table}', 40000, {columns})")
    assert_same_fit(db, "docs", "12, max_iterations => 3")
    db.run("SELECT quarry.kmeans_fit('docs', 12, max_iterations => 0)")
    job = db.last_job()
    assert job["tiles_streamed"] > 0 or job["processor"] == "gpu"


def test_a_fit_treats_odd_input_as_on_one_node(fleet, db, docs):
    far = ",".join(f"{{{'900,' * 7}{900 + i}}}" for i in range(5))
    assert min(assert_same_fit(db, "docs", f"5, initial => '{{{far}}}'")[1]) > 0

    odd = "SELECT id, CASE id % 3 WHEN 1 THEN '{0,0}'::real[] WHEN 2 THEN ARRAY[id % 2, 1] END"
    for table in ("docs", "whole"):
        db.run(f"TRUNCATE {table}")
        assert db.value(f"SELECT quarry.kmeans_fit('{table}', 3) IS NULL")
        db.run(f"INSERT INTO {table} {odd} FROM generate_series(1, 900) id")
    with messages(db) as heard:
        assert sorted(assert_same_fit(db, "docs", "3, metric => 'cosine'")[1]) == [150, 150]
    assert heard[:2] == heard[2:]
    assert "skipped 300 rows with a NULL vector or a NULL coordinate, and 300 rows" in heard[0]
    assert heard[1] == "k is 3, but the rows have only 2 distinct points"

    with pytest.raises(errors.DataException, match="each centroid of initial has 3"):
        db.run("SELECT quarry.kmeans_fit('docs', 1, initial => '{{1,2,3}}')")
    db.run("INSERT INTO docs VALUES (1000, '{1,2,3}')")
    with pytest.raises(errors.DataException, match='"three": vector has 3 dimensions, but one'):
        db.run("SELECT quarry.kmeans_fit('docs', 3)")


def test_a_shard_refuses_values_that_a_model_cannot_hold(fleet, db):
    fleet.ranges("docs", "id bigint, v float8[]", 300, ["one", "two"])
    db.run("INSERT INTO docs SELECT i, ARRAY[i % 3 * 100.1] FROM generate_series(1, 300) i")
    assert db.value("SELECT sizes FROM quarry.kmeans_fit('docs', 3)") == [100] * 3
    db.run("UPDATE docs SET v[1] = v[1] + 1527007410 + id % 41")
    with pytest.raises(errors.NumericValueOutOfRange, match="too large for how little they differ"):
        db.run("SELECT quarry.kmeans_fit('docs', 3)")


@pytest.mark.parametrize("place", ["one", "here"])
def test_a_fit_starts_again_if_an_engine_stops(fleet, db, docs, place):
    watcher = fleet.session(None if place == "here" else place)
    with fleet.locked(docs[-1]):
        fit = db.start(assert_same_fit, db, "docs", "5")
        phase = "waiting for shards" if place == "here" else "clustering"
        eventually(lambda: watcher.rows("SELECT FROM quarry.activity WHERE phase = %s", phase))
        engine = (fleet.coordinator if place == "here" else fleet.clusters[place]).engine
        os.kill(engine, signal.SIGKILL)
        eventually(lambda: has_ended(engine))
    fit.result()


# ---- populate

ORDERS = "id bigint, day date, at timestamptz, n int, price numeric(8,2), note text, v real[]"
GENERATORS = """{"id": "serial()", "day": "serial('2030-01-01', -1)", "n": "shuffle(1, 9000)",
    "at": "uniform('2025-03-01', '2025-04-01')", "price": "n * lognormal(0, 0.5)",
    "note": "nullable(at, 0.2)", "v": "vector(3, 5)"}"""


def populate_both(db, rows, arguments):
    """Fills "docs" and "whole" alike. Returns why any rows of the first were made here."""
    with messages(db, "debug1") as heard:
        for table in ("docs", "whole"):
            assert db.value(f"SELECT quarry.populate('{table}', {rows}, {arguments})") == rows
    assert db.rows("SELECT d::text FROM docs d ORDER BY 1") == db.rows(
        "SELECT w::text FROM whole w ORDER BY 1"
    )
    return [message.partition("since ")[2] for message in heard if "generated here" in message]


def test_shards_generate_the_rows_that_one_table_would_get(fleet, db):
    db.run(f"""CREATE TABLE docs ({ORDERS}) PARTITION BY RANGE (id);
               CREATE TABLE middle PARTITION OF docs FOR VALUES FROM (1501) TO (3001)
                   PARTITION BY RANGE (day);
               CREATE TABLE whole (LIKE docs);
               SET timezone = 'America/New_York'; SET datestyle = German""")
    fleet.partition("docs", ORDERS, "FOR VALUES FROM (101) TO (1501)", "one")
    fleet.partition("middle", ORDERS, "FOR VALUES FROM ('2024-06-01') TO (MAXVALUE)", "two")
    fleet.partition("middle", ORDERS, "DEFAULT", "here")
    fleet.partition("docs", ORDERS, "DEFAULT", "three")
    columns = f"$${GENERATORS}$$"
    assert populate_both(db, 2500, f"{columns}, 7") == []
    db.run("DELETE FROM docs WHERE id % 10 = 1; DELETE FROM whole WHERE id % 10 = 1")
    assert populate_both(db, 1500, f"{columns}, 8") == []
    assert populate_both(db, 1, f"{columns}, 9, first_row => 5000") == []
    assert db.rows("SELECT count(DISTINCT id), max(id) FROM docs") == [(3751, 5000)]
    db.run("CREATE VIEW placed AS SELECT tableoid::regclass::text AS part, * FROM docs")
    assert db.rows("""
        SELECT part, bool_and(part = CASE WHEN id BETWEEN 101 AND 1500 THEN 'part_1'
                                          WHEN id NOT BETWEEN 1501 AND 3000 THEN 'part_4'
                                          WHEN day >= '2024-06-01' THEN 'part_2' ELSE 'part_3' END)
        FROM placed GROUP BY 1 ORDER BY 1""") == [(f"part_{n}", True) for n in (1, 2, 3, 4)]


def test_the_coordinators_sequence_ends_past_the_shards_rows(fleet, db):
    fleet.ranges("docs", "id bigint, n int", 10)
    db.run("""CREATE TABLE whole (LIKE docs); CREATE SEQUENCE ids;
              ALTER TABLE docs ALTER id SET DEFAULT nextval('ids')""")
    assert populate_both(db, 50, """'{"id": "serial()", "n": "poisson(3)"}'""") == []
    assert db.value("SELECT nextval('ids')") == 51


TRIGGER = """CREATE FUNCTION twice() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.n := NEW.n * 2; RETURN NEW; END';
             CREATE TRIGGER twice BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION twice();
             CREATE TRIGGER twice BEFORE INSERT ON whole FOR EACH ROW EXECUTE FUNCTION twice()"""
DEFAULTS = "ALTER TABLE docs ADD m int DEFAULT 5; ALTER TABLE whole ADD m int DEFAULT 5"
AS_VIEW = "ALTER TABLE part_2 RENAME TO hidden; CREATE VIEW part_2 AS TABLE hidden"


@pytest.mark.parametrize(
    ("key", "here", "there", "reason"),
    [
        ("shuffle(1, 60)", None, None, "no shard has a range"),
        ("serial()", TRIGGER, None, "it has a trigger"),
        ("serial()", DEFAULTS, "ALTER TABLE part_2 ADD m int", "left to its default"),
        ("serial()", None, "ALTER TABLE part_2 ALTER n TYPE text", "of another kind"),
        ("serial()", None, AS_VIEW, "of another kind"),
    ],
    ids=["unordered", "trigger", "default", "type", "view"],
)
def test_rows_are_routed_where_a_shard_could_not_make_them(fleet, db, key, here, there, reason):
    fleet.ranges("docs", "id bigint, n int", 20, ["here", "one"])
    db.run("CREATE TABLE whole (LIKE docs)")
    for session, change in ((db, here), (fleet.at("one"), there)):
        if change:
            session.run(change)
    (given,) = populate_both(db, 60, f"""'{{"id": "{key}", "n": "normal(50, 9)"}}'""")
    assert reason in given


def test_rows_that_depend_on_the_clock_are_made_by_one_server(fleet, db):
    fleet.ranges("docs", "id int, at timestamptz", 10)
    db.run("BEGIN; CREATE TABLE whole (LIKE docs)")
    (reason,) = populate_both(db, 30, """$${"id": "serial()", "at": "serial('Now', 1)"}$$""")
    assert "clock" in reason


def test_a_serial_that_passes_midnight_or_reads_a_column_is_routed(fleet, db):
    columns = "at time, step int"
    db.run(f"CREATE TABLE docs ({columns}) PARTITION BY RANGE (at); CREATE TABLE whole (LIKE docs)")
    early = fleet.partition("docs", columns, "FOR VALUES FROM ('00:00') TO ('12:00')", "one")
    fleet.partition("docs", columns, "DEFAULT", "two")
    populate_both(db, 30, """$${"at": "serial('00:00', interval '1 hour')"}$$""")
    assert fleet.at("one").value(f"SELECT count(*) FROM {early}") == 18

    db.run("DROP TABLE docs, whole")
    fleet.ranges("docs", "id int, step int", 10)
    db.run("CREATE TABLE whole (LIKE docs)")
    populate_both(db, 30, """'{"id": "serial(1, step)", "step": "2"}'""")


def test_a_load_that_fails_anywhere_leaves_nothing_anywhere(fleet, db):
    parts = fleet.ranges("docs", "id bigint, n int", 2000, MIXED)
    fleet.at("two").run(f"ALTER TABLE {parts[2]} ADD CONSTRAINT odd CHECK (id <> 5000)")
    load = """SELECT quarry.populate('docs', 8000, '{"id": "serial(%d)"}')"""
    with pytest.raises(errors.CheckViolation, match=r'"part_3" on server "two": .*"odd"'):
        db.run(load % 1)
    with pytest.raises(errors.CheckViolation, match="no partition"):
        db.run(load % -3500)
    db.run("ALTER SERVER three OPTIONS (updatable 'false')")
    with pytest.raises(psycopg.Error, match="does not allow inserts"):
        db.run(load % 5001)
    assert db.value("SELECT count(*) FROM docs") == 0


# ---- Transactions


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


# ---- Privileges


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


# ---- Faults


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


# ---- Bytes, and the recipe


def test_only_queries_lists_and_states_travel(fleet, db):
    """SHARD_ROWS sets the rows of each shard, and pytest's -s shows the bytes."""
    each, dimensions, k, clusters = int(os.environ.get("SHARD_ROWS", "10000")), 128, 10, 16
    parts = fleet.ranges("docs", f"{VECTORS}, meaning quarry.tensor", each)
    db.make("queries", 100, dimensions, seed=2, index=False)
    with fleet.metered() as taken:

        def travelled(name, sql):
            db.rows("SELECT FROM docs WHERE id < 0 OR id IS NULL")
            taken()
            result = db.rows(sql)
            sent, received = taken()
            print(f"{name}: {sent:,} bytes to the shards, {received:,} from them")
            return result, sent, received

        columns = f'{{"id": "serial()", "v": "vector({dimensions}, 50)", "meaning": "NULL"}}'
        result, sent, received = travelled(
            "populate", f"SELECT quarry.populate('docs', {3 * each}, '{columns}')"
        )
        assert result == [(3 * each,)]
        assert sent + received < 3 * 3000
        for shard, part in zip(fleet.shards.values(), parts, strict=True):
            shard.run(f"""UPDATE {part} SET meaning = quarry.to_tensor('a' || id % 9 || ' b' || id)
                          WHERE id % 10 = 0; CREATE INDEX ON {part} USING quarry (v)""")

        # Base64 adds a little more than a third, and the statements around a call take 1 kB.
        def most(payload, calls=2):
            return 3 * (1.36 * payload + 1000 * calls)

        query = db.vector(3, dimensions)
        _, sent, received = travelled("knn", f"SELECT quarry.knn('docs', '{query}', {k})")
        assert sent < most(4 * dimensions)
        assert received < most(20 * k)
        _, sent, received = travelled("knn_join", f"SELECT quarry.knn_join('queries', 'docs', {k})")
        assert sent < most(100 * (4 * dimensions + 2))
        assert received < most(100 * 20 * k)
        _, sent, received = travelled(
            "tensor_search", "SELECT quarry.tensor_search('docs', quarry.to_tensor('a1 b10'))"
        )
        assert sent + received < most(20 * k)

        fit = f"SELECT iterations FROM quarry.kmeans_fit('docs', {clusters}, NULL, 'l2', %d, 0)"
        _, first_sent, first_received = travelled("kmeans_fit, the start", fit % 0)
        sampled = 2**20 // dimensions
        assert first_received < most(sampled * (4 * dimensions / 3 + 9) + 8 * 17 * dimensions, 4)
        [(passes,)], sent, received = travelled("kmeans_fit, 2 iterations", fit % 2)
        assert passes == 2
        assert (sent - first_sent) / passes < most(4 * clusters * dimensions, 1)
        assert (received - first_received) / passes < most(8 * clusters * (dimensions + 1), 1)

        if "SHARD_ROWS" in os.environ:
            db.run("CREATE VIEW fetched AS TABLE docs")
            travelled("knn of a view", f"SELECT quarry.knn('fetched', '{query}', {k})")


def test_the_recipe_works(fleet):
    page = (Path(__file__).parents[2] / "docs/shards.md").read_text()
    blocks = re.findall(r"^```sql (\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    for place in MIXED:
        fleet.at(place).run("CREATE DATABASE app")
    sessions = {
        "coordinator": [fleet.coordinator.session("app")],
        "shard": [cluster.session("app") for cluster in fleet.clusters.values()],
    }
    for where, sql in blocks:
        for number, cluster in enumerate(fleet.clusters.values(), 1):
            sql = sql.replace(f"host 'shard{number}'", f"host '{ROOT}', port '{cluster.port}'")
        assert set(re.findall(r"host\w* '(.*?)'", sql)) <= {str(ROOT)}
        for session in sessions[where]:
            for statement in sql.split(";\n"):
                result = session.run(statement)
                assert result.description is None or result.rowcount > 0, statement
    assert [shard.value("SELECT count(*) FROM docs") for shard in sessions["shard"]] == [10000] * 3
