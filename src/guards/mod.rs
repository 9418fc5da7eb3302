//! Conditions under which a table is not changed.

mod catalog;
mod foreign_keys;
mod grants;
mod hazards;

pub use catalog::{Catalog, IndirectWriters};
pub use foreign_keys::Reference;
pub use grants::Grants;
pub use hazards::{Change, GuardRefusal, TableHazards};
