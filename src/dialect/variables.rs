//! A server's settings.

use std::collections::HashMap;
use std::fmt;

/// Global variables by name. One that this server does not have is absent, which is no error.
#[derive(Clone, Debug, Default)]
pub struct Variables(HashMap<String, String>);

impl Variables {
    /// Empty for an absent variable.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn parse<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.parse().ok()
    }

    pub fn is_on(&self, name: &str) -> bool {
        !matches!(self.text(name), "" | "OFF" | "0")
    }
}

/// A source's `binlog_format`. A session can set another for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinlogFormat {
    Row,
    Mixed,
    Statement,
}

impl BinlogFormat {
    pub const VARIABLE: &str = "binlog_format";

    /// A value that is not known may log statements.
    pub fn of(variables: &Variables) -> Self {
        match variables.text(Self::VARIABLE) {
            "ROW" => Self::Row,
            "STATEMENT" => Self::Statement,
            _ => Self::Mixed,
        }
    }
}

impl fmt::Display for BinlogFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Row => "ROW",
            Self::Mixed => "MIXED",
            Self::Statement => "STATEMENT",
        })
    }
}

impl FromIterator<(String, String)> for Variables {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}
