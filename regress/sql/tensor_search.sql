-- No transaction surrounds this file, since VACUUM refuses one.
SET client_min_messages = warning;
DROP SCHEMA IF EXISTS corpus CASCADE;
CREATE SCHEMA corpus;
SET search_path = corpus, public;
SELECT no_plan();

-- Trees of one to five words, of which some are common and one may have a weight.
CREATE FUNCTION doc(i bigint) RETURNS quarry.tensor IMMUTABLE LANGUAGE sql
    RETURN quarry.to_tensor(format(
        (ARRAY['w%s', '(w%s w%s:3) w%s', '((w%s w%s) w%s (w%s w%s))'])[1 + i % 3],
        i * 7 % 11, i * 13 % 101, i % 17, i * 31 % 1009, i % 5));

-- The three ways to ask, against a scan and a sort: scores bit for bit, and ties in order.
CREATE FUNCTION is_exact(description text, source regclass, k int DEFAULT 10,
    indexed boolean DEFAULT true) RETURNS SETOF text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    query text := '(SELECT v FROM queries WHERE id = 1)';
    scan text := 'SELECT id, v <=> %s FROM %s ORDER BY %s LIMIT %s';
    best text := 'SELECT id::bigint, quarry.tensor_match(s.v, %s) AS score FROM %s s
                  WHERE s.v IS NOT NULL ORDER BY 2 DESC, s.tableoid, s.ctid LIMIT %s';
BEGIN
    RETURN NEXT results_eq(format('SELECT * FROM quarry.tensor_search(%L, %s, %s)', source, query, k),
        format(best, query, source, k), description || ': tensor_search');
    RETURN NEXT results_eq(format('SELECT * FROM quarry.tensor_join(''queries'', %L, %s)', source, k),
        format('SELECT q.id::bigint, n.* FROM (SELECT * FROM queries WHERE v IS NOT NULL OFFSET 0) q,
                LATERAL (SELECT *, (row_number() OVER ())::int FROM (%s) b) n',
               format(best, 'q.v', source, k)), description || ': tensor_join');
    IF NOT indexed THEN RETURN; END IF;
    RETURN NEXT alike(t.plan(format(scan, query, source, 2, k)), '%Order By:%', description || ': plan');
    RETURN NEXT results_eq(format(scan, query, source, 2, k),
        format(scan, query, source, '2, ctid', k), description || ': ORDER BY');
END $$;

CREATE TABLE docs (id int PRIMARY KEY, v quarry.tensor) WITH (autovacuum_enabled = off);
INSERT INTO docs SELECT i, doc(i) FROM generate_series(1, 3000) i;
INSERT INTO docs VALUES (-1, NULL), (-2, '1:{}');
INSERT INTO docs SELECT -3, quarry.tensor_agg(term, -coefficient) FROM quarry.tensor_terms('w1 w2 w3');
INSERT INTO docs SELECT -4, quarry.tensor_agg(term, 50) FROM quarry.tensor_terms('w1 w4 x y z');
CREATE TABLE queries AS SELECT i AS id, doc(5000 + 3 * i) AS v FROM generate_series(1, 7) i
    UNION ALL VALUES (8, quarry.to_tensor('unheard')), (9, '1:{}'), (10, NULL), (11, doc(1));

SELECT is_exact('without an index', 'docs', indexed => false);
CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id);
SELECT is_exact('indexed', 'docs');
SELECT is_exact('every row, with negative scores, NaN and NULL', 'docs', 4000);
SELECT ok(amvalidate(oid), 'the operator class is valid') FROM pg_opclass WHERE opcname = 'tensor_ops';
SELECT is(quarry.prewarm('docs_index'), 3003::bigint, 'prewarm counts the tensors');

INSERT INTO docs SELECT 0, v FROM queries WHERE id = 1;
SELECT is_exact('after one insert', 'docs');
DELETE FROM docs WHERE id % 4 <> 0;
SELECT is_exact('with most rows dead', 'docs');
VACUUM docs;
INSERT INTO docs SELECT i, doc(i) FROM generate_series(4001, 6000) i;
SELECT is_exact('with slots used again', 'docs');

-- 480,000 terms are more than a tile takes, and 540,000 more than a segment.
CREATE TABLE large AS SELECT n AS id, quarry.tensor_agg('w' || i, 1 + i % 7) AS v
FROM unnest(ARRAY[100000, 480000, 540000]) n, generate_series(1, n) i GROUP BY n;
SELECT is_exact('large tensors without an index', 'large', indexed => false);
INSERT INTO docs SELECT * FROM large UNION ALL SELECT 7000, doc(7000);
SELECT is_exact('large tensors, inserted', 'docs');
REINDEX INDEX docs_index;
SELECT is_exact('large tensors, built', 'docs');
SELECT results_eq('SELECT * FROM quarry.tensor_join(''large'', ''docs'', 4) ORDER BY 1, 4',
    $$SELECT l.id::bigint, n.id, n.score, n.ordinality::int
      FROM large l, quarry.tensor_search('docs', l.v, 4) WITH ORDINALITY n ORDER BY 1, 4$$, 'large queries in a join');
SELECT results_eq($$SELECT score FROM quarry.tensor_search('docs', (SELECT v FROM large WHERE id = 540000), 9)$$,
    'SELECT quarry.tensor_match(v, (SELECT v FROM large WHERE id = 540000)) FROM docs
     WHERE v IS NOT NULL ORDER BY 1 DESC LIMIT 9', 'a large query');
DELETE FROM docs WHERE id >= 480000;
VACUUM docs;
INSERT INTO docs SELECT i, doc(i) FROM generate_series(7001, 9500) i;
SELECT is_exact('after large tensors have gone', 'docs');

CREATE TABLE parted (id int, v quarry.tensor) PARTITION BY HASH (id);
CREATE TABLE part0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE part1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE INDEX ON part1 USING quarry (v);
INSERT INTO parted SELECT i, doc(i) FROM generate_series(1, 900) i;
SELECT is_exact('partitions, one of them indexed', 'parted', indexed => false);

CREATE TABLE meals (name text PRIMARY KEY, a quarry.tensor, b quarry.tensor);
INSERT INTO meals SELECT name, quarry.to_tensor(tree), quarry.to_tensor(tree, 1) FROM (VALUES
    ('one', '(american man) ate (indian food)'), ('other', '(indian man) ate (american food)')) m(name, tree);
SELECT results_eq($$SELECT query_id COLLATE "default", id COLLATE "default", round(score * 31), rank
    FROM quarry.tensor_join_as(NULL::text, NULL::text,
        'meals', 'meals', tensor_column => 'a', query_tensor_column => 'a', exclude_self => true)$$,
    $$VALUES ('one', 'other', 17::float8, 1), ('other', 'one', 17, 1)$$, 'text keys, and exclude_self');
PREPARE untyped AS SELECT id COLLATE "default" FROM quarry.tensor_search_as(NULL::text, $1, $2, $3, $4, $5);
SELECT results_eq($$EXECUTE untyped('meals', quarry.to_tensor('indian man'), 1, 'b', 'name')$$, ARRAY['one'], 'parameters');
PREPARE plain AS SELECT count(*) FROM quarry.tensor_search($1, $2, $3), quarry.tensor_join($4, $1, $3);
SELECT results_eq($$EXECUTE plain('docs', '1:{}', 2, 'queries')$$, ARRAY[40::bigint], 'parameters of the plain forms');
SELECT is_empty($$SELECT * FROM quarry.tensor_search('docs', NULL)$$, 'a NULL query gives no rows');
SELECT is(t.error($$SELECT quarry.tensor_search('meals', '1:{}')$$),
    '42702: "meals" has several columns of tensors: "a", "b" | Name one with tensor_column.', 'two columns');
SELECT is(t.error($$SELECT quarry.tensor_search('meals', '1:{}', 1, 'name')$$),
    '42804: column "name" of "meals" has type text | A tensor column has type quarry.tensor.', 'a wrong column');
SELECT alike(t.error($$SELECT quarry.tensor_search('meals', '1:{}', 1, 'a')$$),
    '42804: % | Call quarry.tensor_search_as(NULL::text, ''meals'', ...).', 'a text key');
SELECT alike(t.error($$SELECT quarry.knn('docs', '{1}')$$), '42703: % has no column of vectors%', 'knn takes no tensors');
SELECT alike(t.error($$SELECT quarry.tensor_join('queries', 'docs', -1)$$), '22023: %', 'a negative k');

DROP ROLE IF EXISTS corpus_reader;
CREATE ROLE corpus_reader;
GRANT USAGE ON SCHEMA corpus TO corpus_reader;
GRANT SELECT ON queries TO corpus_reader;
SET ROLE corpus_reader;
SELECT alike(t.error($$SELECT quarry.tensor_search('docs', '1:{}')$$), '42501: %', 'reading needs SELECT');
RESET ROLE;
GRANT SELECT ON docs TO corpus_reader;
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY sevenths ON docs USING (id % 7 = 3);
SET ROLE corpus_reader;
SELECT is_exact('under row security', 'docs', indexed => false);
RESET ROLE;

SELECT * FROM finish();
DROP SCHEMA corpus CASCADE;
DROP ROLE corpus_reader;
