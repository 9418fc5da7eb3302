//! Reads a stretch of the binlog into a window.

mod events;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use protocol::{Body, Outcome, Position};
use tokio::time::{Instant, timeout_at};

use super::pass::Pass;
use super::route::track;
use super::routes::Routes;
use super::selector::Nothing;
use super::sequences::SequenceUses;
use super::statements::SideEffects;
use super::{SchemaLog, Selector, Suspect, TableId, Window};
use crate::model::{
    Applied, ApplyState, BinlogOffset, Filter, GtidOrder, TransactionHeader, TransactionId,
};
use crate::reason::Reason;
use crate::server::{BinlogCursor, Servers};
use crate::table::{TableFilter, TableName};

/// Where a read ends. It always ends between transactions, unless its deadline passes.
#[derive(Clone, Copy)]
pub enum Until<'a> {
    Place(BinlogOffset),
    /// That place, or sooner if every lane of the stream is beyond what the replica has applied.
    Beyond(&'a Applied, BinlogOffset),
}

#[derive(Clone)]
pub struct Setup {
    /// The tables whose rows may become suspects.
    pub filter: TableFilter,
    /// For a process that would rather give a round up than let one transaction take its memory.
    pub most_suspects: Option<usize>,
    /// As in [`Progress`](crate::model::Progress).
    pub reach: usize,
    /// The cursor's count of resets before the replica's position was read.
    pub resets: u64,
}

pub struct History {
    pub window: Window,
    pub effects: SideEffects,
    pub sequences: SequenceUses,
    /// What the replica had applied when the round began.
    pub base: Applied,
    /// The transactions that the applier was stopped on then.
    pub failed: Vec<BinlogOffset>,
    order: GtidOrder,
    /// Tables with row changes that the replica passes over.
    filtered: HashMap<TableName, Filter>,
    pass: Option<Pass>,
    /// The first transaction that `base` lacks.
    floor: Option<Position>,
    routes: Routes,
    pub setup: Setup,
    file_created: Option<u32>,
    /// Suspects whose earlier pending changes were passed before they were admitted.
    late: Vec<Suspect>,
    needs_old_changes: bool,
}

impl History {
    /// Everything before `start` must be in `base`. `schema` holds the DDL of an earlier attempt.
    pub async fn new(
        servers: &mut Servers<'_>,
        start: Position,
        base: Applied,
        schema: SchemaLog,
        setup: Setup,
    ) -> Result<Self> {
        let source = servers.source.dialect();
        Ok(Self {
            window: Window::default(),
            effects: SideEffects::new(servers.replica, schema, &base, source).await?,
            order: base.order.as_deref().cloned().unwrap_or_default(),
            filtered: HashMap::new(),
            sequences: SequenceUses::default(),
            base,
            failed: Vec::new(),
            pass: Some(Pass::new(setup.reach, start, false)),
            floor: None,
            routes: Routes::new(setup.most_suspects),
            setup,
            file_created: None,
            late: Vec::new(),
            needs_old_changes: true,
        })
    }

    /// Gives a place the name of its file.
    pub fn position_of(&self, place: BinlogOffset) -> Position {
        place.beside(&self.cursor().file)
    }

    /// Reads on to where the source's binlog ends now, and returns that place.
    pub async fn advance_to_end(&mut self, servers: &mut Servers<'_>) -> Result<BinlogOffset> {
        let end = BinlogOffset::from(&servers.binlog_end().await?);
        self.advance(servers, Until::Place(end)).await?;
        Ok(end)
    }

    /// The boundary that reading has reached.
    pub fn cursor(&self) -> &Position {
        &self.main_pass().next
    }

    /// From here on every key has its changes, however late it became a suspect.
    pub fn floor(&self) -> &Position {
        self.floor.as_ref().unwrap_or(self.cursor())
    }

    fn main_pass(&self) -> &Pass {
        self.pass
            .as_ref()
            .expect("a failed history is not used again")
    }

    /// How far a reading of the replica, `base` or a later one, has got with a transaction.
    pub fn apply_state(&self, applied: &Applied, trx: &TransactionHeader) -> ApplyState {
        applied.apply_state_in(&self.order, trx)
    }

    /// Whether the applier may be in the middle of the transaction.
    pub fn may_have_begun(&self, applied: &Applied, trx: &TransactionHeader) -> bool {
        applied.may_have_begun(&self.order, trx)
    }

    /// Whether a later reading lies in what has been read, and not before `base`.
    /// After a reset, `base` and the events may be of two binlogs.
    pub fn contains(&self, binlog: &BinlogCursor, applied: &Applied) -> bool {
        binlog.resets() == self.setup.resets && applied.goes_on_from(&self.base, &self.order)
    }

    pub fn is_ambiguous(&self, applied: &Applied) -> bool {
        applied.is_ambiguous_in(&self.order)
    }

    /// The filter that has kept a change of the table from the replica. After DDL, no row's own
    /// history shows that.
    pub fn filter_on(&self, table: &TableName) -> Option<Filter> {
        self.filtered.get(table).copied()
    }

    pub fn why_unreadable(&self, table: TableId) -> Option<&Arc<Reason>> {
        self.routes.why_unreadable(table)
    }

    /// Reads on and lets `selector` add suspects.
    pub async fn scan(
        &mut self,
        servers: &mut Servers<'_>,
        until: BinlogOffset,
        selector: &mut dyn Selector,
    ) -> Result<()> {
        self.needs_old_changes = selector.needs_old_changes();
        self.read_on(servers, Until::Place(until), selector, None)
            .await?;
        self.window.set_back(std::mem::take(&mut self.late));
        Ok(())
    }

    pub async fn advance(&mut self, servers: &mut Servers<'_>, until: Until<'_>) -> Result<()> {
        self.read_on(servers, until, &mut Nothing, None)
            .await
            .map(drop)
    }

    /// Like [`Self::advance`], for a caller that holds locks. Returns false if time ran out.
    pub async fn advance_by(
        &mut self,
        servers: &mut Servers<'_>,
        until: BinlogOffset,
        deadline: Instant,
    ) -> Result<bool> {
        self.read_on(servers, Until::Place(until), &mut Nothing, Some(deadline))
            .await
    }

    /// Starts tracking a table that no event has named.
    pub async fn track(
        &mut self,
        servers: &mut Servers<'_>,
        name: &TableName,
        on_source: TableName,
    ) -> Result<Result<TableId, Reason>> {
        self.routes.forget();
        self.effects.watch(name);
        track(
            servers,
            self.routes.cache.definitions(),
            &mut self.window,
            &self.effects.schema,
            name,
            on_source,
            None,
        )
        .await
    }

    /// Reads the pending changes of keys that became suspects after those had gone by.
    pub async fn catch_up(&mut self, servers: &mut Servers<'_>) -> Result<()> {
        if let Some(floor) = self.floor.clone().filter(|_| self.window.has_keys_behind()) {
            // A read that ran out of time may have left a transaction half done.
            let reached = self.cursor().into();
            self.advance(servers, Until::Place(reached)).await?;
            let until = Until::Place(self.cursor().into());
            let mut pass = Pass::new(self.setup.reach, floor, true);
            self.read(servers, &mut pass, until, &mut Nothing, None)
                .await?;
        }
        self.window.mark_caught_up();
        Ok(())
    }

    async fn read_on(
        &mut self,
        servers: &mut Servers<'_>,
        until: Until<'_>,
        selector: &mut dyn Selector,
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let mut pass = self
            .pass
            .take()
            .expect("a failed history is not used again");
        let outcome = self
            .read(servers, &mut pass, until, selector, deadline)
            .await;
        self.order.reach((&pass.next).into());
        self.pass = Some(pass);
        outcome
    }

    async fn read(
        &mut self,
        servers: &mut Servers<'_>,
        pass: &mut Pass,
        until: Until<'_>,
        selector: &mut dyn Selector,
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let (Until::Place(end) | Until::Beyond(_, end)) = until;
        if pass.open.is_none() && BinlogOffset::from(&pass.next) >= end {
            return Ok(true);
        }
        if deadline.is_none() {
            servers.binlog.seek(&pass.next).await?;
        } else if !servers.binlog.try_seek(&pass.next) {
            return Ok(false);
        }
        self.routes.forget();

        let mut lanes_behind = HashSet::new();
        // Counts the events of the open transaction, some of which may have been handled already.
        let mut seen = 0;
        let reached = loop {
            if !servers.binlog.in_transaction()
                && pass.open.is_none()
                && servers.binlog.place() >= end
            {
                break true;
            }
            let event = match deadline {
                Some(deadline) if Instant::now() > deadline => break false,
                Some(deadline) => match timeout_at(deadline, servers.binlog.next()).await {
                    Ok(event) => event?,
                    Err(_) => break false,
                },
                None => servers.binlog.next().await?,
            };
            let event = event.clone();

            if let Some(transaction) = event.begins() {
                seen = 0;
                let start = BinlogOffset {
                    offset: transaction.start,
                    ..servers.binlog.place()
                };
                if pass
                    .open
                    .as_ref()
                    .is_none_or(|open| open.trx.id.start != start)
                {
                    // The source crashed inside the previous transaction, which never committed.
                    self.end(pass, &Outcome::Rollback, selector);
                    let id = TransactionId {
                        start,
                        gtid: transaction.gtid,
                    };
                    if !self.begin(servers, pass, id, &event, selector) {
                        pass.next = Position::new(event.file().clone(), start.offset);
                        return Ok(true);
                    }
                }
            }
            let Some(open) = pass.open.as_mut().filter(|_| event.transaction().is_some()) else {
                self.between_transactions(servers, pass, &event);
                continue;
            };
            seen += 1;
            if seen <= open.events {
                continue;
            }
            open.events = seen;

            let at = open.moment();
            let first_time = !pass.again && seen >= open.taken_at;
            match event.body() {
                Body::Rows(rows) => {
                    let taken_now = self
                        .rows(servers, open, &event, rows, first_time, selector)
                        .await?;
                    if taken_now {
                        (open.taken_at, open.events) = (seen, 0);
                        let start = Position::new(event.file().clone(), at.trx.id.start.offset);
                        servers.binlog.seek(&start).await?;
                        continue;
                    }
                }
                Body::Statement(statement) => {
                    self.routes.forget();
                    if first_time {
                        if event.ends() == Some(&Outcome::Standalone) {
                            self.sequences.note_statement(&at.trx);
                            selector.standalone(open.apply_state, statement.text);
                        }
                        let (window, touched) = (&mut self.window, &open.touched);
                        self.effects
                            .statement(servers.replica, window, &at, &event, &statement, touched)
                            .await?;
                    }
                }
                Body::Incident(message) if first_time => {
                    self.effects
                        .incident(&mut self.window, &at, &event, message);
                }
                _ => {}
            }

            if let Some(outcome) = event.ends() {
                self.end(pass, outcome, selector);
                if !self.needs_old_changes && deadline.is_none() && self.window.is_bloated() {
                    let is_applied = |trx: &TransactionHeader| {
                        trx.filtered.is_none() && self.base.apply_state(trx) == ApplyState::Applied
                    };
                    self.window.compact(is_applied)?;
                }
                if let Until::Beyond(applied, _) = until {
                    let lane = at.trx.id.domain();
                    match self.apply_state(applied, &at.trx) {
                        ApplyState::Pending => lanes_behind.remove(&lane),
                        _ => lanes_behind.insert(lane),
                    };
                    if lanes_behind.is_empty() {
                        break true;
                    }
                }
            }
        };
        pass.next = servers.binlog.position();
        if let Some(open) = &pass.open {
            pass.next = open.start();
        }
        Ok(reached)
    }
}
