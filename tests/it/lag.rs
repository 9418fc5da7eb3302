//! The rule: a row is judged by what the source held at the position that the replica has applied.

use sandbox::{Pair, Setup, Version, wait_until};

use crate::support::Home;
use crate::support::scenario::{
    BRIEFLY, Gate, collide_on_row, error_records, forbid_writes, lose_row, parallel, seeded,
    seeded_with, v_of,
};

test_on!(core:
    a_replica_that_is_behind_gets_the_row_of_its_own_position,
    a_trailing_status_position_is_not_taken_for_drift,
);
test_on!(main:
    it_does_so_by_file_and_position_too,
    lag_is_not_taken_for_drift,
    a_transaction_applied_beyond_a_gap_counts,
    a_source_that_does_not_show_its_commit_yet_is_not_believed,
    a_pending_statement_leaves_the_image_standing,
    an_applied_statement_outdates_the_image,
    an_applied_cascade_outdates_the_image,
    a_pending_cascade_leaves_the_image_standing,
    a_prepared_xa_transaction_is_not_written_early,
);

fn a_replica_that_is_behind_gets_the_row_of_its_own_position(version: Version) {
    repairs_while_behind(&seeded(version));
}

fn it_does_so_by_file_and_position_too(version: Version) {
    repairs_while_behind(&seeded_with(Setup::new(version).file_position()));
}

fn repairs_while_behind(pair: &Pair) {
    lose_row(pair, 1);
    lose_row(pair, 2);
    pair.replica.drift("DELETE FROM t WHERE id = 3");
    pair.replicate("DELETE FROM t WHERE id IN (3, 4) ORDER BY id");
    let at_the_replicas_position = pair.source.snapshot();
    let gate = Gate::hold_back(pair);
    pair.source.run(
        "UPDATE t SET v = 100 WHERE id = 1; UPDATE t SET v = 200 WHERE id = 1;
         DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 0, 'again'), (4, 0, 'again')",
    );

    let run = Home::new().repair(pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2", "t:4"]);
    at_the_replicas_position.assert_same(&pair.replica.snapshot());
    assert!(pair.channel().status().is_applying());

    gate.open();
    pair.assert_same();
    assert_eq!(
        error_records(&pair.replica).len(),
        3,
        "the repair caused no error"
    );
}

fn lag_is_not_taken_for_drift(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.replica.drift("INSERT INTO t VALUES (1, 11, 'one')");
    let gate = Gate::hold_back(&pair);
    pair.source.run("UPDATE t SET v = 100 WHERE id = 1");

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("in-sync"), ["t:1"]);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    gate.open();
    pair.assert_same();
}

/// MySQL's parallel applier moves its status position only at checkpoints.
fn a_trailing_status_position_is_not_taken_for_drift(version: Version) {
    let pair = seeded_with(parallel(version));
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate("UPDATE t SET v = v + 1 WHERE id IN (1, 2) ORDER BY id");
    if version.is_mysql() {
        let end = pair.source.binlog_position();
        wait_until("a checkpoint", || pair.channel().status().applied() == end);
        pair.replica
            .run(version.spell("SET GLOBAL replica_checkpoint_period = 600000"));
    }
    pair.replicate("UPDATE t SET v = 100 WHERE id = 1; UPDATE t SET v = 200 WHERE id = 1");
    let _lock = forbid_writes(&pair.replica, "t WHERE id = 1");

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2"]);
    pair.assert_same();
}

fn a_transaction_applied_beyond_a_gap_counts(version: Version) {
    let pair = seeded_with(parallel(version));
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate("UPDATE t SET v = v + 1 WHERE id IN (1, 2) ORDER BY id");
    if version.is_mysql() {
        pair.channel().stop();
        pair.replica
            .run("SET GLOBAL replica_preserve_commit_order = OFF");
        pair.channel().start();
        // The first transaction after a start is applied alone.
        pair.replicate("UPDATE t SET v = 0 WHERE id = 5");
    }
    let gate = Gate::close(&pair.replica);
    pair.source.run(Gate::PASS);
    gate.wait_for_applier();
    // MariaDB commits out of order only between domains.
    let domain = if version.is_mariadb() {
        "SET gtid_domain_id = 1;"
    } else {
        ""
    };
    pair.source
        .run(format!("{domain} UPDATE t SET v = 100 WHERE id = 1"));
    wait_until("the later transaction", || {
        v_of(&pair.replica, 1) == Some(100)
    });

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2"]);
    gate.open();
    pair.assert_same();
}

/// While a semi-synchronous source waits for its acknowledgement, the replica is ahead of it.
fn a_source_that_does_not_show_its_commit_yet_is_not_believed(version: Version) {
    let (setup, variable) = match version.is_mariadb() {
        true => (Setup::new(version), "rpl_semi_sync_master"),
        false => (
            Setup::new(version).source_flag("--plugin-load-add=semisync_source.so"),
            "rpl_semi_sync_source",
        ),
    };
    let (pair, home) = (seeded_with(setup), Home::new());
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate("UPDATE t SET v = v + 1 WHERE id IN (1, 2) ORDER BY id");
    pair.source.run(format!(
        "SET GLOBAL {variable}_wait_point = AFTER_SYNC, GLOBAL {variable}_timeout = 600000;
         SET GLOBAL {variable}_enabled = ON"
    ));
    let mut writer = pair.source.session();
    let writer = std::thread::spawn(move || writer.run("UPDATE t SET v = 100 WHERE id = 1"));
    wait_until("the replica to be ahead", || {
        v_of(&pair.replica, 1) == Some(100)
    });
    assert_eq!(v_of(&pair.source, 1), Some(11));

    let early = home
        .repair(&pair)
        .arg("--trust-upstream")
        .args(BRIEFLY)
        .run();
    assert_eq!(v_of(&pair.replica, 1), Some(100));
    assert_eq!(early.exits(0).count("refused"), 0);

    pair.source
        .run(format!("SET GLOBAL {variable}_enabled = OFF"));
    writer.join().unwrap();
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_pending_statement_leaves_the_image_standing(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let gate = Gate::hold_back(&pair);
    pair.source
        .run("SET binlog_format = STATEMENT; UPDATE t SET v = v + 100");

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    gate.open();
    pair.assert_same();
}

fn an_applied_statement_outdates_the_image(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.replicate("SET binlog_format = STATEMENT; UPDATE t SET v = v + 100");

    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}

/// A child whose parent is row 1 of `t` is missing on the replica, and an error says so.
fn with_a_lost_child(version: Version) -> Pair {
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE child (id INT PRIMARY KEY, parent INT, v INT,
             FOREIGN KEY (parent) REFERENCES t (id) ON DELETE SET NULL);
         INSERT INTO child VALUES (1, 1, 0)",
    );
    pair.replica.drift("DELETE FROM child");
    pair.replicate("UPDATE child SET v = 1");
    pair
}

/// The binlog has no event for a row that a cascade changes.
fn an_applied_cascade_outdates_the_image(version: Version) {
    let pair = with_a_lost_child(version);
    pair.replicate("DELETE FROM t WHERE id = 1");

    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_pending_cascade_leaves_the_image_standing(version: Version) {
    let pair = with_a_lost_child(version);
    let gate = Gate::hold_back(&pair);
    pair.source.run("DELETE FROM t WHERE id = 1");

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(pair.replica.lines("SELECT * FROM child"), ["1|1|1"]);
    gate.open();
    pair.assert_same();
}

fn a_prepared_xa_transaction_is_not_written_early(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    collide_on_row(&pair, 6);
    lose_row(&pair, 1);
    let mut branch = pair.source.session();
    branch.run(
        "XA START 'x'; UPDATE t SET v = 100 WHERE id = 2; UPDATE t SET v = 100 WHERE id = 1;
         XA END 'x'; XA PREPARE 'x'",
    );
    pair.sync();

    let run = home.repair(&pair).args(BRIEFLY).run().exits(3);
    assert!(
        run.row("t:1")
            .reason
            .unwrap()
            .contains("XA transaction is prepared")
    );
    assert_ne!(v_of(&pair.replica, 1), Some(100));

    branch.run("XA ROLLBACK 'x'");
    pair.sync();
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}
