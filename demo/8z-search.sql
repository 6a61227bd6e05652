-- 20,000 vectors, of which three are nearly copies of others.
CREATE TABLE scans AS SELECT id, vector FROM quarry.generate_vectors(20000, 32, 5);
INSERT INTO scans SELECT id + 100000, (vector[1] + 0.01)::real || vector[2:] FROM scans
WHERE id IN (12, 3456, 19999);

SELECT * FROM quarry.similarity_join('scans', 'scans', 0.001, exclude_self => true)
WHERE query_id < id ORDER BY query_id;

SELECT processor, rows_rescored, round(milliseconds) AS milliseconds FROM quarry.last_job;
