-- Those that take a relation are PARALLEL UNSAFE because the views that they read may be.

-- Volatile, since under a time limit its result depends on the clock.
CREATE FUNCTION quarry.tree_fit(
    source regclass, target name, features name[] DEFAULT NULL,
    complexity float8 DEFAULT NULL, max_depth int DEFAULT NULL, population int DEFAULT 64,
    max_generations int DEFAULT 10000, patience int DEFAULT 100, time_limit interval DEFAULT NULL,
    seed bigint DEFAULT 0, task text DEFAULT NULL, criterion text DEFAULT NULL,
    leaf_model text DEFAULT NULL, weight name DEFAULT NULL, holdout float8 DEFAULT NULL)
RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_tree_fit' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION quarry.tree_fit IS 'evolves a small decision tree that predicts a column from others';

CREATE FUNCTION quarry.tree_score(tree jsonb, source regclass)
RETURNS TABLE (actual text, predicted text, count bigint)
    AS 'MODULE_PATHNAME', 'quarry_tree_score' LANGUAGE c STABLE STRICT PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.tree_score IS 'how often a tree predicts each class for the rows of each class';

CREATE FUNCTION quarry.tree_evaluate(tree jsonb, source regclass, weight name DEFAULT NULL)
RETURNS TABLE (metric text, value float8)
    AS 'MODULE_PATHNAME', 'quarry_tree_evaluate' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 5;
COMMENT ON FUNCTION quarry.tree_evaluate IS 'how well a tree predicts some rows, by the usual metrics';

-- Stable, since an enum's labels can be renamed.

CREATE FUNCTION quarry.tree_predict(tree jsonb, source_row anyelement) RETURNS text
    AS 'MODULE_PATHNAME', 'quarry_tree_predict' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.tree_predict IS 'what a tree predicts for a row, as text';

CREATE FUNCTION quarry.tree_value(tree jsonb, source_row anyelement) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_tree_value' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.tree_value IS 'the number that a regression tree predicts for a row';

CREATE FUNCTION quarry.tree_probabilities(tree jsonb, source_row anyelement) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'quarry_tree_probabilities' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 100;
COMMENT ON FUNCTION quarry.tree_probabilities IS 'the probability of each class for a row';

CREATE FUNCTION quarry.tree_rules(tree jsonb)
RETURNS TABLE (rule text, class text, count bigint, accuracy float8)
    AS 'MODULE_PATHNAME', 'quarry_tree_rules' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000 ROWS 10;
COMMENT ON FUNCTION quarry.tree_rules IS 'a condition for each leaf of a tree';

CREATE FUNCTION quarry.tree_importance(tree jsonb) RETURNS TABLE (feature text, importance float8)
    AS 'MODULE_PATHNAME', 'quarry_tree_importance' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000 ROWS 10;
COMMENT ON FUNCTION quarry.tree_importance IS 'each feature''s share of what a tree explains';

CREATE FUNCTION quarry.tree_text(tree jsonb) RETURNS text
    AS 'MODULE_PATHNAME', 'quarry_tree_text' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION quarry.tree_text IS 'a drawing of a tree, for psql';

CREATE FUNCTION quarry.tree_sql(tree jsonb) RETURNS text
    AS 'MODULE_PATHNAME', 'quarry_tree_sql' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION quarry.tree_sql IS 'a CASE expression that predicts as a tree does, without quarry';

CREATE FUNCTION quarry.tree_dot(tree jsonb) RETURNS text
    AS 'MODULE_PATHNAME', 'quarry_tree_dot' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION quarry.tree_dot IS 'a drawing of a tree, for Graphviz';
