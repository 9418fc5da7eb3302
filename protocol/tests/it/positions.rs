use bytes::Bytes;
use st_replication_protocol::{Body, Decoder, Encoder, Event, EventType, Header, Position};

use crate::log::{FILE, Flavour, Log, format};

const GIB_4: u64 = 1 << 32;
/// The size of the events that `marker` makes.
const SIZE: u64 = 31;

struct Dump {
    encoder: Encoder,
    decoder: Decoder,
}

impl Dump {
    fn from(flavour: Flavour, offset: u64) -> Self {
        let encoder = Log::new(flavour).encoder;
        let mut dump = Self {
            encoder,
            decoder: Decoder::for_dump(),
        };
        dump.send(dump.encoder.rotate(&Position::new(FILE, offset)).unwrap());
        let format = dump.send(dump.encoder.format_description().unwrap());
        assert_eq!((format.start(), format.end()), (offset, offset));
        dump
    }

    fn send(&mut self, event: Vec<u8>) -> Event {
        self.decoder.feed(Bytes::from(event).into());
        self.decoder.next_event().unwrap().unwrap().clone()
    }

    /// The offsets given to an event whose header says `log_pos`.
    fn marker(&mut self, log_pos: u64) -> (u64, u64) {
        self.encoder.log_pos = log_pos as u32;
        let event = self.send(self.encoder.event(EventType::XID, 0, &[0; 8]).unwrap());
        (event.start(), event.end())
    }
}

#[test]
fn offsets_go_on_past_4_gib() {
    for before in [1, SIZE, 2 * SIZE] {
        let mut offset = GIB_4 - before;
        let mut dump = Dump::from(Flavour::MySql, offset);
        for _ in 0..4 {
            assert_eq!(dump.marker(offset + SIZE), (offset, offset + SIZE));
            offset += SIZE;
        }
    }
}

#[test]
fn offsets_of_zero_are_counted() {
    let mut dump = Dump::from(Flavour::MariaDb, 1000);
    assert_eq!(dump.marker(0), (1000, 1031));
    assert_eq!(dump.marker(0), (1031, 1062));
    assert_eq!(dump.marker(1093), (1062, 1093));
}

#[test]
fn a_dump_by_gtid_may_jump_ahead() {
    let mut dump = Dump::from(Flavour::MySql, 200);
    assert_eq!(dump.marker(3_900_000_000).0, 3_900_000_000 - SIZE);
    assert_eq!(dump.marker(GIB_4 + 500).1, GIB_4 + 500);
}

#[test]
fn heartbeats_of_every_kind_move_the_position() {
    for flavour in [Flavour::MySql, Flavour::MariaDb] {
        let mut dump = Dump::from(flavour, 200);
        for offset in [200, 900, 3 * GIB_4 + 5] {
            let at = Position::new(FILE, offset);
            let event = dump.send(dump.encoder.heartbeat(&at).unwrap());
            assert!(matches!(event.body(), Body::Heartbeat(told) if *told == at));
            assert_eq!(dump.decoder.position(), &at);
        }
        assert_eq!(dump.marker(0).0, 3 * GIB_4 + 5);
    }
}

#[test]
fn a_real_rotate_ends_the_old_file() {
    let mut dump = Dump::from(Flavour::MySql, 200);
    let data = [&4u64.to_le_bytes()[..], b"log.000002"].concat();
    let rotate = dump.send(dump.encoder.event(EventType::ROTATE, 0, &data).unwrap());
    assert_eq!(rotate.end_position().to_string(), "log.000001:241");
    assert_eq!(dump.decoder.position().to_string(), "log.000002:4");
}

#[test]
fn the_first_rotate_is_read_with_or_without_a_checksum() {
    for checksums in [true, false] {
        let at = Position::new(FILE, 77);
        let rotate = Encoder::new(format(Flavour::MySql, checksums), 1)
            .rotate(&at)
            .unwrap();
        let mut decoder = Decoder::for_dump();
        decoder.feed(Bytes::from(rotate).into());
        decoder.advance().unwrap();
        assert_eq!(decoder.position(), &at);
    }
}

#[test]
fn in_a_relay_log_positions_are_the_files_own() {
    let mut log = Log::mysql();
    log.raw(
        &log.encoder
            .rotate(&Position::new("source.000009", 5000))
            .unwrap(),
    );
    log.encoder.log_pos = 5031;
    let commit = log.commit().events().pop().unwrap();
    assert_eq!(
        commit.end_position(),
        Position::new(FILE, log.bytes.len() as u64)
    );
    assert_eq!(Header::parse(commit.raw()).unwrap().log_pos, 5031);
}
