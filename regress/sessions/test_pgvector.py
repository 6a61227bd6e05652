"""The extension quarry_vector: pgvector's own columns, operators and client."""

import psycopg
import pytest
from harness import OPERATORS
from pgvector import HalfVector, Vector
from pgvector.psycopg import register_vector


@pytest.fixture
def db(db):
    db.require("vector")
    db.run("CREATE EXTENSION quarry_vector CASCADE; SET enable_seqscan = off")
    return db


def assert_in_the_operators_order(db, table, operator, query, limit):
    """The same distances as a sort, which leaves the order of equal ones open."""
    scan = f"SELECT v {operator} '{query}' FROM {table} ORDER BY 1 LIMIT {limit}"
    assert "Order By" in str(db.rows(f"EXPLAIN {scan}"))
    expected = db.rows(f"SELECT (v {operator} '{query}') + 0 FROM {table} ORDER BY 1 LIMIT {limit}")
    # As text, so that NaN is equal to itself, and with one kind of zero.
    assert str(db.rows(scan)).replace("-0.0,", "0.0,") == str(expected)


def test_every_class_serves_its_operator(db):
    query = db.vector(2, 40).replace("{", "[").replace("}", "]")
    for kind in ("vector", "halfvec"):
        db.run(f"""CREATE TABLE {kind}s AS
                   SELECT id, vector::{kind}(40) AS v FROM quarry.generate_vectors(1000, 40, 1)""")
        for metric in OPERATORS:
            db.run(f"CREATE INDEX ON {kind}s USING quarry (v {kind}_{metric}_ops)")
        db.run(f"""INSERT INTO {kind}s
                   VALUES (0, NULL), (-1, array_fill(0, ARRAY[40])), (-2, '{query}');
                   DELETE FROM {kind}s WHERE id % 5 = 1""")
        db.run(f"VACUUM {kind}s")
        for operator in OPERATORS.values():
            for limit in (10, 2000):
                assert_in_the_operators_order(db, f"{kind}s", operator, query, limit)
        db.run(f"CREATE TEMP TABLE plain AS SELECT id, v::real[] FROM {kind}s")
        assert db.knn(f"{kind}s", db.vector(3, 40)) == db.sorted("plain", db.vector(3, 40))
        db.run("DROP TABLE plain")
    assert db.value("""SELECT bool_and(amvalidate(c.oid)) AND count(*) = 6
                       FROM pg_opclass c JOIN pg_am m ON m.oid = opcmethod
                       WHERE amname = 'quarry' AND opcname ~ '^(half)?vec'""")


def test_near_ties_and_extreme_lengths_come_in_the_operators_order(db):
    db.run("""CREATE TABLE near AS
              SELECT id, (SELECT array_agg(1 + x * 1e-6 + i / 300.0 ORDER BY i)::real[]::vector
                          FROM unnest(vector) WITH ORDINALITY u (x, i)) AS v
              FROM quarry.generate_vectors(400, 300, 1)""")
    query = str([1 + (i % 7) / 10 for i in range(300)])
    for metric, operator in OPERATORS.items():
        db.run(f"CREATE INDEX ON near USING quarry (v vector_{metric}_ops)")
        order = "SELECT array_agg(id ORDER BY {}, id) FROM near"
        ours = order.format(f"v::real[] {operator} '{query}'::vector::real[]")
        assert db.value(ours) != db.value(order.format(f"v {operator} '{query}'"))
        assert_in_the_operators_order(db, "near", operator, query, 400)

    # Sums in float32 underflow and overflow here, in the rows or in the query.
    for row_scale, query_scale in [(1e-23, 1), (1e-43, 1e-3), (1e19, 1), (1, 1e-23), (1e37, 1e37)]:
        db.run("CREATE TABLE wild (v vector(3))")
        for metric in OPERATORS:
            db.run(f"CREATE INDEX ON wild USING quarry (v vector_{metric}_ops)")
        db.run(f"""INSERT INTO wild
                   SELECT ARRAY[vector[1] * s, vector[2] * s, vector[3] * s]::real[]
                   FROM quarry.generate_vectors(100, 3, 1),
                        unnest(ARRAY[1, {row_scale}]::float8[]) s
                   WHERE least(abs(vector[1]), abs(vector[2]), abs(vector[3])) > 0.05""")
        for operator in OPERATORS.values():
            assert_in_the_operators_order(
                db, "wild", operator, [query_scale * x for x in (1, -2, 3)], 200
            )
        db.run("DROP TABLE wild")


def test_an_application_needs_only_the_index(db):
    register_vector(db.connection)
    db.run("CREATE TABLE items (id int PRIMARY KEY, embedding vector(16), small halfvec(16))")
    db.run("""INSERT INTO items
              SELECT id, vector, vector FROM quarry.generate_vectors(20000, 16, 1);
              ANALYZE items; RESET enable_seqscan""")
    queries = [[(seed * i) % 5 - 1.5 for i in range(16)] for seed in range(1, 5)]

    def answers(column, kind):
        sql = f"SELECT id FROM items WHERE id %% 3 = 0 ORDER BY {column} <=> %b LIMIT 10"
        return [db.connection.execute(sql, [kind(q)], prepare=True).fetchall() for q in queries]

    db.connection.prepare_threshold = 0
    for column, kind in [("embedding", Vector), ("small", HalfVector)]:
        before = answers(column, kind)
        db.run(f"CREATE INDEX {column}_index ON items USING quarry ({column})")
        for mode in ("force_custom_plan", "force_generic_plan"):
            db.run(f"SET plan_cache_mode = {mode}")
            with db.connection.transaction():
                scans = f"SELECT pg_stat_get_xact_numscans('{column}_index'::regclass)"
                start = db.value(scans)
                assert answers(column, kind) == before
                assert db.value(scans) - start == len(queries)
    assert db.value("SELECT count(*) FROM pg_prepared_statements WHERE generic_plans > 0") >= 2

    with pytest.raises(psycopg.errors.DataException, match="query has 2 dimensions"):
        db.run("SELECT id FROM items ORDER BY embedding <=> '[1,2]' LIMIT 1")
    db.run("CREATE TABLE any_length (v vector)")
    db.run("CREATE INDEX ON any_length USING quarry (v)")
    with pytest.raises(psycopg.errors.DataException, match="has 3 dimensions, but the index"):
        db.run("INSERT INTO any_length VALUES ('[1,2]'), ('[1,2,3]')")


def test_the_approximate_methods_take_them_too(db):
    db.run("""CREATE TABLE t AS SELECT id, vector::halfvec AS v
              FROM quarry.generate_vectors(6000, 32, 1, 30, 0.3)""")
    query = db.value("SELECT v::text FROM t WHERE id = 7")
    sql = f"SELECT id, (v <=> '{query}') {{}} FROM t ORDER BY 2 LIMIT 10"
    exact = db.rows(sql.format("+ 0"))
    for method in ("lists", "lsh"):
        db.run(f"CREATE INDEX t_index ON t USING quarry (v) WITH (method = '{method}')")
        assert "Order By" in str(db.rows("EXPLAIN " + sql.format("")))
        found = db.rows(sql.format(""))
        assert found == sorted(found, key=lambda row: row[1])
        assert len(set(found) & set(exact)) >= 8
        db.run("DROP INDEX t_index")


def test_pgvector_may_lie_in_any_schema_and_be_dropped(db):
    db.run("""DROP EXTENSION vector CASCADE; CREATE SCHEMA "Other";
              CREATE EXTENSION vector SCHEMA "Other"; CREATE EXTENSION quarry_vector;
              CREATE TABLE t AS SELECT 1 AS id, '[1,2]'::"Other".vector AS v;
              CREATE INDEX ON t USING quarry (v vector_l2_ops)""")
    assert db.knn("t", "{4,6}") == [(1, 5)]
    db.run("DROP EXTENSION vector CASCADE")
    db.make("docs", 10, 3)
    db.assert_exact("docs", "{1,2,3}")
