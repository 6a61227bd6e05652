"""create_benchmark, beside the usual way to make each database."""

from __future__ import annotations

import os
import queue
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

from bench.database import CORES, Database, side_by_side
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer

DROP = "DROP SCHEMA IF EXISTS b CASCADE"
RUNS = 3


def afresh(db: Database, prepare: str, work: Callable[[], object], check: str) -> Timing:
    times = []
    for _ in range(RUNS):
        db.run(f"{DROP}; {prepare}")
        db.run("CHECKPOINT")
        times += measure(lambda _: work(), [0]).milliseconds
        assert db.value(check), check
    return Timing(times)


def ours(db: Database, name: str, scale: float, check: str) -> Timing:
    call = f"SELECT quarry.create_benchmark('{name}', {scale}, 'b')"
    timing = afresh(db, "", lambda: db.run(call), check)
    show(f"create_benchmark, scale {scale:g}", timing)
    return timing


def copy_in_parallel(table: str, generator: subprocess.Popen[bytes]) -> None:
    """Hands the generator's lines to one COPY for each core, a megabyte at a time."""
    pieces: queue.Queue[bytes] = queue.Queue(2 * CORES)

    def copy() -> None:
        statement = f"COPY b.{table} FROM STDIN (FORMAT csv)".encode()
        with psycopg.connect() as connection, connection.cursor().copy(statement) as sink:
            while piece := pieces.get():
                sink.write(piece)

    assert generator.stdout is not None
    with ThreadPoolExecutor(CORES) as pool:
        copies = [pool.submit(copy) for _ in range(CORES)]
        generator.stdout.readline()  # the header
        while piece := generator.stdout.read(1 << 20):
            pieces.put(piece + generator.stdout.readline())
        for _ in copies:
            pieces.put(b"")
    for done in copies:
        done.result()
    assert generator.wait() == 0


def tpch(db: Database, options: Options) -> None:
    """The peer loads bare tables, adds the keys in parallel sessions, and does not analyze."""
    scale = options.rows / 6e6 if options.rows else 10 if CORES >= 16 else 1
    check = f"SELECT count(*) = round(1500000 * {scale}) FROM b.orders"
    timing = ours(db, "tpch_like", scale, check)
    keys = db.value("""
        SELECT json_agg(json_build_array(contype, conrelid::regclass, conname,
            pg_get_constraintdef(oid))
                        ORDER BY pg_relation_size(conrelid) DESC)
        FROM pg_constraint WHERE connamespace = 'b'::regnamespace AND contype IN ('p', 'f')""")
    ddl = db.value("SELECT ddl FROM quarry.benchmarks WHERE name = 'tpch_like'")
    bare = f"CREATE SCHEMA b; SET LOCAL search_path = b; {ddl}" + "".join(
        f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {name} CASCADE;"
        for _, table, name, _ in keys
    )
    program = [str(Path(sys.executable).with_name("tpchgen-cli")), "csv", "--stdout", f"-s{scale}"]
    steps: list[Timing] = []

    def load(_: int) -> None:
        tables = [table.removeprefix("b.") for kind, table, _, _ in keys if kind == "p"]
        running = {t: subprocess.Popen([*program, "-T", t], stdout=subprocess.PIPE) for t in tables}
        for table, generator in running.items():
            copy_in_parallel(table, generator)

    def add_keys(_: int) -> None:
        side_by_side(f"ALTER TABLE {t} ADD {key}" for kind, t, _, key in keys if kind == "p")
        foreign = [(table, name, key) for kind, table, name, key in keys if kind == "f"]
        db.run("".join(f"ALTER TABLE {t} ADD CONSTRAINT {n} {k} NOT VALID;" for t, n, k in foreign))
        side_by_side(
            f"ALTER TABLE {table} VALIDATE CONSTRAINT {name}" for table, name, _ in foreign
        )

    peer = afresh(db, bare, lambda: steps.extend(measure(s, [0]) for s in (load, add_keys)), check)
    show_peer(f"tpchgen-cli and {CORES} COPYs", peer, timing)
    note(f"of which the keys take {Timing([step.median for step in steps[1::2]]).median:.0f} ms")


def pgbench(db: Database, options: Options) -> None:
    """Each of pgbench's ways to generate, without its VACUUM and ANALYZE."""
    scale = options.rows // 100_000 if options.rows else 100
    check = f"SELECT count(*) = 100000 * {scale} FROM b.pgbench_accounts"
    timing = ours(db, "pgbench", scale, check)
    environment = os.environ | {"PGOPTIONS": "-c search_path=b"}
    for steps in ("tgp", "tGp"):
        command = [
            "pgbench",
            "--initialize",
            "--quiet",
            f"--init-steps={steps}",
            f"--scale={scale}",
        ]

        def initialize(line: list[str] = command) -> None:
            subprocess.run(line, check=True, capture_output=True, env=environment)

        show_peer(
            f"pgbench -i -I {steps}", afresh(db, "CREATE SCHEMA b", initialize, check), timing
        )


def others(db: Database, _: Options) -> None:
    for name, scale, check in [
        ("tpcc_like", 10, "SELECT count(*) = 1000000 FROM b.stock"),
        ("ycsb", 10, "SELECT count(*) = 1000000 FROM b.usertable"),
        ("timeseries", 1, "SELECT count(*) = 3369600 FROM b.readings"),
    ]:
        note(name)
        ours(db, name, scale, check)


CASES: dict[str, Callable[[Database, Options], None]] = {
    "tpch": tpch,
    "pgbench": pgbench,
    "others": others,
}


def run(db: Database, options: Options, names: list[str]) -> None:
    db.run("SET client_min_messages = warning; RESET quarry.processor")
    for name in names:
        print(f"{name}:")
        CASES[name](db, options)
    db.run(DROP)
