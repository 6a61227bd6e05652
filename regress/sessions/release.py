"""Snapshots of a release: its install script, what users could store with it, and its answers.

Run as a program, under scripts/cluster, this writes the snapshot of the current build.
"""

import base64
import json
import lzma
import re
import subprocess
from pathlib import Path

from harness import ROOT, Cluster, as_server

RELEASES = Path(__file__).parents[1] / "releases"
PAGE = 8192

# One of every stored format. Later builds run the tables' and indexes' definitions, as they stand
# in the snapshot, but never these fillings.
TABLES = {
    "docs": (
        "id int, v real[]",
        "INSERT INTO docs SELECT id, vector FROM quarry.generate_vectors(1200, 4, 1, 8)",
    ),
    "stories": (
        "id int, meaning quarry.tensor",
        """INSERT INTO stories SELECT i, quarry.to_tensor(
               format('(Ä%s b%s) c%s:2', i % 3, i % 5, i % 7)) FROM generate_series(1, 40) i""",
    ),
    "pets": (
        "id int, kilos real, coat text, kind text",
        """INSERT INTO pets SELECT i, i % 23, (ARRAY['long', 'short', NULL])[1 + i % 3],
               CASE WHEN i % 23 < 9 OR i % 3 = 0 THEN 'cat' ELSE 'dog' END
           FROM generate_series(1, 90) i""",
    ),
    "fitted": (
        "clusters quarry.kmeans_model, state quarry.kmeans_state, tree jsonb, shape jsonb",
        """ANALYZE pets;
           INSERT INTO fitted SELECT m, (SELECT quarry.kmeans_step(v, m) FROM docs),
               quarry.tree_fit('pets', 'kind', patience => 20), quarry.describe('pets')
           FROM quarry.kmeans_fit('docs', 4) m""",
    ),
    "learnt": (
        "numbers jsonb, segments jsonb",
        """INSERT INTO learnt SELECT quarry.tree_fit('pets', 'kilos', '{id,kind}', patience => 20,
               leaf_model => 'linear', weight => 'id'), quarry.segment('pets', 3)""",
    ),
    "habits": (
        """token text PRIMARY KEY, column_name text, value text, count bigint, vector real[],
           format smallint, about jsonb, commonality float8, postings bytea, profile jsonb""",
        """SELECT quarry.train('trained', 'pets', dimensions => 6, epochs => 5, bins => 4);
           INSERT INTO habits TABLE trained; DROP TABLE trained""",
    ),
}
INDEXES = {
    "docs_exact": "docs USING quarry (v l2_ops) INCLUDE (id)",
    "docs_lists": "docs USING quarry (v ip_ops) WITH (method = lists, lists = 6)",
    "docs_lsh": "docs USING quarry (v) WITH (method = lsh, bits = 64)",
    "stories_index": "stories USING quarry (meaning) INCLUDE (id)",
    "habits_index": "habits USING quarry (vector) INCLUDE (column_name, token)",
}

# These are kept as pages. Other tables go as text, since their pages hold the OIDs of their types.
PAGED = ["stories", *INDEXES]

QUESTIONS = [
    "SELECT * FROM quarry.knn('docs', '{1,0,-1,2}', metric => 'l2')",
    "SELECT * FROM quarry.knn('docs', '{1,0,-1,2}', metric => 'ip')",
    "SELECT id FROM docs ORDER BY v <=> '{1,0,-1,2}' LIMIT 10",
    "SELECT method, rows, lists, bits FROM quarry.index_info('docs_lists')",
    "SELECT method, rows, lists, bits FROM quarry.index_info('docs_lsh')",
    "SELECT * FROM quarry.tensor_search('stories', quarry.to_tensor('(ä1 b2) c3'))",
    "SELECT sum(quarry.tensor_match(meaning, quarry.to_tensor('b2 c3'))) FROM stories",
    "SELECT quarry.assign(clusters, v), count(*) FROM fitted, docs GROUP BY 1 ORDER BY 1",
    "SELECT (quarry.kmeans_update(state)).centroids FROM fitted",
    "SELECT quarry.tree_predict(tree, pets) FROM fitted, pets ORDER BY id",
    "SELECT quarry.tree_probabilities(tree, pets) FROM fitted, pets ORDER BY id",
    """SELECT quarry.tree_value(numbers, pets), quarry.segment_of(segments, pets)
       FROM learnt, pets ORDER BY id""",
    "SELECT * FROM quarry.most_similar('habits', 'kilos=5', 5, '*')",
    "SELECT quarry.commonality('habits', 'id=7'), quarry.token('habits', 'kilos', '13')",
    """SELECT g.* FROM fitted,
       quarry.generate(20, shape, 1) g (id int, kilos real, coat text, kind text)""",
]

# Of functions that 0.1.0 lacks, or refuses for what it stored.
LATER_QUESTIONS = [
    "SELECT quarry.commonality_of('habits', pets)::numeric(5, 4) FROM pets ORDER BY id",
    "SELECT token FROM quarry.recommend('habits', 'id=7', 'kilos')",
    "SELECT quarry.text_tensor('Zoë ate 1.5 crêpes, 我')",
    """SELECT quarry.document_tensor('{"a": [1, "Two words"], "b": {}}')""",
]


def scripts_folder():
    return next(ROOT.glob("install/**/quarry.control")).parent


def answers(db, questions, recall=1):
    """Exact by default, since a rebuilt index may miss other rows than the old one did."""
    db.run(f"SET enable_seqscan = off; SET quarry.target_recall = {recall}")
    return {sql: db.value(f"SELECT array_agg(q::text) FROM ({sql}) q") for sql in questions}


def store(db):
    for name, (columns, filling) in TABLES.items():
        db.run(f"CREATE TABLE {name} ({columns}); {filling}")
    for name, definition in INDEXES.items():
        db.run(f"CREATE INDEX {name} ON {definition}")
    db.run("VACUUM FREEZE")


def files_of(cluster, db, names):
    return {
        name: cluster.folder / db.value("SELECT pg_relation_filepath(%s)", name) for name in names
    }


def without_history(pages):
    """A page begins with its place in the WAL and its checksum, which suit no other cluster."""
    return b"".join(bytes(10) + pages[at + 10 : at + PAGE] for at in range(0, len(pages), PAGE))


def take_snapshot(cluster, db):
    store(db)
    db.run("CHECKPOINT")
    version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'quarry'")
    rows = "SELECT array_agg(t::text ORDER BY ctid) FROM {} t"
    return {
        "version": version,
        "script": (scripts_folder() / f"quarry--{version}.sql").read_text(),
        "tables": {name: [TABLES[name][0], db.value(rows.format(name))] for name in TABLES},
        "indexes": INDEXES,
        "pages": {
            name: base64.b64encode(without_history(path.read_bytes())).decode()
            for name, path in files_of(cluster, db, PAGED).items()
        },
        "answers": answers(db, QUESTIONS + LATER_QUESTIONS),
    }


def install(db, snapshot):
    """A script that changes nothing leads from the frozen one to the release's own version."""
    for earlier in scripts_folder().glob("quarry--frozen--*"):
        earlier.unlink()
    (scripts_folder() / "quarry--frozen.sql").write_text(snapshot["script"])
    (scripts_folder() / f"quarry--frozen--{snapshot['version']}.sql").write_text("")
    db.run("CREATE EXTENSION quarry VERSION frozen")


def restore(cluster, db, snapshot):
    """Restarts the cluster, and returns a new session."""
    for name, (columns, rows) in snapshot["tables"].items():
        db.run(f"CREATE TABLE {name} ({columns})")
        db.run(f"INSERT INTO {name} SELECT * FROM unnest(%s::text[]::{name}[])", rows)
    for name, definition in snapshot["indexes"].items():
        db.run(f"CREATE INDEX {name} ON {definition}")
    db.run("VACUUM FREEZE")
    files = files_of(cluster, db, snapshot["pages"])
    checksums = db.value("SHOW data_checksums") == "on"
    cluster.stop("fast")
    if checksums:
        as_server("pg_checksums", "--disable", "--no-sync", "-D", cluster.folder)
    for name, path in files.items():
        path.write_bytes(base64.b64decode(snapshot["pages"][name]))
    return cluster.start().session()


def client(cluster, program, *arguments, **options):
    command = [program, "-h", str(ROOT), "-p", str(cluster.port), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


def definitions(cluster, database):
    """Of every object, the members of extensions too, as pg_upgrade would make them again."""
    dump = client(cluster, "pg_dump", "--binary-upgrade", "--schema-only", database, text=True)
    particular = re.compile(r"^(--|\\(un)?restrict|.*(binary_upgrade_set_|relfrozenxid)).*\n", re.M)
    return sorted(statement.strip() for statement in particular.sub("", dump).split(";\n"))


def read(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def main():
    cluster = Cluster("cpu").start()
    snapshot = take_snapshot(cluster, cluster.session())
    path = RELEASES / f"{snapshot['version']}.json.xz"
    path.write_bytes(lzma.compress(json.dumps(snapshot, indent=1).encode()))
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
