"""Values that no function expects, as SQL expressions."""

import itertools
import json
import re

from calls import DIMENSIONS, literal


def texts(*values):
    return [literal(value) for value in values]


WHOLE = ["0", "1", "-1", "65536", "2147483647", "-2147483648"]
BIG = [*WHOLE, "4294967296", "9223372036854775807", "-9223372036854775808"]
REAL = ["NaN", "Infinity", "-Infinity", "0", "-0", "1", "-1", "5e-324", "1e15", "1.7e308", "-1e308"]
NAMES = texts("", "id", "v", "t", "x", "label", "ctid", "*", '"', "a.b.c.d", "%s%n'; --", "é" * 40)
TEXTS = [
    *NAMES,
    *texts("=", "x=NaN", "x=1e999", "label=NULL", "()", "(a", "ip", "cosine", "3cosmul", "max"),
    "repeat('x', 2000000)",
    "repeat('(', 100000)",
    "repeat('(a ', 256) || repeat(')', 256)",
    "repeat('a b ', 20000)",
]


def filled(value, *lengths):
    return f"array_fill('{value}'::real, ARRAY{list(lengths)})"


VECTORS = [
    *texts("{}", "{NULL}", "{1}", "[-5:-4]={1,2}", "[2147483645:2147483646]={1,2}"),
    *[filled(x, DIMENSIONS) for x in ("NaN", "-Infinity", 0, 3.4e38, -3.4e38, 1e-45)],
    *[filled(x, 3, DIMENSIONS) for x in ("NaN", 0, 3.4e38)],
    filled(1, 16000),
    filled(1, 16001),
    filled(1, 2, 2, 2),
]
TENSORS = [
    f"(SELECT quarry.tensor_agg('t' || i, {weight}) FROM generate_series(1, {terms}) i)"
    for terms, weight in [(1, 0), (1, -1), (3, 1e149), (3, 1e-149), (30000, 1)]
]
MODELS = [
    f"ROW({centroids}, {rest})"
    for centroids, rest in [
        ("NULL", "NULL, NULL, NULL, NULL, NULL, NULL"),
        *[(vector, "NULL, 0, 0, true, 'l2', 1") for vector in VECTORS],
        (filled(3.4e38, 1, DIMENSIONS), "'{-1}', 'NaN', 2147483647, NULL, 'cosine', 1"),
        (filled(1e-45, 2, DIMENSIONS), "'{9223372036854775807,1}', -1, -1, NULL, 'cosine', 1"),
        (filled(1, 2, DIMENSIONS), "'{NULL}', 0, 0, true, 'l2', 1"),
        (filled(1, 2, DIMENSIONS), "NULL, 0, 0, true, '', -1"),
    ]
]
JSON = [None, True, -1, 0, 0.5, 2**32, 2**63, 1e308, "", "NaN", "'", [], {}, [[]], {"": {}}]
DOCUMENTS = [
    *texts(*map(json.dumps, JSON)),
    "repeat('[', 5000) || repeat(']', 5000)",
    "(SELECT jsonb_object_agg(i, 'serial()') FROM generate_series(1, 20000) i)",
]
ROWS = [
    "NULL::record",
    "ROW()",
    "ROW(1, 'a')",
    "1",
    "ARRAY[1]",
    "NULL::void",
    "NULL::name",
    "NULL::int2",
    "NULL::odd.positive",
    "(SELECT r FROM odd.extreme r LIMIT 1)",
    "(SELECT r FROM odd.nulls r LIMIT 1)",
    "(SELECT r FROM (SELECT 1 AS label, 'a'::text AS x) r)",
]

# Each has the columns of the samples' docs, unless it is odd in another way.
RELATIONS = f"""
    CREATE SCHEMA odd; CREATE SCHEMA vacant;
    SET LOCAL search_path = odd, samples, public;
    CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
    CREATE TABLE empty (LIKE docs INCLUDING ALL);
    CREATE TABLE nulls (LIKE docs INCLUDING INDEXES);
    INSERT INTO nulls SELECT generate_series(1, 20);
    CREATE TABLE single AS TABLE docs LIMIT 1;
    CREATE TABLE keyless AS SELECT NULL::bigint AS id, v, t, label, x, basket FROM queries;
    CREATE TABLE same AS SELECT 1 AS id, v, t, label, x, basket
    FROM single, generate_series(1, 300);
    CREATE TABLE extreme (LIKE docs INCLUDING INDEXES);
    INSERT INTO extreme
    SELECT (ARRAY[-9223372036854775808, 9223372036854775807, i])[least(i, 3)],
           array_fill(('{{3.4e38,-3.4e38,1e-45,0}}'::real[])[i % 4 + 1], ARRAY[{DIMENSIONS}]),
           (ARRAY[{", ".join(TENSORS[:4])}])[i % 4 + 1], repeat('é', i % 2 * 3000),
           ('{{NaN,Infinity,-Infinity,1.7e308,-1.7e308,5e-324}}'::float8[])[i % 6 + 1],
           CASE i % 3 WHEN 0 THEN '{{}}' WHEN 1 THEN '{{NULL,""}}'
               ELSE '{{{{a}},{{a}}}}'::text[] END
    FROM generate_series(1, 40) i;
    REINDEX TABLE extreme;
    CREATE TABLE unsound AS SELECT id, v || 'NaN'::real AS v, t, label, x, basket FROM queries;
    CREATE TABLE ragged AS SELECT id, v[:id] AS v, t, label, x, basket FROM queries;
    CREATE TABLE wide AS SELECT id, {filled(1, 16000)} AS v, t, label, x, basket FROM queries;
    CREATE TABLE columnless (); INSERT INTO columnless SELECT FROM queries;
    CREATE TABLE dropped AS SELECT 1 AS gone, * FROM queries; ALTER TABLE dropped DROP gone;
    CREATE TABLE moments AS SELECT id, label, d::date AS d, d::timestamptz AS z, x::numeric AS n,
        (id % 3 - 1) * interval '178000000 years' AS i
    FROM extreme, unnest('{{-infinity,infinity,4713-01-01 BC,294276-12-31}}'::text[]) d
    WHERE id BETWEEN 3 AND 9;
    CREATE TABLE garbage (line text);
    INSERT INTO garbage VALUES (NULL), (''), ('18446744073709551615 2'), ('a 3e38 3e38'), ('b 0 0');
    CREATE TABLE childless (LIKE docs INCLUDING INDEXES) PARTITION BY RANGE (id);
    CREATE TABLE parent (LIKE docs); CREATE TABLE child (more int) INHERITS (parent);
    INSERT INTO child TABLE queries;
    CREATE VIEW failing AS SELECT * FROM queries WHERE 1 / (id - 5) < 9;
    CREATE VIEW changing AS SELECT * FROM docs WHERE random() < 0.2;
    CREATE MATERIALIZED VIEW unfilled AS TABLE docs WITH NO DATA;
    CREATE INDEX ON unfilled USING quarry (v);
    CREATE FOREIGN TABLE unreachable (id int, v real[], label text) SERVER nowhere;
    CREATE SEQUENCE counter; CREATE TYPE pair AS (id int, v real[]);
    CREATE TABLE no_words (LIKE words INCLUDING ALL);
    CREATE TABLE bare_words AS SELECT * FROM words WHERE column_name = 'label';
    CREATE TABLE zero_words AS TABLE bare_words;
    UPDATE zero_words SET vector = {filled(0, DIMENSIONS)}, count = -1, about = NULL;
    CREATE TABLE ragged_words AS TABLE bare_words;
    UPDATE ragged_words SET vector = vector[:ascii(value) - 96];
    CREATE TABLE null_words AS TABLE bare_words UNION ALL TABLE bare_words;
    INSERT INTO null_words (vector, column_name, format)
    SELECT vector, 'label', 1 FROM bare_words;
    ANALYZE empty, nulls, single, same, extreme, unsound, wide, columnless, dropped, moments"""

OTHER_RELATIONS = ["0", "4294967295", "pg_class", "pg_statistic", "pg_toast.pg_toast_1255"]


def make_odd_relations(db):
    db.run(RELATIONS)
    own = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'odd'::regnamespace"
    return texts(*sorted(name for (name,) in db.rows(own)), *OTHER_RELATIONS)


def damaged_documents(value):
    """Each copy of a JSON value that has one part missing or replaced."""
    yield from JSON
    if isinstance(value, dict):
        for key, member in value.items():
            yield {name: kept for name, kept in value.items() if name != key}
            yield from (value | {key: other} for other in damaged_documents(member))
    elif isinstance(value, list):
        for place, element in enumerate(value):
            yield value[:place] + value[place + 1 :]
            for other in damaged_documents(element):
                yield [*value[:place], other, *value[place + 1 :]]


def damaged_bytes(usual):
    """The same for an expression of type bytea, four bytes at a time."""
    for place, word in itertools.product(range(1, 90, 4), ["00000000", "ffffffff", "ffffef7f"]):
        yield f"overlay({usual}::bytea PLACING '\\x{word}' FROM {place})"
    yield from (f"substr({usual}::bytea, 1, {length})" for length in (0, 1, 44, 60))


def odd_values(argument, relations):
    """An unknown type gets NULL, and what suits its category."""
    by_type = {
        "int4": texts(*WHOLE),
        "int8": texts(*BIG),
        "numeric": texts(*BIG, *REAL, "1e131071", "1e-16383"),
        "bool": ["true", "false"],
        "name": NAMES,
        "cstring": TEXTS,
        "interval": texts("0", "-1 day", "1 microsecond", "178000000 years"),
        "regclass": relations,
        "_regclass": [*texts("{}", "{NULL}"), *[f"ARRAY[{name}, {name}]" for name in relations]],
        "regnamespace": texts("odd", "vacant", "pg_catalog", "pg_toast", "quarry", "0"),
        "_regnamespace": texts("{}", "{NULL}", "{0}", "{{odd,odd},{vacant,quarry}}"),
        "_float4": VECTORS,
        "tensor": TENSORS,
        "kmeans_model": MODELS,
        "kmeans_state": list(damaged_bytes(argument.usual)),
        "bytea": list(damaged_bytes(argument.usual)),
        "jsonb": DOCUMENTS,
    }
    by_category = {
        "N": texts(*REAL),
        "S": TEXTS,
        "P": ROWS,
        "A": [
            *texts("{}", "{NULL}", "{{x,x},{id,label}}"),
            *[f"ARRAY[{name}]" for name in NAMES],
            "array_fill('label=a'::text, ARRAY[20000])",
        ],
    }
    return ["NULL", *by_type.get(argument.type, by_category.get(argument.category, ["''"]))]


# ---- The language of populate

GENERATORS = [
    *["uniform(1, 2)", "uniform_int(1, 9)", "zipf(9, 1)", "poisson(2)", "binomial(9, 0.5)"],
    *["bernoulli(0.5)", "normal(1, 2)", "lognormal(1, 2)", "exponential(2)", "gamma(1, 2)"],
    *["beta(1, 2)", "pareto(1, 2)", "serial(1, 2)", "shuffle(1, 9)", "scramble(uniform_int(1, 9))"],
    *["key(uniform_int(1, 9))", "key(pattern('A#'))", "reference(1)", "nullable(1, 0.5)"],
    *["choice(ARRAY[1, 2], ARRAY[1, 2])", "clamp(serial(), 2, 3)", "words(1, 2)", "letters(1, 2)"],
    *["pattern('Aa#')", "bytes(1, 2)", "vector(3, 2, 1)", "array_of(1, 1, 2)", "email('a', 'b')"],
    *["serial() + 1", "serial() * 2 - 1", "-serial(1) / 2", "2 / (serial() - 1)", "uuid()"],
    *["date '2020-01-01' + serial() * 2", "uniform('2020-01-01', '2021-01-01')"],
    *["normal(timestamp '2020-01-01', interval '1 day')", "serial() * interval '1 hour' / 2"],
    "profile(common => ARRAY['1', '2'], shares => ARRAY[0.1, 0.2], bounds => ARRAY['3', '9'], "
    "n_distinct => 5, null_share => 0.1, correlation => 0.5)",
    "profile(bounds => ARRAY['a', 'b'], n_distinct => -1, width => 5)",
]
CONSTANTS = [
    *BIG,
    *["NULL", "''", "0.5", "1e-400", "1e38", "1e308", "1e400", "9" * 38, "0." + "9" * 60],
    *["'NaN'", "'NaN'::float8", "'-Infinity'::numeric", "'infinity'", "'294276-12-31'", "'\\'"],
    *["'4713-01-01 BC'", "'178000000 years'", "'-2562047788 hours'", "true", "ARRAY[]", "other"],
]
TYPES = [
    *["smallint", "int", "bigint", "real", "float8", "numeric", "numeric(3, 2)", "numeric(2, -40)"],
    *["numeric(1000, 1000)", "date", "timestamp(0)", "timestamptz", "time", "interval", "text"],
    *["char(1)", "varchar(10485760)", "name", "bytea", "bool", "jsonb", "int[]", "real[]", "uuid"],
    *["bit(3)", "bit(83886080)", "money", "odd.positive"],
]
CHECKS = [
    *["c > {}", "c <= {}", "c = {}", "c <> {}", "c NOT IN ({}, NULL)", "c < {} OR c IS NULL"],
    *["c < d AND d < {}", "c > d AND d >= {}", "c < {0} AND c > {0}", "c = {} AND c <> d"],
]
BOUNDS = texts(
    *[*BIG, *REAL, "32767", "-32768", "0.000001", "1e37", "", "24:00", "4713-01-01 BC"],
    *["294276-12-31", "9999-12-31", "178000000 years", "-178000000 years", "{}"],
)


def odd_generators():
    """Each generator with one constant replaced."""
    for text in GENERATORS:
        yield text
        for found in re.finditer(r"'[^']*'|-?\b\d+(\.\d+)?|ARRAY\[[^]]*\]", text):
            yield from (text[: found.start()] + odd + text[found.end() :] for odd in CONSTANTS)


def odd_tables():
    """The insides of CREATE TABLE."""
    for type, unique in itertools.product(TYPES, ["", "UNIQUE"]):
        columns = f"c {type} {unique}, d {type}"
        for check, bound in itertools.product(CHECKS, BOUNDS):
            yield f"{columns}, CHECK ({check.format(bound)})"
        for measure, bound in itertools.product(["length", "cardinality"], BIG):
            yield from (f"{columns}, CHECK ({measure}(c) {sign} {bound})" for sign in "<=>")
