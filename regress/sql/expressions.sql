-- SQL, helpers and the generators of text and time, through quarry.generate.
BEGIN;
SELECT no_plan();
SET LOCAL timezone = 'America/New_York';
SET LOCAL datestyle = 'ISO';

CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE TYPE pair AS (a int, b text);
CREATE FUNCTION harm(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;
CREATE FUNCTION harm(int, int) RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;
CREATE OPERATOR <<< (LEFTARG = int, RIGHTARG = int, FUNCTION = harm);
CREATE FUNCTION lower(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;

CREATE FUNCTION t.rows(generator text, type text, count int DEFAULT 600) RETURNS text LANGUAGE sql RETURN format(
    'quarry.generate(%s, %L, 1) AS g (i int, n numeric(6,2), s text, d date, t timestamptz, m mood, j jsonb, a int[], x %s)', count,
    jsonb_build_object('i', 'serial(-2)', 'n', 'nullable(normal(0, 50), 0.1)', 's', 'nullable(words(0, 3), 0.1)',
                       'j', 'jsonb_build_object(''k'', i, ''l'', s)', 'x', generator), type);

SELECT is(t.value(format('SELECT count(*) FROM %s WHERE x IS NOT DISTINCT FROM (%s)::%s', t.rows(generator, type), generator, type)), '600', generator)
FROM (VALUES
    ($$s || ' ' || s$$, 'text'), ($$'#' || i || n$$, 'text'), ($$upper(s) || lpad(i::text, 5, '0')$$, 'varchar(99)'),
    ($$i % 10 + 1$$, 'smallint'), ($$-(i % 7) * n$$, 'numeric(9,1)'), ($$sin(i / 24.0) + n$$, 'float8'), ($$2 ^ (i % 5)$$, 'int'),
    ($$CASE WHEN i <> 0 THEN 100 / i ELSE -1 END$$, 'int'), ($$CASE WHEN i > 0 THEN ln(i) + 1 END$$, 'float8'),
    ($$CASE m WHEN 'sad' THEN 'glad' ELSE m END$$, 'mood'), ($$m > 'calm'$$, 'boolean'), ($$CASE WHEN i > 5 THEN 'sad'::mood END$$, 'mood'),
    ($$coalesce(n, 0) BETWEEN 1 AND 9 OR s LIKE 'a%' OR i IN (1, 2)$$, 'boolean'), ($$nullif(greatest(i, 5), 5)$$, 'bigint'),
    ($$(ARRAY['a', 'b', 'c'])[i]$$, 'text'), ($$a[1:2] || i$$, 'int[]'), ($$ARRAY[ARRAY[i, 1], ARRAY[2, i % 3]]$$, 'int[]'),
    ($$ARRAY[i % 3, 1.5]$$, 'numeric[]'), ($$ROW(i, s)$$, 'pair'), ($$j - 'k'$$, 'jsonb'), ($$j || '{"z": 1}'$$, 'jsonb'), ($$j ->> 'k'$$, 'int'),
    ($$d + i % 3$$, 'date'), ($$t + interval '1 month'$$, 'timestamptz'), ($$date_trunc('day', t) + '25 hours'$$, 'timestamptz'),
    ($$extract(dow FROM d)$$, 'int'), ($$to_char(t, 'YYYY-MM')$$, 'char(7)'), ($$now() - t$$, 'interval'), ($$current_date - d$$, 'int'),
    ($$'192.0.2.0'::inet + i$$, 'inet'), ($$md5(s)::uuid$$, 'uuid'), ($$1.5::int + pi()$$, 'float8'), ($$B'101'$$, 'bit(3)'),
    ($$i % -3 + (i - 9) % 4$$, 'int'), ($$n % 2$$, 'numeric'), ($$ARRAY[]::int[] || i$$, 'int[]'),
    ($$daterange(d, d + 3)$$, 'daterange'), ($$pg_catalog.abs(i)$$, 'int')
) v (generator, type);

SELECT is(t.value(format('SELECT count(*) FROM %s WHERE %s', t.rows(generator, type), rule)), '600', generator)
FROM (VALUES
    ($$uniform_int(i % 5, i % 5 + 1)$$, 'int', 'x - i % 5 IN (0, 1)'),
    ($$uniform(now() - interval '1 year', now())$$, 'timestamptz', $$x BETWEEN now() - interval '1 year' AND now()$$),
    ($$t + i % 2$$, 'timestamptz', $$x - t = (i % 2) * interval '24 hours'$$),
    ($$serial(date '2020-01-01', '1 month')$$, 'date', $$x = date '2020-01-01' + (i + 2) * interval '1 month'$$),
    ($$nullable(1, s IS NULL)$$, 'int', '(x IS NULL) = (s IS NULL)'),
    ($$repeat('x', uniform_int(1, 3))$$, 'text', $$x ~ '^x{1,3}$'$$),
    ($$email(upper('ann'), lower(last_name()))$$, 'text', $$x ~ '^ann\.[a-z]+\d+@'$$),
    ($$choice('open', 'paid')$$, 'text', $$x IN ('open', 'paid')$$),
    ($$choice(1, 2, 3, weights => ARRAY[0, 0, 1])$$, 'int', 'x = 3'),
    ($$choice(ARRAY['a', upper(s), NULL], index => 1 + abs(i) % 3)$$, 'text', $$x IS NOT DISTINCT FROM (ARRAY['a', upper(s)])[1 + abs(i) % 3]$$),
    ($$choice(j, '{}')$$, 'jsonb', $$x IN (j, '{}')$$),
    ($$period(d, 2)$$, 'daterange', 'x = daterange(d, d + 2)'),
    ($$period(nullif(d, d), 2)$$, 'daterange', 'x IS NULL'),
    ($$title(2)$$, 'text', $$x ~ '^[A-Z][a-z]+ [A-Z][a-z]+$'$$),
    ($$sentence(3, 5)$$, 'text', $$x ~ '^[A-Z][a-z]*( [a-z]+){2,4}\.$'$$),
    ($$company()$$, 'varchar(32)', $$x ~ '^[A-Z].* [A-Z]'$$),
    ($$uuid7(t)$$, 'uuid', $$x::text ~ '^.{14}7.{4}[89ab]' AND ('x' || left(replace(x::text, '-', ''), 12))::bit(48)::bigint = floor(extract(epoch FROM t) * 1000)$$)
) v (generator, type, rule);

SELECT is(t.value(format('SELECT count(*) FROM %s WHERE x ~ %L', t.rows(format('regex(%L)', pattern), 'text'), '^(?:' || btrim(pattern, '^$') || ')$')), '600', pattern)
FROM unnest(ARRAY['^\d{11}$', '[A-Z]{2}-?[0-9]{3,}', '(ab|c(d|)e)*f+?', '[^a-z0-9]\.[]a-]\w\W\s\S', '[[:upper:]][[:xdigit:]]{0,2}.', 'é[α-ω]{2}x{', '']) pattern;
SELECT is(t.value(format('SELECT count(DISTINCT x) FROM %s', t.rows($$regex('(a|bc)[01]{1,2}')$$, 'text'))), '12', 'a regex reaches every match');

SELECT is((SELECT x FROM quarry.generate(1, $${"_list": "'{a,b}'::text[]", "x": "_list[2]"}$$, 1) AS g (x text)), 'b', 'a helper keeps the type of a constant');
SELECT is((SELECT count(DISTINCT orders) FROM (
    SELECT array_agg(x ORDER BY i) AS orders FROM quarry.generate(900, '{"i": "serial(0)", "x": "shuffle(1, 30, repeat => true)"}', 1) AS g (i int, x int)
    GROUP BY i / 30 HAVING count(DISTINCT x) = 30 AND max(x) = 30) rounds), 30::bigint, 'a repeated shuffle has every value in each round, in a new order');

CREATE TABLE words AS SELECT count(*) AS n, row_number() OVER (ORDER BY count(*) DESC) AS rank
FROM quarry.generate(20000, '{"x": "sentence(10)"}', 1) AS g (x text), regexp_split_to_table(lower(rtrim(x, '.')), ' ') word GROUP BY word;
SELECT ok(count(*) > 3000 AND regr_slope(ln(n), ln(rank)) FILTER (WHERE rank <= 1000) BETWEEN -1.03 AND -0.97, 'the vocabulary is large, and Zipfian') FROM words;

CREATE TABLE events AS SELECT * FROM quarry.generate(5000, $${"id": "serial()", "at": "timeline('2020-01-01', '2025-01-01')", "key": "uuid7(at)"}$$, 1)
    AS g (id int, at timestamptz, key uuid);
SELECT results_eq('SELECT id FROM events ORDER BY at, id DESC', 'SELECT id FROM events ORDER BY key', 'a timeline and its UUIDs ascend');
SELECT ok(min(at) BETWEEN '2020-01-01' AND '2020-01-02' AND max(at) BETWEEN '2024-12-31' AND '2025-01-01'
          AND array_agg(id ORDER BY at) = array_agg(id ORDER BY id), 'with the row, from end to end') FROM events;
SELECT results_eq($q$SELECT * FROM quarry.generate(10, $${"at": "timeline('2020-01-01', '2025-01-01', 5000)"}$$, 1, 4991) AS g (at timestamptz)$q$,
    'SELECT at FROM events WHERE id > 4990 ORDER BY id', 'with its count of rows, ranges add up');

SELECT is((SELECT count(*) FROM quarry.generate(600, '{"_z": "normal(0, 1)", "_twice": "2 * _z", "a": "_z", "b": "_twice"}', 1) AS g (a float8, b float8) WHERE b = 2 * a),
    600::bigint, 'helpers are read, and not returned');
CREATE TABLE kept (_own int, other int);
SELECT quarry.populate('kept', 5, '{"_own": "_h + 1", "_h": "serial()", "other": "_own % 2"}');
SELECT results_eq('TABLE kept', 'SELECT i, i % 2 FROM generate_series(2, 6) i', 'a name with an underscore may still be a column');
SELECT results_eq($$SELECT * FROM quarry.generate(3000, '{"x": "abs(normal(0, 1))"}', 1) AS g (x float8)$$,
    $$SELECT abs(x) FROM quarry.generate(3000, '{"x": "normal(0, 1)"}', 1) AS g (x float8)$$, 'SQL around a generator does not change what it draws');
SELECT is((SELECT count(*) FROM quarry.generate(1e6, '{"a": "gamma(2, 2)", "b": "uniform(a, sqrt(a) + a + 1)"}', 1) AS g (a float8, b float8) WHERE b >= a),
    1000000::bigint, 'the engine makes what comes before SQL, and the backend the rest');

SELECT alike(t.error('SELECT * FROM ' || t.rows(generator, type)), replace(message, ':', ': column "x":%') || '%', generator)
FROM (VALUES
    ('555-0142', 'text', $$42804:"555-0142" is read as a number, and not as text | Put it in single quotes% '555-0142'$$),
    ('2025-01-02', 'date', '42804:is read as a number'), ('+15550142', 'varchar', '42804:is read as a number'), ('00501', 'char(5)', '42804:is read as a number'),
    ('harm(i)', 'int', '42883:no generator or built-in function'), ('public.harm(i)', 'int', '42883:no generator or built-in function'),
    ('i <<< 1', 'int', '42601:the function harm is not allowed'), ('lower(i)', 'int', '42883:does not exist'), ('random()', 'real', '42601:the function random is not allowed'),
    ($$nextval('kept')$$, 'int', '42601:not allowed'), ($$current_setting('port')$$, 'text', '42601:not allowed'),
    ($$table_to_xml('kept', true, true, '')$$, 'xml', '42601:not allowed'), ('generate_series(1, i)', 'int', '42601:not allowed'),
    ('abs((SELECT 1))', 'int', '42601:a subquery'), ('i IN (SELECT 1)', 'boolean', '42601:a subquery'), ('abs($1)', 'int', '42601:a parameter'),
    ('sum(i)', 'int', '42601:an aggregate'), ('rank() OVER ()', 'int', '42601:an aggregate'), ('s::regclass', 'text', '42601:a cast to regclass'),
    ('1 % (i - i)', 'int', '22012:division by zero'), ('i.name', 'int', '22023:needs a table'), ('line_number()', 'int', '22023:needs a table'),
    ($$repeat(i::text, 3000000)$$, 'text', '54000:too large'), ($$uniform(0, 'NaN'::text::float8)$$, 'real', '22023:nothing can be calculated'),
    ($$choice(ARRAY[1, 2], index => i)$$, 'int', '22003:out of range'), ($$timeline('2021-01-01', '2020-01-01')$$, 'date', '22023:later than start'),
    ($$uuid7(date '1969-01-01')$$, 'uuid', '22003:1970'), ($$regex('(a')$$, 'text', '22023:nothing closes'), ($$regex('[a')$$, 'text', '22023:ends too soon'),
    ($$regex('(a)\1')$$, 'text', '22023:the escape'), ($$regex('(?=a)')$$, 'text', '22023:look around'), ($$regex('a$b')$$, 'text', '22023:after its end'),
    ($$regex('(((){255}){255}){255}')$$, 'text', '54000:too large'), (format('regex(%L)', repeat('(', 99)), 'text', '22023:deep')
) v (generator, type, message);

SELECT * FROM finish();
ROLLBACK;
