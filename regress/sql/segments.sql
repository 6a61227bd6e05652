BEGIN;
SELECT no_plan();
SET client_min_messages = warning;

-- Three kinds of customer, of 150, 100 and 50 rows. Unscaled, `spent` alone would decide.
CREATE TYPE plan AS ENUM ('basic', 'it''s gold');
CREATE TABLE customers AS
SELECT i AS customer_no, 'name ' || i AS name, (ARRAY[25, 45, 70])[kind] + i % 5 AS age, (1000 + i * 37 % 900 + 2000 * (kind / 3))::money AS spent,
    timestamptz '2024-01-01 00:00+00' + kind * interval '100 s' + i % 7 * interval '1 s' AS seen,
    CASE kind WHEN 2 THEN 'it''s gold' ELSE 'basic' END::plan AS plan, CASE WHEN kind < 3 THEN 2.5 END AS rating,
    'UK' AS country, point(i, i) AS home
FROM generate_series(1, 300) i, LATERAL (SELECT 1 + (i > 150)::int + (i > 250)::int AS kind) k;
CREATE TABLE m AS SELECT quarry.segment('customers') AS model;
SELECT is(processor, replace(current_setting('quarry.processor'), 'auto', 'cpu'), 'where it ran') FROM quarry.last_job;
SELECT is(jsonb_path_query_array(model, '$.columns[*].name'), '["age", "spent", "seen", "plan", "rating"]', 'the columns') FROM m;
SELECT results_eq($$SELECT quarry.segment_of(model, c), min(customer_no), max(customer_no), count(*) FROM m, customers c GROUP BY 1 ORDER BY 1$$,
    $$VALUES (1, 1, 150, 150::bigint), (2, 151, 250, 100), (3, 251, 300, 50)$$, 'the kinds are found, the largest first');
SELECT results_eq($$SELECT model->'k', model->'silhouette', jsonb_array_length(model->'scores') FROM m$$,
    $$SELECT s->'k', s->'silhouette', 9 FROM m, jsonb_array_elements(model->'scores') s ORDER BY 2 DESC LIMIT 1$$, 'k has the best score');
CREATE VIEW shuffled AS SELECT * FROM customers ORDER BY spent;
SELECT is(quarry.segment('shuffled')->'scores', model->'scores', 'in any order') FROM m;

CREATE VIEW profile AS SELECT p.* FROM m, quarry.segment_profile(model) p;
SELECT bag_eq($$SELECT segment, size, difference::real FROM profile WHERE column_name = 'age'$$,
    $$SELECT quarry.segment_of(model, c), count(*), ((avg(age) - mean) / deviation)::real
      FROM m, customers c, (SELECT avg(age) AS mean, stddev_pop(age) AS deviation FROM customers) a GROUP BY 1, mean, deviation$$,
    'a difference is in deviations');
SELECT is((SELECT summary FROM profile p WHERE (p.segment, p.column_name) = (v.segment, v.name)), summary, 'in its own units: ' || name) FROM (VALUES
    (3, 'age', 'mean 72, against 41.2 overall'), (2, 'plan', '''it''''s gold'' in 100%, against 33% overall'),
    (3, 'rating', 'missing in 100%, against 17% overall'),
    (1, 'seen', 'mean 2024-01-01T00:01:42.98+00:00, against 2024-01-01T00:02:49.677+00:00 overall')) v (segment, name, summary);
SELECT is(array_agg(abs(difference)), array_agg(abs(difference) ORDER BY abs(difference) DESC), 'the greatest first') FROM profile WHERE segment = 2;

SELECT is(quarry.segment_of(model, r), expected, why) FROM m, (VALUES
    (70.5, 3400, timestamptz '2024-01-01 00:05+00', 'basic', NULL, 3, 'other types of number and of string'),
    (27, 1400, NULL, 'unheard of', 2.5, 1, 'a new NULL is the mean, and a new category is none'),
    ('NaN', 1400, 'infinity', 'it''s gold', 2.5, 2, 'NaN and infinity are missing')) r (age, spent, seen, plan, rating, expected, why);

CREATE VIEW orbits AS SELECT CASE WHEN i > 50 THEN 1e6 ELSE 4.21 END AS days, i > 50 AS far, i > 50 AS cold FROM generate_series(1, 52) i;
SELECT is(summary, 'mean 4.2, against 38000 overall', 'a mean keeps two digits beside a huge deviation')
FROM quarry.segment_profile(quarry.segment('orbits', 2)) WHERE (segment, column_name) = (1, 'days');

CREATE VIEW bursts AS SELECT (1527007410 + i % 3 * 100 + i % 41)::float8 AS epoch FROM generate_series(1, 300) i;
SELECT is(jsonb_path_query_array(quarry.segment('bursts'), '$.segments[*].size'), '[100, 100, 100]', 'epochs keep their digits');
CREATE VIEW extremes AS SELECT i % 2 * 1e-300::float8 AS tiny, i % 2 * 1e100::float8 AS huge, i % 2 * interval '1 mon' AS span,
    time '23:00' + i % 2 * interval '1 min' AS clock, date '2020-02-28' + i % 2 * 2 AS day, i % 2 = 1 AS odd FROM generate_series(1, 10) i;
SELECT bag_eq($$SELECT column_name::text, split_part(summary, ',', 1), difference::real FROM quarry.segment_profile(quarry.segment('extremes'))
                WHERE segment = quarry.segment_of(quarry.segment('extremes'), (SELECT e FROM extremes e WHERE odd LIMIT 1))$$,
    $$VALUES ('tiny', 'mean 1e-300', 1::real), ('huge', 'mean 1e+100', 1), ('span', 'mean 30 days', 1), ('clock', 'mean 23:01:00', 1),
             ('day', 'mean 2020-03-01', 1), ('odd', 'true in 100%', 1)$$, 'any scale, and every type');
PREPARE segment_with AS SELECT m->'k', jsonb_path_query_array(m, '$.columns[*].name') FROM quarry.segment($1, $2, $3, $4) m;
SELECT results_eq($$EXECUTE segment_with('customers', 5, '{customer_no,age}', 7)$$,
    $$VALUES ('5'::jsonb, '["customer_no", "age"]'::jsonb)$$, 'k, and columns that are named');
SET client_min_messages = error;
SET log_min_messages = error;
SELECT is(quarry.segment('extremes', 5)->>'k', '2', 'no more segments than different rows');
SELECT ok(quarry.segment('extremes', 1) @> '{"k": 1, "silhouette": null}', 'one segment has no silhouette');

CREATE VIEW nobody AS SELECT * FROM customers WHERE false;
SELECT alike(t.error('SELECT quarry.' || call || ' FROM m'), message || '%', call) FROM (VALUES
    ($$segment('customers', 0)$$, '22023: k must be from 1 to 1000, not 0'),
    ($$segment('customers', columns => '{}')$$, '42703: "customers" has no column to segment by | columns is empty.'),
    ($$segment('customers', columns => '{country}')$$, '42703: % | Left out "country", for having only one value.'),
    ($$segment('customers', columns => '{home}')$$, '42804: column "home" of "customers" has type point'),
    ($$segment('customers', columns => '{age,age}')$$, '22023: columns names column "age" twice'),
    ($$segment('nobody')$$, '22000: "nobody" has no rows to segment'),
    ($$segment_of(model, m)$$, '42703: the row has no column "age", which the model reads'),
    ($$segment_of(model, 1)$$, '42804: source_row must be a row'),
    ($$segment_profile(model || '{"format": 2}')$$, '0A000: the model of segments has format 2'),
    ($$segment_profile(model #- '{segments,0,centroid,0}')$$, '22023: % segments[0].centroid must have 7 elements.'),
    ($$segment_profile(quarry.tree_fit('customers', 'plan', max_depth => 0))$$, '22023: the model of segments is malformed | It has no "segments".')
) bad (call, message);
SELECT is(array_agg(DISTINCT left(error, 2)), '{0A,22,42,NULL}', 'no edit is an internal error')
FROM m, t.paths(model - 'scores') path, unnest('{0,-1.7e308,"\"date\"",[]}'::jsonb[]) other, t.error(format(
    'SELECT quarry.segment_profile(e), quarry.segment_of(e, c) FROM customers c, CAST(%L AS jsonb) e WHERE customer_no = 1',
    jsonb_set(model, path, other))) error;

CREATE ROLE segments_reader;
GRANT SELECT (age) ON customers TO segments_reader;
ALTER TABLE customers ENABLE ROW LEVEL SECURITY;
CREATE POLICY young ON customers USING (age < 60);
SET ROLE segments_reader;
SELECT t.error($$SELECT quarry.segment('customers')$$) AS refusal, quarry.segment('customers', 2, '{age}')->>'rows' AS seen \gset
RESET ROLE;
SELECT alike(:'refusal'::text, '42501: %', 'privileges');
SELECT is(:'seen'::text, '250', 'and row security');

SELECT finish();
ROLLBACK;
