"""Seeded random statements that order a table by distance, in the shapes that applications write.

Each gives rows of (id, distance), and its distances do not depend on how ties are broken.
"""

import random
from dataclasses import dataclass

from harness import OPERATORS

DIMENSIONS = 12
GROUPS = 40


@dataclass(frozen=True)
class Indexed:
    """A column's type, with an operator class and a method for its index."""

    type: str
    metric: str
    method: str

    def __str__(self):
        return f"{self.type}-{self.metric}-{self.method}"

    @property
    def key(self):
        """An index cannot hold float8[], so that is indexed by an expression."""
        return "(v::real[])" if self.type == "float8[]" else "v"

    @property
    def key_type(self):
        return "real[]" if self.type == "float8[]" else self.type

    @property
    def operator_class(self):
        if self.type == "quarry.tensor":
            return "tensor_ops"
        return f"{self.type}_" * (self.type in ("vector", "halfvec")) + f"{self.metric}_ops"

    def value(self, vector):
        """Of an expression of type real[]."""
        if self.type != "quarry.tensor":
            return f"{vector}::{self.type}"
        words = "".join(f", 'w' || {i} || round({vector}[{i}])" for i in range(1, 5))
        return f"quarry.to_tensor(nullif(concat_ws(' '{words}), ''))"

    def distance(self, query, row=""):
        return f"({self.key.replace('v', row + 'v', 1)} {OPERATORS[self.metric]} {query})"


def all_indexed():
    for kind in ("real[]", "float8[]", "vector", "halfvec"):
        for metric in OPERATORS:
            for method in ("exact", "lists", "lsh"):
                if method != "lsh" or metric == "cosine":
                    yield Indexed(kind, metric, method)
    yield Indexed("quarry.tensor", "cosine", "exact")


def make_tables(db, indexed, rows):
    """`docs`, and its rows again in the partitioned `parts` and under row security in `secured`.
    They have NULLs, equal vectors, a zero vector, dead rows, HOT chains and rows that came late."""
    options = {"exact": "", "lists": ", lists = 12", "lsh": ", bits = 16"}[indexed.method]
    columns = f"(id int, grp int, note text, v {indexed.type})"
    # Between them, the indexes take every strategy for a filter.
    included = {"cosine": "INCLUDE (id, grp)", "l2": "INCLUDE (note)", "ip": ""}[indexed.metric]
    db.run(f"""
        CREATE TABLE source AS
        SELECT id::int, id::int % {GROUPS} AS grp, 'n' AS note, {indexed.value("u")} AS v
        FROM (SELECT id, CASE WHEN id % 97 = 0 THEN NULL
                              WHEN id = 5 THEN array_fill(0::real, '{{{DIMENSIONS}}}')
                              WHEN id % 31 = 0 THEN lag(vector) OVER (ORDER BY id)
                              ELSE vector END AS u
              FROM quarry.generate_vectors({rows}, {DIMENSIONS}, 1, 30, 1)) vectors;
        CREATE TABLE docs {columns} WITH (fillfactor = 80, autovacuum_enabled = off);
        CREATE TABLE secured (LIKE docs) WITH (autovacuum_enabled = off);
        ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_groups ON secured USING (grp < 3);
        CREATE TABLE parts (LIKE docs) PARTITION BY RANGE (grp);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (25);
        CREATE TABLE high PARTITION OF parts DEFAULT;
        CREATE TABLE groups AS SELECT generate_series(0, {GROUPS - 1}) AS grp""")
    for table in ("docs", "secured", "parts"):
        db.run(f"""
            INSERT INTO {table} SELECT * FROM source WHERE id % 10 <> 3;
            CREATE INDEX {table}_nearest ON {table} USING quarry
                ({indexed.key} {indexed.operator_class}) {included}
                WITH (method = {indexed.method}{options});
            CREATE INDEX ON {table} ({"grp" if indexed.method == "exact" else "id"});
            INSERT INTO {table} SELECT * FROM source WHERE id % 10 = 3;
            UPDATE {table} SET note = 'm' WHERE id % 7 = 0;
            DELETE FROM {table} WHERE id % 11 = 0;
            ANALYZE {table}""")
    db.run("VACUUM low")


@dataclass
class Statement:
    shape: str
    steps: list[str]  # the last gives the rows
    explained: str
    # Whether an approximate index may return farther rows in the place of nearer ones.
    approximate: bool = False
    skips: bool = False
    distinct: bool = True


class RandomQuery:
    """A method whose name starts with `shape_` makes one kind of statement."""

    def __init__(self, db, indexed, rows, seed):
        self.db, self.indexed, self.rows = db, indexed, rows
        self.random = random.Random(seed)

    @classmethod
    def shapes(cls):
        return [name for name in dir(cls) if name.startswith("shape_")]

    def new_query(self):
        """Now a row of the table, and now a vector that is like none."""
        seed, clusters = self.random.choice([(1, 30), (2, 3)])
        first = self.random.randrange(1, self.rows)
        text = self.db.value(f"""SELECT {self.indexed.value("vector")}::text FROM
            quarry.generate_vectors(1, {DIMENSIONS}, {seed}, {clusters}, 1,
                                    first_row => {first})""")
        self.text = "'" + text.replace("'", "''") + "'"
        self.d = self.indexed.distance(f"{self.text}::{self.indexed.key_type}")

    def draw(self, shape):
        self.new_query()
        made = getattr(self, shape)()
        if isinstance(made, str):
            made = {"steps": [made]}
        made.setdefault("explained", made["steps"][-1])
        return Statement(shape, **made)

    def count(self):
        return self.random.choice([1, 1, 3, 10, 10, 17, 40, 150, self.rows - 200, 2 * self.rows])

    def filter(self):
        number = self.random.randrange
        return self.random.choice(
            [
                f"grp = {number(GROUPS)}",
                f"grp < {number(GROUPS)}",
                f"abs(id - {number(self.rows)}) < {number(1, 9)}",
                f"note = 'm' AND id % 3 = {number(3)}",
                "v IS NULL",
                "id < 0",
                f"(grp = {number(GROUPS)} OR grp > {number(GROUPS)})",
                f"id BETWEEN {number(99)} AND {number(self.rows)} AND note <> 'm'",
                f"grp IN ({number(GROUPS)}, {number(GROUPS)}, NULL) AND random() >= 0",
                f"grp = (SELECT {number(GROUPS)})",
                f"{self.d} < (SELECT {self.d} + 0 FROM docs"
                f" ORDER BY 1 OFFSET {number(20)} LIMIT 1)",
            ]
        )

    def maybe_filter(self):
        return self.random.choice(["true", self.filter()])

    def nearest(self, table="docs", where="true", columns=None):
        return (
            f"SELECT {columns or f'id, {self.d} AS d'} FROM {table} WHERE {where} ORDER BY {self.d}"
        )

    def top(self, **parts):
        return f"{self.nearest(**parts)} LIMIT {self.count()}"

    def shape_plain(self):
        where = self.random.choice(["true", f"{self.indexed.key} IS NOT NULL"])
        return {"steps": [self.top(where=where)], "approximate": True}

    def shape_offset(self):
        sql = f"{self.top()} OFFSET {self.count()}"
        return {"steps": [sql], "approximate": True, "skips": True}

    def shape_filter(self):
        skips = self.random.random() < 0.3
        sql = self.top(where=self.filter()) + " OFFSET 2" * skips
        return {"steps": [sql], "approximate": True, "skips": skips}

    def radius(self):
        """The distance of a row, so that one lies on the bound."""
        skipped = self.random.choice([0, 5, 200, self.rows // 2])
        edge = f"SELECT {self.d} + 0 FROM docs ORDER BY 1 OFFSET {skipped} LIMIT 1"
        return f"'{self.db.value(edge)}'::float8"

    def bound(self, d):
        radius = self.radius()
        return self.random.choice(
            [
                f"{d} < {radius}",
                f"{radius} >= {d}",
                f"{d} <= {radius}::real",
                f"1 - {d} >= 1 - {radius}",
                f"{d} * -2 > -2 * {radius}",
                f"{d} <= 'NaN'",
                f"{d} < (SELECT NULL::float8)",
            ]
        )

    def shape_radius(self):
        table = self.random.choice(["docs", "parts"])
        where = f"{self.bound(self.d)} AND {self.maybe_filter()}"
        return f"""SELECT * FROM (SELECT id, {self.d} d FROM {table} WHERE {where} OFFSET 0) s
            ORDER BY d + 0"""

    def shape_bound_and_order(self):
        return self.top(where=f"{self.bound(self.d)} AND {self.maybe_filter()}")

    def shape_join_on_a_bound(self):
        d = self.indexed.distance("q.query", "docs.")
        queries = f"SELECT {self.text}::{self.indexed.key_type} AS query, grp FROM groups OFFSET 0"
        on = f"{self.bound(d)} AND docs.grp = q.grp"
        return f"SELECT id, {d} + 0 FROM ({queries}) q JOIN docs ON {on} ORDER BY 2"

    def shape_score(self):
        """A descending order has the NULLs first, and then NaN."""
        score = self.random.choice([f"1 - {self.d}", f"-{self.d}", f"{self.d} / -4"])
        nulls = self.random.choice(["", "NULLS LAST"])
        table = self.random.choice(["docs", "parts"])
        best = f"""SELECT id, {self.d} d FROM {table} WHERE {self.maybe_filter()}
                   ORDER BY {score} DESC {nulls} LIMIT {self.count()}"""
        return {"steps": ["SET LOCAL quarry.probes = 99", f"SELECT * FROM ({best}) s ORDER BY d"]}

    def shape_no_limit(self):
        return self.nearest(where=self.maybe_filter()) + self.random.choice(
            ["", " OFFSET 9", " LIMIT ALL", " LIMIT (SELECT NULL::int)"]
        )

    def shape_ties(self):
        sql = f"{self.nearest()} FETCH FIRST {self.count()} ROWS WITH TIES"
        return {"steps": ["SET LOCAL quarry.probes = 99", sql]}

    def shape_second_key(self):
        sql = f"{self.nearest()}, id DESC LIMIT {self.count()}"
        if self.random.random() < 0.5:
            return {"steps": [sql], "approximate": True}
        return {"steps": ["SET LOCAL quarry.probes = 99", f"{sql} OFFSET {self.count() % 50}"]}

    def shape_rank(self):
        order = self.random.choice(["", "ORDER BY 3", "ORDER BY 2"])
        ranked = f"""SELECT id, {self.d} AS d, rank() OVER (ORDER BY {self.d}) FROM docs
                     WHERE {self.maybe_filter()} {order} LIMIT {self.count()}"""
        return {"steps": [f"SELECT id, d FROM ({ranked}) s ORDER BY rank"], "approximate": True}

    def shape_join(self):
        groups = f"(SELECT grp FROM groups WHERE grp % {self.random.randrange(1, 9)} = 0) g"
        return self.top(table=f"docs JOIN {groups} USING (grp)")

    def shape_semi_join(self):
        return self.top(where="NOT EXISTS (SELECT FROM groups g WHERE g.grp = docs.id % 45)")

    def shape_lateral(self):
        table = self.random.choice(["docs", "parts"])
        inner = self.nearest(table, f"{table}.grp = g.grp AND {self.maybe_filter()}")
        inner += f" LIMIT {self.count() % 20}"
        sql = f"SELECT id, d FROM groups g, LATERAL ({inner}) n ORDER BY d"
        return {"steps": [sql], "approximate": True}

    def shape_subquery(self):
        return f"SELECT * FROM ({self.nearest()}) s WHERE id % 4 > 0 LIMIT {self.count()}"

    def shape_cte(self):
        kept = self.random.choice(["", "MATERIALIZED"])
        sql = f"WITH n AS {kept} ({self.top()}) SELECT * FROM n ORDER BY d"
        return {"steps": [sql], "approximate": True}

    def shape_window(self):
        ranked = f"SELECT id, {self.d} AS d, rank() OVER (ORDER BY {self.d}) AS r FROM docs"
        return f"SELECT id, d FROM ({ranked}) s WHERE r <= {self.count()} ORDER BY d"

    def shape_minimum(self):
        sql = f"SELECT NULL::int, min({self.d}) FROM docs WHERE {self.maybe_filter()}"
        return {"steps": [sql], "distinct": False}

    def shape_distinct(self):
        sql = f"SELECT DISTINCT NULL::int, {self.d} FROM docs ORDER BY 2 LIMIT {self.count()}"
        return {"steps": [sql], "distinct": False, "approximate": True}

    def shape_distinct_on_a_constant(self):
        return f"SELECT DISTINCT ON (k) id, {self.d} FROM docs, (SELECT 1 k) c ORDER BY k, 2"

    def shape_cursor(self):
        sql = self.nearest(where=self.maybe_filter())
        count = self.count() % 300
        steps = [f"DECLARE c SCROLL CURSOR FOR {sql}", "MOVE 30 c", "MOVE BACKWARD 9 c"]
        return {"steps": [*steps, f"FETCH {count} c"], "explained": sql}

    def shape_row_lock(self):
        lock = self.random.choice(["UPDATE", "SHARE", "UPDATE SKIP LOCKED", "KEY SHARE NOWAIT"])
        table = self.random.choice(["docs", "parts"])
        return f"{self.top(table=table, where=self.maybe_filter())} FOR {lock}"

    def shape_ctid(self):
        places = self.top(columns="ctid")
        sql = f"SELECT id, {self.d} + 0 FROM docs WHERE ctid = ANY (ARRAY({places})) ORDER BY 2"
        return {"steps": [sql], "approximate": True}

    def changing(self, change):
        places = f"{self.nearest(where=self.filter(), columns='ctid')} LIMIT {self.count() % 30}"
        lock = self.random.choice(["", "FOR UPDATE"])
        sql = f"""WITH changed AS ({change} WHERE ctid IN ({places} {lock})
                  RETURNING id, {self.d} AS d) SELECT * FROM changed ORDER BY d"""
        return {"steps": [sql], "approximate": not lock}

    def shape_delete(self):
        return self.changing("DELETE FROM docs")

    def shape_update(self):
        return self.changing(f"UPDATE docs SET {self.random.choice(['grp = 0', 'v = v'])}")

    def shape_partitions(self):
        sql = f"{self.top(table='parts', where=self.maybe_filter())} OFFSET {self.count() % 9}"
        return {"steps": [sql], "approximate": True, "skips": True}

    def shape_row_security(self):
        return {
            "steps": ["SET LOCAL ROLE reader", self.top(table="secured", where=self.maybe_filter())]
        }

    def shape_generic_plan(self):
        d = self.indexed.distance("$1")
        filtered = self.random.random() < 0.5
        sql = f"SELECT id, {d} FROM docs WHERE {'grp < $3' if filtered else '$3 > 0'} ORDER BY 2"
        steps = [
            "DEALLOCATE ALL",
            "SET LOCAL plan_cache_mode = force_generic_plan",
            f"PREPARE p ({self.indexed.key_type}, int, int) AS {sql} LIMIT $2",
            f"EXECUTE p ({self.text}, {self.count()}, {self.random.randrange(1, GROUPS)})",
        ]
        return {"steps": steps, "approximate": True}
