"""Every long function while the engine, memory, the disk or time is taken away."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from calls import DIMENSIONS, functions, make_samples
from harness import (
    PRELOAD,
    SERVER_USER,
    STRESS,
    Crowd,
    descriptors,
    eventually,
    private_megabytes,
    process_state,
    scaled,
)
from psycopg import errors

pytestmark = pytest.mark.fault

MB = 1 << 20
MAILBOX = 2 * MB
LEAST_MEMORY = {"host_memory": "32MB", "device_memory": "24MB"}
ROWS = 20000 if PRELOAD else scaled(1200, 100000)
QUERY = f"array_fill(1::real, ARRAY[{DIMENSIONS}])"
USED = "SELECT used_bytes FROM quarry.devices WHERE processor = 'cpu'"
LEAVES = " ".join(f"w{i}" for i in range(scaled(12, 20)))

# Their answers depend on the order of floating-point sums, on what is cached, or on the session.
INEXACT = {"kmeans_fit", "kmeans", "segment", "prewarm", "shard_kmeans_open", "shard_search"}

OTHER_QUERIES = {
    "scan": f"SELECT id FROM samples.docs ORDER BY v <-> {QUERY} LIMIT 5",
    "whole scan": f"SELECT id FROM samples.docs WHERE x < 0 ORDER BY v <=> {QUERY} LIMIT {ROWS}",
    "kmeans": "SELECT quarry.kmeans(v, 5) FROM samples.docs GROUP BY label",
    "tensor_agg": "SELECT quarry.tensor_size(quarry.tensor_agg(t)) FROM samples.docs",
    "to_tensor": f"SELECT quarry.tensor_size(quarry.to_tensor('{LEAVES}'))",
    "view": "SELECT * FROM quarry.similarity_join('samples.queries', 'samples.seen', 0.01)",
    "groups": "SELECT (quarry.kmeans(vector, 1)).sizes FROM (TABLE samples.large LIMIT 40) few",
    "baskets": "SELECT * FROM quarry.frequent_itemsets('samples.docs', 0.1, 'label', 'id')",
    "spool": "SELECT (quarry.kmeans_fit('samples.large', 2, max_iterations => 1)).iterations",
}
BUILDS = ["(t)", "(v)", "(v) WITH (method = lists)", "(v) WITH (method = lsh)"]


@dataclass
class Job:
    name: str
    sql: str
    answer: list
    seconds: float

    def check(self, session, settings=""):
        assert session.trial(self.sql, settings) == self.answer, self.name


class Workload:
    def __init__(self, cluster):
        self.cluster = cluster
        self.db = db = cluster.session()
        make_samples(db, ROWS)
        copies = scaled(20, 1)  # to pass the least work_mem
        db.run(f"""CREATE VIEW samples.seen AS
                   SELECT d.* FROM samples.docs d, generate_series(1, {copies})""")
        db.run("""CREATE VIEW samples.large AS SELECT vector FROM samples.docs,
                      array_fill(x::real, ARRAY[4000]) vector WHERE id <= 1200""")
        queries = dict(OTHER_QUERIES)
        for own in functions(db, ROWS):
            if own.takes("regclass", "_regclass", "regnamespace", "_regnamespace", "numeric"):
                queries[own.name] = own.call()
        statements = {
            name: f"""SELECT count(*), {0 if name in INEXACT else "sum(hashtext(r::text))"}
                      FROM ({query}) r"""
            for name, query in queries.items()
        }
        statements |= {own: f"CREATE INDEX ON samples.docs USING quarry {own}" for own in BUILDS}
        self.jobs = []
        for name, sql in statements.items():
            # The sweep of arguments sees to it that few are left out.
            with contextlib.suppress(*[] if name in OTHER_QUERIES else [psycopg.Error]):
                began = time.monotonic()
                self.jobs.append(Job(name, sql, db.trial(sql), time.monotonic() - began))

    def named(self, *names):
        return [next(job for job in self.jobs if job.name == name) for name in names]

    def engine_bytes(self):
        """What jobs hold: all that is in use but the cache, and the mailbox of each open GPU."""
        cached = "SELECT coalesce(sum(host_bytes), 0) FROM quarry.cache"
        gpus = "SELECT count(*) FROM quarry.devices WHERE processor = 'gpu' AND usable"
        return self.db.value(f"SELECT ({USED}) - ({cached}) - ({gpus}) * {MAILBOX}")

    def assert_at_rest(self, session):
        """A backend keeps its client's socket and at most one to the engine."""
        held = descriptors(session.pid)
        assert [name for name in held if "pgsql_tmp" in name or "memfd" in name] == []
        assert sum(name.startswith("socket") for name in held) <= 2
        assert "memfd:quarry" not in Path(f"/proc/{session.pid}/maps").read_text()
        assert list(self.cluster.folder.glob("base/pgsql_tmp/*")) == []
        assert self.db.rows("TABLE quarry.activity") == []
        eventually(lambda: self.engine_bytes() < MB)
        engine = self.cluster.engine
        eventually(lambda: "memfd:quarry" not in Path(f"/proc/{engine}/maps").read_text())


@pytest.fixture(scope="module")
def shared_workload(new_shared_cluster):
    cluster = new_shared_cluster()
    cluster.configure(max_connections=220, autovacuum="off", max_parallel_workers_per_gather=0)
    # The C library then returns what is freed, so that a process's size shows what it holds.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
        patch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
        return Workload(cluster.start())


@pytest.fixture
def load(shared_workload):
    yield shared_workload
    shared_workload.cluster.close_sessions(but=shared_workload.db)
    shared_workload.cluster.reload(host_memory=0, device_memory=0)
    shared_workload.db.run("VACUUM samples.target, samples_shop.orders, samples_shop.customers")


@pytest.mark.sanitized
def test_a_cancel_at_any_moment_gives_everything_back(load, tell):
    session, dice = load.cluster.session(), random.Random(1)
    cancelled, delays, sizes = Counter(), [], []
    for _ in range(scaled(1, 8)):
        for job in load.jobs:
            milliseconds = 1 + int(dice.uniform(0, 1000 * job.seconds))
            began = time.monotonic()
            try:
                job.check(session, f"SET LOCAL statement_timeout = {milliseconds}")
            except errors.QueryCanceled:
                cancelled[job.name] += 1
                delays.append((round(time.monotonic() - began - milliseconds / 1000, 2), job.name))
            load.assert_at_rest(session)
        sizes.append(private_megabytes(session.pid))
    assert cancelled
    # The first round fills the server's caches. A sanitizer keeps what is freed.
    assert PRELOAD or sizes[-1] < sizes[min(1, len(sizes) - 1)] + 4, sizes
    for job in load.jobs if STRESS else load.named("knn_join", "train"):
        job.check(session)
    tell(f"{cancelled.total()} cancels of {len(cancelled)} of {len(load.jobs)} kinds of job")
    tell(f"the longest delays, in seconds: {sorted(delays)[-4:]}; the backend, in MB: {sizes}")


@pytest.mark.sanitized
def test_every_job_gives_its_answer_in_the_least_memory(load, tell):
    load.cluster.reload(**LEAST_MEMORY)
    session = load.cluster.session(options="-c work_mem=64kB")
    for job in load.jobs:
        job.check(session)
        assert load.db.value(USED) <= 32 * MB
    load.assert_at_rest(session)
    tell(f"{len(load.jobs)} kinds of job")


@pytest.mark.sanitized
def test_a_full_temporary_disk_is_an_error_that_leaves_nothing(load, tell):
    """A backend numbers its temporary files, and each in turn is made a link to /dev/full."""
    load.cluster.reload(**LEAST_MEMORY)
    folder = load.cluster.folder / "base/pgsql_tmp"
    folder.mkdir(exist_ok=True)
    os.chown(folder, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
    small = f"SET LOCAL work_mem = 64; SET LOCAL maintenance_work_mem = {scaled(1024, 4096)}"
    failures = Counter()
    for job in load.jobs if STRESS else load.named("spool", "groups", "view"):
        for number in range(scaled(1, 12)):
            session = load.cluster.session()
            link = folder / f"pgsql_tmp{session.pid}.{number}"
            link.symlink_to("/dev/full")
            try:
                session.trial(job.sql, small)
            except errors.DiskFull:
                failures[job.name] += 1
            unused = link.is_symlink()
            link.unlink(missing_ok=True)
            load.assert_at_rest(session)
            session.close()
            if unused:
                break

    # The limit strikes in the middle of a file.
    session = load.cluster.session()
    for job in load.named(*failures):
        with contextlib.suppress(errors.ConfigurationLimitExceeded):
            session.trial(job.sql, f"{small}; SET LOCAL temp_file_limit = {scaled(16, 500)}")
        load.assert_at_rest(session)
    assert {"spool", "groups", "view"} <= failures.keys()
    load.named("spool")[0].check(session)
    tell(f"full files met: {dict(failures)}")


@pytest.mark.parametrize("host_memory", scaled(["0"], ["0", "32MB"]))
def test_200_sessions_at_once(load, host_memory, tell):
    load.cluster.reload(host_memory=host_memory)
    jobs = load.named("knn", "scan", "tensor_search", "most_similar")
    exact = {}
    if STRESS:
        jobs = [job for job in load.jobs if job.seconds < 0.3 and "populate" not in job.name]
        jobs += load.named("knn_join")
        # These include evict, and a search turns exact if its lists keep being evicted.
        setting = "SET LOCAL quarry.target_recall = 1"
        exact = {job.name: load.db.trial(job.sql, setting) for job in jobs}
    everyone, outcomes = threading.Barrier(200, timeout=300), Counter()

    def work(seed):
        session, dice = load.cluster.session(), random.Random(seed)
        everyone.wait()
        for job in dice.choices(jobs, k=scaled(1, 6)):
            try:
                answer = session.trial(job.sql)
                assert answer in (job.answer, exact.get(job.name)), job.name
                outcomes["answered" if answer == job.answer else "answered exactly"] += 1
            except errors.OutOfMemory as error:
                if host_memory == "0" or "quarry.host_memory" not in str(error):
                    raise
                outcomes[f"{job.name} refused"] += 1

    load.db.rows("TABLE quarry.devices")
    engine = load.cluster.engine
    for session in [load.db.start(work, seed) for seed in range(200)]:
        session.result()
    assert load.cluster.engine == engine
    load.assert_at_rest(load.db)
    tell(f"{len(jobs)} kinds of job: {dict(outcomes)}")


class Client:
    """Each of its jobs gives its answer or runs out of time."""

    def __init__(self, session, jobs, seed):
        self.session, self.jobs, self.dice = session, jobs, random.Random(seed)
        self.outcomes = Counter()
        self.longest = 0

    def __call__(self):
        began = time.monotonic()
        try:
            timeout = f"SET LOCAL statement_timeout = {scaled(150, 1000)}"
            self.dice.choice(self.jobs).check(self.session, timeout)
            outcome = "answered"
        except errors.QueryCanceled:
            outcome = "timed out"
        self.outcomes[outcome] += 1
        self.longest = max(self.longest, time.monotonic() - began)


def test_the_engine_is_killed_and_stopped_under_load(load, tell):
    cluster, dice = load.cluster, random.Random(1)
    jobs = [job for job in load.jobs if job.seconds < 0.7]
    clients = [Client(cluster.session(), jobs, seed) for seed in range(4)]
    kills, stops = scaled(5, 100), scaled(1, 20)
    with Crowd(*clients) as crowd:
        for turn in range(kills):
            # After two steps, no job is left that met the last kill.
            crowd.advance(2, seconds=dice.uniform(0, scaled(0, 0.5)))
            engine = crowd.until(lambda: cluster.engine)
            if turn % (kills // stops) == 0:
                os.kill(engine, signal.SIGSTOP)
                timed_out = sum(client.outcomes["timed out"] for client in clients)
                crowd.advance(2)
                crowd.until(
                    lambda n=timed_out: sum(own.outcomes["timed out"] for own in clients) > n
                )
                if dice.random() < 0.5:
                    os.kill(engine, signal.SIGCONT)
                    crowd.advance()
            os.kill(engine, signal.SIGKILL)
            eventually(lambda engine=engine: process_state(engine) is None)

    for client in clients:
        load.named("knn_join")[0].check(client.session)
        load.assert_at_rest(client.session)
    outcomes = sum((client.outcomes for client in clients), Counter())
    assert outcomes["answered"]
    tell(f"{kills} kills and {stops} stops among {len(jobs)} kinds of job: {dict(outcomes)}")
    tell(f"under a timeout of 1 s, the longest took {max(own.longest for own in clients):.2f} s")


def test_small_calls_leak_nothing(load, tell):
    """Within one statement, so that memory that only its end would free counts too."""
    db = load.cluster.session(options="-c client_min_messages=error -c log_min_messages=error")
    make_samples(db, 60, "small")
    calls = {own.name: f"PERFORM {own.call()[7:]}" for own in functions(db, 3, "small")}
    calls = {name: call for name, call in calls.items() if "populate" not in name}
    calls |= {
        "scan": f"PERFORM id FROM small.docs ORDER BY v <=> {QUERY} LIMIT 3",
        "refusal": """BEGIN PERFORM quarry.knn('small.docs', '{1}'); RAISE 'it was not refused';
                      EXCEPTION WHEN data_exception THEN END""",
    }
    make_tables = ["train", "train_tables", "import_model", "create_benchmark"]
    steps = ["kmeans_combine", "kmeans_step_final", "kmeans_step_transition", "shard_kmeans_step"]
    for name in make_tables + steps:
        del calls[name]
    db.run("SET enable_seqscan = off")
    engine, total, growth = load.cluster.engine, 0, {}

    def repeat(call, times):
        """Returns the backend's bytes just before the statement ends."""
        db.run(f"""DO $leaks$ BEGIN
            FOR i IN 1..{times} LOOP {call}; END LOOP;
            PERFORM set_config('leaks.status', pg_read_file('/proc/self/status'), false);
        END $leaks$""")
        return int(db.value("SHOW leaks.status").split("RssAnon:")[1].split()[0]) * 1024

    always = ["knn", "scan", "refusal"]
    for name in calls if STRESS else always:
        began = time.monotonic()
        repeat(calls[name], 200)
        each = (time.monotonic() - began) / 200
        times = scaled(2000, 100_000 if name in always else min(100_000, int(1 / each)))
        before = repeat(calls[name], 200), private_megabytes(engine), len(descriptors(db.pid))
        grown = repeat(calls[name], times) - before[0]
        total += times
        if grown > 256 * 1024:
            growth[name] = f"{grown / times:.0f} bytes for each of {times}"
        eventually(lambda size=before[1]: private_megabytes(engine) < size + 2)
        assert len(descriptors(db.pid)) <= before[2] + 1
    assert growth == {}
    assert load.cluster.engine == engine
    load.assert_at_rest(db)
    tell(f"{total} calls of {len(calls)} kinds")
