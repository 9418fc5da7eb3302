//! Where suspect rows come from.

pub mod applier;
pub mod error_log;
pub mod fixers;
pub mod locate;
pub mod sweep;
