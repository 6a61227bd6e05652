SELECT 'pgbench', 'The tables of pgbench -i. Scale 1 has 100,000 accounts.',
    '{pgbench_branches, pgbench_tellers, pgbench_accounts}'::text[], 1::float8, 21474::float8,
$ddl$CREATE TABLE pgbench_branches (bid integer PRIMARY KEY, bbalance integer, filler char(88)) WITH (fillfactor = 100);
CREATE TABLE pgbench_tellers (tid integer PRIMARY KEY, bid integer, tbalance integer, filler char(84))
    WITH (fillfactor = 100);
CREATE TABLE pgbench_accounts (aid integer PRIMARY KEY, bid integer, abalance integer, filler char(84))
    WITH (fillfactor = 100);
CREATE TABLE pgbench_history (tid integer, bid integer, aid integer, delta integer, mtime timestamp, filler char(22));
$ddl$, $plan${
"pgbench_branches": {"rows": 1, "freeze": true, "columns": {"bid": "serial()", "bbalance": "0", "filler": "NULL"}},
"pgbench_tellers": {"rows": 10, "freeze": true, "columns": {
    "tid": "serial()", "bid": "(tid - 1) / 10 + 1", "tbalance": "0", "filler": "NULL"}},
"pgbench_accounts": {"rows": 100000, "freeze": true, "columns": {
    "aid": "serial()", "bid": "(aid - 1) / 100000 + 1", "abalance": "0", "filler": "''"}},
"pgbench_history": {"rows": 0}
}$plan$::jsonb
