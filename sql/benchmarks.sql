CREATE FUNCTION quarry.create_benchmark(name text, scale float8 DEFAULT 1, schema name DEFAULT NULL,
    seed bigint DEFAULT 0, skew float8 DEFAULT 0, unlogged boolean DEFAULT false)
RETURNS TABLE (table_name regclass, inserted bigint)
    AS 'MODULE_PATHNAME', 'quarry_create_benchmark' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 8;
COMMENT ON FUNCTION quarry.create_benchmark IS 'creates, fills and analyzes the tables of a standard benchmark';

-- The build puts the rows of sql/benchmarks/ in the place of the marker.
CREATE VIEW quarry.benchmarks AS
SELECT name, description, ddl, plan, scaled_tables, min_scale, max_scale FROM (
@BENCHMARKS@
) benchmarks (name, description, scaled_tables, min_scale, max_scale, ddl, plan);
COMMENT ON VIEW quarry.benchmarks IS 'what create_benchmark runs: each benchmark''s DDL, and its plan at scale 1';
GRANT SELECT ON quarry.benchmarks TO PUBLIC;
