SELECT 'tpcc_like', 'Warehouses that take and deliver orders, derived from TPC-C. The scale is the number of warehouses.',
    '{warehouse, oorder, new_order}'::text[], 1::float8, 1000000::float8,
$ddl$CREATE TABLE warehouse (
    w_id integer PRIMARY KEY, w_ytd numeric(12,2) NOT NULL, w_tax numeric(4,4) NOT NULL, w_name varchar(10) NOT NULL,
    w_street_1 varchar(20) NOT NULL, w_street_2 varchar(20) NOT NULL, w_city varchar(20) NOT NULL,
    w_state char(2) NOT NULL, w_zip char(9) NOT NULL);
CREATE TABLE item (
    i_id integer PRIMARY KEY, i_name varchar(24) NOT NULL, i_price numeric(5,2) NOT NULL, i_data varchar(50) NOT NULL,
    i_im_id integer NOT NULL);
CREATE TABLE stock (
    s_w_id integer REFERENCES warehouse ON DELETE CASCADE, s_i_id integer REFERENCES item ON DELETE CASCADE,
    s_quantity integer NOT NULL, s_ytd numeric(8,2) NOT NULL, s_order_cnt integer NOT NULL,
    s_remote_cnt integer NOT NULL, s_data varchar(50) NOT NULL,
    s_dist_01 char(24) NOT NULL, s_dist_02 char(24) NOT NULL, s_dist_03 char(24) NOT NULL, s_dist_04 char(24) NOT NULL,
    s_dist_05 char(24) NOT NULL, s_dist_06 char(24) NOT NULL, s_dist_07 char(24) NOT NULL, s_dist_08 char(24) NOT NULL,
    s_dist_09 char(24) NOT NULL, s_dist_10 char(24) NOT NULL,
    PRIMARY KEY (s_w_id, s_i_id));
CREATE TABLE district (
    d_w_id integer REFERENCES warehouse ON DELETE CASCADE, d_id integer, d_ytd numeric(12,2) NOT NULL,
    d_tax numeric(4,4) NOT NULL, d_next_o_id integer NOT NULL, d_name varchar(10) NOT NULL,
    d_street_1 varchar(20) NOT NULL, d_street_2 varchar(20) NOT NULL, d_city varchar(20) NOT NULL,
    d_state char(2) NOT NULL, d_zip char(9) NOT NULL, PRIMARY KEY (d_w_id, d_id));
CREATE TABLE customer (
    c_w_id integer, c_d_id integer, c_id integer, c_discount numeric(4,4) NOT NULL, c_credit char(2) NOT NULL,
    c_last varchar(16) NOT NULL, c_first varchar(16) NOT NULL, c_credit_lim numeric(12,2) NOT NULL,
    c_balance numeric(12,2) NOT NULL, c_ytd_payment float8 NOT NULL, c_payment_cnt integer NOT NULL,
    c_delivery_cnt integer NOT NULL,
    c_street_1 varchar(20) NOT NULL, c_street_2 varchar(20) NOT NULL, c_city varchar(20) NOT NULL,
    c_state char(2) NOT NULL, c_zip char(9) NOT NULL, c_phone char(16) NOT NULL,
    c_since timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, c_middle char(2) NOT NULL, c_data varchar(500) NOT NULL,
    PRIMARY KEY (c_w_id, c_d_id, c_id), FOREIGN KEY (c_w_id, c_d_id) REFERENCES district ON DELETE CASCADE);
CREATE INDEX idx_customer_name ON customer (c_w_id, c_d_id, c_last, c_first);
CREATE TABLE history (
    h_c_id integer NOT NULL, h_c_d_id integer NOT NULL, h_c_w_id integer NOT NULL, h_d_id integer NOT NULL,
    h_w_id integer NOT NULL, h_date timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, h_amount numeric(6,2) NOT NULL,
    h_data varchar(24) NOT NULL,
    FOREIGN KEY (h_c_w_id, h_c_d_id, h_c_id) REFERENCES customer ON DELETE CASCADE,
    FOREIGN KEY (h_w_id, h_d_id) REFERENCES district ON DELETE CASCADE);
CREATE TABLE oorder (
    o_w_id integer, o_d_id integer, o_id integer, o_c_id integer NOT NULL, o_carrier_id integer,
    o_ol_cnt integer NOT NULL, o_all_local integer NOT NULL, o_entry_d timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (o_w_id, o_d_id, o_id), UNIQUE (o_w_id, o_d_id, o_c_id, o_id),
    FOREIGN KEY (o_w_id, o_d_id, o_c_id) REFERENCES customer ON DELETE CASCADE);
CREATE TABLE new_order (
    no_w_id integer, no_d_id integer, no_o_id integer, PRIMARY KEY (no_w_id, no_d_id, no_o_id),
    FOREIGN KEY (no_w_id, no_d_id, no_o_id) REFERENCES oorder ON DELETE CASCADE);
CREATE TABLE order_line (
    ol_w_id integer, ol_d_id integer, ol_o_id integer, ol_number integer, ol_i_id integer NOT NULL,
    ol_delivery_d timestamp, ol_amount numeric(6,2) NOT NULL, ol_supply_w_id integer NOT NULL,
    ol_quantity numeric(6,2) NOT NULL, ol_dist_info char(24) NOT NULL,
    PRIMARY KEY (ol_w_id, ol_d_id, ol_o_id, ol_number),
    FOREIGN KEY (ol_w_id, ol_d_id, ol_o_id) REFERENCES oorder ON DELETE CASCADE,
    FOREIGN KEY (ol_supply_w_id, ol_i_id) REFERENCES stock ON DELETE CASCADE);
$ddl$, $plan${
"warehouse": {"rows": 1, "freeze": true, "columns": {
    "w_id": "serial()", "w_ytd": "300000", "w_tax": "uniform_int(0, 2000) * 0.0001", "w_name": "letters(6, 10)",
    "w_street_1": "letters(10, 20)", "w_street_2": "letters(10, 20)", "w_city": "letters(10, 20)",
    "w_state": "pattern('AA')", "w_zip": "pattern('####11111')"}},
"item": {"rows": 100000, "freeze": true, "columns": {
    "i_id": "serial()", "i_name": "letters(14, 24)", "i_price": "uniform_int(100, 10000) * 0.01",
    "i_data": "choice(letters(8, 20) || 'ORIGINAL' || letters(10, 22), letters(26, 50), index => clamp(shuffle(1, 10, repeat => true), 1, 2))",
    "i_im_id": "uniform_int(1, 10000)"}},
"stock": {"rows": {"per": "s_w_id", "count": "100000"}, "freeze": true, "columns": {
    "s_w_id": "reference()", "s_i_id": "line_number()", "s_quantity": "uniform_int(10, 100)",
    "s_ytd": "0", "s_order_cnt": "0", "s_remote_cnt": "0",
    "s_data": "choice(letters(8, 20) || 'ORIGINAL' || letters(10, 22), letters(26, 50), index => clamp(shuffle(1, 10, repeat => true), 1, 2))",
    "s_dist_01": "pattern(repeat('a', 24))", "s_dist_02": "pattern(repeat('a', 24))",
    "s_dist_03": "pattern(repeat('a', 24))", "s_dist_04": "pattern(repeat('a', 24))",
    "s_dist_05": "pattern(repeat('a', 24))", "s_dist_06": "pattern(repeat('a', 24))",
    "s_dist_07": "pattern(repeat('a', 24))", "s_dist_08": "pattern(repeat('a', 24))",
    "s_dist_09": "pattern(repeat('a', 24))", "s_dist_10": "pattern(repeat('a', 24))"}},
"district": {"rows": {"per": "d_w_id", "count": "10"}, "freeze": true, "columns": {
    "d_w_id": "reference()", "d_id": "line_number()", "d_ytd": "30000", "d_tax": "uniform_int(0, 2000) * 0.0001",
    "d_next_o_id": "3001", "d_name": "letters(6, 10)",
    "d_street_1": "letters(10, 20)", "d_street_2": "letters(10, 20)", "d_city": "letters(10, 20)",
    "d_state": "pattern('AA')", "d_zip": "pattern('####11111')"}},
"customer": {"rows": {"per": "c_d_id", "count": "3000"}, "freeze": true, "columns": {
    "c_w_id": "reference()", "c_d_id": "reference()", "c_id": "line_number()",
    "c_discount": "uniform_int(0, 5000) * 0.0001",
    "c_credit": "choice('BC', 'GC', index => clamp(shuffle(1, 10, repeat => true), 1, 2))",
    "_name": "CASE WHEN c_id <= 1000 THEN c_id - 1 ELSE ((uniform_int(0, 255) | uniform_int(0, 999)) + 157) % 1000 END",
    "_syllables": "'{BAR, OUGHT, ABLE, PRI, PRES, ESE, ANTI, CALLY, ATION, EING}'::text[]",
    "c_last": "_syllables[_name / 100 + 1] || _syllables[_name / 10 % 10 + 1] || _syllables[_name % 10 + 1]",
    "c_first": "regex('[A-Z][a-z]{7,15}')", "c_middle": "'OE'", "c_credit_lim": "50000", "c_balance": "-10",
    "c_ytd_payment": "10", "c_payment_cnt": "1", "c_delivery_cnt": "0",
    "c_street_1": "letters(10, 20)", "c_street_2": "letters(10, 20)", "c_city": "letters(10, 20)",
    "c_state": "pattern('AA')", "c_zip": "pattern('####11111')", "c_phone": "pattern(repeat('#', 16))",
    "c_since": "'2025-01-01'", "c_data": "letters(300, 500)"}},
"history": {"rows": {"per": "h_c_id", "count": "1"}, "freeze": true, "columns": {
    "h_c_id": "reference()", "h_c_d_id": "reference()", "h_c_w_id": "reference()", "h_d_id": "h_c_d_id",
    "h_w_id": "h_c_w_id", "h_date": "'2025-01-01'", "h_amount": "10", "h_data": "letters(12, 24)"}},
"oorder": {"rows": 30000, "freeze": true, "columns": {
    "_number": "serial(0)",
    "o_w_id": "_number / 30000 + 1", "o_d_id": "_number / 3000 % 10 + 1", "o_id": "_number % 3000 + 1",
    "o_c_id": "shuffle(1, 3000, repeat => true)", "o_carrier_id": "nullable(uniform_int(1, 10), o_id > 2100)",
    "o_ol_cnt": "count(order_line.*)", "o_all_local": "1", "o_entry_d": "'2025-01-01'"}},
"new_order": {"rows": 9000, "freeze": true, "columns": {
    "_number": "serial(0)",
    "no_w_id": "_number / 9000 + 1", "no_d_id": "_number / 900 % 10 + 1", "no_o_id": "_number % 900 + 2101"}},
"order_line": {"rows": {"per": "ol_o_id", "count": "uniform_int(5, 15)"}, "freeze": true, "columns": {
    "_skew": "0",
    "ol_w_id": "reference()", "ol_d_id": "reference()", "ol_o_id": "reference()", "ol_number": "line_number()",
    "ol_i_id": "scramble(zipf(100000, _skew))", "ol_delivery_d": "nullable(ol_o_id.o_entry_d, ol_o_id > 2100)",
    "ol_amount": "CASE WHEN ol_o_id > 2100 THEN uniform_int(1, 999999) ELSE 0 END * 0.01",
    "ol_supply_w_id": "ol_w_id", "ol_quantity": "5", "ol_dist_info": "pattern(repeat('a', 24))"}}
}$plan$::jsonb
