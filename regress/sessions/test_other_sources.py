"""The types and tables of other extensions."""

import psycopg
import pytest
from harness import ROOT


def require(db, extension):
    db.require(extension)
    db.run(f"CREATE EXTENSION {extension}")


@pytest.mark.parametrize("kind", ["vector", "halfvec"])
def test_pgvectors_columns_are_read(db, kind):
    require(db, "vector")
    db.run(f"""CREATE TABLE theirs AS
               SELECT id, vector::{kind} AS v FROM quarry.generate_vectors(500, 33, 1)
               UNION ALL SELECT 0, array_fill(-1e-7::real, ARRAY[33])::{kind}""")
    db.run("CREATE TABLE ours AS SELECT id, v::real[] FROM theirs")
    query = db.vector(2, 33)
    assert db.knn("theirs", query, 501) == db.sorted("ours", query, 501)


def test_a_foreign_table_is_read_alone_and_as_a_partition(cluster, db):
    require(db, "postgres_fdw")
    db.make("docs", 4000, 20)
    db.run(f"""
        CREATE VIEW high AS SELECT * FROM docs WHERE id > 2000;
        CREATE SERVER self FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{ROOT}', port '{cluster.port}', dbname 'postgres');
        CREATE USER MAPPING FOR CURRENT_USER SERVER self;
        CREATE TABLE split (LIKE docs) PARTITION BY RANGE (id);
        CREATE TABLE near PARTITION OF split FOR VALUES FROM (1) TO (2001);
        CREATE FOREIGN TABLE far PARTITION OF split DEFAULT SERVER self OPTIONS (table_name 'high');
        INSERT INTO near SELECT * FROM docs WHERE id <= 2000""")
    query = db.vector(2, 20)
    assert db.knn("far", query) == db.knn("high", query)
    assert db.knn("split", query, 50) == db.sorted("docs", query, 50)
    db.run("CREATE INDEX ON near USING quarry (v)")
    assert db.knn("split", query, 50) == db.sorted("docs", query, 50)


def test_a_foreign_table_and_a_view_are_populated(cluster, db):
    require(db, "postgres_fdw")
    db.run(f"""CREATE TABLE far (id int, t text);
               CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
                   OPTIONS (host '{ROOT}', port '{cluster.port}', dbname 'postgres');
               CREATE USER MAPPING FOR postgres SERVER here;
               CREATE FOREIGN TABLE near (id int, t text) SERVER here OPTIONS (table_name 'far');
               CREATE VIEW seen AS TABLE far;
               CREATE FUNCTION put() RETURNS trigger LANGUAGE plpgsql
                   AS 'BEGIN INSERT INTO far SELECT NEW.*; RETURN NEW; END';
               CREATE TRIGGER put INSTEAD OF INSERT ON seen FOR EACH ROW EXECUTE FUNCTION put()""")
    columns = """'{"id": "serial()"}'"""
    for target in ("near", "seen"):
        assert db.value(f"SELECT quarry.populate('{target}', 1000, {columns})") == 1000
    assert db.rows("SELECT * FROM far ORDER BY id") == db.rows(
        f"SELECT * FROM quarry.generate(2000, {columns}, 0) AS g (id int, t text)"
    )

    db.run("""CREATE SCHEMA ring
                  CREATE TABLE a (id int NOT NULL, b int NOT NULL) PARTITION BY RANGE (id)
                  CREATE TABLE low PARTITION OF a (PRIMARY KEY (id)) FOR VALUES FROM (1) TO (10)
                  CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES low);
              CREATE FOREIGN TABLE high PARTITION OF ring.a FOR VALUES FROM (10) TO (1000)
                  SERVER here OPTIONS (table_name 'rest');
              CREATE TABLE rest (LIKE high);
              ALTER TABLE ring.low ADD FOREIGN KEY (b) REFERENCES ring.b""")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="within a cycle"):
        db.run("SELECT quarry.populate_schema('ring', 20)")


def test_a_virtual_key_is_computed_though_there_is_an_index(db):
    if db.connection.info.server_version < 180000:
        pytest.skip("virtual columns need PostgreSQL 18")
    db.run("""CREATE TABLE docs (n int, v real[], id int GENERATED ALWAYS AS (2 * n) VIRTUAL);
              INSERT INTO docs VALUES (1, '{1,0}'), (2, '{0,1}');
              CREATE INDEX ON docs USING quarry (v)""")
    assert db.knn("docs", "{1,0}") == [(2, 0), (4, 1)]


def test_pgvectors_columns_are_populated(db):
    require(db, "vector")
    db.run("CREATE TABLE t (v vector(20), h halfvec(4), w vector)")
    db.run("""SELECT quarry.populate('t', 2000, '{"w": "vector(3, 5, 0)"}')""")
    db.run("""SELECT quarry.populate('t', 10, '{"w": "vector(3, 5, 0)"}')""")
    assert db.rows("SELECT count(DISTINCT v), max(vector_dims(h)), count(DISTINCT w) FROM t") == [
        (2010, 4, 5)
    ]
    with pytest.raises(psycopg.errors.DataException, match='column "v": expected 20 dimensions'):
        db.run("""SELECT quarry.populate('t', 10, '{"v": "vector(3)"}')""")
