//! Why `undo` does not put a row back.

use crate::table::TableName;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum UndoReason {
    #[error("{0}")]
    RunCannotBeUndone(String),
    #[error(
        "the table no longer exists under this name; if it was renamed, rename it back after `SET \
         sql_log_bin = 0;`, and run again"
    )]
    TableGone,
    #[error(
        "its columns or its key have changed since the run, so the saved rows no longer fit; \
         take them from the run's file by hand"
    )]
    SavedRowsOutdated,
    #[error(
        "a saved row lacks the table's key, so it cannot be put back; take it from the run's file \
         by hand"
    )]
    SavedRowWithoutKey,
    #[error(
        "the row has changed since the run wrote it, so it is left alone; no action is needed \
         unless you want the old row, which stays in the run's file"
    )]
    ChangedSinceRun,
    #[error(
        "the old row has no parent in {parent}, which foreign key {key} requires; put that back \
         first, or add --allow-inbound-fks"
    )]
    OldRowLacksParent { parent: TableName, key: String },
    #[error("row ({0}) now has a unique value of the old row; change or remove it first")]
    OldValueTaken(String),
}
