BEGIN;
SELECT no_plan();

CREATE TABLE docs (id bigint, v real[]) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF docs FOR VALUES FROM (0) TO (4000);
CREATE TABLE middle PARTITION OF docs FOR VALUES FROM (4000) TO (8000) PARTITION BY HASH (id);
CREATE TABLE middle_0 PARTITION OF middle FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE middle_1 PARTITION OF middle FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE high (gone int, v real[], id bigint);
ALTER TABLE high DROP COLUMN gone;
ALTER TABLE docs ATTACH PARTITION high DEFAULT;
CREATE TABLE queries AS SELECT id, t.vector(id, 20) AS v FROM generate_series(1, 10) id;
SELECT v AS q FROM queries LIMIT 1 \gset

CREATE TABLE childless (LIKE docs) PARTITION BY LIST (id);
SELECT is_empty(format('SELECT * FROM quarry.knn(''childless'', %L)', :'q'), 'no partitions');

-- Every vector occurs in several partitions, so ties cross them.
INSERT INTO docs SELECT id, t.vector(id % 3001, 20) FROM generate_series(1, 12000) id;
SELECT t.knn_is_exact('without indexes', 'docs', :'q', 25);

CREATE INDEX ON low USING quarry (v);
CREATE INDEX ON middle_1 USING quarry (v) INCLUDE (id);
DELETE FROM docs WHERE id IN (SELECT id FROM quarry.knn('docs', :'q', 100));
SELECT t.knn_is_exact('with some indexes', 'docs', :'q', 25);
SELECT t.join_is_exact('a join with some indexes', 'queries', 'docs', 25);

CREATE INDEX docs_index ON docs USING quarry (v);
SELECT is(quarry.prewarm('docs_index'), (SELECT sum(rows)::bigint FROM quarry.cache
    WHERE index IN (SELECT relid FROM pg_partition_tree('docs_index'))), 'prewarm loads the partitions'' indexes');
SELECT t.knn_is_exact('with an index on every partition', 'docs', :'q', 25);
SELECT ok(tiles_resident >= 4 AND tiles_streamed = 0, 'which are used') FROM quarry.last_job;
SELECT t.join_is_exact('a join', 'queries', 'docs', 25);
SELECT alike(t.plan(format('SELECT * FROM docs ORDER BY v <=> %L LIMIT 5', :'q')), '%quarry merge%Order By%',
    'ORDER BY merges the partitions'' indexes');
SELECT quarry.evict('docs_index') \gset
SELECT is_empty($$SELECT * FROM quarry.cache WHERE index IN (SELECT relid FROM pg_partition_tree('docs_index'))$$,
    'evict drops them');

CREATE TABLE parent AS SELECT id, v FROM low;
CREATE TABLE child (more text) INHERITS (parent);
INSERT INTO child SELECT id, v FROM high;
CREATE INDEX ON parent USING quarry (v);
SELECT t.knn_is_exact('a parent''s index does not hide its children', 'parent', :'q', 25);

CREATE MATERIALIZED VIEW later AS TABLE low WITH NO DATA;
CREATE INDEX ON later USING quarry (v);
SELECT alike(t.error(format('SELECT quarry.knn(''later'', %L)', :'q')), '55000: %has not been populated%',
    'a materialized view that has no data is an error');
REFRESH MATERIALIZED VIEW later;
SELECT t.knn_is_exact('until it is refreshed', 'later', :'q');

SELECT finish();
ROLLBACK;
