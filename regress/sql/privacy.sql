BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;

-- ---- Models

CREATE ROLE reader;
CREATE ROLE partial;
CREATE ROLE stranger;
CREATE SCHEMA clinic;
GRANT USAGE ON SCHEMA clinic TO PUBLIC;
CREATE TABLE clinic.people AS SELECT i AS id, 'ssn' || i AS ssn, 'diagnosis' || i % 5 AS diagnosis FROM generate_series(1, 50) i;
CREATE TABLE clinic.lines AS SELECT 'word 1 2' AS line;
CREATE VIEW clinic.plain AS TABLE clinic.people;
CREATE VIEW clinic.invoked WITH (security_invoker) AS TABLE clinic.people;
CREATE VIEW clinic.personal AS SELECT * FROM clinic.people WHERE current_user <> 'reader';
GRANT SELECT ON clinic.people, clinic.lines, clinic.invoked, clinic.personal TO reader;
GRANT SELECT (id, diagnosis) ON clinic.people TO partial;
GRANT SELECT ON clinic.plain, clinic.invoked TO stranger;
ALTER DEFAULT PRIVILEGES IN SCHEMA clinic GRANT ALL ON TABLES TO reader, partial, stranger, PUBLIC;

CREATE FUNCTION t.grantees(model regclass) RETURNS text LANGUAGE sql
    RETURN (SELECT coalesce(string_agg(DISTINCT grantee::regrole::text, ' '), '') FROM pg_class, aclexplode(relacl)
            WHERE oid = model AND grantee <> relowner);

SELECT is(t.grantees(quarry.train('clinic.a', 'clinic.people')), 'reader', 'default privileges reach only roles that may read the source');
SELECT is(t.grantees(quarry.train('clinic.b', 'clinic.people', '{diagnosis}')), 'partial reader', 'or the columns that were read');
SELECT is(t.grantees(quarry.train_tables('clinic.c', '{clinic.people,clinic.plain}')), '', 'of every source');
SELECT is(t.grantees(quarry.import_model('clinic.d', 'clinic.lines')), 'reader', 'an import too');
SELECT is(t.grantees(quarry.train('clinic.e', 'clinic.plain')), 'stranger', 'a view lends its owner''s rights');
SELECT is(t.grantees(quarry.train('clinic.f', 'clinic.invoked')), 'reader', 'unless it takes the reader''s');
SELECT is(t.grantees(quarry.train('clinic.g', 'clinic.personal')), '', 'one that asks who reads it shows nothing for sure');
ALTER TABLE clinic.people ENABLE ROW LEVEL SECURITY;
SELECT is(t.grantees(quarry.train('clinic.h', 'clinic.people')), '', 'nor does row security');
GRANT SELECT ON clinic.h TO stranger;
SELECT is(t.grantees(quarry.train('clinic.h', 'clinic.people', replace => true)), 'stranger', 'the owner''s own grant outlasts a replacement');

CREATE SCHEMA dev;
SET LOCAL search_path = dev, clinic, public;
SELECT is(quarry.import_model('a', 'lines', replace => true), to_regclass('dev.a'), 'replace looks only where it would create');
SELECT ok(count(*) > 50, 'and leaves a model of that name further along the path') FROM clinic.a;
RESET search_path;

-- ---- Descriptions

CREATE TABLE orders AS
SELECT i AS id, 'Person Number' || i AS full_name, 'person' || i || '@corp.example' AS contact_point,
       'buyer' || i % 4 || '@corp.example' AS buyer, (ARRAY['Ann', 'Bob'])[1 + i % 2] AS "firstName",
       'Firm ' || i % 50 AS customer, '+1 415 555 01' || i % 3 || '0' AS reach, ('10.0.0.' || i % 2)::inet AS origin,
       CASE WHEN i = 1 THEN 'sued' WHEN i <= 4 THEN 'fraud' WHEN i <= 20 THEN 'failed' ELSE 'paid' END AS status,
       CASE WHEN i % 2 = 0 THEN 'none' ELSE 'Remark ' || i % 300 END AS remark,
       CASE WHEN i % 10 = 0 THEN jsonb_build_object('secret', i) ELSE '{}' END AS extra
FROM generate_series(1, 6000) i;
ANALYZE orders;
CREATE TABLE copy (LIKE orders);
SELECT quarry.populate('copy', 6000, quarry.describe('orders'));
ANALYZE copy;

SELECT doesnt_match(quarry.describe('orders')::text, 'Person|person|buyer\d|corp|Ann|Bob|Firm|415 555|10\.0\.0|sued|fraud|Remark|secret',
    'by default no text that could identify a row is left, however common');
SELECT doesnt_match(quarry.describe_schema('public')::text, 'Person|corp', 'in a schema neither');
SELECT bag_eq($$SELECT status, count(*) FROM copy WHERE status IN ('paid', 'failed') GROUP BY 1$$,
    $$VALUES ('paid', 5981::bigint), ('failed', 16)$$, 'categories stay, and get the one row that ANALYZE does not record');
SELECT is(count(*) FILTER (WHERE remark = 'none') || ' ' || count(*) FILTER (WHERE extra = '{}'), '3000 6000',
    'and so does a value that dominates') FROM copy;
SELECT ok(bool_and(contact_point ~ '^[a-z]+\d+@[a-z]+\.[a-z]+$' AND buyer ~ '^[a-z]{5}\d@[a-z]{4}\.[a-z]{7}$'
                   AND full_name ~ '^[A-Z][a-z]+ [A-Z][a-z]+\d+$' AND reach ~ '^\+\d \d{3} \d{3} \d{4}$'), 'masked text keeps its form') FROM copy;
SELECT is(count(DISTINCT contact_point) || ' ' || count(DISTINCT buyer), '6000 4', 'and its number of values') FROM copy;
SELECT matches(quarry.describe('orders', false)::text, 'buyer1@corp', 'false masks nothing');
SELECT doesnt_match(quarry.describe('orders', true)::text, 'paid|none', 'and true masks categories too');

SELECT * FROM finish();
ROLLBACK;
