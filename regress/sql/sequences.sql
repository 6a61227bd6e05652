BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;
SET LOCAL search_path = s, public;
CREATE SCHEMA s;

CREATE TABLE users (id serial PRIMARY KEY, name text);
INSERT INTO users (name) VALUES ('ann'), ('bob');
INSERT INTO users VALUES (2147483647, 'system');
SELECT quarry.populate('users', 0), quarry.populate_schema('s', 0);
SELECT is(nextval('users_id_seq'), 3::bigint, 'no rows move no sequence');
SELECT quarry.populate('users', 5);
SELECT is(array_agg(id ORDER BY id), '{1,2,4,5,6,7,8,2147483647}', 'a sentinel row does not exhaust it') FROM users;
SELECT quarry.populate_schema('s', 2);
SELECT is(nextval('users_id_seq'), 11::bigint, 'nor does it in a schema');
SELECT is(quarry.plan_schema('s', 1) #>> '{users,columns,id}', 'NEXTVAL', 'a plan says where the keys come from');
SELECT quarry.populate('users', 1, '{"id": "nextval"}');
SELECT is(max(id), 12, 'and a user can say so too') FROM users WHERE name <> 'system';
SELECT quarry.populate('users', 1, '{"id": "-5"}');
SELECT is(nextval('users_id_seq'), 13::bigint, 'only the keys of the call move it');
DROP TABLE users;

CREATE TABLE restored (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
INSERT INTO restored OVERRIDING SYSTEM VALUE VALUES (1), (2), (5), (6);
SELECT quarry.populate('restored', 2);
INSERT INTO restored DEFAULT VALUES;
SELECT is(array_agg(id ORDER BY id), '{1,2,5,6,7,8,9}', 'a sequence that lags behind the keys passes over them') FROM restored;
DELETE FROM restored WHERE id > 1;
SELECT quarry.populate('restored', 1, '{"id": "serial()"}');
SELECT is(max(id), 10, 'a serial does not use the numbers of deleted rows again') FROM restored;
DROP TABLE restored;

CREATE SEQUENCE odd INCREMENT 2;
CREATE TABLE nodes (id bigint PRIMARY KEY DEFAULT nextval('odd'));
INSERT INTO nodes VALUES (DEFAULT), (2), (4);
SELECT quarry.populate('nodes', 0);
SELECT is(nextval('odd'), 3::bigint, 'an odd series stays odd beside even keys');
SELECT quarry.populate('nodes', 1, '{"id": "10"}');
SELECT is(nextval('odd'), 11::bigint, 'and past a key that was asked for');
SELECT setval('odd', 20);
SELECT quarry.populate_schema('s', 2);
SELECT is(array_agg(id ORDER BY id), '{22,24}', 'the series is that of the last number, not of the start') FROM nodes WHERE id > 10;
DROP TABLE nodes;

CREATE SEQUENCE down INCREMENT -3;
CREATE TABLE falling (id numeric PRIMARY KEY DEFAULT nextval('down'), up numeric REFERENCES falling);
SELECT nextval('down');
SELECT quarry.populate('falling', 3);
SELECT is(array_agg(id ORDER BY id DESC) || nextval('down')::numeric, '{-4,-7,-10,-13}', 'a series may fall, in a numeric') FROM falling;
SELECT quarry.populate('falling', 1, '{"id": "-1e30"}');
SELECT is(nextval('down'), -16::bigint, 'a key that it can never reach leaves it alone');
DROP TABLE falling;

CREATE SEQUENCE ids;
CREATE TABLE a (id bigint PRIMARY KEY DEFAULT nextval('ids'), b bigint NOT NULL);
CREATE TABLE b (id bigint PRIMARY KEY DEFAULT nextval('ids'), a bigint NOT NULL REFERENCES a);
ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b;
SELECT quarry.populate_schema('s', 3000);
SELECT is(count(DISTINCT id) || ' to ' || nextval('ids'), '6000 to 6001', 'tables that share one share no key, even in a cycle')
FROM (SELECT id FROM a UNION ALL SELECT id FROM b) keys;
DROP TABLE a, b;

-- The trigger stands for another session, which draws a number while the load runs.
CREATE TABLE busy (id serial, n int);
CREATE TABLE drawn (id bigint);
CREATE FUNCTION draw() RETURNS trigger LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO drawn VALUES (nextval('busy_id_seq')); RETURN NEW; END$$;
CREATE TRIGGER draw BEFORE INSERT ON busy FOR EACH ROW WHEN (NEW.id % 100 = 0) EXECUTE FUNCTION draw();
SELECT is(quarry.populate('busy', 30000, '{"id": "serial()"}'), 30000::bigint, 'numbers that others draw meanwhile cost no row');
SELECT ok(count(*) = count(DISTINCT id) AND count(*) > 30200, 'and are not used')
FROM (SELECT id FROM busy UNION ALL TABLE drawn) keys;
DROP TABLE busy, drawn;

CREATE TABLE small (id smallserial PRIMARY KEY);
SELECT setval('small_id_seq', 32760);
SELECT alike(t.error($$SELECT quarry.populate_schema('s', 0, '{"small": {"rows": 8}}')$$),
    '22023: "small" has room for only 7 rows, not 8, since "small_id_seq"%', 'too many rows are refused');
SELECT is(nextval('small_id_seq'), 32761::bigint, 'before any number is taken');

SELECT * FROM finish();
ROLLBACK;
