"""Models of real data, and models among other sessions."""

import itertools
import re
import statistics
from bisect import bisect
from pathlib import Path

import datasets
import psycopg
import pytest
from harness import eventually
from release import RELEASES, client, read

ROWS = """CREATE TABLE {table} AS SELECT id, id % 7 AS a, 'b' || id % 49 AS b, id % 1000 / 10.0 AS c
    FROM generate_series(1, {rows}) id"""


def load_lines(cluster, path):
    """With the command that the docs give."""
    page = (Path(__file__).parents[2] / "docs/cognitive.md").read_text()
    copy = re.sub(r"FROM '.*?'", f"FROM '{path}'", re.search(r"^\\copy .*", page, re.MULTILINE)[0])
    client(cluster, "psql", "-Xc", "CREATE TABLE lines (line text)", "-c", copy)


def notices_of(db, sql):
    with db.messages() as notices:
        db.run(sql)
    return notices


def withheld(db, table, key, label):
    """For each of five seeds, every row's label beside those of its ten nearest rows."""
    db.run(f"CREATE TABLE blind AS TABLE {table}; ALTER TABLE blind DROP {label}")
    for seed in range(5):
        db.run(f"SELECT quarry.train('m', 'blind', NULL, '{key}', seed => {seed}, replace => true)")
        yield db.rows(f"""
            WITH keys AS (SELECT token, {label} FROM {table} JOIN m ON token = '{key}=' || {key})
            SELECT a.{label}, array_agg(b.{label} ORDER BY rank)
            FROM (SELECT * FROM quarry.knn_join_as(NULL::text, NULL::text, 'm', 'm', 10,
                                                   exclude_self => true)) n
            JOIN keys a ON a.token = query_id JOIN keys b ON b.token = n.id GROUP BY a.token, 1""")


def assert_median_reaches(least, scores):
    """Of five scores, which are computed only until three have."""
    assert len(list(itertools.islice((score for score in scores if score >= least), 3))) == 3


def test_penguins_are_like_those_of_their_species(db, data):
    datasets.penguins(db, data)
    accuracies = (
        statistics.mean(statistics.mode(near) == own for own, near in rows)
        for rows in withheld(db, "penguins", "id", "species")
    )
    assert_median_reaches(0.945, accuracies)


def test_customers_who_leave_are_like_others_who_do(db, data):
    def area_under_curve(rows):
        left, stayed = (
            [near.count("Yes") for own, near in rows if own == o] for o in ("Yes", "No")
        )
        wins = sum(
            left.count(a) * stayed.count(b) * ((a > b) + (a == b) / 2)
            for a in range(11)
            for b in range(11)
        )
        return wins / len(left) / len(stayed)

    datasets.telco(db, data)
    areas = map(area_under_curve, withheld(db, "telco", "customerid", "churn"))
    assert_median_reaches(0.811, areas)


def test_chinooks_artists_are_alike_by_genre_and_its_customers_by_purchases(db, data):
    datasets.chinook(db, data)
    db.run("""SELECT quarry.train_tables('m', array_agg(oid::regclass)) FROM pg_class
              WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace""")
    share = db.value("""
        WITH main AS (SELECT artist_id::text AS id, mode() WITHIN GROUP (ORDER BY genre_id) AS genre
                      FROM album JOIN track USING (album_id) GROUP BY 1)
        SELECT avg((a.genre = b.genre)::int)
        FROM main a, quarry.most_similar('m', 'artist.artist_id=' || a.id, 3) s, main b
        WHERE b.id = s.value""")
    assert share > 0.6  # 0.18 by chance
    nearest, anyone = db.rows("""
        WITH bought AS (SELECT DISTINCT customer_id::text AS id, album_id
                        FROM invoice JOIN invoice_line USING (invoice_id)
                             JOIN track USING (track_id)),
             shared AS (SELECT a.id, b.id AS other, count(*)
                        FROM bought a JOIN bought b USING (album_id) GROUP BY 1, 2)
        SELECT avg(coalesce(count, 0)) FILTER (WHERE rank = 1), avg(coalesce(count, 0))
        FROM customer
             CROSS JOIN quarry.most_similar('m', 'customer.customer_id=' || customer_id, 99)
             WITH ORDINALITY s (token, value, similarity, rank)
             LEFT JOIN shared ON (id, other) = (customer_id::text, value)""")[0]
    assert nearest > 2 * anyone


def test_glove_answers_the_published_analogies(cluster, db, data):
    load_lines(cluster, data / "glove-50d.txt")
    db.run("SELECT quarry.import_model('glove', 'lines')")
    words = {word for (word,) in db.rows("SELECT token FROM glove")}
    assert len(words) == 5050
    assert {'"', ",", "'s"} <= words
    assert db.rows("""SELECT token, round(similarity::numeric, 4)::float8
        FROM quarry.most_similar('glove', 'king', 3)""") == [
        ("prince", 0.8236),
        ("queen", 0.7839),
        ("ii", 0.7746),
    ]

    lines = (data / "questions-words.txt").read_text().lower().splitlines()
    questions = [line for line in lines if words.issuperset(line.split())]
    asked = "FROM unnest(%s::text[]) line, string_to_array(line, ' ') q"
    assert db.rows(
        f"""SELECT count(*) FILTER (WHERE token = q[4]), count(*) {asked},
            quarry.analogy('glove', q[1], q[2], q[3], 1)""",
        questions,
    ) == [(1942, 3006)]

    for a, b, c, _ in map(str.split, questions[::150]):
        expected = db.rows(
            """SELECT x.token FROM glove x, glove a, glove b, glove c
               WHERE (a.token, b.token, c.token) = (%s, %s, %s)
                 AND x.token NOT IN (a.token, b.token, c.token)
               ORDER BY (2 - (x.vector <=> b.vector)) * (2 - (x.vector <=> c.vector))
                        / (2 - (x.vector <=> a.vector) + 2e-6) DESC LIMIT 10""",
            a,
            b,
            c,
        )
        found = "SELECT token FROM quarry.analogy('glove', %s, %s, %s, method => '3cosmul')"
        assert db.rows(found, a, b, c) == expected


def test_a_file_from_windows_loads_with_notices(cluster, db, tmp_path):
    text = '\ufeff4 2\r\n"\t1\t2 \r\n\r\n\\. 3 4\r\n猫 5 6\r\n" 7 8\r\n\\N 9 0\r\n'
    (tmp_path / "words.vec").write_bytes(text.encode())
    load_lines(cluster, tmp_path / "words.vec")
    assert notices_of(db, "SELECT quarry.import_model('m', 'lines')") == [
        'kept the first of each repeated word, and skipped 1 line: """ on line 6'
    ]
    assert dict(db.rows("SELECT token, vector FROM m")) == {
        '"': [1, 2],
        "\\.": [3, 4],
        "猫": [5, 6],
        "\\N": [9, 0],
    }
    db.run("CREATE VIEW keyless AS SELECT 1 AS a, 2 AS b FROM lines")
    assert notices_of(db, "SELECT quarry.train('k', 'keyless')") == [
        '"keyless" has no key, so its rows get no tokens; name one with key_column'
    ]


def test_what_is_ignored_gets_one_notice_in_each_statement(db):
    db.run(ROWS.format(table="t", rows=100))
    db.run("SELECT quarry.train('m', 't', epochs => 1)")
    assert notices_of(db, "SELECT quarry.embed_row('m', t) FROM t") == []
    rows = "(SELECT -id AS id, upper(b) AS b, c * 1000 AS c, a AS aa FROM t) r"
    for _ in range(2):
        assert notices_of(
            db, f"SELECT quarry.embed_row('m', r), quarry.embed_row('m', r) FROM {rows}"
        ) == [
            'embed_row ignores the column "aa", which model "m" was not trained on',
            'embed_row ignores the value "B1" in column "b", which model "m" does not have',
        ]
    db.run("CREATE VIEW pairs AS SELECT b, -id AS film FROM t; SELECT quarry.train('p', 'pairs')")
    assert notices_of(db, "SELECT quarry.recommend('p', b, 'film') FROM t") == [
        'recommend sees only the bins of column "film"'
    ]
    db.run("CREATE TABLE lines AS VALUES ('3 2'), ('a 1 2'), ('  3 4'), ('b 5 6')")
    assert notices_of(db, "SELECT quarry.import_model('w', 'lines')") == [
        "skipped 1 line whose word is only a space, starting with line 3"
    ]


def test_a_refresh_tells_of_drift_and_of_roles_that_gain_by_it(db):
    db.run(ROWS.format(table="t", rows=1000))
    db.run("SELECT quarry.train('m', 't', epochs => 1)")
    refresh = "SELECT quarry.refresh_model('m', 't')"
    db.run("INSERT INTO t SELECT -id, a, b, c FROM t; INSERT INTO t VALUES (0, 1, 'new', 1e12)")
    assert notices_of(db, refresh) == []
    db.run("UPDATE t SET c = c + 60; UPDATE t SET b = 'new' WHERE id > 500")
    db.run("GRANT SELECT ON m TO pg_monitor")
    assert notices_of(db, refresh) == [
        'model "m" stays granted to pg_monitor, who may not be able to read all that it is made '
        "from",
        'the values of "b", "c" have drifted from those that model "m" was trained on',
    ]


def test_a_refresh_waits_for_another_and_lets_readers_in(cluster, db):
    db.run(ROWS.format(table="t", rows=100))
    db.run("SELECT quarry.train('m', 't', epochs => 1); INSERT INTO t VALUES (0, 1, 'b1', 1)")
    first, second = cluster.session(), cluster.session()
    refresh = "SELECT quarry.refresh_model('m', 't')"
    first.run("BEGIN")
    assert first.value(refresh) == 1
    waiting = second.start(second.value, refresh)
    eventually(lambda: db.value("SELECT pg_blocking_pids(%s)", second.pid))
    assert db.value("SELECT quarry.embedding('m', 'id=0')") is None
    first.run("COMMIT")
    assert waiting.result() == 0
    assert db.value("SELECT quarry.commonality('m', 'id=0')") > 0


def test_a_model_of_format_1_keeps_its_vectors_until_it_is_replaced(db):
    tables = read(RELEASES / "0.1.0.json.xz")["tables"]
    for name in ("pets", "habits"):
        db.run(f"CREATE TABLE {name} ({tables[name][0]})")
        db.run(f"INSERT INTO {name} SELECT * FROM unnest(%s::text[]::{name}[])", tables[name][1])
    db.run("CREATE VIEW tokens AS SELECT token FROM habits")
    error = """SELECT max(quarry.embed_row('habits', p) <-> quarry.embedding('habits', 'id=' || id))
               FROM pets p"""
    assert db.value(error) < 1e-5
    newer = [
        "SELECT quarry.commonality_of('habits', p) FROM pets p",
        "SELECT quarry.explain_commonality('habits', p) FROM pets p",
        "SELECT quarry.recommend('habits', 'id=1', 'coat')",
        "SELECT quarry.refresh_model('habits', 'pets')",
    ]
    for query in newer:
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="replace => true"):
            db.run(query)
    db.run("SELECT quarry.train('habits', 'pets', replace => true)")
    assert db.value(error) < 1e-5
    assert all(db.rows(query) for query in newer)
    assert db.value("SELECT count(*) FROM tokens") > 90


def test_misread_blocks_of_pages_are_unusual(db, data):
    """IsolationForest's area under the curve is 0.89."""
    header, *lines = (data / "page-blocks.csv").read_text().splitlines()
    db.run(f"CREATE TABLE blocks ({header.replace(',', ' float8,')} float8)")
    with db.connection.cursor().copy("COPY blocks FROM STDIN (FORMAT csv)") as copy:
        copy.write("\n".join(lines))
    db.run("SELECT quarry.train('m', 'blocks', %s, epochs => 1)", header.split(",")[2:])
    scores = "SELECT quarry.commonality('m', 'id=' || id) FROM blocks WHERE anomaly = %s ORDER BY 1"
    usual, odd = db.rows(scores, 0), db.rows(scores, 1)
    assert 1 - statistics.mean(bisect(usual, own) for own in odd) / len(usual) > 0.88


def test_a_model_goes_through_a_dump_without_its_source(cluster, db):
    db.run(ROWS.format(table="t", rows=500))
    db.run("SELECT quarry.train('m', 't', dimensions => 8, epochs => 2)")
    db.run("DROP TABLE t")
    db.run("CREATE DATABASE restored")
    dump = client(cluster, "pg_dump", "--no-comments")
    client(cluster, "psql", "-Xv", "ON_ERROR_STOP=1", "restored", input=dump)
    query = """SELECT *, quarry.commonality('m', token), quarry.token('m', 'c', '12.34')
               FROM quarry.most_similar('m', 'c=3', 5, 'id')"""
    assert len(db.rows(query)) == 5
    assert cluster.session("restored").rows(query) == db.rows(query)


def test_a_call_site_sees_what_other_sessions_do(cluster, db):
    db.run("""CREATE TABLE lines AS VALUES ('a 1 0'), ('b 1 0');
              SELECT quarry.import_model('m', 'lines');
              CREATE ROLE reader LOGIN; GRANT SELECT ON m TO reader;
              CREATE FUNCTION ask() RETURNS float8 LANGUAGE plpgsql
                  AS $$ BEGIN RETURN quarry.similarity('m', 'a', 'b'); END $$""")
    reader = cluster.session(user="reader")
    reader.run("BEGIN")
    assert reader.value("SELECT ask()") == 1
    db.run("UPDATE m SET vector = '{-1,0}' WHERE token = 'b'")
    assert reader.value("SELECT ask()") == -1
    db.run("REVOKE SELECT ON m FROM reader")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        reader.run("SELECT ask()")
    reader.run("ROLLBACK")

    db.run("GRANT SELECT ON m TO reader")
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run("""UPDATE lines SET column1 = 'b 0 1' WHERE column1 = 'b 1 0';
              SELECT quarry.import_model('m', 'lines', true)""")
    assert reader.value("SELECT ask()") == 0
    assert reader.rows("SELECT * FROM quarry.most_similar('m', 'a')") == [("b", "b", 0)]


def test_training_shows_progress_lets_readers_in_and_can_be_cancelled(cluster, db):
    db.run(ROWS.format(table="t", rows=20_000))
    db.run("SELECT quarry.train('m', 't', dimensions => 4, epochs => 1)")
    trainer = cluster.session()
    training = trainer.start(
        trainer.run, "SELECT quarry.train('m', 't', epochs => 100000, replace => true)"
    )
    progress = "SELECT job, total FROM quarry.activity WHERE phase = 'training' AND done > 0"
    assert eventually(lambda: db.rows(progress)) == [("train", 60_000 * 100_000)]
    assert db.value("SELECT cardinality(quarry.embedding('m', 'id=1'))") == 4
    db.cancel(trainer, training)
    assert trainer.value("SELECT count(*) FROM quarry.most_similar('m', 'id=1')") == 10


def test_a_model_may_outgrow_the_memory_of_the_backend_and_of_the_engine(cluster, db):
    db.run("""CREATE TABLE t AS SELECT id, id % 5 AS a, id % 30000 || 'b' AS b
              FROM generate_series(1, 100000) id""")
    db.run("LOAD 'quarry'; SET maintenance_work_mem = '2MB'")
    cluster.reload(host_memory="32MB")
    with pytest.raises(psycopg.errors.OutOfMemory, match="host_memory"):
        db.run("SELECT quarry.train('m', 't', dimensions => 400)")
    train = "SELECT quarry.train('m', 't', '{a}', dimensions => 100, epochs => 1)"
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="temp_file_limit"):
        db.run(f"SET LOCAL temp_file_limit = '1MB'; {train}")
    db.run(train)
    assert db.value("SELECT count(*) FROM m") == 100_005
    for among, k in [("a", 5), ("id", 9)]:
        assert db.rows(
            "SELECT token FROM quarry.least_similar('m', 'id=5', 9, %s)", among
        ) == db.rows(
            f"""SELECT token FROM m WHERE column_name = '{among}'
                ORDER BY vector <=> quarry.embedding('m', 'id=5') DESC, ctid LIMIT {k}"""
        )


def test_similarity_runs_in_workers_only_where_they_can_read_the_model(db):
    db.run(ROWS.format(table="t", rows=3000))
    db.run("""SELECT quarry.train('m', 't', epochs => 1);
              CREATE TEMP TABLE own AS TABLE m;
              CREATE VIEW seen AS TABLE m;
              GRANT SELECT ON t, m TO PUBLIC""")
    query = "SELECT sum(quarry.similarity('{}', 'id=' || id, 'a=1')::numeric) FROM t"
    expected = db.value(query.format("m"))
    assert 0 < expected < 3000
    db.run(f"""SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;
               SET parallel_leader_participation = off; PREPARE kept AS {query.format("m")}""")

    def in_workers(statement):
        assert db.value(statement) == expected
        return "parallel_similarity" in str(db.rows(f"EXPLAIN VERBOSE {statement}"))

    assert in_workers("EXECUTE kept")
    assert "Partial Aggregate" in str(db.rows("EXPLAIN EXECUTE kept"))
    assert not in_workers(query.format("own"))
    assert not in_workers(query.format("seen"))
    for change in [
        "ALTER TABLE m ENABLE ROW LEVEL SECURITY",
        "CREATE TEMP TABLE child () INHERITS (m)",
        "REVOKE ALL ON FUNCTION quarry.parallel_similarity FROM PUBLIC; SET ROLE pg_monitor",
    ]:
        db.run(f"BEGIN; {change}")
        assert not in_workers("EXECUTE kept"), change
        db.run("ROLLBACK")
        assert in_workers("EXECUTE kept"), change

    db.run("REVOKE ALL ON FUNCTION quarry.similarity FROM PUBLIC")
    assert in_workers("EXECUTE kept")
    db.run("SET ROLE pg_monitor")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="function similarity"):
        db.run("EXECUTE kept")
