"""When no engine can be had, the hint names the cause, and `auto` works in the backend."""

import functools
import re
import time
from pathlib import Path

import psycopg
import pytest
from harness import ROOT, Crowd, cpu_only, eventually, scaled
from test_schema import notices_of

pytestmark = [pytest.mark.fault, cpu_only]

WARNING = "could not start quarry's engine, so this session does its work alone, and slowly"
QUESTIONS = [
    "SELECT * FROM quarry.knn_join('queries', 'docs', 3)",
    "SELECT * FROM quarry.similarity_join('queries', 'docs', 0.3)",
    "SELECT * FROM quarry.lsh_hash('docs', 12, 1)",
    "SELECT sizes, round(inertia) FROM quarry.kmeans_fit('docs', 20)",
    "SELECT (quarry.kmeans(v, 50)).sizes FROM docs",
    "SELECT id, cluster FROM quarry.kmeans_assign('docs', (SELECT m FROM fitted))",
    "SELECT method, lists, imbalance, calibration FROM quarry.index_info('docs_lists')",
    "SELECT method, bits, calibration FROM quarry.index_info('docs_lsh')",
]


def test_without_a_worker_slot_the_backend_gives_the_engines_answers(new_cluster):
    cluster = new_cluster().start()
    db = cluster.session()
    db.run("SET quarry.processor = auto")
    db.make("docs", 9000, 130)
    db.make("queries", 9, 130, index=False)
    db.run("CREATE TABLE fitted AS SELECT m FROM quarry.kmeans_fit('docs', 20) m")

    def answers():
        db.run("SET quarry.processor = auto; SET quarry.target_recall = 1; SET work_mem = '1MB'")
        db.assert_exact("docs", db.vector(1, 130))
        for method in ("lists", "lsh"):
            db.run(f"CREATE INDEX docs_{method} ON docs USING quarry (v) WITH (method = {method})")
        found = [db.rows(sql) for sql in QUESTIONS]
        db.run("RESET quarry.target_recall")
        assert len(db.scan("docs", db.vector(1, 130))) == 10
        db.run("DROP INDEX docs_lists, docs_lsh")
        return found

    expected = answers()
    assert all(expected)
    cluster.stop("fast")
    cluster.configure(max_worker_processes=0, max_logical_replication_workers=0)
    db = cluster.start().session()
    with pytest.raises(
        psycopg.errors.ConfigurationLimitExceeded, match="max_worker_processes is 0"
    ):
        db.knn("docs", db.vector(1, 130))
    notices = notices_of(db)
    assert answers() == expected
    assert [message for message, _ in notices] == [WARNING]
    assert "max_worker_processes" in notices[0][1]
    cluster.forgive(WARNING)


def another_build(program):
    """The program, with another checksum in its version."""
    version = re.search(rb"\d+\.\d+\.\d+-(\d{5,})\0", program)
    return program.replace(version[0], version[0].replace(version[1], b"0" * len(version[1])))


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        (None, "No such file.*Install quarry again"),
        (lambda _: Path("/bin/false").read_bytes(), "exited with exit code 1.*server's log"),
        (another_build, "different builds.*Finish installing"),
    ],
    ids=["missing", "failing", "mismatched"],
)
def test_an_engine_that_cannot_run_is_an_error_with_the_fix(cluster, db, replacement, reason, tell):
    def ask(session):
        with pytest.raises(psycopg.OperationalError, match=f"(?s){reason}"):
            session.rows("TABLE quarry.devices")

    db.run("SET quarry.processor = auto")
    path = next(Path(ROOT / "install").rglob("quarry-engine/quarry-engine"))
    aside = path.rename(path.with_name("aside"))
    began = time.monotonic()
    try:
        if replacement:
            path.write_bytes(replacement(aside.read_bytes()))
            path.chmod(0o755)
        with Crowd(*[functools.partial(ask, cluster.session()) for _ in range(4)]) as crowd:
            crowd.advance(25, seconds=scaled(0, 20))
        db.make("docs", 5000, 50)
        db.assert_exact("docs", db.vector(1, 50))
    finally:
        aside.replace(path)

    # It is tried once a second, or once by each session if they ask at the same moment.
    starts = cluster.log.read_text().count("LOG:  could not start quarry's engine")
    assert 1 <= starts <= 4 * (1 + time.monotonic() - began)
    tell(f"{sum(crowd.counts)} queries, and {starts} tries to start it")
    eventually(lambda: db.knn("docs", db.vector(1, 50)) and db.cached("docs_index"))
    cluster.forgive(WARNING)
