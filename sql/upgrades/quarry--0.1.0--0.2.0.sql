\echo Use "ALTER EXTENSION quarry UPDATE" to load this file. \quit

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
