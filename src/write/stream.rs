//! Turns repairs into row events, for the proxy to put at the head of a transaction.
//!
//! The rule proves a row at the replica's position, and the events take effect later, just before
//! that transaction. So only rows that nothing can change in between are taken.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use protocol::{Body, Decoder, Encoder, RowsKind};

use super::{Capabilities, FinalCheck, Plan, Repair, WriteEffect, Writer, guards};
use crate::catalog::Allowed;
use crate::events::Sink;
use crate::premises::Premises;
use crate::reason::ProxyReason;
use crate::record::{SavedChange, SavedRows, SavedTable, SavedWrite};
use crate::server::{Fault, Servers};
use crate::settings::Role;
use crate::table::{Key, Layout, Row, RowEvents, Table, TableName};

const EVENT_BYTES: usize = 1 << 20;
const MOST_PATCH_BYTES: usize = 32 << 20;

/// What becomes of a row between the replica's position and the carrying transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowAtCarrier {
    Unchanged,
    /// An earlier patch repairs it.
    Repaired,
    MayChange,
}

/// Knows the transactions that the replica has yet to apply before the one that is held.
pub trait Lookahead: Send + Sync {
    fn row_at_carrier(&self, table: &Table, key: &Key) -> RowAtCarrier;
}

/// Whole statements. All deletes come first, so that rows may trade unique values.
#[derive(Default)]
pub struct Patch {
    pub deletes: Vec<Bytes>,
    pub inserts: Vec<Bytes>,
    pub keys: HashSet<(TableName, Key)>,
}

/// Where the proxy and the writer meet.
#[derive(Clone, Default)]
pub struct PatchBuffer(Arc<Mutex<PatchBufferState>>);

#[derive(Default)]
struct PatchBufferState {
    /// For the held transaction, or why that can carry nothing.
    encoder: Option<Result<Encoder, &'static str>>,
    lookahead: Option<Arc<dyn Lookahead>>,
    patch: Patch,
}

impl PatchBuffer {
    fn buffer_state(&self) -> MutexGuard<'_, PatchBufferState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, encoder: Result<Encoder, &'static str>) {
        *self.buffer_state() = PatchBufferState {
            encoder: Some(encoder),
            ..PatchBufferState::default()
        };
    }

    pub fn set_lookahead(&self, lookahead: Option<Arc<dyn Lookahead>>) {
        self.buffer_state().lookahead = lookahead;
    }

    pub fn finish(&self) -> Patch {
        std::mem::take(&mut *self.buffer_state()).patch
    }
}

pub struct StreamWriter {
    patch_buffer: PatchBuffer,
    saved: SavedRows,
    allowed: Allowed,
}

impl StreamWriter {
    pub fn new(patch_buffer: PatchBuffer, saved: SavedRows, allowed: Allowed) -> Self {
        Self {
            patch_buffer,
            saved,
            allowed,
        }
    }

    fn encoder(&self) -> Result<Encoder, Fault> {
        let encoder = self.patch_buffer.buffer_state().encoder.clone();
        encoder
            .unwrap_or(Err(
                "no transaction is waiting in the proxy; use --repair-on local",
            ))
            .map_err(|why| Fault::refused(ProxyReason::NoCarrier(why)))
    }
}

#[async_trait]
impl Writer for StreamWriter {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            locks_tables: false,
            ..Capabilities::on_replica(self.allowed)
        }
    }

    async fn permit(&mut self, servers: &mut Servers<'_>, plan: &Plan) -> Result<(), Fault> {
        let (dialect, way_out) = (servers.replica.dialect(), "use --repair-on local");
        guards::require_computed(&plan.table, dialect, way_out).map_err(Fault::refused)?;
        // Nothing reads a patch back, and an applier that skips errors would not tell.
        let mut rows = plan
            .repairs
            .iter()
            .flat_map(|it| it.insertions(&plan.table));
        if let Some(column) = rows.find_map(|row| plan.table.may_not_take(&row)) {
            return Err(Fault::refused(ProxyReason::PatchMayFail(
                column.name.clone(),
            )));
        }
        encode(&self.encoder()?, plan, &plan.repairs).map(drop)
    }

    async fn write(
        &mut self,
        servers: &mut Servers<'_>,
        plan: &mut Plan,
        _: Premises,
        _: &mut dyn FinalCheck,
        _: &mut dyn Sink,
    ) -> Result<WriteEffect, Fault> {
        if servers.replica.has_replicas().await? {
            return Err(Fault::refused(ProxyReason::StreamWithReplicas));
        }
        let hazards = servers.replica.confirm_hazards(&plan.table).await?;
        guards::permit(
            self.capabilities(),
            Role::Replica,
            &hazards,
            &plan.table,
            &plan.repairs,
        )?;

        let encoder = self.encoder()?;
        let PatchBufferState {
            lookahead, patch, ..
        } = &mut *self.patch_buffer.buffer_state();
        let name = |repair: &Repair| (plan.table.name.clone(), repair.key.clone());
        let mut due = Vec::new();
        for repair in plan
            .repairs
            .iter()
            .filter(|repair| !patch.keys.contains(&name(repair)))
        {
            match lookahead
                .as_ref()
                .map(|ahead| ahead.row_at_carrier(&plan.table, &repair.key))
            {
                Some(RowAtCarrier::Unchanged) => due.push(repair.clone()),
                Some(RowAtCarrier::Repaired) => {}
                Some(RowAtCarrier::MayChange) | None => {
                    return Err(Fault::wait_for_applier(ProxyReason::EarlierTransaction));
                }
            }
        }
        if due.is_empty() {
            return Ok(WriteEffect::Queued);
        }
        if patch
            .deletes
            .iter()
            .chain(&patch.inserts)
            .map(Bytes::len)
            .sum::<usize>()
            > MOST_PATCH_BYTES
        {
            return Err(Fault::refused(ProxyReason::PatchFull));
        }
        let [deletes, inserts] = encode(&encoder, plan, &due)?;
        let changes = due.iter().map(|repair| SavedChange {
            old: repair.old.clone(),
            new: repair.new.clone(),
        });
        let table = SavedTable::of(&plan.table, changes.collect());
        self.saved
            .save(&SavedWrite::new(plan.errors.clone(), vec![table]))?;
        patch.deletes.extend(deletes);
        patch.inserts.extend(inserts);
        patch.keys.extend(due.iter().map(name));
        Ok(WriteEffect::Queued)
    }

    fn saved_rows(&self) -> &SavedRows {
        &self.saved
    }
}

/// The statements that delete the old rows, and those that insert the new ones.
fn encode(encoder: &Encoder, plan: &Plan, repairs: &[Repair]) -> Result<[Vec<Bytes>; 2], Fault> {
    let table = &*plan.table;
    let refuse = |why: &dyn Display| Fault::refused(ProxyReason::Unencodable(why.to_string()));
    // The source's own map is one that the applier is known to take.
    let logged = match plan.map.as_deref().filter(|_| !table.is_mapped()) {
        Some(map) => Some(
            Layout::new(table, map)
                .map_err(Fault::refused)?
                .complete(map)
                .clone(),
        ),
        None => None,
    };
    let events = RowEvents {
        table,
        name: &plan.name_on_source,
        logged: logged.as_ref(),
        encoder,
        event_bytes: EVENT_BYTES,
    };
    let removals = repairs.iter().filter_map(|repair| repair.removal(table));
    let old: Vec<Row> = removals.flat_map(|removal| removal.images(table)).collect();
    let new: Vec<Row> = repairs
        .iter()
        .flat_map(|repair| repair.insertions(table))
        .collect();
    let [deletes, inserts] =
        [(RowsKind::Delete, old), (RowsKind::Insert, new)].map(|(kind, rows)| {
            let statements = events.encode(kind, &rows).map_err(|error| refuse(&error))?;
            let events: Vec<Bytes> = statements.into_iter().flatten().map(Bytes::from).collect();
            let rows = rows.iter().map(|row| table.replicated_part(row));
            match read_back(encoder, table, &events) == Some(rows.collect()) {
                true => Ok(events),
                false => Err(refuse(
                    &"the row does not read back from its event as it is",
                )),
            }
        });
    Ok([deletes?, inserts?])
}

/// The replicated part of the rows that the events hold. The applier cannot be asked to read its write back, so this
/// stands in for that.
fn read_back(encoder: &Encoder, table: &Table, events: &[Bytes]) -> Option<Vec<Row>> {
    let mut decoder = Decoder::for_dump();
    decoder.feed(Bytes::from(encoder.format_description().ok()?).into());
    events
        .iter()
        .for_each(|event| decoder.feed(event.clone().into()));
    let (without_local, mut rows) = (table.without_local_columns(), Vec::new());
    while let Some(event) = decoder.next_event().ok()? {
        if let Body::Rows(event) = event.body() {
            let has_all = event.table().columns().len() >= table.columns.len();
            let sent = if has_all { table } else { &without_local };
            let layout = Layout::of_own_binlog(sent, event.table()).ok()?;
            for change in layout.changes(event) {
                let change = change.ok()?;
                let row = layout.row(change.after.or(change.before)?).ok()?;
                rows.push(sent.replicated_part(&row));
            }
        }
    }
    Some(rows)
}
