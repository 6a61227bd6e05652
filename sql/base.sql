\echo Use "CREATE EXTENSION quarry" to load this file. \quit

-- Functions and views live here. Operators and their classes live in the install schema, where the
-- search path finds them.
CREATE SCHEMA quarry;
COMMENT ON SCHEMA quarry IS 'functions and views of the quarry extension';
GRANT USAGE ON SCHEMA quarry TO PUBLIC;


CREATE FUNCTION quarry.result_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_result_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.result_support IS 'tells the planner about a function that may return very many rows';
