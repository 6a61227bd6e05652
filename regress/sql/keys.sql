BEGIN;
SELECT no_plan();

CREATE TABLE words (word text PRIMARY KEY, v real[]);
INSERT INTO words VALUES ('east', '{1,0}'), ('north', '{0,1}'), ('o''east', '{2,1}');
CREATE TABLE "Odd ""Name" ("the key" uuid PRIMARY KEY, "the vector" real[]);
INSERT INTO "Odd ""Name" VALUES (md5('a')::uuid, '{0,3}');

SELECT results_eq($$SELECT id FROM quarry.knn_as(NULL::text, 'words', '{1,0}')$$,
    $$VALUES ('east'), ('o''east'), ('north')$$, 'knn_as returns a text key');
SELECT results_eq($$SELECT query_id, id, rank FROM quarry.knn_join_as(NULL::text, NULL::uuid, 'words', '"Odd ""Name"')$$,
    $$SELECT word, md5('a')::uuid, 1 FROM words$$, 'knn_join_as returns keys of two types');
SELECT results_eq($$SELECT query_id, id FROM quarry.knn_join_as(NULL::text, NULL::text, 'words', 'words', 1, exclude_self => true)$$,
    $$VALUES ('east', 'o''east'), ('north', 'o''east'), ('o''east', 'east')$$, 'exclude_self compares text keys');
SELECT results_eq($$SELECT id FROM quarry.knn_as(NULL::text, '"Odd ""Name"', '{1,1}')$$,
    $$SELECT md5('a')::uuid::text$$, 'a key is cast as in an assignment');
SELECT is(t.error($$SELECT quarry.knn('words', '{1,0}')$$),
    $$42804: key column "word" of "words" has type text, but quarry.knn returns bigint | Call quarry.knn_as(NULL::text, 'words', ...).$$,
    'the plain form shows the call to make');
SELECT alike(t.error($$SELECT quarry.knn_join('words', '"Odd ""Name"')$$),
    $$%Call quarry.knn_join_as(NULL::text, NULL::uuid, 'words', '"Odd ""Name"', ...).$$,
    'and so does the join');
SELECT alike(t.error($$SELECT quarry.knn_as(NULL::uuid, 'words', '{1,0}')$$),
    '42804: %cannot be returned as uuid | Pass NULL::text%', 'a type that the key does not have');
SELECT alike(t.error($$SELECT quarry.knn_join_as(NULL::text, NULL::uuid, 'words', '"Odd ""Name"', exclude_self => true)$$),
    '42883: keys of types text and uuid cannot be compared%', 'exclude_self needs comparable keys');
CREATE DOMAIN short AS text CHECK (length(VALUE) < 5);
SELECT alike(t.error($$SELECT quarry.knn_as(NULL::short, 'words', '{1,0}')$$), '23514%', 'a domain is checked');

-- Every way that a value is stored, from a scan, from the heap and from INCLUDE.
CREATE TYPE pair AS (a int, b text);
CREATE FUNCTION key_survives(type regtype, value text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    search text := format('SELECT id::text FROM quarry.knn_as(NULL::%s, ''typed'', ''{1}'', 1)', type);
    expected text := format('SELECT %L::%s::text', value, type);
BEGIN
    EXECUTE format('CREATE TABLE typed AS SELECT %L::%s AS id, ''{1}''::real[] AS v', value, type);
    RETURN NEXT results_eq(search, expected, type || ' from a scan');
    CREATE INDEX ON typed USING quarry (v) INCLUDE (id);
    RETURN NEXT results_eq(search, expected, type || ' through an index');
    DROP TABLE typed;
END $$;
SELECT key_survives(type::regtype, value) FROM (VALUES
    ('boolean', 't'), ('smallint', '-5'), ('date', '2020-02-29'), ('float8', '-0.5'), ('name', 'n'),
    ('numeric', '1.50'), ('text', ''), ('varchar', repeat('long ', 4000)), ('int[]', '{1,NULL}'),
    ('pair', '(1,x)'), ('jsonb', '{"a": 1}'), ('interval', '1 day')) keys (type, value);

CREATE DOMAIN code AS smallint;
CREATE TABLE small AS SELECT (-7)::code AS id, '{1}'::real[] AS v;
SELECT is((SELECT id FROM quarry.knn('small', '{1}')), -7::bigint, 'any integer key becomes a bigint');

-- Which columns.
CREATE TABLE both_keys (id int, number int PRIMARY KEY, gone real[], v real[]);
ALTER TABLE both_keys DROP COLUMN gone;
INSERT INTO both_keys VALUES (1, 2, '{1}');
SELECT is((SELECT id FROM quarry.knn('both_keys', '{1}')), 2::bigint, 'the primary key comes before id');
SELECT is((SELECT id FROM quarry.knn('both_keys', '{1}', key_column => 'id')), 1::bigint, 'key_column comes first');
CREATE TABLE vague (a int, b int, x real[], y float8[], PRIMARY KEY (a, b));
CREATE SEQUENCE counter;

SELECT alike(t.error('SELECT quarry.' || call), message, call) FROM (VALUES
    ($$knn('vague', '{1}')$$, '42702: "vague" has several columns of vectors: "x", "y" | Name one with vector_column.'),
    ($$knn_join('vague', 'small')$$, '42702: %Name one with query_vector_column.'),
    ($$knn('vague', '{1}', 1, 'x')$$, '42703: %no column named "id" | Its columns are "a", "b", "x", "y". |%key_column.'),
    ($$knn('vague', '{1}', 1, 'z')$$, '42703: column "z" of "vague" does not exist'),
    ($$knn('vague', '{1}', 1, 'x', 'ctid')$$, '42703: column "ctid" of "vague" does not exist'),
    ($$knn('vague', '{1}', 1, 'a')$$, '42804: column "a" of "vague" has type integer%'),
    ($$knn('vague', '{1}', 1, '%s%n"; --')$$, '42703: column "\%s\%n"; --" of "vague" does not exist'),
    ($$knn('pg_am', '{1}')$$, '42703: "pg_am" has no column of vectors%'),
    ($$knn('counter', '{1}')$$, '42809: "counter" is not a table%'),
    ($$knn('words_pkey', '{1}')$$, '42809: "words_pkey" is not a table%'),
    ($$knn(0, '{1}')$$, '42P01: relation with OID 0 does not exist'),
    ($$knn(NULL, '{1}')$$, '22004: source must not be NULL'),
    ($$knn('small', '{1}', NULL)$$, '22004: k must not be NULL'),
    ($$knn('small', '{1}', -1)$$, '22023: k must be at least 0, not -1'),
    ($$knn('small', '{1}', metric => 'manhattan')$$, '22023: unknown metric "manhattan" | The metrics are%'),
    ($$knn_join(NULL, 'small')$$, '22004: queries must not be NULL'),
    ($$knn_join('small', 'small', exclude_self => NULL)$$, '22004: exclude_self must not be NULL'),
    ($$prewarm('words_pkey')$$, '42809: "words_pkey" is not a quarry index%'),
    ($$evict('words')$$, '42809: "words" is not a quarry index%'),
    ($$evict(0)$$, '42P01: %')
) bad (call, message);

SELECT finish();
ROLLBACK;
