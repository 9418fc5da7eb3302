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

use prometheus_client::metrics::counter::Counter;

use crate::monitor::Monitor;
pub use check::{CheckOptions, Checker, Method};
pub use front::{DumpRequest, Front, ProxyAccount, ServerTls, refusal, turn_away};
pub use journal::Journal;

#[derive(Clone)]
pub struct Counters {
    relayed_bytes: Counter,
    pub transactions: Counter,
    pub unchecked: Counter,
    holds: Counter,
    pub dumps: Counter,
    refused_logins: Counter,
}

impl Counters {
    pub fn exposed_on(monitor: &Monitor) -> Self {
        let counter = |name, help| monitor.counter(name, help);
        Self {
            relayed_bytes: counter(
                "binlog_bytes",
                "Bytes read from the source for the replica.",
            ),
            transactions: counter("proxy_transactions", "Transactions passed on."),
            unchecked: counter(
                "proxy_unchecked_transactions",
                "Transactions passed on unchecked.",
            ),
            holds: counter(
                "proxy_holds",
                "Times that a transaction waited in the proxy for a repair.",
            ),
            dumps: counter("proxy_dumps", "Times that the replica has connected."),
            refused_logins: counter(
                "proxy_refused_logins",
                "Logins refused on the listening port.",
            ),
        }
    }
}
