-- Installed once in each test database, beside quarry and pgTAP.
CREATE EXTENSION IF NOT EXISTS pgtap;
CREATE SCHEMA t;
GRANT USAGE ON SCHEMA t TO PUBLIC;

-- Two queries that return nothing agree, and show nothing. So pgTAP's comparisons are made to fail then.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{bag_eq,set_eq}'::text[] LOOP
        EXECUTE format($make$
            ALTER FUNCTION %1$s(text, text, text) RENAME TO %1$s_or_empty;
            CREATE FUNCTION %1$s(have text, want text, description text) RETURNS text LANGUAGE plpgsql AS $body$
            DECLARE
                first record;
            BEGIN
                FOR first IN EXECUTE _query(want) LOOP EXIT; END LOOP;
                RETURN CASE WHEN FOUND THEN %1$s_or_empty(have, want, description)
                            ELSE fail(description || ': no row is expected') END;
            END $body$ $make$, name);
    END LOOP;
END $$;

-- Here one run of the expected query serves both ends, since it is often the slower one.
ALTER FUNCTION results_eq(text, text, text) RENAME TO results_eq_or_empty;
CREATE FUNCTION results_eq(have text, want text, description text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    had refcursor;
    wanted refcursor;
    result text;
BEGIN
    OPEN wanted SCROLL FOR EXECUTE _query(want);
    MOVE NEXT IN wanted;
    IF FOUND THEN
        MOVE PRIOR IN wanted;
        OPEN had FOR EXECUTE _query(have);
        result := results_eq(had, wanted, description);
        CLOSE had;
    ELSE
        result := fail(description || ': no row is expected');
    END IF;
    CLOSE wanted;
    RETURN result;
END $$;

-- One seeded vector.
CREATE FUNCTION t.vector(seed bigint, dimensions int) RETURNS real[] IMMUTABLE LANGUAGE sql
    RETURN (SELECT vector FROM quarry.generate_vectors(1, dimensions, seed));

CREATE FUNCTION t.plan(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    line text;
    plan text := '';
BEGIN
    FOR line IN EXECUTE 'EXPLAIN (COSTS OFF) ' || query LOOP
        plan := plan || line || E'\n';
    END LOOP;
    RETURN plan;
END $$;

-- The rows that the planner expects of a query.
CREATE FUNCTION t.estimate(query text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
    RETURN plan #>> '{0,Plan,Plan Rows}';
END $$;

-- A query's first value.
CREATE FUNCTION t.value(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    value text;
BEGIN
    EXECUTE query INTO value;
    RETURN value;
END $$;

-- The path of every part of a document, for jsonb_set.
CREATE FUNCTION t.paths(document jsonb) RETURNS SETOF text[] LANGUAGE sql AS $$
    WITH RECURSIVE places (path, value) AS (
        SELECT '{}'::text[], document
        UNION ALL
        SELECT path || key, coalesce(value->key, value->(substring(key FROM '^\d+$')::int)) FROM places, LATERAL (
            SELECT jsonb_object_keys(value) WHERE jsonb_typeof(value) = 'object'
            UNION ALL SELECT generate_series(0, jsonb_array_length(value) - 1)::text WHERE jsonb_typeof(value) = 'array') keys (key))
    SELECT path FROM places
$$;

-- A statement's error as "SQLSTATE: message | detail | hint", or NULL if it has none.
CREATE FUNCTION t.error(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    EXECUTE statement;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    RETURN concat_ws(' | ', SQLSTATE || ': ' || SQLERRM, nullif(detail, ''), nullif(hint, ''));
END $$;

-- The rest take a relation with the columns id and v.

CREATE FUNCTION t.operator(metric text) RETURNS text IMMUTABLE LANGUAGE sql
    RETURN CASE metric WHEN 'cosine' THEN '<=>' WHEN 'l2' THEN '<->' WHEN 'ip' THEN '<#>' END;

-- By a scan and a sort: no index serves "+ 0".
CREATE FUNCTION t.sorted(source regclass, query real[], k int, metric text DEFAULT 'cosine')
RETURNS text LANGUAGE sql
    RETURN format('SELECT id::bigint, (v %s %L::real[]) + 0 FROM %s WHERE v IS NOT NULL
                   ORDER BY 2, %s LIMIT %s', t.operator(metric), query, source,
                  CASE (SELECT relkind FROM pg_class WHERE oid = source)
                      WHEN 'v' THEN 'id' ELSE 'tableoid, ctid' END, k);

-- These compare distances bit for bit, and ties in order.

CREATE FUNCTION t.knn_is_exact(description text, source regclass, query real[], k int DEFAULT 10,
    metric text DEFAULT 'cosine') RETURNS text LANGUAGE sql
    RETURN results_eq(
        format('SELECT * FROM quarry.knn(%L, %L, %s, metric => %L)', source, query, k, metric),
        t.sorted(source, query, k, metric), description);

CREATE FUNCTION t.scan_is_exact(description text, source regclass, query real[], k int DEFAULT 10,
    metric text DEFAULT 'cosine') RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    scan text := format('SELECT id::bigint, v %s %L::real[] FROM %s WHERE v IS NOT NULL
                         ORDER BY 2 LIMIT %s', t.operator(metric), query, source, k);
BEGIN
    IF t.plan(scan) NOT LIKE '%Order By:%' THEN
        RETURN fail(description || ': no index scan');
    END IF;
    RETURN results_eq(scan, t.sorted(source, query, k, metric), description);
END $$;

CREATE FUNCTION t.join_is_exact(description text, queries regclass, source regclass,
    k int DEFAULT 10, metric text DEFAULT 'cosine', exclude_self boolean DEFAULT false)
RETURNS text LANGUAGE sql
    RETURN results_eq(
        format('SELECT * FROM quarry.knn_join(%L, %L, %s, metric => %L, exclude_self => %L)',
               queries, source, k, metric, exclude_self),
        format('SELECT q.id::bigint, n.* FROM (SELECT * FROM %s WHERE v IS NOT NULL OFFSET 0) q,
                LATERAL (SELECT id, d, (row_number() OVER ())::int FROM (
                    SELECT s.id::bigint, (s.v %s q.v) + 0 AS d FROM %s s
                    WHERE s.v IS NOT NULL AND NOT (%L AND s.id = q.id)
                    ORDER BY 2, s.tableoid, s.ctid LIMIT %s) nearest) n',
               queries, t.operator(metric), source, exclude_self, k),
        description);

-- All three ways to ask.
CREATE FUNCTION t.is_exact(description text, source regclass, queries regclass, k int DEFAULT 10,
    metric text DEFAULT 'cosine') RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    query real[];
BEGIN
    EXECUTE format('SELECT v FROM %s LIMIT 1', queries) INTO query;
    RETURN NEXT t.knn_is_exact(description || ': knn', source, query, k, metric);
    RETURN NEXT t.scan_is_exact(description || ': ORDER BY', source, query, k, metric);
    RETURN NEXT t.join_is_exact(description || ': knn_join', queries, source, k, metric);
END $$;
