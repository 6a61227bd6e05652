-- 50,000 sentences of one shape, with words drawn at random.
CREATE TABLE corpus AS
SELECT id, tree, quarry.to_tensor(tree) AS meaning FROM (
    SELECT i AS id, format('(%s %s) %s (%s %s)',
        origins[quarry.zipf(i, 6, 0.5, 1)], people[quarry.zipf(i, 6, 0.5, 2)],
        verbs[quarry.zipf(i, 6, 0.5, 3)],
        origins[quarry.zipf(i, 6, 0.5, 4)], things[quarry.zipf(i, 6, 0.5, 5)]) AS tree
    FROM generate_series(1, 50000) i, (VALUES (
        '{american,indian,french,thai,greek,irish}'::text[], '{man,woman,child,cook,sailor,poet}'::text[],
        '{ate,sold,cooked,bought,liked,dropped}'::text[], '{food,bread,fish,rice,soup,cheese}'::text[]))
        words(origins, people, verbs, things)) drawn;

CREATE INDEX ON corpus USING quarry (meaning) INCLUDE (id);
VACUUM ANALYZE corpus;

-- The Thai must be the poet, and not the soup.
SELECT tree, meaning <=> quarry.to_tensor('(thai poet) sold (greek soup)') AS distance
FROM corpus ORDER BY distance LIMIT 8;

-- The same by a function, which returns the score.
SELECT tree, score
FROM quarry.tensor_search('corpus', quarry.to_tensor('(thai poet) sold (greek soup)'), 8)
JOIN corpus USING (id) ORDER BY score DESC;

-- Of 50,000 rows, the filter left only these few to be scored exactly.
SELECT * FROM quarry.last_job;

-- The best other match for each of five sentences.
CREATE VIEW five_sentences AS SELECT * FROM corpus WHERE id <= 5;
SELECT * FROM quarry.tensor_join('five_sentences', 'corpus', 1, exclude_self => true);
