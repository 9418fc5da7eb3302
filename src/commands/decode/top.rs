//! The largest transactions, for `--stats --top N`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use protocol::{Body, Event, Gtid, Position};
use serde_json::json;

use super::json::push_time;
use super::statement::{abridged, excerpt};

#[derive(Default)]
pub struct Top {
    pub count: usize,
    /// By rows, then bytes. Of equals, the earlier ranks higher.
    largest: BTreeMap<Reverse<(u64, u64, Reverse<Position>)>, Transaction>,
    open: Option<Transaction>,
    /// The start of the statement being read, and its rows so far.
    statement: Option<Vec<u8>>,
    statement_rows: u64,
}

struct Transaction {
    start: Position,
    gtid: Option<Gtid>,
    /// Seconds since 1970, when its first statement began and when it ended.
    began: u32,
    ended: u32,
    bytes: u64,
    rows: u64,
    /// The numbers of its tables.
    tables: Vec<usize>,
    /// The statement with the most rows, and those rows.
    statement: Option<(Vec<u8>, u64)>,
}

impl Top {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            ..Self::default()
        }
    }

    pub fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    /// Goes on from where another stopped. `numbers` gives our number for each of its tables.
    pub fn join(&mut self, later: Self, numbers: &[usize]) {
        let renumbered = |mut it: Transaction| {
            it.tables
                .iter_mut()
                .for_each(|table| *table = numbers[*table]);
            it
        };
        later
            .largest
            .into_values()
            .for_each(|it| self.rank(renumbered(it)));
        self.open = later.open.map(renumbered);
        (self.statement, self.statement_rows) = (later.statement, later.statement_rows);
    }

    pub fn event(&mut self, event: &Event) {
        let time = event.header().timestamp;
        if let Some(begun) = event.begins() {
            self.close();
            self.open = Some(Transaction {
                start: event.start_position(),
                gtid: begun.gtid,
                began: time,
                ended: event.commit_time().unwrap_or(time),
                bytes: 0,
                rows: 0,
                tables: Vec::new(),
                statement: None,
            });
        }
        if let Body::Annotation(text) = event.body() {
            self.end_statement();
            self.statement = Some(excerpt(text).to_vec());
        }
        let Some(open) = &mut self.open else { return };
        // A relay log can change files within a transaction, with events of other times.
        if matches!(event.body(), Body::Rows(_) | Body::Boundary) {
            (open.began, open.ended) = (open.began.min(time), open.ended.max(time));
        }
        if !event.is_inner() {
            open.bytes += event.end() - event.start();
        }
        if event.ends().is_some() {
            self.close();
        }
    }

    pub fn rows(&mut self, table: usize, count: u64) {
        self.statement_rows += count;
        if let Some(open) = &mut self.open {
            open.rows += count;
            if !open.tables.contains(&table) {
                open.tables.push(table);
            }
        }
    }

    fn end_statement(&mut self) {
        let rows = std::mem::take(&mut self.statement_rows);
        if let (Some(text), Some(open)) = (self.statement.take(), &mut self.open)
            && rows > open.statement.as_ref().map_or(0, |(_, most)| *most)
        {
            open.statement = Some((text, rows));
        }
    }

    /// Ranks the transaction being read.
    pub fn close(&mut self) {
        self.end_statement();
        if let Some(done) = self.open.take().filter(|it| it.rows > 0) {
            self.rank(done);
        }
    }

    fn rank(&mut self, done: Transaction) {
        let rank = Reverse((done.rows, done.bytes, Reverse(done.start.clone())));
        self.largest.insert(rank, done);
        if self.largest.len() > self.count {
            self.largest.pop_last();
        }
    }

    /// `label` gives the name of a table by its number.
    pub fn json_lines<'a>(&self, label: impl Fn(usize) -> &'a str) -> Vec<String> {
        let line = |it: &Transaction| {
            let line = json!({
                "type": "transaction",
                "rows": it.rows,
                "bytes": it.bytes,
                "file": &*it.start.file,
                "position": it.start.offset,
                "gtid": it.gtid.map(|gtid| gtid.to_string()),
                "time": it.time(),
                "seconds": it.ended - it.began,
                "tables": it.tables.iter().map(|&table| label(table)).collect::<Vec<_>>(),
                "statement": it.statement(),
            });
            line.to_string()
        };
        self.largest.values().map(line).collect()
    }

    pub fn text_lines<'a>(&self, label: impl Fn(usize) -> &'a str) -> Vec<String> {
        let mut lines = Vec::new();
        for it in self.largest.values() {
            let tables: Vec<_> = it.tables.iter().map(|&table| label(table)).collect();
            let gtid = it.gtid.map(|gtid| format!("  GTID {gtid}"));
            let start = crate::report::printable(&it.start.to_string());
            lines.push(format!(
                "\n{start}  {}{}",
                it.time(),
                gtid.unwrap_or_default()
            ));
            lines.push(format!(
                "  {} rows, {} bytes, {} s: {}",
                it.rows,
                it.bytes,
                it.ended - it.began,
                tables.join(", ")
            ));
            lines.extend(it.statement().map(|text| format!("  {text}")));
        }
        lines
    }
}

impl Transaction {
    fn time(&self) -> String {
        let mut text = Vec::new();
        push_time(&mut text, self.began);
        String::from_utf8_lossy(&text).into()
    }

    fn statement(&self) -> Option<String> {
        Some(abridged(&self.statement.as_ref()?.0, None))
    }
}
