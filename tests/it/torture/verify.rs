//! `verify --repair` among writers and mishaps, with drift in rows that nothing need touch.

use std::time::Instant;

use fastrand::Rng;
use sandbox::{Relay, Version, When, wait_until};

use super::checks::{self, Inspector};
use super::kinds::KindsWorkload;
use super::workload::Workload;
use super::{duration, seed, skipping};
use crate::support::Home;
use crate::support::kinds::ALLOW_ALL;
use crate::support::scenario::seeded_with;

test_on!(main: a_run_that_finds_nothing_means_equal_data);

const MISHAPS: u32 = 6;

fn a_run_that_finds_nothing_means_equal_data(version: Version) {
    let (pair, home) = (seeded_with(skipping(version).workers(4)), Home::new());
    let (workload, mut rng) = (Workload::new(&pair, seed()), Rng::with_seed(seed()));
    let kinds = KindsWorkload::new(&pair, true);
    let mut inspector = Inspector::new(&home, &workload).with_kinds(&kinds);
    let relays = [&pair.replica, &pair.source].map(|server| Relay::to(server));
    let verify = || {
        let command = home.program().arg("verify");
        let command = command.dsns(&relays[0].dsn(), &relays[1].dsn());
        let options = ["--repair", "--chunk-time", "20ms"];
        command
            .stating_rewrites(&pair.replica)
            .json()
            .args(options)
            .args(ALLOW_ALL)
    };
    pair.sync();

    kinds.with_drift(&workload, || {
        let (end, mut runs) = (Instant::now() + duration() / 2, 0);
        while runs < MISHAPS || Instant::now() < end {
            (0..10).for_each(|_| _ = workload.damage(&mut rng));
            let relay = &relays[rng.usize(..2)];
            let trap = relay.pause(When::sends("SHA2("));
            let mut running = verify().spawn();
            running.reach(&trap);
            match runs % MISHAPS {
                0 => pair.channel().stop_applier(),
                1 => pair.channel().start_applier(),
                2 => relay.cut_all(),
                3 => workload.change_schema(),
                4 => pair.source.rotate_binlog(),
                _ => running.signal(rustix::process::Signal::KILL),
            }
            trap.release();
            let run = running.finish();
            assert_ne!(run.code, Some(1));
            inspector.output(&run);
            inspector.saved_rows();
            runs += 1;
        }
        pair.channel().start_applier();
    });
    kinds.lose_a_row_of_each(&mut rng);
    workload.with_writers(|| {
        // Until a row is repaired, each change that fails on it takes others with it.
        wait_until("a run that finds nothing", || {
            let run = verify().run();
            inspector.output(&run);
            run.code == Some(0) && run.rows().is_empty()
        });
    });
    inspector.saved_rows();
    pair.assert_same();
    checks::assert_no_errant_gtid(&pair);
    assert!(inspector.rows_written > 0, "the drift led to no repair");
}
