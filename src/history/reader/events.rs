//! What a history makes of a transaction's beginning, rows and end, and of the events between two.

use anyhow::Result;
use protocol::{Body, Event, Gtid, Outcome, Position, RowsEvent};

use super::History;
use crate::history::images::{Intent, Keys};
use crate::history::pass::{OpenTransaction, Pass};
use crate::history::{Moment, NextTransaction, Pick, Selector};
use crate::model::{ApplyState, BinlogOffset, Filter, TransactionId};
use crate::server::Servers;

impl History {
    pub(super) fn between_transactions(
        &mut self,
        servers: &Servers<'_>,
        pass: &mut Pass,
        event: &Event,
    ) {
        match event.body() {
            Body::FormatDescription(_) => {
                self.file_created = Some(event.header().timestamp).filter(|time| *time != 0);
            }
            Body::Rotate(_) => self.file_created = None,
            Body::Incident(message) if !pass.again => {
                let start = BinlogOffset {
                    offset: event.start(),
                    ..servers.binlog.place()
                };
                let trx = pass
                    .header_builder
                    .peek(TransactionId { start, gtid: None }, None);
                self.effects
                    .incident(&mut self.window, &Moment { trx, event: 1 }, event, message);
            }
            _ => {}
        }
    }

    /// Returns false if the selector wants no more.
    pub(super) fn begin(
        &mut self,
        servers: &Servers<'_>,
        pass: &mut Pass,
        id: TransactionId,
        event: &Event,
        selector: &mut dyn Selector,
    ) -> bool {
        let filtered = servers
            .replica
            .filters()
            .against(event.header(), id.domain());
        let is_passed_over = self
            .has_replicas_id(servers, event, id)
            .then_some(Filter::OwnServerId);
        let trx = pass.header_builder.peek(id, filtered.or(is_passed_over));
        if let Some(Gtid::MariaDb(gtid)) = id.gtid
            && filtered != Some(Filter::Domain)
        {
            self.order.push(id.start, gtid);
        }
        let mut open = OpenTransaction {
            trx,
            apply_state: self.base.apply_state(&trx),
            first_event: event.clone(),
            events: 0,
            replicated: filtered.is_none(),
            touched: Vec::new(),
            taken: None,
            taken_at: 0,
        };
        if open.replicated {
            match selector.transaction(&self.next_trx(&open)) {
                Pick::Stop => return false,
                Pick::Take => open.take(),
                Pick::Pass => {}
            }
            if self.floor.is_none() && open.apply_state != ApplyState::Applied {
                self.floor = Some(open.start());
                self.window.opaque.is_past_gap = true;
            }
            // One that the replica ignores may never count as applied, so nothing waits for it.
            pass.header_builder.push(id);
        }
        pass.open = Some(open);
        true
    }

    /// Whether a transaction carries the replica's server id, and nothing shows that it began
    /// there. The replica takes it for one of its own, and passes over it.
    fn has_replicas_id(&self, servers: &Servers<'_>, first: &Event, id: TransactionId) -> bool {
        let replica = &servers.replica.facts().identity;
        let began_there = |gtid| match gtid {
            Gtid::MySql(gtid) => Some(gtid.uuid) == replica.uuid,
            Gtid::MariaDb(gtid) => self.base.has_written(gtid),
        };
        first.header().server_id == replica.server_id && !id.gtid.is_some_and(began_there)
    }

    fn next_trx<'a>(&self, open: &'a OpenTransaction) -> NextTransaction<'a> {
        NextTransaction {
            trx: &open.trx,
            apply_state: open.apply_state,
            first_event: &open.first_event,
            file_created: self.file_created,
            suspects_so_far: self.window.load(),
        }
    }

    pub(super) fn end(&mut self, pass: &mut Pass, outcome: &Outcome, selector: &mut dyn Selector) {
        let Some(open) = pass.open.take() else { return };
        if !pass.again {
            self.effects.outcome(
                &mut self.window,
                &open.trx,
                &open.first_event,
                outcome,
                &open.touched,
            );
        }
        let Some(mut taken) = open.taken else { return };
        let admitted = self.window.mark_caught_up();
        let follows_pending = |floor: &Position| BinlogOffset::from(floor) < open.trx.id.start;
        if !selector.takes_all_pending() && self.floor.as_ref().is_some_and(follows_pending) {
            self.late.extend(admitted);
        }
        if let Outcome::XaPrepare(id) = outcome {
            taken.prepared = Some(id.clone());
        }
        selector.collect(taken);
    }

    /// Returns true if the selector has just taken the transaction, which must then be read again.
    pub(super) async fn rows(
        &mut self,
        servers: &mut Servers<'_>,
        open: &mut OpenTransaction,
        event: &Event,
        rows: &RowsEvent,
        first_time: bool,
        selector: &mut dyn Selector,
    ) -> Result<bool> {
        let at = open.moment();
        let kind = rows.kind();
        let next_trx = self.next_trx(open);
        let (known, _) = self
            .routes
            .know(servers.replica, &self.window, rows.table());
        let eligible = known.replicated && open.replicated;
        if first_time {
            let matches = eligible && selector.rows(&next_trx, event, &known.name, kind);
            if matches && open.taken.is_none() {
                open.take();
                return Ok(true);
            }
            if !open.touched.contains(&known.name) {
                open.touched.push(known.name.clone());
                let filter = open.trx.filtered;
                self.filtered
                    .extend(filter.map(|it| (known.name.clone(), it)));
            }
            self.sequences.note_rows(&open.trx, &known.name, rows);
            let at = at.filtered_by((!known.replicated).then_some(Filter::OtherTable));
            self.effects
                .cascade(servers.replica, &mut self.window, &at, &known.name, rows)
                .await?;
        }

        let keys = match (first_time, &open.taken) {
            (false, _) => Keys::Behind,
            (true, None) => Keys::CaughtUp,
            (true, Some(_)) => Keys::All,
        };
        let mut taken = open
            .taken
            .as_mut()
            .filter(|_| eligible && selector.wants(event, &known.name, kind));
        if let Some(taken) = taken.take_if(|_| !self.setup.filter.includes(&known.name)) {
            taken.left_out = true;
        }
        if taken.is_some() || known.format.tracked.is_some() {
            let intent = Intent { at: &at, keys };
            self.routes
                .file(
                    servers,
                    &mut self.window,
                    &mut self.effects,
                    rows,
                    intent,
                    taken,
                )
                .await?;
        }
        Ok(false)
    }
}
