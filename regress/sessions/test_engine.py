"""The engine's life: it starts by itself, holds nobody up, and can be lost at any moment."""

import contextlib
import os
import re
import shutil
import signal
import socket
import struct
import time
from pathlib import Path

import psycopg
import pytest
from harness import (
    SERVER_USER,
    Stopped,
    children,
    cpu_only,
    descriptors,
    eventually,
    has_ended,
    process_state,
)

WAITING = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event = 'Extension'"

# Ties make every pair a candidate, so this takes minutes on any processor.
LONG_JOIN = "SELECT count(*) FROM quarry.knn_join('equal', 'equal')"


def make_long_join(db):
    """The rows differ but have one direction, so each query must score them all."""
    db.run("""CREATE TABLE equal AS SELECT id, array_fill(id::real, ARRAY[64]) AS v
              FROM generate_series(1, 150000) id""")
    db.run("CREATE INDEX ON equal USING quarry (v)")


def wait_for_phase(db, session, phase):
    sql = "SELECT job, done, total FROM quarry.activity WHERE pid = %s AND phase = %s"
    return eventually(lambda: db.rows(sql, session.pid, phase))[0]


def kill_engine(cluster, how=signal.SIGKILL):
    engine = cluster.engine
    os.kill(engine, how)
    eventually(lambda: has_ended(engine))
    return engine


def test_small_work_and_the_cache_view_start_no_engine(cluster, db):
    db.run("SET quarry.processor = auto")
    db.make("docs", 500, 20)
    db.assert_exact("docs", db.vector(1, 20))
    assert db.rows("TABLE quarry.cache") == []
    assert cluster.worker is None


def test_sessions_that_race_share_one_engine(cluster, db):
    db.make("docs", 15000, 300, logged=False)
    query = db.vector(1, 300)
    searches = [db.start(cluster.session().knn, "docs", query) for _ in range(12)]
    expected = db.sorted("docs", query)
    assert all(search.result() == expected for search in searches)
    assert db.cached("docs_index")["rows"] == 15000


def engine_address(cluster):
    """A name in the abstract namespace fills its whole field."""
    inodes = {name[8:-1] for name in descriptors(cluster.engine) if name.startswith("socket:")}
    for line in Path("/proc/net/unix").read_text().splitlines():
        *_, inode, name = line.split()
        if inode in inodes and name.startswith("@quarry-"):
            return name.rstrip("@").replace("@", "\0").encode().ljust(108, b"\0")
    raise AssertionError("the engine has no socket")


def greet(address, build):
    """Says hello in the name of a cluster of zeros, and returns the answer."""
    body = struct.pack("Q", len(build)) + build + bytes(-len(build) % 8 + 1024)
    with socket.socket(socket.AF_UNIX) as stranger, contextlib.suppress(ConnectionError):
        stranger.settimeout(60)
        stranger.connect(address)
        stranger.sendall(struct.pack("IIQ", 1, 0, len(body)) + body)
        return stranger.recv(4096)
    return b""


@cpu_only
def test_only_the_servers_user_and_cluster_are_served(cluster, db):
    db.rows("TABLE quarry.devices")
    address = engine_address(cluster)
    program = Path(f"/proc/{cluster.engine}/exe").read_bytes()
    build = re.search(rb"(\d+\.\d+\.\d+-\d+)\0", program)[1]
    own = os.geteuid()
    if own == 0:
        assert greet(address, build) == b""
    os.seteuid(SERVER_USER.pw_uid)
    try:
        assert b"belongs to another cluster" in greet(address, build)
    finally:
        os.seteuid(own)


@cpu_only
def test_clones_of_a_cluster_have_their_own_engines_and_need_no_folder(new_cluster):
    first = new_cluster().start()
    first.session().make("docs", 5000, 32)
    second = new_cluster(first)
    (second.folder / "standby.signal").unlink()
    shutil.rmtree(second.folder / "pg_stat_tmp")
    (second.folder / "pg_stat_tmp").symlink_to(first.folder / "pg_stat_tmp")
    sessions = [first.session(), second.start().session()]
    shutil.rmtree(first.folder / "pg_stat_tmp")
    query = sessions[0].vector(1, 32)
    for seed, db in enumerate(sessions, 1):
        db.assert_exact("docs", query)
        db.run("INSERT INTO docs VALUES (0, %s)", db.vector(seed, 32))
        db.assert_exact("docs", query)
    assert len({first.engine, second.engine, None}) == 3


def test_a_model_survives_the_engines_death_while_it_is_written(cluster, db):
    db.run("""CREATE TABLE facts AS SELECT i AS id, i % 7 AS a, i % 11 AS b
              FROM generate_series(1, 500) i;
              SELECT quarry.train('model', 'facts')""")
    assert db.last_job()["compute_ms"] > 0
    tokens = db.rows("SELECT token, count FROM model ORDER BY 1")
    trainer = cluster.session()
    db.run("BEGIN; LOCK model IN ACCESS SHARE MODE")
    training = trainer.start(trainer.run, "SELECT quarry.train('model', 'facts', replace => true)")
    eventually(lambda: db.rows("SELECT FROM pg_locks WHERE NOT granted"))
    kill_engine(cluster)
    db.run("COMMIT")
    training.result()
    assert db.rows("SELECT token, count FROM model ORDER BY 1") == tokens


@pytest.mark.parametrize(
    "call", ["lsh_hash('gated', 12, 1)", "kmeans_assign('gated', (TABLE fitted))"]
)
def test_rows_that_came_before_the_engines_death_do_not_come_twice(cluster, db, call):
    db.make("docs", 20000, 300, index=False, logged=False)
    db.run("CREATE TABLE fitted AS SELECT m FROM quarry.kmeans_fit('docs', 20) m")
    db.close_gate(15000)
    caller = cluster.session()
    rows = caller.start(caller.rows, f"SELECT * FROM quarry.{call}")
    eventually(db.waiting_at_gate)
    kill_engine(cluster)
    db.open_gate()
    assert rows.result() == db.rows(f"SELECT * FROM quarry.{call}") != []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM])
def test_a_query_survives_the_engines_death(cluster, db, how):
    db.make("docs", 20000, 300, logged=False)
    query = db.vector(1, 300)
    expected = db.knn("docs", query)
    db.close_gate(15000)
    searcher = cluster.session()
    search = searcher.start(searcher.knn, "gated", query)
    eventually(db.waiting_at_gate)
    engine = kill_engine(cluster, how)
    db.open_gate()
    assert search.result() == expected
    assert db.knn("docs", query) == expected
    assert cluster.engine != engine


def test_a_query_that_keeps_losing_the_engine_fails_clearly(cluster, db):
    make_long_join(db)
    joiner = cluster.session()
    join = joiner.start(joiner.run, LONG_JOIN)
    done, kills = 0, 0
    progress = "SELECT FROM quarry.activity WHERE phase = 'searching' AND done > %s"
    while True:
        engine = eventually(lambda: join.done() or cluster.engine)
        eventually(lambda d=done: join.done() or db.rows(progress, d))
        if join.done():
            break
        with Stopped(engine):
            eventually(lambda: db.rows(WAITING, joiner.pid))
            time.sleep(0.1)  # for progress that was already on its way
            done = db.value("SELECT done FROM quarry.activity")
            os.kill(engine, signal.SIGKILL)
            eventually(lambda e=engine: process_state(e) is None)
        kills += 1
    assert 3 <= kills <= 5
    with pytest.raises(psycopg.errors.SystemError, match="engine stopped during the query"):
        join.result()
    assert len(joiner.knn("equal", db.vector(1, 64))) == 10


def test_a_long_join_shows_progress_lets_others_by_and_can_be_cancelled(cluster, db):
    make_long_join(db)
    db.make("docs", 20000, 50)
    db.run("CREATE ROLE stranger LOGIN")
    joiner = cluster.session()
    join = joiner.start(joiner.run, LONG_JOIN)
    job, _, total = wait_for_phase(db, joiner, "searching")
    assert (job, total) == ("knn_join", 150000**2)
    assert cluster.session(user="stranger").rows("TABLE quarry.activity") == []
    db.assert_exact("docs", db.vector(1, 50))
    assert not join.done()

    db.cancel(joiner, join)
    assert db.rows("TABLE quarry.activity") == []
    used = "SELECT used_bytes - (SELECT sum(host_bytes) FROM quarry.cache) FROM quarry.devices"
    eventually(lambda: db.value(f"{used} WHERE processor = 'cpu'") < 4 << 20, seconds=20)
    joiner.assert_exact("docs", db.vector(2, 50))


def test_a_stopped_engine_holds_no_query_past_its_timeout(cluster, db):
    db.make("docs", 2000, 50)
    query = db.vector(1, 50)
    expected = db.knn("docs", query)
    with Stopped(cluster.engine):
        db.run("SET statement_timeout = '200ms'")
        with pytest.raises(psycopg.errors.QueryCanceled):
            db.knn("docs", query)
        db.run("RESET statement_timeout")
    assert db.knn("docs", query) == expected


def test_an_idle_cursor_holds_nobody_up(cluster, db):
    cluster.reload(max_threads=1, host_memory="32MB")
    db.make("docs", 20000, 100, logged=False)
    query = db.vector(1, 100)
    idle = cluster.session()
    idle.run("BEGIN; SET enable_seqscan = off")
    idle.run(f"DECLARE nearest CURSOR FOR SELECT id, v <=> '{query}' FROM docs ORDER BY 2")
    first = idle.rows("FETCH 5 FROM nearest")

    db.run("SELECT quarry.evict('docs_index')")
    db.run("INSERT INTO docs VALUES (0, %s)", query)
    db.run("VACUUM docs")
    db.assert_exact("docs", query)
    assert first + idle.rows("FETCH ALL FROM nearest") == idle.sorted("docs", query, 30000)[1:]


def test_a_backend_that_is_stopped_while_it_loads_holds_nobody_up(cluster, db):
    cluster.reload(max_threads=1)
    db.make("docs", 60000, 300, logged=False)
    query = db.vector(1, 300)
    expected = db.sorted("docs", query)
    db.rows("TABLE quarry.devices")
    loader = cluster.session()
    engine = cluster.engine  # on a busy machine, finding it takes longer than a load

    # With the engine stopped just after it has asked, the loader fills its ring and waits.
    def catch_loading():
        db.run("SELECT quarry.evict('docs_index')")
        load = loader.start(loader.knn, "docs", query)
        loading = "SELECT FROM quarry.activity WHERE phase = 'loading'"
        eventually(lambda: load.done() or db.rows(loading))
        with Stopped(engine):
            eventually(lambda: load.done() or db.rows(WAITING, loader.pid))
            if not load.done():
                os.kill(loader.pid, signal.SIGSTOP)
                return load
        return None

    load = eventually(catch_loading)
    with Stopped(loader.pid):
        assert db.knn("docs", query) == expected
        assert not load.done()
    assert load.result() == expected


def test_an_open_job_whose_backend_waits_holds_nobody_up(cluster, db):
    cluster.reload(max_threads=1)
    db.make("docs", 20000, 300, logged=False)
    query = db.vector(1, 300)
    db.close_gate(15000)
    waiter = cluster.session()
    search = waiter.start(waiter.knn, "gated", query)
    eventually(db.waiting_at_gate)
    db.assert_exact("docs", query)
    db.run("SELECT pg_terminate_backend(%s)", waiter.pid)
    with pytest.raises(psycopg.OperationalError):
        search.result()
    eventually(lambda: db.rows("TABLE quarry.activity") == [])


def test_an_idle_engine_ends_and_the_next_query_starts_another(cluster, db):
    db.make("docs", 2000, 50)
    query = db.vector(1, 50)
    expected = db.knn("docs", query)
    engine = cluster.engine
    cluster.reload(idle_timeout=1)
    eventually(lambda: has_ended(engine) and cluster.worker is None)
    assert db.knn("docs", query) == expected


@pytest.mark.fault
@pytest.mark.parametrize("mode", ["smart", "fast", "immediate", "killed"])
def test_nothing_outlives_the_server(cluster, db, mode):
    db.make("docs", 2000, 50)
    db.assert_exact("docs", db.vector(1, 50))
    engine, worker = cluster.engine, cluster.worker
    assert children(engine) == []
    files = {name for name in descriptors(engine) if not name.startswith(("/proc/", "/sys/"))}
    assert {name for name in files if Path(name).is_file()} == {str(cluster.log)}
    maps = Path(f"/proc/{db.pid}/maps").read_text()
    segments = [Path(name) for name in re.findall(r"/dev/shm/[^/\s]+$", maps, re.MULTILINE)]
    db.close()
    with Stopped(engine):
        if mode == "killed":
            os.kill(cluster.postmaster, signal.SIGKILL)
            (cluster.folder / "postmaster.pid").unlink()
        else:
            cluster.stop(mode)
        eventually(lambda: has_ended(engine) and has_ended(worker))
    assert list(cluster.folder.rglob("*quarry*")) == []

    # A killed postmaster leaves its shared memory, and quarry's with it, to the next one.
    if mode == "killed":
        eventually(lambda: cluster.control("start", check=False) == 0)
        cluster.stop("fast")
    assert segments
    assert [path for path in segments if path.exists()] == []


def test_a_parallel_worker_can_start_the_engine_and_scan(db):
    db.make("docs", 5000, 50)
    query = db.vector(1, 50)
    expected = db.sorted("docs", query)
    setting = (
        "debug_parallel_query"
        if db.connection.info.server_version >= 160000
        else "force_parallel_mode"
    )
    db.run(f"SET {setting} = on")
    assert db.scan("docs", query) == expected
    assert db.rows("TABLE quarry.last_job") == [], "the leader did not search"
