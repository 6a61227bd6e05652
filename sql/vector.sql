CREATE FUNCTION quarry.cosine_distance(a real[], b real[]) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_cosine_distance' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.cosine_distance IS
    '1 minus the cosine of the angle between two vectors; NaN if either is zero';

CREATE FUNCTION quarry.cosine_similarity(a real[], b real[]) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_cosine_similarity' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.cosine_similarity IS
    'the cosine of the angle between two vectors; NaN if either is zero';

CREATE FUNCTION quarry.l2_distance(a real[], b real[]) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_l2_distance' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.l2_distance IS
    'the Euclidean distance between two vectors';

CREATE FUNCTION quarry.inner_product(a real[], b real[]) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_inner_product' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.inner_product IS
    'the inner product of two vectors';

CREATE FUNCTION quarry.negative_inner_product(a real[], b real[]) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_negative_inner_product' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.negative_inner_product IS
    'the inner product of two vectors, negated so that smaller is nearer';

CREATE FUNCTION quarry.norm(vector real[]) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_norm' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.norm IS 'the Euclidean length of a vector';

CREATE FUNCTION quarry.normalize(vector real[]) RETURNS real[]
    AS 'MODULE_PATHNAME', 'quarry_normalize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.normalize IS 'a vector scaled to length 1; a zero vector stays zero';

CREATE OPERATOR <=> (
    LEFTARG = real[], RIGHTARG = real[], FUNCTION = quarry.cosine_distance, COMMUTATOR = <=>);
COMMENT ON OPERATOR <=> (real[], real[]) IS 'cosine distance';

CREATE OPERATOR <-> (
    LEFTARG = real[], RIGHTARG = real[], FUNCTION = quarry.l2_distance, COMMUTATOR = <->);
COMMENT ON OPERATOR <-> (real[], real[]) IS 'Euclidean distance';

CREATE OPERATOR <#> (
    LEFTARG = real[], RIGHTARG = real[], FUNCTION = quarry.negative_inner_product, COMMUTATOR = <#>);
COMMENT ON OPERATOR <#> (real[], real[]) IS 'negated inner product';

