-- A whole schema in one call, within its keys and constraints.
CREATE SCHEMA store
    CREATE TABLE customers (id serial PRIMARY KEY, first_name text, last_name text,
        email text UNIQUE, city text, referrer int REFERENCES customers)
    CREATE TABLE products (sku varchar(8) PRIMARY KEY, price numeric(6,2) CHECK (price > 0))
    CREATE TABLE orders (id bigserial PRIMARY KEY, customer_id int NOT NULL REFERENCES customers,
        state text CHECK (state IN ('open', 'paid')), placed date, shipped date, CHECK (placed <= shipped))
    CREATE TABLE order_lines (order_id bigint REFERENCES orders, sku varchar(8) REFERENCES products,
        quantity int NOT NULL, PRIMARY KEY (order_id, sku));

SELECT * FROM quarry.populate_schema('store', 10000,
    '{"orders": {"rows": 1e5, "columns": {"customer_id": "reference(skew => 0.9)"}},
      "order_lines": {"rows": 3e5}}');

SELECT email, city, count(*) AS orders
FROM store.orders o JOIN store.customers c ON c.id = customer_id
GROUP BY c.id ORDER BY 3 DESC LIMIT 3;

-- What it chose,
SELECT jsonb_pretty(quarry.plan_schema('store', 10000) -> 'orders');

-- and what the statistics alone tell of it.
ANALYZE store.customers, store.products, store.orders, store.order_lines;
SELECT quarry.describe_schema('store') #>> '{orders,columns,customer_id}' AS customer_id;
