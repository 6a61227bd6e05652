-- Market basket analysis, on baskets of about ten of 1,000 items.
CREATE TABLE sales AS SELECT * FROM quarry.generate_baskets(1e5, 1000, 10, seed => 1, patterns => 500);
SELECT * FROM sales LIMIT 3;

-- How many itemsets of each size are in at least 0.5% of the baskets?
SELECT cardinality(items) AS size, count(*) FROM quarry.frequent_itemsets('sales', 0.005) GROUP BY 1 ORDER BY 1;

-- These are the commonest sets of four. A plain scan gets the same counts.
WITH commonest AS (SELECT * FROM quarry.frequent_itemsets('sales', 0.005, max_size => 4)
                   WHERE cardinality(items) = 4 ORDER BY count DESC LIMIT 3)
SELECT items, count, (SELECT count(*) FROM sales WHERE basket @> items::int[]) AS by_scan FROM commonest;

-- Most shops keep one item in each row. What does a pair of items say about a third?
CREATE VIEW sale_lines AS SELECT id AS sale, unnest(basket) AS item FROM sales;
SELECT antecedent, consequent, count, round(confidence::numeric, 2) AS confidence, round(lift) AS lift
FROM quarry.association_rules('sale_lines', 0.005, 0.9, basket_column => 'sale', max_size => 3, max_consequent => 1)
ORDER BY lift DESC LIMIT 5;
