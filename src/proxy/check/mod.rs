//! Decides, for each transaction of a dump, whether it goes on at once or is held for a repair.

mod flow;
mod hold;
mod notes;
mod screen;
mod tables;
mod unapplied;
mod watch;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use protocol::Position;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::front::DumpRequest;
use super::journal::Journal;
use super::relay::{self, Arrival, Outgoing, Piece, Transaction};
use super::{Counters, setup};
use crate::report::Report;
use crate::server::Replica;
use crate::session::Session;
use flow::DumpState;
use hold::{Decision, Overdue};
use notes::Notes;
use tables::Tables;
use unapplied::Unapplied;
use watch::Health;

pub use hold::Method;

/// About this much of what has arrived is checked together.
const BATCH_BYTES: usize = 4 << 20;
const TICK: Duration = Duration::from_millis(200);

pub struct CheckOptions {
    pub method: Method,
    pub max_hold: Duration,
    pub journal: Journal,
}

pub struct Checker<'a> {
    session: &'a mut Session,
    report: &'a mut Report,
    terms: CheckOptions,
    counters: Counters,
    tables: Tables,
    notes: Notes,
    health: Health,
    /// Shared with the stream writer, for the length of one step of a round.
    unapplied: Arc<Unapplied>,
    /// The replica's status has been read since this dump began.
    knows_inheritance: bool,
    overdue: Option<Overdue>,
    source_id: u32,
}

impl<'a> Checker<'a> {
    pub fn new(
        session: &'a mut Session,
        report: &'a mut Report,
        terms: CheckOptions,
        counters: Counters,
    ) -> Self {
        session.engine.policy.most_suspects = Some(unapplied::MOST_KEYS);
        Self {
            tables: Tables::new(session.engine.policy.filter.clone()),
            source_id: session.pair.source.facts.identity.server_id,
            session,
            report,
            terms,
            counters,
            notes: Notes::default(),
            health: Health::default(),
            unapplied: Arc::default(),
            knows_inheritance: false,
            overdue: None,
        }
    }

    /// Relays one dump after another, until the run is stopped.
    pub async fn run(mut self, mut dumps: mpsc::Receiver<DumpRequest>) {
        let stop = self.session.engine.stop.clone();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut current: Option<(mpsc::UnboundedReceiver<Arrival>, DumpState)> = None;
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
                Some(dump) = dumps.recv() => current = Some(self.begin(dump).await),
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
    }

    async fn begin(
        &mut self,
        mut dump: DumpRequest,
    ) -> (mpsc::UnboundedReceiver<Arrival>, DumpState) {
        self.counters.dumps.inc();
        (self.unapplied, self.knows_inheritance) = (Arc::default(), false);
        self.overdue = None;
        self.source_id = dump.source_identity.server_id;
        let pair = &self.session.pair;
        if !pair
            .source
            .facts
            .identity
            .is_same_server(&dump.source_identity)
        {
            self.lose_sessions("another server answers at the source's address");
        }
        let request = dump.request.take();
        let (inlet, outlet) = relay::start(dump, self.counters.clone());

        // Should this fail, the replica is served all the same, and unchecked.
        let deadline = Instant::now() + self.terms.max_hold.max(TICK * 5);
        let _ = self
            .persist(deadline, async |this| this.observe().await)
            .await;
        let status = &self.session.pair.replica.channel().status;
        let place = status
            .received
            .clone()
            .unwrap_or_else(|| Position::new("", 0));
        let mut flow = DumpState::new(outlet, place, request.is_some());
        if let Some(request) = request {
            let (journal, at) = (&mut self.terms.journal, request.at.clone());
            if let Err(error) = journal.note_request(request, status.executed.as_ref()) {
                tracing::warn!("{error:#}");
            }
            flow.doubted = journal.doubts(&at).then_some(at);
        }
        (inlet, flow)
    }

    async fn take_batch(
        &mut self,
        first: Arrival,
        inlet: &mut mpsc::UnboundedReceiver<Arrival>,
        flow: &mut DumpState,
    ) {
        // MySQL can be given a delay while it is connected.
        let patches_stream = matches!(self.terms.method, Method::Stream(_));
        if let Err(why) = setup::check_channel(&self.session.pair, patches_stream) {
            return flow.refuse(&why.0);
        }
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
            let holding = Outgoing::holding(next, self.source_id);
            if std::mem::take(&mut flow.may_resume) && self.resume(&mut pieces, flow) {
                continue;
            }
            flow.flush();
            flow.outlet.send(holding);
            if self.notes.has_patches() {
                transactions(&pieces).for_each(|again| self.notes.patch_lost(again.gtid));
            }
            let Decision {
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
        flow.outlet.send(Outgoing::Room(room));
        self.report.monitor.set_lag(at.elapsed());
        self.report.flush();
    }
}

fn transactions(pieces: &VecDeque<Piece>) -> impl Iterator<Item = &Transaction> {
    pieces.iter().filter_map(|piece| match piece {
        Piece::Transaction(transaction) => Some(transaction),
        _ => None,
    })
}
