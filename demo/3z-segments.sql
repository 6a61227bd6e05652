-- An ordinary table, with numbers, money, a category and NULLs. One call scales, encodes and clusters it.
CREATE TABLE shoppers AS
SELECT i AS id, round(quarry.normal(i, (ARRAY[26, 43, 67])[kind], 4, 1)) AS age,
    (150 * kind + quarry.uniform_int(i, 0, 120, 1))::money AS spent, (ARRAY['app', 'web', 'shop'])[kind] AS channel,
    CASE WHEN kind < 3 THEN (90 - 35 * kind + i % 15) * interval '1 minute' END AS online
FROM generate_series(1, 20000) i, LATERAL (SELECT 1 + i % 7 / 3 AS kind) k;
CREATE TABLE shopper_segments AS SELECT quarry.segment('shoppers') AS model;

-- It chose k by the silhouette.
SELECT model->'k' AS k, round((model->'silhouette')::numeric, 2) AS silhouette FROM shopper_segments;
SELECT segment, size, column_name, summary FROM shopper_segments, quarry.segment_profile(model) WHERE abs(difference) > 0.5;
SELECT s.*, quarry.segment_of(model, s) AS segment FROM shopper_segments, shoppers s WHERE id IN (1, 4, 6);
