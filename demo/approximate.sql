-- An IVF index that reaches the recall that you ask for.
CREATE TABLE docs AS SELECT * FROM quarry.generate_vectors(1e5, dimensions => 64, seed => 1, clusters => 500);
CREATE INDEX docs_lists ON docs USING quarry (vector) INCLUDE (id) WITH (method = 'lists');

-- It has split the rows into lists, and has measured how many of them a search must read.
SELECT lists, imbalance, probes FROM quarry.index_info('docs_lists');

-- The default target is a recall of 0.95. You can check it.
SELECT quarry.recall('docs_lists');

-- A search reads only a small part of the table.
SELECT * FROM quarry.knn('docs', (SELECT vector FROM docs LIMIT 1), 5);
SELECT rows, rows_rescored FROM quarry.last_job;

-- With a target of 1, the same index answers exactly.
SET quarry.target_recall = 1;
SELECT * FROM quarry.knn('docs', (SELECT vector FROM docs LIMIT 1), 5);
