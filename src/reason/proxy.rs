//! Why the proxy did not check a transaction, or could not put a repair into it.

use std::sync::Arc;

use protocol::Position;

use super::Reason;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum ProxyReason {
    #[error(
        "--repair-on stream would log the repairs under the source's GTIDs, which would stop the \
         replicas that this replica has of its own; use --repair-on local"
    )]
    StreamWithReplicas,
    #[error(
        "the table has no transactions, so a repair in the stream would not roll back with the \
         transaction that carries it; use --repair-on local"
    )]
    NeedsTableLock,
    #[error("a transaction that was sent earlier may still change the row")]
    EarlierTransaction,
    #[error("one transaction can carry no more repairs; use --repair-on local")]
    PatchFull,
    #[error("{0}")]
    NoCarrier(&'static str),
    #[error("{0}; use --repair-on local")]
    Unencodable(String),
    #[error(
        "passed on unchecked: {reason}; to check the rows, stop the proxy and run \
         `st-replication-patcher --audit --from {first}`"
    )]
    PassedOn { reason: Arc<str>, first: Position },
    #[error("its rows are passed on unchecked: {0}")]
    RowsPassedOn(Arc<Reason>),
    #[error(
        "the replica was pointed elsewhere, and may have applied the transaction without the \
         repair; check the row with --audit"
    )]
    PatchBypassed,
    #[error(
        "the SQL thread stopped on an error while its repair was on its way, and may have been \
         made to skip that transaction; check the row with --audit"
    )]
    PatchMayBeSkipped,
    #[error("its repair was sent in a transaction that the replica has not applied yet")]
    PatchNotApplied,
    #[error("the transaction that carried its repair did not commit")]
    PatchRolledBack,
    #[error(
        "the replica's definition of column {0} could make a repair in the stream fail unseen; \
         use --repair-on local"
    )]
    PatchMayFail(String),
}
