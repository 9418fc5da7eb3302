//! Turns repairs into row events, for the proxy to put at the head of a transaction.
//!
//! The rule proves a row at the replica's position, and the events take effect later, just before
//! that transaction. So only rows that nothing can change in between are taken.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use protocol::{Body, Decoder, Encoder, ErrorKind, RowsBuilder, RowsEvent, RowsKind, TableMap};

use super::{Capabilities, FinalCheck, Plan, Repair, WriteEffect, Writer, guards};
use crate::events::Sink;
use crate::premises::Premises;
use crate::reason::Reason;
use crate::record::{SavedChange, SavedRows, SavedTable, SavedWrite};
use crate::server::{Fault, Servers};
use crate::settings::Role;
use crate::table::{Key, Layout, Row, Table, TableName};

const EVENT_BYTES: usize = 1 << 20;
const MOST_PATCH_BYTES: usize = 32 << 20;
/// Without foreign key checks nothing cascades. Unless each statement ends, the flag would leak
/// into the source's own.
const FLAGS: u16 = RowsEvent::STATEMENT_END | RowsEvent::NO_FOREIGN_KEY_CHECKS;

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
    allow_inbound_fks: bool,
}

impl StreamWriter {
    pub fn new(patch_buffer: PatchBuffer, saved: SavedRows, allow_inbound_fks: bool) -> Self {
        Self {
            patch_buffer,
            saved,
            allow_inbound_fks,
        }
    }

    fn encoder(&self) -> Result<Encoder, Fault> {
        let encoder = self.patch_buffer.buffer_state().encoder.clone();
        encoder
            .unwrap_or(Err("no transaction is held"))
            .map_err(|why| Fault::refused(Reason::NoCarrier(why)))
    }
}

#[async_trait]
impl Writer for StreamWriter {
    fn capabilities(&self) -> Capabilities {
        Capabilities::on_replica(self.allow_inbound_fks)
    }

    async fn permit(&mut self, servers: &mut Servers<'_>, plan: &Plan) -> Result<(), Fault> {
        let columns = &plan.table.columns;
        let has_virtual = columns.iter().any(|column| !column.is_compared())
            || plan
                .map
                .as_ref()
                .is_some_and(|map| map.columns().len() > columns.len());
        if has_virtual && !servers.replica.dialect().computes_absent_virtual_columns() {
            return Err(Fault::refused(Reason::VirtualColumns));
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
            return Err(Fault::refused(Reason::StreamWithReplicas));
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
                    return Err(Fault::wait_for_applier(Reason::EarlierTransaction));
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
            return Err(Fault::refused(Reason::PatchFull));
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
    let refuse = |why: &dyn Display| Fault::refused(Reason::Unencodable(why.to_string()));
    // A map made from the definition could differ in details on which the applier stops.
    let map = plan.map.as_deref();
    let map =
        map.ok_or_else(|| refuse(&"no pending event shows how the source logs this table"))?;
    let layout = Layout::new(table, map).map_err(Fault::refused)?;
    let present = repairs.iter().filter(|repair| repair.old.is_some());
    let old: Vec<Row> = present
        .map(|repair| table.row_of_key(&repair.key))
        .collect();
    let new: Vec<Row> = repairs
        .iter()
        .filter_map(|repair| repair.new.clone())
        .collect();
    let [deletes, inserts] =
        [(RowsKind::Delete, old), (RowsKind::Insert, new)].map(|(kind, rows)| {
            let events = statements(encoder, table, layout.complete(map), kind, &rows);
            let events = events.map_err(|error| refuse(&error))?;
            match read_back(encoder, &layout, &events) == Some(rows) {
                true => Ok(events),
                false => Err(refuse(
                    &"the row does not read back from its event as it is",
                )),
            }
        });
    Ok([deletes?, inserts?])
}

fn statements(
    encoder: &Encoder,
    table: &Table,
    map: &TableMap,
    kind: RowsKind,
    rows: &[Row],
) -> Result<Vec<Bytes>, ErrorKind> {
    let mut events = Vec::new();
    let mut rows = rows.iter().peekable();
    while rows.peek().is_some() {
        let mut builder = RowsBuilder::new(map, kind);
        while let Some(row) = rows.next_if(|_| builder.size() < EVENT_BYTES) {
            table.push_image(row, map, &mut builder)?;
        }
        events.extend([encoder.table_map(map)?, encoder.rows(&builder, FLAGS)?].map(Bytes::from));
    }
    Ok(events)
}

/// The rows that the events hold. The applier cannot be asked to read its write back, so this
/// stands in for that.
fn read_back(encoder: &Encoder, layout: &Layout, events: &[Bytes]) -> Option<Vec<Row>> {
    let mut decoder = Decoder::for_dump();
    decoder.feed(Bytes::from(encoder.format_description().ok()?).into());
    events
        .iter()
        .for_each(|event| decoder.feed(event.clone().into()));
    let mut rows = Vec::new();
    while let Some(event) = decoder.next_event().ok()? {
        if let Body::Rows(event) = event.body() {
            for change in layout.changes(event) {
                let change = change.ok()?;
                rows.push(layout.row(change.after.or(change.before)?).ok()?);
            }
        }
    }
    Some(rows)
}
