-- Exact vector search, with filters and joins.
CREATE TABLE docs AS SELECT id, id % 1000 AS tenant, cluster, vector
FROM quarry.generate_vectors(1e5, dimensions => 300, seed => 1, clusters => 500);
CREATE TABLE queries AS SELECT * FROM docs WHERE id <= 200 ORDER BY id;
CREATE INDEX docs_index ON docs USING quarry (vector) INCLUDE (id, tenant);

-- The first search would load the index by itself. This loads it ahead of time.
SELECT quarry.prewarm('docs_index');

-- These are the five rows nearest to row 1, by cosine distance.
SELECT id, vector <=> (SELECT vector FROM queries LIMIT 1) AS distance FROM docs ORDER BY distance LIMIT 5;

-- Adding 0 keeps the index out. A scan and a sort give the same answer.
SELECT id, (vector <=> (SELECT vector FROM queries LIMIT 1)) + 0 AS distance FROM docs ORDER BY distance LIMIT 5;

-- One row in a thousand passes this filter, and the search still finds five.
SELECT id, tenant FROM docs WHERE tenant = 7 ORDER BY vector <=> (SELECT vector FROM queries LIMIT 1) LIMIT 5;

-- A join finds ten neighbours for each of 200 queries. How many lie in the query's own cluster?
SELECT count(*) AS neighbours, count(*) FILTER (WHERE d.cluster = q.cluster) AS in_own_cluster
FROM quarry.knn_join('queries', 'docs', 10) n JOIN queries q ON q.id = n.query_id JOIN docs d ON d.id = n.id;

-- Of all those pairs, the scan of quantized codes left only a few to rerank.
SELECT rows * 200 AS pairs, rows_rescored FROM quarry.last_job;

-- A similarity join finds near-duplicates, such as this slightly changed copy of row 12.
INSERT INTO docs SELECT -id, tenant, cluster, (vector[1] + 0.01)::real || vector[2:] FROM queries WHERE id = 12;
SELECT * FROM quarry.similarity_join('queries', 'docs', 0.001, exclude_self => true);
