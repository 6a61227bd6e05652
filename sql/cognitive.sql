CREATE FUNCTION quarry.train(
    model text, source regclass, columns name[] DEFAULT NULL, key_column name DEFAULT NULL,
    text_columns name[] DEFAULT NULL, dimensions int DEFAULT 100, epochs int DEFAULT NULL,
    bins int DEFAULT 10, min_count int DEFAULT 1, seed bigint DEFAULT 0, replace boolean DEFAULT false)
RETURNS regclass
    AS 'MODULE_PATHNAME', 'quarry_train' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION quarry.train IS 'learns a vector for each value of a table, and stores them as a model';

-- A name could not hold table.column.
CREATE FUNCTION quarry.train_tables(
    model text, sources regclass[], columns text[] DEFAULT NULL,
    text_columns text[] DEFAULT NULL, dimensions int DEFAULT 100, epochs int DEFAULT NULL,
    bins int DEFAULT 10, min_count int DEFAULT 1, seed bigint DEFAULT 0, replace boolean DEFAULT false)
RETURNS regclass
    AS 'MODULE_PATHNAME', 'quarry_train_tables' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION quarry.train_tables IS 'train for several tables, which their foreign keys join';

CREATE FUNCTION quarry.import_model(model text, lines regclass, replace boolean DEFAULT false)
RETURNS regclass
    AS 'MODULE_PATHNAME', 'quarry_import_model' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION quarry.import_model IS 'makes a model from the lines of a GloVe, word2vec or fastText file';

CREATE FUNCTION quarry.refresh_model(model regclass, source regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_refresh_model' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION quarry.refresh_model IS 'embeds new and changed rows and drops deleted ones, without training again';

CREATE FUNCTION quarry.model_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_model_support' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.model_support IS 'lets the planner call a function in workers that can read its model';

CREATE FUNCTION quarry.parallel_similarity(model regclass, a text, b text) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_similarity' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION quarry.parallel_similarity IS 'part of similarity: what the planner calls if workers can read the model';

-- These are PARALLEL RESTRICTED because a model may be a temporary table.

CREATE FUNCTION quarry.similarity(model regclass, a text, b text) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_similarity' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 20
    SUPPORT quarry.model_support;
COMMENT ON FUNCTION quarry.similarity IS 'the cosine of two tokens'' vectors';

CREATE FUNCTION quarry.commonality(model regclass, token text) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_commonality' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION quarry.commonality IS 'how ordinary a row or a value is: low means unusual';

CREATE FUNCTION quarry.odd_one_out(model regclass, tokens text[]) RETURNS text
    AS 'MODULE_PATHNAME', 'quarry_odd_one_out' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100;
COMMENT ON FUNCTION quarry.odd_one_out IS 'the token that is least like the others';

CREATE FUNCTION quarry.embedding(model regclass, token text) RETURNS real[]
    AS 'MODULE_PATHNAME', 'quarry_embedding' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION quarry.embedding IS 'a token''s vector';

CREATE FUNCTION quarry.embed_row(model regclass, source_row anyelement) RETURNS real[]
    AS 'MODULE_PATHNAME', 'quarry_embed_row' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100;
COMMENT ON FUNCTION quarry.embed_row IS 'the vector of a row, which need not have been in training';

CREATE FUNCTION quarry.commonality_of(model regclass, source_row anyelement) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_commonality_of' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100;
COMMENT ON FUNCTION quarry.commonality_of IS 'the commonality of a row, which need not have been in training';

CREATE FUNCTION quarry.explain_commonality(model regclass, source_row anyelement)
RETURNS TABLE (column_name name, value text, surprise float8)
    AS 'MODULE_PATHNAME', 'quarry_explain_commonality' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 ROWS 10;
COMMENT ON FUNCTION quarry.explain_commonality IS 'how much each column adds to making a row unusual';

CREATE FUNCTION quarry.token(model regclass, column_name name, value text) RETURNS text
    AS 'MODULE_PATHNAME', 'quarry_token' LANGUAGE c STABLE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION quarry.token IS 'the token that a value of a column falls into';

CREATE FUNCTION quarry.recommend(model regclass, token text, among name, k int DEFAULT 10)
RETURNS TABLE (token text, value text, score float8)
    AS 'MODULE_PATHNAME', 'quarry_recommend' LANGUAGE c STABLE PARALLEL RESTRICTED COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.recommend IS 'the k values of a column that are likeliest to occur with a token, and have not yet';

-- The searches are PARALLEL UNSAFE as knn is.

CREATE FUNCTION quarry.most_similar(model regclass, token text, k int DEFAULT 10, among name DEFAULT NULL)
RETURNS TABLE (token text, value text, similarity float8)
    AS 'MODULE_PATHNAME', 'quarry_most_similar' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.most_similar IS 'the k tokens that are most like a token';

CREATE FUNCTION quarry.least_similar(model regclass, token text, k int DEFAULT 10, among name DEFAULT NULL)
RETURNS TABLE (token text, value text, similarity float8)
    AS 'MODULE_PATHNAME', 'quarry_least_similar' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.least_similar IS 'the k tokens that are least like a token';

CREATE FUNCTION quarry.analogy(
    model regclass, a text, b text, c text, k int DEFAULT 10, among name DEFAULT NULL,
    method text DEFAULT '3cosadd')
RETURNS TABLE (token text, value text, similarity float8)
    AS 'MODULE_PATHNAME', 'quarry_analogy' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.analogy IS 'a is to b as c is to what?';

CREATE FUNCTION quarry.semantic_cluster(
    model regclass, tokens text[], k int DEFAULT 10, among name DEFAULT NULL)
RETURNS TABLE (token text, value text, similarity float8)
    AS 'MODULE_PATHNAME', 'quarry_semantic_cluster' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.semantic_cluster IS 'the k tokens that best belong with some others';

CREATE FUNCTION quarry.explain_similarity(model regclass, a text, b text, k int DEFAULT 10)
RETURNS TABLE (token text, contribution float8)
    AS 'MODULE_PATHNAME', 'quarry_explain_similarity' LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.explain_similarity IS 'the k values that two tokens are both closest to';
