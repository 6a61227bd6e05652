"""Public tables in the folder that QUARRY_DATA names, and loading them."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psycopg

from bench.database import Database
from bench.report import note

Cell = str | None


def find(name: str) -> Path | None:
    path = Path(os.environ.get("QUARRY_DATA", "")) / name
    if path.exists():
        return path
    note(f"{name}: skipped, since it is not in QUARRY_DATA")
    return None


def read_csv(path: Path) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return [row for row in csv.reader(file) if row]


def load(db: Database, table: str, types: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """With the columns id, from 0, and c0, c1 and so on."""
    columns = ", ".join(f"c{i} {name}" for i, name in enumerate(types))
    db.run(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id int PRIMARY KEY, {columns})")
    with (
        psycopg.connect() as connection,
        connection.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy,
    ):
        for number, row in enumerate(rows):
            copy.write_row([number, *row])
    db.run(f"ANALYZE {table}")


def is_number(cell: Cell) -> bool:
    try:
        float(cell or 0)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Labelled:
    """A table, and a column of it that training never sees."""

    rows: list[list[Cell]]
    labels: list[str]

    @property
    def types(self) -> list[str]:
        columns = zip(*self.rows, strict=True)
        return ["float8" if all(map(is_number, column)) else "text" for column in columns]


@dataclass(frozen=True)
class File:
    name: str
    label: int = -1
    header: bool = False
    keyed: bool = False  # whether its first column only numbers the rows

    def read(self) -> Labelled | None:
        path = find(self.name)
        if path is None:
            return None
        if path.suffix == ".txt":
            lines = [line.split() for line in path.read_text().splitlines()]
        else:
            lines = read_csv(path)[self.header :]
        lines = [line for line in lines if line[self.label] != "?"]
        labels = [line.pop(self.label).strip("'") for line in lines]
        blanks = ("", " ", "?", "NA")
        rows = [[None if cell in blanks else cell for cell in line[self.keyed :]] for line in lines]
        return Labelled(rows, labels)
