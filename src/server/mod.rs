//! What a server is, and what it says about its replication.

mod dialect;

pub use dialect::{Dialect, Flavour, Version};
