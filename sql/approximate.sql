CREATE FUNCTION quarry.lsh_signature(vector real[], bits int, seed bigint) RETURNS varbit
    AS 'MODULE_PATHNAME', 'quarry_lsh_signature' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
COMMENT ON FUNCTION quarry.lsh_signature IS 'on which side of each of some random planes a vector lies';

CREATE FUNCTION quarry.lsh_hash(
    source regclass, bits int, seed bigint,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL)
RETURNS TABLE (id bigint, bucket bigint)
    AS 'MODULE_PATHNAME', 'quarry_lsh_hash' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.lsh_hash IS 'each row''s lsh_signature of up to 63 bits, as a number';

CREATE FUNCTION quarry.recall(
    index regclass, k int DEFAULT 10, queries int DEFAULT 100,
    source regclass DEFAULT NULL, vector_column name DEFAULT NULL)
RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_recall' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.recall IS
    'the share of the true k nearest that an index finds under the current settings, for a table of queries or its own rows';

CREATE FUNCTION quarry.index_info(index regclass)
RETURNS TABLE (
    index_name regclass, method text, metric text, rows bigint, built_rows bigint,
    lists int, unlisted_rows bigint, smallest_list bigint, largest_list bigint, imbalance float8,
    probes int, bits int, seed bigint, calibration_queries int, calibration jsonb,
    reindex boolean, reason text)
    AS 'MODULE_PATHNAME', 'quarry_index_info' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION quarry.index_info IS
    'an index''s balance and calibration, and whether to REINDEX it; a row for each partition';
