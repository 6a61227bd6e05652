"""Generating values and tables: the kernels, a set in the select list, and populate."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench.database import Database, with_peak_memory
from bench.options import BUILD, Options
from bench.report import Timing, measure, note, show, show_peer

# As our program names them, and as the peers do.
LAWS = {
    "uniform 0 1": ("uniform", (0, 1)),
    "poisson 4": ("poisson", (4,)),
    "zipf 1e15 1.2": ("zipf", (1.2,)),
}

TABLE = "(id bigint, product bigint, quantity int, price float8)"
COLUMNS = json.dumps(
    {
        "id": "serial()",
        "product": "zipf(1000000, 0.99)",
        "quantity": "1 + poisson(2)",
        "price": "lognormal(3, 0.5)",
    }
)


def our_kernel(processor: str, values: int, law: str) -> Timing:
    program = BUILD / "distribution_bench"
    command = [str(program), processor, str(values), "12", *law.split()]
    times = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return Timing([float(time) for time in times[1:]])


def peer_kernels(processor: str, values: int, law: str) -> dict[str, Timing]:
    """Each of the peer's ways to draw. NumPy's quickest for uniform values writes in place."""
    method, parameters = LAWS[law]
    ways: dict[str, Callable[[], object]]
    if processor == "cpu":
        generator, out = np.random.default_rng(1), np.zeros(values)
        ways = {"NumPy": lambda: getattr(generator, method)(*parameters, values)}
        if method == "uniform":
            ways["NumPy, random(out=)"] = lambda: generator.random(out=out)
        return {name: time_draws(way, lambda: None) for name, way in ways.items()}
    cupy = importlib.import_module("cupy")
    modern = cupy.random.default_rng(1)
    ways = {"CuPy": lambda: getattr(cupy.random, method)(*parameters, values)}
    if hasattr(modern, method):
        ways["CuPy, Generator"] = lambda: getattr(modern, method)(*parameters, values)
    if method == "uniform":
        ways["CuPy, random()"] = lambda: cupy.random.random(values)
    return {name: time_draws(way, cupy.cuda.Device().synchronize) for name, way in ways.items()}


def time_draws(draw: Callable[[], object], wait: Callable[[], None]) -> Timing:
    def once(_: int) -> None:
        draw()
        wait()

    once(0)
    return measure(once, range(7))


def kernels(_: Database, options: Options) -> None:
    values = 144_000_000 if options.processor == "gpu" else 4_000_000
    for law in LAWS:
        ours = our_kernel(options.processor, values, law)
        show(f"{law}, {values:,}", ours, f"{values / ours.median / 1e6:.2f} values/ns")
        for name, timing in peer_kernels(options.processor, values, law).items():
            show_peer(name, timing, ours)


def select_list(db: Database, options: Options) -> None:
    rows = options.rows or 10_000_000

    def timed(call: str, expected: int) -> Timing:
        def check(_: int, answer: tuple[int, int]) -> None:
            assert answer == (rows, expected), call

        query = f"SELECT count(*), max(x) FROM (SELECT {call} AS x) s"
        db.row(query)
        return measure(lambda _: db.row(query), range(9), check)

    law = "1000000000000, 0.99, 1"
    largest = db.value(
        f"SELECT max(quarry.zipf(i, {law})) FROM (SELECT generate_series(1, {rows}) AS i) s"
    )
    peer = timed(f"generate_series(1::bigint, {rows})", rows)
    show("generate_series", peer)
    for processor in ("auto", "gpu") if options.processor == "gpu" else ("auto",):
        db.run(f"SET quarry.processor = {processor}")
        ours = timed(f"quarry.generate_zipf({rows}, {law})", largest)
        show(f"generate_zipf, {processor}", ours, f"{ours.median / peer.median:.2f}x its time")
    db.run("RESET quarry.processor")


def time_load(db: Database, persistence: str, statement: str, rows: int, runs: int) -> Timing:
    """Each run fills a table that an earlier transaction made, just after a checkpoint."""
    times = []
    for _ in range(runs):
        db.run(f"CREATE {persistence} TABLE orders {TABLE} WITH (autovacuum_enabled = off)")
        db.run("CHECKPOINT")
        times += measure(db.run, [statement]).milliseconds
        last = "SELECT max(id) FROM orders WHERE ctid > format('(%s,0)', {} / 8192 - 70)::tid"
        assert db.value(last.format(db.value("SELECT pg_relation_size('orders')"))) == rows
        db.run("DROP TABLE orders")
    return Timing(times)


def write_speed(folder: Path, size: int) -> Timing:
    """Of a plain file as large as the table, flushed."""
    chunk, path = os.urandom(1 << 20), folder / "written"

    def write(_: int) -> None:
        with path.open("wb", buffering=0) as file:
            for _ in range(size >> 20):
                file.write(chunk)
            os.fsync(file.fileno())

    timing = measure(write, [0])
    path.unlink()
    return timing


def load(db: Database, options: Options, persistence: str) -> None:
    rows = options.rows or 10_000_000
    populate = f"SELECT quarry.populate('orders', {rows}, '{COLUMNS}', 1)"
    ready = Path(os.environ["PGHOST"]) / "orders.bin"
    db.run(f"CREATE UNLOGGED TABLE orders {TABLE}; {populate}")
    assert db.row("SELECT count(*), sum(id) FROM orders") == (rows, rows * (rows + 1) // 2)
    db.run(f"COPY orders TO '{ready}' (FORMAT binary)")
    size = db.value("SELECT pg_relation_size('orders')")
    db.run("DROP TABLE orders")

    timings = {}
    for processor in ("auto", "cpu", "gpu") if options.processor == "gpu" else ("auto",):
        db.run(f"SET quarry.processor = {processor}")
        timings[processor] = timing = time_load(db, persistence, populate, rows, 5)
        used = db.value("SELECT processor FROM quarry.last_job")
        show(f"populate, {processor}", timing, f"{size / timing.median / 1e3:.0f} MB/s, on {used}")
    db.run("RESET quarry.processor")
    peers = {
        "binary COPY": f"COPY orders FROM '{ready}' (FORMAT binary)",
        "INSERT with random()": f"""INSERT INTO orders SELECT generate_series(1::bigint, {rows}),
                                    random() * 1e6, random() * 5, random()""",
    }
    for name, statement in peers.items():
        show_peer(name, time_load(db, persistence, statement, rows, 3), timings["auto"])
    ready.unlink()
    disk = write_speed(ready.parent, size)
    show_peer(f"writing {size / 1e6:.0f} MB, with fsync", disk, timings["auto"])


def partitions(db: Database, options: Options) -> None:
    """By a hash of the key, by ranges of it, and by ranges of a column that is in no order."""
    rows = options.rows or 10_000_000
    columns = json.dumps(json.loads(COLUMNS) | {"quantity": "uniform_int(0, 364)"})
    step = rows // 365 + 1
    schemes = {
        "not partitioned": ("", []),
        "8 by hash": ("HASH (id)", [f"WITH (MODULUS 8, REMAINDER {i})" for i in range(8)]),
        "365 ranges, in order": (
            "RANGE (id)",
            [f"FROM ({i * step}) TO ({(i + 1) * step})" for i in range(365)],
        ),
        "365 ranges, at random": (
            "RANGE (quantity)",
            [f"FROM ({i}) TO ({i + 1})" for i in range(365)],
        ),
    }
    db.run("RESET quarry.processor")
    for persistence in ("UNLOGGED", ""):
        note(persistence.lower() or "logged")
        plain = None
        for name, (key, bounds) in schemes.items():
            table = f"TABLE orders {TABLE}"
            create = (
                f"CREATE {table} PARTITION BY {key};" if key else f"CREATE {persistence} {table}"
            )
            for i, bound in enumerate(bounds):
                create += (
                    f"CREATE {persistence} TABLE part{i} PARTITION OF orders FOR VALUES {bound};"
                )
            times = []
            for _ in range(3):
                db.run(create)
                db.run("CHECKPOINT")
                call = f"SELECT quarry.populate('orders', {rows}, '{columns}', 1)"
                times += measure(db.run, [call]).milliseconds
                assert db.value("SELECT sum(id) FROM orders") == rows * (rows + 1) // 2
                db.run("DROP TABLE orders")
            plain = plain or Timing(times)
            show(name, Timing(times), f"{Timing(times).median / plain.median:.2f}x a plain table")


def appending(db: Database, options: Options) -> None:
    """To a table of a million users, with two unique indexes. COPY gets the same rows."""
    table = "users (id uuid PRIMARY KEY, email text UNIQUE, name text, joined date)"
    columns = json.dumps({"id": "uuid()", "email": "email()", "name": "first_name()"})
    ready = Path(os.environ["PGHOST"]) / "users.bin"
    db.run("RESET quarry.processor")
    for rows in [options.rows] if options.rows else [20_000, 200_000, 1_000_000]:
        populate = f"SELECT quarry.populate('users', {rows}, '{columns}')"
        statements = [populate, f"COPY users FROM '{ready}' (FORMAT binary)"]
        times: list[list[float]] = [[], []]
        for run in range(6):
            db.run(f"CREATE TABLE {table}; SELECT quarry.populate('users', 1e6, '{columns}')")
            db.run("VACUUM users")
            db.run("CHECKPOINT")
            times[run % 2] += measure(db.run, [statements[run % 2]]).milliseconds
            assert db.value("SELECT count(*) FROM users") == 1_000_000 + rows
            if run == 0:
                new = "SELECT * FROM users WHERE substring(email, '[0-9]+')::int > 1000000"
                db.run(f"COPY ({new}) TO '{ready}' (FORMAT binary)")
            db.run("DROP TABLE users")
        show(f"populate, {rows:,} rows", Timing(times[0]))
        show_peer("binary COPY", Timing(times[1]), Timing(times[0]))
    ready.unlink()


def processors(db: Database, options: Options) -> None:
    """Costly distributions without workers. With one thread, a GPU can pay."""
    rows = options.rows or 5_000_000
    costly = dict.fromkeys(("product", "quantity", "price"), "1000 * beta(2, 3)")
    populate = (
        f"SELECT quarry.populate('orders', {rows}, '{json.dumps({'id': 'serial()'} | costly)}')"
    )
    db.run("SET quarry.parallel_workers = 0")
    for threads in (0, 1):
        for processor in ("auto", "cpu", "gpu") if options.processor == "gpu" else ("cpu",):
            db.run(f"SET quarry.threads = {threads}; SET quarry.processor = {processor}")
            timing = time_load(db, "UNLOGGED", populate, rows, 3)
            used = db.value("SELECT processor FROM quarry.last_job")
            show(f"{processor}, quarry.threads = {threads}", timing, f"on {used}")
    db.run("RESET quarry.threads; RESET quarry.processor; RESET quarry.parallel_workers")


def memory(db: Database, options: Options) -> None:
    """The backend's private memory at its highest, which shared buffers are no part of."""
    for rows in (1_000_000, options.rows or 100_000_000):
        db.run(f"CREATE UNLOGGED TABLE orders {TABLE}")
        populate = f"SELECT quarry.populate('orders', {rows}, '{COLUMNS}')"
        _, peak = with_peak_memory(partial(Database.run, sql=populate), 0.005)
        note(f"{rows:>11,} rows: {peak:.1f} MB")
        db.run("DROP TABLE orders")


CASES: dict[str, Callable[[Database, Options], None]] = {
    "kernels": kernels,
    "select": select_list,
    "unlogged": lambda db, options: load(db, options, "UNLOGGED"),
    "logged": lambda db, options: load(db, options, ""),
    "partitions": partitions,
    "appending": appending,
    "processors": processors,
    "memory": memory,
}


def run(db: Database, options: Options, names: list[str]) -> None:
    for name in names:
        print(f"{name}: {options.processor}")
        CASES[name](db, options)
