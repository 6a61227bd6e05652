SELECT 'ycsb', 'The usertable of YCSB, with the keys user0, user1 and on. Scale 1 has 100,000 records of 1 kB.',
    '{usertable}'::text[], 0.00001::float8, 1000000::float8,
$ddl$CREATE TABLE usertable (
    ycsb_key varchar(255) PRIMARY KEY,
    field0 text, field1 text, field2 text, field3 text, field4 text,
    field5 text, field6 text, field7 text, field8 text, field9 text);
$ddl$, $plan${
"usertable": {"rows": 100000, "freeze": true, "columns": {
    "ycsb_key": "'user' || serial(0)",
    "field0": "pattern(repeat('a', 100))", "field1": "pattern(repeat('a', 100))",
    "field2": "pattern(repeat('a', 100))", "field3": "pattern(repeat('a', 100))",
    "field4": "pattern(repeat('a', 100))", "field5": "pattern(repeat('a', 100))",
    "field6": "pattern(repeat('a', 100))", "field7": "pattern(repeat('a', 100))",
    "field8": "pattern(repeat('a', 100))", "field9": "pattern(repeat('a', 100))"}}
}$plan$::jsonb
