\echo Use "ALTER EXTENSION quarry UPDATE" to load this file. \quit

CREATE FUNCTION quarry.result_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_result_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.result_support IS 'tells the planner about a function that may return very many rows';
ALTER FUNCTION quarry.knn_join SUPPORT quarry.result_support;
ALTER FUNCTION quarry.knn_join_as SUPPORT quarry.result_support;
ALTER FUNCTION quarry.similarity_join SUPPORT quarry.result_support;
ALTER FUNCTION quarry.similarity_join_as SUPPORT quarry.result_support;
ALTER FUNCTION quarry.tensor_join SUPPORT quarry.result_support;
ALTER FUNCTION quarry.tensor_join_as SUPPORT quarry.result_support;
ALTER FUNCTION quarry.kmeans_assign SUPPORT quarry.result_support;
ALTER FUNCTION quarry.lsh_hash SUPPORT quarry.result_support;

-- Text is masked by default.
CREATE OR REPLACE FUNCTION quarry.describe(source regclass, mask_text boolean DEFAULT NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_describe' LANGUAGE c VOLATILE PARALLEL UNSAFE
    SET search_path = pg_catalog, pg_temp
    SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3;

CREATE OR REPLACE FUNCTION quarry.describe_schema(
    schema regnamespace, scale float8 DEFAULT 1, mask_text boolean DEFAULT NULL)
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_describe_schema' LANGUAGE c VOLATILE PARALLEL UNSAFE
    SET search_path = pg_catalog, pg_temp
    SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3;

-- quarry.kmeans runs in parallel plans.
ALTER FUNCTION quarry.kmeans_transition(internal, real[], int) PARALLEL SAFE;
ALTER FUNCTION quarry.kmeans_transition(internal, real[], int, bigint) PARALLEL SAFE;
ALTER FUNCTION quarry.kmeans_transition(internal, real[], int, bigint, text) PARALLEL SAFE;
ALTER FUNCTION quarry.kmeans_final PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_rows_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_kmeans_rows_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_rows_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'quarry_kmeans_rows_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_rows_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_kmeans_rows_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.kmeans_rows_combine IS 'part of quarry.kmeans';
COMMENT ON FUNCTION quarry.kmeans_rows_serialize IS 'part of quarry.kmeans';
COMMENT ON FUNCTION quarry.kmeans_rows_deserialize IS 'part of quarry.kmeans';

CREATE OR REPLACE AGGREGATE quarry.kmeans(vector real[], k int) (
    SFUNC = quarry.kmeans_transition, STYPE = internal, SSPACE = 256,
    FINALFUNC = quarry.kmeans_final, COMBINEFUNC = quarry.kmeans_rows_combine,
    SERIALFUNC = quarry.kmeans_rows_serialize, DESERIALFUNC = quarry.kmeans_rows_deserialize, PARALLEL = SAFE);
CREATE OR REPLACE AGGREGATE quarry.kmeans(vector real[], k int, seed bigint) (
    SFUNC = quarry.kmeans_transition, STYPE = internal, SSPACE = 256,
    FINALFUNC = quarry.kmeans_final, COMBINEFUNC = quarry.kmeans_rows_combine,
    SERIALFUNC = quarry.kmeans_rows_serialize, DESERIALFUNC = quarry.kmeans_rows_deserialize, PARALLEL = SAFE);
CREATE OR REPLACE AGGREGATE quarry.kmeans(vector real[], k int, seed bigint, metric text) (
    SFUNC = quarry.kmeans_transition, STYPE = internal, SSPACE = 256,
    FINALFUNC = quarry.kmeans_final, COMBINEFUNC = quarry.kmeans_rows_combine,
    SERIALFUNC = quarry.kmeans_rows_serialize, DESERIALFUNC = quarry.kmeans_rows_deserialize, PARALLEL = SAFE);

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

-- Trees, segments and rules.
DROP FUNCTION quarry.tree_fit(regclass, name, name[], float8, int, int, int, int, interval, bigint);
DROP FUNCTION quarry.frequent_itemsets(regclass, float8, name, name, int);
DROP FUNCTION quarry.association_rules(regclass, float8, float8, name, name, int, int);
COMMENT ON FUNCTION quarry.tree_predict IS 'what a tree predicts for a row, as text';
COMMENT ON FUNCTION quarry.tree_probabilities IS 'the probability of each class for a row';

CREATE FUNCTION quarry.tree_fit(
    source regclass, target name, features name[] DEFAULT NULL,
    complexity float8 DEFAULT NULL, max_depth int DEFAULT NULL, population int DEFAULT 64,
    max_generations int DEFAULT 10000, patience int DEFAULT 100, time_limit interval DEFAULT NULL,
    seed bigint DEFAULT 0, task text DEFAULT NULL, criterion text DEFAULT NULL,
    leaf_model text DEFAULT NULL, weight name DEFAULT NULL, holdout float8 DEFAULT NULL)
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_tree_fit' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.tree_fit IS 'evolves a small decision tree that predicts a column from others';

CREATE FUNCTION quarry.tree_evaluate(tree jsonb, source regclass, weight name DEFAULT NULL)
RETURNS TABLE (metric text, value float8)
    AS 'MODULE_PATHNAME', 'quarry_tree_evaluate' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 5;
COMMENT ON FUNCTION quarry.tree_evaluate IS 'how well a tree predicts some rows, by the usual metrics';

CREATE FUNCTION quarry.tree_value(tree jsonb, source_row anyelement) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_tree_value' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.tree_value IS 'the number that a regression tree predicts for a row';

CREATE FUNCTION quarry.tree_importance(tree jsonb) RETURNS TABLE (feature text, importance float8)
    AS 'MODULE_PATHNAME', 'quarry_tree_importance' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000 ROWS 10;
COMMENT ON FUNCTION quarry.tree_importance IS 'each feature''s share of what a tree explains';

CREATE FUNCTION quarry.frequent_itemsets(
    source regclass, min_support float8, items_column name DEFAULT NULL,
    basket_column name DEFAULT NULL, max_size int DEFAULT NULL,
    kind text DEFAULT 'all', columns name[] DEFAULT NULL)
RETURNS TABLE (items text[], count bigint, support float8)
    AS 'MODULE_PATHNAME', 'quarry_frequent_itemsets' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 1000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.frequent_itemsets IS
    'the sets of items that are together in at least a given share of the baskets';

CREATE FUNCTION quarry.association_rules(
    source regclass, min_support float8, min_confidence float8,
    items_column name DEFAULT NULL, basket_column name DEFAULT NULL, max_size int DEFAULT NULL,
    max_consequent int DEFAULT NULL, min_lift float8 DEFAULT NULL, consequent text[] DEFAULT NULL,
    columns name[] DEFAULT NULL, max_rules int DEFAULT 10000000)
RETURNS TABLE (
    antecedent text[], consequent text[], count bigint, support float8,
    confidence float8, lift float8, leverage float8, conviction float8)
    AS 'MODULE_PATHNAME', 'quarry_association_rules' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 1000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.association_rules IS
    'the rules "baskets with these items also have those" that are frequent and confident enough';

CREATE FUNCTION quarry.silhouette(source regclass, model quarry.kmeans_model, vector_column name DEFAULT NULL)
RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_silhouette' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.silhouette IS 'how well a model''s clusters stand apart, from -1 to 1';

CREATE FUNCTION quarry.segment(
    source regclass, k int DEFAULT NULL, columns name[] DEFAULT NULL, seed bigint DEFAULT 0)
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_segment' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.segment IS 'clusters the rows of an ordinary table by their columns';

CREATE FUNCTION quarry.segment_of(model jsonb, source_row anyelement) RETURNS int
    AS 'MODULE_PATHNAME', 'quarry_segment_of' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION quarry.segment_of IS 'the segment that a row belongs to, from 1';

CREATE FUNCTION quarry.segment_profile(model jsonb)
RETURNS TABLE (segment int, size bigint, column_name name, summary text, difference float8)
    AS 'MODULE_PATHNAME', 'quarry_segment_profile' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000 ROWS 50;
COMMENT ON FUNCTION quarry.segment_profile IS 'what sets each segment apart, in the columns'' own units';

DROP FUNCTION quarry.recall(regclass, int, int);
CREATE FUNCTION quarry.recall(
    index regclass, k int DEFAULT 10, queries int DEFAULT 100,
    source regclass DEFAULT NULL, vector_column name DEFAULT NULL)
RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_recall' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.recall IS
    'the share of the true k nearest that an index finds under the current settings, for a table of queries or its own rows';

-- Indexes have a new format. Searches do without one that fails here, until it is reindexed.
DO $$
DECLARE
    index regclass;
BEGIN
    FOR index IN
        SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_am m ON m.oid = c.relam
        WHERE m.amname = 'quarry' AND c.relkind = 'i' AND NOT pg_catalog.pg_is_other_temp_schema(c.relnamespace)
    LOOP
        BEGIN
            EXECUTE pg_catalog.format('REINDEX INDEX %s', index);
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'could not rebuild index %: %', index, SQLERRM USING HINT = 'Mend the cause, and REINDEX it.';
        END;
    END LOOP;
END $$;

-- Several schemas at once.
CREATE FUNCTION quarry.populate_schemas(
    schemas regnamespace[], rows numeric, tables jsonb DEFAULT '{}', seed bigint DEFAULT 0)
RETURNS TABLE (table_name regclass, inserted bigint)
    AS 'MODULE_PATHNAME', 'quarry_populate_schemas' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION quarry.populate_schemas IS 'populate_schema for several schemas, whose keys may cross';

CREATE FUNCTION quarry.plan_schemas(schemas regnamespace[], rows numeric, tables jsonb DEFAULT '{}')
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_plan_schemas' LANGUAGE c VOLATILE PARALLEL UNSAFE
    SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3;
COMMENT ON FUNCTION quarry.plan_schemas IS 'plan_schema for several schemas';

CREATE FUNCTION quarry.describe_schemas(
    schemas regnamespace[], scale float8 DEFAULT 1, mask_text boolean DEFAULT NULL)
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_describe_schemas' LANGUAGE c VOLATILE PARALLEL UNSAFE
    SET search_path = pg_catalog, pg_temp
    SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3;
COMMENT ON FUNCTION quarry.describe_schemas IS 'describe_schema for several schemas';

-- Text, documents and records as tensors.
CREATE FUNCTION quarry.text_tensor(text text) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_text_tensor' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
COMMENT ON FUNCTION quarry.text_tensor IS 'the tensor of any text''s words, trigrams and nearby pairs, of length 1';

CREATE FUNCTION quarry.document_tensor(document jsonb) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_document_tensor' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
COMMENT ON FUNCTION quarry.document_tensor IS 'the tensor of a JSON document''s paths and values, of length 1';

CREATE FUNCTION quarry.tensor_idf_step(internal, quarry.tensor) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_tensor_idf_step' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION quarry.tensor_idf_step IS 'part of quarry.tensor_idf';

CREATE FUNCTION quarry.tensor_idf_final(internal) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_idf_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_idf_final IS 'part of quarry.tensor_idf';

CREATE AGGREGATE quarry.tensor_idf(tensor quarry.tensor) (
    STYPE = internal, SFUNC = quarry.tensor_idf_step, FINALFUNC = quarry.tensor_idf_final,
    COMBINEFUNC = quarry.tensor_agg_combine, SERIALFUNC = quarry.tensor_agg_serialize,
    DESERIALFUNC = quarry.tensor_agg_deserialize, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.tensor_idf(quarry.tensor) IS
    'each term''s inverse document frequency, for tensor_weigh';

CREATE FUNCTION quarry.tensor_weigh(tensor quarry.tensor, weights quarry.tensor) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_weigh' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 200;
COMMENT ON FUNCTION quarry.tensor_weigh IS 'a tensor with each term multiplied by its weight, scaled to length 1';

CREATE FUNCTION quarry.match_rows(
    queries regclass, source regclass, k int DEFAULT 1, columns name[] DEFAULT NULL,
    exclude_self boolean DEFAULT false, key_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id bigint, id bigint, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_match_rows'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 100000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.match_rows IS 'the k records of source that are written most like each row of queries';

CREATE FUNCTION quarry.match_rows_as(
    query_key_type anycompatible, key_type anyelement,
    queries regclass, source regclass, k int DEFAULT 1, columns name[] DEFAULT NULL,
    exclude_self boolean DEFAULT false, key_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id anycompatible, id anyelement, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_match_rows_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 100000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.match_rows_as IS
    'match_rows for keys of any types, passed first as in NULL::text, NULL::uuid';

-- Models that know their rows.
CREATE FUNCTION quarry.refresh_model(model regclass, source regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_refresh_model' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION quarry.refresh_model IS 'embeds new and changed rows and drops deleted ones, without training again';

CREATE FUNCTION quarry.commonality_of(model regclass, source_row anyelement) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_commonality_of' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100;
COMMENT ON FUNCTION quarry.commonality_of IS 'the commonality of a row, which need not have been in training';

CREATE FUNCTION quarry.explain_commonality(model regclass, source_row anyelement)
RETURNS TABLE (column_name name, value text, surprise float8)
    AS 'MODULE_PATHNAME', 'quarry_explain_commonality' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 ROWS 10;
COMMENT ON FUNCTION quarry.explain_commonality IS 'how much each column adds to making a row unusual';

CREATE FUNCTION quarry.recommend(model regclass, token text, among name, k int DEFAULT 10)
RETURNS TABLE (token text, value text, score float8)
    AS 'MODULE_PATHNAME', 'quarry_recommend' LANGUAGE c STABLE PARALLEL RESTRICTED COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.recommend IS 'the k values of a column that are likeliest to occur with a token, and have not yet';

COMMENT ON FUNCTION quarry.commonality IS 'how ordinary a row or a value is: low means unusual';
