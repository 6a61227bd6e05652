-- One value for row i.

CREATE FUNCTION quarry.uniform(i bigint, low float8, high float8, seed bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_uniform' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.uniform IS 'uniform from low up to, but without, high';

CREATE FUNCTION quarry.uniform_int(i bigint, low bigint, high bigint, seed bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_uniform_int' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.uniform_int IS 'each whole number from low to high alike';

CREATE FUNCTION quarry.zipf(i bigint, n bigint, s float8, seed bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_zipf' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.zipf IS 'k from 1 to n, with a probability proportional to k^-s';

CREATE FUNCTION quarry.poisson(i bigint, mean float8, seed bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_poisson' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.poisson IS 'a Poisson count with that mean';

CREATE FUNCTION quarry.normal(i bigint, mean float8, stddev float8, seed bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_normal' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.normal IS 'normal with that mean and standard deviation';

CREATE FUNCTION quarry.lognormal(i bigint, mu float8, sigma float8, seed bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_lognormal' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.lognormal IS 'e to the power of normal(mu, sigma)';

CREATE FUNCTION quarry.exponential(i bigint, mean float8, seed bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_exponential' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.exponential IS 'exponential with that mean';

CREATE FUNCTION quarry.gamma(i bigint, shape float8, scale float8, seed bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_gamma' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.gamma IS 'gamma, whose mean is shape * scale';

CREATE FUNCTION quarry.beta(i bigint, alpha float8, beta float8, seed bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_beta' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.beta IS 'beta, whose mean is alpha / (alpha + beta)';

CREATE FUNCTION quarry.pareto(i bigint, scale float8, shape float8, seed bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'quarry_pareto' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.pareto IS 'above x >= scale with probability (scale / x)^shape';

CREATE FUNCTION quarry.binomial(i bigint, trials bigint, p float8, seed bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_binomial' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.binomial IS 'the successes in so many trials of probability p';

CREATE FUNCTION quarry.bernoulli(i bigint, p float8, seed bigint) RETURNS boolean
    AS 'MODULE_PATHNAME', 'quarry_bernoulli' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.bernoulli IS 'true with probability p';

CREATE FUNCTION quarry.permute(i bigint, n bigint, seed bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'quarry_permute' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION quarry.permute IS 'a seeded bijection on 1 to n';

-- Many rows.

CREATE FUNCTION quarry.generate_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_generate_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.generate_support IS 'tells the planner how many rows a generator returns';

CREATE FUNCTION quarry.generate_vectors(
    rows numeric, dimensions int, seed bigint,
    clusters int DEFAULT 0, spread float8 DEFAULT 1, first_row bigint DEFAULT 1)
RETURNS TABLE (id bigint, cluster int, vector real[])
    AS 'MODULE_PATHNAME', 'quarry_generate_vectors' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    COST 100 SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate_vectors IS
    'standard normal vectors or, with clusters, standard normal centres plus spread times noise';

CREATE FUNCTION quarry.generate_uniform(rows numeric, low float8, high float8, seed bigint)
RETURNS SETOF float8
    AS 'MODULE_PATHNAME', 'quarry_generate_uniform' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate_uniform IS 'quarry.uniform for rows 1, 2, 3 and on';

CREATE FUNCTION quarry.generate_zipf(rows numeric, n bigint, s float8, seed bigint)
RETURNS SETOF bigint
    AS 'MODULE_PATHNAME', 'quarry_generate_zipf' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate_zipf IS 'quarry.zipf for rows 1, 2, 3 and on';

CREATE FUNCTION quarry.generate_poisson(rows numeric, mean float8, seed bigint)
RETURNS SETOF bigint
    AS 'MODULE_PATHNAME', 'quarry_generate_poisson' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate_poisson IS 'quarry.poisson for rows 1, 2, 3 and on';

CREATE FUNCTION quarry.generate_baskets(
    rows numeric, items int, mean_size float8, seed bigint,
    patterns int DEFAULT 1000, mean_pattern_size float8 DEFAULT 4, first_row bigint DEFAULT 1)
RETURNS TABLE (id bigint, basket int[])
    AS 'MODULE_PATHNAME', 'quarry_generate_baskets' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    COST 50 SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate_baskets IS
    'market baskets drawn from planted, weighted patterns';

CREATE FUNCTION quarry.generate_chessboard(
    rows numeric, seed bigint, squares int DEFAULT 3, noise float8 DEFAULT 0,
    first_row bigint DEFAULT 1)
RETURNS TABLE (x real, y real, class int)
    AS 'MODULE_PATHNAME', 'quarry_generate_chessboard' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    COST 5 SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate_chessboard IS
    'points on the unit square, classed by the colour of their field';

-- Stable, since constants are read under the session's settings.
CREATE FUNCTION quarry.generate(rows numeric, columns jsonb, seed bigint, first_row bigint DEFAULT 1)
RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'quarry_generate' LANGUAGE c STABLE STRICT PARALLEL SAFE
    COST 20 SUPPORT quarry.generate_support;
COMMENT ON FUNCTION quarry.generate IS 'rows whose columns come from the given generators';

CREATE FUNCTION quarry.histogram_add(internal, float8, int) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_histogram_add' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION quarry.histogram_merge(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_histogram_merge' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION quarry.histogram_send(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'quarry_histogram_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION quarry.histogram_receive(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'quarry_histogram_receive' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION quarry.histogram_draw(internal) RETURNS text
    AS 'MODULE_PATHNAME', 'quarry_histogram_draw' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION quarry.histogram_add IS 'a part of quarry.histogram';
COMMENT ON FUNCTION quarry.histogram_merge IS 'a part of quarry.histogram';
COMMENT ON FUNCTION quarry.histogram_send IS 'a part of quarry.histogram';
COMMENT ON FUNCTION quarry.histogram_receive IS 'a part of quarry.histogram';
COMMENT ON FUNCTION quarry.histogram_draw IS 'a part of quarry.histogram';

CREATE AGGREGATE quarry.histogram(value float8, bins int) (
    SFUNC = quarry.histogram_add, STYPE = internal, SSPACE = 524288,
    COMBINEFUNC = quarry.histogram_merge, SERIALFUNC = quarry.histogram_send,
    DESERIALFUNC = quarry.histogram_receive, FINALFUNC = quarry.histogram_draw, PARALLEL = SAFE);
COMMENT ON AGGREGATE quarry.histogram(float8, int) IS 'draws a distribution as bars';
