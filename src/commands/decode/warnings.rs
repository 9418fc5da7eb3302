//! Warns of what a list of row changes cannot show. The text format shows it all in place.

use protocol::{Event, Outcome, Position, Statement};

use crate::statement::{Effect, SchemaChange, TableChange, classify_event};

#[derive(Default)]
pub struct Warnings {
    is_on: bool,
    /// Whether rows of the present transaction have been shown.
    has_rows: bool,
    /// Rows events in the range, and those of them that were shown.
    rows_events: u64,
    shown_events: u64,
    statement_writes: Occurrences,
    destructive_ddl: Occurrences,
    undone: Occurrences,
    prepared: Occurrences,
    unfinished: u64,
    is_fork: bool,
    has_incident: bool,
}

#[derive(Default)]
pub struct Occurrences {
    count: u64,
    first: Option<Position>,
}

impl Occurrences {
    #[cold]
    pub fn add(&mut self, event: &Event) {
        self.count += 1;
        self.first.get_or_insert_with(|| event.start_position());
    }

    fn join(&mut self, later: Self) {
        self.count += later.count;
        self.first = self.first.take().or(later.first);
    }

    pub fn describe(&self, what: &str) -> Option<String> {
        let first = self.first.as_ref()?;
        Some(format!("{what}: {}, the first at {first}", self.count))
    }

    fn warn(&self, what: &str) {
        if let Some(found) = self.describe(what) {
            tracing::warn!("{found}; the text format shows them");
        }
    }
}

impl Warnings {
    pub fn new(is_on: bool) -> Self {
        Self {
            is_on,
            ..Self::default()
        }
    }

    pub fn fork(&self) -> Self {
        Self {
            is_fork: true,
            ..Self::new(self.is_on)
        }
    }

    pub fn assume_shown_rows(&mut self) {
        self.has_rows = true;
    }

    pub fn can_join(&self, later: &Self, assumed_shown_rows: bool) -> bool {
        self.has_rows == assumed_shown_rows && !later.has_incident
    }

    pub fn join(&mut self, later: Self) {
        self.has_rows = later.has_rows;
        self.rows_events += later.rows_events;
        self.shown_events += later.shown_events;
        self.statement_writes.join(later.statement_writes);
        self.destructive_ddl.join(later.destructive_ddl);
        self.undone.join(later.undone);
        self.prepared.join(later.prepared);
        self.unfinished += later.unfinished;
    }

    #[inline]
    pub fn rows(&mut self, are_shown: bool) {
        self.has_rows |= are_shown;
        self.rows_events += 1;
        self.shown_events += u64::from(are_shown);
    }

    pub fn statement(&mut self, event: &Event, statement: Statement<'_>) {
        if !self.is_on {
            return;
        }
        match classify_event(&statement) {
            Effect::Write { .. } => self.statement_writes.add(event),
            Effect::Ddl(changes) if changes.iter().any(removes_rows) => {
                self.destructive_ddl.add(event)
            }
            Effect::DropSchema(_) | Effect::Unknown => self.destructive_ddl.add(event),
            Effect::RollbackToSavepoint if self.has_rows => self.undone.add(event),
            _ => {}
        }
    }

    pub fn incident(&mut self, event: &Event, message: &str) {
        self.has_incident = true;
        if self.is_fork {
            return;
        }
        tracing::warn!(
            "{}: the source lost changes here: {message:?}",
            event.start_position()
        );
    }

    #[inline(always)]
    pub fn boundary(&mut self, event: &Event) {
        if event.begins().is_some() {
            self.unfinished += u64::from(std::mem::take(&mut self.has_rows));
        }
        if let Some(outcome) = event.ends()
            && std::mem::take(&mut self.has_rows)
        {
            match outcome {
                Outcome::Rollback => self.undone.add(event),
                Outcome::XaPrepare(_) => self.prepared.add(event),
                _ => {}
            }
        }
    }

    /// After a failure, the error itself explains why the last transaction has no end.
    pub fn finish(&self, has_succeeded: bool) {
        match self.rows_events {
            _ if self.shown_events > 0 || !has_succeeded => {}
            0 => tracing::info!("there is no row change in the range that was asked for"),
            count => tracing::info!(
                "--tables or --ignore-tables left out every rows event; there were {count}"
            ),
        }
        if !self.is_on {
            return;
        }
        self.destructive_ddl
            .warn("statements such as TRUNCATE and DROP, which may remove or add rows unlisted");
        self.statement_writes
            .warn("writes logged as statements, which have no rows");
        self.undone.warn("rollbacks of rows that are included here");
        self.prepared
            .warn("XA transactions, whose rows are included whether or not they commit");
        let unfinished = self.unfinished + u64::from(self.has_rows && has_succeeded);
        if unfinished > 0 {
            tracing::warn!(
                "transactions whose rows are included, but which have no end in the log: {unfinished}"
            );
        }
    }
}

fn removes_rows(ddl: &TableChange) -> bool {
    matches!(ddl.change, SchemaChange::Rows | SchemaChange::Drop)
}
