"""The SQL in the docs runs as it stands, and their lists and links are current."""

import os
import re
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```sql\n(.*?)^```", re.DOTALL | re.MULTILINE)
MANUAL = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("processor", ["cpu"], indirect=True)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(db, page):
    db.run("DROP EXTENSION quarry")
    examples = "".join(EXAMPLE.findall(page.read_text()))
    if "quarry_vector" in examples:
        db.require("vector")
    if not re.search(r"CREATE EXTENSION quarry\b", examples):
        db.run("CREATE EXTENSION quarry")
    for statement in examples.split(";\n"):
        result = db.run(statement)
        assert result.description is None or result.rowcount > 0, statement
