BEGIN;
SELECT no_plan();
\ir ../schemas.sql

-- ---- Foreign keys

CREATE TABLE t.shop AS SELECT $$
    CREATE TABLE "Order Lines" ("Order" bigint, "No" int, sku text NOT NULL, quantity int NOT NULL, price numeric(6,2) NOT NULL, PRIMARY KEY ("Order", "No"));
    CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "customerId" uuid NOT NULL, state text DEFAULT 'new',
        created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now());
    CREATE TABLE "Customers" (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), "firstName" text NOT NULL, last_name text NOT NULL,
        email text UNIQUE, city text NOT NULL, phone text NOT NULL);
    CREATE TABLE products (sku varchar(8) PRIMARY KEY);
    CREATE TABLE audit (note text);
    CREATE VIEW seen AS TABLE audit;
    ALTER TABLE "Order Lines" ADD FOREIGN KEY ("Order") REFERENCES orders, ADD FOREIGN KEY (sku) REFERENCES products;
    ALTER TABLE orders ADD FOREIGN KEY ("customerId") REFERENCES "Customers"$$ AS definition,
    '{"orders": {"rows": 1.2e4, "columns": {"customerId": "reference(skew => 1)"}}, "audit": {"rows": 0}}'::jsonb AS tables;
SELECT t.schema(definition) FROM t.shop;
SELECT is(t.fill(100, tables), '"Customers"=100 orders=12000 products=100 "Order Lines"=100 audit=0', 'parents come first, whatever their names') FROM t.shop;
SELECT ok(max(n) BETWEEN 2150 AND 2480 AND count(*) = 100, 'the first of 100 parents has 1 / 5.187 of the rows at a skew of 1')
FROM (SELECT count(*) AS n FROM orders GROUP BY "customerId") c;
SELECT is((SELECT count(*) FROM "Customers" WHERE email ~ ('^' || lower("firstName") || '\.' || lower(last_name) || '\d+@example')
           AND phone ~ '^\+1-\d{3}-555-01' AND city ~ '^[A-Z]'), 100::bigint, 'names steer text');
SELECT ok(bool_and(quantity BETWEEN 1 AND 20 AND price >= 1 AND "No" BETWEEN 1 AND 10), 'and numbers') FROM "Order Lines";
SELECT ok(bool_and(created_at < '2026-01-01' AND updated_at >= created_at AND state = 'new'), 'only constant defaults are kept') FROM orders;
SELECT is(nextval(pg_get_serial_sequence('orders', 'id')), 12001::bigint, 'an identity ends past its keys');

CREATE TABLE t.first AS SELECT t.contents();
SELECT t.schema(definition) FROM t.shop;
CREATE TABLE t.planned AS SELECT quarry.plan_schema('s', 100, tables) AS plan FROM t.shop;
SELECT is(plan -> 'Order Lines', '{"rows": 100, "columns": {"Order": "reference()", "No": "key(uniform_int(1, 10))", "sku": "reference()",
    "quantity": "clamp(1 + poisson(1), 1, 20)", "price": "clamp(lognormal(3, 0.9), 1, 1000)"}}', 'a plan names every generator') FROM t.planned;
SELECT is(quarry.plan_schema('s', 7, plan), plan, 'and is its own plan') FROM t.planned;
SELECT t.fill(7, plan) FROM t.planned;
SELECT is(t.contents(), (TABLE t.first), 'it gives the same database');
SELECT is(t.fill(100, tables), '"Customers"=100 orders=12000 products=100 "Order Lines"=100 audit=0', 'a second call appends') FROM t.shop;
SELECT t.schema(definition) FROM t.shop;
SELECT t.fill(100, tables, 1) FROM t.shop;
SELECT isnt(t.contents(), (TABLE t.first), 'another seed gives another');

PREPARE fill AS SELECT sum(inserted) FROM quarry.populate_schema($1, $2, $3, $4);
PREPARE plan AS SELECT quarry.plan_schema($1, $2, $3) #>> '{audit,rows}';
SELECT results_eq($$EXECUTE fill('s', 2, '{}', 1)$$, 'VALUES (10::numeric)', 'untyped parameters');
SELECT results_eq($$EXECUTE plan('s', 2, '{}')$$, ARRAY['2'], 'of a plan too');

SELECT t.schema('CREATE TABLE a (first_name text NOT NULL, email text NOT NULL); CREATE TABLE b (last_name text NOT NULL, email text NOT NULL)');
SELECT is(t.fill(20), 'a=20 b=20', 'tables with one of the two names');
SELECT ok((SELECT bool_and(email ~ ('^' || lower(first_name) || '\.')) FROM a)
    AND (SELECT bool_and(email ~ ('\.' || lower(last_name) || '\d+@')) FROM b), 'have it in their addresses');

SELECT t.schema($$
    CREATE TYPE colour AS ENUM ('red', 'green', 'blue');
    CREATE TABLE p (day date, colour colour, rate numeric(5,2), code char(3), address inet UNIQUE, big bigint UNIQUE, PRIMARY KEY (day, colour, rate, code));
    CREATE TABLE c (code varchar, rate numeric, colour colour, day date, address inet REFERENCES p (address), small smallint REFERENCES p (big),
        FOREIGN KEY (day, colour, rate, code) REFERENCES p MATCH FULL);
    INSERT INTO p VALUES ('1999-01-01', 'red', -1, 'old', '10.0.0.1', -7)$$);
SELECT is(t.fill(2000, '{"p": {"rows": 9}, "c": {"columns": {"day": "nullable(reference(), 0.25)"}}}'), 'p=9 c=2000', 'keys of any type and width');
SELECT ok(min(n) > 110 AND max(n) < 190 AND count(*) = 10, 'are uniform over old and new parents')
FROM (SELECT count(*) AS n FROM c WHERE day IS NOT NULL GROUP BY day, colour, rate, code) c;
SELECT ok(count(*) BETWEEN 430 AND 570, 'and NULL as a whole under MATCH FULL') FROM c WHERE num_nulls(day, colour, rate, code) = 4;

SELECT t.schema($$
    CREATE TABLE tenant (id int PRIMARY KEY);
    CREATE TABLE person (tenant int REFERENCES tenant, id int, boss int, PRIMARY KEY (tenant, id), FOREIGN KEY (tenant, boss) REFERENCES person);
    CREATE TABLE thing (tenant int REFERENCES tenant, id text, PRIMARY KEY (tenant, id));
    CREATE TABLE owns (tenant int REFERENCES tenant, person int, thing text, PRIMARY KEY (tenant, person, thing),
        FOREIGN KEY (tenant, person) REFERENCES person, FOREIGN KEY (tenant, thing) REFERENCES thing)$$);
SELECT alike(t.fill(1e6, '{"tenant": {"rows": 4}, "person": {"rows": 40}, "thing": {"rows": 30}}'), 'tenant=4 person=40 thing=30 owns=___', 'keys that share a column');
SELECT bag_eq('TABLE owns', 'SELECT tenant, p.id AS person, t.id FROM person p JOIN thing t USING (tenant)', 'give every pair within a tenant');
SELECT is((SELECT count(*) FROM person WHERE boss IS NULL), 4::bigint, 'and each tenant a root');
TRUNCATE owns;
SELECT quarry.populate('owns', 5, '{"tenant": "2"}');
SELECT is((SELECT count(*) FROM owns WHERE tenant = 2), 5::bigint, 'a shared column may be given');

SELECT t.schema('CREATE TABLE node (id uuid PRIMARY KEY, up uuid REFERENCES node);
    CREATE TABLE strict (id serial PRIMARY KEY, up int NOT NULL REFERENCES strict);
    CREATE TABLE list (id int PRIMARY KEY, before int UNIQUE REFERENCES list)');
SELECT is(t.fill(1500), 'list=1500 node=1500 strict=1500', 'self-references');
SELECT ok(count(*) = 1500 AND max(depth) BETWEEN 8 AND 25, 'form one tree of logarithmic depth') FROM (
    WITH RECURSIVE tree AS (SELECT id, 0 AS depth FROM node WHERE up IS NULL UNION ALL SELECT n.id, depth + 1 FROM node n JOIN tree ON up = tree.id)
    TABLE tree) tree;
SELECT is(quarry.populate('strict', 20), 20::bigint, 'populate adds to one');
SELECT results_eq('SELECT id FROM strict WHERE up >= id', ARRAY[1], 'whose root refers to itself if it must');
SELECT is((SELECT count(*) FROM list WHERE before = id - 1), 1499::bigint, 'a unique one is a list');

SELECT t.schema('CREATE TABLE node (tenant text, id text, up text, PRIMARY KEY (tenant, id), FOREIGN KEY (tenant, up) REFERENCES node)');
SELECT is(t.fill(50, '{"node": {"columns": {"tenant": "reference()"}}}'), 'node=50', 'a column that is itself referred to cannot wait for its reference');

-- ---- Cycles

CREATE TABLE t.cycles (description, definition) AS VALUES
    ('NOT NULL', 'CREATE TABLE a (id serial PRIMARY KEY, b text NOT NULL); CREATE TABLE b (id text PRIMARY KEY, a int NOT NULL REFERENCES a);
                  ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b'),
    ('nullable', 'CREATE TABLE a (id int PRIMARY KEY, b int); CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a);
                  ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b'),
    ('deferred', 'CREATE TABLE a (id int PRIMARY KEY, b int NOT NULL); CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a INITIALLY DEFERRED);
                  ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b DEFERRABLE'),
    ('one-to-one', 'CREATE TABLE a (id int PRIMARY KEY, b int NOT NULL UNIQUE); CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL UNIQUE REFERENCES a);
                  ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b'),
    ('of the keys themselves', 'CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY REFERENCES a);
                  ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES b'),
    ('within a tenant', 'CREATE TABLE a (t int, id int, b int NOT NULL, PRIMARY KEY (t, id));
                  CREATE TABLE b (t int, id int, a int NOT NULL, PRIMARY KEY (t, id), FOREIGN KEY (t, a) REFERENCES a);
                  ALTER TABLE a ADD FOREIGN KEY (t, b) REFERENCES b');
CREATE ROLE filler;
GRANT USAGE ON SCHEMA public TO filler;
CREATE FUNCTION t.cycle(description text, definition text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM t.schema(definition);
    RETURN NEXT matches(t.fill(1200), '^[ab]=1200 [ab]=1200$', 'a cycle, ' || description);
    PERFORM t.schema(definition);
    GRANT USAGE ON SCHEMA s TO filler;
    GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA s TO filler;
    GRANT ALL ON ALL SEQUENCES IN SCHEMA s TO filler;
    SET ROLE filler;
    RETURN NEXT matches(t.fill(30) || ' ' || t.fill(30), '^([ab]=30 ?){4}$', 'twice, with only SELECT and INSERT');
    RESET ROLE;
END $$;
SELECT t.cycle(description, definition) FROM t.cycles;

-- ---- Unique keys

SELECT t.schema('CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id text PRIMARY KEY);
    CREATE TABLE ab (a int REFERENCES a, b text REFERENCES b, PRIMARY KEY (a, b));
    CREATE TABLE detail (a int PRIMARY KEY REFERENCES a);
    CREATE TABLE friends (x int REFERENCES a, y int REFERENCES a, PRIMARY KEY (x, y), CHECK (x < y));
    CREATE TABLE lessons (slot int NOT NULL REFERENCES a, room text NOT NULL REFERENCES b, early boolean, UNIQUE (slot, room), UNIQUE (slot, early));
    CREATE TABLE ring (x boolean, y boolean, z boolean, UNIQUE (x, y), UNIQUE (y, z), UNIQUE (x, z))');
SELECT is(t.error($$SELECT t.fill(1, '{"a": {"rows": 40}, "b": {"rows": 30}, "ab": {"rows": 1201}}')$$),
    '22023: "ab" has room for only 1200 rows, not 1201, since "ab_pkey" has too few possible values | '
    'Ask for fewer rows, or give the key''s columns more values or its parents more rows.', 'a count that is too large is an error');
SELECT alike(t.error($$SELECT t.fill(1, '{"a": {"rows": 40}, "friends": {"rows": 781}}')$$), '22023: "friends" has room for only 780 rows%', 'with a CHECK too');
SELECT is(t.fill(5000, '{"a": {"rows": 40}, "b": {"rows": 30}}'), 'a=40 b=30 ab=1200 detail=40 friends=780 lessons=80 ring=2', 'a default one is lowered');
DELETE FROM ab WHERE (a + ascii(b)) % 3 = 0;
CREATE TABLE t.free AS SELECT 1200 - count(*) AS pairs FROM ab;
SELECT alike(t.error(format($$SELECT quarry.populate('ab', %s)$$, pairs + 1)), format('22023: "ab" has room for only %s more rows%%', pairs), 'taken keys count') FROM t.free;
SELECT is(quarry.populate('ab', pairs - 1, seed => 3) + quarry.populate('ab', 1), pairs, 'and are passed over, to the last pair') FROM t.free;
SELECT alike(t.error($$SELECT quarry.populate('ab', 1e9)$$), '22023: "ab" has room for only 0 more rows%', 'after which it is full');

TRUNCATE ab;
SELECT quarry.populate('ab', 200, '{"a": "reference(1)"}');
SELECT ok(max(n) = 30 AND min(n) <= 2, 'a junction is skewed as far as its pairs allow') FROM (SELECT count(*) AS n FROM ab GROUP BY a) c;
TRUNCATE ab;
SELECT quarry.populate('ab', 700, first_row => 501), quarry.populate('ab', 500, first_row => 1);
SELECT is((SELECT count(*) FROM ab), 1200::bigint, 'ranges of one add up');

SELECT t.schema($$CREATE TABLE small (id smallint PRIMARY KEY CHECK (id <= 300)); CREATE TABLE letter (c char(1) PRIMARY KEY);
    CREATE TABLE users (name text, id uuid UNIQUE); CREATE UNIQUE INDEX ON users (lower(name));
    CREATE TABLE kinds (small smallint REFERENCES small, kind text, UNIQUE (small, kind));
    INSERT INTO small VALUES (300), (5); INSERT INTO letter VALUES ('Q')$$);
SELECT is(t.fill(1000, $${"kinds": {"columns": {"kind": "choice(ARRAY['x', 'y'])"}}}$$), 'letter=25 small=298 kinds=600 users=1000', 'narrow keys fill their gaps');
DELETE FROM users WHERE id < '80000000-0000-0000-0000-000000000000';
SELECT is(quarry.populate('users', 1000, seed => 0) + (SELECT inserted FROM quarry.populate_schema('s', 0, '{"users": {"rows": 1000}}') LIMIT 1), 2000::bigint,
    'appending after a DELETE meets the same values again, and passes over them');

SELECT t.schema($$CREATE DOMAIN list AS int[];
    CREATE TABLE rare (path int[] PRIMARY KEY, tags varchar(3)[] UNIQUE, fee money UNIQUE, events jsonb[] NOT NULL, lists list[])$$);
SELECT is(t.fill(900) || ' ' || t.fill(100), 'rare=900 rare=100', 'arrays and money can be keys');
SELECT ok(bool_and(jsonb_typeof(events[1]) = 'string' AND lists IS NULL), 'arrays of JSON have a generator, and those of arrays none') FROM rare;

SELECT t.schema($$CREATE TABLE plans (id int PRIMARY KEY, code text UNIQUE, usual boolean DEFAULT false); CREATE UNIQUE INDEX ON plans ((true)) WHERE usual;
    INSERT INTO plans VALUES (0, '', true)$$);
SELECT is(t.fill(1000), 'plans=1000', 'a unique index on a constant is no key');

SELECT t.schema($$CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (p); CREATE TABLE q (code int UNIQUE);
    CREATE TABLE of_p (id int PRIMARY KEY REFERENCES p); CREATE TABLE of_q (code int PRIMARY KEY REFERENCES q (code));
    INSERT INTO p VALUES (1), (2); INSERT INTO heir VALUES (3), (4); INSERT INTO q VALUES (1), (NULL), (NULL)$$);
SELECT is(t.fill(9, '{"p": {"rows": 0}, "heir": {"rows": 0}, "q": {"rows": 0}}'), 'of_p=2 of_q=1 heir=0 p=0 q=0',
    'a default count is lowered to the keys that a parent has, not to its rows');

-- ---- Constraints

SELECT t.schema($$
    CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
    CREATE DOMAIN percent AS numeric(5,2) NOT NULL CHECK (VALUE BETWEEN 0 AND 100);
    CREATE DOMAIN high AS percent CHECK (VALUE > 99.9);
    CREATE DOMAIN code AS text CHECK (length(VALUE) = 5);
    CREATE TABLE ruled (
        stars int CHECK (stars BETWEEN 1 AND 5), debt bigint CHECK (debt < -1e6), odd int CHECK (odd IN (1, 3, 5) OR odd BETWEEN 10 AND 11),
        ratio real CHECK (ratio > 0.1 AND 0.3 >= ratio), tiny numeric(2,2) CHECK (tiny <> 0 AND tiny > -0.02), price numeric CHECK (price > 5000),
        state varchar(9) CHECK (state IN ('new', 'it''s', 'a\b')), mood mood CHECK (mood <> 'sad'), yes boolean CHECK (yes), score high, codes code[],
        email varchar(10), name text CHECK (char_length(trim(name)) BETWEEN 40 AND 42), word text CHECK (word <> ''), hash bytea CHECK (octet_length(hash) = 32),
        born date CHECK (born < '1900-01-01' OR born IS NULL), due timestamptz(0) CHECK (due > now()), opens time CHECK (opens >= '08:00'), closes time,
        takes interval CHECK (takes < '1 hour'), starts timestamp, ends timestamp, paid date, low smallint, middle smallint, high smallint CHECK (high <= 3),
        x int, y int, p point, r daterange, twice int GENERATED ALWAYS AS (2 * stars) STORED,
        CHECK (starts < ends AND paid >= ends), CHECK (low < middle AND NOT middle >= high), CHECK (opens < closes),
        CHECK (x IS NULL AND y > 0 OR y IS NULL AND x > 0))$$);
SELECT is(t.fill(1000), 'ruled=1000', 'the usual forms of CHECK steer the generators');
SELECT results_eq('SELECT count(DISTINCT stars), count(DISTINCT odd), count(DISTINCT state), count(DISTINCT mood), count(DISTINCT score) FROM ruled',
    'VALUES (5::bigint, 5::bigint, 3::bigint, 2::bigint, 10::bigint)', 'to every value that they allow');
SELECT is(t.fill(100, $${"ruled": {"columns": {"ends": "'1980-01-01'", "middle": "-30000"}}}$$), 'ruled=100', 'and around columns that are given');
SELECT is(quarry.populate('ruled', 100), 100::bigint, 'in populate too');

SELECT t.schema($$CREATE TABLE tokens (created timestamptz DEFAULT now(), expires timestamptz, renewed date, used int, most int DEFAULT -5,
    isbn text CHECK (length(isbn) IN (10, 13)), CHECK (created < expires AND renewed >= created AND used <= most))$$);
SELECT is(quarry.populate('tokens', 500), 500::bigint, 'a default that is kept bounds the columns that are compared with it, and lengths may be listed');

SELECT t.schema($$
    CREATE TABLE a (id int PRIMARY KEY) PARTITION BY HASH (id);
    CREATE TABLE a0 PARTITION OF a FOR VALUES WITH (MODULUS 3, REMAINDER 0);
    CREATE TABLE a1 PARTITION OF a FOR VALUES WITH (MODULUS 3, REMAINDER 1);
    CREATE TABLE events (id serial, at date, region text, a int NOT NULL REFERENCES a, PRIMARY KEY (id, at, region)) PARTITION BY RANGE (at);
    CREATE TABLE old PARTITION OF events FOR VALUES FROM ('1990-01-01') TO ('1991-01-01');
    CREATE TABLE new PARTITION OF events FOR VALUES FROM ('2040-01-01') TO ('2041-01-01') PARTITION BY LIST (region);
    CREATE TABLE north PARTITION OF new FOR VALUES IN ('n');
    CREATE TABLE south (a int NOT NULL, region text NOT NULL, at date NOT NULL, id int NOT NULL);
    ALTER TABLE new ATTACH PARTITION south FOR VALUES IN ('s');
    CREATE TABLE kinds (kind text, flag boolean, UNIQUE (kind, flag)) PARTITION BY LIST (kind);
    CREATE TABLE known PARTITION OF kinds FOR VALUES IN ('x', 'y');
    CREATE TABLE logs (at timestamptz) PARTITION BY RANGE (at);
    CREATE TABLE logs_2010 PARTITION OF logs FOR VALUES FROM ('2010-01-01') TO ('2011-01-01');
    CREATE TABLE logs_rest PARTITION OF logs DEFAULT$$);
SELECT is(t.fill(1000), 'a=1000 events=1000 kinds=4 logs=1000', 'partition bounds steer them');
SELECT is((SELECT count(DISTINCT tableoid) FROM events) + (SELECT count(*) FROM logs_2010), 1003::bigint, 'to every partition but the default');
SELECT is(t.fill(1000), 'a=1000 events=1000 kinds=0 logs=1000', 'and each partition is probed');
SELECT is(quarry.populate('north', 10, '{"id": "serial(9000)"}'), 10::bigint, 'a partition by itself keeps its bounds');

SELECT t.schema($$CREATE TABLE a (id int PRIMARY KEY); CREATE DOMAIN even AS int CHECK (VALUE % 2 = 0);
    CREATE TABLE "it's" (a int NOT NULL REFERENCES a, code text CONSTRAINT shape CHECK (ascii(code) + ascii(right(code, 1)) = 180) NOT NULL, n even DEFAULT 2)$$);
SELECT is(t.error('SELECT t.fill(10)') ~ ('^23514: no generated row of "it''s" satisfies constraint "shape" \| ' ||
    $$Write generators that satisfy it in the place of these: tables => '{"it''s": {"columns": {"code": "words\(1, 3\)"}}}'$$), true, 'any other constraint is named, with the override');
SELECT is((SELECT count(*) FROM a), 0::bigint, 'and no table is left half filled');
SELECT is(t.fill(10, $${"it's": {"columns": {"code": "pattern('ZZ')"}}}$$), 'a=10 "it''s"=10', 'which then serves');
SELECT t.schema('CREATE TABLE a (x int, y int) PARTITION BY RANGE (x); CREATE TABLE rest PARTITION OF a (CHECK (y < 0)) DEFAULT');
SELECT alike(t.error('SELECT t.fill(10)'), '23514: % tables => ''{"a": {"columns": {"y": %', 'so is one of a partition');
SELECT t.schema('CREATE TABLE a (id text PRIMARY KEY); CREATE TABLE b (short varchar(9) REFERENCES a)');
SELECT alike(t.error('SELECT t.fill(10)'), '22001: table "b": column "short": value too long%', 'and a column that cannot hold its parent''s key');

-- ---- Checks in bulk

SELECT t.schema('CREATE TABLE a (id numeric PRIMARY KEY); CREATE TABLE b (a numeric REFERENCES a, x int); CREATE TABLE c (a numeric(3) REFERENCES a);
    INSERT INTO a VALUES (1.5), (2.5)');
SELECT alike(t.error($$SELECT quarry.populate('b', 2e4, '{"a": "serial()"}')$$), '23503: % violates foreign key constraint "b_a_fkey" % columns => ''{"a": "serial()"}''', 'values that are not references are checked');
SELECT alike(t.error($$SELECT quarry.populate('c', 2e4)$$), '23503:%', 'so are those that their column rounds');
CREATE FUNCTION s.spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.a = 9; RETURN NEW; END';
CREATE TRIGGER spoil BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION s.spoil();
SELECT alike(t.error($$SELECT quarry.populate('b', 1e4)$$), '23503:%', 'or that a trigger changes');
DROP TRIGGER spoil ON b;
CREATE FUNCTION s.orphan() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM a; RETURN NULL; END';
CREATE TRIGGER orphan BEFORE INSERT ON b EXECUTE FUNCTION s.orphan();
SELECT alike(t.error($$SELECT quarry.populate('b', 1e4)$$), '23503:%', 'or whose parents go meanwhile');
DROP TRIGGER orphan ON b;
TRUNCATE b;
CREATE FUNCTION s.halve() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN CASE WHEN NEW.x % 2 = 0 THEN NEW END; END';
CREATE TRIGGER halve BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION s.halve();
SELECT is(t.fill(0, '{"b": {"rows": 100, "columns": {"x": "serial()"}}}'), 'b=50 a=0 c=0', 'other triggers fire');
SELECT throws_ok('INSERT INTO b VALUES (7, 2)', '23503', NULL, 'and the key''s own fires again afterwards');

-- ---- Bad input, and privileges

SELECT t.schema('CREATE TABLE a (id int PRIMARY KEY, x int); CREATE TABLE b (a int NOT NULL REFERENCES a, y int); CREATE VIEW v AS TABLE a');
SELECT alike(t.error(format('SELECT quarry.populate_schema(%s)', arguments)), message || '%', arguments)
FROM (VALUES
    ($$NULL, 1$$, '22004: schema must not be NULL'),
    ($$4000000000, 1$$, '3F000: schema with OID 4000000000 does not exist'),
    ($$'s', 0.5$$, '22023: rows must be a whole number'),
    ($$'s', 1, NULL$$, '22004: tables must not be NULL'),
    ($$'s', 1, '[]'$$, '22023: tables must be a JSON object'),
    ($$'s', 1, '7'$$, '22023: tables must be a JSON object'),
    ($$'s', 1, '{"a": 5}'$$, '22023: table "a": its entry must be a JSON object'),
    ($$'s', 1, '{"A": {}}'$$, '42P01: schema "s" has no table "A" to fill'),
    ($$'s', 1, '{"v": {}}'$$, '42809: schema "s" has no table "v" to fill'),
    ($$'s', 1, '{"a": {"row": 1}}'$$, '22023: table "a": "row" is none of'),
    ($$'s', 1, '{"a": {"rows": "1"}}'$$, '22023: table "a": rows must be a JSON number'),
    ($$'s', 1, '{"a": {"rows": -1}}'$$, '22023: table "a": rows must be a whole number'),
    ($$'s', 1, '{"a": {"or_fewer": 1}}'$$, '22023: table "a": or_fewer must be true or false'),
    ($$'s', 1, '{"a": {"columns": 1}}'$$, '22023: table "a": columns must be a JSON object'),
    ($$'s', 1, '{"a": {"columns": {"z": "1"}}}'$$, '42703: %column "z" of "a" does not exist'),
    ($$'s', 1, '{"a": {"columns": {"x": "1 +"}}}'$$, '42601: table "a": column "x": syntax error'),
    ($$'s', 1, '{"a": {"rows": 0}}'$$, '23503: foreign key "b_a_fkey" of "b" needs a row of s.a, which has none'),
    ($$'s', 1, '{"a": {"rows": 3e9}}'$$, '22023: "a" has room for only 2147483647 rows'),
    ($$'s', 1, '{"a": {"columns": {"x": "reference()"}}}'$$, '22023: table "a": column "x": reference needs a foreign key'),
    ($$'s', 1, '{"b": {"columns": {"a": "reference(-1)"}}}'$$, '22023: table "b": column "a": skew of reference must be finite and not negative'),
    ($$'s', 1, '{"b": {"columns": {"a": "reference() + 1"}}}'$$, '22023: table "b": column "a": reference must be a column''s whole generator'),
    ($$'s', 1, '{"b": {"columns": {"y": "a.z"}}}'$$, '42703: %column "z" of "a" does not exist'),
    ($$'s', 1, '{"b": {"columns": {"a": "nullable(reference(), 1)"}}}'$$, '23502: null value in column "a"% tables => '),
    ($$'s', 1, '{"a": {"columns": {"id": "key(zipf(5, 1))"}}}'$$, '22023: table "a": column "id": key takes uniform_int, choice, pattern or regex'),
    ($$'s', 1, '{"a": {"columns": {"id": "key(uniform_int(2, 1))"}}}'$$, '22023: table "a": column "id": high of uniform_int must be at least low'),
    ($$'s', 1, '{"a": {"columns": {"id": "key(choice(ARRAY[1], ARRAY[1]))"}}}'$$, '22023: table "a": column "id": weights of choice must be left out')
) v (arguments, message);
SELECT alike(t.error($$SELECT * FROM quarry.generate(1, '{"a": "reference()"}', 0) AS g (a int)$$), '22023: column "a": key and reference need a table%', 'generate has no parents');

SET ROLE filler;
SELECT alike(t.error($$SELECT quarry.plan_schema('s', 1)$$), '42501: permission denied for schema s', 'it needs USAGE');
RESET ROLE;
GRANT USAGE ON SCHEMA s TO filler;
GRANT INSERT ON a TO filler;
SET ROLE filler;
SELECT alike(t.error($$SELECT quarry.populate_schema('s', 1)$$), '42501: permission denied for table b', 'INSERT on each table that gets rows');
RESET ROLE;
GRANT INSERT ON b TO filler;
SET ROLE filler;
SELECT alike(t.error($$SELECT quarry.populate_schema('s', 1)$$), '42501: permission denied for table a', 'and SELECT on parents');
RESET ROLE;
INSERT INTO a SELECT generate_series(1, 10);
GRANT ALL ON a, b TO filler;
ALTER TABLE a ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON a USING (id <= 3);
SET ROLE filler;
SELECT alike(t.error($$SELECT quarry.populate_schema('s', 1)$$), '0A000: cannot populate "a" under row-level security%', 'row security is refused');
SELECT is(quarry.populate('b', 100), 100::bigint, 'but a parent may have it');
RESET ROLE;
SELECT is((SELECT max(a) FROM b), 3, 'and shows only the rows that it allows');

SET LOCAL transaction_read_only = on;
SELECT is(quarry.plan_schema('s', 5) #>> '{b,rows}', '5', 'a plan writes nothing');
SELECT alike(t.error($$SELECT quarry.populate_schema('s', 1)$$), '25006:%', 'a load does');

SELECT * FROM finish();
ROLLBACK;
