//! What people hand over in place of an error log, and files that are nothing of the kind.

use std::fs::{self, File};

use sandbox::{ADMIN, OnError, Pair, Setup, Version};

use super::stop_on;
use crate::support::scenario::{lose_row, seeded, seeded_with};
use crate::support::{Finished, Home};

test_on!(main: a_saved_status_is_repaired_after_the_skip);
test_on!(mysql: a_filtered_statement_is_no_error);
test_on!(mariadb: only_a_clean_log_passes_for_one, files_past_their_limits_get_a_short_message);

fn garbage(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// What the server's own client prints.
fn client(home: &Home, pair: &Pair, flags: &[&str]) -> String {
    let client = home.command(pair.version().program("mysql"));
    let login = ["--no-defaults", "-h127.0.0.1", "-u", ADMIN.user];
    let client = client.args(login).env("MYSQL_PWD", ADMIN.password);
    let client = client.option("-P", pair.replica.port().to_string());
    client.args(flags).run().exits(0).stdout
}

fn as_mail(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    let lines = words
        .chunks(7)
        .map(|line| format!("> {}\r\n", line.join(" ")));
    let quoted: String = lines.collect();
    format!(
        "Subject: Re: db2\r\n\r\n{}",
        quoted.replace('\'', "\u{2019}")
    )
}

fn a_saved_status_is_repaired_after_the_skip(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop).workers(4);
    let (pair, home) = (seeded_with(setup.channel("east")), Home::new());
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    stop_on(&pair, "UPDATE t SET v = 11 WHERE id = 1");
    let show = match version.is_mariadb() {
        true => "SHOW ALL SLAVES STATUS",
        false => "SHOW REPLICA STATUS",
    };
    let mut forms = ["-E", "-t", "-B"]
        .map(|flag| client(&home, &pair, &[flag, "-e", show]))
        .to_vec();
    forms.push(as_mail(&forms[0]));
    if version.is_mysql() {
        let workers = "SELECT * FROM performance_schema.replication_applier_status_by_worker";
        forms.push(client(&home, &pair, &["-t", "-e", workers]));
    }

    let read = |text: &str| {
        let file = home.write("status.txt", text);
        home.repair(&pair).option("--log-error", file)
    };
    let run = read(&forms[0]).arg("--dry-run").run().exits(4);
    assert_eq!(run.summary()["errors"]["examined"], 1);

    pair.replica.run("SET GLOBAL slave_exec_mode = IDEMPOTENT");
    pair.channel().start_applier();
    pair.sync();
    pair.replica.run("SET GLOBAL slave_exec_mode = STRICT");
    for form in &forms {
        let run = read(form).arg("--dry-run").run().exits(4);
        assert_eq!(run.keys("would-repair"), ["t:1"], "{form}");
        assert_eq!(run.summary()["errors"]["examined"], 1, "{form}");
    }
    read(&forms[0]).run().exits(0);
    pair.assert_same();
    read(&client(&home, &pair, &["-E", "-e", show]))
        .run()
        .exits(0);
}

fn a_filtered_statement_is_no_error(version: Version) {
    let setup = Setup::new(version).replica_flag("--replicate-ignore-table=d.ignored");
    let pair = seeded_with(setup);
    pair.replicate("CREATE TABLE ignored (id INT PRIMARY KEY)");
    assert!(pair.replica.error_log_text().contains("1237"));
    Home::new().repair(&pair).run().exits(0).never_says("1237");
}

#[track_caller]
fn assert_short(run: &Finished) {
    assert!(run.stdout.len() + run.stderr.len() < 4000);
}

fn only_a_clean_log_passes_for_one(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let read = |bytes: &[u8]| {
        let file = home.write("given", bytes);
        home.repair(&pair).option("--log-error", file).run()
    };
    read(&garbage(3 << 20))
        .exits(3)
        .says("nothing in it looks like an error log");
    read(b"db2 stopped with error 1032 last night")
        .exits(3)
        .says("given:1");
    let cut = "2026-12-25 11:26:04 6 [Warning] Slave SQL: Could not execute Write_rows_v1\n";
    let run = read(cut.repeat(200).as_bytes()).exits(3);
    assert_eq!(run.count("refused"), 200);
    assert_short(&run);

    let lost = "2026-12-25 11:26:04 5 [ERROR] Slave I/O: Got fatal error 1236 from master";
    let run = read(lost.as_bytes()).exits(0);
    assert_eq!(run.says("is over").summary()["errors"]["examined"], 1);

    read(b"").exits(0);
    pair.channel().stop();
    pair.channel().start();
    read(pair.replica.error_log_text().as_bytes()).exits(0);
    read(pair.source.error_log_text().as_bytes()).exits(0);

    let mut following = home.repair(&pair).arg("--follow");
    following = following.option("--log-error", home.write("notes", "a shopping list\n"));
    following
        .spawn()
        .wait_for_output("nothing in it looks like");
}

fn files_past_their_limits_get_a_short_message(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let huge = home.path().join("huge");
    File::create(&huge).unwrap().set_len(300 << 20).unwrap();
    let fails = |run: Finished, cause: &str| assert_short(run.exits(1).says(cause));
    let with = |option, file: &_| home.repair(&pair).option(option, file).run();

    let binary = home.write("binary", garbage(1 << 20));
    fails(with("--patch-log", &binary), "not UTF-8 text");
    assert_eq!(fs::metadata(&binary).unwrap().len(), 1 << 20);
    fails(with("--patch-log", &huge), "limit of 1 MiB");
    fails(with("--defaults-file", &huge), "limit of 16 MiB");
    let console = home
        .repair(&pair)
        .args(["--follow", "--admin-listen", "127.0.0.1:0"]);
    let run = console.option("--admin-password-file", &huge).run();
    fails(run, "limit of 16 MiB");

    let includes = format!("!includedir {}\n", home.path().join("loop").display());
    let files = ["a", "b", "c"].map(|name| home.write(&format!("loop/{name}.cnf"), &includes));
    let run = with("--defaults-file", &files[0]);
    fails(run, "loop of includes");

    let noise = (0..1000).map(|number| format!("note {number}\n# end\n"));
    let noisy = home.write("noisy", noise.collect::<String>());
    assert_short(with("--patch-log", &noisy).exits(0).says("no warning"));
    pair.assert_same();
}
