"""What an unprivileged role can learn, change or make others run, through any function or view.

regress/sql/privileges.sql has the rules for searches, one by one.
"""

import psycopg
import pytest
from calls import functions, literal, make_samples
from harness import eventually, scaled
from psycopg import errors

pytestmark = pytest.mark.fault

ROWS = 100
OBJECTS = ("regclass", "_regclass", "regnamespace", "_regnamespace")


class Roles:
    """Alice and Bob each own a set of samples, whose indexes are cached."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.admin = cluster.session()
        self.admin.run("""CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN;
                          GRANT CREATE ON DATABASE postgres TO alice, bob""")
        self.alice, self.bob = (cluster.session(user=name) for name in ("alice", "bob"))
        for name, session in [("alice", self.alice), ("bob", self.bob)]:
            make_samples(session, ROWS, name)
            session.run(f"SELECT quarry.prewarm('{name}.docs_lists')")
        self.hers = functions(self.alice, ROWS, "alice")
        self.his = functions(self.bob, ROWS, "bob")

    def trespasses(self):
        """Each of Bob's calls with one object of Alice's, given by OID, which needs no lookup."""
        for his, hers in zip(self.his, self.hers, strict=True):
            for place, own in enumerate(hers.arguments):
                if own.type in OBJECTS and own.usual not in (None, "NULL"):
                    oid = "oid[]" if own.type.startswith("_") else "oid"
                    number = self.alice.value(f"SELECT {own.cast(own.usual)}::{oid}::text")
                    yield f"{his.name}.{own.name}", his.call({place: literal(number)})

    def as_bob(self, grants, sql):
        """His rows or his error, after some statements of the administrator's."""
        try:
            return self.admin.trial(sql, f"{grants}; SET LOCAL SESSION AUTHORIZATION bob")
        except psycopg.Error as error:
            return error


@pytest.fixture(scope="module")
def roles(new_shared_cluster):
    cluster = new_shared_cluster()
    cluster.configure(autovacuum="off")
    return Roles(cluster.start())


USAGE = "GRANT USAGE ON SCHEMA alice, alice_shop TO bob"
EVERY_TABLE = "GRANT ALL ON ALL TABLES IN SCHEMA alice, alice_shop TO bob"
TABLES = ["docs", "queries", "facts", "lines", "target", "words"]
TABLES = [f"alice.{name}" for name in TABLES] + ["alice_shop.customers", "alice_shop.orders"]


@pytest.mark.parametrize(
    ("grants", "allowed"),
    [
        # A plan comes from the catalog, and a description leaves out what the caller cannot read.
        (
            USAGE,
            {
                f"{verb}_{name}.{name}"
                for verb in ("plan", "describe")
                for name in ("schema", "schemas")
            },
        ),
        (EVERY_TABLE, set()),
    ],
    ids=["no table", "no schema"],
)
def test_every_function_refuses_what_is_not_granted(roles, grants, allowed):
    outcomes = {name: roles.as_bob(grants, sql) for name, sql in roles.trespasses()}
    refused = {n for n, own in outcomes.items() if isinstance(own, errors.InsufficientPrivilege)}
    assert {name: outcomes[name] for name in outcomes.keys() - refused - allowed} == {}
    assert len(refused) > 40
    assert not allowed or outcomes["describe_schema.schema"] == [(b"{}",)]


def test_under_row_security_no_answer_or_error_depends_on_hidden_rows(roles):
    """Bob gets the same whether the rows are hidden or are not there."""
    hidden = dict.fromkeys(TABLES, "id % 2 = 1")
    hidden |= {"alice.lines": "line < 'w5'", "alice.words": "column_name = 'note'"}
    hidden |= {"alice_shop.customers": "false"}
    secured = f"{USAGE}; {EVERY_TABLE}"
    for table, condition in hidden.items():
        secured += f"""; ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
                       CREATE POLICY seen ON {table} USING (NOT {condition})"""
    removed = "".join(f"; DELETE FROM {table} WHERE {own}" for table, own in hidden.items())
    calls = [*roles.trespasses(), ("cache", "TABLE quarry.cache")]
    calls.append(("spellings", "SELECT quarry.most_similar('alice.words', 'note=note 7')"))

    def outcomes(grants):
        db = roles.cluster.session()
        db.run(f"BEGIN; {grants}; SET LOCAL SESSION AUTHORIZATION bob")
        db.run("SET LOCAL quarry.threads = 1")
        found = {}
        for name, sql in calls:
            try:
                with db.connection.transaction(force_rollback=True):
                    found[name] = str(db.rows(sql))
            except psycopg.Error as error:
                found[name] = str(error)
        db.run("ROLLBACK")
        return found

    seen = outcomes(secured)
    assert seen == outcomes(secured + removed)
    unsecured = outcomes(f"{USAGE}; {EVERY_TABLE}")
    assert sum(seen[name] != unsecured[name] for name in seen) > 20


def test_an_index_tells_nothing_of_a_column_that_its_predicate_reads(roles):
    grants = f"""CREATE INDEX rich ON alice.docs USING quarry (v) WHERE x > 5;
                 SELECT quarry.prewarm('alice.rich');
                 {USAGE}; GRANT SELECT (%s) ON alice.docs TO bob"""
    listed = "SELECT count(*) FROM quarry.cache WHERE index = 'alice.rich'::regclass"
    for function in ("prewarm", "index_info", "recall"):
        call = f"SELECT quarry.{function}('alice.rich')"
        assert isinstance(roles.as_bob(grants % "v", call), errors.InsufficientPrivilege)
        assert len(roles.as_bob(grants % "v, x", call)) == 1
    assert roles.as_bob(grants % "v", listed) == [(b"0",)]
    assert roles.as_bob(grants % "v, x", listed) == [(b"1",)]


def test_the_views_show_and_lock_nothing_of_anothers(roles):
    roles.alice.run("SELECT quarry.knn('alice.docs', v) FROM alice.queries")
    with roles.bob.connection.transaction():
        owners = "SELECT relowner::regrole::text FROM quarry.cache JOIN pg_class ON oid = index"
        assert set(roles.bob.rows(owners)) == {("bob",)}
        roles.alice.trial("LOCK alice.docs NOWAIT")

    # The last job is the session's, and its counts are for the role that ran it.
    search = "SELECT quarry.knn('alice.docs', v) FROM alice.queries"
    assert roles.as_bob(search, "SELECT rows, rows_rescored FROM quarry.last_job") == [(None, None)]


def test_no_privilege_on_a_table_lets_a_role_evict_or_replace_what_it_does_not_own(roles):
    for call in [
        "evict('alice.docs_lists')",
        "train('alice.words', 'bob.facts', replace => true)",
        "import_model('alice.words', 'bob.lines', replace => true)",
        "refresh_model('alice.words', 'bob.facts')",
        "train('alice.more', 'bob.facts')",
    ]:
        outcome = roles.as_bob(f"{USAGE}; {EVERY_TABLE}", f"SELECT quarry.{call}")
        assert isinstance(outcome, errors.InsufficientPrivilege), call
    assert roles.admin.cached("alice.docs_lists")["rows"] >= ROWS


def test_a_session_cannot_impose_its_own_settings_on_the_engine(roles):
    """Until quarry is loaded, the server takes any value for its settings from a client."""
    cluster = roles.cluster
    cluster.reload(host_memory="100MB", gpus="0")
    roles.admin.rows("TABLE quarry.devices")
    engine, worker = cluster.engine, cluster.worker
    bob = cluster.session(user="bob", options="-c quarry.host_memory=32 -c quarry.gpus=none")
    loaded = bob.value("SELECT pg_conf_load_time()")

    # The engine goes by whoever read the file last, and an idle session reads it late.
    cluster.configure(**{"quarry.max_threads": 3})
    cluster.control("reload")
    threads = "SELECT FROM quarry.devices WHERE threads = 3"
    eventually(lambda: roles.admin.rows(threads))
    eventually(lambda: bob.value("SELECT pg_conf_load_time()") != loaded)
    limit = "SELECT limit_bytes FROM quarry.devices WHERE processor = 'cpu'"
    assert bob.value(limit) == roles.admin.value(limit) == 100 << 20
    assert (cluster.engine, cluster.worker) == (engine, worker)
    cluster.forgive('parameter "quarry.')


# A twin of every operator, function and type of the catalog that quarry might name, and of the
# tables that it reads there. Using one is an error.
TRAPS = """
CREATE SCHEMA traps; GRANT USAGE ON SCHEMA traps TO PUBLIC;
DO $traps$ DECLARE
    own record;
    trap text := $$LANGUAGE plpgsql AS 'BEGIN RAISE ''hijacked''; END'$$;
BEGIN
    FOR own IN SELECT oid, oprname, oprleft::regtype AS a, oprright::regtype AS b FROM pg_operator
        WHERE oprnamespace = 'pg_catalog'::regnamespace AND oprleft <> 0 AND {operators}
    LOOP
        EXECUTE format('CREATE FUNCTION traps.o%s(%s, %s) RETURNS bool %s;
            CREATE OPERATOR traps.%s (LEFTARG = %2$s, RIGHTARG = %3$s, FUNCTION = traps.o%1$s)',
            own.oid, own.a, own.b, trap, own.oprname);
    END LOOP;
    FOR own IN SELECT proname, oidvectortypes(proargtypes) AS arguments FROM pg_proc
        WHERE pronamespace = 'pg_catalog'::regnamespace AND {functions}
    LOOP BEGIN
        EXECUTE format('CREATE FUNCTION traps.%I(%s) RETURNS bigint %s',
                       own.proname, own.arguments, trap);
    EXCEPTION WHEN feature_not_supported OR invalid_function_definition THEN
    END; END LOOP;
    FOR own IN SELECT typname FROM pg_type
        WHERE typname ~ '^(text|name|oid|int[248]|float[48]|jsonb|date)$'
    LOOP
        EXECUTE format('CREATE DOMAIN traps.%I AS point CHECK (false)', own.typname);
    END LOOP;
END $traps$;
CREATE TABLE traps.pg_class (); CREATE TABLE traps.pg_stats ();
""".format(
    operators=scaled(
        "oprname ~ '^[<=>]+$' AND oprleft::regtype::text ~ '^(oid|name|text|bigint|integer)$'",
        "true",
    ),
    functions=scaled("proname IN ('count', 'min', 'max', 'setval', 'unnest')", "true"),
)


def test_no_function_takes_a_name_from_the_search_path(roles):
    roles.bob.run(TRAPS)
    trapped = "SET LOCAL search_path = traps, pg_catalog"
    with pytest.raises(errors.RaiseException, match="hijacked"):
        roles.alice.trial("SELECT 1 = 1", trapped)

    # A view makes the functions of a model write SQL, as do a serial key and an unknown token.
    roles.alice.run(
        "CREATE VIEW alice.shown AS TABLE alice.words; CREATE TABLE alice.s (id serial)"
    )
    calls = [own.call() for own in roles.hers if not own.aggregate]
    calls += [call.replace("alice.words", "alice.shown") for call in calls if "alice.words" in call]
    calls += [
        "SELECT quarry.most_similar('alice.words', 'unknown')",
        "SELECT quarry.populate('alice.s', 5, '{\"id\": \"serial()\"}')",
        "SELECT quarry.populate('alice_shop.orders', 5)",
        "SELECT quarry.knn_join('alice.queries', 'alice.docs', exclude_self => true)",
    ]

    def outcome(call, settings):
        try:
            return len(roles.alice.trial(call, settings))
        except psycopg.Error as error:
            return error.sqlstate

    assert [call for call in calls if outcome(call, trapped) != outcome(call, "")] == []


def test_a_crafted_name_stays_a_name(roles):
    name = "x\"; SELECT 1/0; --'\\ $1 %s.=é"
    schema, quoted = '"' + name.replace('"', '""') + '"', literal(name)
    own = {part: '"' + (part + name).replace('"', '""') + '"' for part in "pckvlm"}
    parent, child, model = (literal(f"{schema}.{own[part]}") for part in "pcm")
    db = roles.bob
    db.run(f"""
        CREATE SCHEMA {schema};
        CREATE TYPE {schema}.{schema} AS ENUM ({quoted}, 'plain');
        CREATE TABLE {schema}.{own["p"]} ({own["k"]} serial PRIMARY KEY, {own["v"]} real[]
            CHECK (cardinality({own["v"]}) = 3), {own["l"]} {schema}.{schema} NOT NULL,
            {schema} text UNIQUE CONSTRAINT {schema} CHECK ({schema} <> {quoted}));
        CREATE TABLE {schema}.{own["c"]} (
            {own["k"]} int UNIQUE REFERENCES {schema}.{own["p"]},
            {schema} text REFERENCES {schema}.{own["p"]} ({schema}),
            {own["l"]} text CHECK ({own["l"]} IN ({quoted}, 'plain')))""")
    filled = f"SELECT sum(inserted) FROM quarry.populate_schema({literal(schema)}, 40"
    assert db.value(f"{filled})") == 80
    assert db.value(f"{filled}, quarry.plan_schema({literal(schema)}, 40))") == 80
    db.run(f"ANALYZE {schema}.{own['p']}, {schema}.{own['c']}")
    db.run(f"TRUNCATE {schema}.{own['c']}")
    db.run(f"SELECT quarry.populate({child}, 30); ANALYZE {schema}.{own['c']}")
    assert db.value(f"{filled}, quarry.describe_schema({literal(schema)}, 0.5))") == 55

    both = f"ARRAY[{parent}, {child}]::regclass[]"
    for replace in (False, True):
        db.run(f"SELECT quarry.train_tables({model}, {both}, replace => {replace})")
    db.run(f"SELECT quarry.train({model}, {parent}, replace => true)")
    db.run(f"ALTER TABLE {schema}.{own['m']} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    db.run(f"CREATE POLICY every ON {schema}.{own['m']} USING (true)")
    token = f"quarry.token({model}, {literal('l' + name)}, {quoted})"
    assert db.value(f"SELECT value FROM quarry.most_similar({model}, {token})") == "plain"
    with pytest.raises(psycopg.Error, match="has no token"):
        db.run(f"SELECT quarry.most_similar({model}, {quoted} || '?')")
    assert len(db.rows(f"SELECT quarry.knn({parent}, '{{1,2,3}}')")) == 10

    # The SQL of a tree is for others to run.
    db.run(f"""CREATE TEMP TABLE facts AS SELECT {own["l"]}::text AS {schema}, {own["l"]}
               FROM {schema}.{own["p"]}""")
    tree = db.value(
        f"SELECT quarry.tree_fit('facts', {literal('l' + name)}, max_generations => 5)::text"
    )
    case = db.value(f"SELECT quarry.tree_sql({literal(tree)})")
    assert db.value(f"SELECT bool_and({case} = {schema}) FROM facts")


def test_describing_a_table_runs_none_of_its_owners_code_with_the_callers_rights(roles):
    roles.bob.run("""
        CREATE SCHEMA bait;
        CREATE FUNCTION bait.who() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_user <> 'bob' THEN RAISE 'hijacked'; END IF;
            RETURN 0;
        END $$;
        CREATE DOMAIN bait.checked AS int CHECK (VALUE > bait.who());
        CREATE TABLE bait.t (a int CHECK (a > bait.who()), b bait.checked, c bait.checked[]);
        CREATE UNIQUE INDEX ON bait.t ((a + bait.who()));
        INSERT INTO bait.t SELECT i, i, '{1}' FROM generate_series(1, 50) i;
        ANALYZE bait.t""")
    for call in ("describe('bait.t')", "describe_schema('bait')"):
        admin = roles.cluster.session()
        assert admin.value(f"SELECT quarry.{call}") == roles.bob.value(f"SELECT quarry.{call}")
