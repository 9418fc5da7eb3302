//! Tables that the replica leaves out or renames.

use sandbox::{Pair, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{Gate, SEED, seeded, v_of};

test_on!(core:
    an_ignored_table_is_no_suspect,
    an_audit_restores_just_what_the_replica_had_applied,
    a_rewritten_schema_is_repaired_under_its_new_name,
);
test_on!(main: every_kind_of_filter_is_followed);
test_on!([mariadb_10_11, mariadb_11_8]: the_end_of_a_long_list_is_not_lost);

/// Sets a filter such as `ignore_table` on the running replica.
fn set_filter(pair: &Pair, name: &str, mariadb_value: &str, mysql_value: &str) {
    pair.channel().stop();
    pair.replica.run(match pair.version().is_mariadb() {
        true => format!("SET GLOBAL replicate_{name} = '{mariadb_value}'"),
        false => format!("CHANGE REPLICATION FILTER REPLICATE_{name} = ({mysql_value})"),
    });
    pair.channel().start();
}

fn with_a_second_schema(version: Version) -> Pair {
    let pair = Pair::start(version);
    pair.replicate(format!("{SEED}; CREATE DATABASE other; USE other; {SEED}"));
    pair
}

/// One transaction changes both tables, and fails on `d.t`.
#[track_caller]
fn assert_only_d_is_repaired(pair: &Pair, home: &Home) {
    let filtered_out = pair.replica.table_data("other", "t");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.replicate(
        "BEGIN; UPDATE other.t SET v = v + 1; UPDATE t SET v = v + 1 WHERE id = 1; COMMIT",
    );

    assert_eq!(home.repair(pair).run().exits(0).keys("repaired"), ["t:1"]);
    assert_eq!(
        pair.replica.table_data("d", "t"),
        pair.source.table_data("d", "t")
    );
    assert_eq!(pair.replica.table_data("other", "t"), filtered_out);
}

fn an_ignored_table_is_no_suspect(version: Version) {
    let pair = with_a_second_schema(version);
    set_filter(&pair, "ignore_table", "other.t", "other.t");
    assert_only_d_is_repaired(&pair, &Home::new());
}

fn every_kind_of_filter_is_followed(version: Version) {
    let (pair, home) = (with_a_second_schema(version), Home::new());
    for (name, value, quote) in [
        ("do_db", "d", ""),
        ("ignore_db", "other", ""),
        ("do_table", "d.t", ""),
        ("wild_do_table", "_.t%", "'"),
        ("wild_ignore_table", "ot%.%", "'"),
    ] {
        set_filter(&pair, name, value, &format!("{quote}{value}{quote}"));
        assert_only_d_is_repaired(&pair, &home);
        set_filter(&pair, name, "", "");
    }
}

/// Letter case, wildcards and the order in which rules count.
fn an_audit_restores_just_what_the_replica_had_applied(version: Version) {
    let tables = ["d.t", "d.T", "d.log_1", "d.logs", "D.t", "e.t", "e.log_1"];
    let rule_sets: [&[(&str, &str)]; 7] = [
        &[("do_db", "d")],
        &[("ignore_db", "D"), ("ignore_table", "e.t")],
        &[("do_table", "d.t")],
        &[("ignore_table", "d.T")],
        &[("wild_do_table", "d.%"), ("ignore_table", "d.logs")],
        &[("wild_ignore_table", "%.LOG%")],
        &[("wild_ignore_table", "_.log_"), ("ignore_db", "e")],
    ];
    let on_each = |statement: &str| tables.map(|it| statement.replace("{}", it)).join(";");
    let pair = Pair::start(version);
    pair.replicate("CREATE DATABASE D; CREATE DATABASE e");
    pair.replicate(on_each("CREATE TABLE {} (id INT PRIMARY KEY)"));
    for (id, rules) in rule_sets.into_iter().enumerate() {
        for (name, value) in rules {
            let quote = if name.starts_with("wild") { "'" } else { "" };
            set_filter(&pair, name, value, &format!("{quote}{value}{quote}"));
        }
        let from = pair.source.binlog_position().to_string();
        pair.replicate(on_each(&format!("INSERT INTO {{}} VALUES ({id})")));
        let applied = pair.replica.snapshot();
        pair.replica
            .drift(on_each(&format!("DELETE FROM {{}} WHERE id = {id}")));

        let home = Home::new();
        let run = home.repair(&pair).args(["--audit", "--from", &from]).run();
        assert_eq!(
            applied.differences(&pair.replica.snapshot()),
            [""; 0],
            "{rules:?}"
        );
        assert_ne!(run.exits(0).count("repaired"), 0);
        for (name, _) in rules {
            set_filter(&pair, name, "", "");
        }
    }
}

fn a_rewritten_schema_is_repaired_under_its_new_name(version: Version) {
    let pair = Setup::new(version)
        .replica_flag("--replicate-rewrite-db=origin->d")
        .start();
    pair.source.drift("CREATE DATABASE origin");
    // The replica has a table under the source's name too, which must not be taken for it.
    pair.replica
        .drift(format!("CREATE DATABASE origin; USE origin; {SEED}"));
    let namesake = pair.replica.table_data("origin", "t");
    pair.replicate(format!("USE origin; {SEED}"));
    pair.replica.drift("DELETE FROM d.t WHERE id = 1");
    pair.replicate("UPDATE origin.t SET v = 11 WHERE id = 1");
    let gate = Gate::close(&pair.replica);
    pair.source.run(format!(
        "USE origin; {0}; {0}; UPDATE t SET v = 100 WHERE id = 1",
        Gate::PASS
    ));
    gate.wait_for_applier();

    let stated = (version == Version::MariaDb10_5).then_some("--replicate-rewrite-db=origin->d");
    let run = Home::new().repair(&pair).args(stated).run().exits(0);
    assert_eq!(run.row("t:1").schema, "d");
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    gate.open();
    pair.sync();
    assert_eq!(
        pair.replica.table_data("d", "t"),
        pair.source.table_data("origin", "t")
    );
    assert_eq!(pair.replica.table_data("origin", "t"), namesake);
}

fn the_end_of_a_long_list_is_not_lost(version: Version) {
    let pair = seeded(version);
    let others: String = (0..3000).map(|n| format!("d.a_long_name_{n},")).collect();
    set_filter(&pair, "ignore_table", &format!("{others}d.t"), "");
    pair.replicate("DELETE FROM t WHERE id = 1");
    let run = Home::new().repair(&pair).arg("--audit").run();
    assert_eq!(v_of(&pair.replica, 1), Some(10));
    let shown = pair.channel().status().field("Replicate_Ignore_Table");
    if shown.contains("d.t") {
        run.exits(0);
    } else {
        run.exits(3)
            .says("only the beginning of Replicate_Ignore_Table");
    }
}
