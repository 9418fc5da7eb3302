//! Why some rows could not be settled, sorted by what to do about it.

use std::sync::Arc;

use super::{Server, SqlError};
use crate::dialect::Action;
use crate::reason::Reason;
use crate::table::{Refusal, TableError};

#[derive(Debug)]
pub enum Fault {
    /// Trying again will not help until somebody acts.
    Refused(Arc<Reason>),
    /// Something was in the way for a moment.
    Busy(Arc<Reason>),
    /// The applier has to get further first.
    WaitForApplier(Arc<Reason>),
    /// The run cannot go on.
    Fatal(anyhow::Error),
}

/// A lock wait timeout, a deadlock, and MySQL's answer to NOWAIT.
const LOCKED: [u16; 3] = [1205, 1213, 3572];
/// A duplicate key, a missing parent, and a table that was rebuilt under a snapshot.
const OVERTAKEN: [u16; 3] = [1062, 1452, 1412];
/// `max_prepared_stmt_count` is reached.
const NO_STATEMENT_FREE: u16 = 1461;

impl Fault {
    pub fn refused(reason: impl Into<Reason>) -> Self {
        Self::Refused(Arc::new(reason.into()))
    }

    pub fn busy(reason: impl Into<Reason>) -> Self {
        Self::Busy(Arc::new(reason.into()))
    }

    pub fn wait_for_applier(reason: impl Into<Reason>) -> Self {
        Self::WaitForApplier(Arc::new(reason.into()))
    }

    /// Like the plain conversion, but a denial comes with the `GRANT` that cures it.
    pub async fn explained(server: &mut dyn Server, action: Action, error: TableError) -> Self {
        match error {
            TableError::Sql(error) if error.is_denied() => {
                Self::Fatal(server.explain_denial(action, error).await)
            }
            error => error.into(),
        }
    }
}

impl From<SqlError> for Fault {
    fn from(error: SqlError) -> Self {
        match error.code() {
            _ if error.is_connection_lost() || error.is_denied() => Self::Fatal(error.into()),
            Some(code) if LOCKED.contains(&code) => Self::busy(Reason::Locked(error.to_string())),
            Some(code) if OVERTAKEN.contains(&code) || code == NO_STATEMENT_FREE => {
                Self::busy(Reason::Server {
                    code,
                    text: error.to_string(),
                })
            }
            Some(code) => Self::refused(Reason::Server {
                code,
                text: error.to_string(),
            }),
            None => Self::Fatal(error.into()),
        }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        TableError::from(refusal).into()
    }
}

impl From<Reason> for Fault {
    fn from(reason: Reason) -> Self {
        Self::refused(reason)
    }
}

impl From<TableError> for Fault {
    fn from(error: TableError) -> Self {
        match error {
            TableError::Sql(error) => error.into(),
            TableError::Refused(
                refusal @ (Refusal::JsonUnsettled(_)
                | Refusal::OtherRowsMatch(_)
                | Refusal::RowReplaced(_)),
            ) => Self::busy(refusal),
            TableError::Refused(refusal) => Self::refused(refusal),
        }
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Fatal(error.into())
    }
}
