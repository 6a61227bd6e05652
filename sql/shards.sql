-- What quarry on another server calls, through postgres_fdw, to have this one work on its own rows.
-- They check the caller's privileges as the public functions do. They are PARALLEL UNSAFE because
-- the views that they read may be.

CREATE FUNCTION quarry.shard_metrics(source regclass, columns name[], request bytea)
RETURNS SETOF bytea
    AS 'MODULE_PATHNAME', 'quarry_shard_metrics' LANGUAGE c STABLE PARALLEL UNSAFE ROWS 1;
COMMENT ON FUNCTION quarry.shard_metrics IS 'part of a search with shards';

CREATE FUNCTION quarry.shard_search(source regclass, columns name[], request bytea)
RETURNS SETOF bytea
    AS 'MODULE_PATHNAME', 'quarry_shard_search' LANGUAGE c STABLE PARALLEL UNSAFE ROWS 1;
COMMENT ON FUNCTION quarry.shard_search IS 'part of a search with shards';

CREATE FUNCTION quarry.shard_kmeans_open(source regclass, columns name[], request bytea)
RETURNS SETOF bytea
    AS 'MODULE_PATHNAME', 'quarry_shard_kmeans_open' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 1;
COMMENT ON FUNCTION quarry.shard_kmeans_open IS 'part of quarry.kmeans_fit with shards';

CREATE FUNCTION quarry.shard_kmeans_step(part bigint, request bytea)
RETURNS SETOF bytea
    AS 'MODULE_PATHNAME', 'quarry_shard_kmeans_step' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 1;
COMMENT ON FUNCTION quarry.shard_kmeans_step IS 'part of quarry.kmeans_fit with shards';

CREATE FUNCTION quarry.shard_populate(target regclass, columns name[], request bytea)
RETURNS SETOF bytea
    AS 'MODULE_PATHNAME', 'quarry_shard_populate' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 1;
COMMENT ON FUNCTION quarry.shard_populate IS 'part of quarry.populate with shards';
