//! Writers, drift, lag, kills, cuts and restarts, all at once and from one seed.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `ST_TORTURE_SECONDS` | How long each trial lasts. |
//! | `ST_TORTURE_SEED` | Chooses the statements and the mishaps. Their timing is the machine's. |

pub mod checks;
mod kinds;
mod matrix;
mod patcher;
mod verify;
pub mod workload;

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use sandbox::{OnError, Pair, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{Gate, seeded_with};
use checks::Inspector;
use kinds::{Kind, KindsWorkload};
use patcher::Patcher;
use workload::Workload;

test_on!(core: errors_of_a_parallel_applier, audit_without_an_error_log);
test_on!(main: errors_and_audit_by_file_and_position);

fn errors_of_a_parallel_applier(version: Version) {
    let pair = seeded_with(skipping(version).workers(4));
    if version.is_mariadb() {
        // Its default mode keeps errors out of the log.
        pair.replica
            .run("STOP SLAVE; SET GLOBAL slave_parallel_mode = conservative; START SLAVE");
    }
    trial(
        &pair,
        &["--log-error", pair.replica.error_log().to_str().unwrap()],
    );
}

fn audit_without_an_error_log(version: Version) {
    let pair = seeded_with(skipping(version).workers(4));
    trial(&pair, &["--audit", "--log-error", "/dev/null"]);
}

fn errors_and_audit_by_file_and_position(version: Version) {
    let pair = seeded_with(skipping(version).file_position());
    trial(
        &pair,
        &[
            "--audit",
            "--log-error",
            pair.replica.error_log().to_str().unwrap(),
        ],
    );
}

fn skipping(version: Version) -> Setup {
    Setup::new(version)
        .on_error(OnError::Stop)
        .replica_flag("--slave-skip-errors=1032,1062,1451,1452")
}

pub fn seed() -> u64 {
    setting("ST_TORTURE_SEED").unwrap_or(1)
}

pub fn duration() -> Duration {
    Duration::from_secs(setting("ST_TORTURE_SECONDS").unwrap_or(10))
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number")),
    )
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    ApplierStopped,
    ApplierBlocked,
    Killed,
    Cut,
    SchemaChanged,
    BinlogRotated,
    SourceRestarted,
}

/// Dealt in a new order each time, so that the shortest trial has them all.
const DECK: [(Mishap, usize); 7] = [
    (Mishap::ApplierStopped, 1),
    (Mishap::ApplierBlocked, 2),
    (Mishap::Killed, 2),
    (Mishap::Cut, 4),
    (Mishap::SchemaChanged, 1),
    (Mishap::BinlogRotated, 1),
    (Mishap::SourceRestarted, 1),
];

fn trial(pair: &Pair, arguments: &[&str]) {
    let (home, mut rng) = (Home::new(), Rng::with_seed(seed()));
    let workload = Workload::new(pair, seed());
    let kinds = KindsWorkload::new(pair, arguments.contains(&"--audit"));
    let mut inspector = Inspector::new(&home, &workload).with_kinds(&kinds);
    let mut patcher = Patcher::start(&home, pair, arguments);
    let mut mishaps = 0;

    kinds.with_drift(&workload, || {
        let end = Instant::now() + duration();
        let mut deck: Vec<Mishap> = DECK
            .iter()
            .flat_map(|&(mishap, copies)| vec![mishap; copies])
            .collect();
        while mishaps == 0 || Instant::now() < end {
            rng.shuffle(&mut deck);
            for &mishap in &deck {
                sleep(Duration::from_millis(rng.u64(100..1200)));
                patcher.assert_alive();
                let a_while = Duration::from_millis(rng.u64(300..1500));
                match mishap {
                    Mishap::ApplierStopped => {
                        pair.channel().stop_applier();
                        sleep(a_while);
                        pair.channel().start_applier();
                    }
                    Mishap::ApplierBlocked => {
                        let gate = Gate::close(&pair.replica);
                        pair.source.run(Gate::PASS);
                        sleep(a_while);
                        gate.open();
                    }
                    Mishap::Killed => {
                        inspector.output(&patcher.kill());
                        inspector.saved_rows();
                        patcher = Patcher::start(&home, pair, arguments);
                    }
                    Mishap::Cut => patcher.cut(&mut rng),
                    Mishap::SchemaChanged => workload.change_schema(),
                    Mishap::BinlogRotated => pair.source.rotate_binlog(),
                    Mishap::SourceRestarted => pair.source.restart(),
                }
                mishaps += 1;
            }
            // However slow the machine, the program must catch up while the writers go on. The
            // second repair shows that it has got beyond the work in which it made the first.
            patcher.leave_in_peace();
            for _ in 0..2 {
                workload.probe(&mut rng, || patcher.assert_alive());
            }
        }
    });

    patcher.leave_in_peace();
    kinds.lose_a_row_of_each(&mut rng);
    checks::wait_until_equal(pair, || patcher.assert_alive());
    inspector.output(&patcher.terminate().exits(0));
    inspector.saved_rows();
    pair.assert_same();
    checks::assert_no_errant_gtid(pair);
    assert!(inspector.rows_written > 0, "the drift led to no repair");
    assert!(
        inspector.kinds_written.keys().eq(&Kind::ALL),
        "not every kind of table was repaired: {:?}",
        inspector.kinds_written
    );
    eprintln!(
        "{}: seed {}, {} transactions, {} injections of drift, {mishaps} mishaps, {} rows written, of them {:?}",
        pair.version().name(),
        seed(),
        workload.transactions(),
        workload.injections(),
        inspector.rows_written,
        inspector.kinds_written
    );
}
