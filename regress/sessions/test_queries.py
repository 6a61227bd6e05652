"""Random statements give what they give without the index. An approximate index may return a
farther row in the place of a nearer one, and nothing worse."""

import math
from collections import Counter

import pytest
from harness import scaled
from random_query import RandomQuery, all_indexed, make_tables

pytestmark = pytest.mark.fault

ROWS = scaled(900, 4000)
WITHOUT = "SET LOCAL enable_indexscan = off"
EFFORTS = ["quarry.probes = 1", "quarry.target_recall = 0.5", "quarry.target_recall = 0.95"]


@pytest.fixture(scope="module")
def shared_db(new_shared_cluster):
    db = new_shared_cluster().start().session()
    db.run("CREATE EXTENSION amcheck; CREATE ROLE reader IN ROLE pg_read_all_data")
    if db.offers("vector"):
        db.run("CREATE EXTENSION quarry_vector CASCADE")
    return db


@pytest.fixture(scope="class", params=all_indexed(), ids=str)
def indexed(request, shared_db):
    if request.param.type in ("vector", "halfvec"):
        shared_db.require("vector")
    shared_db.run("CREATE SCHEMA s; SET search_path = s, public")
    make_tables(shared_db, request.param, ROWS)
    yield request.param
    shared_db.run("SET client_min_messages = warning; DROP SCHEMA s CASCADE; RESET ALL")


def order(distance):
    """As SQL sorts: NaN after the numbers, and NULL last."""
    if distance is None:
        return (2, 0)
    return (1, 0) if math.isnan(float(distance)) else (0, float(distance))


def answer(db, steps, settings):
    return [(key, order(distance)) for key, distance in db.trial("; ".join(steps), settings)]


def true_distances(db, queries):
    return dict(answer(db, [f"SELECT id, {queries.d} FROM docs"], WITHOUT))


def check(db, queries, statement, settings):
    """Returns whether the index gave other distances."""
    found, exact = (answer(db, statement.steps, own) for own in (settings, WITHOUT))
    distances, least = ([distance for _, distance in rows] for rows in (found, exact))
    if statement.distinct:
        truth = true_distances(db, queries)
        assert len(dict(found)) == len(found)
        assert [truth[key] for key, _ in found] == distances
    if not statement.approximate or queries.indexed.method == "exact":
        assert distances == least
    assert len(distances) == len(least)
    assert distances == sorted(distances)
    assert statement.skips or all(a >= b for a, b in zip(distances, least, strict=True))
    return distances != least


class TestEachIndex:
    """The first test leaves the tables as they are."""

    def test_pages_of_any_size_hold_each_row_once(self, shared_db, indexed):
        """Under the planner's own costs, which would favour a sort for the later pages."""
        db, differed = shared_db, False
        queries = RandomQuery(db, indexed, ROWS, str(indexed))
        for _ in range(scaled(3, 30)):
            queries.new_query()
            truth, seen = true_distances(db, queries), []
            sql = queries.nearest(where=f"{indexed.key} IS NOT NULL")
            # A sort leaves the order of equal distances open.
            sql += ", id" * (indexed.method == "exact")
            while True:
                size = queries.random.choice([1, 10, 25] if len(seen) < 40 else [100, ROWS // 3])
                page = answer(
                    db, [f"{sql} LIMIT {size} OFFSET {len(seen)}"], "SET LOCAL quarry.probes = 1"
                )
                assert [distance for _, distance in page] == sorted(truth[key] for key, _ in page)
                seen += page
                if len(page) < size:
                    break
            assert sorted(seen) == sorted(row for row in truth.items() if row[1] != order(None))
            differed |= seen != sorted(seen, key=lambda row: row[1])
        assert differed == (indexed.method != "exact"), "one probe should miss some rows"

    def test_random_statements_agree_with_a_scan_and_a_sort(self, shared_db, indexed, tell):
        db, outcomes = shared_db, Counter()
        queries = RandomQuery(db, indexed, ROWS, str(indexed))
        for shape in queries.shapes() * scaled(1, 20):
            statement = queries.draw(shape)
            forced = queries.random.random() < 0.8
            settings = f"SET LOCAL {queries.random.choice(EFFORTS)}"
            settings += "; SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off" * forced
            if queries.random.random() < 0.15:
                settings += "; SET LOCAL quarry.enable_custom_scan = off"
            preparation = [
                step for step in statement.steps[:-1] if step.startswith(("SET", "DEA", "PRE"))
            ]
            plan = db.trial("; ".join([*preparation, f"EXPLAIN {statement.explained}"]), settings)
            outcomes[
                "indexed" if "_nearest" in str(plan) or "Order By" in str(plan) else "sorted"
            ] += 1
            try:
                outcomes["approximate"] += check(db, queries, statement, settings)
            except AssertionError as error:
                error.add_note("; ".join([settings, *statement.steps]))
                raise
        assert outcomes["indexed"] > 2 * outcomes["sorted"]
        for table in ("docs", "low", "high"):
            assert db.rows(f"SELECT * FROM verify_heapam('{table}')") == []
        tell(dict(outcomes))
