-- Whole schemas, filled within their keys and constraints.
CREATE SCHEMA store
    CREATE TABLE customers (id serial PRIMARY KEY, first_name text, last_name text,
        email text UNIQUE, city text, referrer int REFERENCES customers)
    CREATE TABLE products (sku varchar(8) PRIMARY KEY, price numeric(6,2) CHECK (price > 0))
    CREATE TABLE orders (id bigserial PRIMARY KEY, customer_id int NOT NULL REFERENCES customers,
        state text CHECK (state IN ('open', 'paid')), placed date, shipped date, CHECK (placed <= shipped))
    CREATE TABLE order_lines (order_id bigint REFERENCES orders, sku varchar(8) REFERENCES products,
        quantity int NOT NULL, PRIMARY KEY (order_id, sku));

-- One call fills every table. You override only what you care about.
SELECT * FROM quarry.populate_schema('store', 1000, '{"order_lines": {"rows": 1e5},
    "orders": {"rows": 1e5, "columns": {"customer_id": "reference(skew => 0.9)"}}}');

-- The names of the columns chose their values, and the skew gave a few customers many orders.
SELECT email, city, count(*) AS orders FROM store.orders JOIN store.customers c ON c.id = customer_id
GROUP BY c.id ORDER BY orders DESC LIMIT 3;

-- You can see every generator that quarry would choose.
SELECT * FROM jsonb_each_text(quarry.plan_schema('store', 1000) #> '{orders,columns}');

-- From the statistics alone, describe_schema recovers the skew. That is how you copy production's shape.
ANALYZE store.customers, store.products, store.orders, store.order_lines;
SELECT quarry.describe_schema('store') #>> '{orders,columns,customer_id}' AS customer_id;

-- Standard benchmark databases are built in.
SELECT name, description FROM quarry.benchmarks;
SELECT * FROM quarry.create_benchmark('tpch_like', scale => 0.002);
