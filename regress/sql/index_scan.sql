BEGIN;
SELECT no_plan();

CREATE TABLE docs AS
    SELECT id, CASE WHEN id % 10000 = 0 THEN 'de' ELSE 'en' END AS lang,
           CASE WHEN id % 997 <> 0 THEN vector END AS v
    FROM quarry.generate_vectors(120000, 8, 1, 50);
CREATE INDEX docs_cosine ON docs USING quarry (v);
CREATE INDEX docs_l2 ON docs USING quarry (v l2_ops);
CREATE INDEX docs_ip ON docs USING quarry (v ip_ops);
ANALYZE docs;
SELECT t.vector(2, 8) AS q \gset

SELECT alike(t.plan(format('SELECT * FROM docs ORDER BY v %s %L LIMIT 10', t.operator(metric), :'q')),
    '%Index: docs_' || metric || '%', 'the planner picks the index for ' || metric)
FROM unnest('{cosine,l2,ip}'::text[]) metric;
SELECT alike(t.plan(format('SELECT * FROM docs WHERE lang = ''en'' ORDER BY %L <=> v LIMIT 10', :'q')),
    '%Index: docs_cosine%', 'with a filter, and with the query on the left');
SELECT t.scan_is_exact(format('LIMIT %s by %s', k, metric), 'docs', :'q', k, metric)
FROM unnest('{1,64,65,5000}'::int[]) k, unnest('{cosine,l2,ip}'::text[]) metric;
SELECT ok(bool_and(amvalidate(c.oid)) AND count(*) = 4, 'the operator classes are valid')
FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod WHERE amname = 'quarry';

SET LOCAL enable_seqscan = off;

PREPARE rare AS SELECT id FROM docs WHERE lang = 'de' ORDER BY v <=> :'q' LIMIT 10;
SELECT alike(t.plan('EXECUTE rare'), '%Custom Scan (quarry)%', 'a rare filter can use the index');
SELECT results_eq('rare', format('SELECT id FROM docs WHERE lang = ''de'' ORDER BY (v <=> %L) + 0 LIMIT 10', :'q'),
    'a filter that passes 1 row in 10,000 gives the right 10');

CREATE TABLE everything AS SELECT row_number() OVER () AS n, * FROM (SELECT id, v <=> :'q' AS d FROM docs ORDER BY 2) s;
SELECT is((SELECT rows FROM quarry.last_job), (SELECT count(v) FROM docs), 'the index ran without a LIMIT');
SELECT is((SELECT count(DISTINCT id) || ' of ' || count(*) FROM everything), '120000 of 120000', 'every row comes back once');
SELECT results_eq('SELECT d FROM everything ORDER BY n', 'SELECT d FROM everything ORDER BY d', 'in order, with NULLs last');

PREPARE any_query(real[]) AS SELECT count(*) FROM (SELECT id FROM docs ORDER BY v <=> $1) s;
SET LOCAL plan_cache_mode = force_generic_plan;
SELECT alike(t.plan('EXECUTE any_query(NULL)'), '%Order By: (v <=> $1)%', 'a generic plan uses the index');
SELECT results_eq('EXECUTE any_query(NULL)', 'VALUES (120000::bigint)', 'a NULL query returns every row');

SELECT results_eq(
    'SELECT n.id FROM (VALUES (t.vector(3, 8)), (t.vector(4, 8))) q (v),
     LATERAL (SELECT id FROM docs ORDER BY docs.v <-> q.v LIMIT 3) n',
    'SELECT n.id FROM (VALUES (t.vector(3, 8)), (t.vector(4, 8))) q (v),
     LATERAL (SELECT id FROM docs ORDER BY (docs.v <-> q.v) + 0 LIMIT 3) n', 'a scan starts again for each outer row');
SELECT results_eq(format('SELECT id FROM docs ORDER BY v <=> %L, v <=> %L LIMIT 3', :'q', t.vector(3, 8)),
    'SELECT id FROM everything ORDER BY n LIMIT 3', 'a second distance only breaks ties');
SELECT is((SELECT count(*) FROM docs), 120000::bigint, 'count(*) does not try the index');

DECLARE paused SCROLL CURSOR FOR SELECT id FROM docs ORDER BY v <=> :'q';
MOVE 100 IN paused;
INSERT INTO docs SELECT -id, 'xx', v FROM docs ORDER BY v <=> :'q' LIMIT 500;
MOVE 900 IN paused;
MOVE BACKWARD 1 IN paused;
FETCH paused \gset cursor_
SELECT is(:cursor_id::bigint, (SELECT id FROM everything WHERE n = 1000), 'a cursor keeps its place while rows arrive');
CLOSE paused;

DECLARE nearest CURSOR FOR SELECT id FROM docs WHERE id > 0 ORDER BY v <=> :'q' FOR UPDATE;
FETCH nearest \gset cursor_
UPDATE docs SET id = id WHERE CURRENT OF nearest RETURNING id \gset current_
SELECT is(:current_id::bigint, :cursor_id::bigint, 'WHERE CURRENT OF finds a cursor''s row');
CLOSE nearest;

DELETE FROM docs WHERE id < 0 OR id IN (SELECT id FROM everything WHERE n <= 1000);
SELECT results_eq(format('SELECT id FROM docs ORDER BY v <=> %L LIMIT 10', :'q'),
    'SELECT id FROM everything WHERE n > 1000 ORDER BY n LIMIT 10', 'after the 1,000 nearest are deleted, a scan gives the next 10');
SELECT results_eq(format('SELECT id FROM quarry.knn(''docs'', %L)', :'q'),
    'SELECT id FROM everything WHERE n > 1000 ORDER BY n LIMIT 10', 'and so does knn');
CREATE TABLE queries AS SELECT id, t.vector(id, 8) AS v FROM generate_series(1, 6) id;
SELECT t.join_is_exact('and a join in which only some queries need more rounds', 'queries', 'docs');

CREATE TABLE zeros (id, v) AS VALUES (1, NULL::real[]), (2, '{0,0}'), (3, '{-1,0}'), (4, '{1,0}');
CREATE INDEX ON zeros USING quarry (v);
SELECT results_eq($$SELECT id FROM zeros ORDER BY v <=> '{1,0}'$$, 'VALUES (4), (3), (2), (1)',
    'a zero vector comes after every number and before NULL');

CREATE TABLE shaped AS SELECT id, vector::float8[] AS wide, vector AS v FROM quarry.generate_vectors(3000, 50, 3);
CREATE INDEX shaped_part ON shaped USING quarry (v) WHERE id % 2 = 0;
CREATE INDEX shaped_cast ON shaped USING quarry ((wide::real[]) l2_ops);
SELECT t.vector(5, 50) AS q \gset
PREPARE partial AS SELECT id FROM shaped WHERE id % 2 = 0 ORDER BY v <=> :'q' LIMIT 20;
SELECT alike(t.plan('EXECUTE partial'), '%shaped_part%', 'a partial index is used');
SELECT results_eq('partial', format('SELECT id FROM shaped WHERE id %% 2 = 0 ORDER BY (v <=> %L) + 0 LIMIT 20', :'q'), 'and is right');
SELECT results_eq(format('SELECT * FROM quarry.knn(''shaped'', %L, 20, ''v'')', :'q'), t.sorted('shaped', :'q', 20),
    'knn does not take a partial index for the whole table');
PREPARE cast_up AS SELECT id, wide::real[] <-> :'q' FROM shaped ORDER BY 2 LIMIT 20;
SELECT alike(t.plan('EXECUTE cast_up'), '%shaped_cast%', 'an expression index is used');
SELECT results_eq('cast_up', t.sorted('shaped', :'q', 20, 'l2'), 'and is right');

SELECT finish();
ROLLBACK;
