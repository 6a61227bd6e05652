"""What one pgTAP session cannot show of tensors: encodings, binary input and cancelling."""

import struct

import psycopg
import pytest
from harness import cpu_only, eventually

pytestmark = cpu_only


def test_a_tensor_is_the_same_in_every_encoding(cluster, db):
    made = """SELECT quarry.to_tensor('ÉCOLE ("Über" À)')::text,
                     quarry.json_tensor('{"É": "ü"}')::text, quarry.tensor_agg('é', 1)::text,
                     quarry.text_tensor('L''ÉTÉ à Zürich')::text,
                     quarry.document_tensor('{"É": "ü é"}')::text"""
    for encoding in "LATIN1", "EUC_JP", "SQL_ASCII":
        db.run(f"""CREATE DATABASE "{encoding}" ENCODING '{encoding}' TEMPLATE template0""")
        other = cluster.session(encoding)
        other.run("SET client_encoding = UTF8")
        other.run("CREATE EXTENSION quarry")
        assert other.rows(made) == db.rows(made)
        assert other.value("SELECT term FROM quarry.tensor_terms('ÉCOLE')") == "école"
        with pytest.raises(psycopg.errors.InvalidTextRepresentation) as refusal:
            other.run("SELECT quarry.to_tensor('éé (ü')")
        assert "character 4" in refusal.value.diag.message_primary
        assert refusal.value.diag.message_detail.endswith("(ü")
    with pytest.raises(psycopg.errors.CharacterNotInRepertoire):
        other.run(r"SELECT quarry.to_tensor(E'\xe9')")


def test_binary_input_is_lossless_and_validated(db):
    def send(value):
        result = db.connection.pgconn.exec_params(
            b"SELECT $1::quarry.tensor", [value], param_formats=[1], result_format=1
        )
        return result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) or result.get_value(0, 0)

    good = struct.pack(">IIQdQd", 1, 2, 7, 0.1, 2**64 - 1, -5e-324)
    assert send(good) == good
    assert send(struct.pack(">II", 2, 0)) == b"0A000"
    for bad in [
        good[:7],
        good[:-1],
        good + b"\0",
        struct.pack(">II", 1, 2**32 - 1),
        struct.pack(">IIQdQd", 1, 2, 7, 1, 7, 1),
        struct.pack(">IIQd", 1, 1, 7, float("inf")),
    ]:
        assert send(bad) == b"22P03"


def test_a_long_expansion_shows_and_can_be_cancelled(cluster, db):
    """Its 16 million terms average 1.2 MB of text."""
    worker = cluster.session()
    work = worker.start(
        worker.run,
        """SELECT quarry.to_tensor(string_agg(repeat('x', 100000) || i, ' '))
           FROM generate_series(1, 24) i""",
    )
    shown = "SELECT job, phase, done > 0, total FROM quarry.activity WHERE pid = %s"
    eventually(lambda: db.rows(shown, worker.pid) == [("to_tensor", "expanding", True, 2**24 - 1)])
    db.cancel(worker, work)
    assert db.rows(shown, worker.pid) == []


def test_each_restaurant_is_found_in_the_other_guide(db, data):
    db.run("""CREATE TABLE listings (id int, side text, name text, addr text, city text, phone text,
                                     type text);
              CREATE TABLE pairs (query_id bigint, id bigint);
              CREATE VIEW a AS SELECT * FROM listings WHERE side = 'a';
              CREATE VIEW b AS SELECT * FROM listings WHERE side = 'b'""")
    for table, file in [("listings", "restaurants.csv"), ("pairs", "restaurants-matches.csv")]:
        with db.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write((data / file).read_text())
    found = "SELECT count(*) FROM quarry.match_rows('a', 'b') JOIN pairs USING (query_id, id)"
    assert db.value(found) == db.value("SELECT count(DISTINCT query_id) FROM pairs") > 100
