//! `status`, and what `check` and the summaries say of the same states.

mod errant;

use std::fs;

use sandbox::{
    OnError, Pair, Positioning, Relay, Server, Setup, Version, When, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::check::{as_patcher, create_documented_accounts};
use crate::monitoring::{get, metric};
use crate::support::scenario::{Gate, close_ring, lose_row, seeded, seeded_with, v_of};
use crate::support::{Finished, Home, Invocation};

test_on!(core: each_state_of_the_threads_is_told);
test_on!(main:
    a_failed_worker_is_told_while_another_waits,
    settings_that_hide_skipped_errors_are_told,
    a_source_that_drops_what_it_replicates_is_told,
    unhandled_errors_and_an_unfinished_rejoin_are_told,
);
test_on!(mariadb: what_cannot_be_seen_is_left_out);

fn status_of(home: &Home, replica: &Server, source: &Server) -> Invocation {
    home.program()
        .arg("status")
        .dsns(&replica.dsn(), &source.dsn())
}

fn status(home: &Home, pair: &Pair) -> Invocation {
    status_of(home, &pair.replica, &pair.source)
}

/// Asserts the one line's first word, and the exit status that goes with it.
#[track_caller]
fn told(command: Invocation, state: &str) -> Finished {
    let code = ["OK", "WARNING", "CRITICAL", "UNKNOWN"]
        .iter()
        .position(|it| *it == state);
    let run = command.run().exits(code.unwrap() as i32);
    assert!(run.stdout.starts_with(&format!("{state} - ")));
    assert_eq!(run.stdout.lines().count(), 1);
    assert!(run.stdout.matches('|').count() <= 1);
    run
}

#[track_caller]
fn channel(command: Invocation) -> Value {
    command.json().run().records().remove(0)["channels"][0].take()
}

/// Leaves the state file of a `rejoin`, under the name and the scope that the audit's has.
pub fn begin_rejoin(home: &Home, pair: &Pair) -> std::path::PathBuf {
    let other = Home::new();
    let mut audit = other.repair(pair).args(["--follow", "--audit"]).spawn();
    let is_checkpoint = |path: &std::path::PathBuf| path.to_string_lossy().contains("/audit-");
    audit.wait_for_output("following");
    audit.terminate().exits(0);
    let checkpoint = other.files().into_iter().find(is_checkpoint).unwrap();
    let mut contents: Value = serde_json::from_slice(&fs::read(&checkpoint).unwrap()).unwrap();
    contents["state"] = json!({"began": "2026-01-02T03:04:05Z"});
    contents["crc32"] = crc32fast::hash(contents["state"].to_string().as_bytes()).into();
    let name = checkpoint.file_name().unwrap().to_string_lossy();
    let name = name.replace("audit-", ".st-replication-patcher/rejoin-");
    home.write(&name, contents.to_string())
}

fn each_state_of_the_threads_is_told(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop);
    let (pair, home) = (seeded_with(setup), Home::new());
    let check = || {
        let command = home.program().arg("check").stating_rewrites(&pair.replica);
        command.dsns(&pair.replica.dsn(), &pair.source.dsn()).run()
    };
    let remarks = |mode| {
        let run = home.repair(&pair).args([mode, "--dry-run"]).run();
        (run.code, run.stdout.lines().last().unwrap().to_owned())
    };
    let state = || [&pair.source, &pair.replica].map(|it| (it.snapshot(), it.gtids()));
    let before = state();
    told(status(&home, &pair), "OK")
        .says("| sql_running=1;;;0;1 io_running=1;;;0;1 lag=")
        .says("s;300;;0 errant=0;0;;0 unhandled=0;0;;0\n");
    assert_eq!(state(), before);
    assert!(!remarks("--audit").1.contains("thread"));

    let gate = Gate::hold_back(&pair);
    wait_until("some lag", || {
        channel(status(&home, &pair))["lag_seconds"].as_u64() > Some(0)
    });
    told(status(&home, &pair).args(["--max-lag", "0"]), "WARNING").says("s behind");
    gate.open();
    pair.sync();

    pair.channel().stop_applier();
    let run = told(status(&home, &pair), "WARNING");
    run.says("sql_running=0").never_says("lag=");
    let advice = run.stdout.split('`').nth(1).unwrap();
    check().exits(0).never_says("Ready");
    let (code, summary) = remarks("--audit");
    assert!(code == Some(0) && summary.contains("SQL thread is stopped without an error"));
    if version.is_mysql() {
        pair.replica.set_workers(2);
    }
    pair.replica.run(advice);

    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.source.run("UPDATE t SET v = 0 WHERE id = 1");
    pair.channel().wait_for_error();
    for run in [told(status(&home, &pair), "CRITICAL"), check().exits(3)] {
        run.says("stopped on error 1032 in d.t").says("--resume");
        run.says("Can't find record").never_says("Coordinator");
    }
    let stopped = channel(status(&home, &pair));
    assert_eq!(stopped["last_sql_errno"], 1032);
    assert_eq!(stopped["unhandled_errors"], 0, "the stop is told once");
    assert!(remarks("--audit").1.contains("stopped on error 1032"));
    for mode in ["-v", "--resume"] {
        let mentions = remarks(mode).1.matches("SQL thread is").count();
        assert_eq!(mentions, 1, "{mode}");
    }
    assert!(home.files().is_empty());
    home.repair(&pair).arg("--resume").run().exits(0);
    told(status(&home, &pair), "OK");

    pair.channel().stop();
    pair.source.run("DELETE FROM t WHERE id = 2");
    pair.source.purge_binlogs();
    pair.channel().start_without_waiting();
    let code = wait_for("the IO thread to fail", || {
        let status = pair.channel().status();
        let code = status.field("Last_IO_Errno");
        (code != "0" && status.field("Replica_IO_Running") == "No").then_some(code)
    });
    let failure = format!("the IO thread is stopped on error {code}");
    for run in [told(status(&home, &pair), "CRITICAL"), check().exits(3)] {
        run.says(&failure).says("rejoin --dry-run");
    }
    assert!(remarks("-v").1.contains(&failure));
}

fn a_failed_worker_is_told_while_another_waits(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop).workers(4);
    let (pair, home) = (seeded_with(setup), Home::new());
    pair.replicate("CREATE DATABASE e; CREATE TABLE e.n (id INT PRIMARY KEY)");
    pair.replica.drift("INSERT INTO e.n VALUES (1)");
    let verify = || {
        home.program()
            .arg("verify")
            .stating_rewrites(&pair.replica)
            .dsns(&pair.replica.dsn(), &pair.source.dsn())
    };
    let mut watcher = verify()
        .args(["--follow", "--metrics-listen", "./metrics"])
        .spawn();
    watcher.wait_until("a pass", |_| {
        metric(&home, "verify_passes_total") >= Some(1.0)
    });

    // A lock wait that the server retries is no failure.
    pair.channel().stop();
    pair.replica.run("SET GLOBAL innodb_lock_wait_timeout = 1");
    pair.channel().start();
    let gate = Gate::close(&pair.replica);
    // MySQL before 8.4 runs transactions side by side only if their commits overlapped.
    let (mut first, mut second) = (pair.source.session(), pair.source.session());
    if version.is_mariadb() {
        second.run("SET gtid_domain_id = 4");
    }
    first.run(format!("BEGIN; {}", Gate::PASS));
    second.run("BEGIN; INSERT INTO e.n VALUES (1)");
    let waits = || pair.replica.counter("Innodb_row_lock_waits");
    let before = waits();
    first.run("COMMIT");
    wait_until("a retry", || {
        told(status(&home, &pair), "OK").says("sql_running=1");
        waits() > before + 1
    });
    pair.replica
        .run("SET GLOBAL innodb_lock_wait_timeout = DEFAULT");
    gate.open();
    pair.channel().stop();
    pair.channel().start();
    // MySQL runs nothing beside the first transaction after a start.
    pair.replicate(Gate::PASS);

    let gate = Gate::close(&pair.replica);
    first.run(Gate::PASS);
    gate.wait_for_applier();
    second.run("COMMIT");
    wait_until("the error", || pair.channel().status().error_code() != 0);
    let failure = "the SQL thread is stopping on error 1062 in e.n";
    told(status(&home, &pair), "CRITICAL")
        .says(failure)
        .says("sql_running=0")
        .says("unhandled=0");
    home.check_of(&pair.replica, &pair.source)
        .run()
        .exits(3)
        .says(failure);
    let run = home
        .repair(&pair)
        .args(["--dry-run", "--tables", "d.t"])
        .run();
    run.says(failure);
    watcher.wait_until("bad health", |_| get(&home, "/health").contains(failure));
    // The alert rule goes by these two.
    assert_eq!(metric(&home, "replica_sql_running"), Some(0.0));
    assert_eq!(metric(&home, "replica_last_sql_errno"), Some(1062.0));
    assert!(pair.channel().status().is_applying());
    gate.open();
}

fn settings_that_hide_skipped_errors_are_told(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop);
    let (pair, home) = (seeded_with(setup), Home::new());
    let quiet = match version.is_mariadb() {
        true => "log_warnings=0",
        false => "log_error_verbosity=1",
    };
    let follow = |options: &[&str], is_hidden: bool| {
        let command = home.repair(&pair).args(options);
        let mut running = command
            .args(["--follow", "--metrics-listen", "./metrics"])
            .spawn();
        running.wait_until("the settings to be read", |_| {
            metric(&home, "settings_hide_drift").is_some()
                && get(&home, "/health").ends_with("\nok\n")
        });
        assert_eq!(metric(&home, "settings_hide_drift"), Some(is_hidden.into()));
        assert_eq!(
            running.terminate().exits(0).contains("could not be seen"),
            is_hidden
        );
    };
    // A replica that stops on errors needs no log.
    pair.replica.run(format!("SET GLOBAL {quiet}"));
    told(status(&home, &pair), "OK");
    follow(&[], false);

    pair.replica
        .run(version.spell("SET GLOBAL replica_exec_mode = IDEMPOTENT"));
    told(status(&home, &pair), "WARNING")
        .says(quiet)
        .never_says("unhandled=");
    told(
        status(&home, &pair).args(["--log-error", "none.err"]),
        "WARNING",
    )
    .says(quiet);
    follow(&[], true);
    follow(&["--audit"], false);

    pair.replica.stop();
    pair.replica.start_again(match version.is_mariadb() {
        true => &["--slave-skip-errors=1062"],
        false => &[
            "--slave-skip-errors=ddl_exist_errors",
            "--log-error-verbosity=2",
        ],
    });
    pair.channel().start();
    let check = || home.check_of(&pair.replica, &pair.source).run().exits(3);
    if version.is_mysql() {
        // That list loses rows too, so it is worth the warning.
        pair.replica.drift("RENAME TABLE t TO aside");
        pair.replicate("INSERT INTO t VALUES (6, 60, '')");
        pair.replica.drift("RENAME TABLE aside TO t");
        for run in [told(status(&home, &pair), "WARNING"), check()] {
            run.says("skips failed DDL").never_says("--audit");
        }
    } else {
        told(status(&home, &pair), "OK").says("unhandled=0");
        pair.source.run("SET GLOBAL binlog_format = MIXED");
        pair.replica.run("SET GLOBAL binlog_format = MIXED");
        pair.channel().stop();
        pair.channel().start();
        pair.replica.drift("INSERT INTO t VALUES (7, 0, '')");
        pair.replicate("SET binlog_format = MIXED; INSERT INTO t VALUES (6, 60, ''), (7, 70, '')");
        for run in [told(status(&home, &pair), "WARNING"), check()] {
            run.says("skips failed statements").never_says("unhandled=");
        }
        follow(&[], true);
        follow(&["--audit"], true);
    }
    assert_eq!(v_of(&pair.replica, 6), None);
}

fn a_source_that_drops_what_it_replicates_is_told(version: Version) {
    let setup = Setup::new(version).source_flag("--skip-log-slave-updates");
    let (pair, home) = (seeded_with(setup), Home::new());
    create_documented_accounts(&pair);
    let check = || home.check_of(&pair.replica, &pair.source).run();
    let least = || as_patcher(home.program().arg("check"), &pair).run();
    least().exits(0).never_says("log_slave_updates");

    // Until a channel has connected, nothing shows where it leads.
    let an_unconnected_channel_is_a_note = || {
        let channel = pair.source.channel("");
        channel.point_at(pair.replica.port(), Positioning::FilePosition);
        channel.start_applier();
        told(status(&home, &pair), "OK");
        check().exits(0).says("a channel that is not connected");
        channel.remove();
    };
    an_unconnected_channel_is_a_note();

    // In a ring of two, all that it drops has come from this replica.
    let way_back = close_ring(&pair);
    way_back.sync_with(&pair.replica);
    check().never_says("log_slave_updates");
    way_back.remove();

    let top = Server::lease(version, &[]);
    top.drift("CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL, note VARCHAR(40))");
    let above = pair.source.channel("");
    above.follow(&top, Positioning::FilePosition);
    let in_own_domain = match version.is_mariadb() {
        true => "SET gtid_domain_id = 7;",
        false => "",
    };
    top.run(format!("{in_own_domain} INSERT INTO t VALUES (9, 0, '')"));
    above.sync_with(&top);
    let verify = home.program().arg("verify").stating_rewrites(&pair.replica);
    let verify = verify.dsns(&pair.replica.dsn(), &pair.source.dsn()).run();
    for run in [
        check().exits(3),
        told(status(&home, &pair), "WARNING"),
        verify,
    ] {
        run.says("start the source with log_slave_updates");
    }
    least().says("log_slave_updates");
    assert_eq!(v_of(&pair.replica, 9), None);
    above.stop();
    check().never_says("log_slave_updates");
    // It may now show the id of its former source.
    an_unconnected_channel_is_a_note();
}

fn unhandled_errors_and_an_unfinished_rejoin_are_told(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let state_file = begin_rejoin(&home, &pair);
    let check = || home.check_of(&pair.replica, &pair.source);
    for run in [
        told(status(&home, &pair), "CRITICAL"),
        check().run().exits(3),
    ] {
        run.says("2026-01-02T03:04:05Z").says("rejoin` again");
    }
    let elsewhere = ["--state-dir", "elsewhere"];
    told(status(&home, &pair).args(elsewhere), "OK");
    check().args(elsewhere).run().exits(0);
    fs::write(&state_file, "{").unwrap();
    told(status(&home, &pair), "UNKNOWN").says("damaged");
    fs::remove_file(state_file).unwrap();

    lose_row(&pair, 1);
    lose_row(&pair, 2);
    told(status(&home, &pair), "WARNING").says("unhandled=2;");
    told(status(&home, &pair).args(["--since", "1h"]), "WARNING");
    told(status(&home, &pair).args(["--since", "0"]), "OK");
    home.repair(&pair).run().exits(0);
    told(status(&home, &pair), "OK").says("unhandled=0;");
}

fn what_cannot_be_seen_is_left_out(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let status = |replica: &str| home.program().args(["status", "--local", replica]);
    told(status(&pair.source.dsn()), "UNKNOWN").says("not a replica");
    let (relay, briefly) = (Relay::to(&pair.replica), ["--timeout", "1s"]);
    let _silence = relay.go_silent(When::sends("SLAVES STATUS"));
    told(status(&relay.dsn()).args(briefly), "UNKNOWN").says("in time");

    let relay = Relay::to(&pair.source);
    let _silence = relay.go_silent(When::sends("gtid_binlog_state"));
    let through_relay = || status(&pair.replica.dsn()).option("--upstream", relay.dsn());
    let run = told(through_relay().args(["--timeout", "3s"]), "UNKNOWN");
    run.says("the source did not answer").says("sql_running=1");
    told(
        status(&pair.replica.dsn()).args(["--log-error", "none.err"]),
        "UNKNOWN",
    );

    // Nothing then shows the replica to be on this host, with its error log and its master.info.
    let pid_file = pair.replica.value("SELECT @@pid_file");
    let aside = format!("{pid_file}.aside");
    fs::rename(&pid_file, &aside).unwrap();
    let run = told(status(&pair.replica.dsn()), "OK");
    fs::rename(aside, pid_file).unwrap();
    run.says("not checked for errant transactions")
        .never_says("errant=");
    run.says("not checked for unhandled errors")
        .never_says("unhandled=");

    relay.refuse_connections(true);
    pair.channel().stop();
    pair.channel().point_at(relay.port(), Positioning::Gtid);
    pair.channel().start_without_waiting();
    wait_until("the IO thread to fail", || {
        pair.channel().status().field("Last_IO_Errno") != "0"
    });
    told(through_relay(), "CRITICAL").says("the IO thread cannot connect");
}

#[test]
fn wrong_usage_and_an_absent_server_are_unknown() {
    let home = Home::new();
    let program = |arguments: &[&str]| home.program().args(arguments);
    told(program(&["status"]), "UNKNOWN").says("cannot connect");
    told(program(&["status", "--max-lag", "soon"]), "UNKNOWN").says("--max-lag");
    told(program(&["-v", "status"]), "UNKNOWN").says("after 'status'");
    told(
        program(&["status", "--local", "p=two", "hunter2"]),
        "UNKNOWN",
    )
    .never_says("hunter2");
    let run = program(&["status", "--what"]).json().run().exits(3);
    assert_eq!(run.records()[0]["state"], "UNKNOWN");
    program(&["status", "--help"])
        .run()
        .exits(0)
        .says("Examples:");
    assert!(home.files().is_empty());
}
