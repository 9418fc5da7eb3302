//! One JSON object per row change.

use std::io::Write;

use anyhow::Result;
use protocol::{ErrorKind, Event, Field, FormatDescription, Image, RowsEvent, RowsKind, Timestamp};

use super::escape::{Syntax, push_string};
use super::short::push_number;
use super::style::TableStyle;
use super::values::FieldWriter;
use super::{Output, Printer};

#[derive(Default)]
pub struct JsonLines {
    /// What every line of the present event begins and ends with.
    head: Vec<u8>,
    tail: Vec<u8>,
    /// The members that stay the same through a transaction.
    origin: Vec<u8>,
}

impl Printer for JsonLines {
    fn fork(&self) -> Option<Self> {
        Some(Self::default())
    }

    /// A relay log can change files within a transaction.
    fn format(&mut self, _: &FormatDescription) {
        self.origin.clear();
    }

    fn event(&mut self, event: &Event, _: &mut Output) -> Result<()> {
        if event.begins().is_some() || event.transaction().is_none() {
            self.origin.clear();
        }
        Ok(())
    }

    fn rows(
        &mut self,
        event: &Event,
        rows: &RowsEvent,
        style: &TableStyle,
        out: &mut Output,
    ) -> Result<()> {
        self.prepare(event, rows.kind(), style)?;
        for change in style.changes(rows) {
            let (change, line) = (change?, &mut out.bytes);
            line.extend_from_slice(&self.head);
            push_image(line, change.before, style).map_err(|fault| rows.error(fault))?;
            line.extend_from_slice(b",\"after\":");
            push_image(line, change.after, style).map_err(|fault| rows.error(fault))?;
            line.extend_from_slice(&self.tail);
            out.end_line()?;
        }
        Ok(())
    }
}

impl JsonLines {
    fn prepare(&mut self, event: &Event, kind: RowsKind, style: &TableStyle) -> Result<()> {
        let Self { head, tail, origin } = self;
        head.clear();
        head.extend_from_slice(match kind {
            RowsKind::Insert => b"{\"op\":\"insert\",",
            RowsKind::Update => b"{\"op\":\"update\",",
            RowsKind::Delete => b"{\"op\":\"delete\",",
        });
        head.extend_from_slice(&style.json_members);
        head.extend_from_slice(b",\"before\":");

        if origin.is_empty() {
            match event.transaction().and_then(|transaction| transaction.gtid) {
                Some(gtid) => write!(origin, ",\"gtid\":\"{gtid}\"")?,
                None => origin.extend_from_slice(b",\"gtid\":null"),
            }
            origin.extend_from_slice(b",\"file\":");
            push_string(origin, event.file(), Syntax::Json);
        }
        tail.clone_from(origin);
        for (key, offset) in [
            (&b",\"position\":"[..], event.start()),
            (b",\"end_log_pos\":", event.end()),
        ] {
            tail.extend_from_slice(key);
            push_number(tail, offset);
        }
        tail.extend_from_slice(b",\"time\":\"");
        push_time(tail, event.header().timestamp);
        tail.extend_from_slice(b"\"}");
        Ok(())
    }
}

/// Seconds since 1970 in the form of RFC 3339.
pub fn push_time(out: &mut Vec<u8>, seconds: u32) {
    // With a fraction that is not printed, second 0 is 1970 and not the zero date.
    Timestamp {
        seconds,
        micros: 1,
        digits: 0,
    }
    .write_text(out);
    let space = out.len() - " 00:00:00".len();
    out[space] = b'T';
    out.push(b'Z');
}

fn push_image(
    out: &mut Vec<u8>,
    image: Option<Image<'_>>,
    style: &TableStyle,
) -> Result<(), ErrorKind> {
    let Some(image) = image else {
        out.extend_from_slice(b"null");
        return Ok(());
    };
    let mut writer = FieldWriter {
        out,
        syntax: Syntax::Json,
    };
    writer.out.push(b'{');
    let (mut columns, mut result) = (style.columns.iter(), Ok(()));
    image.into_iter().for_each(
        #[inline(always)]
        |field| {
            if let Some(column) = columns.next().filter(|_| !matches!(field, Field::Absent)) {
                column.json_key.push_to(writer.out);
                if let Err(fault) = writer.field(field, column) {
                    result = Err(fault);
                }
                writer.out.push(b',');
            }
        },
    );
    writer.out.pop_if(|last| *last == b',');
    writer.out.push(b'}');
    result
}
