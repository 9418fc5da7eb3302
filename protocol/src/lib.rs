//! A zero-copy codec for MySQL and MariaDB binlogs.

mod error;
mod gtid;
mod position;

pub use error::ParseError;
pub use gtid::{Gtid, GtidTag, MariaDbGtid, MariaDbGtidSet, MySqlGtid, MySqlGtidSet, ServerUuid};
pub use position::Position;
