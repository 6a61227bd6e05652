CREATE TYPE quarry.kmeans_model AS (
    centroids real[], sizes bigint[], inertia float8, iterations int, converged boolean,
    metric text, format int);
COMMENT ON TYPE quarry.kmeans_model IS 'k centroids, and how they fit the rows that they came from';

-- Those that take a relation are PARALLEL UNSAFE because the views that they read may be.

CREATE FUNCTION quarry.kmeans_fit(
    source regclass, k int, vector_column name DEFAULT NULL, metric text DEFAULT 'l2',
    max_iterations int DEFAULT 100, tolerance float8 DEFAULT 1e-4, restarts int DEFAULT 1,
    seed bigint DEFAULT 0, initial real[] DEFAULT NULL)
RETURNS quarry.kmeans_model
    AS 'MODULE_PATHNAME', 'quarry_kmeans_fit' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.kmeans_fit IS 'clusters the vectors of a table or a view with k-means';

CREATE FUNCTION quarry.kmeans_assign(
    source regclass, model quarry.kmeans_model,
    vector_column name DEFAULT NULL, key_column name DEFAULT NULL)
RETURNS TABLE (id bigint, cluster int, distance float8)
    AS 'MODULE_PATHNAME', 'quarry_kmeans_assign' LANGUAGE c STABLE PARALLEL UNSAFE
    COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.kmeans_assign IS 'the nearest centroid of each row, and its distance';

CREATE FUNCTION quarry.silhouette(source regclass, model quarry.kmeans_model, vector_column name DEFAULT NULL)
RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_silhouette' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.silhouette IS 'how well a model''s clusters stand apart, from -1 to 1';

CREATE FUNCTION quarry.assign(model quarry.kmeans_model, vector real[]) RETURNS int
    AS 'MODULE_PATHNAME', 'quarry_assign' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION quarry.assign IS 'the cluster whose centroid is nearest to a vector, from 1';

CREATE FUNCTION quarry.centroids(model quarry.kmeans_model)
RETURNS TABLE (cluster int, size bigint, centroid real[])
    AS 'MODULE_PATHNAME', 'quarry_centroids' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE ROWS 100;
COMMENT ON FUNCTION quarry.centroids IS 'a row for each cluster of a model';

-- The whole algorithm as an aggregate. It runs in the leader, whose quarry.last_job it sets.

CREATE FUNCTION quarry.kmeans_transition(internal, real[], int) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_kmeans_transition' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_transition(internal, real[], int, bigint) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_kmeans_transition' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_transition(internal, real[], int, bigint, text) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_kmeans_transition' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_final(internal) RETURNS quarry.kmeans_model
    AS 'MODULE_PATHNAME', 'quarry_kmeans_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    COST 1000;
COMMENT ON FUNCTION quarry.kmeans_transition(internal, real[], int) IS 'part of quarry.kmeans';
COMMENT ON FUNCTION quarry.kmeans_transition(internal, real[], int, bigint) IS 'part of quarry.kmeans';
COMMENT ON FUNCTION quarry.kmeans_transition(internal, real[], int, bigint, text) IS
    'part of quarry.kmeans';
COMMENT ON FUNCTION quarry.kmeans_final IS 'part of quarry.kmeans';
CREATE FUNCTION quarry.kmeans_rows_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_kmeans_rows_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_rows_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'quarry_kmeans_rows_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_rows_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_kmeans_rows_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.kmeans_rows_combine IS 'part of quarry.kmeans';
COMMENT ON FUNCTION quarry.kmeans_rows_serialize IS 'part of quarry.kmeans';
COMMENT ON FUNCTION quarry.kmeans_rows_deserialize IS 'part of quarry.kmeans';

CREATE AGGREGATE quarry.kmeans(vector real[], k int) (
    SFUNC = quarry.kmeans_transition, STYPE = internal, SSPACE = 256,
    FINALFUNC = quarry.kmeans_final, COMBINEFUNC = quarry.kmeans_rows_combine,
    SERIALFUNC = quarry.kmeans_rows_serialize, DESERIALFUNC = quarry.kmeans_rows_deserialize, PARALLEL = SAFE);
CREATE AGGREGATE quarry.kmeans(vector real[], k int, seed bigint) (
    SFUNC = quarry.kmeans_transition, STYPE = internal, SSPACE = 256,
    FINALFUNC = quarry.kmeans_final, COMBINEFUNC = quarry.kmeans_rows_combine,
    SERIALFUNC = quarry.kmeans_rows_serialize, DESERIALFUNC = quarry.kmeans_rows_deserialize, PARALLEL = SAFE);
CREATE AGGREGATE quarry.kmeans(vector real[], k int, seed bigint, metric text) (
    SFUNC = quarry.kmeans_transition, STYPE = internal, SSPACE = 256,
    FINALFUNC = quarry.kmeans_final, COMBINEFUNC = quarry.kmeans_rows_combine,
    SERIALFUNC = quarry.kmeans_rows_serialize, DESERIALFUNC = quarry.kmeans_rows_deserialize, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.kmeans(real[], int) IS 'clusters a group''s vectors with k-means';
COMMENT ON AGGREGATE quarry.kmeans(real[], int, bigint) IS 'k-means from a given seed';
COMMENT ON AGGREGATE quarry.kmeans(real[], int, bigint, text) IS
    'k-means from a given seed, under l2 or cosine';

-- One iteration, for parallel plans and shards.

CREATE DOMAIN quarry.kmeans_state AS bytea;
COMMENT ON DOMAIN quarry.kmeans_state IS 'what one iteration of k-means has gathered from some rows';

CREATE FUNCTION quarry.kmeans_step_transition(quarry.kmeans_state, real[], quarry.kmeans_model)
RETURNS quarry.kmeans_state
    AS 'MODULE_PATHNAME', 'quarry_kmeans_step_transition' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 50;
CREATE FUNCTION quarry.kmeans_step_final(quarry.kmeans_state) RETURNS quarry.kmeans_state
    AS 'MODULE_PATHNAME', 'quarry_kmeans_step_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION quarry.kmeans_combine(quarry.kmeans_state, quarry.kmeans_state)
RETURNS quarry.kmeans_state
    AS 'MODULE_PATHNAME', 'quarry_kmeans_combine' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION quarry.kmeans_step_transition IS 'part of quarry.kmeans_step';
COMMENT ON FUNCTION quarry.kmeans_step_final IS 'part of quarry.kmeans_step';
COMMENT ON FUNCTION quarry.kmeans_combine IS 'part of quarry.kmeans_step and quarry.kmeans_merge';

CREATE AGGREGATE quarry.kmeans_step(vector real[], model quarry.kmeans_model) (
    SFUNC = quarry.kmeans_step_transition, STYPE = quarry.kmeans_state, SSPACE = 8192,
    COMBINEFUNC = quarry.kmeans_combine, FINALFUNC = quarry.kmeans_step_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.kmeans_step(real[], quarry.kmeans_model) IS
    'assigns vectors to a model''s centroids, and sums each cluster';

CREATE AGGREGATE quarry.kmeans_merge(state quarry.kmeans_state) (
    SFUNC = quarry.kmeans_combine, STYPE = quarry.kmeans_state, SSPACE = 8192,
    COMBINEFUNC = quarry.kmeans_combine, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.kmeans_merge(quarry.kmeans_state) IS 'adds states of one model';

CREATE FUNCTION quarry.kmeans_update(state quarry.kmeans_state, tolerance float8 DEFAULT 1e-4)
RETURNS quarry.kmeans_model
    AS 'MODULE_PATHNAME', 'quarry_kmeans_update' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100;
COMMENT ON FUNCTION quarry.kmeans_update IS
    'the next model, whose sizes and inertia describe the step before';
