//! Repairs the drifted rows of a MySQL or MariaDB replica.

mod commands;
mod connection;
mod fake_replica;
mod guards;
mod monitor;
mod record;
mod server;
mod settings;
mod statement;
mod suspects;
mod table;
