"""The SQL in the docs runs as it stands."""

import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```sql\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]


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
