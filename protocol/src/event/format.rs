use super::checksum;
use crate::cursor::Cursor;
use crate::{ErrorKind, EventType, Header};

const MALFORMED: ErrorKind = ErrorKind::Malformed("format description");
pub(crate) const BINLOG_VERSION: u16 = 4;
pub(crate) const VERSION_SIZE: usize = 50;
/// The algorithm's code and a checksum, which servers since 2011 append even with checksums off.
const TRAILER: usize = 1 + checksum::SIZE;

/// The event that opens a file and says how the others are written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FormatDescription {
    pub server_version: String,
    /// When the server started, if this is its first file since; otherwise 0.
    pub created: u32,
    /// Whether events end in a CRC32.
    pub checksums: bool,
    /// The length of each event type's fixed part, from type 1 up.
    pub(crate) post_header_sizes: Vec<u8>,
}

/// The differences between servers in how they write a table map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MapDialect {
    pub is_mariadb: bool,
    /// Whether YEAR has a bit in the signedness bitmap. Up to MySQL 8.0.21 it has none.
    pub year_has_sign: bool,
}

impl MapDialect {
    pub const MARIADB: Self = Self {
        is_mariadb: true,
        year_has_sign: true,
    };
}

impl FormatDescription {
    /// A format without checksums that every server reads, for events that belong to no binlog.
    pub fn for_server(server_version: &str) -> Self {
        // The event types up to MySQL 5.6's. The fifteenth size is this event's own.
        let post_header_sizes = vec![
            56, 13, 0, 8, 0, 18, 0, 4, 4, 4, 4, 18, 0, 0, 92, 0, 4, 26, 8, 0, 0, 0, 8, 8, 8, 2, 0,
            0, 0, 10, 10, 10, 25, 25, 0,
        ];
        Self {
            server_version: server_version.to_owned(),
            created: 0,
            checksums: false,
            post_header_sizes,
        }
    }

    pub(crate) fn map_dialect(&self) -> MapDialect {
        if self.is_mariadb() {
            return MapDialect::MARIADB;
        }
        let numbers = self.server_version.split(|c: char| !c.is_ascii_digit());
        let version: Vec<u32> = numbers.take(3).map_while(|it| it.parse().ok()).collect();
        MapDialect {
            is_mariadb: false,
            year_has_sign: !matches!(version[..], [8, 0, ..=21]),
        }
    }

    pub fn is_mariadb(&self) -> bool {
        // Operators can replace the version text, but only MariaDB has this many event types.
        self.post_header_sizes.len() >= usize::from(EventType::ANNOTATE_ROWS.0)
            || self.server_version.contains("MariaDB")
    }

    /// Checks and reads a whole event; also tells whether the event itself ends in a checksum.
    ///
    /// ```text
    /// 2   binlog version      4  created          n  post-header sizes
    /// 50  server version      1  header size      5  trailer, if any
    /// ```
    pub(crate) fn parse(event: &[u8]) -> Result<(Self, bool), ErrorKind> {
        let data = event.get(Header::SIZE..).ok_or(MALFORMED)?;
        let mut input = Cursor(data);
        let binlog_version = input.u16().ok_or(MALFORMED)?;
        let version = input.take(VERSION_SIZE).ok_or(MALFORMED)?;
        let created = input.u32().ok_or(MALFORMED)?;
        if binlog_version != BINLOG_VERSION || input.u8() != Some(Header::SIZE as u8) {
            return Err(MALFORMED);
        }

        // The event lists its own size without the trailer, which spares a table of versions.
        let own_index = usize::from(EventType::FORMAT_DESCRIPTION.0) - 1;
        let own_size = usize::from(*input.0.get(own_index).ok_or(MALFORMED)?);
        let trailer = data.get(own_size..).ok_or(MALFORMED)?;
        let checksums = match trailer {
            [] => false,
            [0, _, _, _, _] if !is_damaged_algorithm(event) => false,
            [1, _, _, _, _] => checksum::verify(event).map(|()| true)?,
            _ => return Err(MALFORMED),
        };
        let sizes = input.len().checked_sub(trailer.len()).ok_or(MALFORMED)?;
        let version = version.split(|&byte| byte == 0).next().unwrap_or_default();
        let format = Self {
            server_version: String::from_utf8_lossy(version).into_owned(),
            created,
            checksums,
            post_header_sizes: input.0[..sizes].to_vec(),
        };
        Ok((format, !trailer.is_empty()))
    }
}

/// One flipped bit must not turn off every check in the file.
fn is_damaged_algorithm(event: &[u8]) -> bool {
    let mut restored = event.to_vec();
    restored[event.len() - TRAILER] = 1;
    checksum::verify(&restored).is_ok()
}
