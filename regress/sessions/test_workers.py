"""Parallel workers change how fast a job reads, and nothing else."""

import os
import re
import signal

import psycopg
import pytest
from harness import cpu_only, eventually

QUERY = "(SELECT vector FROM quarry.generate_vectors(1, 24, 9))"
MODEL = "quarry.kmeans_fit('seeds', {})"

# Wide rows, so that few of them fill many pages. Some are NULL, deleted or updated.
FACTS = """
    CREATE TABLE seeds AS SELECT * FROM quarry.generate_vectors(400, 24, 3);
    CREATE TABLE queries AS SELECT * FROM quarry.generate_vectors(40, 24, 4);
    CREATE TABLE facts (gone int, id bigint, v real[], items text[], amounts numeric[], basket text,
        item int, x float8, price numeric, colour text, class text, t quarry.tensor)
        WITH (fillfactor = 20, autovacuum_enabled = off);
    ALTER TABLE facts DROP gone;
    INSERT INTO facts
    SELECT id, CASE WHEN id % 97 > 0 THEN vector END,
           ARRAY['a' || id % 3, 'b' || id % 7, 'c' || id / 900],
           ARRAY[round(id % 4, (id / 500 % 3)::int), id % 5], 'basket ' || id % 1500, id * id % 23,
           vector[1], CASE WHEN id = 11000 THEN 1e40 ELSE id % 50 END, 'colour ' || id / 1000,
           CASE WHEN id % 53 > 0 THEN (vector[1] > 0) || ' ' || id / 5000 END,
           quarry.to_tensor('(w' || id % 31 || ' w' || id % 17 || ')')
    FROM quarry.generate_vectors(12000, 24, 1, 20);
    DELETE FROM facts WHERE id % 11 = 0 AND id <> 11000;
    UPDATE facts SET item = item + 1 WHERE id % 13 = 0;
    ALTER TABLE facts ADD late int DEFAULT 7;

    CREATE VIEW filtered AS SELECT id + late AS id, v[:] AS v, items, amounts, basket, item, x,
        price, colour, class, t FROM facts WHERE id % 3 > 0;
    CREATE TABLE parted (LIKE facts) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (4000)
        WITH (fillfactor = 20);
    CREATE TABLE high (late int, t quarry.tensor, class text, colour text, price numeric, x float8,
        item int, basket text, amounts numeric[], items text[], v real[], id bigint)
        WITH (fillfactor = 20);
    ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (4000) TO (MAXVALUE);
    INSERT INTO parted SELECT * FROM facts;
    CREATE TABLE tree AS
        SELECT quarry.tree_fit('facts', 'class', '{x, colour}', max_generations => 5) tree;
    ANALYZE"""

JOBS = {
    "knn": f"SELECT * FROM quarry.knn('{{}}', {QUERY}, 20, 'v')",
    "knn_join": "SELECT * FROM quarry.knn_join('queries', '{}', 3, 'v')",
    "tensor_search": "SELECT * FROM quarry.tensor_search('{}', quarry.to_tensor('(w3 w4)'), 30)",
    "kmeans_fit": "SELECT sizes, iterations FROM quarry.kmeans_fit('{}', 12, 'v')",
    "kmeans_assign": f"""SELECT * FROM quarry.kmeans_assign('{{}}', {MODEL.format(5)}, 'v')
                         ORDER BY 1""",
    "kmeans_assign, many": f"""SELECT * FROM quarry.kmeans_assign('{{}}', {MODEL.format(200)}, 'v')
                               ORDER BY 1""",
    "lsh_hash": "SELECT * FROM quarry.lsh_hash('{}', 20, 1, 'v') ORDER BY 1",
    "itemsets": "SELECT * FROM quarry.frequent_itemsets('{}', 0.002, 'items')",
    "itemsets, equal numbers": "SELECT * FROM quarry.frequent_itemsets('{}', 0.002, 'amounts')",
    "itemsets, long form": "SELECT * FROM quarry.frequent_itemsets('{}', 0.05, 'item', 'basket')",
    "tree_fit": """SELECT quarry.tree_fit('{}', 'class', '{{x, price, colour}}',
                                          max_generations => 8)""",
    "tree_fit, inferred": "SELECT quarry.tree_fit('{}', 'item', max_depth => 1, population => 2)",
    "tree_fit, linear": """SELECT quarry.tree_fit('{}', 'x', '{{item, price, colour}}',
        max_generations => 1, population => 4, leaf_model => 'linear', weight => 'id')""",
    "tree_evaluate": "SELECT e.* FROM tree, quarry.tree_evaluate(tree, '{}', 'item') e",
    "itemsets, columns": """SELECT * FROM quarry.frequent_itemsets('{}', 0.01,
                                                                  columns => '{{item, class}}')""",
    "tree_score": "SELECT s.* FROM tree, quarry.tree_score(tree, '{}') s",
}


def with_workers(db, workers, sql):
    """A statement's rows, and how many workers its jobs launched."""
    db.run(f"SET quarry.parallel_workers = {workers}")
    with db.messages("debug1") as messages:
        cursor = db.run(sql)
    launched = re.findall(r"quarry_worker_\w+: launched (\d+)", "\n".join(messages))
    return cursor.fetchall() if cursor.description else None, sum(map(int, launched))


@pytest.fixture(scope="module")
def facts(new_shared_cluster):
    db = new_shared_cluster().start().session()
    db.run(FACTS)
    return db


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("source", ["facts", "filtered", "parted"])
def test_a_job_gives_what_it_gives_when_a_query_reads_for_it(facts, source, job):
    """No page is read directly under a view with a LIMIT."""
    facts.run(f"""DROP VIEW IF EXISTS by_query;
                  CREATE VIEW by_query AS SELECT * FROM {source} LIMIT 1000000""")
    expected, launched = with_workers(facts, 3, JOBS[job].format("by_query"))
    assert expected
    alone, none = with_workers(facts, 0, JOBS[job].format(source))
    helped, more = with_workers(facts, 3, JOBS[job].format(source))
    assert (none, more >= launched + 3) == (0, True)
    assert alone == expected
    assert helped == expected


@pytest.mark.parametrize("source", ["facts", "filtered", "parted"])
@pytest.mark.parametrize("memory", ["1MB", "64MB"])
def test_a_model_is_the_same_row_for_row_with_workers(facts, source, memory):
    facts.run(f"SET quarry.threads = 1; SET maintenance_work_mem = '{memory}'")
    train = f"""SELECT quarry.train('model', '{source}', '{{items, basket, x, price, class}}', 'id',
                                    dimensions => 8, epochs => 1, replace => true)"""
    models = []
    for workers in 0, 3:
        assert (with_workers(facts, workers, train)[1] >= 6) == (workers == 3)
        models.append(facts.rows("SELECT ctid, * FROM model ORDER BY ctid"))
    facts.run("RESET quarry.threads; RESET maintenance_work_mem")
    assert len(models[0]) > facts.value(f"SELECT count(*) FROM {source}")
    assert models[0] == models[1]


def test_a_search_of_few_queries_needs_no_engine_in_any_process(facts):
    facts.run("SET quarry.processor = auto")
    found, launched = with_workers(facts, 3, JOBS["knn"].format("facts"))
    job = facts.last_job()
    facts.run("RESET quarry.processor")
    assert launched == 3
    assert found == facts.sorted("facts", facts.value(f"SELECT {QUERY}::text"), 20)
    assert job["rows"] == facts.value("SELECT count(v) FROM facts")


def test_workers_see_the_leaders_rows_and_obey_its_policies(facts):
    count = f"SELECT count(*) FROM quarry.kmeans_assign('facts', {MODEL.format(2)}, 'v')"
    with facts.connection.transaction(force_rollback=True):
        facts.run("""DELETE FROM facts WHERE id % 2 = 0; CREATE ROLE tenant;
            GRANT SELECT ON facts, seeds TO tenant; ALTER TABLE facts ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON facts USING (colour = current_setting('app.colour'));
            SET LOCAL app.colour = 'colour 7'; SET LOCAL ROLE tenant""")
        rows, launched = with_workers(facts, 3, count)
        assert launched >= 3
        assert rows == facts.rows("SELECT count(v) FROM facts")
        assert 400 < rows[0][0] < 500


def test_a_view_needs_its_owners_privileges(facts):
    with facts.connection.transaction(force_rollback=True):
        facts.run("CREATE ROLE pauper; ALTER VIEW filtered OWNER TO pauper")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="table facts"):
            with_workers(facts, 3, JOBS["knn"].format("filtered"))


@pytest.mark.parametrize(
    ("view", "parallel"),
    [
        ("SELECT id, v FROM facts WHERE id < 9000", True),
        ("SELECT id, v FROM facts WHERE id < 9000 OR id > 11000", True),
        ("SELECT id, v FROM low UNION ALL SELECT -id, v FROM high", True),
        ("SELECT id, v FROM facts WHERE id < 20", False),
        ("SELECT id, v FROM facts ORDER BY id DESC", False),
        ("SELECT id, v FROM facts WHERE unsafe(id)", False),
        ("SELECT id, v FROM facts WHERE id IN (SELECT id FROM seeds)", False),
        ("SELECT id, v FROM scratch", False),
    ],
)
def test_only_simple_views_are_read_by_workers(facts, view, parallel):
    with facts.connection.transaction(force_rollback=True):
        facts.run(f"""CREATE INDEX ON facts (id); SET LOCAL enable_seqscan = off;
            CREATE TEMP TABLE scratch AS SELECT id, v FROM facts;
            CREATE FUNCTION unsafe(n bigint) RETURNS bool LANGUAGE plpgsql
                AS 'BEGIN RETURN n > 9; END';
            CREATE TEMP VIEW chosen AS {view}""")
        rows, launched = with_workers(facts, 2, "SELECT id FROM quarry.lsh_hash('chosen', 5, 1)")
        assert sorted(rows) == facts.rows("SELECT id FROM chosen WHERE v IS NOT NULL ORDER BY 1")
        assert (launched > 0) == parallel


def test_the_leader_reads_alone_when_no_worker_is_free(cluster, db):
    db.make("docs", 5000, 24, index=False)
    expected = db.sorted("docs", db.vector(1, 24))
    db.run("SET max_parallel_workers = 1; SET min_parallel_table_scan_size = 0")
    hog = cluster.session(options="-c parallel_setup_cost=0 -c min_parallel_table_scan_size=0")
    hog.run("""CREATE FUNCTION wait() RETURNS bool PARALLEL SAFE LANGUAGE sql AS
               'SELECT pg_sleep(60) IS NULL'""")
    waiting = hog.start(hog.rows, "SELECT count(*) FROM docs WHERE wait()")
    eventually(lambda: db.rows("SELECT FROM pg_stat_activity WHERE backend_type ~ 'parallel'"))
    sql = f"SELECT * FROM quarry.knn('docs', '{db.vector(1, 24)}')"
    assert with_workers(db, 4, sql) == (expected, 0)
    hog.connection.cancel()
    assert isinstance(waiting.exception(), psycopg.errors.QueryCanceled)


SLOW = """
    CREATE FUNCTION slowly(n bigint) RETURNS bool PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
        IF n % 100 = 0 AND current_setting('app.pause') > '0' THEN
            PERFORM pg_sleep(current_setting('app.pause')::float8); END IF;
        RETURN 1 / (n - current_setting('app.bad')::int) < 2; END $$;
    CREATE VIEW slow AS SELECT * FROM docs WHERE slowly(id);
    SET app.pause = '0.01'; SET app.bad = 0; SET quarry.parallel_workers = 3"""
WORKERS = "SELECT FROM pg_stat_activity WHERE backend_type = 'parallel worker'"


def test_a_cancel_or_an_error_ends_the_workers_and_the_session_goes_on(cluster, db):
    db.make("docs", 30000, 24, index=False)
    db.run(SLOW)
    watcher = cluster.session()
    fit = "SELECT (SELECT sum(n) FROM unnest(sizes) n) FROM quarry.kmeans_fit('slow', 3)"
    db.run("SET app.pause = 1")
    running = db.start(db.value, fit)
    eventually(lambda: len(watcher.rows(WORKERS)) == 3)
    assert watcher.rows("SELECT pid FROM quarry.activity") == [(db.pid,)]
    db.connection.cancel()
    assert isinstance(running.exception(), psycopg.errors.QueryCanceled)
    assert not watcher.rows(WORKERS)

    db.run("SET app.pause = '0.002'; SET app.bad = 29001")
    db.run(
        f"DO $$ BEGIN PERFORM ({fit}); ASSERT false; EXCEPTION WHEN division_by_zero THEN END $$"
    )
    db.run("SET app.bad = 0; UPDATE docs SET v = v[:5] WHERE id % 1000 = 0")
    with pytest.raises(psycopg.errors.DataException, match="has 5 dimensions") as error:
        db.value(fit)
    assert re.fullmatch(r'Row \(id\)=\(\d+000\) of "slow".', error.value.diag.message_detail)
    db.run("DELETE FROM docs WHERE id % 1000 = 0")
    assert db.value(fit) == 29970


def test_a_job_starts_again_if_the_engine_stops_under_its_workers(cluster, db):
    db.make("docs", 30000, 24, index=False)
    db.run(SLOW)
    watcher = cluster.session()
    running = db.start(db.value, "SELECT sizes FROM quarry.kmeans_fit('slow', 3)")
    eventually(lambda: len(watcher.rows(WORKERS)) == 3)
    os.kill(cluster.engine, signal.SIGKILL)
    assert running.result() == watcher.value("SELECT sizes FROM quarry.kmeans_fit('docs', 3)")


def test_tiles_that_the_engine_refuses_reach_the_leaders_spool(cluster, db):
    cluster.reload(host_memory="32MB", device_memory="64MB")
    db.make("docs", 100000, 200, index=False, logged=False)
    fit = "SELECT sizes FROM quarry.kmeans_fit('docs', 5, max_iterations => 3)"
    helped, launched = with_workers(db, 3, fit)
    assert launched == 3
    assert db.last_job()["tiles_streamed"] > 5
    assert helped == with_workers(db, 0, fit)[0]


@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
@pytest.mark.parametrize(
    "options", ["method = exact", "method = lsh", "method = lists, lists = 140"]
)
def test_an_index_that_workers_built_has_every_row_and_takes_more(db, options, how):
    db.make("docs", 7000, 100, index=False)
    db.run("ALTER TABLE docs RESET (autovacuum_enabled)")  # or 18 leaves reltuples alone
    db.run("UPDATE docs SET v = NULL WHERE id % 50 = 0; DELETE FROM docs WHERE id % 7 = 0")
    create = f"CREATE INDEX {how} docs_index ON docs USING quarry (v) INCLUDE (id) WITH ({options})"
    # A training has them again for its sample, and one for its labels.
    assert with_workers(db, 3, create)[1] == (7 if "lists" in options else 3)
    counted = "SELECT reltuples FROM pg_class WHERE relname IN ('docs', 'docs_index')"
    assert db.rows(counted) == db.rows("SELECT count(*) FROM docs") * 2
    own = "SELECT count(*) FROM quarry.knn_join('docs', 'docs', 1) WHERE id = query_id"
    assert db.value(own) == db.value("SELECT count(v) FROM docs")
    db.run("""INSERT INTO docs SELECT -id, vector FROM quarry.generate_vectors(700, 100, 2);
              SET quarry.target_recall = 1; SET enable_seqscan = off""")
    order = f"SELECT id FROM docs ORDER BY v <=> '{db.vector(5, 100)}'"
    assert sorted(db.rows(order)) == db.rows("SELECT id FROM docs ORDER BY 1")
    db.assert_exact("docs", db.vector(2, 100))


@cpu_only
def test_workers_that_take_blocks_for_many_segments_at_once_leave_none_over(db):
    """A build does so only if it expects 80 segments or more. These rows fill 92."""
    db.run("""CREATE UNLOGGED TABLE docs WITH (autovacuum_enabled = off)
              AS SELECT ARRAY[i, i % 1000]::real[] AS v FROM generate_series(1, 1500000) i""")
    sizes = []
    for workers in (0, 2):
        db.run("DROP INDEX IF EXISTS docs_index")
        with_workers(db, workers, "CREATE INDEX docs_index ON docs USING quarry (v l2_ops)")
        sizes.append(db.value("SELECT pg_relation_size('docs_index')"))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    assert db.value("SELECT quarry.prewarm('docs_index')") == 1500000


def test_a_parallel_build_survives_a_crash(cluster, db):
    db.make("docs", 30000, 300, index=False)
    db.run("CHECKPOINT")
    assert with_workers(db, 3, "CREATE INDEX ON docs USING quarry (v)")[1] == 3
    cluster.stop("immediate")
    cluster.forgive("terminating connection")
    cluster.start().session().assert_exact("docs", cluster.session().vector(1, 300), 30000)


@pytest.mark.parametrize("memory", ["1GB", "32MB"])
def test_workers_load_an_index_and_leave_shared_buffers_alone(new_cluster, memory):
    """Workers load what lies beyond the first 16 segments, and these rows fill 22."""
    cluster = new_cluster()
    cluster.configure(shared_buffers="32MB", **{"quarry.host_memory": memory})
    db = cluster.start().session()
    db.require("pg_buffercache")
    db.make("docs", 150000, 300, logged=False)
    query = db.vector(1, 300)
    expected = db.sorted("docs", query)
    found, launched = with_workers(db, 2, f"SELECT * FROM quarry.knn('docs', '{query}')")
    assert (found, launched) == (expected, 2)
    assert db.last_job()["rows"] == 150000
    db.run("CREATE EXTENSION pg_buffercache")
    taken = (
        "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode('docs_index')"
    )
    assert db.value(taken) < 2000, "of 4,096, with the rows that were fetched one by one"


PARALLEL_PLAN = """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET work_mem = '256kB';
                   SET min_parallel_table_scan_size = 0; SET max_parallel_workers_per_gather = 3"""


@pytest.mark.parametrize(("rows", "groups"), [(40000, 1), (40000, 4), (12000, 30)])
def test_the_aggregate_runs_in_parallel_plans_and_leaves_no_file(cluster, db, rows, groups):
    db.run(f"""CREATE TABLE docs AS
                   SELECT id, CASE WHEN id % 100 > 0 THEN vector END AS v, id / 3 % {groups} AS g
                   FROM quarry.generate_vectors({rows}, 24, 1, 20);
               ANALYZE docs (g)""")
    sql = "SELECT g, (quarry.kmeans(v, 4)).sizes FROM docs GROUP BY 1 ORDER BY 1"
    db.run("SET max_parallel_workers_per_gather = 0")
    expected = db.rows(sql)
    db.run(PARALLEL_PLAN)
    assert "Partial" in str(db.rows(f"EXPLAIN {sql}"))
    assert with_workers(db, 2, sql)[0] == expected
    assert db.rows(f"{sql} LIMIT 1") == expected[:1]
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.rows(f"SELECT quarry.kmeans(v, 4), sum(1 / (id - {rows - 1})) FROM docs")
    db.run("SELECT 1")
    assert not list((cluster.folder / "base/pgsql_tmp").rglob("*"))
