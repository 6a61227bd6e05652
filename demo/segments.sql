-- Customer segments from ordinary columns: numbers, money, categories and NULLs.
CREATE TABLE shoppers AS
SELECT i AS id, round(quarry.normal(i, (ARRAY[26, 43, 67])[kind], 4, 1)) AS age,
    (150 * kind + quarry.uniform_int(i, 0, 120, 1))::money AS spent, (ARRAY['app', 'web', 'shop'])[kind] AS channel,
    CASE WHEN kind < 3 THEN (90 - 35 * kind + i % 15) * interval '1 minute' END AS online
FROM generate_series(1, 1e5::int) i, LATERAL (SELECT 1 + i % 7 / 3 AS kind) k;

-- One call scales and encodes the columns, chooses the number of segments, and clusters the rows.
CREATE TABLE segments AS SELECT quarry.segment('shoppers') AS model;

-- What sets each segment apart?
SELECT segment, size, column_name, summary FROM segments, quarry.segment_profile(model) WHERE abs(difference) > 0.5;

-- The model places any row.
SELECT s.*, quarry.segment_of(model, s) AS segment FROM segments, shoppers s WHERE id IN (1, 4, 6);
