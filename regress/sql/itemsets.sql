BEGIN;
SELECT no_plan();

CREATE FUNCTION sets(source regclass, support float8, basket name DEFAULT NULL) RETURNS text LANGUAGE sql
    RETURN (SELECT string_agg(items::text || count, ' ' ORDER BY cardinality(items), items COLLATE "C")
            FROM quarry.frequent_itemsets(source, support, basket_column => basket));

-- By hand. Five baskets: the NULL array is none, and the last two are empty.
CREATE TABLE shop (id int, items text[]);
INSERT INTO shop VALUES (1, '{milk,bread,milk}'), (2, '{bread,NULL,jam,milk}'), (3, '[0:0][5:6]={{jam,bread}}'),
    (4, '{}'), (5, '{NULL}'), (6, NULL);
SELECT bag_eq($$SELECT * FROM quarry.frequent_itemsets('shop', 0.4)$$,
    $$VALUES ('{bread}'::text[], 3::bigint, 0.6::float8), ('{jam}', 2, 0.4), ('{milk}', 2, 0.4),
             ('{bread,jam}', 2, 0.4), ('{bread,milk}', 2, 0.4)$$,
    'repeats count once, NULL items not at all, and empty baskets in the total');
SELECT bag_eq($$SELECT * FROM quarry.association_rules('shop', 0.4, 0)$$,
    $$SELECT rule.* FROM unnest('{jam,milk}'::text[]) x, LATERAL (VALUES
          (ARRAY[x], '{bread}'::text[], 2::bigint, 0.4::float8, 1::float8, 5 / 3::float8, 0.16::float8, 'Infinity'::float8),
          ('{bread}', ARRAY[x], 2, 0.4, 2 / 3::float8, 5 / 3::float8, 0.16, 1.8)) rule$$, 'the measures of rules');
SELECT is((SELECT rows FROM quarry.last_job), 5::bigint, 'last_job counts the baskets');

CREATE VIEW shop_rows AS SELECT nullif(id, 6) AS id, item
FROM shop LEFT JOIN unnest(coalesce(items, '{stray}')) item ON true ORDER BY item;
SELECT is(sets('shop_rows', 0.4, 'id'), '{bread}3 {jam}2 {milk}2 {bread,jam}2 {bread,milk}2',
    'an item in each row, in any order; a NULL key is no basket');
SELECT is(sets('shop_rows', 0.41, 'id'), '{bread}3', 'a basket of one NULL row counts in the total');

CREATE TABLE nothing (id int, items int[]);
SELECT is(sets('nothing', 0.5), NULL, 'no rows');
SELECT is(sets('nothing', 0.5, 'id'), NULL, 'no rows, with a key');
INSERT INTO nothing VALUES (1, '{}');
SELECT is_empty($$SELECT quarry.association_rules('nothing', 1, 0)$$, 'no items');

-- Against every subset of nine items, each a bit of a number.
SELECT setseed(0.25);
CREATE TABLE masks AS
SELECT id, floor(random() * 512)::int | (id % 3 * 7) AS mask FROM generate_series(1, 300) id;
CREATE FUNCTION bits(mask int) RETURNS int[] IMMUTABLE LANGUAGE sql
    RETURN ARRAY(SELECT 3 * i FROM generate_series(0, 8) i WHERE mask >> i & 1 = 1 ORDER BY i);
CREATE TABLE arrays AS SELECT id, ARRAY(SELECT unnest(bits(mask)) ORDER BY random()) AS items FROM masks;
CREATE TABLE rows AS SELECT id::text, item FROM arrays LEFT JOIN unnest(items) item ON true ORDER BY random();
CREATE TABLE subsets AS
SELECT subset, bits(subset)::text[] AS items, count(*) FROM generate_series(1, 511) subset, masks
WHERE mask & subset = subset GROUP BY 1 HAVING count(*) >= 21;
CREATE TABLE splits AS
SELECT a.items AS antecedent, c.items AS consequent, s.count, round(s.count / 300.0, 9) AS support,
       round(1.0 * s.count / a.count, 9) AS confidence, round(300.0 * s.count / a.count / c.count, 9) AS lift,
       round(s.count / 300.0 - a.count * c.count / 90000.0, 9) AS leverage,
       coalesce(round((300.0 - c.count) * a.count / nullif(300 * (a.count - s.count), 0), 6), 'Infinity') AS conviction
FROM subsets a JOIN subsets c ON a.subset & c.subset = 0 JOIN subsets s ON s.subset = a.subset | c.subset
WHERE s.count >= 0.55 * a.count;
CREATE FUNCTION rounded(arguments text) RETURNS text LANGUAGE sql
    RETURN format('SELECT antecedent, consequent, count, support::numeric(20, 9), confidence::numeric(20, 9),
                       lift::numeric(20, 9), leverage::numeric(20, 9), round(conviction::numeric, 6)
                   FROM quarry.association_rules(%s)', arguments);
SELECT ok(max(cardinality(antecedent)) > 3 AND max(cardinality(consequent)) > 1, 'there are long rules') FROM splits;

CREATE FUNCTION under(strategy text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('quarry.reduction_strategy', strategy, true);
    RETURN NEXT bag_eq($q$SELECT items, count FROM quarry.frequent_itemsets('arrays', 0.07)$q$,
        'SELECT items, count FROM subsets', strategy || ': itemsets');
    RETURN NEXT bag_eq(rounded($q$'rows', 0.07, 0.55, 'item', 'id'$q$), 'TABLE splits', strategy || ': rules');
END $$;
SELECT under(unnest(enumvals)) FROM pg_settings WHERE name = 'quarry.reduction_strategy';
RESET quarry.reduction_strategy;

SELECT bag_eq(format($$SELECT items, count FROM quarry.frequent_itemsets('arrays', 0.07, max_size => %s)$$, most),
    'SELECT items, count FROM subsets WHERE cardinality(items) <= ' || most, 'max_size ' || most)
FROM unnest('{1,2,3,2147483647}'::int[]) most;
SELECT bag_eq(rounded($$'arrays', 0.07, 0.55, max_size => 4, max_consequent => 1$$),
    'SELECT * FROM splits WHERE cardinality(antecedent) <= 3 AND cardinality(consequent) = 1', 'limits on rules');
SELECT results_eq($$SELECT * FROM quarry.frequent_itemsets('arrays', 0.07)$$,
    $$SELECT * FROM quarry.frequent_itemsets('rows', 0.07, basket_column => 'id')$$,
    'the order of the result does not depend on that of the rows');

-- In float8, 0.07 * 100 is more than 7, and 0.28 * 25 too.
CREATE TABLE hundred AS
SELECT CASE WHEN i <= 7 THEN '{a,b}' WHEN i <= 25 THEN '{a}' ELSE '{}' END::text[] FROM generate_series(1, 100) i;
SELECT is(sets('hundred', 0.07), '{a}25 {b}7 {a,b}7', 'a support is met exactly');
SELECT is(sets('hundred', 0.070000000000001), '{a}25', 'and is missed by a hair');
SELECT is(sets('hundred', 5e-324), '{a}25 {b}7 {a,b}7', 'the least support');
SELECT is(count(*), rules, 'a confidence of ' || share)
FROM (VALUES (0.28, 2::bigint), (0.280000000000001, 1), (1, 1)) v (share, rules),
     quarry.association_rules('hundred', 0.07, share) GROUP BY share, rules;

-- Types. Each array is two baskets, read in both forms, and then its items serve as keys.
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE FUNCTION is_one_set(items anyarray, expected text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CREATE TABLE typed AS SELECT items FROM generate_series(1, 2);
    CREATE TABLE typed_rows AS
    SELECT key, items[i] AS item FROM generate_subscripts(items, 1) i, generate_series(1, 2) key ORDER BY i;
    RETURN NEXT is(ARRAY(SELECT f.items FROM quarry.frequent_itemsets('typed', 1) f WHERE count = 2
                         ORDER BY cardinality(f.items) DESC LIMIT 1), ARRAY[expected], pg_typeof(items)::text);
    RETURN NEXT is(sets('typed_rows', 1, 'key'), sets('typed', 1), pg_typeof(items) || ' as rows');
    RETURN NEXT is(sets('typed_rows', 1, 'item'), format('{1}%1$s {2}%1$s {1,2}%1$s', cardinality(expected)),
                   pg_typeof(items) || ' as keys');
    DROP TABLE typed, typed_rows;
END $$;
SELECT is_one_set('{10,-3,9,10}'::int2[], '{-3,9,10}');
SELECT is_one_set('{10,-3,NULL,4294967306,-3}'::int8[], '{-3,10,4294967306}');
SELECT is_one_set('{1.0,10,1.00,2}'::numeric[], '{1.0,2,10}');
SELECT is_one_set('{0,NaN,-0,1.5,NaN}'::float8[], '{0,1.5,NaN}');
SELECT is_one_set('{t,f}'::bool[], '{false,true}');
SELECT is_one_set('{large,small}'::size[], '{small,large}');
SELECT is_one_set('{"a ",b,a}'::bpchar[], '{a,b}');
SELECT is_one_set('{b,a,b}'::name[], '{a,b}');
SELECT is_one_set(ARRAY['NULL', '', 'a "b", {c}', repeat('x', 100000), '']::varchar[] COLLATE "C",
    ARRAY['', 'NULL', 'a "b", {c}', repeat('x', 100000)]);
SELECT is_one_set('{1 day,24 hours,1 hour}'::interval[], '{01:00:00,1 day}');
SELECT is_one_set(ARRAY[md5('a'), md5('a')]::uuid[], ARRAY[md5('a')::uuid::text]);
SELECT is_one_set(ARRAY['{"a": 1, "b": 2}', '{"b": 2, "a": 1}']::jsonb[], ARRAY['{"a": 1, "b": 2}']);
SELECT is_one_set(ARRAY[(10, 'x'), (2, 'y'), (10, 'x')]::pair[], '{"(2,y)","(10,x)"}');
SELECT is_one_set('{10,2}'::positive[], '{2,10}');
SELECT is_one_set('{11,01,11}'::varbit[], '{01,11}');  -- has no hash
SELECT is_one_set('{9,10,9}'::xid[], '{10,9}');  -- has no order

-- hashint4 returns its negative results without extending their sign.
CREATE TABLE hashed AS SELECT i, hashint4(i) AS item FROM generate_series(1, 9) i;
CREATE VIEW hashed_twice AS SELECT 1 AS key, item FROM hashed UNION ALL SELECT 2, hashint4(i) FROM hashed;
SELECT is(count(*), 9::bigint, 'stored and computed integers are equal')
FROM quarry.frequent_itemsets('hashed_twice', 1, 'item', 'key', 1);

CREATE DOMAIN basket AS int[];
CREATE VIEW domains AS SELECT '{2,1}'::basket;
SELECT is(sets('domains', 1), '{1}1 {2}1 {1,2}1', 'a domain over an array');

-- More keys than the sort has memory for.
SET maintenance_work_mem = '1MB';
CREATE VIEW many AS SELECT 'k' || i % 20000 AS key, i / 20000 AS item FROM generate_series(0, 49999) i;
SELECT is(sets('many', 0.5, 'key'), '{0}20000 {1}20000 {2}10000 {0,1}20000 {0,2}10000 {1,2}10000 {0,1,2}10000',
    'grouping spills');
CREATE VIEW long_runs AS SELECT i / 3000 AS key, i % 2000 AS item FROM generate_series(0, 8999) i;
SELECT is(sum(count), 3 * 2000::numeric, 'a long run of rows is one basket')
FROM quarry.frequent_itemsets('long_runs', 1, 'item', 'key', 1);
RESET maintenance_work_mem;

PREPARE untyped AS SELECT (SELECT count(*) FROM quarry.frequent_itemsets($1, $2, $3, $4, $5)),
                          (SELECT count(*) FROM quarry.association_rules($1, $2, $6, $3, $4, $5, $7));
SELECT results_eq($$EXECUTE untyped('shop_rows', '0.4', 'item', 'id', '2', '0.9', '1')$$,
    'VALUES (5::bigint, 2::bigint)', 'untyped parameters');
SELECT is(count(*), 2::bigint, 'untyped literals')
FROM quarry.association_rules('shop_rows', '0.4', '0.9', 'item', 'id', '2', '1');
SELECT is(count(*), 5::bigint, 'untyped literals') FROM quarry.frequent_itemsets('shop', '0.4', 'items', NULL, '2');

SELECT finish();
ROLLBACK;
