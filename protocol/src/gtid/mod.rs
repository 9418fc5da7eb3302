//! Global transaction ids of both flavours, and their sets.

mod mariadb;
mod mysql;
mod mysql_set;

use std::fmt;
use std::str::FromStr;

pub use mariadb::{MariaDbGtid, MariaDbGtidSet};
pub use mysql::{GtidTag, MySqlGtid, ServerUuid};
pub use mysql_set::MySqlGtidSet;

use crate::ParseError;

/// The id of one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Gtid {
    MariaDb(MariaDbGtid),
    MySql(MySqlGtid),
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MariaDb(gtid) => gtid.fmt(f),
            Self::MySql(gtid) => gtid.fmt(f),
        }
    }
}

impl FromStr for Gtid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.contains(':') {
            text.parse().map(Self::MySql)
        } else {
            text.parse().map(Self::MariaDb)
        }
    }
}
