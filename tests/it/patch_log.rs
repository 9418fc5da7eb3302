//! The patch log, and the lock that keeps two runs apart.

use std::fs;

use sandbox::{Positioning, Relay, Server, Setup, Version, When};

use crate::support::Home;
use crate::support::scenario::{
    SEED, collide_on_row, error_records, lose_row, seeded, seeded_with, v_of,
};

test_on!(core: a_handled_error_is_not_patched_twice, a_pasted_error_is_excluded);
test_on!(main:
    a_line_tells_what_was_handled,
    deleting_a_line_or_the_file_brings_errors_back,
    a_pasted_error_is_excluded_in_any_dress,
    a_pasted_error_protects_its_rows_from_other_errors,
    a_line_that_identifies_no_event_gets_a_warning,
    a_torn_last_line_loses_nothing,
    two_replicas_do_not_hide_each_others_errors,
    an_error_is_not_handled_while_tables_are_left_out,
    the_files_go_where_the_options_say,
    a_second_writing_run_is_turned_away,
    each_channel_has_its_own_lock,
);

fn a_handled_error_is_not_patched_twice(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    home.repair(&pair).run().exits(0);
    pair.replica.drift("UPDATE t SET v = -1 WHERE id = 1");

    let source = Relay::to(&pair.source);
    let again = home
        .program()
        .dsns(&pair.replica.dsn(), &source.dsn())
        .json()
        .run()
        .exits(0);
    assert!(again.rows().is_empty());
    assert_eq!(source.dumps(), 0, "with nothing new, no binlog is read");

    lose_row(&pair, 2);
    assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:2"]);
    assert_eq!(v_of(&pair.replica, 1), Some(-1));
    assert_eq!(home.patch_log_lines().len(), 2);
}

fn a_line_tells_what_was_handled(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let record = error_records(&pair.replica).remove(0);
    let position = record
        .split("end_log_pos ")
        .last()
        .unwrap()
        .split(',')
        .next()
        .unwrap();
    let gtid = match version.is_mariadb() {
        true => pair.source.gtids(),
        false => pair.source.gtids().replace(":1-", ":"),
    };
    let today = || jiff::Timestamp::now().strftime("%Y-%m-%d").to_string();
    let day_before = today();

    home.repair(&pair).env("TZ", "UTC").run().exits(0);
    let [line] = &home.patch_log_lines()[..] else {
        panic!("one line for one error")
    };
    for part in ["1032", "d.t", "binlog.000001", position, &gtid, "repaired"] {
        assert!(line.contains(part), "{part} is not in: {line}");
    }
    assert!(
        line.contains(&day_before) || line.contains(&today()),
        "{line}"
    );
}

fn deleting_a_line_or_the_file_brings_errors_back(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    home.repair(&pair).run().exits(0);
    pair.replica.drift("DELETE FROM t WHERE id IN (1, 6)");

    let log = fs::read_to_string(home.patch_log()).unwrap();
    let is_of_1062 = |line: &&str| {
        line.split(|c: char| !c.is_alphanumeric())
            .any(|word| word == "1062")
    };
    let kept: Vec<_> = log
        .split_inclusive('\n')
        .filter(|line| !is_of_1062(line))
        .collect();
    fs::write(home.patch_log(), kept.concat()).unwrap();
    assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:6"]);

    fs::remove_file(home.patch_log()).unwrap();
    assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:1"]);
    pair.assert_same();
}

fn a_pasted_error_is_excluded(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    lose_row(&pair, 2);
    let pasted = error_records(&pair.replica).remove(0);
    // With no line end, the next line written must not be glued to it.
    fs::write(home.patch_log(), &pasted).unwrap();

    for _ in 0..2 {
        home.repair(&pair).run().exits(0);
        assert_eq!(pair.differences(), ["- `d`.`t` 1|11|one"]);
    }
    assert_eq!(home.patch_log_lines().len(), 2);
    assert_eq!(home.patch_log_lines()[0], pasted);
}

fn a_pasted_error_is_excluded_in_any_dress(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    lose_row(&pair, 2);
    let line = error_records(&pair.replica).remove(0);

    for pasted in [
        format!("{line}\r\n"),
        format!("\n\n \t  {line}  \n"),
        format!("\u{feff}{line}\n"),
        format!("17:{line}\n"),
        format!("/var/log/mysql/error.log:17:{line}\n"),
        format!("Dec 25 11:26:08 db2 mysqld[812]: {line}\n"),
    ] {
        let home = Home::new();
        fs::write(home.patch_log(), &pasted).unwrap();
        let run = home.repair(&pair).arg("--dry-run").run().exits(4);
        assert_eq!(run.keys("would-repair"), ["t:2"], "{pasted:?}");
    }
}

fn a_pasted_error_protects_its_rows_from_other_errors(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    pair.replicate("UPDATE t SET v = v + 1 WHERE id IN (1, 2) ORDER BY id");
    fs::write(
        home.patch_log(),
        error_records(&pair.replica).remove(0) + "\n",
    )
    .unwrap();

    assert_eq!(home.repair(&pair).run().exits(3).keys("refused"), ["t:1"]);
    assert_eq!(pair.differences(), ["- `d`.`t` 1|12|one"]);
}

fn a_line_that_identifies_no_event_gets_a_warning(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    fs::write(
        home.patch_log(),
        "\n\n[ERROR] mysqld: Can't find record in 't'\n",
    )
    .unwrap();

    let run = home.repair(&pair).run().exits(0);
    run.says(".st-replication-patcher.log:3: this line identifies no event");
    pair.assert_same();
}

fn a_torn_last_line_loses_nothing(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    home.repair(&pair).run().exits(0);
    lose_row(&pair, 2);
    home.repair(&pair).run().exits(0);
    let whole = fs::read(home.patch_log()).unwrap();
    let last_line = home.patch_log_lines()[1].len();

    for lost in [last_line - 3, last_line / 2] {
        fs::write(home.patch_log(), &whole[..whole.len() - lost]).unwrap();
        pair.replica.drift("DELETE FROM t WHERE id IN (1, 2)");
        assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:2"]);
        assert!(home.repair(&pair).run().exits(0).rows().is_empty());
    }
}

fn two_replicas_do_not_hide_each_others_errors(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let second = Setup::new(version).replica_of(&pair.source);
    second.channel("").sync_with(&pair.source);
    second.drift("DELETE FROM t WHERE id = 1");
    lose_row(&pair, 1);
    second.channel("").sync_with(&pair.source);

    for replica in [&pair.replica, &second] {
        assert_eq!(
            home.repair_of(replica, &pair.source)
                .run()
                .exits(0)
                .keys("repaired"),
            ["t:1"]
        );
        pair.source.snapshot().assert_same(&replica.snapshot());
    }
}

fn an_error_is_not_handled_while_tables_are_left_out(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate("CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.replicate(
        "BEGIN; UPDATE t SET v = 0 WHERE id = 1; UPDATE u SET v = 0 WHERE id = 1; COMMIT",
    );
    pair.replica.drift("DELETE FROM u WHERE id = 1");

    let run = home
        .repair(&pair)
        .option("--ignore-tables", "d.%")
        .run()
        .exits(0);
    assert_eq!(run.count("repaired"), 0);
    home.repair(&pair).option("--tables", "%.t").run().exits(0);
    assert_eq!(pair.differences(), ["- `d`.`u` 1|0|one"]);
    assert_eq!(home.patch_log_lines(), [""; 0]);

    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn the_files_go_where_the_options_say(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    collide_on_row(&pair, 6);

    home.repair(&pair)
        .args(["--patch-log", "handled.log", "--state-dir", "state"])
        .run()
        .exits(0);
    pair.assert_same();
    assert!(
        fs::read_to_string(home.path().join("handled.log"))
            .unwrap()
            .contains("1062")
    );
    assert!(
        home.files()
            .iter()
            .any(|file| file.starts_with(home.path().join("state")))
    );
    assert!(!home.patch_log().exists() && !home.state_dir().exists());
}

fn a_second_writing_run_is_turned_away(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let (home, source) = (Home::new(), Relay::to(&pair.source));
    let reading = source.pause(When::DumpBytes(0));
    let mut first = home
        .program()
        .dsns(&pair.replica.dsn(), &source.dsn())
        .spawn();
    first.reach(&reading);

    // From another home, as from another host.
    Home::new().repair(&pair).run().exits(1).says("another run");
    assert_eq!(v_of(&pair.replica, 1), None);
    let replica = Relay::to(&pair.replica);
    Home::new()
        .program()
        .dsns(&replica.dsn(), &pair.source.dsn())
        .arg("--dry-run")
        .run()
        .exits(4);
    assert!(!replica.sent().contains("GET_LOCK"));

    reading.release();
    first.finish().exits(0);
    pair.assert_same();
    Home::new().repair(&pair).run().exits(0);
}

fn each_channel_has_its_own_lock(version: Version) {
    let west = Server::lease(version, &[]);
    let pair = seeded_with(Setup::new(version).channel("east"));
    if version.is_mariadb() {
        west.run("SET GLOBAL gtid_domain_id = 2");
    }
    pair.replica
        .channel("west")
        .follow(&west, Positioning::Gtid);
    west.run(format!("CREATE DATABASE w; USE w; {SEED}"));
    pair.replica.channel("west").sync_with(&west);
    lose_row(&pair, 1);

    let (home, source) = (Home::new(), Relay::to(&pair.source));
    let reading = source.pause(When::DumpBytes(0));
    let mut east = home
        .program()
        .dsns(&pair.replica.dsn(), &source.dsn())
        .option("--channel", "east")
        .spawn();
    east.reach(&reading);
    home.repair_of(&pair.replica, &west)
        .option("--channel", "west")
        .run()
        .exits(0);

    reading.release();
    east.finish().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
}
