-- 1. Generate data. You describe the columns that you care about, and keys hold by themselves.
CREATE TABLE customers (id int PRIMARY KEY, email text, contract text, calls int, churned boolean);
SELECT quarry.populate('customers', 1e5, $${
  "email": "email()", "contract": "choice('monthly', 'yearly')", "calls": "poisson(2)",
  "churned": "bernoulli(CASE WHEN contract = 'monthly' AND calls > 3 THEN 0.8 ELSE 0.05 END)"}$$);
SELECT * FROM customers LIMIT 2;

-- 2. Model an ordinary table. A decision tree finds the rule that we planted.
SELECT quarry.tree_text(quarry.tree_fit('customers', 'churned', '{contract,calls}'));

-- 3. Search vectors. The index has nothing to tune, and its answers are exact.
CREATE TABLE docs AS SELECT id, id % 100 AS tenant, vector AS embedding
FROM quarry.generate_vectors(1e5, dimensions => 64, seed => 1, clusters => 100);
CREATE INDEX docs_index ON docs USING quarry (embedding) INCLUDE (tenant);
SELECT quarry.prewarm('docs_index');

-- A filter runs inside the search, and never shortens the result.
SELECT id, tenant, embedding <=> (SELECT embedding FROM docs LIMIT 1) AS distance
FROM docs WHERE tenant = 7 ORDER BY distance LIMIT 3;

-- 4. Link records, however they are spelt. Which time zones did these people mean?
CREATE VIEW zones AS SELECT name AS id, name FROM pg_timezone_names WHERE name !~ '^posix';
CREATE VIEW typed AS SELECT id, id AS name FROM unnest('{los angelos,KATMANDOO}'::text[]) id;
SELECT query_id AS typed, id AS zone FROM quarry.match_rows_as(''::text, ''::text, 'typed', 'zones');
