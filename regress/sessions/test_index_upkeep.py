"""An index stays small, and stays cached, while its table changes."""

import pytest
from harness import Crowd, cpu_only, eventually, scaled

methods = pytest.mark.parametrize("method", ["exact", "lists", "lsh"])
SIZE = "SELECT pg_relation_size('docs_index')"

# A column's type, its value for a number n, and what the index includes.
VARYING = {
    "tensors": (
        "quarry.tensor",
        """(SELECT quarry.tensor_agg('t' || j || '_' || n, 1)
            FROM generate_series(1, 1 + quarry.lognormal(n, 3, 1, 1)::int) j)""",
        "id",
    ),
    "text": ("real[]", "ARRAY[n % 7, n % 11, 1]", "note"),
    "nulls": ("real[]", "CASE WHEN n % 3 > 0 THEN array_fill(n::real, '{200}') END", "id"),
}


@cpu_only
@pytest.mark.parametrize("kind", VARYING)
def test_updates_reuse_space(db, kind):
    type, value, included = VARYING[kind]
    db.run(f"""
        CREATE TABLE pool AS SELECT n, ({value})::{type} AS v, repeat('x', n * 7919 % 900) AS note
            FROM generate_series(1, 1500) n;
        CREATE TABLE docs WITH (autovacuum_enabled = off) AS SELECT n AS id, v, note FROM pool;
        CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE ({included})""")
    fresh = db.value(SIZE)
    for turn in range(50):
        db.run(f"""UPDATE docs SET v = pool.v, note = pool.note FROM pool
                   WHERE id % 5 = {turn % 5} AND n = 1 + (id + {turn} * 101) * 7 % 1500""")
        db.run("VACUUM docs")
    assert db.value(SIZE) < 1.5 * fresh


@pytest.mark.fault
@methods
def test_vacuum_gives_back_the_end_of_the_file(new_cluster, method):
    """A segment holds 512 of these rows."""
    rows = scaled(500, 2000)
    primary = new_cluster()
    primary.configure(wal_consistency_checking="generic")
    db = primary.start().session(options="-c quarry.target_recall=1")
    replica = new_cluster(primary).start().session(options="-c quarry.target_recall=1")
    db.make("docs", rows, 4000, index=False)
    options = f"method = {method}" + ", lists = 16" * (method == "lists")
    db.run(f"CREATE INDEX docs_index ON docs USING quarry (v) WITH ({options})")
    fresh, query = db.value(SIZE), db.vector(1, 4000)
    for turn in range(2):
        db.run("UPDATE docs SET v = v[2:] || v[1]")
        assert db.value(SIZE) > 1.9 * fresh
        db.run("VACUUM docs")
        db.assert_exact("docs", query)
        assert (db.value(SIZE) < 1.3 * fresh) == (turn == 1)
    db.run("INSERT INTO docs SELECT -id, v[2:] || v[1] FROM docs WHERE id % 4 = 0")
    replica.catch_up_with(db)
    replica.assert_exact("docs", query, 5000)
    primary.stop("immediate")
    primary.start().session().assert_exact("docs", query, 5000)


@methods
def test_inserts_and_vacuum_patch_the_cache(db, method):
    # A parallel build may leave every segment too full for inserts. The row would then start a
    # new segment, which the cache loads whole.
    db.run("SET quarry.parallel_workers = 0")
    db.make("docs", 20000, 300, index=False)
    db.run(f"CREATE INDEX docs_index ON docs USING quarry (v) WITH (method = {method})")
    db.run("SELECT quarry.prewarm('docs_index')")
    query = db.vector(2, 300)
    nearest = db.knn("docs", query)[0][0]

    def vacuum():
        """Returns whether the dead rows are gone, which autovacuum's snapshot may prevent."""
        db.run("VACUUM (INDEX_CLEANUP on) docs")
        indexed = db.value("SELECT rows FROM quarry.index_info('docs_index')")
        return indexed == db.value("SELECT count(*) FROM docs")

    for change, first in (
        (f"DELETE FROM docs WHERE id % 1000 = {nearest % 1000}", None),
        (f"INSERT INTO docs VALUES (0, '{query}')", 0),
    ):
        db.run(change)
        eventually(vacuum)
        found = [id for id, _ in db.knn("docs", query)]
        assert db.last_job()["tiles_streamed"] == 0
        assert db.last_job()["bytes_copied"] < 20000
        assert nearest not in found
        assert first in (None, found[0])
    assert db.cached("docs_index")["rows"] == 19981


def test_more_writers_than_lanes_lose_no_row(cluster, db):
    db.make("docs", 0, 100)
    writers = [cluster.session() for _ in range(10)]

    def step(number):
        return lambda: writers[number].run(
            f"""INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(
                50, 100, 1, 20, 1, {number * 1_000_000 + crowd.counts[number] * 50 + 1})"""
        )

    crowd = Crowd(*map(step, range(10)))
    with crowd:
        crowd.advance(15)
    db.assert_exact("docs", db.vector(1, 100), 1_000_000)


@methods
def test_equal_vectors_are_scored_once(db, method):
    db.make("docs", 20000, 32, index=False)
    query = db.vector(2, 32)
    db.run(f"UPDATE docs SET v = '{query}' WHERE id % 2 = 0")
    db.run(f"CREATE INDEX ON docs USING quarry (v) WITH (method = {method})")
    assert db.knn("docs", query) == db.sorted("docs", query)
    assert db.last_job()["rows_rescored"] < 100


def test_dead_rows_are_not_ranked_for_each_query(db):
    db.make("docs", 20000, 32)
    db.make("queries", 200, 32, index=False)
    db.run("DELETE FROM docs WHERE id > 5")
    assert db.value("SELECT count(*) FROM quarry.knn_join('queries', 'docs')") == 1000
    assert db.last_job()["rows_rescored"] < 200 * 100


@cpu_only
def test_halfvec_is_stored_in_half_precision(db):
    db.require("vector")
    db.run("""CREATE EXTENSION quarry_vector CASCADE;
              CREATE TABLE docs AS SELECT vector::halfvec(400) AS v
                  FROM quarry.generate_vectors(3000, 400, 1);
              CREATE INDEX docs_index ON docs USING quarry (v)""")
    assert 3000 * 400 * 3 < db.value(SIZE) < 3000 * 400 * 3.3
