//! Real servers: finding a pair, and the SQL behind each of the engine's questions.

mod binlog;
mod chain;
mod errant;
mod facts;
mod held_snapshot;
mod instance;
mod log_file;
mod pair;
mod replica;
mod retention;
mod row_events;
mod sighting;
mod snapshot;
mod source;
mod status;
mod threads;
mod visibility;
mod workers;
mod write;

pub use binlog::{RemoteBinlog, file_in_use_at};
pub use chain::{Chain, DROPS_UPDATES, MAY_DROP_UPDATES};
pub use errant::{Errant, errant_transactions};
pub use held_snapshot::{HeldSnapshot, open_exact_snapshot};
pub use instance::Instance;
pub use pair::{Pair, advise_on_connecting};
pub use replica::ReplicaState;
pub use retention::BinlogRetention;
pub use sighting::Sighting;
pub use snapshot::{BEGIN, END, IDLE_LIMIT, limit_idling, position_in};
pub use source::SourceState;
pub use threads::{SqlThread, StopResult};
pub use visibility::{HidingSetting, Visibility, hidden_errors, hidden_errors_of};
pub use write::{
    SqlWriteSession, advice_on_super_read_only, binds_administrators, is_super_read_only,
    prepare_replica_session,
};
