//! An error as `name=value` fields on one line, for the patch log and for saved rows.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use crate::suspects::error_log::{ApplierAction, ErrorId, ErrorRecord, EventKind, LogLocation};

/// Appends ` name=value`. A value that could be misread is written as a JSON string.
pub fn push(line: &mut String, name: &str, value: impl Display) {
    line.extend([" ", name, "="]);
    let start = line.len();
    let _ = write!(line, "{value}");
    let is_odd =
        |c: char| !c.is_ascii_graphic() && (c.is_whitespace() || c.is_control()) || c == '"';
    if line.len() == start || line[start..].contains(is_odd) {
        let value = serde_json::Value::String(line.split_off(start));
        let _ = write!(line, "{value}");
    }
}

fn push_some(line: &mut String, name: &str, value: Option<impl Display>) {
    if let Some(value) = value {
        push(line, name, value);
    }
}

/// Appends all that tells which event failed; the caller adds the id.
pub fn push_error(line: &mut String, error: &ErrorRecord) {
    push(line, "code", error.code);
    push_some(line, "table", error.table.as_ref());
    push_some(line, "event", error.event.map(EventKind::as_str));
    push_some(line, "file", error.file.as_ref());
    let worker_file = error.worker_file.as_ref();
    let differing = worker_file.filter(|&file| Some(file) != error.file.as_ref());
    push_some(line, "worker_file", differing);
    push_some(line, "end_log_pos", error.end_log_pos);
    push_some(line, "gtid", error.gtid);
    push_some(line, "logged", error.time);
    if error.outcome == ApplierAction::Stopped {
        push(line, "applier", "stopped");
    }
}

/// Reads fields back. Unknown ones are passed over, so that a later release can add some.
pub fn parse_error(mut text: &str, channel: &str, origin: LogLocation) -> Option<ErrorRecord> {
    let (mut code, mut id) = (None, None);
    let mut error = ErrorRecord {
        id: ErrorId::default(),
        code: 0,
        event: None,
        table: None,
        file: None,
        worker_file: None,
        end_log_pos: None,
        gtid: None,
        channel: channel.into(),
        outcome: ApplierAction::Skipped,
        time: None,
        thread: None,
        truncated: false,
        is_pasted: false,
        origin,
    };
    while !text.is_empty() {
        let (name, rest) = text.trim_start().split_once('=')?;
        let (value, rest) = split_value(rest)?;
        match name {
            "id" => id = value.parse().ok(),
            "code" => code = value.parse().ok(),
            "table" => error.table = Some(value.into()),
            "event" => error.event = EventKind::from_name(&value),
            "file" => error.file = Some(value.into()),
            "worker_file" => error.worker_file = Some(value.into()),
            "end_log_pos" => error.end_log_pos = Some(value.parse().ok()?),
            "gtid" => error.gtid = Some(value.parse().ok()?),
            "logged" => error.time = Some(value.parse().ok()?),
            "applier" if value == "stopped" => error.outcome = ApplierAction::Stopped,
            _ => {}
        }
        text = rest;
    }
    (error.code, error.id) = (code?, id?);
    Some(error)
}

fn split_value(text: &str) -> Option<(Cow<'_, str>, &str)> {
    if !text.starts_with('"') {
        let (value, rest) = text.split_once(' ').unwrap_or((text, ""));
        return Some((value.into(), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let value = strings.next()?.ok()?;
    Some((value.into(), &text[strings.byte_offset()..]))
}
