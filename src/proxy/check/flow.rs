//! Passes transactions on once they are judged, with or without a patch.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use protocol::{Body, EventType, Header, Outcome, Position};

use super::Checker;
use super::hold::Carried;
use super::screen::ScreenResult;
use super::unapplied::{Fingerprint, Footprint};
use crate::events::{self, Subject};
use crate::model::GtidProgress;
use crate::proxy::front::refusal;
use crate::proxy::journal::Resumption;
use crate::proxy::relay::{Completeness, Outgoing, Outlet, Piece, Transaction};
use crate::proxy::setup::restart;
use crate::proxy::splice::Splice;
use crate::reason::ProxyReason;
use crate::server::Replica;

/// The state of one dump.
pub struct DumpState {
    pub outlet: Outlet,
    /// Where the last transaction began.
    place: Position,
    /// The patched transaction whose events are still arriving.
    splice: Option<Splice>,
    /// The replica may have a part of the first transaction, which is yet to come.
    pub may_resume: bool,
    /// The position that the replica has named, while that may lie inside a transaction. Nothing is
    /// sent meanwhile: the first event would reset it, and a replica that was then refused and
    /// started again would no longer show that it has a part.
    pub doubted: Option<Position>,
    /// Its events can no longer be passed on as the replica needs them.
    pub is_broken: bool,
    events: Vec<Bytes>,
}

impl DumpState {
    pub fn new(outlet: Outlet, place: Position, may_resume: bool) -> Self {
        Self {
            outlet,
            place,
            splice: None,
            may_resume,
            doubted: None,
            is_broken: false,
            events: Vec::new(),
        }
    }

    /// Ends the dump with an error, on which the replica stops receiving and shows the message.
    pub fn refuse(&mut self, why: &str) {
        tracing::error!("{why}");
        self.flush();
        self.outlet.send(Outgoing::End(refusal(why).into()));
        self.is_broken = true;
    }

    pub fn flush(&mut self) {
        if !self.events.is_empty() && self.doubted.is_none() {
            self.outlet
                .send(Outgoing::Events(std::mem::take(&mut self.events)));
        }
    }

    /// Ends the dump, after which the replica asks for the transaction again.
    fn abandon(&mut self, why: impl std::fmt::Display) {
        tracing::warn!(
            "cannot send the transaction at {}: {why}; the IO thread will connect again and ask \
             for it",
            self.place
        );
        self.is_broken = true;
    }
}

/// Whether this event between transactions shows that no transaction spans the position.
fn has_reached(event: &Bytes, at: &Position) -> bool {
    let header = Header::parse(event).unwrap_or_default();
    match header.event_type {
        EventType::HEARTBEAT => true,
        EventType::ROTATE => memchr::memmem::find(event, at.file.as_bytes()).is_none(),
        _ => u64::from(header.log_pos) >= at.offset,
    }
}

impl Checker<'_> {
    /// Passes on the next transaction, and whatever stands before it.
    pub(super) fn pass_transaction(
        &mut self,
        pieces: &mut VecDeque<Piece>,
        finding: ScreenResult,
        patch: Option<Carried>,
        unchecked: Option<&Arc<str>>,
        flow: &mut DumpState,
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
        self.counters.transactions.inc();
        if unchecked.is_some() || finding.has_deferred_rows {
            self.counters.unchecked.inc();
        }
        if let Some(reason) = unchecked {
            self.notes
                .unchecked(self.report, &transaction.start, reason);
        }
        for (table, reason) in finding.unreadable {
            let reason = ProxyReason::RowsPassedOn(reason).into();
            self.report
                .unsettled(Subject::Table(&table), events::Outcome::Refused, &reason);
        }
        let filters = self.session.pair.replica.filters();
        let will_show =
            transaction.extent != Completeness::Torn && transaction.is_replicated(filters);
        let name = will_show.then_some((transaction.gtid, &transaction.start));
        let unapplied = Arc::make_mut(&mut self.unapplied);
        unapplied.note_gtid(transaction.gtid, &transaction.start);
        unapplied.record(name, finding.footprint);
        match patch {
            Some(carried) => self.pass_patched(&transaction, carried, flow),
            None => match self.terms.journal.note_no_patch(transaction.gtid) {
                Ok(()) => flow.events.extend(transaction.originals()),
                Err(error) => flow.abandon(format!("{error:#}")),
            },
        }
    }

    fn pass_patched(&mut self, transaction: &Transaction, carried: Carried, flow: &mut DumpState) {
        let Carried { patch, repairs } = carried;
        let status = &self.session.pair.replica.channel().status;
        let mut spliced = || {
            let injected = patch.deletes.iter().chain(&patch.inserts).cloned();
            let (splice, events) = Splice::begin(transaction, injected.collect(), self.source_id)?;
            if let GtidProgress::MariaDb { received, .. } = &status.gtids {
                self.terms
                    .journal
                    .note_patch(transaction, &patch, &events, received)?;
            }
            anyhow::Ok((splice, events))
        };
        match spliced() {
            Ok((splice, events)) => {
                let keys = patch
                    .keys
                    .iter()
                    .map(|(table, key)| Fingerprint::of(table, key));
                Arc::make_mut(&mut self.unapplied).record_patch(keys);
                if !repairs.is_empty() {
                    self.notes.patch_sent(transaction, status, repairs);
                }
                flow.events.extend(events);
                flow.splice = (transaction.extent == Completeness::Head).then_some(splice);
            }
            // Later transactions of the run count on the patch, so none may go on without it.
            Err(error) => flow.refuse(&format!(
                "the proxy cannot put a repair into the transaction at {}: {error:#}; run the \
                 proxy with --repair-on local, and start the IO thread",
                transaction.start
            )),
        }
    }

    /// Sees to a first transaction of which the replica may have a part. Returns true if that
    /// leaves nothing to decide about it.
    pub(super) fn resume(&mut self, pieces: &mut VecDeque<Piece>, flow: &mut DumpState) -> bool {
        let Some(Piece::Transaction(first)) = pieces.front_mut() else {
            return false;
        };
        let resumption = self.terms.journal.resumption(first);
        if !matches!(resumption, Resumption::Unknown) {
            flow.doubted = None;
        }
        match resumption {
            Resumption::Free => return false,
            Resumption::Unpatched => {
                first.is_partly_sent = true;
                return false;
            }
            Resumption::Unknown => flow.refuse(&format!(
                "the replica may have received part of a transaction with a repair in it, which \
                 this proxy cannot complete; stop and start BOTH replication threads, with `{}`",
                restart(&self.session.pair, None)
            )),
            Resumption::Patched(patch) => {
                self.report.notice(format!(
                    "the replica was cut off inside the transaction at {}, so the repair of {} \
                     rows in it is sent again",
                    first.start,
                    patch.keys.len()
                ));
                let finding = ScreenResult {
                    footprint: Footprint::unknown(),
                    ..ScreenResult::default()
                };
                let carried = Carried {
                    patch,
                    repairs: Vec::new(),
                };
                self.pass_transaction(pieces, finding, Some(carried), None, flow);
            }
        }
        true
    }

    /// Passes on what needs no check.
    pub(super) fn pass(&mut self, piece: Option<Piece>, flow: &mut DumpState) {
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
                        let why = ProxyReason::PatchRolledBack.into();
                        self.notes.void_last_patch(self.report, &why);
                    }
                }
            }
            (Some(Piece::End(payload)), _) => {
                flow.flush();
                flow.outlet.send(Outgoing::End(payload));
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
                flow.doubted.take_if(|at| has_reached(&event, at));
                flow.events.push(event);
            }
            (Some(Piece::Unread(event, reason)), None) => {
                flow.doubted = None;
                if self.notes.unread(self.report, &flow.place, &reason) {
                    self.counters.transactions.inc();
                    self.counters.unchecked.inc();
                }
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
