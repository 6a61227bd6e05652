"""Each limit in the docs is refused with its figure, before much is read or allocated.

The views have no end, so a check that waited for the last row would never come.
"""

from pathlib import Path

import psycopg
import pytest
from calls import literal
from harness import STRESS, cpu_only, peak_megabytes

pytestmark = pytest.mark.fault

DOCS = Path(__file__).parents[2] / "docs"
SOURCES = """
    SET search_path = public, quarry;
    CREATE VIEW numbers AS SELECT generate_series(1, 1e15::bigint) AS id;
    CREATE VIEW endless AS SELECT id, '{1,2}'::real[] AS v, id % 2 AS label FROM numbers;
    CREATE VIEW long AS SELECT id, array_fill(1::real, '{16000}') AS v FROM numbers;
    CREATE VIEW too_long AS SELECT id, array_fill(1::real, '{16001}') AS v FROM numbers;
    CREATE VIEW named AS SELECT id::text AS name, id % 2 AS label FROM numbers;
    CREATE VIEW crowded AS
        SELECT id, ARRAY(SELECT generate_series(0, 1000000)) AS items FROM numbers;
    CREATE VIEW varied AS SELECT ARRAY(SELECT generate_series(1, 65536)) AS items;
    CREATE TABLE docs (id int, v real[], note text);
    INSERT INTO docs VALUES (1, '{1}', repeat('x', 32768));
    CREATE INDEX docs_index ON docs USING quarry (v)"""


def column(text):
    return f"generate(1e15, jsonb_build_object('a', {literal(text)}), 1)"


# The page, its words for the limit, the figure in the error, and the statement or call.
LIMITS = [
    ("search", "1 to 16,000", "16000", "norm(array_fill(1, '{16001}'))"),
    ("search", "1 to 16,000", "16000", "knn('too_long', '{1}')"),
    ("search", "1 to 16,000", "16000", "knn_join('too_long', 'endless')"),
    ("search", "32 kB a row", "32768", "CREATE INDEX ON docs USING quarry (v) INCLUDE (note)"),
    (
        "approximate",
        "16 to 1,024",
        "1024",
        "ALTER INDEX docs_index SET (method = lsh, bits = 1025)",
    ),
    ("approximate", "65,536 of them", "65536", "lsh_signature('{1}', 65537, 1)"),
    ("approximate", "2^24", "16777216", "lsh_signature(array_fill(1, '{16000}'), 1049, 1)"),
    ("approximate", "up to 63", "63", "lsh_hash('endless', 64, 1)"),
    ("kmeans", "1,048,576", "1048576", "kmeans_fit('endless', 1048577)"),
    ("kmeans", "1,048,576", "1048576", "SELECT kmeans(v, 1048577) FROM endless"),
    ("kmeans", "134,217,727", "134217727", "kmeans_fit('long', 8389)"),
    ("kmeans", "134,217,727", "134217727", "SELECT kmeans(v, 8389) FROM long"),
    ("reduction", "100 million", "100000000", "SELECT reduce(1, id, 100000001) FROM endless"),
    ("generate", "`n` to 1e15", "1e+15", "zipf(1, 1000000000000001, 1, 1)"),
    ("generate", "0 to 1e15", "1e+15", "generate_poisson(1e15, 1.1e15, 1)"),
    ("generate", "0 to 1e15", "1e+15", "binomial(1, 1000000000000001, 0.5, 1)"),
    ("generate", "at most 10,000", "10000", "generate_baskets(1e15, 99999, 10001, 1)"),
    ("generate", "a million", "1000000", "generate_baskets(1e15, 999, 3, 1, 1000001)"),
    ("generate", "up to 100", "100", "generate_baskets(1e15, 999, 3, 1, 10, 101)"),
    ("generate", "4 million", "800000", "generate_baskets(1e15, 999, 3, 1, 1000000, 5)"),
    ("generate", "1,000 equal bins", "1000", "SELECT histogram(id, 1001) FROM endless"),
    ("populate", "256 deep", "256", column("1 + " * 300 + "1")),
    ("populate", "1,000 elements", "1000", column("array_of(1, 1001)")),
    ("populate", "2 MB", "2097152", column("array_of(words(100000), 9)")),
    ("cognitive", "1 to 16,000", "16000", "train('m', 'endless', dimensions => 16001)"),
    ("cognitive", "up to 1,000", "1000", "train('m', 'endless', bins => 1001)"),
    ("tensors", "16,777,216", "16777216", "to_tensor(repeat('a ', 25))"),
    ("tensors", "| 256 |", "256", "to_tensor(repeat('(', 257))"),
    ("tensors", "| 256 |", "256", "json_tensor((repeat('[', 258) || repeat(']', 258))::jsonb)"),
    ("tensors", "1e-150 to 1e150", "1e150", "SELECT tensor_agg('a', 2e150)"),
    ("trees", "up to 4,096", "4096", "tree_fit('named', 'label', population => 4097)"),
    ("trees", "65,535", "65535", "tree_fit('named', 'label', '{name}')"),
    ("trees", "262,144", "262144", "tree_fit('named', 'name')"),
    ("itemsets", "65,535", "max_size to 1", "frequent_itemsets('varied', 0.5)"),
    (
        "itemsets",
        "`maintenance_work_mem`",
        "work_mem",
        "frequent_itemsets('named', 0.5, 'name', 'label')",
    ),
]
# Only a million values can reach these.
LARGE_LIMITS = [
    ("itemsets", "| 1,000,000 |", "1000000", "frequent_itemsets('crowded', 0.5)"),
    ("cognitive", "| 1,000,000 |", "1000000", "train('m', 'crowded')"),
]


@cpu_only
def test_every_limit_is_refused_at_once(db, tell):
    db.run(SOURCES)
    db.run("SET maintenance_work_mem = '32MB'")
    before, wrong = peak_megabytes(db.pid), []
    for limit in LIMITS + LARGE_LIMITS * STRESS:
        page, words, figure, sql = limit
        assert words in " ".join((DOCS / f"{page}.md").read_text().split()), limit
        if limit in LARGE_LIMITS:
            db.run("SET maintenance_work_mem = '256MB'")
        with pytest.raises(psycopg.Error) as refusal:
            db.run(sql if sql[0].isupper() else f"SELECT {sql}")
        if figure not in str(refusal.value) or refusal.value.sqlstate[:2] not in "22 53 54":
            wrong.append((sql, str(refusal.value)))
        assert limit in LARGE_LIMITS or peak_megabytes(db.pid) < before + 150, limit
    assert not wrong, "\n".join(map(str, wrong))
    tell(f"{len(LIMITS + LARGE_LIMITS)} limits")
