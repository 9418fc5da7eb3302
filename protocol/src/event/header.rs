/// The bytes that begin every event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Seconds since 1970 at which the statement began.
    pub timestamp: u32,
    pub event_type: EventType,
    pub server_id: u32,
    /// The length of the whole event, with header and checksum.
    pub size: u32,
    /// The end offset as written: it wraps at 4 GiB and may be 0. Errors quote it as `end_log_pos`.
    pub log_pos: u32,
    pub flags: u16,
}

impl Header {
    pub const SIZE: usize = 19;
    /// Flags a format description whose file has not been closed.
    pub const IN_USE: u16 = 0x01;
    /// Flags an event that was made for a dump and stands in no file.
    pub const ARTIFICIAL: u16 = 0x20;
    /// Flags an event that a reader may pass over if it does not know the type.
    pub const IGNORABLE: u16 = 0x80;

    #[inline(always)]
    pub fn parse(event: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::SIZE] = event.first_chunk()?;
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]));
        Some(Self {
            timestamp: word(0),
            event_type: EventType(bytes[4]),
            server_id: word(5),
            size: word(9),
            log_pos: word(13),
            flags: u16::from_le_bytes([bytes[17], bytes[18]]),
        })
    }
}

/// The type code of an event. Codes from 160 up are MariaDB's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct EventType(pub u8);

impl EventType {
    pub const QUERY: Self = Self(2);
    pub const STOP: Self = Self(3);
    pub const ROTATE: Self = Self(4);
    pub const INTVAR: Self = Self(5);
    pub const APPEND_BLOCK: Self = Self(9);
    pub const DELETE_FILE: Self = Self(11);
    pub const RAND: Self = Self(13);
    pub const USER_VAR: Self = Self(14);
    pub const FORMAT_DESCRIPTION: Self = Self(15);
    pub const XID: Self = Self(16);
    pub const BEGIN_LOAD_QUERY: Self = Self(17);
    pub const EXECUTE_LOAD_QUERY: Self = Self(18);
    pub const TABLE_MAP: Self = Self(19);
    pub const WRITE_ROWS_V1: Self = Self(23);
    pub const UPDATE_ROWS_V1: Self = Self(24);
    pub const DELETE_ROWS_V1: Self = Self(25);
    pub const INCIDENT: Self = Self(26);
    pub const HEARTBEAT: Self = Self(27);
    pub const IGNORABLE: Self = Self(28);
    pub const ROWS_QUERY: Self = Self(29);
    pub const WRITE_ROWS: Self = Self(30);
    pub const UPDATE_ROWS: Self = Self(31);
    pub const DELETE_ROWS: Self = Self(32);
    pub const GTID: Self = Self(33);
    pub const ANONYMOUS_GTID: Self = Self(34);
    pub const PREVIOUS_GTIDS: Self = Self(35);
    pub const TRANSACTION_CONTEXT: Self = Self(36);
    pub const VIEW_CHANGE: Self = Self(37);
    pub const XA_PREPARE: Self = Self(38);
    pub const PARTIAL_UPDATE_ROWS: Self = Self(39);
    pub const TRANSACTION_PAYLOAD: Self = Self(40);
    pub const HEARTBEAT_V2: Self = Self(41);
    pub const TAGGED_GTID: Self = Self(42);
    pub const ANNOTATE_ROWS: Self = Self(160);
    pub const BINLOG_CHECKPOINT: Self = Self(161);
    pub const MARIADB_GTID: Self = Self(162);
    pub const GTID_LIST: Self = Self(163);
    pub const START_ENCRYPTION: Self = Self(164);
    pub const COMPRESSED_QUERY: Self = Self(165);
    pub const COMPRESSED_WRITE_ROWS_V1: Self = Self(166);
    pub const COMPRESSED_UPDATE_ROWS_V1: Self = Self(167);
    pub const COMPRESSED_DELETE_ROWS_V1: Self = Self(168);
    pub const COMPRESSED_WRITE_ROWS: Self = Self(169);
    pub const COMPRESSED_UPDATE_ROWS: Self = Self(170);
    pub const COMPRESSED_DELETE_ROWS: Self = Self(171);
}
