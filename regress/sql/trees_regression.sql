BEGIN;
SELECT no_plan();
SET client_min_messages = warning;

CREATE FUNCTION fit(source regclass, leaf_model text DEFAULT NULL, weight name DEFAULT NULL, holdout float8 DEFAULT NULL)
    RETURNS jsonb LANGUAGE sql
    RETURN quarry.tree_fit(source, 'y', patience => 10, leaf_model => leaf_model, weight => weight, holdout => holdout);
CREATE FUNCTION metric(tree jsonb, source regclass, name text, weight name DEFAULT NULL) RETURNS float8 LANGUAGE sql
    RETURN (SELECT value FROM quarry.tree_evaluate(tree, source, weight) WHERE metric = name);
CREATE FUNCTION near(have float8, want float8, description text) RETURNS text LANGUAGE sql
    RETURN cmp_ok(abs(have - want), '<=', 1e-6 * abs(want), description);

CREATE FUNCTION disagreements(tree jsonb, source regclass) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    found bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM %s r, quarry.tree_value($1, r) value
                    WHERE (%s) IS DISTINCT FROM value OR quarry.tree_predict($1, r)::float8 <> value',
                   source, quarry.tree_sql(tree)) INTO found USING tree;
    RETURN found;
END $$;

-- Each leaf's rule finds its rows, and its formula has their mean, unless that was smoothed.
CREATE FUNCTION rules_hold(tree jsonb, source regclass, description text) RETURNS text LANGUAGE sql RETURN results_eq(
    (SELECT string_agg(format('SELECT count(*), abs(avg(y - (%s))) < 1e-6 * max(abs(y)) FROM %s WHERE y IS NOT NULL AND (%s)',
                              coalesce(leaves->(n::int - 1)->>'mean', class), source, rule), ' UNION ALL ')
     FROM quarry.tree_rules(tree) WITH ORDINALITY r (rule, class, count, accuracy, n),
         jsonb_path_query_array(tree, '$.nodes[*] ? (exists (@.rows))') leaves),
    format('SELECT count, true FROM quarry.tree_rules(%L)', tree), description);

-- Which task.
CREATE TABLE targets AS SELECT i % 50 AS x, i % 20 AS twenty, i % 21 AS more, i % 2 * 0.5 AS half, (i % 3)::float8 AS whole,
    (i % 2 * 9.99)::money AS price, (i % 40)::text AS code, CASE i WHEN 300 THEN 0.5 ELSE 1 END AS late FROM generate_series(1, 300) i;
SELECT is(quarry.tree_fit('targets', target::name, '{x}', max_depth => 0, task => task)->>'task', expected,
    concat_ws(' ', target, task)) FROM (VALUES
    ('twenty', NULL, 'classification'), ('more', NULL, 'regression'), ('half', NULL, 'regression'),
    ('whole', NULL, 'classification'), ('price', NULL, 'regression'), ('code', NULL, 'classification'), ('late', NULL, 'regression'),
    ('more', ' Classification', 'classification'), ('twenty', 'REGRESSION', 'regression')) v (target, task, expected);
SELECT is(quarry.tree_fit('targets', 'twenty', '{x}', max_depth => 0, leaf_model => 'linear')->>'task', 'regression', 'linear leaves imply it');
SELECT is(quarry.tree_fit('targets', 'more', '{x}', max_depth => 0, criterion => 'log loss')->>'task', 'classification', 'and so does a criterion');

CREATE TABLE noise AS SELECT i AS id, quarry.uniform(i, 0, 1, 1) AS a, quarry.uniform(i, 0, 1, 2) AS b,
    quarry.uniform_int(i, 1, 100, 3) - 0.01::numeric AS y FROM generate_series(1, 400) i;
SELECT ok(fit('noise') @> '{"leaves": 1, "r2": 0, "scored_on": "training rows"}', 'a price that is noise is one leaf');
SELECT cmp_ok((quarry.tree_fit('noise', 'y', task => 'classification', patience => 10)->'leaves')::int, '<=', 5, 'and few as classes');

CREATE VIEW outliers AS SELECT i::float8 AS x, i % 7 * 0.5 + CASE WHEN i <= 2 OR i > 4980 THEN 100 ELSE 0 END AS y FROM generate_series(1, 5000) i;
SELECT ok(min(count) >= 4 AND bool_or(count = 20), 'two outliers among many rows get no leaf of their own, but twenty do')
FROM quarry.tree_rules(fit('outliers'));

-- A tree that is known.
CREATE TABLE rents AS SELECT i AS id, town, rooms, CASE WHEN town = 'Bath' THEN 900 WHEN rooms > 2 THEN 650.5 ELSE 400.25 END
    + CASE WHEN i % 16 < 8 THEN 3 ELSE -3 END AS y
FROM generate_series(0, 159) i, LATERAL (SELECT (ARRAY['Bath', 'Hull'])[1 + i % 2] AS town, 1 + i / 2 % 4 AS rooms) v;
CREATE TABLE r AS SELECT fit('rents') AS tree;
SELECT bag_eq($$SELECT class, count, accuracy FROM r, quarry.tree_rules(tree)$$,
    $$VALUES ('900', 80::bigint, NULL::float8), ('400.25', 40, NULL), ('650.5', 40, NULL)$$, 'leaves have the exact means');
SELECT alike(quarry.tree_text(tree), '%: y = 650.5  (40 rows, RMSE 3)%', 'tree_text') FROM r;
SELECT alike(quarry.tree_text(jsonb_set(tree, '{nodes}', '[{"value": 1234567.89, "rows": 1}]')), 'y = 1234568 %', 'a large value is drawn whole') FROM r;
SELECT alike(quarry.tree_dot(tree), '%label="400.25\\n40 rows, RMSE 3"%', 'tree_dot') FROM r;
SELECT near((tree->'r2')::float8, 1 - 9 / (SELECT var_pop(y) FROM rents), 'R squared') FROM r;
SELECT near((tree->'rmse')::float8, 3, 'RMSE') FROM r;
SELECT near(importance, (SELECT var_pop(mean) FROM (SELECT avg(y) AS mean FROM rents GROUP BY town) towns)
    / (SELECT var_pop(y) - 9 FROM rents), 'importance is the share of the explained variance')
FROM r, quarry.tree_importance(tree) WHERE feature = 'town';

-- Ten noisy rows have a mean of 100. With five more of the overall mean, 10, they have one of 70.
CREATE VIEW lucky AS SELECT i <= 10 AS few, CASE WHEN i <= 10 THEN 50.0 + i % 2 * 100 ELSE 0 END AS y FROM generate_series(1, 100) i;
CREATE TABLE s AS SELECT quarry.tree_fit('lucky', 'y', task => 'regression', patience => 5) AS tree;
SELECT bag_eq($$SELECT class, count FROM s, quarry.tree_rules(tree)$$, $$VALUES ('70', 10::bigint), ('0', 90)$$,
    'a small noisy leaf is smoothed, and one whose rows agree is not');
SELECT near((tree->name)::float8, metric(tree, 'lucky', name), 'the model has the smoothed ' || name) FROM s, unnest('{r2,rmse}'::text[]) name;

CREATE VIEW trips AS SELECT km, 'zone ' || zone AS zone,
    3 * km + 20 * (zone % 2) + CASE WHEN km < 1 AND quarry.uniform(i, 0, 1, 3) < 0.2 THEN 60 ELSE 0 END + quarry.normal(i, 0, 1, 4) AS y
FROM generate_series(1, 1500) i, quarry.uniform(i, 0, 10, 1) km, quarry.uniform_int(i, 1, 150, 2) zone;
SELECT cmp_ok(importance, '>', 0.3::float8, 'many categories that matter are found among outliers')
FROM quarry.tree_importance(fit('trips')) WHERE feature = 'zone';

-- In the noisy leaf, x is 1 but for one row, to which least squares would give a slope of 300.
CREATE VIEW lever AS SELECT i <= 100 AS odd, CASE WHEN i = 1 THEN 2 WHEN i <= 100 THEN 1 ELSE i % 20 END AS x,
    CASE WHEN i = 1 THEN 400 WHEN i <= 100 THEN 80.5 + i % 2 * 39 ELSE i % 20 END AS y FROM generate_series(1, 1000) i;
SELECT ok(quarry.tree_value(fit('lever', 'linear'), r) BETWEEN 95 AND 130, 'one row makes no steep slope') FROM (SELECT true AS odd, 0 AS x) r;

-- Linear leaves, on more rows than the sample holds.
CREATE TABLE lines AS SELECT a, b, c, side, CASE WHEN side THEN 5 + 2 * a - 0.5 * b ELSE 100 - 3 * a END AS y
FROM generate_series(1, 17000) i, LATERAL (SELECT i * 7 % 101 AS a, i * 13 % 97 / 4.0 AS b, (i % 89)::real AS c, i % 2 = 0 AS side) v;
CREATE TABLE l AS SELECT fit('lines', 'linear') AS tree;
SELECT is(processor, replace(current_setting('quarry.processor'), 'auto', 'cpu'), 'where it ran') FROM quarry.last_job;
SELECT bag_eq('SELECT rule, class FROM l, quarry.tree_rules(tree)',
    $$VALUES ('side', '5 + 2 * a - 0.5 * b'), ('NOT side', '100 - 3 * a')$$, 'two planes, with no idle term');
CREATE VIEW shuffled AS SELECT * FROM lines ORDER BY c, b DESC;
SET quarry.threads = 1;
SELECT is(fit('shuffled', 'linear'), tree, 'the same in any order, on any threads') FROM l;
RESET quarry.threads;
CREATE TABLE strays AS SELECT * FROM (VALUES (NULL::float8, 2::numeric, true, 'a missing value is the mean'),
    ('NaN', 2, true, 'and NaN'), ('-Infinity', 2, true, 'and infinity'), (1e6, 1e400, true, 'far out')) v (a, b, side, why);
SELECT near(quarry.tree_value(tree, s), (SELECT 4 + 2 * avg(a) FROM lines), why) FROM l, strays s WHERE why <> 'far out';
SELECT is(quarry.tree_value(tree, s), (SELECT max(y) FROM lines)::float8, 'a prediction stays within the targets')
FROM l, strays s WHERE why = 'far out';
SELECT is(disagreements(tree, 'strays'), 0::bigint, 'tree_sql on such rows') FROM l;

-- Seeded tables of any scale, with missing values and every type of number.
CREATE FUNCTION any_scale(seed int, shift float8, scale float8, leaf_model text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    tree jsonb;
    description text := format('%s + %s x, %s', shift, scale, leaf_model);
BEGIN
    CREATE TABLE scaled AS SELECT CASE WHEN i % 19 = 0 THEN 'NaN' WHEN i % 17 > 0 THEN shift + scale * u END AS "u""; --",
        (100 * v)::numeric::money AS v, i % 7 AS w,
        CASE WHEN i % 50 > 0 THEN shift + scale * (CASE WHEN v < 0.5 THEN 3 * u ELSE 5 - v END + quarry.normal(i, 0, 0.1, seed)) END AS y
    FROM generate_series(1, 500) i, LATERAL (SELECT quarry.uniform(i, 0, 1, seed + 10) AS u, quarry.uniform(i, 0, 1, seed + 20) AS v) r;
    tree := fit('scaled', leaf_model);
    RETURN NEXT cmp_ok(metric(tree, 'scaled', 'r2'), '>', 0.9::float8, description || ': fits');
    RETURN NEXT cmp_ok(abs((tree->'r2')::float8 - metric(tree, 'scaled', 'r2')), '<', 1e-3::float8, description || ': knows how well');
    RETURN NEXT is(disagreements(tree, 'scaled'), 0::bigint, description || ': tree_sql');
    RETURN NEXT rules_hold(tree, 'scaled', description || ': tree_rules');
    RETURN NEXT near(sum(importance), 1, description || ': importance') FROM quarry.tree_importance(tree);
    DROP TABLE scaled;
END $$;
SELECT any_scale(seed, shift, scale, leaf_model)
FROM (VALUES (1, 0, 1), (2, 1.5e9, 10), (3, 0, 1e-30), (4, -1e60, -1e59)) v (seed, shift, scale), unnest('{constant,linear}'::text[]) leaf_model;
CREATE VIEW flat AS SELECT a, 0.1::float8 AS y FROM noise;
SELECT ok(fit('flat', 'linear') @> '{"leaves": 1, "r2": 1, "stopped": "optimal", "nodes": [{"value": 0.1}]}', 'a constant');

-- Weights.
CREATE TABLE weighed AS SELECT i % 2 = 0 AS even, i % 10 + 20 * (i % 2) + 0.5 AS y, nullif(i % 5, 4) * 1e-3 AS w,
    i % 10 = 3 AS rare FROM generate_series(1, 1000) i;
CREATE TABLE w AS SELECT quarry.tree_fit('weighed', 'y', '{even}', patience => 5, weight => 'w') AS tree;
SELECT near(quarry.tree_value(tree, g), mean, 'a weighted mean')
FROM w, (SELECT even, sum(w * y) / sum(w) AS mean FROM weighed GROUP BY even) g;
SELECT is(tree->>'rows', '600', 'a weight of 0 or NULL skips a row') FROM w;
SELECT near((tree->'r2')::float8, metric(tree, 'weighed', 'r2', 'w'), 'the scores are weighted') FROM w;
SELECT ok(abs((quarry.tree_probabilities(tree, g)->'true')::float8 - 0.5) < 0.001, 'a weighted probability')
FROM quarry.tree_fit('weighed', 'rare', '{even}', patience => 5, weight => 'w') tree, (SELECT false AS even) g;
SELECT is(jsonb_path_query_array(fit('weighed', weight => 'w'), '$.features[*].name'), '["even", "rare"]', 'a weight is no feature');

-- A holdout.
CREATE TABLE h AS SELECT quarry.tree_fit('noise', 'y', complexity => 0, patience => 5, holdout => 0.25) AS tree;
SELECT ok((tree#>'{training,r2}')::float8 > 0.3 AND (tree->'r2')::float8 < 0 AND tree->>'scored_on' = 'holdout',
    'shows an overgrown tree for what it is') FROM h;
SELECT ok((tree->'rows')::int + held = 400 AND held BETWEEN 75 AND 125, 'has its share') FROM h, CAST(tree->'holdout_rows' AS int) held;
SELECT near((tree->'rows')::int * (tree#>'{training,rmse}')::float8 ^ 2 + (tree->'holdout_rows')::int * (tree->'rmse')::float8 ^ 2,
    400 * metric(tree, 'noise', 'rmse') ^ 2, 'is just the rows that were not fitted') FROM h;
CREATE VIEW reordered AS SELECT * FROM noise ORDER BY a;
SELECT is(quarry.tree_fit('reordered', 'y', complexity => 0, patience => 5, holdout => 0.25), tree, 'goes by the key') FROM h;
CREATE VIEW repeats AS SELECT even, rare AS y FROM weighed;
CREATE VIEW sorted_repeats AS SELECT * FROM repeats ORDER BY y, even;
SELECT ok((tree->'holdout_rows')::int BETWEEN 160 AND 240 AND tree ?& '{accuracy,balanced_accuracy,f1,auc,log_loss}'
    AND tree = fit('sorted_repeats', holdout => 0.2), 'and without one parts equal rows, in any order') FROM fit('repeats', holdout => 0.2) tree;

-- What is refused.
CREATE VIEW wild AS SELECT a, CASE id WHEN 9 THEN 'Infinity' ELSE b END AS y, -1 AS w, b, now() AS at FROM noise;
CREATE VIEW lone AS SELECT * FROM noise WHERE id = 1;
SELECT alike(t.error('SELECT quarry.' || call || ' FROM r, rents WHERE id = 1'), message || '%', call) FROM (VALUES
    ($$tree_fit('noise', 'y', task => 'rank')$$, '22023: task cannot be "rank" | It is one of classification, regression.'),
    ($$tree_fit('noise', 'y', criterion => 'gini')$$, '22023: criterion cannot be "gini" | It is one of accuracy, log_loss, squared_error.'),
    ($$tree_fit('noise', 'y', leaf_model => '')$$, '22023: leaf_model cannot be ""'),
    ($$tree_fit('noise', 'y', task => 'regression', criterion => 'accuracy')$$, '22023: criterion accuracy is for classification, but task regression is not'),
    ($$tree_fit('noise', 'y', task => 'classification', leaf_model => 'linear')$$, '22023: leaf_model linear is for regression, but task'),
    ($$tree_fit('rents', 'town', leaf_model => 'linear')$$, '42804: column "town" of "rents" has type text | A regression predicts a number.'),
    ($$tree_fit('wild', 'y')$$, '22003: column "y" of "wild" has the value Infinity'),
    ($$tree_fit('wild', 'b', weight => 'w')$$, '22003: column "w" of "wild" has the value -1 | A weight is from 0'),
    ($$tree_fit('wild', 'b', weight => 'at')$$, '42804: column "at" of "wild" has type timestamp with time zone | A weight is a number.'),
    ($$tree_fit('noise', 'y', holdout => 20)$$, '22023: holdout must be at least 0 and less than 1, but is 20 | It is a fraction'),
    ($$tree_fit('lone', 'y', holdout => 1e-9)$$, '22000: the holdout has none of the rows of "lone"'),
    ($$tree_fit('lone', 'y', holdout => 0.999999)$$, '22000: "lone" has no rows to fit a tree to | It is empty, or the holdout took'),
    ($$tree_probabilities(tree, rents)$$, '22023: the tree predicts a number, and no classes'),
    ($$tree_score(tree, 'rents')$$, '22023: the tree predicts a number, and no classes'),
    ($$tree_value(fit('repeats'), (SELECT x FROM repeats x LIMIT 1))$$, '22023: the tree predicts classes, and no number')
) bad (call, message);

-- Whatever stands in any place of a model tree, each function answers or refuses.
SELECT is(array_agg(DISTINCT left(error, 2)), '{0A,22,NULL}', 'no edit is an internal error')
FROM l, t.paths(tree) path, unnest('{null,0,-1.7e308,"\"side\"",[]}'::jsonb[]) other, t.error(format(
    'SELECT quarry.tree_text(e), quarry.tree_sql(e), quarry.tree_dot(e), quarry.tree_rules(e), quarry.tree_importance(e), quarry.tree_value(e, s)
     FROM strays s, CAST(%L AS jsonb) e', jsonb_set(tree, path, other))) error;

SELECT finish();
ROLLBACK;
