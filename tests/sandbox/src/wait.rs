//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a heavily loaded machine. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value. `what` completes "timed out waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < DEADLINE, "timed out waiting for {what}");
        thread::sleep((waited / 5).clamp(Duration::from_millis(3), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
