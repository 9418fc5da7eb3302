//! Transactions for people to read.

use std::io::Write;

use anyhow::Result;
use protocol::{Body, Change, ErrorKind, Event, Field, Outcome, RowsEvent, RowsKind, Statement};

use super::escape::{Syntax, push_bare};
use super::json::push_time;
use super::style::TableStyle;
use super::values::FieldWriter;
use super::{Output, Printer};
use crate::statement::{Effect, classify_event};
use crate::table::{Charset, TableFilter, TableName};

/// What a password follows. MariaDB logs account statements as they were typed, and the
/// definition of a table that lives on another server holds its login.
const ACCOUNT_SECRETS: [&str; 3] = ["IDENTIFIED", "PASSWORD", "MYSQL://"];
const TABLE_SECRETS: [&str; 6] = [
    "MYSQL://",
    "MARIADB://",
    "PASSWORD \"",
    "PASSWORD '",
    "PASSWORD=",
    "PWD=",
];

pub struct Text {
    filter: TableFilter,
    /// Whether the present transaction's first line is out. It waits for something to show.
    is_open: bool,
}

impl Printer for Text {
    fn event(&mut self, event: &Event, out: &mut Output) -> Result<()> {
        if event.begins().is_some() {
            self.finish(out);
        }
        match event.body() {
            Body::Statement(statement) => self.statement(event, statement, out)?,
            Body::Incident(message) => {
                self.begin_line(event, "incident: ", out)?;
                push_bare(&mut out.bytes, message);
                out.end_line()?;
            }
            _ => {}
        }
        match event.ends() {
            // The rows that these decide on were shown in an earlier transaction.
            Some(outcome @ (Outcome::XaCommit(_) | Outcome::XaRollback(_))) => {
                self.end(event, outcome, out)
            }
            Some(outcome) if self.is_open => self.end(event, outcome, out),
            _ => Ok(()),
        }
    }

    fn rows(
        &mut self,
        event: &Event,
        rows: &RowsEvent,
        style: &TableStyle,
        out: &mut Output,
    ) -> Result<()> {
        let verb = match rows.kind() {
            RowsKind::Insert => "insert ",
            RowsKind::Update => "update ",
            RowsKind::Delete => "delete ",
        };
        for change in style.changes(rows) {
            let change = change?;
            self.begin_line(event, verb, out)?;
            out.bytes.extend_from_slice(style.label.as_bytes());
            push_change(&mut out.bytes, change, style).map_err(|fault| rows.error(fault))?;
            out.end_line()?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) {
        if std::mem::take(&mut self.is_open) {
            out.add_lines("  (no end was read)\n");
        }
    }
}

impl Text {
    pub fn new(filter: TableFilter) -> Self {
        Self {
            filter,
            is_open: false,
        }
    }

    /// Begins a line with the offset at which its event ends, as errors give it.
    fn begin_line(&mut self, event: &Event, verb: &str, out: &mut Output) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            let transaction = event.transaction();
            push_bare(&mut out.bytes, event.file());
            write!(
                out.bytes,
                ":{}  ",
                transaction.map_or(event.start(), |it| it.start)
            )?;
            push_time(&mut out.bytes, event);
            if let Some(gtid) = transaction.and_then(|it| it.gtid) {
                write!(out.bytes, "  GTID {gtid}")?;
            }
            out.end_line()?;
        }
        for part in ["  ", itoa::Buffer::new().format(event.end()), "  ", verb] {
            out.bytes.extend_from_slice(part.as_bytes());
        }
        Ok(())
    }

    fn end(&mut self, event: &Event, outcome: &Outcome, out: &mut Output) -> Result<()> {
        let words = match outcome {
            Outcome::Commit => Some("commit".into()),
            Outcome::Rollback => Some("rollback".into()),
            Outcome::XaPrepare(id) => Some(format!("xa prepare {id}")),
            Outcome::XaCommit(id) => Some(format!("xa commit {id}")),
            Outcome::XaRollback(id) => Some(format!("xa rollback {id}")),
            _ => None,
        };
        if let Some(words) = words {
            self.begin_line(event, &words, out)?;
            out.end_line()?;
        }
        self.is_open = false;
        Ok(())
    }

    fn statement(
        &mut self,
        event: &Event,
        statement: Statement<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let effect = classify_event(&statement);
        if !self.may_concern_selection(&effect) {
            return Ok(());
        }
        self.begin_line(event, "statement", out)?;
        if !statement.schema.is_empty() {
            out.bytes.extend_from_slice(b" in ");
            push_bare(&mut out.bytes, statement.schema);
        }
        out.bytes.extend_from_slice(b": ");

        let secret = match effect {
            Effect::Write { .. } => None,
            Effect::Ddl(_) => end_of_first(statement.text, &TABLE_SECRETS),
            _ => end_of_first(statement.text, &ACCOUNT_SECRETS),
        };
        let text = &statement.text[..secret.unwrap_or(statement.text.len())];
        let charset = statement.client_collation.and_then(Charset::of_collation);
        match charset
            .as_ref()
            .and_then(|charset| charset.decode_exactly(text))
        {
            Some(text) => push_bare(&mut out.bytes, &text),
            None => {
                for chunk in text.utf8_chunks() {
                    push_bare(&mut out.bytes, chunk.valid());
                    out.bytes.extend(chunk.invalid().escape_ascii());
                }
            }
        }
        if secret.is_some() {
            out.bytes.extend_from_slice(b" (the rest is hidden)");
        }
        Ok(out.end_line()?)
    }

    fn may_concern_selection(&self, effect: &Effect) -> bool {
        let is_selected = |table: &TableName| self.filter.includes(table);
        match effect {
            Effect::Write { tables, .. } => tables.iter().any(is_selected),
            Effect::Ddl(changes) => changes.iter().any(|ddl| match &ddl.change {
                crate::statement::Change::Rename { to } => {
                    is_selected(&ddl.table) || is_selected(to)
                }
                _ => is_selected(&ddl.table),
            }),
            Effect::Harmless | Effect::Xa(..) => self.filter.tables.is_empty(),
            Effect::RollbackToSavepoint => self.is_open,
            Effect::DropSchema(_) | Effect::Unknown => true,
        }
    }
}

fn end_of_first(text: &[u8], words: &[&str]) -> Option<usize> {
    let text = text.to_ascii_uppercase();
    let end_of =
        |word: &&str| memchr::memmem::find(&text, word.as_bytes()).map(|at| at + word.len());
    words.iter().filter_map(end_of).min()
}

/// Each column once; one that an update changes shows as `old -> new`.
fn push_change(out: &mut Vec<u8>, change: Change<'_>, style: &TableStyle) -> Result<(), ErrorKind> {
    let mut writer = FieldWriter {
        out,
        syntax: Syntax::Text,
    };
    let first = change.before.or(change.after).into_iter().flatten();
    let mut second = change.before.and(change.after).into_iter().flatten();
    let mut separator = b':';
    for (old, column) in first.zip(&style.columns) {
        let new = second
            .next()
            .filter(|new| *new != old && *new != Field::Absent);
        if old == Field::Absent && new.is_none() {
            continue;
        }
        writer.out.extend_from_slice(&[separator, b' ']);
        separator = b',';
        writer.out.extend_from_slice(&column.text_key);
        writer.field(old, column)?;
        if let Some(new) = new {
            writer.out.extend_from_slice(b" -> ");
            writer.field(new, column)?;
        }
    }
    Ok(())
}
