//! `--repair-schema`, judged by the definitions, the data and the GTID sets.

mod already_there;
mod missing;
mod whole;

use sandbox::{OnError, Pair, Server, Setup, Version};

use super::resume;
use crate::support::scenario::seeded_with;
use crate::support::{Home, Invocation};

const ASIDE: &str = r"LIKE 'patcher\_aside\_%'";

/// Serial by GTID, and with workers by position.
fn two_pairs(version: Version) -> impl Iterator<Item = Pair> {
    every_setup(version).step_by(3).map(seeded_with)
}

/// By GTID and by position, each serial and with workers.
fn every_setup(version: Version) -> impl Iterator<Item = Setup> {
    let mut by_position = Setup::new(version).file_position();
    if version == Version::MySql5_7 {
        by_position = by_position.replica_flag("--relay-log-info-repository=TABLE");
    }
    let setups = [Setup::new(version), by_position].into_iter();
    let setups = setups.flat_map(|it| [it.clone(), it.workers(2)]);
    setups.map(|it| it.on_error(OnError::Stop))
}

fn repair_schema(home: &Home, pair: &Pair) -> Invocation {
    resume(home, pair).arg("--repair-schema")
}

/// The lines of a query on each table of that name that has been set aside, the oldest first.
fn aside(server: &Server, columns: &str, table: &str) -> Vec<String> {
    let schemas = server.lines(format!(
        "SELECT TABLE_SCHEMA FROM information_schema.TABLES \
         WHERE TABLE_SCHEMA {ASIDE} AND TABLE_NAME = '{table}' ORDER BY 1"
    ));
    let lines = |schema| server.lines(format!("SELECT {columns} FROM {schema}.{table} ORDER BY 1"));
    schemas.iter().flat_map(lines).collect()
}

/// Of every table and trigger, less what has been set aside.
fn definitions(server: &Server) -> Vec<String> {
    let own = "NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";
    let tables = server.lines(format!(
        "SELECT CONCAT('`', TABLE_SCHEMA, '`.`', REPLACE(TABLE_NAME, '`', '``'), '`') FROM information_schema.TABLES \
         WHERE TABLE_SCHEMA {own} AND TABLE_SCHEMA NOT {ASIDE} ORDER BY 1"
    ));
    let spelling = regex::Regex::new(r" AUTO_INCREMENT=\d+| CHARACTER SET \w+").unwrap();
    let text = |table| server.rows(format!("SHOW CREATE TABLE {table}"))[0].text(1);
    let mut lines = Vec::from_iter(
        tables
            .iter()
            .map(|it| spelling.replace_all(&text(it), "").into_owned()),
    );
    lines.extend(server.lines(format!(
        "SELECT TRIGGER_NAME, EVENT_OBJECT_TABLE, ACTION_ORDER, ACTION_STATEMENT, SQL_MODE, DEFINER \
         FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA {own} ORDER BY 1"
    )));
    lines
}

/// Drops what has been set aside, and does not wait for the applier.
#[track_caller]
fn assert_alike(pair: &Pair) {
    for schema in pair.replica.lines(format!("SHOW DATABASES {ASIDE}")) {
        pair.replica.drift(format!("DROP DATABASE {schema}"));
    }
    assert_eq!(definitions(&pair.replica), definitions(&pair.source));
    super::assert_through(pair);
    let applied = match pair.version().is_mariadb() {
        true => pair.replica.value("SELECT @@gtid_slave_pos"),
        false => pair.replica.gtids(),
    };
    assert_eq!(applied, pair.source.gtids());
}

/// The run must exit with 3, and change nothing.
#[track_caller]
fn assert_refused(pair: &Pair, run: Invocation, cause: &str) {
    let state = || {
        (
            definitions(&pair.replica),
            pair.replica.snapshot(),
            pair.replica.gtids(),
        )
    };
    let before = state();
    run.run()
        .exits(3)
        .says(cause)
        .never_says("running on the replica");
    assert_eq!(state(), before);
}
