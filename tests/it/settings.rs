//! Global settings that our sessions would inherit.

use sandbox::{Account, OnError, Server, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{collide_on_row, lose_row, seeded, seeded_with, v_of};

test_on!(core: no_inherited_setting_is_in_the_way);
test_on!(main: transactions_that_are_read_only_by_default_can_write, a_write_waits_for_a_free_prepared_statement, one_prepared_statement_is_enough);
test_on!(mariadb: a_transaction_may_be_idle);

/// `init_connect` does not run for administrators.
const PATCHER: Account = Account {
    user: "patcher",
    password: "patcher-s3cret",
};

const UNHELPFUL: [(&str, &str); 19] = [
    ("sql_select_limit", "0"),
    ("max_join_size", "1"),
    ("sql_safe_updates", "1"),
    ("sql_auto_is_null", "1"),
    ("sql_buffer_result", "1"),
    ("sql_quote_show_create", "0"),
    (
        "sql_mode",
        "'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,TRADITIONAL'",
    ),
    ("autocommit", "0"),
    ("completion_type", "'RELEASE'"),
    ("time_zone", "'+05:00'"),
    ("tx_isolation", "'SERIALIZABLE'"),
    ("transaction_isolation", "'SERIALIZABLE'"),
    ("tx_read_only", "1"),
    ("transaction_read_only", "1"),
    ("max_execution_time", "1"),
    ("system_versioning_asof", "'2001-01-01'"),
    ("in_predicate_conversion_threshold", "1"),
    ("range_optimizer_max_mem_size", "1"),
    ("init_connect", "'SET character_set_results = utf16'"),
];

/// Runs the work while the server has every unhelpful setting that it knows.
fn with_unhelpful_settings<T>(server: &Server, work: impl FnOnce() -> T) -> T {
    let mut session = server.session();
    let mut known = UNHELPFUL.to_vec();
    known.retain(|(name, _)| session.try_rows(format!("SELECT @@GLOBAL.{name}")).is_ok());
    for (name, value) in &known {
        session.run(format!("SET GLOBAL {name} = {value}"));
    }
    if server.version().is_mariadb() {
        session.run("SET GLOBAL sql_mode = 'ORACLE,EMPTY_STRING_IS_NULL,NO_BACKSLASH_ESCAPES'");
    }
    let outcome = work();
    for (name, _) in known {
        session.run(format!("SET GLOBAL {name} = DEFAULT"));
    }
    outcome
}

fn no_inherited_setting_is_in_the_way(version: Version) {
    let (pair, home) = (
        seeded_with(Setup::new(version).on_error(OnError::Stop)),
        Home::new(),
    );
    pair.source.drift(format!(
        "CREATE USER patcher IDENTIFIED BY '{}';
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO patcher",
        PATCHER.password
    ));
    pair.replica
        .drift("DELETE FROM t WHERE id = 2; UPDATE t SET v = 0 WHERE id = 3");
    pair.source.run("UPDATE t SET v = v + 1 WHERE id IN (2, 3)");
    pair.channel().wait_for_error();
    let source = PATCHER.dsn(pair.source.port());
    let program = |mode: &[&str]| {
        home.program()
            .args(mode)
            .dsns(&pair.replica.dsn(), &source)
            .json()
    };

    let repaired = with_unhelpful_settings(&pair.source, || {
        with_unhelpful_settings(&pair.replica, || {
            program(&[]).run().exits(0);
            let undone = program(&["undo", "last"]).run().exits(0);
            assert_eq!(undone.keys("repaired"), ["t:2", "t:3"]);
            std::fs::remove_file(home.patch_log()).unwrap();
            program(&[]).run().exits(0)
        })
    });
    assert_eq!(repaired.keys("repaired"), ["t:2", "t:3"]);
    pair.channel().start_applier();
    pair.assert_same();
}

fn transactions_that_are_read_only_by_default_can_write(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let upstream = ["--repair-on", "upstream", "--allow-unchecked-replicas"];
    for (id, server, way) in [(2, &pair.replica, &[][..]), (3, &pair.source, &upstream)] {
        lose_row(&pair, id);
        server.run("SET GLOBAL TRANSACTION READ ONLY");
        let run = home.repair(&pair).args(way).run();
        server.run("SET GLOBAL TRANSACTION READ WRITE");
        assert_eq!(run.exits(0).keys("repaired"), [format!("t:{id}")]);
        pair.assert_same();
    }
}

fn a_write_waits_for_a_free_prepared_statement(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    pair.replica.run("SET GLOBAL max_prepared_stmt_count = 0");
    let relay = sandbox::Relay::to(&pair.replica);
    let mut running = home
        .program()
        .dsns(&relay.dsn(), &pair.source.dsn())
        .json()
        .spawn();
    running.wait_until("a second attempt", |_| {
        relay.sent().matches("INSERT INTO").count() > 1
    });
    pair.replica
        .run("SET GLOBAL max_prepared_stmt_count = DEFAULT");
    assert_eq!(running.finish().exits(0).keys("repaired"), ["t:2"]);
    pair.assert_same();
}

fn one_prepared_statement_is_enough(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    collide_on_row(&pair, 6);
    pair.replica.drift("DELETE FROM gate WHERE id = 2");
    pair.replicate("UPDATE gate SET passed = 1 WHERE id = 2");
    pair.replica.run("SET GLOBAL max_prepared_stmt_count = 1");
    assert_eq!(
        home.repair(&pair).run().exits(0).keys("repaired"),
        ["gate:2", "t:6"]
    );
    pair.assert_same();
}

fn a_transaction_may_be_idle(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    pair.replica
        .run("SET GLOBAL idle_transaction_timeout = 1, GLOBAL idle_write_transaction_timeout = 1");
    let relay = sandbox::Relay::to(&pair.replica);
    let inserted = relay.pause(sandbox::When::sends("INSERT INTO"));
    let mut running = home
        .program()
        .dsns(&relay.dsn(), &pair.source.dsn())
        .spawn();
    running.reach(&inserted);
    // A transaction that begins later has been ended for being idle.
    let mut bystander = pair.replica.session();
    let id = bystander.number("SELECT CONNECTION_ID()");
    bystander.run("BEGIN; SELECT * FROM gate");
    let is_there = format!("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ID = {id}");
    running.wait_until("the timeout", |_| pair.replica.number(&is_there) == 0);
    inserted.release();
    running.finish().exits(0);
    assert_eq!(v_of(&pair.replica, 2), Some(21));
}
