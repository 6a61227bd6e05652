-- Both are PARALLEL UNSAFE because the views that they read may be.

CREATE FUNCTION quarry.frequent_itemsets(
    source regclass, min_support float8, items_column name DEFAULT NULL,
    basket_column name DEFAULT NULL, max_size int DEFAULT NULL,
    kind text DEFAULT 'all', columns name[] DEFAULT NULL)
RETURNS TABLE (items text[], count bigint, support float8)
    AS 'MODULE_PATHNAME', 'quarry_frequent_itemsets' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 1000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.frequent_itemsets IS
    'the sets of items that are together in at least a given share of the baskets';

CREATE FUNCTION quarry.association_rules(
    source regclass, min_support float8, min_confidence float8,
    items_column name DEFAULT NULL, basket_column name DEFAULT NULL, max_size int DEFAULT NULL,
    max_consequent int DEFAULT NULL, min_lift float8 DEFAULT NULL, consequent text[] DEFAULT NULL,
    columns name[] DEFAULT NULL, max_rules int DEFAULT 10000000)
RETURNS TABLE (
    antecedent text[], consequent text[], count bigint, support float8,
    confidence float8, lift float8, leverage float8, conviction float8)
    AS 'MODULE_PATHNAME', 'quarry_association_rules' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 1000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.association_rules IS
    'the rules "baskets with these items also have those" that are frequent and confident enough';
