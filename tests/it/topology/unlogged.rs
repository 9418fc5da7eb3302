//! A pending change that leaves no row image must not be repaired into the replica ahead of time.

use sandbox::{Pair, Version};

use crate::support::Home;
use crate::support::scenario::{BRIEFLY, Gate, lose_row, seeded, v_of};

test_on!(main: through_a_pending_trigger, through_a_pending_foreign_key);

/// Row 1 is missing and should hold 11. `pending` changes that unseen, and then logs an image.
fn assert_nothing_is_written_early(pair: &Pair, pending: &str) {
    lose_row(pair, 1);
    let gate = Gate::hold_back(pair);
    pair.source.run(format!(
        "{pending}; SET binlog_format = ROW; UPDATE t SET note = 'later' WHERE id = 1"
    ));

    Home::new().repair(pair).args(BRIEFLY).run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    gate.open();
    pair.assert_same();
}

fn through_a_pending_trigger(version: Version) {
    assert_nothing_is_written_early(
        &seeded(version),
        "CREATE TRIGGER bump AFTER INSERT ON gate FOR EACH ROW UPDATE t SET v = v + 100 WHERE id = 1;
         SET binlog_format = STATEMENT; INSERT INTO gate VALUES (3, 0)",
    );
}

fn through_a_pending_foreign_key(version: Version) {
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (11), (20), (30), (40), (50)",
    );
    assert_nothing_is_written_early(
        &pair,
        "ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES p (id) ON UPDATE CASCADE;
         UPDATE p SET id = 12 WHERE id = 11",
    );
}
