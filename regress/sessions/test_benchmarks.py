"""create_benchmark makes what each benchmark's own tools and specification expect."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from harness import cpu_only
from test_schema import fill, validate

pytestmark = cpu_only

MANUAL = Path(__file__).parents[2] / "docs/benchmark-databases.md"

# At these scales and seed 7, in every release.
PINNED = {
    "tpch_like": (0.002, "108dc4a686dffe43"),
    "tpcc_like": (1, "e87238c355b67eb8"),
    "pgbench": (1, "61e28c7c4436364f"),
    "ycsb": (0.05, "89e0a525eb424cd6"),
    "timeseries": (0.02, "5fd3805c13d9b8f6"),
}


def create(db, name, scale, schema="b", **arguments):
    named = "".join(f", {key} => {value}" for key, value in arguments.items())
    call = f"quarry.create_benchmark('{name}', {scale}, '{schema}'{named})"
    return dict(db.rows(f"SELECT table_name::text, inserted FROM {call}"))


def digest(db, tables):
    rows = " UNION ALL ".join(f"SELECT md5(r::text) FROM {table} r" for table in tables)
    db.run("SET timezone = UTC")
    return db.value(f"SELECT to_hex(bit_xor(('x' || md5)::bit(64)::bigint)) FROM ({rows}) s")


def pgbench(db, *arguments, **options):
    environment = os.environ | {
        "PGPORT": str(db.connection.info.port),
        "PGOPTIONS": options.pop("settings", ""),
    }
    command = ["pgbench", *arguments]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True, **options
    ).stdout


def assert_consistent_warehouses(db):
    """The twelve conditions of TPC-C's clause 3.3.2."""
    db.run("SET search_path = b")
    of_district = "(SELECT {} FROM {} WHERE ({p}_w_id, {p}_d_id) = (d_w_id, d_id))".format
    orders = "oorder LEFT JOIN new_order ON (no_w_id, no_d_id, no_o_id) = (o_w_id, o_d_id, o_id)"
    lines = "oorder JOIN order_line ON (ol_w_id, ol_d_id, ol_o_id) = (o_w_id, o_d_id, o_id)"
    delivered = f"""customer JOIN (SELECT o_w_id, o_d_id, o_c_id, sum(ol_amount) amount FROM {lines}
        WHERE ol_delivery_d IS NOT NULL GROUP BY 1, 2, 3) o ON (o_w_id, o_d_id, o_c_id) = (c_w_id,
            c_d_id, c_id)"""
    paid = f"{delivered} JOIN history ON (h_c_w_id, h_c_d_id, h_c_id) = (c_w_id, c_d_id, c_id)"
    for condition, rows in [
        ("w_ytd = (SELECT sum(d_ytd) FROM district WHERE d_w_id = w_id)", "warehouse"),
        (f"d_next_o_id - 1 = {of_district('max(o_id)', 'oorder', p='o')}", "district"),
        (f"d_next_o_id - 1 = {of_district('max(no_o_id)', 'new_order', p='no')}", "district"),
        (
            of_district("max(no_o_id) - min(no_o_id) + 1 = count(*)", "new_order", p="no"),
            "district",
        ),
        (
            f"""{of_district("sum(o_ol_cnt)", "oorder", p="o")} =
                {of_district("count(*)", "order_line", p="ol")}""",
            "district",
        ),
        ("(o_carrier_id IS NULL) = (no_o_id IS NOT NULL)", orders),
        (
            "o_ol_cnt = n",
            f"(SELECT o_ol_cnt, count(*) n FROM {lines} GROUP BY o_w_id, o_d_id, o_id) s",
        ),
        ("(ol_delivery_d IS NULL) = (o_carrier_id IS NULL)", lines),
        ("w_ytd = (SELECT sum(h_amount) FROM history WHERE h_w_id = w_id)", "warehouse"),
        (f"d_ytd = {of_district('sum(h_amount)', 'history', p='h')}", "district"),
        ("c_balance = amount - h_amount", paid),
        (
            f"""{of_district("count(*)", "oorder", p="o")} -
                {of_district("count(*)", "new_order", p="no")} = 2100""",
            "district",
        ),
        ("c_balance + c_ytd_payment = amount", delivered),
        (of_district("count(DISTINCT o_c_id) = 3000", "oorder", p="o"), "district"),
        (of_district("count(DISTINCT c_last) = 1000", "customer", p="c"), "district"),
    ]:
        assert db.value(f"SELECT bool_and(({condition}) IS TRUE) FROM {rows}"), condition


@pytest.mark.parametrize("name", PINNED)
def test_a_seed_gives_one_database_whose_keys_hold(db, name):
    scale, pinned = PINNED[name]
    db.run("SET quarry.parallel_workers = 2; SET timezone = 'Asia/Kathmandu'")
    counts = create(db, name, scale, seed=7, unlogged=name != "pgbench")
    assert digest(db, counts) == pinned
    validate(db, "b")
    logged = """SELECT relname FROM pg_class WHERE relnamespace = 'b'::regnamespace
        AND relkind = 'r' AND relpersistence = 'p'"""
    assert len(db.rows(logged)) == {"pgbench": 4, "timeseries": 1}.get(name, 0)
    analyzed = db.rows("SELECT DISTINCT 'b.' || tablename FROM pg_stats WHERE schemaname = 'b'")
    assert {table for table, rows in counts.items() if rows} <= {table for (table,) in analyzed}
    if name == "tpcc_like":
        assert_consistent_warehouses(db)
    else:
        db.run("DROP SCHEMA b CASCADE; SET quarry.parallel_workers = 0")
        assert digest(db, create(db, name, scale, seed=7)) == pinned


def test_the_views_ddl_and_plan_make_the_same_database(db):
    counts = create(db, "pgbench", 1)
    ddl, plan = db.rows("SELECT ddl, plan FROM quarry.benchmarks WHERE name = 'pgbench'")[0]
    db.run(f"BEGIN; CREATE SCHEMA own; SET LOCAL search_path = own; {ddl}")
    fill(db, "own", 0, plan)
    db.run("COMMIT")
    assert digest(db, [table.replace("b.", "own.") for table in counts]) == digest(db, counts)


def test_pgbench_is_what_pgbench_makes_and_runs_on(db):
    tables = create(db, "pgbench", 2)
    db.run("CREATE SCHEMA theirs")
    pgbench(db, "--initialize", "--scale=2", settings="-c search_path=theirs")
    assert digest(db, [table.replace("b.", "theirs.") for table in tables]) == digest(db, tables)
    shape = """SELECT relname, reloptions, attname, atttypid, atttypmod, attnotnull
               FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
               WHERE relnamespace = %s::regnamespace ORDER BY relname, attnum"""
    assert db.rows(shape, "b") == db.rows(shape, "theirs")
    assert "processed: 20/20" in pgbench(db, "--transactions=20", settings="-c search_path=b")


def test_the_manuals_workloads_run(db):
    scripts = re.findall(
        r"^cat >(\w+).sql <<'SQL'\n(.*?)^SQL", MANUAL.read_text(), re.DOTALL | re.MULTILINE
    )
    assert [name for name, _ in scripts] == ["pgbench", "ycsb", "timeseries"]
    for name, script in scripts:
        scale = PINNED[name][0]
        create(db, name, scale, name)
        size = {"pgbench": 100000, "ycsb": 5000, "timeseries": 2}[name]
        options = ["--no-vacuum", "--transactions=40", f"--define=keys={size}", "--file=-"]
        assert "processed: 40/40" in pgbench(
            db, *options, input=script, settings=f"-c search_path={name}"
        )


def test_readings_have_a_trend_seasons_and_gaps(db):
    create(db, "timeseries", 0.03)
    db.run("SET search_path = b; SET timezone = UTC")
    steps = """(SELECT time - lag(time) OVER (PARTITION BY device_id ORDER BY time) step
        FROM readings) s"""
    shortest, longest, gaps = (
        db.rows(f"""SELECT extract(epoch FROM min(step)), extract(epoch FROM max(step)),
        count(*) FILTER (WHERE step > '15 minutes') FROM {steps}""")[0]
    )
    assert (shortest, gaps) == (900, pytest.approx(3 * 52 * 2, abs=4))
    assert longest <= 25 * 900

    def mean(where):
        return db.value(f"SELECT avg(temperature) FROM readings WHERE {where}")

    assert mean("extract(month FROM time) = 7") - mean("extract(month FROM time) = 1") > 15
    assert mean("extract(hour FROM time) = 15") - mean("extract(hour FROM time) = 3") > 7
    assert mean("time >= '2025-12-24'") - mean("time < '2025-01-08'") > 0.5


def test_skew_makes_foreign_keys_zipfian(db):
    create(db, "tpch_like", 0.01, skew=1)
    create(db, "timeseries", 0.05, "t", skew=1)
    for table, key, parents in [
        ("b.lineitem", "l_partkey, l_suppkey", 8000),
        ("b.orders", "o_custkey", 1499),
        ("b.customer", "c_nationkey", 25),
        ("t.readings", "device_id", 5),
    ]:
        top = f"SELECT count(*) / sum(count(*)) OVER () FROM {table} GROUP BY {key} ORDER BY 1 DESC"
        assert float(db.value(top)) == pytest.approx(
            1 / sum(1 / (k + 1) for k in range(parents)), rel=0.15
        )
    assert validate(db, "b") == 8


def test_bad_arguments_and_taken_names_change_nothing(db):
    db.run(
        "CREATE SCHEMA b CREATE TABLE orders (mine int); CREATE TEMP TABLE region (r_regionkey int)"
    )
    for arguments, state, message in [
        ("'tpch_like', 0.001, 'b'", "42P07", '"orders" already exists'),
        ("'tpch'", "22023", "no benchmark named"),
        ("'pgbench', 1.5", "22023", "whole number"),
        ("'tpcc_like', 0.5", "22023", "must be from 1"),
        ("'ycsb', 'NaN'", "22023", "must be from"),
        ("'ycsb', skew => -1", "22023", "skew must be"),
        ("'ycsb', 0.01, '$user'", "22023", "cannot be made in a schema"),
    ]:
        with pytest.raises(psycopg.Error, match=message) as error:
            db.run(f"SELECT quarry.create_benchmark({arguments})")
        assert error.value.sqlstate == state
    assert db.value("SELECT count(*) FROM pg_tables WHERE schemaname !~ '^pg_|^information'") == 1
    db.run('CREATE SCHEMA "a ""b""; c" CREATE TABLE mine (id int)')
    path = db.value("SHOW search_path")
    assert len(create(db, "TPCH_like", 0.001, 'a "b"; c')) == 8
    assert db.rows(
        'SELECT count(*), current_setting(%s) FROM "a ""b""; c".mine', "search_path"
    ) == [(0, path)]


def test_tpch_like_has_the_shape_of_tpchgens_data(db, tmp_path):
    scale = 0.05
    program = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([program, "csv", f"-s{scale}", "-o", tmp_path, "--quiet"], check=True)
    tables = [table.removeprefix("b.") for table in create(db, "tpch_like", scale, unlogged=True)]
    db.run("CREATE SCHEMA theirs; SET work_mem = '64MB'; SET max_parallel_workers_per_gather = 0")
    for table in tables:
        db.run(f"CREATE UNLOGGED TABLE theirs.{table} (LIKE b.{table})")
        with db.connection.cursor().copy(
            f"COPY theirs.{table} FROM STDIN (FORMAT csv, HEADER)"
        ) as copy:
            copy.write((tmp_path / f"{table}.csv").read_bytes())

    def both(query):
        answers = []
        for schema in ("b", "theirs"):
            db.run(f"SET search_path = {schema}")
            answers.append(db.rows(query))
        return answers

    for query in [
        """SELECT n_nationkey, n_name, r_regionkey, r_name FROM nation JOIN region
            ON n_regionkey = r_regionkey ORDER BY 1""",
        """SELECT p_partkey, p_retailprice, ps_suppkey FROM part JOIN partsupp
            ON ps_partkey = p_partkey ORDER BY 1, 3""",
        "SELECT o_orderkey FROM orders ORDER BY 1",
        """SELECT c_name FROM customer UNION SELECT s_name FROM supplier UNION SELECT o_clerk
            FROM orders ORDER BY 1""",
        "SELECT DISTINCT unnest(string_to_array(p_name, ' ')) FROM part ORDER BY 1",
        """SELECT p_type FROM part UNION SELECT p_container FROM part
            UNION SELECT p_mfgr || p_brand FROM part ORDER BY 1""",
        """SELECT DISTINCT c_nationkey, left(c_phone, 3), length(c_phone), c_custkey % 3 = 0
            AND c_custkey IN (SELECT o_custkey FROM orders) FROM customer ORDER BY 1""",
        """SELECT min(l_shipdate - o_orderdate), max(l_shipdate - o_orderdate),
            min(l_commitdate - o_orderdate),
               max(l_commitdate - o_orderdate), min(l_receiptdate - l_shipdate),
                   max(l_receiptdate - l_shipdate),
               bool_and(l_extendedprice = l_quantity * p_retailprice),
                   bool_and(o_orderstatus IN (l_linestatus, 'P'))
           FROM lineitem JOIN orders ON o_orderkey = l_orderkey JOIN part
               ON p_partkey = l_partkey""",
        """SELECT bool_and(total - o_totalprice BETWEEN 0 AND 0.021 * n) FROM orders JOIN (
               SELECT l_orderkey, count(*) n, sum(l_extendedprice * (1 - l_discount) * (1 + l_tax))
                   total
               FROM lineitem GROUP BY 1) s ON l_orderkey = o_orderkey""",
    ]:
        ours, theirs = both(query)
        assert ours == theirs, query

    # Free text has the lengths of theirs, and not its words.
    for table in set(tables) - {"nation", "region"}:
        measures = []
        for column, kind in db.rows(
            """SELECT column_name, data_type FROM information_schema.columns
                WHERE table_schema = 'b' AND table_name = %s""",
            table,
        ):
            value = {"d": f"{column} - date '1992-01-01'", "c": f"length({column})"}.get(
                kind[0], column
            )
            distinct = value if column.endswith("comment") else column
            measures.append(
                f"""ARRAY[count(*),
                    (SELECT count(c) FROM (SELECT DISTINCT {distinct} AS c FROM {table}) s),
                    min({value}), max({value}), avg({value})]::float8[]"""
            )
        (ours,), (theirs,) = both(f"SELECT {', '.join(measures)} FROM {table}")
        for measure, own, other in zip(measures, ours, theirs, strict=True):
            assert own[:2] == pytest.approx(other[:2], rel=0.02), measure
            assert own[2:] == pytest.approx(other[2:], abs=0.09 * (other[3] - other[2])), measure

    for table, flag in [
        ("lineitem", "l_returnflag, l_linestatus"),
        ("lineitem", "l_shipmode, l_shipinstruct"),
        ("lineitem", "l_commitdate < l_receiptdate, l_shipdate < l_commitdate"),
        ("orders", "o_orderstatus, o_orderpriority"),
        ("orders", "o_comment LIKE '%special%requests%'"),
        ("orders", "o_comment LIKE '%pending%accounts%'"),
        ("customer", "c_mktsegment"),
        ("part", "p_name LIKE '%green%'"),
        ("part", "p_name LIKE 'forest%'"),
        ("part", "p_type LIKE '%BRASS', p_type LIKE 'PROMO%'"),
    ]:
        ours, theirs = both(f"SELECT {flag}, count(*) FROM {table} GROUP BY {flag} ORDER BY {flag}")
        assert [row[:-1] for row in ours] == [row[:-1] for row in theirs]
        for (*_, own), (*_, other) in zip(ours, theirs, strict=True):
            assert own == pytest.approx(other, abs=5 * other**0.5 + 0.01 * other), flag


def test_five_suppliers_in_ten_thousand_have_complaints(db):
    others = "'{s_suppkey,s_name,s_address,s_nationkey,s_phone,s_acctbal}'::text[]"
    suppliers = (
        f"quarry.generate(10000, (plan #> '{{supplier,columns}}') - {others}, 1) g (s_comment text)"
    )
    assert db.rows(f"""SELECT count(*) FILTER (WHERE s_comment LIKE '%Customer%Complaints%'),
                              count(*) FILTER (WHERE s_comment LIKE '%Customer%Recommends%')
                       FROM quarry.benchmarks, {suppliers} WHERE name = 'tpch_like'""") == [(5, 5)]
