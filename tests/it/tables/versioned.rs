//! System-versioned tables whose history a server keeps in a way of its own.

use sandbox::{Pair, Version};

use crate::support::kinds::{assert_left_alone, audit};

test_on!([mariadb_10_11, mariadb_11_8]:
    history_in_partitions_is_refused,
    history_that_a_cascade_dates_is_refused,
    the_delete_of_a_versioned_parent_cascades,
);

fn history_in_partitions_is_refused(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT) WITH SYSTEM VERSIONING PARTITION BY SYSTEM_TIME LIMIT 2 PARTITIONS 5;
         INSERT INTO t VALUES (1, 1), (2, 2); UPDATE t SET v = v + 1; UPDATE t SET v = v + 1; UPDATE t SET v = v + 1",
    );
    assert_left_alone(&pair, "partitioned by SYSTEM_TIME");
}

fn history_that_a_cascade_dates_is_refused(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE p (id INT PRIMARY KEY);
         CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON UPDATE CASCADE) WITH SYSTEM VERSIONING;
         INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 1); UPDATE p SET id = 5",
    );
    assert_left_alone(&pair, "cascading foreign key");
}

fn the_delete_of_a_versioned_parent_cascades(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE p (id INT PRIMARY KEY) WITH SYSTEM VERSIONING;
         CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
         CREATE TABLE bag (p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
         INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 1); INSERT INTO bag VALUES (1)",
    );
    pair.channel().stop_applier();
    pair.source.run("DELETE FROM p");
    assert_left_alone(&pair, "may cascade");
    pair.channel().start_applier();
    pair.sync();
    assert_eq!(audit(&pair).exits(0).count("repaired"), 0);
}
