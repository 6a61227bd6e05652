"""Models of public tables, with the default arguments, beside what scikit-learn gives."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.database import Database, Floats, Ids
from bench.options import Options
from bench.report import note
from bench.tables import (
    ABALONE,
    ADULT,
    BANK,
    INSURANCE,
    MAMMOGRAPHY,
    PAGES,
    PENGUINS,
    TELCO,
    File,
    RDataset,
    find,
    load,
)

SEEDS = range(3)

CANCER = File("wisc_bc_data.csv", 0, header=True, keyed=True)
ECOLI = File("ecoli.csv")
GERMAN = File("german.csv")
GLASS = File("glass.csv")
IONOSPHERE = File("ionosphere.csv")
LETTERS = File("letterdata.csv", 0, header=True)
MUSHROOMS = File("mushrooms.csv", 0, header=True)
PHONEME = File("phoneme.csv")
PIMA = File("pima-indians-diabetes.csv")
SEEDS_OF_WHEAT = File("wheat-seeds.csv")
THYROID = File("new-thyroid.csv")
WINE = File("wine.csv")

# Whether the label is a number to predict. No default was chosen by the untuned tables.
SIMILAR = {
    "similar": {
        ADULT: False,
        ABALONE: True,
        INSURANCE: True,
        TELCO: False,
        PENGUINS: False,
        File("iris.csv"): False,
        BANK: False,
        MAMMOGRAPHY: False,
        PAGES: False,
        File("housing.csv"): True,
        File("concrete.csv", header=True): True,
        File("whitewines.csv", header=True): True,
        GERMAN: False,
        GLASS: False,
        IONOSPHERE: False,
        MUSHROOMS: False,
        PIMA: False,
        WINE: False,
        File("auto_imports.csv"): True,
        File("usedcars.csv", 2, header=True): True,
        File("sonar.csv"): False,
        CANCER: False,
        ECOLI: False,
        LETTERS: False,
        PHONEME: False,
        SEEDS_OF_WHEAT: False,
        THYROID: False,
        File("horse-colic.csv", 23): False,
        File("dots.csv", header=True): True,
    },
    "similar_untuned": {
        File("haberman.csv"): False,
        File("winequality-red.csv"): True,
        File("breast-cancer.csv"): False,
        File("breast-cancer-wisconsin.csv"): False,
        File("oil-spill.csv", keyed=True): False,
    },
}

# The labels of anomalies, and whether they are thinned out to one for 20 other rows.
ANOMALIES: dict[str, dict[File | RDataset, tuple[Callable[[str], bool], bool]]] = {
    "anomalies": {
        MAMMOGRAPHY: ("1".__eq__, False),
        PAGES: ("1".__eq__, False),
        ADULT: (">50K".__eq__, True),
        ABALONE: (lambda rings: not 4 <= int(rings) <= 20, False),
        BANK: ("1".__eq__, True),
        PENGUINS: ("Gentoo".__eq__, True),
        File("breast-cancer-wisconsin.csv"): ("4".__eq__, False),
        GERMAN: ("2".__eq__, True),
        GLASS: ("6".__eq__, False),
        IONOSPHERE: ("b".__eq__, False),
        MUSHROOMS: ("p".__eq__, True),
        PIMA: ("1".__eq__, False),
        WINE: ("1".__eq__, True),
    },
    "anomalies_more": {
        File("oil-spill.csv", keyed=True): ("1".__eq__, False),
        CANCER: ("M".__eq__, True),
        ECOLI: (lambda site: site in ("omL", "imL", "imS"), False),
        LETTERS: ("Z".__eq__, False),
        PHONEME: ("1".__eq__, True),
        SEEDS_OF_WHEAT: ("3".__eq__, True),
        THYROID: ("1".__ne__, True),
    },
    "anomalies_untuned": {
        RDataset("ISLR/Default", "default"): ("Yes".__eq__, False),
        RDataset("ISLR/College", "Private"): ("No".__eq__, True),
        RDataset("MASS/crabs", "sp"): ("O".__eq__, True),
        RDataset("modeldata/credit_data", "Status"): ("bad".__eq__, True),
        RDataset("modeldata/mlc_churn", "churn"): ("yes".__eq__, True),
        RDataset("modeldata/cells", "class"): ("WS".__eq__, True),
    },
}

# Tables that have strongly related columns.
COMBINATIONS: dict[str, list[File | RDataset]] = {
    "combinations": [
        *(ADULT, ABALONE, TELCO, PENGUINS, PAGES, MUSHROOMS, CANCER, LETTERS, WINE),
        *(File("housing.csv"), File("auto_imports.csv"), File("whitewines.csv", header=True)),
    ],
    "combinations_untuned": [
        RDataset("ggplot2/diamonds", "price"),
        RDataset("ggplot2/mpg", "hwy"),
        RDataset("ggplot2/txhousing", "sales"),
        RDataset("ISLR/Credit", "Balance"),
        RDataset("ISLR/College", "Private"),
        RDataset("modeldata/attrition", "Attrition"),
        RDataset("modeldata/mlc_churn", "churn"),
        RDataset("AER/CPS1985", "wage"),
    ],
}


def one_hot(features: Any) -> Floats:
    """Numbers are standardised, with the mean for NULL, and the other columns are one-hot."""
    import pandas as pd

    parts = [
        ((column - column.mean()) / (column.std(ddof=0) or 1)).fillna(0)
        if column.dtype.kind in "if"
        else pd.get_dummies(column, dummy_na=column.hasnans)
        for _, column in features.items()
    ]
    return np.asarray(pd.concat(parts, axis=1), np.float32)


def predicted(near: Ids, labels: NDArray[Any], is_number: bool) -> float:
    """R² for a number, the area under the curve for two classes, and else the accuracy."""
    from sklearn.metrics import r2_score, roc_auc_score

    if is_number:
        return float(r2_score(labels, labels[near].mean(axis=1)))
    classes = np.unique(labels, return_inverse=True)[1]
    if classes.max() == 1:
        return float(roc_auc_score(classes, classes[near].mean(axis=1)))
    return float(np.mean([np.bincount(row).argmax() for row in classes[near]] == classes))


def compare(results: dict[str, tuple[float, float]]) -> None:
    if results:
        ours, peer = (statistics.mean(side) for side in zip(*results.values(), strict=True))
        gaps = [a - b for a, b in results.values()]
        note(f"{'mean':30}{ours:7.3f}{peer:7.3f}; the least difference is {min(gaps):+.3f}")


def row(name: str, ours: float, peer: float) -> tuple[float, float]:
    note(f"{name:30}{ours:7.3f}{peer:7.3f}{ours - peer:+8.3f}")
    return ours, peer


def train(db: Database, seed: int) -> None:
    db.run(f"SELECT quarry.train('model', 'source', seed => {seed}, replace => true)")


def similar(db: Database, case: str) -> None:
    from sklearn.neighbors import NearestNeighbors

    print("\na withheld column from the 10 nearest rows: quarry, standardised one-hot columns")
    nearest = """SELECT array_agg(ids ORDER BY id) FROM source, LATERAL (
        SELECT array_agg(value::int) ids FROM quarry.most_similar('model', 'id=' || id)) s"""
    results = {}
    for file, is_number in SIMILAR[case].items():
        if (table := file.read()) is None:
            continue
        # Some files are sorted by their label, which would decide ties.
        order = np.random.default_rng(0).permutation(len(table.rows))
        features, labels = table.features.iloc[order], table.targets[order]
        load("source", features)
        scores = []
        for seed in SEEDS if len(order) < 5000 else SEEDS[:1]:
            train(db, seed)
            scores.append(predicted(np.array(db.value(nearest)), labels, is_number))
        near = NearestNeighbors().fit(one_hot(features)).kneighbors(None, 10)[1]
        peer = predicted(near, labels, is_number)
        results[file.name] = row(file.name, statistics.mean(scores), peer)
    compare(results)


def anomalies(db: Database, case: str) -> None:
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import roc_auc_score

    print("\nanomalies, by the area under the curve: commonality, IsolationForest")
    scores = "SELECT array_agg(-quarry.commonality('model', 'id=' || id) ORDER BY id) FROM source"
    results = {}
    for file, (is_anomaly, thinned) in ANOMALIES[case].items():
        if (table := file.read()) is None:
            continue
        odd = np.array([is_anomaly(str(label)) for label in table.targets])
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(odd))
        most = max(8, int((~odd).sum()) // 20) if thinned else None
        kept = np.concatenate([np.flatnonzero(~odd), chosen[:most]])
        rows = table.features.iloc[kept]
        load("source", rows)
        features, ours, peer = one_hot(rows), [], []
        for seed in SEEDS:
            train(db, seed)
            ours.append(roc_auc_score(odd[kept], db.value(scores)))
            forest = IsolationForest(random_state=seed).fit(features)
            peer.append(roc_auc_score(odd[kept], -forest.score_samples(features)))
        results[file.name] = row(file.name, statistics.mean(ours), statistics.mean(peer))
    compare(results)


def related_pairs(rows: Any) -> list[tuple[str, str]]:
    """Of columns whose association is at least 0.7. That is Spearman's correlation for numbers,
    Cramér's V for categories, and the correlation ratio of the ranks for one of each."""
    from scipy.linalg import orth

    bases = {}
    for name, column in rows.items():
        if column.dtype.kind in "if" or column.nunique() <= 100:
            encoded = one_hot((column.rank() if column.dtype.kind in "if" else column).to_frame())
            bases[name] = orth(encoded - encoded.mean(axis=0, dtype=float), 1e-5)
    return [
        (a, b)
        for (a, x), (b, y) in combinations(bases.items(), 2)
        if np.square(x.T @ y).sum() > 0.7**2 * min(x.shape[1], y.shape[1])
    ]


def odd_rows(rows: Any, count: int, seed: int) -> tuple[Any, list[str]]:
    """Copies of rows that have one cell from another row, and the columns of those cells. The cell
    and that of a related column are both ordinary, but no row of the table is near both."""
    import pandas as pd

    rng, pairs = np.random.default_rng(seed), related_pairs(rows)
    places, ordinary = {}, {}
    for name, column in rows.items():
        if column.dtype.kind in "if":
            places[name] = column.rank(pct=True).to_numpy()
            ordinary[name] = abs(places[name] - 0.5) < 0.45
        else:
            places[name] = pd.factorize(column, use_na_sentinel=False)[0]
            ordinary[name] = np.bincount(places[name])[places[name]] > 0.02 * len(rows)
    planted: list[tuple[int, int, str]] = []
    while len(planted) < count:
        kept, changed = map(str, rng.permutation(pairs[rng.integers(len(pairs))]))
        own, donor = rng.integers(len(rows), size=2)
        if not (ordinary[kept][own] and ordinary[changed][donor]):
            continue
        near = abs(places[kept] - places[kept][own]) < 0.15
        if not (near & (abs(places[changed] - places[changed][donor]) < 0.15)).any():
            planted.append((own, donor, changed))
    cells = {
        name: column.iloc[[donor if name == changed else own for own, donor, changed in planted]]
        for name, column in rows.items()
    }
    odd = pd.DataFrame({name: column.reset_index(drop=True) for name, column in cells.items()})
    return odd, [changed for _, _, changed in planted]


def odd_combinations(db: Database, case: str) -> None:
    """A model is trained on up to 6,000 rows, and 2 to 10 planted ones. Another 50 are new."""
    import pandas as pd
    from sklearn.ensemble import IsolationForest

    print(
        "\nplanted rows that rank with the most unusual 1%: in training, new, by IsolationForest;"
    )
    print("and the share whose changed column is one of the first two of explain_commonality")
    scores = "SELECT array_agg(quarry.commonality_of('model', s) ORDER BY id) FROM all_rows s"
    named = """SELECT json_agg(ARRAY(SELECT column_name FROM quarry.explain_commonality('model', s)
                                     LIMIT 2) ORDER BY id) FROM all_rows s WHERE id >= {}"""
    results = []
    for file in COMBINATIONS[case]:
        if (table := file.read()) is None:
            continue
        size, shares = min(len(table.rows), 6000), []
        real = table.rows.sample(size, random_state=0)
        trained = int(np.clip(size // 300, 2, 10))
        for seed in SEEDS:
            odd, changed = odd_rows(real, trained + 50, seed)
            rows = pd.concat([real, odd], ignore_index=True)
            load("all_rows", rows)
            load("source", rows[: size + trained])
            train(db, seed)
            features = one_hot(rows)
            forest = IsolationForest(random_state=seed).fit(features[: size + trained])
            ours, peer = (
                own[size:] <= np.quantile(own[:size], 0.01)
                for own in (np.array(db.value(scores)), forest.score_samples(features))
            )
            blamed = zip(changed, db.value(named.format(size)), strict=True)
            parts = ours[:trained], ours[trained:], peer, [own in first for own, first in blamed]
            shares.append([np.mean(part) for part in parts])
        results.append(np.mean(shares, axis=0))
        note(f"{file.name:30}" + "".join(f"{share:7.2f}" for share in results[-1]))
    if results:
        note(f"{'mean':30}" + "".join(f"{share:7.2f}" for share in np.mean(results, axis=0)))


def recommend_for(db: Database, name: str, pairs: Ids) -> None:
    """A fifth of the pairs of a user and an item is withheld."""
    withheld = np.random.default_rng(0).random(len(pairs)) < 0.2
    known, wanted = np.zeros((2, *(pairs.max(axis=0) + 1)), np.float32)
    known[tuple(pairs[~withheld].T)] = wanted[tuple(pairs[withheld].T)] = 1
    users = np.flatnonzero(known.any(axis=1) & wanted.any(axis=1))

    def precision(scores: NDArray[np.float32]) -> float:
        best = np.argsort(np.where(known > 0, np.inf, -scores)[users], axis=1)[:, :10]
        return float(wanted[users[:, None], best].mean())

    load("source", pairs[~withheld].astype(str))
    train(db, 0)
    found = db.value(f"""
        SELECT array_agg(ARRAY[u, value::int])
        FROM unnest(ARRAY{users.tolist()}) u, quarry.recommend('model', 'c0=' || u, 'c1')""")
    ours = float(wanted[tuple(np.array(found).T)].sum()) / 10 / len(users)
    unit = known / np.maximum(np.linalg.norm(known, axis=0), 1)
    popular, similar_items = precision(known.sum(axis=0)), precision(known @ (unit.T @ unit))
    note(f"{name:30}{ours:7.3f}{similar_items:7.3f}{popular:7.3f}")


def recommend(db: Database, case: str) -> None:
    print("\nprecision at 10: recommend, item-item cosine, popularity")
    if path := find("u.data"):
        ratings = np.loadtxt(path, np.int64)
        recommend_for(db, "MovieLens 100K", ratings[:, :2])
        recommend_for(db, "its ratings of 4 and 5", ratings[ratings[:, 2] >= 4, :2])
    if path := find("groceries.csv"):
        codes: dict[str, int] = {}
        pairs = [
            (basket, codes.setdefault(item, len(codes)))
            for basket, line in enumerate(path.read_text().splitlines())
            for item in line.split(",")
        ]
        recommend_for(db, "groceries", np.array(pairs))


CASES = dict.fromkeys(SIMILAR, similar) | dict.fromkeys(ANOMALIES, anomalies)
CASES |= dict.fromkeys(COMBINATIONS, odd_combinations) | {"recommend": recommend}


def run(db: Database, options: Options, names: list[str]) -> None:
    for name in names:
        CASES[name](db, name)
    db.run("DROP TABLE IF EXISTS source, all_rows, model")
