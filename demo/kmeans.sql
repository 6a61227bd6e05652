-- k-means on vectors, here with 8 hidden clusters.
CREATE TABLE points AS SELECT id, cluster AS hidden, vector
FROM quarry.generate_vectors(1e6, dimensions => 16, seed => 1, clusters => 8, spread => 0.5);

-- A model is a value that you can store.
CREATE TABLE clusters AS SELECT quarry.kmeans_fit('points', 8) AS model;
SELECT cluster, size, centroid[1:3] FROM clusters, quarry.centroids(model);

-- Each cluster should have the rows of one hidden cluster.
SELECT quarry.assign(model, vector) AS cluster, array_agg(DISTINCT hidden) AS hidden
FROM points, clusters WHERE id <= 1000 GROUP BY 1 ORDER BY 1;

-- These rows fit their clusters least.
SELECT a.* FROM clusters, quarry.kmeans_assign('points', model) a ORDER BY distance DESC LIMIT 3;

-- How many clusters are there? The silhouette peaks at the right k.
CREATE TABLE sample AS SELECT * FROM points WHERE id <= 1000;
SELECT k, round(quarry.silhouette('sample', quarry.kmeans_fit('sample', k))::numeric, 2) AS silhouette
FROM generate_series(4, 12, 2) k;

-- The aggregate fits a model for each group.
SELECT id % 2 AS half, (quarry.kmeans(vector, 8)).sizes FROM sample GROUP BY half;
