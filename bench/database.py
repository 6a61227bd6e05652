"""SQL through libpq, with as little Python as possible inside the timed region."""

from __future__ import annotations

import os
import re
import struct
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg import pq

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]
T = TypeVar("T")

CORES = len(os.sched_getaffinity(0))


def real_array(vector: Floats) -> bytes:
    """A real[] in the binary wire format."""
    elements = np.empty(len(vector), dtype=[("length", ">i4"), ("value", ">f4")])
    elements["length"], elements["value"] = 4, vector
    return struct.pack(">5i", 1, 0, 700, len(vector), 1) + elements.tobytes()


def copy_record(dimensions: int) -> np.dtype[np.void]:
    """A row of a bigint and a real[] in COPY's binary format."""
    element = [("length", ">i4"), ("value", ">f4")]
    return np.dtype(
        [("head", "V6"), ("id", ">i8"), ("array", "V24"), ("elements", element, dimensions)]
    )


def pgvector_value(vector: Floats) -> bytes:
    """One of pgvector's vectors in the binary wire format."""
    return struct.pack(">2h", len(vector), 0) + vector.astype(">f4").tobytes()


class Statement:
    """A prepared statement with binary parameters and results."""

    def __init__(self, connection: pq.abc.PGconn, name: bytes) -> None:
        self._connection, self._name = connection, name

    def __call__(self, *parameters: bytes) -> pq.abc.PGresult:
        formats = [1] * len(parameters)
        result = self._connection.exec_prepared(self._name, list(parameters), formats, 1)
        if result.status != pq.ExecStatus.TUPLES_OK:
            raise RuntimeError(result.error_message.decode())
        return result


def bigints(result: pq.abc.PGresult, column: int) -> Ids:
    values = b"".join(result.get_value(row, column) or b"" for row in range(result.ntuples))
    return np.frombuffer(values, ">i8").astype(np.int64)


def split_ids(rows: int, parts: int) -> list[range]:
    return [
        range(1 + rows * part // parts, 1 + rows * (part + 1) // parts) for part in range(parts)
    ]


def over_chunks(select: str, ids: range, chunk: int) -> str:
    """`select` reads `chunks`, whose rows have the `first` and `size` of a range of the ids."""
    return f"""WITH chunks AS (SELECT first, least({chunk}, {ids.stop} - first) AS size
                               FROM generate_series({ids.start}, {ids.stop - 1}, {chunk}) first)
               {select}"""


class Database:
    """A session on the cluster that the PG* variables name."""

    def __init__(self) -> None:
        self._connection = psycopg.connect(autocommit=True, prepare_threshold=None)
        self._prepared = 0

    def run(self, sql: str) -> None:
        self._connection.execute(sql.encode())

    def row(self, sql: str) -> tuple[Any, ...]:
        row = self._connection.execute(sql.encode()).fetchone()
        if row is None:
            raise RuntimeError(f"no row from {sql}")
        return row

    def value(self, sql: str) -> Any:
        return self.row(sql)[0]

    def prepare(self, sql: str) -> Statement:
        self._prepared += 1
        name = f"s{self._prepared}".encode()
        result = self._connection.pgconn.prepare(name, sql.encode())
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise RuntimeError(result.error_message.decode())
        return Statement(self._connection.pgconn, name)

    @contextmanager
    def cluster_setting(self, name: str, value: str) -> Iterator[None]:
        self.run("LOAD 'quarry'")  # Before 17, ALTER SYSTEM takes only settings that it knows.
        self._reload(f"ALTER SYSTEM SET {name} = '{value}'")
        try:
            yield
        finally:
            self._reload(f"ALTER SYSTEM RESET {name}")

    def _reload(self, change: str) -> None:
        before = self.value("SELECT pg_conf_load_time()")
        self.run(change)
        self.run("SELECT pg_reload_conf()")
        while self.value("SELECT pg_conf_load_time()") == before:
            time.sleep(0.01)

    def restart(self) -> None:
        """Of the server that scripts/cluster has started. The session keeps its settings."""
        settings = self.value("""SELECT coalesce(json_object_agg(name, setting), '{}')
                                 FROM pg_settings WHERE source = 'session'""")
        data = Path(self.value("SHOW data_directory"))
        owner = data.stat().st_uid if os.geteuid() == 0 else None
        log = data.with_name("server.log")
        subprocess.run(
            ["pg_ctl", "-s", "-D", data, "-l", log, "restart"], check=True, user=owner, cwd="/"
        )
        self._connection = psycopg.connect(autocommit=True, prepare_threshold=None)
        for setting in settings.items():
            self._connection.execute("SELECT set_config(%s, %s, false)", setting)

    def create_in_parallel(self, table: str, select: str, rows: int, chunk: int) -> None:
        """`table` is such as UNLOGGED TABLE t. `select` is as for over_chunks."""

        parts = [over_chunks(select, ids, chunk) for ids in split_ids(rows, CORES)]
        name = table.split("TABLE ")[1].split()[0]
        self.run(f"CREATE {table} AS {parts[0]} WITH NO DATA")
        side_by_side(f"INSERT INTO {name} {part}" for part in parts)

    def copy_vectors(self, table: str, first_id: int, vectors: Floats) -> None:
        """Into the columns `id` and `vector`."""
        rows = np.empty(len(vectors), copy_record(vectors.shape[1]))
        array = real_array(vectors[0])
        rows["head"] = struct.pack(">hi", 2, 8)
        rows["array"] = struct.pack(">i", len(array)) + array[:20]
        rows["id"] = first_id + np.arange(len(rows))
        rows["elements"]["length"], rows["elements"]["value"] = 4, vectors
        statement = f"COPY {table} (id, vector) FROM STDIN (FORMAT binary)".encode()
        with self._connection.cursor().copy(statement) as copy:
            copy.write(b"PGCOPY\n\xff\r\n" + bytes(9) + rows.tobytes() + b"\xff\xff")

    def has_extension(self, name: str) -> bool:
        return bool(
            self.value(f"SELECT count(*) FROM pg_available_extensions WHERE name = '{name}'")
        )

    def read_vectors(self, table: str, shape: Sequence[int], readers: int) -> Floats:
        """The column `vector` of a table whose ids are consecutive, in their order."""
        first = self.value(f"SELECT min(id) FROM {table}")
        blocks = self.value(f"SELECT pg_relation_size('{table}') / 8192")
        vectors = np.empty(shape, np.float32)
        record = copy_record(shape[1])

        def read(part: int) -> int:
            begin, end = (blocks * i // readers for i in (part, part + 1))
            copy = f"""COPY (SELECT id, vector FROM {table}
                             WHERE ctid >= '({begin},0)' AND ctid < '({end},0)')
                       TO STDOUT (FORMAT binary)"""
            count = 0
            with subprocess.Popen(["psql", "-XAtc", copy], stdout=subprocess.PIPE) as psql:
                assert psql.stdout is not None
                psql.stdout.read(19)  # the header
                while len(chunk := psql.stdout.read(4096 * record.itemsize)) >= record.itemsize:
                    rows = np.frombuffer(chunk, record, len(chunk) // record.itemsize)
                    vectors[rows["id"] - first] = rows["elements"]["value"]
                    count += len(rows)
            return count

        with ThreadPoolExecutor(readers) as pool:
            if sum(pool.map(read, range(readers))) != len(vectors):
                raise RuntimeError(f"could not read all of {table}")
        return vectors


def side_by_side(statements: Iterable[str]) -> None:
    """Each in a session of its own, as many at once as there are cores."""
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda statement: Database().run(statement), statements))


def private_megabytes(pid: int) -> float:
    """As the kernel counts them. Shared buffers are no part of them."""
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def with_peak_memory(work: Callable[[Database], T], period: float) -> tuple[T, float]:
    """Runs the work in a new session. Also returns that backend's private megabytes at their
    highest, read every `period` seconds."""
    session = Database()
    pid = session.value("SELECT pg_backend_pid()")
    peak = 0.0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, session)
        while not wait([running], period).done:
            peak = max(peak, private_megabytes(pid))
    return running.result(), peak


def collect_laps(connection: psycopg.Connection[Any], pattern: str) -> list[list[float]]:
    """A list that gets the numbers of each later notice that matches."""
    laps: list[list[float]] = []

    def take(notice: psycopg.errors.Diagnostic) -> None:
        if found := re.match(pattern, notice.message_primary or ""):
            laps.append([float(number) for number in found.groups()])

    connection.add_notice_handler(take)
    return laps
