//! One life of the program, behind relays that can cut its connections.

use fastrand::Rng;
use rustix::process::Signal;
use sandbox::{Pair, Relay, Trap, When};

use crate::support::kinds::ALLOW_ALL;
use crate::support::{Finished, Home, Running};

pub struct Patcher {
    running: Option<Running>,
    traps: Vec<Trap>,
    to_replica: Relay,
    to_source: Relay,
}

impl Patcher {
    pub fn start(home: &Home, pair: &Pair, arguments: &[&str]) -> Self {
        let (to_replica, to_source) = (Relay::to(&pair.replica), Relay::to(&pair.source));
        let program = home
            .program()
            .dsns(&to_replica.dsn(), &to_source.dsn())
            .stating_rewrites(&pair.replica)
            .json();
        let mut running = program
            .arg("--follow")
            .args(ALLOW_ALL)
            .args(arguments)
            .spawn();
        running.wait_for_output("following");
        Self {
            running: Some(running),
            traps: Vec::new(),
            to_replica,
            to_source,
        }
    }

    pub fn assert_alive(&mut self) {
        let running = self.running.as_mut().expect("it has not been ended");
        assert!(!running.has_ended(), "the program ended by itself");
    }

    /// Cuts connections now, and those that replace them after a random number of bytes.
    pub fn cut(&mut self, rng: &mut Rng) {
        let most = 1 << rng.u32(8..17);
        let bytes = rng.u64(1..most);
        let (relay, when) = match rng.u8(..6) {
            0 | 1 => (&self.to_source, When::DumpBytes(bytes)),
            2 => (&self.to_source, When::ReceivedBytes(bytes)),
            3 => (&self.to_replica, When::ReceivedBytes(bytes)),
            4 => (&self.to_replica, When::sends("INSERT")),
            _ => (&self.to_replica, When::reply_to("\x03COMMIT")),
        };
        if matches!(when, When::DumpBytes(_) | When::ReceivedBytes(_)) {
            relay.cut_all();
        }
        self.traps.push(relay.cut(when));
    }

    pub fn leave_in_peace(&mut self) {
        self.traps.clear();
    }

    pub fn kill(&mut self) -> Finished {
        self.end(Signal::KILL)
    }

    pub fn terminate(&mut self) -> Finished {
        self.end(Signal::TERM)
    }

    fn end(&mut self, signal: Signal) -> Finished {
        let running = self.running.take().expect("it has not been ended");
        running.signal(signal);
        running.finish()
    }
}
