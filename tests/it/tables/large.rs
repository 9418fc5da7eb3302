//! Rows that come close to the servers' packet limit, or pass it.

use sandbox::{Pair, Version};

use crate::support::Home;

test_on!(main: a_row_of_forty_megabytes, a_row_larger_than_the_replicas_packets);

const MIB: usize = 1 << 20;

/// Makes the rows go missing, and has the replica log an error about them.
fn lose_rows(pair: &Pair, rows: &str) {
    pair.replicate(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, a LONGBLOB, b LONGTEXT, j JSON);
         INSERT INTO t VALUES {rows}"
    ));
    pair.replica.drift("DELETE FROM t");
    pair.replicate("UPDATE t SET n = 1");
}

fn a_row_of_forty_megabytes(version: Version) {
    let pair = Pair::start(version);
    lose_rows(
        &pair,
        "(1, 0, REPEAT(x'00FF', 20000000), 'é', NULL), (2, 0, 'b', '', NULL)",
    );
    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_row_larger_than_the_replicas_packets(version: Version) {
    let pair = Pair::start(version);
    let home = Home::new();
    let repair_within = |limit: usize| {
        pair.replica
            .run(format!("SET GLOBAL max_allowed_packet = {limit}"));
        home.repair(&pair).run()
    };
    let row = format!(
        "(1, 0, REPEAT(x'FF', {MIB}), REPEAT('é', {half}), JSON_ARRAY(0.5, REPEAT('j', {half})))",
        half = MIB / 2
    );
    lose_rows(&pair, &row);

    repair_within(MIB - 1024)
        .exits(3)
        .says("max_allowed_packet");
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM t"), 0);

    repair_within(MIB).exits(0);
    pair.assert_same();
}
