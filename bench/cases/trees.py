"""Decision trees: their quality beside CART and LightGBM, and the time to evolve one."""

from __future__ import annotations

import json
import statistics
import subprocess
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import psycopg

from bench import tables
from bench.database import CORES, Database
from bench.options import BUILD, Options
from bench.report import Timing, measure, note, show, show_peer
from bench.tables import File, RDataset
from bench.tree_quality import compare

SHOWN = ("auc", "accuracy", "r2", "leaves", "seconds")
FRESH_ROWS = 200_000

REAL: list[File | RDataset] = [
    *(tables.ADULT, tables.BANK, tables.MAMMOGRAPHY, tables.PAGES, tables.PENGUINS, tables.TELCO),
    *(tables.ABALONE, tables.INSURANCE),
    RDataset("ISLR/Default", "default"),
    RDataset("ISLR/Caravan", "Purchase"),
    RDataset("modeldata/credit_data", "Status"),
    RDataset("ggplot2/diamonds", "price"),
    RDataset("MASS/Boston", "medv"),
    RDataset("modeldata/concrete", "compressive_strength"),
    RDataset("modeldata/attrition", "Attrition"),
    RDataset("modeldata/mlc_churn", "churn"),
    RDataset("DAAG/spam7", "yesno"),
    RDataset("modeldata/ames", "Sale_Price"),
    RDataset("Ecdat/Computers", "price"),
    RDataset("ISLR/College", "Outstate"),
]

# No default was chosen with these in view.
UNSEEN = [
    RDataset("modeldata/lending_club", "Class"),
    RDataset("modeldata/hpc_data", "class"),
    RDataset("AER/CPS1988", "wage"),
    RDataset("AER/HousePrices", "price"),
    RDataset("AER/CASchools", "read", ("math", "district", "school")),
    RDataset("Ecdat/Clothing", "tsales", ("sales",)),
    RDataset("openintro/bdims", "wgt"),
    RDataset("openintro/ncbirths", "weight", ("lowbirthweight",)),
    RDataset("wooldridge/wage2", "wage", ("lwage",)),
    RDataset("modeldata/biomass", "HHV", ("sample",)),
    RDataset("mosaicData/Galton", "height", ("family",)),
    RDataset("wooldridge/gpa2", "colgpa"),
    RDataset("AER/NMES1988", "visits"),
    RDataset("ggplot2/txhousing", "median", ("volume",)),
    RDataset("modeldata/deliveries", "time_to_delivery"),
]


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


def quality(db: Database, sources: Iterable[File | RDataset]) -> None:
    db.run("SET quarry.processor = cpu")
    for source in sources:
        print(f"\ntrees: {source.name}, the means of five folds")
        if (rows := source.read()) is None:
            continue
        for learner, scores in compare(db, rows).items():
            shown = (f"{metric} {scores[metric]:.4g}" for metric in SHOWN if metric in scores)
            note(f"{learner:24}{', '.join(shown)}")


def real_data(db: Database, options: Options) -> None:
    quality(db, REAL)


def unseen_data(db: Database, options: Options) -> None:
    quality(db, UNSEEN)


def adult(db: Database, options: Options) -> None:
    print("\ntrees: the default fit of adult, with five seeds")
    if (census := tables.ADULT.read()) is None:
        return

    def check(_: int, tree: dict[str, Any]) -> None:
        if tree["accuracy"] < 0.86:
            raise AssertionError(f"the tree has an accuracy of {tree['accuracy']}")

    tables.load("adult", census.rows)
    show("tree_fit", measure(lambda seed: fit(db, "adult", "income", seed), range(5), check))
    db.run("DROP TABLE adult")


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
    time_fits(db, options, "regression")
    ours = time_fits(db, options, "classification")
    if rows <= 2_000_000:
        timing, share = time_cart(rows, 9)
        show_peer(f"CART with 9 leaves ({share:.2%})", timing, ours)
    db.run("DROP VIEW fresh; DROP TABLE train")


def time_fits(db: Database, options: Options, task: str) -> Timing:
    """A regression takes the colours for the numbers 0 and 1."""
    score = """SELECT value FROM model, quarry.tree_evaluate(tree, 'fresh')
               WHERE metric IN ('accuracy', 'r2')"""
    times = []
    with psycopg.connect(autocommit=True) as connection:
        connection.execute(f"SET quarry.processor = {options.processor}".encode())
        connection.execute("SET client_min_messages = debug1")
        connection.add_notice_handler(show_phases)
        for seed in range(3):
            db.run("DROP TABLE IF EXISTS model")
            query = f"""CREATE TABLE model AS
                SELECT quarry.tree_fit('train', 'class', seed => {seed}, task => '{task}')"""
            start = time.perf_counter()
            connection.execute(f"{query} AS tree".encode())
            times.append((time.perf_counter() - start) * 1000)
            if db.value("SELECT tree->'leaves' FROM model") != 9 or db.value(score) < 0.999:
                raise AssertionError("the tree is not the chessboard")
    show(f"{task}, reading included", Timing(times))
    return Timing(times)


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


CASES = {
    "boards": boards,
    "real_data": real_data,
    "unseen_data": unseen_data,
    "adult": adult,
    "table": table,
    "fed": fed,
    "rates": rates,
}


def run(db: Database, options: Options, names: list[str]) -> None:
    with db.cluster_setting("quarry.max_threads", str(CORES)):
        for name in names:
            db.run(f"SET quarry.processor = {options.processor}")
            CASES[name](db, options)
    db.run("DROP TABLE IF EXISTS model")
