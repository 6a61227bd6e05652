"""A coordinator and three shards, each a cluster of its own, and a relay that counts bytes.

The tests hold a table with shards, "docs", against the same rows in one table, "whole".
"""

import contextlib
import itertools
import socket
import threading

import pytest
from harness import ROOT, Cluster, eventually

NAMES = ("one", "two", "three")
VECTORS = "id bigint, v real[]"
MIXED = ("one", "here", "two", "three")
QUERY = "'{1,2,3,4,-4,-3,-2,-1}'"
CALLS = {
    "knn": f"SELECT * FROM quarry.knn('docs', {QUERY}, metric => 'l2')",
    "knn_join": "SELECT * FROM quarry.knn_join('queries', 'docs', 3)",
    "kmeans_fit": "SELECT sizes FROM quarry.kmeans_fit('docs', 4)",
    "populate": """SELECT quarry.populate('docs', 1200, '{"id": "serial()", "v": "vector(8)"}',
                                          first_row => 1)""",
}
READS = [CALLS[name] for name in ("knn", "knn_join", "kmeans_fit")]


def assert_as_on_one_node(db, sql, table="docs"):
    expected = db.rows(sql.replace(f"'{table}'", "'whole'"))
    assert expected
    assert db.rows(sql) == expected


def assert_same_fit(db, table, arguments, whole="whole"):
    sql = "SELECT centroids, sizes, inertia, iterations, converged FROM quarry.kmeans_fit(%s, "
    (found,), (expected,) = (db.rows(f"{sql}{arguments})", name) for name in (table, whole))
    assert (found[1], *found[3:]) == (expected[1], *expected[3:])
    assert found[2] == pytest.approx(expected[2], rel=1e-9, abs=1e-9)
    assert found[0] == [pytest.approx(row, rel=1e-6, abs=1e-9) for row in expected[0]]
    return found


def populate_both(db, rows, arguments):
    """Fills "docs" and "whole" alike. Returns why any rows of the first were made here."""
    with db.messages("debug1") as heard:
        for table in ("docs", "whole"):
            assert db.value(f"SELECT quarry.populate('{table}', {rows}, {arguments})") == rows
    assert db.rows("SELECT d::text FROM docs d ORDER BY 1") == db.rows(
        "SELECT w::text FROM whole w ORDER BY 1"
    )
    return [message.partition("since ")[2] for message in heard if "generated here" in message]


class Fleet:
    """Each test has the schema t on every server, and a foreign server for each shard."""

    def __init__(self, processor):
        self.coordinator = Cluster(processor)
        self.clusters = {name: Cluster(processor) for name in NAMES}
        self.clusters["three"].configure(**{"quarry.host_memory": "32MB"})
        for cluster in self.all():
            cluster.configure(**{"quarry.processor": processor}, jit="off", autovacuum="off")
            cluster.start()
        self.db = None
        self.shards = {}
        self._opened = []
        self._numbers = itertools.count(1)

    def all(self):
        return [self.coordinator, *self.clusters.values()]

    def session(self, name=None, **options):
        session = (self.clusters[name] if name else self.coordinator).session(**options)
        session.run("SET search_path = t, public")
        self._opened.append(session)
        return session

    def begin(self):
        self.db = self.session()
        self.db.require("postgres_fdw")
        self.shards = {name: self.session(name) for name in NAMES}
        self._numbers = itertools.count(1)
        for session in (self.db, *self.shards.values()):
            session.run("DROP SCHEMA IF EXISTS t CASCADE; CREATE SCHEMA t")
        self.db.run("DROP EXTENSION IF EXISTS postgres_fdw CASCADE; CREATE EXTENSION postgres_fdw")
        for name, cluster in self.clusters.items():
            self.db.run(f"""CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                                host '{ROOT}', port '{cluster.port}', dbname 'postgres',
                                batch_size '1000', fetch_size '1000');
                            CREATE USER MAPPING FOR postgres SERVER {name}
                                OPTIONS (user 'postgres')""")

    def end(self):
        while self._opened:
            self._opened.pop().close()

    def at(self, place):
        return self.db if place == "here" else self.shards[place]

    def partition(self, parent, columns, bounds, place, index=None):
        """Adds a partition on a shard or "here", and returns its name, which is the same there."""
        name = f"part_{next(self._numbers)}"
        if place == "here":
            self.db.run(f"CREATE TABLE {name} PARTITION OF {parent} {bounds}")
        else:
            self.at(place).run(f"CREATE TABLE {name} ({columns})")
            self.db.run(
                f"CREATE FOREIGN TABLE {name} PARTITION OF {parent} {bounds} SERVER {place}"
            )
        if index:
            self.at(place).run(f"CREATE INDEX ON {name} USING quarry {index}")
        return name

    def ranges(self, table, columns, size, places=NAMES, index=None):
        """Partitions of so many ids each, from 1 on, of which the last has no end."""
        self.db.run(f"CREATE TABLE {table} ({columns}) PARTITION BY RANGE (id)")
        ends = [1 + size * i for i in range(len(places))] + ["MAXVALUE"]
        return [
            self.partition(table, columns, f"FOR VALUES FROM ({low}) TO ({high})", place, index)
            for (low, high), place in zip(itertools.pairwise(ends), places, strict=True)
        ]

    @contextlib.contextmanager
    def locked(self, *tables):
        """Keeps pairs of a shard and its table locked. Yields a wait for a call to reach each."""
        holders = [self.session(place) for place, _ in tables]
        for holder, (_, table) in zip(holders, tables, strict=True):
            holder.run(f"BEGIN; LOCK {table}")
        try:
            yield lambda: eventually(lambda: all(self.waiters(place) for place, _ in tables))
        finally:
            for holder in holders:
                holder.close()

    def waiters(self, name):
        return [pid for (pid,) in self.at(name).rows("SELECT pid FROM pg_locks WHERE NOT granted")]

    @contextlib.contextmanager
    def metered(self):
        """Sends the coordinator's connections through relays. Yields a function that returns the
        bytes to all shards and from them, since it was last called."""
        relays = {name: Relay(cluster.port) for name, cluster in self.clusters.items()}
        for name, relay in relays.items():
            self.db.run(f"ALTER SERVER {name} OPTIONS (SET port '{relay.port}')")
        try:
            yield lambda: tuple(map(sum, zip(*[r.take() for r in relays.values()], strict=True)))
        finally:
            self.db.run("SELECT postgres_fdw_disconnect_all()")
            for name, relay in relays.items():
                self.db.run(f"ALTER SERVER {name} OPTIONS (SET port '{self.clusters[name].port}')")
                relay.close()

    def remove(self):
        """Returns the servers' logs."""
        logs = [cluster.log.read_text(errors="replace") for cluster in self.all()]
        for cluster in self.all():
            cluster.remove()
        return logs


class Relay:
    """Listens on a socket beside a cluster's own, and passes everything on."""

    def __init__(self, port):
        self.port = port + 10000
        self._target = ROOT / f".s.PGSQL.{port}"
        self._path = ROOT / f".s.PGSQL.{self.port}"
        self._counts = [0, 0]
        self._lock = threading.Lock()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._path))
        self._path.chmod(0o777)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server:
            server.connect(str(self._target))
            back = threading.Thread(target=self._copy, args=[server, client, 1], daemon=True)
            back.start()
            self._copy(client, server, 0)
            back.join()

    def _copy(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                with self._lock:
                    self._counts[direction] += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def take(self):
        with self._lock:
            counts, self._counts = self._counts, [0, 0]
        return counts

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._path.unlink()
