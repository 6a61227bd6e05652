BEGIN;
SELECT no_plan();

CREATE TABLE docs AS SELECT id, vector AS v FROM quarry.generate_vectors(1500, 24, 1, 5, 0.3);
INSERT INTO docs SELECT id + 2000, v FROM docs WHERE id <= 40;
INSERT INTO docs VALUES (3001, NULL), (3002, array_fill(0::real, ARRAY[24]));
CREATE TABLE asked AS SELECT * FROM docs WHERE id <= 12 OR id > 3000;

-- Pairs and distances, bit for bit and each once, against a plain join.
CREATE FUNCTION t.pairs_are_exact(description text, source regclass, most float8,
    metric text DEFAULT 'cosine', exclude_self boolean DEFAULT false) RETURNS text LANGUAGE sql
    RETURN bag_eq(
        format('SELECT * FROM quarry.similarity_join(''asked'', %L, %L, %L, metric => %L)',
               source, most, exclude_self, metric),
        format('SELECT q.id::bigint AS query_id, s.id::bigint, s.v %1$s q.v FROM asked q, %2$s s
                WHERE s.v %1$s q.v <= %3$L AND NOT (%4$L AND s.id = q.id)',
               t.operator(metric), source, most, exclude_self),
        description);

-- The distance of the n-th nearest row, which is then right on the edge.
CREATE FUNCTION t.edge(metric text, n int) RETURNS float8 LANGUAGE sql
    RETURN (SELECT max(distance) FROM quarry.knn('docs', (SELECT v FROM docs WHERE id = 1), n,
                                                 metric => metric));
CREATE VIEW cases AS SELECT metric, n, t.edge(metric, n) AS most
    FROM unnest('{cosine,l2,ip}'::text[]) metric, unnest('{2,32,700}'::int[]) n;

SELECT t.pairs_are_exact(format('no index, %s, %s rows', metric, n), 'docs', most, metric) FROM cases;
CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id);
SELECT t.pairs_are_exact(format('an index, %s, %s rows', metric, n), 'docs', most, metric) FROM cases;

SELECT is(count(*), 700::bigint, 'the distance is inclusive')
FROM quarry.similarity_join('asked', 'docs', t.edge('l2', 700), metric => 'l2') WHERE query_id = 1;
SELECT bag_eq($$SELECT query_id, id FROM quarry.similarity_join('docs', 'docs', 0, true, metric => 'l2')$$,
    $$SELECT i, i + 2000 FROM generate_series(1::bigint, 40) i
      UNION ALL SELECT i + 2000, i FROM generate_series(1::bigint, 40) i$$,
    'a self-join at distance 0 finds the duplicates, both ways');
SELECT cmp_ok(rows_rescored, '<', 1542 * 20::bigint, 'and scores few other rows') FROM quarry.last_job;
SELECT t.pairs_are_exact('exclude_self', 'docs', t.edge('cosine', 40), exclude_self => true);
SELECT t.pairs_are_exact('Infinity leaves out only NULL and NaN', 'docs', 'Infinity');
SELECT is_empty($$SELECT * FROM quarry.similarity_join('asked', 'docs', -1, metric => 'l2')$$,
    'no pair is within a negative Euclidean distance');
SELECT is_empty($$SELECT * FROM quarry.similarity_join('asked', 'docs', '-Infinity', metric => 'ip')$$,
    'nor within -Infinity');

SET quarry.target_recall = 0.1;
CREATE TABLE listed AS TABLE docs;
CREATE INDEX ON listed USING quarry (v) WITH (method = 'lists', lists = 30);
CREATE TABLE hashed AS TABLE docs;
CREATE INDEX ON hashed USING quarry (v) WITH (method = 'lsh');
SELECT t.pairs_are_exact('an approximate index is searched exactly: ' || source, source, t.edge('cosine', 400))
FROM unnest('{listed,hashed}'::regclass[]) source;

DELETE FROM docs WHERE id % 3 = 0;
UPDATE docs SET v = (SELECT v FROM docs WHERE id = 1) WHERE id % 7 = 0;
SELECT t.pairs_are_exact('dead rows are left out, and ties span rounds', 'docs', t.edge('cosine', 300));
CREATE VIEW odd AS SELECT * FROM docs WHERE id % 2 = 1 ORDER BY random();
SELECT t.pairs_are_exact('a view whose order changes', 'odd', 1.5);

CREATE TABLE split (LIKE docs) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF split FOR VALUES FROM (0) TO (800);
CREATE TABLE high PARTITION OF split DEFAULT;
INSERT INTO split TABLE docs;
CREATE INDEX ON low USING quarry (v l2_ops);
SELECT t.pairs_are_exact('partitions with and without an index', 'split', t.edge('l2', 600), 'l2');
SELECT bag_eq($$SELECT * FROM quarry.similarity_join('asked', 'split', 0.9)$$,
    $$SELECT * FROM quarry.similarity_join('asked', 'split', 0.9, metric => 'l2')$$,
    'the metric is that of the index');

CREATE TABLE empty (LIKE docs);
SELECT is_empty($$SELECT * FROM quarry.similarity_join('empty', 'docs', 1)$$, 'no queries');
SELECT is_empty($$SELECT * FROM quarry.similarity_join('asked', 'empty', 1)$$, 'no rows');

CREATE TABLE words (word text PRIMARY KEY, a real[], b float8[]);
INSERT INTO words VALUES ('x', '{0,0}', '{3,4}'), ('it''s', '{3,4}', '{9,9}');
SELECT bag_eq($$SELECT * FROM quarry.similarity_join_as(NULL::text, NULL::text, 'words', 'words', 5,
                    vector_column => 'a', query_vector_column => 'b', metric => 'l2')$$,
    $$VALUES ('x', 'x', 5::float8), ('x', 'it''s', 0)$$, 'keys of any type, and named columns');
SELECT alike(t.error($$SELECT quarry.similarity_join('words', 'words', 1, vector_column => 'a',
                                                     query_vector_column => 'a')$$),
    '42804: %Call quarry.similarity_join_as(NULL::text, NULL::text, ''words'', ''words'', ...).',
    'the plain form names the call to make');

PREPARE plain AS SELECT count(*) FROM quarry.similarity_join($1, $2, $3, $4, $5, $6, $7, $8, $9);
SELECT results_eq($$EXECUTE plain('asked', 'docs', '0.01', 'f', 'v', 'id', 'l2', 'v', 'id')$$,
    'SELECT count(*) FROM asked q, docs s WHERE s.v <-> q.v <= 0.01', 'parameters');
PREPARE typed AS SELECT count(*) FROM quarry.similarity_join_as(NULL::int, NULL::int, $1, $2, $3);
SELECT results_eq($$EXECUTE typed('asked', 'docs', '0.01')$$,
    'SELECT count(*) FROM asked q, docs s WHERE s.v <=> q.v <= 0.01', 'parameters of the _as form');

SELECT alike(t.error($$SELECT quarry.similarity_join('asked', 'docs', 'NaN')$$),
    '22023: max_distance must be a number, but is NaN%', 'NaN is refused');
SELECT alike(t.error($$SELECT quarry.similarity_join('asked', 'docs', NULL)$$),
    '22004: %max_distance%', 'so is NULL');
SELECT alike(t.error($$SELECT quarry.similarity_join_as(NULL::text, NULL::int, 'words', 'docs', 1,
                                                        query_vector_column => 'a')$$),
    '22000: query has 2 dimensions, but the index "docs_index" has 24%', 'and another length');

CREATE ROLE similarity_reader;
GRANT SELECT ON asked TO similarity_reader;
SET ROLE similarity_reader;
SELECT alike(t.error($$SELECT quarry.similarity_join('asked', 'docs', 1)$$), '42501:%', 'it needs SELECT');
RESET ROLE;
GRANT SELECT ON docs TO similarity_reader;
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON docs USING (id < 100);
SET ROLE similarity_reader;
SELECT t.pairs_are_exact('row security holds', 'docs', 2);
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
