-- The table that the writing examples change. Each of them pays order 42.
CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL);
INSERT INTO orders VALUES (42, 'new');
