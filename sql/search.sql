-- The searches are PARALLEL UNSAFE because the views that they read may be.

CREATE FUNCTION quarry.knn(
    source regclass, query real[], k int DEFAULT 10,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL)
RETURNS TABLE (id bigint, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_knn' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.knn IS 'the k rows nearest to a query, nearest first';

CREATE FUNCTION quarry.knn_as(
    key_type anyelement, source regclass, query real[], k int DEFAULT 10,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL)
RETURNS TABLE (id anyelement, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_knn_as' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.knn_as IS 'knn for a key of any type, passed first as in NULL::text';

CREATE FUNCTION quarry.knn_join(
    queries regclass, source regclass, k int DEFAULT 10,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL,
    query_vector_column name DEFAULT NULL, query_key_column name DEFAULT NULL,
    exclude_self boolean DEFAULT false)
RETURNS TABLE (query_id bigint, id bigint, distance float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_knn_join' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.knn_join IS 'the k nearest rows of source for each row of queries';

CREATE FUNCTION quarry.knn_join_as(
    query_key_type anycompatible, key_type anyelement,
    queries regclass, source regclass, k int DEFAULT 10,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL,
    query_vector_column name DEFAULT NULL, query_key_column name DEFAULT NULL,
    exclude_self boolean DEFAULT false)
RETURNS TABLE (query_id anycompatible, id anyelement, distance float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_knn_join_as' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.knn_join_as IS
    'knn_join for keys of any types, passed first as in NULL::text, NULL::uuid';

CREATE FUNCTION quarry.knn_groups(
    source regclass, query real[], group_column name, k int DEFAULT 10,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL)
RETURNS TABLE (group_id bigint, id bigint, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_knn_groups' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.knn_groups IS 'the k groups of rows nearest to a query, each with its nearest row';

CREATE FUNCTION quarry.knn_groups_as(
    group_type anycompatible, key_type anyelement,
    source regclass, query real[], group_column name, k int DEFAULT 10,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL)
RETURNS TABLE (group_id anycompatible, id anyelement, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_knn_groups_as' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.knn_groups_as IS
    'knn_groups for a group and a key of any types, passed first as in NULL::uuid, NULL::text';

CREATE FUNCTION quarry.prewarm(index regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_prewarm' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION quarry.prewarm IS
    'loads an index into the engine''s caches, and returns how many of its rows they hold';

CREATE FUNCTION quarry.evict(index regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'quarry_evict' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION quarry.evict IS 'drops an index from the engine''s caches; for its owner';

-- Similarity joins.

CREATE FUNCTION quarry.similarity_join(
    queries regclass, source regclass, max_distance float8, exclude_self boolean DEFAULT false,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL,
    query_vector_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id bigint, id bigint, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_similarity_join'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.similarity_join IS
    'every pair of a row of queries and a row of source that are at most max_distance apart';

CREATE FUNCTION quarry.similarity_join_as(
    query_key_type anycompatible, key_type anyelement,
    queries regclass, source regclass, max_distance float8, exclude_self boolean DEFAULT false,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL, metric text DEFAULT NULL,
    query_vector_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id anycompatible, id anyelement, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_similarity_join_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.similarity_join_as IS
    'similarity_join for keys of any types, passed first as in NULL::text, NULL::uuid';
