//! Online schema changes under writes, with the statements of the tools that people use.

use sandbox::{Pair, Version};

use crate::support::scenario::{BRIEFLY, Gate, seeded};
use crate::support::{Finished, Home};

test_on!(core: a_swap_of_a_healthy_table_is_followed);
test_on!(main:
    a_swap_that_began_in_an_earlier_binlog_is_followed,
    drift_in_the_new_table_is_repaired_under_its_new_name,
    a_pending_swap_causes_no_write,
    a_copy_by_statement_is_refused_whenever_it_was_made,
    statements_that_fire_the_triggers_of_a_copy_are_refused,
);

/// One schema change of `t`, cut where the application writes.
struct Tool {
    copy: &'static str,
    prepare: String,
    /// What the tool adds to each of the application's writes.
    replay: &'static str,
    swap: &'static str,
}

/// It puts one integer where another stood, so a row read with the wrong layout would be written.
const ALTER: &str = "ADD w INT NOT NULL DEFAULT 7 AFTER id, MODIFY v INT NOT NULL AFTER note";

fn by_hand() -> Tool {
    Tool {
        copy: "n",
        prepare: "CREATE TABLE n LIKE t".to_owned(),
        replay: "REPLACE INTO n SELECT * FROM t; DELETE FROM n WHERE id NOT IN (SELECT id FROM t)",
        swap: "RENAME TABLE t TO o, n TO t",
    }
}

fn pt_online_schema_change() -> Tool {
    let replace = "REPLACE INTO _t_new (id, v, note) VALUES (NEW.id, NEW.v, NEW.note)";
    let handler = "DECLARE CONTINUE HANDLER FOR 1146 BEGIN END";
    Tool {
        copy: "_t_new",
        prepare: format!(
            "CREATE TABLE _t_new (id INT PRIMARY KEY, v INT NOT NULL, note VARCHAR(40));
             ALTER TABLE _t_new {ALTER};
             CREATE TRIGGER pt_del AFTER DELETE ON t FOR EACH ROW BEGIN {handler};
                 DELETE IGNORE FROM _t_new WHERE _t_new.id <=> OLD.id; END;
             CREATE TRIGGER pt_upd AFTER UPDATE ON t FOR EACH ROW BEGIN {handler};
                 DELETE IGNORE FROM _t_new WHERE !(OLD.id <=> NEW.id) AND _t_new.id <=> OLD.id;
                 {replace}; END;
             CREATE TRIGGER pt_ins AFTER INSERT ON t FOR EACH ROW BEGIN {handler}; {replace}; END"
        ),
        replay: "DO 0",
        swap: "ANALYZE TABLE _t_new; RENAME TABLE t TO _t_old, _t_new TO t;
               DROP TABLE IF EXISTS _t_old; DROP TRIGGER IF EXISTS pt_del;
               DROP TRIGGER IF EXISTS pt_upd; DROP TRIGGER IF EXISTS pt_ins",
    }
}

fn gh_ost() -> Tool {
    Tool {
        copy: "_t_gho",
        prepare: format!(
            "CREATE /* gh-ost */ TABLE _t_ghc (id BIGINT AUTO_INCREMENT PRIMARY KEY,
                 hint VARCHAR(64) NOT NULL UNIQUE, value VARCHAR(4096) NOT NULL);
             CREATE /* gh-ost */ TABLE _t_gho LIKE t; ALTER /* gh-ost */ TABLE _t_gho {ALTER}"
        ),
        replay: "REPLACE /* gh-ost */ INTO _t_gho (id, v, note) SELECT * FROM t WHERE id <> 4;
                 DELETE /* gh-ost */ FROM _t_gho WHERE id NOT IN (SELECT id FROM t);
                 INSERT INTO _t_ghc VALUES (1, 'heartbeat', UUID()) ON DUPLICATE KEY UPDATE value = UUID()",
        swap: "CREATE /* gh-ost */ TABLE _t_del (id INT AUTO_INCREMENT PRIMARY KEY);
               DROP /* gh-ost */ TABLE IF EXISTS _t_del;
               RENAME /* gh-ost */ TABLE t TO _t_del, _t_gho TO t;
               DROP /* gh-ost */ TABLE IF EXISTS _t_ghc",
    }
}

fn tools() -> [Tool; 3] {
    [by_hand(), pt_online_schema_change(), gh_ost()]
}

impl Tool {
    fn chunk(&self, condition: &str) -> String {
        format!(
            "INSERT LOW_PRIORITY IGNORE INTO {} (id, v, note) SELECT id, v, note FROM t \
             FORCE INDEX (PRIMARY) WHERE {condition} LOCK IN SHARE MODE",
            self.copy
        )
    }

    fn first_half(&self) -> String {
        let (prepare, chunk) = (&self.prepare, self.chunk("id <= 2"));
        format!("{prepare}; UPDATE t SET v = v + 1 WHERE id IN (1, 5); {chunk}")
    }

    fn second_half(&self) -> String {
        let (chunk, replay) = (self.chunk("id > 2"), self.replay);
        format!(
            "DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (6, 60, 'six'); {chunk};
             UPDATE t SET id = 30, v = v + 1 WHERE id = 3; {replay}"
        )
    }

    fn ending(&self) -> String {
        format!("{}; UPDATE t SET v = v + 1 WHERE id = 5", self.swap)
    }
}

fn audit(pair: &Pair, arguments: &[&str]) -> Finished {
    let home = Home::new();
    home.repair(pair).arg("--audit").args(arguments).run()
}

/// Gives the new file's start.
fn rotate(pair: &Pair) -> String {
    pair.source.rotate_binlog();
    format!("{}:4", pair.source.binlog_position().file)
}

#[track_caller]
fn assert_all_in_sync(run: Finished) {
    assert_eq!(run.count("repaired"), 0);
    assert!(run.exits(0).count("in-sync") >= 4);
}

fn a_swap_of_a_healthy_table_is_followed(version: Version) {
    for tool in tools() {
        let pair = seeded(version);
        pair.replicate([tool.first_half(), tool.second_half(), tool.ending()].join(";"));
        assert_all_in_sync(audit(&pair, &[]));
        pair.assert_same();
    }
}

fn a_swap_that_began_in_an_earlier_binlog_is_followed(version: Version) {
    for tool in tools() {
        let pair = seeded(version);
        pair.replicate(tool.first_half());
        let from = rotate(&pair);
        pair.replicate([tool.second_half(), tool.ending()].join(";"));
        assert_all_in_sync(audit(&pair, &["--from", &from]));
        pair.assert_same();
    }
}

fn drift_in_the_new_table_is_repaired_under_its_new_name(version: Version) {
    for tool in tools() {
        for arguments in [&["--audit"][..], &[]] {
            let pair = seeded(version);
            pair.replicate(tool.first_half());
            pair.replica.drift(format!(
                "DELETE FROM t WHERE id = 2; INSERT INTO {} (id, v) VALUES (6, 0)",
                tool.copy
            ));
            pair.replicate([tool.second_half(), tool.ending()].join(";"));
            assert_ne!(pair.differences(), [""; 0]);

            let home = Home::new();
            let run = home.repair(&pair).args(arguments).run().exits(0);
            assert!(run.keys("repaired").contains(&"t:6".to_owned()));
            pair.assert_same();
        }
    }
}

fn a_pending_swap_causes_no_write(version: Version) {
    for tool in tools() {
        let pair = seeded(version);
        pair.replicate(tool.first_half());
        let gate = Gate::hold_back(&pair);
        pair.source
            .run([tool.second_half(), tool.ending()].join(";"));
        let before = pair.replica.snapshot();
        assert_all_in_sync(audit(&pair, &BRIEFLY));
        before.assert_same(&pair.replica.snapshot());
        gate.open();
        pair.assert_same();
    }
}

/// The replica copies its own drift, and the only error is about the table that is then dropped.
fn a_copy_by_statement_is_refused_whenever_it_was_made(version: Version) {
    let copy = "SET binlog_format = STATEMENT; INSERT INTO n SELECT * FROM t";
    let earlier_swap = "CREATE TABLE first LIKE t; INSERT INTO first SELECT * FROM t";
    for is_created_earlier in [false, true] {
        let pair = seeded(version);
        pair.replicate("CREATE TABLE n LIKE t");
        if is_created_earlier {
            rotate(&pair);
        }
        pair.replica.drift("DELETE FROM t WHERE id = 1");
        pair.replicate(copy);
        pair.replicate(
            "UPDATE t SET v = 0 WHERE id = 1; INSERT INTO n VALUES (9, 9, 'by a row event');
             RENAME TABLE t TO o, n TO t; DROP TABLE o",
        );
        let run = Home::new().repair(&pair).run().exits(3);
        run.says("cannot be identified");
    }

    // The error is about a table that takes the name first, and loses it to such a copy later.
    let pair = seeded(version);
    pair.replicate(earlier_swap);
    pair.replica.drift("DELETE FROM first WHERE id = 1");
    pair.replicate(format!(
        "UPDATE first SET v = 0 WHERE id = 1; DROP TABLE t; RENAME TABLE first TO t;
         CREATE TABLE n LIKE t; {copy}; RENAME TABLE t TO o, n TO t; DROP TABLE o"
    ));
    let run = Home::new().repair(&pair).run().exits(3);
    run.says("cannot be identified");
}

fn statements_that_fire_the_triggers_of_a_copy_are_refused(version: Version) {
    let (pair, tool) = (seeded(version), pt_online_schema_change());
    pair.replica.drift("DELETE FROM t WHERE id = 4");
    pair.replicate("UPDATE t SET v = 0 WHERE id = 4");
    pair.replicate([tool.first_half(), tool.second_half()].join(";"));
    pair.replicate("SET binlog_format = STATEMENT; UPDATE t SET v = 1 WHERE id = 4");
    pair.replicate(tool.swap);
    assert_ne!(pair.differences(), [""; 0]);

    let run = Home::new().repair(&pair).run().exits(3);
    run.says("cannot be identified");
}
