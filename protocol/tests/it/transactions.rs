use std::sync::Arc;

use st_replication_protocol::{Body, ColumnType, Event, EventType, FileReader, Outcome};

use crate::log::{Flavour, Log, deflated, inserted, one_row, rows_of, statement, table};

/// One sign per event, with `(` where a transaction begins and its outcome where it ends.
fn outline(log: &Log) -> String {
    let sign = |event: &Event| {
        let body = match event.body() {
            Body::Statement(_) => "S",
            Body::Rows(_) => "R",
            Body::Incident(_) => "!",
            _ => ".",
        };
        let end = match event.ends() {
            Some(Outcome::XaPrepare(id)) => format!(" prepare {id})"),
            Some(Outcome::XaRollback(id)) => format!(" undo {id})"),
            Some(outcome) => format!(" {outcome:?})"),
            None => String::new(),
        };
        format!(
            "{}{body}{end}",
            if event.begins().is_some() { "(" } else { "" }
        )
    };
    log.events().iter().map(sign).collect()
}

fn mariadb_gtid(flags: u8) -> Vec<u8> {
    [
        &9u64.to_le_bytes()[..],
        &3u32.to_le_bytes(),
        &[flags],
        &[0; 6],
    ]
    .concat()
}

#[test]
fn without_gtids_statements_mark_the_boundaries() {
    let mut log = Log::mysql();
    log.statement("DROP TABLE t");
    log.event(EventType::INTVAR, &[0; 9])
        .statement("CREATE TABLE t SELECT 1");
    log.statement("BEGIN")
        .insert("t", 1)
        .statement("SAVEPOINT a")
        .statement("ROLLBACK TO a")
        .commit();
    log.statement("BEGIN").insert("t", 2).statement("ROLLBACK");
    log.event(EventType::INCIDENT, b"\x01\0\x04lost");
    assert_eq!(
        outline(&log),
        "(S Standalone)(.S Standalone)(..RSS. Commit)(..R. Rollback)(! Standalone)"
    );
}

#[test]
fn a_mariadb_gtid_says_whether_a_commit_follows() {
    let mut log = Log::new(Flavour::MariaDb);
    log.event(EventType::MARIADB_GTID, &mariadb_gtid(1))
        .statement("DROP TABLE t");
    log.event(EventType::MARIADB_GTID, &mariadb_gtid(0))
        .statement("DELETE FROM t")
        .statement("COMMIT");
    assert_eq!(outline(&log), "(.S Standalone)(.S. Commit)");
    for event in log.events() {
        assert_eq!(
            event.transaction().unwrap().gtid.unwrap().to_string(),
            "3-7-9"
        );
    }
}

#[test]
fn xa_prepares_and_resolves_apart() {
    let prepare =
        |one_phase: u8| [&[one_phase, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0][..], b"x"].concat();
    let mut log = Log::mysql();
    for one_phase in [0, 1] {
        log.statement("XA START X'78',X'',1")
            .insert("t", 1)
            .statement("XA END X'78',X'',1");
        log.event(EventType::XA_PREPARE, &prepare(one_phase));
    }
    log.statement("XA ROLLBACK X'78',X'',1");
    assert_eq!(
        outline(&log),
        "(..R.. prepare X'78',X'',1)(..R.. Commit)(. undo X'78',X'',1)"
    );
}

#[test]
fn a_transaction_that_was_cut_short_has_no_end() {
    let mut log = Log::mysql();
    log.statement("BEGIN")
        .insert("t", 1)
        .statement("BEGIN")
        .commit();
    assert_eq!(outline(&log), "(..R(.. Commit)");
}

#[test]
fn a_transaction_goes_on_in_the_next_file_unless_the_server_restarted() {
    let table = table("t", &[ColumnType::Int { bytes: 4 }]);
    let first = Log::mysql()
        .statement("BEGIN")
        .table_map(&table)
        .bytes
        .clone();
    let rotated = Log::mysql().rows(&one_row(&table, 1)).bytes.clone();
    let mut restarted = Log::mysql();
    let mut format = restarted.bytes.split_off(4)[19..].to_vec();
    format.truncate(format.len() - 4);
    format[52] = 1;
    restarted
        .event(EventType::FORMAT_DESCRIPTION, &format)
        .statement("DROP TABLE t");

    for (second, expected) in [
        (&rotated, (false, None)),
        (&restarted.bytes, (true, Some(&Outcome::Standalone))),
    ] {
        let mut reader = FileReader::new("log.1", &first[..]);
        while reader.next_event().unwrap().is_some() {}
        reader.next_file("log.2", second);
        assert_eq!(
            reader
                .next_event()
                .unwrap()
                .unwrap()
                .start_position()
                .to_string(),
            "log.2:4"
        );
        let event = reader.next_event().unwrap().unwrap();
        assert!(event.transaction().is_some());
        assert_eq!((event.begins().is_some(), event.ends()), expected);
    }
}

#[test]
fn a_reused_table_id_takes_its_new_meaning() {
    let events = Log::mysql()
        .insert("a", 1)
        .insert("a", 2)
        .insert("b", 3)
        .insert("a", 4)
        .events();
    assert_eq!(inserted(&events), ["a:1", "a:2", "b:3", "a:4"]);
    let maps: Vec<_> = events
        .iter()
        .filter_map(rows_of)
        .map(|rows| rows.table())
        .collect();
    assert!(
        Arc::ptr_eq(maps[0], maps[1]),
        "a repeated map is not parsed again"
    );
}

#[test]
fn a_large_payload_is_unpacked_in_order_and_shares_its_offsets() {
    let mut inner = Log::inner();
    inner.statement("BEGIN");
    (0..5000).for_each(|number| _ = inner.insert("t", number));
    inner.commit();
    let mut log = Log::mysql();
    log.event(EventType::ANONYMOUS_GTID, &[0; 25]);
    let start = log.bytes.len() as u64;
    let end = log.payload(&inner.bytes, inner.bytes.len()).bytes.len() as u64;
    let events = log.insert("after", 1).events();

    let expected = (0..5000)
        .map(|number| format!("t:{number}"))
        .chain(["after:1".into()]);
    assert_eq!(inserted(&events), expected.collect::<Vec<_>>());
    let (unpacked, outer): (Vec<_>, Vec<_>) = events.iter().partition(|event| event.is_inner());
    assert!(
        unpacked
            .iter()
            .all(|event| (event.start(), event.end()) == (start, end))
    );
    assert_eq!(unpacked.last().unwrap().ends(), Some(&Outcome::Commit));
    let forwarded: Vec<u8> = outer
        .iter()
        .flat_map(|event| event.raw())
        .copied()
        .collect();
    assert_eq!(forwarded, log.bytes[events[0].start() as usize..]);
}

#[test]
fn a_compressed_statement_is_expanded() {
    let text = format!("DO '{}'", "x".repeat(200_000));
    let data = statement(&deflated(text.as_bytes(), text.len() as u32));
    let events = Log::new(Flavour::MariaDb)
        .event(EventType::COMPRESSED_QUERY, &data)
        .events();
    assert!(
        matches!(events[0].body(), Body::Statement(it) if it.text == text.as_bytes() && it.schema == "d")
    );
}
