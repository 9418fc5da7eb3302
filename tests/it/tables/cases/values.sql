# Values that are easily bent on their way through a log, a client or a statement.

-- case integers
CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, n INT, a TINYINT, b TINYINT UNSIGNED, c SMALLINT UNSIGNED,
  d MEDIUMINT, e MEDIUMINT UNSIGNED, f INT UNSIGNED, g BIGINT, h BIT(64), i BIT(1), j BIT(9));
-- rows
INSERT INTO t VALUES
  (18446744073709551614, 0, -128, 255, 65535, -8388608, 9000000, 4294967295, -9223372036854775808, ~0, 1, 256),
  (18446744073709551615, 0, 127, 128, 32768, -1, 16777215, 2147483648, 9223372036854775807, 48, 0, 0),
  (0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

-- case zerofill
CREATE TABLE t (id INT(6) ZEROFILL PRIMARY KEY, n INT, d DECIMAL(8,2) ZEROFILL, f FLOAT ZEROFILL, g DOUBLE(9,3) ZEROFILL);
-- rows
INSERT INTO t VALUES (0, 0, 0, 0, 0), (42, 0, 0.5, 1.1, 20.125);

-- case decimals
CREATE TABLE t (id INT PRIMARY KEY, n INT, a DECIMAL(65,30), b DECIMAL(65,0), c DECIMAL(5,5), d DECIMAL(1,0));
-- rows
INSERT INTO t VALUES
  (1, 0, -99999999999999999999999999999999999.999999999999999999999999999999, REPEAT('9', 65), -0.00001, -9),
  (2, 0, 0.000000000000000000000000000001, 0, -0.0, 0), (3, 0, 1000000000.000000001, -1000000000, 0.5, 1);

-- case floats
CREATE TABLE t (id INT PRIMARY KEY, n INT, f FLOAT, d DOUBLE, g FLOAT(7,2), h DOUBLE(20,10));
-- rows
INSERT INTO t VALUES (1, 0, 16777215, 0.1e0 + 0.2e0, 12345.67, 1234567890.0123456789),
  (2, 0, 3.4028234e38, 1.7976931348623157e308, -0.01, -0.0000000001), (3, 0, 1.4e-45, 5e-324, 0, 0),
  (4, 0, -0e0, -0e0, -0e0, -0e0), (5, 0, -1.1754944e-38, -2.2250738585072014e-308, 0.07, 0.1),
  (6, 0, -1e-60, -1.2345678901234567e-5, -0.001, -1e-20), (7, 0, 3.14, -1.2345678901234567e-15, 1, 1);

-- case binary_padding
CREATE TABLE t (k BINARY(4) PRIMARY KEY, n INT, v VARBINARY(4), z BINARY(0), w BINARY(255));
-- rows
INSERT INTO t VALUES (x'AB120000', 0, x'CD00', '', 'a'), (x'00000000', 0, '', NULL, ''), (x'20202020', 0, ' ', '', ' ');

-- case char_padding
CREATE TABLE t (id INT PRIMARY KEY, n INT, a CHAR(4) CHARSET latin1, b CHAR(255) CHARSET utf8mb4, c CHAR(4) CHARSET ucs2,
  d CHAR(4) CHARSET utf16, e CHAR(4) CHARSET utf16le, f CHAR(4) CHARSET utf32, g CHAR(4) CHARSET sjis, v VARCHAR(4));
-- rows
INSERT INTO t VALUES (1, 0, 'a ', 'é ', 'a ', '† ', '† ', '† ', '表 ', 'a '), (2, 0, '', '', '', '', '', '', '', ' '),
  (3, 0, 'a\0', ' \t', '†', '😀', '😀', ' a', 'a\0', '\0');

-- case no_pad_mariadb
-- on mariadb
CREATE TABLE t (k VARCHAR(4) COLLATE utf8mb4_nopad_bin PRIMARY KEY, n INT, c CHAR(4) COLLATE utf8mb4_nopad_bin);
-- rows
INSERT INTO t VALUES ('a', 0, 'a '), ('a ', 0, ' ');

-- case no_pad_mysql
-- on mysql-8 mysql-9
CREATE TABLE t (k VARCHAR(4), n INT, c CHAR(4), PRIMARY KEY (k, c)) COLLATE utf8mb4_0900_ai_ci;
-- rows
INSERT INTO t VALUES ('a', 0, 'a '), ('a ', 0, ' ');

-- case character_sets
CREATE TABLE t (id INT PRIMARY KEY, n INT, a VARCHAR(9) CHARSET latin1, b VARCHAR(9) CHARSET gbk, c TEXT CHARSET sjis,
  d VARCHAR(9) CHARSET utf16, e TINYTEXT CHARSET utf8, f VARCHAR(9) CHARSET cp1251, g VARCHAR(9) CHARSET gb2312,
  h VARCHAR(9) CHARSET ujis, i VARCHAR(9) CHARSET big5, j VARCHAR(9) CHARSET cp932, k VARCHAR(9) CHARSET ascii);
-- rows
INSERT INTO t VALUES (1, 0, x'E98081', x'D6D0BF5C', x'955C27', x'D83DDE00', x'EDA080', x'98FF', x'D6D0', x'8FB0A1',
  x'B35C', x'ED40FA5C', x'7F00');

-- case binary_default
CREATE TABLE t (k CHAR(3) PRIMARY KEY, n INT, v VARCHAR(3), e ENUM(x'FF', 'b'), x TEXT CHARSET latin1) CHARSET binary;
-- rows
INSERT INTO t VALUES ('a', 0, x'FF00', 1, 'é');

-- case enum_and_set
CREATE TABLE t (e ENUM('2', '1', 'x', '') PRIMARY KEY, n INT, s SET('4', '1'), f ENUM('3', '2', '1') CHARSET utf16);
-- rows
INSERT INTO t VALUES ('1', 0, '4', '1'), ('bad', 0, '', 0), (4, 0, 3, 1), (1, 0, '1', NULL);

-- case times
CREATE TABLE t (id INT PRIMARY KEY, n INT, a TIME(2), b TIME(6), c TIME, d TIME(3), e TIME(1));
-- rows
INSERT INTO t VALUES (1, 0, '-00:00:00.07', '-25:00:03.000450', '-838:59:59', '-00:00:01.001', '-00:00:00.9'),
  (2, 0, '00:00:00', '838:59:59', '24:00:00', '100:00:00.999', '-01:00:00');

-- case zero_dates
CREATE TABLE t (id INT PRIMARY KEY, n INT, a TIMESTAMP NULL, b DATETIME(6), c DATE, d DATE, e DATETIME, y YEAR, f TIMESTAMP(3) NULL);
-- rows
INSERT INTO t VALUES (1, 0, 0, 0, '2021-00-09', '2021-02-31', '2021-02-31 23:59:59', 0, 0),
  (2, 0, '1970-01-01 00:00:01', '9999-12-31 23:59:59.999999', 0, '0001-01-01', '0000-00-00 01:02:03', 2155, '2038-01-19 03:14:07.999'),
  (3, 0, NULL, '0000-01-01', '0000-02-00', '0069-12-31', '2021-01-00', 1901, NULL);

-- case daylight_saving
CREATE TABLE t (ts TIMESTAMP PRIMARY KEY DEFAULT '2001-01-01', n INT);
-- rows
INSERT INTO t VALUES ('2023-10-29 00:30:00', 0), ('2023-10-29 01:30:00', 0);

-- case automatic_timestamps
CREATE TABLE t (id INT PRIMARY KEY, n INT, c DATETIME DEFAULT CURRENT_TIMESTAMP,
  u TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6));
-- rows
INSERT INTO t VALUES (1, 0, '2001-01-01', '2002-02-02'), (2, 0, NULL, 0);

-- case old_temporal_format
-- on mariadb
SET GLOBAL mysql56_temporal_format = OFF;
CREATE TABLE t (id DATETIME(3) PRIMARY KEY, n INT, a TIME, b TIME(4), c DATETIME, d TIMESTAMP NULL, e TIMESTAMP(5) NULL);
SET GLOBAL mysql56_temporal_format = ON;
-- image FULL
-- rows
INSERT INTO t VALUES ('2020-02-29 01:02:03.456', 0, '-838:59:59', '-00:00:00.0001', '9999-12-31 23:59:59', '2001-01-01', '2001-01-01 00:00:00.12345');
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1;

-- case two_digit_year
-- on mariadb-10
CREATE TABLE t (id INT PRIMARY KEY, n INT, y YEAR(2));
-- rows
INSERT INTO t VALUES (1, 0, 1950), (2, 0, 2050), (3, 0, 0);
-- compare
SELECT YEAR(y) FROM t ORDER BY id;

-- case geometry
CREATE TABLE t (id INT PRIMARY KEY, n INT, g GEOMETRY NOT NULL, p POINT, c GEOMETRYCOLLECTION, SPATIAL KEY (g));
-- rows
INSERT INTO t VALUES (1, 0, ST_GeomFromText('POLYGON((0 0,1 0,1 1,0 0))'), ST_GeomFromText('POINT(10.1 20.2)', 4326),
  ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 1))'));

-- case vectors_mysql
-- on mysql-9
CREATE TABLE t (id INT PRIMARY KEY, n INT, v VECTOR(3));
-- rows
INSERT INTO t VALUES (1, 0, STRING_TO_VECTOR('[0.1, -2, 0]')), (2, 0, NULL);

-- case vectors_mariadb
-- on mariadb-11
CREATE TABLE t (id INT PRIMARY KEY, n INT, v VECTOR(3) NOT NULL, VECTOR INDEX (v));
-- rows
INSERT INTO t VALUES (1, 0, VEC_FromText('[0.1, -2, 0]')), (2, 0, VEC_FromText('[1, 2, 3]'));

-- case uuid_and_inet
-- on mariadb
-- except mariadb-10.5
CREATE TABLE t (u UUID, a INET6, b INET4, n INT, PRIMARY KEY (u, a, b));
-- rows
INSERT INTO t VALUES ('123e4567-e89b-12d3-a456-426655440000', '2001:db8::', '10.0.0.0', 0),
  ('00000000-0000-0000-0000-000000000000', '::', '0.0.0.0', 0),
  ('018f4567-e89b-72d3-a456-426655442020', '::ffff:1.2.3.4', '49.46.32.32', 0);

-- case compressed_columns
-- on mariadb
CREATE TABLE t (id INT PRIMARY KEY, n INT, a TEXT COMPRESSED, b VARCHAR(1000) COMPRESSED, c BLOB COMPRESSED, d VARBINARY(255) COMPRESSED);
-- rows
INSERT INTO t VALUES (1, 0, REPEAT('é', 5000), REPEAT('b', 1000), REPEAT(x'00', 300), REPEAT('d', 255)), (2, 0, '', 'b ', NULL, '');

-- case json_text
CREATE TABLE t (id INT PRIMARY KEY, n INT, j JSON);
-- rows
INSERT INTO t VALUES (1, 0, '{"b":  [1, 2.50, -0.0, 1e300, 4294967296, 18446744073709551615], "a": "é😀\\u0000\\u001f\\"\\\\/"}'),
  (2, 0, 'null'), (3, 0, NULL), (4, 0, '{"": {"": 1, "a": 2}, "a b": [[], {}], "\\"": 1, "\\n": 2, "é.[": 3, "\\\\": 4}'),
  (5, 0, '["2020-02-29", "base64:type15:AP8=", "01:02:03.000000"]'), (6, 0, '5'), (7, 0, '"x"');

-- case json_inner_types
-- on mysql
CREATE TABLE t (id INT PRIMARY KEY, n INT, j JSON);
-- rows
INSERT INTO t VALUES (1, 0, JSON_ARRAY(0.50, DATE'2020-02-29', x'00FF', 1e0)),
  (2, 0, JSON_ARRAY(CAST(5 AS UNSIGNED), CAST(5 AS DECIMAL), 4294967296, TIME'-831:59:59')),
  (3, 0, JSON_ARRAY(TIMESTAMP'2020-02-29 01:02:03.4', CAST('0000-00-00' AS DATE), -0e0, 0.1e0 + 0.2e0)),
  (4, 0, JSON_ARRAY(JSON_OBJECT('k', 1.0, 'é', JSON_ARRAY('s', 2.2250738585072014e-308)), -9223372036854775808, '', NULL)),
  (5, 0, CAST(1.50 AS JSON)), (6, 0, CAST(DATE'2020-02-29' AS JSON)),
  (7, 0, JSON_ARRAY(CAST(REPEAT('b', 100) AS BINARY), -0.000000000000000000000000000001, TRUE, REPEAT('s', 70000)));
-- compare
SELECT JSON_TYPE(j), JSON_TYPE(j->'$[0]'), JSON_TYPE(j->'$[1]'), JSON_TYPE(j->'$[2]'), JSON_TYPE(j->'$[3]'), JSON_TYPE(j->'$[0].k')
  FROM t ORDER BY id;

-- case json_from_columns
-- on mysql
CREATE TABLE t (id INT PRIMARY KEY, n INT, b BIT(9), v VARBINARY(3), l BLOB, m MEDIUMBLOB, g LONGBLOB, j JSON);
-- rows
INSERT INTO t VALUES (1, 0, 257, x'00FF', x'FF', '', x'FE', JSON_ARRAY(b, v, l, m, g));

-- case json_from_more_columns
-- on mysql-8 mysql-9
CREATE TABLE t (id INT PRIMARY KEY, n INT, s TIMESTAMP(2) NULL, b BINARY(2), l TINYBLOB, y YEAR, j JSON);
-- rows
INSERT INTO t VALUES (1, 0, '2001-02-03 04:05:06.07', 'a', x'FF', 2001, JSON_ARRAY(s, b, l, y));
-- compare
SELECT JSON_TYPE(j->'$[0]'), JSON_TYPE(j->'$[3]') FROM t;

-- case json_with_many_numbers
-- on mysql
CREATE TABLE t (id INT PRIMARY KEY, n INT, j JSON);
-- rows
INSERT INTO t VALUES (1, 0, JSON_ARRAY_APPEND(CONCAT('[', REPEAT('1, 0.5, ', 4500), '2]'), '$', 0.5));
-- compare
SELECT JSON_TYPE(j->'$[9001]') FROM t;

-- case json_as_deep_as_can_be
-- on mysql
CREATE TABLE t (id INT PRIMARY KEY, n INT, j JSON);
-- rows
INSERT INTO t VALUES (1, 0, CONCAT(REPEAT('[', 99), '0.5', REPEAT(']', 99)));

-- case json_partial_update
-- on mysql-8 mysql-9
CREATE TABLE t (id INT PRIMARY KEY, j JSON, k JSON);
INSERT INTO t VALUES (1, JSON_OBJECT('a', 1, 'b', 2, 'l', JSON_ARRAY(1, 2, 'long text'), 'pad', REPEAT('x', 200)), '[1]');
-- drift
DELETE FROM t;
-- change
SET binlog_row_value_options = PARTIAL_JSON;
UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$.a', 5), '$.b');
UPDATE t SET j = JSON_REMOVE(JSON_REPLACE(j, '$.l[last]', 0.5), '$.l[0]');
-- compare
SELECT JSON_TYPE(j->'$.l[1]') FROM t;

-- case auto_increment_zero
CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT);
-- rows
INSERT INTO t VALUES (0, 1), (5, 2), (-1, 3);

-- case generated_columns
CREATE TABLE t (id INT PRIMARY KEY, g INT AS (id * 2 + n) STORED, v INT AS (id + n) VIRTUAL, n INT,
  w VARCHAR(20) AS (CONCAT('it', id, ')')) VIRTUAL, c DATETIME DEFAULT CURRENT_TIMESTAMP, KEY (v));
-- rows
INSERT INTO t (id, n, c) VALUES (1, 0, '2001-01-01'), (2, 0, NULL);

-- case invisible_columns
-- on mariadb mysql-8 mysql-9
-- except mysql-8.0.21
CREATE TABLE t (id INT PRIMARY KEY, h INT INVISIBLE, n INT);
-- rows
INSERT INTO t (id, h, n) VALUES (1, 7, 0);

-- case hidden_hash_column
-- on mariadb
CREATE TABLE t (id INT PRIMARY KEY, u TEXT, n INT, b MEDIUMBLOB, UNIQUE (u), UNIQUE (b));
-- rows
INSERT INTO t VALUES (1, 'q', 0, REPEAT('b', 100000)), (2, NULL, 0, '');

-- case functional_indexes
-- on mysql-8 mysql-9
CREATE TABLE t (id INT PRIMARY KEY, j JSON, KEY ((id + 1)), UNIQUE ((id * 2)), UNIQUE ((CAST(j->'$.a' AS UNSIGNED ARRAY))));
ALTER TABLE t ADD n INT;
-- rows
INSERT INTO t VALUES (1, '{"a": [1, 2]}', 0), (2, '{"a": [3]}', 0);

-- case full_text_and_checks
CREATE TABLE t (id INT PRIMARY KEY, n INT CHECK (n >= 0), x TEXT COMMENT 'NOT NULL, `', FULLTEXT (x), CONSTRAINT c CHECK (x <> ')'))
  COMMENT 'ENGINE=MyISAM WITH SYSTEM VERSIONING';
-- rows
INSERT INTO t VALUES (1, 0, 'some words');

-- case noblob_image
-- image NOBLOB
CREATE TABLE t (id INT PRIMARY KEY, n INT, b BLOB);
-- rows
INSERT INTO t VALUES (1, 1, 'keep');

-- case odd_identifiers
CREATE DATABASE `$db.é ``; --`;
CREATE TABLE `$db.é ``; --`.`x.y; z表'"\` (`select` INT, `a``b` INT, `?` INT, `:n` INT, ` é,)` INT, `1` INT,
  PRIMARY KEY (`select`, `a``b`), UNIQUE KEY `u``(` (`?`));
INSERT INTO `$db.é ``; --`.`x.y; z表'"\` VALUES (1, 2, 3, 4, 5, 6);
-- drift
DELETE FROM `$db.é ``; --`.`x.y; z表'"\`;
-- change
UPDATE `$db.é ``; --`.`x.y; z表'"\` SET `1` = 7;
