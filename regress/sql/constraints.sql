-- Constraints and triggers of any form, and values that an application accepts.
BEGIN;
SELECT no_plan();
\ir ../schemas.sql
CREATE EXTENSION IF NOT EXISTS btree_gist SCHEMA public;
CREATE EXTENSION IF NOT EXISTS ltree SCHEMA public;
CREATE EXTENSION IF NOT EXISTS hstore SCHEMA public;

-- Fills x twice and then by populate, and counts the values that the expression takes.
CREATE FUNCTION t.branches(columns text, expression text, OUT branches bigint) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM t.schema(format($s$CREATE DOMAIN sku AS text CHECK (VALUE ~ '^[A-Z]{3}-\d+$'); CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE x (%s)$s$, columns));
    PERFORM t.fill(20, '{"x": {"rows": 700}}'), t.fill(0, '{"x": {"rows": 200}}'), quarry.populate('x', 100);
    EXECUTE format('SELECT count(DISTINCT ROW(%s)::text) FROM x HAVING count(*) = 1000', expression) INTO branches;
END $$;

SELECT is(t.branches(columns, expression), branches::bigint, columns)
FROM (VALUES
    ('a int REFERENCES p, b int REFERENCES p, c int REFERENCES p, CHECK (num_nonnulls(a, b, c) = 1)', 'a IS NULL, b IS NULL', 3),
    ('a int REFERENCES p, b text, CHECK ((a IS NULL) <> (b IS NULL))', 'a IS NULL', 2),
    ($$k text NOT NULL CHECK (k IN ('a', 'b', 'c')), i text, e int, CHECK (k <> 'a' OR i IS NOT NULL), CHECK ((k = 'b') = (e IS NOT NULL)), CHECK (k <> 'b' OR e > 5000)$$, 'k', 3),
    ($$k char(2) NOT NULL CHECK (k IS NULL OR upper(k) IN ('AA', 'BB'))$$, 'k', 2),
    ($$code text NOT NULL UNIQUE CHECK (code ~ '^\d{11}$')$$, 'code', 1000),
    ($$code sku NOT NULL, link text NOT NULL CHECK (link LIKE 'https://%._')$$, 'left(link, 8)', 1),
    ($$c text NOT NULL CHECK (c SIMILAR TO '(x|y)[0-9]{2}' OR c = 'none')$$, 'left(c, 1)', 3),
    ($$c text NOT NULL CHECK (c = upper(c) AND position('@' IN c) = 0)$$, 'true', 1),
    ($$j jsonb NOT NULL CHECK (jsonb_typeof(j) IN ('object', 'number')), k jsonb NOT NULL CHECK (k ? 'id')$$, 'jsonb_typeof(j)', 2),
    ('base numeric NOT NULL DEFAULT 0 CHECK (base > 0), even int NOT NULL DEFAULT 1 CHECK (even % 2 = 0)', 'base > 0', 1),
    ('a int NOT NULL, b int NOT NULL, total int NOT NULL, CHECK (total = a + 2 * b)', 'true', 1),
    ('a int NOT NULL, b int NOT NULL, CHECK (a + b < 1900)', 'a > 500', 2),
    ('done boolean NOT NULL, starts date, ends date, CHECK (done AND starts IS NOT NULL AND ends > starts OR NOT done AND ends IS NULL)', 'done', 2),
    ($$n text NOT NULL CHECK (n::int > 0 OR n = '-1')$$, 'true', 1),
    ('admin boolean NOT NULL DEFAULT false, p int NOT NULL REFERENCES p, EXCLUDE USING gist (p WITH =, during WITH &&), during tstzrange NOT NULL', 'isempty(during)', 1),
    ($$p int NOT NULL REFERENCES p, s date NOT NULL, e date NOT NULL, CHECK (s < e), EXCLUDE USING gist (p WITH =, daterange(s, e, '[]') WITH &&)$$, 's < e', 1),
    ('r int4range NOT NULL, EXCLUDE USING gist (r WITH &&)', 'r', 1000),
    ('path ltree PRIMARY KEY, tags hstore NOT NULL', 'nlevel(path), cardinality(akeys(tags))', 1)
) v (columns, expression, branches);

SELECT t.schema($$CREATE TABLE team (id int PRIMARY KEY); CREATE TABLE role (admin boolean NOT NULL DEFAULT false); CREATE UNIQUE INDEX ON role (admin) WHERE admin;
    CREATE TABLE member (team int NOT NULL REFERENCES team, role text NOT NULL CHECK (role IN ('owner', 'guest'))); CREATE UNIQUE INDEX ON member (team) WHERE role = 'owner';
    CREATE TABLE lead (team int NOT NULL REFERENCES team); CREATE UNIQUE INDEX ON lead (team) WHERE team IS NOT NULL$$);
SELECT is(t.fill(1000, '{"team": {"rows": 10}}'), 'role=1000 team=10 lead=10 member=1000', 'a partial key limits only its own rows');
SELECT is(t.fill(1000, '{"team": {"rows": 0}}'), 'lead=0 member=1000 role=1000 team=0', 'also those that are there');
SELECT is((SELECT count(*) FROM member WHERE role = 'owner') + (SELECT count(*) FROM role WHERE admin), 11::bigint, 'and it has some');

-- ---- Triggers

SELECT t.schema($$CREATE TABLE artist (id serial PRIMARY KEY); CREATE TABLE meta (id int PRIMARY KEY REFERENCES artist); CREATE TABLE late (id int PRIMARY KEY);
    CREATE TABLE closed (id int PRIMARY KEY); CREATE TABLE below (id int PRIMARY KEY REFERENCES closed); CREATE TABLE lowest (id int NOT NULL REFERENCES below);
    CREATE TABLE odd (id int PRIMARY KEY); CREATE TABLE of_odd (id int PRIMARY KEY REFERENCES odd, closed int REFERENCES closed);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO meta VALUES (NEW.id); RETURN NULL; END';
    CREATE FUNCTION note_late() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO s.late VALUES (NEW.id); RETURN NULL; END';
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
    CREATE TRIGGER note AFTER INSERT ON artist FOR EACH ROW EXECUTE FUNCTION note();
    CREATE CONSTRAINT TRIGGER note_late AFTER INSERT ON artist INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_late();
    CREATE TRIGGER refuse BEFORE INSERT ON closed FOR EACH ROW EXECUTE FUNCTION refuse();
    CREATE TRIGGER refuse AFTER INSERT ON odd FOR EACH ROW WHEN (NEW.id % 2 = 0) EXECUTE FUNCTION refuse()$$);
SELECT alike(t.error($$SELECT t.fill(9, '{"closed": {"rows": 9}}')$$), 'P0001: no', 'a refusal is an error for a count that was given');
SET LOCAL client_min_messages = error;
SET LOCAL log_min_messages = error;
SELECT is(t.fill(200), 'artist=200 closed=0 below=0 late=0 lowest=0 meta=0 odd=100 of_odd=100', 'otherwise triggers have their way');
SET CONSTRAINTS ALL IMMEDIATE;
SELECT is((SELECT count(*) FROM meta JOIN late USING (id)), 200::bigint, 'and fill their tables');

-- ---- Values

SELECT t.schema($$CREATE TYPE state AS ENUM ('new', 'active', 'closed');
    CREATE TABLE users (id serial PRIMARY KEY, name varchar(12) NOT NULL, nick text, settings jsonb NOT NULL, state state NOT NULL DEFAULT 'active',
        is_deleted boolean NOT NULL, deleted_at timestamp, created_at timestamp NOT NULL);
    CREATE TABLE jobs (user_id int NOT NULL REFERENCES users, finished_at timestamptz, started_at timestamptz, created_at timestamptz NOT NULL, updated_at timestamptz);
    CREATE TABLE rental (user_id int REFERENCES users, rental_date timestamptz, UNIQUE (rental_date, user_id))$$);
SELECT t.fill(2000);
SELECT ok(avg((deleted_at IS NULL)::int) BETWEEN 0.9 AND 0.99 AND avg(is_deleted::int) BETWEEN 0.01 AND 0.1, 'most rows are live') FROM users;
SELECT ok(avg((nick IS NULL)::int) BETWEEN 0.05 AND 0.15, 'optional columns have some NULLs') FROM users;
SELECT ok(count(DISTINCT state) = 3 AND avg((state = 'active')::int) > 0.6, 'the default is the commonest of the states') FROM users;
SELECT ok(bool_and(name ~ '^[A-Z][a-z]+ [A-Z]' AND jsonb_typeof(settings) = 'object'), 'names are names, and JSON is an object') FROM users;
SELECT ok(bool_and(u.created_at < j.created_at AND j.created_at < started_at AND started_at < finished_at AND j.created_at < updated_at)
          AND max(j.created_at) - min(j.created_at) > '4 years', 'times are ordered, later than the parent''s, and spread')
FROM jobs j JOIN users u ON u.id = user_id;
SELECT ok(max(rental_date) - min(rental_date) > '5 years', 'also in a key') FROM rental;

-- ---- Appending

CREATE TABLE counted (id bigint PRIMARY KEY, x int, pad char(900)); CREATE TABLE uncounted (id uuid PRIMARY KEY, pad char(900));
SELECT quarry.populate('counted', 1e4), quarry.populate('uncounted', 1e4);
CREATE TABLE t.read AS SELECT pg_stat_get_xact_tuples_returned('counted'::regclass) + pg_stat_get_xact_tuples_returned('uncounted'::regclass) AS rows;
SELECT quarry.populate('counted', 10), quarry.populate('uncounted', 10), quarry.populate('uncounted', 10);
SELECT is(pg_stat_get_xact_tuples_returned('counted'::regclass) + pg_stat_get_xact_tuples_returned('uncounted'::regclass), rows, 'a few more rows scan no large table') FROM t.read;
SELECT results_eq('SELECT x FROM counted WHERE id > 1e4 ORDER BY id', $$SELECT * FROM quarry.generate(10, '{}', 0, 10001) AS g (x int)$$, 'and are numbered on from its count');

SELECT * FROM finish();
ROLLBACK;
