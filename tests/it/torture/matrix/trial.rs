//! Takes one draw through every mode, with the applier held at random.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use sandbox::{Positioning, wait_until};

use super::draw::{Draw, pick};
use super::load::{Load, WRITERS};
use super::run::{Mode, Outcome, Run};
use super::servers::Servers;
use crate::support::Home;

/// In transactions of the load: how far a held replica falls behind, and how long a run is watched.
const LAG: u64 = 25;
const A_WHILE: u64 = 80;

#[derive(Default)]
pub struct Tally {
    /// Rows found in sync, or transactions that the proxy checked.
    pub cleared: BTreeMap<Mode, u64>,
    /// Those of an ordinary draw before its change, which may be needless.
    pub refusals: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug)]
enum Hold {
    Nothing,
    /// One writer's transactions wait, so other domains and workers can run ahead.
    OneRow,
    /// The same, from a replica that has caught up, in a transaction that has yet to insert a row.
    NextTransaction,
    SqlThread,
    IoThread,
    BothThreads,
}

impl Hold {
    fn stops_a_thread(self) -> bool {
        matches!(self, Self::SqlThread | Self::IoThread | Self::BothThreads)
    }
}

const HOLDS: [Hold; 7] = [
    Hold::Nothing,
    Hold::NextTransaction,
    Hold::OneRow,
    Hold::OneRow,
    Hold::SqlThread,
    Hold::IoThread,
    Hold::BothThreads,
];

struct Trial<'a> {
    draw: &'a Draw,
    servers: &'a Servers<'a>,
    load: &'a Load<'a>,
    rng: Rng,
    /// The lasting modes keep their state from run to run. The others start afresh, so that the
    /// old error is new to them.
    home: Home,
    tally: &'a mut Tally,
}

/// Panics if the program writes, the applier stops, or an ordinary draw goes unexamined.
pub fn run(draw: &Draw) -> Tally {
    let mut tally = Tally::default();
    let servers = Servers::start(draw);
    let load = servers.load();
    let mut trial = Trial {
        draw,
        servers: &servers,
        load: &load,
        rng: Rng::with_seed(!draw.seed),
        home: Home::new(),
        tally: &mut tally,
    };
    load.during(|| trial.go_through_the_modes());
    servers.catch_up();
    // Whatever has happened, the pair is now at rest.
    let cleared = trial.run_once(Mode::Audit, Hold::Nothing).cleared;
    assert!(
        cleared > 0 || !draw.is_ordinary(),
        "the last audit cleared no row"
    );
    trial.run_once(Mode::Verify, Hold::Nothing);
    servers.catch_up();
    tally
}

impl Trial<'_> {
    fn go_through_the_modes(&mut self) {
        let mut modes = [&Mode::ENDING[..], &Mode::LASTING].concat();
        self.rng.shuffle(&mut modes);
        let (before, after) = modes.split_at(self.rng.usize(2..modes.len() - 2));
        let cleared = self.run_once(Mode::Errors, Hold::Nothing).cleared;
        assert!(
            cleared > 0 || !self.draw.is_ordinary(),
            "the old error led to no row"
        );
        self.run_once(Mode::AuditFrom, Hold::NextTransaction);
        self.run_once(Mode::Verify, Hold::NextTransaction);
        before.iter().for_each(|&mode| self.run(mode));
        if self.draw.change.is_some() {
            self.go_through_the_change();
        }
        after.iter().for_each(|&mode| self.run(mode));
    }

    fn run(&mut self, mode: Mode) {
        if self.rng.u8(..5) == 0 {
            self.servers.source().rotate_binlog();
        }
        if Mode::ENDING.contains(&mode) {
            let hold = pick(&mut self.rng, &HOLDS);
            self.run_once(mode, hold);
        } else if let Some(mut run) = self.begin(mode) {
            for hold in [Hold::NextTransaction, pick(&mut self.rng, &HOLDS)] {
                self.holding(hold, |trial| trial.load.wait_for(A_WHILE));
            }
            if self.must_work(mode) {
                wait_until(&format!("{mode:?} to clear something"), || {
                    assert!(!run.has_ended(), "{mode:?} ended by itself");
                    run.cleared() > 0
                });
            } else {
                self.load
                    .wait_for_at_most(4 * A_WHILE, || run.cleared() > 0);
            }
            let outcome = self.end(run);
            self.list_refusals(mode, &outcome);
        }
    }

    fn run_once(&mut self, mode: Mode, hold: Hold) -> Outcome {
        let home = Home::new();
        let run = self.holding(hold, |trial| {
            eprintln!("{mode:?}");
            let mut run = Run::start(mode, &home, trial.draw, trial.servers);
            // It may be waiting for the applier, so the hold has an end of its own.
            trial.load.wait_for_at_most(2 * A_WHILE, || run.has_ended());
            run
        });
        // On a slow machine the binlog would grow, and each run take longer than the last.
        let _pause = self.load.pause();
        let outcome = self.judge(run, Some(&home));
        // Some modes rightly refuse to work with a stopped thread.
        if !hold.stops_a_thread() {
            self.list_refusals(mode, &outcome);
        }
        outcome
    }

    /// Starts a lasting mode, unless it refuses.
    fn begin(&mut self, mode: Mode) -> Option<Run> {
        eprintln!("{mode:?}");
        let mut run = Run::start(mode, &self.home, self.draw, self.servers);
        let mut is_going = run.gets_going();
        if is_going && mode.is_proxy() {
            self.safely(|| self.servers.move_to(run.port.number));
            wait_until("the proxy to serve the replica or turn it away", || {
                let status = self.servers.channel().status();
                is_going = !run.has_ended() && status.field("Replica_IO_Running") != "No";
                !is_going || run.passed_on() > 0
            });
        }
        if is_going {
            return Some(run);
        }
        let refusals = self.end(run).refusals;
        assert!(
            !self.must_work(mode),
            "{mode:?} refused an ordinary pair: {refusals:?}"
        );
        None
    }

    fn end(&mut self, run: Run) -> Outcome {
        if run.mode.is_proxy() {
            self.servers.assert_no_error();
            self.safely(|| self.servers.move_to(self.servers.source_port()));
        }
        self.judge(run, None)
    }

    /// Whether the manual leaves a lasting mode no excuse for clearing nothing.
    fn must_work(&self, mode: Mode) -> bool {
        let draw = self.draw;
        let is_refused = (mode.is_proxy() && draw.delay_seconds > 0)
            || (mode == Mode::ProxyStream && draw.positioning == Positioning::FilePosition);
        draw.is_ordinary() && !is_refused
    }

    /// One lasting mode witnesses the change. While the replica is stopped, the others may get a turn.
    fn go_through_the_change(&mut self) {
        let modes = [Mode::Follow, pick(&mut self.rng, &Mode::LASTING)];
        let mode = pick(&mut self.rng, &modes);
        let mut witness = self.begin(mode);
        self.load.wait_for(LAG);
        eprintln!("The change begins");
        self.servers.begin_change(self.load, &mut self.rng);
        self.load.wait_for(2 * A_WHILE);
        if self.rng.bool() || witness.is_none() {
            if let Some(run) = witness.take() {
                self.judge(run, None);
            }
            for mode in Mode::ENDING.into_iter().chain([Mode::Verify]) {
                self.run_once(mode, Hold::Nothing);
            }
        }
        eprintln!("The change ends");
        let proxy = witness.as_ref().filter(|run| run.mode.is_proxy());
        let port = proxy.map_or(self.servers.source_port(), |run| run.port.number);
        self.servers.finish_change(port);
        if let Some(run) = witness {
            self.holding(Hold::OneRow, |trial| trial.load.wait_for(2 * A_WHILE));
            self.end(run);
        }
    }

    fn holding<T>(&mut self, hold: Hold, body: impl FnOnce(&mut Self) -> T) -> T {
        eprintln!("Holding {hold:?}");
        let servers = self.servers;
        let channel = servers.channel();
        let mut reader = servers.replica.session();
        match hold {
            Hold::Nothing => return body(self),
            Hold::OneRow => reader.run(format!(
                "BEGIN; SELECT * FROM gate WHERE id = {} LOCK IN SHARE MODE",
                self.rng.u32(..WRITERS)
            )),
            Hold::NextTransaction => {
                let primary = self.load.pause();
                servers.catch_up();
                reader.run("BEGIN; SELECT * FROM gate WHERE id = 0 LOCK IN SHARE MODE");
                self.load.insert_behind_the_gate(*primary);
            }
            Hold::SqlThread => self.safely(|| channel.stop_applier()),
            Hold::IoThread => channel.stop_receiver(),
            Hold::BothThreads => self.safely(|| channel.stop()),
        }
        self.load.wait_for(LAG);
        let result = body(self);
        // Starting the thread would wipe its error.
        servers.assert_no_error();
        match hold.stops_a_thread() {
            true => servers.start_threads(),
            false => reader.run("ROLLBACK"),
        }
        result
    }

    /// Stops the SQL thread at a moment when the server itself loses nothing by it.
    fn safely(&self, stop: impl FnOnce()) {
        let pause = self.draw.loses_work_if_stopped().then(|| self.load.pause());
        if pause.is_some() {
            self.servers.wait_for_workers();
        }
        stop();
    }

    fn judge(&mut self, run: Run, home: Option<&Home>) -> Outcome {
        let mode = run.mode;
        let outcome = run.finish(home.unwrap_or(&self.home), self.servers);
        *self.tally.cleared.entry(mode).or_default() += outcome.cleared;
        outcome
    }

    fn list_refusals(&mut self, mode: Mode, outcome: &Outcome) {
        if self.must_work(mode) && !self.servers.has_changed() {
            self.tally.refusals.extend(
                outcome
                    .refusals
                    .iter()
                    .map(|cause| format!("{mode:?}: {cause}")),
            );
        }
    }
}
