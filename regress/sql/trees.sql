BEGIN;
SELECT no_plan();
SET client_min_messages = warning;

CREATE FUNCTION fit(source regclass, target name DEFAULT 'class', complexity float8 DEFAULT NULL, criterion text DEFAULT 'log_loss')
    RETURNS jsonb LANGUAGE sql RETURN quarry.tree_fit(source, target, complexity => complexity, patience => 20, criterion => criterion);

-- The rows on which tree_sql and tree_predict differ.
CREATE FUNCTION disagreements(tree jsonb, source regclass) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    found bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM %s r WHERE (%s) IS DISTINCT FROM quarry.tree_predict($1, r)',
                   source, quarry.tree_sql(tree)) INTO found USING tree;
    RETURN found;
END $$;

-- Every function must tell of a tree's own rows what plain SQL finds.
CREATE FUNCTION is_consistent(tree jsonb, source regclass, description text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    rows text := format('FROM %s WHERE %I IS NOT NULL', source, tree->>'target');
    actual text := format('%I::text', tree->>'target');
    counted text := (SELECT string_agg(format('SELECT count(*), avg((%s = %L)::int)::float8::real %s AND (%s)',
                                              actual, class, rows, rule), ' UNION ALL ') FROM quarry.tree_rules(tree));
BEGIN
    RETURN NEXT is(disagreements(tree, source), 0::bigint, description || ': tree_sql');
    RETURN NEXT results_eq(counted, format('SELECT count, accuracy::real FROM quarry.tree_rules(%L)', tree),
        description || ': tree_rules');
    RETURN NEXT bag_eq(format('SELECT * FROM quarry.tree_score(%L, %L)', tree, source),
        format('SELECT %s, %s, count(*) %s GROUP BY 1, 2', actual, quarry.tree_sql(tree), rows), description || ': tree_score');
    RETURN NEXT is((tree->'accuracy')::float8,
        sum(count) FILTER (WHERE s.actual = predicted)::float8 / sum(count), description || ': accuracy')
    FROM quarry.tree_score(tree, source) s;
END $$;

-- A chessboard, on more rows than the sample holds.
CREATE TABLE board AS SELECT * FROM quarry.generate_chessboard(30000, 1);
CREATE VIEW fresh AS SELECT * FROM quarry.generate_chessboard(20000, 2);
CREATE TABLE m AS SELECT quarry.tree_fit('board', 'class', patience => 40) AS tree;
SELECT is(processor, replace(current_setting('quarry.processor'), 'auto', 'cpu'), 'where it ran') FROM quarry.last_job;
SELECT results_eq($$SELECT tree->>'leaves', tree->>'accuracy', tree->>'rows', tree->>'format', tree->>'stopped' FROM m$$,
    $$VALUES ('9', '1', '30000', '2', 'patience')$$, 'nine fields');
SELECT cmp_ok(sum(count) FILTER (WHERE actual = predicted), '>=', 19980::numeric, '99.9% of fresh rows')
FROM m, quarry.tree_score(tree, 'fresh');
SELECT is_consistent(tree, 'board', 'chessboard') FROM m;
CREATE VIEW shuffled AS SELECT * FROM board ORDER BY y;
SET quarry.threads = 1;
SELECT is(quarry.tree_fit('shuffled', 'class', patience => 40), tree, 'the same in any order, on any threads') FROM m;
RESET quarry.threads;

-- Limits.
CREATE TABLE small AS SELECT * FROM quarry.generate_chessboard(600, 3, noise => 0.05);
SELECT is(quarry.tree_fit('small', 'class', max_depth => d, patience => 20)->>'depth', d::text, 'max_depth ' || d)
FROM generate_series(0, 3) d;
SELECT ok(tree @> '{"generations": 7, "stopped": "max_generations"}', 'max_generations')
FROM quarry.tree_fit('small', 'class', max_generations => 7, population => 1) tree;
SELECT ok(tree @> '{"generations": 0, "stopped": "time_limit"}', 'time_limit')
FROM quarry.tree_fit('small', 'class', time_limit => '1 microsecond') tree;
SELECT is(fit('small', complexity => 1)->>'leaves', '1', 'no leaf pays a complexity of 1');
SELECT is(fit('small', complexity => 0, criterion => 'accuracy')->>'accuracy', '1', 'free leaves learn the noise');
SELECT cmp_ok((quarry.tree_fit('small', 'class', patience => 100)->'leaves')::int, '<=', 11, 'at the default complexity they do not');
SELECT is((tree->'fitness')::real, ((tree->'accuracy')::float8 - (tree->'complexity')::float8 * (tree->'leaves')::float8)::real, 'fitness')
FROM unnest('{0.01,NULL}'::float8[]) complexity, fit('small', complexity => complexity, criterion => 'accuracy') tree;
SELECT isnt(quarry.tree_fit('small', 'class', max_generations => 0, population => 2, seed => 1),
    quarry.tree_fit('small', 'class', max_generations => 0, population => 2, seed => -1), 'seeds differ');
PREPARE fit_with AS SELECT quarry.tree_fit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)->'features';
SELECT results_eq($$EXECUTE fit_with('small', 'class', '{y}', 0.1, 2, 4, 1, 1, '1 hour', 5)$$,
    $$VALUES ('[{"name": "y", "type": "real"}]'::jsonb)$$, 'parameters, and named features');

-- A threshold separates the closest values of each type, with others on both sides.
CREATE FUNCTION separates(type text, low text[], high text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    tree jsonb;
BEGIN
    EXECUTE format('CREATE TABLE close AS SELECT unnest($1)::%s AS v, 0 AS class UNION ALL SELECT unnest($2)::%1$s, 1', type)
    USING low, high;
    tree := fit('close', criterion => 'accuracy');
    RETURN NEXT ok(tree @> '{"accuracy": 1, "leaves": 2}', format('%s: %s', type, left(low::text, 60)));
    RETURN QUERY SELECT is_consistent(tree, 'close', type);
    DROP TABLE close;
END $$;
SET DateStyle = 'SQL, DMY';
SET TimeZone = 'Asia/Kathmandu';
SET IntervalStyle = sql_standard;
SET extra_float_digits = -3;
SELECT separates(type, low::text[], high::text[]) FROM (VALUES
    ('smallint', '{-32768,32766}', '{32767}'),
    ('int', '{-2147483648}', '{-2147483647,0}'),
    ('int', '{0,2147483646}', '{2147483647}'),
    ('bigint', '{1,9007199254740992}', '{9007199254740993,9223372036854775807}'),
    ('bigint', '{-9223372036854775808,9223372036854775806}', '{9223372036854775807,NULL}'),
    ('real', '{0,0.1}', '{0.10000001,NaN}'),
    ('real', '{-0,0,NaN,NULL}', '{1e-45}'),
    ('real', '{-Infinity}', '{-3.4028235e38}'),
    ('float8', '{1}', '{1.0000000000000002}'),
    ('float8', '{1.7976931348623157e308}', '{Infinity}'),
    ('float8', '{-5e-324}', '{0,1}'),
    ('float8', '{-Infinity,1,Infinity}', '{NaN,NULL}'),
    ('numeric(9,4)', '{-99999.9999,99999.9998}', '{99999.9999}'),
    ('numeric', '{-1.000000000000000000000000000000000000000002}', '{-1.000000000000000000000000000000000000000001,7}'),
    ('numeric', '{1e400,NaN,-Infinity}', '{1.1e400,Infinity}'),
    ('numeric', format('{0.%s1}', repeat('3', 3000)), format('{0.%s2}', repeat('3', 3000))),
    ('date', '{-infinity,0044-03-15 BC}', '{0044-03-16 BC,infinity}'),
    ('date', '{5874897-12-31}', '{infinity}'),
    ('timestamp', '{2020-02-01 00:00:00.000001}', '{2020-02-01 00:00:00.000002}'),
    ('timestamp', '{-infinity}', '{2020-02-01}'),
    ('timestamptz', '{1800-01-01,294276-12-31 00:00:00}', '{294276-12-31 00:00:00.000001,infinity}'),
    ('money', '{-92233720368547758.08,0.01}', '{0.02,92233720368547758.07}'),
    ('time', '{00:00,23:59:59.999999}', '{24:00}'),
    ('interval', '{-1 year,-1 day -00:00:00.000001}', '{-24 hours,1 day -25:00}'),
    ('interval', '{1 mon,720 hours}', '{30 days 00:00:00.000001,290000 years,NULL}'),
    ('boolean', '{true}', '{false,NULL}'),
    ('boolean', '{true,false}', '{NULL}'),
    ('char(3)', '{a,"a ",c}', '{b}'),
    ('name', '{a,NULL}', '{A,""}')
) cases (type, low, high);
RESET ALL;
SET client_min_messages = warning;

-- Categories, missing values, and names that are not plain.
CREATE TYPE mood AS ENUM ('sad', 'it''s "ok"', 'a\b');
CREATE DOMAIN price AS numeric;
CREATE TABLE odd ("the ""key""" int PRIMARY KEY, "it's\" mood, "Town
&amp;" varchar, "select" price, day date, flag boolean, shape point, "a ""class""" text);
INSERT INTO odd
SELECT i, mood, town, price, day, flag, NULL, CASE
    WHEN i % 101 = 0 THEN NULL WHEN mood = 'it''s "ok"' THEN 'O''Neil\' WHEN town IN ('x''); --', 'z\"') THEN '"%s"'
    WHEN price IS NULL OR price = 'NaN' THEN 'unpriced' WHEN price < 5 AND flag THEN 'cheap'
    WHEN day > '2020-01-20' THEN 'late' ELSE 'other' END
FROM generate_series(1, 3000) i, LATERAL (SELECT (enum_range(NULL::mood))[1 + i % 4] AS mood,
    ('{"x''); --",y,"z\\\"",w}'::text[])[1 + i % 5] AS town, date '2020-01-01' + i % 31 AS day, nullif(i % 3, 2) = 1 AS flag,
    CASE i % 13 WHEN 0 THEN NULL WHEN 1 THEN 'NaN' ELSE i % 7 * 1.5 END AS price) v;
CREATE TABLE o AS SELECT quarry.tree_fit('odd', 'a "class"', patience => 60) AS tree;
SELECT is(jsonb_path_query_array(tree, '$.features[*].name'), E'["it''s\\\\", "Town\\n&amp;", "select", "day", "flag"]',
    'the key and a point are no features') FROM o;
SELECT ok(tree @> '{"accuracy": 1, "rows": 2971}', 'the rule is found') FROM o;
SELECT is_consistent(tree, 'odd', 'odd names') FROM o;
SELECT is_consistent(fit('odd', 'flag', 0.001), 'odd', 'an overgrown tree');
SET standard_conforming_strings = off;
SELECT is(disagreements(tree, 'odd'), 0::bigint, 'tree_sql with old strings') FROM o;
RESET standard_conforming_strings;
SELECT is(count(*), 2 * (tree->'leaves')::bigint - 1, 'a line for each node')
FROM o, string_to_table(quarry.tree_text(tree), E'\n') GROUP BY tree;

-- A tree that is known.
CREATE TABLE fruit AS SELECT * FROM (VALUES
    ('red', 150, 'apple', 30), ('green', 160, 'apple', 19), ('green', 160, 'lime', 1), ('yellow', 155, 'lemon', 20),
    ('red', 10, 'cherry', 25), ('yellow', 12, 'cherry', 5)) v (colour, grams, class, n), generate_series(1, n);
ALTER TABLE fruit DROP n, DROP generate_series;
CREATE TABLE f AS SELECT fit('fruit', criterion => 'accuracy') AS tree;
SELECT is(quarry.tree_text(tree), $$grams <= 80
|-- yes: class = 'cherry'  (30 rows, 100%)
`-- no: colour = 'yellow'
    |-- yes: class = 'lemon'  (20 rows, 100%)
    `-- no: class = 'apple'  (50 rows, 98%)$$, 'tree_text') FROM f;
SELECT is((quarry.tree_probabilities(tree, r)->'lemon')::real, ((20 + 0.2) / 71 / 51)::real, 'a leaf borrows a row from its parent')
FROM f, (SELECT 'red' AS colour, 200 AS grams) r;
SELECT is(quarry.tree_probabilities(tree - 'smoothing' - 'task' || '{"format": 1}', r), '{"apple": 0.98, "cherry": 0, "lemon": 0, "lime": 0.02}',
    'but not in format 1') FROM f, (SELECT 'red' AS colour, 200 AS grams) r;
SELECT results_eq('SELECT feature, importance::real FROM f, quarry.tree_importance(tree)',
    $$SELECT name, (gain / sum(gain) OVER ())::real FROM (VALUES ('grams', 30 * ln(100 / 30.0) + 70 * ln(100 / 70.0)),
        ('colour', 20 * ln(70 / 20.0) + 50 * ln(70 / 50.0))) v (name, gain)$$, 'importance is the share of the entropy');
SELECT is(quarry.tree_predict(tree, r), expected, why) FROM f, (VALUES
    (NULL, 'yellow', 'lemon', 'NULL goes with the most rows'), ('NaN', 'yellow', 'lemon', 'and NaN'),
    (99, 'blue', 'apple', 'and an unseen category'), (99, NULL, 'apple', 'and a NULL one'),
    (80.4, 'red', 'apple', 'a number of another type is not rounded')) r (grams, colour, expected, why);
SELECT is(quarry.tree_predict(tree, NULL::fruit), NULL, 'no row, no class') FROM f;
CREATE VIEW other_types AS SELECT x::float8, y::numeric FROM fresh LIMIT 2000;
SELECT is(disagreements(tree, 'other_types'), 0::bigint, 'tree_sql on other types of number') FROM m;
SELECT results_eq($$SELECT quarry.tree_predict(tree, r) FROM (TABLE f UNION ALL TABLE m UNION ALL TABLE f) trees,
    (SELECT 'red' AS colour, 1 AS grams, 0.5 AS x, 0.1 AS y) r$$, $$VALUES ('cherry'), ('1'), ('cherry')$$,
    'the tree may change from row to row');
PREPARE use_tree AS SELECT quarry.tree_predict($1, r), round((quarry.tree_probabilities($1, r)->'cherry')::numeric)::text, quarry.tree_text($1) <> '',
    quarry.tree_sql($1) <> '', quarry.tree_dot($1) <> '', (SELECT count(*) FROM quarry.tree_rules($1)),
    (SELECT sum(count) FROM quarry.tree_score($1, $2)) FROM fruit r ORDER BY grams LIMIT 1;
SELECT results_eq(format('EXECUTE use_tree(%L, ''fruit'')', tree),
    $$VALUES ('cherry', '1', true, true, true, 3::bigint, 100::numeric)$$, 'parameters of the other functions') FROM f;

-- Classes.
CREATE VIEW one AS SELECT x, 'only' AS class FROM small;
SELECT ok(tree @> '{"leaves": 1, "accuracy": 1, "generations": 0}', 'one class is one leaf') FROM fit('one') tree;
SELECT is_consistent(fit('one'), 'one', 'one leaf');
CREATE VIEW many AS SELECT i % 300 AS x, i % 300 AS class FROM generate_series(1, 900) i;
SELECT ok(tree @> '{"leaves": 300, "accuracy": 1, "stopped": "optimal"}', '300 classes') FROM fit('many') tree;
CREATE VIEW crowd AS SELECT i % 7000 AS x, i % 6000 AS class FROM generate_series(1, 20000) i;
SELECT is(20000::numeric, (SELECT sum(count) FROM quarry.tree_rules(tree)), 'a time limit between passes')
FROM quarry.tree_fit('crowd', 'class', time_limit => '1 microsecond', seed => 1, task => 'classification') tree;
CREATE VIEW typed AS SELECT i AS x, i < 50 AS b, (CASE WHEN i < 20 THEN 2.00 WHEN i < 50 THEN 2.0 ELSE 10 END) AS n,
    json_build_array(i < 50) AS j, md5((i < 50)::text)::uuid AS u FROM generate_series(1, 100) i;
SELECT is(quarry.tree_fit('typed', target::name, '{x}')->'classes', classes::jsonb, 'a target: ' || target) FROM (VALUES
    ('b', '["false", "true"]'), ('n', '["2.0", "10"]'), ('j', '["[false]", "[true]"]'),
    ('u', '["68934a3e-9455-fa72-4202-37eb05902327", "b326b506-2b2f-0e69-0468-10717534cb09"]')) v (target, classes);
CREATE VIEW late AS SELECT * FROM typed WHERE x < 20 OR x >= 50;
SELECT bag_eq($$SELECT * FROM quarry.tree_score(quarry.tree_fit('typed', 'n', '{x}'), 'late')$$,
    $$VALUES ('2.0', '2.0', 19::bigint), ('10', '10', 51)$$, 'a score writes a number as the model does');
CREATE VIEW timed AS SELECT x, date '2020-02-01' + b::int AS day, timestamptz '2020-02-01 00:00+00' + b::int * interval '1 h' AS at,
    b::int * interval '1 day' AS span, 1 + b::int * 1e-14::float8 AS close FROM typed;
SET DateStyle = 'SQL, DMY';
SET TimeZone = 'Asia/Kathmandu';
SET IntervalStyle = iso_8601;
SET extra_float_digits = -3;
SELECT is(quarry.tree_fit('timed', target::name, '{x}', task => 'classification')->'classes', classes::jsonb, 'whatever the settings: ' || target) FROM (VALUES
    ('day', '["2020-02-01", "2020-02-02"]'), ('at', '["2020-02-01 00:00:00+00", "2020-02-01 01:00:00+00"]'),
    ('span', '["00:00:00", "1 day"]'), ('close', '["1", "1.00000000000001"]')) v (target, classes);
SELECT is(array_agg(actual = predicted), '{t,t}', 'and so does a score') FROM quarry.tree_score(quarry.tree_fit('timed', 'day', '{x}'), 'timed');
CREATE VIEW rare AS SELECT i AS x, i BETWEEN 40001 AND 40020 AS class FROM generate_series(1, 60000) i;
SELECT ok(fit('rare') @> '{"leaves": 3, "accuracy": 1}', 'a class of one row in 3,000');

-- Smokers fall ill 30% of the time, and others 1.3%. No leaf has a majority of the ill.
CREATE VIEW people AS SELECT i % 4 = 0 AS smoker, i % 7 AS weekday, CASE WHEN i % 4 = 0 THEN i / 4 % 10 < 3 ELSE i % 100 = 1 END AS class
FROM generate_series(1, 20000) i;
SELECT results_eq($$SELECT tree->>'leaves', round((quarry.tree_probabilities(tree, p)->'true')::numeric, 3)
                    FROM fit('people') tree, (VALUES (true), (false)) p (smoker)$$, $$VALUES ('2', 0.3), ('2', 0.013)$$, 'a rare risk');
SELECT is(fit('people', criterion => 'accuracy')->>'leaves', '1', 'which accuracy cannot see');
CREATE VIEW towns AS SELECT 'town ' || i % 150 AS town, quarry.uniform(i, 0, 1, 5) < 0.3 AS class FROM generate_series(1, 3000) i;
SELECT is(fit('towns')->>'leaves', '1', 'many categories do not pay by chance');
CREATE VIEW halves AS SELECT 'town ' || i % 20 AS town, i % 20 < 10 AS class FROM generate_series(1, 400) i;
SELECT is(round((tree->'complexity')::numeric * 2 * 400, 6), round(2 * 0.8 * ln(400.0) + ln(factorial(20) / factorial(10) ^ 2 / 20), 6),
    'a subset pays the nats that name it') FROM fit('halves') tree;

SELECT finish();
ROLLBACK;
