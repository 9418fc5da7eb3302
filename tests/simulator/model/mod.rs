//! What we believe about servers. Nothing here calls the engine.

pub mod applier;
pub mod binlog;
pub mod data;
pub mod innodb;
pub mod receiver;
pub mod replica;
pub mod row_events;
pub mod source;
pub mod workload;
