BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;
SET LOCAL quarry.threads = 1;

-- The kind decides the amount and, but for a seventh of the rows, the channel.
CREATE TABLE pay AS
SELECT i AS id, (ARRAY['food', 'fuel', 'rent'])[1 + i % 3] AS kind,
       (ARRAY['card', 'app', 'wire'])[1 + (i + (i % 7 = 0)::int) % 3] AS channel,
       (ARRAY['NO', 'SE', 'DK'])[1 + i * 7 % 11 % 3] AS country, (20 + i % 3 * 300 + i * 17 % 100)::numeric AS amount,
       'receipt ' || i AS receipt
FROM generate_series(1, 3000) i;
INSERT INTO pay VALUES (9000, 'rent', 'wire', 'NO', 715, 'a'), (9001, 'rent', 'wire', 'NO', 99000000, 'b'),
    (9002, 'casino', 'crypto', 'KP', 99000000, 'c'), (9003, 'food', 'app', 'NO', 680, 'd'),
    (9004, 'fuel', 'app', 'KR', 370, 'e'), (9005, 'fuel', 'app', 'NO', NULL, 'f');

-- Unusual rows.
CREATE FUNCTION oddest(seed int) RETURNS int[] LANGUAGE sql AS $$
    SELECT quarry.train('m', 'pay', epochs => 2, seed => seed, replace => true);
    SELECT array_agg(id) FROM (SELECT id FROM pay ORDER BY quarry.commonality('m'::text::regclass, 'id=' || id) LIMIT 5) s $$;
SELECT ok(ids[:2] = '{9002,9001}' AND ids @> '{9003,9004,9005}',
    'rare values, extreme numbers and odd combinations come first with seed ' || seed)
FROM generate_series(0, 2) seed, oddest(seed) ids;
SELECT cmp_ok(quarry.similarity('m', 'id=9000', 'id=9001'), '<', 0.7::float8, 'magnitude counts beyond the last bin');
SELECT is_empty($$SELECT FROM pay p WHERE (abs(quarry.commonality_of('m', p) / quarry.commonality('m', 'id=' || id) - 1) < 1e-6) IS NOT TRUE$$,
    'commonality_of gives a row of the source its key''s commonality');
SELECT is_empty($$SELECT FROM pay p, LATERAL (SELECT avg(surprise), min(surprise), count(*) FROM quarry.explain_commonality('m', p)) e
    WHERE id % 50 < 6 AND (abs(quarry.commonality_of('m', p) * (1 + avg) - 1) < 1e-4 AND min >= 0 AND count = 5) IS NOT TRUE$$,
    'which is 1 / (1 + the mean surprise)');
SELECT results_eq($$SELECT e.column_name::text COLLATE "default", e.value FROM pay p, LATERAL (SELECT * FROM quarry.explain_commonality('m', p) LIMIT 1) e
                    WHERE id IN (9001, 9004, 9005) ORDER BY id$$,
    $$VALUES ('amount', '99000000'), ('country', 'KR'), ('amount', NULL)$$, 'the odd column comes first');
SELECT is(array_agg(column_name ORDER BY column_name), '{amount,channel,kind}', 'or the columns that do not go together')
FROM pay p, LATERAL (SELECT * FROM quarry.explain_commonality('m', p) LIMIT 3) e WHERE id = 9003;
SELECT cmp_ok(quarry.commonality_of('m', r), '<', (SELECT min(commonality) FROM m WHERE column_name = 'id' AND value < '9'),
    'a new row with an unknown value is more unusual than any ordinary one')
FROM (SELECT 'stolen' AS kind, 'card' AS channel, 'NO' AS country, 50 AS amount) r;
SELECT cmp_ok(max(surprise) FILTER (WHERE column_name = 'receipt'), '=', min(surprise), 'a new value is no surprise where all differ')
FROM (SELECT 'rent' AS kind, 700 AS amount, 'new' AS receipt) r, quarry.explain_commonality('m', r);
SELECT is(array_agg(amount ORDER BY quarry.commonality('m', 'amount=' || amount)), '{1e300,99000000,5000,1500,380}',
    'the further out a number is, the less common') FROM unnest('{380,1500,5000,99000000,1e300}'::float8[]) amount;
SELECT is(quarry.commonality('m', 'country=KR'), (SELECT least(1 / (1 + ln(max(count)::float8)), quarry.commonality('m', 'id=9004'))
    FROM m WHERE column_name = 'country'), 'a rare value is unusual');

-- Each planted row has only common values, and breaks one relation: of a category with a number, of two
-- categories, or of two numbers. The columns of noise would hide a small penalty.
SELECT setseed(0.5) \gset
CREATE TABLE related AS
SELECT id, 'plan' || id % 3 AS plan, 20 + id % 3 * 50 + 6 * random() AS bill, 'city' || city AS city, 'state' || city % 4 AS state,
       x, x * x + random() / 10 AS square, -ln(random()) AS a, -ln(random()) AS b, -ln(random()) AS c, 'kind' || floor(20 * random() ^ 3) AS kind
FROM (SELECT id, floor(12 * random())::int AS city, 2 * random() - 1 AS x FROM generate_series(1, 1500) id) s;
CREATE TABLE planted AS SELECT -id AS id, plan, bill, 'city1' AS city, state, x, square, 1::float8 a, 1::float8 b, 1::float8 c, 'kind0' AS kind, names::name[]
FROM (VALUES (1, 'plan0', 123, 'state1', 0.5, 0.3, '{bill,plan}'), (2, 'plan0', 23, 'state2', 0.5, 0.3, '{city,state}'),
             (3, 'plan0', 23, 'state1', 0, 0.7, '{square,x}')) v (id, plan, bill, state, x, square, names);
CREATE VIEW mixed AS TABLE related UNION ALL SELECT id, plan, bill, city, state, x, square, a, b, c, kind FROM planted;
CREATE TABLE pair_models AS SELECT source, quarry.train(source || '_model', source::regclass, dimensions => 4, epochs => 1) AS model
FROM unnest('{related,mixed}'::text[]) source;
SELECT is(ARRAY(SELECT id FROM (SELECT id FROM mixed r ORDER BY quarry.commonality_of(model, r) LIMIT 3) s ORDER BY id), '{-3,-2,-1}',
    'rows that break a relation come first, in a model of ' || source) FROM pair_models;
SELECT is(ARRAY(SELECT column_name FROM (SELECT * FROM quarry.explain_commonality(model, r) LIMIT 2) e ORDER BY 1), names,
    format('%s are to blame, in a model of %s', names, source)) FROM pair_models, mixed r JOIN planted USING (id);
DELETE FROM related_model WHERE column_name = 'plan';
UPDATE related_model SET profile = NULL WHERE column_name = 'state';
SELECT is((SELECT id FROM mixed r ORDER BY quarry.commonality_of('related_model', r) LIMIT 1), -3, 'a relation goes with either of its columns');
UPDATE mixed_model SET profile = jsonb_set(profile, '{0,edges}', '[0]') WHERE column_name = 'bill' AND about IS NOT NULL;
SELECT alike(t.error($$SELECT quarry.commonality_of('mixed_model', r) FROM mixed r$$), '22000: % is damaged%', 'and must fit them');

-- A 1 in every 250th row has z = 15.8, whose score is 5 asinh(z / 5). A standard normal charges half its square.
CREATE VIEW sparse AS SELECT id, (id % 250 = 0)::int AS late FROM generate_series(1, 2000) id;
SELECT cmp_ok(abs(surprise - (5 * asinh(15.8 / 5)) ^ 2 / 2), '<', 8::float8, 'a rare 1 among zeros costs about as much as in a normal')
FROM quarry.train('lateness', 'sparse', epochs => 1) model, sparse s, quarry.explain_commonality(model, s) WHERE id = 250;

CREATE VIEW flags AS SELECT id, id > 1 AS paid FROM generate_series(1, 20) id;
SELECT is(value, 'false', 'a boolean is shown as its token is')
FROM quarry.train('flagged', 'flags', epochs => 1) model, flags f, quarry.explain_commonality(model, f) WHERE id = 1;

-- A change of unit or of origin changes no score.
CREATE VIEW moved AS SELECT id, kind, channel, country, amount * 1024 - 65536 AS amount, receipt FROM pay;
SELECT quarry.train('moved_model', 'moved', epochs => 1, seed => 2) \gset
SELECT is_empty($$SELECT FROM m JOIN moved_model o USING (token) WHERE m.column_name = 'id'
    AND (abs(m.commonality / o.commonality - 1) < 1e-3) IS NOT TRUE$$, 'units do not matter');
CREATE TABLE wild AS SELECT id, (ARRAY[1.7e308, -1.7e308, 5e-324, 0, 'NaN', 'Infinity', NULL]::float8[])[1 + id % 7] AS x,
    id * 5e-324::float8 AS tiny, 7 AS constant, CASE WHEN id % 2 = 0 THEN ARRAY[id / 7.0, -id] ELSE '{}' END AS list
FROM generate_series(1, 70) id;
SELECT is((SELECT count(*) FROM wild w, LATERAL (SELECT quarry.commonality_of(model, w) c) s
           WHERE c > 0 AND c <= 1 AND abs(c / quarry.commonality(model, 'id=' || id) - 1) < 1e-6
             AND quarry.embed_row(model, w) <-> quarry.embedding(model, 'id=' || id) < 1e-6 * (1 + quarry.norm(quarry.embed_row(model, w)))), 70::bigint,
    format('extreme numbers at %s dimensions', dimensions))
FROM unnest('{1,2,3,5,100}'::int[]) dimensions, quarry.train('wild' || dimensions, 'wild', dimensions => dimensions, epochs => 1) model;

-- Similar rows.
CREATE TABLE shops AS
SELECT 2 * i + copy AS id, 'shop' || i AS name, (ARRAY['Atlanta', 'Boston', 'Chicago'])[1 + i % 3] || (ARRAY['', ' city'])[1 + copy] AS city,
       '404' || (ARRAY['/', '-'])[1 + copy] || 1000 + i AS phone, (ARRAY['french', 'thai', 'diner', 'grill'])[1 + i % 4] AS kind
FROM generate_series(1, 300) i, generate_series(0, 1) copy;
SELECT quarry.train('twins', 'shops') \gset
SELECT cmp_ok(avg((s.value::int / 2 = id / 2)::int), '>', 0.95, 'a rare value outweighs a common one')
FROM shops, quarry.most_similar('twins', 'id=' || id, 1) s;
CREATE VIEW line AS SELECT id, id * id AS x FROM generate_series(1, 200) id;
SELECT quarry.train('ordered', 'line') \gset
SELECT is_empty($$SELECT FROM line, quarry.most_similar('ordered', 'id=' || id, 1) s WHERE abs(s.value::int - id) <> 1$$,
    'numbers are told apart within a bin');

CREATE VIEW trials AS SELECT id, id / 12 AS dose, 'arm' || id % 4 AS arm, 'site' || id % 3 AS site FROM generate_series(0, 599) id;
SELECT quarry.train('design', 'trials') \gset
SELECT is_empty($$SELECT FROM trials, quarry.most_similar('design', 'id=' || id, 2) s WHERE dose BETWEEN 5 AND 44 AND abs(s.value::int - id) <> 12$$,
    'and where the columns are independent, the edge of a bin parts no neighbours');

-- Refreshing.
CREATE TABLE before AS TABLE m;
SELECT is(quarry.refresh_model('m', 'pay'), 0::bigint, 'an unchanged source changes nothing');
INSERT INTO pay VALUES (5000, 'stolen', 'fax', 'NO', 9999999, 'g'), (5001, 'rent', 'wire', 'KR', 715, 'h');
UPDATE pay SET kind = 'rent', amount = 700 WHERE id = 150;
UPDATE pay SET amount = amount + 0.5 WHERE id = 151;
UPDATE pay SET receipt = 'reissued' WHERE id = 152;
DELETE FROM pay WHERE id IN (1, 9002, 9004);
SELECT is(quarry.refresh_model('m', 'pay'), 8::bigint, 'refresh_model counts new, changed and deleted rows');
SELECT bag_eq('SELECT token FROM before EXCEPT SELECT token FROM m', ARRAY['id=1', 'receipt=receipt 1', 'receipt=receipt 152',
    'id=9002', 'kind=casino', 'channel=crypto', 'country=KP', 'receipt=c', 'id=9004', 'receipt=e'],
    'what stood for them goes, unless another row has it now');
SELECT bag_eq('SELECT token FROM m LEFT JOIN before b USING (token) WHERE m.vector IS DISTINCT FROM b.vector AND m.column_name <> ''receipt''
               AND token <> ''id=152''', '{id=150,id=151,id=5000,id=5001}'::text[], 'no other vector changes');
SELECT is_empty($$SELECT FROM pay p WHERE (quarry.embed_row('m', p) <-> quarry.embedding('m', 'id=' || id) < 1e-6 * quarry.norm(quarry.embed_row('m', p))
    AND abs(quarry.commonality_of('m', p) / quarry.commonality('m', 'id=' || id) - 1) < 1e-6) IS NOT TRUE$$, 'every row is current');
SELECT is(quarry.embedding('m', 'receipt 150'), quarry.embedding('m', 'id=150'), 'so is a value that stands for one');
SELECT is(count(profile), 6::bigint, 'each column is still described') FROM m WHERE about IS NOT NULL;
SELECT is(quarry.refresh_model('m', 'pay'), 0::bigint, 'a second refresh finds nothing');

CREATE TABLE teams (id int PRIMARY KEY, budget float8, boss int REFERENCES teams);
CREATE TABLE staff (id int PRIMARY KEY, team int REFERENCES teams, grade text);
INSERT INTO teams SELECT i, i * 10, nullif(i / 3 * 3, 0) FROM generate_series(1, 12) i;
INSERT INTO staff SELECT i, nullif(i % 10, 0), 'g' || i % 4 FROM generate_series(1, 90) i;
SELECT quarry.train_tables('firm', '{teams,staff}', epochs => 2) \gset
SELECT is(quarry.refresh_model('firm', 'teams') + quarry.refresh_model('firm', 'staff'), 0::bigint, 'several tables are read as in training');
UPDATE teams SET budget = 1e9 WHERE id = 2;
DELETE FROM staff WHERE id = 5;
SELECT is(ARRAY[quarry.refresh_model('firm', 'teams'), quarry.refresh_model('firm', 'staff')], '{1,1}', 'and refreshed one at a time');
SELECT is((SELECT id FROM teams ORDER BY quarry.commonality('firm', 'teams.id=' || id) LIMIT 1), 2, 'a key that others refer to is scored by its row');

-- Recommending. Viewers have one of four tastes, and have seen some of its films, and the hit.
SELECT setseed(0.25) \gset
CREATE TABLE seen AS SELECT row_number() OVER () AS id, 'v' || v AS viewer, 'f' || f AS film, 'd' || floor(random() * 30) AS day
FROM generate_series(0, 79) v, generate_series(0, 100) f WHERE f = 100 OR (f % 4 = v % 4 AND random() < 0.5);
SELECT quarry.train('films', 'seen', epochs => 2) \gset
SELECT is_empty($$SELECT FROM generate_series(0, 79) v, quarry.recommend('films', 'v' || v, 'film', 2) r
                  WHERE substr(value, 2)::int % 4 <> v % 4 OR NOT score > 0.1$$, 'viewers get films of their taste');
CREATE VIEW baskets AS SELECT viewer AS id, array_agg(film) AS films FROM seen GROUP BY 1;
SELECT quarry.train('shelves', 'baskets', epochs => 2) \gset
SELECT is_empty($$SELECT FROM baskets, quarry.recommend('shelves', 'id=' || id, 'films', 1) r
                  WHERE substr(value, 2)::int % 4 <> substr(id, 2)::int % 4 OR value = ANY (films)$$, 'arrays serve as well');
CREATE FUNCTION leaves_out_what_occurred(label text) RETURNS SETOF text LANGUAGE sql AS $f$
    SELECT bag_eq(format('SELECT %1$s, value FROM (SELECT DISTINCT %1$s FROM seen ORDER BY 1 LIMIT 40) s,
                          quarry.recommend(''films'', ''%1$s='' || %1$s, %2$L, 999)', a, b),
        format('SELECT %1$s, %2$s FROM (SELECT DISTINCT %1$s FROM seen ORDER BY 1 LIMIT 40) a, (SELECT DISTINCT %2$s FROM seen) b
                EXCEPT SELECT %1$s, %2$s FROM seen', a, b), format('all other values of %s for each %s, %s', b, a, label))
    FROM (VALUES ('viewer', 'film'), ('film', 'viewer'), ('day', 'viewer'), ('id', 'day')) v (a, b) $f$;
SELECT leaves_out_what_occurred('after training');
DELETE FROM seen WHERE random() < 0.1 OR film = 'f7';
UPDATE seen SET film = 'f3' WHERE random() < 0.1;
INSERT INTO seen SELECT -i, 'v' || i, 'f' || i + 8, 'd1' FROM generate_series(1, 30) i;
SELECT quarry.refresh_model('films', 'seen') \gset
SELECT leaves_out_what_occurred('after a refresh');
SELECT is(array_agg(score), array_agg(score ORDER BY score DESC), 'best first') FROM quarry.recommend('films', 'v3', 'film', 99);
SELECT is_empty($$SELECT FROM quarry.recommend('films', NULL, 'film') UNION ALL SELECT FROM quarry.recommend('films', 'v1', 'film', 0)$$,
    'nothing for NULL, or for k = 0');

PREPARE typed AS SELECT quarry.refresh_model($1, $2) = 0 AND quarry.commonality_of($1, s) > 0
    AND EXISTS (SELECT FROM quarry.explain_commonality($1, s), quarry.recommend($1, $3, $4, $5)) FROM seen s LIMIT 1;
SELECT results_eq($$EXECUTE typed('films', 'seen', 'v1', 'film', 1)$$, ARRAY[true], 'parameters');

-- Refusals.
CREATE VIEW keyless AS SELECT viewer, film FROM seen;
SELECT quarry.train('nameless', 'keyless', epochs => 1) \gset
CREATE VIEW doubled AS TABLE seen UNION ALL SELECT -1, 'v1', 'f1', 'd1';
CREATE VIEW unnamed AS TABLE seen UNION ALL SELECT NULL, 'v1', 'f1', 'd1';
CREATE VIEW emptied AS SELECT * FROM seen WHERE false;
CREATE VIEW narrow AS SELECT token, column_name, value, count, vector, format, about FROM films;
CREATE VIEW whole AS TABLE films;
CREATE TABLE lines AS VALUES ('a 1 2');
SELECT quarry.import_model('words', 'lines') \gset
CREATE TABLE damaged AS TABLE films;
UPDATE damaged SET postings = '\xffffffffffff' WHERE token = 'film=f1';
CREATE TABLE bent AS TABLE films;
UPDATE bent SET profile = jsonb_set(profile, '{0,places,0}', '999') WHERE column_name = 'day' AND about IS NOT NULL;
SELECT alike(t.error('SELECT quarry.' || call), message || '%', call) FROM (VALUES
    ($$refresh_model('nameless', 'keyless')$$, '55000: model "nameless" cannot follow the rows of "keyless" | It was trained without a key'),
    ($$refresh_model('films', 'keyless')$$, '42703: column "day" of "keyless" does not exist'),
    ($$refresh_model('films', 'doubled')$$, '23505: a key of "doubled" is in several rows | Row (id)=(-1)'),
    ($$refresh_model('films', 'unnamed')$$, '22004: a key of "unnamed" is NULL'),
    ($$refresh_model('films', 'emptied')$$, '22000: there are no rows in "emptied"'),
    ($$refresh_model('whole', 'seen')$$, '42809: model "whole" cannot be refreshed'),
    ($$refresh_model('seen', 'seen')$$, '42809: "seen" is not a model'),
    ($$recommend('words', 'a', 'word')$$, '55000: quarry.recommend needs to know the rows of model "words" | It was imported'),
    ($$recommend('films', 'v1', NULL)$$, '22004: among must not be NULL'),
    ($$recommend('films', 'v1', 'flim')$$, '42703: model "films" has no column "flim"'),
    ($$recommend('films', 'v999', 'film')$$, '42704: model "films" has no token "v999"'),
    ($$recommend('damaged', 'v1', 'film')$$, '22000: what model "damaged" says about its token "film=f1" is damaged'),
    ($$commonality_of('bent', s) FROM seen s$$, '22000: what model "bent" says about its rows is damaged'),
    ($$embed_row('narrow', s) FROM seen s$$, '55000: model "narrow" lacks some columns of its format'),
    ($$commonality('narrow', 'v1')$$, '55000: model "narrow" lacks some columns of its format'),
    ($$explain_commonality('films', 1)$$, '42804: source_row must be a row')
) bad (call, message);

SELECT * FROM finish();
ROLLBACK;
