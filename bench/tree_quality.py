"""Trees on real tables, beside scikit-learn's CART and LightGBM, all on the same five folds."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.database import CORES, Database
from bench.tables import Table, load

Places = NDArray[np.int64]
Scores = dict[str, float]


class Folds:
    def __init__(self, table: Table) -> None:
        """CART gets text one-hot encoded, and LightGBM as categories. Both take NaN."""
        import pandas as pd

        features = table.features
        texts = [name for name, dtype in features.dtypes.items() if dtype.kind not in "ifb"]
        self.table = table
        self.one_hot = pd.get_dummies(features, dummy_na=True).to_numpy(float)
        self.coded = features.astype(dict.fromkeys(texts, "category"))
        self.targets = table.targets

    def __iter__(self) -> Iterator[tuple[Places, Places]]:
        from sklearn.model_selection import KFold, StratifiedKFold

        kind = KFold if self.table.is_regression else StratifiedKFold
        yield from kind(5, shuffle=True, random_state=0).split(self.one_hot, self.targets)

    def score(self, model: Any, rows: Any, test: Places) -> Scores:
        from sklearn.metrics import roc_auc_score

        if self.table.is_regression:
            return {"r2": model.score(rows, self.targets[test])}
        shares = model.predict_proba(rows)
        shares = shares[:, 1] if shares.shape[1] == 2 else shares
        area = roc_auc_score(self.targets[test], shares, multi_class="ovr")
        return {"auc": area, "accuracy": model.score(rows, self.targets[test])}

    def _tree(self, **settings: Any) -> Any:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        kind = DecisionTreeRegressor if self.table.is_regression else DecisionTreeClassifier
        return kind(random_state=0, **settings)

    def cart(self, train: Places, test: Places, leaves: int) -> Scores:
        model = self._tree(max_leaf_nodes=max(leaves, 2))
        model.fit(self.one_hot[train], self.targets[train])
        return self.score(model, self.one_hot[test], test)

    def pruned_cart(self, train: Places, test: Places) -> Scores:
        """Of a regression. Five folds of the training rows choose among 16 complexities."""
        from sklearn.model_selection import GridSearchCV, KFold

        grid = {"ccp_alpha": np.geomspace(3e-6, 0.03, 16) * self.targets[train].var()}
        search = GridSearchCV(
            self._tree(max_leaf_nodes=1024), grid, cv=KFold(5, shuffle=True, random_state=0)
        )
        search.fit(self.one_hot[train], self.targets[train])
        return self.score(search, self.one_hot[test], test)

    def lightgbm(self, train: Places, test: Places) -> Scores:
        """With its defaults: 100 trees of 31 leaves."""
        from lightgbm import LGBMClassifier, LGBMRegressor

        kind = LGBMRegressor if self.table.is_regression else LGBMClassifier
        model = kind(verbose=-1, n_jobs=CORES).fit(self.coded.iloc[train], self.targets[train])
        return self.score(model, self.coded.iloc[test], test)

    def quarry(self, db: Database, test: Places, arguments: str = "") -> Scores:
        """The rows must be in the table `whole`."""
        among = f"id = ANY ('{{{','.join(map(str, test))}}}'::int[])"
        db.run(f"""CREATE VIEW train AS SELECT * FROM whole WHERE NOT {among};
                   CREATE VIEW test AS SELECT * FROM whole WHERE {among}""")
        start = time.perf_counter()
        db.run(f"""CREATE TABLE fitted AS
                   SELECT quarry.tree_fit('train', '{self.table.target}'{arguments}) AS tree""")
        seconds = time.perf_counter() - start
        scores = db.value("""SELECT jsonb_object_agg(metric, value)
                                 || jsonb_build_object('leaves', max((tree->'leaves')::int))
                             FROM fitted, quarry.tree_evaluate(tree, 'test')""")
        db.run("DROP VIEW train, test; DROP TABLE fitted")
        return {**scores, "seconds": seconds}


def compare(db: Database, table: Table) -> dict[str, Scores]:
    """The means over the folds, by learner."""
    folds = Folds(table)
    load("whole", table.rows)
    found: dict[str, list[Scores]] = {}
    for train, test in folds:
        scores = {"quarry": folds.quarry(db, test)}
        scores["CART, as many leaves"] = folds.cart(train, test, int(scores["quarry"]["leaves"]))
        if table.is_regression:
            scores["quarry, linear leaves"] = folds.quarry(db, test, ", leaf_model => 'linear'")
            scores["CART, pruned"] = folds.pruned_cart(train, test)
        scores["LightGBM"] = folds.lightgbm(train, test)
        for learner, one in scores.items():
            found.setdefault(learner, []).append(one)
    db.run("DROP TABLE whole")
    return {
        learner: {metric: float(np.mean([one[metric] for one in runs])) for metric in runs[0]}
        for learner, runs in found.items()
    }
