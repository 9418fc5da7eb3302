//! Any bytes from a connection, cut into reads of any size.

#![no_main]

use bytes::BytesMut;
use protocol::{Decoder, Dump, DumpCodec, PacketCodec};
use tokio_util::codec::{Decoder as _, Encoder};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&read_size, wire)) = input.split_first() else {
        return;
    };

    let (mut reader, mut buffer) = (PacketCodec::new(fuzz::LIMIT), BytesMut::from(wire));
    let (mut writer, mut written) = (PacketCodec::new(0), BytesMut::new());
    // Error packets are accepted under any number, so only the others come back the same.
    while let Ok(Some(payload)) = reader.decode_eof(&mut buffer)
        && payload.first() != Some(&0xff)
    {
        writer.encode(payload, &mut written).unwrap();
    }
    assert!(wire.starts_with(&written));

    let (mut codec, mut buffer) = (DumpCodec::new(PacketCodec::new(0)), BytesMut::new());
    let mut decoder = Decoder::for_dump();
    decoder.set_limit(fuzz::LIMIT);
    decoder.feed(bytes::Bytes::from(fuzz::format_description(read_size % 2 == 1)).into());
    for read in wire.chunks(usize::from(read_size) + 1) {
        buffer.extend_from_slice(read);
        while let Some(item) = codec.decode(&mut buffer).transpose() {
            let Ok(Dump::Events(batch)) = item else {
                return;
            };
            decoder.feed(batch);
            fuzz::drain(&mut decoder);
        }
    }
});
