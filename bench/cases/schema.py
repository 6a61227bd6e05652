"""Filling Chinook's schema, beside pg_restore of the same database."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.database import Database, with_peak_memory
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer

TABLES = 11
DROP = "DROP SCHEMA IF EXISTS chinook CASCADE"


def create_empty(db: Database) -> None:
    script = (Path(os.environ["QUARRY_DATA"]) / "chinook.sql").read_text(encoding="utf-8-sig")
    statements = re.findall(r"^(?:CREATE|ALTER) .*?;", script, re.DOTALL | re.MULTILINE)
    db.run(f"{DROP}; CREATE SCHEMA chinook; SET search_path = chinook; {''.join(statements)}")
    db.run("CHECKPOINT")


def time_fill(db: Database, rows: int) -> Timing:
    each = rows // TABLES

    def check(_: str, written: int) -> None:
        assert written == each * TABLES

    call = f"SELECT sum(inserted) FROM quarry.populate_schema('chinook', {each})"
    return measure(db.value, [call], check)


def restore(db: Database, options: Options) -> None:
    """pg_restore validates every foreign key, and so checks the rows that were timed."""
    rows = options.rows or 10_000_000
    dump = Path(os.environ["PGHOST"]) / "chinook.dump"
    command = ["pg_restore", "--exit-on-error", "--dbname", os.environ["PGDATABASE"], str(dump)]
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(3):
        create_empty(db)
        ours += time_fill(db, rows).milliseconds
        if not dump.exists():
            dumping = ["pg_dump", "--format=custom", "--compress=0", "--schema=chinook"]
            subprocess.run([*dumping, "--file", str(dump)], check=True)
        db.run(DROP)
        db.run("CHECKPOINT")
        theirs += measure(lambda line: subprocess.run(line, check=True), [command]).milliseconds
        assert db.value("SELECT count(*) FROM chinook.playlist_track") == rows // TABLES
    show("populate_schema", Timing(ours), f"{rows:,} rows")
    show_peer("pg_restore, one job", Timing(theirs), Timing(ours))
    dump.unlink()
    db.run(DROP)


def growth(db: Database, options: Options) -> None:
    """Time for a row, and the backend's private memory at its highest, over a hundredfold range."""
    largest = options.rows or 100_000_000
    note(f"maintenance_work_mem is {db.value('SHOW maintenance_work_mem')}")
    for rows in (largest // 100, largest // 10, largest):
        create_empty(db)
        timing, peak = with_peak_memory(partial(time_fill, rows=rows), 0.01)
        each = timing.median * 1e6 / rows
        show(f"{rows:,} rows", timing, f"{each:.0f} ns a row, {peak:.0f} MB")
    db.run(DROP)


CASES: dict[str, Callable[[Database, Options], None]] = {"restore": restore, "growth": growth}


def run(db: Database, options: Options, names: list[str]) -> None:
    if not os.environ.get("QUARRY_DATA"):
        note("skipped, since QUARRY_DATA is not set")
        return
    db.run("SET client_min_messages = warning")
    for name in names:
        print(f"{name}:")
        CASES[name](db, options)
