//! The statements that `--resume` prints for a stop without a fixer get the replica going.

use sandbox::{OnError, Setup, Version};

use super::{assert_stopped, resume, stop_on, strict};
use crate::support::scenario::seeded_with;
use crate::support::{Finished, Home};

test_on!(core: the_printed_skip_gets_past_a_statement);
test_on!(main: a_setting_is_named_with_its_statement, a_missing_partition_is_named, a_purged_binlog_is_named);

/// The statements in backticks that follow `words` in the run's warning.
fn statements_after(run: &Finished, words: &str) -> String {
    let warnings = run.summary()["warnings"].as_array().unwrap().clone();
    let found = warnings
        .iter()
        .find_map(|it| it.as_str()?.split_once(words));
    found.unwrap().1.split('`').nth(1).unwrap().to_owned()
}

fn the_printed_skip_gets_past_a_statement(version: Version) {
    for setup in [
        Setup::new(version),
        Setup::new(version).file_position(),
        Setup::new(version).workers(2),
    ] {
        let (pair, home) = (seeded_with(setup.on_error(OnError::Stop)), Home::new());
        pair.replica.drift("INSERT INTO t VALUES (6, 0, 'stray')");
        stop_on(
            &pair,
            "SET binlog_format = STATEMENT; INSERT INTO t VALUES (6, 60, 'six'); \
             SET binlog_format = ROW; INSERT INTO t VALUES (7, 70, 'seven')",
        );
        let run = resume(&home, &pair).run().exits(3);
        run.says("Duplicate entry '6'")
            .says("logged as a statement");
        assert_stopped(&pair);

        pair.replica
            .run(statements_after(&run, "skip the whole transaction"));
        pair.channel().start_applier();
        pair.sync();
        let verify = home.program().args(["verify", "--repair"]);
        let verify = verify.dsns(&pair.replica.dsn(), &pair.source.dsn());
        let run = verify.stating_rewrites(&pair.replica).run();
        run.exits(0);
        pair.assert_same();
    }
}

fn a_setting_is_named_with_its_statement(version: Version) {
    let pair = strict(version);
    pair.replicate("CREATE TABLE big (id INT PRIMARY KEY, body LONGTEXT)");
    pair.channel().stop();
    pair.replica.run("SET GLOBAL max_binlog_cache_size = 4096");
    pair.channel().start();
    assert_eq!(
        stop_on(&pair, "INSERT INTO big VALUES (1, REPEAT('x', 100000))"),
        1197
    );
    let run = resume(&Home::new(), &pair).run().exits(3);
    pair.replica
        .run(statements_after(&run, "binlog cache. Run"));
    pair.channel().start_applier();
    pair.assert_same();
}

fn a_missing_partition_is_named(version: Version) {
    let pair = strict(version);
    pair.replica
        .drift("ALTER TABLE t PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (6))");
    stop_on(&pair, "INSERT INTO t VALUES (6, 60, 'six')");
    let run = resume(&Home::new(), &pair).run().exits(3);
    run.says("has no partition for value 6")
        .says("ALTER TABLE `d`.`t` ADD PARTITION");
}

fn a_purged_binlog_is_named(version: Version) {
    let pair = strict(version);
    pair.channel().stop_receiver();
    pair.source.run("DELETE FROM t WHERE id = 1");
    pair.source.purge_binlogs();
    pair.channel().start_receiver();
    let run = resume(&Home::new(), &pair).option("--wait", "100ms").run();
    run.exits(3).says("purged, reset or damaged");
}
