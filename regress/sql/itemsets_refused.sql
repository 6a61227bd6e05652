BEGIN;
SELECT no_plan();

CREATE TABLE shop (id int, items text[], note text);
INSERT INTO shop VALUES (1, '{a,b}', 'x'), (2, '{a,secret}', 'x');
CREATE INDEX shop_index ON shop (id);
CREATE TABLE flat (id int);
CREATE TABLE two (a int[], "%s" text[]);
CREATE TABLE points (p point[], j json);

SELECT alike(t.error('SELECT * FROM quarry.' || call), message || '%', call) FROM (VALUES
    ($$frequent_itemsets(NULL, 0.5)$$, '22004: source must not be NULL'),
    ($$frequent_itemsets('shop', NULL)$$, '22004: min_support must not be NULL'),
    ($$association_rules('shop', 0.5, NULL)$$, '22004: min_confidence must not be NULL'),
    ($$frequent_itemsets('shop', 0)$$, '22023: min_support must be more than 0 and at most 1, not 0 | It is a fraction'),
    ($$frequent_itemsets('shop', 1.0000001)$$, '22023: min_support % not 1.0000001'),
    ($$association_rules('shop', 'NaN', 0.5)$$, '22023: min_support % not NaN'),
    ($$association_rules('shop', 0.5, -0.1)$$, '22023: min_confidence must be at least 0 and at most 1, not -0.1'),
    ($$association_rules('shop', 0.5, 'Infinity')$$, '22023: min_confidence % not Infinity'),
    ($$frequent_itemsets('shop', 0.5, max_size => 0)$$, '22023: max_size must be at least 1, not 0'),
    ($$association_rules('shop', 0.5, 0.5, max_consequent => -1)$$, '22023: max_consequent must be at least 1, not -1'),
    ($$frequent_itemsets(1, 0.5)$$, '42P01: relation with OID 1 does not exist'),
    ($$frequent_itemsets('shop_index', 0.5)$$, '42809: "shop_index" is not a table'),
    ($$frequent_itemsets('shop', 0.5, 'x"; --')$$, '42703: column "x"; --" of "shop" does not exist'),
    ($$frequent_itemsets('shop', 0.5, 'note', 'ctid')$$, '42703: column "ctid" of "shop" does not exist'),
    ($$frequent_itemsets('shop', 0.5, 'note')$$, '42804: column "note" of "shop" has type text, % name basket_column'),
    ($$frequent_itemsets('flat', 0.5)$$, '42703: "flat" has no column of arrays | % name basket_column'),
    ($$frequent_itemsets('flat', 0.5, NULL, 'id')$$, '42703: "flat" has no column beside basket_column'),
    ($$frequent_itemsets('two', 0.5)$$, '42702: "two" has several % "a", "\%s" | Name one with items_column.'),
    ($$frequent_itemsets('shop', 0.5, NULL, 'id')$$, '42702: "shop" has several % "items", "note"'),
    ($$frequent_itemsets('points', 0.5)$$, '42883: % for type point | The values of column "p" of "points"')
) bad (call, message);
ALTER TABLE points ADD id int;
SELECT alike(t.error($$SELECT quarry.frequent_itemsets('points', 0.5, 'id', 'j')$$), '42883: % for type json%',
    'a key without equality');

-- Memory.
CREATE VIEW wide AS SELECT ARRAY(SELECT generate_series(1, 70000)) AS items;
SELECT is(t.error($$SELECT quarry.frequent_itemsets('wide', 1)$$),
    '53400: min_support is too low for the available memory'
    ' | At least 2449965000 itemsets of 2 items would have to be counted.'
    ' | Raise min_support, or set max_size to 1 or less, or raise quarry.host_memory.', 'too many pairs');
SELECT results_eq($$SELECT items[1]::int FROM quarry.frequent_itemsets('wide', 1, max_size => 1)$$,
    'SELECT generate_series(1, 70000)', 'the hint works');
CREATE VIEW widest AS SELECT ARRAY(SELECT generate_series(0, 1000000)) AS items;
SELECT is(t.error($$SELECT quarry.frequent_itemsets('widest', 1)$$),
    '54000: a basket of "widest" has 1000001 distinct items, but the limit is 1000000', 'too long a basket');

SET maintenance_work_mem = '1MB';
SELECT alike(t.error($$SELECT quarry.frequent_itemsets('wide', 1)$$),
    '53400: column "items" of "wide" has too many distinct values % raise maintenance_work_mem.', 'too many items');
CREATE VIEW forty AS SELECT ARRAY(SELECT generate_series(1, 40)) AS items;
SELECT alike(t.error($$SELECT quarry.association_rules('forty', 1, 1)$$),
    '53400: min_support is too low % set max_size to 3 or less, or raise maintenance_work_mem.', 'too many itemsets');
SELECT is(count(*), 40 + 780 + 9880::bigint, 'that hint works too')
FROM quarry.frequent_itemsets('forty', 1, max_size => 3);
RESET maintenance_work_mem;

-- Privileges.
CREATE ROLE itemsets_reader;
CREATE FUNCTION as_reader(call text) RETURNS text LANGUAGE plpgsql SET role = itemsets_reader AS $$
DECLARE
    query text := format('SELECT string_agg(items::text || support, '' '' ORDER BY items) FROM quarry.%s', call);
BEGIN
    RETURN coalesce(t.error(query), t.value(query));
END $$;
SELECT alike(as_reader($$frequent_itemsets('shop', 1)$$), '42501: permission denied for table shop', 'no SELECT');
GRANT SELECT (items) ON shop TO itemsets_reader;
SELECT is(as_reader($$frequent_itemsets('shop', 1)$$), '{a}1', 'SELECT on the items is enough');
SELECT alike(as_reader($$frequent_itemsets('shop', 1, 'items', 'id')$$), '42501: %', 'but not for a key');
ALTER TABLE shop ENABLE ROW LEVEL SECURITY;
CREATE POLICY first_only ON shop USING (id = 1);
SELECT is(as_reader($$frequent_itemsets('shop', 0.1)$$), '{a}1 {a,b}1 {b}1', 'row security hides baskets');

SELECT finish();
ROLLBACK;
