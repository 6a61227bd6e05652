"""Every kind of index under writers: among VACUUM and REINDEX, through crashes, and in copies."""

import contextlib
import random

import psycopg
import pytest
from harness import STRESS, Crowd, eventually, scaled
from kinds import Keeper, Reader, Writer, define_values, kinds_of, make_table
from psycopg import errors

pytestmark = pytest.mark.fault

ROWS = scaled(400, 12000)
DIMENSIONS = scaled(8, 200)


def make_docs(db):
    define_values(db, DIMENSIONS)
    make_table(db, "docs", ROWS)


def writers_on(cluster, database="postgres"):
    return [Writer(cluster.session(database), lane, 2) for lane in range(2)]


def assert_whole(db, writers):
    for writer in writers:
        writer.resume(db)
    Reader(db).compare_every_row()


def test_readers_match_a_scan_among_writers_vacuum_and_reindex(cluster, db, tell):
    make_docs(db)
    writers = writers_on(cluster)
    readers = [Reader(cluster.session(), seed) for seed in range(scaled(2, 3))]
    if STRESS:
        readers[2].session.run("SET quarry.processor = auto")
    with Crowd(*writers, *readers, Keeper(cluster.session(), reindex=True)) as crowd:
        # In little memory, the indexes of a long run keep evicting each other.
        for limit in ["256MB", "64MB"] * scaled(1, 5):
            cluster.configure(**{"quarry.host_memory": limit})
            cluster.control("reload")
            crowd.advance(len(kinds_of(db)), seconds=scaled(0, 60))
    assert_whole(db, writers)
    assert all(reader.index_scans for reader in readers)
    tell(f"transactions, comparisons and VACUUMs or REINDEXes, by session: {crowd.counts}")


class Loader:
    """Adds batches of rows with populate, enough for it to write whole pages."""

    BATCH = 1000

    def __init__(self, session):
        self.session = session
        self.batches = 0

    def __call__(self):
        self.session.run(f"""SELECT quarry.populate('loaded', {self.BATCH},
                                 '{{"id": "serial()", "n": "serial()"}}')""")
        self.batches += 1

    def resume(self, session):
        rows, last = session.rows("SELECT count(*), coalesce(max(id), 0) FROM loaded")[0]
        assert rows == last
        assert rows in (self.BATCH * self.batches, self.BATCH * (self.batches + 1))
        self.session, self.batches = session, rows // self.BATCH


def test_an_immediate_shutdown_amid_writes_builds_and_populate(new_cluster, tell):
    cluster = new_cluster()
    db = cluster.start().session()
    make_docs(db)
    make_table(db, "built", ROWS)
    make_table(db, "loaded", 0)
    writers, loader, dice = writers_on(cluster), Loader(cluster.session()), random.Random(1)
    indexes = [f"built_{kind.column}" for kind in kinds_of(db)]
    busy = "SELECT count(DISTINCT job) = 2 FROM quarry.activity WHERE pid = ANY (%s)"

    rounds = scaled(1, 20)
    for turn in range(rounds):
        builder = cluster.session()

        def build(builder=builder):
            builder.run(f"REINDEX INDEX {dice.choice(indexes)}")

        steps = [*writers, loader, build, Keeper(cluster.session(), reindex=True)]
        with Crowd(*steps, ends_with=[psycopg.OperationalError]) as crowd:
            crowd.advance(seconds=dice.uniform(0, scaled(0, 2)))
            if turn % 3 == 1:
                db.run("CHECKPOINT")
            pids = [builder.pid, loader.session.pid]
            crowd.until(lambda db=db, pids=pids: db.value(busy, pids))
            cluster.stop("immediate")

        # Without WAL for new files, a build is durable in another way.
        minimal = turn % 2 == 0 and STRESS
        cluster.configure(wal_level="minimal" if minimal else "replica", max_wal_senders=0)
        db = cluster.start().session()
        for (invalid,) in db.rows("SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid"):
            db.run(f"DROP INDEX {invalid}")
        for worker in [*writers, loader]:
            worker.resume(cluster.session())
        for table in ("docs", "built", "loaded"):
            Reader(db, turn, table).compare_every_row()
        if loader.batches > 10:
            db.run("TRUNCATE loaded")
            loader.batches = 0
    tell(f"{rounds} shutdowns")


def test_a_standby_is_right_while_the_primary_writes_and_once_it_leads(new_cluster, tell):
    primary = new_cluster()
    # A standby that lags would otherwise end the sessions that are in its way.
    primary.configure(wal_consistency_checking="generic", max_standby_streaming_delay=-1)
    primary.configure(hot_standby_feedback="on", wal_receiver_status_interval=1)
    db = primary.start().session()
    make_docs(db)
    standby = new_cluster(primary).start()
    writers = writers_on(primary)
    readers = [Reader(standby.session(), seed) for seed in range(2)]

    def read(reader):
        # Recovery may cancel a reader that is in its way.
        with contextlib.suppress(errors.SerializationFailure, errors.DeadlockDetected):
            reader()

    steps = [lambda reader=reader: read(reader) for reader in readers]
    with Crowd(*writers, Keeper(primary.session(), reindex=False)) as crowd:
        crowd.advance()
        with Crowd(*steps) as audience:
            audience.advance(len(kinds_of(db)), seconds=scaled(0, 60))
    written = db.value("SELECT pg_current_wal_insert_lsn()")
    db.run("CREATE TABLE flushes_the_log ()")
    replica = standby.session()
    eventually(lambda: replica.value("SELECT pg_last_wal_replay_lsn() >= %s", written), 300)
    assert_whole(replica, writers)

    # The readers and the cache stay through the promotion.
    standby.control("promote")
    for writer in writers:
        writer.resume(standby.session())
    with Crowd(*writers, *readers, Keeper(standby.session(), reindex=True)) as crowd:
        crowd.advance(3, seconds=scaled(0, 30))
    assert_whole(replica, writers)
    assert all(reader.index_scans for reader in readers)
    tell(f"comparisons, by session: {audience.counts}, and then {crowd.counts[2:4]}")


def test_a_database_and_its_copy_go_their_own_ways(cluster, db, tell):
    db.run("CREATE DATABASE original")
    original = cluster.session("original")
    original.run("CREATE EXTENSION quarry")
    make_docs(original)
    Reader(original).compare_every_row()
    original.close()
    db.run("CREATE DATABASE copy TEMPLATE original")

    writers = {name: writers_on(cluster, name) for name in ("original", "copy")}
    for writer in writers["copy"]:
        writer.dice.seed(f"copy {writer.own}")
    steps = [*writers["original"], *writers["copy"]]
    steps += [Reader(cluster.session(name)) for name in writers]
    steps += [Keeper(cluster.session(name), reindex=False) for name in writers]
    with Crowd(*steps) as crowd:
        crowd.advance(3, seconds=scaled(0, 45))
    for name, own in writers.items():
        assert_whole(cluster.session(name), own)
    assert writers["original"][0].committed != writers["copy"][0].committed
    tell(f"transactions, comparisons and VACUUMs, by session: {crowd.counts}")
