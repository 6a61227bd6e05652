-- Data that is built to defeat a first pass in low precision.
BEGIN;
SELECT no_plan();

CREATE FUNCTION exact_on(description text, vectors text, queries text) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'CREATE TABLE hard (id, v) AS ' || vectors;
    EXECUTE 'CREATE TABLE asked (id, v) AS ' || queries;
    CREATE INDEX ON hard USING quarry (v cosine_ops);
    CREATE INDEX ON hard USING quarry (v l2_ops);
    CREATE INDEX ON hard USING quarry (v ip_ops);
    RETURN QUERY SELECT t.is_exact(description || ' by ' || metric, 'hard', 'asked', 10, metric)
                 FROM unnest('{cosine,l2,ip}'::text[]) metric;
    DROP TABLE hard, asked;
END $$;

CREATE FUNCTION scaled(v real[], factor float8, shift float8 DEFAULT 0) RETURNS real[] LANGUAGE sql
    RETURN ARRAY(SELECT (x * factor + shift)::real FROM unnest(v) x);

SELECT exact_on('100,000 near-duplicates',
    'SELECT id, vector FROM quarry.generate_vectors(100000, 16, 1, 1, 1e-6)
     UNION ALL SELECT -id, vector FROM quarry.generate_vectors(110000, 16, 2) ORDER BY 1',
    'SELECT id, vector FROM quarry.generate_vectors(6, 16, 1, 1, 1e-6, 200000)');
SELECT exact_on('equal rows',
    'SELECT id, t.vector(1, 16) FROM generate_series(20000, 1, -1) id',
    'SELECT id, t.vector(id, 16) FROM generate_series(1, 6) id');
SELECT exact_on('magnitudes from 1e-20 to 1e20',
    'SELECT id, scaled(vector, 10::float8 ^ (id % 41 - 20)) FROM quarry.generate_vectors(8000, 16, 3)',
    'SELECT id, scaled(vector, 10::float8 ^ (5 * id - 25)) FROM quarry.generate_vectors(9, 16, 4)');
SELECT exact_on('points near 1e6',
    'SELECT id, scaled(vector, 1, 1e6) FROM quarry.generate_vectors(12000, 16, 5)',
    'SELECT id, scaled(vector, 1, 1e6) FROM quarry.generate_vectors(6, 16, 6)');
SELECT exact_on('a third of the rows zero',
    'SELECT id, scaled(vector, id % 3) FROM quarry.generate_vectors(12000, 16, 7)',
    'SELECT id, scaled(vector, id % 3) FROM quarry.generate_vectors(6, 16, 8)');
SELECT exact_on(dimensions || ' dimensions',
    format('SELECT id, vector FROM quarry.generate_vectors(%s, %s, 9)', rows, dimensions),
    format('SELECT id, vector FROM quarry.generate_vectors(5, %s, 10)', dimensions))
FROM (VALUES (20000, 1), (20000, 3), (530, 4096), (140, 16000)) sizes (rows, dimensions);

SELECT finish();
ROLLBACK;
