"""k-means under memory limits, other sessions' changes, cancels and the loss of the engine."""

import os
import signal
import time

import psycopg
import pytest
from harness import Stopped, cpu_only, eventually, gpu_only, private_megabytes

MB = 1 << 20
# Restarts keep it going for hours.
ENDLESS = "SELECT quarry.kmeans_fit('{}', 50, restarts => 10000000)"


def fit(db, table, arguments="8, max_iterations => 4"):
    return db.rows(f"SELECT sizes, inertia FROM quarry.kmeans_fit('{table}', {arguments})")[0]


def assert_fits(db, table, expected, *arguments):
    assert fit(db, table, *arguments) == (expected[0], pytest.approx(expected[1], rel=1e-9))


def remarks(db, sql):
    """A statement's notices and warnings. The server's log is to stay free of them."""
    seen = []

    def keep(note):
        seen.append(f"{note.severity}: {note.message_primary}")

    db.run("SET log_min_messages = error")
    db.connection.add_notice_handler(keep)
    db.run(sql)
    db.connection.remove_notice_handler(keep)
    return seen


def progress(observer, session, phase):
    sql = "SELECT max(done) FROM quarry.activity WHERE pid = %s AND phase = %s"
    return observer.value(sql, session.pid, phase) or 0


def temporary_bytes(db):
    return db.value("SELECT coalesce(sum(size), 0) FROM pg_ls_tmpdir()")


def test_iris(db, data):
    db.run("LOAD 'quarry'; CREATE TABLE iris (v real[])")
    for line in (data / "iris.csv").read_text().split():
        db.run("INSERT INTO iris VALUES (%s)", "{" + line.rpartition(",")[0] + "}")
    for strategy in db.value("SELECT enumvals FROM pg_settings WHERE name ~ 'reduction_strategy'"):
        db.run(f"SET quarry.reduction_strategy = {strategy}")
        sizes, inertia = fit(db, "iris", "3, restarts => 20")
        assert sorted(sizes) == [38, 50, 62]
        assert inertia == pytest.approx(78.940841, abs=1e-5)


def test_one_notice_counts_the_skipped_rows_and_one_warning_the_lack_of_points(db):
    db.run("""CREATE TABLE holes AS SELECT id, CASE id % 4 WHEN 0 THEN NULL WHEN 1 THEN '{1,NULL}'
                  ELSE ARRAY[id % 4 - 2, 0] END::real[] AS v FROM generate_series(1, 120) id""")
    nulls = "NOTICE: skipped 60 rows with a NULL vector or a NULL coordinate"
    few = "WARNING: k is 3, but the rows have only 2 distinct points"
    model = "ROW('{{0,0}}', NULL, NULL, NULL, NULL, 'l2', 1)"
    assert remarks(db, "SELECT quarry.kmeans_fit('holes', 2)") == [nulls]
    assert remarks(db, "SELECT quarry.kmeans_fit('holes', 3)") == [nulls, few]
    assert remarks(db, "SELECT quarry.kmeans(v, 3) FROM holes GROUP BY id % 5") == [nulls, few]
    assert remarks(db, f"SELECT quarry.kmeans_step(v, {model}) FROM holes GROUP BY id") == [nulls]
    assert remarks(db, f"SELECT quarry.kmeans_assign('holes', {model})") == [nulls]
    assert remarks(db, "SELECT quarry.kmeans_fit('holes', 1, metric => 'cosine')") == [
        f"{nulls}, and 30 rows with a zero vector, which has no direction"
    ]
    db.run("DELETE FROM holes WHERE id % 4 = 1 OR id = 4")
    db.run("VACUUM holes")
    db.run("CREATE INDEX ON holes USING quarry (v)")
    assert remarks(db, "SELECT quarry.kmeans_fit('holes', 2)") == [nulls.replace("60", "29")]


def test_a_model_is_the_same_wherever_its_rows_are_kept(cluster, db, processor):
    """The rows are 48 MB. The view counts how often they are read."""
    db.make("docs", 60000, 200, logged=False)
    db.run("""CREATE SEQUENCE reads;
              CREATE VIEW counted AS SELECT id, v FROM docs WHERE (SELECT nextval('reads')) > 0""")
    expected = fit(db, "counted")
    assert db.last_job()["tiles_streamed"] == 0
    twins = "[{0}, {0}]".format("(SELECT v FROM docs WHERE id = 1)")
    reseeding = f"2, max_iterations => 2, initial => ARRAY{twins}"
    reseeded = fit(db, "docs", reseeding)
    assert min(reseeded[0]) > 0

    for host, threads in (("200MB", 1), ("48MB", 0)):
        cluster.reload(host_memory=host, device_memory="40MB")
        db.run(f"SET quarry.threads = {threads}")
        db.run("SELECT quarry.prewarm('docs_index')")
        assert_fits(db, "docs", expected)
        assert_fits(db, "docs", reseeded, reseeding)
        assert_fits(db, "counted", expected)
        job = db.last_job()
        assert job["tiles_resident"] > 0
        assert (job["tiles_streamed"] > 0) == (processor == "gpu" or host == "48MB")
    assert db.value("SELECT last_value FROM reads") == 3

    db.run("SET temp_file_limit = '8MB'")
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="temp_file_limit"):
        fit(db, "counted")
    assert temporary_bytes(db) == 0


def test_kmeans_assign_keeps_keys_and_answers_together_through_many_tiles(db):
    db.make("docs", 70000, 3, index=False)
    db.run("CREATE TABLE model AS SELECT quarry.kmeans_fit('docs', 300, max_iterations => 1) m")
    assert db.rows("""SELECT count(*), count(*) FILTER (WHERE cluster = quarry.assign(m, v))
                      FROM model, quarry.kmeans_assign('docs', m) JOIN docs USING (id)""") == [
        (70000, 70000)
    ]


@gpu_only
def test_two_gpus_share_the_tiles(cluster, db):
    db.make("docs", 60000, 200, index=False, logged=False)
    db.run("SET quarry.processor = cpu")
    expected = fit(db, "docs")
    db.run("RESET quarry.processor")
    for device, host in (("1GB", "200MB"), ("40MB", "200MB"), ("32MB", "48MB")):
        cluster.reload(gpus="0,0", device_memory=device, host_memory=host)
        assert_fits(db, "docs", expected)

    cluster.reload(device_memory="1GB", host_memory="200MB")
    fitter = cluster.session()
    idle = db.used_bytes("gpu")
    work = fitter.start(fitter.run, ENDLESS.format("docs"))
    eventually(lambda: progress(db, fitter, "clustering"))
    used = db.rows("SELECT used_bytes FROM quarry.devices WHERE processor = 'gpu'")
    # The 48 MB go to the devices tile by tile, and each worker's last tile is short.
    assert [each > idle + 12 * MB for (each,) in used] == [True, True], (idle, used)
    assert_fits(db, "docs", expected)
    db.cancel(fitter, work)


@gpu_only
def test_centroids_that_outgrow_the_workspace(cluster, db):
    db.make("docs", 4000, 300, index=False)
    arguments = "2000, max_iterations => 1, initial => ARRAY(SELECT v FROM docs WHERE id <= 2000)"
    db.run("SET quarry.processor = cpu")
    expected = fit(db, "docs", arguments)
    db.run("RESET quarry.processor")
    cluster.reload(device_memory="64MB")
    assert_fits(db, "docs", expected, arguments)
    cluster.reload(device_memory="24MB")
    with pytest.raises(psycopg.errors.OutOfMemory, match="no room for the centroids"):
        fit(db, "docs", arguments)


def test_a_long_fit_starves_nobody_and_a_cancel_frees_all_that_it_held(cluster, db):
    cluster.reload(host_memory="64MB", device_memory="32MB")
    db.make("docs", 60000, 200, index=False, logged=False)
    db.make("small", 5000, 200)
    expected = fit(db, "docs")
    fitter = cluster.session()

    work = fitter.start(fitter.run, ENDLESS.format("docs"))
    eventually(lambda: progress(db, fitter, "clustering"))
    assert temporary_bytes(db) > 0
    with Stopped(fitter.pid):
        assert 24 * MB < db.used_bytes("cpu") <= 64 * MB
        db.assert_exact("small", db.vector(2, 200))
        assert db.cached("small_index")["rows"] == 5000
        assert_fits(db, "docs", expected)
    db.cancel(fitter, work)
    db.run("SELECT quarry.evict('small_index')")
    eventually(lambda: db.used_bytes("cpu") <= 2 * MB)
    assert temporary_bytes(db) == 0
    assert_fits(fitter, "docs", expected)


@cpu_only
def test_a_fit_outlives_the_engine(cluster, db):
    db.make("docs", 30000, 100, index=False, logged=False)
    db.close_gate(30000)
    expected = fit(db, "gated")
    fitter = cluster.session()
    work = fitter.start(assert_fits, fitter, "gated", expected)
    eventually(db.waiting_at_gate)
    assert progress(db, fitter, "reading rows") > 0
    os.kill(cluster.engine, signal.SIGKILL)
    db.open_gate()
    work.result()

    work = fitter.start(fitter.run, ENDLESS.format("docs"))
    eventually(lambda: progress(db, fitter, "clustering"))
    os.kill(engine := cluster.engine, signal.SIGKILL)
    eventually(lambda: cluster.engine not in (None, engine))
    eventually(lambda: db.used_bytes("cpu") > 10 * MB and progress(db, fitter, "clustering"))
    db.cancel(fitter, work)


def test_a_fit_from_an_index_sees_its_own_snapshot(cluster, db):
    db.make("docs", 20000, 8)
    db.run("CREATE VIEW scanned AS TABLE docs")
    db.run("VACUUM docs")
    old = cluster.session()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = fit(old, "scanned")
    writer = cluster.session()
    writer.run("BEGIN; INSERT INTO docs VALUES (0, '{9,9,9,9,9,9,9,9}')")
    for change in (
        "DELETE FROM docs WHERE id % 7 = 0",
        "VACUUM docs",
        "SELECT quarry.prewarm('docs_index')",
        "INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(500, 8, 3)",
        "SELECT quarry.prewarm('docs_index')",
    ):
        db.run(change)
        assert_fits(old, "docs", before)
        assert_fits(db, "docs", fit(db, "scanned"))
    old.run("COMMIT")
    writer.run("ROLLBACK")
    db.run("VACUUM docs")
    db.run("INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(500, 8, 4)")
    assert_fits(db, "docs", fit(db, "scanned"))


@cpu_only
def test_thousands_of_groups_spill_past_work_mem(cluster, db):
    """The rows are 38 MB, and the groups take turns."""
    db.make("docs", 150000, 64, index=False, logged=False)
    groups = """SELECT count(*), sum((m).inertia), sum((m).sizes[1] * g) FROM (
                    SELECT id % 3000 AS g, quarry.kmeans(v, 2) AS m FROM docs GROUP BY 1) groups"""
    db.run("SET quarry.processor = auto; SET work_mem = '200MB'; SET temp_file_limit = 0")
    count, inertia, sizes = db.rows(groups)[0]
    assert count == 3000
    assert cluster.engine is None, "small groups run in the backend"

    small = cluster.session()
    small.run("SET quarry.processor = auto; SET work_mem = '4MB'; SET enable_sort = off")
    small.run("SET max_parallel_workers_per_gather = 0")
    assert "HashAggregate" in str(small.rows(f"EXPLAIN {groups}"))
    before = peak = private_megabytes(small.pid)
    work = small.start(small.rows, groups)
    while not work.done():
        peak = max(peak, private_megabytes(small.pid))
        time.sleep(0.002)
    assert work.result() == [(count, pytest.approx(inertia, rel=1e-9), sizes)]
    assert peak < before + 16

    assert small.value("SELECT (quarry.kmeans(v, 8)).sizes FROM docs") == fit(db, "docs", "8")[0]
    assert small.last_job()["tiles_resident"] > 0, "large groups run in the engine"
    small.run("BEGIN; SET LOCAL temp_file_limit = '8MB'; SAVEPOINT tried")
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="temp_file_limit"):
        small.run(groups)
    small.run("ROLLBACK TO tried; RESET temp_file_limit")
    small.run("DECLARE open CURSOR FOR SELECT quarry.kmeans(v, 2) FROM docs GROUP BY id % 3000")
    small.run("FETCH open")
    assert temporary_bytes(db) > 30 * MB
    small.run("COMMIT")
    assert temporary_bytes(db) == 0


@cpu_only
def test_a_model_too_large_for_the_engine_is_an_error(cluster, db):
    cluster.reload(host_memory="32MB")
    db.make("docs", 6000, 300, index=False, logged=False)
    with pytest.raises(psycopg.errors.OutOfMemory, match="host_memory"):
        fit(db, "docs", "5000")
    assert sum(fit(db, "docs")[0]) == 6000


@cpu_only
def test_shards_return_states_through_postgres_fdw(cluster, db):
    db.make("docs", 3000, 8, index=False)
    db.run(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER shard FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
            host '{db.connection.info.host}', port '{cluster.port}', extensions 'quarry');
        CREATE USER MAPPING FOR PUBLIC SERVER shard OPTIONS (user 'postgres');
        CREATE FOREIGN TABLE remote (id bigint, v real[]) SERVER shard OPTIONS (table_name 'docs')
    """)
    start = db.value("SELECT quarry.kmeans_fit('remote', 8, max_iterations => 0)::text")
    step = f"""SELECT (quarry.kmeans_update(quarry.kmeans_merge(state))).sizes FROM (
        SELECT quarry.kmeans_step(v, '{start}') AS state FROM remote WHERE id < 999 UNION ALL
        SELECT quarry.kmeans_step(v, '{start}') FROM remote WHERE id >= 999) shards"""
    assert str(db.rows(f"EXPLAIN VERBOSE {step}")).count("SQL: SELECT quarry.kmeans_step") == 2
    assert db.value(step) == fit(db, "docs", "8, max_iterations => 0")[0]
