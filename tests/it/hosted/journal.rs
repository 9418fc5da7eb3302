//! A server that logs to the journal, as Debian's MariaDB does.
//!
//! The real `journalctl` reads a journal that the test writes, and never this machine's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use sandbox::{Pair, Server, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{lose_row, seeded_with};

test_on!([mariadb_10_11, mariadb_11_8]: the_servers_unit_is_read_from_the_journal);

const WRITER: &str = "/lib/systemd/systemd-journal-remote";
const UNIT: &str = "mariadb@east.service";

struct Journal<'a> {
    home: &'a Home,
    /// How much of the server's output is in it.
    copied: usize,
}

impl<'a> Journal<'a> {
    fn new(home: &'a Home) -> Self {
        fs::create_dir(home.path().join("journal")).unwrap();
        let journal = Self { home, copied: 0 };
        journal.before_following(":");
        journal
    }

    /// Has `journalctl --follow` begin with this shell command.
    fn before_following(&self, command: &str) {
        let home = self.home.path().display().to_string();
        let script = format!(
            "case \"$*\" in *--follow*) {command};; esac\n\
             exec /bin/journalctl --directory='{home}/journal' \"$@\""
        );
        program(self.home, "journalctl", &script);
    }

    /// One entry for each line.
    fn add(&self, fields: &str, lines: &str) {
        let entry = |line| {
            let now = Timestamp::now().as_microsecond();
            format!(
                "__REALTIME_TIMESTAMP={now}\n__MONOTONIC_TIMESTAMP={now}\n_BOOT_ID={:032}\n\
                 {}\nMESSAGE={line}\n\n",
                1,
                fields.replace(' ', "\n")
            )
        };
        let writer = self.home.command(WRITER);
        let writer = writer.args(["--output=journal/system.journal", "-"]);
        writer
            .stdin(String::from_iter(lines.lines().map(entry)))
            .run()
            .exits(0);
    }

    fn catch_up(&mut self, server: &Server) {
        let (output, pid) = (server.console_text(), server.pid());
        let fields = format!("_TRANSPORT=stdout _PID={pid} _SYSTEMD_UNIT={UNIT}");
        self.add(&fields, &output[self.copied..]);
        self.copied = output.len();
    }
}

fn program(home: &Home, name: &str, script: &str) {
    let path = home.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn the_servers_unit_is_read_from_the_journal(version: Version) {
    let pair = seeded_with(
        Setup::new(version)
            .replica_flag("--skip-log-error")
            .replica_flag("--max-connections=79"),
    );
    let home = Home::new();
    let repair = || home.repair(&pair).env("PATH", home.path().join("bin"));
    let mut journal = Journal::new(&home);

    // Another server's error, and no sign that this one logs here.
    journal.add(
        "_TRANSPORT=stdout _PID=1 _SYSTEMD_UNIT=mariadb@west.service",
        "2026-12-25 11:26:08 6 [Warning] Slave SQL: Could not execute Update_rows_v1 event on table",
    );
    repair().run().exits(1).says("--log-error -");

    // With all of its entries rotated away, systemd still knows where its output goes.
    let unit_with = |output: &str| {
        let pid = pair.replica.pid();
        let script = format!(
            "printf '%s\\n' Id=mysql.service MainPID=1 StandardOutput=journal StandardError=inherit '' \
             MainPID={pid} StandardOutput={output} StandardError=inherit Id={UNIT}"
        );
        program(&home, "systemctl", &script);
    };
    unit_with("null");
    repair().run().exits(1).says("--log-error -");
    unit_with("journal");
    repair().run().exits(0);
    fs::remove_file(home.path().join("bin/systemctl")).unwrap();

    // An error from before a restart, and so of another process.
    lose_row(&pair, 1);
    journal.catch_up(&pair.replica);
    let saved = home.write("copy.log", pair.replica.console_text());
    pair.replica.restart();
    journal.copied = 0;
    journal.catch_up(&pair.replica);
    pair.sync();
    assert_eq!(repair().run().exits(0).keys("repaired"), ["t:1"]);
    let run = repair().option("--log-error", saved).run().exits(0);
    assert_eq!(run.summary()["errors"]["already_handled"], 1);

    lose_row(&pair, 2);
    journal.catch_up(&pair.replica);
    journal.add(
        &format!("_TRANSPORT=stdout _SYSTEMD_UNIT={UNIT}"),
        &"chatter\n".repeat(20),
    );
    let mut running = repair().arg("--follow").spawn();
    running.wait_until("the earlier error", |_| pair.differences().is_empty());
    lose_row(&pair, 3);
    journal.catch_up(&pair.replica);
    running.wait_until("the new error", |_| pair.differences().is_empty());

    journal.add(
        &format!(
            "MESSAGE_ID=a596d6fe7bfa4994828e72309e95d61e N_DROPPED=7 OBJECT_SYSTEMD_UNIT={UNIT}"
        ),
        &format!("Suppressed 7 messages from {UNIT}"),
    );
    running.wait_for_output("rate limit");
    running
        .terminate()
        .exits(0)
        .says(&format!("the journal of {UNIT}"));
    repair().run().exits(3).says("rate limit");
    repair().option("--since", "1ms").run().exits(0);
    let status = || {
        let status = home
            .program()
            .arg("status")
            .env("PATH", home.path().join("bin"));
        status.dsns(&pair.replica.dsn(), &pair.source.dsn())
    };
    status().run().exits(1).says("unhandled=1");
    status()
        .option("--since", "1ms")
        .run()
        .exits(0)
        .says("unhandled=0");

    the_end_of_journalctl_is_noticed(&home, &pair, &journal);

    let denial = "echo 'No journal files were opened due to insufficient permissions.' >&2; exit 1";
    program(&home, "journalctl", denial);
    repair().run().exits(1).says("group systemd-journal");
}

fn the_end_of_journalctl_is_noticed(home: &Home, pair: &Pair, journal: &Journal) {
    let follow = || {
        let command = home.repair(pair).arg("--follow");
        command.env("PATH", home.path().join("bin"))
    };
    journal.before_following("echo $$ >reader.pid");
    let mut running = follow().spawn();
    running.wait_for_output("rate limit");
    let reader = fs::read_to_string(home.path().join("reader.pid")).unwrap();
    let reader = Pid::from_raw(reader.trim().parse().unwrap()).unwrap();
    kill_process(reader, Signal::KILL).unwrap();
    running.finish().exits(1).says("journalctl has ended");

    // Nor is it the end of the log if journalctl reports success.
    journal.before_following("echo 'No more entries' >&2; exit 0");
    let run = follow().run().exits(1);
    run.says("journalctl has ended").says("No more entries");

    let mut auditing = follow().arg("--audit").spawn();
    auditing.wait_for_output("the audit goes on without it");
    lose_row(pair, 4);
    auditing.wait_until("the audit's repair", |_| pair.differences().is_empty());
    auditing.terminate().exits(0).says("journalctl has ended");
}
