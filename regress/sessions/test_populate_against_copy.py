"""populate does what COPY does with the same rows, on both sides of every threshold.

Two schemas start alike and live through the same random history. One is filled by populate, and the
other by COPY.
"""

import json
import random
from collections import Counter

import psycopg
import pytest
from harness import Crowd, cpu_only, scaled
from test_schema import contents

pytestmark = pytest.mark.fault

# Whole pages start at 1,000 rows for each partition, and locks at 10,000.
SIZES = [1, 999, 1000, 2000, 9999, 10000, 10000]
COLUMNS = "(id bigint, a int, b int, up bigint, name text)"

KEYS = ["PRIMARY KEY (id)", "PRIMARY KEY (id) DEFERRABLE", "UNIQUE (id, a)", "CHECK (true)"]
REFERENCES = [
    "FOREIGN KEY (a) REFERENCES parent",
    "FOREIGN KEY (a) REFERENCES parent DEFERRABLE INITIALLY DEFERRED",
    "FOREIGN KEY (a, b) REFERENCES pairs",
    "FOREIGN KEY (a, b) REFERENCES pairs MATCH FULL",
    "FOREIGN KEY (a, a) REFERENCES pairs",
    "FOREIGN KEY (a) REFERENCES parent, FOREIGN KEY (a, b) REFERENCES pairs",
]
EXTRAS = [
    "CREATE INDEX ON child (slug(name))",
    "CREATE INDEX ON child (name) WHERE slug(name) > 'm'",
    "CREATE INDEX ON child (lower(name))",
    "ALTER TABLE child ADD CHECK (length(name) < 40)",
    "CREATE TRIGGER t BEFORE INSERT ON child FOR EACH ROW EXECUTE FUNCTION shift()",
    "CREATE TRIGGER a AFTER INSERT ON child FOR EACH ROW EXECUTE FUNCTION nothing()",
    """SET LOCAL session_replication_role = replica; INSERT INTO child VALUES (-1, 999, 999);
       SET LOCAL session_replication_role = origin""",
]
HELPERS = """
    CREATE EXTENSION amcheck;
    CREATE FUNCTION tidy(t text) RETURNS text IMMUTABLE LANGUAGE sql RETURN lower(t);
    CREATE FUNCTION slug(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN tidy(t); END';
    CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.a = NEW.a + (NEW.id % 5000 = 7)::int * 20; RETURN NEW; END'"""

# The first of each keeps every constraint but a repeated column's.
GENERATORS = {
    "a": ["uniform_int(1, 20)"] * 4 + ["uniform_int(1, 21)", "nullable(uniform_int(1, 20), 0.1)"],
    "b": ["uniform_int(1, 5)"] * 4 + ["uniform_int(0, 5)", "nullable(uniform_int(1, 5), 0.1)"],
    "name": ["words(1, 2)"] * 5 + ["words(1, 9)"],
}
FRAMES = [
    ("", ""),
    ("", ""),
    ("BEGIN", "COMMIT"),
    ("BEGIN", "ROLLBACK"),
    ("BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK parent, pairs", "COMMIT"),
    ("BEGIN; TRUNCATE child; LOCK parent, pairs", "COMMIT"),
    ("BEGIN; LOCK parent, pairs", "INSERT INTO parent VALUES (21) ON CONFLICT DO NOTHING; COMMIT"),
]
BETWEEN = [
    "DELETE FROM child WHERE id % 3 = 0",
    "TRUNCATE child",
    "VACUUM child",
    "SELECT",
    "SELECT",
]


def definition(dice):
    key, references = dice.choice(KEYS), dice.choice(REFERENCES)
    if key == KEYS[0] and dice.random() < 0.4:
        references += ", FOREIGN KEY (up) REFERENCES child"
    table = f"TABLE child {COLUMNS[:-1]}, {key}, {references})"
    child = dice.choice(
        [
            f"CREATE {table}",
            f"CREATE UNLOGGED {table}",
            f"""CREATE {table} PARTITION BY HASH (id);
                CREATE TABLE even PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                CREATE TABLE odd PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
            f"""CREATE {table} PARTITION BY RANGE (id);
                CREATE TABLE rest PARTITION OF child DEFAULT;
                CREATE TABLE some_ids (name text, up bigint, b int, a int, id bigint NOT NULL,
                    CONSTRAINT child_check CHECK (true));
                ALTER TABLE child ATTACH PARTITION some_ids FOR VALUES
                    FROM (1e8 + 5000) TO (3e8)""",
        ]
    )
    return f"""
        CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent SELECT generate_series(1, 20);
        CREATE TABLE pairs (x int, y int, PRIMARY KEY (x, y));
        INSERT INTO pairs SELECT x, y FROM generate_series(1, 20) x, generate_series(1, 5) y;
        {child}; {"; ".join(sorted(dice.sample(EXTRAS, dice.randrange(4)), key=EXTRAS.index))}"""


def outcome(db, schema, frame, load):
    """The SQLSTATE of a load in its transaction."""
    db.run(f"SET search_path = {schema}, public")
    try:
        db.run(frame[0] or "SELECT")
        load()
        db.run(frame[1] or "SELECT")
    except psycopg.Error as error:
        if db.connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            db.run("ROLLBACK")
        return error.sqlstate
    return "00000"


def copy(db, query):
    with db.connection.cursor().copy(f"COPY ({query}) TO STDOUT") as source:
        rows = b"".join(source)
    with db.connection.cursor().copy("COPY child FROM STDIN") as sink:
        sink.write(rows)


def assert_sound(db):
    """But for the one orphan that some tables start with."""
    db.run("SET search_path = filled, public; UPDATE child SET a = NULL, b = NULL WHERE id = -1")
    constraints = db.rows("""
        SELECT format('ALTER TABLE child ADD %s', pg_get_constraintdef(oid)) FROM pg_constraint
        WHERE conrelid = 'child'::regclass AND contype IN ('c', 'f') AND conparentid = 0""")
    assert constraints
    for (statement,) in constraints:
        db.run(statement)
    relations = "pg_class c WHERE relnamespace = 'filled'::regnamespace AND relkind"
    assert db.rows(f"SELECT verify_heapam(oid) FROM {relations} = 'r'") == []
    # From 17 on, amcheck too runs an index's functions under a search_path of its own.
    db.run("ALTER FUNCTION slug SET search_path = public")
    db.run(f"SELECT bt_index_parent_check(oid, heapallindexed => true) FROM {relations} = 'i'")
    db.run("ALTER FUNCTION slug RESET search_path")


def load_both(db, dice, first_id):
    """Every column has a generator, so that generate() knows the rows even if the load fails."""
    rows, frame = dice.choice(SIZES), dice.choice(FRAMES)
    columns = {name: dice.choice(texts) for name, texts in GENERATORS.items()}
    columns["id"] = dice.choice([f"serial({first_id})"] * 7 + [f"{first_id} + uniform_int(1, 1e7)"])
    if "serial" not in columns["id"]:  # or populate would put key() around it, for UNIQUE (id, a)
        columns["a"] = f"0 + {columns['a']}"
    columns["up"] = dice.choice(["id", "NULL", "id", "id + 1"])
    named, ranged = json.dumps(columns), "serial" not in columns["id"] or dice.random() < 0.3
    call = f"quarry.populate('child', {rows}, '{named}', 7, {1 if ranged else 'NULL'})"
    call = dice.choice([f"SELECT {call}"] * 3 + [f"DO $$BEGIN PERFORM {call}; END$$"])
    first = "1" if ranged else "(SELECT count(*) + 1 FROM child)"
    generated = f"SELECT * FROM quarry.generate({rows}, '{named}', 7, {first}) g {COLUMNS}"
    state = outcome(db, "filled", frame, lambda: db.run(call))
    # COPY checks keys after other constraints, so a row with two faults may show either.
    assert state[:2] == outcome(db, "copied", frame, lambda: copy(db, generated))[:2], (frame, call)
    return state


def load_and_copy(db, dice, first_id):
    """With the references that populate chooses. COPY must accept whatever it committed."""
    columns = f'{{"id": "serial({first_id})"}}'
    call = f"SELECT quarry.populate('child', {dice.choice(SIZES)}, '{columns}')"
    state = outcome(db, "filled", ("", ""), lambda: db.run(call))
    if state == "00000":
        db.run("SET search_path = copied, public")
        trigger = db.rows(
            "SELECT FROM pg_trigger WHERE tgrelid = 'child'::regclass AND tgname = 't'"
        )
        db.run("ALTER TABLE child DISABLE TRIGGER t" if trigger else "SELECT")
        copy(db, f"SELECT * FROM filled.child WHERE id >= {first_id}")
        db.run("ALTER TABLE child ENABLE TRIGGER t" if trigger else "SELECT")
    return state


@cpu_only
def test_random_histories_end_as_with_copy(db, tell):
    db.run(f"{HELPERS}; SET client_min_messages = warning")
    states = Counter()
    for seed in range(scaled(14, 300)):
        dice = random.Random(seed)
        tables = definition(dice)
        db.run(f"SET quarry.parallel_workers = {seed % 3}")
        for schema in ("filled", "copied"):
            db.run(f"""DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema};
                       SET search_path = {schema}, public; {tables}""")
        try:
            for step in range(1, 5):
                states[dice.choice([load_both] * 3 + [load_and_copy])(db, dice, step * 10**8)] += 1
                change = dice.choice(BETWEEN)
                changed = [
                    outcome(db, schema, ("", ""), lambda sql=change: db.run(sql))
                    for schema in ("filled", "copied")
                ]
                assert changed[0] == changed[1]
                filled, copied = contents(db, ["filled.child", "copied.child"]).values()
                assert filled == copied
            assert_sound(db)
        except (AssertionError, psycopg.Error) as error:
            error.add_note(f"seed {seed}: {tables}")
            raise
    assert {"00000", "23503"} <= states.keys()
    assert all(state[:2] in ("00", "23") for state in states), states
    tell(dict(states))


@cpu_only
def test_no_load_shares_a_key_with_concurrent_inserts(cluster, db, tell):
    """Without a unique index, which would turn a shared key into an error."""
    db.run("""CREATE SCHEMA s; CREATE SEQUENCE s.ids INCREMENT 2;
              CREATE TABLE s.plain (id bigint DEFAULT nextval('s.ids'), n int);
              CREATE TABLE s.tree (id bigint PRIMARY KEY DEFAULT nextval('s.ids'),
                                   up bigint REFERENCES s.tree);
              CREATE INDEX ON s.plain (id); CREATE EXTENSION amcheck""")
    dice = random.Random(1)
    loads = [
        "SELECT quarry.populate('s.plain', {})",
        """SELECT quarry.populate('s.plain', {}, '{{"id": "serial(1, 2)"}}')""",
        "SELECT quarry.populate('s.tree', {})",
        "SELECT quarry.populate_schema('s', {})",
    ]
    loader, drawer, inserter = (cluster.session() for _ in range(3))
    drawn = []

    def load():
        sql = dice.choice(loads).format(dice.choice([0, 1, 50, 3000]))
        loader.run(f"BEGIN; {sql}; {dice.choice(['COMMIT', 'COMMIT', 'ROLLBACK'])}")

    def draw():
        drawn.extend(drawer.value("SELECT array_agg(nextval('s.ids')) FROM generate_series(1, 5)"))

    with Crowd(load, draw, lambda: inserter.run("INSERT INTO s.plain DEFAULT VALUES")) as crowd:
        crowd.advance(40, seconds=scaled(0, 30))
    keys = drawn + [
        key for (key,) in db.rows("SELECT id FROM s.plain UNION ALL SELECT id FROM s.tree")
    ]
    assert len(set(keys)) == len(keys)
    assert {key % 2 for key in keys} == {1}
    assert drawn == sorted(drawn)
    assert db.value("SELECT nextval('s.ids')") > max(keys)
    db.run("ALTER TABLE s.tree ADD FOREIGN KEY (up) REFERENCES s.tree")
    db.run("SELECT bt_index_check('s.tree_pkey', true)")
    tell(f"{crowd.counts} loads, draws and inserts")
