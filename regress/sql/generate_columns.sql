-- The language of a column, through quarry.generate.
BEGIN;
SELECT no_plan();
SET LOCAL timezone = 'UTC';
SET LOCAL datestyle = 'ISO';

CREATE TYPE mood AS ENUM ('sad', 'it''s "so, so"', 'glad');
CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
CREATE DOMAIN code AS varchar(3);

-- A query for a column x of this type, from this generator.
CREATE FUNCTION t.column(generator text, type text, count int DEFAULT 1) RETURNS text LANGUAGE sql
    RETURN format('SELECT * FROM quarry.generate(%s, %L, 1) AS g (x %s)', count,
                  jsonb_strip_nulls(jsonb_build_object('x', generator)), type);

SELECT is(t.value(format('SELECT string_agg(coalesce(x::text, ''NULL''), '' '') FROM (%s) s', t.column(generator, type, 2))),
          expected, format('%s as %s', generator, type))
FROM (VALUES
    ('1 + 2 * 3 - 7 / 2', 'int', '4 4'),
    ('-(2.5)', 'smallint', '-3 -3'),
    ('2.5::float8', 'int', '2 2'),
    ('1 / 4.0', 'real', '0.25 0.25'),
    ('0.1 + 0.2', 'numeric', '0.3 0.3'),
    ('serial() * 1.005', 'numeric(5,2)', '1.01 2.01'),
    ('serial() * 1.005::float8', 'numeric(5,2)', '1.01 2.01'),
    ('serial(150, 100)', 'numeric(2,-2)', '200 300'),
    ('serial()', 'numeric(60,50)', '1.' || repeat('0', 50) || ' 2.' || repeat('0', 50)),
    ('1234567890123456789012345678901234567890.5', 'numeric', rtrim(repeat('1234567890123456789012345678901234567890.5 ', 2))),
    ('serial(10, -5)', 'bigint', '10 5'),
    ('serial(step => 0.5)', 'float8', '1 1.5'),
    ('serial()', 'text', '1 2'),
    ('serial()', 'money', '$1.00 $2.00'),
    ('serial(''2024-02-28'')', 'date', '2024-02-28 2024-02-29'),
    ('serial(''2024-02-28'', 0.25)', 'timestamp', '2024-02-28 00:00:00 2024-02-28 06:00:00'),
    ('serial(''2024-02-28 12:00'', ''90 minutes'')', 'timestamptz', '2024-02-28 12:00:00+00 2024-02-28 13:30:00+00'),
    ('serial(''23:00'', interval ''2 hours'')', 'time', '23:00:00 01:00:00'),
    ('date ''2000-01-01'' - serial() * 0.5', 'date', '1999-12-31 1999-12-31'),
    ('date ''2000-03-01'' - ''2000-02-01''', 'int', '29 29'),
    ('timestamp ''2000-01-02 06:00'' - ''2000-01-01''', 'interval', '1 day 06:00:00 1 day 06:00:00'),
    ('serial(''2020-01-01 00:00:00.4'', interval ''0.2 s'')', 'timestamp(0)', '2020-01-01 00:00:00 2020-01-01 00:00:01'),
    ('serial() * 1.5', 'interval', '1 day 12:00:00 3 days'),
    ('interval ''1 month''', 'interval', '1 mon 1 mon'),
    ('''infinity''', 'date', 'infinity infinity'),
    ('''NaN''', 'float8', 'NaN NaN'),
    ('serial() - 1', 'boolean', 'false true'),
    ('true + 1', 'int', '2 2'),
    ('clamp(serial(0, 10), 3, 5.5)', 'numeric', '3 5.5'),
    ('NULL', 'text[]', 'NULL NULL'),
    ('serial() + NULL', 'int', 'NULL NULL'),
    ('nullable(1 / 1, 1)', 'int', 'NULL NULL'),
    ('1 / (nullable(serial(), 1) - 1)', 'int', 'NULL NULL'),
    ('choice(ARRAY[''a'', NULL, ''c''], ARRAY[0, 1, 0])', 'text', 'NULL NULL'),
    ('choice(''{sad,glad}'', ''{0,2}'')', 'mood', 'glad glad'),
    ('choice(ARRAY[1, serial(5), 2.5], ARRAY[0, 1, 0])', 'numeric', '5 6'),
    ('choice(ARRAY[''2020-01-01'']) + serial()', 'date', '2020-01-02 2020-01-03'),
    ('pattern(''\A\#-ü'')', 'text', 'A#-ü A#-ü'),
    ('''ab''', 'char(4)', 'ab ab'),
    ('''; DROP TABLE x; --''', 'text', '; DROP TABLE x; -- ; DROP TABLE x; --'),
    ('''{"a": [1]}''', 'jsonb', '{"a": [1]} {"a": [1]}'),
    ('pattern(''"'')', 'jsonb', '"\"" "\""'),
    ('ARRAY[serial(), 0.5]', 'jsonb', '[1, 0.5] [2, 0.5]'),
    ('ARRAY[serial(), NULL]', 'smallint[]', '{1,NULL} {2,NULL}'),
    ('ARRAY[''sad'', ''glad'']', 'mood[]', '{sad,glad} {sad,glad}'),
    ('array_of(pattern(''gl\ad''), 2)', 'mood[]', '{glad,glad} {glad,glad}'),
    ('array_of(serial(), 2)', 'positive[]', '{1,1} {2,2}'),
    ('array_of(1, 0)', 'int[]', '{} {}'),
    ('ARRAY[]', 'uuid[]', '{} {}'),
    ('pattern(''xy'')', 'bytea', '\x7879 \x7879'),
    ('pattern(''10.0.0.1'')', 'inet', '10.0.0.1/32 10.0.0.1/32'),
    ('''(1,2)''', 'point', '(1,2) (1,2)')
) v (generator, type, expected);

SELECT is(t.value(format('SELECT %s FROM (%s) s', test, t.column(generator, type, 3000))), 'true',
          format('%s as %s: %s', coalesce(generator, 'no generator'), type, test))
FROM (VALUES
    ('uniform(1, 4)', 'int', 'min(x) = 1 AND max(x) = 3 AND abs(avg(x) - 2) < 0.07'),
    ('uniform(0, 1)', 'numeric(1,1)', 'min(x) = 0 AND max(x) = 0.9'),
    ('uniform(-1, -0.99999999999999)', 'numeric', 'min(x) = -1 AND max(x) = -0.999999999999991'),
    ('uniform(-1e-20, 0)', 'numeric', 'min(x) >= -1e-20 AND max(x) < 0'),
    ('array_of(uniform(0, 1), 2)', 'numeric(1,1)[]', 'max(x[2]) = 0.9'),
    ('nullable(uniform(0, 1), 0.5)', 'int', 'max(x) = 0'),
    ('uniform(16777216, 16777220)', 'real', 'min(x) = 16777216 AND max(x) = 16777218'),
    ('uniform(''2025-01-01'', ''2025-01-04'')', 'date', 'min(x) = ''2025-01-01'' AND max(x) = ''2025-01-03'''),
    ('uniform_int(''2025-01-01'', ''2025-01-04'')', 'date', 'max(x) = ''2025-01-04'''),
    ('uniform(''2025-01-01'', ''2025-01-02'')', 'timestamp', 'count(DISTINCT x) = 3000 AND max(x) < ''2025-01-02'''),
    ('uniform(''2025-01-01'', ''2025-01-01 00:00:02'')', 'timestamptz(0)', 'count(DISTINCT x) = 2'),
    ('uniform(''09:00'', ''17:00'')', 'time', 'min(x) >= ''09:00'' AND max(x) < ''17:00'''),
    ('normal(''2025-06-01'', ''2 days'')', 'date', 'abs(stddev(x - ''2025-06-01'') - 2) < 0.15'),
    ('exponential(interval ''1 hour'')', 'interval', 'avg(x) BETWEEN ''55 min'' AND ''65 min'''),
    ('poisson(serial() / 1000 * 100)', 'int', 'count(*) FILTER (WHERE x = 0) = 999'),
    ('zipf(1e3, 1)', 'int', 'mode() WITHIN GROUP (ORDER BY x) = 1 AND max(x) <= 1000'),
    ('shuffle(-5, 2994)', 'int', 'count(DISTINCT x) = 3000 AND min(x) = -5 AND max(x) = 2994'),
    ('shuffle(''2000-01-01'', ''2030-01-01'')', 'date', 'count(DISTINCT x) = 3000'),
    ('scramble(10 + zipf(1000, 2))', 'int', 'mode() WITHIN GROUP (ORDER BY x) > 11 AND min(x) >= 11 AND max(x) <= 1010'),
    ('scramble(clamp(poisson(3), 0, 1000))', 'int', 'count(DISTINCT x) < 20 AND max(x) > 100'),
    ('choice(ARRAY[''open'', ''paid''], ARRAY[0.1, 0.9])', 'text', 'abs(avg((x = ''open'')::int) - 0.1) < 0.025'),
    ('choice(ARRAY[1, 2, 3, 4, 5], ARRAY[0, 1, 0, 3, 0])', 'int', 'bool_and(x IN (2, 4)) AND abs(avg(x) - 3.5) < 0.07'),
    ('choice(ARRAY[city(), ''nowhere''])', 'text', 'abs(avg((x = ''nowhere'')::int) - 0.5) < 0.04'),
    ('nullable(words(3, 12), 0.9)', 'text', 'abs(count(x) - 300) < 75 AND bool_and(x ~ ''^[a-z]+( [a-z]+){2,11}$'')'),
    ('uniform(0, 1) - uniform(0, 1)', 'float8', 'abs(variance(x) - 1 / 6.0) < 0.02'),
    ('pattern(''AA-####a'')', 'varchar(8)', 'bool_and(x ~ ''^[A-Z]{2}-\d{4}[a-z]$'') AND count(DISTINCT right(x, 1)) = 26'),
    ('uuid()', 'uuid', 'count(DISTINCT x) = 3000 AND bool_and(x::text ~ ''^.{14}4.{4}[89ab]'')'),
    ('bytes(0, 9)', 'bytea', 'min(length(x)) = 0 AND max(length(x)) = 9'),
    ('email()', 'text', 'count(DISTINCT x) = 3000 AND bool_and(x ~ ''^[a-z]+\.[a-z]+\d+@example\.(com|net|org)$'')'),
    ('phone()', 'text', 'bool_and(x ~ ''^\+1-[2-9][0-8]\d-555-01\d\d$'' AND x !~ ''^.{4}11'')'),
    ('first_name()', 'text', 'count(DISTINCT x) > 100 AND bool_and(x ~ ''^[A-Z][a-z]+$'')'),
    ('last_name()', 'name', 'count(DISTINCT x) > 100'),
    ('vector(5, 2, 0)', 'real[]', 'count(DISTINCT x) = 2 AND bool_and(cardinality(x) = 5)'),
    ('vector(5)', 'float8[]', 'abs(stddev(x[5]) - 1) < 0.06'),
    ('array_of(uniform(0, 1), 2, 4)', 'float8[]', 'count(DISTINCT cardinality(x)) = 3 AND abs(corr(x[1], x[2])) < 0.08'),
    (NULL, 'mood', 'count(DISTINCT x) = 3')
) v (generator, type, test);

SELECT is(t.value(format('SELECT count(x) = 200 AND count(DISTINCT x::text) > 1 FROM (%s) s', t.column(NULL, type, 200))),
          'true', 'a generator fits ' || type)
FROM unnest(ARRAY['smallint', 'int', 'bigint', 'real', 'float8', 'numeric', 'numeric(2,2)', 'numeric(3,5)',
    'numeric(2,-4)', 'numeric(30,2)', 'boolean', 'text', 'varchar', 'varchar(1)', 'varchar(32)', 'char(20)', 'name',
    'date', 'time(0)', 'timetz', 'timestamp', 'timestamptz(3)', 'interval', 'interval day', 'uuid', 'bytea', 'json',
    'jsonb', 'inet', 'positive', 'code', 'int[]', 'varchar(2)[]', 'numeric(3,1)[]', 'mood[]', 'code[]', 'date[]',
    'uuid[]']) type;

CREATE VIEW orders AS SELECT * FROM quarry.generate(3000, '{
    "id": "serial()", "product": "scramble(zipf(1000000, 0.99))", "quantity": "1 + poisson(2)",
    "price": "lognormal(3, 0.5)", "total": "price * quantity", "tax": "total * 0.075",
    "note": "nullable(words(3, 12), 0.9)", "status": "choice(ARRAY[''open'', ''paid''], ARRAY[0.1, 0.9])",
    "ordered": "uniform(''2025-01-01'', ''2026-01-01'')", "shipped": "ordered + exponential(2)",
    "First Name": "first_name()", "email": "email(\"First Name\", last_name())", "phone": "phone()",
    "city": "city()", "sku": "pattern(''AA-##'')", "place": "shuffle(1, 3000)", "v": "vector(2, 3)"}', 42)
AS g (id bigint, product int, quantity smallint, price numeric(8,2), total numeric, tax numeric(8,2), note text,
      status text, ordered date, shipped timestamp, "First Name" text, email text, phone text, city text, sku text,
      place int, v real[], token uuid, tags int[]);
SELECT ok(bool_and(total = price * quantity AND tax = round(total * 0.075, 2) AND shipped >= ordered
                   AND email LIKE lower("First Name") || '.%'), 'a column sees what the others store')
FROM orders;
SELECT is((SELECT md5(string_agg(o::text, '' ORDER BY id)) FROM orders o), 'cb59b15a34a5c86caff725c50a459057',
    'a seed gives the same table in every release');

SELECT results_eq(
    $$SELECT b FROM quarry.generate(50, '{"b": "normal(0, 1)"}', 1) AS g (b float8)$$,
    $$SELECT b FROM quarry.generate(50, '{"a": "normal(0, 1)", "b": "normal(0, 1)"}', 1) AS g (z text, b float8, a float8)$$,
    'adding a column changes no other');
SELECT results_eq(format('SELECT count(*) FROM (%s) s GROUP BY x ORDER BY 1', t.column('scramble(zipf(50, 1))', 'int', 3000)),
    format('SELECT count(*) FROM (%s) s GROUP BY x ORDER BY 1', t.column('zipf(50, 1)', 'int', 3000)),
    'scramble keeps every frequency');
SELECT ok(abs(corr(a, b)) < 0.08, 'two columns with one generator are independent')
FROM quarry.generate(3000, '{"a": "normal(0, 1)", "b": "normal(0, 1)"}', 1) AS g (a float8, b float8);
SELECT results_eq(
    $$SELECT * FROM quarry.generate(1001, '{}', 1) AS g (a text, b real, c int[]) UNION ALL
      SELECT * FROM quarry.generate(1999, '{}', 1, 1002) AS g (a text, b real, c int[])$$,
    $$SELECT * FROM quarry.generate(3000, '{}', 1) AS g (a text, b real, c int[])$$, 'ranges add up to the whole');
SELECT is((SELECT to_jsonb(r) FROM (SELECT quarry.generate(1e18,
        '{"id": "serial()", "d": "date ''2020-01-01'' + id", "n": 1.5, "t": "''x''", "b": true, "z": null}', 1) r LIMIT 1) s),
    '{"id": 1, "d": "2020-01-02", "n": 1.5, "t": "x", "b": true, "z": null}',
    'in a select list it streams, and its columns have their own types');

-- Random numbers of every size, against PostgreSQL's own casts and arithmetic.
SELECT is_empty($$SELECT * FROM quarry.generate(20000, '{
        "x": "normal(0, 1) * lognormal(0, 12)", "y": "uniform_int(-100000, 100000) * 0.005::float8",
        "free": "x", "fixed": "x", "tie": "y", "coarse": "x", "whole": "y", "back": "fixed",
        "sum": "tie + fixed - 0.125", "product": "tie * free"}', 1)
    AS g (x float8, y float8, free numeric, fixed numeric(36,6), tie numeric(8,2), coarse numeric(40,-3), whole int,
          back float8, sum numeric, product numeric)
    WHERE (free::text, fixed::text, tie::text, coarse::text, whole, back, sum::text, product::text) IS DISTINCT FROM
          (x::numeric::text, x::numeric(36,6)::text, y::numeric(8,2)::text, x::numeric(40,-3)::text, y::int, fixed::float8,
           (tie + fixed - 0.125)::text, (tie * free)::text)
       OR NOT record_image_eq(ROW(free, fixed), ROW(x::numeric, x::numeric(36,6)))$$, 'numbers convert as SQL converts them');

SET LOCAL timezone = 'Australia/Lord_Howe';
SELECT is_empty($$SELECT * FROM quarry.generate(20000, '{
        "zoned": "serial(''2024-01-01'', ''47 minutes'')", "local": "serial(''2024-01-01'', ''47 minutes'')",
        "day": "zoned", "from_local": "local", "from_day": "day"}', 1)
    AS g (zoned timestamptz, local timestamp, day date, from_local timestamptz, from_day timestamptz)
    WHERE (day, from_local, from_day) <> (zoned::date, local::timestamptz, day::timestamptz)$$,
    'and so do times, in the session''s zone');

SELECT alike(t.error(t.column(generator, type, 3)), replace(message, ':', ': column "x":%') || '%', left(generator, 50))
FROM (VALUES
    ('zpif(5, 1)', 'int', '42883:no generator or built-in function named "zpif" | The generators are uniform, '),
    ('pg_sleep(100)', 'text', '42601:the function pg_sleep is not allowed'),
    ('pg_catalog.random()', 'real', '42601:the function random is not allowed'),
    ('(SELECT 1)', 'int', '42601:a subquery is not allowed'),
    ('1 FROM pg_class', 'int', '42601:is not one expression'),
    ('1 UNION SELECT 2', 'int', '42601:syntax error'),
    ('1; SELECT 2', 'int', '42601:syntax error'),
    ('1 y', 'int', '42601:is not one expression'),
    ('', 'int', '42601:is not one expression'),
    ('1 +', 'int', '42601:syntax error at end of input'),
    ('current_user', 'text', '42601:this kind of expression is not allowed'),
    ('serial()::positive', 'text', '42601:a cast to positive of anything but a constant'),
    ('uuid() OVER ()', 'uuid', '42601:this form of call'),
    (repeat('1 + ', 300) || '1', 'int', '54001:nested more than 256 deep'),
    ('uuid', 'uuid', '42703:no column named "uuid" | A generator has parentheses'),
    ('x + 1', 'int', '42P19:there is a cycle'),
    ('zipf(5)', 'int', '22023:zipf lacks its argument s | Write zipf(n, s).'),
    ('words(1, 2, 3)', 'text', '22023:words has too many arguments | Write words(min[, max]).'),
    ('serial(stop => 1)', 'int', '22023:serial has no parameter named "stop"'),
    ('serial(1, start => 1)', 'int', '22023:serial is given start twice'),
    ('zipf(2.5, 1)', 'int', '22023:n of zipf must be a whole number that fits a bigint, not 2.5'),
    ('zipf(uniform(1, 5), 1)', 'int', '22023:n of zipf must be a whole number'),
    ('poisson(''NaN'')', 'int', '22023:mean of poisson must be from 0 to 1e+15, not NaN'),
    ('poisson(NULL)', 'int', '22023:mean of poisson must be a number, not NULL'),
    ('poisson(city())', 'int', '22023:mean of poisson must be a number, not text'),
    ('poisson(2 - serial())', 'int', '22023:mean of poisson must be from 0 to 1e+15, not -1 | In generated row 3.'),
    ('uniform(''2025-01-01'', ''2025-01-01'')', 'date', '22023:high of uniform must be later than low'),
    ('uniform(''2025-01-01'', ''infinity'')', 'date', '22023:nothing can be calculated from "infinity"'),
    ('uniform(''2025-02-30'', ''2026-01-01'')', 'date', '22008:date/time field value out of range'),
    ('exponential(''1 month'')', 'interval', '22023:the interval "1 month" has no fixed length'),
    ('nullable(1, 2)', 'int', '22023:share of nullable must be from 0 to 1, not 2'),
    ('clamp(1, 5, 2)', 'int', '22023:high of clamp must be at least low'),
    ('clamp(1, ''NaN'', 2)', 'int', '22023:low of clamp must be a number, not NaN'),
    ('clamp(city(), ''a'', ''b'')', 'text', '22023:value of clamp must be a number, a date or a time'),
    ('choice(ARRAY[])', 'int', '22023:options of choice must be at least one'),
    ('choice(1)', 'int', '22023:options of choice must be a list'),
    ('choice(ARRAY[1, 2], ARRAY[1])', 'int', '22023:choice has 2 values, but 1 weights'),
    ('choice(ARRAY[1, 2], ARRAY[1, -1])', 'int', '22023:weights of choice must be finite and not negative, not -1'),
    ('choice(ARRAY[1], ARRAY[0])', 'int', '22023:weights of choice must be above 0'),
    ('choice(ARRAY[''sad'', ''mad''], ARRAY[1, 0])', 'mood', '22P02:invalid input value for enum mood'),
    ('shuffle(1, 2)', 'int', '22023:shuffle has values for rows 1 to 2, not 1 to 3'),
    ('shuffle(-9223372036854775808, 9223372036854775807)', 'bigint', '22023:shuffle takes at most'),
    ('scramble(poisson(1))', 'int', '22023:scramble needs whole numbers whose range is known'),
    ('words(5, 2)', 'text', '22023:max of words must be from 5 to 100000, not 2'),
    ('words(serial())', 'text', '22023:min of words must be a constant'),
    ('vector(0)', 'real[]', '22023:dimensions must be from 1 to 16000, not 0'),
    ('array_of(array_of(1, 1000), 1000)', 'int[]', '42804:generated arrays cannot be nested'),
    ('city() + 1', 'text', '42804:there is no operator + for text and a number'),
    ('serial()', 'date', '42804:a number cannot be used as a date'),
    ('serial()', 'uuid', '42804:a number cannot be stored as uuid'),
    ('serial()', 'int[]', '42804:a number cannot be stored as integer[] | Write array_of'),
    ('1 / (serial() - 2)', 'int', '22012:division by zero | In generated row 2.'),
    ('serial(32766)', 'smallint', '22003:value 32768 is out of range for type smallint | In generated row 3.'),
    ('serial(9223372036854775806)', 'bigint', '22003:overflow | In generated row 3.'),
    ('serial(99.994, 0.001)', 'numeric(4,2)', '22003:value 100.00 is out of range for type numeric(4,2) | In generated row 2.'),
    ('serial() * 1e39', 'real', '22003:value 1e+39 is out of range for type real'),
    ('lognormal(1000, 1)', 'float8', '22003:overflow'),
    ('serial(''2000-01-01'', 3000000000)', 'date', '22003:out of range for type date'),
    ('pattern(''####'')', 'code', '22001:value too long for type character varying(3)'),
    ('array_of(pattern(''####''), 1)', 'char(3)[]', '22001:value too long'),
    ('2 - serial()', 'positive', '23514:violates check constraint'),
    ('NULL', 'positive', '23502:does not allow null values'),
    ('city()', 'int', '22P02:invalid input syntax for type integer'),
    (NULL, 'point', '22023:no generator fits type point')
) v (generator, type, message);

SELECT is(t.error(format('SELECT * FROM quarry.generate(1, %L, 1) AS g (a int, b int, c int)', columns)), message, columns)
FROM (VALUES
    ('{"a": "b", "b": "c", "c": "1 + b"}', '42P19: column "b": there is a cycle: "b" needs "c" needs "b"'),
    ('{"d": "1"}', '42703: column "d" is not in the column definition list'),
    ('{"a": [1]}', '22023: column "a": a generator must be a JSON string'),
    ('[]', '22023: columns must be a JSON object | Write {"name": "generator", ...}.')
) v (columns, message);
SELECT alike(t.error(t.column('array_of(words(100000), 9)', 'text[]')), '54000: a generated row may need%',
    'a row that could be huge is refused');

-- Seeded nonsense may fail, but only with an error of the user's own.
CREATE FUNCTION t.nonsense(node bigint, depth int) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    leaves text[] := ARRAY['0', '3', '-1', '0.5', '1e300', '9223372036854775807', '1e-999', 'NULL', 'true', '''''',
        '''NaN''', '''2020-01-01''', '''12:00''', '''3 days''', 'interval ''1 s''', 'serial()', 'uuid()', 'city()',
        'vector(2)', 'uniform(0, 9)', 'zipf(9, 1)', 'bytes(3)', '''{1,NULL}''', 'ARRAY[]'];
    forms text[] := ARRAY['(%s + %s)', '(%s - %s)', '(%s * %s)', '(%s / %s)', 'uniform(%s, %s)', 'normal(%s, %s)',
        'uniform_int(%s, %s)', 'exponential(%s)', 'binomial(%s, %s)', 'serial(%s, %s)', 'shuffle(%s, %s)',
        'scramble(%s)', 'choice(ARRAY[%s, %s])', 'choice(%s)', 'nullable(%s, 0.5)', 'clamp(%s, %s, 5)', 'words(%s)',
        'pattern(%s)', 'email(%s, %s)', 'array_of(%s, 0, 2)', 'ARRAY[%s, %s]'];
BEGIN
    IF depth = 0 OR quarry.bernoulli(node, 0.3, 1) THEN
        RETURN leaves[quarry.uniform_int(node, 1, cardinality(leaves), 2)];
    END IF;
    RETURN format(forms[quarry.uniform_int(node, 1, cardinality(forms), 3)],
                  t.nonsense(2 * node, depth - 1), t.nonsense(2 * node + 1, depth - 1));
END $$;
CREATE TABLE outcomes AS
SELECT generator, type, t.error(format('SELECT max(s::text) FROM (%s) s', t.column(generator, type, 5))) AS error
FROM generate_series(1, 4000) i, t.nonsense(16 * i, 2) generator,
     LATERAL (SELECT (ARRAY['int', 'real', 'numeric', 'numeric(9,3)', 'text', 'date', 'timestamptz(1)', 'time', 'interval',
                            'jsonb', 'bytea', 'text[]', 'numeric[]', 'boolean'])[i % 14 + 1]) v (type);
SELECT is_empty($$SELECT * FROM outcomes WHERE error !~ '^(22|42)...: column "x": '$$, 'nonsense gets clear errors');
SELECT cmp_ok(count(*), '>', 400::bigint, 'and some of it makes sense') FROM outcomes WHERE error IS NULL;

SELECT * FROM finish();
ROLLBACK;
