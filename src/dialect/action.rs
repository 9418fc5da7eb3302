//! What the tool does on a server, and the privileges that it takes.

use super::Dialect;

/// Something that the tool does on a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    ReadBinlog,
    ListBinlogs,
    ReadReplicaStatus,
    ReadRows,
    WriteRows,
    /// `BINLOG '...'`.
    RunRowEvents,
    LockTables,
    /// See every trigger and foreign key.
    SeeCatalog,
    /// `SET sql_log_bin=0`.
    SkipBinlog,
    WriteUnderReadOnly,
    StartApplier,
    /// `RESET REPLICA`.
    ResetReplica,
    /// DDL on the replica, for `--repair-schema`.
    ChangeSchema,
    SetGlobal,
    ChooseBinlogFormat,
}

impl Action {
    /// Completes "the account cannot ...".
    pub fn purpose(self) -> &'static str {
        match self {
            Self::ReadBinlog => "read the binlog",
            Self::ListBinlogs => "list the binlogs",
            Self::ReadReplicaStatus => "read the replication status",
            Self::ReadRows => "read rows",
            Self::WriteRows => "write rows",
            Self::RunRowEvents => "write rows as row events",
            Self::LockTables => "lock tables that have no transactions",
            Self::SeeCatalog => "see all triggers and foreign keys",
            Self::SkipBinlog => "set sql_log_bin=0",
            Self::WriteUnderReadOnly => "write under read_only",
            Self::StartApplier => "start the SQL thread",
            Self::ResetReplica => "reset the replication channel",
            Self::ChangeSchema => "change definitions",
            Self::SetGlobal => "set global variables",
            Self::ChooseBinlogFormat => "log its writes as full row images",
        }
    }
}

impl Dialect {
    /// Whether `SUPER` still stands in for the privileges of an action.
    pub fn super_permits(self, action: Action) -> bool {
        match action {
            Action::WriteUnderReadOnly => !self.mariadb_since(10, 11, 0),
            Action::ListBinlogs
            | Action::ReadReplicaStatus
            | Action::SkipBinlog
            | Action::SetGlobal
            | Action::ChooseBinlogFormat
            | Action::RunRowEvents
            | Action::StartApplier => !self.mariadb_since(11, 0, 0),
            Action::ReadBinlog
            | Action::ReadRows
            | Action::WriteRows
            | Action::SeeCatalog
            | Action::ResetReplica
            | Action::ChangeSchema
            | Action::LockTables => false,
        }
    }

    /// The tables of the `mysql` schema in which the applier records its progress.
    pub fn applier_tables(self) -> &'static [&'static str] {
        if self.is_mariadb() {
            &["gtid_slave_pos"]
        } else {
            &["slave_relay_log_info", "slave_worker_info"]
        }
    }

    /// The global privileges that permit an action, as `GRANT` spells them.
    pub fn privileges(self, action: Action) -> &'static [&'static str] {
        let split_super = self.mariadb_since(10, 5, 9);
        let dynamic = self.mysql_since(8, 0, 14);
        match action {
            Action::ReadBinlog => &["REPLICATION SLAVE"],
            Action::ListBinlogs if split_super => &["BINLOG MONITOR"],
            Action::ReadReplicaStatus if split_super => &["SLAVE MONITOR"],
            Action::ListBinlogs | Action::ReadReplicaStatus => &["REPLICATION CLIENT"],
            Action::ReadRows => &["SELECT"],
            Action::WriteRows => &["INSERT", "UPDATE", "DELETE"],
            Action::LockTables => &["LOCK TABLES"],
            Action::ResetReplica => &["RELOAD"],
            Action::ChangeSchema => &[
                "CREATE",
                "ALTER",
                "DROP",
                "REFERENCES",
                "TRIGGER",
                "LOCK TABLES",
            ],
            Action::RunRowEvents if split_super => &["BINLOG REPLAY"],
            Action::RunRowEvents if dynamic => &["BINLOG_ADMIN"],
            Action::SeeCatalog if self.is_mariadb() => &["PROCESS"],
            Action::SeeCatalog => &["PROCESS", "TRIGGER"],
            Action::SkipBinlog | Action::ChooseBinlogFormat if split_super => &["BINLOG ADMIN"],
            Action::SkipBinlog | Action::ChooseBinlogFormat if dynamic => {
                &["SESSION_VARIABLES_ADMIN"]
            }
            Action::SetGlobal if dynamic => &["SYSTEM_VARIABLES_ADMIN"],
            Action::WriteUnderReadOnly if split_super => &["READ_ONLY ADMIN"],
            Action::WriteUnderReadOnly if dynamic => &["CONNECTION_ADMIN"],
            Action::StartApplier if split_super => &["REPLICATION SLAVE ADMIN"],
            Action::StartApplier if dynamic => &["REPLICATION_SLAVE_ADMIN"],
            Action::SkipBinlog
            | Action::ChooseBinlogFormat
            | Action::SetGlobal
            | Action::WriteUnderReadOnly
            | Action::RunRowEvents
            | Action::StartApplier => &["SUPER"],
        }
    }
}
