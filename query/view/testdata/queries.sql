-- The cases of TestSlowQueries, with an empty line between them. Each is followed while items and kinds change at random,
-- and compared at each time with a plain query as of that time. Where a case has a second statement, that is the plain
-- query, with the order spelt out. A case is incremental unless it starts with the comment "whole".

SELECT id, price * 2 AS twice, round(twice / nullif(kind - 1, 0), 2) AS x, CASE WHEN price > 2 THEN 'dear' END AS tier
FROM public.items WHERE twice IS NOT NULL AND name.lower() <> 'a' ORDER BY 1

SELECT i.* EXCLUDE (x) REPLACE (upper(name) AS name), to_json(list_transform([1, 2], lambda id: id + kind)) AS l
FROM (SELECT id, kind, name, 1 AS x FROM items) AS i

SELECT id, unnest(range(kind)) AS part FROM items

SELECT id, name, label, v.word FROM items AS i, kinds AS k, (VALUES (1, 'one'), (1, 'uno')) AS v(n, word)
WHERE i.kind = k.kind AND v.n = k.rate

SELECT a.id, b.id AS other FROM items AS a JOIN items AS b ON a.price < b.price AND 2 // (a.id + b.id) = 0

SELECT id, label FROM items JOIN kinds ON if(name = 'a', '1', name)::INT = rate WHERE name = 'a' AND id > rate

-- whole
SELECT id, (SELECT string_agg(x::VARCHAR, '' ORDER BY x % 2) FROM unnest(range(kind)) AS u(x)) AS s FROM items;
SELECT id, (SELECT string_agg(x::VARCHAR, '' ORDER BY x % 2, x) FROM unnest(range(kind)) AS u(x)) FROM items

SELECT kind, id, label FROM items LEFT JOIN kinds USING (kind)

SELECT name, label FROM items AS i RIGHT JOIN kinds AS k ON k.kind = i.kind AND k.rate < i.id
WHERE label IS NOT NULL AND name IS DISTINCT FROM 'b'

SELECT * FROM (SELECT name, kind FROM items) NATURAL FULL JOIN kinds;
SELECT name, kind, label, rate FROM items FULL JOIN kinds USING (kind)

SELECT id FROM items SEMI JOIN kinds USING (kind) UNION ALL SELECT -id FROM items ANTI JOIN kinds USING (kind)

SELECT id, h.label, h.scd_version_id FROM items AS i LEFT JOIN kinds_history AS h ON h.kind = i.kind
  AND to_timestamp(id * 40000) >= h.scd_valid_from AND (to_timestamp(id * 40000) < h.scd_valid_to OR h.scd_valid_to IS NULL)

SELECT id, h.label FROM items AS i ASOF LEFT JOIN kinds_history AS h
  ON h.kind = i.kind AND h.scd_valid_from <= to_timestamp(id * 40000)

SELECT kind, count(*) AS n, count(price) AS priced, sum(price) AS total, avg(price) AS mean, avg(id) AS i,
  count(DISTINCT name) AS names, sum(DISTINCT price) AS prices, sum(id) FILTER (name = 'a') AS a, count_if(id > 3) AS c
FROM items GROUP BY kind HAVING n > 1 OR kind IS NULL

SELECT id % 2 AS kind, sum(id) AS id, max(j.Id)::INT AS j FROM (SELECT id, json_object('Id', -id, 'id', 0) AS j FROM items)
GROUP BY 1 HAVING id > 7 OR id % 2 = 0

SELECT 1 AS k, count(*) AS n, sum(price) AS total, avg(id::INT) AS mean FROM items WHERE name = 'a'

SELECT coalesce(label, '?') AS l, kind % 2 AS odd, min(price) AS low, max(name) AS high, bool_or(id > 4) AS b, count(*) AS n,
  count(DISTINCT price) AS prices, avg(price) AS mean
FROM items LEFT JOIN kinds USING (kind) GROUP BY ALL

-- whole
SELECT max(price) AS high, count(*) AS n FROM items WHERE kind = 3

SELECT kind + 1 AS k, sum(weight) AS w, median(price) AS m, string_agg(name, '/' ORDER BY price) AS names,
  arg_min(id, price) AS cheapest FROM items GROUP BY 1;
SELECT kind + 1, sum(weight ORDER BY weight), median(price), string_agg(name, '/' ORDER BY price, id),
  arg_min(id, price ORDER BY id) FROM items GROUP BY 1

-- whole
SELECT to_json(list(name ORDER BY id)) AS names, count(*) AS n FROM items WHERE kind = 2

SELECT id, (DATE '2025-02-01' + term)::DATE AS due, 1 / zero AS far, row_number() OVER (PARTITION BY id ORDER BY kind) AS r
FROM (SELECT id, kind, if(name = 'a', INTERVAL 1 MONTH, INTERVAL 30 DAY) AS term, 0 * (kind - 1.5)::DOUBLE AS zero FROM items)
LEFT JOIN kinds USING (kind)

-- whole
SELECT id, kind FROM items ORDER BY COLUMNS('^kind$') DESC LIMIT 1;
SELECT id, kind FROM items ORDER BY kind DESC, id LIMIT 1

SELECT DISTINCT kind, name FROM items

SELECT kind FROM items UNION SELECT rate FROM kinds EXCEPT SELECT kind FROM kinds

SELECT name FROM items INTERSECT ALL SELECT label FROM kinds UNION ALL BY NAME SELECT 1.5 AS x, 'z' AS name

SELECT id, price - avg(price) OVER (PARTITION BY kind) AS above, rank() OVER (PARTITION BY name ORDER BY price) AS r,
  lag(id) OVER (PARTITION BY kind ORDER BY price) AS before, sum(weight) OVER (PARTITION BY kind) AS w,
  last_value(id) OVER (PARTITION BY kind ORDER BY price) AS peer FROM items;
SELECT id, price - avg(price) OVER (PARTITION BY kind), rank() OVER (PARTITION BY name ORDER BY price),
  lag(id) OVER (PARTITION BY kind ORDER BY price, id), sum(weight ORDER BY weight) OVER (PARTITION BY kind),
  max(id) OVER (PARTITION BY kind, price) FROM items

SELECT id, label FROM items JOIN kinds USING (kind) QUALIFY row_number() OVER (PARTITION BY label ORDER BY price DESC) = 1;
SELECT id, label FROM items JOIN kinds USING (kind) QUALIFY row_number() OVER (PARTITION BY label ORDER BY price DESC, id) = 1

SELECT kind, name AS n, row_number() OVER (PARTITION BY kind ORDER BY count(*)) AS r FROM items GROUP BY kind, n;
SELECT kind, name, row_number() OVER (PARTITION BY kind ORDER BY count(*), name) FROM items GROUP BY kind, name

-- whole
SELECT id, sum(price) OVER (ORDER BY kind ROWS 1 PRECEDING) AS s FROM items;
SELECT id, sum(price) OVER (ORDER BY kind, id ROWS 1 PRECEDING) FROM items

WITH means(k, mean) AS (SELECT kind, avg(price) FROM items GROUP BY kind), items AS (SELECT * FROM items JOIN means ON k = kind)
SELECT k, count(*) FILTER (price > mean) AS above FROM items GROUP BY k

SELECT DISTINCT ON (kind) kind, name, id FROM items ORDER BY price;
SELECT DISTINCT ON (kind) kind, name, id FROM items ORDER BY price, name, id

-- whole
SELECT id, label FROM (SELECT id, kind FROM items ORDER BY price LIMIT 2) LEFT JOIN kinds USING (kind);
SELECT id, label FROM (SELECT id, kind FROM items ORDER BY price, id LIMIT 2) LEFT JOIN kinds USING (kind)

-- whole
WITH dear AS (SELECT kind FROM items WHERE price > 2)
SELECT kind, (SELECT id FROM items AS i WHERE i.kind = k.kind ORDER BY price LIMIT 1) AS cheapest,
  (SELECT count(*) FROM dear) AS n FROM kinds AS k;
SELECT kind, (SELECT id FROM items AS i WHERE i.kind = k.kind ORDER BY price, id LIMIT 1),
  (SELECT count(*) FROM items WHERE price > 2) FROM kinds AS k

-- whole
WITH RECURSIVE up AS (SELECT id, kind AS above FROM items UNION SELECT up.id, i.kind FROM up JOIN items AS i ON i.id = above)
SELECT id, count(above) AS n FROM up GROUP BY id

-- whole
SELECT kind, name, count(*) AS n FROM items, range(kind) GROUP BY ROLLUP (kind, name)

-- whole
WITH folded AS (SELECT name COLLATE nocase AS name FROM items) SELECT count(DISTINCT name) AS n FROM folded

-- whole
SELECT id, to_json(struct_pack(name)) AS s, to_json(i) ->> 'kind' AS k FROM (SELECT id, name, kind FROM items) AS i

-- whole
FROM (SELECT kind, name, price FROM items) PIVOT (sum(price) FOR name IN ('a', 'b'))
