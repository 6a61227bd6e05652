"""Decision trees: their quality beside scikit-learn's CART, and the time to evolve one."""

from __future__ import annotations

import importlib
import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray

from bench.database import CORES, Database
from bench.options import Options
from bench.report import Timing, measure, note, show, show_peer

BUILD = Path(os.environ.get("BUILD", "build"))
TARGETS = {"bank": "class", "penguins": "species", "telco": "churn"}
FRESH_ROWS = 200_000


def fit(db: Database, source: str, target: str = "class", seed: int = 0) -> dict[str, Any]:
    """Leaves the tree in the table `model`."""
    db.run(f"""DROP TABLE IF EXISTS model; CREATE TABLE model AS
               SELECT quarry.tree_fit('{source}', '{target}', seed => {seed}) AS tree""")
    return dict(db.value("TABLE model"))


def accuracy(db: Database, source: str) -> float:
    right = "sum(count) FILTER (WHERE actual = predicted) / sum(count)"
    return float(db.value(f"SELECT {right} FROM model, quarry.tree_score(tree, '{source}')"))


def board(rows: int, seed: int, squares: int = 3, noise: float = 0, useless: int = 0) -> str:
    others = "".join(
        f", (hashtextextended(concat(x, ' ', y), {i}) / 2 ^ 63)::real AS z{i}"
        for i in range(useless)
    )
    return f"SELECT *{others} FROM quarry.generate_chessboard({rows}, {seed}, {squares}, {noise})"


def boards(db: Database, options: Options) -> None:
    """The fresh rows have no noise, so that their accuracy tells how near the edges are."""
    rows = options.rows or 100_000
    for squares, noise, useless in (3, 0.0, 0), (4, 0.1, 8):
        print(f"\ntrees: {squares}x{squares} chessboard, {rows} rows, {noise:.0%} noise, ", end="")
        print(f"{useless} irrelevant columns, on the {options.processor}")
        db.run(f"CREATE UNLOGGED TABLE fresh AS {board(FRESH_ROWS, 0, squares, 0, useless)}")
        found = []
        for seed in range(1, 11):
            db.run(f"CREATE OR REPLACE VIEW train AS {board(rows, seed, squares, noise, useless)}")
            found.append((fit(db, "train", seed=seed)["leaves"], accuracy(db, "fresh")))
        note(", ".join(f"{leaves} leaves {share:.3%}" for leaves, share in found))
        good = sum(leaves == squares**2 and share >= 0.999 for leaves, share in found)
        note(f"{good} of 10 seeds have {squares**2} leaves and 99.9% of fresh rows.")
        db.run("DROP VIEW train; DROP TABLE fresh")


@dataclass(frozen=True)
class Matrix:
    """Text is one-hot encoded. NULL numbers stay NaN, which CART takes."""

    features: NDArray[np.float64]
    classes: NDArray[np.str_]

    @staticmethod
    def of(rows: list[dict[str, Any]], target: str, key: str) -> Matrix:
        columns: list[list[Any]] = []
        for name in sorted(rows[0].keys() - {target, key}):
            values = [row[name] for row in rows]
            if texts := sorted({value for value in values if isinstance(value, str)}):
                columns += [[value == text for value in values] for text in texts]
            else:
                columns.append([np.nan if value is None else value for value in values])
        return Matrix(np.array(columns, float).T, np.array([str(row[target]) for row in rows]))


def pruned_cart(features: NDArray[np.float64], classes: NDArray[np.str_]) -> Any:
    """Its complexity is chosen among 30 by five folds of the training rows."""
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    grid = {"ccp_alpha": [0, *np.geomspace(1e-4, 0.05, 29)]}
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=5)
    return search.fit(features, classes).best_estimator_


def cross_validate(db: Database, table: str, key: str, shuffle: int) -> NDArray[np.float64]:
    """The mean accuracy and leaves of quarry, of CART with as many leaves, and of pruned CART."""
    from sklearn.model_selection import StratifiedKFold
    from sklearn.tree import DecisionTreeClassifier

    rows = db.value(f"SELECT json_agg(t ORDER BY ctid) FROM {table} t")
    matrix = Matrix.of(rows, TARGETS[table], key)
    columns = ", ".join(name for name in rows[0] if name != key)
    numbered = f"(SELECT *, row_number() OVER (ORDER BY ctid) - 1 AS place FROM {table}) t"
    results = []
    folds = StratifiedKFold(5, shuffle=True, random_state=shuffle)
    for train, test in folds.split(matrix.features, matrix.classes):
        for view, places in ("train", train), ("test", test):
            db.run(f"""CREATE VIEW {view} AS SELECT {columns} FROM {numbered}
                       WHERE place = ANY ('{{{",".join(map(str, places))}}}'::bigint[])""")
        leaves = fit(db, "train", TARGETS[table])["leaves"]
        results.append([(accuracy(db, "test"), leaves)])
        db.run("DROP VIEW train, test")
        known = matrix.features[train], matrix.classes[train]
        alike = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0).fit(*known)
        for cart in alike, pruned_cart(*known):
            share = cart.score(matrix.features[test], matrix.classes[test])
            results[-1].append((share, cart.get_n_leaves()))
    return np.asarray(np.mean(results, axis=0))


def real_data(db: Database, options: Options) -> None:
    """One row of penguins is 0.3 points, so each figure is the mean of three shuffles too."""
    print("\ntrees: accuracy and leaves in five folds")
    if not os.environ.get("QUARRY_DATA"):
        return note("skipped: QUARRY_DATA is not set")
    datasets = importlib.import_module("regress.sessions.datasets")
    note(f"{'':22}{'quarry':>20}{'CART, as many':>20}{'CART, pruned':>20}")
    for table in TARGETS:
        with psycopg.connect() as connection:
            session = SimpleNamespace(connection=connection, run=connection.execute)
            getattr(datasets, table)(session, Path(os.environ["QUARRY_DATA"]))
        key = "customerid" if table == "telco" else "id"
        runs = [cross_validate(db, table, key, shuffle) for shuffle in range(3)]
        for label, result in (table, runs[0]), ("  three shuffles", np.mean(runs, axis=0)):
            note(f"{label:22}" + "".join(f"{share:14.2%}{size:6.1f}" for share, size in result))
        db.run(f"DROP TABLE {table}")
    return None


def time_cart(rows: int, leaves: int) -> tuple[Timing, float]:
    """On the same law of rows, already in memory."""
    from sklearn.tree import DecisionTreeClassifier

    points = np.random.default_rng(1).random((rows + FRESH_ROWS, 2), np.float32)
    classes = (points * 3).astype(int).sum(axis=1) % 2
    cart = DecisionTreeClassifier(max_leaf_nodes=leaves)
    timing = measure(lambda _: cart.fit(points[:rows], classes[:rows]), range(1))
    return timing, cart.score(points[rows:], classes[rows:])


def show_phases(notice: psycopg.errors.Diagnostic) -> None:
    if (notice.message_primary or "").startswith("tree_fit"):
        note(str(notice.message_primary))


def table(db: Database, options: Options) -> None:
    """A first fit, which may have to start the engine or open a GPU, is timed like the rest."""
    rows = options.rows or (50_000_000 if options.processor == "gpu" else 1_000_000)
    print(f"\ntrees: 3x3 chessboard in a table of {rows} rows, on the {options.processor}")
    select = "SELECT g.* FROM chunks, quarry.generate_chessboard(size, 1, 3, 0, first) g"
    db.create_in_parallel("UNLOGGED TABLE train", select, rows, 100_000)
    db.run("VACUUM ANALYZE train")
    db.run(f"CREATE VIEW fresh AS {board(FRESH_ROWS, 0)}")
    times = []
    with psycopg.connect(autocommit=True) as connection:
        connection.execute(f"SET quarry.processor = {options.processor}".encode())
        connection.execute("SET client_min_messages = debug1")
        connection.add_notice_handler(show_phases)
        for seed in range(3):
            db.run("DROP TABLE IF EXISTS model")
            query = (
                f"CREATE TABLE model AS SELECT quarry.tree_fit('train', 'class', seed => {seed})"
            )
            start = time.perf_counter()
            connection.execute(f"{query} AS tree".encode())
            times.append((time.perf_counter() - start) * 1000)
            if db.value("SELECT tree->'leaves' FROM model") != 9 or accuracy(db, "fresh") < 0.999:
                raise AssertionError("the tree is not the chessboard")
    show("tree_fit, reading included", Timing(times))
    if rows <= 2_000_000:
        timing, share = time_cart(rows, 9)
        show_peer(f"CART with 9 leaves ({share:.2%})", timing, Timing(times))
    db.run("DROP VIEW fresh; DROP TABLE train")


def kernels(*arguments: object) -> dict[str, Any]:
    """The program checks every count of its tree by a walk of each row."""
    command = [str(BUILD / "trees_bench"), *map(str, arguments)]
    return dict(json.loads(subprocess.check_output(command)))


def fed(db: Database, options: Options) -> None:
    on_gpu = options.processor == "gpu"
    rows = options.rows or (1_000_000_000 if on_gpu else 10_000_000)
    for squares, noise in (3, 0.0), (4, 0.1):
        print(f"\ntrees: {squares}x{squares} chessboard, {noise:.0%} noise, {rows} rows ", end="")
        print(f"fed to the kernels, on the {options.processor}")
        found = kernels("fit", "gpu" if on_gpu else CORES, rows, squares, noise, 2, 1)
        if found["leaves"] != squares**2 or found["fresh_errors"] > 1000:
            raise AssertionError(f"the tree is not the chessboard: {found}")
        show("making and loading the rows", Timing([found["loading"] * 1000]))
        show("evolving", Timing([found["evolving"] * 1000]), f"{found['generations']} generations")
        show("  of which passes", Timing([found["passing"] * 1000]), f"{found['passes']} passes")
        note(f"{found['counted']} of {found['offspring']} offspring were counted on all rows.")
        note(f"{found['fresh_errors']} of 1,000,000 fresh rows are misclassed.")


def rates(db: Database, options: Options) -> None:
    print("\ntrees: rows times trees a second, for 64 trees of nine leaves with nothing in common")
    places: list[tuple[str, object, int]] = [("one thread", 1, 2_000_000)]
    places.append((f"{CORES} cores", CORES, 2_000_000 * CORES))
    if options.processor == "gpu":
        places.append(("the GPU", "gpu", 200_000_000))
    for label, where, rows in places:
        found = kernels("pass", where, rows, 3, 0, 2, 1)
        rate = rows * found["trees"] / statistics.median(found["seconds"])
        timing = Timing([seconds * 1000 for seconds in found["seconds"]])
        show(f"{label}, {rows} rows", timing, f"{rate / 1e9:.1f} billion")


CASES = {"boards": boards, "real_data": real_data, "table": table, "fed": fed, "rates": rates}


def run(db: Database, options: Options, names: list[str]) -> None:
    db.run("LOAD 'quarry'")
    with db.cluster_setting("quarry.max_threads", str(CORES)):
        for name in names:
            db.run(f"SET quarry.processor = {'cpu' if name == 'real_data' else options.processor}")
            CASES[name](db, options)
    db.run("DROP TABLE IF EXISTS model")
