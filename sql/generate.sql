CREATE FUNCTION quarry.generate_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_generate_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.generate_support IS 'tells the planner how many rows a generator returns';

CREATE FUNCTION quarry.generate_vectors(
    rows numeric, dimensions int, seed bigint,
    clusters int DEFAULT 0, spread float8 DEFAULT 1, first_row bigint DEFAULT 1)
RETURNS TABLE (id bigint, cluster int, vector real[])
    AS 'MODULE_PATHNAME', 'quarry_generate_vectors' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    COST 100 SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate_vectors IS
    'standard normal vectors or, with clusters, standard normal centres plus spread times noise';

