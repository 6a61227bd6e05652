BEGIN;
SELECT no_plan();
SET search_path = public, quarry;

SELECT alike(t.error(format('SELECT to_tensor(%L)', tree)), '22P02: invalid tree at character ' || message || '%', to_json(tree)::text)
FROM (VALUES
    ('', '1: the tree is empty'), (E' \n', '3: the tree is empty'), ('a ( )', '3: these brackets are empty'),
    ('((é b) c', '1: this bracket is not closed | The text there is: ((é b) c | Put'),
    ('éé ü) %s', '5: this bracket closes nothing | The text there is: ) \%s'),
    ('a "b c', '3: this quote is not closed'), ('a “b c”', '3: this quote is curly'),
    ('a"b"', '2: expected a space'), ('"a"b', '4: expected a space'),
    ('(a b):2', '6: a weight must follow a leaf'), ('a :2', '3: a weight must follow a leaf')) v (tree, message);
SELECT alike(t.error(format('SELECT tensor_terms(%L)', 'é ate:' || weight)),
    '22P02: invalid tree at character 7: a weight must be a positive float8%', 'the weight ' || quote_literal(weight))
FROM unnest(ARRAY['', ' 2', '0', '-1', 'x', '2x', '1,5', '2:3', 'NaN', 'inf', '1e999', '1e-999', '0x10', '+-1']) weight;

SELECT alike(t.error(format('SELECT %L::tensor', form)), message || '%', quote_literal(form)) FROM (VALUES
    ('(a b)', '22P02: invalid tensor at character 1: expected a format version % quarry.to_tensor'),
    ('2:{}', '0A000: tensor has format version 2, but this quarry reads version 1'),
    ('1:{', '22P02: % 4: expected 16 hexadecimal digits'), ('1:{ff:1}', '22P02: % 4: expected 16'),
    ('1:{0000000000000001:1,}', '22P02: % 23: expected 16'), ('1:{0000000000000001:1', '22P02: % 22: expected "," or "}"'),
    ('1:{0000000000000001:1,0000000000000001:1}', '22P02: % 23: hashes must ascend'),
    ('1:{0000000000000001:0}', '22P02: % finite and not zero'), ('1:{0000000000000001:nan}', '22P02: % finite'),
    ('1:{0000000000000001:1e999}', '22P02: % 21: expected a float8'), ('1:{} x', '22P02: % 6: there is more'),
    ('1:{0000000000000001:1e200}', '22003: a tensor''s length must be between 1e-150 and 1e150 | % 1e+200')) v (form, message);

CREATE FUNCTION words(n int) RETURNS text RETURN (SELECT string_agg('w' || i, ' ') FROM generate_series(1, n) i);
SELECT alike(t.error('SELECT ' || call), message || '%', call) FROM (VALUES
    ($$to_tensor('a', 0)$$, '22023: max_order must be at least 1, not 0'),
    ($$json_tensor('{}', -1)$$, '22023: max_order must be at least 1, not -1'),
    ($$to_tensor(words(25))$$, '54000: a tree of 25 leaves has more than 16777216 terms | Use max_order => 12, % 16777215 terms'),
    ($$tensor_terms(words(1000), 70)$$, '54000: % at max_order 70 | Use max_order => 2, % 500500 terms'),
    ($$tensor_explain('a', words(6000))$$, '54000: % Use max_order => 1,'),
    ($$json_tensor(to_jsonb(array_fill(1, '{466}')))$$, '54000: a tree of 466 leaves % max_order => 2,'),
    ($$to_tensor(repeat('(', 1000000))$$, '54001: invalid tree at character 257: brackets are nested more than 256 deep'),
    ($$json_tensor((repeat('{"a":', 257) || 1 || repeat('}', 257))::jsonb)$$, '54001: document is nested more than 256 deep'),
    ($$to_tensor('a:1e200 b:1e200')$$, '22003: a term''s coefficient is out of range'),
    ($$tensor_agg('a', 'NaN')$$, '22023: coefficient must be finite, not NaN | The term is "a".'),
    ($$tensor_agg('a', 1e308) FROM generate_series(1, 2)$$, '22003: a term''s coefficient is out of range'),
    ($$tensor_agg('a', 1e-200)$$, '22003: a tensor''s length'),
    ($$tensor_match_agg('a', '-Infinity', '1:{}')$$, '22023: coefficient must be finite, not -Infinity'),
    ($$tensor_match_agg('a', 1e308, to_tensor('a')) FROM generate_series(1, 2)$$, '22003: the match is out of range')) v (call, message);
SELECT is(tensor_size(json_tensor((repeat('{"a":', 256) || 1 || repeat('}', 256))::jsonb, 1)), 2, 'a document may nest 256 deep');

-- Stored bytes that no input function would make. CREATE CAST would mind the alignment.
INSERT INTO pg_cast VALUES (4000000000, 'bytea'::regtype, 'tensor'::regtype, 0, 'e', 'b');
SELECT alike(t.error(format('SELECT %s(%L::bytea::tensor)', f, bytes)), message || '%', f || ' of ' || bytes)
FROM unnest('{tensor_size,tensor_normalize}'::text[]) f, (VALUES
    ('\x01', 'XX001: a stored tensor of 5 bytes is damaged'),
    ('\x01000000ff00000080000000' || repeat('00', 16), 'XX001: a stored tensor of 32 bytes is damaged'),
    ('\x020000000000000002000000' || repeat('00', 16), '0A000: tensor has format version 2')) v (bytes, message);

SELECT * FROM finish();
ROLLBACK;
