-- quarry's own scan of a function's result, against PostgreSQL's.
BEGIN;
SELECT no_plan();

CREATE TABLE docs AS SELECT id, vector AS v, CASE WHEN id % 7 > 0 THEN repeat('k', id::int % 50) || id END AS name,
                            md5(id::text)::uuid AS code
                     FROM quarry.generate_vectors(300, 4, 1, 5, 0.3);
CREATE TABLE asked AS SELECT * FROM docs WHERE id <= 100;
CREATE TABLE baskets AS SELECT * FROM quarry.generate_baskets(200, 12, 5, 1);
ANALYZE docs, asked, baskets;

CREATE FUNCTION t.rows(query text, own_scan boolean) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    found text[];
BEGIN
    PERFORM set_config('quarry.enable_custom_scan', own_scan::text, true);
    EXECUTE format('SELECT ARRAY(SELECT whole::text FROM (%s OFFSET 0) whole)', query) INTO found;
    RESET quarry.enable_custom_scan;
    RETURN found;
END $$;

CREATE FUNCTION t.agrees(description text, query text, is_own boolean DEFAULT true) RETURNS SETOF text
LANGUAGE sql AS $$
    SELECT is(t.plan(query) ~ 'quarry function', is_own, description || ': the plan')
    UNION ALL
    SELECT ok(cardinality(plain) > 0 AND t.rows(query, true) = plain, description)
    FROM t.rows(query, false) plain
$$;

SET LOCAL work_mem = '64kB';
SELECT t.agrees('numbers that spill', $$SELECT * FROM quarry.knn_join('asked', 'docs', 100)$$);
SELECT t.agrees('keys of text, NULL and uuid that spill', $$
    SELECT * FROM quarry.knn_join_as(NULL::uuid, NULL::text, 'asked', 'docs', 100,
                                     key_column => 'name', query_key_column => 'code')$$);
SELECT t.agrees('arrays', $$SELECT * FROM quarry.association_rules('baskets', 0.05, 0.5)$$);
SELECT t.agrees('rows that are made a part at a time, and again for a rescan', $$
    SELECT (SELECT array_agg(items::text) FROM quarry.frequent_itemsets('baskets', 0.005) WHERE count % 3 = rest)
    FROM generate_series(0, 2) rest$$);
SELECT cmp_ok((SELECT count(*) FROM quarry.frequent_itemsets('baskets', 0.005)), '>', 512::bigint, 'of several parts');
SELECT t.agrees('a condition, an expression and new names', $$
    SELECT b * 2, a FROM quarry.lsh_hash('docs', 8, 1) f (a, b) WHERE a % 3 = 0$$);
SELECT t.agrees('an argument from a subquery', $$
    SELECT * FROM quarry.kmeans_assign('docs', (SELECT quarry.kmeans(v, 3) FROM docs))$$);
SELECT t.agrees('an argument from another such scan', $$
    SELECT * FROM quarry.lsh_hash('docs', 8, (SELECT max(bucket) FROM quarry.lsh_hash('asked', 5, 1)))$$);
SELECT t.agrees('a rescan with another argument', $$
    SELECT (SELECT sum(bucket) FROM quarry.lsh_hash('docs', 8, seed)) FROM generate_series(1, 3) seed$$);
SELECT t.agrees('the nullable side of a join', $$
    SELECT d.id, f.* FROM docs d LEFT JOIN (SELECT id, 1 AS one FROM quarry.lsh_hash('asked', 8, 1)) f USING (id)
    ORDER BY 1$$);

SELECT t.agrees('a whole row', $$SELECT f FROM quarry.lsh_hash('docs', 8, 1) f$$, false);
SELECT t.agrees('WITH ORDINALITY', $$SELECT * FROM quarry.lsh_hash('docs', 8, 1) WITH ORDINALITY$$, false);
SELECT t.agrees('LATERAL', $$SELECT * FROM generate_series(1, 2) seed, quarry.lsh_hash('docs', 8, seed)$$, false);

CREATE SEQUENCE calls;
SELECT t.agrees('a rescan with another condition', $$
    SELECT (SELECT max(distance) FROM quarry.knn_join('asked', 'docs', 100 + 0 * nextval('calls')::int)
            WHERE query_id = wanted)
    FROM generate_series(1, 5) wanted$$);
SELECT is(currval('calls'), 2::bigint, 'such a rescan does not call the function again');

DECLARE pages SCROLL CURSOR FOR SELECT query_id, rank FROM quarry.knn_join('asked', 'docs', 100);
MOVE LAST IN pages;
MOVE BACKWARD 101 IN pages;
CREATE FUNCTION t.prior(pages refcursor, OUT query_id bigint, OUT rank int) LANGUAGE plpgsql
    AS 'BEGIN FETCH PRIOR FROM pages INTO query_id, rank; END';
SELECT is(t.prior('pages')::text, '(99,98)', 'a cursor scrolls');
CLOSE pages;

SELECT is(t.estimate($$SELECT * FROM quarry.knn_join(k => 7, source => 'docs', queries => 'asked')$$), 700,
          'a join is expected to have k rows for each query');
SELECT is(t.estimate($$SELECT * FROM quarry.lsh_hash('docs', 8, 1)$$), 300, 'and a hash one for each row');
SELECT is(t.estimate($$SELECT * FROM quarry.frequent_itemsets('baskets', 0.1)$$), 1000, 'itemsets are not rows');

CREATE ROLE function_scan_reader;
GRANT SELECT ON docs TO function_scan_reader;
REVOKE EXECUTE ON FUNCTION quarry.lsh_hash FROM PUBLIC;
SET LOCAL ROLE function_scan_reader;
SELECT throws_ok($$SELECT * FROM quarry.lsh_hash('docs', 8, 1)$$, '42501', 'permission denied for function lsh_hash',
                 'the scan checks the right to call');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
