BEGIN;
SELECT no_plan();

-- Quarters, so that sums are exact in any order. Cells 38 to 40 stay empty.
SELECT setseed(0.5);
CREATE TABLE folds WITH (parallel_workers = 2) AS
SELECT i % 3 AS part, nullif(floor(random() * 38), 0)::int AS cell,
       nullif(floor(random() * 400) - 200, 7) / 4 AS value,
       CASE WHEN i % 10 > 0 THEN ARRAY[i, -i % 7, 1e6 + i % 2]::real[] END AS v
FROM generate_series(1, 20000) i;
ANALYZE folds;

CREATE VIEW by_sql AS
SELECT part, array_agg(coalesce(sum, 0) ORDER BY cell) AS sum, array_agg(min ORDER BY cell) AS min,
       array_agg(max ORDER BY cell) AS max
FROM (SELECT part, cell, sum(value), min(value), max(value)
      FROM generate_series(0, 2) part CROSS JOIN generate_series(1, 40) cell
      LEFT JOIN folds USING (part, cell) GROUP BY 1, 2) cells
GROUP BY part;
CREATE VIEW by_reduce AS
SELECT part, quarry.reduce(cell, value, 40) AS sum, quarry.reduce(cell, value, 40, 'min') AS min,
       quarry.reduce(cell, value, 40, 'max') AS max
FROM folds GROUP BY part;

CREATE FUNCTION agree(plan text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT bag_eq('TABLE by_reduce', 'TABLE by_sql', plan || ': reduce equals GROUP BY')
    UNION ALL
    SELECT bag_eq('SELECT part, quarry.centroid(v) FROM folds GROUP BY 1',
                  'SELECT part, ARRAY[avg(v[1]::float8), avg(v[2]::float8), avg(v[3]::float8)]::real[]
                   FROM folds GROUP BY 1', plan || ': centroid equals avg');
$$;

SET max_parallel_workers_per_gather = 0;
SELECT agree('serial');
SET max_parallel_workers_per_gather = 2;
SET parallel_setup_cost = 0;
SET parallel_leader_participation = off;
SELECT alike(t.plan('TABLE by_reduce'), '%Partial%', 'reduce runs in parallel');
SELECT alike(t.plan('SELECT quarry.centroid(v) FROM folds'), '%Partial%', 'centroid runs in parallel');
SELECT agree('parallel');
SELECT is(quarry.reduce(cell, value, 40), NULL, 'workers without rows give NULL') FROM folds WHERE part = 9;
RESET parallel_setup_cost;

-- States of different shapes meet only when partial states are combined.
CREATE TABLE shards (n int, v real[]) PARTITION BY LIST (n);
CREATE TABLE shard_1 PARTITION OF shards FOR VALUES IN (1);
CREATE TABLE shard_2 PARTITION OF shards FOR VALUES IN (2);
INSERT INTO shards SELECT n, array_fill(1, ARRAY[n]) FROM generate_series(1, 2) n, generate_series(1, 1000);
ANALYZE shards;
SET enable_partitionwise_aggregate = on;
SELECT alike(t.plan('SELECT quarry.reduce(1, 1, n), quarry.centroid(v) FROM shards'), '%Partial%', 'by partition');
SELECT alike(t.error('SELECT quarry.reduce(1, 1, n) FROM shards'), '22023: cells and op must be the same%',
    'partitions that differ in cells');
SELECT alike(t.error('SELECT quarry.centroid(v) FROM shards'), '22000: vector has 2 dimensions, but%has 1%',
    'partitions that differ in length');

SELECT is(quarry.reduce('2', '1.5', '3'), '{0,1.5,0}', 'untyped literals');
SELECT is(quarry.reduce('2', '1.5', '3', 'max'), '{NULL,1.5,NULL}', 'untyped literals, with op');
SELECT is(quarry.centroid('{1,2}'), '{1,2}', 'an untyped vector');
PREPARE untyped AS SELECT quarry.reduce($1, $2, $3), quarry.reduce($1, $2, $3, $4), quarry.centroid($5);
SELECT results_eq($$EXECUTE untyped(1, 5, 2, 'min', '{3}')$$,
    $$VALUES ('{5,0}'::float8[], '{5,NULL}'::float8[], '{3}'::real[])$$, 'untyped parameters');

SELECT is(quarry.reduce(1, NULL, 3), NULL, 'only NULL values give NULL');
SELECT is(quarry.centroid(NULL), NULL, 'only NULL vectors give NULL');
SELECT results_eq($$SELECT quarry.reduce(c, x, 3), quarry.reduce(c, x, 3, 'min'), quarry.reduce(c, x, 3, 'max')
                    FROM (VALUES (1, 'NaN'::float8), (1, 2), (2, 'NaN'), (3, '-Infinity')) v (c, x)$$,
    $$VALUES ('{NaN,NaN,-Infinity}'::float8[], '{2,NaN,-Infinity}'::float8[], '{NaN,NaN,-Infinity}'::float8[])$$,
    'NaN and infinity act as in sum, min and max');
SELECT is(quarry.centroid(v), '{3e38}', 'a mean does not overflow') FROM (VALUES ('{3e38}'::real[]), ('{3e38}')) v (v);
SELECT results_eq('SELECT quarry.reduce(i, i, 2) OVER (ORDER BY i) FROM generate_series(1, 2) i',
    $$VALUES ('{1,0}'::float8[]), ('{1,2}')$$, 'as a window function');

SELECT alike(t.error('SELECT quarry.' || call || ' FROM generate_series(1, 2) i'), message || '%', call)
FROM (VALUES
    ('reduce(0, 1, 3)', '22023: cell must be between 1 and 3, not 0 | Cells count from 1.'),
    ('reduce(4, 1, 3)', '22023: cell must be between 1 and 3, not 4'),
    ('reduce(1, 1, 0)', '22023: cells must be between 1 and 100000000, not 0'),
    ('reduce(1, 1, 2147483647)', '54000: cells must be between 1 and 100000000, not 2147483647'),
    ('reduce(1, 1, NULL)', '22004: cells must not be NULL'),
    ('reduce(1, 1, 1, NULL)', '22004: op must not be NULL'),
    ($$reduce(1, 1, 1, '%s')$$, '22023: there is no op named "\%s" | Use sum, min or max.'),
    ($$reduce(1, 1, 1, repeat('x', 9999))$$, '22023: there is no op named "xx%..." |'),
    ('reduce(1, 1, i)', '22023: cells and op must be % | One row has 1 and sum, and another has 2 and sum.'),
    ($$reduce(1, 1, 1, (ARRAY['min', 'max'])[i])$$, '22023: cells and op must be the same'),
    ('reduce(1, 1e308, 1)', '22003: the sum in cell 1 is out of range'),
    ('centroid(array_fill(1, ARRAY[i]))', '22000: vector has 2 dimensions'),
    ($$centroid('{1,NaN}')$$, '22000: %NaN at position 2'),
    ($$centroid('{1,NULL}')$$, '22004: %NULL at position 2')
) bad (call, message);

SELECT is((SELECT enumvals FROM pg_settings WHERE name = 'quarry.reduction_strategy'),
    '{auto,replication,full_locking,optimized_locking,cache_locking,atomics}', 'the strategies');

SELECT finish();
ROLLBACK;
