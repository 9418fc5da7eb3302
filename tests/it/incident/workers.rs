//! What parallel workers, and the log beside the status, make of one stop.

use sandbox::{Account, OnError, Pair, Positioning, Server, Setup, Version, wait_until};

use super::{assert_through, resume, starts, stop_on, strict};
use crate::support::Home;
use crate::support::scenario::{Gate, SEED, forbid_writes, seeded_with, v_of};

test_on!([mysql_8_0, mysql_8_4, mysql_9_6]:
    a_worker_that_only_gave_up_is_no_cause,
    gtids_that_the_replica_assigns_do_not_hide_the_event,
);
test_on!(mysql:
    a_worker_that_gave_up_does_not_outlast_the_stop_in_the_log,
    a_cause_that_the_account_cannot_see_is_found_in_the_backlog,
);
test_on!(core:
    a_stop_on_a_statement_counts_once,
    a_stop_on_differing_definitions_is_told_once,
);

/// Row 1 is missing, and the worker that has the next transaction fails last.
fn stopped_with_a_worker_giving_up(version: Version) -> Pair {
    let pair = seeded_with(Setup::new(version).on_error(OnError::Stop).workers(4));
    if version == Version::MySql8_0 {
        pair.source
            .run("SET GLOBAL binlog_transaction_dependency_tracking = WRITESET");
    }
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    let gate = Gate::close(&pair.replica);
    let second_row = forbid_writes(&pair.replica, "t WHERE id = 2");
    pair.source.run(format!(
        "BEGIN; {}; UPDATE t SET v = 11 WHERE id = 1; COMMIT; UPDATE t SET v = 21 WHERE id = 2",
        Gate::PASS
    ));
    let count = |table: &str| {
        let query = format!("SELECT COUNT(*) FROM performance_schema.{table}");
        pair.replica.number(query)
    };
    wait_until("two workers to wait", || count("data_lock_waits") == 2);
    gate.open();
    wait_until("the first worker to fail", || {
        count("replication_applier_status_by_worker WHERE LAST_ERROR_NUMBER = 1032") == 1
    });
    drop(second_row);
    wait_until("the stop", || !pair.channel().status().is_applying());
    assert_eq!(pair.channel().wait_for_error(), 3030);
    pair
}

fn a_worker_that_only_gave_up_is_no_cause(version: Version) {
    let pair = stopped_with_a_worker_giving_up(version);
    let run = resume(&Home::new(), &pair).run().exits(0);
    assert_eq!(
        (run.keys("repaired"), starts(&run)),
        (vec!["t:1".into()], 1)
    );
    assert_eq!(run.summary()["errors"]["examined"], 1);
    assert_through(&pair);
}

fn a_worker_that_gave_up_does_not_outlast_the_stop_in_the_log(version: Version) {
    let (pair, home) = (stopped_with_a_worker_giving_up(version), Home::new());
    assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:1"]);
    pair.channel().start_applier();
    pair.assert_same();
    home.repair(&pair).run().exits(0);
}

fn a_cause_that_the_account_cannot_see_is_found_in_the_backlog(version: Version) {
    let (pair, home) = (stopped_with_a_worker_giving_up(version), Home::new());
    let account = Account {
        user: "patcher",
        password: "patcher-pw",
    };
    pair.replica.drift(
        "CREATE USER patcher IDENTIFIED BY 'patcher-pw'; GRANT ALL ON d.* TO patcher;
         GRANT SELECT ON mysql.* TO patcher;
         GRANT PROCESS, TRIGGER, REPLICATION CLIENT, SESSION_VARIABLES_ADMIN, CONNECTION_ADMIN,
           REPLICATION_SLAVE_ADMIN ON *.* TO patcher",
    );
    let without_log = || {
        let program = home.program().json();
        let program = program.dsns(&account.dsn(pair.replica.port()), &pair.source.dsn());
        program.option("--log-error", home.write("empty.log", ""))
    };
    without_log().run().exits(3).says("only gave up");
    let run = without_log().arg("--resume").run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1"]);
    assert_through(&pair);
}

fn gtids_that_the_replica_assigns_do_not_hide_the_event(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop).workers(2);
    let setup = setup.file_position().replica_flag("--gtid-mode=ON");
    let (source, replica) = (
        Server::lease(version, &["--gtid-mode=OFF"]),
        setup.replica(),
    );
    let channel = replica.channel("");
    channel.point_at(source.port(), Positioning::FilePosition);
    channel.change("ASSIGN_GTIDS_TO_ANONYMOUS_TRANSACTIONS = LOCAL");
    channel.start();
    source.run(SEED);
    channel.sync_with(&source);
    replica.drift("DELETE FROM t WHERE id = 1");
    source.run("UPDATE t SET v = 11 WHERE id = 1");
    channel.wait_for_error();

    let home = Home::new();
    let run = home.repair_of(&replica, &source).arg("--resume").run();
    assert_eq!(run.exits(0).keys("repaired"), ["t:1"]);
    assert_eq!(v_of(&replica, 1), Some(11));

    // The log alone must lead to the event too.
    replica.drift("DELETE FROM t WHERE id = 1");
    let run = Home::new().repair_of(&replica, &source).run();
    assert_eq!(run.exits(0).keys("repaired"), ["t:1"]);
    channel.remove();
}

#[track_caller]
fn assert_told_once(pair: &Pair) {
    for flags in [&[][..], &["--resume"], &["--resume", "--dry-run"]] {
        let run = Home::new().repair(pair).args(flags).run().exits(3);
        let lines = run.records_of("error").len() + run.records_of("table").len();
        let counted = run.count("refused") + run.count("deferred");
        assert_eq!((lines, counted), (1, 1), "{flags:?}");
        assert_eq!(run.summary()["errors"]["examined"], 1, "{flags:?}");
    }
}

fn a_stop_on_a_statement_counts_once(version: Version) {
    let pair = strict(version);
    pair.replica.drift("INSERT INTO t VALUES (6, 0, 'stray')");
    let insert = "SET binlog_format = STATEMENT; INSERT INTO t VALUES (6, 60, 'six')";
    assert_eq!(stop_on(&pair, insert), 1062);
    assert_told_once(&pair);
}

fn a_stop_on_differing_definitions_is_told_once(version: Version) {
    let pair = strict(version);
    pair.replica
        .drift("ALTER TABLE t ADD extra INT NOT NULL DEFAULT 0, DROP PRIMARY KEY, ADD PRIMARY KEY (id, extra);
         DELETE FROM t WHERE id = 1");
    assert_eq!(stop_on(&pair, "UPDATE t SET v = 11 WHERE id = 1"), 1032);
    assert_told_once(&pair);
}
