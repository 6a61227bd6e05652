"""No argument crashes a backend or the engine: each ends in an answer or in an error of its own.

A short run takes a seeded sample of each sweep, and a long one all or much more of it.
"""

import json
import random
import time
from collections import Counter

import odd_values as odd
import psycopg
import pytest
from calls import functions, literal, make_samples
from harness import eventually, scaled

pytestmark = [pytest.mark.fault, pytest.mark.sanitized]

ROWS = 200


class Sweep:
    """Runs statements as a role that owns only the samples, and keeps what went wrong."""

    def __init__(self, cluster):
        self.cluster = cluster
        cluster.session().run("""
            CREATE ROLE sweeper LOGIN; GRANT CREATE ON DATABASE postgres TO sweeper;
            CREATE FOREIGN DATA WRAPPER no_handler;
            CREATE SERVER nowhere FOREIGN DATA WRAPPER no_handler;
            GRANT USAGE ON FOREIGN SERVER nowhere TO sweeper""")
        self.db = self.connect()
        make_samples(self.db, ROWS)
        self.relations = odd.make_odd_relations(self.db)
        self.functions = functions(self.db, ROWS)

    def begin(self):
        self.db.rows("TABLE quarry.devices")
        self.engine = self.cluster.engine
        self.dice = random.Random(1)
        self.faults, self.outcomes, self.times = [], Counter(), []

    def assert_unharmed(self, tell):
        tell(f"statements, by class of SQLSTATE: {dict(sorted(self.outcomes.items()))}")
        for seconds, sql in sorted(self.times)[-5:]:
            tell(f"{seconds:.1f} s: {sql}")
        self.cluster.forgive("k is ")
        assert not self.faults, "\n".join(self.faults[:60])
        assert self.cluster.engine == self.engine
        assert 0 < self.outcomes["00"] < self.outcomes.total(), "all ended alike"

    def connect(self):
        try:
            return self.cluster.session(user="sweeper", options="-c client_min_messages=error")
        except psycopg.OperationalError:
            return None

    def some(self, values, short, long=None):
        values = list(values)
        return self.dice.sample(values, min(len(values), scaled(short, long or len(values))))

    def run(self, sql):
        """Returns the SQLSTATE. Work that is merely long is cut short."""
        began, state = time.monotonic(), "00000"
        try:
            self.db.trial(sql, f"SET LOCAL statement_timeout = {scaled(50, 400)}")
        except psycopg.Error as error:
            state = error.sqlstate or "XX000"
            if state[:2] in ("XX", "58"):
                self.faults.append(f"{sql[:400]}\n  {str(error)[:200]}")
            if self.db.connection.closed:
                self.db = eventually(self.connect)
        self.times.append((time.monotonic() - began, sql[:200]))
        self.outcomes[state[:2]] += 1
        return state

    def call(self, function, changes=None):
        return self.run(f"{function.call(changes)} LIMIT 1000")


@pytest.fixture(scope="module")
def shared_sweep(new_shared_cluster):
    cluster = new_shared_cluster()
    cluster.configure(autovacuum="off", **{"quarry.host_memory": "512MB"})
    return Sweep(cluster.start())


@pytest.fixture
def sweep(shared_sweep):
    shared_sweep.begin()
    return shared_sweep


def test_every_function_with_odd_arguments(sweep, tell):
    failing = [own.name for own in sweep.functions if sweep.call(own) not in ("00000", "57014")]
    assert len(failing) < len(sweep.functions) / 10, f"{failing} need values in calls.py"
    for function in sweep.functions:
        choices = [odd.odd_values(own, sweep.relations) for own in function.arguments]
        for place, values in enumerate(choices):
            for value in [values[0], *sweep.some(values[1:], 3)]:
                sweep.call(function, {place: value})
        for _ in range(scaled(1, 20) * len(choices)):
            places = sweep.some(range(len(choices)), 2, sweep.dice.randint(2, 3))
            sweep.call(function, {place: sweep.dice.choice(choices[place]) for place in places})
    sweep.assert_unharmed(tell)


def test_trees_plans_and_models_with_one_part_damaged(sweep, tell):
    for function in sweep.functions:
        for place, argument in enumerate(function.arguments):
            if (argument.name, argument.type) in (("tree", "jsonb"), ("model", "jsonb")):
                tree = sweep.db.value(f"SELECT {argument.usual}::jsonb")
                for damaged in sweep.some(odd.damaged_documents(tree), 10):
                    sweep.call(function, {place: literal(json.dumps(damaged))})

    plan = sweep.db.value("SELECT quarry.plan_schema('samples_shop', 5)")
    for damaged in sweep.some(odd.damaged_documents(plan), 20):
        sweep.run(
            f"SELECT quarry.populate_schema('samples_shop', 5, {literal(json.dumps(damaged))})"
        )

    described = "FROM samples.words WHERE column_name = 'x' AND about IS NOT NULL"
    token, about = sweep.db.rows(f"SELECT token, about {described}")[0]
    for damaged in sweep.some(odd.damaged_documents(about), 20):
        sweep.run(f"""
            UPDATE samples.words SET about = {literal(json.dumps(damaged))} WHERE token = '{token}';
            SELECT quarry.token(m, 'x', '3'), quarry.commonality(m, 'x=3'),
                   quarry.embedding(m, '3'), quarry.embed_row(m, f),
                   quarry.explain_similarity(m, 'label=a', 'x=1e9', 1)
            FROM samples.facts f, CAST('samples.words' AS regclass) m WHERE id = 1""")
    profile = sweep.db.value(f"SELECT profile {described}")
    for damaged in sweep.some(odd.damaged_documents(profile), 20):
        sweep.run(f"""
            UPDATE samples.words SET profile = {literal(json.dumps(damaged))}
                WHERE token = '{token}';
            SELECT quarry.commonality(m, 'x=3'), quarry.embed_row(m, f),
                   quarry.explain_commonality(m, f), quarry.refresh_model(m, 'samples.facts')
            FROM samples.facts f, CAST('samples.words' AS regclass) m WHERE id = 1""")
    sweep.assert_unharmed(tell)


def test_every_generator_with_odd_constants(sweep, tell):
    for text in sweep.some(odd.odd_generators(), 150):
        columns = literal(json.dumps({"c": text, "other": "serial(-1)"}))
        sweep.run(f"SELECT quarry.generate(5, {columns}, 1)")
        for type in sweep.some(odd.TYPES, 1, 6):
            sweep.run(f"SELECT * FROM quarry.generate(5, {columns}, 1) AS g (c {type}, other int)")
    sweep.assert_unharmed(tell)


def test_tables_with_odd_constraints_are_filled_or_refused(sweep, tell):
    for table in sweep.some(odd.odd_tables(), 60, 8000):
        sweep.run(f"""CREATE TABLE vacant.t ({table}); SELECT quarry.populate_schema('vacant', 30);
                      ANALYZE vacant.t;
                      SELECT quarry.populate('vacant.t', 5, quarry.describe('vacant.t'))""")
    sweep.assert_unharmed(tell)


def test_constraints_that_ask_too_much_are_refused_or_can_be_cancelled(sweep):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="length 2147483647"):
        sweep.db.trial("""CREATE TABLE vacant.t (c text UNIQUE CHECK (length(c) = 2147483647));
                          SELECT quarry.populate('vacant.t', 1)""")

    # Weighing these against each other takes long.
    with sweep.db.connection.transaction(force_rollback=True):
        sweep.db.run(
            f"CREATE TABLE vacant.t (a int, b int, CHECK ({'a < b AND b < a AND ' * 9000} true))"
        )
        sweep.db.run("SET LOCAL statement_timeout = 200")
        with pytest.raises(psycopg.errors.QueryCanceled):
            sweep.db.run("SELECT quarry.populate('vacant.t', 1)")
