//! `check`, and the accounts that the manual prescribes.

mod definitions;

use sandbox::{Pair, Server, Version};
use serde_json::Value;

use crate::discovery::assert_repairs;
use crate::support::scenario::{collide_on_row, seeded};
use crate::support::{Finished, Home, Invocation};

test_on!(core: the_documented_accounts_suffice, the_printed_grants_make_the_pair_ready);
test_on!(main: a_ready_pair_is_left_unchanged, the_printed_settings_make_the_pair_ready, tables_that_would_be_refused_are_listed, a_replica_behind_the_oldest_binlog_is_a_problem, a_writable_stopped_replica_needs_its_own_binlog);

const MANUAL: &str = include_str!("../../../docs/privileges.md");

fn check(home: &Home, pair: &Pair) -> Invocation {
    home.program()
        .arg("check")
        .dsns(&pair.replica.dsn(), &pair.source.dsn())
        .json()
}

fn problems(run: &Finished) -> Vec<Value> {
    run.records_of("check")
        .into_iter()
        .filter(|finding| finding["status"] == "problem")
        .collect()
}

fn fixes(finding: &Value) -> impl Iterator<Item = &str> {
    finding["fix"]
        .as_array()
        .unwrap()
        .iter()
        .map(|statement| statement.as_str().unwrap())
}

pub fn as_patcher(command: Invocation, pair: &Pair) -> Invocation {
    let dsn = |server: &Server| {
        format!(
            "127.0.0.1,P={},u=patcher,p=choose-a-password",
            server.port()
        )
    };
    let command = command.stating_rewrites(&pair.replica);
    command.dsns(&dsn(&pair.replica), &dsn(&pair.source)).json()
}

/// The SQL block of the manual that opens with this comment.
fn documented(comment: &str) -> &'static str {
    let block = MANUAL.split("```").find_map(|block| {
        block
            .strip_prefix("sql\n")
            .filter(|sql| sql.starts_with(comment))
    });
    block.unwrap_or_else(|| panic!("the manual has no block `{comment}`"))
}

pub fn create_documented_accounts(pair: &Pair) {
    let version = pair.version();
    let (source, replica) = match version {
        Version::MySql5_7 => ("-- MySQL source", "-- MySQL 5.7 replica"),
        _ if version.is_mysql() => ("-- MySQL source", "-- MySQL 8.0 and later replica"),
        _ => ("-- MariaDB source", "-- MariaDB replica"),
    };
    pair.source.run(documented(source));
    pair.replica.run(documented(replica));
}

fn the_documented_accounts_suffice(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    create_documented_accounts(&pair);
    as_patcher(home.program().arg("check"), &pair)
        .run()
        .exits(0);
    collide_on_row(&pair, 9);
    assert_repairs(&pair, as_patcher(home.program(), &pair));
}

fn the_printed_grants_make_the_pair_ready(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    for server in [&pair.source, &pair.replica] {
        server.drift("CREATE USER patcher IDENTIFIED BY 'choose-a-password'");
    }
    let gtids = || [&pair.source, &pair.replica].map(|server| server.gtids());
    let before = gtids();
    // The first round gets no further than the replica's status.
    for _ in 0..2 {
        for finding in problems(
            &as_patcher(home.program().arg("check"), &pair)
                .run()
                .exits(3),
        ) {
            let server = if finding["message"]
                .as_str()
                .unwrap()
                .contains("on the source")
            {
                &pair.source
            } else {
                &pair.replica
            };
            fixes(&finding).for_each(|grant| server.run(grant));
        }
    }
    assert_eq!(gtids(), before, "a pasted GRANT was logged");
    as_patcher(home.program().arg("check"), &pair)
        .run()
        .exits(0);
    assert_repairs(&pair, as_patcher(home.program(), &pair));
}

fn a_ready_pair_is_left_unchanged(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let state = || [&pair.source, &pair.replica].map(|server| (server.snapshot(), server.gtids()));
    let before = state();
    let loads = || [&pair.source, &pair.replica].map(|it| it.counter("Com_show_create_table"));
    let loaded = loads();
    let run = check(&home, &pair).run().exits(0);
    assert_eq!(loads(), loaded.map(|it| it + 2), "one for each table");
    assert_eq!(run.count("problem"), 0);
    assert_eq!(
        run.count("ok") + run.count("note"),
        run.records_of("check").len() as u64
    );
    let text = home
        .program()
        .arg("check")
        .dsns(&pair.replica.dsn(), &pair.source.dsn())
        .run()
        .exits(0);
    text.says("2 of 2 replicated tables")
        .says("binlog.000001")
        .says("Ready.");
    assert_eq!(state(), before);
    assert!(home.files().is_empty());
}

fn the_printed_settings_make_the_pair_ready(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let hide_errors = if version.is_mariadb() {
        "log_warnings = 0"
    } else {
        "log_error_verbosity = 2"
    };
    let mut faults = vec![
        (&pair.source, "binlog_format = 'MIXED'"),
        (&pair.replica, hide_errors),
    ];
    faults.extend(
        version
            .is_mysql()
            .then_some((&pair.replica, "super_read_only = ON")),
    );
    for (server, setting) in faults {
        server.run(format!("SET GLOBAL {setting}"));
        let run = check(&home, &pair).run().exits(3);
        let [problem] = &problems(&run)[..] else {
            panic!("not one problem for {setting}")
        };
        assert!(
            problem["message"]
                .as_str()
                .unwrap()
                .contains(setting.split(' ').next().unwrap())
        );
        server.run(fixes(problem).next().unwrap());
        check(&home, &pair).run().exits(0);
    }
}

fn tables_that_would_be_refused_are_listed(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE keyless (id INT); CREATE TABLE old (id INT PRIMARY KEY) ENGINE=MyISAM;
         CREATE TABLE fired (id INT PRIMARY KEY); CREATE TRIGGER fire BEFORE INSERT ON fired FOR EACH ROW SET @x = 1;
         CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id));
         CREATE TABLE lost (id INT PRIMARY KEY); CREATE TABLE altered (id INT PRIMARY KEY, v INT); CREATE VIEW v AS SELECT 1",
    );
    pair.replica.drift(
        "DROP TABLE lost; ALTER TABLE altered MODIFY v TEXT; CREATE TABLE only_here (id INT)",
    );
    let refused = |arguments: &[&str]| {
        let findings = problems(&check(&home, &pair).args(arguments).run().exits(3));
        findings
            .iter()
            .map(|finding| finding["table"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(refused(&[]), ["d.altered", "d.fired", "d.lost", "d.t"]);
    assert_eq!(
        refused(&["--allow-inbound-fks", "--ignore-tables", "d.%l%"]),
        ["d.fired"]
    );
}

fn a_replica_behind_the_oldest_binlog_is_a_problem(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.channel().stop();
    pair.source.run("DELETE FROM t");
    pair.source.purge_binlogs();
    check(&home, &pair)
        .run()
        .exits(3)
        .says("which the source has purged");
}

fn a_writable_stopped_replica_needs_its_own_binlog(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    create_documented_accounts(&pair);
    collide_on_row(&pair, 9);
    pair.channel().stop();
    pair.replica.run("SET GLOBAL read_only = 0");

    let run = as_patcher(home.program().arg("check"), &pair)
        .run()
        .exits(3);
    let [problem] = &problems(&run)[..] else {
        panic!("not one problem")
    };
    fixes(problem).for_each(|grant| pair.replica.run(grant));
    as_patcher(home.program(), &pair).run().exits(0);
    pair.channel().start();
    pair.assert_same();
}
