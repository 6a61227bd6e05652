-- For the tests that fill the schema s.
SET LOCAL client_min_messages = warning;

-- The foreign keys of a schema that some row breaks, by an anti-join, or that are no longer in force.
CREATE FUNCTION t.broken(schema regnamespace) RETURNS SETOF name LANGUAGE plpgsql AS $$
DECLARE
    key record;
    bad boolean;
BEGIN
    FOR key IN
        SELECT c.oid, conname, convalidated, conrelid::regclass AS child, confrelid::regclass AS parent,
               string_agg(format('c.%I = p.%I', a.attname, b.attname), ' AND ') AS match,
               string_agg(format('c.%I IS NOT NULL', a.attname), CASE confmatchtype WHEN 'f' THEN ' OR ' ELSE ' AND ' END) AS checked
        FROM pg_constraint c, unnest(conkey, confkey) k (own, theirs), pg_attribute a, pg_attribute b
        WHERE connamespace = schema AND contype = 'f' AND conparentid = 0
          AND (a.attrelid, a.attnum, b.attrelid, b.attnum) = (conrelid, own, confrelid, theirs)
        GROUP BY c.oid
    LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM %s c WHERE (%s) AND NOT EXISTS (SELECT FROM %s p WHERE %s))',
                       key.child, key.checked, key.parent, key.match) INTO bad;
        IF bad OR NOT key.convalidated OR EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = key.oid AND tgenabled <> 'O') THEN
            RETURN NEXT key.conname;
        END IF;
    END LOOP;
END $$;

-- Makes the schema s anew.
CREATE FUNCTION t.schema(definition text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    DROP SCHEMA IF EXISTS s CASCADE;
    CREATE SCHEMA s;
    EXECUTE definition;
END $$;
SET LOCAL search_path = s, public;

-- "a=10 b=20", in the order of loading.
CREATE FUNCTION t.fill(rows numeric, tables jsonb DEFAULT '{}', seed bigint DEFAULT 0) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    counts text := (SELECT string_agg(table_name || '=' || inserted, ' ') FROM quarry.populate_schema('s', rows, tables, seed));
BEGIN
    RETURN concat_ws(', but broken: ', counts, (SELECT string_agg(name, ' ') FROM t.broken('s') name));
END $$;

CREATE FUNCTION t.contents(OUT contents text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT format('SELECT md5(string_agg(r, '''' ORDER BY r)) FROM (%s) rows (r)',
                           string_agg(format('SELECT r::text FROM %s r', oid::regclass), ' UNION ALL '))
             FROM pg_class WHERE relnamespace = to_regnamespace('s') AND relkind = 'r') INTO contents;
END $$;
