//! Transactions for people to read.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use protocol::{Body, Change, ErrorKind, Event, Field, Outcome, RowsEvent, RowsKind, Statement};

use super::escape::{Syntax, push_bare};
use super::json::push_time;
use super::snippet::push_number;
use super::statement::push_statement;
use super::style::TableStyle;
use super::values::FieldWriter;
use super::{Output, Printer};
use crate::statement::{Effect, TableChange, classify_event};
use crate::table::{TableFilter, TableName};

pub struct Text {
    filter: Arc<TableFilter>,
    /// Whether the present transaction's first line is out. It waits for something to show.
    is_open: bool,
    /// The original statement, which waits for the first of its rows to be shown.
    annotation: Option<Event>,
}

impl Printer for Text {
    fn fork(&self) -> Option<Self> {
        Some(Self::new(self.filter.clone()))
    }

    fn assume_shown_rows(&mut self) {
        self.is_open = true;
    }

    fn is_as_assumed(&self, shown_rows: bool) -> bool {
        self.is_open == shown_rows && self.annotation.is_none()
    }

    fn event(&mut self, event: &Event, out: &mut Output) -> Result<()> {
        if event.begins().is_some() {
            self.finish(out)?;
        }
        if event.begins().is_some() || event.ends().is_some() {
            self.annotation = None;
        }
        match event.body() {
            Body::Annotation(_) => self.annotation = Some(event.clone()),
            Body::Statement(statement) => self.statement(event, statement, out)?,
            Body::Incident(message) => {
                self.begin_line(event, "incident: ", out)?;
                push_bare(&mut out.line, message);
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
        if let Some(annotation) = self.annotation.take()
            && let Body::Annotation(text) = annotation.body()
        {
            self.begin_line(&annotation, "query: ", out)?;
            push_statement(&mut out.line, text, None);
            out.end_line()?;
        }
        let verb = match rows.kind() {
            RowsKind::Insert => "insert ",
            RowsKind::Update => "update ",
            RowsKind::Delete => "delete ",
        };
        for change in style.changes(rows) {
            let change = change?;
            self.begin_line(event, verb, out)?;
            out.line.extend_from_slice(style.label.as_bytes());
            push_change(&mut out.line, change, style).map_err(|fault| rows.error(fault))?;
            out.end_line()?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        if std::mem::take(&mut self.is_open) {
            out.write(b"  (no end was read)\n")?;
        }
        Ok(())
    }
}

impl Text {
    pub fn new(filter: Arc<TableFilter>) -> Self {
        Self {
            filter,
            is_open: false,
            annotation: None,
        }
    }

    /// Begins a line with the offset at which its event ends, as errors give it.
    fn begin_line(&mut self, event: &Event, verb: &str, out: &mut Output) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            push_heading(&mut out.line, event);
            out.end_line()?;
        }
        for part in ["  ", itoa::Buffer::new().format(event.end()), "  ", verb] {
            out.line.extend_from_slice(part.as_bytes());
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
            out.line.extend_from_slice(b" in ");
            push_bare(&mut out.line, statement.schema);
        }
        out.line.extend_from_slice(b": ");

        push_statement(&mut out.line, statement.text, statement.client_collation);
        Ok(out.end_line()?)
    }

    fn may_concern_selection(&self, effect: &Effect) -> bool {
        let is_selected = |table: &TableName| self.filter.includes(table);
        match effect {
            Effect::Write { tables, .. } => tables.iter().any(is_selected),
            Effect::Ddl(changes) => changes.iter().flat_map(TableChange::names).any(is_selected),
            Effect::Harmless | Effect::Xa(..) => self.filter.tables.is_empty(),
            Effect::RollbackToSavepoint => self.is_open,
            Effect::DropSchema(_) | Effect::Unknown => true,
        }
    }
}

/// Where the event's transaction begins, the event's time, and the GTID.
pub fn push_heading(out: &mut Vec<u8>, event: &Event) {
    let transaction = event.transaction();
    push_bare(out, event.file());
    out.push(b':');
    push_number(out, transaction.map_or(event.start(), |it| it.start));
    out.extend_from_slice(b"  ");
    push_time(out, event.header().timestamp);
    if let Some(gtid) = transaction.and_then(|it| it.gtid) {
        // Writing to a vector cannot fail.
        _ = write!(out, "  GTID {gtid}");
    }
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
