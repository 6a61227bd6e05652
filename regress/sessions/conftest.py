import functools
import os
import re
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from fleet import MIXED, VECTORS, Fleet
from harness import STRESS, Cluster

# In a server's log: the sanitizers' reports, a crash, and a leak that PostgreSQL has seen.
COMPLAINTS = [
    "runtime error:",
    "AddressSanitizer",
    "terminating any other active server processes",
    "WARNING",
]


@functools.cache
def why_no_gpu():
    with psycopg.connect() as connection:
        gpus = connection.execute(
            "SELECT usable, reason FROM quarry.devices WHERE processor = 'gpu'"
        )
        usable, reason = max(gpus.fetchall(), key=lambda gpu: gpu[0])
    return None if usable else reason


def available(processor):
    if processor == "gpu" and why_no_gpu():
        pytest.skip(why_no_gpu())
    return processor


@pytest.fixture(params=["cpu", "gpu"])
def processor(request):
    return available(request.param)


def check_log(log):
    for complaint in COMPLAINTS:
        place = log.find(complaint)
        assert place < 0, log[max(place - 1000, 0) : place + 3000]


def cluster_maker(processor):
    made = []

    def make(primary=None):
        made.append(Cluster(processor, primary))
        return made[-1]

    yield make
    logs = [cluster.log.read_text(errors="replace") for cluster in made if cluster.log.exists()]
    for cluster in reversed(made):
        cluster.remove()
    for log in logs:
        check_log(log)


@pytest.fixture
def new_cluster(processor):
    """Makes clusters that are not yet started, and checks that none of them crashed."""
    yield from cluster_maker(processor)


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def new_shared_cluster(request):
    """The same, for a fixture that all the tests of a file share."""
    yield from cluster_maker(available(request.param))


@pytest.fixture
def cluster(new_cluster):
    return new_cluster().start()


@pytest.fixture(scope="session")
def common_clusters():
    """By processor, once a test has asked for it."""
    made = {}
    yield made
    for cluster in made.values():
        cluster.remove()


@pytest.fixture
def db(request, processor, common_clusters):
    """A session in an empty database. A test that names `cluster` has a server of its own, which it
    may configure or crash, and one that names `fleet` is on the coordinator. The others share a
    server."""
    if "fleet" in request.fixturenames:
        yield request.getfixturevalue("fleet").db
        return
    if "cluster" in request.fixturenames:
        yield request.getfixturevalue("cluster").session()
        return
    if processor not in common_clusters:
        common_clusters[processor] = Cluster(processor).start().remember()
    cluster = common_clusters[processor]
    yield cluster.session()
    log = cluster.log.read_text(errors="replace")
    cluster.reset()
    check_log(log)


@pytest.fixture(scope="session")
def fleets():
    """By processor, once a test has asked for it."""
    made = {}
    yield made
    for log in [log for fleet in made.values() for log in fleet.remove()]:
        assert not re.search("terminating any other|leak|was not closed|TRAP", log), log[-20000:]


@pytest.fixture
def fleet(processor, fleets):
    if processor not in fleets:
        fleets[processor] = Fleet(processor)
    fleets[processor].begin()
    yield fleets[processor]
    fleets[processor].end()


@pytest.fixture
def docs(fleet, db):
    """The same 1,200 rows in "whole" and in "docs". Gives each shard's name and its table's."""
    parts = fleet.ranges("docs", VECTORS, 300, MIXED, index="(v)")
    db.make("whole", 1200, 8, index=False)
    db.run("INSERT INTO docs TABLE whole")
    db.run("CREATE TABLE queries AS SELECT * FROM whole WHERE id % 100 = 0")
    return [pair for pair in zip(MIXED, parts, strict=True) if pair[0] != "here"]


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("QUARRY_DATA"):
        pytest.skip("QUARRY_DATA is not set")
    return Path(os.environ["QUARRY_DATA"])


@pytest.fixture
def tell(request):
    """Takes a line on how much a test did, for the summary of a long run."""
    return lambda line: request.node.user_properties.append(("told", line))


def pytest_configure(config):
    config.addinivalue_line("markers", "fault: is longer, and selected, in scripts/stress")
    config.addinivalue_line("markers", "scarce: runs on a small machine in scripts/stress")
    config.addinivalue_line("markers", "sanitized: runs under the sanitizers in scripts/stress")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", []) if STRESS else []:
        told = "".join(f"\n    {line}" for _, line in report.user_properties)
        terminalreporter.write_line(f"{report.head_line}: {report.duration:.0f} s{told}")
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} tests: {reason}")
