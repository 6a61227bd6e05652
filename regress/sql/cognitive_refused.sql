BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;

CREATE TABLE pets AS SELECT id, (ARRAY['cat', 'dog'])[1 + id % 2] AS kind, (ARRAY['yes', 'no'])[1 + id % 2] AS purrs,
    (ARRAY['yes', 'no'])[1 + id / 3 % 2] AS bites FROM generate_series(101, 140) id;
SELECT quarry.train('m', 'pets', dimensions => 4) \gset
CREATE TABLE nothing (id int, a text);
CREATE TABLE lone (id int);
CREATE DOMAIN breed AS text;
CREATE VIEW keyless AS SELECT kind, purrs FROM pets;
CREATE VIEW huge AS SELECT 7 AS id, ARRAY(SELECT generate_series(1, 1000001)) AS items;
CREATE TABLE grown (LIKE m, extra int NOT NULL);
CREATE TABLE future AS SELECT token, column_name, value, count, vector, 3::smallint AS format, about FROM m;
CREATE TABLE damaged AS TABLE m;
UPDATE damaged SET about = jsonb_set(about, '{bins}', '["x"]') WHERE about IS NOT NULL;
UPDATE damaged SET vector = '{1,2}' WHERE token = 'kind=dog';
UPDATE damaged SET vector = '{1,NULL,3,4}' WHERE token = 'purrs=no';
CREATE TABLE undescribed AS SELECT token, column_name, value, count, vector, format, about FROM m WHERE about IS NULL;

SELECT alike(t.error('SELECT * FROM quarry.' || call), message || '%', call) FROM (VALUES
    ($$train(NULL, 'pets')$$, '22004: model must not be NULL'),
    ($$train('n', NULL)$$, '22004: source must not be NULL'),
    ($$train('n; DROP TABLE pets', 'pets')$$, '42602: invalid name syntax'),
    ($$train('nowhere.n', 'pets')$$, '3F000: schema "nowhere" does not exist'),
    ($$train('m', 'pets')$$, '42P07: relation "m" already exists | Pass replace => true'),
    ($$train('pets', 'pets')$$, '42P07: relation "pets" already exists | Choose another name.'),
    ($$train('breed', 'nothing')$$, '42710: type "breed" already exists | Choose another name.'),
    ($$train('pets', 'pets', replace => true)$$, '42809: "pets" is not a model, and so is not replaced'),
    ($$train('keyless', 'pets', replace => true)$$, '42809: "keyless" is not a model'),
    ($$train('grown', 'pets', replace => true)$$, '55000: model "grown" cannot be written'),
    ($$train('future', 'pets', replace => true)$$, '0A000: model "future" has format 3'),
    ($$train('n', 'm_pkey')$$, '42809: "m_pkey" is not a table'),
    ($$train('n', 'pets', '{kind,"%s"}')$$, '42703: column "\%s" of "pets" does not exist'),
    ($$train('n', 'pets', '{kind,NULL}')$$, '22004: columns must not contain a NULL'),
    ($$train('n', 'pets', '{}')$$, '42703: "pets" has no column to learn from but its key'),
    ($$train('n', 'lone')$$, '42703: "lone" has no column to learn from'),
    ($$train('n', 'pets', key_column => 'ctid')$$, '42703: column "ctid" of "pets" does not exist'),
    ($$train('n', 'pets', text_columns => '{id}')$$, '22023: column "id" of "pets" is a key'),
    ($$train('n', 'pets', dimensions => 0)$$, '22023: dimensions must be from 1 to 16000, not 0'),
    ($$train('n', 'pets', dimensions => 16001)$$, '22023: dimensions must be from 1 to 16000, not 16001'),
    ($$train('n', 'pets', epochs => 0)$$, '22023: epochs must be from 1 to 100000, not 0'),
    ($$train('n', 'pets', bins => 1001)$$, '22023: bins must be from 1 to 1000'),
    ($$train('n', 'pets', min_count => -1)$$, '22023: min_count must be at least 1, not -1'),
    ($$train('n', 'pets', seed => NULL)$$, '22004: seed must not be NULL'),
    ($$train('n', 'nothing')$$, '22000: there are no rows in "nothing"'),
    ($$train('n', 'keyless', min_count => 21)$$, '22000: no token is in at least 21 of the 40 rows in "keyless" | Lower min_count.'),
    ($$train('n', 'huge')$$, '54000: a row of "huge" has more than 1000000 distinct tokens | Row (id)=(7)'),
    ($$train_tables('n', '{}')$$, '22023: sources must name a table'),
    ($$train_tables('n', '{pets,NULL}')$$, '22004: sources must not contain a NULL'),
    ($$train_tables('n', '{pets}', '{kind}')$$, '42703: no source has a column "kind" | Write each as table.column.'),
    ($$import_model('n', 'pets')$$, '42804: "pets" must have just one column, of text'),
    ($$import_model('n', 'lone')$$, '42804: "lone" must have just one column, of text'),
    ($$similarity('pets', 'a', 'b')$$, '42809: "pets" is not a model'),
    ($$most_similar(NULL, 'cat')$$, '22004: model must not be NULL'),
    ($$most_similar('m', 'cat', -1)$$, '22023: k must be at least 0, not -1'),
    ($$most_similar('m', 'kind=Catt')$$, '42704: model "m" has no token "kind=Catt" | The nearest spellings are "kind=cat".'),
    ($$least_similar('m', 'dgo')$$, '42704: % "dgo" | The nearest spellings are %"kind=dog"'),
    ($$explain_similarity('m', 'cat', repeat('é', 99999))$$, '42704: model "m" has no token "ééé%..."'),
    ($$most_similar('m', 'yes')$$, '42702: several columns of model "m" have the value "yes": "bites=yes", "purrs=yes"'),
    ($$similarity('m', 'cat', 'no')$$, '42702: several columns %: "bites=no", "purrs=no"'),
    ($$most_similar('m', 'cat', among => 'purr')$$, '42703: model "m" has no column "purr" | Its columns are "purrs"'),
    ($$token('m', 'sort', 'cat')$$, '42703: model "m" has no column "sort"'),
    ($$analogy('m', 'cat', 'dog', 'cat', method => 'pairs')$$, '22023: method cannot be "pairs" | It is one of 3cosadd, 3cosmul.'),
    ($$semantic_cluster('m', '{}')$$, '22023: tokens must not be empty'),
    ($$semantic_cluster('m', '{cat,NULL}')$$, '22004: tokens must not contain a NULL'),
    ($$embed_row('m', 5)$$, '42804: source_row must be a row, but has type integer'),
    ($$embed_row('m', ROW('cat', 'yes'))$$, '42703: the row has none of the columns'),
    ($$embedding('future', 'kind=cat')$$, '0A000: model "future" has format 3, but this version of quarry reads formats 1 to 2'),
    ($$embedding('future', 'lion')$$, '0A000: model "future" has format 3'),
    ($$embedding('damaged', 'cat')$$, '22000: what model "damaged" says about its column % is damaged'),
    ($$similarity('damaged', 'kind=cat', 'kind=dog')$$, '22000: vector has 2 dimensions, but model "damaged" has 4'),
    ($$embedding('damaged', 'purrs=no')$$, '% | Row (token)=(purrs=no) of "damaged".'),
    ($$commonality('undescribed', 'id=120')$$, '55000: model "undescribed" has no centroid of its column "id"')
) bad (call, message);
SELECT hasnt_table('n', 'a refused model leaves nothing');

CREATE TABLE lines (line text);
CREATE FUNCTION import(file text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    TRUNCATE lines;
    INSERT INTO lines SELECT string_to_table(file, '|');
    RETURN t.error($q$SELECT quarry.import_model('m', 'lines', true)$q$);
END $$;
SELECT alike(import(file), message || '%', left(file, 30)) FROM (VALUES
    ('a 1 2||b 3', '22P02: line 3 of "lines" has 1 number, but line 1 has 2 | The line is "b 3".'),
    ('a 1 2|b 3 4 5', '22P02: line 2 of "lines" has 3 numbers, but line 1 has 2 | The line is "b 3 4 5".'),
    ('2 3|a 1 2', '22P02: line 2 of "lines" has 2 numbers, but the header says 3'),
    ('a 1 2|b 3 4,5', '22P02: line 2 of "lines" has "4,5", which is no finite real number | The line is "b 3 4,5".'),
    ('a 1 2|b nan 4', '22P02: line 2 % "nan"'),
    ('a 1 2|b 1e39 4', '22P02: line 2 % "1e39"'),
    ('a 1 2|a 3 x', '22P02: line 2 % "x"'),
    ('word x y', '22P02: line 1 % "x"'),
    ('a,1,2', '22P02: line 1 of "lines" gives 0 dimensions'),
    ('5 99999999999', '22P02: line 1 of "lines" gives 99999999999 dimensions'),
    ('a' || repeat(' 1', 40000), '22P02: line 1 of "lines" has more than 16000 numbers'),
    ('400000 2|a 1 2|b 3 4', '22000: "lines" has 2 words, but its header declares 400000 | % drop its header line.'),
    ('a 1 2|3 4', '22P02: line 2 of "lines" has 1 number, but line 1 has 2'),
    ('3 2| |', '22000: "lines" has no words')
) bad (file, message);
CREATE VIEW own_lines AS SELECT token || ' 1' AS line FROM m;
SELECT alike(t.error($$SELECT quarry.import_model('m', 'own_lines', true)$$), '55000: "own_lines" had 46 words, and then 0%',
    'lines that come from the model itself');
SELECT is(count(*), 46::bigint, 'a failed replacement leaves the model') FROM m;

-- Privileges.
CREATE ROLE cognitive_reader;
CREATE SCHEMA own AUTHORIZATION cognitive_reader;
CREATE SCHEMA closed;
GRANT SELECT (id, kind) ON pets TO cognitive_reader;
GRANT SELECT (token, value) ON m TO cognitive_reader;
SET ROLE cognitive_reader;
SELECT alike(t.error('SELECT * FROM quarry.' || call), '42501: %', call) FROM unnest(ARRAY[
    $$train('own.n', 'pets')$$, $$train('closed.n', 'pets', '{kind}')$$, $$train('m', 'pets', '{kind}', replace => true)$$,
    $$train_tables('own.n', '{pets}')$$, $$import_model('own.n', 'lines')$$, $$similarity('m', 'cat', 'dog')$$,
    $$token('m', 'kind', 'cat')$$, $$most_similar('m', 'lion')$$]) call;
SELECT quarry.train('own.n', 'pets', '{kind}', dimensions => 2) \gset
SELECT table_owner_is('own', 'n', 'cognitive_reader'::name, 'the caller owns the model');
RESET ROLE;

GRANT SELECT ON m TO cognitive_reader;
SELECT quarry.train('m', 'pets', dimensions => 4, replace => true) \gset
CREATE FUNCTION ask() RETURNS float8 LANGUAGE plpgsql AS $$ BEGIN RETURN quarry.similarity('m', 'kind=cat', 'id=120'); END $$;
SET ROLE cognitive_reader;
SELECT isnt(ask(), NULL, 'a grant outlasts a replacement');
RESET ROLE;
REVOKE SELECT ON m FROM cognitive_reader;
SELECT isnt(ask(), NULL, 'the owner still asks');
SET ROLE cognitive_reader;
SELECT alike(t.error('SELECT ask()'), '42501: %', 'the same call site refuses a role whose grant is revoked');
RESET ROLE;

-- Row security.
GRANT SELECT ON m, pets TO cognitive_reader;
ALTER TABLE m ENABLE ROW LEVEL SECURITY;
ALTER TABLE pets ENABLE ROW LEVEL SECURITY;
CREATE POLICY some_tokens ON m USING (token <> current_setting('test.hidden'));
CREATE POLICY cats ON pets USING (kind = 'cat');
SET ROLE cognitive_reader;
SET LOCAL test.hidden = 'id=120';
SELECT is(ask(), NULL, 'a hidden token is unknown');
SELECT is(count(*) FILTER (WHERE token = 'id=120') || ' of ' || count(*), '0 of 39', 'no search finds it')
FROM quarry.most_similar('m', 'kind=cat', 99, 'id');
SELECT unalike(t.error($$SELECT quarry.most_similar('m', 'id=120x')$$), '%"id=120"%', 'and no hint names it');
SELECT is(array_agg(ask() IS NULL), '{t,f}', 'a policy may change its mind within a statement')
FROM (SELECT set_config('test.hidden', token, true) FROM unnest('{id=120,id=121}'::text[]) token OFFSET 0) s;
SELECT quarry.train('own.n', 'pets', dimensions => 2, replace => true) \gset
SELECT bag_eq($$SELECT value, count FROM own.n WHERE column_name = 'kind'$$, $$VALUES ('cat', 20::bigint)$$,
    'training sees only what policies allow');
RESET ROLE;

SELECT alike(t.error($$SET LOCAL transaction_read_only = on; SELECT quarry.train('n', 'pets')$$), '25006: %', 'a read-only transaction');

SELECT * FROM finish();
ROLLBACK;
