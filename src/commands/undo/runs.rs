//! The runs in the state directory.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;

use crate::commands::print;
use crate::model::Identity;
use crate::record::{RunFile, StateDir, WriteTarget};
use crate::report::{Exit, Format, printable};

/// The run of this name, or for `last` the latest repair of this replica.
pub fn find(
    state: &StateDir,
    wanted: &str,
    is_own: impl Fn(&str) -> bool,
    identity: &Identity,
    channel: Option<&str>,
) -> Result<RunFile> {
    let is_last = wanted == "last";
    let mut hint = None;
    for path in RunFile::list(state)?.iter().rev() {
        if !is_last && path.file_stem() != Some(wanted.as_ref()) {
            continue;
        }
        let Some(run) = RunFile::open(path)? else {
            continue;
        };
        let scope = &run.header.scope;
        let is_candidate = channel.is_none_or(|channel| channel.to_lowercase() == scope.channel)
            && run.header.target != WriteTarget::Undo;
        if !is_last || (is_candidate && is_own(&scope.replica)) {
            return Ok(run);
        }
        if is_candidate && hint.is_none() {
            hint = if_renamed(&scope.replica, identity);
        }
    }
    let which = if is_last { "of this replica" } else { wanted };
    bail!(
        "{} has no run {which}; `st-replication-patcher undo` lists the runs, and --state-dir \
         names another folder{}",
        state.path().display(),
        hint.unwrap_or_default()
    )
}

/// A further sentence, if `owner` may be this server under an earlier host name.
pub fn if_renamed(owner: &str, identity: &Identity) -> Option<String> {
    owner.contains(&identity.without_host()).then(|| {
        format!(
            ". Only if you know this to be the same server and data under a new host name, add \
             --former-identity {owner}"
        )
    })
}

/// Lists every run, oldest first. A file that cannot be read does not hide the others.
pub fn list(state: &StateDir, format: Format) -> Result<Exit> {
    let (mut lines, mut exit) = (Vec::new(), Exit::Clean);
    for path in RunFile::list(state)? {
        match describe(&path, format) {
            Ok(line) => lines.extend(line),
            Err(error) => {
                tracing::error!("{error:#}");
                exit = Exit::Failed;
            }
        }
    }
    match format {
        Format::Json => lines.push(json!({ "type": "summary", "runs": lines.len() }).to_string()),
        Format::Text if lines.is_empty() => {
            lines.push(format!(
                "No run has saved rows in {}.",
                state.path().display()
            ));
        }
        Format::Text => lines.insert(
            0,
            columns(["RUN (UTC)", "WROTE", "ROWS", "REPLICA", "TABLES"]),
        ),
    }
    print((lines.join("\n") + "\n").as_bytes())?;
    Ok(exit)
}

fn describe(path: &Path, format: Format) -> Result<Option<String>> {
    const TABLES_SHOWN: usize = 5;
    let Some(run) = RunFile::open(path)? else {
        return Ok(None);
    };
    let (header, summary) = (&run.header, run.summary()?);
    if format == Format::Json {
        let tables = summary.tables.iter();
        let tables = tables.map(|table| json!({ "schema": table.schema, "table": table.name }));
        let record = json!({
            "type": "run",
            "run": header.run,
            "started": header.started,
            "replica": header.scope.replica,
            "channel": header.scope.channel,
            "target": header.target,
            "rows": summary.rows,
            "tables": tables.collect::<Vec<_>>(),
            "saved_rows": path.to_string_lossy(),
            "bytes": run.size(),
        });
        return Ok(Some(record.to_string()));
    }
    let tables = summary.tables.iter().take(TABLES_SHOWN);
    let mut tables: Vec<String> = tables.map(ToString::to_string).collect();
    if summary.tables.len() > TABLES_SHOWN {
        tables.push(format!("{} more", summary.tables.len() - TABLES_SHOWN));
    }
    let replica = match header.scope.channel.as_str() {
        "" => header.scope.replica.clone(),
        channel => format!("{} '{channel}'", header.scope.replica),
    };
    Ok(Some(columns([
        header.run.as_str(),
        &header.target.to_string(),
        &summary.rows.to_string(),
        &replica,
        &tables.join(", "),
    ])))
}

fn columns([run, target, rows, replica, tables]: [&str; 5]) -> String {
    printable(&format!(
        "{run:<22}  {target:<8}  {rows:>8}  {replica:<36}  {tables}"
    ))
}
