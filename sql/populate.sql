CREATE FUNCTION quarry.populate(
    target regclass, rows numeric, columns jsonb DEFAULT '{}', seed bigint DEFAULT 0,
    first_row bigint DEFAULT NULL)
RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_populate' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION quarry.populate IS 'adds generated rows to a table, and returns how many';
