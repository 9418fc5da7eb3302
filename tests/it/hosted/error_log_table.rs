//! `performance_schema.error_log`, where the file is out of reach.

use std::fs;

use rustix::process::Signal;
use sandbox::{Pair, Server, Setup, Version};

use crate::monitoring::get;
use crate::support::scenario::{lose_row, seeded_with, v_of};
use crate::support::{Finished, Home};

test_on!([mysql_8_0, mysql_8_4, mysql_9_6]: the_table_stands_in_for_the_file);

/// Without its pid file, the server seems to be on another host.
fn move_out_of_reach(pair: &Pair) {
    fs::remove_file(pair.replica.value("SELECT @@pid_file")).unwrap();
}

/// Logs warnings until all that the table holds now has been dropped.
fn overflow(server: &Server) {
    let held =
        server.counter("Error_log_expired_events") + server.counter("Error_log_buffered_events");
    let mut session = server.session();
    while server.counter("Error_log_expired_events") < held {
        session.run("SET GLOBAL innodb_monitor_enable = dml_inserts;".repeat(2000));
    }
}

#[track_caller]
fn assert_handled(run: Finished, errors: u64) {
    let counts = &run.exits(0).summary()["errors"];
    assert_eq!(
        [&counts["already_handled"], &counts["examined"]],
        [errors, 0]
    );
}

fn the_table_stands_in_for_the_file(version: Version) {
    // No other test has this flag, so the table starts empty.
    let pair = seeded_with(
        Setup::new(version)
            .workers(2)
            .replica_flag("--max-connections=82"),
    );
    let home = Home::new();
    let from_table = || home.repair(&pair);
    let from_file = || from_table().option("--log-error", pair.replica.error_log());
    move_out_of_reach(&pair);

    lose_row(&pair, 1);
    let run = from_table().run().exits(0);
    assert_eq!(
        run.says("performance_schema.error_log").keys("repaired"),
        ["t:1"]
    );
    run.says("are unknown; `st-replication-patcher verify`");
    let check = home.check_of(&pair.replica, &pair.source).run();
    check.says("as before a restart, are unknown");
    let status = || (home.program().arg("status")).dsns(&pair.replica.dsn(), &pair.source.dsn());
    status().run().exits(0).says("not checked for some errors");
    let recent = status().option("--since", "1ms").run().exits(0);
    recent.says("unhandled=0").never_says("not checked");
    assert_handled(from_file().run(), 1);
    lose_row(&pair, 2);
    assert_eq!(from_file().run().exits(0).keys("repaired"), ["t:2"]);
    assert_handled(from_table().run(), 2);

    // The server cuts this value within a character, and the second has a line break.
    pair.replicate("CREATE TABLE u (name VARCHAR(90) PRIMARY KEY, v INT)");
    for name in ["REPEAT('表', 90)", r"'a\nb'"] {
        pair.replica
            .drift(format!("INSERT INTO u VALUES ({name}, 0)"));
        pair.replicate(format!("INSERT INTO u VALUES ({name}, 1)"));
    }
    assert_eq!(from_table().run().exits(0).count("repaired"), 2);
    assert_handled(from_file().run(), 4);
    pair.assert_same();

    // The table can go out of reach while the repairs' connections hold.
    pair.replica.drift(
        "SET GLOBAL partial_revokes = ON; CREATE USER reader IDENTIFIED BY 'reader-s3cret';
         GRANT ALL ON *.* TO reader; REVOKE SELECT ON performance_schema.* FROM reader;
         GRANT SELECT ON performance_schema.error_log TO reader",
    );
    let dsn = format!(
        "127.0.0.1,P={},u=reader,p=reader-s3cret",
        pair.replica.port()
    );
    let blinded = home.program().dsns(&dsn, &pair.source.dsn());
    let mut blinded = blinded
        .args(["--follow", "--metrics-listen", "./metrics"])
        .spawn();
    blinded.wait_for_output("following");
    for (change, health) in [
        (
            "REVOKE SELECT ON performance_schema.error_log FROM",
            "cannot read",
        ),
        ("GRANT SELECT ON performance_schema.error_log TO", "\nok\n"),
        (
            "REVOKE SELECT ON performance_schema.error_log FROM",
            "cannot read",
        ),
    ] {
        // The table is read only once the server has logged something.
        pair.replica.drift(format!("{change} reader"));
        pair.replica
            .run("SET GLOBAL innodb_monitor_enable = dml_inserts;".repeat(2));
        blinded.wait_until(health, |_| get(&home, "/health").contains(health));
    }
    blinded
        .terminate()
        .says("new errors in the log are not seen");

    let mut running = from_table().arg("--follow").spawn();
    lose_row(&pair, 3);
    running.wait_until("its line", |_| home.patch_log_lines().len() == 5);
    // The server fills the table from the file again, with the file's times.
    pair.replica.restart();
    move_out_of_reach(&pair);
    lose_row(&pair, 4);
    running.wait_until("its line", |_| home.patch_log_lines().len() >= 6);
    pair.assert_same();
    assert!(!running.stdout().contains("dropped"));
    assert_eq!(home.patch_log_lines().len(), 6);

    running.signal(Signal::STOP);
    lose_row(&pair, 5);
    overflow(&pair.replica);
    running.signal(Signal::CONT);
    running.wait_for_output("has dropped records from this table");
    running.terminate().exits(0);
    assert_eq!(v_of(&pair.replica, 5), None);

    from_table().run().exits(3).says("has dropped its records");
    let recent = from_table().option("--since", "1ms").run();
    recent.exits(0).never_says("dropped");
}
