-- 200,000 baskets of about ten of 1,000 items, drawn from 500 planted patterns.
CREATE TABLE sales AS SELECT * FROM quarry.generate_baskets(200000, 1000, 10, seed => 1, patterns => 500);
SELECT * FROM sales LIMIT 3;

-- How many itemsets of each size are in at least 0.2% of them?
SELECT cardinality(items) AS size, count(*), max(count) AS most_baskets
FROM quarry.frequent_itemsets('sales', 0.002) GROUP BY 1 ORDER BY 1;

-- The commonest sets of four, each counted again by a plain scan.
SELECT items, count, (SELECT count(*) FROM sales WHERE basket @> items::int[]) AS by_scan
FROM quarry.frequent_itemsets('sales', 0.002, max_size => 4)
WHERE cardinality(items) = 4 ORDER BY count DESC LIMIT 3;

-- Most shops keep one item in each row. What does a pair of items say about a third?
CREATE VIEW sale_lines AS SELECT id AS sale, unnest(basket) AS item FROM sales;
SELECT antecedent, consequent, count, round(confidence::numeric, 2) AS confidence, round(lift::numeric) AS lift
FROM quarry.association_rules('sale_lines', 0.002, 0.9, basket_column => 'sale', max_size => 3, max_consequent => 1)
ORDER BY lift DESC LIMIT 5;

-- The same fold, as an aggregate: how many baskets have 1, 2, ... and 15 or more items?
SELECT quarry.reduce(least(cardinality(basket), 15), 1, 15) AS baskets_by_size FROM sales;
