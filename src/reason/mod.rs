//! Why a row, a table or an error has the outcome that it has.

mod proxy;
mod undo;

use std::hash::Hash;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use protocol::Position;

pub use self::proxy::ProxyReason;
pub use self::undo::UndoReason;
use crate::catalog::GuardRefusal;
use crate::model::LocalWriteRisk;
use crate::rule::Doubt;
use crate::settings::Role;
use crate::table::{Disagreement, LayoutMismatch, Refusal, TableName};

/// A row that a foreign key ties to the one in question, by its table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Relative {
    #[error("its parent row in {0} is missing")]
    Parent(TableName),
    #[error("a row of {0} would lose it as its parent")]
    Child(TableName),
}

/// A variant that holds only text has it from the check that found the settings and positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Reason {
    // The premises.
    #[error("{0}")]
    OtherHistory(String),
    #[error("{0}")]
    NoMirror(String),
    #[error("{0}")]
    Filtered(String),
    #[error(
        "this server does not show its replicate-rewrite-db rules, so a table of the same name \
         may be another table; look in its option files and its command line, and give each \
         rule as --replicate-rewrite-db 'FROM->TO', or give --replicate-rewrite-db none"
    )]
    HiddenRewrites,
    #[error(
        "replicate-rewrite-db merges {one} and {other} into {local}, so no single table of the \
         source says what it should contain; leave it out with --ignore-tables {}",
        .local.as_argument()
    )]
    MergedTables {
        one: TableName,
        other: TableName,
        local: TableName,
    },
    #[error(
        "the replica has several sources, and this row may have come from another one; look for \
         it there, and if none has it, delete it on the replica after `SET sql_log_bin = 0;`"
    )]
    MayBeOfOtherSource,
    #[error(
        "binlog-do-db or binlog-ignore-db on the source may keep this table from the replica; \
         with {0} the account there can tell, so grant that and run again"
    )]
    MayBeUnlogged(String),

    // The binlog.
    #[error("{0}")]
    UnreadableBinlog(String),
    #[error(
        "the source no longer has its binlog from {from} to {start}, which went unchecked. If the \
         replica has yet to fetch that part, run `st-replication-patcher rejoin --dry-run`; \
         otherwise `st-replication-patcher verify` checks every row"
    )]
    PurgedRange { from: Position, start: Position },
    #[error(
        "it cannot be read, so the transactions from {from} to {resumption} went unchecked; \
         `st-replication-patcher verify` checks every row"
    )]
    UnreadableRange {
        from: Position,
        resumption: Position,
    },
    #[error(
        "the source has purged {file}, and its binlog now begins at {oldest}. If the files are \
         archived, add them with --binlog-dir DIR. Otherwise run `st-replication-patcher verify \
         --repair`, or `st-replication-patcher rejoin --dry-run` if the SQL thread is stopped in \
         that file"
    )]
    PurgedFile { file: Arc<str>, oldest: Arc<str> },
    #[error(
        "the source's binlog has no event that matches this error's position, GTID, table and \
         kind, as after a binlog reset or a failover. Run `st-replication-patcher verify \
         --repair`, which finds the rows without it; then copy the error's line from the error \
         log into the patch log (--patch-log), so that later runs ignore it"
    )]
    NoMatchingEvent,
    #[error(
        "the event that ends at {place} lacks the key of {name}; run `SET GLOBAL binlog_row_image \
         = FULL` on the source (on a managed service, set it in the parameter group), give the \
         table the same key on both servers, and run {}",
        .name.repair_command()
    )]
    ImageLacksKey { place: Position, name: TableName },

    // The table.
    #[error(transparent)]
    Table(#[from] Refusal),
    #[error(transparent)]
    Layout(#[from] LayoutMismatch),
    #[error(transparent)]
    Definitions(#[from] Box<Disagreement>),
    #[error("{name} was dropped by {what}")]
    Dropped { name: TableName, what: Arc<str> },
    #[error("the replica has yet to apply {what}, which changes {name}")]
    DdlAhead { name: TableName, what: Arc<str> },
    #[error(
        "the rows of {name} cannot be identified after {what}; compare the whole table instead, \
         with {}",
        .name.repair_command()
    )]
    LostAcrossDdl { name: TableName, what: Arc<str> },
    #[error(
        "an ALTER TABLE has changed the key of {0} since; compare the whole table instead, with \
         {command}",
        command = .0.repair_command()
    )]
    KeyAltered(TableName),
    #[error(
        "{0} has no key, so its rows cannot be identified after the ALTER TABLE that has changed \
         them since; compare the whole table instead, with {command}",
        command = .0.repair_command()
    )]
    AlteredWithoutKey(TableName),
    #[error(
        "the sequence {name} has {column} {replica_has} on the replica and {source_has} on the \
         source; before the replica is promoted, correct it there with ALTER SEQUENCE, after `SET \
         sql_log_bin = 0;`"
    )]
    SequenceDiffers {
        name: TableName,
        column: String,
        replica_has: String,
        source_has: String,
    },
    #[error(
        "the replica has no table {0}; `st-replication-patcher verify --repair --repair-schema \
         --tables {table}` creates it",
        table = .0.as_argument()
    )]
    NotOnReplica(TableName),
    #[error("{0}; grant SELECT on it, or leave it out with --ignore-tables")]
    SelectDenied(String),
    #[error(
        "the source has no table {0}, and its binlog shows no DROP or RENAME of it; if only the \
         replica is meant to have it, add --ignore-tables {table}",
        table = .0.as_argument()
    )]
    NotOnSource(TableName),
    #[error("a table was altered while its rows were being checked")]
    AlteredMeanwhile,
    #[error("the replica has just applied {0}")]
    DdlApplied(Arc<str>),
    #[error("the replica may be applying {0}")]
    DdlUnderWay(Arc<str>),

    // The proof.
    #[error(transparent)]
    Unproven(#[from] Doubt),
    #[error(
        "the replica does not show exactly which transactions it has applied, and one that it may \
         have applied changes this row. Run again when the SQL thread is idle. For an exact \
         position, set relay_log_info_repository=TABLE on MySQL 5.7, \
         replica_preserve_commit_order=ON with parallel workers, and give the account SELECT on \
         mysql.*"
    )]
    PositionInDoubt,
    #[error("the replica's position was changed while its rows were being checked")]
    PositionChanged,
    #[error(
        "the source's row differs from its own binlog, so it was changed with sql_log_bin=0; if \
         the source's present row is the right one, add --trust-upstream"
    )]
    SourceChangedOffLog,
    #[error(
        "--trust-upstream takes the source's present row only once the replica has applied all \
         changes of that row"
    )]
    TrustedLater,
    #[error(
        "the binlog has no full image of the row, and {table} uses {engine} on the source, so a \
         SELECT there may show a statement that is not logged yet; set binlog_format=ROW there, and \
         have its clients connect again"
    )]
    LoggedLate { table: TableName, engine: String },
    #[error("its XA transaction is prepared, and neither committed nor rolled back")]
    XaPrepared,
    #[error("the replica has not committed the failed transaction yet")]
    NotCommitted,
    #[error("the replica is applying transactions faster than this run can read them")]
    ReplicaReadsFaster,
    #[error("the SQL thread reached the row while it was being checked")]
    ApplierReachedRow,
    #[error(
        "a transaction that the SQL thread may have open deletes the row or changes its unique values"
    )]
    ApplierMayHaveRow,
    #[error("the SQL thread may be in the middle of a transaction that changes the row")]
    ApplierAtRow,

    // A proof that is not the usual one.
    #[error("as a SELECT on the source shows; the binlog has no full row image for it")]
    BySelect,
    #[error("as the source shows after {0}")]
    BySourceBeyond(Arc<str>),
    #[error(
        "by its row image alone, as the source may have changed the row since, through {0}; no \
         action is needed, and `st-replication-patcher verify` can confirm it later"
    )]
    ByImage(Arc<str>),
    #[error(
        "the table has no key; copies of the row: {had} on the replica, which should have {wanted}"
    )]
    Copies { had: u64, wanted: u64 },
    #[error("as a SELECT on the source shows, which --trust-upstream prefers to the binlog")]
    ByTrustedSelect,

    // Other rows.
    #[error(
        "the replica's row with {0} has a unique value that this row needs, and was refused; do \
         what that row's line says, and run again"
    )]
    HolderRefused(String),
    #[error("the replica's row with {0} has a unique value that this row needs, and is deferred")]
    HolderDeferred(String),
    #[error(
        "the replica's row with {0} is right, yet has a unique value that this row needs; compare \
         the unique keys in SHOW CREATE TABLE on both servers"
    )]
    HolderIsRight(String),
    #[error("{0}, and that row was refused; do what its line says, and run again")]
    RelativeRefused(Relative),
    #[error("{0}, and that row is not yet repaired")]
    RelativePending(Relative),
    #[error("{0}, and which row that is cannot be told until the replica has caught up")]
    ParentInDoubt(Relative),
    #[error("{0}, and {1}")]
    RelativeUnknown(Relative, Arc<Reason>),
    #[error(
        "that table is not replicated from one table of the source; correct its row by hand after \
         `SET sql_log_bin = 0;`, and run again"
    )]
    RelativeNotReplicated,
    #[error(
        "binlog-do-db or binlog-ignore-db on the source keeps that table from the replica; \
         correct its row by hand after `SET sql_log_bin = 0;`, and run again"
    )]
    RelativeNotLogged,
    #[error("--tables or --ignore-tables leaves that table out; run again with it included")]
    RelativeLeftOut,
    #[error(
        "the source does not have it either; run again once the replica has caught up. If the \
         source has this row without a parent, copy it after `SET sql_log_bin = 0, \
         foreign_key_checks = 0;`"
    )]
    ParentNotOnSource,
    #[error(
        "the cascade that the SQL thread skipped would have given that row another key, under \
         which the source has no row now; run `st-replication-patcher verify --repair \
         --allow-inbound-fks`"
    )]
    CascadeLost,

    // The guards.
    #[error(transparent)]
    Guard(#[from] GuardRefusal),
    #[error("on the {role}, {refusal}")]
    GuardOn { role: Role, refusal: GuardRefusal },
    #[error(
        "the patch log (--patch-log) excludes an error that names this row, because `undo` took \
         its repair back or somebody pasted it there, so the row is left alone. If that is meant, \
         there is nothing to do; to have the row repaired, delete that error's lines there"
    )]
    Excluded,
    #[error("{0}")]
    LocalWritesUnknown(String),
    #[error(
        "{0}, and its binlog shows that somebody else wrote this row. Compare the row on both \
         servers; if the source's is right, copy it after `SET sql_log_bin = 0;`"
    )]
    WrittenLocally(LocalWriteRisk),
    #[error(
        "the table has no key, and the copies of this row differ in columns that only the replica \
         has; delete those that you do not need, after `SET sql_log_bin = 0;`"
    )]
    CopiesDiffer,
    #[error(
        "replicate-rewrite-db has a rule for {0}, which the server would apply to the repair's row \
         events too; use the proxy with --repair-on stream"
    )]
    EventsRewritten(Arc<str>),
    #[error(
        "the table has an index on a virtual column, or a stored one that only the replica has, and \
         only MySQL from 8.0.33 on and MariaDB from 11.8 on compute those for a row event; {0}"
    )]
    GeneratedColumns(&'static str),
    #[error(
        "the replica may have the same row under another spelling of its key, with values in \
         columns that only the replica has; update its key to the source's spelling, after `SET \
         sql_log_bin = 0;`"
    )]
    RespelledKey,
    #[error(
        "it differs only in columns that have more precision or length on the replica than on the \
         source, where a replicated statement can rightly store another value; give those columns \
         the same type on both servers"
    )]
    MayBeFiner,
    #[error("repairs are paused; run RESUME on the console to let them go on")]
    Paused,
    #[error(
        "both replication threads have been stopped, as for a backup or a reload, so nothing is \
         repaired until one is started; to repair it now, run once without --follow"
    )]
    ReplicationStopped,

    // The write.
    #[error("another session holds a lock on the row or its table ({0})")]
    Locked(String),
    #[error("{text}")]
    Server { code: u16, text: String },
    #[error("{0}")]
    ReadOnly(String),
    #[error("{0}")]
    Denied(String),
    #[error(
        "after the write, {table} had {found} copies of a row and not {wanted}, so the write was \
         rolled back; if that happens again, compare SHOW CREATE TABLE on both servers"
    )]
    OtherCount {
        table: TableName,
        found: u64,
        wanted: u64,
    },
    #[error("the row changed while it was being checked")]
    RowChanged,
    #[error(
        "the server stored another value in {columns}, so the write was rolled back; compare SHOW \
         CREATE TABLE {} on both servers",
        .table.quoted()
    )]
    StoredOtherValue { table: TableName, columns: String },
    #[error(
        "the server did not store the row under its key, so the write was rolled back; compare \
         SHOW CREATE TABLE {} on both servers",
        .table.quoted()
    )]
    NotStored { table: TableName },
    #[error(
        "it was written, and must be checked again once the replica has applied a transaction \
         that touches it"
    )]
    Unverified,
    #[error(
        "its COMMIT got no answer, so it may or may not have been written; its old row is saved. \
         Run again to find out"
    )]
    CommitUnanswered,
    #[error("it was written, but is not known to be right: {0}")]
    WrittenBut(Box<Reason>),
    #[error("it was written, and the run ended before it was checked again; run again to check it")]
    WrittenAndLeft,

    // `--repair-on upstream`.
    #[error("{0}")]
    UnsafeUpstream(String),
    #[error(
        "the replica lacks the row and does not skip error 1032, so the source's delete would \
         stop it; use --repair-on local"
    )]
    DeleteWouldStopReplica,
    #[error(
        "it was rewritten on the source, and the replica has applied that, yet still has it \
         wrong; use --repair-on local"
    )]
    RewriteDidNotHelp,
    #[error("the source has no table {0} any more")]
    DroppedOnSource(TableName),
    #[error(
        "only the replica has this row, or one that is in its way, and the source cannot log \
         the delete of a row that it lacks; use --repair-on local"
    )]
    OnlyOnReplica,
    #[error("the source has deleted the row since")]
    DeletedOnSource,
    #[error(
        "the replica has yet to apply changes of the row, which a write in another GTID domain \
         could overtake"
    )]
    PendingInOtherDomain,
    #[error(
        "another row of the replica has one of its present unique values, so the insert could \
         stop the SQL thread"
    )]
    InsertWouldStopReplica,
    #[error("the source's row changed while it was being checked")]
    SourceRowChanged,

    // Errors, and `--resume`.
    #[error("{0}")]
    UnreadableRecord(&'static str),
    #[error(
        "this worker only gave up because another had failed, and that error cannot be seen; run \
         `st-replication-patcher --resume`, or give the error log with --log-error, or grant \
         SELECT on performance_schema.*"
    )]
    OtherWorkerFailed,
    #[error(
        "it was logged as a statement, which names no rows. If the SQL thread is stopped on it, \
         run `st-replication-patcher rejoin --dry-run`; if it was skipped, run \
         `st-replication-patcher verify --repair`. binlog_format=ROW on the source prevents such \
         errors"
    )]
    StatementEvent,
    #[error(
        "this text gives neither a binlog position nor a GTID; give the replica's error log with \
         --log-error, or use --audit"
    )]
    PasteWithoutPosition,
    #[error(
        "its record gives neither a binlog position nor a GTID; add the log that comes before \
         it with --log-error, or use --audit"
    )]
    RecordWithoutPosition,
    #[error("{since}{reason}")]
    PastStop { since: String, reason: Box<Reason> },
    #[error("some of the changes that the replica has yet to apply to it are unchecked: {0}")]
    BacklogUnchecked(Arc<Reason>),

    // Modes with reasons of their own.
    #[error(transparent)]
    Proxy(#[from] ProxyReason),
    #[error(transparent)]
    Undo(#[from] UndoReason),
}

impl Reason {
    /// The same for two reasons that differ only in their keys, names and positions.
    pub fn kind(&self) -> impl Hash + Eq + use<> {
        let mut inner = self;
        while let Self::RelativeUnknown(_, next)
        | Self::Proxy(ProxyReason::RowsPassedOn(next))
        | Self::BacklogUnchecked(next) = inner
        {
            inner = next;
        }
        let detail = match inner {
            Self::Table(it) => Detail::Table(discriminant(it)),
            Self::Unproven(it) => Detail::Doubt(discriminant(it)),
            Self::Guard(refusal) | Self::GuardOn { refusal, .. } => Detail::Guard(refusal.kind()),
            Self::Server { code, .. } => Detail::Server(*code),
            Self::UnreadableRecord(why) => Detail::Record(why),
            Self::Proxy(it) => Detail::Proxy(discriminant(it)),
            Self::Undo(it) => Detail::Undo(discriminant(it)),
            _ => Detail::None,
        };
        (discriminant(self), discriminant(inner), detail)
    }
}

/// What tells apart the kinds within one variant of [`Reason`].
#[derive(PartialEq, Eq, Hash)]
enum Detail<GuardKind> {
    None,
    Table(Discriminant<Refusal>),
    Doubt(Discriminant<Doubt>),
    Guard(GuardKind),
    Server(u16),
    Record(&'static str),
    Proxy(Discriminant<ProxyReason>),
    Undo(Discriminant<UndoReason>),
}
