"""A table with every kind of index, writers that know what they committed, and readers that hold
each index against a sequential scan."""

import random
import threading
from dataclasses import dataclass

from harness import OPERATORS


@dataclass(frozen=True)
class Kind:
    column: str
    type: str
    metric: str
    options: str

    @property
    def approximate(self):
        return "method" in self.options

    def value(self, number):
        return f"tensor_of({number})" if self is TENSORS else f"vector_of({number})::{self.type}"

    def index(self, table):
        family = "" if self.type == "real[]" else f"{self.type}_"
        operators = "tensor_ops" if self is TENSORS else f"{family}{self.metric}_ops"
        return f"""CREATE INDEX {table}_{self.column} ON {table}
                   USING quarry ({self.column} {operators}) {self.options}"""


TENSORS = Kind("tensors", "quarry.tensor", "cosine", "INCLUDE (id)")
OWN_KINDS = [
    Kind("exact", "real[]", "cosine", "INCLUDE (id)"),
    Kind("lists", "real[]", "l2", "INCLUDE (id) WITH (method = lists, lists = 24)"),
    Kind("lsh", "real[]", "cosine", "WITH (method = lsh, bits = 128)"),
    TENSORS,
]
PGVECTOR_KINDS = [
    Kind("vectors", "vector", "ip", "INCLUDE (id)"),
    Kind("halves", "halfvec", "l2", "WITH (method = lists, lists = 24)"),
]
EVERY_ROW = 1_000_000
ONE_FIT = threading.Lock()  # several at once would not fit a small quarry.host_memory


def kinds_of(db):
    return OWN_KINDS + (PGVECTOR_KINDS if db.offers("vector") else [])


def define_values(db, dimensions):
    """Each column is a function of the row's n. One in 50 is NULL, and equal numbers tie."""
    if db.offers("vector"):
        db.run("CREATE EXTENSION quarry_vector CASCADE")
    db.run(f"""
        CREATE FUNCTION vector_of(n int) RETURNS real[] IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            RETURN (SELECT vector FROM quarry.generate_vectors(1, {dimensions}, 1, 30, 1, n)
                    WHERE n % 50 > 0);
        END $$;
        CREATE FUNCTION tensor_of(n int) RETURNS quarry.tensor IMMUTABLE LANGUAGE sql
            RETURN CASE WHEN n % 50 > 0 THEN quarry.tensor_normalize(quarry.to_tensor(
                '(a' || n % 11 || ' b' || n % 101 || ') c' || n % 17
                    || repeat(' d' || n % 1009, n % 3))) END""")


def make_table(db, table, rows):
    columns = ", ".join(
        f"{kind.column} {kind.type} GENERATED ALWAYS AS ({kind.value('n')}) STORED"
        for kind in kinds_of(db)
    )
    db.run(f"""CREATE TABLE {table} (id bigint PRIMARY KEY, n int NOT NULL, note int, {columns})
                   WITH (autovacuum_enabled = off, fillfactor = 80);
               INSERT INTO {table} SELECT i, i FROM generate_series(1, {rows}) i""")
    for kind in kinds_of(db):
        db.run(kind.index(table))


class Writer:
    """Changes the rows whose id leaves `lane` when divided by `lanes`, which no other does."""

    def __init__(self, session, lane, lanes):
        self.session = session
        self.dice = random.Random(lane)
        self.lanes = lanes
        self.own = f"SELECT id, n FROM docs WHERE id % {lanes} = {lane}"
        self.committed = dict(session.rows(self.own))
        self.in_doubt = None  # what a COMMIT that got no answer would have made of them
        self.size = len(self.committed)
        self.last_id = max(self.committed)

    def change(self, rows):
        """Returns a statement, and does the same to `rows`."""
        ids = self.dice.sample(list(rows), min(len(rows), self.dice.choice([1, 5, 40])))
        n = self.dice.randrange(1, 100_000)
        action = self.dice.choice(["resize", "resize", "update", "hot"])
        if action == "hot":
            return f"UPDATE docs SET note = {n} WHERE id = ANY (ARRAY{ids})"
        if action == "update":
            rows.update({id: n + id % 30 for id in ids})
            return f"UPDATE docs SET n = {n} + id % 30 WHERE id = ANY (ARRAY{ids})"
        if len(rows) > self.size:
            for id in ids:
                del rows[id]
            return f"DELETE FROM docs WHERE id = ANY (ARRAY{ids})"
        ids = [self.last_id + self.lanes * (i + 1) for i in range(len(ids))]
        self.last_id = ids[-1]
        rows.update({id: n + id % 30 for id in ids})
        return f"INSERT INTO docs SELECT id, {n} + id % 30 FROM unnest(ARRAY{ids}) id"

    def __call__(self):
        rows = dict(self.committed)
        self.session.run("BEGIN")
        for _ in range(self.dice.randint(1, 3)):
            if self.dice.random() < 0.2:
                self.session.run(f"SAVEPOINT s; {self.change(dict(rows))}; ROLLBACK TO s")
            else:
                self.session.run(self.change(rows))
        if self.dice.random() < 0.25:
            self.session.run("ROLLBACK")
            return
        self.in_doubt = rows
        self.session.run("COMMIT")
        self.committed, self.in_doubt = rows, None

    def resume(self, session):
        """Goes on in another session, which must see just what was committed."""
        found = dict(session.rows(self.own))
        assert found in (self.committed, self.in_doubt)
        self.session, self.committed, self.in_doubt = session, found, None


class Keeper:
    """Vacuums, and with `reindex` also rebuilds each index in turn."""

    def __init__(self, session, reindex):
        self.session = session
        self.steps = []
        for kind in kinds_of(session):
            self.steps.append("VACUUM (INDEX_CLEANUP on, TRUNCATE off) docs")
            self.steps += [f"REINDEX INDEX CONCURRENTLY docs_{kind.column}"] * reindex
        self.turn = 0

    def __call__(self):
        self.session.run(self.steps[self.turn % len(self.steps)])
        self.turn += 1


def assert_among(found, truth, k, exact):
    """`truth` has every row's id and distance, nearest first. Ties may come in any order: after a
    HOT update, an index knows a row by the place of its first version."""
    assert len(found) == min(k, len(truth))
    assert len({id for id, _ in found}) == len(found), "a row came twice"
    assert not set(found) - set(truth), "a row is dead, or is another version"
    distances = [distance for _, distance in found]
    assert distances == ([d for _, d in truth[:k]] if exact else sorted(distances))


class Reader:
    def __init__(self, session, seed=0, table="docs"):
        self.session = session
        self.table = table
        self.dice = random.Random(seed)
        self.kinds = kinds_of(session)
        self.turn = seed
        self.index_scans = 0
        session.run("LOAD 'quarry'")

    def __call__(self):
        """Compares the next kind of index, exactly and not in turn."""
        self.turn += 1
        kind = self.kinds[self.turn % len(self.kinds)]
        exact = not kind.approximate or self.turn // len(self.kinds) % 2 == 0
        self.compare(kind, self.dice.choice([1, 10, 100, EVERY_ROW]), exact)

    def compare_every_row(self):
        """For a table at rest, where the planner can use each index."""
        before = self.index_scans
        for kind in self.kinds:
            self.compare(kind, EVERY_ROW, exact=True)
        assert self.index_scans == before + len(self.kinds)

    def compare(self, kind, k, exact):
        db = self.session
        query = db.value(f"SELECT {kind.value(self.dice.randrange(2000) * 50 + 1)}::text")
        with db.connection.transaction():
            db.run(f"""SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                       SET LOCAL quarry.target_recall = {1 if exact else 0.8}""")
            self.compare_scan(kind, query, k, exact)
            if kind is TENSORS:
                self.compare_tensor_functions(query, k)
            else:
                self.compare_vector_functions(kind, query.translate({91: "{", 93: "}"}), k, exact)

    def truth(self, kind, distance):
        """By a scan and a sort: no index serves "+ 0"."""
        return self.session.rows(f"""SELECT id, ({distance}) + 0 FROM {self.table}
                                     WHERE {kind.column} IS NOT NULL ORDER BY 2""")

    def compare_scan(self, kind, query, k, exact):
        distance = f"{kind.column} {OPERATORS[kind.metric]} '{query}'"
        truth = self.truth(kind, distance)
        scan = f"""SELECT id, {distance} FROM {self.table}
                   WHERE {kind.column} IS NOT NULL ORDER BY 2 LIMIT {k}"""
        self.session.run("SET LOCAL enable_sort = off")
        self.index_scans += "Order By" in str(self.session.rows(f"EXPLAIN {scan}"))
        assert_among(self.session.rows(scan), truth, k, exact)
        self.session.run("SET LOCAL enable_sort = on")

    def compare_tensor_functions(self, query, k):
        truth = self.truth(TENSORS, f"-quarry.tensor_match(tensors, '{query}')")
        search = f"SELECT id, -score FROM quarry.tensor_search('{self.table}', '{query}', {k})"
        assert_among(self.session.rows(search), truth, k, exact=True)

    def compare_vector_functions(self, kind, query, k, exact):
        db, table, column = self.session, self.table, kind.column
        truth = self.truth(kind, f"{column}::real[] {OPERATORS[kind.metric]} '{query}'::real[]")
        found = db.rows(f"SELECT * FROM quarry.knn('{table}', '{query}', {k}, '{column}')")
        assert_among(found, truth, k, exact)

        # A job over the whole index has another way to tell the visible rows.
        sizes = f"quarry.kmeans_fit('{table}', 1, '{column}', max_iterations => 0)"
        db.run("SET LOCAL client_min_messages = error")
        with ONE_FIT:
            assert db.value(f"SELECT sizes FROM {sizes}") == [len(truth)]
