-- 200,000 points on a 4×4 chessboard, with 5% of the colours flipped. Each colour covers half of
-- every band, so no single test gains anything.
CREATE TABLE board AS SELECT * FROM quarry.generate_chessboard(200000, seed => 1, squares => 4, noise => 0.05);
CREATE TABLE board_tree AS SELECT quarry.tree_fit('board', 'class') AS tree;
SELECT tree->'leaves' AS leaves, tree->'accuracy' AS accuracy, tree->'generations' AS generations FROM board_tree;
SELECT quarry.tree_text(tree) FROM board_tree;

-- On fresh points without noise, it shows how near its edges are to the true ones.
CREATE VIEW fresh_board AS SELECT * FROM quarry.generate_chessboard(100000, seed => 2, squares => 4);
SELECT score.* FROM board_tree, quarry.tree_score(tree, 'fresh_board') score;

SELECT x, y, quarry.tree_predict(tree, point), quarry.tree_probabilities(tree, point)
FROM board_tree, (VALUES (0.1, 0.1), (0.4, 0.1), (0.4, NULL)) point (x, y);

-- Each leaf as a condition, and the whole tree as SQL for a server without quarry.
SELECT rules.* FROM board_tree, quarry.tree_rules(tree) rules LIMIT 3;
SELECT quarry.tree_sql(tree) FROM board_tree;

-- A number as the target is a regression. Its score is that of a fifth of the rows, which the fit never saw.
CREATE TABLE flats AS
SELECT i AS id, area, central, round(quarry.normal(i, CASE WHEN central THEN 400 + 18 * area ELSE 250 + 9 * area END, 40, 1)) AS rent
FROM generate_series(1, 5000) i, LATERAL (SELECT 25 + i * 13 % 90 AS area, i % 3 = 0 AS central) v;
SELECT quarry.tree_text(tree), round((tree->'r2')::numeric, 3) AS r2, tree->>'scored_on' AS scored_on
FROM quarry.tree_fit('flats', 'rent', leaf_model => 'linear', holdout => 0.2) tree;
