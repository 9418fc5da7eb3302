//! Any columns, and any bytes as their rows. What can be encoded again must read back the same.

#![no_main]

use bytes::Bytes;
use protocol::{Body, Decoder, Encoder, RowsBuilder, RowsEvent, TableMap};

const ROWS_TYPES: [u8; 8] = [23, 24, 25, 30, 31, 32, 39, 166];
const TABLE_ID_AND_FLAGS: [u8; 8] = [1, 0, 0, 0, 0, 0, 0, 0];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
});

fn check(mut input: &[u8]) -> Option<()> {
    let choice = *input.split_off_first()?;
    let (codes, metadata, optional) = (
        fuzz::piece(&mut input)?,
        fuzz::piece(&mut input)?,
        fuzz::piece(&mut input)?,
    );
    let (count, nullable) = ([codes.len() as u8], vec![0xff; codes.len().div_ceil(8)]);
    let map = [
        &TABLE_ID_AND_FLAGS[..],
        b"\x01d\0\x01t\0",
        &count,
        codes,
        &[metadata.len() as u8],
        metadata,
        &nullable,
        optional,
    ];
    let type_code = ROWS_TYPES[usize::from(choice % 8)];
    let extra: &[u8] = if (30..40).contains(&type_code) {
        &[2, 0]
    } else {
        &[]
    };
    let rows = [&TABLE_ID_AND_FLAGS[..], extra, &count, input];

    let mut decoder = Decoder::for_file("fuzz");
    decoder.set_limit(fuzz::LIMIT);
    let events = [
        fuzz::format_description(choice & 8 != 0),
        fuzz::event(19, 0, &map.concat()),
        fuzz::event(type_code, 0, &rows.concat()),
    ];
    let rows = next_rows(&mut decoder, events.concat())?;
    let table = rows.table().with_temporal_digits(|_| Some(choice >> 4));
    let original = images(&rows, &table)?;

    let mut builder = RowsBuilder::new(&table, rows.kind());
    for change in rows.changes_as(&table).flatten() {
        for image in change.before.into_iter().chain(change.after) {
            builder.push(image).ok()?;
        }
    }
    let encoded = Encoder::new(decoder.format()?.clone(), 1)
        .rows(&builder, 0)
        .ok()?;
    let again = next_rows(&mut decoder, encoded).expect("what was encoded is read");
    assert_eq!(images(&again, &table), Some(original));
    Some(())
}

fn next_rows(decoder: &mut Decoder, events: Vec<u8>) -> Option<RowsEvent> {
    decoder.feed(Bytes::from(events).into());
    loop {
        let event = decoder.next_event().ok()??;
        fuzz::exercise(event);
        if let Body::Rows(rows) = event.body() {
            return Some(rows.detach()).filter(|rows| rows.size() < 2000);
        }
    }
}

/// As text, since a NaN does not equal itself.
fn images(rows: &RowsEvent, table: &TableMap) -> Option<String> {
    let changes: Vec<_> = rows.changes_as(table).collect::<Result<_, _>>().ok()?;
    for image in changes
        .iter()
        .flat_map(|change| change.before.into_iter().chain(change.after))
    {
        fuzz::exercise_image(image, table.columns().len());
    }
    Some(format!("{changes:?}"))
}
