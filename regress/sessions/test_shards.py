"""A table whose partitions are on other servers answers as one table does, and few bytes travel."""

import contextlib
import os
import random
import re
from pathlib import Path

import pytest
from fleet import (
    MIXED,
    READS,
    VECTORS,
    assert_as_on_one_node,
    assert_same_fit,
    populate_both,
)
from harness import OPERATORS, ROOT
from psycopg import errors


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
    with db.messages("debug1") as heard:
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
        with middle.messages("debug1") as heard:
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
