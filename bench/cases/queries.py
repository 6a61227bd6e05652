"""The queries that applications write: filters, bounds, views, LATERAL and partitions."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from bench.database import (
    CORES,
    Database,
    Floats,
    Ids,
    bigints,
    over_chunks,
    pgvector_value,
    real_array,
    split_ids,
)
from bench.embeddings import ROWS, real_queries, real_rows
from bench.options import Options
from bench.report import Timing, measure, note, show

K = 10
TOPICS = 1000
CHANCES = 10_000
SINGLES = 40
MIXTURE = f"300, 1, {TOPICS}, 1"
# Each filter is on a column that the index includes, on one with a B-tree, and on one with neither.
COLUMNS = """chance AS chance_included, chance AS chance_btree, chance AS chance_plain,
             topic AS topic_included, topic AS topic_btree, topic AS topic_plain"""
CHANCE = f"abs(hashint8(id) % {CHANCES})"
INCLUDE = "INCLUDE (id, chance_included, topic_included)"
BARE = f"SELECT id FROM docs ORDER BY vector <=> $1 LIMIT {K}"

Parameters = Sequence[Sequence[bytes]]


def window(relation: str, share: float, topic: int, number: int) -> tuple[bytes, bytes]:
    """The two ends of a filter: at random, around the query's topic, or as far from it as fits."""
    values = CHANCES if relation == "random" else TOPICS
    width = round(share * values)
    first = {
        "random": number * 97 % (values - width + 1),
        "correlated": min(max(topic - width // 2, 0), values - width),
        "opposed": 0 if topic >= values / 2 else values - width,
    }[relation]
    return struct.pack(">i", first), struct.pack(">i", first + width)


def filtered(relation: str, column: str, distance: str) -> str:
    name = f"{'chance' if relation == 'random' else 'topic'}_{column}"
    return f"SELECT id FROM docs WHERE {name} >= $2 AND {name} < $3 ORDER BY {distance} LIMIT {K}"


def timed(db: Database, sql: str, parameters: Parameters) -> tuple[Timing, list[Ids]]:
    """As a prepared statement, after one run that is not counted."""
    statement = db.prepare(sql)
    statement(*parameters[0])
    found: list[Ids] = []
    timing = measure(
        lambda own: statement(*own), parameters, lambda _, rows: found.append(bigints(rows, 0))
    )
    return timing, found


def expect_same(found: list[Ids], truth: list[Ids]) -> None:
    for own, expected in zip(found, truth, strict=False):
        np.testing.assert_array_equal(own, expected)


class Workload:
    """Generated vectors, whose topic is their cluster, under an exact index."""

    def __init__(self, db: Database, rows: int, queries: int) -> None:
        self.db, self.rows = db, rows
        db.run(f"""
            SET max_parallel_workers_per_gather = {CORES};
            SET max_parallel_maintenance_workers = {CORES};
            SET maintenance_work_mem = '1GB';
            DROP TABLE IF EXISTS docs, queries, parts CASCADE;
            CREATE TABLE queries AS SELECT id, cluster % {TOPICS} AS topic, vector
                FROM quarry.generate_vectors({queries}, {MIXTURE}, {rows} + 1)""")
        select = f"""SELECT id, {COLUMNS}, vector FROM (
            SELECT id, {CHANCE} AS chance, cluster % {TOPICS} AS topic, vector
            FROM chunks, quarry.generate_vectors(size, {MIXTURE}, first)) rows"""
        db.create_in_parallel("UNLOGGED TABLE docs", select, rows, 2000)
        db.run(f"""CREATE INDEX ON docs (chance_btree); CREATE INDEX ON docs (topic_btree);
                   CREATE INDEX docs_index ON docs USING quarry (vector) {INCLUDE}""")
        db.run("VACUUM ANALYZE docs, queries")
        topics, vectors = db.row(f"""SELECT array_agg(topic), array_agg(vector)
                                     FROM (SELECT * FROM queries LIMIT {SINGLES}) some_queries""")
        self.topics: list[int] = topics
        self.singles = [[real_array(np.array(own, np.float32))] for own in vectors]
        db.run("SELECT quarry.prewarm('docs_index')")
        self.bare, self.nearest = timed(db, BARE, self.singles)
        show("the bare query", self.bare)

    def beside_bare(self, label: str, sql: str) -> None:
        timing, found = timed(self.db, sql, self.singles)
        expect_same(found, self.nearest)
        show(label, timing, f"{timing.median / self.bare.median:.2f}x the bare query")


def filters(work: Workload) -> None:
    """The peer is the plan without the quarry index, and also gives the right rows."""
    for relation in ("random", "correlated", "opposed"):
        for share in (0, 0.0001, 0.001, 0.01, 0.1, 0.5, 1):
            if relation != "random" and share in (0, 0.0001, 1):
                continue
            parameters = [
                [*query, *window(relation, share, topic, number)]
                for number, (query, topic) in enumerate(zip(work.singles, work.topics, strict=True))
            ]
            line = f"{relation:10} {share:7.2%}"
            for column in ("btree", "included", "plain"):
                if column != "included":
                    sql = filtered(relation, column, "(vector <=> $1) + 0")
                    peer, truth = timed(work.db, sql, parameters[:2])
                sql = filtered(relation, column, "vector <=> $1")
                ours, found = timed(work.db, sql, parameters[: 7 if column == "plain" else None])
                expect_same(found, truth)
                line += f"  {column} {ours.median:7.2f} ms"
                line += f" (peer {peer.median:7.2f})" * (column != "included")
            note(line)


def shapes(work: Workload) -> None:
    db = work.db
    work.beside_bare("1 - distance DESC", BARE.replace("vector <=> $1", "1 - (vector <=> $1) DESC"))
    ranked = "SELECT id, rank() OVER (ORDER BY vector <=> $1) FROM docs ORDER BY 2"
    work.beside_bare("rank()", f"{ranked} LIMIT {K}")
    work.beside_bare("a second sort key", BARE.replace(" LIMIT", ", id LIMIT"))
    db.run("CREATE OR REPLACE VIEW half AS SELECT id, vector FROM docs WHERE chance_plain % 2 = 0")
    view, _ = timed(db, f"SELECT id FROM quarry.knn('half', $1, {K})", work.singles)
    show("knn on a view of half", view, f"{view.median / work.bare.median:.2f}x the bare query")

    reach = db.prepare("SELECT vector <=> $1 FROM docs ORDER BY 1 OFFSET 99 LIMIT 1")
    radii = [[*own, reach(*own).get_value(0, 0) or b""] for own in work.singles]
    radius, found = timed(db, "SELECT id FROM docs WHERE vector <=> $1 <= $2", radii)
    expect_same([own[:K] for own in found if len(own) == 100], work.nearest)
    show(
        "a radius with 100 rows", radius, f"{radius.median / work.bare.median:.2f}x the bare query"
    )


def joins(work: Workload) -> None:
    def beside(label: str, sql: str, peer: str) -> None:
        (ours, found), (other, truth) = (timed(work.db, own, [[]] * 3) for own in (sql, peer))
        expect_same([np.sort(found[0])], [np.sort(truth[0])])
        show(label, ours, f"{ours.median / other.median:.2f}x the function's {other.median:.0f} ms")

    lateral = f"""SELECT n.id FROM queries q, LATERAL (
                      SELECT id FROM docs WHERE {{}} ORDER BY vector <=> q.vector LIMIT {K}) n"""
    knn_join = f"SELECT id FROM quarry.knn_join('queries', 'docs', {K})"
    beside("LATERAL", lateral.format("true"), knn_join)
    beside("LATERAL without the outer row", lateral.format("id <> q.id"), knn_join)
    tenants = {own: lateral.format(f"topic_{own} = q.topic") for own in ("included", "btree")}
    for count in (10, TOPICS):
        size = work.rows // count
        outer = f"(SELECT vector, topic % {count} * {size} AS first FROM queries OFFSET 0) q"
        sql = lateral.format(f"id >= q.first AND id < q.first + {size}")
        tenants[f"{count} stored together"] = sql.replace("queries q", outer)
    for label, sql in tenants.items():
        timing, found = timed(work.db, sql, [[]])
        plain = sql.replace("vector <=> q.vector", "(vector <=> q.vector) + 0")
        truth = bigints(work.db.prepare(f"{plain} LIMIT {2 * K}")(), 0)
        expect_same([found[0][: 2 * K]], [truth])
        show(f"LATERAL by tenant, {label}", timing)
    radius = work.db.value("""SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY distance)
                              FROM quarry.knn_join('queries', 'docs', 5) WHERE rank = 5""")
    beside(
        "a join on a bound",
        f"SELECT d.id FROM queries q JOIN docs d ON d.vector <=> q.vector <= {radius}",
        f"SELECT id FROM quarry.similarity_join('queries', 'docs', {radius})",
    )


def partitions(work: Workload) -> None:
    db = work.db
    db.run("CREATE TABLE parts (id bigint, vector real[]) PARTITION BY RANGE (id)")

    select = f"SELECT id, vector FROM chunks, quarry.generate_vectors(size, {MIXTURE}, first)"

    def fill(part: int, ids: range) -> str:
        low, high = ids.start, ids.stop
        Database().run(f"""CREATE TABLE part_{part} AS {over_chunks(select, ids, 2000)};
                           ALTER TABLE part_{part} ADD CHECK (id IS NOT NULL AND id >= {low}
                               AND id < {high});
                           CREATE INDEX ON part_{part} USING quarry (vector)""")
        return f"ALTER TABLE parts ATTACH PARTITION part_{part} FOR VALUES FROM ({low}) TO ({high})"

    db.run("DROP TABLE docs CASCADE")
    with ThreadPoolExecutor(CORES) as pool:
        db.run(";".join(list(pool.map(fill, range(64), split_ids(work.rows, 64)))))
    db.run("ANALYZE parts (id)")
    timed(db, BARE.replace("docs", "parts"), work.singles)
    for mode in ("auto", "force_generic_plan"):
        db.run(f"SET plan_cache_mode = {mode}")
        work.beside_bare(f"64 partitions, {mode}", BARE.replace("docs", "parts"))
    db.run("RESET plan_cache_mode")


def fill_with_sentences(db: Database) -> tuple[Floats, list[int]]:
    """A topic is a thousandth of the rows along their first principal component."""
    vectors = np.vstack([real_rows(), real_queries()["held-out rows"]])
    axis = np.linalg.svd(vectors[:5000] - vectors.mean(axis=0), full_matrices=False)[2][0]
    topics = np.argsort(np.argsort(vectors @ axis)) * TOPICS // len(vectors)
    db.run("""CREATE EXTENSION IF NOT EXISTS quarry_vector CASCADE;
              DROP TABLE IF EXISTS docs CASCADE;
              CREATE TEMP TABLE loaded (id bigint, topic int, vector vector(384))""")
    insert = db.prepare("INSERT INTO loaded VALUES ($1, $2, $3) RETURNING 1")
    for number, vector in enumerate(vectors[:ROWS]):
        insert(struct.pack(">q", number), struct.pack(">i", topics[number]), pgvector_value(vector))
    db.run(f"""CREATE TABLE docs AS SELECT id, {COLUMNS}, vector
                   FROM (SELECT *, {CHANCE} AS chance FROM loaded) rows;
               DROP TABLE loaded;
               CREATE INDEX ON docs (chance_btree); CREATE INDEX ON docs (topic_btree)""")
    db.run("VACUUM ANALYZE docs")
    return vectors[ROWS:][:SINGLES], topics[ROWS:][:SINGLES].tolist()


def at_recall(
    db: Database, sql: str, parameters: Parameters, truth: list[Ids], settings: list[str]
) -> tuple[Timing, float]:
    """With the first setting that reaches a recall of 0.99, or else the last."""

    @cache
    def trial(setting: str) -> tuple[Timing, float]:
        db.run(f"SET {setting}")
        timing, found = timed(db, sql, parameters)
        shares = [np.isin(a, b).mean() for a, b in zip(truth, found, strict=True)]
        return timing, float(np.mean(shares))

    def reaches(setting: str) -> bool:
        return trial(setting)[1] >= 0.99

    if not reaches(settings[0]) and not reaches(settings[-1]):
        return trial(settings[-1])
    return trial(next(filter(reaches, settings)))


def hnsw(db: Database) -> None:
    """Every index has B-trees beside it, and the planner's choice."""
    if not db.has_extension("vector"):
        note("skipped, since pgvector is not installed")
        return
    queries, topics = fill_with_sentences(db)
    cases = {
        (relation, share, column): (
            filtered(relation, column, "vector <=> $1"),
            [
                [pgvector_value(query), *window(relation, share, topics[number], number)]
                for number, query in enumerate(queries)
            ],
        )
        for share in (0.001, 0.01, 0.1, 0.5)
        for column in ("included", "btree", "plain")
        for relation in ("random", "correlated", "opposed")
    }
    db.run(f"""SET maintenance_work_mem = '1GB'; SET quarry.target_recall = 1;
               CREATE INDEX nearest ON docs USING quarry (vector) {INCLUDE} WITH (method = lists);
               SELECT quarry.prewarm('nearest')""")
    exact = {key: timed(db, *case) for key, case in cases.items()}
    targets = [f"quarry.target_recall = {target}" for target in (0.95, 0.98, 0.99, 0.995, 1)]
    lists = {key: at_recall(db, *case, exact[key][1], targets) for key, case in cases.items()}
    db.run("""DROP INDEX nearest; CREATE INDEX ON docs USING hnsw (vector vector_cosine_ops);
              SET hnsw.iterative_scan = strict_order; SET hnsw.max_scan_tuples = 1000000;
              SET hnsw.scan_mem_multiplier = 100""")
    widths = [f"hnsw.ef_search = {width}" for width in (40, 100, 200, 400, 1000)]
    for key, case in cases.items():
        timing, truth = exact[key]
        line = "{:10} {:5.1%} {:8}".format(*key) + f"  exact {timing.median:6.2f} ms"
        results = {"lists": lists[key]}
        if key[2] != "included":
            results["hnsw"] = at_recall(db, *case, truth, widths)
        for name, (timing, recall) in results.items():
            line += f"  {name} {timing.median:6.2f} ms at {recall:.3f}"
        note(line)


GENERATED: dict[str, Callable[[Workload], None]] = {
    "filters": filters,
    "shapes": shapes,
    "joins": joins,
    "partitions": partitions,
}
CASES = [*GENERATED, "hnsw"]


def run(db: Database, options: Options, names: list[str]) -> None:
    rows, queries = (10_520_822, 10_000) if options.processor == "gpu" else (200_000, 1000)
    work = None
    for name in sorted(names, key=CASES.index):
        if name == "hnsw":
            print(f"hnsw: {options.processor}, {ROWS:,} sentence embeddings")
            hnsw(db)
            continue
        print(f"{name}: {options.processor}, {options.rows or rows:,} x 300")
        work = work or Workload(db, options.rows or rows, queries)
        GENERATED[name](work)
