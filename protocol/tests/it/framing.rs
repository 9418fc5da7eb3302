use bytes::BytesMut;
use st_replication_protocol::{
    Decoder, Dump, DumpCodec, EventType, FileCodec, PacketCodec, PacketError, Position,
};
use tokio_util::codec::{Decoder as _, Encoder as _};

use crate::log::{FILE, Log, inserted};

const FULL: usize = 0xff_ffff;

#[test]
fn payloads_around_16_mb_are_split_and_joined() {
    let pattern: Vec<u8> = (0..251).collect();
    let source = pattern.repeat(2 * FULL / 251 + 2);
    for (size, packets) in [
        (0, 1),
        (FULL - 1, 1),
        (FULL, 2),
        (FULL + 1, 2),
        (2 * FULL, 3),
        (2 * FULL + 9, 3),
    ] {
        let (mut writer, mut wire) = (PacketCodec::new(0), BytesMut::new());
        writer.encode(&source[..size], &mut wire).unwrap();
        assert_eq!(wire.len(), size + 4 * packets);
        writer.encode(b"next", &mut wire).unwrap();

        let mut reader = PacketCodec::new(usize::MAX);
        let mut arrived = wire.split_to(size + 4 * packets - 1);
        assert!(reader.decode(&mut arrived).unwrap().is_none());
        arrived.unsplit(wire);
        assert!(
            reader.decode(&mut arrived).unwrap().unwrap() == source[..size],
            "{size}"
        );
        assert_eq!(reader.decode(&mut arrived).unwrap().unwrap(), "next");
    }
}

#[test]
fn a_packet_over_the_limit_is_refused_from_its_header() {
    let result = PacketCodec::new(100).decode(&mut BytesMut::from(&[101, 0, 0, 0][..]));
    assert!(matches!(result, Err(PacketError::TooLarge { limit: 100 })));
}

#[test]
fn only_an_error_packet_may_be_out_of_order() {
    let decode = |wire: &[u8]| DumpCodec::new(PacketCodec::new(0)).decode(&mut wire.into());
    assert!(matches!(
        decode(b"\x01\0\0\x05\xfe"),
        Err(PacketError::OutOfOrder {
            found: 5,
            expected: 0
        })
    ));
    assert!(matches!(decode(b"\x01\0\0\0\xfe"), Ok(Some(Dump::End))));
    match decode(b"\x0d\0\0\x05\xff\xd4\x04#HY000gone") {
        Ok(Some(Dump::Error(error))) => assert_eq!((error.code, &*error.message), (1236, "gone")),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_event_must_fill_its_packet() {
    let mut event = Log::mysql()
        .encoder
        .event(EventType::XID, 0, &[0; 8])
        .unwrap();
    event.push(0);
    let mut wire = BytesMut::new();
    PacketCodec::new(0).encode_event(&event, &mut wire);
    let result = DumpCodec::new(PacketCodec::new(0)).decode(&mut wire);
    assert!(matches!(result, Err(PacketError::Malformed(_))));
}

#[test]
fn a_connection_cut_inside_a_packet_is_an_io_error() {
    let result = DumpCodec::new(PacketCodec::new(0)).decode_eof(&mut BytesMut::from(&[9, 0][..]));
    assert!(matches!(result, Err(PacketError::Io(_))));
}

#[test]
fn a_dump_gives_the_sent_events_however_it_is_cut() {
    let mut log = Log::mysql();
    for number in 0..150 {
        log.insert("t", number);
    }
    let mut sent = vec![
        log.encoder.rotate(&Position::new(FILE, 500)).unwrap(),
        log.encoder.format_description().unwrap(),
    ];
    sent.extend(log.events().iter().map(|event| event.raw().to_vec()));
    let (mut writer, mut wire) = (PacketCodec::new(0), BytesMut::new());
    sent.iter()
        .for_each(|event| writer.encode_event(event, &mut wire));

    for (read_size, most_batches) in [(1, sent.len()), (1000, 20), (wire.len(), 1)] {
        let (mut codec, mut decoder) = (DumpCodec::new(PacketCodec::new(0)), Decoder::for_dump());
        let (mut buffer, mut received, mut batches) = (BytesMut::new(), Vec::new(), 0);
        for piece in wire.chunks(read_size) {
            buffer.extend_from_slice(piece);
            while let Some(Dump::Events(batch)) = codec.decode(&mut buffer).unwrap() {
                decoder.feed(batch);
                batches += 1;
            }
            while let Some(event) = decoder.next_event().unwrap() {
                received.push(event.raw().to_vec());
            }
        }
        assert_eq!(received, sent);
        assert!(batches <= most_batches, "{batches} batches");
    }
}

#[test]
fn kept_events_outlive_the_reads_after_them() {
    let mut log = Log::mysql();
    log.insert("a", 1).insert("b", 2);
    let (mut codec, mut decoder) = (FileCodec::new(FILE), Decoder::for_file(FILE));
    let (mut buffer, mut kept) = (BytesMut::new(), Vec::new());
    for &byte in &log.bytes {
        buffer.extend_from_slice(&[byte]);
        if let Some(batch) = codec.decode(&mut buffer).unwrap() {
            decoder.feed(batch);
        }
        while let Some(event) = decoder.next_event().unwrap() {
            kept.push(event.clone());
        }
    }
    assert_eq!(inserted(&kept), ["a:1", "b:2"]);
}

#[test]
fn an_empty_packet_out_of_order_is_not_taken_for_the_error_that_follows_it() {
    let mut wire = BytesMut::from(&[0, 0, 0, 0xff, 0xff, 0xff, 0xff][..]);
    let outcome = PacketCodec::new(16).decode(&mut wire);
    assert!(matches!(
        outcome,
        Err(PacketError::OutOfOrder {
            found: 0xff,
            expected: 0
        })
    ));
}
