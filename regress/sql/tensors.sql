BEGIN;
SELECT no_plan();
SET search_path = public, quarry;
\set one '((american man) ate (indian food))'
\set two '((indian man) ate (american food))'

CREATE FUNCTION near(x float8, y float8) RETURNS boolean RETURN abs(x - y) <= 1e-13 * greatest(abs(y), 1);
CREATE FUNCTION terms(tree text, max_order int DEFAULT NULL) RETURNS text[]
    RETURN (SELECT array_agg(term ORDER BY term COLLATE "C") FROM tensor_terms(tree, max_order));

-- The definition
SELECT is(terms('((man american) ate)'),
    '{"((american man) ate)","(american ate)","(american man)","(ate man)",american,ate,man}', 'three leaves give seven terms');
SELECT ok(near(tensor_match(to_tensor(:'one', o), to_tensor(:'two', o)), expected)
      AND tensor_size(to_tensor(:'one', o)) = size, format('the two sentences at max_order %L', o))
FROM (VALUES (NULL, 17 / 31.0, 31), (3, 17 / 25.0, 25), (1, 1, 5), (2147483647, 17 / 31.0, 31)) v (o, expected, size);
SELECT results_eq($$SELECT term, round((coefficient * 7)::numeric, 12) FROM tensor_terms('a:2 b:3') ORDER BY 2$$,
    $$VALUES ('a', 2.0), ('b', 3), ('(a b)', 6)$$, 'weights multiply, and the length is 1');
SELECT results_eq($$SELECT term, round((coefficient ^ 2)::numeric, 12) FROM tensor_terms('a A') ORDER BY 2$$,
    $$VALUES ('(a a)', 0.2), ('a', 0.8)$$, 'equal terms add');
SELECT is(to_tensor('(((a)) (b c))')::text, to_tensor('(c b) a')::text, 'order, lone brackets and outer brackets do not matter');
SELECT is(terms('ÉCOLE ΑΘΗΝΑ İZMIR МОСКВА ẞ 𐐀 "ÉCOLE"', 1),
    ARRAY['"ÉCOLE"', 'izmir', 'ß', 'école', 'αθηνα', 'москва', '𐐨'], 'words are lower-cased, and strings are not');
SELECT is(to_tensor('a:1e200 b:1e-200', 1)::text, to_tensor('a')::text, 'extreme weights are scaled without overflow');
SELECT is(tensor_size(to_tensor(repeat('(a ', 256) || repeat(')', 256), 2)), 2, 'brackets nest 256 deep');
SELECT results_eq(format('SELECT count(*), near(sum(contribution), 17 / 31.0), bool_and(contribution = coefficient_a * coefficient_b),
                                 bool_or(term = ''(ate man)'') FROM tensor_explain(%L, %L)', :'one', :'two'),
    'VALUES (17::bigint, true, true, true)', 'tensor_explain lists the shared terms');
SELECT results_eq($$SELECT term, near(coefficient_a, 0.6), near(coefficient_b, 1) FROM tensor_explain('a:3 b:4', 'a', 1)$$,
    $$VALUES ('a', true, true)$$, 'with each side''s coefficient');

-- jsonb
SELECT set_eq($$SELECT term FROM json_terms('{"A": [1.50, "1.5", true, null, "null", "\"\\", {}]}', 1)$$,
    ARRAY['key:"A"', 'number:1.5', 'string:"1.5"', 'boolean:true', 'null:null', 'string:"null"', 'string:"\"\\"'], 'leaves are tagged');
SELECT is(tensor_match(json_tensor('{"a": "b"}'), json_tensor('{"b": "a"}')), 0::float8, 'a key is not a string');
SELECT ok('(((number:1 number:2) key:"a") (key:"b" null:null))' IN (SELECT term FROM json_terms(d, NULL))
      AND tensor_size(json_tensor(d)) = 25 AND tensor_size(json_tensor(d, NULL)) = 31, 'members and arrays are nodes')
FROM (VALUES ('{"a": [2, 1], "b": null}'::jsonb)) v (d);
SELECT is(json_tensor('{"a": {"b": 1}, "c": []}', NULL)::text,
    (SELECT tensor_agg(term, coefficient) FROM json_terms('{"c": {}, "a": [{"b": 1.0}]}', NULL))::text, 'json_terms are its terms');
SELECT results_eq($$SELECT tensor_size(json_tensor(d::jsonb)) FROM unnest(ARRAY['7', 'null', '[]', '[[], {}]', '"x"']) d$$,
    'VALUES (1), (1), (0), (0), (1)', 'a scalar is a leaf, and an empty container has none');

-- The type. The hashes of a, b and (a b) are from xxHash's Python binding.
SELECT is((SELECT tensor_agg(t, c) FROM (VALUES ('a', 1), ('b', -0.1), ('(a b)', 1e100), ('a', 2), ('z', 1), ('z', -1),
                                                (NULL, 1), ('y', NULL)) v (t, c))::text,
    '1:{575a0b1c44d8843f:-0.1,cc2f2564390014a1:1e+100,e6c632b61e964e1f:3}', 'tensor_agg adds, and skips NULLs and zeros');
SELECT is(' 1 : { 00000000000000FF : 0.50 } '::tensor::text, '1:{00000000000000ff:0.5}', 'the text form allows spaces');
SELECT is(tensor_send('1:{00000000000000ff:0.5}'), '\x000000010000000100000000000000ff3fe0000000000000', 'the binary form');
SELECT is(tensor_normalize('1:{0000000000000001:3,0000000000000002:-4}')::text,
    '1:{0000000000000001:0.6,0000000000000002:-0.8}', 'tensor_normalize');
SELECT results_eq($$SELECT tensor_normalize(e)::text, tensor_size(e), tensor_match(e, to_tensor('a')), e <=> e FROM CAST('1:{}' AS tensor) e$$,
    $$VALUES ('1:{}', 0, 0::float8, 'NaN'::float8)$$, 'an empty tensor');
SELECT results_eq($$SELECT '1:{0000000000000001:3,0000000000000002:4}'::tensor <=> b::tensor
                    FROM unnest(ARRAY['1:{0000000000000001:3,0000000000000002:4}', '1:{0000000000000001:-6,0000000000000002:-8}',
                                      '1:{0000000000000002:1}']) b$$,
    'VALUES (0), (2), (1 - 0.8::float8)', '<=> is 1 minus the cosine');
SELECT ok(num_nulls(to_tensor(NULL), json_tensor(NULL), tensor_match(NULL, '1:{}'), tensor_size(NULL), tensor_normalize(NULL)) = 5
      AND NOT EXISTS (SELECT FROM tensor_terms(NULL)) AND NOT EXISTS (SELECT FROM tensor_explain('a', NULL)), 'NULL gives NULL');
SELECT is(num_nulls(tensor_agg(NULL, 1), tensor_agg(NULL), tensor_match_agg('a', 1, NULL)), 3, 'as does an aggregate of no rows');

-- Seeded trees of 1 to 10 leaves, whose tensors have short headers, long ones, or lie in a TOAST table.
SELECT setseed(0.5);
CREATE FUNCTION random_tree(leaves int) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    few int := 1 + floor(random() * (leaves - 1));
BEGIN
    IF leaves = 1 THEN RETURN chr(97 + floor(random() * 6)::int) || ':' || 0.5 + random(); END IF;
    RETURN format(CASE WHEN random() < 0.7 THEN '(%s %s)' ELSE '%s %s' END, random_tree(few), random_tree(leaves - few));
END $$;
CREATE TABLE docs AS SELECT id, tree, to_tensor(tree) AS t FROM (SELECT id, random_tree(1 + id % 10) FROM generate_series(1, 30) id) s (id, tree);
CREATE TABLE coefficients AS SELECT id, c.* FROM docs, tensor_terms(tree) c;
ANALYZE docs, coefficients;

SELECT ok(bool_and(near(tensor_match(a.t, b.t), coalesce(j.sum, 0)) AND near(a.t <=> b.t, 1 - coalesce(j.sum, 0)))
      AND count(j.sum) > 500, 'a match equals the join of the terms')
FROM docs a CROSS JOIN docs b LEFT JOIN (
    SELECT x.id, y.id, sum(x.coefficient * y.coefficient) FROM coefficients x JOIN coefficients y USING (term) GROUP BY 1, 2
) j (a, b) ON (j.a, j.b) = (a.id, b.id);
SELECT ok(bool_and(tensor_match(a.t, b.t) = tensor_match(b.t, a.t) AND (a.t <=> b.t) = (b.t <=> a.t) AND (a.t <=> a.t) = 0),
    'in either order') FROM docs a, docs b;
SELECT ok(bool_and(tensor_send(t::text::tensor) = tensor_send(t) AND (t::text::tensor <=> t) = 0), 'the text form is lossless') FROM docs;
SELECT ok(bool_and(pg_column_compression(t) IS NULL) AND max(pg_column_size(t)) > 8192, 'tensors are stored uncompressed') FROM docs;

CREATE TABLE squeezed (t tensor);
ALTER TABLE squeezed ALTER t SET STORAGE extended;
INSERT INTO squeezed SELECT tensor_agg(i::text, 1) FROM generate_series(1, 3000) i;
SELECT results_eq($$SELECT pg_column_compression(t) IS NOT NULL, tensor_size(t), tensor_match(t, t),
                           (SELECT tensor_match_agg(i::text, 2, t) FROM generate_series(0, 5) i) FROM squeezed$$,
    'VALUES (true, 3000, 3000::float8, 10::float8)', 'unless a column asks for compression');

CREATE FUNCTION aggregates_are_right(plan text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT results_eq('SELECT id, tensor_agg(term, coefficient)::text FROM coefficients GROUP BY 1 ORDER BY 1',
        'SELECT id, t::text FROM docs ORDER BY 1', plan || ': tensor_agg of tensor_terms is to_tensor')
    UNION ALL
    SELECT ok(near(tensor_match(s, s), (SELECT sum(c * c) FROM (SELECT sum(coefficient) FROM coefficients GROUP BY term) s (c)))
          AND tensor_size(s) = (SELECT count(DISTINCT term) FROM coefficients), plan || ': tensor_agg adds tensors')
    FROM (SELECT tensor_agg(t) FROM docs) s (s)
    UNION ALL
    SELECT ok(bool_and(near(score, tensor_match(a.t, b.t))) AND count(*) = 120, plan || ': tensor_match_agg is tensor_match')
    FROM (SELECT c.id, q.id, tensor_match_agg(term, coefficient, q.t) FROM coefficients c, docs q WHERE q.id IN (1, 5, 9, 19)
          GROUP BY 1, 2) s (a, b, score) JOIN docs a ON a.id = s.a JOIN docs b ON b.id = s.b
$$;
SET enable_sort = off;
SELECT aggregates_are_right('hashed');
RESET enable_sort;
SET enable_hashagg = off;
SELECT aggregates_are_right('sorted');
RESET enable_hashagg;
SELECT results_eq($$SELECT tensor_size(tensor_agg(i::text, 1) OVER (ORDER BY i ROWS 2 PRECEDING)) FROM generate_series(1, 4) i$$,
    'VALUES (1), (2), (3), (3)', 'tensor_agg over a window');

SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET parallel_leader_participation = off;
CREATE VIEW totals AS
    SELECT tensor_agg(term, coefficient) AS of_terms, tensor_agg(to_tensor('b')) AS of_tensors, count(*),
           tensor_match_agg(term, coefficient, to_tensor(:'one' || ' a b c')) AS score FROM coefficients;
SELECT alike(t.plan('TABLE totals'), '%Partial Aggregate%', 'the aggregates run in parallel');
CREATE TABLE in_parallel AS TABLE totals;
RESET parallel_setup_cost;
SELECT ok(near(of_terms <=> s, 0) AND near(tensor_match(of_terms, s), tensor_match(s, s)) AND score > 0
      AND near(score, tensor_match(s, to_tensor(:'one' || ' a b c')))
      AND tensor_match(of_tensors, to_tensor('b')) = count, 'and give the same there')
FROM in_parallel, (SELECT tensor_agg(t) FROM docs) s (s);

-- Parameters without types
PREPARE scalars AS SELECT tensor_size(to_tensor($1, $2)), tensor_size(json_tensor($3, $4)), tensor_match($5, $6),
    tensor_size(tensor_normalize($7)), to_tensor('a') <=> $8, $9 <=> to_tensor('a'), (SELECT count(*) FROM tensor_terms($10, $11)),
    (SELECT count(*) FROM tensor_explain($12, $13)), tensor_size(tensor_agg($14, $15)), tensor_size(tensor_agg($16)),
    tensor_match_agg($17, $18, $19);
\set a '1:{e6c632b61e964e1f:2}'
SELECT results_eq(format($$EXECUTE scalars('a b', '1', '[1, 2]', '2', %1$L, %1$L, %1$L, %1$L, %1$L, 'a b', '2', 'a', 'a', 'a', '1',
                                           %1$L, 'a', '3', %1$L)$$, :'a'),
    'VALUES (2, 3, 4::float8, 1, 0::float8, 0::float8, 3::bigint, 1::bigint, 1, 1, 6::float8)', 'every signature takes $1');
PREPARE vectors AS SELECT v <=> '{0,1}', '{0,1}' <=> v, v <=> $1, $2 <=> v, ARRAY[1, 0] <=> '{0,1}', ARRAY[1.0, 0] <=> $3,
    v <=> NULL FROM CAST('{1,0}' AS real[]) v;
SELECT results_eq($$EXECUTE vectors('{0,1}', '{0,1}', '{0,1}')$$,
    'SELECT x, x, x, x, x, x, NULL::float8 FROM CAST(1 AS float8) x', 'one typed side still selects the operator of vectors');
SELECT alike(t.error($$SELECT '{1,0}' <=> '{0,1}'$$), '42725:%', 'with no type on either side, <=> asks for a cast');

SELECT * FROM finish();
ROLLBACK;
