//! Counts rows, and measures how fast every value can be decoded.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use protocol::{ErrorKind, Event, Field, RowsEvent, Value};
use serde_json::json;

use super::style::TableStyle;
use super::top::Top;
use super::{Format, Output, Printer};

pub struct Stats {
    format: Format,
    started: Instant,
    bytes: u64,
    events: u64,
    transactions: u64,
    tables: Vec<Counts>,
    by_name: BTreeMap<String, usize>,
    top: Option<Top>,
}

struct Counts {
    label: Arc<str>,
    json_members: String,
    /// Inserts, updates and deletes.
    rows: [u64; 3],
}

impl Printer for Stats {
    fn add_table(&mut self, style: &mut TableStyle) {
        style.number = self.number_of(&style.label, &String::from_utf8_lossy(&style.json_members));
    }

    fn fork(&self) -> Option<Self> {
        Some(Self::new(
            self.format,
            self.top.as_ref().map(|top| top.count),
        ))
    }

    fn is_as_assumed(&self, _: bool) -> bool {
        self.top.as_ref().is_none_or(Top::is_between_transactions)
    }

    fn join(&mut self, later: Self) {
        self.bytes += later.bytes;
        self.events += later.events;
        self.transactions += later.transactions;
        let mut numbers = Vec::new();
        for table in later.tables {
            let number = self.number_of(&table.label, &table.json_members);
            (0..3).for_each(|kind| self.tables[number].rows[kind] += table.rows[kind]);
            numbers.push(number);
        }
        if let (Some(top), Some(later)) = (&mut self.top, later.top) {
            top.join(later, &numbers);
        }
    }

    #[inline]
    fn event(&mut self, event: &Event, _: &mut Output) -> Result<()> {
        self.events += 1;
        self.transactions += u64::from(event.begins().is_some());
        if !event.is_inner() {
            self.bytes += event.end() - event.start();
        }
        if let Some(top) = &mut self.top {
            top.event(event);
        }
        Ok(())
    }

    #[inline(always)]
    fn rows(
        &mut self,
        _: &Event,
        rows: &RowsEvent,
        style: &TableStyle,
        _: &mut Output,
    ) -> Result<()> {
        let mut fault = None;
        let all = style.changes(rows).for_each_cell(
            #[inline(always)]
            |_, field| decode(field, &mut fault),
        );
        let (count, result) = match all {
            Ok(count) if fault.is_none() => (count as u64, Ok(())),
            _ => count_up_to_fault(rows, style),
        };
        self.tables[style.number].rows[rows.kind() as usize] += count;
        if let Some(top) = &mut self.top {
            top.rows(style.number, count);
        }
        result
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        if let Some(top) = &mut self.top {
            top.close();
        }
        // An input that failed at once has nothing to report.
        if self.events > 0 {
            out.write(self.report().as_bytes())?;
        }
        Ok(())
    }
}

#[cold]
fn count_up_to_fault(rows: &RowsEvent, style: &TableStyle) -> (u64, Result<()>) {
    let mut count = 0;
    let result = style.changes(rows).try_for_each(|change| {
        let (change, mut fault) = (change?, None);
        let images = change.before.into_iter().chain(change.after);
        images.flatten().for_each(|field| decode(field, &mut fault));
        count += u64::from(fault.is_none());
        fault.map_or(Ok(()), |fault| Err(rows.error(fault).into()))
    });
    (count, result)
}

#[inline(always)]
fn decode(field: Field<'_>, fault: &mut Option<ErrorKind>) {
    match field {
        Field::Value(Value::Int(int)) => _ = black_box(int.signed()),
        Field::Value(Value::Decimal(decimal)) => _ = black_box(decimal.unscaled()),
        Field::Value(Value::Json(json)) => note(json.root(), fault),
        Field::Value(Value::Compressed(stored)) => note(stored.expand(), fault),
        other => _ = black_box(other),
    }
}

#[inline(always)]
fn note<T>(result: Result<T, ErrorKind>, fault: &mut Option<ErrorKind>) {
    match result {
        Ok(value) => _ = black_box(value),
        Err(found) => *fault = Some(found),
    }
}

impl Stats {
    pub fn new(format: Format, top: Option<usize>) -> Self {
        Self {
            format,
            started: Instant::now(),
            bytes: 0,
            events: 0,
            transactions: 0,
            tables: Vec::new(),
            by_name: BTreeMap::new(),
            top: top.map(Top::new),
        }
    }

    fn number_of(&mut self, label: &Arc<str>, json_members: &str) -> usize {
        *self.by_name.entry(json_members.into()).or_insert_with(|| {
            self.tables.push(Counts {
                label: label.clone(),
                json_members: json_members.into(),
                rows: [0; 3],
            });
            self.tables.len() - 1
        })
    }

    fn report(&self) -> String {
        let seconds = self.started.elapsed().as_secs_f64();
        let tables = || self.by_name.values().map(|&index| &self.tables[index]);
        let total = [0, 1, 2].map(|kind| tables().map(|table| table.rows[kind]).sum::<u64>());
        let rows: u64 = total.iter().sum();
        let megabytes = self.bytes as f64 / 1e6;
        let (mb_per_second, rows_per_second) = (megabytes / seconds, rows as f64 / seconds);

        let name = |table: usize| &*self.tables[table].label;
        let mut lines = Vec::new();
        if self.format == Format::Json {
            for Counts {
                json_members,
                rows: [inserts, updates, deletes],
                ..
            } in tables()
            {
                lines.push(format!(
                    r#"{{"type":"table",{json_members},"inserts":{inserts},"updates":{updates},"deletes":{deletes}}}"#
                ));
            }
            lines.extend(self.top.iter().flat_map(|top| top.json_lines(name)));
            let summary = json!({
                "type": "summary",
                "inserts": total[0],
                "updates": total[1],
                "deletes": total[2],
                "rows": rows,
                "transactions": self.transactions,
                "events": self.events,
                "bytes": self.bytes,
                "seconds": seconds,
                "mb_per_second": mb_per_second,
                "rows_per_second": rows_per_second,
            });
            lines.push(summary.to_string());
        } else {
            let width = tables()
                .map(|table| table.label.chars().count())
                .fold("table".len(), usize::max);
            let line = |label: &str, [a, b, c]: [String; 3]| {
                format!("{label:width$} {a:>12} {b:>12} {c:>12}")
            };
            lines.push(line(
                "table",
                ["inserts", "updates", "deletes"].map(String::from),
            ));
            let counts = tables()
                .map(|table| (&*table.label, table.rows))
                .chain([("total", total)]);
            lines.extend(
                counts.map(|(label, rows)| line(label, rows.map(|count| count.to_string()))),
            );
            lines.extend(self.top.iter().flat_map(|top| top.text_lines(name)));
            lines.push(format!(
                "\n{rows} rows, {} transactions, {} events, {megabytes:.1} MB in {seconds:.3} s: \
                 {mb_per_second:.0} MB/s, {rows_per_second:.0} rows/s",
                self.transactions, self.events
            ));
        }
        lines.join("\n") + "\n"
    }
}
