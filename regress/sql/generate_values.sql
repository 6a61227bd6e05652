-- The SQL side of the distributions, whose values are tested in kernels/generate.
BEGIN;
SELECT no_plan();

SELECT is(concat_ws(' ', quarry.uniform(1, 0, 1, 42), quarry.uniform_int(2, -1000, 1000, 42),
        quarry.zipf(3, 1e15::bigint, 0.99, 42), quarry.poisson(4, 4, 42), quarry.poisson(5, 1e15, 42),
        quarry.normal(6, 0, 1, 42), quarry.lognormal(7, 3, 0.5, 42), quarry.exponential(8, 2, 42),
        quarry.gamma(9, 2, 3, 42), quarry.beta(10, 2, 3, 42), quarry.pareto(11, 1, 1.16, 42),
        quarry.binomial(12, 1000, 0.3, 42), quarry.bernoulli(13, 0.5, 42),
        quarry.permute(14, 1000000, 42), quarry.permute(15, 100, -1)),
    '0.6468202261501059 704 1735509 4 1000000070826467 0.49988508030206186 40.85249215405226 '
    '5.558981276186865 8.373925703294729 0.3033159485225523 1.4743217188293913 300 t 187354 28',
    'a seed gives the same values in every release');

SELECT ok(abs(avg(x) - mean) < 4.5 * stddev / sqrt(count(*)) AND abs(stddev(x) / stddev - 1) < 0.05,
          name || ' takes its parameters in the documented order')
FROM generate_series(1, 20000) i, LATERAL (VALUES
    ('uniform', quarry.uniform(i, 2, 8, 1), 5, sqrt(3)),
    ('uniform_int', quarry.uniform_int(i, 1, 6, 1), 3.5, sqrt(35 / 12.0)),
    ('zipf', quarry.zipf(i, 2, 1, 1), 4 / 3.0, sqrt(2) / 3),
    ('poisson', quarry.poisson(i, 30, 1), 30, sqrt(30)),
    ('normal', quarry.normal(i, -7, 2, 1), -7, 2),
    ('lognormal', quarry.lognormal(i, 1, 0.5, 1), exp(1.125), exp(1.125) * sqrt(exp(0.25) - 1)),
    ('exponential', quarry.exponential(i, 3, 1), 3, 3),
    ('gamma', quarry.gamma(i, 4, 3, 1), 12, 6),
    ('beta', quarry.beta(i, 2, 3, 1), 0.4, 0.2),
    ('pareto', quarry.pareto(i, 9, 10, 1), 10, sqrt(1.25)),
    ('binomial', quarry.binomial(i, 100, 0.8, 1), 80, 4),
    ('bernoulli', quarry.bernoulli(i, 0.2, 1)::int, 0.2, 0.4)) v (name, x, mean, stddev)
GROUP BY name, mean, stddev;

SELECT results_eq('SELECT quarry.permute(i, 1000, 7) FROM generate_series(1, 1000) i ORDER BY 1',
    'SELECT generate_series(1::bigint, 1000)', 'permute is a bijection');
SELECT is(array_agg(quarry.poisson(i, i % 3 * 20, i % 2) ORDER BY i),
    ARRAY[quarry.poisson(1, 20, 1), quarry.poisson(2, 40, 0), quarry.poisson(3, 0, 1), quarry.poisson(4, 20, 0)],
    'parameters and seeds may change from row to row') FROM generate_series(1, 4) i;
SELECT is(quarry.zipf(1, NULL, 1, 1), NULL, 'NULL gives NULL');
SELECT lives_ok('SELECT quarry.uniform_int(-1, -9223372036854775808, 9223372036854775807, 1)',
    'the whole range of bigint');
SELECT is(quarry.zipf('1', '10', '1', '1'), quarry.zipf(1, 10, 1, 1), 'untyped literals');
PREPARE drawn AS SELECT quarry.uniform($1, $2, $3, $4), quarry.generate_poisson($5, $6, $7);
SELECT results_eq('EXECUTE drawn(1, 0, 1, 1, 1, 4, 1)',
    'VALUES (quarry.uniform(1, 0, 1, 1), quarry.poisson(1, 4, 1))', 'untyped parameters');
SELECT is_empty($$SELECT proname FROM pg_proc WHERE pronamespace = 'quarry'::regnamespace
    AND proargnames[1] = 'i' AND (provolatile, proparallel, proisstrict) <> ('i', 's', true)$$,
    'values are immutable, parallel safe and strict');

SELECT is_empty(format('SELECT FROM quarry.generate_%1$s(3000, %2$s) WITH ORDINALITY g (x, i)
                        FULL JOIN generate_series(1, 3000) i USING (i)
                        WHERE x IS DISTINCT FROM quarry.%1$s(i, %2$s)', name, arguments),
    format('row i of generate_%s(%s) is the value for i', name, arguments))
FROM (VALUES ('uniform', '-1, 1, 5'), ('zipf', '1000000, 0.99, 5'), ('poisson', '4, 5'),
             ('poisson', '1e6, -5')) v (name, arguments);
SELECT is((SELECT array_agg(x) FROM (SELECT quarry.generate_zipf(1e18, 100, 1, 3) LIMIT 2) s (x)),
    ARRAY[quarry.zipf(1, 100, 1, 3), quarry.zipf(2, 100, 1, 3)], 'a set streams in a select list');
SELECT is((SELECT sum(x) FROM generate_series(0, 2) n, LATERAL (SELECT quarry.generate_poisson(n, 9, 1) x) s),
    2::numeric * quarry.poisson(1, 9, 1) + quarry.poisson(2, 9, 1), 'and starts again for each outer row');

SELECT is(t.error('SELECT quarry.' || call), message, call) FROM (VALUES
    ('uniform(1, 1, 1, 1)', '22023: high of uniform must be above low, which is 1, not 1'),
    ('uniform(1, ''-inf'', 1, 1)', '22023: low of uniform must be finite, not -Infinity'),
    ('uniform_int(1, 2, 1, 1)', '22023: high of uniform_int must be at least low, which is 2, not 1'),
    ('zipf(1, 0, 1, 1)', '22023: n of zipf must be from 1 to 1e+15, not 0'),
    ('zipf(1, 1000000000000001, 1, 1)', '22023: n of zipf must be from 1 to 1e+15, not 1000000000000001'),
    ('zipf(1, 5, -0.5, 1)', '22023: s of zipf must be finite and not negative, not -0.5'),
    ('poisson(1, 2e15, 1)', '22023: mean of poisson must be from 0 to 1e+15, not 2e+15'),
    ('gamma(1, 0, 1, 1)', '22023: shape of gamma must be finite and above 0, not 0'),
    ('binomial(1, -1, 0.5, 1)', '22023: trials of binomial must be from 0 to 1e+15, not -1'),
    ('bernoulli(1, 1.5, 1)', '22023: p of bernoulli must be from 0 to 1, not 1.5'),
    ('lognormal(1, 1000, 1, 1)', '22003: value out of range: overflow'),
    ('permute(0, 5, 1)', '22023: i of permute must be from 1 to 5, not 0'),
    ('permute(6, 5, 1)', '22023: i of permute must be from 1 to 5, not 6'),
    ('permute(1, 0, 1)', '22023: n of permute must be at least 1, not 0'),
    ('generate_zipf(0, 5, ''NaN'', 1)', '22023: s of zipf must be finite and not negative, not NaN'),
    ('generate_poisson(2.5, 1, 1)', '22023: rows must be a whole number from 0 to 9223372036854775807, not 2.5'),
    ('generate_baskets(1, 0, 1, 1)', '22023: items must be from 1 to 2147483647, not 0'),
    ('generate_baskets(1, 5, 6, 1)', '22023: mean_size must be from 1 to 5, not 6'),
    ('generate_baskets(1, 5, ''NaN'', 1)', '22023: mean_size must be from 1 to 5, not NaN'),
    ('generate_baskets(1, 5, 2, 1, 0)', '22023: patterns must be from 1 to 1000000, not 0'),
    ('generate_chessboard(1, 1, 0)', '22023: squares must be from 1 to 16777216, not 0'),
    ('generate_chessboard(1, 1, 3, ''NaN'')', '22023: noise must be from 0 to 1, not NaN'),
    ('histogram(1, 0)', '22023: bins must be from 1 to 1000, not 0'),
    ('histogram(1, NULL)', '22004: bins must not be NULL'),
    ('histogram(i, i) FROM generate_series(1, 2) i', '22023: bins must be the same in every row, but is 1 and 2')
) v (call, message);

SELECT is_empty($$SELECT call FROM pg_proc, unnest(ARRAY['NaN', 'Infinity', '-Infinity']) bad,
        generate_series(1, pronargs - 2) place,
        format('SELECT quarry.%s(1, %s, 1)', proname, (
            SELECT string_agg(quote_literal(CASE WHEN n = place THEN bad ELSE '1' END), ', ' ORDER BY n)
            FROM generate_series(1, pronargs - 2) n)) call
    WHERE pronamespace = 'quarry'::regnamespace AND proargnames[1] = 'i'
      AND proargtypes[place] = 'float8'::regtype AND coalesce(t.error(call), '') NOT LIKE '22023:%'$$,
    'every distribution refuses NaN and infinity');

SELECT results_eq('SELECT * FROM quarry.generate_baskets(2, 100, 5, 42)',
    $$VALUES (1::bigint, '{18,40,44,71,89}'::int[]), (2, '{80,83}')$$, 'baskets are the same in every release');
SELECT results_eq('SELECT * FROM quarry.generate_baskets(5, 100, 5, 1, first_row => 6)',
    'SELECT * FROM quarry.generate_baskets(10, 100, 5, 1) OFFSET 5', 'and their ranges add up');

SELECT is((SELECT string_agg(p::text, ' ') FROM quarry.generate_chessboard(2, 42) p),
    '(0.40134007,0.67363894,1) (0.47080874,0.96291685,1)', 'the chessboard is the same in every release');
SELECT ok(bool_and(x >= 0 AND x < 1 AND y >= 0 AND y < 1)
          AND abs(avg((class <> (floor(x::float8 * squares) + floor(y::float8 * squares))::int % 2)::int) - noise)
              <= 4.5 * sqrt(noise * (1 - noise) / count(*))
          AND count(DISTINCT (floor(x * squares), floor(y * squares))) = squares * squares,
    format('a chessboard of %s squares has noise %s', squares, noise))
FROM (VALUES (3, 0), (4, 0.1), (1, 1)) v (squares, noise), quarry.generate_chessboard(10000, 1, squares, noise)
GROUP BY squares, noise;

SELECT is(string_to_array(quarry.histogram(x, 2), E'\n'), ARRAY[
    '     0.0 ..      5.0  4 ' || repeat('#', 50),
    '     5.0 ..     10.0  2 ' || repeat('#', 25),
    'Infinity              1 ' || repeat('#', 13),
    '     NaN              1 ' || repeat('#', 13)], 'a histogram has a line for each bin')
FROM unnest('{0, 1, 2, 4.9, 5, 10, NULL, NaN, Infinity}'::float8[]) x;
SELECT is(quarry.histogram(7, 5), '7       1 ' || repeat('#', 50), 'one value has one line');
SELECT is(quarry.histogram(NULL, 5), NULL, 'and no value gives NULL');

CREATE TABLE draws WITH (parallel_workers = 2) AS SELECT quarry.generate_poisson(2e5, 4, 1) AS x;
SET LOCAL parallel_setup_cost = 0;
SELECT alike(t.plan('SELECT quarry.histogram(x, 7) FROM draws'), '%Partial Aggregate%', 'it runs in parallel');
CREATE TABLE drawing AS SELECT quarry.histogram(x, 7) FROM draws;
SELECT results_eq(
    $$SELECT (regexp_matches(histogram, '\.\. +\S+ +(\d+)', 'g'))[1]::bigint FROM drawing$$,
    'SELECT count(*) FROM draws GROUP BY least(width_bucket(x, 0, (SELECT max(x) FROM draws), 7), 7) ORDER BY min(x)',
    'and counts as width_bucket does');

SELECT * FROM finish();
ROLLBACK;
