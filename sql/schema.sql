CREATE FUNCTION quarry.populate_schema(
    schema regnamespace, rows numeric, tables jsonb DEFAULT '{}', seed bigint DEFAULT 0)
RETURNS TABLE (table_name regclass, inserted bigint)
    AS 'MODULE_PATHNAME', 'quarry_populate_schema' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION quarry.populate_schema IS
    'adds generated rows to every table of a schema, within its keys and constraints';

CREATE FUNCTION quarry.plan_schema(schema regnamespace, rows numeric, tables jsonb DEFAULT '{}')
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_plan_schema' LANGUAGE c VOLATILE PARALLEL UNSAFE
    SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3;
COMMENT ON FUNCTION quarry.plan_schema IS
    'what populate_schema would do, in the form of its argument "tables"';

-- Under these settings, values are written as text that reads back alike on any server.
CREATE FUNCTION quarry.describe(source regclass, mask_text boolean DEFAULT NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_describe' LANGUAGE c VOLATILE PARALLEL UNSAFE
    SET search_path = pg_catalog, pg_temp
    SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3;
COMMENT ON FUNCTION quarry.describe IS 'a table''s statistics, as "columns" for populate';

CREATE FUNCTION quarry.describe_schema(
    schema regnamespace, scale float8 DEFAULT 1, mask_text boolean DEFAULT NULL)
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_describe_schema' LANGUAGE c VOLATILE PARALLEL UNSAFE
    SET search_path = pg_catalog, pg_temp
    SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3;
COMMENT ON FUNCTION quarry.describe_schema IS
    'a schema''s statistics and row counts, as "tables" for populate_schema';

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
