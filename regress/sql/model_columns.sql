-- Which columns trees, segments and cognitive models learn from, and which they take for keys.
BEGIN;
SELECT no_plan();
SET client_min_messages = warning;

CREATE FUNCTION learns_from(source regclass, expected jsonb, description text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT is(jsonb_path_query_array(quarry.tree_fit(source, 'gone', max_depth => 0), '$.features[*].name'), expected, description)
    UNION ALL
    SELECT is(jsonb_path_query_array(quarry.segment(source, 1), '$.columns[*].name') - 'gone', expected, description || ', for segments') $$;

CREATE TABLE shops (code int PRIMARY KEY, floors int);
INSERT INTO shops SELECT i, i % 3 FROM generate_series(1, 30) i;
CREATE TABLE customers (number int PRIMARY KEY, calls int, shop int REFERENCES shops, card bigint UNIQUE, gone boolean);
INSERT INTO customers SELECT i * i, i % 30, 1 + i % 30, i * 1000, i > 80 FROM generate_series(1, 100) i;
SELECT learns_from('customers', '["calls"]', 'no key, reference or unique number');

CREATE VIEW training AS SELECT gone, calls, number AS n, shop AS s FROM customers WHERE number % 5 <> 3;
SELECT learns_from('training', '["calls"]', 'through a view');
CREATE MATERIALIZED VIEW joined AS WITH t AS (TABLE training) SELECT gone, calls, n, code, floors FROM (TABLE t) u JOIN shops ON s = code;
SELECT learns_from('joined', '["calls", "floors"]', 'through views, subqueries and joins');

CREATE TABLE sales (shop int, week int, gone boolean, units int, PRIMARY KEY (shop, week));
INSERT INTO sales SELECT i % 4, i / 4, i > 50, i % 9 FROM generate_series(1, 100) i;
CREATE VIEW weekly AS SELECT week, units, gone FROM sales;
SELECT learns_from('sales', '["units"]', 'a key of two columns');
SELECT learns_from('weekly', '["week", "units"]', 'of which one alone is no key');

CREATE TABLE imported AS SELECT i AS line, i / 2 * 7 AS order_id, i / 2 * 9 AS "customerID", i % 5 AS region_id, i / 2 * 3 AS paid,
    i * i AS population, i > 80 AS gone FROM generate_series(1, 200) i WHERE i % 5 <> 3;
SELECT learns_from('imported', '["region_id", "paid", "population"]', 'by names and values, where nothing is declared');
CREATE VIEW series AS SELECT line, gone FROM imported;
SELECT ok(quarry.tree_fit('series', 'gone') @> '{"accuracy": 1}', 'a serial number stays if it is all that there is');
SELECT is(quarry.tree_fit('customers', 'gone', '{number,calls}')#>>'{nodes,0,feature}', 'number', 'and so does a key that is named');

-- A cognitive model keeps them all, and gives an identifier no bins.
CREATE FUNCTION roles(source regclass, OUT keys text[], OUT binned text[]) LANGUAGE plpgsql AS $$ BEGIN
    PERFORM quarry.train('m', source, dimensions => 4, epochs => 1, replace => true);
    SELECT array_agg(column_name) FILTER (WHERE about @> '{"origins": [{"key": true}]}'),
           array_agg(column_name ORDER BY column_name) FILTER (WHERE about->'bins' <> '[]') INTO keys, binned FROM m;
END $$;
CREATE VIEW renumbered AS SELECT n, calls, -n AS id FROM training;
SELECT is(roles(source)::text, expected, 'the key and the bins of a cognitive model of ' || source) FROM (VALUES
    ('customers'::regclass, '({number},{calls})'), ('training', '({n},{calls})'), ('joined', '(,{calls})'),
    ('renumbered', '({id},{calls})'), ('sales', '(,)'), ('weekly', '(,{week})'), ('imported', '(,"{line,paid,population}")')
) v (source, expected);
SELECT quarry.train('m', 'training', '{calls,gone}', epochs => 1, replace => true) \gset
SELECT set_eq('SELECT column_name FROM m', ARRAY['calls', 'gone'], 'a traced key is not added to the columns that are named');
SELECT lives_ok($$SELECT quarry.train('m', 'training', text_columns => '{n}', epochs => 1, replace => true)$$, 'and may be text');

CREATE VIEW one AS SELECT 1 AS x, true AS gone;
CREATE VIEW other AS TABLE one;
CREATE OR REPLACE VIEW one AS TABLE other;
SELECT alike(t.error($$SELECT quarry.segment('one')$$), '42P17: infinite recursion%', 'views in a circle');

SELECT finish();
ROLLBACK;
