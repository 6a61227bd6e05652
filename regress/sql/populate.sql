BEGIN;
SELECT no_plan();
CREATE EXTENSION amcheck;
CREATE EXTENSION pageinspect;

-- Each tuple as it is stored, without its hint bits, and without its data if that points into TOAST.
CREATE FUNCTION t.tuples(relation regclass) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT (lp_len, t_infomask & 255, t_infomask2, t_hoff, t_bits, CASE WHEN t_infomask & 4 = 0 THEN t_data END)::text
    FROM generate_series(0, pg_relation_size(relation) / 8192 - 1) block, heap_page_items(get_raw_page(relation::text, block))
$$;

CREATE FUNCTION t.nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';

-- Fills two tables of this definition: one by pages, and one through COPY, which a row trigger forces.
CREATE FUNCTION t.both_ways(description text, definition text, columns jsonb DEFAULT '{}', rows int DEFAULT 3000,
    afterwards text DEFAULT '') RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE paged %1$s; CREATE TABLE copied %1$s', definition);
    EXECUTE format(afterwards, 'paged') || ';' || format(afterwards, 'copied');
    CREATE TRIGGER nothing AFTER INSERT ON copied FOR EACH ROW EXECUTE FUNCTION t.nothing();
    RETURN NEXT is(quarry.populate('paged', rows, columns) + quarry.populate('copied', rows, columns),
        2::bigint * rows, description || ': all rows are written');
    RETURN NEXT bag_eq('SELECT paged::text FROM paged', 'SELECT copied::text FROM copied', description || ': alike both ways');
    RETURN NEXT bag_eq($q$SELECT t.tuples('paged')$q$, $q$SELECT t.tuples('copied')$q$, description || ': to the byte');
    RETURN NEXT is_empty($q$SELECT * FROM verify_heapam('paged', check_toast => true)$q$, description || ': sound pages');
    PERFORM bt_index_parent_check(indexrelid, heapallindexed => true) FROM pg_index WHERE indrelid = 'paged'::regclass;
    DROP TABLE paged, copied;
END $$;

CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE DOMAIN answer AS int DEFAULT 42;
SELECT t.both_ways('fixed widths', '(a boolean, b bigint, c smallint, d real, e date, f timestamptz, g mood, h time)');
SELECT t.both_ways('every type', '(a numeric, b numeric(6,2), c text, d varchar(5), e char(3), f interval, g uuid,
    h bytea, i jsonb, j int[], k mood[], l real[])', '{"l": "vector(7)"}');
SELECT t.both_ways('types that travel as text', '(a inet, b text, c float8, d timestamptz, e interval, f json)',
    '{"b": "nullable(choice(ARRAY[E''a\\tb\\nc\\r\\\\.'', '''', E''\\\\N'', ''ü'']), 0.2)", "e": "normal(0, 9)"}');
SELECT t.both_ways('NULLs', '(a int, b int, c text, d int, e int, f int, g int, h int, i float8)',
    '{"b": "nullable(a, 0.0005)", "c": "nullable(city(), 0.5)", "i": "nullable(a, 0.5)"}');
SELECT t.both_ways('a few NULLs among fixed widths', '(a int, b int)', '{"b": "nullable(a, 0.0005)"}', 9000);
SELECT t.both_ways('defaults and generated columns', '(id serial, n bigint GENERATED ALWAYS AS IDENTITY, a int,
    gone int, b text DEFAULT ''b'', c answer, d int GENERATED ALWAYS AS (2 * a + id) STORED CHECK (d > 0))',
    afterwards => 'ALTER TABLE %s DROP gone');
SELECT t.both_ways('only defaults', '(d int GENERATED ALWAYS AS (-id) STORED, id serial, t text DEFAULT NULL || ''a'')');
SELECT t.both_ways('no columns', '()');
SELECT t.both_ways('TOAST', '(a text, b bytea)', '{"a": "words(0, 900)", "b": "bytes(0, 9000)"}', 1000);
CREATE TABLE shelf AS SELECT string_agg(md5(i::text), '') AS big FROM generate_series(1, 200) i;
CREATE FUNCTION t.borrowed() RETURNS text STABLE LANGUAGE sql RETURN (SELECT big FROM shelf);
SELECT t.both_ways('large defaults', '(a int UNIQUE, b text DEFAULT t.borrowed(), c text DEFAULT repeat(''c'', 3000),
    d int[] DEFAULT array_append(''{}'', pg_backend_pid()))', rows => 1000);
SELECT t.both_ways('plain storage', '(a boolean, b text, c name)', afterwards => 'ALTER TABLE %s ALTER b SET STORAGE PLAIN');
SELECT t.both_ways('indexes built afterwards', '(id int PRIMARY KEY, t text UNIQUE, a int)', rows => 12000,
    afterwards => 'CREATE INDEX ON %s ((a / 7)) WHERE a > 500');
SELECT t.both_ways('indexes kept up', '(id int PRIMARY KEY, t text, a int)', rows => 20000,
    afterwards => 'CREATE INDEX ON %1$s (upper(t)) WHERE a > 500; INSERT INTO %1$s VALUES (7)');
SET LOCAL datestyle = 'SQL, DMY';
SET LOCAL intervalstyle = 'sql_standard';
SET LOCAL extra_float_digits = -10;
SET LOCAL timezone = 'Asia/Kolkata';
CREATE TABLE styled (a inet, b float8, c timestamptz, d interval);
SELECT quarry.populate('styled', 100, '{"d": "normal(0, 9)"}');
SELECT bag_eq('TABLE styled', $$SELECT * FROM quarry.generate(100, '{"d": "normal(0, 9)"}', 0)
    AS g (a inet, b float8, c timestamptz, d interval)$$, 'the session''s styles change no value');
SELECT is(current_setting('datestyle'), 'SQL, DMY', 'and are left as they were');
RESET datestyle;
RESET intervalstyle;
RESET extra_float_digits;

CREATE TABLE packed (a bigint);
CREATE TABLE loose (a bigint) WITH (fillfactor = 50);
CREATE TABLE inserted (a bigint) WITH (fillfactor = 50);
INSERT INTO packed VALUES (0);
SELECT quarry.populate('packed', 5000), quarry.populate('loose', 5000);
INSERT INTO inserted TABLE loose;
SELECT is((SELECT min(ctid) FROM packed WHERE a > 0), '(1,1)', 'pages are written whole, after the others');
SELECT is((SELECT max(ctid) FROM loose), (SELECT max(ctid) FROM inserted), 'as full as the fillfactor says');
SELECT is(pg_stat_get_xact_tuples_inserted('loose'::regclass), 5000::bigint, 'and counted in the statistics');
SELECT is((SELECT count(*) FROM packed a WHERE ctid = currtid2('packed', ctid)), 5001::bigint, 'each row points at itself');

CREATE TABLE docs (id int PRIMARY KEY, v real[]);
CREATE INDEX ON docs USING quarry (v);
SELECT quarry.populate('docs', 10000, '{"v": "vector(8)"}'), quarry.populate('docs', 1500, '{"v": "vector(8)"}');
SELECT t.scan_is_exact('a quarry index has both loads', 'docs', (SELECT v FROM docs WHERE id = 11000));

-- Appending

CREATE TABLE whole (id bigint PRIMARY KEY, t text, x float8);
CREATE TABLE twice (LIKE whole INCLUDING ALL);
CREATE TABLE ranges (LIKE whole INCLUDING ALL);
SELECT quarry.populate('whole', 3000, seed => 5), quarry.populate('twice', 10, seed => 5),
       quarry.populate('twice', 2990, seed => 5), quarry.populate('ranges', 1999, seed => 5, first_row => 1002),
       quarry.populate('ranges', 1001, seed => 5, first_row => 1);
SELECT bag_eq('TABLE twice', 'TABLE whole', 'a second call appends');
SELECT bag_eq('TABLE ranges', 'TABLE whole', 'ranges add up, in any order');
SELECT bag_eq('TABLE whole', $$SELECT * FROM quarry.generate(3000, '{"id": "serial()"}', 5) AS g (id bigint, t text, x float8)$$,
    'to what generate gives');
SELECT is(quarry.populate('whole', 0), 0::bigint, 'no rows');
PREPARE filled AS SELECT quarry.populate($1, $2, $3, $4, $5);
SELECT results_eq($$EXECUTE filled('whole', 1, '{}', 1, NULL)$$, 'VALUES (1::bigint)', 'untyped parameters');

CREATE TABLE keyed (a int, b serial, c bigint GENERATED ALWAYS AS IDENTITY, d int UNIQUE, e int, f date UNIQUE, g int UNIQUE);
INSERT INTO keyed OVERRIDING SYSTEM VALUE VALUES (100, 200, 300, 405, 500, '2030-01-01', -50);
SELECT quarry.populate('keyed', 2, '{"a": "serial()", "c": "serial()", "d": "serial(0, 10)", "e": "serial(0, 10)", "g": "serial(-1, -1)"}');
INSERT INTO keyed DEFAULT VALUES;
SELECT results_eq('SELECT k::text FROM keyed k ORDER BY c OFFSET 1',
    ARRAY['(101,1,301,410,10,2030-01-02,-51)', '(102,2,302,420,20,2030-01-03,-52)', '(,3,303,,,,)'],
    'serial keys start past the table''s, and their sequences end past them');
SELECT quarry.populate('keyed', 1, '{"c": "5", "d": "NULL", "f": "NULL", "g": "NULL"}');
SELECT is(nextval('keyed_c_seq'), 304::bigint, 'a sequence never moves back');
CREATE SEQUENCE numbers;
CREATE TABLE migrated (id numeric(10) PRIMARY KEY DEFAULT nextval('numbers'));
SELECT quarry.populate('migrated', 50, '{"id": "serial()"}');
SELECT is(nextval('numbers'), 51::bigint, 'that of a numeric key moves too');

-- Other targets, and triggers

CREATE TABLE parts (id int PRIMARY KEY, x real) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parts FOR VALUES FROM (1) TO (2000);
CREATE TABLE high (x real, id int NOT NULL);
ALTER TABLE parts ATTACH PARTITION high FOR VALUES FROM (2000) TO (9000);
SELECT quarry.populate('parts', 3000);
SELECT is((SELECT count(*) FROM high), 1001::bigint, 'rows are routed to partitions');
SELECT is(quarry.populate('high', 1000), 1000::bigint, 'a partition can be filled by itself');

CREATE TABLE nested (a int, b int, PRIMARY KEY (a, b)) PARTITION BY LIST (a);
CREATE TABLE nested_one PARTITION OF nested FOR VALUES IN (1) PARTITION BY HASH (b);
CREATE TABLE nested_even PARTITION OF nested_one FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE nested_odd PARTITION OF nested_one FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE nested_rest (b int NOT NULL, a int NOT NULL);
ALTER TABLE nested ATTACH PARTITION nested_rest DEFAULT;
INSERT INTO nested SELECT a, b FROM generate_series(1, 2) a, generate_series(1, 99, 2) b;
SELECT quarry.populate('nested', 100, '{"a": "key(uniform_int(1, 2))", "b": "key(uniform_int(1, 100))"}');
SELECT is((SELECT count(*) FROM nested WHERE b % 2 = 0), 100::bigint, 'a taken key is found in its partition, at any depth');

CREATE TEMP TABLE scratch (id int PRIMARY KEY);
SELECT is(quarry.populate('scratch', 3e5), 300000::bigint, 'a temporary table larger than its buffers');
SELECT is((SELECT count(*) FROM scratch WHERE id > 299990), 10::bigint, 'and its index');

CREATE TABLE watched (id int);
CREATE TABLE seen (event text, count bigint);
CREATE FUNCTION t.note() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO seen SELECT TG_WHEN, count(*) FROM watched; RETURN NULL; END';
CREATE FUNCTION t.note_new() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO seen SELECT ''NEW'', count(*) FROM fresh; RETURN NULL; END';
CREATE TRIGGER a BEFORE INSERT ON watched EXECUTE FUNCTION t.note();
CREATE TRIGGER b AFTER INSERT ON watched EXECUTE FUNCTION t.note();
SELECT quarry.populate('watched', 2000);
CREATE TRIGGER c AFTER INSERT ON watched REFERENCING NEW TABLE AS fresh EXECUTE FUNCTION t.note_new();
SELECT quarry.populate('watched', 1000);
SELECT results_eq('SELECT s::text FROM seen s', ARRAY['(BEFORE,0)', '(AFTER,2000)', '(BEFORE,2000)', '(AFTER,3000)', '(NEW,1000)'],
    'statement triggers fire, with transition tables');

CREATE TABLE odd (id int);
CREATE FUNCTION t.keep_odd() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.id = 1 THEN PERFORM quarry.populate('seen', 3); END IF;
    RETURN CASE WHEN NEW.id % 2 = 1 THEN NEW END;
END $$;
CREATE TRIGGER keep BEFORE INSERT ON odd FOR EACH ROW EXECUTE FUNCTION t.keep_odd();
SELECT is(quarry.populate('odd', 30000, '{"id": "serial()"}'), 15000::bigint, 'a row trigger may drop rows');
SELECT is((SELECT count(*) FROM seen), 8::bigint, 'and may itself populate');

CREATE TABLE counted (x int);
CREATE FUNCTION t.so_far() RETURNS bigint VOLATILE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM counted); END';
ALTER TABLE counted ADD before bigint DEFAULT t.so_far();
SELECT quarry.populate('counted', 1000);
SELECT is((SELECT max(before) FROM counted), 999::bigint, 'a volatile default sees the rows before its own');

-- Errors

CREATE TABLE strict (id int UNIQUE, n int NOT NULL, c int CHECK (c < 15000), s serial,
                     g int GENERATED ALWAYS AS (c) STORED, "a""b" varchar(9));
CREATE TABLE child (id int REFERENCES whole);
CREATE TABLE spans (a int, EXCLUDE (a WITH =));
CREATE TABLE wide (a bytea);
ALTER TABLE wide ALTER a SET STORAGE PLAIN;
CREATE VIEW viewed AS SELECT 1 AS a;
CREATE MATERIALIZED VIEW stored AS SELECT 1 AS a;
SELECT alike(t.error(format('SELECT quarry.populate(%s)', arguments)), message || '%', arguments)
FROM (VALUES
    ($$'strict', 2e4, '{"id": "clamp(serial(), 1, 19999)"}'$$, '23505:'),
    ($$'strict', 2e4, '{"id": "clamp(serial(), 1, 19999)"}'$$, '23505: duplicate key'),
    ($$'strict', 2e4, '{"n": "nullable(1, 0.001)"}'$$, '23502: null value in column "n"'),
    ($$'strict', 2e4, '{"c": "serial()"}'$$, '23514: new row for relation "strict" violates check constraint'),
    ($$'strict', 2e4, '{"n": "serial() * 110000"}'$$, '22003: column "n": value 2147530000 is out of range for type integer | In generated row 19523.'),
    ($$'strict', 20, '{"n": "serial() * 110000000"}'$$, '22003: column "n": value 2200000000'),
    ($$'strict', 2e4, '{"a\"b": "words(3)"}'$$, '22001: column "a"b": value too long'),
    ($$'strict', 1, '{"nope": "1"}'$$, '42703: column "nope" of "strict" does not exist'),
    ($$'strict', 1, '{"g": "1"}'$$, '428C9: column "g" is a generated column'),
    ($$'strict', 1, '{"n": "s"}'$$, '22023: column "n": the value of "s" is not known yet'),
    ($$'strict', -1$$, '22023: rows must be a whole number'),
    ($$'strict', 2, first_row => 9223372036854775807$$, '22003: 2 rows from row'),
    ($$NULL, 1$$, '22004: target must not be NULL'),
    ($$'strict', NULL$$, '22004: rows must not be NULL'),
    ($$'child', 5000, '{"id": "serial()"}'$$, '23503:'),
    ($$'spans', 2e4, '{"a": "poisson(9)"}'$$, '23P01:'),
    ($$'spans', 2000, '{"a": "poisson(9)"}'$$, '23P01:'),
    ($$'low', 2000$$, '22023: "low" has room for only 0 more rows'),
    ($$'low', 2000, '{"id": "serial()"}'$$, '23514: new row for relation "low" violates partition constraint'),
    ($$'parts', 9000$$, '22023: "parts" has room for only 4999 more rows'),
    ($$'parts', 9000, '{"id": "serial()"}'$$, '23514: no partition'),
    ($$'wide', 1000, '{"a": "bytes(9000)"}'$$, '54000: row is too big'),
    ($$'viewed', 1$$, '42809: cannot copy to view'),
    ($$'stored', 1$$, '42809: cannot populate materialized view'),
    ($$'whole_pkey', 1$$, '42809:'),
    ($$4000000000, 1$$, '42P01:')
) v (arguments, message);
SELECT is((SELECT count(*) FROM strict) + (SELECT count(*) FROM child) + (SELECT count(*) FROM spans), 0::bigint,
    'and nothing was written');
SELECT is(quarry.populate('strict', 2e4), 20000::bigint, 'the table can then be filled');
SELECT lives_ok($$SELECT bt_index_parent_check('strict_id_key', true)$$, 'and has a sound index');

-- Privileges

CREATE ROLE loader;
CREATE TABLE guarded (id serial, n bigint GENERATED ALWAYS AS IDENTITY, salary int, note text DEFAULT '');
INSERT INTO guarded (salary) VALUES (123456);
CREATE TABLE policed (a int);
ALTER TABLE policed ENABLE ROW LEVEL SECURITY;
GRANT ALL ON policed TO loader;
GRANT INSERT (id, salary) ON guarded TO loader;
SET LOCAL log_min_messages = error;
SET LOCAL client_min_messages = error;
SET ROLE loader;
SELECT alike(t.error($$SELECT quarry.populate('whole', 1)$$), '42501: permission denied for table whole', 'it needs INSERT');
SELECT alike(t.error($$SELECT quarry.populate('guarded', 1, '{"note": "city()"}')$$), '42501:%', 'on each generated column');
SELECT alike(t.error($$SELECT quarry.populate('guarded', 1000)$$), '42501: permission denied for sequence%',
    'and USAGE on a serial''s sequence');
SELECT is(quarry.populate('guarded', 1000, '{"id": "serial()", "salary": "serial()"}'), 1000::bigint, 'but not SELECT');
SELECT is(current_user, 'loader', 'the caller stays the caller');
SELECT alike(t.error($$SELECT quarry.populate('policed', 1)$$), '0A000: cannot populate "policed" under row-level security%',
    'row security is refused');
RESET ROLE;
SELECT is((SELECT max(salary) FROM guarded WHERE id > 1), 1001, 'a serial reveals no maximum that the caller may not read');
SELECT is(nextval('guarded_id_seq'), 2::bigint, 'and moves no sequence that the caller may not');

SET LOCAL transaction_read_only = on;
SELECT is(t.error($$SELECT quarry.populate('whole', 1)$$), '25006: cannot execute quarry.populate() in a read-only transaction',
    'a read-only transaction is refused');
SELECT is(quarry.populate('scratch', 1000), 1000::bigint, 'but for temporary tables');

SELECT * FROM finish();
ROLLBACK;
