-- Embeddings learnt from a table, for similar rows, analogies and anomalies.
-- Every server has a few thousand built-in functions, with their types and descriptions.
CREATE VIEW builtins AS
SELECT oid::regprocedure::text AS signature, prorettype::regtype AS returns, proargtypes::regtype[] AS takes,
       prokind AS kind, provolatile AS volatility, obj_description(oid, 'pg_proc') AS description
FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace;

-- Learn what they mean, from nothing but this view.
SELECT quarry.train('catalog', 'builtins', key_column => 'signature', text_columns => '{description}');

-- Which functions are like this one?
SELECT value, round(similarity::numeric, 3) AS similarity FROM quarry.most_similar('catalog', 'sin(double precision)', 5);

-- What do two of them have in common?
SELECT * FROM quarry.explain_similarity('catalog', 'ltrim(text)', 'rtrim(text)', 4);

-- Which words belong with these?
SELECT value FROM quarry.semantic_cluster('catalog', '{description=sine,description=cosine}', 5);

-- min(integer) is to max(integer) as min(date) is to what?
SELECT value FROM quarry.analogy('catalog', 'min(integer)', 'max(integer)', 'min(date)', 1);

-- Which function is the most unusual, and why?
SELECT signature, e.column_name, e.value, round(surprise::numeric, 1) AS surprise
FROM (SELECT * FROM builtins b ORDER BY quarry.commonality_of('catalog', b) LIMIT 1) odd,
     quarry.explain_commonality('catalog', odd) e;
