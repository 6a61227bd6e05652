CREATE TYPE quarry.tensor;

CREATE FUNCTION quarry.tensor_in(cstring) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_in IS 'reads the text form of a tensor';

CREATE FUNCTION quarry.tensor_out(quarry.tensor) RETURNS cstring
    AS 'MODULE_PATHNAME', 'quarry_tensor_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_out IS 'the text form of a tensor';

CREATE FUNCTION quarry.tensor_recv(internal) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_recv IS 'reads the binary form of a tensor';

CREATE FUNCTION quarry.tensor_send(quarry.tensor) RETURNS bytea
    AS 'MODULE_PATHNAME', 'quarry_tensor_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_send IS 'the binary form of a tensor';

-- Hashes do not compress, so no time is spent on trying.
CREATE TYPE quarry.tensor (
    INPUT = quarry.tensor_in, OUTPUT = quarry.tensor_out,
    RECEIVE = quarry.tensor_recv, SEND = quarry.tensor_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = external);
COMMENT ON TYPE quarry.tensor IS 'a set of weighted terms, held as hashes with a Bloom filter';

CREATE FUNCTION quarry.text_tensor(text text) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_text_tensor' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
COMMENT ON FUNCTION quarry.text_tensor IS 'the tensor of any text''s words, trigrams and nearby pairs, of length 1';

CREATE FUNCTION quarry.document_tensor(document jsonb) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_document_tensor' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
COMMENT ON FUNCTION quarry.document_tensor IS 'the tensor of a JSON document''s paths and values, of length 1';

-- These are not strict, because a NULL max_order means every order.

CREATE FUNCTION quarry.to_tensor(tree text, max_order int DEFAULT NULL) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_to_tensor' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION quarry.to_tensor IS 'the tensor of a concept tree, of length 1';

CREATE FUNCTION quarry.json_tensor(document jsonb, max_order int DEFAULT 3) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_json_tensor' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION quarry.json_tensor IS 'the tensor of a JSON document, of length 1';

CREATE FUNCTION quarry.tensor_terms(tree text, max_order int DEFAULT NULL)
RETURNS TABLE (term text, coefficient float8)
    AS 'MODULE_PATHNAME', 'quarry_tensor_terms' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000 ROWS 100;
COMMENT ON FUNCTION quarry.tensor_terms IS 'the terms of to_tensor, as text';

CREATE FUNCTION quarry.json_terms(document jsonb, max_order int DEFAULT 3)
RETURNS TABLE (term text, coefficient float8)
    AS 'MODULE_PATHNAME', 'quarry_json_terms' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000 ROWS 100;
COMMENT ON FUNCTION quarry.json_terms IS 'the terms of json_tensor, as text';

CREATE FUNCTION quarry.tensor_explain(a text, b text, max_order int DEFAULT NULL)
RETURNS TABLE (term text, coefficient_a float8, coefficient_b float8, contribution float8)
    AS 'MODULE_PATHNAME', 'quarry_tensor_explain' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000 ROWS 100;
COMMENT ON FUNCTION quarry.tensor_explain IS
    'the terms that two trees share, and what each adds to their match';

CREATE FUNCTION quarry.tensor_match(a quarry.tensor, b quarry.tensor) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_tensor_match' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION quarry.tensor_match IS 'the dot product of two tensors';

CREATE FUNCTION quarry.tensor_distance(a quarry.tensor, b quarry.tensor) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_tensor_distance' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION quarry.tensor_distance IS
    '1 minus the cosine of the angle between two tensors; NaN if either is empty';

CREATE OPERATOR <=> (
    LEFTARG = quarry.tensor, RIGHTARG = quarry.tensor, FUNCTION = quarry.tensor_distance,
    COMMUTATOR = <=>);
COMMENT ON OPERATOR <=> (quarry.tensor, quarry.tensor) IS 'cosine distance';

CREATE FUNCTION quarry.tensor_normalize(tensor quarry.tensor) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_normalize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100;
COMMENT ON FUNCTION quarry.tensor_normalize IS
    'a tensor scaled to length 1; an empty one stays empty';

CREATE FUNCTION quarry.tensor_size(tensor quarry.tensor) RETURNS int
    AS 'MODULE_PATHNAME', 'quarry_tensor_size' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_size IS 'the number of terms in a tensor';

CREATE FUNCTION quarry.tensor_agg_term(internal, text, float8) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_tensor_agg_term' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.tensor_agg_term IS 'part of quarry.tensor_agg';

CREATE FUNCTION quarry.tensor_agg_tensor(internal, quarry.tensor) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_tensor_agg_tensor' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION quarry.tensor_agg_tensor IS 'part of quarry.tensor_agg';

CREATE FUNCTION quarry.tensor_agg_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_tensor_agg_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_agg_combine IS 'part of quarry.tensor_agg';

CREATE FUNCTION quarry.tensor_agg_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'quarry_tensor_agg_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_agg_serialize IS 'part of quarry.tensor_agg';

CREATE FUNCTION quarry.tensor_agg_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_tensor_agg_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_agg_deserialize IS 'part of quarry.tensor_agg';

CREATE FUNCTION quarry.tensor_agg_final(internal) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_agg_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_agg_final IS 'part of quarry.tensor_agg';

CREATE AGGREGATE quarry.tensor_agg(term text, coefficient float8) (
    STYPE = internal, SFUNC = quarry.tensor_agg_term, FINALFUNC = quarry.tensor_agg_final,
    COMBINEFUNC = quarry.tensor_agg_combine, SERIALFUNC = quarry.tensor_agg_serialize,
    DESERIALFUNC = quarry.tensor_agg_deserialize, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.tensor_agg(text, float8) IS
    'the tensor of some terms, unscaled; equal terms add';

CREATE AGGREGATE quarry.tensor_agg(tensor quarry.tensor) (
    STYPE = internal, SFUNC = quarry.tensor_agg_tensor, FINALFUNC = quarry.tensor_agg_final,
    COMBINEFUNC = quarry.tensor_agg_combine, SERIALFUNC = quarry.tensor_agg_serialize,
    DESERIALFUNC = quarry.tensor_agg_deserialize, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.tensor_agg(quarry.tensor) IS
    'the sum of some tensors';

CREATE FUNCTION quarry.tensor_idf_step(internal, quarry.tensor) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_tensor_idf_step' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION quarry.tensor_idf_step IS 'part of quarry.tensor_idf';

CREATE FUNCTION quarry.tensor_idf_final(internal) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_idf_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.tensor_idf_final IS 'part of quarry.tensor_idf';

CREATE AGGREGATE quarry.tensor_idf(tensor quarry.tensor) (
    STYPE = internal, SFUNC = quarry.tensor_idf_step, FINALFUNC = quarry.tensor_idf_final,
    COMBINEFUNC = quarry.tensor_agg_combine, SERIALFUNC = quarry.tensor_agg_serialize,
    DESERIALFUNC = quarry.tensor_agg_deserialize, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.tensor_idf(quarry.tensor) IS
    'each term''s inverse document frequency, for tensor_weigh';

CREATE FUNCTION quarry.tensor_weigh(tensor quarry.tensor, weights quarry.tensor) RETURNS quarry.tensor
    AS 'MODULE_PATHNAME', 'quarry_tensor_weigh' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 200;
COMMENT ON FUNCTION quarry.tensor_weigh IS 'a tensor with each term multiplied by its weight, scaled to length 1';

CREATE FUNCTION quarry.tensor_match_step(float8, text, float8, quarry.tensor) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_tensor_match_step' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.tensor_match_step IS 'part of quarry.tensor_match_agg';

CREATE AGGREGATE quarry.tensor_match_agg(term text, coefficient float8, query quarry.tensor) (
    STYPE = float8, SFUNC = quarry.tensor_match_step, COMBINEFUNC = pg_catalog.float8pl,
    PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.tensor_match_agg(text, float8, quarry.tensor) IS
    'the dot product of some terms with a tensor';

CREATE OPERATOR CLASS tensor_ops DEFAULT FOR TYPE quarry.tensor USING quarry AS
    OPERATOR 1 <=> (quarry.tensor, quarry.tensor) FOR ORDER BY pg_catalog.float_ops;

-- The searches are PARALLEL UNSAFE because the views that they read may be.

CREATE FUNCTION quarry.tensor_search(
    source regclass, query quarry.tensor, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL)
RETURNS TABLE (id bigint, score float8)
    AS 'MODULE_PATHNAME', 'quarry_tensor_search'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.tensor_search IS 'the k rows that match a query best, best first';

CREATE FUNCTION quarry.tensor_search_as(
    key_type anyelement, source regclass, query quarry.tensor, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL)
RETURNS TABLE (id anyelement, score float8)
    AS 'MODULE_PATHNAME', 'quarry_tensor_search_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10;
COMMENT ON FUNCTION quarry.tensor_search_as IS
    'tensor_search for a key of any type, passed first as in NULL::text';

CREATE FUNCTION quarry.tensor_join(
    queries regclass, source regclass, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL,
    query_tensor_column name DEFAULT NULL, query_key_column name DEFAULT NULL,
    exclude_self boolean DEFAULT false)
RETURNS TABLE (query_id bigint, id bigint, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_tensor_join'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.tensor_join IS 'the k best matches in source for each row of queries';

CREATE FUNCTION quarry.tensor_join_as(
    query_key_type anycompatible, key_type anyelement,
    queries regclass, source regclass, k int DEFAULT 10,
    tensor_column name DEFAULT NULL, key_column name DEFAULT NULL,
    query_tensor_column name DEFAULT NULL, query_key_column name DEFAULT NULL,
    exclude_self boolean DEFAULT false)
RETURNS TABLE (query_id anycompatible, id anyelement, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_tensor_join_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 10000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.tensor_join_as IS
    'tensor_join for keys of any types, passed first as in NULL::text, NULL::uuid';

CREATE FUNCTION quarry.match_rows(
    queries regclass, source regclass, k int DEFAULT 1, columns name[] DEFAULT NULL,
    exclude_self boolean DEFAULT false, key_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id bigint, id bigint, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_match_rows'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 100000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.match_rows IS 'the k records of source that are written most like each row of queries';

CREATE FUNCTION quarry.match_rows_as(
    query_key_type anycompatible, key_type anyelement,
    queries regclass, source regclass, k int DEFAULT 1, columns name[] DEFAULT NULL,
    exclude_self boolean DEFAULT false, key_column name DEFAULT NULL, query_key_column name DEFAULT NULL)
RETURNS TABLE (query_id anycompatible, id anyelement, score float8, rank int)
    AS 'MODULE_PATHNAME', 'quarry_match_rows_as'
    LANGUAGE c STABLE PARALLEL UNSAFE COST 100000 ROWS 10000
    SUPPORT quarry.result_support;
COMMENT ON FUNCTION quarry.match_rows_as IS
    'match_rows for keys of any types, passed first as in NULL::text, NULL::uuid';
