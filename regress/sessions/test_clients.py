"""Many clients at once, several GPUs, and where a job's time goes."""

import psycopg
from harness import Stopped, eventually, gpu_only, peak_megabytes

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'Extension' AND pid = ANY (%s)"
TIMES = ("allocation_ms", "transfer_ms", "compute_ms", "waiting_ms")


def all_at_once(cluster, db, calls):
    """Starts (session, method, arguments...) so that the engine finds them all at its door."""
    with Stopped(cluster.engine):
        started = [session.start(*call) for session, *call in calls]
        eventually(lambda: db.value(WAITING, [call[0].pid for call in calls]) == len(calls))
    return started


def make_ties(db):
    """Each query must score a third of the rows, which makes a pass last."""
    db.make("docs", 20000, 300, index=False, logged=False)
    db.run("""INSERT INTO docs SELECT i, array_fill(1::real, ARRAY[300])
              FROM generate_series(20001, 30000) i;
              CREATE INDEX docs_index ON docs USING quarry (v) INCLUDE (id)""")
    return [
        str([1 + (i % seed) / 100 for i in range(300)]).translate({91: "{", 93: "}"})
        for seed in range(2, 8)
    ] + [db.vector(seed, 300) for seed in range(6)]


def test_queries_that_wait_together_share_a_pass(cluster, db):
    queries = make_ties(db)
    sessions = [cluster.session() for _ in queries]
    calls = [
        (session, session.scan if i % 3 == 0 else session.knn, "docs", query, 5 + 4 * i)
        for i, (session, query) in enumerate(zip(sessions, queries, strict=True))
    ]
    expected = [db.sorted(*call[2:]) for call in calls]

    def shared():
        assert [answer.result() for answer in all_at_once(cluster, db, calls)] == expected
        return max(session.last_job()["batch_size"] for session in sessions) > 2

    # All is cached; then the copy, but not all the values.
    for memory in ("200MB", "44MB"):
        cluster.reload(host_memory=memory)
        db.knn("docs", queries[-1])
        assert db.last_job()["batch_size"] == 1
        eventually(shared)


def test_cancels_among_busy_clients_hurt_nobody_else(cluster, db):
    queries = make_ties(db)[3:9]
    expected = [db.sorted("docs", query) for query in queries]
    db.knn("docs", queries[0])
    engine = cluster.engine

    def ask(session, i):
        cancels = 0
        for round_ in range(25):
            timeout = 1 + round_ % 8 if i % 2 else 0
            try:
                found = session.run(f"""SET LOCAL statement_timeout = {timeout};
                                        SELECT * FROM quarry.knn('docs', '{queries[i]}')""")
                found.nextset()
                assert found.fetchall() == expected[i]
            except psycopg.errors.QueryCanceled:
                cancels += 1
        return cancels

    def some_were_cancelled():
        sessions = [cluster.session() for _ in queries]
        cancels = [work.result() for work in [s.start(ask, s, i) for i, s in enumerate(sessions)]]
        for session in sessions:
            session.close()
        assert not any(cancels[::2])
        return any(cancels)

    eventually(some_were_cancelled)
    assert cluster.engine == engine
    db.assert_exact("docs", queries[0])


def test_a_similarity_join_returns_more_than_memory_holds_and_can_be_cancelled(cluster, db):
    cluster.reload(host_memory="32MB")
    db.make("docs", 1000, 8)
    db.run("SET work_mem = '1MB'; SELECT FROM quarry.similarity_join('docs', 'docs', 0.001)")
    before = [peak_megabytes(pid) for pid in (db.pid, cluster.engine)]
    totals = "SELECT count(*), sum(query_id * id) FROM quarry.similarity_join('docs', 'docs', 2)"
    assert db.rows(totals) == [(1000**2, (1000 * 1001 // 2) ** 2)]  # 48 MB as hits
    for pid, peak in zip((db.pid, cluster.engine), before, strict=True):
        assert peak_megabytes(pid) - peak < 24

    db.make("large", 50000, 8)
    joiner = cluster.session()
    join = joiner.start(joiner.run, "SELECT FROM quarry.similarity_join('large', 'large', 2)")
    shown = "SELECT job FROM quarry.activity WHERE phase = 'returning pairs'"
    assert eventually(lambda: db.rows(shown)) == [("similarity_join",)]
    db.cancel(joiner, join)


def test_a_jobs_time_is_told_by_kind(cluster, db, processor):
    cluster.reload(device_memory="32MB")
    db.make("docs", 20000, 300, logged=False)
    for sql in (
        f"SELECT quarry.knn('docs', '{db.vector(1, 300)}')",
        "SELECT quarry.kmeans_fit('docs', 20)",
    ):
        db.run(sql)
        job = db.last_job()
        assert min(job[part] for part in TIMES) >= 0
        assert job["allocation_ms"] > 0
        assert job["compute_ms"] > 0
        assert (job["transfer_ms"] > 0) == (processor == "gpu")
        assert job["allocation_ms"] + job["compute_ms"] + job["waiting_ms"] <= job["milliseconds"]


@gpu_only
def test_every_kind_of_job_streams_to_both_gpus_and_answers_as_one_does(cluster, db):
    db.make("docs", 120000, 300)
    db.make("queries", 40, 300, seed=1, index=False)
    db.run("""CREATE VIEW loose AS SELECT * FROM docs WHERE id <= 50000;
              CREATE TABLE baskets AS SELECT ARRAY(SELECT i FROM generate_series(2, 60) i
                                                   WHERE n % i < 1 + i / 2) AS items
              FROM generate_series(1, 600000) n;
              CREATE TABLE trees AS SELECT i AS id, quarry.to_tensor(format(
                  '(a%s b%s) c%s (d%s e%s) (f g%s)', i % 7, i % 11, i % 13, i % 17, i % 19, i)) AS v
              FROM generate_series(1, 50000) i;
              CREATE INDEX ON trees USING quarry (v)""")
    db.run("CREATE TABLE model AS SELECT quarry.kmeans_fit('queries', 8) AS m")
    jobs = [
        f"SELECT * FROM quarry.knn('docs', '{db.vector(1, 300)}')",
        "SELECT * FROM quarry.knn_join('queries', 'docs')",
        "SELECT * FROM quarry.knn_join('queries', 'loose')",
        "SELECT * FROM quarry.similarity_join('queries', 'docs', 0.45) ORDER BY 1, 2",
        "SELECT * FROM quarry.tensor_search('trees', quarry.to_tensor('(a1 b2) c3 (f g77)'))",
        "SELECT round(((quarry.kmeans_fit('docs', 20)).inertia / 1e3)::numeric)",
        "SELECT a.* FROM model, quarry.kmeans_assign('loose', m) a ORDER BY id",
        "SELECT * FROM quarry.frequent_itemsets('baskets', 0.4) f ORDER BY f::text",
    ]
    cluster.reload(gpus="0", device_memory="24MB")
    expected = [db.rows(job) for job in jobs]
    assert all(expected)

    cluster.reload(gpus="0,0")
    streamed = "SELECT streamed_bytes FROM quarry.devices WHERE processor = 'gpu'"
    for job, rows in zip(jobs, expected, strict=True):
        before = db.rows(streamed)
        for _ in range(2):
            assert db.rows(job) == rows, job
        assert [now > then for now, then in zip(db.rows(streamed), before, strict=True)] == [
            True
        ] * 2, job
