//! Sockets, TLS and SQL sessions.

mod error;
pub mod quote;
mod sql;
mod text_row;

pub use error::{Failure, SqlError};
pub use sql::Sql;
pub use text_row::TextRow;
