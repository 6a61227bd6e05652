"""What users have stored outlasts a dump and an upgrade, and DROP EXTENSION takes only its own."""

import psycopg
import pytest
import release
from harness import cpu_only
from release import QUESTIONS, RELEASES, answers, client, definitions
from test_docs import PROJECT, blocks

SNAPSHOTS = sorted(RELEASES.glob("*.json.xz"))
RECIPES = blocks(PROJECT / "CHANGELOG.md", "sql")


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


@cpu_only
def test_an_upgrade_leaves_what_a_new_installation_has(cluster, db, snapshot):
    fresh = definitions(cluster, "postgres")
    upgrade(db, snapshot)
    assert definitions(cluster, "postgres") == fresh, "see Releases in docs/contributing.md"
    db.run("ALTER FUNCTION quarry.norm COST 21")
    assert definitions(cluster, "postgres") != fresh


@cpu_only
def test_the_changelogs_query_lists_all_that_blocks_the_update(db):
    db.run("DROP EXTENSION quarry")
    release.install(db, release.read(RELEASES / "0.1.0.json.xz"))
    db.run("""
        CREATE TABLE t ();
        CREATE VIEW recall AS SELECT quarry.recall('t');
        CREATE VIEW itemsets AS SELECT * FROM quarry.frequent_itemsets('t', 1);
        CREATE MATERIALIZED VIEW rules AS SELECT quarry.association_rules('t', 1, 1) IS NULL
            WITH NO DATA;
        CREATE FUNCTION fit() RETURNS jsonb RETURN quarry.tree_fit('t', 'c');
        CREATE VIEW described AS SELECT quarry.describe('t')""")
    assert sorted(db.rows(RECIPES[0])) == [
        ("function fit()",),
        ("rule _RETURN on materialized view rules",),
        ("rule _RETURN on view itemsets",),
        ("rule _RETURN on view recall",),
    ]
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="cannot drop function"):
        db.run("ALTER EXTENSION quarry UPDATE")
    db.run("DROP FUNCTION fit; DROP MATERIALIZED VIEW rules; DROP VIEW itemsets, recall")
    db.run("ALTER EXTENSION quarry UPDATE")


def restored(cluster, db, snapshot):
    """As a user has it who has installed this build, and not yet updated the extension."""
    db.run("DROP EXTENSION quarry")
    release.install(db, snapshot)
    return release.restore(cluster, db, snapshot)


def lasting(snapshot):
    """A rebuilt index has a calibration of its own."""
    return {sql: answer for sql, answer in snapshot["answers"].items() if "calibration" not in sql}


def change_docs(db):
    db.run(
        "INSERT INTO docs SELECT -id, v FROM docs WHERE id < 50; DELETE FROM docs WHERE id > 900"
    )
    db.run("VACUUM docs")


def test_what_a_release_stored_gives_the_answers_that_it_gave(cluster, db, snapshot):
    db = restored(cluster, db, snapshot)
    db.run("ALTER EXTENSION quarry UPDATE")
    assert all(answers(db, snapshot["answers"], 0.95).values())
    assert answers(db, lasting(snapshot)) == lasting(snapshot)
    assert db.value("SELECT count(*) FROM quarry.cache") == len(snapshot["indexes"])
    assert db.rows("SELECT method, rows, lists FROM quarry.index_info('docs_lists')") == [
        ("lists", 1200, 6)
    ]
    change_docs(db)
    db.assert_exact("docs", db.vector(1, 4))


def test_until_the_update_a_primary_and_its_standby_do_without_old_indexes(new_cluster):
    snapshot = release.read(RELEASES / "0.1.0.json.xz")
    primary = new_cluster().start()
    db = restored(primary, primary.session(), snapshot)
    standby = new_cluster(primary).start()
    query = db.vector(1, 4)
    nearest = f"SELECT id, v <=> '{query}' FROM docs ORDER BY 2 LIMIT 10"

    def assert_right(uses_index):
        standby.session().catch_up_with(db)
        for server in (primary, standby):
            first = server.session(options="-c enable_seqscan=off -c quarry.target_recall=1")
            assert ("docs_lsh" in str(first.rows(f"EXPLAIN {nearest}"))) == uses_index
            assert first.rows(nearest) == first.knn("docs", query) == first.sorted("docs", query)
            assert first.value("SELECT quarry.prewarm('stories_index')") == 40 * uses_index

    for server in (primary, standby):
        assert answers(server.session(), lasting(snapshot)) == lasting(snapshot)
    assert_right(uses_index=False)
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="ALTER EXTENSION quarry UPDATE"):
        db.run("SELECT quarry.index_info('docs_lists')")
    change_docs(db)
    assert_right(uses_index=False)
    db.run("ALTER EXTENSION quarry UPDATE")
    assert_right(uses_index=True)


def test_a_dump_restores_every_index_model_tensor_and_tree(cluster, db):
    release.store(db)
    db.run("CREATE DATABASE restored TEMPLATE template0")
    dump = client(cluster, "pg_dump", "--format=custom")
    client(cluster, "pg_restore", "--exit-on-error", "--dbname=restored", input=dump)

    restored = cluster.session("restored")
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    assert restored.rows(indexes) == db.rows(indexes)
    expected = answers(db, QUESTIONS, 0.95)
    assert all(expected.values())
    assert answers(restored, QUESTIONS, 0.95) == expected


@cpu_only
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
    answers(db, QUESTIONS, 0.95)
    db.run("SET client_min_messages = warning; DROP EXTENSION quarry CASCADE")
    assert db.value("SELECT count(vector) FROM habits") > 90
    db.run(f"DROP TABLE {', '.join(release.TABLES)}")
    assert census() == before


@cpu_only
def test_the_changelogs_recipe_repairs_a_table_that_a_row_lock_damaged(cluster, db):
    """0.1.0 added a page of zeros, but for one hint bit and its place in the WAL."""
    _, find, repair = RECIPES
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
