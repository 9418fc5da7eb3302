//! What a run prints, and how it fails.

use std::net::TcpListener;

use sandbox::{ADMIN, Version};
use serde_json::json;

use crate::support::Home;
use crate::support::scenario::{collide_on_row, lose_row, seeded, v_of};

test_on!(main:
    json_has_a_line_for_each_row_and_then_a_summary,
    text_names_table_key_outcome_and_columns,
    progress_and_colour_show_only_on_a_terminal,
    an_unreadable_file_is_named,
    a_closed_output_does_not_undo_or_panic,
);
test_on!(mariadb: many_healthy_rows_are_one_line, a_refusal_prints_the_command_that_ends_it);

fn json_has_a_line_for_each_row_and_then_a_summary(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("INSERT INTO t VALUES (6, 60, 'stray')");
    pair.replicate("INSERT INTO t VALUES (6, 60, 'new')");

    let run = Home::new().repair(&pair).run().exits(0);
    let [row] = &run.rows()[..] else {
        panic!("one line for one row")
    };
    assert_eq!(
        (&*row.schema, &*row.table, &row.key),
        ("d", "t", &json!({"id": 6}))
    );
    assert_eq!(
        (&*row.outcome, row.action.as_deref()),
        ("repaired", Some("replace"))
    );
    assert_eq!(row.columns, ["note"]);
    let counts =
        ["in-sync", "repaired", "refused", "deferred", "would-repair"].map(|name| run.count(name));
    assert_eq!(counts, [0, 1, 0, 0, 0]);
}

fn text_names_table_key_outcome_and_columns(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 678);

    let run = Home::new()
        .program()
        .dsns(&pair.replica.dsn(), &pair.source.dsn())
        .run()
        .exits(0);
    let line = run
        .stdout
        .lines()
        .find(|line| line.contains("678"))
        .expect("a line for the row");
    for part in ["d.t", "repaired", "note"] {
        assert!(line.contains(part), "{part} is not in: {line}");
    }
    run.says("Rows: 0 in-sync, 1 repaired, 0 refused, 0 deferred.");
}

fn many_healthy_rows_are_one_line(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replica.drift("DELETE FROM t WHERE id = 5");
    pair.replicate("UPDATE t SET v = v + 1");
    let text = || home.program().dsns(&pair.replica.dsn(), &pair.source.dsn());
    let in_sync = |output: &str| {
        let lines = output.lines().filter(|line| line.starts_with("in-sync"));
        Vec::from_iter(lines.map(String::from))
    };
    let folded = ["in-sync      4 rows are already right, so not written; -v lists them"];

    let run = text().arg("--dry-run").run().exits(4);
    assert_eq!(in_sync(&run.stdout), folded);
    run.says("Rows: 4 in-sync, 1 would-repair");
    let run = text().args(["--dry-run", "-v"]).run().exits(4);
    assert_eq!(in_sync(&run.stdout).len(), 4);
    run.says("d.t (id=4): already right");
    let run = home.repair(&pair).arg("--dry-run").run().exits(4);
    assert_eq!(run.keys("in-sync"), ["t:1", "t:2", "t:3", "t:4"]);

    // A process that keeps running does not save the line for its end.
    let mut running = text().arg("--follow").spawn();
    running.wait_for_output(folded[0]);
    running.wait_for_output("repaired     d.t (id=5)");
    running.terminate().exits(0);
    pair.assert_same();
}

fn a_refusal_prints_the_command_that_ends_it(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE `it's $x` (id INT PRIMARY KEY, v INT NOT NULL);
         INSERT INTO `it's $x` VALUES (1, 1)",
    );
    pair.replica.drift("DELETE FROM `it's $x`");
    pair.replicate(
        "UPDATE `it's $x` SET v = 2; ALTER TABLE `it's $x` DROP PRIMARY KEY, ADD PRIMARY KEY (v)",
    );
    let (local, upstream) = (pair.replica.dsn(), pair.source.dsn());
    let run = home.program().dsns(&local, &upstream).run().exits(3);
    run.says("What is refused stays so until you act")
        .says("this run's connection options");

    let (_, rest) = run.stdout.split_once("`st-replication-patcher ").unwrap();
    let script = format!(r#""$0" {} "$@""#, rest.split('`').next().unwrap());
    let program = env!("CARGO_BIN_EXE_st-replication-patcher");
    let pasted = home.command("sh").args(["-c", &script, program]);
    pasted.dsns(&local, &upstream).run().exits(0);
    pair.assert_same();
}

fn progress_and_colour_show_only_on_a_terminal(version: Version) {
    const BOLD_GREEN: &str = "\x1b[1m\x1b[32m";
    const YELLOW: &str = "\x1b[33m";
    const CLEAR_LINE: &str = "\x1b[2K";
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    home.repair(&pair)
        .arg("--dry-run")
        .run()
        .exits(4)
        .never_says("\x1b")
        .never_says("\r");
    let text = home.program().dsns(&pair.replica.dsn(), &pair.source.dsn());
    text.arg("--dry-run").run().exits(4).never_says("\x1b");

    // `script` gives the command a terminal.
    let on_terminal = |options: &str| {
        let command = format!(r#""$PROGRAM" --local "$LOCAL" --upstream "$UPSTREAM" {options}"#);
        home.command("script")
            .args(["--quiet", "--return", "--command", &command, "/dev/null"])
            .env("PROGRAM", env!("CARGO_BIN_EXE_st-replication-patcher"))
            .env("LOCAL", pair.replica.dsn())
            .env("UPSTREAM", pair.source.dsn())
            .env("TERM", "xterm")
    };
    let run = on_terminal("--dry-run").run().exits(4);
    run.says(&format!("{YELLOW}would-repair"));
    let run = on_terminal("--dry-run").env("NO_COLOR", "1").run().exits(4);
    run.says("1 would-repair").never_says(YELLOW);
    let run = on_terminal("--dry-run --format json").run().exits(4);
    run.never_says(YELLOW);
    let run = on_terminal("").run().exits(0);
    run.says(CLEAR_LINE)
        .says(&format!("{BOLD_GREEN}1 repaired"));
    pair.assert_same();
}

fn an_unreadable_file_is_named(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    home.write("a-folder/file", "");

    for (option, path) in [
        ("--log-error", "absent.log"),
        ("--log-error", "a-folder"),
        ("--patch-log", "a-folder"),
    ] {
        home.repair(&pair)
            .option(option, path)
            .run()
            .exits(1)
            .says(path);
    }
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn a_closed_output_does_not_undo_or_panic(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let program = env!("CARGO_BIN_EXE_st-replication-patcher");
    // `cat` ends when its pipe is closed, so the program starts only after that.
    let script = r#"{ cat /dev/zero; "$0" "$@"; echo "status $?" >&2; } | true"#;
    let piped = home.command("sh").args(["-c", script, program]);
    let run = piped.dsns(&pair.replica.dsn(), &pair.source.dsn()).run();
    run.says("status 0");
    pair.assert_same();
}

#[test]
fn a_bad_dsn_is_wrong_usage() {
    let dsn = format!("h=127.0.0.1,P=many,p={}", ADMIN.password);
    let run = Home::new().program().option("--local", dsn).run().exits(2);
    run.says("--local");
    assert_eq!(run.stdout, "");
}

#[test]
fn a_server_that_hangs_up_gets_one_message() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().for_each(drop));

    let run = Home::new()
        .program()
        .option("--local", ADMIN.dsn(port))
        .run()
        .exits(1);
    run.says(&format!("127.0.0.1:{port}"));
    assert_eq!(run.stderr.matches(&format!("127.0.0.1:{port}")).count(), 1);
    assert_eq!(run.stdout, "");
}
