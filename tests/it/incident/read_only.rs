//! `super_read_only`, and `--lift-super-read-only`.

use sandbox::{Pair, Relay, Version, When, wait_until};

use crate::support::Home;
use crate::support::scenario::{lose_row, seeded, v_of};

test_on!([mysql_5_7, mysql_8_0, mysql_8_4, mysql_9_6]: it_is_named_or_lifted_and_restored);
test_on!(mysql: the_next_run_restores_it_after_a_kill, a_promoted_server_stays_writable);
test_on!(mariadb: the_flag_is_harmless_where_there_is_no_such_setting);

const LIFT: &str = "--lift-super-read-only";

fn guarded(version: Version) -> Pair {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.replica.run("SET GLOBAL super_read_only = ON");
    pair
}

fn settings(pair: &Pair) -> String {
    pair.replica.value("SELECT @@super_read_only, @@read_only")
}

fn it_is_named_or_lifted_and_restored(version: Version) {
    let (pair, home) = (guarded(version), Home::new());
    for (arguments, code) in [(&["--dry-run"][..], 4), (&[], 3)] {
        let run = home.repair(&pair).args(arguments).run().exits(code);
        run.says("SET GLOBAL super_read_only = OFF")
            .says("SET GLOBAL super_read_only = ON");
    }
    home.repair(&pair).args([LIFT, "--dry-run"]).run().exits(4);
    assert_eq!((v_of(&pair.replica, 1), &*settings(&pair)), (None, "1|1"));

    home.repair(&pair).arg(LIFT).run().exits(0);
    assert_eq!(settings(&pair), "1|1");
    pair.assert_same();

    // No note is left that would make a later run turn it on.
    pair.replica.run("SET GLOBAL super_read_only = OFF");
    lose_row(&pair, 2);
    home.repair(&pair).arg(LIFT).run().exits(0);
    assert_eq!(settings(&pair), "0|1");
}

/// Kills a run before it has learnt that the setting is lifted.
fn kill_while_lifted(home: &Home, pair: &Pair) {
    let relay = Relay::to(&pair.replica);
    let lifted = relay.pause(When::reply_to("super_read_only = OFF"));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
    let mut running = program.arg(LIFT).spawn();
    running.reach(&lifted);
    running.kill();
    drop(lifted);
    relay.cut_all();
    let sessions = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = 'admin'";
    wait_until("its sessions to end", || pair.replica.number(sessions) == 0);
    assert_eq!(settings(pair), "0|1");
}

fn the_next_run_restores_it_after_a_kill(version: Version) {
    let (pair, home) = (guarded(version), Home::new());
    kill_while_lifted(&home, &pair);
    let dry_run = home.repair(&pair).arg("--dry-run").run();
    dry_run.says("has not restored it");
    assert_eq!(settings(&pair), "0|1");

    home.repair(&pair).run().exits(3);
    assert_eq!((v_of(&pair.replica, 1), &*settings(&pair)), (None, "1|1"));
}

fn a_promoted_server_stays_writable(version: Version) {
    let (pair, home) = (guarded(version), Home::new());
    kill_while_lifted(&home, &pair);
    pair.replica.run("SET GLOBAL read_only = OFF");
    home.repair(&pair).run().exits(0).says("stays off");
    assert_eq!(settings(&pair), "0|0");
}

fn the_flag_is_harmless_where_there_is_no_such_setting(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    Home::new().repair(&pair).arg(LIFT).run().exits(0);
    pair.assert_same();
}
