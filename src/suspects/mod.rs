//! Where suspect rows come from.

pub mod error_log;
