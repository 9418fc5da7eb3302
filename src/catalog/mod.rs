//! The triggers, foreign keys and routines through which a write can do more than it says.

mod cache;
mod foreign_keys;
mod grants;
mod hazards;
mod triggers;

pub use cache::{Catalog, IndirectWriters};
pub use foreign_keys::{Reference, logs_its_cascades, may_be_versioned_delete};
pub use grants::Grants;
pub use hazards::{Allowed, GuardRefusal, RUN_TRIGGERS, TableHazards};
pub use triggers::{MaybeHidden, Triggers};
