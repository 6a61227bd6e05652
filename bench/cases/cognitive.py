"""Cognitive queries: training beside gensim, and queries beside what they are built on."""

from __future__ import annotations

import importlib.util
import statistics
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psycopg

from bench.database import CORES, Database, collect_laps, real_array
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer

PHASES = (
    r"train: (\d+) epochs of (\d+) tokens; reading (\S+) ms, training (\S+) ms, writing (\S+) ms"
)
GROUPS = 16
EPOCHS = 5
TIMED_RUNS = 3


def make_source(db: Database, rows: int, columns: int) -> None:
    """A row is of one of 16 groups. Column i has 2 to 256 values for each group, and noise."""
    values = ", ".join(
        f"""((CASE WHEN hashint8extended(id, {i}) & 7 = 0 THEN id >> 4 ELSE id END % {GROUPS})
             + {GROUPS} * (hashint8extended(id, -{i}) & {2 ** (1 + i % 8) - 1}))::text AS c{i}"""
        for i in range(1, columns + 1)
    )
    select = f"""SELECT id, {values}
                 FROM chunks, generate_series(first::bigint, first + size - 1) id"""
    db.run("DROP TABLE IF EXISTS source, model")
    db.create_in_parallel("UNLOGGED TABLE source", select, rows, 50_000)
    db.run("VACUUM ANALYZE source")


def train(arguments: str, runs: int) -> tuple[Timing, Timing, int]:
    """The times of the statement and of its training phase, and the tokens that it trained on."""
    with psycopg.connect(autocommit=True, options="-c client_min_messages=debug1") as connection:
        connection.execute("SELECT count(*) FROM quarry.devices")
        laps = collect_laps(connection, PHASES)
        statement = f"SELECT quarry.train('model', 'source', replace => true{arguments})".encode()
        whole = measure(lambda _: connection.execute(statement), range(runs))
    steps = int(laps[0][0] * laps[0][1])
    show("quarry.train", whole, rate(steps, whole))
    reading, training, writing = (Timing([lap[i] for lap in laps]) for i in (2, 3, 4))
    show("  of which reading", reading)
    show(f"  of which {laps[0][0]:.0f} epochs", training, rate(steps, training))
    show("  of which writing and indexing", writing)
    return whole, training, steps


def rate(steps: int, timing: Timing) -> str:
    return f"{steps / timing.median / 1000:.1f}M tokens/s"


def check_groups(nearest: Callable[[str], Sequence[str]]) -> None:
    """The values of one column that are nearest to each other must be of one group."""
    found = [
        int(token.removeprefix("c3=")) % GROUPS == value % GROUPS
        for value in range(64)
        for token in nearest(f"c3={value}")
    ]
    if statistics.mean(found) < 0.95:
        raise AssertionError(f"only {statistics.mean(found):.2f} of the neighbours are right")


def check_model(db: Database) -> None:
    check_groups(
        lambda token: db.value(
            f"SELECT array_agg(token) FROM quarry.most_similar('model', '{token}', 5)"
        )
    )


def gensim_model(**settings: Any) -> Any:
    """CBOW with quarry's settings: the whole row as the window, and no token skipped."""
    from gensim.models import Word2Vec

    return Word2Vec(
        vector_size=100,
        window=20,
        shrink_windows=False,
        negative=5,
        sample=0,
        min_count=1,
        **settings,
    )


def training(db: Database, options: Options) -> None:
    rows = options.rows or 100_000
    print(f"\ncognitive: {EPOCHS} epochs of {rows} rows of 20 values, on {CORES} cores")
    make_source(db, rows, 20)
    whole, phase, steps = train(f", epochs => {EPOCHS}", TIMED_RUNS)
    check_model(db)
    if importlib.util.find_spec("gensim") is None:
        return note("gensim is not installed")

    # A file is gensim's fastest input: its threads then never take Python's lock.
    line = " || ' ' || ".join(f"'c{i}=' || c{i}" for i in range(1, 21))
    with tempfile.NamedTemporaryFile() as corpus, psycopg.connect() as connection:
        with connection.cursor().copy(
            f"COPY (SELECT {line} FROM source) TO STDOUT".encode()
        ) as copy:
            corpus.writelines(copy)
        corpus.flush()
        peer = gensim_model(workers=CORES)
        peer.build_vocab(corpus_file=corpus.name)
        timing = measure(
            lambda _: peer.train(corpus_file=corpus.name, total_words=20 * rows, epochs=EPOCHS),
            range(1),
        )
    own = [token for token in peer.wv.index_to_key if token.startswith("c3=")]
    check_groups(lambda token: [own[i] for i in np.argsort(peer.wv.distances(token, own))[1:6]])
    show("gensim, its epochs alone", timing, rate(steps, timing))
    show_peer("  against all of quarry.train", timing, whole)
    return show_peer("  against quarry's epochs", timing, phase)


def beside_knn(db: Database, rows: int) -> None:
    """In turns, so that both meet the same machine. knn is given the vector, and finds it too."""
    tokens = [f"id={1 + i * 7919 % rows}" for i in range(300 if rows < 2_000_000 else 60)]
    vectors = {
        token: real_array(
            np.array(db.value(f"SELECT quarry.embedding('model', '{token}')"), np.float32)
        )
        for token in tokens
    }
    knn = db.prepare("SELECT * FROM quarry.knn_as(NULL::text, 'model', $1, 11)")
    similar = db.prepare("SELECT * FROM quarry.most_similar('model', $1)")
    among = db.prepare("SELECT * FROM quarry.most_similar('model', $1, 10, 'c8')")
    multiplied = db.prepare(
        "SELECT * FROM quarry.analogy('model', 'id=1', 'id=2', $1, method => '3cosmul')"
    )

    def check(token: str, result: Any) -> None:
        nearest = knn(vectors[token])
        expected = [nearest.get_value(row, 0) for row in range(11)]
        keys = [
            own for own in expected if own and own.startswith(b"id=") and own != token.encode()
        ][:10]
        if not keys or [result.get_value(row, 0) for row in range(len(keys))] != keys:
            raise AssertionError("most_similar and knn differ")

    show(
        "first search, cold",
        measure(similar, [b"id=1"]),
        db.value("SELECT processor FROM quarry.last_job"),
    )
    ours, theirs = Timing([]), Timing([])
    for start in range(0, len(tokens), 20):
        some = tokens[start : start + 20]
        theirs.milliseconds.extend(measure(knn, [vectors[token] for token in some]).milliseconds)
        ours.milliseconds.extend(
            measure(lambda token: similar(token.encode()), some, check).milliseconds
        )
    show("knn", theirs)
    show("most_similar", ours, f"{ours.median / theirs.median:.2f}x the time of knn")
    encoded = [token.encode() for token in tokens[:20]]
    show("most_similar among 32 tokens", measure(among, encoded))
    show("analogy by 3cosmul", measure(multiplied, encoded))


def beside_join(db: Database, rows: int) -> None:
    db.run(f"""CREATE UNLOGGED TABLE pairs AS
               SELECT 'id=' || 1 + abs(hashint4(i) % {rows}) AS a,
                      'id=' || 1 + abs(hashint4(-i) % {rows}) AS b
               FROM generate_series(1, 1000000) i""")
    db.run("VACUUM ANALYZE pairs, model")
    join = "FROM pairs JOIN model x ON x.token = a JOIN model y ON y.token = b"
    expected = db.value(f"SELECT sum(quarry.cosine_similarity(x.vector, y.vector)) {join}")

    def check(_: str, total: float) -> None:
        if abs(total - expected) > 1e-4:
            raise AssertionError("similarity and the join differ")

    runs = TIMED_RUNS if rows < 200_000 else 1
    fetch = measure(
        db.value, [f"SELECT sum(cardinality(x.vector) + cardinality(y.vector)) {join}"] * runs
    )
    ours = measure(
        db.value, ["SELECT sum(quarry.similarity('model', a, b)) FROM pairs"] * runs, check
    )
    show("a join that fetches both vectors", fetch)
    show("similarity of 1M pairs", ours, f"{ours.median / fetch.median:.2f}x the time of the join")
    db.run("DROP TABLE pairs")


def queries(db: Database, options: Options) -> None:
    for rows in [options.rows] if options.rows else [7000, 100_000, 1_000_000]:
        print(f"\ncognitive: queries of a model of {rows} rows")
        make_source(db, rows, 8)
        db.run("SELECT quarry.train('model', 'source', epochs => 2)")
        beside_knn(db, rows)
        beside_join(db, rows)


def large(db: Database, options: Options) -> None:
    rows = options.rows or 10_000_000
    print(f"\ncognitive: {rows} rows of 8 values, with the default arguments, on {CORES} cores")
    make_source(db, rows, 8)
    train("", 1)
    beside_knn(db, rows)
    check_model(db)


CASES = {"training": training, "queries": queries, "large": large}


def run(db: Database, options: Options, names: list[str]) -> None:
    with db.cluster_setting("quarry.max_threads", str(CORES)):
        for name in names:
            CASES[name](db, options)
    db.run("DROP TABLE IF EXISTS source, model")
