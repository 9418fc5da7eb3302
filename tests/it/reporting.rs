//! What a run prints, and how it fails.

use std::net::TcpListener;

use sandbox::{ADMIN, Version};
use serde_json::json;

use crate::support::Home;
use crate::support::scenario::{collide_on_row, lose_row, seeded, v_of};

test_on!(main:
    json_has_a_line_for_each_row_and_then_a_summary,
    text_names_table_key_outcome_and_columns,
    progress_shows_only_on_a_terminal,
    an_unreadable_file_is_named,
    a_closed_output_does_not_undo_or_panic,
);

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

fn progress_shows_only_on_a_terminal(version: Version) {
    const CLEAR_LINE: &str = "\x1b[2K";
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    home.repair(&pair)
        .arg("--dry-run")
        .run()
        .exits(4)
        .never_says("\x1b")
        .never_says("\r");

    // `script` gives the command a terminal.
    let command = r#""$PROGRAM" --local "$LOCAL" --upstream "$UPSTREAM""#;
    let on_terminal = home
        .command("script")
        .args(["--quiet", "--return", "--command", command, "/dev/null"])
        .env("PROGRAM", env!("CARGO_BIN_EXE_st-replication-patcher"))
        .env("LOCAL", pair.replica.dsn())
        .env("UPSTREAM", pair.source.dsn())
        .env("TERM", "xterm");
    on_terminal
        .run()
        .exits(0)
        .says(CLEAR_LINE)
        .says("1 repaired");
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
