BEGIN;
SELECT no_plan();
SET search_path = public, quarry;

-- Text.
CREATE FUNCTION alike_by(a text, b text) RETURNS float8 RETURN tensor_match(text_tensor(a), text_tensor(b));
SELECT is(text_tensor(typed)::text, text_tensor(clean)::text, format('%s is %s', to_json(typed), clean)) FROM (VALUES
    ('The cat sat.', 'the cat sat'), (E'\uFEFF  the\u00A0cat\r\n\tsat ', 'the cat sat'), ('Breaking: (markets "fall', 'breaking markets fall'),
    ('“It’s” — here…', 'its here'), ('Café', 'cafe'), (E'cafe\u0301', 'cafe'), ('ＡＢＣ ﬁne', 'abc fine'), ('STRASSE', 'straße'),
    ('ΟΔΟΣ', 'οδός'), ('МОСКВА!', 'москва'), ('ISPARTA', 'ısparta'), (E'co\u00ADoperate', 'cooperate'), ('well-known', 'well known'),
    ('我爱你。', '我 爱 你'), ('ｶﾞｲﾄﾞ', 'ガイド'), ('كِتَاب،', 'كتاب'), (normalize('한국어', NFD), '한국어')) v (typed, clean);
SELECT is(alike_by('lunch 10:30', 'gate 10:45'), 0::float8, 'times are words');
SELECT is(alike_by('1.5', '15'), 0::float8, 'and so are decimals');
SELECT ok(alike_by('American man ate Indian food', 'Indian man ate American food') BETWEEN 0.8 AND 0.95, 'the order of words counts');
SELECT cmp_ok(alike_by('a b c d e f g h i j k l', 'a b c d e f g h i j k x'), '>', 0.9::float8, 'one word of twelve counts as that');
SELECT cmp_ok(alike_by('measuring', 'measures'), '>', 0.4::float8, 'forms of a word share trigrams');
SELECT is(tensor_size(text_tensor('cat dog cat')), 2 + 6 + 3, 'two words, their trigrams, and three pairs');
SELECT is(tensor_size(text_tensor(blank)), 0, format('%L has no terms', blank)) FROM unnest(ARRAY['', ' ', '?!:()"']) blank;
SELECT setseed(0.5) \gset
CREATE TABLE noise AS SELECT n, string_agg(chr((ARRAY[1, 128, 768, 8192, 57344, 126976])[1 + floor(random() * 6)] + floor(random() * 127)::int), '') AS text
FROM generate_series(1, 300) n, generate_series(1, n) GROUP BY n;
SELECT is_empty($$SELECT FROM noise, text_tensor(text) t WHERE tensor_size(t) > 20 * n OR (tensor_size(t) > 0 AND abs(tensor_match(t, t) - 1) > 1e-12)
    OR t::text <> text_tensor(normalize(text, NFD))::text$$, 'any characters give a small tensor of length 1, in any normal form');

-- Documents.
CREATE TABLE orders AS
SELECT n, document_tensor(jsonb_build_object('customer', 'c' || s, 'lines',
    (SELECT jsonb_agg(jsonb_build_object('sku', 'p' || s + i, 'qty', s + i, 'price', s + i + 0.5)
        || CASE n WHEN 3 THEN '{"tax": 0}' ELSE '{}' END::jsonb) FROM generate_series(1, 30) i))) AS t
FROM (VALUES (1, 0), (2, 1000), (3, 0)) v (n, s);
SELECT ok(tensor_match(a.t, b.t) < 0.05 AND tensor_match(a.t, c.t) > 0.95, 'values decide, and not the shape')
FROM orders a, orders b, orders c WHERE (a.n, b.n, c.n) = (1, 2, 3);
SELECT ok(tensor_match(document_tensor(a::jsonb), document_tensor(b::jsonb)) BETWEEN low AND high, a || ' and ' || b) FROM (VALUES
    ('{"lonlat": [10.7, 59.9]}', '{"lonlat": [59.9, 10.7]}', 0.6, 0.9), ('{"a": 1.50}', '{"a": 1.5}', 0.999999, 1.000001),
    ('{"from": "Oslo", "to": "Rome"}', '{"from": "Rome", "to": "Oslo"}', 0, 0.1), ('{"a": 1}', '{"a": "1"}', 0, 0.1),
    ('{"a": {"b": 1}}', '{"b": {"a": 1}}', 0, 0), ('{"a": []}', '{"a": {}}', 0.001, 0.1), ('null', 'null', 0.999999, 1.000001),
    ('{"note": "Red wool scarf"}', '{"note": "red wool hat"}', 0.3, 0.7)) v (a, b, low, high);
SELECT is(tensor_size(document_tensor(jsonb_object_agg('key' || i, i))), 2 * 5000, 'a member has a term for its path and one for its value')
FROM generate_series(1, 5000) i;
SELECT is(tensor_size(document_tensor((repeat('{"a":', 1000) || 1 || repeat('}', 1000))::jsonb)), 2, 'depth adds no terms');

-- Weights.
CREATE TABLE words AS SELECT DISTINCT doc, 'w' || floor(random() ^ 2 * 50) AS word, 1 + doc % 3 AS weight FROM generate_series(1, 200) doc, generate_series(1, 6);
CREATE TABLE docs AS SELECT doc, tensor_agg(word, weight) AS t FROM words GROUP BY doc UNION ALL VALUES (0, NULL::tensor);
CREATE TABLE idf AS SELECT word, ln(201 / (count(*) + 0.5::float8)) AS idf FROM words GROUP BY 1;
CREATE TABLE weights AS SELECT tensor_idf(t) AS w FROM docs;
SELECT cmp_ok(max(abs(tensor_match(w, to_tensor(word)) - idf)), '<', 1e-12::float8, 'tensor_idf') FROM idf, weights;
SELECT cmp_ok(max(abs(tensor_weigh(t, w) <=> expected) + abs(tensor_match(tensor_weigh(t, w), tensor_normalize(expected)) - 1)), '<', 1e-12::float8, 'tensor_weigh')
FROM docs JOIN (SELECT doc, tensor_agg(word, weight * idf) AS expected FROM words JOIN idf USING (word) GROUP BY 1) e USING (doc), weights;
SELECT cmp_ok(abs(tensor_match(t, to_tensor('new')) / tensor_match(t, to_tensor('w0')) - ln(402::float8) / idf), '<', 1e-12::float8,
    'an unknown term weighs as one that no row has') FROM weights, tensor_weigh(to_tensor('new w0', 1), w) t, idf WHERE word = 'w0';
SELECT cmp_ok(tensor_weigh(to_tensor('a b', 1), tensor_agg('a', 3)) <=> to_tensor('a:3 b', 1), '<', 1e-15::float8, 'under other weights it stays');
SELECT is(last::text, w::text, 'as a window function') FROM weights,
    (SELECT tensor_idf(t) OVER (ORDER BY doc) AS last FROM docs ORDER BY doc DESC LIMIT 1) s;
SELECT is(tensor_idf(t)::text, NULL, 'no rows') FROM docs WHERE doc = 0;
SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SELECT alike(t.plan('SELECT tensor_idf(t) FROM docs'), '%Partial Aggregate%', 'tensor_idf has a parallel plan');
SELECT tensor_idf(t)::text AS together FROM docs \gset
SELECT is(:'together', w::text, 'which gives the same') FROM weights;

PREPARE typed AS SELECT tensor_size(tensor_weigh($1, $2)) + tensor_size(text_tensor($3)) + tensor_size(document_tensor($4));
SELECT results_eq($$EXECUTE typed('1:{}', '1:{}', 'a', '{"a": 1}')$$, ARRAY[4], 'parameters');

-- What the functions for trees say of text and documents.
SELECT alike(t.error('SELECT ' || call), message, call) FROM (VALUES
    ($$to_tensor('lunch 10:30')$$, '22P02: % 7: a number with a weight % Write "10:30" for one leaf, or "10":30 for a weight. %quarry.text_tensor.'),
    ($$tensor_terms('-1.5:2')$$, '22P02: %"-1.5":2 for a weight%'), ($$to_tensor('at 10:00:05')$$, '22P02: %a number with a weight%'),
    ($$to_tensor('Breaking: markets fall')$$, '22P02: %quarry.text_tensor.'),
    ($$json_tensor(to_jsonb(array_fill(1, '{466}')))$$, '54000: %quarry.document_tensor%')) v (call, message);
SELECT bag_eq($$SELECT term, round(coefficient::numeric * 7, 9) FROM tensor_terms('"10":2 "10:30":3 b12:6', 1)$$,
    $$VALUES ('10', 2.0), ('"10:30"', 3), ('b12', 6)$$, 'the quoted forms, and a word with digits');

SELECT * FROM finish();
ROLLBACK;
