"""Conditions on INCLUDE columns pass the rows that PostgreSQL's own evaluation does, and the search
functions use a table's index through a view and under row security."""

import random

import pytest
from harness import scaled

WITHOUT = "SET LOCAL enable_indexscan = off"
ORDERED = ["=", "<>", "<", "<=", ">", ">="]

# A column's type, its values, values of other types to compare it with, and its operators.
COLUMNS = {
    "small": ("smallint", ["-32768", "-1", "0", "7", "32767"], ["40000", "-1::bigint"], ORDERED),
    "large": (
        "bigint",
        ["-9223372036854775807", "0", "256", "9223372036854775807"],
        ["7"],
        ORDERED,
    ),
    "flag": ("boolean", ["true", "false"], [], ORDERED),
    "day": ("date", ["'-infinity'", "'1999-12-31'", "'2000-01-01'", "'infinity'"], [], ORDERED),
    "moment": (
        "timestamptz",
        ["'1970-01-01 00:00Z'", "'2000-01-01 00:00:00.000001Z'", "'infinity'"],
        ["now()", "now() - interval '40 years'"],
        ORDERED,
    ),
    "mood": ("mood", ["'sad'", "'fine'", "'glad'"], [], ORDERED),
    "owner": ("uuid", [f"'{digit * 32}'" for digit in "07f"], [f"'{'8' * 32}'::uuid"], ORDERED),
    "name": (
        "text",
        ["''", "'a'", "'a '", "'é'", "repeat('x', 500)"],
        ["current_user"],
        ["=", "<>"],
    ),
    "code": ("varchar(3)", ["'a'", "'A'", "'abc'"], ["'abcd'::text"], ["=", "<>"]),
}


def condition(draw, depth):
    if depth > 0 and draw.random() < 0.6:
        parts = [condition(draw, depth - 1) for _ in range(draw.randint(2, 3))]
        return f"{'NOT ' * (draw.random() < 0.2)}({draw.choice([' AND ', ' OR ']).join(parts)})"
    column = draw.choice(list(COLUMNS))
    kind, values, others, operators = COLUMNS[column]
    own = [f"({value})::{kind}" for value in [*values, "NULL"]]
    value, several = draw.choice(own + others), ", ".join(draw.choices(own, k=3))
    return draw.choice(
        [
            f"{column} {draw.choice(operators)} {value}",
            f"{value} {draw.choice(operators)} {column}",
            f"{column} {draw.choice(operators)} (SELECT {value})",
            f"{column} {draw.choice(['', 'NOT'])} IN ({several})",
            f"{column} = ANY (ARRAY[{several}])",
            f"{column} IS {draw.choice(['', 'NOT'])} NULL",
            f"flag IS {draw.choice(['TRUE', 'NOT TRUE', 'FALSE', 'UNKNOWN'])}",
        ]
    )


@pytest.mark.fault
def test_the_engine_evaluates_random_conditions_as_postgresql_does(db):
    drawn = ", ".join(
        f"(ARRAY[{', '.join(f'({value})::{kind}' for value in values)}, NULL])"
        f"[1 + abs(hashtext('{column}' || id) % {len(values) + 1})]::{kind} AS {column}"
        for column, (kind, values, _, _) in COLUMNS.items()
    )
    db.run("CREATE TYPE mood AS ENUM ('sad', 'glad'); ALTER TYPE mood ADD VALUE 'fine' AFTER 'sad'")
    db.run(f"""
        CREATE TABLE docs AS SELECT id, {drawn}, vector AS v FROM
            quarry.generate_vectors(5000, 32, 1);
        CREATE INDEX ON docs USING quarry (v) INCLUDE ({", ".join(COLUMNS)});
        ANALYZE docs""")
    draw, query = random.Random(1), db.vector(2, 32)
    for _ in range(scaled(150, 3000)):
        where = condition(draw, 2)
        sql = f"SELECT id FROM docs WHERE {where} ORDER BY v <=> '{query}' LIMIT 40"
        plan = str(db.rows(f"EXPLAIN ANALYZE {sql}"))
        assert "Rejected" not in plan, where
        assert "Custom Scan" in plan or "One-Time Filter" in plan, where
        assert db.trial(sql) == db.trial(sql, WITHOUT), where


VIEWS = {
    "a half": "SELECT id, doc, v FROM chunks WHERE id % 2 = 0",
    "a few": "SELECT id, doc, v FROM chunks WHERE doc < 9",
    "none": "SELECT id, doc, v FROM chunks WHERE id * 0 <> 0",
    "an included column": "SELECT id, doc, v FROM chunks WHERE tenant = 2",
    "computed keys": "SELECT -id AS id, doc + 1 AS doc, v FROM chunks WHERE tenant <> 2",
    "a subquery": """SELECT id, doc, v FROM chunks WHERE doc NOT IN (SELECT doc FROM chunks
        WHERE id < 99)""",
    "a union": """SELECT id, doc, v FROM chunks WHERE id < 99 UNION ALL SELECT id, doc, v
        FROM chunks WHERE id > 3000""",
    "row security": "SELECT id, doc, v FROM chunks",
}


@pytest.mark.parametrize("view", VIEWS)
def test_functions_use_the_index_through_a_view(db, view):
    db.run(f"""
        CREATE ROLE reader IN ROLE pg_read_all_data;
        CREATE TABLE chunks AS SELECT id, nullif(id % 700, 5) AS doc, id % 4 AS tenant, vector AS v
            FROM quarry.generate_vectors(6000, 32, 1, 9);
        CREATE INDEX nearest ON chunks USING quarry (v) INCLUDE (id, tenant);
        CREATE INDEX ON chunks (doc);
        ALTER TABLE chunks ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON chunks USING (id % 3 = 0);
        CREATE VIEW some_chunks WITH (security_invoker) AS {VIEWS[view]};
        CREATE TABLE asks AS SELECT id, v FROM chunks WHERE id <= 12;
        ANALYZE""")
    role = "SET LOCAL ROLE reader" * (view == "row security")
    d = f"(v <=> '{db.vector(1, 32)}') + 0"
    pairs = "SELECT a.id, c.id, (c.v <=> a.v) + 0 AS d FROM asks a, some_chunks c"
    for call, plain in {
        f"knn('some_chunks', '{db.vector(1, 32)}', 30)": f"""SELECT id, {d} FROM some_chunks
            ORDER BY 2 LIMIT 30""",
        f"knn_groups('some_chunks', '{db.vector(1, 32)}', 'doc', 650)": f"""
            SELECT * FROM (SELECT DISTINCT ON (doc) doc, id, {d} FROM some_chunks ORDER BY 1, 3) s
            ORDER BY 3 LIMIT 650""",
        "similarity_join('asks', 'some_chunks', 0.4) ORDER BY 1, 3": f"""
            SELECT * FROM ({pairs}) s WHERE d <= 0.4 ORDER BY 1, 3""",
        "knn_join('asks', 'some_chunks', 4)": f"""
            SELECT * FROM (SELECT *, rank() OVER (PARTITION BY a ORDER BY d) FROM ({pairs}) s (a)) s
            WHERE rank <= 4""",
    }.items():
        assert db.trial(f"SELECT * FROM quarry.{call}", role) == db.trial(plain, role), call
    assert view in ("a few", "none", "a union") or db.cached("nearest")["rows"] == 6000


def test_groups_are_those_of_group_by(db):
    db.run("""
        CREATE TABLE chunks (id text, doc numeric, body json, v real[]);
        INSERT INTO chunks VALUES ('a', 1.0, '1', '{1,0}'), ('b', 1.00, '1', '{1,1}'),
            ('c', NULL, '1', '{1,2}'), ('d', NULL, '1', '{1,3}'), ('e', 2, '1', '{1,4}'),
            ('f', 3, '1', NULL)""")
    groups = """SELECT group_id, id FROM quarry.knn_groups_as(NULL::numeric, NULL::text,
        'chunks', '{1,0}', 'doc')"""
    assert db.rows(groups) == [(1, "a"), (None, "c"), (2, "e")]
    db.run("CREATE INDEX ON chunks USING quarry (v)")
    assert db.rows(groups) == [(1, "a"), (None, "c"), (2, "e")]
    with pytest.raises(Exception, match=r"knn_groups_as\(NULL::numeric, NULL::text"):
        db.run("SELECT quarry.knn_groups('chunks', '{1,0}', 'doc')")
    with pytest.raises(Exception, match="has no equality"):
        db.run(groups.replace("'doc'", "'body'"))
