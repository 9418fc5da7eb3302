//! Repairs the drifted rows of a MySQL or MariaDB replica.
//!
//! This is the `st-replication-patcher` program. Its interface is the command line; the binlog
//! codec is a library of its own, `st-replication-protocol`.

/// Whether the simulator has planted this fault. Outside of unit tests it is the constant `false`.
macro_rules! mutant {
    ($name:ident) => {
        cfg_select! {
            test => crate::simulator::Mutant::$name.is_active(),
            _ => false,
        }
    };
}

mod catalog;
mod cli;
mod commands;
mod connection;
mod dialect;
mod engine;
mod events;
mod fake_replica;
mod gzip;
mod history;
mod lexer;
mod model;
mod monitor;
mod mysql;
mod premises;
mod proxy;
mod quote;
mod reason;
mod record;
mod report;
mod rule;
mod secrets;
mod server;
mod session;
mod settings;
mod small_file;
mod statement;
mod suspects;
mod table;
mod text;
mod usage;
mod verify;
mod write;

pub use cli::run;

#[cfg(test)]
#[path = "../tests/simulator/mod.rs"]
mod simulator;
