"""GloVe's word vectors, against answers that owe nothing to quarry."""

import psycopg
import pytest

DIMENSIONS = 50


def load_words(connection, data):
    connection.execute("CREATE TABLE words (word text PRIMARY KEY, v real[])")
    with connection.cursor().copy("COPY words FROM STDIN") as copy:
        for line in (data / "glove-50d.txt").read_text().splitlines():
            word, *values = line.split(" ")
            copy.write_row((word, "{" + ",".join(values) + "}"))


@pytest.fixture(scope="module")
def brute_force(data):
    """Each word's ten nearest others, in float8 and plain SQL."""
    columns = range(1, DIMENSIONS + 1)
    with psycopg.connect() as connection, connection.transaction(force_rollback=True):
        load_words(connection, data)
        connection.execute(f"""
            CREATE TABLE unit AS SELECT word, {", ".join(f"v[{i}] / n AS x{i}" for i in columns)}
            FROM words, LATERAL (SELECT sqrt(sum(x * x)) AS n FROM unnest(v::float8[]) x) norm""")
        return connection.execute(f"""
            SELECT a.word, n.* FROM unit a, LATERAL (
                SELECT b.word, 1 - ({" + ".join(f"a.x{i} * b.x{i}" for i in columns)})
                FROM unit b WHERE b.word <> a.word ORDER BY 2 LIMIT 10) n""").fetchall()


@pytest.mark.parametrize("indexed", [True, False])
def test_the_self_join_equals_a_brute_force(db, data, brute_force, indexed):
    load_words(db.connection, data)
    if indexed:
        db.run("CREATE INDEX ON words USING quarry (v) INCLUDE (word)")
        db.run("VACUUM words")
    found = db.rows("""SELECT query_id, id, distance FROM quarry.knn_join_as(
                           NULL::text, NULL::text, 'words', 'words', exclude_self => true)""")
    assert len(found) == 50500
    # Queries come in the order of the heap. A stable sort keeps each one's rows in theirs.
    by_query = (sorted(rows, key=lambda row: row[0]) for rows in (found, brute_force))
    for ours, theirs in zip(*by_query, strict=True):
        assert ours[:2] == theirs[:2]
        assert abs(ours[2] - theirs[2]) < 1e-14


def test_the_nearest_words_to_king(db, data):
    load_words(db.connection, data)
    db.run("CREATE INDEX ON words USING quarry (v)")
    assert (
        db.rows("""SELECT id, round((1 - distance)::numeric, 4)::float8 FROM quarry.knn_as(
                          NULL::text, 'words', (SELECT v FROM words WHERE word = 'king'), 4)""")
        == [
            ("king", 1),
            ("prince", 0.8236),
            ("queen", 0.7839),
            ("ii", 0.7746),
        ]
    )
