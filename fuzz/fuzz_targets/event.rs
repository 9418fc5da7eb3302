//! Any file, and any series of well-framed events in a dump. Real binlogs make a good corpus.

#![no_main]

use bytes::Bytes;
use protocol::{Decoder, Encoder, FileReader, FileSplitter, Header};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input.strip_prefix(b"\xfebin") {
        Some(events) => {
            let file = [b"\xfebin", &with_right_checksums(events)[..]].concat();
            read_file(&file);
            read_pieces(&file, 1 + file.len() % 500);
        }
        None => read_dump(input),
    }
});

fn read_file(file: &[u8]) {
    let mut reader = FileReader::new("fuzz.000001", file);
    reader.set_limit(fuzz::LIMIT);
    for _ in 0..2000 {
        match reader.next_event() {
            Ok(Some(event)) => fuzz::exercise(event),
            Ok(None) => return,
            Err(error) => return assert!(error.position().is_some()),
        }
    }
}

/// A piece's own decoder, if it is in the right state, must end where the file's decoder does.
fn read_pieces(file: &[u8], size: usize) {
    let mut pieces = FileSplitter::new("fuzz.000001", file);
    let mut decoder = Decoder::for_file("fuzz.000001");
    decoder.set_limit(fuzz::LIMIT);
    while let Ok(Some(piece)) = pieces.next_piece(size) {
        let mut own = piece.decoder();
        own.set_limit(fuzz::LIMIT);
        let (is_right, batch) = (own.state() == decoder.state(), piece.into_batch());
        own.feed(batch.clone());
        decoder.feed(batch);
        let goes_on = fuzz::drain(&mut decoder);
        if is_right {
            assert_eq!(fuzz::drain(&mut own), goes_on);
            assert_eq!(own.state(), decoder.state());
        }
        if !goes_on {
            return;
        }
    }
}

/// Otherwise every change to a real file would end at its checksum.
fn with_right_checksums(events: &[u8]) -> Vec<u8> {
    let mut events = events.to_vec();
    let mut rest = &mut events[..];
    while let Some(header) = Header::parse(rest)
        && let Some(event) = rest.split_off_mut(..header.size as usize)
        && let Some((covered, checksum)) = event.split_last_chunk_mut()
        && covered.len() >= Header::SIZE
    {
        covered[Header::SIZE - 2] &= !(Header::IN_USE as u8);
        *checksum = crc32fast::hash(covered).to_le_bytes();
    }
    events
}

fn read_dump(mut input: &[u8]) {
    let mut decoder = Decoder::for_dump();
    decoder.set_limit(fuzz::LIMIT);
    decoder.feed(Bytes::from(fuzz::format_description(input.len() % 2 == 1)).into());
    decoder.advance().unwrap();
    let encoder = Encoder::new(decoder.format().unwrap().clone(), 1);
    while let Some(&[type_code, position, ref data @ ..]) = fuzz::piece(&mut input) {
        let event = fuzz::event(type_code, u32::from_le_bytes([position; 4]), data);
        decoder.feed(Bytes::from(event).into());
        let Ok(Some(event)) = decoder.next_event() else {
            return;
        };
        fuzz::exercise(event);
        _ = encoder.gtid_with_length(event, u64::from(position) << (position % 64));
        _ = encoder.gtid_with_commit_id(event, 1);
        if !fuzz::drain(&mut decoder) {
            return;
        }
    }
}
