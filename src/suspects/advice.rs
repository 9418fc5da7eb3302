//! What to tell the operator about a stop that this tool does not get through.

use protocol::Gtid;

use crate::dialect::Dialect;
use crate::quote;
use crate::suspects::error_log::{ErrorRecord, EventKind};

/// Both flavours' numbers for a failure, its likely cause, and what to do before the next start.
/// `{replica}` stands for the first word of a variable's name.
#[rustfmt::skip]
const CAUSES: &[(&[u16], &str)] = &[
    (&[3, 28, 1021, 1114],
     "A disk or a table is full. Free space in the data directory and in tmpdir; for a MEMORY table, raise \
      max_heap_table_size and run `SET sql_log_bin = 0; ALTER TABLE {table} ENGINE = MEMORY;`"),
    (&[126, 144, 145, 1034, 1194, 1195, 1712],
     "A table or an index is damaged. Run `SET sql_log_bin = 0; CHECK TABLE {table};`, then \
      `REPAIR TABLE {table};` for MyISAM and Aria or `ALTER TABLE {table} FORCE;` for InnoDB, and \
      afterwards `st-replication-patcher verify --repair`"),
    (&[1053, 1317, 1927],
     "The SQL thread was killed, or the server shut down, in mid-transaction. Nothing needs \
      changing, but if the table's engine is not transactional, run `st-replication-patcher \
      verify --repair` afterwards"),
    (&[1044, 1045, 1142, 1143, 1227],
     "The channel's PRIVILEGE_CHECKS_USER lacks a privilege. Grant the one that is named, after `SET sql_log_bin = 0;`"),
    (&[1153, 1301],
     "A value is larger than the replica allows. Run \
      `SET GLOBAL max_allowed_packet = 1073741824, GLOBAL {replica}_max_allowed_packet = 1073741824;`"),
    (&[1197, 1705],
     "The transaction does not fit in the replica's binlog cache. Run \
      `SET GLOBAL max_binlog_cache_size = DEFAULT, GLOBAL max_binlog_stmt_cache_size = DEFAULT;`"),
    (&[1864],
     "An event does not fit in a worker's queue. Run `SET GLOBAL {replica}_pending_jobs_size_max = 1073741824;`"),
    (&[1665, 1666],
     "The replica's binlog_format cannot log this event. Run `SET GLOBAL binlog_format = ROW;`"),
    (&[1526, 1748],
     "The replica's table lacks a partition that the source's has. Compare `SHOW CREATE TABLE {table};` on both, and run \
      `SET sql_log_bin = 0; ALTER TABLE {table} ADD PARTITION (...);`"),
    (&[1048, 1264, 1265, 1364, 1366, 1406, 3819, 4025],
     "A column or a CHECK constraint is stricter on the replica. Compare `SHOW CREATE TABLE {table};` on both, and alter \
      the replica's after `SET sql_log_bin = 0;`"),
    (&[1449],
     "The definer of a trigger, view or routine has no account on the replica. Copy what `SHOW CREATE USER` and \
      `SHOW GRANTS` give for it on the source, after `SET sql_log_bin = 0;`"),
    (&[1064, 1115, 1273, 1286],
     "The source has syntax, a collation or an engine that the replica lacks. Upgrade the replica or install the plugin; \
      or run an equivalent statement after `SET sql_log_bin = 0;`, and {skip}"),
    (&[1950],
     "A write on the replica has taken this GTID's number. `st-replication-patcher rejoin \
      --dry-run` shows what it wrote, and `st-replication-patcher rejoin --discard-errant` takes \
      it back. To keep it, run `SET GLOBAL gtid_strict_mode = OFF;`"),
    (&[1781, 1782, 1783],
     "The servers differ in gtid_mode. Compare `SELECT @@gtid_mode;` on both, and bring the replica's to the source's, \
      one step at a time"),
    (&[1590, 13119],
     "The source has made changes that it could not log, and its error log says which. \
      `st-replication-patcher rejoin` copies them. To go on by hand, {skip}"),
];

const STATEMENT: &str = "It was logged as a statement, which names no rows, and found other data \
                         than on the source. Run `SET GLOBAL binlog_format = ROW;` on the source \
                         to keep that from recurring. Then run `st-replication-patcher rejoin \
                         --dry-run` to see how it would bring the replica back, and \
                         `st-replication-patcher rejoin`. To go on by hand, {skip}";

const UNKNOWN: &str = "This tool knows no cause for that code; the replica's error log may say more. Remove the \
     cause after `SET sql_log_bin = 0;`, or as a last resort {skip}";

/// Whether only a new position gets the SQL thread past this error: it has no cause on the replica
/// but the data.
pub fn needs_new_position(error: &ErrorRecord) -> bool {
    const INCIDENT: [u16; 2] = [1590, 13119];
    const LOCK_CONFLICT: [u16; 2] = [1205, 1213];
    /// A statement can compute such values from wrong rows.
    const BAD_VALUE: [u16; 7] = [1048, 1264, 1265, 1366, 1406, 3819, 4025];
    let code = &error.code;
    let has_other_cause = LOCK_CONFLICT.contains(code)
        || (CAUSES.iter()).any(|(codes, _)| codes.contains(code) && !BAD_VALUE.contains(code));
    INCIDENT.contains(code) || (error.event == Some(EventKind::Query) && !has_other_cause)
}

/// The IO thread's errors for a source that cannot send what it asks for.
pub const CANNOT_SEND: [u16; 2] = [1236, 13114];

/// `gtid` is that of the failed transaction, if it has one.
pub fn for_applier(error: &ErrorRecord, gtid: Option<Gtid>, dialect: Dialect) -> String {
    let known = CAUSES.iter().find(|(codes, _)| codes.contains(&error.code));
    let text = match known {
        _ if error.event == Some(EventKind::Query) && needs_new_position(error) => STATEMENT,
        Some((_, text)) => text,
        None => UNKNOWN,
    };
    // Either part of the printed name may itself hold a dot.
    let names = error.table.as_deref().and_then(|it| it.split_once('.'));
    let table = match names.filter(|(_, name)| !name.contains('.')) {
        Some((schema, name)) => [schema, name].map(quote::identifier).join("."),
        None => "db.table".to_owned(),
    };
    let mut advice = text
        .replace("{replica}", dialect.variable_prefix())
        .replace("{skip}", &skip(error, gtid, dialect))
        .replace("{table}", &table);
    if let Some(service) = dialect.service.filter(|_| advice.contains("SET GLOBAL")) {
        let settings = service.settings();
        advice += &format!(". On {service}, set global variables in the {settings}");
    }
    advice
}

pub fn skip(error: &ErrorRecord, gtid: Option<Gtid>, dialect: Dialect) -> String {
    let skip = match gtid {
        _ if let Some(service) = dialect.service => {
            format!("{};", service.skip_error(&error.channel))
        }
        Some(Gtid::MySql(gtid)) => {
            format!("SET gtid_next = '{gtid}'; BEGIN; COMMIT; SET gtid_next = AUTOMATIC;")
        }
        _ if dialect.is_mariadb() && !error.channel.is_empty() => format!(
            "SET default_master_connection = {}; SET GLOBAL sql_slave_skip_counter = 1;",
            quote::string(&error.channel)
        ),
        _ => format!(
            "SET GLOBAL sql_{}_skip_counter = 1;",
            dialect.variable_prefix()
        ),
    };
    let otherwise = match dialect.is_mariadb() && dialect.service.is_none() {
        true => " (on error 1966, stop both threads and put its GTID into gtid_slave_pos)",
        false => "",
    };
    format!(
        "skip the whole transaction with `{skip}`{otherwise}, and once the replica has caught up, \
         repair its rows with `st-replication-patcher verify --repair`"
    )
}

/// For an error of the IO thread.
pub fn for_receiver(code: u16) -> &'static str {
    match code {
        code if CANNOT_SEND.contains(&code) => {
            "The source cannot send what the replica asks for: that binlog is purged, reset or \
             damaged, or the replica has GTIDs that the source lacks. `st-replication-patcher \
             rejoin --dry-run` says which, and how `rejoin` would bring the replica back"
        }
        1045 | 2061 => {
            "The source rejects the replication account. Check its password, its host and its \
             need for TLS"
        }
        1593 | 13117 => "Two servers may share a server_id or a server_uuid. Give each its own",
        1595 | 13122 => "The relay log cannot be written. Free space on its disk",
        _ => "Check that the source is up, and can be reached from the replica's host",
    }
}
