"""Frequent itemsets: published answers, little memory, several GPUs, cancels and restarts."""

import math
import os
import signal
from collections import defaultdict

import psycopg
import pytest
from harness import STRESS, Stopped, cpu_only, eventually, gpu_only, peak_megabytes

STRATEGIES = "SELECT enumvals FROM pg_settings WHERE name = 'quarry.reduction_strategy'"

# Basket i has item 100 p + i % p for each of these, so by the Chinese remainder theorem a set with
# items of different primes is in one basket of each run as long as their product.
PRIMES = (2, 3, 5, 7, 11, 13, 17)
CYCLE = 510510
RESIDUES = ", ".join(f"{100 * p} + i % {p}" for p in PRIMES)


def load(db, table, baskets):
    db.run(f"CREATE TABLE {table} (items text[])")
    with db.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for basket in baskets:
            copy.write_row([basket])


def count(db, call):
    return db.value(f"SELECT count(*) FROM quarry.{call}")


def make_residues(db, cycles):
    db.run(f"""CREATE VIEW residues AS
               SELECT ARRAY[{RESIDUES}] FROM (SELECT generate_series(1, {cycles * CYCLE}) i) i""")


def assert_residues(db, cycles):
    sets = [()]
    for prime in PRIMES:
        sets += [(*smaller, 100 * prime + i) for smaller in sets for i in range(prime)]
        sets = [items for items in sets if period(items) <= 250]
    expected = {items: cycles * CYCLE // period(items) for items in sets if items}
    found = db.rows("SELECT items::int[], count FROM quarry.frequent_itemsets('residues', 0.004)")
    assert {tuple(items): baskets for items, baskets in found} == expected


def period(items):
    return math.prod(item // 100 for item in items)


def test_the_published_answers(db, data):
    groceries = [line.split(",") for line in (data / "groceries.csv").read_text().splitlines()]
    load(db, "groceries", groceries)
    load(db, "chess", [line.split() for line in (data / "chess.dat").read_text().splitlines()])
    db.run("LOAD 'quarry'")
    for strategy in db.value(STRATEGIES):
        db.run(f"SET quarry.reduction_strategy = {strategy}")
        assert count(db, "frequent_itemsets('groceries', 0.01)") == 333
        assert count(db, "frequent_itemsets('groceries', 0.001)") == 13492
        assert count(db, "association_rules('groceries', 0.006, 0.25, max_consequent => 1)") == 463
        assert count(db, "association_rules('groceries', 0.001, 0.5, max_consequent => 1)") == 5668
        for support, itemsets in {0.9: 622, 0.8: 8227, 0.7: 48731}.items():
            assert count(db, f"frequent_itemsets('chess', {support})") == itemsets

    holders = defaultdict(set)
    for number, basket in enumerate(groceries):
        for item in basket:
            holders[item].add(number)
    for items, baskets, _ in db.rows("SELECT * FROM quarry.frequent_itemsets('groceries', 0.001)"):
        assert baskets == len(set.intersection(*(holders[item] for item in items)))


def test_baskets_that_fit_no_cache_are_spooled(cluster, db):
    """As codes they take 49 MB, and as ranks 28 MB."""
    cluster.reload(host_memory="32MB", device_memory="32MB")
    make_residues(db, 3)
    assert_residues(db, 3)
    job = db.last_job()
    assert (job["processor"], job["rows"]) == (cluster.processor, 3 * CYCLE)
    assert job["tiles_resident"] > 0
    assert job["tiles_streamed"] > 0
    db.run("SET temp_file_limit = '1MB'")
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="temp_file_limit"):
        assert_residues(db, 3)


@gpu_only
@pytest.mark.parametrize("device_memory", ["0", "32MB"])
def test_two_gpus_share_the_tiles(cluster, db, device_memory):
    cluster.reload(gpus="0,0", device_memory=device_memory)
    make_residues(db, 3)
    other = cluster.session()
    beside = other.start(assert_residues, other, 3)
    assert_residues(db, 3)
    beside.result()
    assert (db.last_job()["tiles_streamed"] > 0) == (device_memory != "0")
    assert db.value("SELECT count(*) FROM quarry.devices WHERE processor = 'gpu' AND usable") == 2


def test_too_low_a_support_is_an_error_within_the_memory_limit(cluster, db):
    cluster.reload(host_memory="64MB")
    db.run("CREATE TABLE wide AS SELECT ARRAY(SELECT generate_series(1, 1000)) AS items")
    assert count(db, "frequent_itemsets('wide', 1, max_size => 2)") == 1000 + 499500
    engine = cluster.engine
    before = peak_megabytes(engine)
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded) as raised:
        count(db, "frequent_itemsets('wide', 1)")
    assert "Raise min_support, or set max_size to 2 or less" in raised.value.diag.message_hint
    assert peak_megabytes(engine) < before + 64
    assert cluster.engine == engine


@cpu_only
@pytest.mark.fault
@pytest.mark.skipif(not STRESS, reason="it is too long for make test")
def test_a_small_search_blames_the_jobs_that_hold_the_memory(cluster, db):
    """Joins that wait for their last row fill the engine, one after another."""
    cluster.reload(host_memory="128MB")
    db.make("docs", 10000, 300, index=False, logged=False)
    db.run("""CREATE TABLE wide AS SELECT ARRAY(SELECT generate_series(1, 900)) AS items;
              CREATE TABLE asked AS TABLE docs LIMIT 1200""")
    db.close_gate(10000)
    waiting = "SELECT FROM pg_locks WHERE pid = %s AND NOT granted"

    def fill_and_search():
        for _ in range(60):
            if db.used_bytes("cpu") > 100 << 20:
                assert count(db, "frequent_itemsets('wide', 1, max_size => 2)") == 900 + 404550
            other = cluster.session()
            search = other.start(count, other, "knn_join('asked', 'gated')")
            eventually(lambda pid=other.pid, own=search: own.done() or db.rows(waiting, pid))

    with pytest.raises(psycopg.errors.OutOfMemory, match="open jobs hold"):
        fill_and_search()
    db.open_gate()


@cpu_only
def test_long_counting_shows_lets_others_by_and_can_be_cancelled(cluster, db):
    """Each of 36 million triples is in 60,000 baskets: seconds of work."""
    db.run("""CREATE TABLE slow AS SELECT ARRAY(SELECT generate_series(1, 600)) AS items;
              CREATE VIEW slower AS SELECT items FROM slow, generate_series(1, 60000);
              CREATE TABLE quick AS SELECT ARRAY[1, 2, 3] AS items""")
    miner = cluster.session()
    mining = miner.start(count, miner, "frequent_itemsets('slower', 1)")
    eventually(lambda: db.phase_of(miner) == [("frequent_itemsets", "counting", True)])
    assert count(db, "frequent_itemsets('quick', 1)") == 7
    db.cancel(miner, mining)
    eventually(lambda: db.used_bytes("cpu") < 4 << 20, seconds=20)


def test_writing_rules_shows_and_can_be_cancelled(cluster, db):
    """One basket of 20 items has 3.5 billion rules."""
    db.run("CREATE TABLE long AS SELECT ARRAY(SELECT generate_series(1, 20)) AS items")
    miner = cluster.session()
    mining = miner.start(count, miner, "association_rules('long', 1, 1, max_rules => NULL)")
    eventually(lambda: db.phase_of(miner) == [("association_rules", "writing", True)])
    db.cancel(miner, mining)


def test_the_answer_survives_the_loss_of_the_engine(cluster, db):
    make_residues(db, 1)
    db.rows("TABLE quarry.devices")
    miner, engine = cluster.session(), cluster.engine
    with Stopped(engine):
        mining = miner.start(assert_residues, miner, 1)
        waiting = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s"
        eventually(lambda: db.phase_of(miner) and db.value(waiting, miner.pid))
        os.kill(engine, signal.SIGKILL)
    mining.result()
