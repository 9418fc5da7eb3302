//! A file in pieces must read as the whole file does.

use st_replication_protocol::{ColumnType, Decoder, Error, EventType, FileSplitter, Piece};

use crate::log::{FILE, Log, one_row, read, table};

/// Transactions with and without a GTID event, a long statement and a compressed transaction.
fn sample() -> Vec<u8> {
    let (mut log, wide) = (Log::mysql(), table("wide", &[ColumnType::Int { bytes: 4 }]));
    log.statement("BEGIN")
        .insert("a", 1)
        .insert("b", 2)
        .commit();
    log.event(EventType::ANONYMOUS_GTID, &[0; 42])
        .statement("BEGIN")
        .table_map(&wide);
    for number in 0..9 {
        log.raw(&log.encoder.rows(&one_row(&wide, number), 0).unwrap());
    }
    log.rows(&one_row(&wide, 9))
        .commit()
        .statement("DROP TABLE a");
    let mut inner = Log::inner();
    inner.statement("BEGIN").insert("c", 3).commit();
    log.event(EventType::ANONYMOUS_GTID, &[0; 42])
        .payload(&inner.bytes, inner.bytes.len());
    log.statement("BEGIN").insert("a", 4).commit();
    log.bytes
}

fn drain(decoder: &mut Decoder, piece: Piece, events: &mut Vec<String>) -> Result<(), Error> {
    decoder.feed(piece.into_batch());
    while let Some(event) = decoder.next_event()? {
        events.push(format!("{event:?} in {:?}", event.transaction()));
    }
    Ok(())
}

/// Uses each piece's own decoder where that is allowed, and counts where it is not.
fn check(bytes: &[u8], size: usize) -> usize {
    let (mut pieces, mut decoder) = (FileSplitter::new(FILE, bytes), Decoder::for_file(FILE));
    let (mut events, mut wrong_guesses) = (Vec::new(), 0);
    let mut read_pieces = || {
        while let Some(piece) = pieces.next_piece(size)? {
            match piece.decoder() {
                own if own.state() == decoder.state() => decoder = own,
                _ => wrong_guesses += 1,
            }
            drain(&mut decoder, piece, &mut events)?;
        }
        Ok::<(), Error>(())
    };
    let error = read_pieces().err().map(|error| error.to_string());
    let (expected, expected_error) = read(bytes);
    let expected = expected
        .iter()
        .map(|event| format!("{event:?} in {:?}", event.transaction()));
    assert_eq!(events, expected.collect::<Vec<_>>(), "pieces of {size}");
    assert_eq!(error, expected_error.map(|error| error.to_string()));
    wrong_guesses
}

#[test]
fn pieces_of_any_size_give_the_events_of_the_file() {
    let log = sample();
    let wrong_guesses: Vec<_> = (1..log.len())
        .step_by(3)
        .map(|size| check(&log, size))
        .collect();
    assert!(wrong_guesses.contains(&0) && wrong_guesses[0] > 0);
}

#[test]
fn any_cut_or_damaged_byte_gives_the_error_of_the_file() {
    let log = sample();
    for at in 0..log.len() {
        let mut damaged = log.clone();
        damaged[at] ^= 0x10;
        check(&damaged, 200);
        check(&log[..at], 200);
    }
    check(&log.repeat(2), 200);
}
