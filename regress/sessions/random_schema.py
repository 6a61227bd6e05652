"""Seeded random schemas, of the kinds that populate_schema fills with no configuration."""

import random
from dataclasses import dataclass, field
from itertools import pairwise

KEY_TYPES = ["int", "bigint", "smallint", "uuid", "text", "varchar(6)", "numeric(9,2)", "date"]
PLAIN = [
    "int CHECK ({} BETWEEN -5 AND 5)",
    "bigint NOT NULL CHECK ({} > 1e12)",
    "numeric(4,1) CHECK ({0} >= 0.5 AND {0} <> 7)",
    "real CHECK ({} < 0)",
    "varchar(3) CHECK ({} IN ('a', 'b''c', ''))",
    "text CHECK (length({}) > 50)",
    "char(4)",
    "date CHECK ({} > '2100-02-28')",
    "timestamptz DEFAULT now()",
    "boolean NOT NULL",
    "public.mood",
    "public.percent",
    "int[]",
    "jsonb",
    "interval",
    "text CHECK ({} ~ '^[A-Z]{{2}}[0-9]+$')",
    "varchar(40) NOT NULL CHECK ({} LIKE 'https://%')",
    "char(2) NOT NULL CHECK (upper({}) IN ('AA', 'BB'))",
    "jsonb NOT NULL CHECK (jsonb_typeof({}) = 'array')",
    "int NOT NULL DEFAULT 0 CHECK ({} > 0)",
    "public.mood NOT NULL DEFAULT 'calm'",
    "public.ltree",
    "public.hstore NOT NULL",
]
# The columns, and a constraint on them.
TOGETHER = [
    (["int", "text", "date"], "CHECK (num_nonnulls({}, {}, {}) = 1)"),
    (["public.mood NOT NULL", "text"], "CHECK ({} <> 'sad' OR {} IS NOT NULL)"),
    (["boolean NOT NULL", "timestamp"], "CHECK ({} = ({} IS NULL))"),
    (["tstzrange NOT NULL"], "EXCLUDE USING gist ({} WITH &&)"),
    (["date NOT NULL", "date NOT NULL"], "EXCLUDE USING gist (daterange({}, {}) WITH &&)"),
]
ORDERED = ["smallint", "int", "numeric(5,2)", "float8", "date", "timestamp(0)", "timestamptz"]
SMALL = ["boolean", "public.mood", "char(1)", "int CHECK ({} IN (2, 4, 8))"]
NAMES = ["email", "Price", "created_at", "city", "first name", "qty", "order", 'a"b', "x", "y", "z"]
TYPES = """CREATE EXTENSION ltree; CREATE EXTENSION hstore;
    CREATE TYPE public.mood AS ENUM ('sad', 'calm', 'glad');
    CREATE DOMAIN public.percent AS numeric(5,2) NOT NULL CHECK (VALUE BETWEEN 0 AND 100)"""


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@dataclass
class Table:
    name: str
    columns: dict = field(default_factory=dict)
    key: list = field(default_factory=list)
    constraints: list = field(default_factory=list)
    indexes: list = field(default_factory=list)
    partitioned: bool = False

    def add(self, rng, definition):
        name = rng.choice(NAMES)
        while quoted(name) in self.columns:
            name += "2"
        self.columns[quoted(name)] = definition.format(quoted(name))
        return quoted(name)

    def type_of(self, column):
        return self.columns[column].split(" ")[0].replace("serial", "int")


class RandomSchema:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.tables = [Table(quoted(name)) for name in rng.sample("aBcDeFg", rng.randint(2, 6))]
        self.foreign_keys = []
        for number, table in enumerate(self.tables):
            self._add_key(table, self.tables[:number])
        for number, table in enumerate(self.tables):
            self._add_references(table, number)
            self._add_columns(table)

    def _refer(self, table, parent, not_null, shared=None):
        """Adds the columns of a foreign key, of which the first may be there already."""
        columns = [shared] if shared else []
        for column in parent.key[len(columns) :]:
            columns.append(table.add(self.rng, parent.type_of(column) + " NOT NULL" * not_null))
        timing = self.rng.choice(["", "", "DEFERRABLE", "INITIALLY DEFERRED"])
        self.foreign_keys.append(
            f"ALTER TABLE {table.name} ADD FOREIGN KEY ({', '.join(columns)}) "
            f"REFERENCES {parent.name} {timing}"
        )
        return columns

    def _add_key(self, table, earlier):
        rng = self.rng
        parents = rng.choice([0, 0, 0, 1, 1, 2]) if earlier else 0
        for _ in range(parents):
            table.key += self._refer(table, rng.choice(earlier), True)
        for _ in range(rng.choice([[1, 1, 2], [0, 1, 1], [0, 0, 1]][parents])):
            table.key.append(table.add(rng, rng.choice([*KEY_TYPES, "serial", *SMALL[:3]])))
        table.constraints.append(f"PRIMARY KEY ({', '.join(table.key)})")
        table.partitioned = rng.random() < 0.2

    def _add_references(self, table, number):
        """To any table, so there are cycles. Only nullable keys share a column."""
        rng = self.rng
        for _ in range(rng.choice([0, 1, 1, 2])):
            parent = rng.choice(self.tables)
            alike = table.type_of(table.key[0]) == parent.type_of(parent.key[0])
            if alike and len(parent.key) > 1 and len(table.key) > 1 and rng.random() < 0.7:
                self._refer(table, parent, False, table.key[0])
                continue
            columns = self._refer(table, parent, rng.random() < 0.5)
            if self.tables.index(parent) < number and not table.partitioned and rng.random() < 0.3:
                small = [table.add(rng, rng.choice(SMALL)) for _ in range(rng.randint(0, 1))]
                table.constraints.append(f"UNIQUE ({', '.join(columns + small)})")

    def _add_columns(self, table):
        rng = self.rng
        for definition in rng.sample(PLAIN, rng.randint(0, 4)):
            table.add(rng, definition)
        if rng.random() < 0.4:
            kind = rng.choice(ORDERED)
            chain = [table.add(rng, kind) for _ in range(rng.randint(2, 3))]
            rng.shuffle(chain)
            for left, right in pairwise(chain):
                table.constraints.append(f"CHECK ({left} {rng.choice(['<', '<=', '<>'])} {right})")
        if not table.partitioned and rng.random() < 0.3:
            table.add(rng, rng.choice(KEY_TYPES) + " UNIQUE")
        for kinds, constraint in rng.sample(TOGETHER, rng.randint(0, 2)):
            if not (table.partitioned and constraint.startswith("EXCLUDE")):
                table.constraints.append(
                    constraint.format(*(table.add(rng, kind) for kind in kinds))
                )
        if not table.partitioned and rng.random() < 0.3:
            key, picks = table.add(rng, rng.choice(SMALL)), table.add(rng, "boolean")
            table.indexes.append(f"CREATE UNIQUE INDEX ON {table.name} ({key}) WHERE {picks}")

    def statements(self):
        for table in self.tables:
            parts = [f"{name} {kind}" for name, kind in table.columns.items()] + table.constraints
            by = f"PARTITION BY HASH ({table.key[0]})" * table.partitioned
            yield f"CREATE TABLE {table.name} ({', '.join(parts)}) {by}"
            yield from table.indexes
            for rest in range(2 * table.partitioned):
                yield (
                    f'CREATE TABLE {table.name[:-1]}{rest}" PARTITION OF {table.name} '
                    f"FOR VALUES WITH (MODULUS 2, REMAINDER {rest})"
                )
        yield from self.foreign_keys
