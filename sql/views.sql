-- The functions themselves leave out what the caller may not see.

CREATE FUNCTION quarry.list_devices()
RETURNS TABLE (
    processor text, device int, name text, usable boolean, reason text, threads int,
    total_bytes bigint, limit_bytes bigint, used_bytes bigint, streamed_bytes bigint, numa_node int)
    AS 'MODULE_PATHNAME', 'quarry_list_devices' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 2;
COMMENT ON FUNCTION quarry.list_devices IS 'the rows of the view quarry.devices';
CREATE VIEW quarry.devices AS SELECT * FROM quarry.list_devices();
COMMENT ON VIEW quarry.devices IS 'the processors that jobs can run on, or why a GPU is not usable';

CREATE FUNCTION quarry.list_cache()
RETURNS TABLE (
    index regclass, database oid, rows bigint, tiles bigint, host_bytes bigint, device_bytes bigint)
    AS 'MODULE_PATHNAME', 'quarry_list_cache' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 10;
COMMENT ON FUNCTION quarry.list_cache IS 'the rows of the view quarry.cache';
CREATE VIEW quarry.cache AS SELECT * FROM quarry.list_cache();
COMMENT ON VIEW quarry.cache IS 'what the engine holds of each index';

CREATE FUNCTION quarry.list_activity()
RETURNS TABLE (pid int, job text, phase text, done bigint, total bigint)
    AS 'MODULE_PATHNAME', 'quarry_list_activity' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 10;
COMMENT ON FUNCTION quarry.list_activity IS 'the rows of the view quarry.activity';
CREATE VIEW quarry.activity AS SELECT * FROM quarry.list_activity();
COMMENT ON VIEW quarry.activity IS 'the jobs that are running, and how far they are';

CREATE FUNCTION quarry.list_last_job()
RETURNS TABLE (
    processor text, rows bigint, tiles_resident bigint, tiles_streamed bigint,
    bytes_copied bigint, rows_rescored bigint, milliseconds float8,
    allocation_ms float8, transfer_ms float8, compute_ms float8, waiting_ms float8, batch_size int)
    AS 'MODULE_PATHNAME', 'quarry_list_last_job' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION quarry.list_last_job IS 'the row of the view quarry.last_job';
CREATE VIEW quarry.last_job AS SELECT * FROM quarry.list_last_job();
COMMENT ON VIEW quarry.last_job IS 'where this session''s last job ran, what it moved, and what took its time';

GRANT SELECT ON quarry.devices, quarry.cache, quarry.activity, quarry.last_job TO PUBLIC;
