-- A second index on the vectors of the first tour. It splits them into lists, and measures how many
-- of those a search must read.
CREATE INDEX docs_lists ON docs USING quarry (vector) INCLUDE (id) WITH (method = 'lists');
SELECT lists, imbalance, probes FROM quarry.index_info('docs_lists');

-- You ask for a recall, 0.95 by default, and can check it.
SELECT quarry.recall('docs_lists');

-- One search now reads a few hundred rows.
SELECT * FROM quarry.knn('docs', (SELECT vector FROM queries LIMIT 1), 5);
SELECT rows, rows_rescored FROM quarry.last_job;
