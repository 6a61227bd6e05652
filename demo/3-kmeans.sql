-- 200,000 customers with 16 features each, in 8 hidden segments.
CREATE TABLE customers AS
SELECT id, (ARRAY['east', 'north', 'south', 'west'])[1 + id % 4] AS region,
       cluster AS hidden, vector AS features
FROM quarry.generate_vectors(200000, 16, seed => 1, clusters => 8, spread => 0.5);

-- A model is a value, and can be stored.
CREATE TABLE segments AS SELECT quarry.kmeans_fit('customers', 8) AS model;
SELECT * FROM quarry.last_job;
SELECT (model).iterations, (model).converged, round((model).inertia) AS inertia FROM segments;
SELECT cluster, size, centroid[1:3] FROM segments, quarry.centroids(model);

-- Each cluster should be one hidden segment.
SELECT quarry.assign(model, features) AS cluster, mode() WITHIN GROUP (ORDER BY hidden) AS hidden,
       count(*)
FROM customers, segments GROUP BY 1 ORDER BY 1;

-- The customers who fit their segment least.
SELECT a.* FROM segments, quarry.kmeans_assign('customers', model) a ORDER BY distance DESC LIMIT 3;

-- The aggregate fits a model for each group.
SELECT region, (quarry.kmeans(features, 8)).sizes FROM customers GROUP BY region ORDER BY region;

-- How many clusters? The inertia stops falling at 8.
SELECT k, round(inertia) AS inertia
FROM generate_series(2, 12, 2) k, quarry.kmeans_fit('customers', k, max_iterations => 20);
