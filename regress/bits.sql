-- Answers that must have the same bits on every processor, as a name and a digest each. scripts/test-aarch64
-- compares them between two servers. A float's text is the shortest that gives its bits back.
CREATE FUNCTION digest(name text, query text, OUT line text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT $1 || '': '' || count(*) || '' rows, '' || md5(string_agg(q::text, '','')) FROM (%s) q',
                   query) INTO line USING name;
    ASSERT line IS NOT NULL, name || ' has no rows';
END $$;

-- One at a time, and in batches, with parameters that reach each method of a distribution.
SELECT digest(one, format('SELECT quarry.%s(i, %s, 7) FROM generate_series(1, 5000) i', name, parameters)),
       digest(one || ' in batches',
              format('SELECT quarry.generate(20000, %L, 7)', jsonb_build_object('x', one)))
FROM (VALUES ('uniform', '-1, 1e9'), ('uniform_int', '-5, 9000000000000000000'), ('zipf', '1000, 0.99'),
             ('zipf', '1000000000000, 1'), ('zipf', '50, 3'), ('poisson', '0.5'), ('poisson', '40'),
             ('poisson', '1e14'), ('binomial', '10, 0.3'), ('binomial', '1000000000, 0.9'), ('bernoulli', '0.25'),
             ('normal', '3, 2'), ('lognormal', '1, 5'), ('exponential', '2'), ('gamma', '0.01, 2'),
             ('gamma', '9, 2'), ('beta', '0.1, 0.2'), ('beta', '5, 70'), ('pareto', '1, 0.5')) d (name, parameters),
     format('%s(%s)', name, parameters) one
\g (fieldsep='\n')

SELECT digest(call, 'SELECT * FROM quarry.' || call)
FROM unnest(ARRAY['generate_vectors(500, 37, 1)', 'generate_vectors(500, 100, 1, 8, 0.3)',
                  'generate_baskets(2000, 500, 9, 1)', 'generate_chessboard(5000, 1, 4, 0.1)',
                  'generate_zipf(300000, 100000, 0.8, 1)']) call;

SELECT digest(generator, format('SELECT quarry.generate(2000, %L, 7)', jsonb_build_object('x', generator)))
FROM unnest(ARRAY['shuffle(1, 2000)', 'scramble(zipf(100000, 1.1))', 'sentence(3, 12)', 'title(1, 4)',
                  'letters(1, 30)', $$pattern('é-A#a')$$, $$regex('[à-ÿ]{2}(ab|c)+\d*')$$, 'uuid()', 'bytes(0, 20)',
                  'email()', 'company()', 'phone()', 'vector(19, 3)', 'array_of(normal(0, 1), 1, 5)',
                  'nullable(choice(ARRAY[1, 2, 3], ARRAY[0.1, 0.2, 0.7]), 0.3)',
                  'normal(0, 1) * uniform(0, 9) + exponential(3) / 7']) generator;

-- Every type's default generator, as stored.
CREATE TABLE filled (id bigint PRIMARY KEY, a int2, b real, c float8, d numeric(12, 4), e text, f date,
    g timestamp, h interval, i boolean, j uuid, k bytea, l jsonb, m int[]);
SELECT FROM quarry.populate('filled', 5000, '{"d": "lognormal(3, 1)"}', 7);
SELECT digest('populate', 'SELECT * FROM filled ORDER BY id');

-- Lengths on both sides of every vector width, with tiny and huge values too.
CREATE TABLE pairs AS
SELECT ARRAY(SELECT (x * scale)::real FROM unnest(a.vector) x) AS a, b.vector AS b
FROM unnest(ARRAY[1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 300, 1536]) n,
     unnest('{1, 1e-30, 1e30}'::float8[]) scale,
     quarry.generate_vectors(4, n, 1) a, quarry.generate_vectors(4, n, 2) b;
SELECT digest(call, format('SELECT quarry.%s FROM pairs', call))
FROM unnest(ARRAY['cosine_distance(a, b)', 'l2_distance(a, b)', 'inner_product(a, b)', 'norm(a)', 'normalize(a)',
                  'lsh_signature(a, 64, 1)']) call;

CREATE TABLE docs AS SELECT id, vector FROM quarry.generate_vectors(3000, 50, 1, 10);
CREATE TABLE queries AS SELECT id, vector FROM quarry.generate_vectors(20, 50, 1, 10, first_row => 3001);
SELECT digest('knn_join by ' || metric,
              format($$SELECT * FROM quarry.knn_join('queries', 'docs', 10, metric => %L) ORDER BY 1, 2$$, metric))
FROM unnest(ARRAY['cosine', 'l2', 'ip']) metric;
CREATE INDEX ON docs USING quarry (vector) INCLUDE (id);
SELECT digest('knn_join with an index', $$SELECT * FROM quarry.knn_join('queries', 'docs', 10) ORDER BY 1, 2$$);

CREATE TABLE texts AS SELECT id, quarry.text_tensor(body) AS tensor
FROM quarry.generate(60, $${"id": "serial()", "body": "sentence(5, 40) || ' Zoë 我'"}$$, 7) AS (id int, body text);
SELECT digest('tensors', 'SELECT * FROM texts ORDER BY id');
SELECT digest('tensor_distance',
              'SELECT quarry.tensor_distance(a.tensor, b.tensor) FROM texts a, texts b ORDER BY a.id, b.id');

CREATE TABLE baskets AS SELECT basket FROM quarry.generate_baskets(2000, 100, 6, 1, 20);
SELECT digest('frequent_itemsets', $$SELECT * FROM quarry.frequent_itemsets('baskets', 0.02)$$);

CREATE TABLE board AS SELECT * FROM quarry.generate_chessboard(1000, 1, 2, 0.05);
SELECT digest('tree_fit', $$SELECT quarry.tree_text(quarry.tree_fit('board', 'class', patience => 30))$$);
