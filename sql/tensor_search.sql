CREATE OPERATOR CLASS tensor_ops DEFAULT FOR TYPE quarry.tensor USING quarry AS
    OPERATOR 1 <=> (quarry.tensor, quarry.tensor) FOR ORDER BY pg_catalog.float_ops;

-- The searches are PARALLEL UNSAFE because the views that they read may be.

CREATE FUNCTION quarry.tensor_search(
    source regclass, query quarry.tensor, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL)
RETURNS TABLE (id bigint, score float8)
    AS 'MODULE_PATHNAME', 'quarry_tensor_search'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.tensor_search IS 'the k rows that match a query best, best first';

CREATE FUNCTION quarry.tensor_search_as(
    key_type anyelement, source regclass, query quarry.tensor, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL)
RETURNS TABLE (id anyelement, score float8)
    AS 'MODULE_PATHNAME', 'quarry_tensor_search_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.tensor_search_as IS
    'tensor_search for a key of any type, passed first as in NULL::text';

CREATE FUNCTION quarry.tensor_join(
    queries regclass, source regclass, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL,
    query_tensor_column name DEFAULT NULL, query_key_column name DEFAULT NULL,
    exclude_self boolean DEFAULT false)
RETURNS TABLE (query_id bigint, id bigint, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_tensor_join'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000;
COMMENT ON FUNCTION quarry.tensor_join IS 'the k best matches in source for each row of queries';

CREATE FUNCTION quarry.tensor_join_as(
    query_key_type anycompatible, key_type anyelement,
    queries regclass, source regclass, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL,
    query_tensor_column name DEFAULT NULL, query_key_column name DEFAULT NULL,
    exclude_self boolean DEFAULT false)
RETURNS TABLE (query_id anycompatible, id anyelement, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_tensor_join_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000;
COMMENT ON FUNCTION quarry.tensor_join_as IS
    'tensor_join for keys of any types, passed first as in NULL::text, NULL::uuid';
