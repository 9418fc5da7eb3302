//! What the codec's targets share: touching everything that an event can give.

use protocol::{
    Body, Decoder, Event, Field, Image, Json, JsonOperation, RowVisitor, RowsEvent, TextWriter,
    Value,
};

/// Small, so that a run is not spent on expanding what is legitimately large.
pub const LIMIT: usize = 1 << 20;

/// Reads what has been fed, and tells whether the decoder can go on.
pub fn drain(decoder: &mut Decoder) -> bool {
    // A payload of a few bytes can hold millions of events.
    for _ in 0..2000 {
        match decoder.next_event() {
            Ok(Some(event)) => exercise(event),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
    false
}

pub fn exercise(event: &Event) {
    assert!(event.start() <= event.end() && event.data().len() < event.raw().len());
    event.commit_time();
    match event.clone().body() {
        Body::Rows(rows) => {
            if rows.size() < 4000 {
                compare_ways(rows);
            }
            for change in rows.changes().take(200).flatten() {
                for image in change.before.into_iter().chain(change.after) {
                    exercise_image(image, rows.table().columns().len());
                }
            }
        }
        Body::PreviousGtids(set) => assert_eq!(set.to_string().parse().as_ref(), Ok(set)),
        _ => {}
    }
}

/// Going by columns, or by rows in one pass, must agree with iterating.
fn compare_ways(rows: &RowsEvent) {
    let changes: Result<Vec<_>, _> = rows.changes().collect();
    let mut cells = Vec::new();
    let count = rows
        .changes()
        .for_each_cell(|cell, field| cells.push((cell.image, cell.column, field)));
    assert_eq!(count.ok(), changes.as_ref().ok().map(Vec::len));
    let (mut rest, mut visited) = (rows.changes(), Visited(Vec::new()));
    let mut whole = 0;
    while rest.try_visit(&mut visited).is_some() {
        whole = visited.0.len();
    }
    let Ok(changes) = changes else {
        return assert!(rest.any(|change| change.is_err()));
    };
    let images = changes
        .iter()
        .flat_map(|change| change.before.into_iter().chain(change.after));
    let expected: Vec<_> = images.flatten().collect();
    cells.sort_by_key(|&(image, column, _)| (image, column));
    // A NaN does not equal itself.
    let is_same = |(one, other): (&Field<'_>, &Field<'_>)| {
        one == other || format!("{one:?}") == format!("{other:?}")
    };
    assert_eq!(cells.len(), expected.len());
    assert!(
        cells
            .iter()
            .map(|(_, _, field)| field)
            .zip(&expected)
            .all(is_same)
    );
    assert!(visited.0[..whole].iter().zip(&expected).all(is_same));
}

struct Visited<'a>(Vec<Field<'a>>);

impl<'a> RowVisitor<'a> for Visited<'a> {
    fn begin_image(&mut self) -> Option<()> {
        Some(())
    }

    fn field(&mut self, _: usize, field: Field<'a>) -> Option<()> {
        self.0.push(field);
        Some(())
    }
}

pub fn exercise_image(image: Image<'_>, columns: usize) {
    // An image that was accepted has a field for every column.
    assert_eq!(image.into_iter().map(exercise_field).count(), columns);
    let mut visited = 0;
    image.into_iter().for_each(|_| visited += 1);
    assert_eq!(visited, columns);
    assert!(image.get(columns - 1).is_some());
}

fn exercise_field(field: Field<'_>) {
    let text = &mut Vec::new();
    match field {
        Field::Value(Value::Int(int)) => _ = int.signed(),
        Field::Value(Value::Decimal(decimal)) => {
            decimal.unscaled();
            decimal.write_text(text);
        }
        Field::Value(Value::Date(date)) => date.write_text(text),
        Field::Value(Value::Time(time)) => time.write_text(text),
        Field::Value(Value::DateTime(at)) => at.write_text(text),
        Field::Value(Value::Timestamp(at)) => at.write_text(text),
        Field::Value(Value::Json(json)) => exercise_json(json),
        Field::Value(Value::Compressed(stored)) => _ = stored.expand(),
        Field::JsonDiffs(diffs) => {
            for diff in diffs.iter() {
                if let JsonOperation::Replace(json) | JsonOperation::Insert(json) = diff.operation {
                    exercise_json(json);
                }
            }
        }
        _ => {}
    }
}

pub fn exercise_json(json: Json<'_>) {
    let mut buffer = [0; 2000];
    let mut out = TextWriter::new(&mut buffer);
    let plain = json.write_plain(&mut out).map(|()| out.written());
    let Ok(root) = json.root() else {
        return assert!(plain.is_none());
    };
    let mut text = Vec::new();
    root.write_text(&mut text);
    assert!(plain.is_none_or(|length| buffer[..length] == text));
    assert!(
        text.len() <= 40 * json.as_bytes().len().max(1),
        "a document may not expand without bound"
    );
    if let Ok(text) = str::from_utf8(&text) {
        serde_json::from_str::<serde::de::IgnoredAny>(text).expect("the text is JSON");
    }
    root.to_binary();
}

/// Takes the next piece of an input that is a series of pieces, each after its length.
pub fn piece<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*input.split_off_first()?);
    input.split_off(..length.min(input.len()))
}

/// An event without a checksum, which a fuzzer could not guess.
pub fn event(type_code: u8, log_pos: u32, data: &[u8]) -> Vec<u8> {
    let size = (19 + data.len() as u32).to_le_bytes();
    [
        &[1, 0, 0, 0, type_code, 1, 0, 0, 0][..],
        &size,
        &log_pos.to_le_bytes(),
        &[0, 0],
        data,
    ]
    .concat()
}

/// A format description that turns checksums off.
pub fn format_description(mariadb: bool) -> Vec<u8> {
    let mut data = vec![0; if mariadb { 228 } else { 99 }];
    (data[0], data[56], data[57 + 14]) = (4, 19, data.len() as u8);
    event(15, 0, &data)
}
