"""A call of every function that pg_proc has for quarry, on some sample tables.

An argument takes its value from USUAL by its name, or else its default, or else a plain value of
its type. So a new function is called without an edit here, and gets past its first checks if it
names its arguments as the others do.
"""

from dataclasses import dataclass, field

from test_shard_requests import HEAD, LOAD, OPENING, SEARCH, floats, text

DIMENSIONS = 8
WORDS = ["label=a", "label=b", "label=c"]

# By "function.argument", "argument type" or "argument", in that order. {SAMPLES} is their schema.
USUAL = {
    "source": "{SAMPLES}.docs",
    "sources": "{{{SAMPLES}.facts}}",
    "queries regclass": "{SAMPLES}.queries",
    "index": "{SAMPLES}.docs_lists",
    "target regclass": "{SAMPLES}.target",
    "lines": "{SAMPLES}.lines",
    "schema": "{SAMPLES}_shop",
    "schemas": "{{{SAMPLES}_shop}}",
    "model regclass": "{SAMPLES}.words",
    "model text": "pg_temp.trained",
    "train.source": "{SAMPLES}.facts",
    "refresh_model.source": "{SAMPLES}.facts",
    "recommend.among": "note",
    "describe.source": "{SAMPLES}.facts",
    "create_benchmark.name": "ycsb",
    "create_benchmark.scale": "0.0001",
    "create_benchmark.schema": "{SAMPLES}_benchmark",
    "rows": "{ROWS}",
    "target name": "label",
    "column_name": "label",
    "items_column": "basket",
    "group_column": "id",
    "token": WORDS[0],
    "a text": WORDS[0],
    "b text": WORDS[1],
    "c text": WORDS[2],
    "value text": "a",
    "tokens": "{{" + ",".join(WORDS) + "}}",
    "tree text": "man ate (indian food)",
    "document": '{{"a": [1, "two", {{"b": null}}]}}',
    "generate.columns": '{{"a": "zipf(10, 1)", "b": "words(1, 3)"}}',
    "op": "sum",
    "kmeans.metric": "l2",
    "k": "3",
    "dimensions": str(DIMENSIONS),
    "epochs": "2",
    "max_generations": "20",
    "queries int4": "5",
    "bits": "12",
    "items": "50",
    "mean_size": "3",
    "high": "9",
    "cell": "1",
    "min_support": "0.05",
    "max_distance": "0.01",
    "shard_metrics.columns": "{{v}}",
    "shard_search.columns": "{{v,id}}",
    "shard_kmeans_open.columns": "{{v}}",
    "shard_populate.columns": "{{id}}",
}
REQUESTS = {
    "metrics": HEAD,
    "search": SEARCH + bytes([0, 1, 3, 23, 1]) + floats(*range(DIMENSIONS)) + text("4"),
    "kmeans_open": OPENING,
    "populate": LOAD + text("id", "bigint bigint", "serial()") + b"\0",
}
USUAL |= {f"shard_{name}.request": f"\\x{request.hex()}" for name, request in REQUESTS.items()}
PLAIN = {"int4": "2", "int8": "2", "float8": "0.5", "numeric": "2", "bool": "false"}

FUNCTIONS = """
    SELECT proname, prokind = 'a', pronargs - pronargdefaults,
           ARRAY(SELECT ARRAY[coalesce(proargnames[place], ''), typname, typcategory::text,
                              typnamespace::regnamespace || '.' || quote_ident(typname)]
                 FROM unnest(proargtypes) WITH ORDINALITY a (oid, place) JOIN pg_type USING (oid)
                 ORDER BY place)
    FROM pg_proc WHERE pronamespace = 'quarry'::regnamespace
        AND NOT 'internal'::regtype = ANY (proargtypes)
    ORDER BY proname, pronargs, proargtypes::text"""


def literal(value):
    return "'" + value.replace("'", "''") + "'"


@dataclass
class Argument:
    name: str
    type: str
    category: str
    full_type: str
    usual: str | None = None  # an expression, or None to leave it to its default

    @property
    def polymorphic(self):
        return self.type.startswith("any")

    def cast(self, expression):
        return expression if self.polymorphic else f"({expression})::{self.full_type}"


@dataclass
class Function:
    """Its calls name everything by its schema, and so mean the same under any search_path."""

    name: str
    aggregate: bool
    arguments: list[Argument] = field(default_factory=list)

    def takes(self, *types):
        return any(argument.type in types for argument in self.arguments)

    def expression(self, changes=None):
        """`changes` has expressions, by the places of their arguments."""
        parts, by_name = [], False
        for place, argument in enumerate(self.arguments):
            value = (changes or {}).get(place, argument.usual)
            by_name |= value is None
            if value is not None:
                parts.append(f'"{argument.name}" => ' * by_name + argument.cast(value))
        return f'quarry."{self.name}"({", ".join(parts)})'

    def call(self, changes=None):
        rows = " FROM pg_catalog.generate_series(1, 3)" * self.aggregate
        return f"SELECT {self.expression(changes)}{rows}"


def make_samples(db, rows, schema="samples"):
    """`docs` has a column for each sort of function, and `facts` has only plain ones."""
    db.run(f"""
        CREATE SCHEMA {schema};
        SET LOCAL search_path = {schema}, public;
        CREATE TABLE docs (id bigint PRIMARY KEY, v real[], t quarry.tensor, label text, x float8,
                           basket text[]) WITH (autovacuum_enabled = off);
        INSERT INTO docs
        SELECT id, vector, quarry.to_tensor(format('(a%s b%s) c%s', id % 11, id % 101, id % 7)),
               chr(97 + cluster % 3), round(cluster + vector[1]),
               ARRAY['i' || id % 3, 'j' || id % 4, 'k' || id % 29]
        FROM quarry.generate_vectors({rows}, {DIMENSIONS}, 1, 9);
        CREATE INDEX docs_lists ON docs USING quarry (v) INCLUDE (id)
            WITH (method = lists, lists = 8);
        CREATE INDEX docs_tensors ON docs USING quarry (t);
        CREATE TABLE queries AS SELECT * FROM docs WHERE id <= 8 + {rows} / 100;
        CREATE TABLE facts AS SELECT id, label, x, 'note ' || id % 1000 AS note FROM docs;
        CREATE TABLE lines AS SELECT format('w%s %s 1', id, v[1]) AS line FROM docs;
        CREATE TABLE target (id bigint PRIMARY KEY, x float8, note text);
        SELECT quarry.train('words', 'facts', dimensions => {DIMENSIONS}, epochs => 2);
        CREATE SCHEMA {schema}_shop
            CREATE TABLE customers (id int PRIMARY KEY, email text UNIQUE)
            CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL REFERENCES customers,
                                 price numeric(6, 2) CHECK (price > 0));
        SELECT quarry.populate_schema('{schema}_shop', 20);
        ANALYZE docs, facts, {schema}_shop.customers, {schema}_shop.orders""")


def made_values(db, schema):
    """Values that functions make, by "argument type" or by type."""
    first = f"SELECT v::text, t::text FROM {schema}.docs WHERE id = 1"
    vector, tensor = db.rows(first)[0]
    model, tree = db.rows(f"""SELECT quarry.kmeans_fit('{schema}.queries', 3)::text,
        quarry.tree_fit('{schema}.docs', 'label', max_generations => 20)::text""")[0]
    state = db.value(f"SELECT quarry.kmeans_step(v, %s)::text FROM {schema}.queries", model)
    model_tree, segments = db.rows(f"""SELECT quarry.tree_fit('{schema}.facts', 'x', '{{id,label}}',
        max_generations => 2, leaf_model => 'linear')::text,
        quarry.segment('{schema}.facts', 3, '{{label,x}}')::text""")[0]
    return {
        "tree_value.tree": model_tree,
        "model jsonb": segments,
        "_float4": vector,
        "tensor": tensor,
        "cstring": tensor,
        "kmeans_model": model,
        "kmeans_state": state,
        "tree jsonb": tree,
    }


def functions(db, rows, schema="samples"):
    """`rows` is for those that generate any number."""
    made = made_values(db, schema)
    found = []
    for name, aggregate, required, arguments in db.rows(FUNCTIONS):
        found.append(function := Function(name, aggregate))
        for place, facts in enumerate(arguments):
            function.arguments.append(own := Argument(*facts))
            keys = [f"{name}.{own.name}", f"{own.name} {own.type}", own.name]
            usual = next((USUAL[key] for key in keys if key in USUAL), None)
            if usual is not None:
                own.usual = literal(usual.format(SAMPLES=schema, ROWS=rows))
            elif own.name == "source_row":
                own.usual = f"ROW(1, 'a', 2, NULL)::{schema}.facts"
            elif own.polymorphic:
                own.usual = "NULL::pg_catalog.text"
            elif place < required:
                value = next((made[key] for key in [*keys, own.type] if key in made), None)
                value = value or PLAIN.get(own.type)
                own.usual = literal(value) if value else "NULL" if own.category != "S" else "'a'"
    return found
