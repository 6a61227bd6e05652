BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;

-- Three kinds of customer, each with its own plan, region and spending; colour is noise.
CREATE TABLE people AS
SELECT id, 'plan ' || id % 3 AS plan,
       (ARRAY['north', 'south', 'west'])[1 + CASE WHEN id % 17 = 0 THEN (id + 1) % 3 ELSE id % 3 END] AS region,
       (ARRAY['red', 'green', 'blue', 'grey', NULL])[1 + id % 5] AS colour,
       id % 3 * 1000 + id / 2.0 AS spend, id % 2 = 0 AS active, id % 4 AS children,
       date '2020-01-01' + id AS joined, ARRAY['tag' || id % 3, 'tag' || 3 + id % 7] AS tags,
       format('Likes %s, and orders %s every week.', (ARRAY['tea', 'Coffee', 'milk'])[1 + id % 3],
              (ARRAY['cake', 'bread'])[1 + id % 2]) AS note
FROM generate_series(1, 600) id;
SELECT is(quarry.train('m', 'people', dimensions => 24, epochs => 20)::text, 'm', 'train returns the model');

-- Tokens.
SELECT bag_eq($$SELECT token, value, count FROM m WHERE column_name IN ('colour', 'active', 'children')$$,
    $$SELECT name || '=' || coalesce(value, 'NULL'), value, count(*) FROM people,
          LATERAL (VALUES ('colour', colour), ('active', active::text), ('children', children::text)) v (name, value)
      GROUP BY 1, 2$$, 'a token for each value and for NULL, with its count');
SELECT bag_eq($$SELECT value, count FROM m WHERE column_name = 'tags'$$,
    'SELECT unnest(tags), count(*) FROM people GROUP BY 1', 'a token for each element');
SELECT bag_eq($$SELECT value FROM m WHERE column_name = 'note'$$,
    '{likes,tea,coffee,milk,and,orders,cake,bread,every,week}'::text[], 'a token for each word');
SELECT bag_eq($$SELECT value::int FROM m WHERE column_name = 'id'$$, 'SELECT id FROM people', 'and for each key');
SELECT bag_eq($$SELECT count, (SELECT count(*) FROM people WHERE spend <@ value::numrange) AS inside FROM m WHERE column_name = 'spend'
                UNION ALL
                SELECT count, (SELECT count(*) FROM people WHERE joined <@ value::daterange) FROM m WHERE column_name = 'joined'$$,
    'SELECT 60::bigint AS count, 60::bigint AS inside FROM generate_series(1, 20)', 'bins are deciles, named by their range');
SELECT is_empty($$SELECT FROM people WHERE (spend <@ split_part(quarry.token('m', 'spend', spend::text), '=', 2)::numrange) IS NOT TRUE$$,
    'every number finds its bin');
SELECT is(quarry.token('m', name, value), token, format('token of %s %L', name, value)) FROM (VALUES
    ('spend', '-5', 'spend=[1.5,91.5)'), ('spend', '[1.5,91.5)', 'spend=[1.5,91.5)'), ('spend', 'much', NULL),
    ('spend', 'NaN', NULL), ('joined', 'Jan 5, 2020', 'joined=[2020-01-02,2020-03-02)'), ('joined', '2020-13-45', NULL),
    ('children', '2.0', 'children=2'), ('children', '9', NULL), ('active', 't', 'active=true'),
    ('colour', NULL, 'colour=NULL'), ('colour', 'NULL', NULL), ('plan', NULL, NULL), ('note', 'COFFEE', 'note=coffee')
) cases (name, value, token);
SELECT is(quarry.embedding('m', typed), (SELECT vector FROM m WHERE token = meant), typed || ' means ' || meant) FROM (VALUES
    ('north', 'region=north'), ('spend=10', 'spend=[1.5,91.5)'), ('17', 'id=17'), ('10.25', 'spend=[1.5,91.5)'),
    ('2020-01-05', 'joined=[2020-01-02,2020-03-02)'), ('Coffee', 'note=coffee'), ('99999', 'nothing')
) cases (typed, meant);

-- Meaning.
SELECT is_empty($$SELECT FROM generate_series(1, 600, 23) id, quarry.most_similar('m', 'id=' || id, 5) s
                  WHERE s.value::int % 3 <> id % 3$$, 'similar rows are of one kind');
SELECT results_eq($$SELECT s.value FROM generate_series(0, 2) i, quarry.most_similar('m', 'plan ' || i, 1, 'region') s$$,
    '{north,south,west}'::text[], 'values that occur together are similar');
SELECT is((SELECT value FROM quarry.analogy('m', 'plan 0', 'north', 'plan 2', 1, method => method)), 'west', method)
FROM unnest('{3cosadd,3CosMul}'::text[]) method;
SELECT is(quarry.odd_one_out('m', '{id=3,33,id=4,63}'), 'id=4', 'the odd one out, as it was given');
CREATE VIEW learnt AS SELECT min(cardinality(vector) - (profile #>> '{0,width}')::int) AS dimensions FROM m;
SELECT is_empty('SELECT FROM m, learnt WHERE count > 1 AND 0 <> ANY (vector[dimensions + 1:])', 'a value has no features');
SELECT cmp_ok(max(abs(k.x - mean)), '<', 1e-6::float8, 'a key starts with the mean of its row''s values') FROM
    (SELECT i, avg(x) AS mean FROM m, unnest(vector) WITH ORDINALITY u (x, i)
     WHERE token = ANY ('{plan=plan 1,region=south,colour=green,active=false,children=1,tags=tag1,tags=tag4,note=likes,
                          note=coffee,note=and,note=orders,note=bread,note=every,note=week}'::text[]
                        || quarry.token('m', 'spend', '1000.5') || quarry.token('m', 'joined', '2020-01-02')) GROUP BY i) row
    JOIN unnest(quarry.embedding('m', 'id=1')) WITH ORDINALITY k (x, i) USING (i), learnt WHERE i <= dimensions;
SELECT is_empty($$SELECT FROM people p WHERE (quarry.embed_row('m', p) <-> quarry.embedding('m', 'id=' || id) < 1e-5) IS NOT TRUE$$,
    'embed_row gives a row of the source its key''s vector');
SELECT cmp_ok(quarry.embed_row('m', r) <-> quarry.embed_row('m', known), '=', 0::float8,
    'it matches columns by name, and skips what it does not know')
FROM (SELECT 'x' AS other, '10'::text AS spend, 'pink' AS colour, 9999 AS id) r, (SELECT 10.0 AS spend) known;
SELECT is(quarry.embed_row('m', r), NULL, 'and gives NULL if that is all') FROM (SELECT 'pink' AS colour) r;

-- Every function against its definition in plain SQL.
CREATE VIEW unit AS SELECT token, column_name, value, count, vector,
    ARRAY(SELECT x / sqrt(quarry.inner_product(vector, vector)) FROM unnest(vector) x) AS u FROM m;
CREATE FUNCTION cos(a real[], b text) RETURNS float8 LANGUAGE sql
    RETURN 1 - (a <=> (SELECT vector FROM m WHERE token = b));
CREATE FUNCTION mix(tokens text[], weights float8[]) RETURNS real[] LANGUAGE sql
    RETURN ARRAY(SELECT sum(w * x) FROM unnest(tokens, weights) t (token, w) JOIN unit USING (token),
                 unnest(u) WITH ORDINALITY e (x, i) GROUP BY i ORDER BY i);
CREATE FUNCTION best(call text, score text, inputs text[], among text, k int, direction text DEFAULT 'DESC')
RETURNS text LANGUAGE sql RETURN results_eq(
    format('SELECT round(similarity::numeric, 5), (SELECT round((%s)::numeric, 5) FROM m WHERE m.token = s.token AND m.value IS NOT DISTINCT FROM s.value)
            FROM quarry.%s s', score, call),
    format('SELECT r, r FROM (SELECT round((%s)::numeric, 5) r FROM m WHERE token <> ALL (%L) AND %L IN (column_name, ''*'')
            ORDER BY 1 %s LIMIT %s) s', score, inputs, among, direction, k), call);
CREATE FUNCTION all_searches(model text) RETURNS SETOF text LANGUAGE sql AS $f$
    SELECT best(replace(call, 'MODEL', quote_literal(model)), score, inputs::text[], among, k, direction) FROM (VALUES
        ($$most_similar(MODEL, 'id=7')$$, $$cos(vector, 'id=7')$$, '{id=7}', 'id', 10, 'DESC'),
        ($$most_similar(MODEL, 'id=7', 9999, '*')$$, $$cos(vector, 'id=7')$$, '{id=7}', '*', 9999, 'DESC'),
        ($$most_similar(MODEL, 'id=7', among => 'colour')$$, $$cos(vector, 'id=7')$$, '{}', 'colour', 10, 'DESC'),
        ($$least_similar(MODEL, 'north', 30, 'id')$$, $$cos(vector, 'region=north')$$, '{}', 'id', 30, ''),
        ($$least_similar(MODEL, 'north')$$, $$cos(vector, 'region=north')$$, '{region=north}', 'region', 10, ''),
        ($$analogy(MODEL, 'north', 'id=9', 'west')$$, $$1 - (vector <=> (SELECT mix('{region=north,id=9,region=west}', '{-1,1,1}')))$$,
            '{id=9}', 'id', 10, 'DESC'),
        ($$analogy(MODEL, 'north', 'id=9', 'west', 7, '*', '3cosmul')$$,
            $$(1 + cos(vector, 'id=9')) * (1 + cos(vector, 'region=west')) / 4 / ((1 + cos(vector, 'region=north')) / 2 + 1e-6)$$,
            '{region=north,id=9,region=west}', '*', 7, 'DESC'),
        ($$semantic_cluster(MODEL, '{id=5,id=8,id=10}', 4)$$, $$1 - (vector <=> (SELECT mix('{id=5,id=8,id=10}', '{1,1,1}')))$$,
            '{id=5,id=8,id=10}', 'id', 4, 'DESC'),
        ($$semantic_cluster(MODEL, '{red,north,colour=red}')$$, $$1 - (vector <=> (SELECT mix('{colour=red,region=north}', '{2,1}')))$$,
            '{colour=red,region=north}', '*', 10, 'DESC')
    ) cases (call, score, inputs, among, k, direction) $f$;
SELECT all_searches('m');
SELECT results_eq($$SELECT token, round(contribution::numeric, 9) FROM quarry.explain_similarity('m', 'id=7', 'id=22', 6)$$,
    $$SELECT token COLLATE "default", round(least(cos(vector, 'id=7'), cos(vector, 'id=22'))::numeric, 9) FROM m
      WHERE column_name <> 'id' ORDER BY 2 DESC LIMIT 6$$, 'explain_similarity');
SELECT is(quarry.similarity('m', 'id=7', 'north'), quarry.cosine_similarity(a.vector, b.vector), 'similarity')
FROM m a, m b WHERE a.token = 'id=7' AND b.token = 'region=north';
SELECT cmp_ok(max(abs(quarry.commonality('m', token) - 1 / (1 + ln(most / count)))), '<', 1e-12::float8, 'commonality of a value')
FROM (SELECT *, max(count) OVER (PARTITION BY column_name)::float8 AS most FROM m) s WHERE count > 1;

-- The restriction is inside the scan.
SELECT count(*) FROM quarry.most_similar('m', 'id=7', 2, 'region') \gset
SELECT is(rows_rescored, 3::bigint, 'a search among three tokens scores three') FROM quarry.last_job;

-- Copies, in any order of rows and with any indexes.
CREATE TABLE bare AS SELECT * FROM m;
SELECT all_searches('bare');
CREATE TABLE mixed (LIKE m INCLUDING ALL);
INSERT INTO mixed SELECT * FROM m ORDER BY md5(token);
SELECT all_searches('mixed');
CREATE INDEX ON bare USING quarry (vector) INCLUDE (token, column_name);
SELECT results_eq($$SELECT * FROM quarry.most_similar('bare', 'id=7', 2, 'region')$$,
    $$SELECT * FROM quarry.most_similar('m', 'id=7', 2, 'region')$$, 'an index that does not start with the column is passed over');

-- Unknown tokens and NULLs.
SELECT is(num_nonnulls(quarry.similarity('m', 'north', 'east'), quarry.commonality('m', 'region=east'),
    quarry.embedding('m', ''), quarry.odd_one_out('m', '{north,east,west}'), quarry.odd_one_out('m', '{north,NULL,west}'),
    quarry.odd_one_out('m', '{}'), quarry.similarity('m', NULL, 'north'), quarry.token(NULL, 'region', 'north'),
    quarry.token('m', NULL, 'north'), quarry.embed_row('m', NULL::people)), 0, 'scalar functions give NULL');
SELECT is_empty('SELECT * FROM quarry.' || call, call) FROM unnest(ARRAY[$$most_similar('m', NULL)$$,
    $$most_similar('m', 'north', 0, 'id')$$, $$analogy('m', 'north', NULL, 'west')$$, $$semantic_cluster('m', NULL)$$,
    $$analogy('m', 'north', 'id=1', 'west', 0, method => '3cosmul')$$, $$explain_similarity('m', NULL, 'id=1')$$]) call;

PREPARE typed AS SELECT quarry.similarity($1, $2, $3) IS NOT NULL AND quarry.commonality($1, $2) IS NOT NULL
    AND quarry.odd_one_out($1, $4) IS NOT NULL AND quarry.embedding($1, $2) IS NOT NULL AND quarry.token($1, $5, $2) IS NOT NULL
    AND quarry.embed_row($1, (SELECT p FROM people p LIMIT 1)) IS NOT NULL
    AND (SELECT count(*) = 1 FROM quarry.most_similar($1, $2, $6, $5), quarry.least_similar($1, $2, $6, $5) l,
         quarry.analogy($1, $2, $3, $2, $6, $5, $7) a, quarry.semantic_cluster($1, $4, $6, $5) c,
         quarry.explain_similarity($1, $2, $3, $6) e);
SELECT results_eq($$EXECUTE typed('m', 'north', 'west', '{north,west}', 'region', 1, '3cosadd')$$, ARRAY[true], 'parameters');
PREPARE training AS SELECT quarry.train($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)::text;
SELECT results_eq($$EXECUTE training('"Odd name"', 'people', '{spend,plan}', 'joined', '{plan}', 3, 1, 2, 201, -1, false)$$,
    ARRAY['"Odd name"'], 'and of train');
SELECT bag_eq($$SELECT column_name, count(*), max(count), min(cardinality(vector)) FROM "Odd name" GROUP BY 1$$,
    $$VALUES ('joined', 600::bigint, 1::bigint, 3), ('spend', 2, 300, 3), ('plan', 1, 600, 3)$$,
    'the key is there whatever columns and min_count say');

-- One seed, one model.
CREATE FUNCTION digest(model regclass) RETURNS text LANGUAGE sql
    RETURN t.value(format($$SELECT md5(string_agg(token || count || vector::text, ',' ORDER BY token)) FROM %s$$, model));
SET LOCAL quarry.threads = 1;
CREATE VIEW reversed AS SELECT note, tags, joined, children, active, spend, colour, region, plan, id FROM people ORDER BY id DESC;
SET LOCAL DateStyle = German;
SELECT is(digest(quarry.train('same', 'reversed', dimensions => 24, epochs => 20)), digest('m'),
    'neither the order of rows and columns nor DateStyle matters');
RESET DateStyle;
SELECT isnt(digest(quarry.train('same', 'people', dimensions => 24, epochs => 20, seed => 1, replace => true)), digest('m'),
    'the seed does');
CREATE TABLE many AS SELECT id, 'user ' || id / 2 AS pair, 'c' || id % 5000 AS shop, id % 3 AS kind FROM generate_series(1, 30000) id;
SELECT quarry.train('roomy', 'many', dimensions => 2, epochs => 1) \gset
SET LOCAL maintenance_work_mem = '1MB';
SELECT is(digest(quarry.train('tight', 'many', dimensions => 2, epochs => 1)), digest('roomy'), 'nor does spilling');
SELECT bag_eq($$SELECT value, count FROM tight WHERE column_name = 'pair'$$, 'SELECT pair, count(*) FROM many GROUP BY 1', 'which counts right');

-- Many lookups are served by one scan. HOT updates and deleted rows must not mislead it.
UPDATE tight SET vector = ARRAY[count, length(token)] WHERE token LIKE '%7';
DELETE FROM tight WHERE token LIKE '%8';
CREATE FUNCTION wrong_embeddings() RETURNS TABLE (wrong bigint, scans bigint) LANGUAGE plpgsql AS $$
BEGIN
    CREATE TEMP TABLE expected AS SELECT token, tight.vector FROM roomy LEFT JOIN tight USING (token)
        WHERE token NOT LIKE 'pair=%';
    scans := -pg_stat_get_xact_numscans('tight_pkey'::regclass);
    wrong := count(*) FROM expected WHERE quarry.embedding('tight', token) IS DISTINCT FROM vector;
    scans := scans + pg_stat_get_xact_numscans('tight_pkey'::regclass);
    DROP TABLE expected;
    RETURN NEXT;
END $$;
SELECT results_eq('SELECT wrong, scans < 5000 FROM wrong_embeddings()', 'VALUES (0::bigint, true)',
    'many lookups find the visible vectors, mostly without the index');
SELECT format('DROP INDEX %I', indexname) FROM pg_indexes WHERE tablename = 'tight' AND indexdef ~ 'USING quarry' \gexec
INSERT INTO tight SELECT 'more' || i, 'more', i, 1, '{1,1}' FROM generate_series(1, 70000) i;
SET LOCAL work_mem = '64kB';
SELECT results_eq('SELECT wrong, scans >= 35000 FROM wrong_embeddings()', 'VALUES (0::bigint, true)',
    'and through it if their places would not fit the memory');
RESET work_mem;
RESET maintenance_work_mem;

-- Values and names that could be mistaken for others.
CREATE TABLE odd AS SELECT row_number() OVER () + 9007199254740992 AS id, a, 'c' AS "a=b", 'x' AS "'; %s ""--"
FROM unnest(ARRAY[NULL, 'NULL', '"NULL"', '', 'b=c', E'\\ \n''', repeat('é', 3000) || 1, repeat('é', 3000) || 2]) a, generate_series(1, 2);
SELECT quarry.train('odd_model', 'odd', dimensions => 4) \gset
SELECT is(count(DISTINCT quarry.token('odd_model', 'a', a)), 8::bigint, 'each value has its own token') FROM odd;
SELECT bag_eq($$SELECT value FROM odd_model WHERE column_name = 'a' AND value LIKE 'é%' IS NOT TRUE$$,
    $$SELECT DISTINCT a FROM odd WHERE a LIKE 'é%' IS NOT TRUE$$, 'and is kept as it is, unless it is long');
SELECT bag_eq($$SELECT token, value FROM quarry.most_similar('odd_model', 'id=9007199254740993', 99, '*')$$,
    $$SELECT token, value FROM odd_model WHERE token <> 'id=9007199254740993'$$, 'searches give the same values');
SELECT is(quarry.token('odd_model', 'a=b', 'c'), '"a=b"=c', 'a name with = is quoted');
SELECT is(quarry.token('odd_model', 'id', '9007199254741009'), NULL, 'a large key is not rounded to another');
SELECT is(quarry.token('odd_model', 'id', '9007199254740996.5'), NULL, 'nor is a number between two');
CREATE TABLE scaled AS SELECT (1e20 + i)::numeric(30, 2) AS id, (i % 3 * 1e-7)::numeric(12, 9) AS rate FROM generate_series(1, 9) i;
SELECT quarry.train('scaled_model', 'scaled', dimensions => 2) \gset
SELECT is(ARRAY[count(quarry.embedding('scaled_model', 'id=' || id)), count(quarry.token('scaled_model', 'rate', rate::text))],
    '{9,9}', 'a numeric is found as SQL writes it, with the zeros of its scale') FROM scaled;

CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE DOMAIN score AS real;
CREATE TABLE kinds AS SELECT i AS id, (i / 10.0)::score AS score, i::money AS price, 'glad'::mood, 'ab'::char(5) AS code,
    timestamptz '2020-01-01 00:00+00' + i * interval '1 hour' AS seen, i * interval '7 hours' AS wait,
    time '10:00' + i * interval '1 min' AS clock, '{"a": 1}'::json AS doc, '\x01'::bytea AS raw, point(1, 2),
    CASE i WHEN 1 THEN 'NaN' WHEN 2 THEN '-Infinity' ELSE i::float8 END AS wild, '{{7,NULL},{7,8}}'::int[] AS grid,
    CASE WHEN i < 3 THEN 'infinity' ELSE '294276-12-31 23:59:59.999999' END::timestamp AS far, NULL::int AS void
FROM generate_series(1, 20) i;
SET LOCAL TimeZone = 'Asia/Tokyo';
SET LOCAL IntervalStyle = iso_8601;
SET LOCAL bytea_output = escape;
SELECT quarry.train('kinds_model', 'kinds', bins => 2, dimensions => 4) \gset
SELECT bag_eq($$SELECT token FROM kinds_model WHERE column_name <> 'id'$$, ARRAY[
    'score=[0.1,1.1)', 'score=[1.1,2]', 'price=[1,11)', 'price=[11,20]', 'mood=glad', 'code=ab',
    'seen=[2020-01-01 01:00:00+00,2020-01-01 11:00:00+00)', 'seen=[2020-01-01 11:00:00+00,2020-01-01 20:00:00+00]',
    'wait=[07:00:00,3 days 05:00:00)', 'wait=[3 days 05:00:00,5 days 20:00:00]', 'clock=[10:01:00,10:11:00)',
    'clock=[10:11:00,10:20:00]', 'doc={"a": 1}', 'raw=\x01', 'point=(1,2)', 'wild=NaN', 'wild=-Infinity', 'wild=[3,12)',
    'wild=[12,20]', 'grid=7', 'grid=8', 'grid=NULL', 'far=infinity',
    'far=[294276-12-31 23:59:59.999999,294276-12-31 23:59:59.999999]', 'void=NULL'], 'types, whatever the settings');
SELECT is(quarry.token('kinds_model', 'score', '1.1'), 'score=[1.1,2]', 'a real on an edge');
SELECT is_empty($$SELECT FROM kinds k WHERE (quarry.embed_row('kinds_model', k) <-> quarry.embedding('kinds_model', 'id=' || id) < 1e-5) IS NOT TRUE$$,
    'embed_row reads them alike');

-- Several tables: makers are alike only by what is bought of them, two joins away.
CREATE TABLE maker (id int PRIMARY KEY, name text, parent int REFERENCES maker);
CREATE TABLE product (code text PRIMARY KEY, maker bigint REFERENCES maker);
CREATE TABLE sale (product text REFERENCES product, season text, secret text);
INSERT INTO maker SELECT i, 'maker ' || i, CASE WHEN i = 12 THEN 9 END FROM generate_series(1, 12) i;
INSERT INTO product SELECT 'p' || i, 1 + i % 12 FROM generate_series(1, 60) i;
INSERT INTO sale SELECT code, 'season ' || maker % 3, 'x' FROM product, generate_series(1, 8);
SELECT quarry.train_tables('shop', '{sale,maker,product,sale}', '{sale.season,maker.name}', dimensions => 16) \gset
SELECT bag_eq('SELECT column_name, count(*), sum(count)::int FROM shop GROUP BY 1',
    $$VALUES ('maker.id', 12::bigint, 73), ('maker.name', 12, 12), ('maker.parent', 1, 11), ('product.code', 60, 540), ('sale.season', 3, 480)$$,
    'a foreign key''s value is the token of the key');
SELECT is_empty($$SELECT id FROM maker, quarry.most_similar('shop', 'maker.id=' || id, 99) s GROUP BY id
                  HAVING avg(similarity) FILTER (WHERE s.value::int % 3 = id % 3) <= avg(similarity)$$,
    'meaning flows between tables');
SELECT is(ARRAY[quarry.token('shop', 'product.maker', '3'), quarry.token('shop', 'maker.parent', '3'), quarry.token('shop', 'maker.parent', NULL)],
    '{maker.id=3,maker.id=3,maker.parent=NULL}', 'a foreign key may be named');
SELECT results_eq($$SELECT * FROM quarry.most_similar('shop', 'sale.product=p1', 3, 'product.maker')$$,
    $$SELECT * FROM quarry.most_similar('shop', 'p1', 3, 'maker.id')$$, 'in a search too');
SELECT is((quarry.embed_row('shop', p))[:4], (quarry.embedding('shop', 'maker.id=2'))[:4], 'a row is of its own table') FROM product p WHERE code = 'p1';

-- Pretrained vectors.
CREATE TABLE lines (line text);
INSERT INTO lines VALUES (E'\uFEFF10 2\r'), (''), ('  5 5'), (NULL), (E'king\t1\t0 \r'), ('"  0.5 -2e0'), ('\ +1 1e-60'), ('naïve 3 4'),
    ('king 9 9'), ('. . . 0 1'), ('a=b -1 0'), ('NULL 0 0'), ('12 1 1');
SELECT quarry.import_model('words', 'lines') \gset
SELECT bag_eq('SELECT token, value, vector FROM words', $$SELECT w, w AS value, v::real[] FROM (VALUES ('king', '{1,0}'), ('"', '{0.5,-2}'),
    ('\', '{1,0}'), ('naïve', '{3,4}'), ('. . .', '{0,1}'), ('a=b', '{-1,0}'), ('NULL', '{0,0}'), ('12', '{1,1}')) t (w, v)$$, 'import_model');
SELECT results_eq($$SELECT value, similarity FROM quarry.least_similar('words', 'king', 2)$$,
    $$VALUES ('a=b', -1::float8), ('. . .', 0)$$, 'words are their own values');
SELECT is(array_agg(token), ARRAY['. . .', 'naïve', '12', '\', 'a=b', 'NULL'], '3cosmul puts a vector of zeros last')
FROM quarry.analogy('words', '"', 'king', 'king', 9, method => '3cosmul');
SELECT cmp_ok(abs(quarry.commonality('words', 'king') - 5.5 / sqrt(5.5 ^ 2 + 4 ^ 2)), '<', 1e-6::float8, 'a word is as common as it is near their centroid');
SELECT is(quarry.token('words', 'word', 'naïve'), 'naïve', 'their column is named word');

-- Replacing.
CREATE VIEW on_words AS SELECT count(*) FROM words;
CREATE TABLE seen (step int, similarity float8);
DO $$ BEGIN
    FOR step IN 1..4 LOOP
        BEGIN
            IF step = 2 THEN
                TRUNCATE lines;
                INSERT INTO lines VALUES ('king 1 0'), ('naïve 0 1');
                PERFORM quarry.import_model('words', 'lines', true);
            ELSIF step = 3 THEN
                UPDATE words SET vector = '{1,0}';
            END IF;
            DECLARE found float8 := quarry.similarity('words', 'king', 'naïve');
            BEGIN
                IF step = 3 THEN RAISE no_data_found USING MESSAGE = found; END IF;
                INSERT INTO seen VALUES (step, found);
            END;
        EXCEPTION WHEN no_data_found THEN INSERT INTO seen VALUES (step, SQLERRM::float8);
        END;
    END LOOP;
END $$;
SELECT is(array_agg(similarity ORDER BY step), '{0.6,0,1,0}', 'one call site follows a replacement, an update and a rollback') FROM seen;
SELECT is(count, 2::bigint, 'views of a model stay') FROM on_words;
ALTER TABLE words RENAME TO renamed;
DELETE FROM renamed WHERE token = 'naïve';
SELECT is_empty($$SELECT * FROM quarry.most_similar('renamed', 'king')$$, 'a model can be renamed, and rows deleted');
SELECT is((SELECT count(*) FROM quarry.most_similar(quarry.train('pg_temp.brief', 'people', epochs => 1), 'north')), 2::bigint,
    'a temporary model, searched by the statement that trains it');

SELECT * FROM finish();
ROLLBACK;
