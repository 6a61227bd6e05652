BEGIN;
SELECT no_plan();

CREATE TABLE plain AS SELECT id, vector AS v FROM quarry.generate_vectors(12000, 24, 1, 30);
CREATE TABLE docs AS TABLE plain;
CREATE INDEX docs_cosine ON docs USING quarry (v);
CREATE VIEW seen AS TABLE plain;
CREATE MATERIALIZED VIEW kept AS TABLE plain;
CREATE TABLE queries AS SELECT id, vector AS v FROM quarry.generate_vectors(12, 24, 1, 30, 1, 50001);
SELECT v AS q FROM queries LIMIT 1 \gset

SELECT t.knn_is_exact(format('%s by %s', source, metric), source, :'q', 10, metric)
FROM unnest('{docs,plain,seen,kept}'::regclass[]) source, unnest('{cosine,l2,ip}'::text[]) metric;
SELECT t.join_is_exact(format('a join with %s by %s', source, metric), 'queries', source, 5, metric)
FROM unnest('{docs,plain}'::regclass[]) source, unnest('{cosine,l2,ip}'::text[]) metric;
SELECT results_eq($$SELECT * FROM quarry.knn_join('queries', 'seen')$$,
    $$SELECT * FROM quarry.knn_join('queries', 'docs')$$, 'a join with a view equals one with an index');

SELECT is((SELECT count(*) FROM quarry.knn('docs', :'q')), 10::bigint, 'k defaults to 10');
SELECT is(processor, replace(current_setting('quarry.processor'), 'auto', 'cpu'),
    'it ran on the processor that was asked for') FROM quarry.last_job;
SELECT t.knn_is_exact(format('%s with k = %s', source, k), source, :'q', k)
FROM unnest('{docs,plain}'::regclass[]) source, unnest('{1,5000,12000,2147483647}'::int[]) k;
CREATE VIEW three AS SELECT * FROM queries WHERE id <= 50003;
SELECT t.join_is_exact(format('a join with %s, k = %s', source, k), 'three', source, k)
FROM unnest('{docs,plain}'::regclass[]) source, unnest('{5000,2147483647}'::int[]) k;
SELECT is_empty(format('SELECT * FROM quarry.' || call, source, :'q'), format('no rows of %s for k = 0: %s', source, call))
FROM unnest('{docs,plain}'::regclass[]) source, unnest(ARRAY['knn(%L, %L, 0)', 'knn_join(''three'', %L, 0)']) call;

-- Batches.
CREATE TABLE many AS SELECT id, vector AS v FROM quarry.generate_vectors(300, 24, 5, 30);
CREATE TABLE alone AS SELECT m.id AS query_id, n.* FROM many m, quarry.knn('docs', m.v, 4) n;
CREATE FUNCTION same_in_batch(size int) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE VIEW batch AS SELECT * FROM many WHERE id <= %s', size);
    RETURN results_eq('SELECT query_id, id, distance FROM quarry.knn_join(''batch'', ''docs'', 4)',
        'SELECT * FROM alone WHERE query_id <= ' || size, 'the same alone and among ' || size);
END $$;
SELECT same_in_batch(size) FROM unnest('{1,2,4,5,9,64,129,300}'::int[]) size;

CREATE TABLE crowd AS SELECT id, vector AS v FROM quarry.generate_vectors(20000, 24, 6);
CREATE TABLE few AS SELECT * FROM plain LIMIT 20;
SELECT t.join_is_exact('more queries than one batch holds', 'crowd', 'few', 2);

-- exclude_self
CREATE TABLE twins AS SELECT id, t.vector(id / 2, 4) AS v FROM generate_series(0, 99) id;
SELECT t.join_is_exact('exclude_self leaves out the row, and not its twin', 'twins', 'twins', 3, exclude_self => true);
SELECT ok(bool_and(id = query_id # 1 AND distance = 0) AND count(*) = 100, 'each row finds its twin')
FROM quarry.knn_join('twins', 'twins', 1, exclude_self => true);
CREATE TABLE families AS SELECT id / 50 AS id, t.vector(id / 50, 4) AS v FROM generate_series(0, 199) id;
SELECT t.join_is_exact('exclude_self leaves out every row with the key', 'families', 'families', 2, exclude_self => true);

-- Defaults.
CREATE TABLE euclid AS TABLE plain;
CREATE INDEX ON euclid USING quarry (v l2_ops);
SELECT results_eq(format('SELECT * FROM quarry.knn(''euclid'', %L)', :'q'),
    t.sorted('euclid', :'q', 10, 'l2'), 'the metric defaults to the index''s');
SELECT results_eq(format('SELECT * FROM quarry.knn(''plain'', %L)', :'q'),
    t.sorted('plain', :'q', 10, 'cosine'), 'and else to cosine');
CREATE INDEX ON euclid USING quarry (v ip_ops);
SELECT alike(t.error(format('SELECT quarry.knn(''euclid'', %L)', :'q')),
    '22023: "euclid" has indexes for both l2 and ip%', 'two indexes leave the metric open');

-- NULLs, zeros and nothing.
CREATE TABLE odd (id int, v real[]);
CREATE INDEX ON odd USING quarry (v);
SELECT is_empty($$SELECT * FROM quarry.knn('odd', '{1,2}')$$, 'an empty table');
SELECT is_empty($$SELECT * FROM quarry.knn_join('odd', 'docs')$$, 'no queries');
SELECT is_empty($$SELECT * FROM quarry.knn_join('queries', 'odd')$$, 'a join with an empty table');
INSERT INTO odd VALUES (1, NULL), (2, '{0,0}'), (3, '{-1,0}'), (NULL, '{1,0}'), (5, NULL);
CREATE VIEW odd_view AS TABLE odd;
SELECT results_eq(format('SELECT * FROM quarry.knn(%L, ''{1,0}'')', source),
    $$VALUES (NULL::bigint, 0::float8), (3, 2), (2, 'NaN')$$,
    source || ': NULL vectors are left out, and zero vectors come last')
FROM unnest('{odd,odd_view}'::text[]) source;
SELECT results_eq($$SELECT id FROM quarry.knn('odd', '{0,0}', 2) WHERE distance = 'NaN'$$,
    'VALUES (2::bigint), (3)', 'a zero query is NaN from every row');
SELECT is_empty($$SELECT * FROM quarry.knn('docs', NULL)$$, 'a NULL query gives no rows');
SELECT t.join_is_exact('NULL and zero queries in a join', 'odd', 'odd');

-- Other column types.
CREATE DOMAIN embedding AS float8[];
CREATE TABLE doubles AS SELECT id, v::float8[]::embedding AS v FROM few;
CREATE TABLE decimals AS SELECT id, v::text::numeric[] AS v FROM few;
SELECT results_eq(format('SELECT * FROM quarry.knn(%L, %L)', source, :'q'),
    t.sorted('few', :'q', 10), 'vectors in ' || source)
FROM unnest('{doubles,decimals}'::text[]) source;
CREATE TABLE halfway AS SELECT 1 AS id, '{1.00000005960464477539062500001,1e-60}'::numeric[] AS v;
SELECT is((SELECT distance FROM quarry.knn('halfway', '{1.0000001,0}', metric => 'l2')), 0::float8,
    'a numeric is rounded once, and a tiny one to zero');

-- Parameters and untyped literals.
PREPARE nearest AS SELECT * FROM quarry.knn($1, $2, $3, $4, $5, $6);
SELECT results_eq(format('EXECUTE nearest(''docs'', %L, 3, ''v'', ''id'', ''L2'')', :'q'),
    t.sorted('docs', :'q', 3, 'l2'), 'knn takes untyped parameters');
PREPARE joined AS SELECT * FROM quarry.knn_join($1, $2, $3, $4, $5, $6, $7, $8, $9);
SELECT results_eq($$EXECUTE joined('queries', 'docs', 2, 'v', 'id', 'ip', 'v', 'id', false)$$,
    $$SELECT * FROM quarry.knn_join('queries', 'plain', 2, metric => 'ip')$$,
    'knn_join takes untyped parameters');

-- Views that search.
CREATE VIEW around AS SELECT d.* FROM quarry.knn('docs', :'q', 200) n JOIN docs d USING (id);
CREATE TABLE around_copy AS TABLE around;
SELECT bag_eq($$SELECT * FROM quarry.knn_join('around', 'around', 3)$$,
    $$SELECT * FROM quarry.knn_join('around_copy', 'around_copy', 3)$$,
    'a join over a view that itself calls knn');
CREATE VIEW stepped AS
    SELECT n.id, d.v FROM many m, quarry.knn('docs', m.v, 60) n JOIN docs d USING (id);
CREATE TABLE stepped_copy AS TABLE stepped;
SELECT results_eq($$SELECT * FROM quarry.knn_join('queries', 'stepped', 3)$$,
    $$SELECT * FROM quarry.knn_join('queries', 'stepped_copy', 3)$$,
    'a view may search while the outer job is open');
CREATE VIEW endless AS SELECT 1::bigint AS id, '{1}'::real[] AS v;
CREATE OR REPLACE VIEW endless AS SELECT id, '{1}'::real[] AS v FROM quarry.knn('endless', '{1}');
SELECT matches(t.error('TABLE endless'), '^(54001|53000|53200)', 'a view that searches itself is an error');

SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SELECT t.knn_is_exact('a parallel scan gives the same rows', 'plain', :'q', 100);
SET LOCAL quarry.threads = 1;
SELECT t.join_is_exact('one thread gives the same rows', 'queries', 'docs');

SELECT finish();
ROLLBACK;
