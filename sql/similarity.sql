-- PARALLEL UNSAFE because the views that they read may be.

CREATE FUNCTION quarry.similarity_join(
    queries regclass, source regclass, max_distance float8, exclude_self boolean DEFAULT false,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL,
    query_vector_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id bigint, id bigint, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_similarity_join'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000;
COMMENT ON FUNCTION quarry.similarity_join IS
    'every pair of a row of queries and a row of source that are at most max_distance apart';

CREATE FUNCTION quarry.similarity_join_as(
    query_key_type anycompatible, key_type anyelement,
    queries regclass, source regclass, max_distance float8, exclude_self boolean DEFAULT false,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL,
    query_vector_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id anycompatible, id anyelement, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_similarity_join_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000;
COMMENT ON FUNCTION quarry.similarity_join_as IS
    'similarity_join for keys of any types, passed first as in NULL::text, NULL::uuid';
