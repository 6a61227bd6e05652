-- What this machine offers.
SELECT processor, name, usable, reason, threads, pg_size_pretty(limit_bytes) AS memory
FROM quarry.devices;

-- 100,000 vectors of 300 dimensions, in 500 clusters.
CREATE TABLE docs AS SELECT * FROM quarry.generate_vectors(100000, 300, seed => 1, clusters => 500);

-- The index has no options to tune, and its answers are exact.
CREATE INDEX docs_index ON docs USING quarry (vector) INCLUDE (id);

-- 1,000 further vectors from the same clusters, to search for.
CREATE TABLE queries AS
SELECT * FROM quarry.generate_vectors(1000, 300, seed => 1, clusters => 500, first_row => 100001);

VACUUM ANALYZE;

-- The first search would load the index by itself. This does it ahead of time.
SELECT quarry.prewarm('docs_index');

-- The five nearest rows by cosine distance.
SELECT id, cluster, vector <=> (SELECT vector FROM queries LIMIT 1) AS distance
FROM docs ORDER BY distance LIMIT 5;

-- The same by a scan and a sort, which "+ 0" forces.
SELECT id, cluster, (vector <=> (SELECT vector FROM queries LIMIT 1)) + 0 AS distance
FROM docs ORDER BY distance LIMIT 5;

-- A filter never costs a row, however few pass it.
SELECT id FROM docs WHERE id % 1000 = 0
ORDER BY vector <=> (SELECT vector FROM queries LIMIT 1) LIMIT 5;

-- Ten neighbours for each of the 1,000 queries. How many lie in the query's own cluster?
SELECT count(*) AS neighbours, count(*) FILTER (WHERE d.cluster = q.cluster) AS in_own_cluster
FROM quarry.knn_join('queries', 'docs', 10) n
JOIN queries q ON q.id = n.query_id JOIN docs d ON d.id = n.id;

-- Of 100 million pairs, the first pass left only these few to be scored exactly.
SELECT * FROM quarry.last_job;
