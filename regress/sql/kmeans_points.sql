BEGIN;
SELECT no_plan();
SET client_min_messages = warning;

-- Three bursts of events, 100 s apart.
CREATE TABLE events AS SELECT i AS id, 1527007410 + i % 3 * 100 + i % 41 AS at FROM generate_series(1, 300) i;
CREATE VIEW epochs AS SELECT id, ARRAY[at]::float8[] AS doubles, ARRAY[at]::numeric[] AS numerics, ARRAY[at] AS integers,
    ARRAY[at * 1000::bigint] AS bigints, ARRAY[at + id % 3 * 86400] AS days_apart FROM events;
SELECT alike(t.error(format('SELECT quarry.kmeans_fit(''epochs'', 3, %L)', name)),
    format('22003: the values in column "%s" are too large for how little they differ | %% | Subtract a typical value%%', name), name)
FROM unnest('{doubles,numerics,integers,bigints,days_apart}'::text[]) name;
CREATE VIEW shifted AS SELECT id, ARRAY[at - 1527007410]::smallint[] AS small, ARRAY[at - 1527007410, 1234567891] AS beside_a_constant,
    ARRAY[(at - 1527007410) / 1.0 + 0.1]::float8[] AS fractions FROM events;
SELECT ok(sizes = '{100,100,100}' AND abs(inertia / (SELECT sum(v) FROM (SELECT 100 * var_pop(at) AS v FROM events GROUP BY id % 3) g) - 1) < 1e-6, name)
FROM unnest('{small,beside_a_constant,fractions}'::name[]) name, quarry.kmeans_fit('shifted', 3, name, restarts => 3);
CREATE VIEW spread AS SELECT ARRAY[1527007410 + id % 3 * 1e6 + id * 997 % 86400]::float8[] AS v FROM events;
SELECT alike(t.error(format('SELECT quarry.kmeans(%I, 3) FROM epochs', name)), '22003: the aggregate''s values are too large%', name || ' in the aggregate')
FROM unnest('{integers,numerics}'::name[]) name;
SELECT is(t.error('SELECT quarry.kmeans(integers::real[], 1) FROM epochs'), NULL, 'but a cast that is asked for is taken as it is');
SELECT is((quarry.kmeans(ARRAY[16000000 + i % 2], 2)).inertia, 0::float8, 'and so are integers that a real holds') FROM generate_series(1, 10) i;
SELECT is(sizes, '{100,100,100}', 'epochs whose clusters are wide enough') FROM quarry.kmeans_fit('spread', 3);
CREATE VIEW tenths AS SELECT ARRAY[id % 3 / 10.0]::float8[] AS v FROM events;
SELECT is(inertia, 0::float8, 'clusters that are single points') FROM quarry.kmeans_fit('tenths', 3);

-- Arrays of integers.
CREATE TABLE pixels AS SELECT id, CASE id WHEN 1 THEN '{1,NULL}' ELSE ARRAY[id % 2 * 200, id % 7] END AS rgb FROM events;
CREATE VIEW reals AS SELECT id, rgb::real[] AS v, rgb FROM pixels;
SELECT is(quarry.kmeans_fit('pixels', 2)::text, quarry.kmeans_fit('reals', 2)::text, 'are fitted as reals are, which come first');
SELECT bag_eq($$SELECT * FROM quarry.kmeans_assign('pixels', quarry.kmeans_fit('reals', 2))$$,
    $$SELECT * FROM quarry.kmeans_assign('reals', quarry.kmeans_fit('reals', 2))$$, 'and assigned');
INSERT INTO pixels VALUES (0, '{}');
SELECT alike(t.error($$SELECT quarry.kmeans_fit('pixels', 2)$$), '22000: vector must have at least 1 dimension | Row (id)=(0)%', 'and checked');

-- The silhouette, by its definition.
CREATE TABLE points AS SELECT id, vector AS v FROM quarry.generate_vectors(120, 3, 1, 4, 0.5) UNION ALL SELECT 0, '{40,-40,40}';
CREATE FUNCTION by_definition(model quarry.kmeans_model) RETURNS float8 LANGUAGE sql RETURN (
    WITH p AS MATERIALIZED (SELECT id, v, quarry.assign(model, v) AS c FROM points),
    means AS (SELECT a.id, a.c = b.c AS own, avg(CASE (model).metric WHEN 'l2' THEN a.v <-> b.v ELSE a.v <=> b.v END) AS mean
              FROM p a JOIN p b ON a.id <> b.id GROUP BY a.id, a.c, b.c)
    SELECT avg(coalesce((b - a) / greatest(a, b), 0))
    FROM (SELECT min(mean) FILTER (WHERE own) AS a, min(mean) FILTER (WHERE NOT own) AS b FROM means GROUP BY id) rows);
SELECT cmp_ok(abs(quarry.silhouette('points', m) - by_definition(m)), '<', 1e-12::float8, 'silhouette under ' || name)
FROM unnest('{l2,cosine}'::text[]) name, quarry.kmeans_fit('points', 5, metric => name) m;
SELECT is(quarry.silhouette('points', quarry.kmeans_fit('points', 1)), NULL, 'one cluster has none');
SELECT is(quarry.silhouette('points', NULL), NULL, 'nor has no model');
SELECT alike(t.error($$SELECT quarry.silhouette('points', quarry.kmeans_fit('tenths', 2))$$), '22000: vector has 3 dimensions, but the model has 1%', 'lengths');
-- Half of the rows are one point, and the others are even on a line.
CREATE VIEW repeated AS SELECT ARRAY[i % 2 * (1e6 + i * 50)]::real[] AS v FROM generate_series(1, 20000) i;
CREATE VIEW fewer AS SELECT ARRAY[i % 2 * (1e6 + i * 1000)]::real[] AS v FROM generate_series(1, 1000) i;
SELECT cmp_ok(abs(quarry.silhouette('repeated', m) - quarry.silhouette('fewer', m)), '<', 0.01::float8, 'a sample gives repeated rows their share')
FROM quarry.kmeans_fit('fewer', 2) m;

SELECT finish();
ROLLBACK;
