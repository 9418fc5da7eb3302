//! `undo`, and the saved rows that it relies on.

use std::fs;

use sandbox::{OnError, Pair, Relay, Setup, Version, When, wait_until};

use crate::support::scenario::{
    collide_on_row, forbid_writes, lose_row, seeded, seeded_with, v_of,
};
use crate::support::{Home, Invocation};

test_on!(core: undo_puts_back_exactly_what_was_there, the_errors_of_a_stopped_applier_are_excluded);
test_on!(main:
    runs_are_listed_and_undone_by_name,
    a_row_that_changed_since_is_left_alone,
    an_old_row_never_displaces_another,
    a_dry_run_of_undo_changes_nothing,
    undo_has_the_guards_of_a_repair,
    a_locked_row_is_not_waited_for,
    another_servers_run_is_refused,
    since_limits_the_undo,
    a_row_written_twice_ends_as_the_run_found_it,
    a_damaged_file_is_refused,
    no_saved_row_is_lost_to_a_kill_at_any_step,
);
test_on!(mysql: super_read_only_is_lifted_only_on_request);

fn undo(home: &Home, pair: &Pair) -> Invocation {
    let command = home.program().arg("undo").json();
    command.option("--local", pair.replica.dsn())
}

fn repaired(pair: &Pair) -> Home {
    let home = Home::new();
    home.repair(pair).run().exits(0);
    pair.assert_same();
    home
}

fn undo_puts_back_exactly_what_was_there(version: Version) {
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE u (id INT PRIMARY KEY, name INT UNIQUE, f FLOAT, b BLOB, j JSON,
                         s VARCHAR(9) CHARSET latin1, at TIMESTAMP(3) NULL, g INT AS (id + 1));
         INSERT INTO u (id, name) VALUES (1, 1)",
    );
    pair.replica.drift(
        "INSERT INTO u (id, name, f, b, j, s, at)
         VALUES (9, 2, 1.0000001, x'00ff0a', '{\"a\": 1.50}', _latin1 x'e920', '2001-02-03 04:05:06.789')",
    );
    pair.replicate("UPDATE u SET name = 2 WHERE id = 1");
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    let (damage, gtids) = (pair.differences(), pair.replica.gtids());
    let home = repaired(&pair);

    let run = undo(&home, &pair).arg("last").run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:6", "u:1", "u:9"]);
    assert_eq!(pair.differences(), damage);
    assert_eq!(pair.replica.gtids(), gtids);

    // The errors are now exclusions, even without the lines that call them handled.
    let mut lines = home.patch_log_lines();
    lines.retain(|line| line.contains(" excluded "));
    assert_eq!(lines.len(), 3);
    fs::write(home.patch_log(), lines.join("\n")).unwrap();
    home.repair(&pair).run().exits(0);
    assert_eq!(
        undo(&home, &pair)
            .arg("last")
            .run()
            .exits(0)
            .count("in-sync"),
        4
    );
    assert_eq!(pair.differences(), damage);
}

/// With no error log, so that the errors are as the replica's status gives them.
fn the_errors_of_a_stopped_applier_are_excluded(version: Version) {
    let pair = seeded_with(Setup::new(version).on_error(OnError::Stop));
    let home = Home::new();
    let empty_log = home.write("empty.log", "");
    let repair = || home.repair(&pair).option("--log-error", &empty_log);
    pair.replica.drift("DELETE FROM t WHERE id <= 2");
    for id in [1, 2] {
        pair.source.run(format!("DELETE FROM t WHERE id = {id}"));
        pair.channel().wait_for_error();
        repair().run().exits(0);
        undo(&home, &pair).arg("last").run().exits(0);

        let run = repair().arg("--resume").run().exits(3);
        assert_eq!(run.keys("refused"), [format!("t:{id}")]);
        run.says("`undo` took its repair back");
        assert_eq!(v_of(&pair.replica, id), None);
        Home::new().repair(&pair).arg("--resume").run().exits(0);
    }
}

fn runs_are_listed_and_undone_by_name(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    undo(&home, &pair).arg("last").run().exits(1).says("no run");
    for id in [1, 2] {
        lose_row(&pair, id);
        home.repair(&pair).run().exits(0);
    }

    let runs = home
        .program()
        .arg("undo")
        .json()
        .run()
        .exits(0)
        .records_of("run");
    assert_eq!(runs.len(), 2);
    assert_eq!(
        (&runs[0]["rows"], &runs[0]["target"]),
        (&1.into(), &"local".into())
    );
    let first = runs[0]["run"].as_str().unwrap();
    home.program()
        .arg("undo")
        .run()
        .exits(0)
        .says(first)
        .says("d.t");

    undo(&home, &pair)
        .arg("../nothing")
        .run()
        .exits(1)
        .says("no run");
    undo(&home, &pair).arg(first).run().exits(0);
    assert_eq!(pair.differences(), ["- `d`.`t` 1|11|one"]);
}

fn a_row_that_changed_since_is_left_alone(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    lose_row(&pair, 2);
    collide_on_row(&pair, 6);
    let home = repaired(&pair);
    pair.replicate("UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id = 6");

    let run = undo(&home, &pair).arg("last").run().exits(3);
    assert_eq!(run.keys("refused"), ["t:1", "t:6"]);
    run.says("changed since");
    assert_eq!(pair.differences(), ["- `d`.`t` 2|21|two"]);
}

fn an_old_row_never_displaces_another(version: Version) {
    let pair = seeded(version);
    pair.replicate("CREATE TABLE u (id INT PRIMARY KEY, name CHAR(1) UNIQUE)");
    pair.replica
        .drift("INSERT INTO u VALUES (1, 'b'), (2, 'z'), (3, 'y')");
    pair.replicate("INSERT INTO u VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    let home = repaired(&pair);
    pair.replicate("INSERT INTO u VALUES (4, 'Z')");

    // Row 2 cannot have 'z' back, so it keeps the 'b' that row 1 would need.
    let run = undo(&home, &pair).arg("last").run().exits(3);
    assert_eq!(run.keys("refused"), ["u:1", "u:2"]);
    let rows = pair.replica.lines("SELECT * FROM u ORDER BY id");
    assert_eq!(rows, ["1|a", "2|b", "3|y", "4|Z"]);
}

fn a_dry_run_of_undo_changes_nothing(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    let home = repaired(&pair);
    let before = (home.files(), home.patch_log_lines());

    let run = undo(&home, &pair)
        .args(["last", "--dry-run"])
        .run()
        .exits(4);
    assert_eq!(run.keys("would-repair"), ["t:6"]);
    assert_eq!((home.files(), home.patch_log_lines()), before);
    pair.assert_same();
}

fn undo_has_the_guards_of_a_repair(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    let home = repaired(&pair);
    for (obstacle, cause, removal) in [
        (
            "CREATE TRIGGER noisy BEFORE DELETE ON t FOR EACH ROW SET @x = 1",
            "noisy",
            "DROP TRIGGER noisy",
        ),
        (
            "CREATE TABLE c (p INT, CONSTRAINT owner FOREIGN KEY (p) REFERENCES t (id))",
            "owner",
            "DROP TABLE c",
        ),
        (
            "ALTER TABLE t RENAME COLUMN note TO remark",
            "columns",
            "ALTER TABLE t RENAME COLUMN remark TO note",
        ),
        (
            "RENAME TABLE t TO away",
            "no longer exists",
            "RENAME TABLE away TO t",
        ),
    ] {
        pair.replicate(obstacle);
        undo(&home, &pair).arg("last").run().exits(3).says(cause);
        pair.assert_same();
        pair.replicate(removal);
    }
    assert_eq!(home.patch_log_lines().len(), 1, "nothing was excluded");
}

fn a_locked_row_is_not_waited_for(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    let home = repaired(&pair);
    let lock = forbid_writes(&pair.replica, "t WHERE id = 6");
    assert_eq!(
        undo(&home, &pair)
            .arg("last")
            .run()
            .exits(3)
            .keys("deferred"),
        ["t:6"]
    );
    drop(lock);
    undo(&home, &pair).arg("last").run().exits(0);
    assert_eq!(v_of(&pair.replica, 6), Some(0));
}

fn another_servers_run_is_refused(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    let home = repaired(&pair);
    let run = &home.program().arg("undo").json().run().records_of("run")[0]["run"];

    let on_source = |run| {
        home.program()
            .args(["undo", run])
            .option("--local", pair.source.dsn())
    };
    on_source(run.as_str().unwrap())
        .run()
        .exits(3)
        .says("another server");
    on_source("last").run().exits(1).says("no run");
    pair.assert_same();
}

fn since_limits_the_undo(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let home = repaired(&pair);
    undo(&home, &pair)
        .args(["last", "--since", "0s"])
        .run()
        .exits(0);
    pair.assert_same();
    undo(&home, &pair)
        .args(["last", "--since", "1h"])
        .run()
        .exits(0);
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn a_damaged_file_is_refused(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    let home = repaired(&pair);
    let mut files = home.files().into_iter();
    let file = files
        .find(|path| path.extension() == Some("rows".as_ref()))
        .unwrap();
    let mut bytes = fs::read(&file).unwrap();
    let old_value = bytes
        .windows(5)
        .position(|bytes| bytes == b"stray")
        .unwrap();
    bytes[old_value] = b'S';
    fs::write(&file, bytes).unwrap();

    undo(&home, &pair)
        .arg("last")
        .run()
        .exits(1)
        .says("damaged");
    home.program().arg("undo").run().exits(1).says("damaged");
    pair.assert_same();
}

fn no_saved_row_is_lost_to_a_kill_at_any_step(version: Version) {
    let pair = seeded(version);
    let steps = ["FOR UPDATE", "DELETE `", "INSERT INTO", "COMMIT"];
    let steps = steps
        .iter()
        .flat_map(|&sql| [(sql, When::sends(sql)), (sql, When::reply_to(sql))]);
    let home = Home::new();
    for ((sql, step), id) in steps.zip(6..) {
        collide_on_row(&pair, id);
        let damage = pair.differences();
        let relay = Relay::to(&pair.replica);
        // Reads end in a COMMIT too, so that trap is set only once the write is under way.
        let first = if sql == "COMMIT" {
            When::sends("INSERT INTO")
        } else {
            step.clone()
        };
        let mut trap = relay.pause(first);
        let mut running = home
            .program()
            .dsns(&relay.dsn(), &pair.source.dsn())
            .spawn();
        running.reach(&trap);
        if sql == "COMMIT" {
            trap = relay.pause(step);
            running.reach(&trap);
        }
        running.kill();
        trap.cut();
        let clients = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = 'admin'";
        wait_until("the server to notice", || pair.replica.number(clients) == 0);

        home.repair(&pair).run().exits(0);
        assert_eq!(v_of(&pair.replica, id), Some(i64::from(id) * 10), "{sql}");
        undo(&home, &pair).arg("last").run().exits(0);
        assert_eq!(pair.differences(), damage, "{sql}");
    }
}

fn super_read_only_is_lifted_only_on_request(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let home = repaired(&pair);
    pair.replica.run("SET GLOBAL super_read_only = ON");
    undo(&home, &pair)
        .arg("last")
        .run()
        .exits(3)
        .says("--lift-super-read-only");
    pair.assert_same();
    undo(&home, &pair)
        .args(["last", "--lift-super-read-only"])
        .run()
        .exits(0);
    assert_eq!(v_of(&pair.replica, 1), None);
    assert_eq!(pair.replica.number("SELECT @@super_read_only"), 1);
}

fn a_row_written_twice_ends_as_the_run_found_it(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    collide_on_row(&pair, 6);
    let mut running = home.repair(&pair).arg("--follow").spawn();
    running.wait_until("the first repair", |_| home.patch_log_lines().len() == 1);
    // The source drops the row and the replica keeps its own, as the run wrote it.
    pair.source.drift("DELETE FROM t WHERE id = 6");
    pair.replicate("INSERT INTO t VALUES (6, 61, 'newer')");
    running.wait_until("the second repair", |_| home.patch_log_lines().len() == 2);
    undo(&home, &pair)
        .arg("last")
        .run()
        .exits(1)
        .says("another run");
    running.terminate().exits(0);

    let run = undo(&home, &pair)
        .args(["last", "--dry-run"])
        .run()
        .exits(4);
    assert_eq!(run.keys("would-repair"), ["t:6", "t:6"]);
    undo(&home, &pair).arg("last").run().exits(0);
    assert_eq!(v_of(&pair.replica, 6), Some(0));
}
