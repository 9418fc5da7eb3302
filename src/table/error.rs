//! Why a table could not be read or written.

use super::TableName;
use crate::connection::SqlError;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error(transparent)]
    Sql(#[from] SqlError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Something about one table that keeps us from being exact. The session stays usable.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is a view, not a table; recreate it as the table that the source has")]
    View(TableName),
    #[error(
        "the definition of {table} cannot be read: {reason}; copy the table from the source, or \
         leave it out with --ignore-tables"
    )]
    Definition { table: TableName, reason: String },
    #[error("the definition of {0} changed during the repair; run again")]
    DefinitionChanged(TableName),
    #[error("{0} has no primary key and no unique key on NOT NULL columns")]
    NoKey(TableName),
    #[error(
        "{0} is system-versioned by transaction ids, which each server gives out for itself, so \
         the source cannot say what its history should be; copy the table from the source, or \
         leave it out with --ignore-tables"
    )]
    VersionedByTransaction(TableName),
    #[error(
        "{0} is partitioned by SYSTEM_TIME, where the server looks for a version in one partition \
         and may have put it in another; leave it out with --ignore-tables"
    )]
    HistoryPartitions(TableName),
    #[error(
        "{0} is system-versioned and has a cascading foreign key, whose versions each server dates \
         for itself; leave it out with --ignore-tables"
    )]
    VersionedByCascade(TableName),
    #[error(
        "{0} is a sequence, which is compared but never written; the SQL thread moves it up to \
         the source's value at each logged use"
    )]
    Sequence(TableName),
    #[error(
        "the value of column {column} of {table} is not known; set binlog_row_image=FULL on the \
         source, and run `st-replication-patcher verify --repair`"
    )]
    UnknownValue { table: TableName, column: String },
    #[error("a value does not fit the type of column {column} of {table}; was the table altered?")]
    Malformed { table: TableName, column: String },
    #[error("a row has {cells} columns and {table} has {columns}; was the table altered?")]
    ColumnCount {
        table: TableName,
        cells: usize,
        columns: usize,
    },
    #[error(
        "a row of {table} needs {needed} bytes at once and max_allowed_packet is {limit}; raise \
         it with `SET GLOBAL max_allowed_packet = 1073741824` (on a managed service, in the \
         parameter group), and run again"
    )]
    TooLarge {
        table: TableName,
        needed: usize,
        limit: usize,
    },
    #[error(
        "column {column} of {table} contains JSON with {what} inside, which SQL cannot produce on \
         this server; copy the table's files or restore a physical backup, or leave it out with \
         --ignore-tables"
    )]
    JsonValue {
        table: TableName,
        column: String,
        what: String,
    },
    #[error("the JSON in a row of {0} kept changing while it was read; run again")]
    JsonUnsettled(TableName),
    #[error(
        "an insert into {0} met another row, which slave_exec_mode=IDEMPOTENT would have replaced, so it \
         was rolled back; run again"
    )]
    RowReplaced(TableName),
    #[error(
        "the rows of {0} that were to be deleted are not the ones that were counted, so none was \
         deleted; run again. If that does not help, some rows differ only in the types of their \
         JSON values: delete the wrong ones yourself, after `SET sql_log_bin = 0;`"
    )]
    OtherRowsMatch(TableName),
    #[error(
        "{0} has no key, and the types of the JSON values in some of its rows cannot be told, so \
         those rows cannot be told apart; add a primary key on the source"
    )]
    JsonWithoutKey(TableName),
    #[error(
        "more than {limit} rows of {table} refer to these rows, which is too many to check at \
         once; repair that table first, with {}",
        .table.repair_command()
    )]
    TooManyChildren { table: TableName, limit: usize },
    #[error(
        "column {column} of {table} is {source_has} on the source and {replica_has} on the \
         replica, and it cannot be told how the replica converts one of its values; give the \
         column the same type on both servers"
    )]
    Unconvertible {
        table: TableName,
        column: String,
        source_has: String,
        replica_has: String,
    },
    #[error("a row of {table} cannot be put in a row event: {why}")]
    Unencodable { table: TableName, why: String },
}
