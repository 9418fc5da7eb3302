//! Results for programs. Fields may be added, but never removed or changed.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::summary::Counts;
use super::{CommitResult, Outcome, RowReport, Subject, Summary, shown_cells};
use crate::reason::Reason;
use crate::rule::Held;
use crate::table::{Column, Table, TableName};

/// There is one for each repaired row, so it is written without building a [`Value`].
#[derive(Serialize)]
struct RowLine<'a> {
    action: Option<&'static str>,
    columns: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<Value>,
    key: Map<String, Value>,
    outcome: &'static str,
    reason: Option<String>,
    schema: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    select: Option<Value>,
    table: &'a str,
    r#type: &'static str,
    write: Option<&'static str>,
}

pub fn row<'a>(row: &'a RowReport<'_>, commit: Option<CommitResult>) -> impl Serialize + 'a {
    RowLine {
        action: row.damage.map(|damage| damage.action.name()),
        columns: row.column_names(),
        image: row.contradiction.map(|it| values(row.table, &it.image)),
        key: row.table.key_json(row.key),
        outcome: row.outcome.name(),
        reason: row.reason.map(Reason::to_string),
        schema: &row.table.name.schema,
        select: row.contradiction.map(|it| values(row.table, &it.select)),
        table: &row.table.name.name,
        r#type: "row",
        write: commit.map(CommitResult::name),
    }
}

fn values(table: &Table, held: &Held) -> Value {
    let member = |(column, cell): (&Column, _)| (column.name.clone(), column.json(cell));
    (held.as_ref()).map_or(Value::Null, |row| {
        shown_cells(table, row).map(member).collect()
    })
}

pub fn unsettled(subject: &Subject<'_>, outcome: Outcome, reason: &Reason) -> Value {
    let mut record = match subject {
        Subject::Error(error) => json!({
            "type": "error",
            "code": error.code,
            "table": error.table,
            "file": error.file,
            "end_log_pos": error.end_log_pos,
            "gtid": error.gtid.map(|gtid| gtid.to_string()),
            "subject": error.origin.to_string(),
        }),
        Subject::Table(table) => {
            json!({ "type": "table", "schema": table.schema, "table": table.name })
        }
        Subject::Other(what) => json!({ "type": "error", "subject": what }),
    };
    record["outcome"] = outcome.name().into();
    record["reason"] = reason.to_string().into();
    record
}

#[derive(Serialize)]
struct OfReplica<'a, J> {
    replica: &'a str,
    #[serde(flatten)]
    line: J,
}

pub fn of_replica(replica: Option<&str>, line: impl Serialize) -> String {
    match replica {
        Some(replica) => serde_json::to_string(&OfReplica { replica, line }),
        None => serde_json::to_string(&line),
    }
    .expect("every key is a string")
}

pub fn notice(message: &str) -> Value {
    json!({ "type": "notice", "message": message })
}

pub fn summary(summary: &Summary) -> Value {
    let of_table = |(table, of_table): (&TableName, &Counts)| {
        with_counts(
            json!({ "schema": table.schema, "table": table.name }),
            of_table,
        )
    };
    let errors = &summary.errors;
    let without_fixer: Map<String, Value> = errors
        .without_fixer
        .iter()
        .map(|(code, count)| (code.to_string(), (*count).into()))
        .collect();
    let mut record = json!({
        "type": "summary",
        "dry_run": summary.dry_run,
        "tables": summary.tables.iter().map(of_table).collect::<Vec<_>>(),
        "errors": {
            "examined": errors.examined,
            "already_handled": errors.already_handled,
            "excluded": errors.excluded,
            "filtered_out": errors.filtered_out,
            "without_fixer": without_fixer,
        },
        "writes": {
            "committed": summary.writes.committed,
            "unknown": summary.writes.unknown,
        },
        "run": summary.saved.as_ref().map(|(run, _)| run.as_str()),
        "saved_rows": summary.saved.as_ref().map(|(_, path)| path.to_string_lossy()),
        "undone": summary.undone,
        "warnings": summary.warnings,
        "remarks": summary.remarks,
    });
    if let Some(verdict) = &summary.verdict {
        record["verified"] = verdict.json();
    }
    with_counts(record, &summary.total)
}

fn with_counts(mut record: Value, counts: &Counts) -> Value {
    for outcome in Outcome::ALL {
        record[outcome.name()] = counts.of(outcome).into();
    }
    record
}
