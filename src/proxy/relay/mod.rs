//! The two ends of a dump. Each is a task, so that reading, checking and sending overlap.

mod assembler;
mod inlet;
mod outlet;
mod piece;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Counters;
use super::front::DumpRequest;
pub use inlet::Arrival;
pub use outlet::{Outgoing, Outlet};
pub use piece::{Completeness, Piece, Transaction};

/// Starts both ends. Whatever arrives must be given to the outlet, in order.
pub fn start(dump: DumpRequest, counters: Counters) -> (mpsc::UnboundedReceiver<Arrival>, Outlet) {
    let (arrivals, inlet) = mpsc::unbounded_channel();
    let ended = dump.ended;
    spawn_until(ended.clone(), inlet::run(dump.source, arrivals, counters));
    let (outlet, sending) = Outlet::new(dump.replica, dump.heartbeat);
    let ends_all = ended.clone().drop_guard();
    spawn_until(ended, async move {
        let _ends_all = ends_all;
        sending.await;
    });
    (inlet, outlet)
}

fn spawn_until(ended: CancellationToken, work: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(ended.run_until_cancelled_owned(work));
}
