CREATE FUNCTION quarry.index_handler(internal) RETURNS index_am_handler
    AS 'MODULE_PATHNAME', 'quarry_index_handler' LANGUAGE c STRICT;
COMMENT ON FUNCTION quarry.index_handler IS 'the handler of the quarry access method';

CREATE ACCESS METHOD quarry TYPE INDEX HANDLER quarry.index_handler;
COMMENT ON ACCESS METHOD quarry IS 'vectors or tensors in tiles, for nearest neighbours';

-- The strategy number names the metric.
CREATE OPERATOR CLASS cosine_ops DEFAULT FOR TYPE real[] USING quarry AS
    OPERATOR 1 <=> (real[], real[]) FOR ORDER BY pg_catalog.float_ops;
CREATE OPERATOR CLASS l2_ops FOR TYPE real[] USING quarry AS
    OPERATOR 2 <-> (real[], real[]) FOR ORDER BY pg_catalog.float_ops;
CREATE OPERATOR CLASS ip_ops FOR TYPE real[] USING quarry AS
    OPERATOR 3 <#> (real[], real[]) FOR ORDER BY pg_catalog.float_ops;

