"""Anyone may call the functions that serve a coordinator, with any bytes."""

import random
import struct

import psycopg
import pytest
from psycopg import errors


def count(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + count(number >> 7)


def text(*values):
    return b"".join(count(len(value) + 1) + value.encode() for value in values)


def floats(*values):
    return count(len(values)) + struct.pack(f"{len(values)}f", *values)


def order(kind, rows, *centroids):
    return HEAD + bytes([1, kind, rows]) + struct.pack("=dBd", 0.5, 1, 0.25) + floats(*centroids)


HEAD = struct.pack("I", 1)
SEARCH = HEAD + text("0.9", "0")
OPENING = HEAD + bytes([1, 2, 1, 0, 0])
SUMS = order(2, 0, 1, 0, 0, 1)
TENSOR = struct.pack(">IIQd", 1, 1, 99, 1.0)
ROWS = count(3) + struct.pack("q", 1)
LOAD = HEAD + text("UTC", "ISO", "postgres", "1", "hex") + count(7) + ROWS + ROWS
REQUESTS = [
    ("search('docs', '{v,id}', %s)", SEARCH + bytes([0, 1, 3, 23, 1]) + floats(1, 2) + text("4")),
    ("search('docs', '{m,id}', %s)", SEARCH + bytes([1, 2, 3, 0, 1, len(TENSOR)]) + TENSOR),
    ("kmeans_open('docs', '{v}', %s)", OPENING),
    ("kmeans_step(PART, %s)", SUMS),
    ("kmeans_step(PART, %s)", order(3, 2)),
    ("kmeans_step(PART, %s)", order(1, 2)),
    ("populate('bare', '{id}', %s)", LOAD + text("n", "integer integer", "serial()") + b"\0"),
]


def open_part(db):
    """Returns the number of a part that has made one pass, and lasts for the transaction."""
    db.run("DECLARE c CURSOR FOR SELECT quarry.shard_kmeans_open('docs', '{v}', %s)", OPENING)
    low, high = db.value("FETCH c")[:2]
    number = low if low < 128 else low - 128 + high * 128
    db.run(f"SELECT quarry.shard_kmeans_step({number}, %s)", SUMS)
    return number


def ask(db, function, request):
    with db.connection.transaction(force_rollback=True):
        if "PART" in function:
            function = function.replace("PART", str(open_part(db)))
        return db.value(f"SELECT quarry.shard_{function}", bytes(request))


def refusal(db, function, request):
    try:
        ask(db, function, request)
    except psycopg.Error as error:
        return error.sqlstate[:2]
    return None


def test_a_request_is_answered_or_refused_and_a_part_is_its_openers(cluster, db):
    db.run("""CREATE TABLE docs AS SELECT id, ARRAY[id, 1]::real[] v, quarry.to_tensor('a') m
              FROM generate_series(1, 9) id; CREATE TABLE bare (id int); CREATE ROLE other""")
    assert ask(db, *REQUESTS[0]).startswith(b"\1" + struct.pack("d", 1) + text("1"))
    assert ask(db, *REQUESTS[-1]) == bytes([1, 3])
    db.rows("TABLE quarry.devices")
    engine = cluster.engine

    rng = random.Random(1)
    for function, sound in REQUESTS:
        assert ask(db, function, sound)[0] > 0
        assert refusal(db, function, sound[:-1]) == "22"
        for _ in range(60):
            request = bytearray(sound)
            for _ in range(rng.choice([1, 1, 3])):
                byte = rng.choice([0, 1, 127, 255, rng.randrange(256)])
                request[rng.randrange(len(HEAD), len(request))] = byte
            assert refusal(db, function, request) in (None, "0A", "22", "42"), (function, request)
    assert cluster.engine == engine

    with pytest.raises(errors.FeatureNotSupported, match="format 2"):
        ask(db, "metrics('docs', '{v}', %s)", struct.pack("I", 2))
    for between in ("CLOSE c", "SET LOCAL ROLE other"):
        with db.connection.transaction(force_rollback=True):
            number = open_part(db)
            db.run(between)
            with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no open part"):
                ask(db, f"kmeans_step({number}, %s)", SUMS)
    db.run("SET ROLE other")
    for function, sound in [*REQUESTS[:3], REQUESTS[-1], ("metrics('docs', '{v}', %s)", HEAD)]:
        with pytest.raises(errors.InsufficientPrivilege):
            ask(db, function, sound)
