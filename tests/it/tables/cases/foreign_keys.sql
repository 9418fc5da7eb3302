# Parents and children.

-- case colliding_parent
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
CREATE TABLE c (id INT PRIMARY KEY, p INT, CONSTRAINT c_to_p FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
INSERT INTO p VALUES (1, 10), (2, 20); INSERT INTO c VALUES (1, 1), (2, 2);
-- drift
UPDATE p SET u = 30 WHERE id = 2;
-- change
UPDATE p SET u = 30 WHERE id = 1;
-- refused c_to_p

-- case allowed_colliding_parent
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
INSERT INTO p VALUES (1, 10), (2, 20); INSERT INTO c VALUES (1, 1), (2, 2);
-- drift
UPDATE p SET u = 30 WHERE id = 2;
-- change
UPDATE p SET u = 30 WHERE id = 1;
-- option --allow-inbound-fks

-- case allowed_insert
CREATE TABLE t (id INT PRIMARY KEY, n INT);
CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE);
INSERT INTO t VALUES (1, 0); INSERT INTO c VALUES (1, 1);
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1;
-- option --allow-inbound-fks

-- case allowed_replacement
CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9), j JSON, g INT AS (LENGTH(v)) STORED,
  stamp TIMESTAMP NOT NULL DEFAULT '2001-01-01' ON UPDATE CURRENT_TIMESTAMP);
CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE);
-- drift
INSERT INTO t (id, v, j) VALUES (1, 'stale', '{}');
-- change
INSERT INTO t (id, v, j) VALUES (1, NULL, '[0.5]'); INSERT INTO c VALUES (1, 1);
-- option --allow-inbound-fks

-- case allowed_delete
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
CREATE TABLE c (id INT PRIMARY KEY, p INT, CONSTRAINT c_to_p FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
-- drift
INSERT INTO p VALUES (9, 10); INSERT INTO c VALUES (1, 9);
-- change
INSERT INTO p VALUES (1, 10);
-- option --allow-inbound-fks


-- case allowed_referenced_column
CREATE TABLE p (id INT PRIMARY KEY, code INT UNIQUE);
CREATE TABLE c (id INT PRIMARY KEY, code INT, FOREIGN KEY (code) REFERENCES p (code) ON UPDATE CASCADE);
-- drift
INSERT INTO p VALUES (1, 9); INSERT INTO c VALUES (1, 9);
-- change
INSERT INTO p VALUES (1, 10);
-- option --allow-inbound-fks


-- case allowed_respelled_key
CREATE TABLE p (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY);
CREATE TABLE c (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, CONSTRAINT c_to_p FOREIGN KEY (k) REFERENCES p (k) ON UPDATE CASCADE);
-- drift
INSERT INTO p VALUES ('ABC'); INSERT INTO c VALUES ('ABC');
-- change
INSERT INTO p VALUES ('abc');
-- option --allow-inbound-fks

-- case child
CREATE TABLE p (a VARCHAR(9) CHARSET latin1, `b``c` INT, PRIMARY KEY (a, `b``c`));
CREATE TABLE t (id INT PRIMARY KEY, n INT, a VARCHAR(9) CHARSET latin1, b INT, FOREIGN KEY (a, b) REFERENCES p (a, `b``c`));
INSERT INTO p VALUES ('é', 1);
-- rows
INSERT INTO t VALUES (1, 0, 'É', 1), (2, 0, 'none', NULL);

-- case child_and_parent_missing
CREATE TABLE p (id INT PRIMARY KEY);
CREATE TABLE c (id INT PRIMARY KEY, n INT, p INT, CONSTRAINT c_to_p FOREIGN KEY (p) REFERENCES p (id));
INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 0, 1);
-- drift
DELETE FROM c; DELETE FROM p;
-- change
UPDATE c SET n = 1;
-- refused c_to_p

-- case allowed_three_generations
CREATE TABLE z (id INT PRIMARY KEY, code INT UNIQUE);
CREATE TABLE p (id INT PRIMARY KEY, code INT, FOREIGN KEY (code) REFERENCES z (code));
CREATE TABLE c (id INT PRIMARY KEY, n INT, p INT, FOREIGN KEY (p) REFERENCES p (id));
INSERT INTO z VALUES (3, 30); INSERT INTO p VALUES (2, 30); INSERT INTO c VALUES (1, 0, 2);
-- drift
DELETE FROM c; DELETE FROM p; DELETE FROM z;
-- change
UPDATE c SET n = 1;
-- option --allow-inbound-fks

-- case allowed_tree
CREATE TABLE t (id INT PRIMARY KEY, n INT, up INT, FOREIGN KEY (up) REFERENCES t (id));
INSERT INTO t VALUES (4, 0, 4), (3, 0, 4), (2, 0, 3), (1, 0, 2);
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1 WHERE id <= 2;
-- option --allow-inbound-fks

# The log does not show what a cascade did to the child after its last image.
-- case cascade_after_the_error
CREATE TABLE p (id INT PRIMARY KEY);
CREATE TABLE c (id INT PRIMARY KEY, n INT, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (1, 0, 1), (2, 0, 2);
-- drift
DELETE FROM c;
-- change
UPDATE c SET n = 1; DELETE FROM p WHERE id = 1; UPDATE p SET id = 3;

-- case allowed_delete_that_spares_a_right_child
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
CREATE TABLE n (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL);
INSERT INTO p VALUES (1, 1); INSERT INTO n VALUES (1, 1);
SET foreign_key_checks = 0; INSERT INTO c VALUES (1, 9);
-- drift
INSERT INTO p VALUES (9, 10); INSERT INTO c VALUES (2, 9); UPDATE n SET p = 9;
-- change
INSERT INTO p VALUES (2, 10);
-- option --allow-inbound-fks

-- case allowed_children_in_another_schema
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
CREATE DATABASE `$db far`;
CREATE TABLE `$db far`.c (id INT PRIMARY KEY, p INT, up INT, FOREIGN KEY (p) REFERENCES `$db`.p (id), FOREIGN KEY (up) REFERENCES c (id));
-- drift
INSERT INTO p VALUES (9, 10); INSERT INTO `$db far`.c VALUES (1, 9, 4), (2, NULL, 1), (3, NULL, 2), (4, NULL, 3), (5, NULL, 3);
-- change
INSERT INTO p VALUES (1, 10);
-- option --allow-inbound-fks

-- case allowed_orphan_that_the_source_has
CREATE TABLE p (k VARCHAR(9) PRIMARY KEY);
CREATE TABLE t (id INT PRIMARY KEY, n INT, k VARCHAR(9), FOREIGN KEY (k) REFERENCES p (k));
SET foreign_key_checks = 0; INSERT INTO t VALUES (1, 0, 'none');
-- drift
DELETE FROM t;
-- change
UPDATE t SET n = 1;

-- case allowed_but_a_child_has_a_trigger
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
CREATE TRIGGER notes_deletes AFTER DELETE ON c FOR EACH ROW SET @deleted = 1;
-- drift
INSERT INTO p VALUES (9, 10); INSERT INTO c VALUES (1, 9);
-- change
INSERT INTO p VALUES (1, 10);
-- option --allow-inbound-fks
-- refused would lose it as its parent

-- case allowed_but_a_child_table_is_the_replicas_own
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
-- drift
CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
INSERT INTO p VALUES (9, 10); INSERT INTO c VALUES (1, 9);
-- change
INSERT INTO p VALUES (1, 10);
-- option --allow-inbound-fks
-- refused would lose it as its parent

-- case allowed_but_a_child_table_is_left_out
CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE);
CREATE TABLE spared (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id));
-- drift
INSERT INTO p VALUES (9, 10); INSERT INTO spared VALUES (1, 9);
-- change
INSERT INTO p VALUES (1, 10);
-- option --allow-inbound-fks
-- option --ignore-tables=%.spared
-- refused leaves that table out
