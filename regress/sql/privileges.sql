BEGIN;
SELECT no_plan();

CREATE ROLE nobody_special;
CREATE ROLE reader;
CREATE TABLE docs AS SELECT id, id % 100 AS owner, vector AS v FROM quarry.generate_vectors(10000, 20, 1);
CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id);
CREATE TABLE plain AS TABLE docs;
CREATE TABLE queries AS SELECT id, t.vector(id, 20) AS v FROM generate_series(1, 10) id;
SELECT v AS q FROM queries LIMIT 1 \gset
CREATE TABLE expected AS SELECT * FROM quarry.knn('docs', :'q');
CREATE VIEW window_on_docs AS SELECT id, v FROM docs;
GRANT SELECT ON queries, expected TO PUBLIC;
GRANT SELECT (id, owner) ON docs, plain TO nobody_special;
GRANT SELECT (id, v) ON docs, plain TO reader;
GRANT SELECT ON window_on_docs TO nobody_special;

CREATE FUNCTION refused(state text, q real[]) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT alike(t.error(format(call, source, q)), '42501: permission denied for table%', format('%s: %s', state, call))
    FROM unnest('{docs,plain}'::text[]) source, (VALUES
        ('SELECT quarry.knn(%L, %L)'), ('SELECT quarry.knn(%L, NULL)'), ('SELECT quarry.knn(%L, ''{1}'')'),
        ('SELECT quarry.knn_join(''queries'', %L)'), ('SELECT quarry.knn_join(%L, ''queries'')'),
        ('SELECT id FROM %I ORDER BY v <=> %L LIMIT 1')) calls (call)
$$;

SELECT quarry.prewarm('docs_index') \gset
SET ROLE nobody_special;
SELECT refused('warm', :'q');
SELECT is_empty('TABLE quarry.cache', 'the cache does not list an index that the role cannot read');
SELECT ok(bool_and(used_bytes IS NULL), 'nor how much is in use') FROM quarry.devices;
SELECT alike(t.error($$SELECT quarry.prewarm('docs_index')$$), '42501: permission denied for index%', 'prewarm needs SELECT');
SELECT results_eq(format('SELECT * FROM quarry.knn(''window_on_docs'', %L)', :'q'), 'TABLE expected',
    'a view reads with its owner''s rights');

SET ROLE reader;
SELECT results_eq(format('SELECT * FROM quarry.knn(%L, %L)', source, :'q'), 'TABLE expected', source || ': the two columns are enough')
FROM unnest('{docs,plain}'::text[]) source;
SELECT alike(t.error(format('SELECT quarry.knn(''docs'', %L, key_column => ''owner'')', :'q')), '42501%', 'the key needs SELECT too');
SELECT results_eq('SELECT index::text, rows FROM quarry.cache', $$VALUES ('docs_index', 10000::bigint)$$, 'a reader sees the index in the cache');
SELECT is(quarry.prewarm('docs_index'), 10000::bigint, 'and may prewarm it');
SELECT alike(t.error($$SELECT quarry.evict('docs_index')$$), '42501: must be owner of index docs_index', 'but not evict it');
SELECT alike(t.error('SET quarry.host_memory = 64'), '55P02%', 'nor change the cluster''s settings');

RESET ROLE;
SELECT quarry.evict('docs_index') \gset
SET ROLE nobody_special;
SELECT refused('cold', :'q');

RESET ROLE;
CREATE SCHEMA locked;
CREATE TABLE locked.docs AS TABLE queries;
GRANT SELECT ON locked.docs TO reader;
SELECT 'locked.docs'::regclass::oid AS locked \gset
CREATE TABLE blind (id int DEFAULT 4711, v real[]);
CREATE INDEX ON blind USING quarry (v);
GRANT INSERT ON blind TO reader;
SET ROLE reader;
SELECT alike(t.error(format('SELECT quarry.knn(%s, %L)', :locked, :'q')), '42501: permission denied for schema locked',
    'an OID does not get round a schema');
SELECT alike(t.error($$INSERT INTO blind (v) VALUES ('{NaN}')$$), '%Row (ctid)=%', 'an error shows no key that the role cannot read');

-- Row security.
RESET ROLE;
SELECT quarry.prewarm('docs_index') \gset
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON docs USING (owner = 7);
GRANT SELECT ON docs TO reader;
SET ROLE reader;
SELECT ok(count(*) = 10 AND bool_and(id % 100 = 7), 'under row security k visible rows come back') FROM quarry.knn('docs', :'q');
SELECT ok(rows IS NULL OR rows = 100, 'and last_job counts no hidden row') FROM quarry.last_job;
SELECT t.is_exact('under row security', 'docs', 'queries');
SELECT ok(rows IS NULL OR rows = 100, 'in a join too') FROM quarry.last_job;
SELECT t.scan_is_exact('a scan under row security', 'docs', :'q');
SELECT is((SELECT rows FROM quarry.last_job), NULL, 'does not say how many rows the index has');
SELECT is_empty('TABLE quarry.cache', 'nor does the cache');
SET LOCAL row_security = off;
SELECT alike(t.error(format('SELECT quarry.knn(''docs'', %L)', :'q')), '42501: %row-level security%', 'row_security = off is an error');
RESET row_security;

-- Partitions follow their parent's privileges and policies, and not their own.
RESET ROLE;
CREATE TABLE split (LIKE docs) PARTITION BY RANGE (id);
CREATE TABLE locked.first PARTITION OF split FOR VALUES FROM (0) TO (5000);
CREATE TABLE locked.second PARTITION OF split DEFAULT;
INSERT INTO split TABLE docs;
CREATE INDEX ON locked.first USING quarry (v);
ALTER TABLE locked.second ENABLE ROW LEVEL SECURITY;
GRANT SELECT ON split TO reader;
SET ROLE reader;
SELECT results_eq(format('SELECT * FROM quarry.knn(''split'', %L)', :'q'), 'TABLE expected', 'the parent''s grant covers its partitions');
RESET ROLE;
ALTER TABLE split ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON split USING (owner = 8);
SET ROLE reader;
SELECT ok(count(*) = 10 AND bool_and(id % 100 = 8), 'and so does its policy') FROM quarry.knn('split', :'q');

SELECT finish();
ROLLBACK;
