BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = error;
SET LOCAL log_min_messages = error;

-- The oracle is plain SQL on the operators, over any relation with the columns id and v.
CREATE FUNCTION nearest(source regclass, model quarry.kmeans_model)
RETURNS TABLE (id bigint, cluster int, distance float8, v real[]) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format(
        'WITH c AS MATERIALIZED (SELECT * FROM quarry.centroids($1))
         SELECT s.id::bigint, n.*, s.v::real[] FROM %s s, LATERAL (
             SELECT c.cluster, s.v::real[] %s c.centroid FROM c ORDER BY 2, 1 LIMIT 1) n
         WHERE s.v IS NOT NULL', source, t.operator(model.metric)) USING model;
END $$;

CREATE FUNCTION describes(description text, source regclass, model quarry.kmeans_model)
RETURNS text LANGUAGE sql AS $$
    SELECT ok(array_agg(size ORDER BY cluster) = model.sizes
              AND abs(sum(inertia) - model.inertia) <= 1e-9 * (1 + model.inertia), description)
    FROM (SELECT cluster, count(*) AS size,
                 sum(CASE model.metric WHEN 'l2' THEN distance ^ 2 ELSE distance END) AS inertia
          FROM nearest(source, model) GROUP BY cluster) c
$$;

CREATE FUNCTION same(description text, a quarry.kmeans_model, b quarry.kmeans_model)
RETURNS text LANGUAGE sql AS $$
    SELECT ok(a.sizes = b.sizes AND a.iterations = b.iterations
              AND abs(a.inertia - b.inertia) <= 1e-9 * (1 + b.inertia)
              AND max(abs(x - y) / (1 + abs(y))) < 1e-6, description)
    FROM unnest(a.centroids, b.centroids) u (x, y)
$$;

CREATE TABLE six (id int PRIMARY KEY, v real[]);
INSERT INTO six VALUES (1, '{0,0}'), (2, '{0,2}'), (3, '{3,1}'), (4, '{10,10}'), (5, '{12,10}'), (6, '{11,13}');
SELECT quarry.kmeans_fit('six', 2, initial => '{{0,0},{9,9}}') AS six \gset
SELECT is(:'six'::quarry.kmeans_model, ROW('{{1,1},{11,11}}', '{3,3}', 16, 2, true, 'l2', 1)::quarry.kmeans_model,
    'six points, worked by hand');
SELECT results_eq(format('SELECT * FROM quarry.centroids(%L)', :'six'),
    $$VALUES (1, 3::bigint, '{1,1}'::real[]), (2, 3, '{11,11}')$$, 'centroids');
SELECT is(ARRAY[quarry.assign(:'six', '{5,5}'), quarry.assign(:'six', '{6,6}'), quarry.assign(:'six', '{7,6}')],
    '{1,1,2}', 'assign counts from 1, and gives a tie to the first');

CREATE TABLE points AS SELECT id, cluster AS truth, vector AS v FROM quarry.generate_vectors(2000, 12, 1, 7, 0.8);
CREATE TABLE models AS SELECT metric, quarry.kmeans_fit('points', 9, metric => metric, tolerance => 0) AS m
FROM unnest('{l2,cosine}'::text[]) metric;
SELECT m AS l2 FROM models WHERE metric = 'l2' \gset
SELECT describes(metric || ': sizes and inertia describe the centroids', 'points', m) FROM models;
SELECT ok(bool_and((m).converged), 'both converge') FROM models;
SELECT cmp_ok(max(abs(mean - ((:'l2'::quarry.kmeans_model).centroids)[cluster][i])), '<', 1e-6::float8,
    'each centroid is the mean of its rows')
FROM (SELECT cluster, i, avg(x) AS mean FROM nearest('points', :'l2'), unnest(v) WITH ORDINALITY u (x, i) GROUP BY 1, 2) means;
SELECT cmp_ok(max(abs(quarry.norm(centroid) - 1)), '<', 1e-6::float8, 'centroids under cosine are unit vectors')
FROM models, quarry.centroids(m) WHERE metric = 'cosine';

SELECT results_eq(format('SELECT * FROM quarry.kmeans_assign(''points'', %L)', m),
    format('SELECT id, cluster, distance FROM nearest(''points'', %L)', m), metric || ': kmeans_assign has the operator''s bits')
FROM models;
SELECT is_empty('SELECT * FROM models, nearest(''points'', m) WHERE quarry.assign(m, v) IS DISTINCT FROM cluster', 'so does assign');
SELECT is_empty($$SELECT * FROM (SELECT m, n.* FROM models, nearest('points', m) n ORDER BY id OFFSET 0) mixed
    WHERE quarry.assign(m, v) IS DISTINCT FROM cluster$$, 'also when the model changes with every row');

SELECT unnest(ARRAY[describes('stopped after ' || n, 'points', m),
    ok((m).iterations = n AND NOT (m).converged, 'it has not converged')])
FROM unnest('{0,2}'::int[]) n, LATERAL (SELECT quarry.kmeans_fit('points', 20, max_iterations => n) AS m OFFSET 0) f;
SELECT cmp_ok((quarry.kmeans_fit('points', 20, restarts => 8)).inertia, '<', (quarry.kmeans_fit('points', 20)).inertia, 'restarts');
SELECT isnt((quarry.kmeans_fit('points', 20, seed => -1)).sizes, (quarry.kmeans_fit('points', 20)).sizes, 'seeds differ');

CREATE VIEW shuffled AS SELECT id, v FROM points ORDER BY md5(id::text);
CREATE VIEW doubles AS SELECT id, v::float8[] FROM points;
SELECT same('a seed''s model from ' || source, quarry.kmeans_fit(source, 9, tolerance => 0), :'l2')
FROM unnest('{shuffled,doubles}'::regclass[]) source;
SELECT same('and with ' || set_config('quarry.reduction_strategy', strategy, true), quarry.kmeans_fit('points', 9, tolerance => 0), :'l2')
FROM unnest('{replication,full_locking,optimized_locking,cache_locking,atomics,auto}'::text[]) strategy;

CREATE VIEW far AS SELECT id, truth, ARRAY(SELECT (1e6 + 8 * x)::real FROM unnest(v) x) AS v FROM (
    SELECT id, cluster AS truth, vector AS v FROM quarry.generate_vectors(1000, 12, 1, 7, 0.05)) near;
SELECT is(ARRAY[count(DISTINCT cluster), count(DISTINCT (cluster, truth))], '{7,7}', 'points near 1e6')
FROM quarry.kmeans_assign('far', quarry.kmeans_fit('far', 7)) JOIN far USING (id);

SELECT is((quarry.kmeans_fit('six', 3, initial => '{{0,0},{0,0},{1e30,0}}')).sizes @> '{0}', false, 'empty clusters are reseeded');
SELECT is((m).sizes || (m).inertia::bigint, '{1,1,1,1,1,1,0}', 'fewer distinct points than k')
FROM (SELECT quarry.kmeans_fit('six', 1048576) AS m OFFSET 0) f;

-- The aggregate.
SELECT unnest(ARRAY[
       same('the aggregate is the whole algorithm', quarry.kmeans(v, 9), quarry.kmeans_fit('points', 9)),
       same('with a seed', quarry.kmeans(v, 9, 5), quarry.kmeans_fit('points', 9, seed => 5)),
       same('and a metric', quarry.kmeans(v, 9, 5, 'COSINE'), quarry.kmeans_fit('points', 9, NULL, 'cosine', seed => 5))])
FROM points;
CREATE VIEW threes AS SELECT id, v FROM points WHERE truth = 3;
SELECT same('a group of a rollup', m, quarry.kmeans_fit(CASE WHEN truth = 3 THEN 'threes' ELSE 'points' END::regclass, 4))
FROM (SELECT truth, quarry.kmeans(v, 4) AS m FROM points GROUP BY ROLLUP (truth)) g WHERE coalesce(truth, 3) = 3;
SELECT is(array_agg((m).centroids[1][1] ORDER BY id), '{0,0,1,3.25,5,6}', 'a growing window')
FROM (SELECT id, quarry.kmeans(v, 1) OVER (ORDER BY id) AS m FROM six) w;

-- One iteration in SQL.
CREATE TABLE starts AS SELECT metric, quarry.kmeans_fit('points', 9, metric => metric, max_iterations => 0) AS m FROM models;
CREATE TABLE states AS SELECT metric, truth, quarry.kmeans_step(v, m) AS state FROM points, starts GROUP BY 1, 2;
SELECT same(metric || ': merged steps make one iteration, and describe the step before', next,
    ROW((quarry.kmeans_fit('points', 9, metric => metric, max_iterations => 1)).centroids,
        (m).sizes, (m).inertia, 1, false, metric, 1))
FROM starts JOIN (SELECT metric, quarry.kmeans_update(quarry.kmeans_merge(state)) AS next FROM states GROUP BY 1) n USING (metric);
WITH RECURSIVE lloyd (m) AS (
    SELECT m FROM starts WHERE metric = 'l2'
    UNION ALL
    SELECT (SELECT quarry.kmeans_update(quarry.kmeans_step(v, m), 0) FROM points) FROM lloyd WHERE NOT (m).converged)
SELECT same('repeated, they end where kmeans_fit does', m, :'l2') FROM lloyd WHERE (m).converged;
SELECT is((quarry.kmeans_update(quarry.kmeans_merge(state))).centroids, '{{6,6},{11,13},{12,10}}',
    'a state carries the farthest points')
FROM (SELECT quarry.kmeans_step(v, ROW('{{0,0},{0,0},{-99,0}}', NULL, NULL, NULL, NULL, 'l2', 1)) AS state FROM six GROUP BY id % 2) s;

SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SELECT alike(t.plan(format('SELECT quarry.kmeans_step(v, %L) FROM points', :'l2')), '%Gather%Partial Aggregate%', 'a step runs in parallel');
SELECT quarry.kmeans_step(v, :'l2') AS state FROM points \gset
SELECT describes('with the same result', 'points', quarry.kmeans_update(:'state'));
SET LOCAL max_parallel_workers_per_gather = 0;

-- NULLs, and no rows.
CREATE VIEW holes AS TABLE six UNION ALL VALUES (7, NULL::real[]), (8, '{1,NULL}');
SELECT is(quarry.kmeans_fit('holes', 2, initial => '{{0,0},{9,9}}'), :'six', 'rows with NULLs are skipped');
SELECT is(count(*), 6::bigint, 'by kmeans_assign') FROM quarry.kmeans_assign('holes', :'six');
SELECT is((quarry.kmeans(v, 2)).sizes || (quarry.kmeans_update(quarry.kmeans_step(v, :'six'))).sizes, '{3,3,3,3}', 'and by the aggregates')
FROM holes;
SELECT is((quarry.kmeans_fit('six', 1, metric => 'cosine')).sizes, '{5}', 'a zero vector has no direction');
CREATE VIEW nothing AS SELECT * FROM holes WHERE id > 6;
SELECT is(num_nonnulls(quarry.kmeans_fit('nothing', 2), quarry.kmeans(v, 2), quarry.kmeans_step(v, :'six'),
    quarry.kmeans(v, 2) FILTER (WHERE false), quarry.kmeans_merge(NULL), quarry.kmeans_step(v, NULL),
    quarry.kmeans_update(NULL), quarry.assign(NULL, '{1}'), quarry.assign(:'six', '{1,NULL}'),
    quarry.assign(ROW('{{1}}', NULL, NULL, NULL, NULL, 'cosine', 1), '{0}')), 0, 'no rows give NULL')
FROM nothing;
SELECT is_empty('SELECT * FROM quarry.kmeans_assign(''six'', NULL)', 'no model assigns nothing');

PREPARE parameters AS SELECT (quarry.kmeans_fit($1, $2, $3, $4, $5, $6, $7, $8, $9)).sizes, quarry.assign($10, $11),
    (SELECT count(*) FROM quarry.kmeans_assign($1, $10, $3, $12)), (SELECT count(*) FROM quarry.centroids($13)),
    (quarry.kmeans($14, $15)).sizes, (quarry.kmeans($16, $17, $18)).sizes, (quarry.kmeans($19, $20, $21, $22)).sizes,
    (quarry.kmeans_update(quarry.kmeans_step($23, $24), $25)).sizes, (quarry.kmeans_update(quarry.kmeans_merge($26))).converged;
SELECT results_eq(format($$EXECUTE parameters('six', '2', 'v', 'l2', '9', '0', '1', '0', '{{0,0},{9,9}}', %1$L, '{9,9}', 'id', %1$L,
        '{1}', '1', '{1}', '1', '1', '{1}', '1', '1', 'l2', '{0,0}', %1$L, '0', %2$L)$$, :'six', :'state'),
    $$VALUES ('{3,3}'::bigint[], 2, 6::bigint, 2::bigint, '{1}'::bigint[], '{1}'::bigint[], '{1}'::bigint[], '{1,0}'::bigint[], true)$$,
    'every signature takes untyped parameters');
SELECT is((quarry.kmeans('{1}', '1')).sizes || (quarry.kmeans('{1}', '1', '1')).sizes || (quarry.kmeans('{1}', '1', '1', 'l2')).sizes,
    '{1,1,1}', 'and untyped literals');

-- Indexes give the visible rows, cached or not.
CREATE TABLE indexed (id bigint PRIMARY KEY, note text, v real[]) WITH (fillfactor = 80);
INSERT INTO indexed SELECT id, '', vector FROM quarry.generate_vectors(20000, 4, 2, 5);
CREATE INDEX indexed_v ON indexed USING quarry (v);
CREATE VIEW scanned AS TABLE indexed;
DELETE FROM indexed WHERE id % 3 = 0;
UPDATE indexed SET note = 'hot' WHERE id % 50 = 1;
UPDATE indexed SET v = CASE WHEN id % 2 = 0 THEN t.vector(id, 4) END WHERE id % 101 = 1;
SAVEPOINT undone;
INSERT INTO indexed VALUES (0, '', '{1e9,1e9,1e9,1e9}');
ROLLBACK TO undone;
SELECT quarry.kmeans_fit('scanned', 6) AS expected \gset
SELECT pg_stat_get_xact_numscans('indexed'::regclass) AS scans \gset
SELECT same('from an index''s pages', quarry.kmeans_fit('indexed', 6), :'expected');
SELECT bytes_copied AS cold FROM quarry.last_job \gset
SELECT quarry.prewarm('indexed_v') \gset
SELECT same('from its cache', quarry.kmeans_fit('indexed', 6), :'expected');
SELECT is(:cold - bytes_copied, 16 * rows, 'which spares the backend from sending any row') FROM quarry.last_job;
SELECT is(pg_stat_get_xact_numscans('indexed'::regclass), :scans::bigint, 'the table was not scanned');
INSERT INTO indexed VALUES (0, '', '{5,5,5,5}');
SELECT same('from a cache that is behind', quarry.kmeans_fit('indexed', 6), quarry.kmeans_fit('scanned', 6));

CREATE TABLE parts (id bigint, v real[]) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (900);
CREATE TABLE high (v real[], id bigint);
ALTER TABLE parts ATTACH PARTITION high DEFAULT;
INSERT INTO parts SELECT id, v FROM points;
CREATE INDEX ON high USING quarry (v);
CREATE INDEX ON low USING quarry (v) WHERE id < 10;
SELECT same('partitions with an index and with a partial one', quarry.kmeans_fit('parts', 9, tolerance => 0), :'l2');

-- Privileges.
CREATE ROLE kmeans_reader;
SET LOCAL ROLE kmeans_reader;
SELECT alike(t.error('SELECT quarry.kmeans_fit(''indexed'', 2)'), '42501: %', 'an index grants nothing');
RESET ROLE;
GRANT SELECT (v) ON indexed, parts TO kmeans_reader;
SET LOCAL ROLE kmeans_reader;
SELECT same('the vector column of the parent is enough', quarry.kmeans_fit('parts', 9, tolerance => 0), :'l2');
SELECT alike(t.error(format('SELECT quarry.kmeans_assign(''parts'', %L)', :'l2')), '42501: %', 'but not to return keys');
SELECT alike(t.error('SELECT quarry.kmeans_fit(''parts'', 1, initial => ''{{1}}'')'), '22000: % | A row of "parts". | %', 'or to name one');
RESET ROLE;
ALTER TABLE indexed ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON indexed USING (id IN (2, 4, 5));
SET LOCAL ROLE kmeans_reader;
SELECT is((quarry.kmeans_fit('indexed', 1)).sizes, '{3}', 'row security holds, index or not');
RESET ROLE;

-- Bad input.
CREATE VIEW nan AS TABLE six UNION ALL VALUES (7, '{1,NaN}'::real[]);
CREATE VIEW ragged AS TABLE six UNION ALL VALUES (8, '{1,2,3}'::real[]);
CREATE VIEW wide AS SELECT array_fill(1::real, '{200}') AS v;
CREATE VIEW named AS SELECT id::text, v FROM six;
SELECT alike(t.error(replace(replace('SELECT ' || call, 'SIX', quote_literal(:'six')), 'STATE', quote_literal(:'state') || '::bytea')), expected, call)
FROM (VALUES
    ($$quarry.kmeans_fit('nan', 2)$$, '22000: vector has NaN at position 2 | Row (id)=(7) of "nan". | %'),
    ($$quarry.kmeans_fit('ragged', 2)$$, '22000: vector has 3 dimensions, but an earlier one has 2 | Row (id)=(8) of %'),
    ($$quarry.kmeans_assign('nan', SIX)$$, '22000: vector has NaN % | Row (id)=(7) %'),
    ($$quarry.kmeans_assign('ragged', SIX)$$, '22000: vector has 3 dimensions, but the model has 2 | Row (id)=(8) %'),
    ($$quarry.kmeans_assign('named', SIX)$$, '42804: % has type text, % | %quarry.assign%'),
    ($$quarry.kmeans(v, 2) FROM ragged$$, '22000: vector has 3 dimensions%'),
    ($$quarry.kmeans('{Infinity}', 2)$$, '22000: vector has an infinite value%'),
    ($$quarry.kmeans('{}', 2)$$, '22000: vector must have at least 1 dimension'),
    ($$quarry.kmeans(v, id) FROM six$$, '22023: k must be the same for all rows of a group'),
    ($$quarry.kmeans(v, 2, id) FROM six$$, '22023: seed must be the same%'),
    ($$quarry.kmeans(v, NULL) FROM six$$, '22004: k must not be NULL'),
    ($$quarry.kmeans(v, 1000000) FROM wide$$, '54000: % k can be at most 671088.'),
    ($$quarry.kmeans_fit('wide', 1000000)$$, '54000: % k can be at most 671088.'),
    ($$quarry.kmeans_fit('six', 0)$$, '22023: k must be at least 1, not 0'),
    ($$quarry.kmeans_fit('six', 1048577)$$, '54000: k is 1048577, but the limit is 1048576'),
    ($$quarry.kmeans_fit(NULL, 2)$$, '22004: source must not be NULL'),
    ($$quarry.kmeans_fit('six', 2, 'id')$$, '42804: column "id" of "six" has type integer%'),
    ($$quarry.kmeans_fit('six', 2, metric => 'ip')$$, '22023: k-means has no metric "ip" | Its metrics are l2 and cosine.'),
    ($$quarry.kmeans_fit('six', 2, metric => repeat('x', 9999))$$, '22023: k-means has no metric "xx%..." | %'),
    ($$quarry.kmeans_fit('six', 2, max_iterations => -1)$$, '22023: max_iterations must be at least 0, not -1'),
    ($$quarry.kmeans_fit('six', 2, restarts => 0)$$, '22023: restarts must be at least 1, not 0'),
    ($$quarry.kmeans_fit('six', 2, tolerance => 'NaN')$$, '22023: tolerance must be %'),
    ($$quarry.kmeans_fit('six', 2, tolerance => -1)$$, '22023: tolerance must be %, but is -1'),
    ($$quarry.kmeans_fit('six', 2, initial => '{1,2}')$$, '22023: initial must be a two-dimensional array%'),
    ($$quarry.kmeans_fit('six', 2, initial => '{{1,2}}')$$, '22023: k is 2, but initial has 1 row | %'),
    ($$quarry.kmeans_fit('six', 1, initial => '{{1,2,3}}')$$, '22000: vector has 2 dimensions, but each centroid of initial has 3%'),
    ($$quarry.kmeans_fit('six', 1, initial => '{{1,NULL}}')$$, '22004: initial must not contain a NULL'),
    ($$quarry.kmeans_fit('six', 2, initial => '{{1,2},{NaN,2}}')$$, '22000: vector has NaN % | Row 2 of initial. | %'),
    ($$quarry.kmeans_fit('six', 1, NULL, 'cosine', initial => '{{0,0}}')$$, '22000: a centroid must not be zero under cosine%'),
    ($$quarry.assign(SIX, '{1}')$$, '22000: vector has 1 dimension, but the model has 2%'),
    ($$quarry.assign(SIX, '{1,NaN}')$$, '22000: vector has NaN%'),
    ($$quarry.assign(ROW('{{1}}', '{1}', 0, 0, true, 'l2', 2), '{1}')$$, '0A000: the model has format 2%'),
    ($$quarry.assign(ROW(NULL, '{1}', 0, 0, true, 'l2', 1), '{1}')$$, '22023: a model''s centroids, metric and format %'),
    ($$quarry.centroids(ROW('{{1}}', '{1,2}', 0, 0, true, 'l2', 1))$$, '22023: the model has 1 centroids, but not as many sizes%'),
    ($$quarry.kmeans_step(v, SIX) FROM ragged$$, '22000: vector has 3 dimensions, but the model has 2%'),
    ($$quarry.kmeans_step(v, m) FROM points, starts$$, '22023: the rows of one k-means step have different models%'),
    ($$quarry.kmeans_merge(state) FROM states$$, '22023: the rows of one k-means step have different models%'),
    ($$quarry.kmeans_update('junk')$$, '22P03: value is not a k-means state%'),
    ($$quarry.kmeans_update(STATE || '\x00')$$, '22P03: %'),
    ($$quarry.kmeans_update(set_byte(STATE, 0, 9))$$, '0A000: the k-means state has format 9%'),
    ($$quarry.kmeans_update(overlay(STATE PLACING '\xffffffffffffffff' FROM 45))$$, '22P03: %'),
    ($$quarry.kmeans_combine(STATE, STATE)$$, '0A000: this function is only for use by an aggregate')
) cases (call, expected);

SELECT finish();
ROLLBACK;
