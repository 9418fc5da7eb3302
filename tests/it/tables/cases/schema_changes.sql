# DDL between the error and the repair. No event may be read with the layout of another time.

-- case new_index
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
CREATE INDEX by_a ON t (a); ALTER TABLE t ADD UNIQUE (b), COMMENT 'x'; OPTIMIZE TABLE t;

-- case swapped_columns
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t MODIFY b INT AFTER id;

-- case renamed_columns
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t CHANGE a b INT, CHANGE b a INT;

-- case added_column
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t ADD c INT DEFAULT 5;

-- case added_column_before_the_key
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t ADD c INT DEFAULT 2 FIRST;

-- case dropped_column
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t DROP a;

-- case dropped_and_added_column
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t DROP b, ADD b INT DEFAULT 5;

-- case changed_type
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t MODIFY a VARCHAR(9);

-- case widened_key
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t MODIFY id BIGINT;

-- case moved_key
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t MODIFY id INT AFTER b;

-- case changed_key
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (b);
-- refused changed the key

-- case renamed_table
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
RENAME TABLE t TO u;

-- case renamed_and_replaced
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t RENAME u; CREATE TABLE t LIKE u; INSERT INTO t VALUES (1, 0, 0);

-- case online_schema_change
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
CREATE TABLE new (id INT PRIMARY KEY, b INT, a INT); INSERT INTO new SELECT id, b, a FROM t;
RENAME TABLE t TO old, new TO t; DROP TABLE old; UPDATE t SET a = 12;
-- healed

-- case partitioned
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 2;

-- case truncated
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
TRUNCATE t; INSERT INTO t VALUES (2, 0, 0);
-- healed

-- case dropped
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
DROP TABLE t;
-- healed

-- case recreated
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY, b INT, a INT); INSERT INTO t VALUES (1, 5, 6);
-- healed

-- case dropped_index_with_a_hidden_column
-- on mariadb
CREATE TABLE t (id INT PRIMARY KEY, n INT, u TEXT, UNIQUE (u));
INSERT INTO t VALUES (1, 0, 'q');
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1; DROP INDEX u ON t;

-- case widened_unsigned_key
CREATE TABLE t (id INT UNSIGNED, part TINYINT, n INT, PRIMARY KEY (id, part));
INSERT INTO t VALUES (4294967295, -1, 0);
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1; ALTER TABLE t MODIFY id BIGINT, MODIFY part INT;

-- case other_unique_key
-- image MINIMAL
CREATE TABLE t (a INT NOT NULL, b INT NOT NULL, n INT, UNIQUE (a), UNIQUE (b));
INSERT INTO t VALUES (1, 2, 0);
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1; ALTER TABLE t DROP INDEX a, ADD c INT;
-- refused lacks the key

# The copy is made by a statement, so the replica copies its own drift into the new table.
-- case online_schema_change_by_statements
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
CREATE TABLE new (id INT PRIMARY KEY, b INT, a INT);
SET binlog_format = STATEMENT; INSERT INTO new SELECT id, b, a FROM t;
RENAME TABLE t TO old, new TO t; DROP TABLE old;
-- refused cannot be identified

-- case swapped_for_a_copy
-- on mariadb
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
SET binlog_format = STATEMENT; CREATE TABLE new (PRIMARY KEY (id)) SELECT * FROM t;
RENAME TABLE t TO old, new TO t; DROP TABLE old;
-- refused cannot be identified

-- case copied_back_under_its_name
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
RENAME TABLE t TO old; CREATE TABLE t LIKE old;
SET binlog_format = STATEMENT; INSERT INTO t SELECT * FROM old; DROP TABLE old;
-- refused cannot be identified

-- case report_from_another_table
-- on mariadb
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
CREATE TABLE other (n INT); SET binlog_format = STATEMENT; CREATE TABLE report SELECT COUNT(*) FROM other;

# The drift leaves with the partition.
-- case exchanged_partition
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT) PARTITION BY HASH (id) PARTITIONS 2;
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
CREATE TABLE u (id INT PRIMARY KEY, a INT, b INT); ALTER TABLE t EXCHANGE PARTITION p1 WITH TABLE u;
-- refused cannot be identified

-- case converted_to_a_partition
-- on mariadb
-- except mariadb-10.5
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
CREATE TABLE u (id INT PRIMARY KEY, a INT, b INT) PARTITION BY LIST (id) (PARTITION p VALUES IN (9));
ALTER TABLE u CONVERT TABLE t TO PARTITION q VALUES IN (1, 2);
-- refused cannot be identified

-- case written_by_a_function_in_a_view
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
CREATE FUNCTION bump() RETURNS INT DETERMINISTIC BEGIN UPDATE t SET b = 21 WHERE id = 1; RETURN 1; END;
CREATE VIEW v AS SELECT bump() AS n; CREATE TABLE other (n INT);
SET binlog_format = STATEMENT; INSERT INTO other SELECT n FROM v;

-- case cascade_of_a_key_that_is_gone
CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (20), (40);
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, CONSTRAINT up FOREIGN KEY (b) REFERENCES p (id) ON DELETE SET NULL);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
DELETE FROM p WHERE id = 20; ALTER TABLE t DROP FOREIGN KEY up;

# The statement is logged when it starts, and again when it ends.
-- case two_phase_alter
-- on mariadb
-- except mariadb-10.5
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
SET binlog_alter_two_phase = ON, lc_time_names = de_DE, auto_increment_increment = 2;
ALTER TABLE t ADD c INT DEFAULT 2 FIRST, ADD d DATETIME(6) DEFAULT NOW(6);

-- case failed_two_phase_alter
-- on mariadb
-- except mariadb-10.5
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20), (2, 30, 40), (3, 50, 60);
-- drift
DELETE FROM t WHERE id = 1;
-- change
UPDATE t SET a = 11 WHERE id = 1;
SET binlog_alter_two_phase = ON;
BEGIN NOT ATOMIC DECLARE CONTINUE HANDLER FOR 1062 DO 0; ALTER TABLE t ADD c INT NOT NULL UNIQUE FIRST; END;

-- case narrowed_key
CREATE TABLE t (id INT PRIMARY KEY, n INT);
INSERT INTO t VALUES (1000, 0);
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1; ALTER TABLE t MODIFY id TINYINT;
-- refused changed the key
