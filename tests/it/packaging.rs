//! What a new user meets first: the systemd unit, the help, the manual, usage errors and Ctrl-C.

use std::fs;
use std::path::Path;

use regex::Regex;
use rustix::io::ioctl_fionread;
use rustix::process::Signal;
use sandbox::{ADMIN, Server, Version};

use crate::support::Home;
use crate::support::scenario::{lose_row, seeded, v_of};

test_on!(main: the_units_command_line_repairs_and_can_be_undone);
test_on!(mariadb: a_pattern_that_matches_nothing_is_pointed_out, a_second_signal_ends_a_stuck_run);

const UNIT: &str = include_str!("../../packaging/st-replication-patcher@.service");
const EXAMPLE: &str = include_str!("../../packaging/example.conf");
const COMMANDS: [&[&str]; 8] = [
    &[],
    &["status"],
    &["rejoin"],
    &["check"],
    &["verify"],
    &["undo"],
    &["proxy"],
    &["decode"],
];

fn setting<'a>(file: &'a str, prefix: &str) -> &'a str {
    let mut values = file.lines().filter_map(|line| line.strip_prefix(prefix));
    values.next().unwrap()
}

fn option_file(server: &Server) -> String {
    let (port, user, password) = (server.port(), ADMIN.user, ADMIN.password);
    format!("[client]\nhost=127.0.0.1\nport={port}\nuser={user}\npassword={password}\n")
}

fn the_units_command_line_repairs_and_can_be_undone(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    home.write("replica.cnf", option_file(&pair.replica));
    home.write("source.cnf", option_file(&pair.source));
    let root = home.path().display().to_string();
    let state = format!("{root}/st-replication-patcher/main");
    fs::create_dir_all(&state).unwrap();
    let line = setting(UNIT, "ExecStart=/usr/bin/st-replication-patcher ")
        .replace("$OPTIONS", setting(EXAMPLE, "OPTIONS="))
        .replace("/etc/st-replication-patcher", &root)
        .replace("%S", &root)
        .replace("%i", "main");

    let mut service = home.program().args(line.split(' ')).spawn();
    lose_row(&pair, 2);
    service.wait_for_output("repaired ");
    service.terminate().exits(0);
    pair.assert_same();

    home.program()
        .args(["undo", "last", "--local", "F=replica.cnf"])
        .option("--state-dir", &state)
        .option("--patch-log", format!("{state}/patch.log"))
        .run()
        .exits(0);
    assert_eq!(v_of(&pair.replica, 2), None);
    assert!(!home.patch_log().exists() && !home.state_dir().exists());
}

fn a_pattern_that_matches_nothing_is_pointed_out(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    let audit = |pattern| {
        let command = home.repair(&pair).args(["--audit", "--tables", pattern]);
        command.run().exits(0)
    };
    audit("d.T").says("that --tables names");
    assert_eq!(v_of(&pair.replica, 2), None);
    audit("d.t").never_says("that --tables names");
    pair.assert_same();
}

fn a_second_signal_ends_a_stuck_run(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate("INSERT INTO t SELECT seq, 0, NULL FROM seq_10_to_3000");
    pair.replica.drift("DELETE FROM t");
    home.command("mkfifo").arg("pager").run().exits(0);
    let mut open = fs::File::options();
    let pager = open.read(true).write(true).open(home.path().join("pager"));
    let pager = pager.unwrap();

    let program = env!("CARGO_BIN_EXE_st-replication-patcher");
    let mut running = home
        .command("sh")
        .args(["-c", r#"exec "$0" "$@" >pager 2>&1"#, program])
        .dsns(&pair.replica.dsn(), &pair.source.dsn())
        .args(["--audit", "--dry-run"])
        .json()
        .spawn();
    running.wait_until("the pipe to fill", |_| {
        ioctl_fionread(&pager).unwrap() > 32_768
    });
    running.signal(Signal::INT);
    running.terminate().exits(1);
}

#[test]
fn every_help_has_examples_and_the_manual_has_its_options() {
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let manual: String = pages
        .map(|page| fs::read_to_string(page.unwrap().path()).unwrap())
        .collect();
    let options = |text: &str| -> Vec<String> {
        text.split(|it: char| !it.is_ascii_lowercase() && it != '-')
            .filter(|word| word.starts_with("--"))
            .map(String::from)
            .collect()
    };
    let documented = options(&manual);
    for command in COMMANDS {
        let help = Home::new().program().args(command).arg("--help").run();
        help.says("Examples:");
        for option in options(&help.stdout) {
            assert!(documented.contains(&option), "no page names {option}");
        }
    }
}

#[test]
fn every_command_in_the_manual_is_understood() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap();
    let pages = pages.map(|page| page.unwrap().path());
    // In backticks, on a line of its own, or in a pipe; up to a comment or a redirection.
    let command =
        Regex::new(r"(?m)(?:`|^ *|[$|] )st-replication-patcher ([-a-z][^`#>\[\n]*)").unwrap();
    let (home, mut count) = (Home::new(), 0);
    for page in pages.chain([root.join("README.md")]) {
        for found in command.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let words = found[1].split_whitespace();
            // Capitals stand for a value, and the other is the first line of a file.
            let is_outline = |word| ["ADDR", "GTID", "SHELL", "rows"].contains(&word);
            if !words.clone().any(is_outline) {
                home.program().args(words).arg("--help").run().exits(0);
                count += 1;
            }
        }
    }
    assert!(count > 50, "only {count} commands were found");
}

#[test]
fn a_usage_error_gives_the_way_out_and_no_password() {
    for (arguments, way_out) in [
        (&["-v", "check"][..], "after 'check'"),
        (&["--dry-run", "undo", "last"], "after 'undo'"),
        (&["-uroot", "-phunter2"], "--local h=HOST"),
        (&["check", "--password=hunter2"], "--ask-pass"),
        (&["h=db2,p=hunter2"], "--local h=HOST"),
        (&["mysql://dba:hunter2@db2"], "--local h=HOST"),
        (&["--ask-pass", "hunter2"], "--ask-pass for"),
        (&["check", "--local", "p=two", "hunter2"], "quote a DSN"),
        (&["--local", "p=two", "hunter2"], "quote a DSN"),
        (&["--local", "p=hunter2", "check"], "after 'check'"),
        (&["chek"], "'check'"),
        (&["--max-rate", "0"], "from 1 up"),
    ] {
        let run = Home::new().program().args(arguments).run().exits(2);
        run.says(way_out).never_says("hunter2");
    }
}

#[test]
fn each_command_has_a_man_page_with_its_examples() {
    let home = Home::new();
    home.program().args(["man-pages", "."]).run().exits(0);
    let page = |command: &[&str]| {
        let name = [&["st-replication-patcher"], command].concat().join("-");
        fs::read_to_string(home.path().join(name + ".1")).unwrap()
    };
    for command in COMMANDS {
        assert!(page(command).contains(".SH EXAMPLES\n.nf\n"), "{command:?}");
    }
    assert!(page(&[]).contains(".SH \"EXIT STATUS\""));
}
