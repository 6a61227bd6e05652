BEGIN;
SELECT no_plan();

CREATE TABLE good (id int PRIMARY KEY, v real[]);
INSERT INTO good VALUES (1, '{1,2}');
CREATE INDEX good_index ON good USING quarry (v);
CREATE TABLE mixed (LIKE good);

CREATE FUNCTION refused(value real[], message text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    TRUNCATE mixed;
    INSERT INTO mixed VALUES (1, '{1,2}'), (8812, value);
    RETURN QUERY SELECT alike(t.error(statement), format('%%%s%% | Row (id)=(8812) of "%s".%%', message, relation),
                              format('%s: %s', what, message))
    FROM (VALUES
        ('INSERT', format('INSERT INTO good VALUES (8812, %L)', value), 'good'),
        ('UPDATE', format('UPDATE good SET id = 8812, v = %L', value), 'good'),
        ('CREATE INDEX', 'CREATE INDEX ON mixed USING quarry (v)', 'mixed'),
        ('knn', $q$SELECT quarry.knn('mixed', '{1,1}')$q$, 'mixed'),
        ('a join''s source', $q$SELECT quarry.knn_join('good', 'mixed')$q$, 'mixed'),
        ('a join''s queries', $q$SELECT quarry.knn_join('mixed', 'good')$q$, 'mixed')
    ) statements (what, statement, relation);
    RETURN NEXT alike(t.error(format('SELECT quarry.knn(''good'', %L)', value)), '%' || message || '%',
        'as knn''s query: ' || message);
    SET LOCAL enable_seqscan = off;
    RETURN NEXT alike(t.error(format('SELECT id FROM good ORDER BY v <=> %L', value)), '%' || message || '%',
        'as a scan''s query: ' || message);
    RESET enable_seqscan;
END $$;

SELECT refused(value, message) FROM (VALUES
    ('{1,NaN}'::real[], 'NaN at position 2'),
    ('{Infinity,1}', 'an infinite value at position 1'),
    ('{1,NULL}', 'a NULL at position 2'),
    ('{{1,2}}', 'one-dimensional'),
    ('{}', 'at least 1 dimension'),
    (array_fill(1, ARRAY[16001]), 'the limit is 16000'),
    ('{1,2,3}', 'has 3 dimensions')
) bad (value, message);

SELECT is(t.error($$INSERT INTO good VALUES (2, '{1}')$$),
    '22000: vector has 1 dimension, but the index "good_index" has 2 | Row (id)=(2) of "good". | '
    'Every vector in one index must have the same length.', 'the whole message');
SELECT results_eq($$SELECT id FROM quarry.knn('good', '{1,1}')$$, 'VALUES (1::bigint)', 'nothing was lost or added');

CREATE TABLE keyless (v real[]);
CREATE INDEX ON keyless USING quarry (v);
SELECT alike(t.error($$INSERT INTO keyless VALUES ('{NaN}')$$), '%Row (ctid)=((0,1)) of "keyless".%',
    'a row with no key is named by its place');

CREATE TABLE huge AS SELECT 3 AS id, '{1e300}'::float8[] AS v;
SELECT alike(t.error($$SELECT quarry.knn('huge', '{1}')$$),
    '22003: vector has 1e+300 at position 1, which is out of range for type real | Row (id)=(3)%', 'a float8 too large for real');

CREATE TABLE wide (id int, note text, v real[]);
CREATE INDEX ON wide USING quarry (v) INCLUDE (note);
SELECT alike(t.error($$INSERT INTO wide VALUES (4, repeat('x', 40000), '{1}')$$),
    '54000: %INCLUDE columns take 40004 bytes, but the limit is 32768 | Row (id)=(4)%', 'INCLUDE has a limit');

SELECT alike(t.error(statement), message, statement) FROM (VALUES
    ('CREATE INDEX ON huge USING quarry (v)', '42704: %no default operator class%'),
    ('CREATE INDEX ON good USING quarry (v, v)', '0A000: %multicolumn%'),
    ('CREATE UNIQUE INDEX ON good USING quarry (v)', '0A000: %unique%'),
    ('CREATE INDEX ON good USING quarry (v) WITH (fillfactor = 50)', '22023: unrecognized parameter%')
) bad (statement, message);

SELECT finish();
ROLLBACK;
