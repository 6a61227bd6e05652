BEGIN;
SELECT no_plan();
SET client_min_messages = warning;

CREATE TABLE pets (id int PRIMARY KEY, kilos real, coat text, born date, tag text, home point, kind text);
INSERT INTO pets SELECT i, i % 40, (ARRAY['fur', 'scales'])[1 + i % 2], date '2020-01-01' + i % 7, 'tag' || i, NULL,
    CASE WHEN i % 2 = 1 THEN 'fish' WHEN i % 40 < 9 THEN 'cat' ELSE 'dog' END FROM generate_series(1, 200) i;
CREATE VIEW none AS SELECT * FROM pets WHERE false;
CREATE VIEW unknown AS SELECT kilos, NULL::text AS kind FROM pets;
CREATE VIEW bare AS SELECT id, home, kind FROM pets;
CREATE VIEW tags AS SELECT tag, kind FROM pets;
CREATE VIEW endless AS SELECT i::text AS tag, i AS n, i % 2 AS kind FROM generate_series(1, 270000) i;
CREATE VIEW ages AS SELECT interval '300000 years' AS age, 1 AS kind;
CREATE VIEW digits AS SELECT repeat('7', 70000)::numeric AS n, 1 AS kind;

SELECT alike(t.error('SELECT quarry.tree_fit(' || arguments || ')'), message || '%', arguments) FROM (VALUES
    ($$NULL, 'kind'$$, '22004: source must not be NULL'),
    ($$'pets', NULL$$, '22004: target must not be NULL'),
    ($$'pets', 'kind', '{kilos,NULL}'$$, '22004: features must not contain a NULL'),
    ($$'pets', 'kind', seed => NULL$$, '22004: seed must not be NULL'),
    ($$'pets_pkey', 'kind'$$, '42809: "pets_pkey" is not a table'),
    ($$'pets', 'x"; --'$$, '42703: column "x"; --" of "pets" does not exist'),
    ($$'pets', 'kind', '{ctid}'$$, '42703: column "ctid" of "pets" does not exist'),
    ($$'pets', 'kind', '{kind}'$$, '22023: column "kind" is both the target and a feature'),
    ($$'pets', 'kind', '{coat,coat}'$$, '22023: features names column "coat" twice'),
    ($$'pets', 'kind', '{home}'$$, '42804: column "home" of "pets" has type point | A model reads numbers'),
    ($$'pets', 'kind', '{}'$$, '42703: "pets" has no usable feature | features is empty.'),
    ($$'bare', 'kind'$$, '42703: "bare" has no usable feature'),
    ($$'tags', 'kind'$$, '42703: "tags" has no usable feature | Left out "tag", for having too many different values.'),
    ($$'none', 'kind'$$, '22000: "none" has no rows to fit a tree to'),
    ($$'unknown', 'kind'$$, '22000: "unknown" has no rows % Column "kind" is NULL in every row.'),
    ($$'pets', 'tag'$$, '22023: column "tag" of "pets" has too many different values % | It has 200 in 200 rows. | %'),
    ($$'endless', 'n', '{kind}', task => 'classification'$$, '22023: column "n" % | The limit is 262144.'),
    ($$'endless', 'kind', '{tag}'$$, '54000: column "tag" % to be a feature | The limit is 65535.'),
    ($$'ages', 'kind'$$, '22003: an interval of more than 292,000 years'),
    ($$'digits', 'kind'$$, '54000: the numbers in column "n" of "digits" have too many digits'),
    ($$'pets', 'kind', complexity => -0.1$$, '22023: complexity must be from 0 to 1, but is -0.1'),
    ($$'pets', 'kind', complexity => 'NaN'$$, '22023: complexity % is NaN'),
    ($$'pets', 'kind', max_depth => -1$$, '22023: max_depth must be at least 0, not -1'),
    ($$'pets', 'kind', population => 0$$, '22023: population must be from 1 to 4096, not 0'),
    ($$'pets', 'kind', population => 5000$$, '22023: population must be from 1 to 4096, not 5000'),
    ($$'pets', 'kind', max_generations => -1$$, '22023: max_generations must be at least 0, not -1'),
    ($$'pets', 'kind', patience => 0$$, '22023: patience must be at least 1, not 0'),
    ($$'pets', 'kind', time_limit => '-1 day'$$, '22023: time_limit must be more than 0, but is -1 days')
) bad (arguments, message);
SELECT is(jsonb_path_query_array(quarry.tree_fit('endless', 'kind', max_depth => 0), '$.features[*].name'), '["n"]',
    'a column of endless values is left out');

-- Rows that do not suit the tree.
CREATE TABLE m AS SELECT quarry.tree_fit('pets', 'kind') AS tree;
SELECT alike(t.error('SELECT quarry.' || call || ' FROM m, (SELECT 1 AS kilos) a, (SELECT ''1'' AS kilos, ''fur'' AS coat) b'),
    message || '%', call) FROM (VALUES
    ('tree_predict(tree, a)', '42703: the row has no column "coat", which the tree reads | Its columns are "kilos".'),
    ('tree_probabilities(tree, b)', '42804: column "kilos" of the row has type text, but the tree was fitted to real'),
    ('tree_predict(tree, 7)', '42804: source_row must be a row, but has type integer'),
    ($$tree_score(tree, 'tags')$$, '42703: "tags" has no column "%", which the tree reads'),
    ($$tree_score(tree, 'm')$$, '42703: column "kind" of "m" does not exist')
) bad (call, message);

-- Trees that were edited.
CREATE TABLE edited AS SELECT '{"format": 1, "target": "kind", "classes": ["cat", "dog"],
    "features": [{"name": "kilos", "type": "real"}, {"name": "coat", "type": "text"}, {"name": "born", "type": "date"}],
    "nodes": [{"feature": "kilos", "threshold": 9, "missing": "left", "left": 1, "right": 2},
              {"class": "cat", "counts": {}},
              {"feature": "coat", "values": ["fur"], "missing": "left", "left": 3, "right": 4},
              {"class": "cat", "counts": {"cat": 2, "dog": 1}}, {"class": "dog", "counts": {"dog": 4}}]}'::jsonb AS tree;
SELECT results_eq('SELECT rule, count, accuracy::real FROM edited, quarry.tree_rules(tree)', $$VALUES
    ('kilos <= ''9''', 0::bigint, NULL::real), ('kilos > ''9'' AND coat <> ''fur''', 3, 2 / 3.0),
    ('kilos > ''9'' AND coat = ''fur''', 4, 1)$$, 'a tree that was written by hand');
SELECT is(quarry.tree_text(regexp_replace(whole::text, '(\d+)', '\1.0', 'g')::jsonb), quarry.tree_text(whole),
    'whole numbers may have a point') FROM edited, jsonb_set(tree, '{features,0,type}', '"integer"') whole;
SELECT alike(t.error(format('SELECT quarry.tree_text(%L)', jsonb_set(tree, path::text[], value::jsonb))), message || '%',
    path || ' = ' || value) FROM edited, (VALUES
    ('{format}', '3', '0A000: the tree has format 3, but this quarry reads formats 1 to 2'),
    ('{format}', '"1"', '22023: the tree is malformed | format is not a whole number'),
    ('{nodes}', '[]', '22023: % nodes is empty.'),
    ('{nodes,0}', '[]', '22023: % nodes[0] is not an object.'),
    ('{nodes,0,left}', '0', '22023: % nodes[0].left is 0, which is no later node.'),
    ('{nodes,0,left}', '5', '22023: % nodes[0].left is 5, which is no later node.'),
    ('{nodes,0,left}', '1.5', '22023: % nodes[0].left is not a whole number'),
    ('{nodes,0,left}', '3', '22023: % nodes[1] has no parent.'),
    ('{nodes,2,right}', '3', '22023: % nodes[2].right is 3, which has a parent already.'),
    ('{nodes,0,feature}', '"%s"', '22023: % nodes[0].feature is "\%s", which is not in features.'),
    ('{nodes,0,threshold}', '"1); --"', '22P02: a threshold of the tree: invalid input syntax for type real'),
    ('{nodes,0,threshold}', '"NaN"', '22023: % nodes[0].threshold is NaN.'),
    ('{nodes,0,threshold}', 'null', '22023: % nodes[0] sends every row left.'),
    ('{nodes,0}', '{"feature": "born", "threshold": "today", "missing": "left"}', '22023: % must be written like "2'),
    ('{nodes,0,missing}', '"up"', '22023: % nodes[0].missing is neither'),
    ('{nodes,2,values}', '[]', '22023: % nodes[2].values is empty.'),
    ('{nodes,1,class}', '"cow"', '22023: % nodes[1].class is "cow", which is not in classes.'),
    ('{nodes,4,counts,dog}', '9223372036854775807', '22023: % is too large.'),
    ('{classes,1}', '"cat"', '22023: % classes[1] repeats "cat".'),
    ('{features,0,type}', '"real; DROP"', '22023: % features[0].type is the unknown "real; DROP".')
) bad (path, value, message);
SELECT alike(t.error(format('SELECT quarry.tree_sql(%L)', tree #- '{nodes,2,right}')), '22023: % nodes[2] has no "right".%',
    'a missing child') FROM edited;
SELECT alike(t.error(format('SELECT quarry.tree_dot(%L)', json)), '22023: the tree is malformed | It %', json)
FROM unnest(ARRAY['null', '7', '[]', '{}']) json;

CREATE FUNCTION chain(levels int) RETURNS jsonb LANGUAGE sql RETURN (
    SELECT jsonb_set(tree, '{nodes}', jsonb_agg(CASE WHEN i % 2 = 1 OR i = 2 * levels THEN tree#>'{nodes,1}'
        ELSE tree#>'{nodes,0}' || jsonb_build_object('left', i + 1, 'right', i + 2) END ORDER BY i))
    FROM edited, generate_series(0, 2 * levels) i GROUP BY tree);
SELECT is(count(*), 257::bigint, 'the deepest tree') FROM quarry.tree_rules(chain(256));
SELECT is(t.error('SELECT quarry.tree_sql(chain(257))'), '54000: the tree is more than 256 levels deep', 'and a deeper one');

-- Whatever stands in any place, each function answers or refuses.
SELECT is(array_agg(DISTINCT left(error, 2)), '{0A,22,NULL}', 'no edit is an internal error')
FROM edited, t.paths(tree) path, unnest('{null,4,1e40,"\"boolean\"",[[]],"{}"}'::jsonb[]) other, t.error(format(
    'SELECT quarry.tree_text(e), quarry.tree_sql(e), quarry.tree_dot(e), quarry.tree_rules(e), quarry.tree_probabilities(e, p)
     FROM pets p, CAST(%L AS jsonb) e WHERE id = 12', jsonb_set(tree, path, other))) error;

-- Privileges.
CREATE ROLE trees_reader;
GRANT SELECT ON m TO trees_reader;
CREATE FUNCTION as_reader(query text) RETURNS text LANGUAGE sql SET role = trees_reader
    RETURN coalesce(t.error(query), t.value(query));
\set fit '''SELECT quarry.tree_fit(''''pets'''', ''''kind'''', ''''{kilos,coat}'''')->>''''classes'''''''
\set score '''SELECT sum(count) FROM m, quarry.tree_score(tree, ''''pets'''')'''
GRANT SELECT (kilos, coat) ON pets TO trees_reader;
SELECT alike(as_reader(:fit), '42501: permission denied for table pets', 'no SELECT on the target');
SELECT alike(as_reader(:score), '42501: %', 'nor for a score');
GRANT SELECT (kind) ON pets TO trees_reader;
SELECT is(as_reader(:fit), '["cat", "dog", "fish"]', 'SELECT on those columns is enough');
ALTER TABLE pets ENABLE ROW LEVEL SECURITY;
CREATE POLICY no_fish ON pets USING (kind <> 'fish');
SELECT is(as_reader(:fit), '["cat", "dog"]', 'row security hides rows');
SELECT is(as_reader(:score), '100', 'from a score too');

SELECT finish();
ROLLBACK;
