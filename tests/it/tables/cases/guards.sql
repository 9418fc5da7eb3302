# Tables that a repair could harm, or cannot be exact about.

-- case trigger
CREATE TABLE t (id INT PRIMARY KEY, n INT);
CREATE TRIGGER notes_deletes AFTER DELETE ON t FOR EACH ROW SET @deleted = 1;
-- rows
INSERT INTO t VALUES (1, 0);
-- refused notes_deletes

-- case trigger_on_the_replica_alone
CREATE TABLE `é t` (id INT PRIMARY KEY, n INT);
INSERT INTO `é t` VALUES (1, 0);
-- drift
DELETE FROM `é t`;
CREATE TRIGGER local_one BEFORE INSERT ON `é t` FOR EACH ROW SET NEW.n = 5;
-- change
UPDATE `é t` SET n = 1;
-- refused local_one

-- case inbound_key_from_another_schema
CREATE TABLE `é-t/表` (id INT PRIMARY KEY, n INT);
CREATE DATABASE `$db ü`;
CREATE TABLE `$db ü`.`ж` (p INT, CONSTRAINT from_afar FOREIGN KEY (p) REFERENCES `$db`.`é-t/表` (id));
INSERT INTO `é-t/表` VALUES (1, 0);
-- drift
DELETE FROM `é-t/表`;
-- change
UPDATE `é-t/表` SET n = 1;
-- refused from_afar

-- case key_into_a_table_of_like_name
CREATE TABLE `t-1` (id INT PRIMARY KEY, n INT);
CREATE TABLE `t+1` (id INT PRIMARY KEY);
CREATE TABLE c (p INT, FOREIGN KEY (p) REFERENCES `t+1` (id));
INSERT INTO `t-1` VALUES (1, 0);
-- drift
DELETE FROM `t-1`;
-- change
UPDATE `t-1` SET n = 1;

-- case csv
CREATE TABLE t (id INT NOT NULL, n INT NOT NULL);
INSERT INTO t VALUES (1, 0);
-- drift
DELETE FROM t; ALTER TABLE t ENGINE = CSV;
-- change

UPDATE t SET n = 1;
-- refused CSV

-- case myisam_with_a_trigger
CREATE TABLE t (id INT PRIMARY KEY, n INT) ENGINE = MyISAM;
CREATE TRIGGER notes_deletes AFTER DELETE ON t FOR EACH ROW SET @deleted = 1;
-- rows
INSERT INTO t VALUES (1, 0);
-- option --allow-triggers
-- refused cannot run under the table lock

-- case system_versioning_on_the_replica_alone
-- on mariadb
CREATE TABLE t (id INT PRIMARY KEY, n INT);
INSERT INTO t VALUES (1, 0);
-- drift
DELETE FROM t; ALTER TABLE t ADD SYSTEM VERSIONING;
-- change
UPDATE t SET n = 1;
-- refused system versioning is off on the source

-- case no_key_and_altered_since
CREATE TABLE t (id INT, n INT);
INSERT INTO t VALUES (1, 0);
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1; ALTER TABLE t ADD m INT;
-- refused has no key

-- case columns_swapped_on_the_replica
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);
INSERT INTO t VALUES (1, 10, 20);
-- drift
DELETE FROM t; ALTER TABLE t MODIFY b INT AFTER id;
-- change
UPDATE t SET a = 11;
-- refused column 2

-- case other_labels_on_the_replica
CREATE TABLE t (id INT PRIMARY KEY, n INT, e ENUM('a', 'b'));
INSERT INTO t VALUES (1, 0, 'a');
-- drift
DELETE FROM t; ALTER TABLE t MODIFY e ENUM('b', 'a');
-- change
UPDATE t SET n = 1;
-- refused column 3

-- case value_that_the_replica_would_bend
CREATE TABLE t (id INT PRIMARY KEY, n INT, e ENUM('a', 'b'));
INSERT INTO t VALUES (1, 0, 'b');
-- drift
DELETE FROM t; ALTER TABLE t MODIFY e ENUM('a');
-- change
UPDATE t SET n = 1;
-- refused stored another value in e

-- case check_on_the_replica_alone
-- on mariadb mysql-8 mysql-9
CREATE TABLE t (id INT PRIMARY KEY, n INT);
INSERT INTO t VALUES (1, 0);
-- drift
DELETE FROM t; ALTER TABLE t ADD CONSTRAINT stays_zero CHECK (n = 0);
-- change
UPDATE t SET n = 1;
-- refused stays_zero

-- case json_timestamp
-- on mysql-5.7
CREATE TABLE t (id INT PRIMARY KEY, n INT, s TIMESTAMP NULL, j JSON);
-- rows
INSERT INTO t VALUES (1, 0, '2001-02-03', JSON_ARRAY(s));
-- refused a TIMESTAMP

-- case inbound_key_to_a_reserved_file_name
CREATE TABLE p (id INT PRIMARY KEY, n INT);
CREATE TABLE con (p INT, CONSTRAINT to_aux FOREIGN KEY (p) REFERENCES p (id));
RENAME TABLE p TO aux;
INSERT INTO aux VALUES (1, 0);
-- drift
DELETE FROM aux;
-- change
UPDATE aux SET n = 1;
-- refused to_aux

# InnoDB's views cut this name short. MySQL 8.0.21 cannot replicate it.
-- case inbound_key_to_a_long_name
-- except mysql-8.0.21
CREATE TABLE 表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表x (id INT PRIMARY KEY, n INT);
CREATE TABLE c (p INT, CONSTRAINT to_long FOREIGN KEY (p) REFERENCES 表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表x (id));
INSERT INTO 表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表x VALUES (1, 0);
-- drift
DELETE FROM 表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表x;
-- change
UPDATE 表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表表x SET n = 1;
-- refused to_long

-- case view_on_the_source
CREATE TABLE t (id INT PRIMARY KEY, n INT);
INSERT INTO t VALUES (1, 0);
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1;
SET sql_log_bin = 0; RENAME TABLE t TO u; CREATE VIEW t AS SELECT * FROM u;
-- refused is a view
