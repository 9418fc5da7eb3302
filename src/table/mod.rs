//! Table definitions, lossless rows, and the SQL that reads and writes them.

mod name;
mod row;

pub use name::TableName;
pub use row::{Cell, Key, Row};
