//! Conditions under which a table is not changed.

mod catalog;
mod foreign_keys;
mod grants;
mod hazards;
mod live_writes;
mod triggers;

pub use catalog::{Catalog, IndirectWriters};
pub use foreign_keys::{Reference, logs_its_cascades};
pub use grants::Grants;
pub use hazards::{Change, GuardRefusal, TableHazards};
pub use live_writes::{Exposure, LiveWrites};
