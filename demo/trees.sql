-- Decision trees.
-- These points lie on a 3x3 chessboard, and 5% of them have the wrong colour.
CREATE TABLE board AS SELECT * FROM quarry.generate_chessboard(1e5, seed => 1, squares => 3, noise => 0.05);

-- The fit evolves whole trees, and finds the nine fields.
CREATE TABLE model AS SELECT quarry.tree_fit('board', 'class') AS tree;
SELECT quarry.tree_text(tree) FROM model;

-- Fresh points without noise show how near its edges are to the true ones.
CREATE VIEW fresh AS SELECT * FROM quarry.generate_chessboard(1e5, seed => 2, squares => 3);
SELECT confusion.* FROM model, quarry.tree_score(tree, 'fresh') confusion;

-- Each leaf is a condition in SQL.
SELECT rule, class FROM model, quarry.tree_rules(tree) LIMIT 3;

-- A numeric target gives a regression tree. This one is scored on rows that the fit never saw.
CREATE TABLE flats AS
SELECT area, central, quarry.normal(i, CASE WHEN central THEN 400 + 18 * area ELSE 250 + 9 * area END, 40, 1) AS rent
FROM generate_series(1, 2000) i, LATERAL (SELECT 25 + i * 13 % 90 AS area, i % 3 = 0 AS central) v;
SELECT quarry.tree_text(tree), round((tree->'r2')::numeric, 3) AS r2
FROM quarry.tree_fit('flats', 'rent', leaf_model => 'linear', holdout => 0.2) tree;
