\echo Use "CREATE EXTENSION quarry" to load this file. \quit

-- Functions and views live here. Operators and their classes live in the install schema, where the
-- search path finds them.
CREATE SCHEMA quarry;
COMMENT ON SCHEMA quarry IS 'functions and views of the quarry extension';
GRANT USAGE ON SCHEMA quarry TO PUBLIC;

