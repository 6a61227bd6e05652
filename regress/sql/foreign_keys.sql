-- From 10,000 rows on, populate checks foreign keys in bulk. The same loads must succeed and fail.
BEGIN;
SELECT no_plan();

CREATE FUNCTION t.at_both_sizes(description text, definition text, columns jsonb, expected text)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    size int;
BEGIN
    FOREACH size IN ARRAY '{9999,10000}'::int[] LOOP
        EXECUTE definition;
        RETURN NEXT alike(coalesce(t.error(format('SELECT quarry.populate(''child'', %s, %L)', size, columns)), 'ok'),
            expected, format('%s, at %s rows', description, size));
        SET CONSTRAINTS ALL DEFERRED;
        RETURN NEXT lives_ok('INSERT INTO parent VALUES (101); SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED;
                              DROP TABLE child; DELETE FROM parent WHERE id = 101', 'and then no check is left to fail');
    END LOOP;
END $$;

CREATE TABLE parent AS SELECT generate_series(1, 100) AS id;
ALTER TABLE parent ADD PRIMARY KEY (id);
CREATE TABLE pairs (x int, y int, PRIMARY KEY (x, y));
INSERT INTO pairs VALUES (1, 1), (1, 2);
CREATE TABLE words (word text COLLATE "POSIX" PRIMARY KEY);
INSERT INTO words VALUES ('a');

SELECT t.at_both_sizes('a key that names a column twice', 'CREATE TABLE child (a int, FOREIGN KEY (a, a) REFERENCES pairs)', '{}',
    '23503: insert or update on table "child" violates foreign key constraint "child_%_fkey" | Key (a, a)=(2, 2) is not present in table "pairs".%');
SELECT t.at_both_sizes('an old orphan', $$CREATE TABLE child (p int REFERENCES parent);
    SET LOCAL session_replication_role = replica; INSERT INTO child VALUES (999); RESET session_replication_role$$,
    '{"p": "uniform_int(1, 100)"}', 'ok');
SELECT t.at_both_sizes('a new one beside it', $$CREATE TABLE child (p int REFERENCES parent);
    SET LOCAL session_replication_role = replica; INSERT INTO child VALUES (999); RESET session_replication_role$$,
    '{"p": "uniform_int(0, 100)"}', '23503:%Key (p)=(0) is not present in table "parent". | Write generators%');
SELECT t.at_both_sizes('NULL in a part', 'CREATE TABLE child (a int, b int, FOREIGN KEY (a, b) REFERENCES pairs)',
    '{"a": "7", "b": "NULL"}', 'ok');
SELECT t.at_both_sizes('NULL in a part of MATCH FULL', 'CREATE TABLE child (a int, b int, FOREIGN KEY (a, b) REFERENCES pairs MATCH FULL)',
    '{"a": "1", "b": "NULL"}', '23503:%MATCH FULL does not allow mixing%');
SELECT t.at_both_sizes('another type and collation', 'CREATE TABLE child (w varchar(3) COLLATE "C" REFERENCES words)', '{"w": "''a''"}', 'ok');
SELECT t.at_both_sizes('a deferred key that is mended later', 'CREATE TABLE child (p int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)',
    '{"p": "uniform_int(1, 101)"}', 'ok');
SELECT t.at_both_sizes('a partition whose check is disabled', $$CREATE TABLE child (p int REFERENCES parent) PARTITION BY LIST (p);
    CREATE TABLE rest PARTITION OF child DEFAULT; ALTER TABLE rest DISABLE TRIGGER ALL$$, '{"p": "500"}', 'ok');

CREATE FUNCTION adopt() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO words VALUES (NEW.w) ON CONFLICT DO NOTHING; RETURN NEW; END';
SELECT t.at_both_sizes('a trigger that adds the parent', $$CREATE TABLE child (w text REFERENCES words); DELETE FROM words;
    CREATE TRIGGER "Adopt" AFTER INSERT ON child FOR EACH ROW EXECUTE FUNCTION adopt()$$, '{"w": "''b''"}', 'ok');

CREATE FUNCTION tidy(t text) RETURNS text IMMUTABLE LANGUAGE sql RETURN lower(t);
CREATE FUNCTION slug(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN tidy(t); END';
SELECT t.at_both_sizes('an index function that needs the search_path', 'CREATE TABLE child (name text); CREATE INDEX ON child (slug(name))',
    '{}', 'ok');

CREATE SCHEMA org
    CREATE TABLE people (id int, kind text, boss int) PARTITION BY LIST (kind)
    CREATE TABLE bosses PARTITION OF org.people (UNIQUE (id)) FOR VALUES IN ('boss');
CREATE TABLE org.staff PARTITION OF org.people (FOREIGN KEY (boss) REFERENCES org.bosses (id)) FOR VALUES IN ('staff');
SELECT is(inserted, 100::bigint, 'a key may lead from one partition to another') FROM quarry.populate_schema('org', 100);
SELECT quarry.populate_schema('org', 100);
SELECT ok(count(*) > 20, 'whose earlier rows it refers to') FROM org.staff s JOIN org.bosses b ON b.id = s.boss;

SELECT * FROM finish();
ROLLBACK;
