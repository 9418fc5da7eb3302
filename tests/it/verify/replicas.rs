//! `--local` more than once.

use sandbox::{Pair, Relay, Server, Setup, Version, When};

use super::{BEYOND_ROW_3, ROW_BY_ROW, numbers, verify_through};
use crate::support::scenario::seeded;
use crate::support::{Finished, Home};

test_on!(main: the_source_is_read_once_and_each_replica_is_judged_at_its_own_position);
test_on!(mariadb: one_replica_that_fails_holds_no_other_up, a_replica_of_another_source_shares_nothing, a_chain_is_not_repaired_at_once);

/// The replica's lines of one type, each as the values of these fields.
fn lines(run: &Finished, port: u16, kind: &str, fields: &[&str]) -> Vec<String> {
    let mut lines = run.records_of(kind);
    lines.retain(|line| line["replica"] == format!("127.0.0.1:{port}"));
    let text = |line: &serde_json::Value| {
        Vec::from_iter(
            fields
                .iter()
                .map(|it| line[it].to_string().replace('"', "")),
        )
        .join(" ")
    };
    let mut lines = Vec::from_iter(lines.iter().map(text));
    lines.sort();
    lines
}

fn states(run: &Finished, port: u16) -> Vec<String> {
    lines(run, port, "verified", &["table", "state"])
}

fn rows_read(source: &Server) -> u64 {
    source.counter("Handler_read_next")
}

fn the_source_is_read_once_and_each_replica_is_judged_at_its_own_position(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    let other = Setup::new(version).replica_of(&pair.source);
    pair.replicate(format!(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE t (id INT PRIMARY KEY, v INT);
         INSERT INTO t SELECT n, 0 FROM {} WHERE n < 20000",
        numbers(5)
    ));
    other.channel("").sync_with(&pair.source);
    let one = || verify_through(&home, &pair, &pair.replica.dsn(), &pair.source.dsn());
    let both = || one().option("--local", other.dsn());
    for options in [&[][..], &["--exact", "--jobs", "2"]] {
        let before = rows_read(&pair.source);
        let alone = one().json().args(options).run().exits(0);
        assert!(alone.records().iter().all(|it| it.get("replica").is_none()));
        let between = rows_read(&pair.source);
        both().args(options).run().exits(0);
        let (alone, together) = (between - before, rows_read(&pair.source) - between);
        assert!(
            alone >= 20_000 && together < alone * 3 / 2,
            "{alone}, {together}"
        );
    }

    // The one that is behind holds a value from its future, and so has the source's checksums.
    other.channel("").stop_applier();
    pair.replicate("UPDATE t SET v = 1 WHERE id = 7");
    other.drift("UPDATE t SET v = 1 WHERE id = 7; DROP TABLE a");
    pair.replica.drift("DELETE FROM t WHERE id = 15000");
    let run = both().json().run().exits(4);
    let rows = |server: &Server| lines(&run, server.port(), "row", &["key", "action"]);
    assert_eq!(rows(&pair.replica), ["{id:15000} insert"]);
    assert_eq!(rows(&other), ["{id:7} replace"]);
    assert_eq!(states(&run, other.port()), ["a differs", "t differs"]);

    other.drift("CREATE TABLE a (id INT PRIMARY KEY)");
    let run = both().arg("--repair").run().exits(0);
    for server in [&pair.replica, &other] {
        let port = server.port();
        run.says(&format!(
            "[127.0.0.1:{port}] All 2 tables (20,000 rows) now equal"
        ));
    }
    assert_eq!(other.number("SELECT v FROM t WHERE id = 7"), 0);
    other.channel("").start_applier();
    other.channel("").sync_with(&pair.source);
    pair.assert_same();
    pair.source.snapshot().assert_same(&other.snapshot());

    let twice = one().option("--local", pair.replica.dsn()).run();
    twice.exits(1).says("are one server");
    both().args(["--server-id", "77"]).run().exits(2);
}

fn one_replica_that_fails_holds_no_other_up(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let other = Setup::new(version).replica_of(&pair.source);
    other.channel("").sync_with(&pair.source);
    pair.replica.drift("DELETE FROM t WHERE id = 5");
    let relay = Relay::to(&other);
    let trap = relay.pause(When::sends(BEYOND_ROW_3));
    let command = verify_through(&home, &pair, &relay.dsn(), &pair.source.dsn()).json();
    let command = command.option("--local", pair.replica.dsn());
    let mut running = command.args(ROW_BY_ROW).arg("--repair").spawn();
    running.reach(&trap);
    other.channel("").stop();
    other.run("SET GLOBAL replicate_ignore_table = 'd.t'");
    trap.cut();
    let run = running.finish().exits(1);
    run.says(&format!("error: replica 127.0.0.1:{}", relay.port()));
    assert_eq!(
        states(&run, pair.replica.port()),
        ["gate equal", "t repaired"]
    );
    pair.assert_same();
}

fn a_replica_of_another_source_shares_nothing(version: Version) {
    let (pair, other, home) = (seeded(version), seeded(version), Home::new());
    other.replicate("UPDATE t SET v = 0 WHERE id = 1");
    // It now equals the first source, and not its own.
    other.replica.drift("UPDATE t SET v = 10 WHERE id = 1");
    let login = format!("u={},p={}", sandbox::ADMIN.user, sandbox::ADMIN.password);
    let command = verify_through(&home, &pair, &pair.replica.dsn(), &login).json();
    let run = command
        .option("--local", other.replica.dsn())
        .run()
        .exits(4);
    assert_eq!(states(&run, pair.replica.port()), ["gate equal", "t equal"]);
    assert_eq!(
        states(&run, other.replica.port()),
        ["gate equal", "t differs"]
    );
}

fn a_chain_is_not_repaired_at_once(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    let below = Setup::new(version).replica_of(&pair.replica);
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    below.channel("").sync_with(&pair.replica);
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    let login = format!("u={},p={}", sandbox::ADMIN.user, sandbox::ADMIN.password);
    let command = verify_through(&home, &pair, &pair.replica.dsn(), &login);
    let run = command.option("--local", below.dsn()).arg("--repair").run();
    run.exits(1).says("from the top down");
    for server in [&*pair.replica, &*below] {
        assert_eq!(server.number("SELECT COUNT(*) FROM t"), 2);
    }
}
