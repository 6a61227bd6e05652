"""Shards generate the rows that one table would get, or else are sent them."""

import psycopg
import pytest
from fleet import MIXED, populate_both
from psycopg import errors

ORDERS = "id bigint, day date, at timestamptz, n int, price numeric(8,2), note text, v real[]"
GENERATORS = """{"id": "serial()", "day": "serial('2030-01-01', -1)", "n": "shuffle(1, 9000)",
    "at": "uniform('2025-03-01', '2025-04-01')", "price": "n * lognormal(0, 0.5)",
    "note": "nullable(at, 0.2)", "v": "vector(3, 5)"}"""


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
