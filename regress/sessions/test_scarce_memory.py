"""A machine or a cgroup that runs short. These change the kernel's settings, and so run only on the
machine of scripts/small-machine."""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from harness import children, cpu_only, eventually

pytestmark = [
    pytest.mark.skipif(not os.environ.get("QUARRY_SMALL_MACHINE"), reason="needs a small machine"),
    cpu_only,
    pytest.mark.scarce,
]

MB = 1 << 20
CGROUPS = Path("/sys/fs/cgroup")
VM = Path("/proc/sys/vm")


def field(file, name):
    return int(Path(file).read_text().split(name)[1].split()[0])


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster()
    cluster.configure(shared_buffers="16MB", autovacuum="off", **{"quarry.host_memory": "2GB"})
    return cluster.start()


@pytest.fixture
def cgroup(cluster):
    """Of 256 MB, with the server and this process in it."""
    group = CGROUPS / "service"
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    group.mkdir(exist_ok=True)
    (group / "memory.max").write_text(str(256 * MB))
    for pid in (os.getpid(), cluster.postmaster, *children(cluster.postmaster)):
        (group / "cgroup.procs").write_text(str(pid))
    yield
    (CGROUPS / "cgroup.procs").write_text(str(os.getpid()))


@pytest.mark.parametrize("limit", ["machine", "cgroup"])
def test_the_cache_yields_to_a_process_that_grows(request, cluster, limit):
    if limit == "cgroup":
        request.getfixturevalue("cgroup")
    db = cluster.session()
    db.make("docs", 24000, 1000)
    query = db.vector(1, 1000)
    expected = db.sorted("docs", query)

    def prewarmed_bytes():
        db.run("SELECT quarry.prewarm('docs_index')")
        return db.cached("docs_index")["host_bytes"]

    whole, engine = prewarmed_bytes(), cluster.engine
    assert whole > 110 * MB

    # Enough to leave room for half of the cache at most.
    available = field("/proc/meminfo", "MemAvailable:") * 1024
    taken = 160 * MB if limit == "cgroup" else available + whole // 2

    with tempfile.TemporaryFile(dir="/dev/shm") as pages:
        for _ in range(taken // (8 * MB)):
            pages.write(bytes(8 * MB))
            time.sleep(0.02)
        assert db.knn("docs", query) == expected
        assert (db.cached("docs_index") or {"host_bytes": 0})["host_bytes"] < whole / 2
    assert field("/proc/vmstat", "oom_kill") == 0
    assert cluster.engine == engine
    eventually(lambda: prewarmed_bytes() == whole)


def test_a_strict_limit_on_commitments_fails_queries_and_resets_no_session(cluster, db, tell):
    db.make("docs", 7000, 1000)
    db.run("CREATE VIEW seen AS TABLE docs")
    query = db.vector(1, 1000)
    expected, outcomes = db.knn("docs", query), Counter()
    (VM / "admin_reserve_kbytes").write_text("4096")
    (VM / "user_reserve_kbytes").write_text("0")
    for room in range(72, 6, -8):
        db.run("SELECT quarry.evict('docs_index')")
        committed = field("/proc/meminfo", "Committed_AS:")
        (VM / "overcommit_kbytes").write_text(str(committed + room * 1024))
        (VM / "overcommit_memory").write_text("2")
        for source in ("docs", "seen"):
            try:
                assert db.knn(source, query) == expected
                outcomes["answered"] += 1
            except (psycopg.errors.OutOfMemory, psycopg.errors.InsufficientResources) as error:
                outcomes[(error.diag.message_detail or "").partition(" kB")[2] or "other"] += 1
        (VM / "overcommit_memory").write_text("0")
    assert outcomes["answered"]
    assert outcomes[" of shared memory for quarry's rows."]
    assert db.knn("docs", query) == expected
    tell(dict(outcomes))
