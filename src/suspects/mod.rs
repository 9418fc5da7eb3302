//! Where suspect rows come from.

pub mod applier;
mod clocks;
pub mod error_log;
pub mod fixers;
pub mod locate;
pub mod past_stops;
pub mod sweep;
