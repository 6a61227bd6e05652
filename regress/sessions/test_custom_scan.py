"""The plans that applications' statements get, and the strategies that those take as they run."""

import json

import pytest
from harness import eventually

ROWS = 20_000
WITHOUT = "SET LOCAL enable_indexscan = off"


@pytest.fixture(scope="module")
def shared_cluster(new_shared_cluster):
    return new_shared_cluster().start()


@pytest.fixture(scope="module")
def docs(shared_cluster):
    """`tenant` is in the index, `owner` has a B-tree, and `plain` has neither."""
    db = shared_cluster.session()
    db.run(f"""
        CREATE TABLE docs WITH (autovacuum_enabled = off) AS
            SELECT id, id % 100 AS tenant, id % 1000 AS owner, id % 1000 AS plain, cluster,
                   vector AS v
            FROM quarry.generate_vectors({ROWS}, 32, 1, 20);
        ALTER TABLE docs ADD PRIMARY KEY (id);
        CREATE INDEX docs_nearest ON docs USING quarry (v) INCLUDE (id, tenant);
        CREATE INDEX docs_products ON docs USING quarry (v ip_ops);
        CREATE INDEX ON docs (owner);
        CREATE TABLE asks AS SELECT id, id % 7 AS tenant, vector AS v
            FROM quarry.generate_vectors(100, 32, 1, 20, first_row => 900000);
        CREATE TABLE parts (LIKE docs) PARTITION BY LIST (tenant)""")
    for part in range(4):
        db.run(f"CREATE TABLE part_{part} PARTITION OF parts FOR VALUES IN ({part})")
    db.run("INSERT INTO parts SELECT * FROM docs WHERE tenant < 4")
    db.run("CREATE INDEX ON parts USING quarry (v)")
    db.run("VACUUM ANALYZE")
    db.q = f"'{db.value('SELECT v::text FROM asks WHERE id = 900000')}'::real[]"
    return db


def nodes(db, sql, settings="", options="ANALYZE"):
    def walk(node):
        yield node
        for child in node.get("Plans", []):
            yield from walk(child)

    text = db.trial(f"EXPLAIN ({options}, FORMAT JSON) {sql}", settings)[0][0]
    return list(walk(json.loads(text)[0]["Plan"]))


def search_of(db, sql, settings=""):
    """The one node that searches, once the rows are known to be right."""
    assert db.trial(sql, settings) == db.trial(sql, f"{settings}; {WITHOUT}")
    (search,) = (node for node in nodes(db, sql, settings) if "Method" in node)
    return search


@pytest.mark.parametrize(
    ("where", "strategy"),
    [
        ("true", "search"),
        ("plain % 10 <> 0 AND plain > 50", "search, then filter"),
        ("tenant < 30", "filter in the engine"),
        ("tenant = 7 OR id IS NULL", "filter in the engine"),
        ("owner = 7", "filter, then score"),
        ("owner < 200", "filter, then search"),
        ("plain = 7", "search, then filter; filter, then score"),
        # The planner takes this to pass nearly every row.
        ("plain * 0 <> 0", "search, then filter; filter, then score"),
    ],
)
def test_a_filter_takes_the_strategy_that_suits_it(docs, where, strategy):
    sql = f"SELECT id FROM docs WHERE {where} ORDER BY v <=> {docs.q} LIMIT 100"
    search = search_of(docs, sql, "SET LOCAL quarry.threads = 1")
    assert search["Strategy"] == strategy
    assert search.get("Nearest Rows Rejected", 0) < ROWS / 10


def test_a_generic_plan_finds_a_small_tenant_by_its_btree(docs):
    docs.run("""PREPARE small (real[], int) AS
                SELECT id FROM docs WHERE owner <= $2 ORDER BY v <=> $1 LIMIT 10""")
    generic = "SET LOCAL plan_cache_mode = force_generic_plan"
    assert (
        nodes(docs, f"EXECUTE small ({docs.q}, 0)", generic)[1]["Strategy"] == "filter, then score"
    )
    assert nodes(docs, f"EXECUTE small ({docs.q}, 999)", generic)[1]["Rows Scanned"] == ROWS


@pytest.mark.parametrize(
    "shape",
    [
        "SELECT id FROM docs ORDER BY 1 - (v <=> {q}) DESC LIMIT 5",
        "SELECT id, quarry.cosine_similarity(v, {q}) FROM docs ORDER BY 2 DESC LIMIT 5",
        "SELECT id, quarry.cosine_distance({q}, v) FROM docs ORDER BY 2 LIMIT 5",
        "SELECT id, quarry.inner_product(v, {q}) FROM docs ORDER BY 2 DESC LIMIT 5",
        "SELECT id, (v <#> {q}) * -1 FROM docs ORDER BY 2 DESC LIMIT 5",
        "SELECT id, rank() OVER (ORDER BY v <=> {q}) FROM docs ORDER BY 2 LIMIT 5",
        "SELECT id, rank() OVER (ORDER BY v <=> {q}) FROM docs LIMIT 5",
        "SELECT DISTINCT id, v <=> {q} FROM docs ORDER BY 2 LIMIT 5",
        "SELECT id FROM docs ORDER BY v <=> {q}, id LIMIT 5",
        "SELECT id FROM docs WHERE v <=> {q} < 0.25 ORDER BY v <=> {q} LIMIT 5000",
        "SELECT count(*) FROM docs WHERE 1 - (v <=> {q}) > 0.75",
        "SELECT count(*) FROM docs WHERE quarry.cosine_similarity(v, {q}) > 0.75",
        "SELECT count(*) FROM parts WHERE v <=> {q} < 0.25",
        "SELECT id, tableoid::regclass, ctid FROM parts ORDER BY v <=> {q} LIMIT 5",
        "SELECT id FROM parts WHERE tenant IN ((SELECT 1), 2) ORDER BY v <=> {q} LIMIT 5",
    ],
)
def test_a_shape_takes_few_searches_and_few_rows(docs, shape):
    search = search_of(docs, shape.format(q=docs.q))
    assert search["Searches"] <= 2
    assert search["Actual Rows"] < 300


def test_a_wide_bound_turns_into_a_sequential_scan(docs):
    sql = f"SELECT count(*), sum(id), max(v <=> {docs.q}) FROM docs WHERE v <=> {docs.q} < 1.1"
    assert "sequential scan" in search_of(docs, sql)["Strategy"]


@pytest.mark.parametrize(
    ("where", "most"),
    [
        ("true", 2),
        ("d.tenant = a.tenant", 2),
        ("d.id <> a.id - 899999", 2),
        ("d.owner = a.tenant", 16),
        ("d.owner < 300 + a.tenant", 10),
    ],
)
def test_lateral_searches_share_passes_and_keep_the_outer_order(docs, where, most):
    sql = f"""SELECT a.id, n.* FROM (SELECT * FROM asks ORDER BY id DESC) a LEFT JOIN LATERAL (
                  SELECT d.id, d.v <=> a.v FROM docs d WHERE {where} ORDER BY 2
                      LIMIT 3) n ON true"""
    assert search_of(docs, sql)["Searches"] <= most


@pytest.mark.parametrize("table", ["docs", "parts"])
def test_a_join_on_a_bound_shares_passes(docs, table):
    sql = f"SELECT a.id, d.id FROM asks a JOIN {table} d ON d.v <=> a.v < 0.2 ORDER BY 1, 2"
    assert len(docs.trial(sql)) > 0
    assert search_of(docs, sql)["Searches"] <= 4


def test_partitions_are_pruned_for_each_outer_row(docs):
    search_of(
        docs,
        """SELECT a.id, n.id FROM asks a, LATERAL (
               SELECT id FROM parts p WHERE p.tenant = a.tenant ORDER BY p.v <=> a.v LIMIT 3) n""",
    )


def test_a_bad_query_in_a_batch_fails_only_if_the_loop_gets_to_it(docs):
    sql = f"""SELECT n.id FROM (VALUES ({docs.q}), ({docs.q}), ('{{1,2}}'), ('{{NaN}}')) a (v),
              LATERAL (SELECT id FROM docs ORDER BY docs.v <=> a.v LIMIT 1) n"""
    assert len(docs.trial(f"{sql} LIMIT 2")) == 2
    with pytest.raises(Exception, match="32"):
        docs.trial(sql)


@pytest.mark.parametrize("passes", ["id % 2 = 0", "id % 5000 = 0", "false"])
def test_a_volatile_condition_sees_no_row_twice(docs, passes):
    counted = f"""
        CREATE TEMP TABLE seen (id bigint PRIMARY KEY);
        CREATE FUNCTION pg_temp.see(id bigint) RETURNS boolean LANGUAGE sql
            AS 'INSERT INTO seen VALUES (id); SELECT {passes}'"""
    sql = f"SELECT id FROM docs WHERE pg_temp.see(id) ORDER BY v <=> {docs.q} LIMIT 10"
    assert "Order By" in str(nodes(docs, sql, counted))
    assert docs.trial(sql, counted) == docs.trial(sql.replace("pg_temp.see(id)", passes), WITHOUT)


def test_a_locked_row_is_checked_again_after_its_update(docs, shared_cluster):
    other = shared_cluster.session()
    sql = f"""SELECT id, v <=> {docs.q} FROM docs WHERE tenant < 100 AND v <=> {docs.q} < 0.9
              ORDER BY 2 LIMIT 3"""
    (first, _), (second, _), (third, distance), (fourth, _) = docs.rows(sql.replace("T 3", "T 4"))
    other.run(f"""BEGIN; UPDATE docs SET tenant = tenant + 100 WHERE id = {first};
                  UPDATE docs SET v = (SELECT v FROM docs WHERE id = {third})
                      WHERE id = {second}""")
    assert "Order By" in str(nodes(docs, f"{sql} FOR UPDATE", options="COSTS off"))
    old = docs.value(f"SELECT v::text FROM docs WHERE id = {second}")
    locked = docs.start(docs.rows, f"{sql} FOR UPDATE")
    eventually(lambda: other.value(f"SELECT pg_blocking_pids({docs.pid})"))
    other.run("COMMIT")
    found = locked.result()
    other.run(f"""UPDATE docs SET tenant = tenant - 100 WHERE id = {first};
                  UPDATE docs SET v = '{old}' WHERE id = {second}""")
    assert found[:2] == [(second, distance), (third, distance)]
    assert found[2][0] == fourth


def test_an_update_of_partitions_checks_a_changed_row_again(docs, shared_cluster):
    other = shared_cluster.session()
    within = f"v <=> {docs.q} < 0.6 AND plain >= 0"
    ids = sorted(docs.trial(f"SELECT id FROM parts WHERE {within}"))
    change = f"UPDATE parts SET owner = owner WHERE {within} RETURNING id"
    assert "Distance Cond" in str(nodes(docs, change, options="COSTS off"))
    other.run(f"BEGIN; UPDATE parts SET plain = -1 - plain WHERE id = {int(ids[0][0])}")
    changed = docs.start(docs.trial, change)
    eventually(lambda: other.value(f"SELECT pg_blocking_pids({docs.pid})"))
    other.run("COMMIT")
    assert sorted(changed.result()) == ids[1:]
    other.run("UPDATE parts SET plain = -1 - plain WHERE plain < 0")


def test_a_descending_rank_is_sorted(docs):
    ranks = f"SELECT 1::bigint, rank() OVER (ORDER BY v <=> {docs.q}) FROM docs"
    assert docs.rows(f"{ranks} ORDER BY 1, 2 DESC LIMIT 1") == [(1, ROWS)]


def test_it_runs_in_parallel_plans(docs):
    version = int(docs.value("SHOW server_version_num"))
    forced = (
        f"SET LOCAL {'debug_parallel_query' if version >= 160000 else 'force_parallel_mode'} = on"
    )
    for table in ("docs", "parts"):
        sql = f"SELECT count(*) FROM {table} WHERE plain < 500 AND v <=> {docs.q} < 0.4"
        plan = nodes(docs, sql, forced)
        assert plan[0]["Workers Launched"] == 1
        assert any("Method" in node for node in plan)
        assert docs.trial(sql, forced) == docs.trial(sql, WITHOUT)


def test_it_serves_a_sessions_first_query_and_can_be_turned_off(docs, shared_cluster):
    sql = f"SELECT id FROM docs ORDER BY v <=> {docs.q} LIMIT 5"
    assert nodes(shared_cluster.session(), sql)[1]["Index"] == "docs_nearest"
    off = "SET LOCAL quarry.enable_custom_scan = off"
    assert nodes(docs, sql, off)[1]["Node Type"] == "Index Scan"
    assert docs.trial(sql, off) == docs.trial(sql)


@pytest.mark.parametrize("method", ["exact", "lists"])
@pytest.mark.parametrize("included", ["", "INCLUDE (who)"])
def test_nothing_that_a_role_sees_depends_on_hidden_vectors(db, method, included):
    db.run("""
        CREATE ROLE bob;
        CREATE TABLE secrets AS SELECT id, CASE WHEN id % 3 = 0 THEN 'bob' ELSE 'ann' END AS who,
            vector AS v FROM quarry.generate_vectors(2400, 32, 1, 9);
        ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON secrets USING (who = current_user);
        GRANT SELECT ON secrets TO bob;
        CREATE TABLE drawn AS TABLE secrets""")
    query = db.vector(1, 32)
    statements = [
        f"SELECT id FROM secrets ORDER BY v <=> '{query}' LIMIT 30",
        f"SELECT id FROM secrets WHERE id % 2 = 0 ORDER BY 1 - (v <=> '{query}') DESC LIMIT 3",
        f"SELECT id FROM secrets WHERE v <=> '{query}' < 0.5",
        f"SELECT id FROM quarry.knn('secrets', '{query}')",
    ]

    def seen_when_hidden_rows_are(vector):
        db.run(f"""
            TRUNCATE secrets; DROP INDEX IF EXISTS nearest;
            INSERT INTO secrets SELECT id, who, CASE who WHEN 'bob' THEN v ELSE {vector} END
                FROM drawn;
            CREATE INDEX nearest ON secrets USING quarry (v) {included} WITH (method = {method});
            ANALYZE secrets""")
        seen = []
        for scan in ("on", "off"):
            role = f"""SET LOCAL ROLE bob; SET LOCAL enable_sort = off; SET LOCAL quarry.probes = 1;
                       SET LOCAL quarry.enable_custom_scan = {scan}"""
            for sql in statements:
                plan = nodes(db, sql, role, "ANALYZE, TIMING off, BUFFERS off, COSTS off")
                counts = db.trial(f"{sql}; SELECT rows, rows_rescored FROM quarry.last_job", role)
                seen.append((plan, db.trial(sql, role), counts))
        return seen

    near = seen_when_hidden_rows_are(f"'{query}'::real[]")
    assert "nearest" in str(near[0])
    assert near == seen_when_hidden_rows_are("(SELECT array_agg(-x) FROM unnest(v) x)")


# As these libraries write them, with pgvector's type. Their drivers put the values in.
LIBRARIES = {
    "LangChain": """
        SELECT e.id, e.document, e.cmetadata, e.embedding <=> {q} AS distance
        FROM items e JOIN collections c ON e.collection_id = c.uuid
        WHERE e.collection_id = '00000000-0000-0000-0000-000000000001'::uuid
          AND jsonb_path_match(e.cmetadata, '$.year > $value', '{{"value": 2005}}')
        ORDER BY distance ASC LIMIT 4""",
    "LangChain, its newer store": """
        SELECT "id", "document", cosine_distance("embedding", {q}) AS distance
        FROM "public"."items" WHERE "year" = ANY ('{{2001,2002}}') ORDER BY "embedding" <=> {q}
            LIMIT 4""",
    "LlamaIndex": """
        SELECT items.id, items.embedding <=> {q} AS distance FROM public.items
        WHERE (cmetadata->>'year')::float >= 2010.0 AND cmetadata->>'kind' IN ('a', 'b')
        ORDER BY distance asc LIMIT 2""",
    "Django": """
        SELECT "items"."id", (1 - ("items"."embedding" <=> {q})) AS "similarity" FROM "items"
        WHERE ("items"."year" = 2003 AND (1 - ("items"."embedding" <=> {q})) > 0.1)
        ORDER BY 2 DESC LIMIT 5""",
    "Django, a bound alone": """
        SELECT COUNT(*) AS "__count" FROM "items" WHERE ("items"."embedding" <=> {q}) < 0.3""",
    "SQLAlchemy": """
        SELECT items.id AS items_id FROM items WHERE items.id != 1::INTEGER
        ORDER BY items.embedding <=> (SELECT items.embedding FROM items WHERE items.id = 1::INTEGER)
        LIMIT 5::INTEGER OFFSET 5::INTEGER""",
    "hybrid search": """
        WITH semantic AS (SELECT id, RANK() OVER (ORDER BY embedding <=> {q}) AS rank FROM items
                          ORDER BY embedding <=> {q} LIMIT 20),
             keyword AS (SELECT id, RANK() OVER (ORDER BY id) AS rank FROM items
                         WHERE document LIKE '%77' ORDER BY id LIMIT 20)
        SELECT COALESCE(semantic.id, keyword.id) AS id,
               COALESCE(1.0 / (60 + semantic.rank), 0) + COALESCE(1.0 / (60 + keyword.rank), 0)
        FROM semantic FULL OUTER JOIN keyword ON semantic.id = keyword.id ORDER BY 2 DESC, 1
            LIMIT 5""",
}


def test_the_statements_of_libraries_use_the_index(db):
    db.require("vector")
    db.run("""
        CREATE EXTENSION quarry_vector CASCADE;
        CREATE TABLE collections (uuid uuid PRIMARY KEY);
        INSERT INTO collections SELECT lpad(i::text, 32, '0')::uuid FROM generate_series(0, 2) i;
        CREATE TABLE items AS
            SELECT id, lpad((id % 3)::text, 32, '0')::uuid AS collection_id, 'text ' || id
                AS document,
                   2000 + id % 25 AS year, vector::vector(32) AS embedding,
                   jsonb_build_object('year', 2000 + id % 25, 'kind', chr(97 + id::int % 4))
                       AS cmetadata
            FROM quarry.generate_vectors(9000, 32, 1, 20);
        ALTER TABLE items ADD PRIMARY KEY (id);
        CREATE INDEX ON items USING gin (cmetadata jsonb_path_ops);
        CREATE INDEX items_nearest ON items USING quarry (embedding);
        ANALYZE""")
    query = db.value("SELECT quote_literal(embedding) FROM items WHERE id = 7")
    for library, sql in LIBRARIES.items():
        search = search_of(db, sql.format(q=query))
        assert (library, search["Index"]) == (library, "items_nearest")
        assert search["Actual Rows"] < 300


def test_a_row_that_is_held_back_survives_a_change_of_strategy(db):
    """One of these rows is the last of the round after which the filter comes first."""
    db.run("""CREATE TABLE line AS SELECT id, ARRAY[9000, id]::real[] AS v
                  FROM generate_series(1, 9000) id;
              CREATE INDEX ON line USING quarry (v);
              ANALYZE line""")
    for near in range(1, 450):
        sql = f"""SELECT id FROM line WHERE id + 0 IN ({near}, 8000) OR id * 0 <> 0 AND id < 1000
                  ORDER BY quarry.cosine_similarity(v, '{{1,0}}') DESC LIMIT 2"""
        assert db.rows(sql) == [(near,), (8000,)]


def test_a_subquery_reads_a_function_when_an_updated_row_is_checked_again(docs, shared_cluster):
    docs.run("CREATE TABLE counters AS SELECT 900000 AS id, 0::bigint AS n")
    sql = """UPDATE counters c SET n = n + (
                 SELECT count(*) FROM quarry.lsh_hash('asks', 8, 1) h WHERE h.id >= c.id)"""
    assert "quarry function" in str(docs.rows(f"EXPLAIN {sql}"))
    other = shared_cluster.session()
    docs.run("BEGIN; UPDATE counters SET n = 1")
    update = other.start(other.run, sql)
    eventually(lambda: docs.rows("SELECT FROM pg_locks WHERE NOT granted"))
    docs.run("COMMIT")
    update.result()
    assert docs.value("SELECT n FROM counters") == 101
