"""Decision trees: real data, Graphviz, little memory, several GPUs, cancels and restarts."""

import os
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import datasets
import psycopg
import pytest
from harness import Stopped, cpu_only, eventually, gpu_only
from psycopg.types.json import Jsonb


def fit(db, source, target="class", options="patience => 30"):
    return db.value(f"SELECT quarry.tree_fit('{source}', '{target}', {options})")


def make_board(db, rows):
    """Each row takes 44 bytes as it is sent, and 40 in a tile."""
    db.run(f"""CREATE VIEW board AS SELECT (b).*, 0.5 AS a, 7::numeric AS b
               FROM (SELECT quarry.generate_chessboard({rows}, 1) AS b OFFSET 0) rows""")


@cpu_only
def test_real_data_is_predicted_about_as_well_as_by_cart(db, data):
    """scikit-learn's CART, pruned by cross-validation, has 98.2%, 96.3% and 79.1%."""
    for table, target, key, least, most_leaves in (
        ("bank", "class", "id", 0.972, 20),
        ("penguins", "species", "id", 0.953, 8),
        ("telco", "churn", "hashtext(customerid)", 0.781, 15),
    ):
        getattr(datasets, table)(db, data)
        right = rows = 0
        for fold in range(5):
            for view, test in ("train", "<>"), ("test", "="):
                db.run(f"""CREATE OR REPLACE VIEW {table}_{view} AS
                           SELECT * FROM {table} WHERE abs({key} % 5) {test} {fold}""")
            tree = fit(db, f"{table}_train", target, "max_generations => 30")
            assert tree["leaves"] <= most_leaves
            score = f"SELECT * FROM quarry.tree_score(%s, '{table}_test')"
            for actual, predicted, count in db.rows(score, Jsonb(tree)):
                rows += count
                right += count * (actual == predicted)
        assert right / rows >= least, table


@cpu_only
def test_notices_come_once_though_the_rows_are_read_again(db):
    db.run("""CREATE VIEW late AS SELECT CASE i WHEN 100 THEN 2147483647 ELSE i END AS n,
              md5(i::text) AS hash, CASE WHEN i > 2 THEN i = 100 END AS class
              FROM generate_series(1, 100) i""")
    notices = []
    db.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert fit(db, "late")["accuracy"] == 1
    assert notices == [
        'skipped 2 rows where "class" is NULL',
        'left out "hash", for having too many different values',
    ]
    db.run("CREATE VIEW days AS SELECT n % 2 AS odd, date '2024-01-01' + n % 21 AS class FROM late")
    notices.clear()
    fit(db, "days")
    assert notices == ['took the 21 different values of "class" for classes']


@cpu_only
@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_names_and_values_as_they_are(db):
    classes = ['say "hi"]; x [label="', "back\\N\\", "&lt;<b>"]
    db.run('CREATE TABLE odd ("a""b" text, class text)')
    for value, label in zip("pqr", classes, strict=True):
        db.run("INSERT INTO odd VALUES (%s, %s)", value, label)
    dot = db.value("SELECT quarry.tree_dot(quarry.tree_fit('odd', 'class'))")
    svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert not svg.stderr
    texts = [text.text for text in ElementTree.fromstring(svg.stdout).findall(".//{*}text")]
    assert set(classes) < set(texts)
    assert sum(text.startswith('"a""b" = \'') for text in texts) == 2


def test_rows_that_fit_no_cache_give_the_same_tree(cluster, db):
    make_board(db, 600_000)
    options = "max_generations => 12"
    db.run("SET quarry.processor = cpu")
    expected = fit(db, "board", options=options)
    assert db.last_job()["tiles_streamed"] == 0
    db.run("RESET quarry.processor")
    cluster.reload(host_memory="32MB", device_memory="32MB")
    assert fit(db, "board", options=options) == expected
    job = db.last_job()
    assert (job["processor"], job["rows"]) == (cluster.processor, 600_000)
    assert job["tiles_resident"] > 0
    assert job["tiles_streamed"] > 0
    db.run("SET temp_file_limit = '1MB'")
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="temp_file_limit"):
        fit(db, "board", options=options)


@gpu_only
@pytest.mark.parametrize("device_memory", ["0", "32MB"])
def test_two_gpus_give_the_tree_of_the_cpu(cluster, db, device_memory):
    cluster.reload(gpus="0,0", device_memory=device_memory)
    make_board(db, 1_000_000)
    other = cluster.session()
    beside = other.start(fit, other, "board")
    tree = fit(db, "board")
    assert db.last_job()["processor"] == "gpu"
    assert (db.last_job()["tiles_streamed"] > 0) == (device_memory != "0")
    assert db.value("SELECT count(*) FROM quarry.devices WHERE processor = 'gpu' AND usable") == 2
    db.run("SET quarry.processor = cpu")
    assert tree == beside.result() == fit(db, "board")
    assert (tree["leaves"], tree["accuracy"]) == (9, 1)


def test_an_evolution_shows_lets_others_by_and_can_be_cancelled(cluster, db):
    make_board(db, 20_000)
    fitter = cluster.session()
    endless = "max_generations => 2000000000, patience => 2000000000"
    fitting = fitter.start(fit, fitter, "board", "class", endless)
    eventually(lambda: db.phase_of(fitter) == [("tree_fit", "evolving", True)])
    assert fit(db, "board", options=f"{endless}, time_limit => '0.2 s'")["stopped"] == "time_limit"
    db.cancel(fitter, fitting)
    eventually(lambda: db.used_bytes("cpu") < 4 << 20, seconds=20)


def test_the_tree_survives_the_loss_of_the_engine(cluster, db):
    make_board(db, 2000)
    expected = fit(db, "board")
    fitter, engine = cluster.session(), cluster.engine
    with Stopped(engine):
        fitting = fitter.start(fit, fitter, "board")
        waiting = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s"
        eventually(lambda: db.phase_of(fitter) and db.value(waiting, fitter.pid))
        os.kill(engine, signal.SIGKILL)
    assert fitting.result() == expected
