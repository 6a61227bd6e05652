-- Generators that read parents and children, keys that are not declared, and several schemas.
BEGIN;
SELECT no_plan();
\ir ../schemas.sql

CREATE TABLE t.shop AS SELECT $$
    CREATE TABLE products (id serial PRIMARY KEY, price numeric(6,2) NOT NULL, name text);
    CREATE TABLE orders (id %1$s PRIMARY KEY, ordered date NOT NULL, total numeric NOT NULL CHECK (total > 0), lines int, first date, best text);
    CREATE TABLE order_lines (order_id %1$s REFERENCES orders, n int, product_id int NOT NULL REFERENCES products, quantity int NOT NULL,
        amount numeric(9,2), name text, shipped date, share float8, label text, a int, b int CHECK (a <> b),
        PRIMARY KEY (order_id, n), UNIQUE (order_id, product_id))$$ AS definition,
    $${"orders": {"rows": 900, "columns": {"total": "sum(order_lines.amount)", "lines": "count(order_lines.*)",
                                           "first": "min(order_lines.shipped)", "best": "max(order_lines.name)"}},
       "order_lines": {"rows": {"per": "order_id", "count": "uniform_int(1, 7)"},
         "columns": {"shipped": "order_id.ordered + uniform_int(1, 30)", "amount": "quantity * product_id.price", "name": "product_id.name",
                     "share": "amount / order_id.total", "label": "order_id || '/' || n", "a": "uniform_int(1, 3)", "b": "uniform_int(1, 3)"}}}$$::jsonb AS tables;

CREATE FUNCTION t.shop(key_type text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    definition text := format((SELECT definition FROM t.shop), key_type);
    tables jsonb := (SELECT tables FROM t.shop);
    first text;
BEGIN
    PERFORM t.schema(definition);
    RETURN NEXT matches(t.fill(50, tables), '^products=50 orders=900 order_lines=3\d{3}$', 'rows per parent, with a key of ' || key_type);
    first := t.contents();
    PERFORM t.fill(50, tables);
    RETURN NEXT results_eq('SELECT id, total, lines::bigint, lines, first, best FROM orders ORDER BY 1',
        'SELECT order_id, sum(amount), count(*), max(n), min(shipped), max(name) FROM order_lines GROUP BY 1 ORDER BY 1',
        'each has its lines, from 1 and without gaps, and their aggregates, also after appending');
    RETURN NEXT is((SELECT count(DISTINCT lines) FROM orders), 7::bigint, 'their counts vary');
    RETURN NEXT is_empty($q$SELECT FROM order_lines l JOIN orders o ON o.id = order_id JOIN products p ON p.id = product_id
        WHERE (shipped - ordered BETWEEN 1 AND 30 AND amount = quantity * price AND l.name IS NOT DISTINCT FROM p.name
               AND abs(share - amount / total) < 1e-9 AND label = o.id || '/' || n) IS NOT TRUE$q$, 'lines read their parents and their keys');
    PERFORM t.schema(definition);
    PERFORM t.fill(0, quarry.plan_schema('s', 50, tables));
    RETURN NEXT is(t.contents(), first, 'a plan gives the same');
END $$;
SELECT t.shop(key_type) FROM unnest('{bigint,uuid}'::text[]) key_type;

SELECT t.schema(format(definition, 'int')) FROM t.shop;
SELECT alike(t.error(format('SELECT t.fill(5, %L)', jsonb_set(tables, path::text[], value::jsonb))), message || '%', value)
FROM t.shop, (VALUES
    ('{order_lines,columns,amount}', '"order_id.total / 2"', '42P19: %cycle: "order_lines.%amount%" needs "orders.%total%" needs "order_lines.%'),
    ('{order_lines,columns,order_id}', '"nullable(reference(), 0.1)"', '22023: %per needs'),
    ('{order_lines,columns,name}', '"quantity.name"', '22023: %"quantity" is in no foreign key'),
    ('{order_lines,rows}', '9', '22023: %needs one table named "order_lines" with rows per row'),
    ('{order_lines,rows}', '{"per": "order_id"}', '22023: %need "per" and "count"'),
    ('{order_lines,rows,count}', '-1', '22023: %must not be negative'),
    ('{orders,columns,lines}', '"line_number()"', '22023: %needs rows per parent'),
    ('{orders,columns,best}', '"sum(order_lines.name)"', '42804: %cannot take values of type text')
) v (path, value, message);

SELECT t.schema('CREATE TABLE p (id int PRIMARY KEY, sum bigint, count int); CREATE TABLE c (p int REFERENCES p, x smallint)');
SELECT t.fill(300, '{"p": {"columns": {"sum": "sum(c.x)", "count": "count(c.x)"}}, "c": {"rows": {"per": "p", "count": "poisson(1)"}}}');
SELECT bag_eq('TABLE p', 'SELECT id, sum(x), count(x)::int FROM p LEFT JOIN c ON c.p = id GROUP BY id', 'aggregates of NULLs and of no rows are SQL''s');

SELECT t.schema($$CREATE TABLE p (a text, b int, v text, PRIMARY KEY (a, b)); INSERT INTO p VALUES ('x', 1, NULL), ('y', 5, repeat('long', 9000));
    CREATE TABLE c (a text, b int, v text, FOREIGN KEY (a, b) REFERENCES p);
    CREATE TABLE staff (id int PRIMARY KEY, name text NOT NULL, boss int REFERENCES staff, boss_name text);
    CREATE TABLE either (x int REFERENCES staff, y int REFERENCES staff)$$);
SELECT quarry.populate('c', 600, '{"a": "nullable(reference(), 0.2)", "v": "b.v"}');
SELECT bag_eq('TABLE c', 'SELECT a, b, p.v FROM c LEFT JOIN p USING (a, b)', 'populate reads rows that are there, through a key of two columns');
SELECT quarry.populate('staff', 600, '{"boss_name": "boss.name"}');
SELECT bag_eq('SELECT id, boss_name FROM staff', 'SELECT s.id, b.name FROM staff s LEFT JOIN staff b ON b.id = s.boss', 'and rows of its own');
SELECT alike(t.error($$SELECT quarry.populate('staff', 9, '{"name": "boss.name"}')$$), '42P19: %"staff.name" needs "staff.name"%', 'unless they need themselves');
SELECT quarry.populate('either', 600, '{"x": "nullable(reference(), 0.5)", "y": "nullable(reference(), x IS NOT NULL)"}');
SELECT results_eq('SELECT DISTINCT num_nonnulls(x, y) FROM either', ARRAY[1], 'a reference may read another');

SELECT t.schema('CREATE TABLE a (n int); INSERT INTO a VALUES (0); CREATE TABLE b (n int)');
SELECT t.fill(2, $${"a": {"rows": 6, "columns": {"n": "row_count('b')"}}, "b": {"columns": {"n": "row_count('a')"}}}$$);
SELECT quarry.populate('b', 1, $${"n": "row_count('s.b')"}$$);
SELECT bag_eq('SELECT n FROM a UNION SELECT n FROM b', ARRAY[0, 2, 7, 3], 'row_count has the rows that are there and those that are to come');
SELECT alike(t.error($$SELECT t.fill(0, '{"a": {"rows": 1, "freeze": true}}')$$), '55000: cannot freeze the rows of "a"%', 'only a table that a rollback would remove takes frozen rows');

-- ---- Keys that are not declared

SELECT t.schema($$CREATE TABLE users (id int PRIMARY KEY CHECK (id > 5000), login text UNIQUE); CREATE TABLE categories (id uuid PRIMARY KEY);
    CREATE TABLE jobs (user_id bigint NOT NULL, category_id uuid NOT NULL, owner_id int NOT NULL, owner_type text, author text);
    CREATE TABLE owners (id int PRIMARY KEY); CREATE TABLE notes (category_id int NOT NULL)$$);
SELECT is(plan #>> '{jobs,columns,user_id}' || (plan #>> '{jobs,columns,owner_id}') || (plan #>> '{notes,columns,category_id}'),
    $$reference(parent => 'users')uniform_int(1, 1000)uniform_int(1, 1000)$$, 'a plan shows what is inferred from names and types')
FROM quarry.plan_schema('s', 9) plan;
SELECT t.fill(50, $${"jobs": {"rows": 900, "columns": {"author": "reference(parent => 'users', key => 'login')"}}}$$);
SELECT is((SELECT count(*) FROM jobs JOIN users u ON u.id = user_id JOIN categories c ON c.id = category_id JOIN users a ON a.login = author), 900::bigint, 'such keys hold');
SELECT alike(t.error($$SELECT quarry.populate('jobs', 1, '{"user_id": "reference(parent => ''nobody'')"}')$$), '42P01: %"nobody" does not exist%', 'a parent must exist');

-- ---- Several schemas

CREATE SCHEMA other CREATE TABLE users (id int PRIMARY KEY, country int NOT NULL);
SELECT t.schema('CREATE TABLE country (id int PRIMARY KEY); CREATE TABLE users (boss int NOT NULL REFERENCES other.users);
    ALTER TABLE other.users ADD FOREIGN KEY (country) REFERENCES country');
SELECT results_eq($$SELECT table_name::text, inserted::int FROM quarry.populate_schemas('{s,other}', 9, '{"country": {"rows": 3}, "other.users": {"rows": 5}}')$$,
    $$VALUES ('country', 3), ('other.users', 5), ('users', 9)$$, 'keys may cross schemas');
ANALYZE country, users, other.users;
SELECT is(quarry.plan_schemas('{s,other}', 0, quarry.describe_schemas('{other,s}', 2)) #>> '{other.users,rows}', '10', 'and be described and planned');
SELECT alike(t.error($$SELECT quarry.plan_schemas('{s,other}', 1, '{"users": {}}')$$), '%may be any of "other.users", "s.users"', 'a plain name must be clear');
SELECT alike(t.error($$SELECT quarry.plan_schemas('{s,other}', 1, '{"s.users": {"columns": {"boss": "x"}}}')$$), '42703: table "s.users": %', 'errors name the schema');

-- ---- The shape of a key

SELECT t.schema('CREATE TABLE store (id int PRIMARY KEY); CREATE TABLE sale (id int PRIMARY KEY, store int REFERENCES store); CREATE TABLE payment (sale int REFERENCES sale);
    INSERT INTO store SELECT generate_series(1, 500); INSERT INTO sale SELECT i, CASE WHEN i % 4 = 0 THEN 7 ELSE 300 END FROM generate_series(1, 4000) i;
    INSERT INTO payment SELECT id FROM sale');
ANALYZE store, sale, payment;
CREATE TABLE t.described AS SELECT quarry.describe_schema('s', 2) AS tables;
TRUNCATE store CASCADE;
SELECT t.fill(0, tables) FROM t.described;
SELECT bag_eq('SELECT store, count(*)::int FROM sale GROUP BY 1', 'VALUES (7, 2000), (300, 6000)', 'a copy uses the same parents, with their shares');
SELECT is((SELECT count(DISTINCT sale) FROM payment), 8000::bigint, 'and keeps a key one-to-one');

SELECT * FROM finish();
ROLLBACK;
