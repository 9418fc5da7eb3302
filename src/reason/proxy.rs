//! Why the proxy did not check a transaction, or could not put a repair into it.

use std::sync::Arc;

use protocol::Position;

use super::Reason;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum ProxyReason {
    #[error(
        "--repair-on stream would log the repairs under the source's GTIDs, which would stop this \
         replica's own replicas; use --repair-on local"
    )]
    StreamWithReplicas,
    #[error(
        "the table's engine is not transactional, so a repair in the stream would not roll back \
         with the transaction that it is added to; use --repair-on local"
    )]
    NeedsTableLock,
    #[error("a transaction that was sent earlier may still change the row")]
    EarlierTransaction,
    #[error("the repairs are too large to be added to one transaction; use --repair-on local")]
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
        "the replica was pointed at another source, and may have applied the transaction without \
         the repair; to check the row, stop the proxy and run `st-replication-patcher --audit`"
    )]
    PatchBypassed,
    #[error(
        "the SQL thread stopped on an error before it had applied the repair, and may have been \
         made to skip that transaction; to check the row, stop the proxy and run \
         `st-replication-patcher --audit`"
    )]
    PatchMayBeSkipped,
    #[error(
        "its repair was sent in a transaction that the replica has not applied yet; once it has, \
         `st-replication-patcher --audit` confirms the row"
    )]
    PatchNotApplied,
    #[error(
        "the transaction that its repair was added to did not commit; to repair the row now, stop \
         the proxy and run `st-replication-patcher verify --repair`"
    )]
    PatchRolledBack,
    #[error(
        "the replica's definition of column {0} could make a repair in the stream fail without an \
         error; use --repair-on local"
    )]
    PatchMayFail(String),
}
