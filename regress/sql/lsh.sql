BEGIN;
SELECT no_plan();

CREATE FUNCTION pg_temp.shared(a real[], b real[], bits int) RETURNS float8 LANGUAGE sql
    RETURN 1 - bit_count(quarry.lsh_signature(a, bits, 7) # quarry.lsh_signature(b, bits, 7))::float8 / bits;

-- Four deviations of 40,000 bits are 0.01.
SELECT cmp_ok(abs(pg_temp.shared(ARRAY[3, 0] || pad, ARRAY[cosd(angle), sind(angle)]::real[] || pad, 40000) - (1 - angle / 180.0)),
    '<', 0.01::float8, format('at %s degrees a bit is shared with probability 1 - angle / pi', angle))
FROM unnest('{1,30,90,135}'::int[]) angle, (VALUES ('{0,0,0}'::real[])) p (pad);
SELECT cmp_ok(abs(pg_temp.shared(a, b, 40000) - (1 - acos(1 - (a <=> b)) / pi())), '<', 0.01::float8, 'also for dense vectors')
FROM t.vector(1, 50) a, t.vector(2, 50) b;
SELECT is(pg_temp.shared('{1,-2,3}', other, 1000), expected, description)
FROM (VALUES ('{-1,2,-3}'::real[], 0::float8, 'opposite vectors share no bit'),
             (ARRAY[2 ^ 126, -2 ^ 127, 3 * 2 ^ 126]::real[], 1, 'a huge length changes none'),
             (ARRAY[2 ^ -148, -(2 ^ -147), 3 * 2 ^ -148]::real[], 1, 'nor a tiny one')) c (other, expected, description);
SELECT is(quarry.lsh_signature('{0,0}', 5, 1), B'00000'::varbit, 'a zero vector has no bit set');
SELECT is(quarry.lsh_signature('{1,2,3}', 70, 1)::bit(9), quarry.lsh_signature('{1,2,3}', 9, 1)::bit(9), 'more bits extend fewer');
SELECT isnt(quarry.lsh_signature('{1,2,3}', 64, 1), quarry.lsh_signature('{1,2,3}', 64, 2), 'the seed picks the planes');
SELECT is(quarry.lsh_signature('{1,-2,3,0.5,9}', 40, 42), B'0101101010110011100111100110011000011011'::varbit, 'a seed gives the same bits in every release');
PREPARE untyped AS SELECT length(quarry.lsh_signature($1, $2, $3));
SELECT results_eq($$EXECUTE untyped('{1}', '3', '0')$$, 'VALUES (3)', 'parameters need no types');

CREATE TABLE docs AS
    SELECT id, CASE WHEN id % 997 <> 0 THEN vector END AS v FROM quarry.generate_vectors(20000, 45, 1, 60, 0.8);
SELECT results_eq(format('SELECT * FROM quarry.lsh_hash(''docs'', %s, -3) ORDER BY id', bits),
    format('SELECT id, quarry.lsh_signature(v, %1$s, -3)::bit(%1$s)::bigint FROM docs WHERE v IS NOT NULL ORDER BY id', bits),
    format('lsh_hash agrees on each of %s bits', bits))
FROM unnest('{1,33,63}'::int[]) bits;
SELECT alike(t.error(statement), expected, statement)
FROM (VALUES
    ($$SELECT quarry.lsh_hash('docs', 64, 0)$$, '22023: bits must be from 1 to 63, not 64 | quarry.lsh_signature%'),
    ($$SELECT quarry.lsh_signature('{1}', 0, 0)$$, '22023: bits must be from 1 to 65536, not 0'),
    ($$SELECT quarry.lsh_signature('{NaN}', 8, 0)$$, '22000: %'),
    ($$SELECT quarry.lsh_signature(t.vector(1, 16000), 2000, 0)$$, '54000: 2000 bits are too many for 16000 dimensions%'))
    c (statement, expected);
CREATE TABLE ragged (id int, name text, v real[]);
SELECT is_empty($$SELECT quarry.lsh_hash('ragged', 8, 0)$$, 'an empty table has no buckets');
INSERT INTO ragged VALUES (1, 'a', '{1,2}'), (2, 'b', '{1}');
SELECT alike(t.error($$SELECT quarry.lsh_hash('ragged', 8, 0)$$), '22000: vector has 1 dimension%(id)=(2)%', 'a ragged row is named');
SELECT alike(t.error($$SELECT quarry.lsh_hash('ragged', 8, 0, key_column => 'name')$$), '42804: %lsh_signature%', 'a key of text');

-- The index.
CREATE TABLE queries AS SELECT id, vector AS v FROM quarry.generate_vectors(150, 45, 1, 60, 0.8, 20001);
CREATE FUNCTION pg_temp.found(source regclass, k int) RETURNS TABLE (query bigint, id bigint, distance float8)
LANGUAGE sql SET quarry.target_recall = 0.95 AS
    'SELECT q.id, n.* FROM queries q, quarry.knn(source, q.v, k) n';
CREATE FUNCTION pg_temp.recall(source regclass, k int) RETURNS float8 LANGUAGE sql SET quarry.target_recall = 1 AS $$
    SELECT count(f.id)::float8 / count(*) FROM quarry.knn_join('queries', source, k) e
    LEFT JOIN pg_temp.found(source, k) f ON (f.query, f.id, f.distance) = (e.query_id, e.id, e.distance) $$;

CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id) WITH (method = 'lsh', bits = 300, seed = 9);
SELECT is((SELECT (method, bits, seed, lists, calibration_queries, reindex)::text FROM quarry.index_info('docs_index')),
    '(lsh,300,9,,0,f)', 'index_info tells what was built');
SELECT count(*) AS found FROM pg_temp.found('docs', 10) \gset
SELECT cmp_ok((SELECT rows_rescored FROM quarry.last_job), '<', 2000::bigint, 'a search scores few rows');
SELECT cmp_ok(pg_temp.recall('docs', k), '>=', 0.93::float8, format('recall@%s meets the target', k)) FROM unnest('{1,10,100}'::int[]) k;
SELECT cmp_ok(quarry.recall('docs_index'), '>=', 0.93::float8, 'as quarry.recall confirms');

SET LOCAL quarry.probes = 1;
SELECT cmp_ok(quarry.recall('docs_index'), '<', 0.93::float8, 'quarry.probes narrows the search');
SELECT results_eq($$SELECT query_id, id, distance FROM quarry.knn_join('queries', 'docs')$$,
    $$SELECT * FROM pg_temp.found('docs', 10)$$, 'a batch finds what its queries find one by one');
SELECT v AS q FROM queries LIMIT 1 \gset
SET LOCAL enable_seqscan = off;
CREATE TABLE filtered AS SELECT row_number() OVER () AS n, * FROM (
    SELECT id, v <=> :'q' AS d FROM docs WHERE id % 500 + 0 < 1 ORDER BY 2 LIMIT 25) s;
SELECT is((SELECT count(DISTINCT id) FROM filtered), 25::bigint, 'a filter makes the scan go on');
SELECT results_eq('SELECT d FROM filtered ORDER BY n', 'SELECT d FROM filtered ORDER BY d', 'and its rows stay in order');
RESET enable_seqscan;
RESET quarry.probes;
SELECT t.knn_is_exact('a zero query is searched exactly', 'docs', array_fill(0::real, '{45}'));

CREATE TABLE grown (id bigint, v real[]);
CREATE INDEX grown_index ON grown USING quarry (v) WITH (method = 'lsh');
INSERT INTO grown SELECT * FROM docs WHERE id <= 6000;
SELECT cmp_ok(pg_temp.recall('grown', 10), '>=', 0.93::float8, 'an index built on an empty table meets the target');
SET LOCAL quarry.probes = 2;
CREATE TABLE inserted AS SELECT * FROM pg_temp.found('grown', 10);
REINDEX INDEX grown_index;
SELECT results_eq('TABLE inserted', $$SELECT * FROM pg_temp.found('grown', 10)$$, 'and answers as one built on its rows');
RESET quarry.probes;

TRUNCATE queries;
INSERT INTO queries SELECT id, vector FROM quarry.generate_vectors(100, 45, 5);
SELECT cmp_ok(pg_temp.recall('grown', 10), '>=', 0.93::float8, 'queries unlike any row meet it too');

SELECT * FROM finish();
ROLLBACK;
