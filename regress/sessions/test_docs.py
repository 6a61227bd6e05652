"""The examples in the docs and the demo run as they stand, and lists and links are current."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import cpu_only

PROJECT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(sql|sh|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)
MANUAL = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]
SHELL_GUIDES = [page for page in PROJECT.glob("docs/guides/*.md") if "```sh" in page.read_text()]
SQL_PAGES = [page for page in MANUAL if "```sql\n" in page.read_text()]
TOPICS = sorted(set(PROJECT.glob("demo/*.sql")) - {PROJECT / "demo/tour.sql"})


def blocks(page, language):
    return [text for kind, text in BLOCK.findall(page.read_text()) if kind == language]


def run(db, folder, program, script):
    """What a script prints, with its clients aimed at a test's server. No query may be empty."""
    (folder / "psqlrc").write_text("\\set ON_ERROR_STOP on\n")
    environment = os.environ | {
        "PGPORT": str(db.connection.info.port),
        "PGOPTIONS": db.connection.info.options,
        "PSQLRC": str(folder / "psqlrc"),
    }
    output = subprocess.check_output(program, input=script, cwd=folder, env=environment, text=True)
    assert "(0 rows)" not in output
    return re.sub(r" +$", "", output, flags=re.MULTILINE)


def assert_results_are_as_shown(page, output):
    for shown in blocks(page, "text"):
        assert shown in output


@cpu_only
def test_the_reference_is_current_and_whole(cluster, db):
    reference = (PROJECT / "docs/reference.md").read_text()
    environment = os.environ | {"PGPORT": str(cluster.port)}
    fresh = subprocess.check_output([PROJECT / "scripts/reference"], env=environment, text=True)
    assert reference == fresh, "run make snapshot"

    functions = db.rows("""SELECT proname FROM pg_proc WHERE pronamespace = 'quarry'::regnamespace
        AND obj_description(oid, 'pg_proc') !~ 'part of|the rows? of the view'
        AND NOT (prorettype || proargtypes::oid[]) && '{internal,cstring}'::regtype[]::oid[]""")
    assert [name for (name,) in functions if f"**{name}**" not in reference] == []

    db.run("LOAD 'quarry'")
    others = db.rows("""SELECT name FROM pg_settings WHERE name LIKE 'quarry.%' UNION
                        SELECT 'quarry.' || viewname FROM pg_views WHERE schemaname = 'quarry'""")
    operations = (PROJECT / "docs/operations.md").read_text()
    assert [name for (name,) in others if f"| `{name}` |" not in operations] == []


def test_links_between_pages_lead_somewhere():
    for page in [*MANUAL, PROJECT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = (page.parent / file if file else page).read_text()
            titles = re.findall(r"^#+ (.*)", target.lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (page.name, file, anchor)


def test_the_architecture_names_files_that_exist():
    page = (PROJECT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:kernels|engine|extension)/[a-z_./]+)`", page)
    assert paths
    assert [path for path in paths if not (PROJECT / path).exists()] == []


@pytest.mark.parametrize("page", SQL_PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(db, tmp_path, page):
    examples = "".join(blocks(page, "sql"))
    if "quarry_vector" in examples:
        db.require("vector")
    if re.search(r"CREATE EXTENSION (IF NOT EXISTS )?quarry\b", examples):
        db.run("DROP EXTENSION quarry")
    assert_results_are_as_shown(page, run(db, tmp_path, ["psql"], examples))


# These create databases, so each has a server of its own.
@cpu_only
@pytest.mark.parametrize("page", sorted(SHELL_GUIDES), ids=lambda page: page.name)
def test_a_guides_commands_run_in_order(cluster, db, tmp_path, page):
    commands = re.sub(r" -T \d+", " -t 1", "".join(blocks(page, "sh")))
    assert_results_are_as_shown(page, run(db, tmp_path, ["bash", "-euc", commands], ""))


@pytest.mark.parametrize("topic", TOPICS, ids=lambda topic: topic.stem)
def test_a_topic_of_the_demo_runs_on_fewer_rows(db, tmp_path, topic):
    run(db, tmp_path, ["psql"], re.sub(r"\b1e[56]\b", "2000", topic.read_text()))
