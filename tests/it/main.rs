//! Drives the real program against real servers, and judges it by the data.
//!
//! `cargo test --test it NAME` selects by test or by server, as in `races::` or `mysql_8_4`.
//! Add `-- --include-ignored` for the six servers that run only the core set.

#[macro_use]
pub mod support;

mod audit;
mod check;
mod compose;
mod decode;
mod discovery;
mod error_log;
mod follow;
mod harness;
mod hosted;
mod incident;
mod lag;
mod logins;
mod monitoring;
mod packaging;
mod patch_log;
mod presence;
mod proxy;
mod races;
mod refusals;
mod rejoin;
mod repair;
mod reporting;
mod settings;
mod status;
mod stream;
mod structure;
mod tables;
mod tls;
mod topology;
mod torture;
mod undo;
mod verify;
mod wording;
mod writes;
