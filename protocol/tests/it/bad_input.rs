use st_replication_protocol::{
    ColumnType, ErrorKind, EventType, Field, FileReader, Header, Json, RowsBuilder, RowsKind, Value,
};

use crate::log::{
    FILE, Flavour, Log, deflated, inserted, one_row, read, rows_of, statement, table,
};

macro_rules! assert_refused {
    ($error:expr, $kind:pat) => {
        let error = $error;
        assert!(matches!(error.kind(), $kind), "{error}");
    };
}

fn sample() -> Log {
    Log::mysql()
        .statement("BEGIN")
        .insert("t", 1)
        .insert("t", 2)
        .commit()
        .clone()
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for bytes in [&b""[..], b"\xfeb", b"-- MySQL dump"] {
        assert_refused!(read(bytes).1.unwrap(), ErrorKind::NotABinlog);
    }
    assert_refused!(read(b"\xfdbin\x01").1.unwrap(), ErrorKind::Encrypted);
    let mut log = Log::new(Flavour::MariaDb);
    assert_refused!(
        log.event(EventType::START_ENCRYPTION, &[1; 17]).error(),
        ErrorKind::Encrypted
    );
}

/// The second file's server id stands where an event's length would.
#[test]
fn files_that_were_joined_are_named_whatever_the_server_id() {
    let log = sample();
    for server_id in [1, 20, 50, 100_000, u32::MAX] {
        let mut second = log.bytes.clone();
        second[9..13].copy_from_slice(&server_id.to_le_bytes());
        let end = 4 + Header::parse(&second[4..]).unwrap().size;
        second[17..21].copy_from_slice(&end.to_le_bytes());
        let error = read(&[&log.bytes[..], &second].concat()).1.unwrap();
        assert!(error.to_string().contains("another binlog"), "{error}");
        assert_eq!(error.position().unwrap().offset, log.bytes.len() as u64);
    }
}

#[test]
fn a_time_that_spells_the_magic_number_is_only_a_time() {
    let mut bytes = sample().bytes;
    let last = read(&bytes).0.pop().unwrap().start() as usize;
    bytes.copy_within(..4, last);
    let (event, checksum) = bytes[last..].split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(event).to_le_bytes();
    assert!(read(&bytes).1.is_none());
}

#[test]
fn a_cut_anywhere_gives_the_events_before_it_and_its_place() {
    let log = sample();
    let (all, _) = read(&log.bytes);
    for cut in 5..log.bytes.len() {
        let (events, error) = read(&log.bytes[..cut]);
        assert_eq!(
            events.len(),
            all.iter().filter(|event| event.end() <= cut as u64).count()
        );
        let next = all[events.len()].start_position();
        assert_eq!(error.is_none(), next.offset == cut as u64);
        if let Some(error) = error {
            assert_eq!(error.position(), Some(&next));
            assert_refused!(error, ErrorKind::Truncated { .. });
        }
    }
}

/// A file's events share one CRC, in which two faults must not cancel out.
#[test]
fn the_same_damage_in_two_events_is_found_in_the_first() {
    let log = sample();
    let (all, _) = read(&log.bytes);
    for pair in all[1..].windows(2) {
        let mut bytes = log.bytes.clone();
        pair.iter()
            .for_each(|event| bytes[event.end() as usize - 1] ^= 1);
        let error = read(&bytes).1.unwrap();
        assert_eq!(error.position(), Some(&pair[0].start_position()));
        assert_refused!(error, ErrorKind::Checksum { .. });
    }
}

#[test]
fn every_flipped_bit_is_found_in_its_event() {
    let log = sample();
    let (all, _) = read(&log.bytes);
    let in_use_flag = 8 * (4 + Header::SIZE - 2);
    for bit in (32..8 * log.bytes.len()).filter(|&bit| bit != in_use_flag) {
        let mut bytes = log.bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let damaged = all
            .iter()
            .find(|event| event.end() > bit as u64 / 8)
            .unwrap();
        let error = read(&bytes)
            .1
            .unwrap_or_else(|| panic!("bit {bit} went unnoticed"));
        assert_eq!(
            error.position(),
            Some(&damaged.start_position()),
            "bit {bit}"
        );
    }
}

#[test]
fn a_reader_stays_at_its_error() {
    let mut log = Log::mysql();
    log.event(EventType(99), b"?").insert("t", 1);
    let mut reader = FileReader::new(FILE, &log.bytes[..]);
    reader.next_event().unwrap();
    for _ in 0..3 {
        let error = reader.next_event().unwrap_err().to_string();
        assert!(
            error.starts_with("log.000001:127: unknown event type 99"),
            "{error}"
        );
    }
}

#[test]
fn an_unknown_event_passes_only_if_flagged_ignorable() {
    let mut log = Log::mysql();
    log.raw(
        &log.encoder
            .event(EventType(99), Header::IGNORABLE, b"?")
            .unwrap(),
    );
    assert_eq!(inserted(&log.insert("t", 1).events()), ["t:1"]);
}

#[test]
fn a_table_map_ends_with_its_statement() {
    let table = table("t", &[ColumnType::Int { bytes: 4 }]);
    assert_refused!(
        Log::mysql().rows(&one_row(&table, 1)).error(),
        ErrorKind::MissingTableMap(1)
    );
    let error = Log::mysql()
        .insert("t", 1)
        .rows(&one_row(&table, 2))
        .error();
    assert_refused!(error, ErrorKind::MissingTableMap(1));
}

#[test]
fn lengths_that_lie_are_refused() {
    let with_size = |size: u32| {
        let header = [&[0; 9][..], &size.to_le_bytes(), &[0; 6]].concat();
        Log::mysql().raw(&header).error()
    };
    assert_refused!(with_size(u32::MAX), ErrorKind::TooLarge { .. });
    assert_refused!(with_size(1 << 30), ErrorKind::Truncated { .. });
    assert_refused!(with_size(0), ErrorKind::Malformed(_));

    let table = table("t", &[ColumnType::Blob { length_bytes: 4 }]);
    let rows = |tail: &[u8]| {
        let data = [&[1, 0, 0, 0, 0, 0, 1, 0][..], tail].concat();
        Log::mysql()
            .table_map(&table)
            .event(EventType::WRITE_ROWS_V1, &data)
            .error()
    };
    // A value longer than its event, rows of no columns, and more columns than the table has.
    for tail in [
        &b"\x01\x01\0\xff\xff\xff\xffx"[..],
        b"\x01\0\0",
        b"\x02\x03\x03",
        b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff",
    ] {
        assert_refused!(rows(tail), ErrorKind::Malformed(_));
    }
}

#[test]
fn compressed_data_must_be_as_long_as_it_claims() {
    let text = vec![b'x'; 1 << 20];
    let zlib = |claimed| {
        let data = statement(&deflated(&text, claimed));
        Log::new(Flavour::MariaDb)
            .event(EventType::COMPRESSED_QUERY, &data)
            .error()
    };
    assert_refused!(zlib(u32::MAX), ErrorKind::TooLarge { .. });
    for claimed in [0, 10, (1 << 20) - 1, (1 << 20) + 1, 1 << 30] {
        assert_refused!(zlib(claimed), ErrorKind::Malformed(_));
    }

    let events = Log::inner().insert("t", 1).bytes.clone();
    for claimed in [0, events.len() - 1, events.len() + 1, usize::MAX] {
        assert_refused!(
            Log::mysql().payload(&events, claimed).error(),
            ErrorKind::Malformed(_)
        );
    }
    let cut = &events[..events.len() - 1];
    assert_refused!(
        Log::mysql().payload(cut, cut.len()).error(),
        ErrorKind::Malformed(_)
    );
}

#[test]
fn a_bomb_is_refused_by_its_first_header() {
    assert_refused!(
        Log::mysql().payload(&vec![0; 1 << 22], 1 << 22).error(),
        ErrorKind::Malformed(_)
    );
    assert_refused!(
        Log::mysql().payload(&vec![0xff; 1 << 22], 1 << 22).error(),
        ErrorKind::TooLarge { .. }
    );
    let nested = Log::inner().payload(&[], 0).bytes.clone();
    assert_refused!(
        Log::mysql().payload(&nested, nested.len()).error(),
        ErrorKind::Malformed(_)
    );
}

#[test]
fn json_is_limited_in_depth() {
    let mut document = Json::array(&[]).unwrap();
    for _ in 1..Json::MAX_DEPTH {
        document = Json::array(&[Json::new(&document)]).unwrap();
    }
    assert!(Json::new(&document).root().is_ok());
    let deeper = Json::array(&[Json::new(&document)]).unwrap();
    assert!(matches!(
        Json::new(&deeper).root(),
        Err(ErrorKind::JsonTooDeep(100))
    ));
}

#[test]
fn json_whose_entries_share_their_bytes_is_refused() {
    // Each level's two elements are the same array, which would make 2^60 leaves.
    let mut array = vec![0, 0, 4, 0];
    for _ in 0..60 {
        let size = (10 + array.len() as u16).to_le_bytes();
        array = [&[2, 0, size[0], size[1], 2, 10, 0, 2, 10, 0][..], &array].concat();
    }
    array.insert(0, 2);
    assert!(matches!(
        Json::new(&array).root(),
        Err(ErrorKind::Malformed(_))
    ));
}

#[test]
fn old_temporals_with_a_fraction_are_refused_until_their_digits_are_given() {
    let types = [
        ColumnType::OldDateTime { digits: Some(6) },
        ColumnType::OldTime { digits: Some(2) },
    ];
    let fields = [
        Field::Value(Value::DateTime(
            "2020-02-29 12:00:00.000001".parse().unwrap(),
        )),
        Field::Value(Value::Time("-01:02:03.04".parse().unwrap())),
    ];
    let table = table("t", &types);
    let mut rows = RowsBuilder::new(&table, RowsKind::Insert);
    rows.push(fields).unwrap();
    let mut log = Log::new(Flavour::MariaDb);
    assert_refused!(
        log.table_map(&table).rows(&rows).error(),
        ErrorKind::UnknownTemporalWidth
    );

    let mut reader = FileReader::new(FILE, &log.bytes[..]);
    let rows = loop {
        if let Some(rows) = rows_of(reader.next_event().unwrap().unwrap()) {
            break rows.detach();
        }
    };
    assert!(rows.table().lacks_temporal_digits());
    let known = rows
        .table()
        .with_temporal_digits(|column| Some([6, 2][column]));
    let after = rows
        .changes_as(&known)
        .next()
        .unwrap()
        .unwrap()
        .after
        .unwrap();
    assert!(after.into_iter().eq(fields));
}

#[test]
fn a_time_beyond_the_range_does_not_read_as_one_within_it() {
    let table = table("t", &[ColumnType::Time { digits: 0 }]);
    for (stored, text) in [
        ([0x40, 0, 0], "-1024:00:00"),
        ([0xc0, 0x10, 0], "1025:00:00"),
    ] {
        let id_flags_and_bitmaps = [1, 0, 0, 0, 0, 0, 1, 0, 1, 1, 0];
        let mut log = Log::mysql();
        let data = [&id_flags_and_bitmaps[..], &stored].concat();
        log.table_map(&table).event(EventType::WRITE_ROWS_V1, &data);
        let events = log.events();
        let mut changes = events.iter().find_map(rows_of).unwrap().changes();
        let field = changes.next().unwrap().unwrap().after.unwrap().get(0);
        assert!(matches!(field, Some(Field::Value(Value::Time(time))) if time.to_string() == text));
    }
}
