-- No transaction surrounds this file, since VACUUM and CONCURRENTLY refuse one.
SET client_min_messages = warning;
DROP SCHEMA IF EXISTS changes CASCADE;
CREATE SCHEMA changes;
SET search_path = changes, public;
SELECT no_plan();

CREATE TABLE docs (id bigint PRIMARY KEY, note text, v real[]) WITH (autovacuum_enabled = off, fillfactor = 90);
CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (note, id);
CREATE TABLE queries AS SELECT id, vector AS v FROM quarry.generate_vectors(6, 300, 1, 20, 1, 900001);
SELECT v AS q FROM queries LIMIT 1 \gset

INSERT INTO docs SELECT id, 'first', vector FROM quarry.generate_vectors(9000, 300, 1, 20);
SELECT t.is_exact('after inserts into an empty index', 'docs', 'queries');

SELECT count(*) FROM quarry.knn('docs', :'q') \gset
INSERT INTO docs VALUES (0, 'one', :'q');
SELECT is((SELECT id FROM quarry.knn('docs', :'q', 1)), 0::bigint, 'a new row is found at once');
SELECT ok(bytes_copied BETWEEN 1200 AND CASE processor WHEN 'gpu' THEN 45000 ELSE 2000 END,
    'one insert sends one row') FROM quarry.last_job;
SELECT count(*) FROM quarry.knn('docs', :'q') \gset
SELECT ok(bytes_copied = 0 AND tiles_streamed = 0 AND tiles_resident > 0 AND rows = 9001,
    'an unchanged index sends nothing') FROM quarry.last_job;

BEGIN;
INSERT INTO docs SELECT -id, 'undone', v FROM queries;
SELECT id FROM quarry.knn('docs', (SELECT v FROM queries OFFSET 1 LIMIT 1), 1) \gset own_
ROLLBACK;
SELECT is(:own_id, -900002, 'a transaction sees its own rows');
SELECT t.is_exact('after a rollback', 'docs', 'queries');

UPDATE docs SET v = t.vector(id, 300) WHERE id % 7 = 0;
UPDATE docs SET v = NULL WHERE id % 11 = 0;
UPDATE docs SET id = id + 100000 WHERE id % 13 = 0;
DELETE FROM docs WHERE id % 5 = 0;
SELECT t.is_exact('after updates and deletes', 'docs', 'queries');
VACUUM docs;
SELECT t.is_exact('after VACUUM', 'docs', 'queries');
SELECT is((SELECT reltuples::bigint FROM pg_class WHERE oid = 'docs_index'::regclass), count(*),
    'VACUUM counts the entries') FROM docs;

BEGIN;
SELECT pg_stat_get_xact_tuples_fetched('docs_index'::regclass) AS before \gset
SELECT count(*) FROM quarry.knn_join('queries', 'docs', 50) \gset
SELECT is(pg_stat_get_xact_tuples_fetched('docs_index'::regclass) - :before, 0::bigint, 'INCLUDE spares the heap');
SELECT results_eq(format('SELECT id COLLATE "default" FROM quarry.knn_as(NULL::text, ''docs'', %L, key_column => ''note'')', :'q'),
    format('SELECT note FROM docs ORDER BY (v <=> %L) + 0 LIMIT 10', :'q'), 'and serves a text key');
DELETE FROM docs WHERE id = (SELECT id FROM quarry.knn('docs', :'q', 1));
UPDATE docs SET note = 'changed' WHERE id = (SELECT id FROM quarry.knn('docs', :'q', 1));
SELECT t.knn_is_exact('but not on a page that has changed', 'docs', :'q');
SELECT cmp_ok(pg_stat_get_xact_tuples_fetched('docs_index'::regclass), '>', :before::bigint, 'where it is visited');
COMMIT;

-- The new rows take the TIDs and the slots of the old, while the cache still has the old.
SELECT pg_relation_size('docs_index') AS size \gset
DELETE FROM docs WHERE id % 2 = 0;
VACUUM docs;
INSERT INTO docs SELECT id, 'again', vector FROM quarry.generate_vectors(5000, 300, 1, 20, 1, 200001);
SELECT t.is_exact('after slots and TIDs are used again', 'docs', 'queries');
SELECT is(pg_relation_size('docs_index'), :size::bigint, 'VACUUM made the space reusable');
UPDATE docs SET note = repeat('longer', id::int % 200) WHERE id % 3 = 0;
VACUUM docs;
UPDATE docs SET note = NULL WHERE id % 4 = 0;
SELECT t.is_exact('with INCLUDE columns of changing length', 'docs', 'queries');

REINDEX INDEX docs_index;
SELECT t.is_exact('after REINDEX', 'docs', 'queries');
DELETE FROM docs WHERE id % 9 = 0;
REINDEX INDEX CONCURRENTLY docs_index;
SELECT t.is_exact('after REINDEX CONCURRENTLY', 'docs', 'queries');
VACUUM FULL docs;
SELECT t.is_exact('after VACUUM FULL', 'docs', 'queries');
DROP INDEX docs_index;
CREATE INDEX CONCURRENTLY docs_index ON docs USING quarry (v);
UPDATE docs SET note = 'hot' WHERE id % 20 = 1;
SELECT t.is_exact('after CREATE INDEX CONCURRENTLY and HOT updates', 'docs', 'queries');

BEGIN;
TRUNCATE docs;
INSERT INTO docs SELECT id, '', vector FROM quarry.generate_vectors(2000, 100, 2);
SELECT count(*) FROM quarry.knn('docs', t.vector(1, 100)) \gset truncated_
ROLLBACK;
SELECT is(:truncated_count, 10, 'after TRUNCATE the vectors may have another length');
SELECT t.is_exact('after TRUNCATE is rolled back', 'docs', 'queries');

BEGIN;
CREATE TABLE fresh AS SELECT id, vector AS v FROM quarry.generate_vectors(600, 300, 3);
CREATE INDEX ON fresh USING quarry (v);
SELECT t.knn_is_exact('in the transaction that made the table', 'fresh', :'q');
TRUNCATE fresh;
INSERT INTO fresh SELECT id, vector FROM quarry.generate_vectors(600, 300, 4);
SELECT t.knn_is_exact('after it is truncated in place', 'fresh', :'q');
COMMIT;

DELETE FROM fresh;
VACUUM fresh;
INSERT INTO fresh SELECT id, vector FROM quarry.generate_vectors(5000, 40, 5);
SELECT t.knn_is_exact('an index that VACUUM has emptied takes another length', 'fresh', t.vector(1, 40));

CREATE UNLOGGED TABLE unlogged AS SELECT id, v FROM docs LIMIT 1000;
CREATE TEMPORARY TABLE temporary AS TABLE unlogged;
CREATE INDEX ON unlogged USING quarry (v);
CREATE INDEX ON temporary USING quarry (v);
INSERT INTO unlogged TABLE queries;
INSERT INTO temporary TABLE queries;
SELECT t.is_exact(source || ' table', source, 'queries') FROM unnest('{unlogged,temporary}'::regclass[]) source;

-- Long vectors span more pages than a WAL record holds, and these start with NULLs.
CREATE TABLE long (id int, v real[]);
ALTER TABLE long ALTER v SET STORAGE EXTERNAL;
CREATE INDEX ON long USING quarry (v);
INSERT INTO long SELECT id, NULL FROM generate_series(-600, -1) id;
INSERT INTO long SELECT id, vector FROM quarry.generate_vectors(300, 16000, 6);
SELECT t.knn_is_exact('16,000 dimensions, inserted', 'long', t.vector(1, 16000));

-- A directory page holds 170 segments, and a segment 16,384 slots.
CREATE UNLOGGED TABLE tall AS SELECT id, NULL::real[] AS v FROM generate_series(1, 170 * 16384 - 5) id;
CREATE INDEX tall_index ON tall USING quarry (v);
INSERT INTO tall SELECT -id, vector FROM quarry.generate_vectors(3000, 50, 7);
SELECT t.knn_is_exact('inserts go on to a second directory page', 'tall', t.vector(1, 50));
REINDEX INDEX tall_index;
DELETE FROM tall WHERE id BETWEEN -1000 AND 1000;
VACUUM (INDEX_CLEANUP on) tall;
SELECT t.knn_is_exact('and so do a build and VACUUM', 'tall', t.vector(1, 50));

SELECT finish();
DROP SCHEMA changes CASCADE;
