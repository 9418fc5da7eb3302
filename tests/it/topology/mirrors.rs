//! Replicas that are meant to differ from their source.

use sandbox::{Pair, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{SEED, lose_row, seeded, seeded_with, v_of};

test_on!(core: a_source_that_stores_no_rows_is_no_model);
test_on!([mariadb_10_5, mariadb_10_11, mariadb_11_8]: changes_marked_for_skipping_are_not_made_up_for);
test_on!(main:
    a_replica_that_stores_no_rows_is_named,
    an_ignored_servers_changes_are_not_made_up_for,
    changes_under_the_replicas_own_id_are_not_made_up_for,
    a_statement_in_an_ignored_schema_is_not_made_up_for,
    what_a_filter_keeps_from_a_replicated_table_is_not_made_up_for,
    a_statement_that_names_a_rewritten_schema_is_not_made_up_for,
    a_cascade_that_one_server_lacks_is_refused,
    a_parent_that_the_source_does_not_log_is_not_copied,
);
test_on!(mariadb:
    an_ignored_domains_changes_are_not_made_up_for,
    what_the_replicas_own_triggers_write_is_kept,
    a_stated_rewrite_must_be_the_servers,
);
test_on!([mariadb_10_5]: hidden_rewrite_rules_must_be_stated, an_error_shows_that_a_schema_is_not_rewritten,
 an_error_does_not_rule_out_a_merge, stated_rules_lapse_at_a_restart);

fn a_source_that_stores_no_rows_is_no_model(version: Version) {
    let flags = match version.is_mariadb() {
        true => Setup::new(version).replica_flag("--plugin-load-add=ha_blackhole"),
        false => Setup::new(version),
    };
    let relay = flags.start();
    let last = Setup::new(version).replica_of(&relay.replica);
    relay.replicate("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    relay.replica.drift("ALTER TABLE t ENGINE = BLACKHOLE");
    relay.replicate("INSERT INTO t VALUES (1, 1), (2, 2); ALTER TABLE t ADD w INT");
    last.channel("").sync_with(&relay.replica);

    let home = Home::new();
    for option in ["--audit", "--trust-upstream"] {
        let run = home.repair_of(&last, &relay.replica).arg("--audit");
        let run = run.args((option != "--audit").then_some(option)).run();
        run.exits(3).says("BLACKHOLE engine on the source");
        assert_eq!(last.number("SELECT COUNT(*) FROM t"), 2);
    }
    let check = home.check_of(&last, &relay.replica).run();
    check.exits(3).says("BLACKHOLE engine on the source");
}

fn a_replica_that_stores_no_rows_is_named(version: Version) {
    let pair = match version.is_mariadb() {
        true => seeded_with(Setup::new(version).replica_flag("--plugin-load-add=ha_blackhole")),
        false => seeded(version),
    };
    pair.replica.drift("ALTER TABLE t ENGINE = BLACKHOLE");
    let run = Home::new().repair(&pair).arg("--audit").run();
    run.exits(3).says("BLACKHOLE engine on the replica");
}

/// Runs statements on the source after settings that make the replica pass over them.
fn under<'a>(settings: &'a str) -> impl Fn(&Pair, &str) + 'a {
    move |pair, sql| pair.source.run(format!("{settings}; {sql}"))
}

fn as_server(id: u32) -> impl Fn(&Pair, &str) {
    move |pair, sql| {
        let own = pair.source.server_id();
        pair.source.run(match pair.version().is_mariadb() {
            true => format!("SET server_id = {id}; {sql}"),
            false => format!("SET GLOBAL server_id = {id}; {sql}; SET GLOBAL server_id = {own}"),
        });
    }
}

#[track_caller]
fn assert_filter_is_followed(pair: &Pair, unreplicated: impl Fn(&Pair, &str), filter: &str) {
    let (home, pass) = (
        Home::new(),
        "UPDATE gate SET passed = passed + 1 WHERE id = 2",
    );
    unreplicated(
        pair,
        "DELETE FROM d.t WHERE id = 1; UPDATE d.t SET v = 0 WHERE id = 2;
         INSERT INTO d.t VALUES (6, 60, 'six')",
    );
    pair.source.run(pass);
    let has_passed = |times: u64| {
        let passed = || pair.replica.number("SELECT passed FROM gate WHERE id = 2");
        sandbox::wait_until("the replica to catch up", || passed() == times);
    };
    has_passed(1);
    let values = || [1, 2, 3, 6].map(|id| v_of(&pair.replica, id));
    let kept = [Some(10), Some(20), Some(30), None];
    assert_eq!(values(), kept);

    let run = home.repair(pair).arg("--audit").run();
    assert_eq!((values(), run.count("repaired")), (kept, 0));

    // Drift is still repaired, where a change that was replicated says what is right.
    pair.source
        .run(format!("UPDATE t SET note = 'new' WHERE id = 3; {pass}"));
    has_passed(2);
    pair.replica.drift("UPDATE t SET v = 0 WHERE id = 3");
    let run = home.repair(pair).arg("--audit").run();
    assert_eq!((values(), run.keys("repaired")), (kept, vec!["t:3".into()]));

    // After DDL no image is left to go by.
    pair.source.run(format!("ALTER TABLE t ADD w INT; {pass}"));
    has_passed(3);
    let run = home.repair(pair).arg("--audit").run();
    assert_eq!(values(), kept);
    run.exits(3).says(filter);
}

fn changes_marked_for_skipping_are_not_made_up_for(version: Version) {
    const SETTING: &str = "replicate_events_marked_for_skip";
    for place in ["FILTER_ON_SLAVE", "FILTER_ON_MASTER"] {
        let pair = seeded(version);
        pair.channel().stop();
        pair.replica.run(format!("SET GLOBAL {SETTING} = {place}"));
        pair.channel().start();
        assert_filter_is_followed(&pair, under("SET skip_replication = 1"), SETTING);
        let home = Home::new();
        home.check_of(&pair.replica, &pair.source)
            .run()
            .says(SETTING);
    }
}

fn an_ignored_servers_changes_are_not_made_up_for(version: Version) {
    let pair = seeded_with(Setup::new(version).file_position());
    pair.channel().stop();
    pair.channel().change("IGNORE_SERVER_IDS = (770000)");
    pair.channel().start();
    assert_filter_is_followed(&pair, as_server(770000), "IGNORE_SERVER_IDS");
    pair.channel().stop();
    pair.channel().change("IGNORE_SERVER_IDS = ()");
}

fn changes_under_the_replicas_own_id_are_not_made_up_for(version: Version) {
    let pair = seeded_with(Setup::new(version).file_position());
    assert_filter_is_followed(&pair, as_server(pair.replica.server_id()), "own server_id");
}

fn an_ignored_domains_changes_are_not_made_up_for(version: Version) {
    let pair = seeded(version);
    pair.channel().stop();
    pair.channel().change("IGNORE_DOMAIN_IDS = (5)");
    pair.channel().start();
    assert_filter_is_followed(&pair, under("SET gtid_domain_id = 5"), "IGNORE_DOMAIN_IDS");
    pair.channel().stop();
    pair.channel().change("IGNORE_DOMAIN_IDS = ()");
}

fn a_statement_in_an_ignored_schema_is_not_made_up_for(version: Version) {
    let pair = seeded_with(Setup::new(version).replica_flag("--replicate-ignore-db=mysql"));
    let settings = under("SET binlog_format = STATEMENT; USE mysql");
    assert_filter_is_followed(&pair, settings, "replicate-ignore-db");
}

fn what_a_filter_keeps_from_a_replicated_table_is_not_made_up_for(version: Version) {
    const STATEMENT: &str = "SET binlog_format = STATEMENT";
    const PARTIAL: &str =
        "SET binlog_format = ROW, binlog_row_image = MINIMAL; UPDATE d.t SET w = 1";
    let setup = Setup::new(version).replica_flag("--replicate-ignore-db=mysql");
    let setup = setup.replica_flag("--replicate-ignore-table=d.ignored");
    let trigger = "CREATE TRIGGER own AFTER INSERT ON other FOR EACH ROW UPDATE t SET v = 7";
    for (on_replica, unseen, seen, setting) in [
        (
            "DO 0",
            "",
            "USE mysql; TRUNCATE d.t".to_owned(),
            "replicate-ignore-db",
        ),
        ("DO 0", "", "DELETE FROM ignored".to_owned(), "cascades"),
        (
            "DO 0",
            "",
            format!("{STATEMENT}; UPDATE ignored JOIN t USING (id) SET ignored.v = 7, t.v = 7"),
            "replicate-* rules",
        ),
        (
            trigger,
            "",
            format!("{STATEMENT}; INSERT INTO other VALUES (1)"),
            "own triggers",
        ),
        (
            "DO 0",
            "USE mysql; UPDATE d.t SET v = 7",
            PARTIAL.to_owned(),
            "replicate-* rules",
        ),
    ] {
        let pair = setup.start();
        for server in [&pair.source, &pair.replica] {
            server.drift(
                "CREATE TABLE ignored (id INT PRIMARY KEY, v INT); INSERT INTO ignored VALUES (1, 1);
                 CREATE TABLE other (id INT PRIMARY KEY);
                 CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT,
                   FOREIGN KEY (id) REFERENCES ignored (id) ON DELETE CASCADE)",
            );
        }
        pair.replica.drift(on_replica);
        let mut from = pair.source.binlog_position();
        pair.replicate("INSERT INTO t VALUES (1, 1, 0)");
        if !unseen.is_empty() {
            pair.replicate(format!(
                "SET GLOBAL binlog_format = MIXED; {STATEMENT}; {unseen}"
            ));
            from = pair.source.binlog_position();
        }
        pair.replicate(&seen);
        let kept = pair.replica.table_data("d", "t");
        assert_ne!(kept, pair.source.table_data("d", "t"), "{seen}");

        let home = Home::new();
        let run = home
            .repair(&pair)
            .args(["--audit", "--from", &from.to_string()])
            .run();
        assert_eq!(pair.replica.table_data("d", "t"), kept, "{seen}");
        // A row that is what its last replicated image made it needs no word.
        if run.code != Some(0) {
            run.exits(3).says(setting);
        }
    }
}

fn a_statement_that_names_a_rewritten_schema_is_not_made_up_for(version: Version) {
    let pair = Setup::new(version)
        .replica_flag("--replicate-rewrite-db=origin->d")
        .start();
    pair.source.drift("CREATE DATABASE origin");
    (pair.replica).drift(format!("CREATE DATABASE origin; USE origin; {SEED}"));
    pair.replicate(format!("USE origin; {SEED}; TRUNCATE `origin`.t"));

    let run = Home::new().repair(&pair).arg("--audit").run();
    assert_eq!(run.exits(0).count("repaired"), 0);
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM d.t"), 5);
}

const FAMILY: &str = "CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
    CREATE TABLE child (id INT PRIMARY KEY, parent INT, KEY (parent))";

fn a_cascade_that_one_server_lacks_is_refused(version: Version) {
    for is_on_source in [true, false] {
        let pair = Pair::start(version);
        pair.replicate(FAMILY);
        let server = if is_on_source {
            &pair.source
        } else {
            &pair.replica
        };
        server.drift(
            "ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE",
        );
        pair.replicate(
            "INSERT INTO child VALUES (1, 1), (2, 2); DELETE FROM parent WHERE id = 1;
             ALTER TABLE child ADD w INT",
        );
        let before = pair.replica.snapshot();

        let run = Home::new()
            .repair(&pair)
            .args(["--audit", "--allow-inbound-fks"])
            .run();
        run.exits(3).says("cascades like that only on the");
        before.assert_same(&pair.replica.snapshot());
    }
}

fn a_parent_that_the_source_does_not_log_is_not_copied(version: Version) {
    let pair = Setup::new(version)
        .source_flag("--binlog-ignore-db=own")
        .start();
    for server in [&pair.source, &pair.replica] {
        server.drift("CREATE DATABASE own; CREATE TABLE own.parent (id INT PRIMARY KEY)");
    }
    pair.replicate(
        "INSERT INTO own.parent VALUES (1);
         CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES own.parent (id));
         SET foreign_key_checks = 0; INSERT INTO child VALUES (1, 1)",
    );
    pair.replica.drift("DELETE FROM child");

    let run = Home::new()
        .repair(&pair)
        .args(["--audit", "--allow-inbound-fks"])
        .run();
    run.exits(3).says("binlog-ignore-db");
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM own.parent"), 0);
}

fn what_the_replicas_own_triggers_write_is_kept(version: Version) {
    let pair = seeded(version);
    pair.replicate("CREATE TABLE other (id INT PRIMARY KEY); INSERT INTO other VALUES (1)");
    pair.replica.drift(
        "SET GLOBAL slave_run_triggers_for_rbr = YES; DELETE FROM other;
         CREATE TRIGGER count_up AFTER UPDATE ON gate FOR EACH ROW UPDATE t SET v = v + 1 WHERE id = 1",
    );
    pair.replicate("UPDATE gate SET passed = 1 WHERE id = 1");
    assert_eq!(v_of(&pair.replica, 1), Some(11));

    let run = Home::new().repair(&pair).arg("--audit").run().exits(3);
    run.says("slave_run_triggers_for_rbr").says("count_up");
    assert_eq!(run.keys("repaired"), ["other:1"]);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
}

const STATE_RULE: &str = "--replicate-rewrite-db";

fn a_stated_rewrite_must_be_the_servers(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    home.repair(&pair).option(STATE_RULE, "none").run().exits(0);
    let run = home.repair(&pair).option(STATE_RULE, "a->b").run();
    run.exits(1).says("this server shows its rules");
    let run = home.repair(&pair).option(STATE_RULE, "a").run();
    run.exits(2).says("'FROM->TO'");
}

fn hidden_rewrite_rules_must_be_stated(version: Version) {
    let pair = Setup::new(version)
        .replica_flag("--replicate-rewrite-db=a->d")
        .start();
    pair.source.drift("CREATE DATABASE a");
    (pair.replica).drift(format!(
        "CREATE DATABASE a; USE a; {SEED}; UPDATE t SET v = 0"
    ));
    let namesake = pair.replica.table_data("a", "t");
    pair.replicate(format!("USE a; {SEED}"));
    pair.replica.drift("DELETE FROM d.t WHERE id = 1");
    let home = Home::new();
    let program = |first| {
        home.program()
            .arg(first)
            .dsns(&pair.replica.dsn(), &pair.source.dsn())
    };

    for first in ["--audit", "check"] {
        program(first)
            .run()
            .exits(3)
            .says("--replicate-rewrite-db none");
    }
    assert_eq!(v_of(&pair.replica, 1), None);
    program("--audit").option(STATE_RULE, "a->d").run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(10));
    assert_eq!(pair.replica.table_data("a", "t"), namesake);
}

fn an_error_shows_that_a_schema_is_not_rewritten(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let run = home.program().dsns(&pair.replica.dsn(), &pair.source.dsn());
    run.run().exits(0);
    pair.assert_same();
}

fn an_error_does_not_rule_out_a_merge(version: Version) {
    let pair = Setup::new(version)
        .replica_flag("--replicate-rewrite-db=a->d")
        .start();
    pair.replicate(SEED);
    pair.source
        .drift("CREATE DATABASE a; CREATE TABLE a.t LIKE d.t");
    pair.replicate("INSERT INTO a.t VALUES (6, 1, 'a'); INSERT INTO d.t VALUES (6, 2, 'd')");
    let home = Home::new();
    let run = home.program().dsns(&pair.replica.dsn(), &pair.source.dsn());
    run.run().exits(3).says("--replicate-rewrite-db");
    assert_eq!(v_of(&pair.replica, 6), Some(1));
}

fn stated_rules_lapse_at_a_restart(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let follow = ["--follow", "--audit", "--log-error", "/dev/null"];
    let mut running = home.repair(&pair).args(follow).spawn();
    running.wait_for_output("following");
    sandbox::wait_until("a later second", || {
        pair.replica.rows("SHOW GLOBAL STATUS LIKE 'Uptime'")[0].text(1) != "0"
    });
    pair.replica.restart();
    running.wait_for_output("may have other rules now");
    lose_row(&pair, 1);
    running.wait_for_output("does not show its replicate-rewrite-db rules");
    assert_eq!(v_of(&pair.replica, 1), None);
}
