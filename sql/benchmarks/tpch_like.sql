SELECT 'tpch_like', 'A wholesale supplier''s orders for decision support, derived from TPC-H. Scale 1 has 6 million lines.',
    '{supplier, part, customer, orders}'::text[], 0.001::float8, 10000::float8,
$ddl$CREATE TABLE region (
    r_regionkey integer PRIMARY KEY, r_name char(25) NOT NULL, r_comment varchar(152) NOT NULL);
CREATE TABLE nation (
    n_nationkey integer PRIMARY KEY, n_name char(25) NOT NULL, n_regionkey integer NOT NULL REFERENCES region,
    n_comment varchar(152) NOT NULL);
CREATE TABLE supplier (
    s_suppkey integer PRIMARY KEY, s_name char(25) NOT NULL, s_address varchar(40) NOT NULL,
    s_nationkey integer NOT NULL REFERENCES nation, s_phone char(15) NOT NULL, s_acctbal numeric(15,2) NOT NULL,
    s_comment varchar(101) NOT NULL);
CREATE TABLE part (
    p_partkey integer PRIMARY KEY, p_name varchar(55) NOT NULL, p_mfgr char(25) NOT NULL, p_brand char(10) NOT NULL,
    p_type varchar(25) NOT NULL, p_size integer NOT NULL, p_container char(10) NOT NULL,
    p_retailprice numeric(15,2) NOT NULL, p_comment varchar(23) NOT NULL);
CREATE TABLE partsupp (
    ps_partkey integer REFERENCES part, ps_suppkey integer REFERENCES supplier, ps_availqty integer NOT NULL,
    ps_supplycost numeric(15,2) NOT NULL, ps_comment varchar(199) NOT NULL, PRIMARY KEY (ps_partkey, ps_suppkey));
CREATE TABLE customer (
    c_custkey integer PRIMARY KEY, c_name varchar(25) NOT NULL, c_address varchar(40) NOT NULL,
    c_nationkey integer NOT NULL REFERENCES nation, c_phone char(15) NOT NULL, c_acctbal numeric(15,2) NOT NULL,
    c_mktsegment char(10) NOT NULL, c_comment varchar(117) NOT NULL);
CREATE TABLE orders (
    o_orderkey bigint PRIMARY KEY, o_custkey integer NOT NULL REFERENCES customer, o_orderstatus char(1) NOT NULL,
    o_totalprice numeric(15,2) NOT NULL, o_orderdate date NOT NULL, o_orderpriority char(15) NOT NULL,
    o_clerk char(15) NOT NULL, o_shippriority integer NOT NULL, o_comment varchar(79) NOT NULL);
CREATE TABLE lineitem (
    l_orderkey bigint REFERENCES orders, l_partkey integer NOT NULL, l_suppkey integer NOT NULL, l_linenumber integer,
    l_quantity numeric(15,2) NOT NULL, l_extendedprice numeric(15,2) NOT NULL, l_discount numeric(15,2) NOT NULL,
    l_tax numeric(15,2) NOT NULL, l_returnflag char(1) NOT NULL, l_linestatus char(1) NOT NULL,
    l_shipdate date NOT NULL, l_commitdate date NOT NULL, l_receiptdate date NOT NULL,
    l_shipinstruct char(25) NOT NULL, l_shipmode char(10) NOT NULL, l_comment varchar(44) NOT NULL,
    PRIMARY KEY (l_orderkey, l_linenumber), FOREIGN KEY (l_partkey, l_suppkey) REFERENCES partsupp);
$ddl$, $plan${
"region": {"rows": 5, "freeze": true, "columns": {
    "r_regionkey": "serial(0)",
    "r_name": "choice('AFRICA', 'AMERICA', 'ASIA', 'EUROPE', 'MIDDLE EAST', index => r_regionkey + 1)",
    "r_comment": "letters(31, 115)"}},
"nation": {"rows": 25, "freeze": true, "columns": {
    "n_nationkey": "serial(0)",
    "n_name": "choice('{ALGERIA, ARGENTINA, BRAZIL, CANADA, EGYPT, ETHIOPIA, FRANCE, GERMANY, INDIA, INDONESIA, IRAN, IRAQ, JAPAN, JORDAN, KENYA, MOROCCO, MOZAMBIQUE, PERU, CHINA, ROMANIA, SAUDI ARABIA, VIETNAM, RUSSIA, UNITED KINGDOM, UNITED STATES}', index => n_nationkey + 1)",
    "n_regionkey": "choice(0, 1, 1, 1, 4, 0, 3, 3, 2, 2, 4, 4, 2, 4, 0, 0, 0, 1, 2, 3, 4, 2, 3, 3, 1, index => n_nationkey + 1)",
    "n_comment": "letters(31, 114)"}},
"supplier": {"rows": 10000, "freeze": true, "columns": {
    "_skew": "0",
    "s_suppkey": "serial()",
    "s_name": "'Supplier#' || lpad(s_suppkey::text, 9, '0')",
    "s_address": "regex('[0-9A-Za-z, ]{10,40}')",
    "s_nationkey": "reference(skew => _skew)",
    "s_phone": "(s_nationkey + 10)::text || regex('-[1-9][0-9]{2}-[1-9][0-9]{2}-[1-9][0-9]{3}')",
    "s_acctbal": "uniform_int(-99999, 999999) * 0.01",
    "_remark": "letters(2, 39) || ' Customer ' || letters(2, 39)",
    "s_comment": "choice(_remark || ' Complaints', _remark || ' Recommends', letters(25, 100), index => clamp(shuffle(1, 2000, repeat => true), 1, 3))"}},
"part": {"rows": 200000, "freeze": true, "columns": {
    "p_partkey": "serial()",
    "_colors": "'{almond, antique, aquamarine, azure, beige, bisque, black, blanched, blue, blush, brown, burlywood, burnished, chartreuse, chiffon, chocolate, coral, cornflower, cornsilk, cream, cyan, dark, deep, dim, dodger, drab, firebrick, floral, forest, frosted, gainsboro, ghost, goldenrod, green, grey, honeydew, hot, indian, ivory, khaki, lace, lavender, lawn, lemon, light, lime, linen, magenta, maroon, medium, metallic, midnight, mint, misty, moccasin, navajo, navy, olive, orange, orchid, pale, papaya, peach, peru, pink, plum, powder, puff, purple, red, rose, rosy, royal, saddle, salmon, sandy, seashell, sienna, sky, slate, smoke, snow, spring, steel, tan, thistle, tomato, turquoise, violet, wheat, white, yellow}'::text[]",
    "_first": "uniform_int(0, 91)", "_second": "_first + uniform_int(1, 22)", "_third": "_second + uniform_int(1, 23)",
    "_fourth": "_third + uniform_int(1, 23)", "_fifth": "_fourth + uniform_int(1, 23)",
    "p_name": "concat_ws(' ', _colors[_first + 1], _colors[_fourth % 92 + 1], _colors[_second % 92 + 1], _colors[_fifth % 92 + 1], _colors[_third % 92 + 1])",
    "_maker": "regex('[1-5]')",
    "p_mfgr": "'Manufacturer#' || _maker",
    "p_brand": "'Brand#' || _maker || regex('[1-5]')",
    "p_type": "choice('STANDARD ', 'SMALL ', 'MEDIUM ', 'LARGE ', 'ECONOMY ', 'PROMO ') || choice('ANODIZED ', 'BURNISHED ', 'PLATED ', 'POLISHED ', 'BRUSHED ') || choice('TIN', 'NICKEL', 'BRASS', 'STEEL', 'COPPER')",
    "p_size": "uniform_int(1, 50)",
    "p_container": "choice('SM ', 'LG ', 'MED ', 'JUMBO ', 'WRAP ') || choice('CASE', 'BOX', 'BAG', 'JAR', 'PKG', 'PACK', 'CAN', 'DRUM')",
    "p_retailprice": "(90000 + p_partkey / 10 % 20001 + 100 * (p_partkey % 1000)) * 0.01",
    "p_comment": "letters(5, 22)"}},
"partsupp": {"rows": {"per": "ps_partkey", "count": "4"}, "freeze": true, "columns": {
    "ps_partkey": "reference()",
    "_suppliers": "row_count('supplier')",
    "_stride": "_suppliers / 4 + (ps_partkey - 1) / _suppliers % greatest(_suppliers / 12, 1)",
    "ps_suppkey": "(ps_partkey + (line_number() - 1) * _stride) % _suppliers + 1",
    "ps_availqty": "uniform_int(1, 9999)",
    "ps_supplycost": "uniform_int(100, 100000) * 0.01",
    "ps_comment": "letters(49, 198)"}},
"customer": {"rows": 150000, "freeze": true, "columns": {
    "_skew": "0",
    "c_custkey": "serial()",
    "c_name": "'Customer#' || lpad(c_custkey::text, greatest(length(c_custkey::text), 9), '0')",
    "c_address": "regex('[0-9A-Za-z, ]{10,40}')",
    "c_nationkey": "reference(skew => _skew)",
    "c_phone": "(c_nationkey + 10)::text || regex('-[1-9][0-9]{2}-[1-9][0-9]{2}-[1-9][0-9]{3}')",
    "c_acctbal": "uniform_int(-99999, 999999) * 0.01",
    "c_mktsegment": "choice('AUTOMOBILE', 'BUILDING', 'FURNITURE', 'MACHINERY', 'HOUSEHOLD')",
    "c_comment": "letters(29, 116)"}},
"orders": {"rows": 1500000, "freeze": true, "columns": {
    "_skew": "0",
    "_number": "serial()",
    "o_orderkey": "_number / 8 * 32 + _number % 8",
    "_customer": "scramble(zipf(row_count('customer') - 1, _skew))",
    "o_custkey": "_customer + 1 - clamp(_customer % 3, 0, 1)",
    "o_orderstatus": "CASE WHEN max(lineitem.l_shipdate) <= date '1995-06-17' THEN 'F' WHEN min(lineitem.l_shipdate) > date '1995-06-17' THEN 'O' ELSE 'P' END",
    "o_totalprice": "sum(lineitem._charged_cents) * 0.01",
    "o_orderdate": "uniform_int(date '1992-01-01', date '1998-08-02')",
    "o_orderpriority": "choice('1-URGENT', '2-HIGH', '3-MEDIUM', '4-NOT SPECIFIED', '5-LOW')",
    "o_clerk": "'Clerk#' || lpad(uniform_int(1, greatest(row_count('supplier') / 10, 1000))::text, 9, '0')",
    "o_shippriority": "0",
    "_remark": "letters(1, 30) || choice(' special ', ' pending ', ' unusual ', ' express ') || letters(1, 28) || choice(' packages', ' requests', ' accounts', ' deposits')",
    "o_comment": "choice(ARRAY[_remark, letters(19, 78)], ARRAY[0.171, 0.829])"}},
"lineitem": {"rows": {"per": "l_orderkey", "count": "uniform_int(1, 7)"}, "freeze": true, "columns": {
    "_skew": "0",
    "l_orderkey": "reference()",
    "l_partkey": "reference(skew => _skew)",
    "l_suppkey": "reference()",
    "l_linenumber": "line_number()",
    "_quantity": "uniform_int(1, 50)", "_discount": "uniform_int(0, 10)", "_tax": "uniform_int(0, 8)",
    "_cents": "_quantity * (90000 + l_partkey / 10 % 20001 + 100 * (l_partkey % 1000))",
    "_charged_cents": "_cents * (100 - _discount) / 100 * (100 + _tax) / 100",
    "l_quantity": "_quantity",
    "l_extendedprice": "_cents * 0.01",
    "l_discount": "_discount * 0.01",
    "l_tax": "_tax * 0.01",
    "l_returnflag": "CASE WHEN l_receiptdate <= date '1995-06-17' THEN choice('R', 'A') ELSE 'N' END",
    "l_linestatus": "CASE WHEN l_shipdate > date '1995-06-17' THEN 'O' ELSE 'F' END",
    "l_shipdate": "l_orderkey.o_orderdate + uniform_int(1, 121)",
    "l_commitdate": "l_orderkey.o_orderdate + uniform_int(30, 90)",
    "l_receiptdate": "l_shipdate + uniform_int(1, 30)",
    "l_shipinstruct": "choice('DELIVER IN PERSON', 'COLLECT COD', 'NONE', 'TAKE BACK RETURN')",
    "l_shipmode": "choice('REG AIR', 'AIR', 'RAIL', 'SHIP', 'TRUCK', 'MAIL', 'FOB')",
    "l_comment": "letters(10, 43)"}}
}$plan$::jsonb
