//! Conditions under which a table is not changed.

mod catalog;
mod foreign_keys;
mod grants;
mod hazards;
mod live_writes;

pub use catalog::{Catalog, IndirectWriters};
pub use foreign_keys::Reference;
pub use grants::Grants;
pub use hazards::{Change, GuardRefusal, TableHazards};
pub use live_writes::{Exposure, LiveWrites};
