"""Whatever is wrong with an index's file, the error says to REINDEX it, and that mends it."""

import random
import struct
from collections import Counter

import psycopg
import pytest
from harness import OPERATORS, STRESS, as_server, cpu_only, scaled
from kinds import TENSORS, Reader, define_values, kinds_of

pytestmark = [pytest.mark.fault, pytest.mark.sanitized]

PAGE = 8192
CONTENT = 24  # where a page's own bytes start
META, DIRECTORY, SEGMENT, ENTRIES, CODES, VALUES, HEAP, BLOB = range(1, 9)
ROWS = 300


class Victims:
    """Small tables of one index each, so that one restart serves many kinds of damage."""

    def __init__(self, cluster, checksums):
        self.cluster = cluster
        self.db = cluster.start().session()
        self.checksums = checksums
        self.tables = {}
        define_values(self.db, 50)

    def add(self, kind, damage):
        """damage(file) changes the bytes of a new index."""
        table = f"t{len(self.tables)}"
        self.db.run(f"""
            CREATE TABLE {table} WITH (autovacuum_enabled = off) AS
                SELECT i::bigint AS id, {kind.value("i")} AS {kind.column}
                FROM generate_series(1, {ROWS}) i;
            {kind.index(table).replace("lists = 24", "lists = 2")}""")
        path = self.db.value(f"SELECT pg_relation_filepath('{table}_{kind.column}')")
        self.tables[table] = (kind, self.cluster.folder / path, damage)
        return table

    def strike(self):
        change = (self.db.value("SHOW data_checksums") == "on") != self.checksums
        self.cluster.stop("fast")
        if change:
            switch = "--enable" if self.checksums else "--disable"
            as_server("pg_checksums", switch, "--no-sync", "-D", self.cluster.folder)
        for _, path, damage in self.tables.values():
            file = bytearray(path.read_bytes())
            damage(file)
            path.write_bytes(file)
        self.db = self.cluster.start().session(options="-c enable_seqscan=off")

    def uses(self, table):
        """The statements that read or write an index, a search first."""
        kind = self.tables[table][0]
        index, query = f"'{table}_{kind.column}'", kind.value(1)
        operator = OPERATORS[kind.metric]
        search = "tensor_search('{}', {}, 999)" if kind is TENSORS else "knn('{}', {}::real[], 999)"
        return [
            f"SELECT quarry.{search.format(table, query)}",
            f"SET quarry.processor = auto; SELECT quarry.{search.format(table, query)}",
            f"SELECT id FROM {table} ORDER BY {kind.column} {operator} {query} LIMIT 3",
            f"SET quarry.processor = {self.cluster.processor}",
            f"SELECT id FROM {table} ORDER BY {kind.column} {operator} {query} LIMIT 3",
            f"SELECT id FROM {table} ORDER BY {kind.column} {operator} {query}",
            *[f"SELECT quarry.kmeans_fit('{table}', 2)"] * (kind is not TENSORS),
            f"SELECT quarry.prewarm({index}), quarry.index_info({index})",
            f"SELECT quarry.recall({index}, 3, 5)",
            "TABLE quarry.cache",
            f"DELETE FROM {table} WHERE id < 9",
            f"VACUUM (INDEX_CLEANUP on, TRUNCATE off) {table}",
            f"INSERT INTO {table} SELECT i, {kind.value('i')} FROM generate_series(1001, 1030) i",
            f"SELECT quarry.{search.format(table, query)}",
        ]

    def complaints(self, table):
        found = []
        for sql in self.uses(table):
            try:
                self.db.run(sql)
            except psycopg.Error as error:
                assert not self.db.connection.closed, sql
                found.append(error)
        return found

    def assert_mended(self, table):
        kind, path, _ = self.tables[table]
        assert path.stat().st_size < 2000 * PAGE, "an insert went where the damage pointed"
        self.db.run(f"REINDEX TABLE {table}")
        Reader(self.db, table=table).compare(kind, 10, exact=True)


def pages_of(file, kind):
    """An index that lacks a kind has its heap or its values in their place."""
    found = [at for at in range(0, len(file), PAGE) if file[at + PAGE - 4] == kind]
    return found or pages_of(file, HEAP if kind != HEAP else VALUES)


def put(kind, offset, value):
    """Into the last page of a kind."""

    def damage(file):
        at = pages_of(file, kind)[-1] + offset
        file[at : at + len(value)] = value

    return damage


def truncate(pages):
    def damage(file):
        del file[pages * PAGE :]

    return damage


def word(number):
    return struct.pack("I", number)


KNOWN = {
    "dimensions": put(META, CONTENT + 48, word(7)),
    "magic": put(META, CONTENT, b"XXXX"),
    "format": put(META, CONTENT + 4, word(99)),
    "segments": put(META, CONTENT + 52, word(1 << 30)),
    "block": put(DIRECTORY, CONTENT + 8, word(1 << 20)),
    "slots": put(SEGMENT, CONTENT + 44, word(1 << 30)),
    "extent": put(SEGMENT, CONTENT + 80, word(1 << 20)),
    "offset": put(ENTRIES, CONTENT + 8, word(1 << 30)),
    "length": put(ENTRIES, CONTENT + 12, word(1 << 30)),
    "row": put(ENTRIES, CONTENT + 26, word(0x7000_7000)),
    "zeroed": put(VALUES, 0, bytes(PAGE)),
    "header": put(VALUES, 12, b"\xff" * 8),
    "not a number": put(VALUES, CONTENT, b"\xff" * 400),
    "quantizer": put(BLOB, CONTENT, b"\xff" * 400),
    "short": truncate(3),
    "empty": truncate(0),
}


@cpu_only
@pytest.mark.parametrize("checksums", scaled([False], [False, True]))
def test_a_damaged_index_is_an_error_that_reindex_mends(new_cluster, checksums):
    victims = Victims(new_cluster(), checksums)
    kinds = kinds_of(victims.db)
    cases = {
        victims.add(kind, damage): f"{kind.column}: {name}"
        for turn, (name, damage) in enumerate(KNOWN.items())
        for kind in (kinds if STRESS else [kinds[turn % len(kinds)]])
    }
    victims.strike()
    for table, case in cases.items():
        complaints = victims.complaints(table)
        assert complaints, case
        for error in complaints:
            assert "REINDEX" in (error.diag.message_hint or ""), f"{case}: {error}"
        victims.assert_mended(table)
    victims.cluster.forgive("page verification failed")


def scramble(seed):
    """Changes a few bytes where the counts and places are."""

    def damage(file):
        dice = random.Random(seed)
        kind, used = dice.choice(
            [
                (META, 200),
                (META, 2800),
                (DIRECTORY, 48),
                (SEGMENT, 96),
                (SEGMENT, 1700),
                (ENTRIES, 96),
                (CODES, 128),
                (VALUES, 700),
                (HEAP, 700),
                (BLOB, 400),
            ]
        )
        at = dice.choice(pages_of(file, kind)) + CONTENT + dice.randrange(used)
        if dice.random() < 0.5:
            file[at] ^= 1 << dice.randrange(8)
        else:
            at -= at % 4
            file[at : at + 4] = word(
                dice.choice([0, 1, 255, 1 << 20, (1 << 31) - 1, (1 << 32) - 1])
            )

    return damage


@cpu_only
def test_random_damage_is_unnoticed_or_an_error_that_suggests_reindex(new_cluster, tell):
    """Without checksums, a changed value may be as good as any other."""
    victims = Victims(new_cluster(), checksums=False)
    kinds = kinds_of(victims.db)
    for seed in range(scaled(30, 3000)):
        victims.add(kinds[seed % len(kinds)], scramble(seed))
    victims.strike()
    victims.db.rows("TABLE quarry.devices")
    engine, noticed, unhelpful = victims.cluster.engine, 0, Counter()
    for table in victims.tables:
        complaints = victims.complaints(table)
        noticed += bool(complaints)
        for error in complaints:
            # PostgreSQL rechecks the distances of pgvector's types, and so finds a changed value.
            if "REINDEX" not in str(error) and "tuples in wrong order" not in str(error):
                unhelpful[f"{table}: {error.diag.message_primary}"] += 1
        assert victims.cluster.engine == engine, table
        victims.assert_mended(table)
    assert not unhelpful, "\n".join(unhelpful)
    assert noticed
    tell(f"{noticed} of {len(victims.tables)} damaged indexes were found to be so")
