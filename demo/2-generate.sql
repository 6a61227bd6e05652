-- A value is a function of its row's number and a seed, so any row can be made alone.
SELECT i, quarry.zipf(i, 1000000, 0.99, 42), quarry.poisson(i, 4, 42), quarry.permute(i, 5, 42)
FROM generate_series(1, 5) i;

-- A million Poisson counts.
SELECT quarry.histogram(least(n, 12), 12)
FROM (SELECT quarry.generate_poisson(1e6, 4, seed => 42) AS n) counts;

CREATE TABLE orders (id bigint PRIMARY KEY, product int, quantity int, price numeric(8,2),
    total numeric(10,2), status text, ordered date, customer text);

-- A million rows, written as whole pages. The index is built afterwards.
SELECT quarry.populate('orders', 1e6, '{
    "id": "serial()", "product": "scramble(zipf(1000000, 0.99))", "quantity": "1 + poisson(2)",
    "price": "lognormal(3, 0.5)", "total": "price * quantity", "customer": "email()",
    "status": "choice(ARRAY[''open'', ''paid''], ARRAY[0.1, 0.9])",
    "ordered": "uniform(''2025-01-01'', ''2026-01-01'')"}', seed => 42);

SELECT * FROM orders LIMIT 5;

-- A few products make many of the sales, and they are scattered over the range of keys.
SELECT product, count(*) FROM orders GROUP BY product ORDER BY count DESC LIMIT 5;
