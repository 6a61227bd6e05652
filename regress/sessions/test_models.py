"""Trees and segments of ordinary tables: their notices, and scikit-learn's metrics."""

import datasets
import numpy as np
import pytest
from harness import cpu_only
from psycopg.types.json import Jsonb
from sklearn import metrics


def make_rows(db, name, seed, rows=600):
    db.run(f"""
        CREATE TABLE {name} AS
        SELECT a, b, 1 + i % 4 AS w, a + b + e > 1.5 AS two, floor(2 * a + e)::int::text AS several,
               1e6 + 3 * a + (b > 0.5)::int + e AS number
        FROM generate_series(1, {rows}) i, LATERAL (
            SELECT quarry.uniform(i, 0, 1, {seed}) AS a, quarry.uniform(i, 0, 1, {seed + 1}) AS b,
                   quarry.normal(i, 0, 0.3, {seed + 2}) AS e) v""")


def evaluate(db, tree, weight):
    return dict(db.rows("SELECT * FROM quarry.tree_evaluate(%s, 'test', %s)", tree, weight))


@cpu_only
@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_metrics_are_those_of_scikit_learn(db):
    make_rows(db, "train", 10)
    make_rows(db, "test", 20)
    db.run("UPDATE test SET several = 'unseen' WHERE a < 0.01")
    for target in "two", "several", "number":
        fit = f"SELECT quarry.tree_fit('train', '{target}', '{{a,b}}', patience => 5)"
        tree = Jsonb(db.value(fit))
        rows = db.rows(f"SELECT {target}::text, quarry.tree_predict(%s, t), w FROM test t", tree)
        actual, predicted, weights = map(np.array, zip(*rows, strict=True))
        for column, weight in (None, None), ("w", weights):
            if target == "number":
                pair = actual.astype(float), predicted.astype(float)
                expected = {
                    "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weight),
                    "mae": metrics.mean_absolute_error(*pair, sample_weight=weight),
                    "r2": metrics.r2_score(*pair, sample_weight=weight),
                }
            else:
                shares = db.rows("SELECT quarry.tree_probabilities(%s, t) FROM test t", tree)
                expected = class_metrics(actual, predicted, [row[0] for row in shares], weight)
            assert evaluate(db, tree, column) == pytest.approx(expected, rel=1e-9), target


def class_metrics(actual, predicted, shares, weight):
    classes = sorted({*actual, *shares[0]})
    matrix = np.array([[row.get(name, 0) for name in classes] for row in shares], float)
    average = {"pos_label": "true"} if len(classes) == 2 else {"average": "macro"}
    areas = [
        metrics.roc_auc_score(actual == name, matrix[:, classes.index(name)], sample_weight=weight)
        for name in set(actual)
    ]
    pair = actual, predicted
    return {
        "accuracy": metrics.accuracy_score(*pair, sample_weight=weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(*pair, sample_weight=weight),
        "f1": metrics.f1_score(*pair, sample_weight=weight, **average),
        "auc": np.mean(areas),
        "log_loss": metrics.log_loss(actual, matrix, labels=classes, sample_weight=weight),
    }


@cpu_only
def test_the_silhouette_of_segments_is_that_of_scikit_learn(db, data):
    datasets.penguins(db, data)
    db.run("CREATE VIEW birds AS SELECT * FROM penguins WHERE sex IS NOT NULL")
    columns = "{bill_length_mm,bill_depth_mm,body_mass_g,island}"
    model = db.value("SELECT quarry.segment('birds', 3, %s)", columns)
    rows = db.rows(
        f"SELECT {columns[1:-1]}, species, quarry.segment_of(%s, b) FROM birds b", Jsonb(model)
    )
    *numbers, islands, species, segments = map(np.array, zip(*rows, strict=True))
    points = [(x - x.mean()) / x.std() for x in numbers] + [islands == i for i in set(islands)]
    expected = metrics.silhouette_score(np.array(points, float).T, segments)
    assert model["silhouette"] == pytest.approx(expected, abs=1e-6)
    assert metrics.adjusted_rand_score(species, segments) > 0.8


@cpu_only
def test_the_parts_of_a_key_come_with_a_hint(db):
    db.run("""CREATE TABLE sales (town int, day int, rain int, sold int, PRIMARY KEY (town, day));
              INSERT INTO sales VALUES (1, 1, 0, 5), (1, 2, 1, 6)""")
    hints = []
    db.connection.add_notice_handler(lambda notice: hints.append(notice.message_hint))
    db.run("SELECT quarry.tree_fit('sales', 'sold')")
    assert hints == ["To choose the columns yourself, pass features."]


@cpu_only
def test_one_notice_names_every_column_that_is_left_out(db):
    db.run("""CREATE TABLE odd AS SELECT i AS id, i / 2 AS order_id, md5(i::text) AS hash, 1 AS one,
              ARRAY[i] AS tags, i % 7 AS x, nullif(i % 5, 0) AS w,
              CASE i WHEN 1 THEN 'NaN' ELSE i / 7.0 END AS y FROM generate_series(1, 100) i""")
    notices = []
    db.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    left_out = (
        'left out "id", for being a key; "tags", for having a type that a model cannot read; '
        '"order_id", for identifying rows; "hash", for having too many different values'
    )
    db.run("SELECT quarry.tree_fit('odd', 'y', max_depth => 0, weight => 'w')")
    assert notices == [
        'skipped 1 row where "y" is NULL or NaN',
        'skipped 20 rows where "w" is NULL or 0',
        left_out,
    ]
    notices.clear()
    db.run("SELECT quarry.segment('odd', 2)")
    assert notices == [f'{left_out}; "one", for having only one value']
    notices.clear()
    db.run(
        "SELECT quarry.association_rules('odd', 0.1, 0, columns => '{x,w}', consequent => '{X=1}')"
    )
    assert notices == ['"X=1" of consequent is no frequent item']
