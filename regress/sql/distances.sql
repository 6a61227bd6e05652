BEGIN;
SELECT no_plan();

SELECT is('{3,4}'::real[] <-> '{0,0}', 5::float8, '<-> is the Euclidean distance');
SELECT is('{1,2,3}'::real[] <#> '{4,5,6}', -32::float8, '<#> is the negated inner product');
SELECT is('{3,4}'::real[] <=> '{4,3}', 1 - 24 / 25::float8, '<=> is 1 minus the cosine');
SELECT is('{1,0}'::real[] <=> '{-2,0}', 2::float8, 'opposite vectors are 2 apart');
SELECT is(quarry.cosine_distance('{1,0}', '{0,1}'), 1::float8, 'cosine_distance');
SELECT is(quarry.cosine_similarity('{3,4}', '{4,3}'), 24 / 25::float8, 'cosine_similarity');
SELECT is(quarry.l2_distance(ARRAY[1, 1], ARRAY[4, 5]), 5::float8, 'l2_distance takes integers');
SELECT is(quarry.inner_product(ARRAY[1.5, 2], '{2,2}'), 7::float8, 'inner_product takes numerics');
SELECT is(quarry.norm('{3,4}'), 5::float8, 'norm');
SELECT is(quarry.normalize('{3,4}'), '{0.6,0.8}'::real[], 'normalize');
SELECT is(quarry.normalize('{0,0}'), '{0,0}'::real[], 'a zero vector normalizes to itself');
SELECT is(quarry.normalize('{3e38,0}'), '{1,0}'::real[], 'the largest values normalize');
SELECT is('{0,0}'::real[] <=> '{1,2}', 'NaN'::float8, 'a zero vector has cosine distance NaN');
SELECT is(('{1,0}'::real[] <#> '{0,1}')::text, '0', 'a negated zero is not -0');
SELECT is('{1}'::real[] <=> NULL, NULL, 'NULL gives NULL');
SELECT is('[5:6]={3,4}'::real[] <-> '{0,0}', 5::float8, 'array bounds do not matter');

SELECT ok(max(abs((a <=> b) - (1 - ab / sqrt(aa * bb)))) < 1e-14
      AND max(abs((a <-> b) / sqrt(dd) - 1)) < 1e-14
      AND max(abs((a <#> b) + ab)) < 1e-11
      AND bool_and((a <=> b) = (b <=> a) AND (a <=> a) = 0),
      'the operators agree with float8 sums at every length up to 200')
FROM generate_series(1, 200) n, t.vector(n, n) a, t.vector(-n, n) b,
LATERAL (SELECT sum(x * y), sum(x * x), sum(y * y), sum((x - y) ^ 2)
         FROM unnest(a::float8[], b::float8[]) u (x, y)) s (ab, aa, bb, dd);

SELECT alike(t.error(format(call, value)), message || '%', format('%s: %s', call, message))
FROM (VALUES
    ('''{1,NaN}''', '22000: vector has NaN at position 2'),
    ('''{-Infinity,1}''', '22000: vector has an infinite value at position 1'),
    ('''{1,NULL}''', '22004: vector has a NULL at position 2'),
    ('''{{1},{2}}''', '22000: vector must be a one-dimensional array, not a 2-dimensional one'),
    ('''{}''', '22000: vector must have at least 1 dimension'),
    ('array_fill(1, ARRAY[16001])', '54000: vector has 16001 dimensions, but the limit is 16000')
) bad (value, message), (VALUES
    ('SELECT %s::real[] <=> ''{0,0}'''), ('SELECT ''{1,1}''::real[] <-> %s::real[]'),
    ('SELECT %s::real[] <#> ''{0,0}'''), ('SELECT quarry.norm(%s)'), ('SELECT quarry.normalize(%s)')
) calls (call);
SELECT alike(t.error($$SELECT '{1,2,3}'::real[] <=> '{1,2}'$$),
    '22000: vector has 3 dimensions, but the other has 2%', 'lengths must agree');

SELECT is_empty($$SELECT oid::regprocedure FROM pg_proc
    WHERE pronamespace = 'quarry'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL$$,
    'every function has a comment');

SELECT finish();
ROLLBACK;
