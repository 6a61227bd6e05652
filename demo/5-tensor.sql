-- The same five words, grouped in three ways.
CREATE TABLE sentences AS SELECT tree, quarry.to_tensor(tree) AS tensor FROM unnest(ARRAY[
    '((American man) ate (Indian food))', '((food Indian) ate (man American))',
    '((Indian man) ate (American food))', '((American woman) cooked (Indian food))']) tree;

-- As bags of words the first three are equal. As trees, only the first two are.
SELECT tree,
       round(quarry.tensor_match(quarry.to_tensor(tree, 1), quarry.to_tensor(query, 1))::numeric, 3) AS as_words,
       round(quarry.tensor_match(tensor, quarry.to_tensor(query))::numeric, 3) AS as_trees
FROM sentences, CAST('((american man) ate (indian food))' AS text) query ORDER BY as_trees DESC;

-- What do two sentences share, if the food counts double?
SELECT term, round(contribution::numeric, 3) AS contribution
FROM quarry.tensor_explain('((american man) ate (indian food:2))', '((american woman) cooked (indian food:2))')
ORDER BY 2 DESC, 1;

-- Plain text needs no brackets.
SELECT sentence, round(quarry.tensor_match(quarry.text_tensor(sentence), quarry.text_tensor('An American man eats Indian food.'))::numeric, 3) AS score
FROM unnest(ARRAY['The American man ate Indian food', 'The Indian man ate American food', 'Lunch at 10:30!']) sentence;

-- Nor do records that were typed twice.
CREATE VIEW zones AS SELECT name AS id, name AS zone FROM pg_timezone_names WHERE name !~ '^posix';
CREATE VIEW typed AS SELECT id, id AS zone FROM unnest('{los angelos,São Paulo,KATMANDOO}'::text[]) id;
SELECT query_id, id, round(score::numeric, 3) AS score FROM quarry.match_rows_as(NULL::text, NULL::text, 'typed', 'zones');

-- JSON documents match by structure as well as by content.
SELECT document, round((quarry.document_tensor(document) <=> quarry.document_tensor('{"from": "Oslo", "to": "Rome"}'))::numeric, 3) AS distance
FROM unnest(ARRAY['{"from": "Oslo", "to": "Rome", "seats": 2}', '{"from": "Rome", "to": "Oslo"}', '{"Oslo": "from"}']::jsonb[]) document
ORDER BY distance;

-- Any weighted set is a tensor. Two sets of 150,000 terms, by a match and by a join:
CREATE TABLE weighted AS SELECT side, 'term ' || i + side * 37500 AS term, (1 + i % 7)::float8 AS weight
FROM generate_series(0, 1) side, generate_series(1, 150000) i;
CREATE TABLE weighted_sets AS SELECT side, quarry.tensor_agg(term, weight) AS tensor FROM weighted GROUP BY side;
SELECT quarry.tensor_match(a.tensor, b.tensor) FROM weighted_sets a, weighted_sets b WHERE a.side = 0 AND b.side = 1;
SELECT sum(a.weight * b.weight) FROM weighted a JOIN weighted b USING (term) WHERE a.side = 0 AND b.side = 1;
