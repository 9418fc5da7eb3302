# Every kind of key, and rows that stand in each other's way.

-- case composite
CREATE TABLE t (a INT, n INT, b VARCHAR(9), c DATE, PRIMARY KEY (c, a DESC, b));
-- rows
INSERT INTO t VALUES (1, 0, 'x', '2020-01-01'), (1, 0, 'y', '2020-01-01'), (-1, 0, '', 0), (1, 0, 'x', '2021-02-31');

-- case all_columns
CREATE TABLE t (a INT, b INT, PRIMARY KEY (a, b));
INSERT INTO t VALUES (1, 1), (1, 2), (2, 1);
-- drift
DELETE FROM t WHERE b = 2;
-- change
UPDATE t SET b = 3 WHERE b = 2;

-- case prefix
CREATE TABLE t (k TEXT, b BLOB, n INT, PRIMARY KEY (k(3), b(2)));
-- rows
INSERT INTO t VALUES ('abcdef', x'000102', 0), ('a%', '', 0), ('', '!', 0), (REPEAT('表', 9000), '\\_', 0);

-- case unique_not_null
CREATE TABLE t (a INT, b INT NOT NULL, n INT, UNIQUE (a), UNIQUE (b));
-- rows
INSERT INTO t VALUES (NULL, 1, 0), (NULL, 2, 0);

-- case float
CREATE TABLE t (f FLOAT, d DOUBLE, g FLOAT(5,2), n INT, PRIMARY KEY (f, d, g));
-- rows
INSERT INTO t VALUES (3.14, 0.1e0 + 0.2e0, 1.1, 0), (3.14, 0.3e0, 1.1, 0), (16777215, -1e300, -0.07, 0);

-- case decimal
CREATE TABLE t (d DECIMAL(40,20) PRIMARY KEY, n INT);
-- rows
INSERT INTO t VALUES (10000000000000000000.00000000000000000001, 0), (10000000000000000000, 0), (-0.5, 0);

-- case bit
CREATE TABLE t (b BIT(64) PRIMARY KEY, n INT);
-- rows
INSERT INTO t VALUES (0, 0), (49, 0), (~0, 0), (~1, 0);

-- case set
CREATE TABLE t (s SET('2', '1', '4') PRIMARY KEY, n INT);
-- rows
INSERT INTO t VALUES (0, 0), (1, 0), (2, 0), (7, 0);

-- case temporal
CREATE TABLE t (a TIME(3), b DATETIME(6), c TIMESTAMP(2) DEFAULT '2001-01-01', y YEAR, n INT, PRIMARY KEY (a, b, c, y));
-- rows
INSERT INTO t VALUES ('-00:00:00.001', 0, 0, 0, 0), ('838:59:59', '2021-00-09', '2038-01-19', 2000, 0),
  ('25:00:00', '2021-02-31 01:02:03.000004', '1970-01-01 00:00:01.01', 1901, 0);

-- case wide_characters
CREATE TABLE t (a CHAR(3) CHARSET utf32, b VARCHAR(3) CHARSET latin1 COLLATE latin1_german2_ci, n INT, PRIMARY KEY (a, b));
-- rows
INSERT INTO t VALUES ('😀', 'ß', 0), ('', 'ä ', 0);

-- case stored_generated
-- on mysql
CREATE TABLE t (a INT, k INT AS (a + 1) STORED PRIMARY KEY, n INT);
-- rows
INSERT INTO t (a, n) VALUES (1, 0), (2, 0);

-- case generated_invisible
-- on mysql-8 mysql-9
-- except mysql-8.0.21
SET sql_generate_invisible_primary_key = ON;
CREATE TABLE t (n INT);
INSERT INTO t VALUES (1), (1), (2);
-- drift
DELETE FROM t WHERE my_row_id = 2;
-- change
UPDATE t SET n = n + 1;

-- case period
-- on mariadb
CREATE TABLE t (id INT, s DATE, e DATE, n INT, PERIOD FOR p (s, e), PRIMARY KEY (id, p WITHOUT OVERLAPS));
-- rows
INSERT INTO t VALUES (1, '2020-01-01', '2021-01-01', 0), (1, '2021-01-01', '2022-01-01', 0);

-- case partitioned
CREATE TABLE t (id INT, d DATE, n INT, PRIMARY KEY (id, d)) PARTITION BY RANGE (YEAR(d)) SUBPARTITION BY HASH (id) SUBPARTITIONS 2
  (PARTITION old VALUES LESS THAN (2020), PARTITION new VALUES LESS THAN MAXVALUE);
-- rows
INSERT INTO t VALUES (1, '2019-01-01', 0), (1, '2021-01-01', 0), (2, '2021-01-01', 0);

-- case changed
CREATE TABLE t (id INT PRIMARY KEY, v INT);
INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET id = id + 10;

-- case changed_onto_a_stray_row
CREATE TABLE t (id INT PRIMARY KEY, v INT);
INSERT INTO t VALUES (1, 1);
-- drift
INSERT INTO t VALUES (2, 9);
-- change
UPDATE t SET id = 2;

-- case other_spelling
CREATE TABLE t (k VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_general_ci PRIMARY KEY);
-- drift
INSERT INTO t VALUES ('ABC '), ('É');
-- change
INSERT INTO t VALUES ('abc'), ('e');

-- case respelled
CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT);
INSERT INTO t VALUES ('abc', 1);
-- drift
DELETE FROM t;
-- change
UPDATE t SET k = 'ABC';

-- case same_prefix
CREATE TABLE t (k VARCHAR(20) COLLATE utf8mb4_general_ci, PRIMARY KEY (k(4)));
-- drift
INSERT INTO t VALUES ('A_%!stray'), ('b   stray'), ('\\\\\\\\stray');
-- change
INSERT INTO t VALUES ('a_%!right'), ('b'), ('\\\\\\\\right');

-- case unique_value_taken
CREATE TABLE t (id INT PRIMARY KEY, u VARCHAR(9) COLLATE utf8mb4_general_ci, b BLOB, e ENUM('2', '1'), f FLOAT,
  w VARCHAR(9) CHARSET utf16, UNIQUE (u), UNIQUE (b(2)), UNIQUE (e, f), UNIQUE (w(2)));
-- drift
INSERT INTO t VALUES (7, 'A ', NULL, NULL, NULL, NULL), (8, NULL, x'005C00', NULL, NULL, NULL), (9, NULL, NULL, '1', 3.14, NULL),
  (10, NULL, NULL, NULL, NULL, 'É%stray');
-- change
INSERT INTO t VALUES (1, 'a', x'005CFF', '1', 3.14, 'é%right');

-- case chain_of_collisions
CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE);
INSERT INTO t VALUES (1, 10), (2, 20), (3, 30), (4, 40);
-- drift
UPDATE t SET u = 50 WHERE id = 2; UPDATE t SET u = 20 WHERE id = 3; UPDATE t SET u = 30 WHERE id = 4;
-- change
UPDATE t SET u = 50 WHERE id = 1;

-- case ring_of_collisions
CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE, v INT);
INSERT INTO t VALUES (1, 10, 0), (2, 20, 0), (3, 30, 0);
-- drift
DELETE FROM t; INSERT INTO t VALUES (2, 30, 0), (3, 20, 0);
-- change
UPDATE t SET v = 1 WHERE id <= 2;

-- case unique_virtual_column
CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9) COLLATE utf8mb4_bin, l VARCHAR(9) COLLATE utf8mb4_bin AS (LOWER(a)) VIRTUAL,
  v VARCHAR(9) COLLATE utf8mb4_unicode_ci AS (LEFT(l, 2)) VIRTUAL, UNIQUE (v));
-- drift
INSERT INTO t (id, a) VALUES (9, 'ABstray');
-- change
INSERT INTO t (id, a) VALUES (1, 'abright');

-- case unique_expression
-- on mysql-8 mysql-9
CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), j JSON, UNIQUE ((LOWER(a))), UNIQUE ((CAST(j->>'$.k' AS CHAR(9)))),
  UNIQUE ((CAST(j->'$.l' AS UNSIGNED ARRAY))));
-- drift
INSERT INTO t VALUES (7, 'A', NULL), (8, NULL, '{"k": "x"}'), (9, NULL, '{"l": [2, 3]}');
-- change
INSERT INTO t VALUES (1, 'a', '{"k": "x", "l": [1, 2]}');

-- case unique_hash
-- on mariadb
CREATE TABLE t (id INT PRIMARY KEY, u TEXT, b MEDIUMBLOB, UNIQUE (u), UNIQUE (b));
-- drift
INSERT INTO t VALUES (8, 'q', NULL), (9, NULL, REPEAT('b', 100000));
-- change
INSERT INTO t VALUES (1, 'q', REPEAT('b', 100000));

-- case unique_ignored
-- on mariadb
-- except mariadb-10.5
CREATE TABLE t (id INT PRIMARY KEY, u INT, UNIQUE (u) IGNORED);
-- drift
INSERT INTO t VALUES (9, 5);
-- change
INSERT INTO t VALUES (1, 5);

-- case unique_invisible
-- on mysql-8 mysql-9
CREATE TABLE t (id INT PRIMARY KEY, u INT, UNIQUE (u) INVISIBLE);
-- drift
INSERT INTO t VALUES (9, 5);
-- change
INSERT INTO t VALUES (1, 5);

-- case none
CREATE TABLE t (id INT, n INT, KEY (id));
INSERT INTO t VALUES (1, 0), (1, 0), (NULL, 0);
-- drift
DELETE FROM t LIMIT 1;
-- change
UPDATE t SET n = 1;

-- case only_a_nullable_unique_one
CREATE TABLE t (id INT UNIQUE, n INT);
INSERT INTO t VALUES (1, 0), (NULL, 0);
-- drift
UPDATE t SET n = 5 WHERE id = 1; INSERT INTO t VALUES (2, 9);
-- change
INSERT INTO t VALUES (2, 0), (NULL, 0); DELETE FROM t WHERE id = 1;

-- case none_and_very_many_copies
CREATE TABLE t (v INT, n INT);
INSERT INTO t VALUES (1, 0), (2, 0), (1, 0);
INSERT INTO t SELECT a.* FROM t a, t b, t c, t d, t e;
-- drift
DELETE FROM t WHERE v = 2; INSERT INTO t VALUES (1, 0);
-- change
DELETE FROM t ORDER BY v DESC LIMIT 85;

-- case none_and_zeros_of_both_signs
-- on mysql
CREATE TABLE t (f DOUBLE, j JSON, n INT);
INSERT INTO t VALUES (1, NULL, 0), (0e0, '[1]', 0), (-0e0, '[1]', 0), (2, JSON_ARRAY(DATE '2001-02-03'), 0), (2, '["2001-02-03"]', 0);
-- drift
DELETE FROM t WHERE f = 1; INSERT INTO t VALUES (-0e0, '[1]', 0), (2, JSON_ARRAY(DATE '2001-02-03'), 0);
-- change
DELETE FROM t WHERE f = 1 OR ATAN2(f, -1) < 0 OR JSON_TYPE(j->'$[0]') = 'DATE';
