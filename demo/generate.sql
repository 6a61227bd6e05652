-- Synthetic rows from seeded distributions.
CREATE TABLE orders (id bigint PRIMARY KEY, product int, quantity int, price numeric(8,2),
    total numeric(10,2), status text, ordered date, customer text);
SELECT quarry.populate('orders', 1e6, $${
    "product": "scramble(zipf(1000000, 0.99))", "quantity": "1 + poisson(2)",
    "price": "lognormal(3, 0.5)", "total": "price * quantity", "customer": "email()",
    "status": "choice(ARRAY['open', 'paid'], ARRAY[0.1, 0.9])",
    "ordered": "uniform('2025-01-01', '2026-01-01')"}$$, seed => 42);

SELECT * FROM orders LIMIT 5;

-- A few products make many of the sales, and they are scattered over the range of keys.
SELECT product, count(*) FROM orders GROUP BY product ORDER BY count DESC LIMIT 5;

-- The prices follow their distribution.
SELECT quarry.histogram(price, 8) FROM orders WHERE price < 80;

-- A value depends only on its row number and a seed, so you can make any row by itself.
SELECT i, quarry.zipf(i, 1000000, 0.99, seed => 42) FROM unnest(ARRAY[1, 2, 999999999999]) i;
