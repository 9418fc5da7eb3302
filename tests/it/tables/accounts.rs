//! An account that cannot see all of a table, its triggers or its foreign keys changes nothing.

use sandbox::{Account, Pair, Server, Version};

use crate::support::{Finished, Home};

test_on!(core: hidden_columns_are_noticed, a_key_from_an_unreadable_schema_is_not_missed);
test_on!([mysql_5_7, mysql_8_4]: unseen_triggers_fail_the_guard);
test_on!(mysql: a_partial_revoke_fails_the_guard);
test_on!(main: privileges_of_an_active_role_count);

const LIMITED: Account = Account {
    user: "limited",
    password: "limited-secret",
};

fn drifted_pair(version: Version) -> Pair {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, secret INT); INSERT INTO t VALUES (1, 0, 7)",
    );
    pair.replica.drift("DELETE FROM t");
    pair.replicate("UPDATE t SET n = 1");
    pair
}

/// Makes an account with what a repair needs apart from its tables, then runs the statements.
fn create_account(server: &Server, statements: &str) {
    let privileges = match server.version() {
        version if version.is_mariadb() => {
            "BINLOG ADMIN, BINLOG MONITOR, SLAVE MONITOR, READ_ONLY ADMIN"
        }
        _ => "SUPER, REPLICATION CLIENT",
    };
    server.drift(format!(
        "CREATE USER limited IDENTIFIED BY '{}'; GRANT REPLICATION SLAVE, {privileges} ON *.* TO limited;
         GRANT SELECT ON mysql.* TO limited; GRANT SELECT ON performance_schema.* TO limited; {statements}",
        LIMITED.password
    ));
}

fn repair_as_limited(pair: &Pair) -> Finished {
    let local = LIMITED.dsn(pair.replica.port());
    let home = Home::new();
    let program = home.program().dsns(&local, &pair.source.dsn());
    program
        .option("--log-error", pair.replica.error_log())
        .run()
}

#[track_caller]
fn assert_untouched(pair: &Pair) {
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM t"), 0);
}

/// Runs the GRANT that the refusal gives.
fn follow_advice(pair: &Pair, refusal: &Finished) {
    let (_, grant) = refusal.stdout.split_once("run `").expect("advice");
    let grant = grant.lines().next().unwrap().rsplit_once('`').unwrap().0;
    pair.replica.run(grant);
}

fn hidden_columns_are_noticed(version: Version) {
    let pair = drifted_pair(version);
    create_account(
        &pair.replica,
        "GRANT PROCESS ON *.* TO limited;
         GRANT SELECT (id, n), INSERT (id, n), DELETE, TRIGGER ON d.t TO limited",
    );
    let run = repair_as_limited(&pair);
    run.exits(1).says("the account cannot read rows");
    assert_untouched(&pair);
}

fn a_key_from_an_unreadable_schema_is_not_missed(version: Version) {
    let pair = drifted_pair(version);
    create_account(
        &pair.replica,
        "GRANT ALL ON d.* TO limited; CREATE DATABASE other;
         CREATE TABLE other.c (p INT, CONSTRAINT out_of_sight FOREIGN KEY (p) REFERENCES d.t (id))",
    );
    if !version.is_modern_mysql() {
        let blind = repair_as_limited(&pair).exits(3);
        follow_advice(&pair, &blind);
    }
    repair_as_limited(&pair).exits(3).says("out_of_sight");
    assert_untouched(&pair);
}

fn unseen_triggers_fail_the_guard(version: Version) {
    let pair = drifted_pair(version);
    // The exact grant hides the one by pattern.
    create_account(
        &pair.replica,
        "GRANT PROCESS ON *.* TO limited; GRANT TRIGGER ON `d%`.* TO limited;
         GRANT SELECT, INSERT, UPDATE, DELETE ON d.* TO limited",
    );
    let blind = repair_as_limited(&pair).exits(3);
    assert_untouched(&pair);

    follow_advice(&pair, &blind);
    repair_as_limited(&pair).exits(0);
    pair.assert_same();
}

fn a_partial_revoke_fails_the_guard(version: Version) {
    let pair = drifted_pair(version);
    pair.replica.run("SET GLOBAL partial_revokes = ON");
    create_account(
        &pair.replica,
        "GRANT PROCESS, SELECT, INSERT, UPDATE, DELETE, TRIGGER ON *.* TO limited;
         REVOKE TRIGGER ON d.* FROM limited",
    );
    repair_as_limited(&pair).exits(3).says("GRANT TRIGGER");
    assert_untouched(&pair);

    pair.replica.drift("GRANT TRIGGER ON d.* TO limited");
    repair_as_limited(&pair).exits(0);
    pair.assert_same();
}

fn privileges_of_an_active_role_count(version: Version) {
    let pair = drifted_pair(version);
    let preposition = if version.is_mariadb() { "FOR" } else { "TO" };
    create_account(
        &pair.replica,
        &format!(
            "CREATE ROLE mender; GRANT PROCESS ON *.* TO mender;
             GRANT SELECT, INSERT, UPDATE, DELETE, TRIGGER ON d.* TO mender;
             GRANT mender TO limited; SET DEFAULT ROLE mender {preposition} limited"
        ),
    );
    repair_as_limited(&pair).exits(0);
    pair.assert_same();
}
