use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use st_replication_protocol::{
    Body, ColumnType as Type, Date, DateTime, Decimal, EventType, Field, Int, Json, RowsBuilder,
    RowsKind, Time, Timestamp, Value,
};

use crate::log::{Flavour, Log, inserted, rows_of, table};

/// A column, and a value for it that owns its bytes.
#[derive(Clone, Debug)]
struct Sample {
    column_type: Type,
    fixed: Option<Value<'static>>,
    bytes: Vec<u8>,
}

impl Sample {
    fn value(&self) -> Value<'_> {
        self.fixed.unwrap_or_else(|| match self.column_type {
            Type::Decimal { precision, scale } => {
                Value::Decimal(Decimal::new(&self.bytes, precision, scale).unwrap())
            }
            Type::Json { .. } => Value::Json(Json::new(&self.bytes)),
            Type::Geometry { .. } => Value::Geometry(&self.bytes),
            Type::Vector { .. } => Value::Vector(&self.bytes),
            _ => Value::Bytes(&self.bytes),
        })
    }
}

fn fixed(column_type: Type, value: Value<'static>) -> Sample {
    Sample {
        column_type,
        fixed: Some(value),
        bytes: Vec::new(),
    }
}

fn temporal() -> impl Strategy<Value = Sample> {
    let date =
        (0..=9999u16, 0..=12u8, 0..=31u8).prop_map(|(year, month, day)| Date { year, month, day });
    let clock = (0..=838u16, 0..60u8, 0..60u8, 0..1_000_000u32, 0..=6u8);
    (0..7, date, clock, any::<u32>()).prop_map(|(kind, date, clock, seconds)| {
        let (hours, minute, second, micros, digits) = clock;
        let micros = micros - micros % 10u32.pow((6 - digits).into());
        let negative = seconds % 2 == 1 && (hours, minute, second, micros) != (0, 0, 0, 0);
        let time = Value::Time(Time {
            negative,
            hours,
            minutes: minute,
            seconds: second,
            micros,
            digits,
        });
        let datetime = Value::DateTime(DateTime {
            date,
            hour: (hours % 24) as u8,
            minute,
            second,
            micros,
            digits,
        });
        let timestamp = Value::Timestamp(Timestamp {
            seconds,
            micros,
            digits,
        });
        match (kind, Some(digits)) {
            (0, _) => fixed(Type::Date, Value::Date(date)),
            (1, _) => fixed(Type::Time { digits }, time),
            (2, _) => fixed(Type::DateTime { digits }, datetime),
            (3, _) => fixed(Type::Timestamp { digits }, timestamp),
            (4, digits) => fixed(Type::OldTime { digits }, time),
            (5, digits) => fixed(Type::OldDateTime { digits }, datetime),
            (_, digits) => fixed(Type::OldTimestamp { digits }, timestamp),
        }
    })
}

fn number() -> impl Strategy<Value = Sample> {
    (0..7, any::<u64>(), 1..=64u8).prop_map(|(kind, random, bits)| {
        let (bytes, low) = (bits.div_ceil(8), random >> (64 - bits));
        let width = [1, 2, 3, 4, 8][usize::from(bits % 5)];
        match kind {
            0 => fixed(
                Type::Int { bytes: width },
                Value::Int(Int::new(random, width)),
            ),
            1 => fixed(Type::Float, Value::Float(random as f32 / 7e9)),
            2 => fixed(Type::Double, Value::Double(random as f64 / -7e9)),
            3 => fixed(Type::Bit { bits }, Value::Bit(low)),
            4 => fixed(Type::Year, Value::Year(1901 + (random % 255) as u16)),
            5 => fixed(Type::Enum { bytes: 2 }, Value::Enum(random as u16)),
            _ => fixed(Type::Set { bytes }, Value::Set(low)),
        }
    })
}

fn decimal_text() -> impl Strategy<Value = (String, u8, u8)> {
    ("-?[1-9][0-9]{0,30}", "[0-9]{0,30}", 0..4u8).prop_map(|(whole, fraction, spare)| {
        let precision = (whole.trim_start_matches('-').len() + fraction.len()) as u8 + spare;
        let text = format!("{whole}.{fraction}")
            .trim_end_matches('.')
            .to_owned();
        (text, precision, fraction.len() as u8)
    })
}

fn sample() -> impl Strategy<Value = Sample> {
    let decimal = decimal_text().prop_map(|(text, precision, scale)| Sample {
        column_type: Type::Decimal { precision, scale },
        fixed: None,
        bytes: Decimal::encode(&text, precision, scale).unwrap(),
    });
    let string = (0..6usize, vec(any::<u8>(), 0..40), 40..1024u16, 1..=4u8).prop_map(
        |(kind, bytes, max_bytes, length_bytes)| {
            let types = [
                Type::Char { max_bytes },
                Type::VarChar { max_bytes },
                Type::Blob { length_bytes },
                Type::Json { length_bytes },
                Type::Geometry { length_bytes },
                Type::Vector { length_bytes },
            ];
            Sample {
                column_type: types[kind],
                fixed: None,
                bytes,
            }
        },
    );
    prop_oneof![2 => temporal(), 2 => number(), 1 => decimal, 2 => string]
}

struct Collected<'a>(Vec<Vec<Field<'a>>>);

impl<'a> st_replication_protocol::RowVisitor<'a> for Collected<'a> {
    fn begin_image(&mut self) -> Option<()> {
        self.0.push(Vec::new());
        Some(())
    }

    fn field(&mut self, _: usize, field: Field<'a>) -> Option<()> {
        self.0.last_mut().map(|image| image.push(field))
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn rows_read_back_as_they_were_written(
        columns in prop_oneof![12 => 1..20usize, 1 => 63..67usize].prop_flat_map(|count| vec((sample(), any::<[u8; 6]>()), count)),
        kind in prop::sample::select(&[RowsKind::Insert, RowsKind::Update, RowsKind::Delete]),
        (absent_below, null_below) in (prop_oneof![Just(0u8), Just(90)], prop_oneof![Just(0u8), Just(90)]),
        mariadb: bool,
    ) {
        let types: Vec<_> = columns.iter().map(|(sample, _)| sample.column_type).collect();
        let images: Vec<Vec<Field<'_>>> = (0..4).map(|image| {
            let side = if kind == RowsKind::Update { image % 2 } else { 0 };
            columns.iter().enumerate().map(|(index, (sample, dice))| match () {
                () if index > 0 && dice[4 + side] < absent_below => Field::Absent,
                () if dice[image] < null_below => Field::Null,
                () => Field::Value(sample.value()),
            }).collect()
        }).collect();
        let table = table("t", &types);
        prop_assert!(table.columns().iter().map(|column| column.column_type).eq(types));
        let mut builder = RowsBuilder::new(&table, kind);
        images.iter().for_each(|image| builder.push(image.iter().copied()).unwrap());

        let mut log = Log::new(if mariadb { Flavour::MariaDb } else { Flavour::MySql });
        log.table_map(&table).rows(&builder);
        let mut reader = st_replication_protocol::FileReader::new("log", &log.bytes[..]);
        reader.next_event().unwrap();
        reader.next_event().unwrap();
        let rows = rows_of(reader.next_event().unwrap().unwrap()).unwrap();
        prop_assert_eq!(rows.kind(), kind);
        let changes = rows.changes_as(&table).map(Result::unwrap);
        let read: Vec<_> = changes.flat_map(|row| row.before.into_iter().chain(row.after)).collect();
        prop_assert_eq!(read.len(), images.len());
        for (image, written) in read.into_iter().zip(&images) {
            prop_assert_eq!(&image.into_iter().collect::<Vec<_>>(), written);
            let mut visited = Vec::new();
            image.into_iter().for_each(|field| visited.push(field));
            prop_assert_eq!(&visited, written);
            prop_assert_eq!(image.get(written.len() - 1), written.last().copied());
            prop_assert_eq!(image.is_full(), !written.contains(&Field::Absent));
        }
    }

    #[test]
    fn the_quick_ways_give_the_fields_that_iterating_gives(
        (samples, dice) in (vec(sample(), 1..9), vec(any::<u8>(), 97)),
        kind in prop::sample::select(&[RowsKind::Insert, RowsKind::Update]),
        (rows, null_below, cut) in (prop_oneof![3 => 1..9usize, 1 => 60..300usize], prop_oneof![Just(0u8), Just(3), Just(90)], prop_oneof![Just(0), 1..9usize]),
    ) {
        let table = table("t", &samples.iter().map(|sample| sample.column_type).collect::<Vec<_>>());
        let (mut builder, mut dice) = (RowsBuilder::new(&table, kind), dice.iter().cycle());
        for _ in 0..2 * rows {
            let fields = samples.iter().zip(&mut dice).map(|(sample, &die)| match die < null_below {
                true => Field::Null,
                false => Field::Value(sample.value()),
            });
            builder.push(fields.collect::<Vec<_>>()).unwrap();
        }
        let mut log = Log::mysql();
        let whole = log.encoder.rows(&builder, 0).unwrap();
        let data = &whole[19..whole.len() - 4 - cut.min(rows)];
        log.table_map(&table).event(EventType(whole[4]), data);
        let mut reader = st_replication_protocol::FileReader::new("log", &log.bytes[..]);
        reader.next_event().unwrap();
        reader.next_event().unwrap();
        let changes = rows_of(reader.next_event().unwrap().unwrap()).unwrap().changes_as(&table);

        let images = changes.clone().flatten().flat_map(|row| row.before.into_iter().chain(row.after));
        let expected: Vec<Vec<_>> = images.map(|image| image.into_iter().collect()).collect();
        let count = changes.clone().try_fold(0, |count, row| row.map(|_| count + 1));
        let mut cells = vec![Vec::new(); 2 * rows];
        let visited = changes.clone().for_each_cell(|cell, field| {
            assert_eq!(cells[cell.image].len(), cell.column);
            cells[cell.image].push(field);
        });
        prop_assert_eq!(visited.as_ref().map_err(ToString::to_string), count.as_ref().map_err(ToString::to_string));
        if count.is_ok() {
            cells.retain(|image| !image.is_empty());
            prop_assert_eq!(&cells, &expected);
        }

        let (mut rest, mut collected) = (changes, Collected(Vec::new()));
        while rest.try_visit(&mut collected).is_some() {}
        prop_assert_eq!(&collected.0[..expected.len()], &expected[..]);
        prop_assert_eq!(rest.next().map(|row| row.is_err()), count.is_err().then_some(true));
    }

    #[test]
    fn decimals_keep_every_digit((text, precision, scale) in decimal_text()) {
        let stored = Decimal::encode(&text, precision, scale).unwrap();
        let decimal = Decimal::new(&stored, precision, scale).unwrap();
        prop_assert_eq!(&decimal.to_string(), &text);
        let unscaled = text.replace('.', "").parse().ok().filter(|_| precision <= 38);
        prop_assert_eq!(decimal.unscaled(), unscaled);
    }

    #[test]
    fn temporal_text_reads_back(sample in temporal()) {
        match sample.value() {
            Value::Date(it) => prop_assert_eq!(it.to_string().parse(), Ok(it)),
            Value::Time(it) => prop_assert_eq!(it.to_string().parse(), Ok(it)),
            Value::DateTime(it) => prop_assert_eq!(it.to_string().parse(), Ok(it)),
            Value::Timestamp(it) => prop_assert_eq!(it.to_string().parse(), Ok(it)),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn what_a_column_cannot_hold_is_refused() {
    let time = |text: &str| Value::Time(text.parse().unwrap());
    for (column_type, value) in [
        (Type::Int { bytes: 1 }, Value::Int(Int::new(1, 4))),
        (Type::VarChar { max_bytes: 2 }, Value::Bytes(b"abc")),
        (Type::Blob { length_bytes: 1 }, Value::Bytes(&[0; 256])),
        (Type::Bit { bits: 3 }, Value::Bit(8)),
        (Type::Year, Value::Year(2156)),
        (Type::Time { digits: 1 }, time("00:00:00.05")),
        (Type::OldTime { digits: Some(0) }, time("00:00:00.5")),
        (Type::OldTime { digits: None }, time("00:00:00")),
        (Type::Date, time("00:00:00")),
    ] {
        let table = table("t", &[column_type]);
        let mut rows = RowsBuilder::new(&table, RowsKind::Insert);
        assert!(
            rows.push([Field::Value(value)]).is_err(),
            "{value:?} in {column_type:?}"
        );
        assert!(
            Log::mysql().encoder.rows(&rows, 0).is_err(),
            "nothing was added"
        );
    }
}

#[test]
fn the_events_of_a_payload_can_be_sent_plain() {
    let inner = Log::inner().insert("t", 5).bytes.clone();
    let events = Log::mysql().payload(&inner, inner.len()).events();
    let mut plain = Log::mysql();
    for event in events.iter().filter(|event| event.is_inner()) {
        plain.raw(&plain.encoder.copy(event).unwrap());
    }
    assert_eq!(inserted(&plain.events()), ["t:5"]);
}

#[test]
fn a_gtid_event_states_the_length_of_its_changed_transaction() {
    let version = [0x10, 0x3a, 1, 0];
    let plain = [&[1; 42][..], &[2; 7], &[200], &version].concat();
    let mut log = Log::mysql();
    let original = log.event(EventType::GTID, &plain).events().remove(0);
    // At 174 following bytes the length outgrows one byte, and so adds to itself.
    for (following, stated) in [
        (173, &[250][..]),
        (174, &[252, 253, 0]),
        (1 << 16, &[253, 80, 0, 1]),
    ] {
        let changed = log.encoder.gtid_with_length(&original, following).unwrap();
        let changed = Log::mysql().raw(&changed).events().remove(0);
        assert_eq!(changed.data(), [&plain[..49], stated, &version].concat());
    }

    let tagged = |size: u8, length: &[u8]| {
        [
            &[2, size << 1, 0, 0, 0, 2][..],
            &[6; 16],
            &[4, 12, 6, 2, b'a', 8, 0, 16],
            length,
            &[18, 2],
        ]
        .concat()
    };
    let original = Log::mysql()
        .event(EventType::TAGGED_GTID, &tagged(33, &[2]))
        .events()
        .remove(0);
    assert!(
        original
            .begins()
            .unwrap()
            .gtid
            .unwrap()
            .to_string()
            .ends_with("0303:a:3")
    );
    let changed = log.encoder.gtid_with_length(&original, 943).unwrap();
    let thousand = (1000u16 << 2 | 1).to_le_bytes();
    assert_eq!(
        Log::mysql().raw(&changed).events()[0].data(),
        tagged(34, &thousand)
    );
}

#[test]
fn a_mariadb_gtid_event_takes_a_commit_id() {
    let mut log = Log::new(Flavour::MariaDb);
    log.event(
        EventType::MARIADB_GTID,
        &[&[1; 12][..], &[4], &[0; 6]].concat(),
    );
    for id in [7u64, 8] {
        let last = log.events().pop().unwrap();
        let changed = log
            .raw(&log.encoder.gtid_with_commit_id(&last, id).unwrap())
            .events()
            .pop()
            .unwrap();
        assert_eq!(
            changed.data(),
            [&[1; 12][..], &[6], &id.to_le_bytes(), &[0; 6]].concat()
        );
        assert!(matches!(changed.body(), Body::Boundary));
    }
}
