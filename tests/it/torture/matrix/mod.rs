//! Every mode, with writing enabled, on healthy replicas whose set-up is drawn from a seed.
//!
//! Without `ST_TORTURE_SEED` a few fixed seeds run. With it, that seed and the following ones run
//! until `ST_TORTURE_SECONDS` are over.

mod draw;
mod general_log;
mod load;
mod run;
mod servers;
mod trial;

use std::io::{self, Write};
use std::panic;
use std::time::Instant;

use sandbox::{ADMIN, Version};

use super::{duration, setting};
use crate::support::Home;
use crate::support::scenario::{lose_row, seeded};
use draw::Draw;

test_on!(core: a_healthy_replica_is_left_alone);
test_on!(main: the_general_log_shows_a_repair);

/// Each set-up has led to a wrong write. Choose them anew when [`Draw::new`] changes.
fn fixed_seeds(version: Version) -> &'static [u64] {
    match version {
        // A rewrite rule that the server does not show.
        Version::MariaDb10_5 => &[25],
        // A trailing server id; `skip_replication`; a reset by position; two sources in one domain.
        Version::MariaDb10_11 => &[58, 59, 3, 164],
        // An ignored domain behind a BLACKHOLE.
        Version::MariaDb11_8 => &[21],
        // A failover by position, beside a second source.
        Version::MySql5_7 => &[22],
        // A re-pointing by position, with workers out of order.
        Version::MySql8_0_21 => &[19],
        // A reset whose new log uses the old GTIDs again.
        Version::MySql8_0 | Version::MySql8_4 => &[12],
        // An ignored server id.
        Version::MySql9_6 => &[11],
    }
}

fn a_healthy_replica_is_left_alone(version: Version) {
    let failures: Vec<_> = match setting("ST_TORTURE_SEED") {
        None => (fixed_seeds(version).iter())
            .filter_map(|&seed| try_seed(version, seed, |text| eprintln!("{text}")))
            .collect(),
        Some(first) => {
            let end = Instant::now() + duration();
            // Past the test runner, which would keep it until the end.
            let tell = |text: &str| {
                io::stderr()
                    .write_all(format!("{text}\n").as_bytes())
                    .unwrap()
            };
            (first..)
                .take_while(|&seed| seed == first || Instant::now() < end)
                .filter_map(|seed| try_seed(version, seed, tell))
                .collect()
        }
    };
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Gives the failure, if there is one.
fn try_seed(version: Version, seed: u64, tell: impl Fn(&str)) -> Option<String> {
    let (draw, start) = (Draw::new(version, seed), Instant::now());
    eprintln!("=== {draw:?}");
    match panic::catch_unwind(|| trial::run(&draw)) {
        Ok(tally) => {
            let seconds = start.elapsed().as_secs();
            tell(&format!(
                "{version} seed {seed}: ok in {seconds} s, cleared {:?}",
                tally.cleared
            ));
            for refusal in tally.refusals {
                tell(&format!(
                    "{version} seed {seed}: refused on an ordinary pair: {refusal}"
                ));
            }
            None
        }
        Err(panic) => {
            let cause = (panic.downcast_ref::<String>().map(String::as_str))
                .or(panic.downcast_ref::<&str>().copied());
            let failure = format!(
                "{version} seed {seed}: FAILED: {}\n  {draw:?}\n  replay: scripts/torture --matrix --on {version} 0 {seed}",
                cause.unwrap_or_default()
            );
            tell(&failure);
            Some(failure)
        }
    }
}

/// The matrix would pass whatever the program did, if its writes went unseen.
fn the_general_log_shows_a_repair(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    general_log::start(&pair.replica);
    let has_written = || {
        let statements = general_log::take_statements(&pair.replica, ADMIN.user);
        statements
            .iter()
            .any(|statement| general_log::is_write(statement))
    };
    Home::new().repair(&pair).arg("--dry-run").run().exits(4);
    assert!(!has_written());
    Home::new().repair(&pair).run().exits(0);
    assert!(has_written());
    assert!(!has_written());
}
