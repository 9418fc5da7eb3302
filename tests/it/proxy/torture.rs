//! The torture test's writers and mishaps, through the proxy. The replica must never stop.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use sandbox::{Relay, Setup, Version, When, wait_until};

use super::{LOCAL, Rig, STREAM, strict};
use crate::support::Finished;
use crate::support::scenario::Gate;
use crate::torture::checks::Inspector;
use crate::torture::workload::{TABLE, Workload};
use crate::torture::{duration, seed};

test_on!(main: local_serial, local_parallel, stream_serial, stream_parallel);

fn local_serial(version: Version) {
    trial(strict(version), LOCAL);
}

fn local_parallel(version: Version) {
    trial(strict(version).workers(4), LOCAL);
}

fn stream_serial(version: Version) {
    trial(strict(version), STREAM);
}

fn stream_parallel(version: Version) {
    trial(strict(version).workers(4), STREAM);
}

#[derive(Clone, Copy)]
enum Mishap {
    ApplierBlocked,
    ReceiverStopped,
    Killed,
    ReplicaCutOff,
    SourceCutOff,
    SchemaChanged,
    BinlogRotated,
    SourceRestarted,
}

const DECK: [Mishap; 10] = [
    Mishap::ApplierBlocked,
    Mishap::ReceiverStopped,
    Mishap::Killed,
    Mishap::Killed,
    Mishap::ReplicaCutOff,
    Mishap::ReplicaCutOff,
    Mishap::SourceCutOff,
    Mishap::SchemaChanged,
    Mishap::BinlogRotated,
    Mishap::SourceRestarted,
];

fn trial(setup: Setup, method: [&str; 2]) {
    let rig = Rig::of(setup);
    let (pair, home, mut rng) = (&rig.pair, &rig.home, Rng::with_seed(seed()));
    let workload = Workload::new(pair, seed());
    let mut inspector = Inspector::new(home, &workload);
    let (to_source, to_proxy) = (Relay::to(&pair.source), Relay::to_port(rig.port.number));
    let launch = || {
        let listen = rig.port.number.to_string();
        let command = home.program().args([
            "proxy",
            "--listen",
            &listen,
            "--max-hold",
            "2m",
            "--wait",
            "1m",
        ]);
        let mut proxy = command
            .dsns(&pair.replica.dsn(), &to_source.dsn())
            .json()
            .args(method)
            .spawn();
        proxy.wait_for_output("the proxy listens");
        proxy
    };
    let inspect = |finished: Finished| {
        finished
            .never_says("passing transactions on unchecked")
            .never_says(r#""outcome":"refused""#);
    };
    let mut proxy = Some(launch());
    rig.point_at(to_proxy.port());

    let mut damaged = BTreeSet::new();
    let mut traps = Vec::new();
    workload.with_writers(|| {
        let end = Instant::now() + duration();
        let mut deck = DECK;
        while damaged.is_empty() || Instant::now() < end {
            rng.shuffle(&mut deck);
            for mishap in deck {
                // Nothing can see drift that arises between a row's check and its transaction.
                let mut barrier = pair.source.session();
                wait_until("the writers to pause", || {
                    barrier.try_run(format!("LOCK TABLES {TABLE} READ")).is_ok()
                });
                pair.sync();
                damaged.extend((0..12).map(|_| workload.damage(&mut rng)));
                drop(barrier);

                let a_while = Duration::from_millis(rng.u64(300..1000));
                let at_some_byte = When::DumpBytes(rng.u64(1..6000));
                match mishap {
                    Mishap::ApplierBlocked => {
                        let gate = Gate::close(&pair.replica);
                        pair.source.run(Gate::PASS);
                        sleep(a_while);
                        gate.open();
                    }
                    Mishap::ReceiverStopped => {
                        pair.channel().stop_receiver();
                        sleep(a_while);
                        pair.channel().start_receiver();
                    }
                    Mishap::Killed => {
                        sleep(a_while / 4);
                        inspect(proxy.take().unwrap().kill());
                        inspector.saved_rows();
                        proxy = Some(launch());
                    }
                    Mishap::ReplicaCutOff => {
                        to_proxy.cut_all();
                        traps.push(to_proxy.cut(at_some_byte));
                    }
                    Mishap::SourceCutOff => {
                        to_source.cut_all();
                        traps.push(to_source.cut(at_some_byte));
                    }
                    Mishap::SchemaChanged => workload.change_schema(),
                    Mishap::BinlogRotated => pair.source.rotate_binlog(),
                    Mishap::SourceRestarted => pair.source.restart(),
                }
                sleep(a_while / 2);
            }
        }
    });

    for key in damaged {
        workload.touch(key, &mut rng);
    }
    rig.assert_healthy();
    inspect(proxy.take().unwrap().terminate().exits(0));
    inspector.saved_rows();
    assert!(inspector.rows_written > 0, "the drift led to no repair");

    // Pointed back under load, the replica loses and doubles nothing.
    workload.with_writers(|| rig.point_at(pair.source.port()));
    rig.assert_healthy();
    eprintln!(
        "{} {method:?}: seed {}, {} transactions, {} injections of drift, {} rows written",
        pair.version().name(),
        seed(),
        workload.transactions(),
        workload.injections(),
        inspector.rows_written
    );
    drop(traps);
}
