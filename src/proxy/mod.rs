//! Stands between a source and one replica, and heals rows before the replica can fail on them.
//!
//! ```text
//! front                 relay::inlet       check                       relay::outlet
//! login and commands -> transactions  ->   screen -> hold -> engine -> to the replica
//! ```
//!
//! The screen only decides when the engine is asked. It proves nothing and writes nothing, so a
//! false alarm costs time and no more.

mod check;
mod front;
mod journal;
mod relay;
pub mod setup;
mod splice;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::monitor::Monitor;
pub use check::{CheckOptions, Checker, Method};
pub use front::{Front, ProxyAccount, ServerTls, turn_away};
pub use journal::Journal;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Returns the new total.
    fn add(&self, more: u64) -> u64 {
        self.0.fetch_add(more, Ordering::Relaxed) + more
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Counters {
    relayed_bytes: Counter,
    pub transactions: Counter,
    pub unchecked: Counter,
    holds: Counter,
    dumps: Counter,
    refused_logins: Counter,
}

impl Counters {
    pub fn exposed_on(monitor: &Monitor) -> Arc<Self> {
        let counters = Arc::new(Self::default());
        let expose = |name, help, pick: fn(&Self) -> &Counter| {
            let counters = counters.clone();
            monitor.expose(name, help, move || pick(&counters).get());
        };
        expose(
            "binlog_bytes",
            "Bytes read from the source for the replica.",
            |all| &all.relayed_bytes,
        );
        expose("proxy_transactions", "Transactions passed on.", |all| {
            &all.transactions
        });
        expose(
            "proxy_unchecked_transactions",
            "Transactions passed on unchecked.",
            |all| &all.unchecked,
        );
        expose(
            "proxy_holds",
            "Times that the stream was held for a repair.",
            |all| &all.holds,
        );
        expose(
            "proxy_dumps",
            "Times that the replica has connected.",
            |all| &all.dumps,
        );
        expose(
            "proxy_refused_logins",
            "Logins refused on the listening port.",
            |all| &all.refused_logins,
        );
        counters
    }
}
