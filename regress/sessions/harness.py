"""Clusters and sessions for the tests. scripts/cluster supplies the server's programs."""

import contextlib
import functools
import operator
import os
import pwd
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg.pq import TransactionStatus as Status

ROOT = Path(os.environ["PGHOST"])
SERVER_USER = pwd.getpwnam(os.environ["QUARRY_SERVER_USER"])
OPERATORS = {"cosine": "<=>", "l2": "<->", "ip": "<#>"}

# scripts/stress sets these: the tests of faults take their full length, and the servers load a
# sanitizer's libraries.
STRESS = bool(os.environ.get("QUARRY_STRESS"))
PRELOAD = os.environ.get("QUARRY_PRELOAD")

# Of clusters that have ended. The next ones take them over, since few of their files have changed.
SPARE_FOLDERS = []

cpu_only = pytest.mark.parametrize("processor", ["cpu"], indirect=True)
gpu_only = pytest.mark.parametrize("processor", ["gpu"], indirect=True)


def scaled(short, long):
    return long if STRESS else short


def eventually(condition, seconds=60):
    """Polls until a condition holds, and returns its value. The limit only ends a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def as_server(*command, check=True):
    # If subprocess changed the user itself, it would have to fork this large process.
    if os.geteuid() == 0:
        user = f"--reuid={SERVER_USER.pw_uid}", f"--regid={SERVER_USER.pw_gid}", "--clear-groups"
        command = "setpriv", *user, *command
    environment = os.environ | {"LD_PRELOAD": PRELOAD} if PRELOAD else None
    return subprocess.run([str(part) for part in command], cwd="/", check=check, env=environment)


def process_state(pid):
    """As in ps, or None if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def has_ended(pid):
    return process_state(pid) in (None, "Z")


def status_megabytes(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def private_megabytes(pid):
    return status_megabytes(pid, "RssAnon")


def peak_megabytes(pid):
    return status_megabytes(pid, "VmHWM")


def descriptors(pid):
    """What a process has open."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(str(link.readlink()))
    return found


def children(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True, check=False)
    return [int(child) for child in found.stdout.split()]


class Stopped:
    """Keeps one of a test cluster's processes stopped."""

    def __init__(self, pid):
        self.pid = pid

    def __enter__(self):
        os.kill(self.pid, signal.SIGSTOP)
        eventually(lambda: process_state(self.pid) == "T")

    def __exit__(self, *_):
        if not has_ended(self.pid):
            os.kill(self.pid, signal.SIGCONT)


class Crowd:
    """Repeats steps, each in a thread of its own, for as long as a with block lasts. A step that
    raises anything but `ends_with` fails the test."""

    def __init__(self, *steps, ends_with=()):
        self.counts = [0] * len(steps)
        self._steps = steps
        self._ends_with = ends_with
        self._done = threading.Event()
        self._pool = ThreadPoolExecutor(len(steps))

    def _repeat(self, number):
        with contextlib.suppress(*self._ends_with):
            while not self._done.is_set():
                self._steps[number]()
                self.counts[number] += 1

    def __enter__(self):
        self._work = [self._pool.submit(self._repeat, n) for n in range(len(self._steps))]
        return self

    def _raise_failures(self):
        for work in self._work:
            if work.done():
                work.result()

    def until(self, condition, seconds=180):
        return eventually(lambda: self._raise_failures() or condition(), seconds)

    def advance(self, steps=1, seconds=0):
        """Waits until each has made so many more steps, and so long has passed."""
        end = time.monotonic() + seconds
        goals = [count + steps for count in self.counts]
        self.until(lambda: time.monotonic() >= end, seconds + 180)
        self.until(lambda: all(map(operator.ge, self.counts, goals)))

    def __exit__(self, *_):
        self._done.set()
        self._pool.shutdown()
        self._raise_failures()


class Session:
    def __init__(self, cluster, database, user, options=""):
        self.connection = psycopg.connect(
            host=str(ROOT),
            port=cluster.port,
            dbname=database,
            user=user,
            autocommit=True,
            prepare_threshold=None,
            options=f"-c quarry.processor={cluster.processor} -c statement_timeout=180s -c jit=off "
            + options,
        )
        self.pid = self.connection.info.backend_pid

    def run(self, sql, *parameters):
        return self.connection.execute(sql, parameters or None)

    def rows(self, sql, *parameters):
        return self.run(sql, *parameters).fetchall()

    def value(self, sql, *parameters):
        return self.rows(sql, *parameters)[0][0]

    def trial(self, sql, settings=""):
        """The rows of a statement that is then rolled back, as the server writes them."""
        try:
            cursor = self.run(f"BEGIN; {settings}; {sql}")
            while cursor.nextset():
                pass
            result = cursor.pgresult
            return [
                tuple(result.get_value(row, column) for column in range(result.nfields))
                for row in range(result.ntuples)
            ]
        finally:
            # A timeout that comes just as its statement ends may strike the next one.
            while self.connection.info.transaction_status in (Status.INTRANS, Status.INERROR):
                with contextlib.suppress(psycopg.errors.QueryCanceled):
                    self.run("ROLLBACK")

    @contextlib.contextmanager
    def messages(self, level="notice"):
        """Yields a list that gathers what the server says."""
        heard = []

        def listen(notice):
            heard.append(notice.message_primary)

        self.run(f"SET client_min_messages = {level}")
        self.connection.add_notice_handler(listen)
        yield heard
        self.connection.remove_notice_handler(listen)
        self.run("RESET client_min_messages")

    def start(self, work, *arguments):
        """Runs one of this session's methods in the background."""
        pool = ThreadPoolExecutor(1)
        future = pool.submit(work, *arguments)
        pool.shutdown(wait=False)
        return future

    def offers(self, extension):
        return bool(self.rows("SELECT FROM pg_available_extensions WHERE name = %s", extension))

    def require(self, extension):
        if not self.offers(extension):
            pytest.skip(f"{extension} is not installed")

    def make(self, table, rows, dimensions, seed=1, index=True, logged=True):
        """A large table that no crash or standby needs is much cheaper without WAL."""
        self.run(f"""CREATE {"" if logged else "UNLOGGED"} TABLE {table}
                     WITH (autovacuum_enabled = off) AS SELECT id, vector AS v
                     FROM quarry.generate_vectors({rows}, {dimensions}, {seed}, 20)""")
        if index:
            self.run(f"CREATE INDEX {table}_index ON {table} USING quarry (v) INCLUDE (id)")

    def close_gate(self, row):
        """Makes "gated", a view of "docs" whose scan stops at that id until open_gate()."""
        self.run(f"""CREATE OR REPLACE VIEW gated AS SELECT * FROM docs
                     WHERE id <> {row} OR pg_advisory_xact_lock_shared(1) IS NOT NULL;
                     SELECT pg_advisory_lock(1)""")

    def waiting_at_gate(self):
        return self.value(
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        )

    def open_gate(self):
        self.run("SELECT pg_advisory_unlock(1)")

    def vector(self, seed, dimensions):
        return self.value(
            f"SELECT vector::text FROM quarry.generate_vectors(1, {dimensions}, {seed})"
        )

    def knn(self, table, query, k=10):
        return self.rows(f"SELECT * FROM quarry.knn('{table}', %s, {k})", query)

    def scan(self, table, query, k=10):
        sql = f"SELECT id, v <=> '{query}' FROM {table} WHERE v IS NOT NULL ORDER BY 2 LIMIT {k}"
        self.run("SET enable_seqscan = off")
        assert "Order By" in str(self.rows(f"EXPLAIN {sql}"))
        found = self.rows(sql)
        self.run("RESET enable_seqscan")
        return found

    def sorted(self, table, query, k=10):
        """By a scan and a sort: no index serves "+ 0"."""
        sql = (
            f"SELECT id, (v <=> %s) + 0 FROM {table} WHERE v IS NOT NULL ORDER BY 2, ctid LIMIT {k}"
        )
        return self.rows(sql, query)

    def assert_exact(self, table, query, k=10):
        expected = self.sorted(table, query, k)
        assert expected
        assert self.knn(table, query, k) == expected
        assert self.scan(table, query, k) == expected

    def last_job(self):
        return self.value("SELECT to_jsonb(j) FROM quarry.last_job j")

    def used_bytes(self, processor):
        sql = "SELECT max(used_bytes) FROM quarry.devices WHERE processor = %s"
        return self.value(sql, processor)

    def phase_of(self, other):
        sql = "SELECT job, phase, done > 0 FROM quarry.activity WHERE pid = %s"
        return self.rows(sql, other.pid)

    def cancel(self, other, work):
        """Ends what another session has started."""
        self.run("SELECT pg_cancel_backend(%s)", other.pid)
        with pytest.raises(psycopg.errors.QueryCanceled):
            work.result()

    def catch_up_with(self, primary):
        written = primary.value("SELECT pg_current_wal_lsn()")
        eventually(lambda: self.value("SELECT pg_last_wal_replay_lsn() >= %s", written))

    def cached(self, index):
        rows = self.rows("SELECT to_jsonb(c) FROM quarry.cache c WHERE index = %s::regclass", index)
        return rows[0][0] if rows else None

    def close(self):
        self.connection.close()


def back_up(port, folder, *options):
    source = "-h", ROOT, "-U", "postgres", "-p", port
    as_server("pg_basebackup", *source, *options, "--no-sync", "-c", "fast", "-D", folder)
    (folder / "server.log").unlink(missing_ok=True)


@functools.cache
def first_backup():
    """Of scripts/cluster's own server."""
    folder = ROOT / f"backup-{os.getpid()}"
    back_up(5432, folder)
    return folder


def copy_changes(source, target):
    """Makes a folder equal to another. Copies get an old date, which tells the next time that
    they are unchanged."""
    old, missing = 10**9, set(os.listdir(source))
    for entry in list(os.scandir(target)):
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name not in missing:
            (shutil.rmtree if is_folder else os.unlink)(entry)
        elif is_folder:
            copy_changes(f"{source}/{entry.name}", entry.path)
            missing.remove(entry.name)
        elif entry.stat(follow_symlinks=False).st_mtime == old:
            missing.remove(entry.name)
        else:
            os.unlink(entry)
    for name in missing:
        original, copy = f"{source}/{name}", f"{target}/{name}"
        if os.path.isdir(original):
            os.mkdir(copy)
            copy_changes(original, copy)
        else:
            shutil.copyfile(original, copy)
            os.utime(copy, (old, old))
        os.chown(copy, SERVER_USER.pw_uid, -1)


class Cluster:
    """A further cluster in scripts/cluster's folder, which removes it whatever happens here."""

    _ports = iter(range(6000, 7000))

    def __init__(self, processor, primary=None):
        self.processor = processor
        self.port = next(self._ports)
        self.folder = ROOT / f"cluster-{os.getpid()}-{self.port}"
        self.log = self.folder / "server.log"
        self._sessions = []
        self._lock = threading.Lock()
        self._is_standby = primary is not None
        if primary:
            back_up(primary.port, self.folder, "--write-recovery-conf")
        else:
            if SPARE_FOLDERS:
                SPARE_FOLDERS.pop().rename(self.folder)
            else:
                as_server("mkdir", "-m", "700", self.folder)
            copy_changes(first_backup(), self.folder)
        self.configure(port=self.port, wal_init_zero="off", wal_recycle="off")

    def configure(self, **settings):
        with (self.folder / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def control(self, *arguments, check=True):
        pg_ctl = ["pg_ctl", "--silent", "-D", self.folder, "-l", self.log]
        return as_server(*pg_ctl, *arguments, check=check).returncode

    def start(self):
        self.control("start")
        return self

    def stop(self, mode):
        self.control("-m", mode, "stop")

    def session(self, database="postgres", user="postgres", options=""):
        session = Session(self, database, user, options)
        with self._lock:
            self._sessions.append(session)
        return session

    def reload(self, **settings):
        """Sets quarry.NAME for the cluster, and waits until every open session has the values."""
        self.configure(**{f"quarry.{name}": value for name, value in settings.items()})
        sessions = [session for session in self._sessions if not session.connection.closed]
        before = [session.value("SELECT pg_conf_load_time()") for session in sessions]
        self.control("reload")
        for session, loaded in zip(sessions, before, strict=True):
            eventually(lambda s=session, t=loaded: s.value("SELECT pg_conf_load_time()") != t)

    @property
    def postmaster(self):
        return int((self.folder / "postmaster.pid").read_text().split()[0])

    @property
    def worker(self):
        for pid in children(self.postmaster):
            try:
                if b"quarry worker" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return pid
            except (FileNotFoundError, ProcessLookupError):
                continue
        return None

    @property
    def engine(self):
        worker = self.worker
        return next(iter(children(worker)), None) if worker else None

    def forgive(self, warning):
        """Takes an expected warning out of the log, where any other fails the test."""
        self.log.write_text(self.log.read_text().replace(f"WARNING:  {warning}", warning))

    def close_sessions(self, but=None):
        for session in self._sessions:
            if session is not but:
                session.close()

    def remember(self):
        """Keeps a copy of the database, for reset()."""
        self.session("template1").run("CREATE DATABASE pristine TEMPLATE postgres")
        return self

    def reset(self):
        self.close_sessions()
        admin = self.session("template1")
        admin.run("DROP DATABASE postgres WITH (FORCE)")
        admin.run("CREATE DATABASE postgres TEMPLATE pristine STRATEGY file_copy")
        for (role,) in admin.rows("SELECT oid::regrole::text FROM pg_roles WHERE oid >= 16384"):
            admin.run(f"DROP ROLE {role}")
        self.log.write_text("")

    def remove(self):
        self.close_sessions()
        if (self.folder / "postmaster.pid").exists():
            self.control("-m", "immediate", "stop", check=False)
        if self._is_standby or (self.folder / "postmaster.pid").exists():
            shutil.rmtree(self.folder)
        else:
            SPARE_FOLDERS.append(self.folder)
