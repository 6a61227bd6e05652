BEGIN;
SELECT no_plan();

SELECT results_eq('SELECT id, cluster, cardinality(vector) FROM quarry.generate_vectors(2, 5, 1)',
    'VALUES (1::bigint, NULL::int, 5), (2, NULL, 5)', 'rows count from 1, and have no cluster');
SELECT is_empty('SELECT * FROM quarry.generate_vectors(0, 5, 1)', 'no rows');
SELECT is((SELECT count(*) FROM quarry.generate_vectors(1e3, 1, 1)), 1000::bigint, 'rows as 1e3');
SELECT is((SELECT vector FROM quarry.generate_vectors(1, 4, 42)), '{1.264761,-1.609156,-0.41148803,1.9077485}'::real[],
    'a seed gives the same values in every release');
SELECT results_eq('SELECT cluster, vector FROM quarry.generate_vectors(1, 2, -1, 1000, 0.5, 7)',
    $$VALUES (477, '{1.7373959,-1.5871892}'::real[])$$, 'and the same mixture');
SELECT results_eq(
    'SELECT * FROM quarry.generate_vectors(30, 70, 9, 4) UNION ALL
     SELECT * FROM quarry.generate_vectors(70, 70, 9, 4, first_row => 31)',
    'SELECT * FROM quarry.generate_vectors(100, 70, 9, 4)', 'ranges add up to the whole');
SELECT isnt(t.vector(1, 8), t.vector(2, 8), 'neighbouring seeds differ');
SELECT is((SELECT count(*) FROM (SELECT quarry.generate_vectors(1e18, 3, 1) LIMIT 2) s), 2::bigint,
    'it streams in a select list');
SELECT is((SELECT max(id) FROM quarry.generate_vectors(2, 1, 1, first_row => 9223372036854775806)),
    9223372036854775807, 'ids reach the largest bigint');

SELECT ok(abs(avg(x)) < 0.01 AND abs(stddev(x) - 1) < 0.01, 'values are standard normal')
FROM quarry.generate_vectors(2000, 100, 3), unnest(vector) x;

WITH cells AS (
    SELECT cluster, avg(x) AS centre, stddev(x) AS spread
    FROM quarry.generate_vectors(5000, 40, 3, 50, 0.3), unnest(vector) WITH ORDINALITY u (x, i)
    GROUP BY cluster, i)
SELECT ok(min(cluster) = 1 AND max(cluster) = 50 AND abs(stddev(centre) - 1) < 0.06
          AND abs(avg(spread) - 0.3) < 0.005, 'a mixture has standard normal centres and its spread')
FROM cells;

SELECT alike(t.error(format('SELECT * FROM quarry.generate_vectors(%s)', arguments)), message, arguments)
FROM (VALUES
    ('-1, 3, 1', '22023: rows must be a whole number%not -1'),
    ('1.5, 3, 1', '22023: rows must be a whole number%not 1.5'),
    ('''NaN'', 3, 1', '22023: rows must be a whole number%not NaN'),
    ('1e19, 3, 1', '22023: rows must be a whole number%'),
    ('1, 0, 1', '22023: dimensions must be from 1 to 16000, not 0'),
    ('1, 16001, 1', '22023: dimensions must be from 1 to 16000, not 16001'),
    ('1, 3, 1, -1', '22023: clusters must be from 0 to 2147483647, not -1'),
    ('1, 3, 1, 2, -1', '22023: spread must be from 0 to%'),
    ('1, 3, 1, 2, ''NaN''', '22023: spread must be from 0 to%'),
    ('1, 3, 1, 2, 1e300', '22023: spread must be from 0 to%'),
    ('2, 3, 1, first_row => 9223372036854775807', '22003: %pass the largest bigint')
) bad (arguments, message);

SELECT is(t.estimate('SELECT * FROM quarry.generate_vectors(12345, 3, 1)'), 12345, 'the planner knows how many rows come');

SELECT finish();
ROLLBACK;
