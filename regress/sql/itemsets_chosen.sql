BEGIN;
SELECT no_plan();
SET client_min_messages = warning;

-- Dense baskets, where one item implies another.
CREATE TABLE baskets AS
SELECT ARRAY(SELECT item FROM generate_series(1, 8) item WHERE quarry.uniform(i * 8 + least(item, 7), 0, 1, 1) < item / 9.0) AS items
FROM generate_series(1, 150) i;
CREATE TABLE frequent AS SELECT * FROM quarry.frequent_itemsets('baskets', 0.06);
SELECT bag_eq('SELECT items::int[], count FROM frequent', $$
    SELECT subset, count(*) FROM generate_series(1, 255) bits,
        LATERAL (SELECT ARRAY(SELECT item FROM generate_series(1, 8) item WHERE bits >> item - 1 & 1 = 1) AS subset) s, baskets
    WHERE items @> subset GROUP BY 1 HAVING count(*) >= 9$$, 'dense baskets, against every subset');

SELECT results_eq(format('SELECT * FROM quarry.frequent_itemsets(''baskets'', 0.06, max_size => %L, kind => %L)', size, kind),
    format('SELECT * FROM frequent f WHERE cardinality(items) <= coalesce(%L, 8) AND NOT EXISTS (
                SELECT FROM frequent g WHERE g.items @> f.items AND g.items <> f.items AND %s)', size, rule), concat_ws(' ', kind, size))
FROM (VALUES ('closed', NULL, 'g.count = f.count'), ('Closed', 2, 'g.count = f.count'), ('closed', 1, 'g.count = f.count'),
             ('maximal', NULL, 'true'), ('maximal', 5, 'true'), (NULL, NULL, 'false')) v (kind, size, rule);

CREATE TABLE rules AS SELECT * FROM quarry.association_rules('baskets', 0.1, 0.3);
SELECT results_eq(format('SELECT * FROM quarry.association_rules(''baskets'', 0.1, 0.3, %s)', arguments), 'SELECT * FROM rules WHERE ' || rule, arguments)
FROM (VALUES ('min_lift => 1.1', 'lift >= 1.1'), ($$consequent => '{5}'$$, $$consequent = '{5}'$$),
             ($$consequent => '{7,5,99}', min_lift => 1$$, $$consequent <@ '{5,7}' AND lift >= 1$$),
             ('min_lift => ' || (SELECT max(lift) FROM rules), 'lift = (SELECT max(lift) FROM rules)'),
             ('max_rules => ' || (SELECT count(*) FROM rules), 'true'), ('max_rules => NULL', 'true')) v (arguments, rule);
SELECT alike(t.error(format('SELECT quarry.association_rules(''baskets'', 0.1, 0.3, max_rules => %s)', count(*) - 1)),
    format('53400: there are more than %s rules%%', count(*) - 1), 'one rule too many') FROM rules;
CREATE TABLE equal AS SELECT ARRAY(SELECT generate_series(1, 16)) AS items FROM generate_series(1, 10);
SET temp_file_limit = 0;
SELECT alike(t.error($$SELECT * FROM quarry.association_rules('equal', 0.5, 0.8) LIMIT 3$$),
    '53400: there are more than 10000000 rules | They follow from 65535 frequent itemsets% | Set max_consequent to 1%', 'rules are counted before any is stored');
CREATE VIEW sixteen AS SELECT ARRAY(SELECT generate_series(1, 16)) AS items;
SET work_mem = '64kB';
SELECT is(count(*), 65535::bigint, 'a result in FROM needs no file past work_mem') FROM quarry.frequent_itemsets('sixteen', 1);
SELECT alike(t.error($$SELECT quarry.frequent_itemsets('sixteen', 1)$$), '53400: temporary file size exceeds%', 'but one in a select list is stored');
RESET work_mem;
RESET temp_file_limit;
SET maintenance_work_mem = '1MB';
CREATE VIEW longer AS SELECT ARRAY(SELECT generate_series(1, 40)) AS items;
SELECT alike(t.error($$SELECT quarry.frequent_itemsets('longer', 0.5, kind => 'closed')$$),
    '53400: min_support is too low % set max_size to 3 or less%must be one less than that.', 'a depth-first search that is too large');
SELECT is_empty($$SELECT quarry.frequent_itemsets('longer', 0.5, kind => 'closed', max_size => 2)$$, 'and its hint holds');
RESET maintenance_work_mem;

-- A row as a basket.
CREATE TABLE people AS SELECT (ARRAY['red', 'a=b, "c"', NULL])[1 + i % 3] AS "col our", i % 2 = 0 AS even,
    (ARRAY[1.0, 1.00, 2.50])[1 + i % 3] AS rate, date '2020-02-01' + i % 2 AS day, 1 AS "day=" FROM generate_series(1, 60) i;
CREATE VIEW by_hand AS SELECT ARRAY['col our=' || "col our", 'even=' || even, 'rate=' || trim_scale(rate), 'day=' || to_char(day, 'YYYY-MM-DD')] COLLATE "C" AS items FROM people;
SET DateStyle = 'SQL, DMY';
SELECT results_eq($$SELECT * FROM quarry.frequent_itemsets('people', 0.1, columns => '{col our,even,rate,day}')$$,
    $$SELECT * FROM quarry.frequent_itemsets('by_hand', 0.1)$$, 'columns');
SELECT results_eq($$SELECT * FROM quarry.association_rules('people', 0.1, 0.5, columns => '{col our,even,rate,day}', consequent => '{rate,even=true}')$$,
    $$SELECT * FROM quarry.association_rules('by_hand', 0.1, 0.5) WHERE consequent <@ '{rate=1,rate=2.5,even=true}'$$, 'a column as the consequent');

SELECT alike(t.error('SELECT quarry.' || call), message || '%', call) FROM (VALUES
    ($$frequent_itemsets('baskets', 0.1, kind => 'open')$$, '22023: kind cannot be "open" | It is one of all, closed, maximal.'),
    ($$frequent_itemsets('people', 0.1, columns => '{}')$$, '22023: columns must not be empty'),
    ($$frequent_itemsets('people', 0.1, 'even', columns => '{day}')$$, '22023: columns cannot go with items_column'),
    ($$frequent_itemsets('people', 0.1, columns => '{day,day}')$$, '22023: columns names column "day" twice'),
    ($$frequent_itemsets('people', 0.1, columns => '{day,day=}')$$, '22023: items of the columns "day" and "day=" could be written alike'),
    ($$frequent_itemsets('people', 0.1, columns => '{age}')$$, '42703: column "age" of "people" does not exist'),
    ($$association_rules('baskets', 0.1, 0.5, min_lift => 'NaN')$$, '22023: min_lift must be at least 0, not NaN'),
    ($$association_rules('baskets', 0.1, 0.5, consequent => '{}')$$, '22023: consequent must not be empty'),
    ($$association_rules('baskets', 0.1, 0.5, consequent => '{NULL}')$$, '22004: consequent must not contain a NULL')
) bad (call, message);

SELECT finish();
ROLLBACK;
