"""Matching records and sentences: quality beside TF-IDF, and speed beside pg_trgm."""

from __future__ import annotations

import random
import re
import string
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from bench.database import CORES, Database
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer
from bench.tables import find, load, read_csv

Record = tuple[str, ...]

# No default was chosen by the sets of the second line.
MAGELLAN = [
    *("Structured/DBLP-ACM", "Structured/Walmart-Amazon", "Textual/Abt-Buy", "Dirty/iTunes-Amazon"),
    *("Structured/Beer", "Structured/iTunes-Amazon", "Dirty/DBLP-ACM", "Dirty/Walmart-Amazon"),
]
SENTENCES = ["sts.csv", *(f"stsb-{name}-test.csv" for name in ("de", "zh", "fr", "ru", "ja"))]
PEER_QUERIES = 100


@dataclass(frozen=True)
class Linkage:
    name: str
    left: list[Record]
    right: list[Record]
    matches: set[tuple[Record, Record]]

    def first_hits(self, found: dict[int, int]) -> float:
        """The share of the records with a match whose first hit is one."""
        right = sum((self.left[a], self.right[b]) in self.matches for a, b in found.items())
        return right / len({a for a, _ in self.matches})


def linkages() -> Iterator[Linkage]:
    for name in ("restaurants", "software"):
        if (path := find(f"{name}.csv")) and (answers := find(f"{name}-matches.csv")):
            rows = read_csv(path)[1:]
            records = {row[0]: tuple(row[2:]) for row in rows}
            left, right = (sorted({tuple(r[2:]) for r in rows if r[1] == side}) for side in "ab")
            matches = {(records[a], records[b]) for a, b in read_csv(answers)[1:]}
            yield Linkage(name, left, right, matches)
    for name in MAGELLAN:
        if folder := find(f"er_magellan/{name}"):
            pairs = [
                (*(tuple(re.split(r"COL \S+ VAL", side)[1:]) for side in (a, b)), label)
                for part in ("train", "valid", "test")
                for line in (folder / f"{part}.txt").read_text().splitlines()
                for a, b, label in [line.split("\t")]
            ]
            left, right = (sorted({tuple(pair[side]) for pair in pairs}) for side in (0, 1))
            matches = {(tuple(a), tuple(b)) for a, b, label in pairs if label == "1"}
            yield Linkage(name, left, right, matches)


def tf_idf(texts: list[str], analyzer: str) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    size = 1 if analyzer == "word" else 3
    return TfidfVectorizer(analyzer=analyzer, ngram_range=(size, size)).fit_transform(texts)


def first_matches(db: Database) -> dict[int, int]:
    query = "SELECT array_agg(ARRAY[query_id, id]) FROM quarry.match_rows('queries', 'source')"
    return dict(db.value(query))


def records(db: Database, options: Options) -> None:
    print("\nfirst hits: match_rows, and TF-IDF of trigrams within words and across them")
    for data in linkages():
        load("queries", data.left)
        load("source", data.right)
        scores = [data.first_hits(first_matches(db))]
        for analyzer in ("char_wb", "char"):
            vectors = tf_idf([" ".join(record) for record in data.left + data.right], analyzer)
            cosines = vectors[: len(data.left)] @ vectors[len(data.left) :].T
            scores.append(data.first_hits(dict(enumerate(cosines.toarray().argmax(axis=1)))))
        note(f"{data.name:30}" + "".join(f"{score:7.3f}" for score in scores))


def sentences(db: Database, options: Options) -> None:
    from scipy.stats import spearmanr

    print("\nSpearman on STS: text_tensor with tensor_idf, and TF-IDF of words and of trigrams")
    for name in SENTENCES:
        if (path := find(name)) is None:
            continue
        rows = read_csv(path)
        load("source", rows)
        found = [
            db.value("""
                WITH t AS (SELECT id, quarry.text_tensor(c0) a, quarry.text_tensor(c1) b
                           FROM source),
                     w AS (SELECT quarry.tensor_idf(x) w FROM t, LATERAL (VALUES (a), (b)) v (x))
                SELECT ARRAY(SELECT quarry.tensor_match(quarry.tensor_weigh(a, (TABLE w)),
                                                        quarry.tensor_weigh(b, (TABLE w)))
                             FROM t ORDER BY id)""")
        ]
        for analyzer in ("word", "char_wb"):
            vectors = tf_idf([row[side] for side in (0, 1) for row in rows], analyzer)
            products = vectors[: len(rows)].multiply(vectors[len(rows) :])
            found.append(np.ravel(products.sum(axis=1)))
        judged = [float(row[2]) for row in rows]
        note(f"{name:30}" + "".join(f"{spearmanr(own, judged)[0]:7.3f}" for own in found))


def businesses(words: list[str], count: int) -> tuple[list[Record], list[Record]]:
    """Names, addresses and phones of real words, whose frequencies follow Zipf's law. The second
    list has each again, with two typing errors, and the phone in another form or missing."""
    rng = random.Random(0)
    weights = list(accumulate(1 / (rank + 20) for rank in range(len(words))))

    def mistyped(text: str) -> str:
        at = rng.randrange(len(text))
        return text[:at] + rng.choice(["", *string.ascii_lowercase]) + text[at + 1 :]

    clean: list[Record] = []
    dirty: list[Record] = []
    for _ in range(count):
        *name, street = rng.choices(words, cum_weights=weights, k=rng.randint(3, 4))
        address = f"{rng.randint(1, 3000)} {street} {rng.choice(['street', 'road', 'avenue'])}"
        city = words[-int(500 ** rng.random())]
        phone = [
            str(rng.randint(200, 999)),
            str(rng.randint(200, 999)),
            f"{rng.randrange(10**4):04}",
        ]
        clean.append((" ".join(name), address, city, "-".join(phone)))
        retyped = rng.choice([" ".join(phone), ""])
        dirty.append((mistyped(" ".join(name)), mistyped(address), city, retyped))
    return clean, dirty


def trigram_indexes(db: Database, rows: int, ours: Timing) -> None:
    """One session times some queries. All of them are taken to scale perfectly over the cores."""
    db.run("CREATE EXTENSION IF NOT EXISTS pg_trgm")
    text = "c0 || ' ' || c1 || ' ' || c2 || ' ' || c3"
    db.run(f"CREATE TABLE lines AS SELECT id, {text} AS line FROM source; ANALYZE lines")
    for name, index, condition in [
        ("GIN, at least 0.5", "gin (line gin_trgm_ops)", "WHERE line % q.line_"),
        ("GiST, nearest", "gist (line gist_trgm_ops (siglen = 256))", ""),
    ]:
        db.run(f"CREATE INDEX peer ON lines USING {index}")
        db.run("SET pg_trgm.similarity_threshold = 0.5; SET enable_seqscan = off; SET jit = off")
        query = f"""SELECT count(*) FILTER (WHERE q.id = s.id)
            FROM (SELECT id, {text} AS line_ FROM queries WHERE id < {PEER_QUERIES}) q,
            LATERAL (SELECT id FROM lines {condition} ORDER BY line <-> q.line_ LIMIT 1) s"""
        start = time.perf_counter()
        right = db.value(query)
        milliseconds = (time.perf_counter() - start) * 1000 * rows / PEER_QUERIES / CORES
        show_peer(f"pg_trgm, {name}", Timing([milliseconds]), ours)
        note(f"  {right} of its {PEER_QUERIES} first hits are right")
        db.run("DROP INDEX peer; RESET enable_seqscan; RESET jit")
    db.run("DROP TABLE lines")


def speed(db: Database, options: Options) -> None:
    rows = options.rows or (1_000_000 if options.processor == "gpu" else 100_000)
    print(f"\nmatch_rows: {rows} x {rows} records, on the {options.processor}")
    if (path := find("glove-50d.txt")) is None:
        return
    words = re.findall(r"^([a-z]{4,}) ", path.read_text(), re.MULTILINE)
    for table, records in zip(("source", "queries"), businesses(words, rows), strict=True):
        load(table, records)

    def check(_: str, right: int) -> None:
        note(f"{right / rows:.4f} of the first hits are right")
        if right < 0.99 * rows:
            raise AssertionError("too few records found their originals")

    query = "SELECT count(*) FROM quarry.match_rows('queries', 'source') WHERE id = query_id"
    ours = measure(db.value, [query], check)
    show("match_rows", ours)
    if options.processor == "cpu" and db.has_extension("pg_trgm"):
        trigram_indexes(db, rows, ours)


CASES = {"records": records, "sentences": sentences, "speed": speed}


def run(db: Database, options: Options, names: list[str]) -> None:
    with db.cluster_setting("quarry.max_threads", str(CORES)):
        for name in names:
            CASES[name](db, options)
    db.run("DROP TABLE IF EXISTS queries, source")
