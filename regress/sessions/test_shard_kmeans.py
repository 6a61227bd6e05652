"""A fit over shards gives the model that one table gives."""

import os
import signal

import pytest
from fleet import VECTORS, assert_same_fit
from harness import eventually, has_ended
from psycopg import errors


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
    with db.messages() as heard:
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
