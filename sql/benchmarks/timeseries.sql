SELECT 'timeseries', 'A year of sensor readings, one every 15 minutes, partitioned by month. Scale 1 has 100 devices.',
    '{devices, readings}'::text[], 0.01::float8, 1000000::float8,
$ddl$CREATE TABLE devices (
    id integer PRIMARY KEY, name text NOT NULL UNIQUE, site text NOT NULL, model text NOT NULL, installed date NOT NULL,
    mean_temperature float8 NOT NULL, yearly_drift float8 NOT NULL);
CREATE TABLE readings (
    time timestamptz, device_id integer REFERENCES devices, temperature numeric(5,2) NOT NULL, humidity numeric(4,1),
    PRIMARY KEY (device_id, time)) PARTITION BY RANGE (time);
CREATE INDEX ON readings (time);
CREATE TABLE readings_2025_01 PARTITION OF readings FOR VALUES FROM ('2025-01-01 00:00Z') TO ('2025-02-01 00:00Z');
CREATE TABLE readings_2025_02 PARTITION OF readings FOR VALUES FROM ('2025-02-01 00:00Z') TO ('2025-03-01 00:00Z');
CREATE TABLE readings_2025_03 PARTITION OF readings FOR VALUES FROM ('2025-03-01 00:00Z') TO ('2025-04-01 00:00Z');
CREATE TABLE readings_2025_04 PARTITION OF readings FOR VALUES FROM ('2025-04-01 00:00Z') TO ('2025-05-01 00:00Z');
CREATE TABLE readings_2025_05 PARTITION OF readings FOR VALUES FROM ('2025-05-01 00:00Z') TO ('2025-06-01 00:00Z');
CREATE TABLE readings_2025_06 PARTITION OF readings FOR VALUES FROM ('2025-06-01 00:00Z') TO ('2025-07-01 00:00Z');
CREATE TABLE readings_2025_07 PARTITION OF readings FOR VALUES FROM ('2025-07-01 00:00Z') TO ('2025-08-01 00:00Z');
CREATE TABLE readings_2025_08 PARTITION OF readings FOR VALUES FROM ('2025-08-01 00:00Z') TO ('2025-09-01 00:00Z');
CREATE TABLE readings_2025_09 PARTITION OF readings FOR VALUES FROM ('2025-09-01 00:00Z') TO ('2025-10-01 00:00Z');
CREATE TABLE readings_2025_10 PARTITION OF readings FOR VALUES FROM ('2025-10-01 00:00Z') TO ('2025-11-01 00:00Z');
CREATE TABLE readings_2025_11 PARTITION OF readings FOR VALUES FROM ('2025-11-01 00:00Z') TO ('2025-12-01 00:00Z');
CREATE TABLE readings_2025_12 PARTITION OF readings FOR VALUES FROM ('2025-12-01 00:00Z') TO ('2026-01-01 00:00Z');
$ddl$, $plan${
"devices": {"rows": 100, "freeze": true, "columns": {
    "id": "serial()", "name": "'sensor-' || id", "site": "city()",
    "model": "choice(ARRAY['T100', 'T200', 'H50'], ARRAY[5, 3, 2])",
    "installed": "uniform(date '2020-01-01', date '2025-01-01')",
    "mean_temperature": "uniform_int(40, 200) * 0.1", "yearly_drift": "uniform_int(5, 30) * 0.1"}},
"readings": {"rows": 3369600, "freeze": true, "columns": {
    "_skew": "0",
    "_devices": "row_count('devices')",
    "_number": "serial(0)", "_round": "_number / _devices", "_turn": "_number % _devices",
    "device_id": "CASE WHEN _skew = 0 THEN _turn + 1 ELSE scramble(zipf(_devices, _skew)) END",
    "_week": "_round / 648", "_in_week": "_round % 648",
    "_luck": "(device_id * 7919 + _week * 104729) % 1000003 * ((device_id * 31 + _week) % 9973 + 48271) % 2147483647",
    "_first_gap": "_luck % 23 + 1",
    "_missed": "clamp(_in_week - _luck / 23 % 647, 0, 1) * _first_gap + clamp(_in_week - _luck / 14881 % 647, 0, 1) * (24 - _first_gap)",
    "_slot": "_week * 672 + _in_week + _missed",
    "time": "timestamptz '2025-01-01 00:00Z' + interval '15 minutes' * _slot + interval '1 microsecond' * (_turn * 900000000 / _devices)",
    "_season": "-cos(2 * pi() * (_slot - 1920) / 35040)",
    "_daylight": "-cos(2 * pi() * (_slot - 12) / 96)",
    "temperature": "device_id.mean_temperature + device_id.yearly_drift * _slot / 35040 + 9 * _season + 4 * _daylight + normal(0, 0.7)",
    "humidity": "nullable(clamp(65 - 8 * _season - 12 * _daylight + normal(0, 4), 5, 100), 0.002)"}}
}$plan$::jsonb
