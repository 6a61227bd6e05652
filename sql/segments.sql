-- PARALLEL UNSAFE because the views that it reads may be.
CREATE FUNCTION quarry.segment(
    source regclass, k int DEFAULT NULL, columns name[] DEFAULT NULL, seed bigint DEFAULT 0)
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_segment' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.segment IS 'clusters the rows of an ordinary table by their columns';

-- Stable, since an enum's labels can be renamed.
CREATE FUNCTION quarry.segment_of(model jsonb, source_row anyelement) RETURNS int
    AS 'MODULE_PATHNAME', 'quarry_segment_of' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION quarry.segment_of IS 'the segment that a row belongs to, from 1';

CREATE FUNCTION quarry.segment_profile(model jsonb)
RETURNS TABLE (segment int, size bigint, column_name name, summary text, difference float8)
    AS 'MODULE_PATHNAME', 'quarry_segment_profile' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000 ROWS 50;
COMMENT ON FUNCTION quarry.segment_profile IS 'what sets each segment apart, in the columns'' own units';
