//! The console's statements.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::monitor::{Monitor, RowNote};

pub const USAGE: &str = "this console knows SHOW STATUS, SHOW REPAIRS [LIMIT n], \
                         SHOW PENDING [LIMIT n], PAUSE and RESUME";

pub enum Reply {
    Done,
    Unknown,
    Rows {
        columns: &'static [&'static str],
        rows: Vec<Vec<String>>,
    },
}

pub fn run(query: &str, monitor: &Monitor) -> Reply {
    let query = query.to_ascii_uppercase().replace(';', " ");
    let words: Vec<_> = query.split_whitespace().collect();
    let (words, limit) = match &words[..] {
        [words @ .., "LIMIT", limit] => match limit.parse() {
            Ok(limit) => (words, limit),
            Err(_) => return Reply::Unknown,
        },
        words => (words, usize::MAX),
    };
    match words {
        ["SHOW", "STATUS"] | ["SHOW", "GLOBAL", "STATUS"] => Reply::Rows {
            columns: &["Variable_name", "Value"],
            rows: status(monitor),
        },
        ["SHOW", "REPAIRS"] => Reply::Rows {
            columns: &["Time", "Schema", "Table", "Key", "Action", "Columns"],
            rows: listed(&monitor.state().repairs, limit),
        },
        ["SHOW", "PENDING"] => Reply::Rows {
            columns: &["Time", "Schema", "Table", "Key", "Outcome", "Reason"],
            rows: listed(&monitor.state().pending, limit),
        },
        [switch @ ("PAUSE" | "RESUME")] => {
            monitor.set_paused(*switch == "PAUSE");
            Reply::Done
        }
        // Clients send these by themselves. MySQL's also sends `select $$`, and needs its error.
        ["SELECT", "@@VERSION_COMMENT"] => Reply::Rows {
            columns: &["@@version_comment"],
            rows: vec![vec![format!("({USAGE})")]],
        },
        ["SET", "NAMES", ..] => Reply::Done,
        _ => Reply::Unknown,
    }
}

fn listed<'a>(notes: impl IntoIterator<Item = &'a RowNote>, limit: usize) -> Vec<Vec<String>> {
    notes.into_iter().take(limit).map(cells).collect()
}

fn cells(note: &RowNote) -> Vec<String> {
    vec![
        format!("{:.3}", note.time),
        note.table.schema.to_string(),
        note.table.name.to_string(),
        note.key.clone(),
        note.what.to_owned(),
        note.detail.clone(),
    ]
}

fn status(monitor: &Monitor) -> Vec<Vec<String>> {
    let (state, now) = (monitor.state(), Instant::now());
    let mut rows = Vec::new();
    let mut add = |name: &str, value: &dyn ToString| {
        rows.push(vec![name.replace('-', "_"), value.to_string()]);
    };
    add("version", &env!("CARGO_PKG_VERSION"));
    add("uptime_seconds", &monitor.0.started.elapsed().as_secs());
    add(
        "health",
        &state.health(now).err().unwrap_or("ok".to_owned()),
    );
    add("paused", &if monitor.is_paused() { "yes" } else { "no" });
    if let Some(lag) = state.lag(now) {
        add("lag_seconds", &format!("{:.3}", lag.as_secs_f64()));
    }
    if let Some(is_hidden) = state.settings_hide_drift {
        add("settings_hide_drift", &u8::from(is_hidden));
    }
    add("pending_rows", &state.pending_rows);
    add("refused_rows", &state.refusals.count());

    let always = ["in-sync", "repaired", "refused", "deferred"];
    let mut outcomes = BTreeMap::from(always.map(|outcome| (outcome, 0)));
    for (outcome, rows) in state.rows.values().flatten() {
        *outcomes.entry(outcome).or_default() += rows;
    }
    for (outcome, rows) in outcomes {
        add(&format!("rows_{outcome}"), &rows);
    }
    for (code, errors) in &state.errors {
        add(&format!("errors_{code}"), errors);
    }
    for (name, _, total) in &state.counters {
        add(name, &total.get());
    }
    rows.extend(state.replicas.lines());
    rows
}
