"""A new Django project's database is filled, and Django finds every row valid."""

import json
import os
import subprocess
import sys

from harness import cpu_only

# The database knows nothing of a field's choices, and migrations are Django's own affair.
TABLES = {
    "django_admin_log": {"columns": {"action_flag": "choice(1, 2, 3)"}},
    "django_migrations": {"rows": 0},
}
VALIDATE = """
from django.apps import apps
rows = [row for model in apps.get_models(include_auto_created=True) for row in model.objects.all()]
for row in rows:
    row.full_clean()
print(len(rows))
"""


@cpu_only
def test_django_validates_every_row(cluster, db, tmp_path):
    def run(*arguments):
        environment = os.environ | {"PGPORT": str(cluster.port)}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, text=True
        )

    run("-m", "django", "startproject", "shop", ".")
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": db.value("SELECT current_database()"),
    }
    with (tmp_path / "shop/settings.py").open("a") as settings:
        settings.write(f"DATABASES = {{'default': {database!r}}}\n")
    run("manage.py", "migrate")
    before = int(run("manage.py", "shell", "-v0", "-c", VALIDATE))
    db.run("SELECT quarry.populate_schema('public', 100, %s)", json.dumps(TABLES))
    assert int(run("manage.py", "shell", "-v0", "-c", VALIDATE)) == before + 900
