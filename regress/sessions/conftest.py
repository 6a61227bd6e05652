import functools
import os
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from harness import Cluster


@functools.cache
def why_no_gpu():
    with psycopg.connect() as connection:
        gpus = connection.execute(
            "SELECT usable, reason FROM quarry.devices WHERE processor = 'gpu'"
        )
        usable, reason = max(gpus.fetchall(), key=lambda gpu: gpu[0])
    return None if usable else reason


@pytest.fixture(params=["cpu", "gpu"])
def processor(request):
    if request.param == "gpu" and why_no_gpu():
        pytest.skip(why_no_gpu())
    return request.param


@pytest.fixture
def new_cluster(processor):
    """Makes clusters that are not yet started, and checks that none of them crashed."""
    made = []

    def make(primary=None):
        made.append(Cluster(processor, primary))
        return made[-1]

    yield make
    logs = [cluster.log.read_text(errors="replace") for cluster in made if cluster.log.exists()]
    for cluster in reversed(made):
        cluster.remove()
    for log in logs:
        assert "terminating any other active server processes" not in log, log
        assert "WARNING" not in log, log


@pytest.fixture
def cluster(new_cluster):
    return new_cluster().start()


@pytest.fixture
def db(cluster):
    return cluster.session()


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("QUARRY_DATA"):
        pytest.skip("QUARRY_DATA is not set")
    return Path(os.environ["QUARRY_DATA"])


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} tests: {reason}")
