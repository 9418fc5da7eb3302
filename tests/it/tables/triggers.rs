//! No trigger is fired because the account could not see it, and no table is refused for nothing.

use sandbox::{Pair, Setup, Version};

use crate::check::{as_patcher, create_documented_accounts};
use crate::presence::disguise::Disguise;
use crate::support::scenario::{Gate, lose_row, seeded, seeded_with, v_of};
use crate::support::{Finished, Home};

test_on!(core: the_documented_account_fires_none_and_repairs_other_tables);
test_on!([mariadb_10_5]:
    a_version_number_does_not_vouch_for_sight_of_them,
    a_grant_after_the_login_does_not_either,
    an_unlisted_one_makes_a_statement_opaque,
);
test_on!(mariadb: a_line_that_takes_something_away_is_quoted_in_the_refusal);
test_on!([mysql_5_7, mysql_8_4]:
    a_global_grant_does_not_reach_an_open_session,
    a_schema_grant_that_another_accounts_overrides_proves_nothing,
);
test_on!([mysql_8_0_21, mysql_8_4]:
    a_partial_revoke_on_sys_leaves_other_schemas_alone,
    the_end_of_a_partial_revoke_does_not_reach_an_open_session,
);

/// The trigger leaves a trace that no rollback removes.
fn add_trigger_on_t(pair: &Pair) {
    pair.replica.drift(
        "CREATE TABLE fired (id INT) ENGINE=MyISAM;
         CREATE TRIGGER traces AFTER INSERT ON t FOR EACH ROW INSERT INTO fired VALUES (NEW.id)",
    );
}

#[track_caller]
fn assert_not_fired(pair: &Pair) {
    assert_eq!(pair.replica.lines("SELECT * FROM fired"), [""; 0]);
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn repair(pair: &Pair) -> Finished {
    as_patcher(Home::new().program(), pair).run()
}

fn check(pair: &Pair) -> Finished {
    as_patcher(Home::new().program().arg("check"), pair).run()
}

fn refuses_only_the_table_with_a_trigger(pair: &Pair) -> Finished {
    create_documented_accounts(pair);
    // As a pattern, its name would match the other's.
    pair.replicate("CREATE TABLE _ LIKE t; INSERT INTO _ SELECT * FROM t; CREATE TABLE é LIKE t");
    add_trigger_on_t(pair);
    pair.replica.drift(
        "DELETE FROM _; INSERT INTO é VALUES (1, 0, 'stray');
         CREATE TRIGGER accented BEFORE DELETE ON é FOR EACH ROW INSERT INTO fired VALUES (0)",
    );
    pair.replicate("UPDATE _ SET v = 7 WHERE id = 2; INSERT INTO é VALUES (1, 1, 'new')");
    lose_row(pair, 1);

    let run = repair(pair);
    assert_not_fired(pair);
    assert_eq!(run.keys("repaired"), ["_:2"]);
    assert_eq!(run.keys("refused"), ["t:1", "é:1"]);
    assert!(run.row("t:1").reason.unwrap().contains("trigger"));
    check(pair).exits(3).says("2 of 4 replicated tables");
    run.exits(3)
}

fn the_documented_account_fires_none_and_repairs_other_tables(version: Version) {
    refuses_only_the_table_with_a_trigger(&seeded(version));
}

/// Only since 10.11.16 does `INSERT` list triggers, and a version can be made up.
fn a_version_number_does_not_vouch_for_sight_of_them(version: Version) {
    for claimed in ["10.11.15", "11.8.9"] {
        let flag = format!("--version={claimed}-MariaDB");
        let pair = seeded_with(Setup::new(version).replica_flag(&flag));
        let grant = "GRANT TRIGGER ON `d`.`t` TO 'patcher'@'%'";
        refuses_only_the_table_with_a_trigger(&pair).says(grant);
        check(&pair).says(grant);

        pair.replica.drift(grant);
        repair(&pair).exits(3).says("has the trigger traces");
        assert_not_fired(&pair);
    }
}

/// The sessions are open before the statement runs.
fn refuses_although_granted_later(pair: &Pair, grant: &str) {
    add_trigger_on_t(pair);
    let home = Home::new();
    let mut running = as_patcher(home.program().arg("--follow"), pair).spawn();
    running.wait_for_output("following");
    // The first repair opens the session that writes.
    pair.replicate("CREATE DATABASE e; CREATE TABLE e.u (id INT PRIMARY KEY, v INT)");
    pair.replica.drift("INSERT INTO e.u VALUES (1, 0)");
    pair.replicate("INSERT INTO e.u VALUES (1, 1)");
    running.wait_for_output(r#""outcome":"repaired""#);
    pair.replica.drift(grant);
    lose_row(pair, 1);
    running.wait_until("an outcome", |it| it.stdout().contains(r#""table":"t""#));
    assert_not_fired(pair);
    running.terminate().says("GRANT TRIGGER ON `d`.`t`");
}

fn a_grant_after_the_login_does_not_either(version: Version) {
    let pair = seeded_with(Setup::new(version).replica_flag("--version=10.11.15-MariaDB"));
    create_documented_accounts(&pair);
    refuses_although_granted_later(&pair, "GRANT TRIGGER ON *.* TO patcher");
}

fn an_unlisted_one_makes_a_statement_opaque(version: Version) {
    let pair = seeded_with(Setup::new(version).replica_flag("--version=10.11.15-MariaDB"));
    create_documented_accounts(&pair);
    pair.replicate(
        "CREATE TABLE log (id INT PRIMARY KEY);
         CREATE TRIGGER adds AFTER INSERT ON log FOR EACH ROW UPDATE t SET v = v + 100",
    );
    pair.source.rotate_binlog();
    lose_row(&pair, 1);
    pair.replicate("SET binlog_format = STATEMENT; INSERT INTO log VALUES (1)");

    repair(&pair).exits(0);
    pair.assert_same();
}

fn revoke_partially(pair: &Pair, revoke: &str) {
    create_documented_accounts(pair);
    pair.replica.drift(format!(
        "SET GLOBAL partial_revokes = ON; REVOKE {revoke} FROM patcher"
    ));
}

fn a_partial_revoke_on_sys_leaves_other_schemas_alone(version: Version) {
    for revoke in ["TRIGGER ON sys.*", "SELECT, INSERT, TRIGGER ON sys.*"] {
        let pair = seeded(version);
        revoke_partially(&pair, revoke);
        check(&pair).exits(0);
        lose_row(&pair, 1);
        // It is seen to write no other table, so the source confirms the row.
        let gate = Gate::hold_back(&pair);
        pair.source
            .run("SET binlog_format = STATEMENT; UPDATE gate SET passed = 0 WHERE id = 2");
        repair(&pair).exits(0).never_says("statement-format");
        gate.open();
        pair.assert_same();

        add_trigger_on_t(&pair);
        lose_row(&pair, 1);
        repair(&pair).exits(3).says("has the trigger traces");
        assert_not_fired(&pair);
    }
}

fn the_end_of_a_partial_revoke_does_not_reach_an_open_session(version: Version) {
    let pair = seeded(version);
    revoke_partially(&pair, "TRIGGER ON d.*");
    refuses_although_granted_later(&pair, "GRANT TRIGGER ON d.* TO patcher");
}

fn a_global_grant_does_not_reach_an_open_session(version: Version) {
    let pair = seeded(version);
    create_documented_accounts(&pair);
    pair.replica
        .drift("REVOKE TRIGGER ON *.* FROM patcher; GRANT TRIGGER ON e.* TO patcher");
    refuses_although_granted_later(&pair, "GRANT TRIGGER ON *.* TO patcher");
}

fn a_schema_grant_that_another_accounts_overrides_proves_nothing(version: Version) {
    let pair = seeded(version);
    create_documented_accounts(&pair);
    // It would otherwise be the anonymous account that logs in.
    pair.replica.drift(
        "REVOKE TRIGGER ON *.* FROM patcher; GRANT TRIGGER ON `d%`.* TO patcher;
         RENAME USER patcher TO patcher@'127.0.0.1';
         CREATE USER ''@'10.%'; GRANT SELECT ON d.* TO ''@'10.%'",
    );
    lose_row(&pair, 1);
    repair(&pair).exits(0);

    pair.replica
        .drift("RENAME USER ''@'10.%' TO ''@'127.0.0.1'; FLUSH PRIVILEGES");
    add_trigger_on_t(&pair);
    lose_row(&pair, 1);
    let hidden = repair(&pair);
    pair.replica
        .drift("GRANT TRIGGER ON d.t TO patcher@'127.0.0.1'");
    let shown = repair(&pair);
    pair.replica
        .drift("DROP USER ''@'127.0.0.1', patcher@'127.0.0.1'");
    assert_not_fired(&pair);
    hidden.exits(3).says("GRANT TRIGGER ON `d`.`t`");
    shown.exits(3).says("has the trigger traces");
}

/// No server with `DENY` is packaged, so a relay adds the line to `SHOW GRANTS`.
fn a_line_that_takes_something_away_is_quoted_in_the_refusal(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let run_with = |line: &str, arguments: &[&str]| {
        let grants =
            format!("SELECT 'GRANT ALL PRIVILEGES ON *.* TO admin' UNION SELECT '{line} TO admin'");
        let replica = Disguise::new(&pair.replica, move |to_server, _, payload| {
            const QUESTION: &[u8] = b"\x03SHOW GRANTS";
            if to_server && payload.starts_with(QUESTION) {
                payload.splice(1..QUESTION.len(), grants.bytes());
            }
        });
        let home = Home::new();
        let program = home.program().args(arguments);
        program.dsns(&replica.dsn(), &pair.source.dsn()).run()
    };
    for line in [
        "DENY TRIGGER ON *.*",
        "DENY TRIGGER ON `d`.`t`",
        "DENY INSERT (`v`) ON `d`.`t`",
        "SUSPEND TRIGGER",
    ] {
        run_with(line, &[]).exits(3).says(line);
        run_with(line, &["check"]).exits(3).says(line);
        assert_eq!(v_of(&pair.replica, 1), None);
    }
    run_with("DENY TRIGGER ON `d`.`gate`", &[]).exits(0);
    pair.assert_same();
}
