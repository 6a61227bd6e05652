"""GloVe's word vectors, against answers that owe nothing to quarry."""

import numpy as np
import pytest


def load_words(connection, data):
    connection.execute("CREATE TABLE words (word text PRIMARY KEY, v real[])")
    with connection.cursor().copy("COPY words FROM STDIN") as copy:
        for line in (data / "glove-50d.txt").read_text().splitlines():
            word, *values = line.split(" ")
            copy.write_row((word, "{" + ",".join(values) + "}"))


@pytest.fixture(scope="module")
def brute_force(data):
    """Each word's ten nearest others, in float64, from the values as they are stored."""
    lines = [line.split(" ") for line in (data / "glove-50d.txt").read_text().splitlines()]
    units = np.array([values for _, *values in lines], np.float32).astype(np.float64)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    nearest = []
    for row, cosines in enumerate(units @ units.T):
        distances = 1 - cosines
        distances[row] = np.inf
        ten = sorted(np.argpartition(distances, 10)[:10], key=distances.__getitem__)
        nearest += [(lines[row][0], lines[i][0], distances[i]) for i in ten]
    return nearest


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
