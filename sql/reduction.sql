CREATE FUNCTION quarry.serialize_cells(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'quarry_copy_cells' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.serialize_cells IS 'part of quarry.reduce and quarry.centroid';

CREATE FUNCTION quarry.deserialize_cells(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_copy_cells' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.deserialize_cells IS 'part of quarry.reduce and quarry.centroid';

CREATE FUNCTION quarry.reduce_step(internal, int, float8, int) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_reduce_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION quarry.reduce_step(internal, int, float8, int) IS
    'part of quarry.reduce';

CREATE FUNCTION quarry.reduce_step(internal, int, float8, int, text) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_reduce_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION quarry.reduce_step(internal, int, float8, int, text) IS
    'part of quarry.reduce';

CREATE FUNCTION quarry.reduce_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_reduce_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION quarry.reduce_combine IS 'part of quarry.reduce';

CREATE FUNCTION quarry.reduce_final(internal) RETURNS float8[]
    AS 'MODULE_PATHNAME', 'quarry_reduce_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.reduce_final IS 'part of quarry.reduce';

CREATE AGGREGATE quarry.reduce(cell int, value float8, cells int) (
    STYPE = internal, SFUNC = quarry.reduce_step, FINALFUNC = quarry.reduce_final,
    COMBINEFUNC = quarry.reduce_combine, SERIALFUNC = quarry.serialize_cells,
    DESERIALFUNC = quarry.deserialize_cells, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.reduce(int, float8, int) IS
    'an array of the sums of the values in each cell, counting from 1';

CREATE AGGREGATE quarry.reduce(cell int, value float8, cells int, op text) (
    STYPE = internal, SFUNC = quarry.reduce_step, FINALFUNC = quarry.reduce_final,
    COMBINEFUNC = quarry.reduce_combine, SERIALFUNC = quarry.serialize_cells,
    DESERIALFUNC = quarry.deserialize_cells, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.reduce(int, float8, int, text) IS
    'an array of the sum, min or max of the values in each cell, counting from 1';

CREATE FUNCTION quarry.centroid_step(internal, real[]) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_centroid_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION quarry.centroid_step IS 'part of quarry.centroid';

CREATE FUNCTION quarry.centroid_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_centroid_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION quarry.centroid_combine IS 'part of quarry.centroid';

CREATE FUNCTION quarry.centroid_final(internal) RETURNS real[]
    AS 'MODULE_PATHNAME', 'quarry_centroid_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.centroid_final IS 'part of quarry.centroid';

CREATE AGGREGATE quarry.centroid(vector real[]) (
    STYPE = internal, SFUNC = quarry.centroid_step, FINALFUNC = quarry.centroid_final,
    COMBINEFUNC = quarry.centroid_combine, SERIALFUNC = quarry.serialize_cells,
    DESERIALFUNC = quarry.deserialize_cells, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.centroid(real[]) IS 'the mean of some vectors';
