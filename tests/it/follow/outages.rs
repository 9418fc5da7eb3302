//! Servers and connections that go away, and come back or are replaced.

use std::time::{Duration, Instant};

use sandbox::{ADMIN, Positioning, Relay, Setup, Version, When};

use super::{follow, follow_through_relay, wait_for_checkpoint, wait_for_repair, wait_until_same};
use crate::support::Home;
use crate::support::scenario::{lose_row, seeded, seeded_with, v_of};

test_on!(main:
    restarts_of_both_servers_are_ridden_out,
    a_failover_is_followed_by_errors_and_audit,
    a_half_open_stream_is_noticed_by_its_heartbeats,
    half_open_sessions_do_not_keep_the_lock,
);
test_on!(mariadb:
    sigterm_during_an_outage_exits_0,
    sigterm_does_not_wait_for_a_silent_source,
    a_server_that_is_down_at_the_start_fails_the_run,
    typed_passwords_outlast_their_connections,
);

fn restarts_of_both_servers_are_ridden_out(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(home.repair(&pair));
    pair.source.restart();
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);

    pair.replica.restart();
    pair.channel().start();
    lose_row(&pair, 2);
    wait_for_repair(&mut running, &pair);
    assert_eq!(
        running.terminate().exits(0).keys("repaired"),
        ["t:1", "t:2"]
    );
}

fn a_failover_is_followed_by_errors_and_audit(version: Version) {
    let setup = Setup::new(version);
    let (pair, home) = (seeded_with(setup.clone()), Home::new());
    let promoted = setup.replica();
    // Its files and positions must differ from those of the old source.
    promoted.rotate_binlog();
    promoted.channel("").follow(&pair.source, Positioning::Gtid);
    promoted.channel("").sync_with(&pair.source);

    // Without an address, the source is wherever the replica says.
    let account = format!("u={},p={}", ADMIN.user, ADMIN.password);
    let mut running = follow(
        home.program()
            .dsns(&pair.replica.dsn(), &account)
            .json()
            .arg("--audit"),
    );
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    wait_for_checkpoint(&mut running, &home);
    promoted.channel("").sync_with(&pair.source);

    // The old source stays up, and says that row 2 has v = 20.
    promoted.channel("").remove();
    pair.channel().stop();
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    promoted.run("UPDATE t SET v = 21 WHERE id = 2");
    pair.channel().follow(&promoted, Positioning::Gtid);
    wait_until_same(&mut running, &promoted, &pair.replica);

    running.wait_for_output("no longer the one that was audited");
    let run = running.terminate().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2"]);
    assert_eq!(
        (run.count("refused"), v_of(&pair.replica, 2)),
        (0, Some(21))
    );
    pair.channel().stop();
}

fn a_half_open_stream_is_noticed_by_its_heartbeats(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (relay, mut running) = follow_through_relay(&home, &pair);
    let silence = relay.go_silent(When::receives("the last word"));
    pair.replicate("UPDATE t SET note = 'the last word' WHERE id = 5");
    running.reach(&silence);

    running.wait_for_output("reconnected");
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
}

fn half_open_sessions_do_not_keep_the_lock(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.replica);
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn()).json();
    let mut running = follow(program.option("--log-error", pair.replica.error_log()));
    let silence = relay.go_silent(When::sends(" STATUS"));
    running.reach(&silence);

    running.wait_for_output("has not answered");
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    home.repair(&pair).run().exits(1).says("another run");
}

fn sigterm_during_an_outage_exits_0(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (relay, mut running) = follow_through_relay(&home, &pair);
    relay.refuse_connections(true);
    relay.cut_all();
    running.wait_for_output("no repairs are made");
    lose_row(&pair, 1);
    assert_eq!(running.terminate().exits(0).count("repaired"), 0);

    assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:1"]);
}

fn a_server_that_is_down_at_the_start_fails_the_run(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    relay.refuse_connections(true);
    let program = home.program().dsns(&pair.replica.dsn(), &relay.dsn());
    program.arg("--follow").run().exits(1).says("--upstream");
}

fn sigterm_does_not_wait_for_a_silent_source(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (relay, mut running) = follow_through_relay(&home, &pair);
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    relay.silence_all();
    let began = Instant::now();
    assert_eq!(running.terminate().exits(0).count("repaired"), 1);
    assert!(
        began.elapsed() < Duration::from_secs(60),
        "systemd would have killed it"
    );
}

fn typed_passwords_outlast_their_connections(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    let dsn = |port| format!("127.0.0.1,P={port},u={}", ADMIN.user);
    let command = format!(
        "exec '{}' --follow --ask-pass --local {} --upstream {} 2>log",
        env!("CARGO_BIN_EXE_st-replication-patcher"),
        dsn(pair.replica.port()),
        dsn(relay.port())
    );
    // The terminal echoes what is typed ahead of a prompt, so its screen is kept out of the output.
    let script = "exec script --quiet --command \"$0\" /dev/null >/dev/null";
    let terminal = home.command("sh").args(["-c", script, &command]);
    let mut running = terminal
        .stdin(format!("{0}\n{0}\n", ADMIN.password))
        .spawn();
    let log = || std::fs::read_to_string(home.path().join("log")).unwrap_or_default();
    running.wait_until("the start", |_| log().contains("following"));

    relay.cut_all();
    running.wait_until("a new session", |_| log().contains("working again"));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    assert!(!log().contains(ADMIN.password));
    running.terminate();
}
