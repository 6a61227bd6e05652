BEGIN;
SELECT no_plan();

-- The clusters overlap, so that a query's neighbours lie in several lists. The queries come from the
-- same mixture, and are not in the table.
CREATE TABLE docs AS
    SELECT id, cluster, CASE WHEN id % 997 <> 0 THEN vector END AS v
    FROM quarry.generate_vectors(12000, 16, 1, 60, 0.8);
CREATE TABLE queries AS SELECT id, vector AS v FROM quarry.generate_vectors(300, 16, 1, 60, 0.8, 12001);
ANALYZE docs, queries;
SELECT v AS q FROM queries LIMIT 1 \gset

CREATE FUNCTION pg_temp.found(k int, metric text, target float8) RETURNS TABLE (query bigint, id bigint)
LANGUAGE plpgsql SET quarry.target_recall = 1 AS $$
BEGIN
    PERFORM set_config('quarry.target_recall', target::text, true);
    RETURN QUERY SELECT q.id, n.id FROM queries q, quarry.knn('docs', q.v, k, metric => metric) n;
END $$;

-- Of knn, against an exact join.
CREATE FUNCTION pg_temp.recall(k int, metric text DEFAULT 'cosine', target float8 DEFAULT 0.95) RETURNS float8
LANGUAGE sql SET quarry.target_recall = 1 AS $$
    SELECT count(f.id)::float8 / count(*)
    FROM quarry.knn_join('queries', 'docs', k, metric => metric) e
    LEFT JOIN pg_temp.found(k, metric, target) f ON (f.query, f.id) = (e.query_id, e.id) $$;

CREATE FUNCTION pg_temp.rows_read(query text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE query;
    RETURN (SELECT rows FROM quarry.last_job);
END $$;

CREATE INDEX docs_exact ON docs USING quarry (v) INCLUDE (id);
CREATE INDEX docs_cosine ON docs USING quarry (v) WITH (method = 'lists');
CREATE INDEX docs_l2 ON docs USING quarry (v l2_ops) INCLUDE (id) WITH (method = lists, lists = 150, seed = -5);
CREATE INDEX docs_ip ON docs USING quarry (v ip_ops) WITH (method = 'lists');

SELECT results_eq(
    $$SELECT method, metric, rows, built_rows, lists, unlisted_rows, bits, seed, calibration_queries, reindex
      FROM quarry.index_info('docs_l2')$$,
    $$VALUES ('lists', 'l2', 11988::bigint, 11988::bigint, 150, 0::bigint, NULL::int, -5::bigint, 384, false)$$,
    'index_info tells what was built');
SELECT ok(lists BETWEEN 350 AND 374 AND smallest_list * lists <= rows AND largest_list * lists >= rows
          AND imbalance BETWEEN 1 AND 1.5 AND probes BETWEEN 2 AND lists / 2
          AND (calibration #>> '{10,0.8}')::float8 < (calibration #>> '{10,0.99}')::float8,
    'by default a list has 32 rows or more') FROM quarry.index_info('docs_cosine');
SELECT is((SELECT (method, lists, calibration, reindex)::text FROM quarry.index_info('docs_exact')), '(exact,,,f)',
    'an exact index has no calibration');

SELECT cmp_ok(pg_temp.recall(k, metric), '>=', 0.93::float8, format('recall@%s by %s meets the target', k, metric))
FROM unnest('{10,100}'::int[]) k, unnest('{cosine,l2,ip}'::text[]) metric;
SELECT ok(r BETWEEN 0.68 AND 0.93, 'a lower target gives a lower recall: ' || r) FROM pg_temp.recall(10, target => 0.7) r;
SELECT cmp_ok(pg_temp.recall(10, target => 0.99), '>=', 0.97::float8, 'and a higher one a higher');
SELECT ok(quarry.recall('docs_cosine') BETWEEN 0.93 AND 0.995, 'quarry.recall measures it');
SELECT ok(abs(quarry.recall('docs_cosine', 10, 300, 'queries') - pg_temp.recall(10)) < 0.005, 'also for a table of queries');
SELECT is(quarry.recall('docs_cosine', source => 'queries', vector_column => 'v', queries => 1) * 10 IN (8, 9, 10), true,
    'of which it takes as many as are asked for');
SELECT is(quarry.recall('docs_exact', 5, 20), 1::float8, 'and finds an exact index exact');

SELECT cmp_ok(pg_temp.rows_read(format('SELECT * FROM quarry.knn(''docs'', %L)', :'q')), '<', 4000::bigint,
    'knn prefers the approximate index, and reads a part of it');
SELECT is_empty($$SELECT FROM quarry.knn_join('queries', 'docs') n JOIN docs d USING (id) JOIN queries q ON q.id = query_id
                  WHERE distance <> (d.v <=> q.v)$$, 'distances are the operator''s');
SELECT results_eq($$SELECT query_id, id FROM quarry.knn_join('queries', 'docs', 20, metric => 'l2')$$,
    $$SELECT * FROM pg_temp.found(20, 'l2', 0.95)$$, 'a batch finds what its queries find one by one');

SET LOCAL quarry.probes = 1;
SELECT cmp_ok(pg_temp.rows_read(format('SELECT * FROM quarry.knn(''docs'', %L, 1)', :'q')), '<=',
    (SELECT 4 * largest_list FROM quarry.index_info('docs_cosine')), 'quarry.probes overrides the target');
SELECT cmp_ok(quarry.recall('docs_cosine'), '<', 0.8::float8, 'at a cost in recall');
SELECT is((SELECT count(*) FROM quarry.knn('docs', :'q', 3000)), 3000::bigint, 'a search goes on past its lists');
SET LOCAL quarry.probes = 1000;
SELECT t.knn_is_exact('probing every list is exact', 'docs', :'q');
RESET quarry.probes;

CREATE TABLE few AS SELECT * FROM queries LIMIT 8;
SET LOCAL quarry.target_recall = 1;
SELECT t.is_exact('target 1', 'docs', 'few', 10, metric) FROM unnest('{cosine,l2,ip}'::text[]) metric;
RESET quarry.target_recall;

-- ORDER BY. One probe misses many rows, so an exact answer shows an exact scan.
DROP INDEX docs_ip, docs_l2;
SELECT alike(t.plan(format('SELECT id FROM docs ORDER BY v <=> %L LIMIT 10', :'q')), '%Index: docs_cosine%Method: lists%',
    'the planner prefers the approximate index');
DROP INDEX docs_exact;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_sort = off;
SELECT cmp_ok(
    (SELECT count(*) FROM (SELECT q.id, n.id FROM queries q, LATERAL (SELECT id FROM docs ORDER BY v <=> q.v LIMIT k) n
                           INTERSECT SELECT * FROM pg_temp.found(k, 'cosine', 1)) hits) / (300.0 * k),
    '>=', 0.93, 'ORDER BY meets the target with LIMIT ' || k)
FROM unnest('{10,100}'::int[]) k;

SET LOCAL quarry.probes = 1;
SELECT cmp_ok(pg_temp.rows_read(format(query, :'q')), '<', 1000::bigint, 'approximate: ' || query)
FROM unnest(ARRAY[
    'SELECT id FROM docs ORDER BY v <=> %L LIMIT 3',
    'SELECT * FROM (SELECT id FROM docs ORDER BY v <=> %L LIMIT 3) s WHERE id > 0',
    'SELECT id FROM docs WHERE cluster > 2 ORDER BY v <=> %L LIMIT 3',
    'SELECT id FROM docs ORDER BY 1 - (v <=> %L) DESC LIMIT 3',
    'SELECT id FROM docs WHERE v IS NOT NULL ORDER BY v <=> %L OFFSET 2 LIMIT 3',
    'WITH n AS MATERIALIZED (SELECT id FROM docs ORDER BY v <=> %L LIMIT 3) SELECT count(*) FROM n']) query;
SELECT is(pg_temp.rows_read(format(query, :'q')), 11988::bigint, 'exact: ' || query)
FROM unnest(ARRAY[
    'SELECT id FROM docs ORDER BY v <=> %L',
    'SELECT id FROM docs ORDER BY v <=> %L OFFSET 5',
    'SELECT id FROM docs ORDER BY v <=> %L LIMIT (SELECT NULL::int)',
    'SELECT id FROM docs ORDER BY v <=> %L LIMIT 20000',
    'SELECT id FROM docs WHERE random() < 0.9 ORDER BY v <=> %L LIMIT 3',
    'SELECT id, count(*) OVER () FROM docs ORDER BY v <=> %L LIMIT 3',
    'SELECT id FROM docs ORDER BY v <=> %L LIMIT 3 FOR SHARE',
    'SELECT min(v <=> %L) FROM docs',
    'SELECT * FROM (SELECT id FROM docs ORDER BY v <=> %L) s LIMIT 3',
    'SELECT sum(id) FROM (SELECT id FROM docs ORDER BY v <=> %L) s LIMIT 1']) query;
SELECT is((SELECT count(DISTINCT id) FROM (SELECT id FROM docs ORDER BY v <=> :'q') s), 12000::bigint,
    'without a LIMIT every row comes, and no centroid');
SELECT is(count(DISTINCT id), 11900::bigint, 'knn loses no row that its first search missed')
FROM quarry.knn('docs', :'q', 11900);

CREATE TABLE altered AS TABLE docs;
CREATE INDEX altered_exact ON altered USING quarry (v) INCLUDE (id);
CREATE INDEX altered_lists ON altered USING quarry (v) WITH (method = 'lists');
ALTER INDEX altered_exact SET (method = 'lists');
ALTER INDEX altered_lists SET (method = 'exact');
SELECT cmp_ok(pg_temp.rows_read(format(query, :'q')), '<', 1000::bigint, 'an index counts as what it was built as: ' || query)
FROM unnest(ARRAY['SELECT id FROM altered ORDER BY v <=> %L LIMIT 3', 'SELECT * FROM quarry.knn(''altered'', %L, 3)']) query;
DELETE FROM altered WHERE id % 200 > 0;
SELECT is(count(DISTINCT id), 60::bigint, 'among dead rows too, knn returns as many as are asked for')
FROM quarry.knn('altered', :'q', 60);

-- The planner takes this filter for one that passes a third.
CREATE TABLE filtered AS SELECT row_number() OVER () AS n, * FROM (
    SELECT id, v <=> :'q' AS d FROM docs WHERE id % 500 + 0 < 1 ORDER BY 2 LIMIT 15) s;
SELECT is((SELECT count(DISTINCT id) FROM filtered), 15::bigint, 'a filter makes the scan go on');
SELECT results_eq('SELECT d FROM filtered ORDER BY n', 'SELECT d FROM filtered ORDER BY d', 'and its rows stay in order');
RESET quarry.probes;
RESET enable_seqscan;
RESET enable_sort;

SELECT t.knn_is_exact('a zero query is searched exactly', 'docs', array_fill(0::real, '{16}'));
SELECT t.knn_is_exact('and so is another metric', 'docs', :'q', 10, 'l2');

-- Only the tenth of the rows that is farthest from the query passes, so no list can be left out.
CREATE TABLE opposed AS SELECT id, v, ntile(10) OVER (ORDER BY v <=> :'q') AS tenth FROM docs WHERE v IS NOT NULL;
CREATE INDEX ON opposed USING quarry (v) INCLUDE (tenth) WITH (method = lists, lists = 100);
ANALYZE opposed;
CREATE FUNCTION pg_temp.lists_probed(query text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb;
BEGIN
    EXECUTE 'EXPLAIN (ANALYZE, FORMAT json) ' || query INTO plan;
    RETURN jsonb_path_query_first(plan, '$.**."Lists Probed"');
END $$;
SELECT ok(pg_temp.lists_probed(format('SELECT id FROM opposed WHERE tenth = 10 ORDER BY v <=> %L LIMIT 10', :'q'))
          BETWEEN 1 AND 50, 'a search gives up the lists under a filter that leaves out the near rows');
SELECT results_eq(format('SELECT id FROM opposed WHERE tenth = 10 ORDER BY v <=> %L LIMIT 10', :'q'),
                  format('SELECT id FROM opposed WHERE tenth = 10 ORDER BY (v <=> %L) + 0 LIMIT 10', :'q'),
                  'and is then exact');

-- Growth, drift and decay.
INSERT INTO docs SELECT id + 20000, cluster, vector FROM quarry.generate_vectors(3000, 16, 2, 10, 0.8);
TRUNCATE queries;
INSERT INTO queries SELECT id, vector FROM quarry.generate_vectors(200, 16, 2, 10, 0.8, 3001);
SELECT cmp_ok(pg_temp.recall(10), '>=', 0.93::float8, 'rows and queries that have drifted meet the target');
SELECT is((SELECT (unlisted_rows, reindex)::text FROM quarry.index_info('docs_cosine')), '(0,f)', 'new rows are in lists');
DELETE FROM docs WHERE id % 8 <> 0;
SELECT cmp_ok(pg_temp.recall(10), '>=', 0.93::float8, 'so do the rows among many dead ones');
ALTER INDEX docs_cosine SET (method = 'lsh');
SELECT is((SELECT (method, reindex)::text FROM quarry.index_info('docs_cosine')), '(lists,t)',
    'new options wait for a REINDEX');

CREATE TABLE empty (id int, v real[]);
CREATE INDEX empty_index ON empty USING quarry (v) WITH (method = 'lists', lists = 10);
SELECT is(quarry.recall('empty_index'), NULL, 'an empty index has no recall');
INSERT INTO empty SELECT id, v FROM docs;
SELECT cmp_ok(quarry.recall('empty_index', source => 'queries'), '>=', 0.93::float8, 'built on an empty table');
SELECT is((SELECT (lists, reindex)::text FROM quarry.index_info('empty_index')), '(10,f)', 'it has trained itself');

-- Tight clusters, and queries that lie between them.
CREATE TABLE tight AS SELECT id, vector AS v FROM quarry.generate_vectors(4000, 32, 3, 40, 0.1);
CREATE INDEX ON tight USING quarry (v) WITH (method = 'lists');
CREATE TABLE strangers AS SELECT id, vector AS v FROM quarry.generate_vectors(200, 32, 4);
SELECT cmp_ok(quarry.recall('tight_v_idx', k, 200, 'strangers'), '>=', 0.93::float8, 'queries unlike any row meet the target at ' || k)
FROM unnest('{1,10,100}'::int[]) k;

CREATE TABLE odd AS SELECT id, CASE id % 4 WHEN 0 THEN '{0,0}' WHEN 1 THEN '{1,0}' WHEN 2 THEN '{0,1}' END::real[] AS v
    FROM generate_series(1, 3000) id;
CREATE INDEX odd_index ON odd USING quarry (v) WITH (method = 'lists', lists = 50);
SELECT is((SELECT (lists, unlisted_rows)::text FROM quarry.index_info('odd_index')), '(2,750)',
    'there are no more lists than distinct rows, and zero vectors have none');
SELECT t.knn_is_exact('such rows are all found', 'odd', '{1,2}', 3000);

CREATE TABLE one AS SELECT 1 AS id, '{1,2}'::real[] AS v;
CREATE INDEX ON one USING quarry (v) WITH (method = 'lists', lists = 100);
SELECT t.is_exact('one row', 'one', 'one');

CREATE TABLE parts (id bigint, v real[]) PARTITION BY RANGE (id);
CREATE TABLE part_a PARTITION OF parts FOR VALUES FROM (0) TO (2001);
CREATE TABLE part_b PARTITION OF parts FOR VALUES FROM (2001) TO (4001);
INSERT INTO parts SELECT * FROM tight;
CREATE INDEX parts_index ON parts USING quarry (v) WITH (method = 'lists');
CREATE TABLE near AS SELECT * FROM tight WHERE id % 400 = 0;
SELECT is((SELECT count(*) FROM quarry.index_info('parts_index') WHERE lists > 0), 2::bigint, 'each partition has lists');
SELECT cmp_ok(quarry.recall('parts_index'), '>=', 0.93::float8, 'and their hits merge');
SELECT results_eq($$SELECT id FROM quarry.knn_join('near', 'parts', 1)$$, 'SELECT id FROM near', 'under the right keys');

CREATE INDEX partial ON tight USING quarry ((v[1:8])) WITH (method = 'lists') WHERE id > 2000;
SELECT is((SELECT (rows, lists > 30)::text FROM quarry.index_info('partial')), '(2000,t)',
    'a partial index on an expression samples its own rows');

-- Refusals.
SELECT alike(t.error(format('CREATE INDEX ON tight USING quarry (v) WITH (%s)', options)), expected, options)
FROM (VALUES
    ('method = hnsw', '22023: invalid value for enum option "method"%"lists" and "lsh"%'),
    ('method = lists, lists = 0', '22023: value 0 out of bounds%'),
    ('lists = 10', '22023: option "lists" does not apply%Add method = ''lists''%'),
    ('method = lists, bits = 256', '22023: option "bits" does not apply%'),
    ('method = lsh, bits = 2000', '22023: value 2000 out of bounds%'),
    ('method = lsh, seed = ''1 2''', '22023: option "seed" must be a bigint, not "1 2"')) c (options, expected);
SELECT alike(t.error('CREATE INDEX ON tight USING quarry (v l2_ops) WITH (method = lsh)'), '0A000: %only the cosine%', 'lsh for l2');
CREATE TABLE tensors AS SELECT quarry.to_tensor('a b') AS t;
SELECT alike(t.error('CREATE INDEX ON tensors USING quarry (t) WITH (method = lists)'), '0A000: %always exact%', 'lists of tensors');
CREATE TABLE wide AS SELECT id, vector AS v FROM quarry.generate_vectors(300, 4000, 1);
INSERT INTO wide VALUES (301, '{1}');
SELECT alike(t.error('CREATE INDEX ON wide USING quarry (v) WITH (method = lists, lists = 2)'),
    '22000: vector has 1 dimension, but the index %(id)=(301)%', 'a ragged table');
SELECT throws_ok($$SELECT quarry.recall('docs_cosine', 0)$$, '22023', 'k must be from 1 to 4096, not 0');
SELECT alike(t.error($$SELECT quarry.recall('docs_cosine', source => 'strangers')$$), '22000: query has 32 dimensions%', 'queries of another length');
SELECT throws_ok($$SELECT quarry.index_info('docs')$$, '42809');
SELECT throws_ok('SET quarry.target_recall = 1.5', '22023');

CREATE ROLE approximate_stranger;
SET LOCAL ROLE approximate_stranger;
SELECT throws_ok($$SELECT quarry.recall('docs_cosine')$$, '42501');
SELECT throws_ok($$SELECT quarry.index_info('docs_cosine')$$, '42501');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
