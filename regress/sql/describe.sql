BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;

CREATE TYPE size AS ENUM ('small', 'medium', 'large');
CREATE TABLE original (id int PRIMARY KEY, half int, falling bigint, skewed int, price numeric(8,2), x float8, day date, at timestamptz,
    size size, flag boolean, city text, code varchar(12) UNIQUE, greek text, u uuid, note text, tags text[], document json, nothing int, until date);
INSERT INTO original
SELECT i, i / 2, -i * 10, quarry.zipf(i, 500, 1, 1), quarry.lognormal(i, 3, 1, 2), CASE WHEN i % 5 > 0 THEN quarry.normal(i, 0, 1, 3) END,
       date '2020-01-01' + quarry.uniform_int(i, 0, 364, 4)::int, timestamptz '2024-01-01' + (i + quarry.uniform_int(i, 0, 3000, 5)) * interval '1 minute',
       (enum_range(NULL::size))[quarry.zipf(i, 3, 1, 6)], quarry.bernoulli(i, 0.1, 7), (ARRAY['Oslo', 'O''Fallon', 'a\b', 'Zürich', ''])[quarry.zipf(i, 5, 1, 8)],
       'AB-' || lpad((i * 7)::text, 6, '0'), translate(left(md5(i::text), 6), '0123456789abcdef', 'αβγδεζηθικλμνξοπ'), md5(i::text)::uuid,
       CASE WHEN i % 2 = 0 THEN repeat(md5(i::text), 3) END, ARRAY['secret', (i % 4)::text], '{"secret": 1}', NULL,
       CASE WHEN i % 2 = 0 THEN 'infinity' ELSE date '2020-01-01' + i END
FROM generate_series(1, 3000) i;

SELECT is(t.error($$SELECT quarry.describe('original')$$), '55000: "original" has no statistics | Run ANALYZE public.original, once it has rows.', 'it says to run ANALYZE');
ANALYZE original;

-- The description is written under one set of styles and read under another.
SET LOCAL datestyle = 'SQL, DMY';
SET LOCAL extra_float_digits = -12;
CREATE TABLE described AS SELECT quarry.describe('original', mask_text => false)::text::jsonb AS columns;
RESET extra_float_digits;
SET LOCAL datestyle = 'ISO, MDY';
CREATE TABLE copy (LIKE original INCLUDING ALL);
CREATE TABLE larger (LIKE original INCLUDING ALL);
SELECT quarry.populate('copy', 3000, columns), quarry.populate('larger', 15000, columns) FROM described;
ANALYZE copy, larger;

CREATE VIEW stats AS SELECT tablename, attname, null_frac, avg_width, n_distinct, correlation, most_common_freqs AS shares
FROM pg_stats WHERE schemaname = 'public';
CREATE VIEW compared AS SELECT attname, c.tablename, o, c FROM stats o JOIN stats c USING (attname)
WHERE o.tablename = 'original' AND c.tablename IN ('copy', 'larger');
SELECT is((SELECT count(*) FROM compared), 38::bigint, 'two copies, one five times as large');
SELECT is_empty('SELECT attname, tablename FROM compared WHERE abs((o).null_frac - (c).null_frac) > 0.001', 'have its null shares');
SELECT is_empty($$SELECT attname, tablename, (o).avg_width, (c).avg_width FROM compared
    WHERE abs((o).avg_width - (c).avg_width) > 1 AND attname <> 'document'$$, 'its widths');
SELECT is_empty($$SELECT attname, tablename, (o).correlation, (c).correlation FROM compared
    WHERE abs((o).correlation - (c).correlation) > 0.06$$, 'its physical order');
SELECT is_empty($$SELECT attname, tablename, (o).shares[1], (c).shares[1] FROM compared
    WHERE (o).shares[1] > 0.02 AND abs((o).shares[1] - (c).shares[1]) > 0.01$$, 'its frequencies');
SELECT is_empty($$SELECT attname, tablename, (o).n_distinct, (c).n_distinct FROM compared WHERE attname NOT IN ('price', 'day') AND (attname, tablename) <> ('until', 'larger')
    AND abs((c).n_distinct - (o).n_distinct) > 0.03 * abs((o).n_distinct)$$, 'and its distinct counts, which grow where they are ratios');
SELECT is((SELECT count(DISTINCT day) FROM larger), 365::bigint, 'but dates stay within the histogram');
SELECT bag_eq('SELECT city, count(*) FROM copy GROUP BY 1', 'SELECT city, count(*) FROM original GROUP BY 1', 'common values are met to the row');

CREATE FUNCTION t.count(source regclass, predicate text) RETURNS bigint LANGUAGE sql
    RETURN t.value(format('SELECT count(*) FROM %s WHERE %s', source, predicate))::bigint;
SELECT ok(abs(o - c) <= 30, format('%s holds in %s rows, against %s', predicate, c, o))
FROM unnest(ARRAY['price < 10', 'x > 1', 'skewed BETWEEN 3 AND 60', 'falling < -25000', $$day < '2020-03-01'$$, $$at > '2024-01-03'$$, $$code < 'AB-005'$$,
                  $$greek LIKE 'α%'$$, $$u > 'c0000000-0000-0000-0000-000000000000'$$, $$until < '2022-01-01'$$]) predicate,
     t.count('original', predicate) o, t.count('copy', predicate) c;
SELECT is((SELECT count(*) FROM copy WHERE code ~ '^AB-\w{6}$' AND greek ~ '^[α-π]{6}$'), 3000::bigint, 'text keeps its form');
SELECT is(quarry.populate('copy', 3000, columns), 3000::bigint, 'and a unique one can be appended to') FROM described;

CREATE TABLE masked (LIKE original INCLUDING ALL);
SELECT doesnt_match(quarry.describe('original', mask_text => true)::text, 'Oslo|Fallon|AB-|α|secret', 'masking leaves no text');
SELECT quarry.populate('masked', 3000, quarry.describe('original', true));
SELECT bag_eq('SELECT length(city), count(*) FROM masked GROUP BY city', 'SELECT length(city), count(*) FROM original GROUP BY city', 'but its lengths and frequencies');
SELECT bag_eq('SELECT size, count(*) FROM masked GROUP BY 1', 'SELECT size, count(*) FROM original GROUP BY 1', 'and the labels of enums');
CREATE TABLE optional (email text CHECK (email = 'none' OR email LIKE '%@%'), old text, host inet, state char(5) CHECK (state IN ('open', 'paid')),
    CHECK (host = '192.0.2.1' OR state IS NOT NULL));
INSERT INTO optional SELECT CASE WHEN i % 2 = 0 THEN 'none' ELSE 'secret@' || i END, 'secret', '198.51.100.7', 'open' FROM generate_series(1, 300) i;
ALTER TABLE optional ADD CHECK (old IN ('a', 'b')) NOT VALID;
ANALYZE optional;
SELECT doesnt_match(quarry.describe('optional', true)::text, 'secret|198\.51', 'a column may hold more than its CHECK lists, and that is masked');
SELECT ok(d ->> 'email' ~ '''none''' AND d ->> 'state' ~ '''open ''', 'what it lists is kept') FROM quarry.describe('optional', true) d;

CREATE TABLE timed (at timestamp(0) UNIQUE, days date[], opens time(0) UNIQUE);
INSERT INTO timed SELECT timestamp '2020-01-01' + i * interval '1 second', ARRAY[date '2020-01-01' + i % 3], time '23:50' + i * interval '1 second'
FROM generate_series(1, 200) i;
ANALYZE timed;
CREATE TABLE retimed (LIKE timed INCLUDING ALL);
SELECT is(quarry.populate('retimed', 500, quarry.describe('timed', false)), 500::bigint, 'unique times differ in the digits that their column keeps');
SELECT set_eq('SELECT days FROM retimed', 'SELECT days FROM timed', 'arrays of dates are no dates');
TRUNCATE retimed;
SELECT alike(t.error($$SELECT quarry.populate('retimed', 900, quarry.describe('timed'))$$), '22___: column "opens": % out of range for type time%', 'no time passes midnight');

PREPARE one AS SELECT quarry.describe($1, $2) ->> 'id';
SELECT results_eq($$EXECUTE one('original', false)$$, ARRAY['serial()'], 'untyped parameters');

-- ---- Schemas

CREATE SCHEMA live;
CREATE SCHEMA test;
SELECT format($$SET LOCAL search_path = %I;
    CREATE TABLE kinds (size public.size PRIMARY KEY);
    CREATE TABLE people (id serial PRIMARY KEY, boss int REFERENCES people, age int CHECK (age BETWEEN 0 AND 120), state char(2), starts date, ends date, CHECK (starts < ends));
    CREATE TABLE visits (id int, person int REFERENCES people, guide int NOT NULL REFERENCES people, at date, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
    CREATE TABLE visits_2020 PARTITION OF visits FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
    CREATE TABLE likes (person int REFERENCES people, rank int, PRIMARY KEY (person, rank));
    CREATE TABLE empty (x int);
    RESET search_path$$, name) FROM unnest(ARRAY['live', 'test']) name \gexec
SELECT count(*) FROM quarry.populate_schema('live', 200,
    '{"visits": {"rows": 5000, "columns": {"person": "nullable(reference(skew => 0.9), 0.2)"}}, "empty": {"rows": 0}}');
SELECT alike(t.error($$SELECT quarry.describe_schema('live')$$), '55000: "kinds" has no statistics%', 'a schema needs them for each table that has rows');
ANALYZE live.kinds, live.people, live.visits, live.likes;
CREATE TABLE planned AS SELECT quarry.describe_schema('live', 4) AS tables;
SELECT ok(substring(tables #>> '{visits,columns,person}' FROM '^nullable\(reference\(skew => ([\d.]+)\), 0\.[12]\d*\)$')::float8 BETWEEN 0.85 AND 0.95,
    'the skew of a foreign key is found') FROM planned;
SELECT is(tables #>> '{visits,columns,guide}', 'reference()', 'and none where there is none') FROM planned;
SELECT bag_eq($$SELECT table_name::text, inserted::int FROM planned, quarry.populate_schema('test', 1, tables)$$,
    $$VALUES ('test.kinds', 3), ('test.people', 800), ('test.visits', 20000), ('test.likes', 800), ('test.empty', 0)$$, 'counts are scaled, as far as keys allow');
SELECT is(quarry.populate('test.visits', 10, quarry.describe('live.visits')), 10::bigint, 'the profile of a foreign key gives way to real parents');
CREATE TABLE live.bare (x int) PARTITION BY RANGE (x);
SELECT is(quarry.describe_schema('live') #>> '{bare,rows}', '0', 'an empty partitioned table needs no statistics');
PREPARE whole AS SELECT quarry.describe_schema($1, $2, $3) #>> '{people,rows}';
SELECT results_eq($$EXECUTE whole('live', 0.001, true)$$, ARRAY['1'], 'no table with rows is scaled to none');

-- ---- Bad input, and privileges

SELECT alike(t.error('SELECT quarry.' || call), message || '%', call)
FROM (VALUES
    ($$describe(NULL)$$, '22004: source must not be NULL'),
    ($$describe('stats')$$, '42809: "stats" is a view'),
    ($$describe('original_pkey')$$, '42809:'),
    ($$describe_schema('live', -1)$$, '22023: scale must be finite and not negative, not -1'),
    ($$describe_schema('live', 'NaN')$$, '22023: scale must be finite'),
    ($$describe_schema('live', 1e30)$$, '22023: scale 1e+30 gives more rows')
) v (call, message);
SELECT alike(t.error(format($$SELECT * FROM quarry.generate(9, %L, 0) AS g (a int)$$, jsonb_build_object('a', 'profile(' || arguments || ')'))), message || '%', arguments)
FROM (VALUES
    ('ARRAY[1, 2], ARRAY[0.5]', '22023: column "a": shares of profile must be one for each common value'),
    ('ARRAY[1, 2], ARRAY[0.7, 0.7]', '22023: column "a": shares of profile must be above 0'),
    ('bounds => ARRAY[1, NULL]', '22023: column "a": bounds of profile must be a list of constants'),
    ('bounds => ARRAY[1], n_distinct => -2', '22023: column "a": n_distinct of profile must be from -1'),
    ('bounds => ARRAY[1], correlation => ''NaN''', '22023: column "a": correlation of profile must be from -1 to 1'),
    ('bounds => ARRAY[''one'']', '22P02: column "a": invalid input syntax'),
    ('width => -1', '22023: column "a": width of profile must be from 0')
) v (arguments, message);
SELECT results_eq($$SELECT * FROM quarry.generate(8, '{"a": "profile(ARRAY[20], ARRAY[0.5], ARRAY[0, 31], 5, correlation => 1)"}', 0) AS g (a int)$$,
    ARRAY[0, 10, 20, 20, 20, 20, 21, 31], 'a profile in order is its quantiles');

CREATE ROLE reader;
GRANT USAGE ON SCHEMA live TO reader;
GRANT SELECT (age) ON live.people TO reader;
GRANT SELECT ON live.likes TO reader;
ALTER TABLE live.likes ENABLE ROW LEVEL SECURITY;
SET ROLE reader;
SELECT is((SELECT array_agg(name) FROM jsonb_object_keys(quarry.describe('live.people')) name), '{age}', 'only the columns that the caller may read');
SELECT is((SELECT array_agg(name) FROM jsonb_object_keys(quarry.describe_schema('live')) name), '{people}', 'and only such tables');
SELECT alike(t.error($$SELECT quarry.describe('live.visits')$$), '42501: permission denied for the statistics of "visits"%', 'others are refused');
SELECT alike(t.error($$SELECT quarry.describe('live.likes')$$), '42501:%', 'as is one under row security');
SELECT alike(t.error($$SELECT quarry.describe_schema('test')$$), '42501: permission denied for schema test', 'and a schema without USAGE');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
