BEGIN;
SELECT no_plan();
SET search_path = public, quarry;

CREATE TABLE guide (id int PRIMARY KEY, name text, city text, phone text, stars numeric, photo bytea);
CREATE TABLE listing (phone varchar, code text PRIMARY KEY, city char(20), name text, stars numeric(4, 2), photo bytea, id int);
INSERT INTO guide VALUES (1, 'Café Zoë', 'New York', '212-555-0142', 4.5, 'x'), (2, 'The Grill', 'New York', NULL, NULL, 'y'),
    (3, 'Le Bernardin', NULL, NULL, NULL, 'y'), (4, NULL, ' ?', NULL, NULL, 'y'), (5, 'Qqq', NULL, NULL, NULL, 'y');
INSERT INTO listing VALUES ('(212) 555 0142', 'a', 'NEW YORK', ' cafe  zoe', 4.50, 'z', 11), (NULL, 'b', 'The Grill', 'New York', NULL, 'y', 12),
    (NULL, 'c', NULL, 'Le Bernadin', NULL, 'y', 13), (NULL, 'd', 'New York', 'The Diner', NULL, 'y', 14);
SELECT results_eq($$SELECT query_id, id, score > 0.999999, rank FROM match_rows_as(NULL::int, NULL::text, 'guide', 'listing')$$,
    $$VALUES (1, 'a', true, 1), (2, 'b', true, 1), (3, 'c', false, 1)$$,
    'case, accents, punctuation, scale and the wrong column change nothing, and rows that share nothing have no match');
SELECT results_eq($$SELECT id, rank FROM match_rows('guide', 'listing', 9, '{city}', key_column => 'id') WHERE query_id = 2$$,
    $$VALUES (11::bigint, 1), (14, 2)$$, 'columns, key_column, and ties in the order of the table');
SELECT results_eq($$SELECT query_id, id FROM match_rows('guide', 'guide', exclude_self => true)$$, 'VALUES (1::bigint, 2::bigint), (2, 1)', 'exclude_self');
SELECT results_eq($$SELECT query_id, id FROM match_rows('guide', 'guide') WHERE score > 0.999999$$,
    'SELECT id::bigint, id::bigint FROM guide WHERE id <> 4', 'without it a row matches itself');
CREATE VIEW repeated AS SELECT i / 20 AS id, 'same' AS name FROM generate_series(0, 39) i;
SELECT is(count(*) FILTER (WHERE id <> query_id), 80::bigint, 'all rows of the same key are excluded') FROM match_rows('repeated', 'repeated', 2, exclude_self => true);
CREATE VIEW nobody AS SELECT * FROM guide WHERE false;
SELECT is_empty($$SELECT FROM match_rows('guide', 'guide', 0) UNION ALL SELECT FROM match_rows('nobody', 'guide')
                  UNION ALL SELECT FROM match_rows('guide', 'nobody')$$, 'k = 0, and empty tables');

-- Against the definition in plain SQL, on records of skewed words.
SELECT setseed(0.75) \gset
CREATE TABLE records AS SELECT id, array_agg(translate(floor(100 * 200 ^ random())::text, '0123456789', 'aeioulnrst')) AS words
FROM generate_series(1, 1500) id, generate_series(0, 1 + id % 4) GROUP BY id;
CREATE VIEW asked AS SELECT id, array_to_string(words, ' ') AS line FROM records WHERE id <= 40;
CREATE VIEW known AS SELECT id, array_to_string(words, ' ') AS line FROM records WHERE id > 40;
CREATE TABLE weighted AS
WITH terms AS (
    SELECT id, term, sqrt(sum(square)::float8) AS root FROM records, unnest(words) WITH ORDINALITY w (word, place), LATERAL (
        SELECT 'word ' || word, 0.25 UNION ALL SELECT 'pair ' || words[place - 1] || ' ' || word, 0.25 WHERE place > 1
        UNION ALL SELECT substr(' ' || word || ' ', i, 3), 1 FROM generate_series(1, length(word)) i) t (term, square) GROUP BY 1, 2),
    raw AS (SELECT id, term, root * ln(1501 / (count(*) OVER (PARTITION BY term) + 0.5::float8)) AS weight FROM terms)
SELECT id, term, weight / sqrt(sum(weight ^ 2) OVER (PARTITION BY id)) AS weight FROM raw;
ANALYZE weighted;
CREATE TABLE scores AS SELECT a.id AS query_id, b.id, round(sum(a.weight * b.weight)::numeric, 9) AS score
FROM weighted a JOIN weighted b USING (term) WHERE a.id <= 40 AND a.id <> b.id GROUP BY 1, 2;
CREATE FUNCTION agrees(call text, condition text, k int) RETURNS text RETURN bag_eq(
    format('SELECT m.query_id::int, rank, round(m.score::numeric, 9), s.score FROM %s m LEFT JOIN scores s USING (query_id, id) WHERE query_id <= 40', call),
    format('SELECT query_id, rank::int, score AS reported, score FROM (SELECT *, row_number() OVER (PARTITION BY query_id ORDER BY score DESC) AS rank
            FROM scores WHERE %s) s WHERE rank <= %s', condition, k), call);
SELECT agrees(format($$match_rows('asked', 'known', %s)$$, k), 'id > 40', k) FROM unnest('{1,5,2000}'::int[]) k;
CREATE VIEW everyone AS TABLE asked UNION ALL TABLE known;
SET LOCAL work_mem = '64kB';
SELECT agrees($$match_rows('everyone', 'everyone', 2, exclude_self => true)$$, 'true', 2);

PREPARE typed AS SELECT count(*) FROM match_rows($1, $2, $3, $4, $5, $6, $7);
SELECT results_eq($$EXECUTE typed('guide', 'listing', 1, '{name}', false, 'id', 'id')$$, ARRAY[3::bigint], 'parameters');

CREATE TABLE other (id int, title text, photo bytea);
SELECT alike(t.error('SELECT * FROM ' || call), message || '%', call) FROM (VALUES
    ($$match_rows('guide', 'other')$$, '42703: "guide" and "other" share no column to compare'),
    ($$match_rows('guide', 'other', 1, '{name}')$$, '42703: column "name" of "other" does not exist'),
    ($$match_rows('guide', 'guide', 1, '{}')$$, '22023: columns must not be empty'),
    ($$match_rows('guide', 'guide', 1, '{name,NULL}')$$, '22004: columns must not contain a NULL'),
    ($$match_rows('guide', 'guide', -1)$$, '22023: k must be at least 0'),
    ($$match_rows('guide', 'listing')$$, '42804: key column "code" % Call quarry.match_rows_as(NULL::integer, NULL::text, ''guide'', ''listing'', ')
) bad (call, message);

CREATE ROLE matcher;
GRANT SELECT (id, name) ON guide TO matcher;
SET ROLE matcher;
SELECT alike(t.error($$SELECT match_rows('guide', 'guide')$$), '42501: %', 'a column that is not granted is refused');
SELECT is(count(*), 4::bigint, 'and is not needed if columns leaves it out') FROM match_rows('guide', 'guide', 1, '{name}');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
