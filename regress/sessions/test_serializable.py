"""Two transactions that each insert a point unless it is there cannot both commit."""

import contextlib

import psycopg
import pytest
from harness import Crowd, eventually, scaled

POINT = "'{9,9,9,9}'::real[]"
TENSOR = "quarry.to_tensor('rare')"
FINDS = {
    "ORDER BY": f"""SELECT FROM (SELECT v <-> {POINT} d FROM docs ORDER BY 1 LIMIT 1) s
                    WHERE d < 0.01""",
    "knn": f"SELECT FROM quarry.knn('docs', {POINT}, 1) WHERE distance < 0.01",
    "knn_join": "SELECT FROM quarry.knn_join('point', 'docs', 1) WHERE distance < 0.01",
    "similarity_join": "SELECT FROM quarry.similarity_join('point', 'docs', 0.01)",
    "kmeans_fit": "SELECT FROM quarry.kmeans_fit('docs', 1) WHERE sizes[1] > 500",
    "tensor_search": f"SELECT FROM quarry.tensor_search('docs', {TENSOR}, 1) WHERE score > 0.99",
    "tensor_join": "SELECT FROM quarry.tensor_join('point', 'docs', 1) WHERE score > 0.99",
    "tensor ORDER BY": f"""SELECT FROM (SELECT t <=> {TENSOR} d FROM docs ORDER BY 1 LIMIT 1) s
                           WHERE d < 0.01""",
}


def test_a_row_that_is_in_the_table_and_not_yet_in_the_index_is_a_conflict(cluster, db):
    """A wait for the primary key holds the first writer between the two."""
    db.run(f"""CREATE TABLE docs (id int PRIMARY KEY, v real[], t quarry.tensor);
        INSERT INTO docs SELECT id, vector, quarry.to_tensor('w' || id)
        FROM quarry.generate_vectors(500, 4, 1);
        CREATE INDEX ON docs USING quarry (v l2_ops) INCLUDE (id);
        CREATE INDEX ON docs USING quarry (t) INCLUDE (id);
        CREATE TABLE point AS SELECT 0 AS id, {POINT} AS v, {TENSOR} AS t""")
    options = "-c default_transaction_isolation=serializable -c enable_seqscan=off"
    first, second = (cluster.session(options=options) for _ in range(2))
    for name, find in FINDS.items():
        db.run("DELETE FROM docs WHERE id < 0")
        db.run("VACUUM docs")
        insert = f"INSERT INTO docs SELECT {{}}, v, t FROM point WHERE NOT EXISTS ({find})"
        db.run("BEGIN; INSERT INTO docs VALUES (-1)")
        held = first.start(first.run, insert.replace("{}", "-1"))
        eventually(lambda: db.rows("SELECT FROM pg_locks WHERE NOT granted"))
        with contextlib.suppress(psycopg.errors.SerializationFailure):
            second.run(insert.replace("{}", "-2"))
        db.run("ROLLBACK")
        with contextlib.suppress(psycopg.errors.SerializationFailure):
            held.result()
        assert db.value("SELECT count(*) FROM docs WHERE id < 0") == 1, name


@pytest.mark.fault
def test_racing_clients_insert_each_point_once(cluster, db, tell):
    db.run("""CREATE TABLE docs (id serial PRIMARY KEY, v real[]);
              INSERT INTO docs (v) SELECT ARRAY[-x, 0] FROM generate_series(1, 200) x;
              CREATE INDEX ON docs USING quarry (v l2_ops)""")
    finds = [
        "SELECT FROM (SELECT v <-> p d FROM docs ORDER BY 1 LIMIT 1) s WHERE d < 0.01",
        "SELECT FROM quarry.knn('docs', p, 1) WHERE distance < 0.01",
    ]
    # The clock gives all clients the same point for a moment.
    point = "ARRAY[(extract(epoch FROM now()) * 200)::bigint % 1000000, 0]::real[]"

    def client(find):
        session = cluster.session(options="-c default_transaction_isolation=serializable")

        def insert():
            with contextlib.suppress(psycopg.errors.SerializationFailure):
                session.run(
                    f"INSERT INTO docs (v) SELECT p FROM (SELECT {point} p) n"
                    f" WHERE NOT EXISTS ({find})"
                )

        return insert

    with Crowd(*map(client, finds * 3)) as crowd:
        crowd.advance(100, seconds=scaled(0, 30))
    rows, points = db.rows("SELECT count(*), count(DISTINCT v) FROM docs WHERE v[1] >= 0")[0]
    assert rows == points > 10
    tell(f"{points} points in {sum(crowd.counts)} tries")
