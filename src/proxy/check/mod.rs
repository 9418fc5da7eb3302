//! Decides, for each transaction of a dump, whether it goes on at once or is held for a repair.

mod hold;
mod notes;
mod screen;
mod tables;
mod unapplied;
mod watch;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use protocol::{Body, Outcome, Position};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::front::Dump;
use super::relay::{self, Arrival, Extent, Outlet, Parcel, Piece, Transaction};
use super::splice::{Splice, decoy_rotation};
use super::{Counters, setup};
use crate::commands::session::Session;
use crate::record::Checkpoint;
use crate::report::Report;
use crate::write::Patch;
pub use hold::Method;
use hold::{Overdue, Verdict};
use notes::Notes;
use screen::Finding;
use tables::Tables;
use unapplied::{Fingerprint, Footprint, Unapplied};
use watch::Health;

/// About this much of what has arrived is checked together.
const BATCH_BYTES: usize = 4 << 20;
const TICK: Duration = Duration::from_millis(200);
const CANNOT_SEND_BINLOG: u16 = 1236;

pub struct Terms {
    pub method: Method,
    pub max_hold: Duration,
    /// Exists while a MariaDB replica may hold a part of a patched transaction.
    pub patch_mark: Checkpoint<bool>,
}

pub struct Checker<'a> {
    session: &'a mut Session,
    report: &'a mut Report,
    terms: Terms,
    counters: Arc<Counters>,
    tables: Tables,
    notes: Notes,
    health: Health,
    /// Shared with the stream writer, for the length of one step of a round.
    unapplied: Arc<Unapplied>,
    /// The replica's status has been read since this dump began.
    knows_inheritance: bool,
    overdue: Option<Overdue>,
    /// A transaction from which the replica's present dump is known to have a clean start.
    clears_mark: Option<unapplied::Ticket>,
    source_id: u32,
}

/// The state of one dump.
struct Flow {
    outlet: Outlet,
    /// Where the last transaction began.
    place: Position,
    /// The patched transaction whose events are still arriving.
    splice: Option<Splice>,
    needs_decoy: bool,
    /// Its events can no longer be passed on as the replica needs them.
    is_broken: bool,
    events: Vec<Bytes>,
}

impl Flow {
    fn flush(&mut self) {
        if !self.events.is_empty() {
            self.outlet
                .send(Parcel::Events(std::mem::take(&mut self.events)));
        }
    }

    /// Ends the dump, after which the replica drops what it has of the transaction and asks again.
    fn abandon(&mut self, why: impl std::fmt::Display) {
        tracing::warn!(
            "cannot finish the patched transaction at {}: {why}",
            self.place
        );
        self.is_broken = true;
    }
}

impl<'a> Checker<'a> {
    pub fn new(
        session: &'a mut Session,
        report: &'a mut Report,
        terms: Terms,
        counters: Arc<Counters>,
    ) -> Self {
        session.engine.link.most_suspects = Some(unapplied::MOST_KEYS);
        Self {
            tables: Tables::new(session.engine.policy.filter.clone()),
            source_id: session.engine.link.pair.source_facts.identity.server_id,
            session,
            report,
            terms,
            counters,
            notes: Notes::default(),
            health: Health::default(),
            unapplied: Arc::default(),
            knows_inheritance: false,
            overdue: None,
            clears_mark: None,
        }
    }

    /// Relays one dump after another, until the run is stopped.
    pub async fn run(mut self, mut dumps: mpsc::Receiver<Dump>) -> Result<()> {
        let stop = self.session.engine.stop.clone();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut current: Option<(mpsc::UnboundedReceiver<Arrival>, Flow)> = None;
        loop {
            let arrival = async {
                match &mut current {
                    Some((inlet, _)) => inlet.recv().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(dump) = dumps.recv() => current = Some(self.begin(dump).await?),
                _ = ticks.tick() => self.tick().await,
                arrival = arrival => {
                    if let (Some(first), Some((inlet, flow))) = (arrival, &mut current) {
                        self.take_batch(first, inlet, flow).await;
                        if !flow.is_broken && !flow.outlet.is_closed() {
                            continue;
                        }
                    }
                    current = None;
                }
            }
        }
        if self.notes.has_patches() {
            let _ = self
                .bounded(TICK * 5, async |this| this.observe().await)
                .await;
        }
        self.notes.finish(self.report);
        Ok(())
    }

    async fn begin(&mut self, dump: Dump) -> Result<(mpsc::UnboundedReceiver<Arrival>, Flow)> {
        self.counters.dumps.add(1);
        (self.unapplied, self.knows_inheritance) = (Arc::default(), false);
        (self.overdue, self.clears_mark) = (None, None);
        self.source_id = dump.source_identity.server_id;
        let pair = &self.session.engine.link.pair;
        if !pair
            .source_facts
            .identity
            .is_same_server(&dump.source_identity)
        {
            self.health
                .lose("another server answers at the source's address".into());
        }
        let is_mariadb = pair.replica.dialect().is_mariadb();
        let (inlet, outlet) = relay::start(dump, self.counters.clone());

        // Should this fail, the replica is served all the same, and unchecked.
        let deadline = Instant::now() + self.terms.max_hold.max(TICK * 5);
        let _ = self
            .persist(deadline, async |this| this.observe().await)
            .await;
        let status = &self.session.engine.link.pair.status;
        let patches_stream = matches!(self.terms.method, Method::Stream(_));
        let fitness = setup::check_channel(status, patches_stream);
        if let Err(why) = &fitness {
            tracing::error!("{why}");
            let error = [
                &[0xff],
                &CANNOT_SEND_BINLOG.to_le_bytes()[..],
                b"#HY000",
                why.0.as_bytes(),
            ];
            outlet.send(Parcel::End(error.concat().into()));
        }
        let is_marked = self
            .terms
            .patch_mark
            .load()
            .map_or(true, |mark| mark.is_some());
        let needs_decoy = is_mariadb && status.uses_gtid && (patches_stream || is_marked);
        if is_marked && !patches_stream && !self.session.engine.policy.dry_run {
            self.clears_mark = Some(self.unapplied.upcoming());
        }
        let flow = Flow {
            outlet,
            place: status
                .received
                .clone()
                .unwrap_or_else(|| Position::new("", 0)),
            splice: None,
            needs_decoy,
            is_broken: fitness.is_err(),
            events: Vec::new(),
        };
        Ok((inlet, flow))
    }

    async fn take_batch(
        &mut self,
        first: Arrival,
        inlet: &mut mpsc::UnboundedReceiver<Arrival>,
        flow: &mut Flow,
    ) {
        let Arrival {
            pieces,
            at,
            mut room,
        } = first;
        let mut pieces = VecDeque::from(pieces);
        while room.num_permits() < BATCH_BYTES
            && let Ok(next) = inlet.try_recv()
        {
            pieces.extend(next.pieces);
            room.merge(next.room);
        }
        let deadline = at + self.terms.max_hold;
        while let Some(piece) = pieces
            .front()
            .filter(|_| !flow.is_broken && !flow.outlet.is_closed())
        {
            let Piece::Transaction(next) = piece else {
                self.pass(pieces.pop_front(), flow);
                continue;
            };
            flow.flush();
            flow.outlet.send(Parcel::holding(next, self.source_id));
            if self.notes.has_patches() {
                transactions(&pieces).for_each(|again| self.notes.patch_lost(again.gtid));
            }
            let Verdict {
                findings,
                patch,
                unchecked,
            } = self.judge(&pieces, deadline, &flow.outlet).await;
            // Whatever was cut short is checked again when the replica asks for it again.
            if self.session.engine.stop.is_cancelled() || flow.outlet.is_closed() {
                break;
            }
            if !findings.is_empty() {
                Arc::make_mut(&mut self.unapplied).start_stretch();
            }
            let mut patch = patch;
            for finding in findings {
                self.pass_transaction(&mut pieces, finding, patch.take(), unchecked.as_ref(), flow);
            }
        }
        flow.flush();
        flow.outlet.send(Parcel::Room(room));
        self.report.monitor.set_lag(at.elapsed());
        self.report.flush();
    }

    /// Passes on the next transaction, and whatever stands before it.
    fn pass_transaction(
        &mut self,
        pieces: &mut VecDeque<Piece>,
        finding: Finding,
        patch: Option<hold::Carried>,
        unchecked: Option<&Arc<str>>,
        flow: &mut Flow,
    ) {
        let transaction = loop {
            match pieces.pop_front() {
                Some(Piece::Transaction(transaction)) => break transaction,
                Some(other) => self.pass(Some(other), flow),
                None => return,
            }
        };
        if flow.splice.take().is_some() {
            flow.abandon("its end is missing");
        }
        if flow.is_broken {
            return;
        }
        flow.place = transaction.start.clone();
        self.counters.transactions.add(1);
        if let Some(reason) = unchecked {
            self.counters.unchecked.add(1);
            self.notes
                .unchecked(self.report, &transaction.start, reason);
        }
        for (table, reason) in finding.unreadable {
            self.notes.unreadable(self.report, table, reason);
        }
        let filters = &self.session.engine.link.pair.filters;
        let will_show = transaction.extent != Extent::Torn
            && filters.replicates_origin(transaction.origin(), transaction.domain());
        let name = will_show.then_some((transaction.gtid, &transaction.start));
        Arc::make_mut(&mut self.unapplied).record(name, finding.footprint);
        match patch {
            Some(patch) => self.pass_patched(&transaction, patch, flow),
            None => flow.events.extend(transaction.originals()),
        }
    }

    fn pass_patched(&mut self, transaction: &Transaction, carried: hold::Carried, flow: &mut Flow) {
        let hold::Carried { patch, repairs } = carried;
        let status = &self.session.engine.link.pair.status;
        self.notes.patch_sent(transaction, status, repairs);
        let Patch {
            deletes,
            inserts,
            keys,
        } = patch;
        match Splice::begin(transaction, [deletes, inserts].concat(), self.source_id) {
            Ok((splice, events)) => {
                Arc::make_mut(&mut self.unapplied)
                    .record_patch(keys.iter().map(|(table, key)| Fingerprint::of(table, key)));
                flow.events.extend(events);
                flow.splice = (transaction.extent == Extent::Head).then_some(splice);
            }
            Err(error) => {
                let why = format!("its repair cannot be put into the transaction: {error}");
                self.notes.void_last_patch(self.report, &why);
                flow.events.extend(transaction.originals());
            }
        }
    }

    /// Passes on what needs no check.
    fn pass(&mut self, piece: Option<Piece>, flow: &mut Flow) {
        match (piece, &mut flow.splice) {
            _ if flow.is_broken => {}
            (Some(Piece::More { event, is_last }), Some(splice)) => {
                match splice.more(&event) {
                    Ok(events) => flow.events.extend(events),
                    Err(error) => flow.abandon(error),
                }
                if is_last {
                    flow.splice = None;
                    if event.ends() != Some(&Outcome::Commit) {
                        let why = "the transaction that carried its repair did not commit";
                        self.notes.void_last_patch(self.report, why);
                    }
                }
            }
            (Some(Piece::End(payload)), _) => {
                flow.flush();
                flow.outlet.send(Parcel::End(payload));
            }
            (_, Some(_)) => flow.abandon("its end is missing, or cannot be read"),
            (Some(Piece::More { event, .. }), None) => {
                if matches!(event.body(), Body::Statement(_)) {
                    Arc::make_mut(&mut self.unapplied).record(None, Footprint::unknown());
                }
                flow.events
                    .extend((!event.is_inner()).then(|| event.raw_bytes()));
            }
            (Some(Piece::Loose(event)), None) => {
                if std::mem::take(&mut flow.needs_decoy) {
                    flow.events.extend(decoy_rotation(&event));
                }
                flow.events.push(event);
            }
            (Some(Piece::Unread(event, reason)), None) => {
                self.notes.unread(self.report, &flow.place, &reason);
                Arc::make_mut(&mut self.unapplied).record(None, Footprint::unknown());
                flow.events.extend((!event.is_empty()).then_some(event));
            }
            (Some(Piece::Transaction(transaction)), None) => {
                flow.events.extend(transaction.originals())
            }
            (None, None) => {}
        }
    }
}

fn transactions(pieces: &VecDeque<Piece>) -> impl Iterator<Item = &Transaction> {
    pieces.iter().filter_map(|piece| match piece {
        Piece::Transaction(transaction) => Some(transaction),
        _ => None,
    })
}
