-- Fuzzy matching of text, JSON and concept trees.
SELECT sentence, quarry.text_tensor(sentence) <=> quarry.text_tensor('An American man eats Indian food.') AS distance
FROM unnest(ARRAY['The American man ate Indian food', 'The Indian man ate American food', 'Lunch at 10:30!']) sentence;

-- JSON documents match by structure as well as by content.
SELECT trip, quarry.document_tensor(trip) <=> quarry.document_tensor('{"from": "Oslo", "to": "Rome"}') AS distance
FROM unnest(ARRAY['{"from": "Oslo", "to": "Rome", "seats": 2}', '{"from": "Rome", "to": "Oslo"}']::jsonb[]) trip;

-- In a concept tree, brackets say which words belong together. What do these two share?
SELECT term, round(contribution::numeric, 3) AS contribution
FROM quarry.tensor_explain('(american man) ate (indian food)', '(american woman) cooked (indian food)');

-- An index searches tensors exactly. These sentences have one shape, and random words.
CREATE TABLE corpus AS SELECT tree, quarry.to_tensor(tree) AS meaning FROM quarry.generate(1e5, $${
    "_who": "regex('(thai|greek|irish|french) (poet|cook|sailor|child)')",
    "_what": "regex('(thai|greek|irish|french) (soup|bread|fish|rice)')",
    "tree": "'(' || _who || ') ' || words(1, 1) || ' (' || _what || ')'"}$$, seed => 1) AS (tree text);
CREATE INDEX ON corpus USING quarry (meaning);

-- The poet must be Thai, and the soup Greek.
SELECT tree FROM corpus ORDER BY meaning <=> quarry.to_tensor('(thai poet) (greek soup)') LIMIT 3;
