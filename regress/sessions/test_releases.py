"""What users have stored outlasts a dump and an upgrade, and DROP EXTENSION takes only its own."""

import psycopg
import pytest
import release
from release import QUESTIONS, RELEASES, answers, client, definitions
from test_docs import EXAMPLE, PROJECT

SNAPSHOTS = sorted(RELEASES.glob("*.json.xz"))


@pytest.fixture(params=SNAPSHOTS, ids=lambda path: path.name)
def snapshot(request):
    return release.read(request.param)


def upgrade(db, snapshot):
    db.run("DROP EXTENSION quarry")
    release.install(db, snapshot)
    db.run("ALTER EXTENSION quarry UPDATE")


def test_this_version_has_a_snapshot(db):
    version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'quarry'")
    assert RELEASES / f"{version}.json.xz" in SNAPSHOTS, "run make snapshot"


@pytest.mark.parametrize("processor", ["cpu"], indirect=True)
def test_an_upgrade_leaves_what_a_new_installation_has(cluster, db, snapshot):
    fresh = definitions(cluster, "postgres")
    upgrade(db, snapshot)
    assert definitions(cluster, "postgres") == fresh, "see Releases in docs/contributing.md"
    db.run("ALTER FUNCTION quarry.norm COST 21")
    assert definitions(cluster, "postgres") != fresh


def test_what_a_release_stored_gives_the_answers_that_it_gave(cluster, db, snapshot):
    upgrade(db, snapshot)
    db = release.restore(cluster, db, snapshot)
    assert answers(db, snapshot["answers"]) == snapshot["answers"]
    assert db.value("SELECT count(*) FROM quarry.cache") == len(snapshot["indexes"])

    db.run(
        "INSERT INTO docs SELECT -id, v FROM docs WHERE id < 50; DELETE FROM docs WHERE id > 900"
    )
    db.run("VACUUM docs")
    db.run("SET quarry.target_recall = 1")
    db.assert_exact("docs", db.vector(1, 4))


def test_a_dump_restores_every_index_model_tensor_and_tree(cluster, db):
    release.store(db)
    db.run("CREATE DATABASE restored TEMPLATE template0")
    dump = client(cluster, "pg_dump", "--format=custom")
    client(cluster, "pg_restore", "--exit-on-error", "--dbname=restored", input=dump)

    restored = cluster.session("restored")
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    assert restored.rows(indexes) == db.rows(indexes)
    expected = answers(db, QUESTIONS)
    assert all(expected.values())
    assert answers(restored, QUESTIONS) == expected


@pytest.mark.parametrize("processor", ["cpu"], indirect=True)
def test_dropping_the_extension_leaves_nothing_of_its_own(cluster, db):
    def census():
        db.run("CHECKPOINT")
        catalogs = db.rows("""SELECT relname FROM pg_class WHERE relkind = 'r'
                              AND relnamespace = 'pg_catalog'::regnamespace
                              AND relname <> 'pg_statistic'""")
        folder = (cluster.folder / db.value("SELECT pg_relation_filepath('pg_class')")).parent
        files = {path.name for path in folder.iterdir() if path.name.isdigit()}
        return files, {name: db.value(f"SELECT count(*) FROM {name}") for (name,) in catalogs}

    db.run("DROP EXTENSION quarry")
    before = census()
    db.run("CREATE EXTENSION quarry")
    release.store(db)
    answers(db, QUESTIONS)
    db.run("SET client_min_messages = warning; DROP EXTENSION quarry CASCADE")
    assert db.value("SELECT count(vector) FROM habits") > 90
    db.run(f"DROP TABLE {', '.join(release.TABLES)}")
    assert census() == before


@pytest.mark.parametrize("processor", ["cpu"], indirect=True)
def test_the_changelogs_recipe_repairs_a_table_that_a_row_lock_damaged(cluster, db):
    """0.1.0 added a page of zeros, but for one hint bit and its place in the WAL."""
    find, repair = EXAMPLE.findall((PROJECT / "CHANGELOG.md").read_text())
    db.make("items", 2000, 3)
    db.make("sound", 10, 3)
    rows = db.rows("SELECT * FROM items ORDER BY id")
    file = release.files_of(cluster, db, ["items"])["items"]
    cluster.stop("fast")
    block = file.stat().st_size // release.PAGE
    damaged = (bytes(5) + b"\1" + bytes(15) + b"\2").ljust(release.PAGE, b"\0")
    file.write_bytes(file.read_bytes() + damaged + bytes(release.PAGE))
    db = cluster.start().session()
    with pytest.raises(psycopg.errors.DataCorrupted, match=f"invalid page in block {block}"):
        db.run("SELECT count(*) FROM items")

    assert db.trial(find) == [(b"items", str(block).encode())]
    for statement in repair.strip().split(";\n"):
        db.run(statement)
    cluster.forgive("invalid page")
    cluster.stop("fast")
    db = cluster.start().session()
    assert db.trial(find) == []
    assert db.rows("SELECT * FROM items ORDER BY id") == rows
    db.assert_exact("items", db.vector(1, 3))
